//! Spark's functions of text. Places count characters, from 1.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::*;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::functions::{crypto, string};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion_spark::function::{hash, math};
use regex::Captures;

use super::arrays;
use super::function::Takes::{self, Any, Bytes, Int, Long, Text, TextArray};
use super::function::{Function, custom, exprs, kernel, simple};
use super::java_regex::JavaRegex;
use crate::kernel::{Call, Kernel, Row};
use crate::kernels::bounded;
use crate::lower::balanced;
use crate::scope::{Scope, Typed, cast, is_binary};

const BOOLEAN: Takes = Takes::Boolean;

pub(super) const FUNCTIONS: &[Function] = &[
    custom("length len char_length character_length", &[Any], |scope, mut given| match given.remove(0) {
        own if is_binary(&own.kind) => BYTES.call(vec![scope.coerce(own, &Binary)?], &Int32),
        own => CHARACTERS.call(vec![Text.fit(scope, "length", own)?.expr], &Int32),
    }),
    custom("octet_length", &[Bytes], |_, given| BYTES.call(exprs(given), &Int32)),
    simple("upper ucase", &[Text], Text, |call| call.map(|row| row.text(0).to_uppercase())),
    simple("lower lcase", &[Text], Text, |call| call.map(|row| row.text(0).to_lowercase())),
    simple("initcap", &[Text], Text, |call| call.try_map(|row| capitalized(row.text(0)).map(Some))),
    simple("trim", &[Text, Text], Text, |call| trimmed(call, |text, own| text.trim_matches(own))).optional(1),
    simple("ltrim", &[Text, Text], Text, |call| trimmed(call, |text, own| text.trim_start_matches(own))).optional(1),
    simple("rtrim", &[Text, Text], Text, |call| trimmed(call, |text, own| text.trim_end_matches(own))).optional(1),
    simple("btrim", &[Text, Text], Text, |call| {
        call.map(|row| row.text(0).trim_matches(|own| row.text_or(1, " ").contains(own)).to_owned())
    })
    .optional(1),
    simple("substr substring", &[Text, Int, Int], Text, |call| {
        call.map(|row| substring(row.text(0), row.whole(1), row.whole_or(2, i32::MAX.into())))
    })
    .optional(1),
    simple("left", &[Text, Int], Text, |call| call.map(|row| substring(row.text(0), 1, row.whole(1)))),
    simple("right", &[Text, Int], Text, |call| call.map(|row| substring(row.text(0), -row.whole(1), row.whole(1)))),
    simple("lpad", &[Text, Int, Text], Text, |call| call.map(|row| padded(row).concat()))
        .optional(1)
        .growing(bounded::padded),
    simple("rpad", &[Text, Int, Text], Text, |call| call.map(|row| String::from_iter(padded(row).into_iter().rev())))
        .optional(1)
        .growing(bounded::padded),
    simple("repeat", &[Text, Int], Text, |call| call.map(|row| row.text(0).repeat(row.whole(1).max(0) as usize)))
        .growing(bounded::repeated),
    simple("space", &[Int], Text, |call| call.map(|row| " ".repeat(row.whole(0).max(0) as usize)))
        .growing(|_, row| row.whole(0) as f64),
    simple("replace", &[Text, Text, Text], Text, |call| {
        call.map(|row| {
            if row.text(1).is_empty() { row.text(0).into() } else { row.text(0).replace(row.text(1), row.text(2)) }
        })
    })
    .optional(1)
    .growing(bounded::replaced),
    simple("translate", &[Text, Text, Text], Text, |call| {
        call.map(|row| {
            let place = |own| row.text(1).chars().position(|from| from == own);
            String::from_iter(
                row.text(0).chars().filter_map(|own| place(own).map_or(Some(own), |at| row.text(2).chars().nth(at))),
            )
        })
    }),
    custom("reverse", &[Any], |scope, mut given| match given.remove(0) {
        own if matches!(own.kind, List(_)) => arrays::REVERSE.call(vec![own.expr], &own.kind),
        own => REVERSE.call(vec![Text.fit(scope, "reverse", own)?.expr], &Utf8View),
    }),
    custom("concat", &[Any], concat).repeating(),
    custom("concat_ws", &[Text, Any], |scope, mut given| {
        let separator = given.remove(0).expr;
        let part = |own: Typed| match own.kind {
            List(_) => arrays::JOIN_OR_NULL
                .call(vec![TextArray.fit(scope, "concat_ws", own)?.expr, separator.clone()], &Utf8View),
            _ => Ok(Text.fit(scope, "concat_ws", own)?.expr),
        };
        let parts = given.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        Ok(cast(string::concat_ws().call([vec![separator], parts].concat()), &Utf8View))
    })
    .repeating(),
    simple("instr", &[Text, Text], Int, |call| call.map(|row| locate(row.text(1), row.text(0), 1))),
    custom("locate position", &[Text, Text, Int], |_, given| {
        // A null for the start gives 0, whatever the others are.
        let start = given.get(2).map(|own| own.expr.clone().is_null());
        let found = LOCATE.call(exprs(given), &Int32)?;
        Ok(match start {
            Some(is_null) => crate::lower::choose(is_null, lit(0), found),
            None => found,
        })
    })
    .optional(1),
    custom("startswith", &[Text, Text], |_, given| Ok(string::starts_with().call(exprs(given)))),
    simple("endswith", &[Text, Text], BOOLEAN, |call| call.map(|row| row.text(0).ends_with(row.text(1)))),
    simple("contains", &[Text, Text], BOOLEAN, |call| call.map(|row| row.text(0).contains(row.text(1)))),
    simple("split_part", &[Text, Text, Int], Text, |call| {
        call.try_map(|row| {
            let (text, separator, place) = (row.text(0), row.text(1), row.whole(2));
            let parts = if separator.is_empty() { vec![text] } else { text.split(separator).collect() };
            let at = if place < 0 { parts.len() as i64 + place } else { place - 1 };
            let part = usize::try_from(at).ok().and_then(|at| parts.get(at)).copied().unwrap_or_default();
            if place == 0 {
                exec_err!("split_part counts from 1, or from -1 at the end")
            } else {
                Ok(Some(part.to_owned()))
            }
        })
    }),
    simple("substring_index", &[Text, Text, Int], Text, |call| {
        call.map(|row| up_to_separator(row.text(0), row.text(1), row.whole(2)).to_owned())
    }),
    simple("ascii", &[Text], Int, |call| {
        call.map(|row| row.text(0).chars().next().map_or(0, |own| i64::from(u32::from(own))))
    }),
    simple("chr char", &[Long], Text, |call| {
        call.map(|row| String::from_iter((row.whole(0) >= 0).then(|| char::from(row.whole(0) as u8))))
    }),
    simple("md5", &[Bytes], Text, |call| call.through(&crypto::md5())),
    simple("sha1 sha", &[Bytes], Text, |call| call.through(&hash::sha1())),
    simple("sha2", &[Bytes, Int], Text, |call| call.through(&hash::sha2())),
    simple("crc32", &[Bytes], Long, |call| call.through(&hash::crc32())),
    custom("hex", &[Any], |scope, mut given| {
        let takes = if given[0].kind.is_numeric() { Long } else { Bytes };
        HEX.call(vec![takes.fit(scope, "hex", given.remove(0))?.expr], &Utf8View)
    }),
    custom("uuid", &[], |_, _| Ok(string::uuid().call(Vec::new()))),
    simple("rlike regexp regexp_like", &[Text, Text], BOOLEAN, |call| {
        let mut last = None;
        call.try_map(|row| {
            Ok(Some(JavaRegex::cached(&mut last, row.text(1))?.for_text(row.text(0))?.is_match(row.text(0))))
        })
    }),
    simple("regexp_replace", &[Text, Text, Text], Text, |call| {
        let mut last = None;
        call.try_map(|row| replaced(JavaRegex::cached(&mut last, row.text(1))?, row.text(0), row.text(2)).map(Some))
    })
    .growing(bounded::replaced_by_pattern),
    simple("regexp_extract", &[Text, Text, Int], Text, |call| {
        let mut last = None;
        call.try_map(|row| {
            Ok(Some(extracted(JavaRegex::cached(&mut last, row.text(1))?, row, 1)?.pop().unwrap_or_default()))
        })
    })
    .optional(1),
    simple("regexp_extract_all", &[Text, Text, Int], TextArray, |call| {
        let mut last = None;
        call.try_map(|row| extracted(JavaRegex::cached(&mut last, row.text(1))?, row, usize::MAX).map(Some))
    })
    .optional(1),
    simple("split", &[Text, Text, Int], TextArray, |call| {
        let mut last = None;
        call.try_map(|row| {
            split(JavaRegex::cached(&mut last, row.text(1))?, row.text(0), row.whole_or(2, -1)).map(Some)
        })
    })
    .optional(1),
];

