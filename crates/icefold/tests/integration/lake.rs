//! One table, `t`, in memory, and the things that other engines do to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, SnapshotReference, SnapshotRetention, Transform};
use icefold::{Catalog, ErrorKind, IcefoldContext, RewriteResult, TableName};
use icefold_base::resources::Resources;
use icefold_commit::{Change, Kind, Outcome, ReadSet, RowChange, cleanup};
use icefold_data::deletes;
use icefold_data::read::{DeletedRows, Reader};
use icefold_storage::Storage;
use icefold_table::Table;
use icefold_table::evolve::{PartitionField, change_partitioning};
use icefold_table::manifest::{Content, DataFile, Entry, Stats};
use icefold_table::partition::Partition;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::{Form, Strings, lineage_fields};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::faults::{Fate, FaultyCatalog, FaultyStore};

#[derive(Clone)]
pub struct Lake {
    pub ctx: SessionContext,
    pub catalog: Arc<FaultyCatalog>,
    pub store: Arc<FaultyStore>,
}

pub fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    icefold::find_error(&result.unwrap_err()).unwrap().kind()
}

impl Lake {
    /// A table whose first column is `id BIGINT`, and that retries without waiting.
    pub async fn new(definition: &str, version: u8) -> Self {
        Self::in_session(
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)),
            definition,
            version,
        )
        .await
    }

    pub async fn in_session(ctx: SessionContext, definition: &str, version: u8) -> Self {
        let lake = Self { ctx, catalog: Arc::default(), store: Arc::default() };
        lake.ctx.runtime_env().register_object_store(&"memory://lake".parse().unwrap(), lake.store.clone());
        lake.ctx.attach_custom_catalog("lake", lake.catalog.clone());
        let waits = "'commit.retry.min-wait-ms' = 0, 'commit.status-check.min-wait-ms' = 0";
        lake.sql(&format!("CREATE TABLE t {definition} LOCATION 'memory://lake/t' TBLPROPERTIES ('format-version' = {version}, {waits})")).await;
        lake
    }

    /// `partitions` partitions of `p`, each with `files` files of 20 rows.
    pub async fn filled(version: u8, partitions: i64, files: i64) -> Self {
        let lake = Self::new("(id BIGINT, p INT) PARTITIONED BY (p)", version).await;
        for file in 0..files {
            let rows = 20 * partitions;
            lake.sql(&format!(
                "INSERT INTO t SELECT value, value % {partitions} FROM range({}, {})",
                file * rows,
                (file + 1) * rows
            ))
            .await;
        }
        lake
    }

    pub async fn try_sql(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        // Shown if the test fails.
        println!("{sql}");
        self.ctx.icefold_sql(sql).await?.collect().await
    }

    pub async fn sql(&self, sql: &str) -> Vec<RecordBatch> {
        self.try_sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The first column of a query, in order.
    pub async fn numbers(&self, sql: &str) -> Vec<i64> {
        let mut numbers: Vec<i64> = self
            .sql(sql)
            .await
            .iter()
            .flat_map(|b| b.column(0).as_primitive::<Int64Type>().iter().map(|n| n.unwrap_or(-1)))
            .collect();
        numbers.sort();
        numbers
    }

    pub async fn ids(&self) -> Vec<i64> {
        self.numbers("SELECT id FROM t").await
    }

    /// BINPACK with options such as `a=1 b=2`. Any two files are enough unless those say otherwise.
    pub async fn pack(&self, options: &str) -> Result<RewriteResult> {
        let start = self.ctx.rewrite_data_files("t").binpack().option("min-input-files", "1");
        options
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .fold(start, |all, (key, value)| all.option(key, value))
            .execute()
            .await
    }

    pub fn fates(&self, fates: impl IntoIterator<Item = Fate>) {
        *self.catalog.fates.lock() = fates.into_iter().collect();
    }

    /// Another writer does `work` just before a commit.
    pub fn meanwhile<F: Future<Output = ()> + Send + 'static>(&self, work: impl FnOnce(Self) -> F) -> Fate {
        Fate::After(Box::pin(work(self.clone())))
    }

    pub async fn table(&self) -> Table {
        let (catalog, store): (Arc<dyn Catalog>, Arc<dyn ObjectStore>) = (self.catalog.clone(), self.store.clone());
        Table::load(&catalog, &Storage::new(move |_| Some(store.clone())), &TableName::new("default", "t"))
            .await
            .unwrap()
            .unwrap()
    }

    pub async fn snapshots(&self) -> usize {
        self.table().await.metadata().snapshots().len()
    }

    pub async fn tasks(&self) -> Vec<Arc<ScanTask>> {
        let table = self.table().await;
        table.plan_scan(table.head("main").unwrap().map(Arc::as_ref), &Predicate::ALWAYS, &[]).await.unwrap().tasks
    }

    /// Every entry of the head's data manifests or delete manifests.
    pub async fn entries(&self, of_deletes: bool) -> Vec<Entry> {
        let (table, mut entries) = (self.table().await, Vec::new());
        let Some(head) = table.head("main").unwrap() else { return entries };
        for manifest in table.manifests(head).await.unwrap().iter().filter(|m| m.holds_deletes == of_deletes) {
            entries.extend(table.entries(manifest, &Stats::All).await.unwrap());
        }
        entries
    }

    pub async fn live_deletes(&self) -> usize {
        self.entries(true).await.iter().filter(|entry| entry.status != icefold_table::manifest::Status::Deleted).count()
    }

    /// Every file in the store.
    pub async fn stored(&self) -> Vec<String> {
        self.store.list(None).map_ok(|file| format!("memory://lake/{}", file.location)).try_collect().await.unwrap()
    }

    /// The files that no metadata leads to.
    pub async fn strays(&self) -> Vec<String> {
        let reachable = cleanup::reachable_files(&self.table().await).await.unwrap();
        self.stored().await.into_iter().filter(|path| !reachable.contains(path.as_str())).collect()
    }

    /// The `id`, `_row_id` and `_last_updated_sequence_number` of each live row, in order.
    pub async fn lineage(&self) -> Vec<[Option<i64>; 3]> {
        let (table, tasks, mut rows) = (self.table().await, self.tasks().await, Vec::new());
        let reader = Arc::new(
            Reader::new(&table, [&table.fields()[..1], &lineage_fields()].concat(), Form::new(Strings::Offsets))
                .unwrap(),
        );
        let deleted = deleted_rows(&table, &tasks).await;
        for task in &tasks {
            for batch in reader
                .read(Split::whole(&task.entry), deleted.of(&task.file().path))
                .try_collect::<Vec<_>>()
                .await
                .unwrap()
            {
                let cell = |column: usize, row| {
                    batch
                        .column(column)
                        .is_valid(row)
                        .then(|| batch.column(column).as_primitive::<Int64Type>().value(row))
                };
                rows.extend((0..batch.num_rows()).map(|row| [cell(0, row), cell(1, row), cell(2, row)]));
            }
        }
        rows.sort();
        rows
    }

    pub async fn update(&self, updates: Vec<TableUpdate>) {
        icefold_commit::update(&self.table().await, |_| Ok(updates.clone())).await.unwrap();
    }

    pub async fn point(&self, branch: &str, snapshot_id: i64) {
        let reference = SnapshotReference::new(snapshot_id, SnapshotRetention::branch(None, None, None));
        self.update(vec![TableUpdate::SetSnapshotRef { ref_name: branch.into(), reference }]).await;
    }

    pub async fn partition_by(&self, source: Option<(i32, Transform)>) {
        let table = self.table().await;
        let current = table.metadata().default_partition_spec().fields().first();
        let dropped = current.map(|field| PartitionField::Named(field.name.clone()));
        let name = source.map(|(id, transform)| format!("by {id} {transform}")).unwrap_or_default();
        let added = source.map(|(id, transform)| (id, transform, name.as_str()));
        self.update(change_partitioning(&table, dropped.as_ref(), added).unwrap()).await;
    }

    async fn put(&self, partition: Partition, rows: usize, bytes: Vec<u8>) -> DataFile {
        let (name, size) = (format!("t/data/deletes-{}", uuid::Uuid::new_v4()), bytes.len() as u64);
        self.store.files.put(&name.as_str().into(), bytes.into()).await.unwrap();
        DataFile {
            record_count: rows as u64,
            size,
            content: Content::PositionDeletes,
            ..DataFile::new(format!("memory://lake/{name}").into(), partition)
        }
    }

    async fn put_parquet(&self, partition: Partition, columns: Vec<(i32, ArrayRef)>) -> DataFile {
        let field = |(id, array): &(i32, ArrayRef)| {
            Field::new(format!("c{id}"), array.data_type().clone(), true)
                .with_metadata([("PARQUET:field_id".into(), id.to_string())].into())
        };
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
        let batch = RecordBatch::try_new(schema.clone(), columns.into_iter().map(|column| column.1).collect()).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
        writer.write(&batch).unwrap();
        self.put(partition, batch.num_rows(), writer.into_inner().unwrap()).await
    }

    /// A file outside the table's folder and without field ids, with these `id`s and `k` = `id % 3`.
    pub async fn put_outside(&self, ids: std::ops::Range<i64>) -> String {
        let k: ArrayRef = Arc::new(Int32Array::from_iter_values(ids.clone().map(|id| id as i32 % 3)));
        let name = format!("hive/{}.parquet", ids.start);
        let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as _), ("k", k)]);
        let batch = batch.unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        self.store.files.put(&name.as_str().into(), writer.into_inner().unwrap().into()).await.unwrap();
        format!("memory://lake/{name}")
    }

    async fn commit(&self, kind: Kind) {
        let outcome =
            icefold_commit::commit(&self.table().await, &Change::new("main", kind), &Default::default()).await.unwrap();
        assert!(!matches!(outcome, Outcome::Outdated(_)));
    }

    /// An equality delete of these ids, in each of `partitions`.
    pub async fn delete_keys(&self, ids: &[Option<i64>], partitions: impl IntoIterator<Item = Partition>) {
        let mut files = Vec::new();
        for partition in BTreeSet::from_iter(partitions) {
            let file = self.put_parquet(partition, vec![(1, Arc::new(Int64Array::from(ids.to_vec())))]).await;
            files.push(DataFile { content: Content::EqualityDeletes, equality_ids: vec![1], ..file });
        }
        self.commit(Kind::Upsert { files, bookmark: None }).await;
    }

    /// An equality delete of these ids, in every partition that has files.
    pub async fn delete_keys_everywhere(&self, ids: &[i64]) {
        self.delete_keys(
            &Vec::from_iter(ids.iter().copied().map(Some)),
            self.tasks().await.into_iter().map(|task| task.file().partition.clone()),
        )
        .await;
    }

    /// Deletes these ids by position: with deletion vectors on v3, and else with a file for each data file or partition.
    pub async fn delete_positions(&self, ids: &[i64], by_file: bool) {
        let (table, tasks) = (self.table().await, self.tasks().await);
        let Some(start) = table.head("main").unwrap().cloned() else { return };
        let read_set = ReadSet::new(Some(&start), table.version());
        let mut change = RowChange { read_set, added: Vec::new(), superseded: Vec::new(), rewrites: Vec::new() };
        let reader = Arc::new(Reader::new(&table, table.fields()[..1].to_vec(), Form::new(Strings::Offsets)).unwrap());
        let (deleted, mut files) =
            (deleted_rows(&table, &tasks).await, std::collections::BTreeMap::<_, Vec<(Arc<str>, i64)>>::new());
        for task in &tasks {
            let (file, batches) =
                (task.file(), reader.read(Split::whole(&task.entry), None).try_collect::<Vec<_>>().await.unwrap());
            let stored = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().iter());
            let positions: Vec<i64> =
                stored.zip(0..).filter(|(id, _)| id.is_some_and(|id| ids.contains(&id))).map(|row| row.1).collect();
            if table.version() < FormatVersion::V3 {
                let rows = positions.into_iter().map(|position| (file.path.clone(), position));
                files.entry((file.partition.clone(), by_file.then(|| file.path.clone()))).or_default().extend(rows);
            } else if !positions.is_empty() {
                let earlier = deleted.of(&file.path).unwrap_or_default();
                let rows: roaring::RoaringTreemap =
                    positions.iter().map(|&row| row as u64).chain(earlier.iter().map(u64::from)).collect();
                let mut content = vec![0xD1, 0xD3, 0x39, 0x64];
                rows.serialize_into(&mut content).unwrap();
                let blob =
                    [&(content.len() as u32).to_be_bytes()[..], &content, &crc32fast::hash(&content).to_be_bytes()]
                        .concat();
                let stored = self.put(file.partition.clone(), rows.len() as usize, blob).await;
                let (content_offset, content_size, referenced_data_file) =
                    (Some(0), Some(stored.size as i64), Some(file.path.clone()));
                change.added.push(DataFile {
                    format: "PUFFIN".into(),
                    content_offset,
                    content_size,
                    referenced_data_file,
                    ..stored
                });
                change
                    .superseded
                    .extend(task.deletes.iter().filter(|old| old.file.is_deletion_vector()).map(|old| old.file.id()));
            }
        }
        for ((partition, referenced_data_file), rows) in files.into_iter().filter(|file| !file.1.is_empty()) {
            let paths =
                arrow::compute::cast(&StringArray::from_iter_values(rows.iter().map(|row| &*row.0)), &DataType::Utf8)
                    .unwrap();
            let columns = vec![
                (2_147_483_546, paths),
                (2_147_483_545, Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
            ];
            change.added.push(DataFile { referenced_data_file, ..self.put_parquet(partition, columns).await });
        }
        self.commit(Kind::Rows(change)).await;
    }
}

async fn deleted_rows(table: &Table, tasks: &[Arc<ScanTask>]) -> DeletedRows {
    deletes::find(table, tasks, &Predicate::ALWAYS, &Resources::unlimited(2)).await.unwrap()
}
