//! Reads data files as the table's current columns, resolved by field id.

mod avro;
pub mod calendar;
mod coded;
mod conform;
mod deleted_rows;
mod dropped_columns;
mod file_plan;
pub mod file_schema;
mod locations;
mod old_times;
#[cfg(feature = "orc")]
pub mod orc;
mod other_formats;
mod page_sizes;
mod plain;
mod prune;
mod row_counts;
mod row_file;
mod row_group;
mod sieve;
mod statistics;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
pub use conform::default_values;
pub use deleted_rows::DeletedRows;
pub use dropped_columns::has_dropped_columns;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::{NameMapping, NestedFieldRef};
use icefold_base::resources::spawn;
use icefold_base::temp_space::TempSpace;
use icefold_base::{Result, damage};
use icefold_storage::local_path;
use icefold_table::footer::OpenFile;
use icefold_table::manifest::Entry;
use icefold_table::predicate::{Predicate, Summary};
use icefold_table::scan::Split;
use icefold_table::schema::Form;
use icefold_table::{TableVersion, name_mapping};
pub use locations::FileNumbers;
pub(crate) use prune::bloom_filter;
use roaring::RoaringBitmap;
pub use row_counts::check_row_counts;
pub(crate) use statistics::sound_column_index;
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::file_plan::FilePlan;
use self::row_group::RowGroupReader;
use crate::metrics::ReadMetrics;

/// Which rows of a file a batch holds.
pub(crate) type Positions = Vec<Range<u32>>;

/// Reads some columns from any file of a table.
#[derive(Debug)]
pub struct Reader {
    table: TableVersion,
    fields: Vec<NestedFieldRef>,
    form: Form,
    schema: SchemaRef,
    name_mapping: Option<NameMapping>,
    is_by_name: bool,
    predicate: Predicate,
    batch_rows: usize,
    batch_bytes: usize,
    /// Where a remote row group of more than so many bytes waits to be decoded.
    large_fetches: Option<(usize, TempSpace)>,
    /// A row group with a page of more than so many bytes is decoded only while this is locked.
    huge_pages: Option<(usize, Arc<Mutex<()>>)>,
    /// Whether a column that the file lacks takes a constant, rather than being an error.
    fills_in: bool,
    /// Whether a file with another number of rows than its manifest says is an error.
    checks_row_counts: bool,
    /// The schema with two more columns, if rows are to say where they are.
    located: Option<(SchemaRef, Arc<FileNumbers>)>,
    metrics: Arc<ReadMetrics>,
}

