//! The procedures that bring rows in from outside.

use arrow::datatypes::DataType::Int64;
use icefold_base::bail;
use icefold_ingest::cdc::{Accepted, Placeholders};
use icefold_sql::ast::{Argument, Name};

use super::{Procedure, Work, row, work};
use crate::expressions::arguments::Arguments;
use crate::operations::ingest::hive::{self, Backup};
use crate::operations::ingest::{self, ChangeSource, FilesOf};
use crate::session::error::Result;

const DEFAULT_BATCH_SIZE: usize = 500_000;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "migrate",
        parameters: "table, location, properties, partition_types, parallelism, drop_backup, backup_table_name",
        columns: &[("migrated_files_count", Int64)],
        bind: migrate,
    },
    Procedure {
        name: "snapshot",
        parameters: "source_table, table, location, properties, parallelism",
        columns: &[("imported_files_count", Int64)],
        bind: snapshot,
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

/// The parameters of a `migrate` that is called without names as Spark's is, which has no location.
pub(super) fn in_sparks_order(procedure: &Procedure, arguments: &[(Option<String>, Argument)]) -> Option<&'static str> {
    let has_properties_second = matches!(arguments, [_, (None, Argument::Map(_)), ..]);
    (procedure.name == "migrate" && has_properties_second)
        .then_some("table, properties, drop_backup, backup_table_name, parallelism")
}

fn migrate(arguments: &Arguments) -> Result<Work> {
    let (parallelism, types) = (arguments.count("parallelism")?, arguments.columns("partition_types")?);
    let (name, is_dropped) = (arguments.text("backup_table_name")?, arguments.flag("drop_backup")?);
    let Some(location) = arguments.text("location")? else {
        if !types.is_empty() {
            bail!(Invalid, "partition_types goes with location; a Metastore says what the types are");
        }
        let given = (parallelism, arguments.map("properties")?, Backup { name, is_dropped: is_dropped == Some(true) });
        return work(given, |state, table, (parallelism, properties, backup)| async move {
            row([hive::migrate(&state, &table, parallelism, properties, backup).await?])
        });
    };
    if name.is_some() || is_dropped.is_some() {
        bail!(Invalid, "a folder that is given as location stays as it is, and has no backup");
    }
    let given = (location, parallelism, types, arguments.map("properties")?);
    work(given, |state, table, (location, parallelism, types, properties)| async move {
        row([ingest::migrate(&state, &table, &location, parallelism, &types, properties).await?])
    })
}

fn snapshot(arguments: &Arguments) -> Result<Work> {
    let source = arguments.required("source_table", |arguments, name| arguments.sql(name, icefold_sql::parse_name))?;
    let given = (source, arguments.text("location")?, arguments.count("parallelism")?, arguments.map("properties")?);
    work(given, |state, table, (source, location, parallelism, properties)| async move {
        row([hive::snapshot(&state, (&source, &table), location.as_deref(), parallelism, properties).await?])
    })
}

/// Spark writes a folder as `` `parquet`.`path` ``. A path alone will do too.
fn files_of(source: String) -> Result<FilesOf> {
    let is_format = |name: &str, known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    match icefold_sql::parse_name(&source).as_ref().map(|Name(parts)| &parts[..]) {
        Ok([format, path]) if is_format(format, &["parquet", "orc"]) => Ok(FilesOf::Folder(path.clone())),
        Ok([format, _]) if is_format(format, &["avro", "csv", "json"]) => {
            bail!(Unsupported, "only Parquet and ORC files can be added where they are, and not {format}")
        }
        Ok(parts @ [_, _, ..]) if !std::path::Path::new(&source).exists() => {
            Ok(FilesOf::HiveTable(Name(parts.to_vec())))
        }
        _ => Ok(FilesOf::Folder(source)),
    }
}

fn add_files(arguments: &Arguments) -> Result<Work> {
    let source = (files_of(arguments.required("source_table", Arguments::text)?)?, arguments.count("parallelism")?);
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
