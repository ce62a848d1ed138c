//! The procedure that learns a table's queries.

use arrow::datatypes::DataType::{Int64, Utf8};
use datafusion::common::ScalarValue;

use super::{Procedure, Work, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::workload;
use crate::session::error::Result;

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "learn_workload",
    parameters: "table, source, replace",
    columns: &[
        ("found_queries_count", Int64),
        ("understood_queries_count", Int64),
        ("learned_queries_count", Int64),
        ("note", Utf8),
    ],
    bind: learn_workload,
}];

fn learn_workload(arguments: &Arguments) -> Result<Work> {
    let given = (arguments.required("source", Arguments::text)?, arguments.flag("replace")?.unwrap_or(false));
    work(given, |state, table, (path, replaces)| async move {
        let outcome = workload::learn(&state, &table, &path, replaces).await?;
        let counts = [outcome.found, outcome.understood, outcome.learned].map(ScalarValue::from);
        row(counts.into_iter().chain([ScalarValue::Utf8(outcome.note())]))
    })
}