const CHARACTERS: Kernel = kernel("length", |call| call.map(|row| row.text(0).chars().count() as i64));
const BYTES: Kernel = kernel("octet_length", |call| Ok(arrow::compute::kernels::length::length(&call.array(0)?)?));
const REVERSE: Kernel = kernel("reverse", |call| call.map(|row| String::from_iter(row.text(0).chars().rev())));
const LOCATE: Kernel = kernel("locate", |call| call.map(|row| locate(row.text(0), row.text(1), row.whole_or(2, 1))));
const HEX: Kernel = kernel("hex", |call| call.through(&math::hex()));
pub(super) const KERNELS: &[Kernel] = &[CHARACTERS, BYTES, REVERSE, LOCATE, HEX];

fn concat(scope: Scope, given: Vec<Typed>) -> Result<Expr> {
    if given.iter().any(|own| matches!(own.kind, List(_))) {
        return arrays::concat(scope, given);
    }
    if given.iter().any(|own| is_binary(&own.kind)) {
        return plan_err!("concat of binary values is refused in Spark's dialect; cast them to strings");
    }
    let parts = given.into_iter().map(|own| Ok(Text.fit(scope, "concat", own)?.expr)).collect::<Result<_>>()?;
    Ok(balanced(parts, &|left, right| binary_expr(left, Operator::StringConcat, right)).unwrap_or_default())
}

