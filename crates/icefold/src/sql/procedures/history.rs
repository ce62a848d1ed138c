//! The procedures that move a ref, and the one that enters a table in a catalog.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{self, Int64, Utf8};
use datafusion::common::ScalarValue;
use icefold_base::bail;
use icefold_commit::publish::Published;
use icefold_commit::rollback::Moved;

use super::{Procedure, Work, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::maintenance::Maintenance;
use crate::session::error::Result;

const MOVED: &[(&str, DataType)] = &[("previous_snapshot_id", Int64), ("current_snapshot_id", Int64)];
const PUBLISHED: &[(&str, DataType)] = &[("source_snapshot_id", Int64), ("current_snapshot_id", Int64)];

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure { name: "publish_changes", parameters: "table, wap_id", columns: PUBLISHED, bind: publish },
    Procedure { name: "cherrypick_snapshot", parameters: "table, snapshot_id", columns: PUBLISHED, bind: cherry_pick },
    Procedure { name: "rollback_to_snapshot", parameters: "table, snapshot_id", columns: MOVED, bind: to_snapshot },
    Procedure { name: "rollback_to_timestamp", parameters: "table, timestamp", columns: MOVED, bind: to_timestamp },
    Procedure {
        name: "set_current_snapshot",
        parameters: "table, snapshot_id, ref",
        columns: MOVED,
        bind: set_current,
    },
    Procedure {
        name: "fast_forward",
        parameters: "table, branch, to",
        columns: &[("branch_updated", Utf8), ("previous_ref", Int64), ("updated_ref", Int64)],
        bind: fast_forward,
    },
    Procedure {
        name: "register_table",
        parameters: "table, metadata_file",
        columns: &[("current_snapshot_id", Int64), ("total_records_count", Int64), ("total_data_files_count", Int64)],
        bind: register,
    },
];

fn moved(moved: Moved) -> Result<Vec<ArrayRef>> {
    row([moved.previous_snapshot_id, Some(moved.current_snapshot_id)])
}

fn published(published: Published) -> Result<Vec<ArrayRef>> {
    row([Some(published.source_snapshot_id), published.current_snapshot_id])
}

fn publish(arguments: &Arguments) -> Result<Work> {
    work(arguments.required("wap_id", Arguments::text)?, |state, table, id| async move {
        published(Maintenance::of(state, &table).await?.publish_changes(&id).await?)
    })
}

fn cherry_pick(arguments: &Arguments) -> Result<Work> {
    work(arguments.required("snapshot_id", Arguments::number)?, |state, table, id| async move {
        published(Maintenance::of(state, &table).await?.cherrypick_snapshot(id).await?)
    })
}

fn to_snapshot(arguments: &Arguments) -> Result<Work> {
    work(arguments.required("snapshot_id", Arguments::number)?, |state, table, id| async move {
        moved(Maintenance::of(state, &table).await?.rollback_to_snapshot(id).await?)
    })
}

fn to_timestamp(arguments: &Arguments) -> Result<Work> {
    work(arguments.required("timestamp", Arguments::time)?, |state, table, time| async move {
        moved(Maintenance::of(state, &table).await?.rollback_to_timestamp(time).await?)
    })
}

fn set_current(arguments: &Arguments) -> Result<Work> {
    match (arguments.number("snapshot_id")?, arguments.text("ref")?) {
        (Some(id), None) => work(id, |state, table, id| async move {
            moved(Maintenance::of(state, &table).await?.set_current_snapshot(id).await?)
        }),
        (None, Some(name)) => work(name, |state, table, name| async move {
            moved(Maintenance::of(state, &table).await?.set_current_ref(&name).await?)
        }),
        _ => bail!(Invalid, "set_current_snapshot needs either snapshot_id or ref, and not both"),
    }
}

fn fast_forward(arguments: &Arguments) -> Result<Work> {
    let given = (arguments.required("branch", Arguments::text)?, arguments.required("to", Arguments::text)?);
    work(given, |state, table, (branch, to)| async move {
        let result = Maintenance::of(state, &table).await?.fast_forward(&branch, &to).await?;
        Ok([row([ScalarValue::from(branch)])?, moved(result)?].concat())
    })
}

fn register(arguments: &Arguments) -> Result<Work> {
    work(arguments.required("metadata_file", Arguments::text)?, |state, table, file| async move {
        let table = Maintenance::register(state, &table, &file).await?.table;
        let current = table.metadata().current_snapshot();
        let total = |key: &str| current?.summary().additional_properties.get(key)?.parse::<i64>().ok();
        row([current.map(|snapshot| snapshot.snapshot_id()), total("total-records"), total("total-data-files")])
    })
}