impl Reader {
    /// A reader of `fields`, which may include the lineage columns.
    pub fn new(table: &TableVersion, fields: Vec<NestedFieldRef>, form: Form) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            schema: form.schema(&fields)?,
            fields,
            form,
            name_mapping: name_mapping::of(table)?,
            is_by_name: false,
            predicate: Predicate::ALWAYS,
            batch_rows: 8192,
            batch_bytes: 2 << 20,
            large_fetches: None,
            huge_pages: None,
            fills_in: true,
            checks_row_counts: true,
            located: None,
            metrics: Arc::default(),
        })
    }

    /// For files of no table: columns are found by the names in `mapping` alone, and Java's old calendar is converted.
    pub fn by_name(self, mapping: NameMapping) -> Self {
        Self { name_mapping: Some(mapping), is_by_name: true, ..self }
    }

    /// The mapping that [`Self::by_name`] was given.
    pub fn names(&self) -> Option<&NameMapping> {
        self.name_mapping.as_ref().filter(|_| self.is_by_name)
    }

    /// Skips row groups, pages and some rows that cannot match. Other rows that do not match are still returned.
    pub fn with_predicate(self, predicate: Predicate) -> Self {
        Self { predicate, ..self }
    }

    /// Limits each batch to `rows`, and to about `bytes`.
    pub fn with_batch_size(self, rows: usize, bytes: usize) -> Self {
        Self { batch_rows: rows.max(1), batch_bytes: bytes, ..self }
    }

    /// Keeps a remote row group in `temp` if it has more than `bytes`. It is for readers of all columns.
    pub fn with_fetch_limit(self, bytes: usize, temp: &TempSpace) -> Self {
        Self { large_fetches: Some((bytes, temp.clone())), ..self }
    }

    /// Decodes only one row group at a time of those that have a page of more than `bytes`. No stream of batches
    /// may then be left waiting for another.
    pub fn with_page_limit(self, bytes: usize) -> Self {
        Self { huge_pages: Some((bytes, Arc::default())), ..self }
    }

    /// Counts into `metrics`.
    pub fn with_metrics(self, metrics: Arc<ReadMetrics>) -> Self {
        Self { metrics, ..self }
    }

    /// A null in place of a missing key would delete other rows than the writer meant.
    pub(crate) fn for_delete_files(self) -> Self {
        Self { fills_in: false, checks_row_counts: false, ..self }
    }

    /// Reads the rows that each file has, whatever number its manifest gives. Only a query can do with that, since
    /// whoever replaces files goes by those numbers too.
    pub fn for_query(self) -> Self {
        Self { checks_row_counts: false, ..self }
    }

    /// The table's columns that it reads.
    pub fn fields(&self) -> &[NestedFieldRef] {
        &self.fields
    }

    /// The form of its batches.
    pub fn form(&self) -> &Form {
        &self.form
    }

    /// The schema of the batches.
    pub fn schema(&self) -> &SchemaRef {
        self.located.as_ref().map_or(&self.schema, |located| &located.0)
    }

    /// Adds two columns with these names: each row's file, as `numbers` has it, and its position in it.
    pub fn with_locations(self, names: &[String; 2], numbers: &Arc<FileNumbers>) -> Self {
        let added = names.each_ref().map(|name| Field::new(name, DataType::UInt32, false));
        let fields = Vec::from_iter(self.schema.fields().iter().cloned().chain(added.map(Arc::new)));
        Self { located: Some((Arc::new(Schema::new(fields)), numbers.clone())), ..self }
    }

    /// The rows of `split` that are not `deleted`.
    pub fn read(
        self: &Arc<Self>,
        split: Split,
        deleted: Option<Arc<RoaringBitmap>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        self.without(deleted, split.entry.file.path.clone(), self.read_with_positions(split))
    }

    /// The live rows of `splits`, in order. The next few are opened in the meantime, if they are on an object store.
    pub fn read_all(
        self: &Arc<Self>,
        splits: Vec<Split>,
        deleted: Arc<DeletedRows>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        const AHEAD: usize = 4;
        let reader = self.clone();
        let start = move |split: Split| {
            let path = split.entry.file.path.clone();
            let batches = match local_path(&path) {
                None if split.entry.file.is_parquet() => {
                    batches(path.clone(), spawn(guarded(Cursor::open_ahead(reader.clone(), split))))
                }
                _ => reader.read_with_positions(split),
            };
            reader.without(deleted.of(&path), path, batches)
        };
        let (mut waiting, mut started) = (splits.into_iter().map(start), VecDeque::new());
        let next = move || {
            started.extend(waiting.by_ref().take(AHEAD - started.len()));
            started.pop_front()
        };
        stream::iter(std::iter::from_fn(next)).flatten().boxed()
    }

    /// The rows of each row group of a file, and what its footer says of each of the fields with these `ids`.
    pub async fn row_groups(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        ids: &[i32],
    ) -> Result<Vec<(u64, Vec<Option<Summary>>)>> {
        let summarize = async {
            if !entry.file.is_parquet() {
                let stripes = other_formats::stripes(self.table.storage(), &entry.file).await?;
                return Ok(stripes.into_iter().map(|rows| (rows, vec![None; ids.len()])).collect());
            }
            let file = OpenFile::open(self.table.storage(), &entry.file).await?;
            Ok(prune::summaries(&FilePlan::new(self.clone(), entry.clone(), file)?, ids))
        };
        guarded(summarize).await.map_err(|error| error.context(format_args!("cannot read {}", entry.file.path)))
    }

    fn without(
        &self,
        deleted: Option<Arc<RoaringBitmap>>,
        path: Arc<str>,
        batches: Batches,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (metrics, located) = (self.metrics.clone(), self.located.clone());
        let live = batches.map(move |batch| {
            let (mut batch, positions) = batch?;
            if let Some((schema, numbers)) = &located {
                batch = locations::added_to(&batch, numbers.of(&path), &positions, schema)?;
            }
            let Some(live) = deleted.as_deref().and_then(|deleted| live_rows(&positions, deleted)) else {
                return Ok(batch);
            };
            metrics.rows_deleted.add(live.false_count() as u64);
            Ok(arrow::compute::filter_record_batch(&batch, &live)?)
        });
        live.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed()
    }

    pub(crate) fn read_with_positions(self: &Arc<Self>, split: Split) -> Batches {
        let path = split.entry.file.path.clone();
        if split.entry.file.is_parquet() {
            batches(path, guarded(Cursor::open(self.clone(), split)))
        } else {
            named(path, other_formats::batches(self.clone(), split))
        }
    }
}

