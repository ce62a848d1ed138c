//! Random histories of appends, imports, deletes, updates, evolution, upgrades, rewrites under faults, overwrites and
//! merges beside other writers, rollbacks and clean-up. After every step the table is checked against a map, and every
//! kept snapshot against the map as it was then.
//!
//! `ICEFOLD_HISTORIES=0..10000` chooses the seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use chrono::{DateTime, TimeDelta, Utc};
use futures::future::BoxFuture;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, NestedField, Operation, PrimitiveType, Schema, Summary, Transform};
use icefold::{ErrorKind, ExpireOptions, IcefoldContext, OrphanOptions};
use parking_lot::Mutex;
use rand::prelude::*;

use crate::faults::{Damage, Fate, Strike};
use crate::lake::{Lake, kind};

/// What the table should hold: by `id`, the value of `v`, with -1 for null.
#[derive(Default)]
struct Model {
    rows: BTreeMap<i64, i64>,
    next_id: i64,
    /// By snapshot, the id of the field `v` then, and the rows.
    past: BTreeMap<i64, (i32, BTreeMap<i64, i64>)>,
    /// By `id`, the `_row_id` and `_last_updated_sequence_number` of each row that has been seen with them.
    lineage: BTreeMap<i64, [Option<i64>; 2]>,
    /// The rows that have been updated since then.
    updated: BTreeSet<i64>,
    /// The files that were imported, which are not the table's to delete.
    imported: Vec<String>,
}

/// How many rewrites have carried deletes onto their outputs.
static CARRIED: AtomicUsize = AtomicUsize::new(0);

const ROW: &str = "id * 1000 + k * 100 + coalesce(v, -1) + 1";

fn as_numbers(rows: &BTreeMap<i64, i64>) -> Vec<i64> {
    rows.iter().map(|(id, v)| id * 1000 + id % 3 * 100 + v + 1).collect()
}

#[derive(Clone)]
struct History {
    lake: Lake,
    model: Arc<Mutex<Model>>,
}

