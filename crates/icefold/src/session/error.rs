//! Carries Icefold's errors through DataFusion.

use datafusion::error::DataFusionError;
use icefold_base::{Error, ErrorKind};
use icefold_sql::ParseError;

/// The Icefold error inside `error`, if it began as one. Its [`ErrorKind`] says whether running again is safe.
pub fn find_error(error: &DataFusionError) -> Option<&Error> {
    match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref(),
        _ => None,
    }
}

/// A `DataFusionError` that `?` can also make from our own errors.
#[derive(Debug)]
pub(crate) struct Failure(pub(crate) DataFusionError);

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub(crate) fn kind(&self) -> Option<ErrorKind> {
        find_error(&self.0).map(Error::kind)
    }

    /// The message, without DataFusion's prefixes if the error is ours.
    pub(crate) fn message(&self) -> String {
        find_error(&self.0).map_or_else(|| self.0.strip_backtrace(), Error::to_string)
    }
}

pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

macro_rules! failure_from {
    ($($source:ty => $convert:expr,)*) => {
        $(impl From<$source> for Failure {
            fn from(error: $source) -> Self {
                Self($convert(error))
            }
        })*
    };
}

failure_from! {
    DataFusionError => std::convert::identity,
    Error => external,
    ParseError => |error| DataFusionError::External(Box::new(error)),
    arrow::error::ArrowError => DataFusionError::from,
    iceberg::Error => |error| external(Error::from(error)),
    tokio::task::JoinError => |error| external(Error::from(error)),
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
