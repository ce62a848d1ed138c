//! Matches a call's arguments to a procedure's parameters, and works out their values.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use iceberg::spec::NestedFieldRef;
use icefold_base::{bail, error, names};
use icefold_sql::ParseError;
use icefold_sql::ast::{Argument, Options};
use icefold_table::schema::UTC;
use sqlparser::ast::Expr;

use super::{constant, types};
use crate::session::error::Result;

/// An argument that is null counts as left out.
pub(crate) struct Arguments<'a> {
    state: &'a SessionState,
    procedure: &'a str,
    given: HashMap<&'a str, Argument>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(
        state: &'a SessionState,
        procedure: &'a str,
        parameters: &'a str,
        arguments: Vec<(Option<String>, Argument)>,
    ) -> Result<Self> {
        let (known, mut given, mut has_named) = (Vec::from_iter(parameters.split(", ")), HashMap::new(), false);
        for (place, (name, value)) in arguments.into_iter().enumerate() {
            has_named |= name.is_some();
            let parameter = match &name {
                Some(name) => known.iter().find(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
                    let hint = Some(names::suggestion(name, &known)).filter(|hint| !hint.is_empty());
                    error!(
                        Invalid,
                        "{procedure} has no argument {name}{}",
                        hint.unwrap_or(format!("; it takes {parameters}"))
                    )
                })?,
                None if has_named => bail!(Invalid, "an argument without a name cannot follow one with a name"),
                None => known.get(place).ok_or_else(|| error!(Invalid, "{procedure} takes only {parameters}"))?,
            };
            if given.insert(*parameter, value).is_some() {
                bail!(Invalid, "the argument {parameter} is given twice");
            }
        }
        given.retain(|_, value| !matches!(value, Argument::Value(expr) if constant::value(state, expr).is_ok_and(|v| v.is_null())));
        Ok(Self { state, procedure, given })
    }

    pub(crate) fn required<T>(&self, name: &str, get: impl Fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        Ok(get(self, name)?.ok_or_else(|| error!(Invalid, "{} needs the argument {name}", self.procedure))?)
    }

    fn wrong<T>(&self, name: &str, expected: &str) -> Result<T> {
        bail!(Invalid, "the argument {name} of {} must be {expected}", self.procedure)
    }

    fn expression(&self, name: &str, expected: &str) -> Result<Option<&Expr>> {
        match self.given.get(name) {
            Some(Argument::Value(expr)) => Ok(Some(expr)),
            Some(_) => self.wrong(name, expected),
            None => Ok(None),
        }
    }

    fn read<T>(&self, name: &str, expr: &Expr, expected: &str, read: impl Fn(&ScalarValue) -> Option<T>) -> Result<T> {
        let value = constant::value(self.state, expr)?;
        Some(value)
            .filter(|value| !value.is_null())
            .and_then(|value| read(&value))
            .map_or_else(|| self.wrong(name, expected), Ok)
    }

    fn single<T>(&self, name: &str, expected: &str, read: impl Fn(&ScalarValue) -> Option<T>) -> Result<Option<T>> {
        self.expression(name, expected)?.map(|expr| self.read(name, expr, expected, read)).transpose()
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        self.single(name, "text that is not empty", |value| {
            Some(value.try_as_str()??.to_owned()).filter(|text| !text.is_empty())
        })
    }

    /// Text that is SQL itself.
    pub(crate) fn sql<T>(&self, name: &str, parse: fn(&str) -> Result<T, ParseError>) -> Result<Option<T>> {
        let invalid = |cause: ParseError| error!(Invalid, "the argument {name} is wrong: {}", cause.message);
        Ok(self.text(name)?.map(|text| parse(&text).map_err(invalid)).transpose()?)
    }

    /// Names and types, as in CREATE TABLE.
    pub(crate) fn columns(&self, name: &str) -> Result<Vec<NestedFieldRef>> {
        Ok(types::fields(&self.sql(name, icefold_sql::parse_column_definitions)?.unwrap_or_default(), &mut 0)?)
    }

    /// A snapshot id may be given as text, since tools that hold numbers as floats would round it.
    pub(crate) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.single(name, "a whole number", |value| value.to_string().parse().ok())
    }

    pub(crate) fn count(&self, name: &str) -> Result<Option<usize>> {
        self.single(name, "a whole number, and at least 1", |value| {
            value.to_string().parse().ok().filter(|&count| count > 0)
        })
    }

    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.single(name, "true or false", |value| value.to_string().to_lowercase().parse().ok())
    }

    pub(crate) fn time(&self, name: &str) -> Result<Option<DateTime<Utc>>> {
        Ok(self.expression(name, "a timestamp")?.map(|expr| constant::instant(self.state, expr)).transpose()?.flatten())
    }

    pub(crate) fn array<T: std::str::FromStr>(&self, name: &str, example: &str) -> Result<Vec<T>> {
        let expected = format!("an array, such as {example}");
        match self.given.get(name) {
            Some(Argument::Array(items)) => items
                .iter()
                .map(|item| self.read(name, item, &expected, |value| value.to_string().parse().ok()))
                .collect(),
            Some(_) => self.wrong(name, &expected),
            None => Ok(Vec::new()),
        }
    }

    pub(crate) fn map(&self, name: &str) -> Result<Options> {
        let expected = "a map, such as map('key', 'value')";
        let text = |expr| {
            self.read(name, expr, expected, |value| {
                icefold_expr::converted(value, &DataType::Utf8, UTC).ok().map(|text| text.to_string())
            })
        };
        match self.given.get(name) {
            Some(Argument::Map(pairs)) => pairs.iter().map(|(key, value)| Ok((text(key)?, text(value)?))).collect(),
            Some(_) => self.wrong(name, expected),
            None => Ok(Options::new()),
        }
    }
}
