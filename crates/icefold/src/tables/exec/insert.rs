//! Writes a query's rows to a table, and commits them as one append or overwrite.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, unless_cancelled};
use icefold_base::{ErrorKind, bail};
use icefold_commit::{Change, Kind, Outcome, Overwrite, OwnScan, check_committable, cleanup};
use icefold_curve::Sizing;
use icefold_data::metrics::WriteMetrics;
use icefold_data::write::{Clusterer, DeleteWriter, FileFormat, Keying, Packer, Placement, Writer};
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partitioner;
use tokio_util::sync::CancellationToken;

use crate::session::error::Result;
use crate::session::{Extension, resources};

#[derive(Debug, Clone)]
pub(crate) struct InsertSink {
    table: Table,
    schema: SchemaRef,
    layout: Layout,
    format: Arc<FileFormat>,
    shuffles: bool,
    target: Target,
    metrics: Arc<WriteMetrics>,
}

/// Where an insert's rows go.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) branch: String,
    /// The rows that they replace, if any.
    pub(crate) replaced: Option<Overwrite>,
    /// The scans of that branch that they are made from.
    pub(crate) own_scans: Vec<OwnScan>,
}

/// An id for the files of one statement. Later statements get higher ones, which is how runs are ordered by age.
pub(crate) fn new_run_id() -> u64 {
    (chrono::Utc::now().timestamp_micros() as u64) << 10 | rand::random_range(0..1 << 10)
}

impl InsertSink {
    /// Refuses, before any write, a table that cannot be written.
    pub(crate) fn new(table: &Table, schema: SchemaRef, shuffles: bool, target: Target) -> Result<Self> {
        check_committable(table)?;
        table.properties().target_file_size()?;
        let (layout, spec_id) = (Layout::of_table(table)?, table.metadata().default_partition_spec_id());
        Partitioner::new(table.spec(spec_id)?, table.fields())?;
        let format = Arc::new(FileFormat::new(table, table.fields(), spec_id, &layout)?);
        Ok(Self { table: table.clone(), schema, layout, format, shuffles, target, metrics: Arc::default() })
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
            let written: u64 = added.iter().map(|file| file.record_count).sum();
            if written != count {
                bail!(Internal, "{count} rows were given and {written} written, so nothing was committed");
            }
            files.sync().await?;
            let Target { branch, replaced, own_scans } = self.target.clone();
            let kind = match replaced {
                Some(replaced) => Kind::Overwrite { files: added, replaced, own_scans },
                None => Kind::Append(added),
            };
            let change = Change { branch, kind };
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
        let (table, resources) = (&self.table, resources(context));
        let target = table.properties().target_file_size()?;
        let writer = Arc::new(Writer {
            format: self.format.clone(),
            placement: Placement::ByRow(Partitioner::new(
                table.spec(table.metadata().default_partition_spec_id())?,
                table.fields(),
            )?),
            name: FileName {
                layout: self.layout.fingerprint(),
                target,
                run: new_run_id(),
                is_settled: false,
                writer: rand::random(),
            },
            sizing: Sizing::default(),
            bytes_per_row: None,
            files: files.clone(),
            // The query needs the other half.
            budget: Arc::new(Budget::new(&resources, resources.memory_limit() / 2)?),
            resources,
            metrics: self.metrics.clone(),
            count: 0.into(),
        });
        let mut count = 0;
        if self.layout == Layout::Packed && !self.shuffles {
            let mut packer = Packer::new(writer, None);
            while let Some(batch) = rows.try_next().await? {
                count += batch.num_rows() as u64;
                packer.push(batch.columns()).await?;
            }
            return Ok((packer.finish().await?, count));
        }
        let clusterer = Clusterer::new(writer, Keying::Raw(self.layout.clone()));
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            clusterer.push(&[batch.columns(), &self.keys(batch.columns(), batch.num_rows())?].concat()).await?;
        }
        Ok((clusterer.finish().await?, count))
    }

    fn keys(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        if self.layout == Layout::Packed {
            return Ok(vec![Arc::new(BinaryArray::from_iter_values((0..rows).map(|_| rand::random::<[u8; 6]>())))]);
        }
        let values = self.layout.columns().into_iter().map(|column| column.values(columns));
        Ok(self.layout.keys(&values.collect::<Result<Vec<_>, _>>()?)?)
    }
}

impl DisplayAs for InsertSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IcebergInsert(table={}, layout={})", self.table.name(), self.layout)
    }
}

#[async_trait]
impl DataSink for InsertSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(super::write_metrics(&self.metrics))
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
    table.properties().deletes_by_position()?;
    table.properties().deletes_serializably()?;
    cleanup::check_retention(table)?;
    FileFormat::new(table, table.fields(), table.metadata().default_partition_spec_id(), &Layout::of_table(table)?)?;
    Ok(())
}
