//! Turns the panics of libraries that decode damaged bytes into errors.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Result, error};

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// What `decode` gives, unless it panics.
pub fn caught<T>(decode: impl FnOnce() -> T) -> Result<T> {
    let before = IS_CATCHING.replace(true);
    let decoded = catch_unwind(AssertUnwindSafe(decode));
    IS_CATCHING.set(before);
    decoded.map_err(|_| error!(Corrupt, "it is damaged"))
}

/// Whether a panic on this thread would become an error, so that a panic hook need not show it.
pub fn is_expected() -> bool {
    IS_CATCHING.get()
}
