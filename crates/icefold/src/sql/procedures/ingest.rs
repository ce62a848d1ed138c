//! The procedures that bring rows in from outside.

use arrow::datatypes::DataType::Int64;
use icefold_base::bail;
use icefold_ingest::cdc::{Accepted, Placeholders};
use icefold_sql::ast::Name;

use super::{Procedure, Work, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::ingest::{self, ChangeSource};
use crate::session::error::Result;

const DEFAULT_BATCH_SIZE: usize = 500_000;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "migrate",
        parameters: "table, location, properties, partition_types, parallelism",
        columns: &[("migrated_files_count", Int64)],
        bind: migrate,
    },
    Procedure {
        name: "add_files",
        parameters: "table, source_table, partition_filter, check_duplicate_files, parallelism",
        columns: &[("added_files_count", Int64), ("changed_partition_count", Int64)],
        bind: add_files,
    },
    Procedure {
        name: "apply_changes",
        parameters: "table, source, format, key, batch_size, encodings, unavailable_value, accept, moved_from",
        columns: &[
            ("applied_changes_count", Int64),
            ("upserted_rows_count", Int64),
            ("deleted_keys_count", Int64),
            ("commits_count", Int64),
            ("snapshot_id", Int64),
        ],
        bind: apply_changes,
    },
];

fn migrate(arguments: &Arguments) -> Result<Work> {
    let source = (arguments.required("location", Arguments::text)?, arguments.count("parallelism")?);
    let given = (source, arguments.columns("partition_types")?, arguments.map("properties")?);
    work(given, |state, table, ((location, parallelism), types, properties)| async move {
        row([ingest::migrate(&state, &table, &location, parallelism, &types, properties).await?])
    })
}

/// Spark writes a folder as `` `parquet`.`path` ``. A path alone will do too.
fn folder_of(source: String) -> Result<String> {
    let is_format = |name: &str, known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    match icefold_sql::parse_name(&source).as_ref().map(|Name(parts)| &parts[..]) {
        Ok([format, path]) if is_format(format, &["parquet"]) => Ok(path.clone()),
        Ok([format, _]) if is_format(format, &["orc", "avro", "csv", "json"]) => {
            bail!(Unsupported, "only Parquet files can be added where they are, and not {format}")
        }
        Ok([_, _, ..]) if !std::path::Path::new(&source).exists() => {
            bail!(
                Unsupported,
                "there is no Hive metastore to find {source} in; name its folder, as '`parquet`.`/path`'"
            )
        }
        _ => Ok(source),
    }
}

fn add_files(arguments: &Arguments) -> Result<Work> {
    let source = (folder_of(arguments.required("source_table", Arguments::text)?)?, arguments.count("parallelism")?);
    let given = (source, arguments.map("partition_filter")?, arguments.flag("check_duplicate_files")?.unwrap_or(true));
    work(given, |state, table, ((path, parallelism), filter, refuses_duplicates)| async move {
        let (files, partitions) =
            ingest::add_files(&state, &table, &path, parallelism, &filter, refuses_duplicates).await?;
        row([files, partitions])
    })
}

fn apply_changes(arguments: &Arguments) -> Result<Work> {
    if let Some(other) = arguments.text("format")?.filter(|format| !format.eq_ignore_ascii_case("debezium-json")) {
        bail!(Unsupported, "changes must be in the format 'debezium-json', and not '{other}'");
    }
    let source = ChangeSource {
        path: arguments.required("source", Arguments::text)?,
        key: arguments.sql("key", icefold_sql::parse_columns)?,
        batch_size: arguments.count("batch_size")?.unwrap_or(DEFAULT_BATCH_SIZE),
        encodings: arguments.map("encodings")?,
        placeholders: Placeholders::new(
            arguments.text("unavailable_value")?.as_deref().unwrap_or(Placeholders::DEFAULT),
        )?,
        accepted: Accepted::parse(&arguments.text("accept")?.unwrap_or_default())?,
        moved_from: arguments.text("moved_from")?,
    };
    work(source, |state, table, source| async move {
        let applied = ingest::apply_changes(state, &table, source).await?;
        let counts = [applied.changes, applied.upserted_rows, applied.deleted_keys, applied.commits];
        row(counts.map(|count| Some(count as i64)).into_iter().chain([applied.snapshot_id]))
    })
}
