//! The procedures that compute statistics, and `ANALYZE TABLE`, which stands for both.

use arrow::datatypes::DataType::{self, Utf8};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use icefold_sql::ast::Name;

use super::{Procedure, Work, frame, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::maintenance::Maintenance;
use crate::session::error::Result;

const OF_COLUMNS: (&str, DataType) = ("statistics_file", Utf8);
const OF_PARTITIONS: (&str, DataType) = ("partition_statistics_file", Utf8);

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "compute_table_stats",
        parameters: "table, snapshot_id, columns",
        columns: &[OF_COLUMNS],
        bind: of_columns,
    },
    Procedure {
        name: "compute_partition_stats",
        parameters: "table, snapshot_id",
        columns: &[OF_PARTITIONS],
        bind: of_partitions,
    },
];

fn of_columns(arguments: &Arguments) -> Result<Work> {
    let given = (arguments.number("snapshot_id")?, arguments.array::<String>("columns", "array('id')")?);
    work(given, |state, table, (snapshot_id, columns)| async move {
        let care = Maintenance::of(state, &table).await?;
        // Spark takes a column's name as it is, without quotes.
        let quoted = |name: &String| match care.table.fields().iter().any(|own| own.name.eq_ignore_ascii_case(name)) {
            true => icefold_sql::quote_name(name),
            false => name.clone(),
        };
        row([ScalarValue::Utf8(
            care.compute_table_stats(snapshot_id, &Vec::from_iter(columns.iter().map(quoted))).await?,
        )])
    })
}

fn of_partitions(arguments: &Arguments) -> Result<Work> {
    work(arguments.number("snapshot_id")?, |state, table, snapshot_id| async move {
        row([ScalarValue::Utf8(Maintenance::of(state, &table).await?.compute_partition_stats(snapshot_id).await?)])
    })
}

/// Without `columns`, no row is read.
pub(crate) fn analyze(state: &SessionState, table: Name, columns: Option<Vec<Name>>) -> Result<DataFrame> {
    let work = work(columns, |state, table, columns| async move {
        let (care, mut files) = (Maintenance::of(state, &table).await?, [None, None]);
        if let Some(names) = columns {
            files[0] = care.compute_table_stats(None, &Vec::from_iter(names.iter().map(Name::to_string))).await?;
        }
        if !care.table.unified_partition_fields().is_empty() {
            files[1] = care.compute_partition_stats(None).await?;
        }
        row(files.map(ScalarValue::Utf8))
    });
    frame(state, "analyze", table, &[OF_COLUMNS, OF_PARTITIONS], work?)
}
