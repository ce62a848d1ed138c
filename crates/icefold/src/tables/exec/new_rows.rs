//! Writes a statement's new rows to files, arranged as the table asks.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use iceberg::spec::NestedFieldRef;
use icefold_base::bail;
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, Resources};
use icefold_curve::Sizing;
use icefold_data::metrics::WriteMetrics;
use icefold_data::write::{Clusterer, FileFormat, Keying, Packer, Placement, Writer};
use icefold_storage::NewFiles;
use icefold_table::TableVersion;
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partitioner;

use crate::session::error::Result;

/// An id for the files of one statement. Later statements get higher ones, which is how runs are ordered by age.
pub(crate) fn new_run_id() -> u64 {
    (chrono::Utc::now().timestamp_micros() as u64) << 10 | rand::random_range(0..1 << 10)
}

/// How a table takes new rows.
#[derive(Debug, Clone)]
pub(crate) struct RowFormat {
    table: TableVersion,
    fields: Vec<NestedFieldRef>,
    pub(super) layout: Layout,
    format: Arc<FileFormat>,
    /// Whether rows are spread over the files at random.
    shuffles: bool,
    pub(super) metrics: Arc<WriteMetrics>,
}

/// Rows on their way to files.
pub(crate) struct NewRows {
    layout: Layout,
    fields: Vec<NestedFieldRef>,
    arranger: Arranger,
    count: u64,
}

enum Arranger {
    Packer(Box<Packer>),
    Clusterer(Box<Clusterer>),
}

impl RowFormat {
    /// For rows of `fields`, which are the table's and perhaps their lineage. Refuses a table that cannot be written.
    pub(crate) fn new(table: &TableVersion, fields: Vec<NestedFieldRef>, shuffles: bool) -> Result<Self> {
        table.properties().target_file_size()?;
        let (layout, spec_id) = (Layout::of_table(table)?, table.metadata().default_partition_spec_id());
        Partitioner::new(table.spec(spec_id)?, &fields)?;
        let format = Arc::new(FileFormat::new(table, &fields, spec_id, &layout)?);
        Ok(Self { table: table.clone(), fields, layout, format, shuffles, metrics: Arc::default() })
    }

    /// Begins to write, in half of the memory. The statement's query needs the other half.
    pub(crate) fn start(&self, resources: Resources, files: &NewFiles) -> Result<NewRows> {
        let (table, layout) = (&self.table, self.layout.clone());
        let (spec, target) =
            (table.spec(table.metadata().default_partition_spec_id())?, table.properties().target_file_size()?);
        let writer = Arc::new(Writer {
            format: self.format.clone(),
            placement: Placement::ByRow(Partitioner::new(spec, &self.fields)?),
            name: FileName {
                layout: layout.fingerprint(),
                target,
                run: new_run_id(),
                is_settled: false,
                writer: rand::random(),
            },
            sizing: Sizing::default(),
            bytes_per_row: None,
            files: files.clone(),
            budget: Arc::new(Budget::new(&resources, resources.memory_limit() / 2)?),
            resources,
            metrics: self.metrics.clone(),
            count: 0.into(),
        });
        let arranger = match layout == Layout::Packed && !self.shuffles {
            true => Arranger::Packer(Packer::new(writer, None).into()),
            false => Arranger::Clusterer(Clusterer::new(writer, Keying::Raw(layout.clone())).into()),
        };
        Ok(NewRows { layout, fields: self.fields.clone(), arranger, count: 0 })
    }
}

impl NewRows {
    /// Takes so many `rows`.
    pub(crate) async fn push(&mut self, columns: &[ArrayRef], rows: usize) -> Result<()> {
        let has_null =
            |(field, values): &(&NestedFieldRef, &ArrayRef)| field.required && values.logical_null_count() > 0;
        if let Some((field, _)) = self.fields.iter().zip(columns).find(has_null) {
            icefold_base::bail!(Invalid, "column {} is required, and cannot be null", field.name);
        }
        self.count += rows as u64;
        match &mut self.arranger {
            Arranger::Packer(packer) => packer.push(columns).await?,
            Arranger::Clusterer(clusterer) => {
                clusterer.push(&[columns, &keys(&self.layout, columns, rows)?].concat()).await?
            }
        }
        Ok(())
    }

    /// The new files, which are yet to be synced, and how many rows they have.
    pub(crate) async fn finish(self) -> Result<(Vec<DataFile>, u64)> {
        let files = match self.arranger {
            Arranger::Packer(packer) => packer.finish().await?,
            Arranger::Clusterer(clusterer) => clusterer.finish().await?,
        };
        let (given, written) = (self.count, files.iter().map(|file| file.record_count).sum::<u64>());
        if written != given {
            bail!(Internal, "{given} rows were given and {written} written, so nothing was committed");
        }
        Ok((files, given))
    }
}

fn keys(layout: &Layout, columns: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
    if *layout == Layout::Packed {
        return Ok(vec![Arc::new(BinaryArray::from_iter_values((0..rows).map(|_| rand::random::<[u8; 6]>())))]);
    }
    let values = layout.columns().into_iter().map(|column| column.values(columns));
    Ok(layout.keys(&values.collect::<Result<Vec<_>, _>>()?)?)
}
