//! The one error type, grouped by what the caller does next.

use std::fmt;

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, an option or a value is wrong. Nothing was changed.
    Invalid,
    /// A catalog, namespace, table, column or ref does not exist.
    NotFound,
    /// The thing to be created exists.
    AlreadyExists,
    /// The table or statement uses something that Icefold refuses. Nothing was changed.
    Unsupported,
    /// Another writer got in the way and this commit did not land. Running again is safe.
    Conflict,
    /// A commit may or may not have landed. No file was deleted; look at the table before running again.
    CommitUnknown,
    /// Reading or writing a file failed.
    Storage,
    /// A file does not hold what the table's metadata says.
    Corrupt,
    /// The catalog failed or refused a request.
    Catalog,
    /// The catalog does not accept the credentials, or does not allow them this.
    Denied,
    /// The cluster cannot be reached, or failed. Nothing more was committed.
    Cluster,
    /// Memory or temporary space ran out.
    Resources,
    /// The statement was cancelled.
    Cancelled,
    /// A fault in Icefold.
    Internal,
}

/// An error, with a message that says what was wrong and, where it can, what to do.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A result with Icefold's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Makes an error.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The error for `what`, which needs a Cargo feature that this build lacks.
    pub fn left_out(what: &str, feature: &str) -> Self {
        let how = format!(
            "install the command without --no-default-features, or add the Cargo feature {feature} to your build"
        );
        Self::new(ErrorKind::Unsupported, format!("{what} was left out of this build; {how}"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts what was being done before the message.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{doing}: {}", self.message) }
    }
}

/// Makes an [`Error`] of the given kind from a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns an [`Error`] of the given kind.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(ErrorKind::Corrupt, error.to_string())
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::new(ErrorKind::Corrupt, error.to_string())
    }
}

impl From<iceberg::Error> for Error {
    fn from(error: iceberg::Error) -> Self {
        Self::new(ErrorKind::Invalid, error.message())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        let kind = if error.is_cancelled() { ErrorKind::Cancelled } else { ErrorKind::Internal };
        Self::new(kind, error.to_string())
    }
}