/// With two arguments, the characters come first.
fn trimmed(call: &Call, trim: for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str) -> Result<ArrayRef> {
    let has_characters = call.arguments.len() == 2;
    call.map(|row| {
        let (characters, text) = if has_characters { (row.text(0), row.text(1)) } else { (" ", row.text(0)) };
        trim(text, &|own| characters.contains(own)).to_owned()
    })
}

fn capitalized(text: &str) -> Result<String> {
    let word = |word: &str| {
        let mut rest = word.chars();
        let first = String::from_iter(rest.next().into_iter().flat_map(char::to_uppercase));
        // Title case is not upper case for these, and the standard library has none.
        match first.chars().nth(1).is_some()
            || word.starts_with(
                |own| matches!(own, '\u{1C4}'..='\u{1CC}' | '\u{1F1}'..='\u{1F3}' | '\u{10D0}'..='\u{10FF}'),
            ) {
            true => exec_err!("initcap of a word that begins like '{word}' is refused in Spark's dialect"),
            false => Ok(first
                + &word.to_lowercase()[word.chars().next().map_or(0, |own| own.to_lowercase().to_string().len())..]),
        }
    };
    Ok(text.split(' ').map(word).collect::<Result<Vec<_>>>()?.join(" "))
}

/// A place below 0 counts from the end, and 0 is 1.
fn substring(text: &str, place: i64, length: i64) -> String {
    let start = if place < 0 { text.chars().count() as i64 + place } else { (place - 1).max(0) };
    text.chars().skip(start.max(0) as usize).take((start + length - start.max(0)).max(0) as usize).collect()
}

