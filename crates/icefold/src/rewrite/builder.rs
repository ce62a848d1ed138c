//! OPTIMIZE for Rust callers.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::{Expr, SessionContext};
use icefold_sql::ParseError;
use icefold_sql::ast::{Name, Strategy};
use icefold_table::partition::Partition;

use super::{Request, RewriteResult, execute};
use crate::expressions::filter::Filter;
use crate::session::error::Failure;
use crate::session::{Extension, beside};

/// Builds an `OPTIMIZE`. Without a strategy it does what the table asks for. Names are written as in SQL.
#[must_use = "nothing happens until it is executed"]
pub struct RewriteDataFiles {
    ctx: SessionContext,
    request: Result<Request, ParseError>,
}

impl RewriteDataFiles {
    pub(crate) fn new(ctx: &SessionContext, table: &str) -> Self {
        Self { ctx: ctx.clone(), request: icefold_sql::parse_name(table).map(Request::new) }
    }

    fn with(self, change: impl FnOnce(&mut Request)) -> Self {
        let changed = |mut request| {
            change(&mut request);
            request
        };
        Self { request: self.request.map(changed), ..self }
    }

    fn with_strategy(self, strategy: Result<Strategy, ParseError>) -> Self {
        match strategy {
            Ok(strategy) => self.with(|request| request.strategy = Some(strategy)),
            Err(error) => Self { request: Err(error), ..self },
        }
    }

    /// Rewrites only files that may hold a matching row. Several filters must all hold. No row is ever dropped.
    pub fn filter(self, condition: Expr) -> Self {
        self.with(|request| request.filters.push(Filter::Built(condition.into())))
    }

    /// Rewrites only the files of these partitions.
    pub fn partitions(self, partitions: Arc<BTreeSet<Partition>>) -> Self {
        self.with(|request| request.partitions = Some(partitions))
    }

    /// Packs small files together, without reordering rows.
    pub fn binpack(self) -> Self {
        self.with_strategy(Ok(Strategy::BinPack))
    }

    /// Sorts by columns such as `"a"` or `"b DESC NULLS FIRST"`.
    pub fn sort(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let columns = columns.into_iter().map(|column| icefold_sql::parse_sort_column(column.as_ref()));
        self.with_strategy(columns.collect::<Result<_, _>>().map(Strategy::Sort))
    }

    /// Clusters on one to eight columns, along the Z curve.
    pub fn zorder(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_strategy(Ok(Strategy::ZOrder(names(columns))))
    }

    /// Clusters on one to eight columns, along the Hilbert curve.
    pub fn hilbert(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_strategy(Ok(Strategy::Hilbert(names(columns))))
    }

    /// Sets one of the [`options`](crate::options), replacing any earlier value.
    pub fn option(self, name: &str, value: impl Into<String>) -> Self {
        self.with(|request| {
            request.options.retain(|option| option.0 != name);
            request.options.push((name.into(), value.into()));
        })
    }

    /// Runs it. Dropping the future cancels it, and it then removes its files in the background.
    pub async fn execute(self) -> Result<RewriteResult> {
        Extension::of(&self.ctx);
        Ok(execute(beside::state(&self.ctx), self.request.map_err(Failure::from)?).await?)
    }
}

/// Text that is no name in SQL, such as `ship to`, can only be meant as it stands.
fn names(columns: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Name> {
    columns
        .into_iter()
        .map(|text| icefold_sql::parse_name(text.as_ref()).unwrap_or_else(|_| Name(vec![text.as_ref().into()])))
        .collect()
}

impl fmt::Debug for RewriteDataFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RewriteDataFiles").field(&self.request).finish()
    }
}
