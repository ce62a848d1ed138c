//! How the wanted columns are made from one file.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int64Type, TimeUnit, UInt32Type};
use icefold_base::Result;
use icefold_storage::Ranges;
use icefold_table::footer::OpenFile;
use icefold_table::manifest::Entry;
use icefold_table::schema::{LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID, Strings, flatten, with_one_nan};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as Physical;

use super::calendar::{self, Rebase};
use super::conform::{Part, Planner, Recipe};
use super::file_schema::{self, FileField};
use super::{Positions, Reader};

pub(super) struct FilePlan {
    pub(super) reader: Arc<Reader>,
    pub(super) file: OpenFile,
    pub(super) stored: Vec<FileField>,
    pub(super) entry: Arc<Entry>,
    pub(super) columns: Vec<Part>,
    /// For each Parquet column that is read, the type it is wanted in.
    pub(super) wanted: Vec<Option<DataType>>,
    /// For each Parquet column, how its dates are brought into our calendar, if they need to be.
    pub(super) rebases: Vec<Option<Rebase>>,
}

impl FilePlan {
    pub(super) fn new(reader: Arc<Reader>, entry: Arc<Entry>, file: OpenFile) -> Result<Self> {
        let descriptor = file.metadata.file_metadata().schema_descr();
        let stored = match &reader.name_mapping {
            Some(mapping) if reader.is_by_name => file_schema::by_name(descriptor, mapping)?,
            mapping => file_schema::fields(descriptor, mapping.as_ref())?,
        };
        // Within a table no engine heeds the marks of the old calendar, and a rewrite must keep what they all read.
        let rebases =
            if reader.is_by_name { calendar::rebases(&file.metadata) } else { vec![None; descriptor.num_columns()] };
        let (columns, wanted) = plan_columns(&reader, &entry, &stored, &rebases)?;
        Ok(Self { reader, file, stored, entry, columns, wanted, rebases })
    }

    pub(super) fn arrow_reader(
        &self,
        data: Ranges,
        wanted: &[Option<DataType>],
    ) -> Result<ParquetRecordBatchReaderBuilder<Ranges>> {
        let descriptor = self.file.metadata.file_metadata().schema_descr();
        let mut hints = vec![None; wanted.len()];
        for (leaf, data_type) in wanted.iter().enumerate() {
            // Nanoseconds, the default for INT96, overflow outside the years 1677 to 2262.
            if let (Physical::INT96, Some(DataType::Timestamp(TimeUnit::Microsecond, _))) =
                (descriptor.column(leaf).physical_type(), data_type)
            {
                hints[leaf] = Some(DataType::Timestamp(TimeUnit::Microsecond, None));
            }
        }
        for field in &self.stored {
            let leaf = field.leaves.start;
            match (field.arrow.data_type(), &wanted[leaf]) {
                (DataType::Utf8, Some(DataType::Utf8View)) => hints[leaf] = Some(DataType::Utf8View),
                (DataType::Binary, Some(DataType::Utf8View | DataType::BinaryView)) => {
                    hints[leaf] = Some(DataType::BinaryView)
                }
                _ => {}
            }
        }
        let schema = Arc::new(file_schema::with_leaf_types(&self.stored, &hints));
        let metadata =
            ArrowReaderMetadata::try_new(self.file.metadata.clone(), ArrowReaderOptions::new().with_schema(schema))?;
        let mask = ProjectionMask::leaves(descriptor, (0..wanted.len()).filter(|&leaf| wanted[leaf].is_some()));
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(data, metadata).with_projection(mask))
    }
}

/// How each of the reader's columns is made from those `stored`, and the type that each leaf is wanted in.
pub(super) fn plan_columns(
    reader: &Reader,
    entry: &Entry,
    stored: &[FileField],
    rebases: &[Option<Rebase>],
) -> Result<(Vec<Part>, Vec<Option<DataType>>)> {
    if !reader.is_by_name {
        file_schema::check_ids(stored, &reader.table)?;
    }
    let partition = &entry.file.partition;
    let spec = reader.table.spec(partition.spec_id)?;
    let planner = Planner { spec, partition, fills_in: reader.fills_in, rebases };
    let (mut columns, mut wanted) = (Vec::new(), vec![None; rebases.len()]);
    for (field, arrow) in reader.fields.iter().zip(reader.schema.fields()) {
        let data_type = match arrow.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let part = planner.part(field, data_type, stored)?;
        part.source.inspect(|&place| part.recipe.mark_leaves(&stored[place], &mut wanted));
        columns.push(part);
    }
    Ok((columns, wanted))
}

/// The batch of the rows at `positions`, in the reader's form. `make` gives the values of one of `parts`, by its place.
pub(super) fn assemble(
    reader: &Reader,
    entry: &Entry,
    parts: &[Part],
    positions: &Positions,
    mut make: impl FnMut(usize) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let (rows, mut columns) = (positions.iter().map(|range| range.len()).sum(), Vec::new());
    for (place, (field, arrow)) in reader.fields.iter().zip(reader.schema.fields()).enumerate() {
        let is_dictionary = matches!(arrow.data_type(), DataType::Dictionary(..));
        let column = match &parts[place].recipe {
            Recipe::Constant(value) if is_dictionary => dictionary(vec![0; rows], value.clone())?,
            _ => make(place)?,
        };
        let column = with_lineage(entry, field.id, column, positions)?;
        columns.push(match reader.form.strings {
            _ if is_dictionary && column.as_any_dictionary_opt().is_none() => {
                dictionary((0..rows as u32).collect(), column)?
            }
            Strings::Views => with_one_nan(column),
            _ => column,
        });
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(reader.schema.clone(), columns, &options)?)
}

fn dictionary(codes: Vec<u32>, values: ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(DictionaryArray::<UInt32Type>::try_new(codes.into(), values)?))
}

/// Fills in the lineage that a row inherits where it stores none.
fn with_lineage(entry: &Entry, id: i32, stored: ArrayRef, positions: &Positions) -> Result<ArrayRef> {
    let Some(first_row_id) = entry.file.first_row_id.filter(|_| [ROW_ID, LAST_UPDATED_SEQUENCE_NUMBER].contains(&id))
    else {
        return Ok(stored);
    };
    let inherited =
        |position: u32| if id == ROW_ID { first_row_id + i64::from(position) } else { entry.sequence_number };
    let stored = flatten(&stored)?;
    let rows = stored.as_primitive::<Int64Type>().iter().zip(positions.iter().cloned().flatten());
    Ok(Arc::new(Int64Array::from_iter_values(rows.map(|(own, position)| own.unwrap_or_else(|| inherited(position))))))
}
