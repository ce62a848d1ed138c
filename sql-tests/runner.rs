//! Runs the `.slt` files of this folder, each in a fresh warehouse. An argument picks files by name.
//!
//! An OPTIMIZE is shown by the columns that do not vary: files rewritten, added and failed, delete files removed,
//! whether it committed, and its note. Snapshot ids are random, so `$snapshot(t, 2)` stands for that of the second
//! oldest snapshot of `t`, `$time(t, 2)` for when it was committed, and `$metadata(t)` for the current metadata file.

use std::process::ExitCode;

use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{SessionConfig, SessionContext};
use icefold::IcefoldContext;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

struct Database {
    ctx: SessionContext,
    _warehouse: tempfile::TempDir,
}

impl Database {
    async fn new() -> Result<Self> {
        let config =
            SessionConfig::new().with_default_catalog_and_schema("default", "default").with_information_schema(true);
        let (ctx, warehouse) =
            (SessionContext::new_with_config(config.with_target_partitions(2)), tempfile::tempdir()?);
        ctx.attach_warehouse(warehouse.path())?;
        Ok(Self { ctx, _warehouse: warehouse })
    }

    async fn filled_in(&self, sql: &str) -> Result<String> {
        let mut filled = sql.to_owned();
        for name in ["snapshot", "time", "metadata"] {
            while let Some((before, rest)) = filled.split_once(&format!("${name}(")) {
                let (arguments, after) = rest.split_once(')').unwrap_or_default();
                let (table, place) = arguments.split_once(',').unwrap_or((arguments, ""));
                let query = match name {
                    "snapshot" => format!("SELECT snapshot_id FROM {table}.snapshots LIMIT 1 OFFSET {place} - 1"),
                    "time" => format!("SELECT committed_at FROM {table}.snapshots LIMIT 1 OFFSET {place} - 1"),
                    _ => format!("SELECT max(file) FROM {table}.metadata_log_entries"),
                };
                let found = self.ctx.icefold_sql(&query).await?.collect().await?;
                let batch = found.iter().find(|batch| batch.num_rows() > 0);
                let batch = batch.ok_or_else(|| DataFusionError::Plan(format!("{query} gives nothing")))?;
                filled = format!("{before}{}{after}", array_value_to_string(batch.column(0), 0)?);
            }
        }
        Ok(filled)
    }
}

#[async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let (options, mut rows) = (FormatOptions::default().with_null("NULL"), Vec::<Vec<String>>::new());
        for batch in self.ctx.icefold_sql(&self.filled_in(sql).await?).await?.collect().await? {
            let columns = batch
                .columns()
                .iter()
                .map(|column| ArrayFormatter::try_new(column, &options))
                .collect::<Result<Vec<_>, _>>()?;
            for row in 0..batch.num_rows() {
                let cells = columns.iter().map(|column| column.value(row).to_string());
                let mut cells: Vec<String> =
                    cells.map(|cell| if cell.is_empty() { "(empty)".into() } else { cell }).collect();
                if batch.column_by_name("elapsed_ms").is_some() {
                    cells[7] = if cells[7] == "NULL" { "unchanged" } else { "committed" }.into();
                    cells = [0, 1, 3, 4, 7, 9]
                        .map(|column| cells[column].clone())
                        .into_iter()
                        .filter(|cell| cell != "NULL")
                        .collect();
                }
                // A value of several lines, such as a plan, is compared line by line.
                rows.extend(cells.join(" ").lines().map(|line| vec![line.to_owned()]));
            }
        }
        Ok(DBOutput::Rows { types: Vec::new(), rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut files =
        std::fs::read_dir(env!("CARGO_MANIFEST_DIR"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.ends_with(".slt") && name.contains(&filter))
    });
    files.sort();
    let mut failed = 0;
    for file in &files {
        if let Err(error) = Runner::new(Database::new).run_file_async(file).await {
            failed += 1;
            println!("{error}");
        }
    }
    println!("{} passed, {failed} failed", files.len() - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
