//! Writes a query's rows to a table, and commits them as one append or overwrite.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use icefold_base::ErrorKind;
use icefold_base::resources::unless_cancelled;
use icefold_commit::{Change, Kind, Outcome, Overwrite, OwnScan, check_committable, cleanup};
use icefold_data::write::{DeleteWriter, FileFormat};
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::properties::Verb;
use tokio_util::sync::CancellationToken;

use super::new_rows::RowFormat;
use crate::session::audit::Destination;
use crate::session::error::Result;
use crate::session::{Extension, resources};

#[derive(Debug, Clone)]
pub(crate) struct InsertSink {
    table: Table,
    schema: SchemaRef,
    format: RowFormat,
    target: Target,
}

/// Where an insert's rows go.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) destination: Destination,
    /// The rows that they replace, if any.
    pub(crate) replaced: Option<Overwrite>,
    /// The scans of that branch that they are made from.
    pub(crate) own_scans: Vec<OwnScan>,
}

impl InsertSink {
    /// Refuses, before any write, a table that cannot be written.
    pub(crate) fn new(table: &Table, schema: SchemaRef, shuffles: bool, target: Target) -> Result<Self> {
        check_committable(table)?;
        let format = RowFormat::new(table, table.fields().to_vec(), shuffles)?;
        Ok(Self { table: table.clone(), schema, format, target })
    }

    async fn insert(
        self,
        rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
        cancel: CancellationToken,
    ) -> Result<u64> {
        let files = NewFiles::new(self.table.storage());
        let work = async {
            let (added, count) = unless_cancelled(&cancel, self.write(rows, &context, &files)).await?;
            files.sync().await?;
            let Target { destination: Destination { branch, landing }, replaced, own_scans } = self.target.clone();
            let kind = match replaced {
                Some(replaced) => Kind::Overwrite { files: added, replaced, own_scans },
                None => Kind::Append(added),
            };
            let change = Change { branch, kind, landing };
            match icefold_commit::commit(&self.table, &change, &cancel).await? {
                Outcome::Committed(committed) => {
                    Extension::in_config(context.session_config()).committed(&self.table, &committed);
                }
                _ if self.table.is_staged() => icefold_commit::update(&self.table, |_| Ok(Vec::new())).await?,
                _ => {}
            }
            Ok(count)
        };
        let result: Result<u64> = work.await;
        if result.as_ref().is_err_and(|failure| failure.kind() != Some(ErrorKind::CommitUnknown)) {
            files.discard().await;
        }
        result
    }

    /// The new files, and how many rows were given.
    pub(crate) async fn write(
        &self,
        mut rows: SendableRecordBatchStream,
        context: &TaskContext,
        files: &NewFiles,
    ) -> Result<(Vec<DataFile>, u64)> {
        let mut new = self.format.start(resources(context), files)?;
        while let Some(batch) = rows.try_next().await? {
            new.push(batch.columns(), batch.num_rows()).await?;
        }
        new.finish().await
    }
}

impl DisplayAs for InsertSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IcebergInsert(table={}, layout={})", self.table.name(), self.format.layout)
    }
}

#[async_trait]
impl DataSink for InsertSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(super::write_metrics(&self.format.metrics))
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        let insert = |cancel| self.clone().insert(rows, context.clone(), cancel);
        Ok(Extension::in_config(context.session_config()).run_to_the_end(insert).await?)
    }
}

/// Fails if the table's properties would stop every later write.
pub(crate) fn check_writable(table: &Table) -> icefold_base::Result<()> {
    table.storage().check_allowed(table.metadata().location())?;
    check_committable(table)?;
    table.properties().target_file_size()?;
    DeleteWriter::new(table, None)?;
    for verb in Verb::ALL {
        table.properties().changes_by_position(verb)?;
        table.properties().changes_serializably(verb)?;
    }
    table.properties().allows_audits()?;
    cleanup::check_retention(table)?;
    FileFormat::new(table, table.fields(), table.metadata().default_partition_spec_id(), &Layout::of_table(table)?)?;
    Ok(())
}
