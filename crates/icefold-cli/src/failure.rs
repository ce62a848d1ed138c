//! What the user is told when something fails, and the exit code that goes with it.

use datafusion::error::DataFusionError;
use icefold::{ErrorKind, ParseError};

use crate::stderr::say;

#[derive(Debug)]
pub struct Failure {
    message: String,
    kind: ErrorKind,
    /// Line and column within the statement.
    within: Option<(u64, u64)>,
    /// `file:line:column`, once known.
    place: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: ErrorKind::Invalid, within: None, place: None }
    }

    /// Places it at the name in the statement `sql` that it is about, unless it has a place.
    pub fn in_statement(self, sql: &str, dialect: icefold_sql::Dialect) -> Self {
        Self { within: self.within.or_else(|| icefold::hosting::place_of_name(&self.message, sql, dialect)), ..self }
    }

    /// Places the failure in the script `name`, given where its statement begins.
    pub fn in_script(mut self, name: &str, line: u64, column: u64) -> Self {
        let (own_line, own_column) = self.within.take().unwrap_or((1, 1));
        let column = if own_line == 1 { column + own_column - 1 } else { own_column };
        self.place.get_or_insert(format!("{name}:{}:{column}", line + own_line - 1));
        self
    }

    /// Prints it, and gives the exit code.
    pub fn report(&self) -> u8 {
        match (&self.place, self.within) {
            _ if self.message.is_empty() => {}
            (Some(place), _) => say!("error: {place}: {}", self.message),
            (None, Some((line, column))) => say!("error: {} (line {line}, column {column})", self.message),
            (None, None) => say!("error: {}", self.message),
        }
        match self.kind {
            ErrorKind::Conflict => 3,
            ErrorKind::CommitUnknown => 4,
            _ => 1,
        }
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        Self { within: Some((error.line.max(1), error.column.max(1))), ..Self::new(error.message) }
    }
}

impl From<icefold::Error> for Failure {
    fn from(error: icefold::Error) -> Self {
        Self { kind: error.kind(), ..Self::new(error.to_string()) }
    }
}

impl From<Failure> for icefold::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind, failure.message)
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let (error, within) = icefold::hosting::for_users(&error);
        Self { within, ..error.into() }
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    /// A reader such as `head` that has seen enough needs no message.
    fn from(error: std::io::Error) -> Self {
        Self::new(if error.kind() == std::io::ErrorKind::BrokenPipe { String::new() } else { error.to_string() })
    }
}
