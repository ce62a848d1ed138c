//! Words that agree with a count, for messages.

use std::fmt::Display;

/// `one` if `count` is 1, and otherwise `many`.
pub fn agreeing<'a, N: PartialEq + From<u8>>(count: N, one: &'a str, many: &'a str) -> &'a str {
    if count == N::from(1) { one } else { many }
}

/// `1 file` or `2 files`, for a noun whose plural adds an s.
pub fn counted<N: Copy + Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", agreeing(count, "", "s"))
}
