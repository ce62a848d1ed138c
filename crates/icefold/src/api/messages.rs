//! Errors as a user should read them, and where in a statement they belong.

use datafusion::error::DataFusionError;
use icefold_base::{Error, error};
use icefold_sql::{Dialect, ParseError};

use crate::session::error::find_error;

/// What comes before the name, in each message about one that does not exist. DataFusion's have no other form.
const BEFORE_NAME: [&str; 11] = [
    "there is no column ",
    "there is no function ",
    "there is no table function ",
    "there is no procedure ",
    "there is no namespace or catalog ",
    " has no metadata table ",
    " has no argument ",
    " has no option ",
    "namespace ",
    "table ",
    "there is no ",
];

/// An error as a user should read it, and its line and column in the statement if it has them.
pub fn for_users(failure: &DataFusionError) -> (Error, Option<(u64, u64)>) {
    if let Some(own) = find_error(failure) {
        return (own.clone(), None);
    }
    let plain = match failure.find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<ParseError>() {
            Some(ParseError { message, line, column, .. }) => {
                return (error!(Invalid, "{message}"), Some((*line.max(&1), *column.max(&1))));
            }
            None => error!(Invalid, "{cause}"),
        },
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
            unknown_function(message).unwrap_or_else(|| error!(Invalid, "{message}"))
        }
        DataFusionError::NotImplemented(message) if let Some(error) = without_syntax_tree(message) => error,
        DataFusionError::ResourcesExhausted(message) => {
            error!(Resources, "out of memory; raise --memory-limit ({message})")
        }
        other => error!(Invalid, "{}", other.strip_backtrace()),
    };
    (plain, None)
}

fn unknown_function(message: &str) -> Option<Error> {
    let quoted = Vec::from_iter(message.split('\'').skip(1).step_by(2));
    match quoted[..] {
        [name, nearest] if message.starts_with("Invalid function '") => {
            Some(error!(Invalid, "there is no function {name}{}", icefold_base::names::near_miss(name, [nearest])))
        }
        [name] if message.starts_with("table function '") => Some(error!(Invalid, "there is no table function {name}")),
        _ => None,
    }
}

/// DataFusion refuses some syntax by printing its tree. The root's name, such as `IsNormalized`, says enough.
fn without_syntax_tree(message: &str) -> Option<Error> {
    let (before, _) = message.split_once(['{', '(']).filter(|_| message.contains("Span("))?;
    let root = before.split_whitespace().next_back()?;
    let words = root.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_uppercase()));
    Some(match root {
        "RLike" => error!(
            Unsupported,
            "RLIKE and REGEXP are Spark's; write regexp_like(text, pattern), or SET icefold.dialect = 'spark'"
        ),
        _ => error!(Unsupported, "{} is not supported here", String::from_iter(words).trim()),
    })
}

/// The line and column in `sql` of the name that `message` says does not exist.
pub fn place_of_name(message: &str, sql: &str, dialect: Dialect) -> Option<(u64, u64)> {
    let fault = message.split("; ").next()?;
    let (before, rest) = BEFORE_NAME.iter().find_map(|before| Some((before, fault.split_once(before)?.1)))?;
    let name = match *before {
        "table " | "namespace " => rest.strip_suffix(" does not exist")?,
        _ => rest.split(" in table ").next()?,
    };
    icefold_sql::places::place_of(name.trim_matches('\''), before.ends_with("function "), sql, dialect)
}
