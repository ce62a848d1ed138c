//! A hash of all that a row holds, which is the same in whatever file the row is.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::NestedFieldRef;
use icefold_base::Result;
use icefold_base::resources::{Resources, in_order};
use icefold_table::TableVersion;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::{Form, Strings};
use siphasher::sip128::SipHasher13;

use crate::deletes;
use crate::read::Reader;

/// The low bits of a fingerprint say where its row is. The other 88 are the hash.
pub(super) const PLACE: u128 = (1 << 40) - 1;

/// Drawn at random, so that no rows can be made to collide.
pub type HashKey = [u8; 16];

/// The fingerprints of some live rows of the file at a path, each with the row's position in its low bits.
pub type Fingerprints = BoxStream<'static, Result<(Arc<str>, Vec<u128>)>>;

/// Whoever reads files for their fingerprints: this process, or a cluster.
pub trait Fingerprinter: Debug + Send + Sync {
    /// Those of all live rows of `tasks`, in any order.
    fn read(&self, tasks: Vec<Arc<ScanTask>>, key: HashKey) -> Fingerprints;
}

/// Reads files in this process.
#[derive(Debug, Clone)]
pub struct LocalFingerprinter {
    /// The table, as the rewrite knew it.
    pub table: TableVersion,
    /// The columns that it wrote.
    pub fields: Vec<NestedFieldRef>,
    /// What reading may use.
    pub resources: Resources,
}

impl LocalFingerprinter {
    /// The fingerprints of `splits`, which are parts of `tasks`.
    pub fn read_splits(&self, tasks: Vec<Arc<ScanTask>>, splits: Vec<Split>, key: HashKey) -> Fingerprints {
        let Self { table, fields, resources } = self.clone();
        let open = async move {
            let deleted = deletes::find(&table, &tasks, &Predicate::ALWAYS, &resources).await?;
            let reader = Reader::new(&table, fields, Form::new(Strings::Offsets))?;
            let reader =
                Arc::new(reader.with_fetch_limit(resources.memory_limit() / 8 / resources.threads, &resources.temp));
            let read = move |split: Split| {
                let (path, deleted) = (split.entry.file.path.clone(), deleted.of(&split.entry.file.path));
                let prints = reader.read_with_positions(split).map(move |batch| {
                    let (batch, positions) = batch?;
                    let rows = hashes(&batch, &key)?.into_iter().zip(positions.into_iter().flatten());
                    let live = rows.filter(|(_, position)| deleted.as_ref().is_none_or(|own| !own.contains(*position)));
                    Ok((path.clone(), live.map(|(hash, position)| hash & !PLACE | u128::from(position)).collect()))
                });
                prints.boxed()
            };
            let lanes = stream::iter(splits).map(move |split| in_order(std::iter::once(read(split)), 1));
            Ok::<_, icefold_base::Error>(lanes.flatten_unordered(resources.threads))
        };
        stream::once(open).try_flatten().boxed()
    }
}

impl Fingerprinter for LocalFingerprinter {
    fn read(&self, tasks: Vec<Arc<ScanTask>>, key: HashKey) -> Fingerprints {
        let splits = tasks.iter().flat_map(|task| task.splits(0)).collect();
        self.read_splits(tasks, splits, key)
    }
}

fn hashes(batch: &RecordBatch, key: &HashKey) -> Result<Vec<u128>> {
    let columns = batch.columns().iter().map(with_maps_as_lists).collect::<Result<Vec<_>>>()?;
    let converter = RowConverter::new(columns.iter().map(|own| SortField::new(own.data_type().clone())).collect())?;
    let hasher = SipHasher13::new_with_key(key);
    Ok(converter.convert_columns(&columns)?.iter().map(|row| hasher.hash(row.data()).as_u128()).collect())
}

/// Arrow's row format has no maps.
fn with_maps_as_lists(array: &ArrayRef) -> Result<ArrayRef> {
    let field = |name: &str, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
    let list = |offsets: &OffsetBuffer<i32>, items: ArrayRef, nulls: Option<&NullBuffer>| -> Result<ArrayRef> {
        let items = with_maps_as_lists(&items)?;
        Ok(Arc::new(ListArray::try_new(field("item", &items), offsets.clone(), items, nulls.cloned())?))
    };
    match array.data_type() {
        DataType::Map(..) => list(array.as_map().offsets(), Arc::new(array.as_map().entries().clone()), array.nulls()),
        DataType::List(_) => {
            list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values().clone(), array.nulls())
        }
        DataType::Struct(fields) => {
            let parts = array.as_struct().columns().iter().map(with_maps_as_lists).collect::<Result<Vec<_>>>()?;
            let fields = fields.iter().zip(&parts).map(|(own, part)| field(own.name(), part)).collect();
            Ok(Arc::new(StructArray::try_new_with_length(fields, parts, array.nulls().cloned(), array.len())?))
        }
        _ => Ok(array.clone()),
    }
}