impl History {
    /// One step of another writer's.
    fn write(self, seed: u64) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            self.change(seed).await;
            self.check_lineage().await;
        })
    }

    async fn change(&self, seed: u64) {
        let (mut rng, lake, table) = (StdRng::seed_from_u64(seed), &self.lake, self.lake.table().await);
        let victims: Vec<i64> = self.model.lock().rows.keys().copied().filter(|_| rng.random_bool(0.25)).collect();
        match (rng.random_range(0..19), table.version()) {
            (14, _) => drop(lake.sql("CALL system.convert_equality_deletes('t')").await),
            (15, _) => {
                self.choose_mode("update", &mut rng).await;
                let listed: String = victims.iter().map(|id| format!("{id}, ")).collect();
                lake.sql(&format!("UPDATE t SET v = (coalesce(v, 0) + 1) % 7 WHERE id IN ({listed} -1)")).await;
                let mut model = self.model.lock();
                model.rows.iter_mut().filter(|row| victims.contains(row.0)).for_each(|(_, v)| *v = (0.max(*v) + 1) % 7);
                model.updated.extend(victims);
            }
            (16 | 17, _) => self.merge(&mut rng, 0).await,
            (10, _) => {
                self.choose_mode("delete", &mut rng).await;
                let listed: String = victims.iter().map(|id| format!("{id}, ")).collect();
                lake.sql(&format!("DELETE FROM t WHERE id IN ({listed} -1)")).await;
                self.model.lock().rows.retain(|id, _| !victims.contains(id));
            }
            (0..=3, FormatVersion::V2 | FormatVersion::V3) if !victims.is_empty() => {
                if rng.random() {
                    lake.delete_keys_everywhere(&victims).await
                } else {
                    lake.delete_positions(&victims, rng.random()).await
                }
                self.model.lock().rows.retain(|id, _| !victims.contains(id));
            }
            (4, FormatVersion::V2 | FormatVersion::V3) => {
                let sources = [
                    None,
                    Some((1, Transform::Bucket(2))),
                    Some((2, Transform::Truncate(2))),
                    Some((2, Transform::Identity)),
                ];
                lake.partition_by(*sources.choose(&mut rng).unwrap()).await;
            }
            (11, _) if table.specs().any(|spec| spec.fields.is_empty()) => {
                let ids = self.new_ids(&mut rng);
                let file = lake.put_outside(ids.clone()).await;
                lake.sql(&format!("CALL system.add_files('t', '`parquet`.`{file}`')")).await;
                let mut model = self.model.lock();
                model.rows.extend(ids.map(|id| (id, -1)));
                model.imported.push(file);
            }
            // The first commit of version 3 gives every row an id.
            (12, FormatVersion::V1 | FormatVersion::V2) => {
                lake.sql("ALTER TABLE t SET TBLPROPERTIES ('format-version' = 3)").await;
                self.append(&mut rng).await;
            }
            (5, FormatVersion::V1 | FormatVersion::V2) => {
                let format_version =
                    if table.version() == FormatVersion::V1 { FormatVersion::V2 } else { FormatVersion::V3 };
                lake.update(vec![TableUpdate::UpgradeFormatVersion { format_version }]).await;
            }
            (6, _) => {
                // `v` is either widened, or dropped and added again.
                let (mut fields, is_new) = (table.fields().to_vec(), rng.random_bool(0.3));
                let (id, kind) = if is_new {
                    (table.metadata().last_column_id() + 1, PrimitiveType::Int)
                } else {
                    (fields[2].id, PrimitiveType::Long)
                };
                fields[2] = NestedField::optional(id, "v", kind.into()).into();
                let schema = Schema::builder().with_fields(fields).build().unwrap();
                lake.update(vec![TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }])
                    .await;
                self.model.lock().rows.values_mut().filter(|_| is_new).for_each(|v| *v = -1);
            }
            _ => self.append(&mut rng).await,
        }
    }

    async fn choose_mode(&self, verb: &str, rng: &mut StdRng) {
        let has_deletes = self.lake.table().await.version() > FormatVersion::V1;
        let mode = if has_deletes && rng.random() { "merge-on-read" } else { "copy-on-write" };
        self.lake.sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.{verb}.mode' = '{mode}')")).await;
    }

    /// One step of another writer's, before the next commit.
    fn rival(&self, seed: u64) -> Fate {
        Fate::After(self.clone().write(seed))
    }

    /// A MERGE of old ids and new, while `rivals` get in before its commits. It must count as having come after them.
    async fn merge(&self, rng: &mut StdRng, rivals: usize) {
        self.choose_mode("merge", rng).await;
        let Range { start, end } = self.new_ids(rng);
        let ids = Vec::from_iter((0..end).filter(|&id| id >= start || rng.random_bool(0.3)));
        let source = BTreeMap::from_iter(ids.into_iter().map(|id| (id, rng.random_range(0..7))));
        let cleared_below = if rng.random() { rng.random_range(0..=start / 2) } else { 0 };
        let rows = Vec::from_iter(source.iter().map(|(id, v)| format!("({id}, {}, {v})", id % 3))).join(", ");
        let mut sql = format!(
            "MERGE INTO t USING (VALUES {rows}) AS s (id, k, v) ON t.id = s.id WHEN MATCHED AND s.v = 0 THEN DELETE \
             WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED AND s.v > 0 THEN INSERT *"
        );
        if cleared_below > 0 {
            sql += &format!(" WHEN NOT MATCHED BY SOURCE AND id < {cleared_below} THEN DELETE");
        }
        self.lake.fates(Vec::from_iter((0..rivals).map(|_| self.rival(rng.random()))));
        let result = self.lake.try_sql(&sql).await;
        self.lake.fates([]);
        if result.is_err() {
            return assert_eq!((kind(result), rivals), (ErrorKind::Conflict, 4));
        }
        let mut model = self.model.lock();
        model.rows.retain(|id, _| *id >= cleared_below || source.contains_key(id));
        for (id, v) in source {
            match if v == 0 { model.rows.remove(&id) } else { model.rows.insert(id, v) } {
                Some(_) => _ = model.updated.insert(id),
                None => _ = model.lineage.remove(&id),
            }
        }
    }

    fn new_ids(&self, rng: &mut StdRng) -> Range<i64> {
        let mut model = self.model.lock();
        let first = model.next_id;
        model.next_id += rng.random_range(1..12);
        first..model.next_id
    }

    async fn append(&self, rng: &mut StdRng) {
        let Range { start, end } = self.new_ids(rng);
        self.lake.sql(&format!("INSERT INTO t SELECT value, value % 3, value % 7 FROM range({start}, {end})")).await;
        self.model.lock().rows.extend((start..end).map(|id| (id, id % 7)));
    }

    /// An overwrite with some of the table's own rows, while other writers get in before its commits.
    async fn overwrite(&self, rng: &mut StdRng) {
        let rivals = rng.random_range(0..5);
        self.lake.fates(Vec::from_iter((0..rivals).map(|_| self.rival(rng.random()))));
        let least = rng.random_range(0..=self.model.lock().next_id / 2);
        let result = self.lake.try_sql(&format!("INSERT OVERWRITE t SELECT * FROM t WHERE id >= {least}")).await;
        self.lake.fates([]);
        if result.is_ok() {
            let mut model = self.model.lock();
            model.rows.retain(|&id, _| id >= least);
            model.lineage.clear();
        } else {
            assert_eq!((kind(result), rivals), (ErrorKind::Conflict, 4));
        }
    }

    /// A row keeps its lineage from when it first has any, and shares its id with no other. An update keeps only the id.
    async fn check_lineage(&self) {
        let now = self.lake.lineage().await;
        let (mut model, mut row_ids) = (self.model.lock(), BTreeSet::new());
        let changed = std::mem::take(&mut model.updated);
        for [id, row_id, updated] in now {
            let (known, is_changed) = (model.lineage.get(&id.unwrap()), changed.contains(&id.unwrap()));
            let holds = |known: &[_; 2]| {
                known[0] == row_id && if is_changed { known[1] < updated } else { known[1] == updated }
            };
            assert!(known.is_none_or(holds), "{id:?}: {known:?} became {row_id:?}");
            if let Some(own) = row_id {
                assert!(row_ids.insert(own), "two rows have the id {own}");
                model.lineage.insert(id.unwrap(), [row_id, updated]);
            }
        }
    }

    /// One procedure. True if it leaves no stray file.
    async fn care(&self, rng: &mut StdRng) -> bool {
        let (lake, table) = (&self.lake, self.lake.table().await);
        let care = lake.ctx.maintain("t").await.unwrap();
        let mut kept = Vec::from_iter(self.model.lock().past.keys().copied().filter(|&id| table.snapshot(id).is_ok()));
        // Ids are random, and a seed must always give the same history.
        kept.sort_by_cached_key(|id| self.model.lock().past[id].clone());
        let (step, target) = (rng.random_range(0..9), kept.choose(rng).copied());
        match (step, target) {
            (0 | 1, Some(id)) => {
                if care.rollback_to_snapshot(id).await.is_err() {
                    care.set_current_snapshot(id).await.unwrap();
                }
                let mut model = self.model.lock();
                let (field, rows) = model.past[&id].clone();
                model.lineage.clear();
                model.rows =
                    rows.into_iter().map(|(id, v)| (id, if field == table.fields()[2].id { v } else { -1 })).collect();
                return false;
            }
            (2, Some(id)) => {
                drop(lake.sql(&format!("ALTER TABLE t CREATE OR REPLACE TAG kept AS OF VERSION {id}")).await)
            }
            (3, _) => {
                let mut options = OrphanOptions::default();
                options.file_list =
                    Some(lake.stored().await.into_iter().map(|file| (file, DateTime::UNIX_EPOCH)).collect());
                care.remove_orphan_files(options).await.unwrap();
            }
            (8, _) => {
                care.purge(None).await.unwrap();
                assert_eq!(lake.live_deletes().await, 0);
            }
            (4, _) => _ = care.rewrite_manifests(None, &[]).await.unwrap(),
            (5, _) => _ = care.rewrite_position_delete_files(None, &[("rewrite-all", "true")]).await.unwrap(),
            _ => {
                let mut options = ExpireOptions::default();
                (options.older_than, options.retain_last) =
                    (Some(Utc::now() + TimeDelta::hours(1)), Some(rng.random_range(1..4)));
                options.clean_expired_metadata = rng.random();
                care.expire_snapshots(options).await.unwrap();
            }
        }
        step == 3
    }

    /// Checks the table, and after a procedure every snapshot that it has.
    async fn check(&self, every_snapshot: bool, place: &str) {
        let (lake, table) = (&self.lake, self.lake.table().await);
        let rows = self.model.lock().rows.clone();
        assert_eq!(lake.numbers(&format!("SELECT {ROW} FROM t")).await, as_numbers(&rows), "{place}");
        self.check_lineage().await;
        let stored = lake.stored().await;
        assert!(self.model.lock().imported.iter().all(|file| stored.contains(file)), "{place}");
        if let Some(head) = table.metadata().current_snapshot() {
            let field = head.schema(table.metadata()).unwrap().field_id_by_name("v").unwrap();
            if field == table.fields()[2].id {
                self.model.lock().past.entry(head.snapshot_id()).or_insert((field, rows));
            }
        }
        for id in Vec::from_iter(table.metadata().snapshots().map(|s| s.snapshot_id()).filter(|_| every_snapshot)) {
            let read = lake.numbers(&format!("SELECT {ROW} FROM t VERSION AS OF {id}")).await;
            assert!(self.model.lock().past.get(&id).is_none_or(|then| as_numbers(&then.1) == read), "{place}");
        }
    }

    /// A rewrite under faults. True if its outcome was left unknown.
    async fn rewrite(&self, rng: &mut StdRng) -> bool {
        let lake = &self.lake;
        if rng.random_bool(0.3) {
            let damage = *[Damage::LandsButFails, Damage::DiskFull, Damage::Truncated].choose(rng).unwrap();
            lake.store.strikes.lock().push(Strike {
                damage,
                path: ["", ".parquet", ".avro"].choose(rng).unwrap(),
                skip: rng.random_range(0..6),
            });
        } else {
            let fates = (0..rng.random_range(0..4)).map(|_| match (rng.random_range(0..12), rng.random()) {
                (0, _) => Fate::Rejected,
                (1, _) => Fate::LandsSilently,
                (2, _) => Fate::LandsAndCatalogDies,
                (3, _) => Fate::LandsButLosesRace,
                (4, _) => Fate::FailsUnexplained,
                (5, _) => Fate::LosesRace,
                (_, seed) => self.rival(seed),
            });
            lake.fates(fates.collect::<Vec<_>>());
        }
        let is_faulty = !lake.store.strikes.lock().is_empty() || !lake.catalog.fates.lock().is_empty();
        let filter = ["", "FULL", "WHERE k = 1", "FULL WHERE id < 9"].choose(rng).unwrap();
        let strategy = ["BINPACK", "SORT BY v DESC, id", "ZORDER BY v, id", "HILBERT BY id, k"].choose(rng).unwrap();
        let flags = ["partial-progress.enabled", "use-starting-sequence-number", "remove-dangling-deletes"]
            .map(|name| format!("'{name}' = {}", rng.random::<bool>()));
        let result = lake
            .try_sql(&format!("OPTIMIZE t {filter} {strategy} OPTIONS ('min-input-files' = 2, {})", flags.join(", ")))
            .await;

        lake.store.strikes.lock().clear();
        lake.fates([]);
        *lake.catalog.is_down.lock() = false;
        let head = lake.table().await.metadata().current_snapshot().cloned();
        let carries = |summary: &Summary| {
            let adds = |what| summary.additional_properties.contains_key(what);
            summary.operation == Operation::Replace && adds("added-data-files") && adds("added-delete-files")
        };
        CARRIED.fetch_add(head.is_some_and(|head| carries(head.summary())).into(), Ordering::Relaxed);
        let kind =
            result.as_ref().err().map(|error| icefold::find_error(error).unwrap_or_else(|| panic!("{error}")).kind());
        assert!(kind.is_none() || (is_faulty && kind != Some(ErrorKind::Internal)), "{result:?}");
        kind == Some(ErrorKind::CommitUnknown)
    }
}

