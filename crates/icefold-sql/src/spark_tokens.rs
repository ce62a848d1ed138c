//! Spark's strings, numbers and intervals, as tokens that sqlparser's generic grammar takes.

use std::collections::HashMap;

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::quotes::{spark_string, stretches};
use crate::{Dialect, ParseError};

type Tokens = Vec<TokenWithSpan>;

const UNITS: [&str; 9] = ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// `plain` knows nothing of Spark's strings, and is given blanks of the same shape, so that all places stay true.
pub(crate) fn tokenize(sql: &str, plain: fn(&str) -> Result<Tokens, ParseError>) -> Result<Tokens, ParseError> {
    let (mut blanked, mut strings, mut place, mut previous) = (String::new(), HashMap::new(), Location::new(1, 1), "");
    for (stretch, text) in stretches(sql, Dialect::Spark) {
        match spark_string(stretch, text).filter(|_| !previous.eq_ignore_ascii_case("x")) {
            Some(value) => {
                strings.insert(place, value);
                let inside = text[1..text.len() - 1].chars().map(|c| if c == '\n' { c } else { ' ' });
                blanked.extend(['\''].into_iter().chain(inside).chain(['\'']));
            }
            None => blanked.push_str(text),
        }
        for c in text.chars() {
            place =
                if c == '\n' { Location::new(place.line + 1, 1) } else { Location::new(place.line, place.column + 1) };
        }
        previous = text;
    }
    let mut tokens = Tokens::new();
    for mut next in plain(&blanked)? {
        next.token = match (strings.remove(&next.span.start), next.token) {
            (Some(value), _) => Token::SingleQuotedString(value),
            (_, Token::ExclamationMark) => Token::make_keyword("NOT"),
            (_, Token::Number(digits, true)) => Token::Number(digits + "L", false),
            (_, other) => other,
        };
        let last = tokens.iter_mut().rfind(|own| !matches!(own.token, Token::Whitespace(_)));
        match (last.map(|own| (own.span.end == next.span.start, &mut own.token)), &next.token) {
            (Some((_, Token::SingleQuotedString(start))), Token::SingleQuotedString(more)) => start.push_str(more),
            (Some((true, Token::Number(digits, _))), Token::Word(suffix))
                if ["L", "S", "Y", "D", "F", "BD"].contains(&&*suffix.value.to_uppercase()) =>
            {
                digits.push_str(&suffix.value.to_uppercase())
            }
            _ => tokens.push(next),
        }
    }
    // A string that is left over was taken for a part of something else, and would be read as blanks.
    if let Some(place) = strings.into_keys().min() {
        return Err(ParseError::at(place, "this string cannot follow what comes before it; put a space between them"));
    }
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    Ok(with_joined_intervals(&tokens))
}

/// Makes `INTERVAL '1 day -2 hours'` of `INTERVAL 1 DAY -2 HOURS`.
fn with_joined_intervals(mut rest: &[TokenWithSpan]) -> Tokens {
    let mut joined = Tokens::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        joined.push(first.clone());
        rest = after;
        let mut parts = Vec::new();
        while word(first).is_some_and(|word| word == "interval")
            && let Some((part, after)) = count_and_unit(rest)
        {
            parts.push(part);
            rest = after;
        }
        let text = (!parts.is_empty()).then(|| Token::SingleQuotedString(parts.join(" ")));
        joined.extend(text.map(|text| TokenWithSpan::new(text, first.span)));
    }
    joined
}

fn word(token: &TokenWithSpan) -> Option<String> {
    let Token::Word(word) = &token.token else { return None };
    word.quote_style.is_none().then(|| word.value.to_lowercase())
}

fn count_and_unit(tokens: &[TokenWithSpan]) -> Option<(String, &[TokenWithSpan])> {
    let sign = tokens.first().map(|first| &first.token).filter(|first| matches!(first, Token::Plus | Token::Minus));
    let [count, unit, rest @ ..] = &tokens[usize::from(sign.is_some())..] else { return None };
    let (Token::Number(count, _) | Token::SingleQuotedString(count)) = &count.token else { return None };
    let unit = word(unit).filter(|unit| UNITS.contains(&unit.strip_suffix('s').unwrap_or(unit)))?;
    let is_range = rest.first().and_then(word).is_some_and(|next| next == "to");
    (!is_range).then(|| (format!("{}{} {unit}", sign.map(Token::to_string).unwrap_or_default(), count.trim()), rest))
}
