//! A DELETE, UPDATE or MERGE once it is planned. The first two are a MERGE without a source.

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use icefold_table::properties::Verb;

use crate::session::audit::Destination;
use crate::tables::catalog::IcebergProvider;

/// What a statement does to which rows.
#[derive(Clone)]
pub(crate) struct Statement {
    pub(crate) verb: Verb,
    /// The session that it runs in.
    pub(crate) state: SessionState,
    pub(crate) target: Target,
    pub(crate) destination: Destination,
    pub(crate) source: Option<Source>,
    /// For the rows of the target that no row of the source matches.
    pub(crate) unmatched: Vec<Clause>,
}

/// The table that changes.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) provider: IcebergProvider,
    /// What expressions call it.
    pub(crate) qualifier: TableReference,
}

/// The rows that a MERGE is given.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) rows: LogicalPlan,
    pub(crate) on: Expr,
    /// For pairs of a source's row and a target's.
    pub(crate) matched: Vec<Clause>,
    /// For the rows of the source that match none.
    pub(crate) unmatched: Vec<Clause>,
}

/// A row gets the action of the first clause whose condition holds.
#[derive(Clone)]
pub(crate) struct Clause {
    pub(crate) condition: Option<Expr>,
    pub(crate) action: Action,
    /// What an update sets, or every column of an insert.
    pub(crate) assignments: Vec<Assignment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Delete,
    Update,
    Insert,
}

#[derive(Clone)]
pub(crate) struct Assignment {
    /// The place of a column, and then of each struct field on the way.
    pub(crate) path: Vec<usize>,
    /// Of the field's own type.
    pub(crate) value: Expr,
}

impl Statement {
    /// Whether any clause has this action.
    pub(super) fn does(&self, action: Action) -> bool {
        let of_source = self.source.iter().flat_map(|source| source.matched.iter().chain(&source.unmatched));
        of_source.chain(&self.unmatched).any(|clause| clause.action == action)
    }

    pub(super) fn deletes_every_row(&self) -> bool {
        self.source.is_none() && matches!(self.unmatched[..], [Clause { condition: None, action: Action::Delete, .. }])
    }
}

impl Source {
    /// Whether it would matter which of several rows of the source a target's row is paired with.
    pub(super) fn needs_single_matches(&self) -> bool {
        !matches!(self.matched[..], [] | [Clause { condition: None, action: Action::Delete, .. }])
    }
}
