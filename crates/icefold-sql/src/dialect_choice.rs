//! How a session comes by its dialect.

use crate::{Dialect, Statement};

/// How a session came by its dialect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DialectChoice {
    /// Nobody has said. Queries are DataFusion's, and a statement that removes rows must mean the same in both.
    Open,
    /// A setting of Spark's has shown that the script is Spark's.
    ImpliedSpark,
    /// By `SET icefold.dialect`, a flag, or the kind of session.
    Stated(Dialect),
}

impl DialectChoice {
    /// The dialect that statements are read in.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Open => Dialect::DataFusion,
            Self::ImpliedSpark => Dialect::Spark,
            Self::Stated(dialect) => dialect,
        }
    }

    /// The choice once `statement` has run.
    pub fn after(self, statement: &Statement) -> Self {
        match statement {
            Statement::SetDialect(dialect) => Self::Stated(*dialect),
            Statement::SetSpark { key, .. } if self == Self::Open && key.to_lowercase().starts_with("spark.") => {
                Self::ImpliedSpark
            }
            _ => self,
        }
    }
}

impl Default for DialectChoice {
    fn default() -> Self {
        Self::Stated(Dialect::DataFusion)
    }
}