pub(crate) type Batches = BoxStream<'static, Result<(RecordBatch, Positions)>>;

fn batches(path: Arc<str>, cursor: impl Future<Output = Result<Cursor>> + Send + 'static) -> Batches {
    let batches = stream::once(cursor).map_ok(|cursor| stream::try_unfold(cursor, |cursor| guarded(cursor.next())));
    named(path, batches.try_flatten().boxed())
}

fn named(path: Arc<str>, batches: Batches) -> Batches {
    let named = move |error: icefold_base::Error| {
        if error.to_string().contains(&*path) { error } else { error.context(format_args!("cannot read {path}")) }
    };
    batches.map_err(named).boxed()
}

/// The parquet and ORC crates panic on some damaged input.
pub async fn guarded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    let mut poll = |context: &mut Context<'_>| damage::caught(|| work.as_mut().poll(context));
    std::future::poll_fn(|context| poll(context).unwrap_or_else(|damaged| Poll::Ready(Err(damaged)))).await
}

/// A place in a file.
struct Cursor {
    plan: FilePlan,
    row_groups: VecDeque<prune::Selected>,
    current: Option<RowGroupReader>,
    /// Held while that is decoded, if it has a huge page.
    turn: Option<OwnedMutexGuard<()>>,
}

impl Cursor {
    async fn open(reader: Arc<Reader>, split: Split) -> Result<Self> {
        let file = OpenFile::open(reader.table.storage(), &split.entry.file).await?;
        if reader.checks_row_counts {
            file.check_rows(&split.entry.file)?;
        }
        let mut plan = FilePlan::new(reader, split.entry, file)?;
        let row_groups = prune::select(&mut plan, &split.bytes).await?;
        Ok(Self { plan, row_groups, current: None, turn: None })
    }

    /// Fetches the first row group too, unless that would take more memory than a batch.
    async fn open_ahead(reader: Arc<Reader>, split: Split) -> Result<Self> {
        let mut cursor = Self::open(reader.clone(), split).await?;
        let is_small = |first: &mut prune::Selected| cursor.plan.bytes_of(first.row_group) <= reader.batch_bytes;
        if let Some(first) = cursor.row_groups.pop_front_if(is_small) {
            cursor.current = Some(RowGroupReader::open(&cursor.plan, first).await?);
        }
        Ok(cursor)
    }

    async fn next(mut self) -> Result<Option<((RecordBatch, Positions), Self)>> {
        loop {
            // Local reads never wait, so this is where cancellation gets its turn.
            tokio::task::coop::consume_budget().await;
            let needs_turn = self.turn.is_none() && self.current.as_ref().is_some_and(|own| own.has_huge_page);
            if let Some((_, turns)) = self.plan.reader.huge_pages.clone().filter(|_| needs_turn) {
                self.turn = Some(turns.lock_owned().await);
            }
            let started = Instant::now();
            let decoded = self.current.as_mut().map(|rows| rows.next(&self.plan)).transpose()?.flatten();
            self.plan.reader.metrics.decode_time.add_time_since(started);
            if let Some(batch) = decoded {
                return Ok(Some((batch, self)));
            }
            (self.current, self.turn) = (None, None);
            let Some(selected) = self.row_groups.pop_front() else { return Ok(None) };
            self.current = Some(RowGroupReader::open(&self.plan, selected).await?);
        }
    }
}

/// Which of `positions` are not deleted, unless that is all of them.
fn live_rows(positions: &Positions, deleted: &RoaringBitmap) -> Option<BooleanArray> {
    if positions.iter().all(|range| deleted.range_cardinality(range.clone()) == 0) {
        return None;
    }
    let mut live = BooleanBufferBuilder::new(0);
    for range in positions {
        let first = live.len();
        live.append_n(range.len(), true);
        deleted.range(range.clone()).for_each(|row| live.set_bit(first + (row - range.start) as usize, false));
    }
    Some(live.finish().into())
}