/// The padding, and the text cut to the length.
fn padded(row: Row) -> [String; 2] {
    let length = row.whole(1).max(0) as usize;
    let text = String::from_iter(row.text(0).chars().take(length));
    [row.text_or(2, " ").chars().cycle().take(length - text.chars().count()).collect(), text]
}

fn locate(wanted: &str, text: &str, start: i64) -> i64 {
    let Ok(skipped) = usize::try_from(start - 1) else { return 0 };
    let found = |(from, _)| text[from..].find(wanted).map(|at| text[..from + at].chars().count() as i64 + 1);
    if wanted.is_empty() { 1 } else { text.char_indices().nth(skipped).and_then(found).unwrap_or(0) }
}

/// Separators may overlap.
fn up_to_separator<'a>(text: &'a str, separator: &str, count: i64) -> &'a str {
    let mut places = text.char_indices().map(|own| own.0).filter(|&at| text[at..].starts_with(separator));
    match count {
        _ if separator.is_empty() => "",
        0 => "",
        1.. => places.nth(count as usize - 1).map_or(text, |at| &text[..at]),
        _ => places.nth_back(count.unsigned_abs() as usize - 1).map_or(text, |at| &text[at + separator.len()..]),
    }
}

fn group<'t>(found: &Captures<'t>, number: usize) -> &'t str {
    found.get(number).map_or("", |own| own.as_str())
}

fn extracted(regex: &JavaRegex, row: Row, most: usize) -> Result<Vec<String>> {
    let number = row.whole_or(2, 1);
    let own = |found: Captures| match usize::try_from(number).ok().filter(|own| *own <= regex.groups()) {
        Some(number) => Ok(group(&found, number).to_owned()),
        None => exec_err!("the regular expression '{}' has no group {number}", regex.written),
    };
    regex.matches(row.text(0))?.take(most).map(own).collect()
}

/// In `new`, `$1` is a group and a backslash escapes.
fn replaced(regex: &JavaRegex, text: &str, new: &str) -> Result<String> {
    let wrong = || exec_datafusion_err!("the replacement '{new}' has a $ or \\ that stands for nothing; escape it");
    let (mut out, mut from) = (String::new(), 0);
    for found in regex.matches(text)? {
        let whole = found.get_match();
        out += &text[from..whole.start()];
        let mut rest = new.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '\\' => out.push(rest.next().ok_or_else(wrong)?),
                '$' => {
                    let mut number = None;
                    let longer = |number: Option<usize>, digit: &char| {
                        Some(10 * number.unwrap_or(0) + digit.to_digit(10)? as usize)
                            .filter(|own| *own <= regex.groups())
                    };
                    while let Some(own) = rest.peek().and_then(|digit| longer(number, digit)) {
                        number = Some(own);
                        rest.next();
                    }
                    out += group(&found, number.ok_or_else(wrong)?);
                }
                _ => out.push(next),
            }
        }
        crate::kernel::check_size("regexp_replace", out.len() as f64, 0.0, 0)?;
        from = whole.end();
    }
    Ok(out + &text[from..])
}

fn split(regex: &JavaRegex, text: &str, limit: i64) -> Result<Vec<String>> {
    let (mut parts, mut from) = (Vec::new(), 0);
    let is_by_character = regex.written.is_empty();
    let breaks = regex.matches(text)?.map(|found| found.get_match().range());
    let breaks = breaks.filter(|own| own.end > 0 && !(is_by_character && own.start == text.len()));
    for own in breaks.take(if limit > 0 { limit as usize - 1 } else { usize::MAX }) {
        parts.push(text[from..own.start].to_owned());
        from = own.end;
    }
    parts.push(text[from..].into());
    Ok(parts)
}
