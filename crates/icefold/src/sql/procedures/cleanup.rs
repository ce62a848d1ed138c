//! The procedures that delete files.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType::{self, Int64, Utf8};
use arrow::datatypes::{TimeUnit, TimestampMillisecondType};
use chrono::{DateTime, Utc};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext, ident};
use icefold_base::size::format_size;
use icefold_base::{bail, error, names};
use icefold_commit::cleanup::{ExpireOptions, ExpireResult, OrphanOptions, PrefixMismatch};
use icefold_sql::ast::Name;

use super::{Procedure, Work, frame, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::maintenance::{Maintenance, VacuumResult};
use crate::session::Extension;
use crate::session::error::Result;
use crate::tables::catalog::{Resolved, Resolver};

const DELETED: &[(&str, DataType)] = &[
    ("deleted_data_files_count", Int64),
    ("deleted_position_delete_files_count", Int64),
    ("deleted_equality_delete_files_count", Int64),
    ("deleted_manifest_files_count", Int64),
    ("deleted_manifest_lists_count", Int64),
    ("deleted_statistics_files_count", Int64),
];

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "expire_snapshots",
        parameters: "table, older_than, retain_last, max_concurrent_deletes, stream_results, snapshot_ids, \
                     clean_expired_metadata, keep_table_retention",
        columns: DELETED,
        bind: expire,
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: "table, older_than, location, dry_run, max_concurrent_deletes, file_list_view, equal_schemes, \
                     equal_authorities, prefix_mismatch_mode, prefix_listing, stream_results",
        columns: &[("orphan_file_location", Utf8)],
        bind: orphans,
    },
];

fn deleted(result: &ExpireResult) -> [u64; 6] {
    [
        result.deleted_data_files_count,
        result.deleted_position_delete_files_count,
        result.deleted_equality_delete_files_count,
        result.deleted_manifest_files_count,
        result.deleted_manifest_lists_count,
        result.deleted_statistics_files_count,
    ]
}

fn expire(arguments: &Arguments) -> Result<Work> {
    arguments.flag("stream_results")?;
    let mut options = ExpireOptions::default();
    options.older_than = arguments.time("older_than")?;
    options.retain_last = arguments.count("retain_last")?;
    options.max_concurrent_deletes = arguments.count("max_concurrent_deletes")?;
    options.snapshot_ids = arguments.array("snapshot_ids", "array(123)")?;
    options.clean_expired_metadata = arguments.flag("clean_expired_metadata")?.unwrap_or(false);
    options.keep_table_retention = arguments.flag("keep_table_retention")?.unwrap_or(false);
    work(options, |state, table, options| async move {
        let extension = Extension::in_config(state.config());
        let result = Maintenance::of(state, &table).await?.expire_snapshots(options).await?;
        if result.expired_snapshots_count > 0 {
            let (count, size) = (result.expired_snapshots_count, format_size(result.deleted_bytes_count));
            extension.notice(&format!("snapshots expired: {count}; space freed: {size}"));
        }
        row(deleted(&result))
    })
}

fn orphans(arguments: &Arguments) -> Result<Work> {
    arguments.flag("prefix_listing")?;
    arguments.flag("stream_results")?;
    let mut options = OrphanOptions::default();
    options.older_than = arguments.time("older_than")?;
    options.location = arguments.text("location")?;
    options.dry_run = arguments.flag("dry_run")?.unwrap_or(false);
    options.max_concurrent_deletes = arguments.count("max_concurrent_deletes")?;
    options.equal_schemes = arguments.map("equal_schemes")?.into_iter().collect();
    options.equal_authorities = arguments.map("equal_authorities")?.into_iter().collect();
    options.prefix_mismatch_mode =
        match arguments.text("prefix_mismatch_mode")?.map(|mode| mode.to_uppercase()).as_deref() {
            None | Some("ERROR") => PrefixMismatch::Error,
            Some("IGNORE") => PrefixMismatch::Ignore,
            Some("DELETE") => PrefixMismatch::Delete,
            Some(other) => bail!(Invalid, "prefix_mismatch_mode is {other}, and must be ERROR, IGNORE or DELETE"),
        };
    let view = arguments.sql("file_list_view", icefold_sql::parse_name)?;
    work((options, view), |state, table, (mut options, view)| async move {
        if let Some(view) = view {
            options.file_list = Some(file_list(&state, &view).await?);
        }
        let orphans = Maintenance::of(state, &table).await?.remove_orphan_files(options).await?;
        Ok(vec![Arc::new(StringArray::from(orphans)) as ArrayRef])
    })
}

async fn file_list(state: &SessionState, view: &Name) -> Result<Vec<(String, DateTime<Utc>)>> {
    let reference = match Resolver::new(state).table(view).await? {
        Resolved::Iceberg(catalog, table) => {
            TableReference::full(catalog.name, table.name().namespace.as_str(), table.name().name.as_str())
        }
        Resolved::Other(exact) => exact.unwrap_or_else(|| view.to_string().into()),
        Resolved::Missing(catalog, wanted) => return Err(catalog.missing(&wanted).await?.into()),
    };
    let extension = Extension::in_config(state.config());
    let rows = SessionContext::new_with_state(icefold_expr::adapt(state.clone(), extension.dialect()))
        .table(reference)
        .await?;
    let column = |name: &str| {
        let field = names::find(name, rows.schema().fields(), |field| field.name())?;
        field.map(|field| ident(field.name())).ok_or_else(|| error!(NotFound, "there is no column {name} in {view}"))
    };
    let (path, time) = (column("file_path")?, column("last_modified")?);
    let known = rows.filter(path.clone().is_not_null().and(time.clone().is_not_null()))?;
    let batches = known.select([path, time])?.collect().await?;
    let (zoned, mut files) = (DataType::Timestamp(TimeUnit::Millisecond, Some(extension.zone())), Vec::new());
    for batch in batches {
        if !matches!(batch.column(1).data_type(), DataType::Timestamp(..)) {
            bail!(Invalid, "the column last_modified of {view} must be a timestamp");
        }
        let (paths, times) =
            (arrow::compute::cast(batch.column(0), &Utf8)?, arrow::compute::cast(batch.column(1), &zoned)?);
        for (path, millis) in paths.as_string::<i32>().iter().zip(times.as_primitive::<TimestampMillisecondType>()) {
            let file = path.map(String::from).zip(millis.and_then(DateTime::from_timestamp_millis));
            files.push(file.ok_or_else(|| error!(Invalid, "{view} has a row that is no path and time"))?);
        }
    }
    Ok(files)
}

pub(super) fn vacuum_columns() -> Vec<(&'static str, DataType)> {
    let more = [("deleted_orphan_files_count", Int64), ("deleted_bytes_count", Int64)];
    [&[("expired_snapshots_count", Int64)], DELETED, &more].concat()
}

pub(super) fn vacuum_counts(result: &VacuumResult) -> Vec<u64> {
    let totals = [result.orphan_files.len() as u64, result.expired.deleted_bytes_count + result.orphan_bytes_count];
    [&[result.expired.expired_snapshots_count][..], &deleted(&result.expired), &totals].concat()
}

pub(crate) fn vacuum(state: &SessionState, table: Name, retain_ms: Option<i64>, dry_run: bool) -> Result<DataFrame> {
    let retain = retain_ms.map(|millis| Duration::from_millis(millis as u64));
    let work = work((retain, dry_run), |state, table, (retain, dry_run)| async move {
        row(vacuum_counts(&Maintenance::of(state, &table).await?.vacuum(retain, dry_run).await?))
    });
    frame(state, "vacuum", table, &vacuum_columns(), work?)
}