async fn run_history(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let history =
        History { lake: Lake::new("(id BIGINT, k INT, v INT)", rng.random_range(1..=3)).await, model: Arc::default() };
    let merges_at = [2, 3, 100].choose(&mut rng).unwrap();
    history
        .lake
        .sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('commit.manifest.min-count-to-merge' = {merges_at})"))
        .await;
    let mut may_have_strays = false;
    for step in 0..14 {
        let (place, draw) = (format!("seed {seed}, step {step}"), if step > 1 { rng.random_range(0..12) } else { 9 });
        match draw {
            0..3 => may_have_strays |= history.rewrite(&mut rng).await,
            3..6 => may_have_strays &= !history.care(&mut rng).await,
            10 => history.overwrite(&mut rng).await,
            11 => {
                let rivals = rng.random_range(0..5);
                history.merge(&mut rng, rivals).await
            }
            _ => history.clone().write(rng.random()).await,
        }
        let (strays, imported) = (history.lake.strays().await, history.model.lock().imported.clone());
        assert!(may_have_strays || strays.iter().all(|file| imported.contains(file)), "{place}");
        history.check((3..6).contains(&draw), &place).await;
    }
}

#[tokio::test]
async fn the_table_always_equals_the_model() {
    let seeds = std::env::var("ICEFOLD_HISTORIES").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").unwrap();
    // A MERGE that empties a file while a rival numbers its rows, and a roll forward past a column that was added again.
    let rare = [379, 221].into_iter().filter(|_| std::env::var("ICEFOLD_HISTORIES").is_err());
    for seed in (first.parse().unwrap()..end.parse().unwrap()).chain(rare) {
        tokio::spawn(run_history(seed)).await.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    let carried = CARRIED.load(Ordering::Relaxed);
    println!("{carried} rewrites carried deletes");
    assert!(carried > 0 || std::env::var("ICEFOLD_HISTORIES").is_ok());
}
