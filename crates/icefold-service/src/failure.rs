//! Why a request failed, in terms that each port turns into its own codes.

use datafusion::error::DataFusionError;
use icefold_base::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Engine(ErrorKind),
    Unauthorized,
    ReadOnly,
    /// A statement came after an error in its transaction block.
    InFailedBlock,
    TooLarge,
    /// A query has worked for as long as it may.
    TooSlow,
    Busy,
    /// A request that must run only once has come again.
    Repeated,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    /// Line and column in the SQL.
    pub(crate) place: Option<(u64, u64)>,
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub(crate) fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), place: None }
    }

    pub(crate) fn read_only() -> Self {
        Self::new(Kind::ReadOnly, "this server is read-only; its operator can start it without --read-only")
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(Kind::Engine(ErrorKind::Cancelled), "cancelled")
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.kind == Kind::Engine(ErrorKind::Cancelled)
    }

    /// Places it at the name in `sql` that it is about, unless it has a place.
    pub(crate) fn placed(self, sql: &str, dialect: icefold_sql::Dialect) -> Self {
        Self { place: self.place.or_else(|| icefold::hosting::place_of_name(&self.message, sql, dialect)), ..self }
    }

    /// Places it in a script, given where its statement begins.
    pub(crate) fn in_script(self, piece: &icefold_sql::script::Piece) -> Self {
        let (line, column) = self.place.unwrap_or((1, 1));
        let column = if line == 1 { piece.column + column - 1 } else { column };
        Self { place: Some((piece.line + line - 1, column)), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Kind::Engine(error.kind()), error.to_string())
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let (error, place) = icefold::hosting::for_users(&error);
        Self { place, ..error.into() }
    }
}

impl From<icefold_sql::ParseError> for Failure {
    fn from(error: icefold_sql::ParseError) -> Self {
        DataFusionError::External(Box::new(error)).into()
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}
