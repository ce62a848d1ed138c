//! Everything about an OPTIMIZE that is decided from one version of the table, before any row is read.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::compute::SortOptions;
use datafusion::execution::SessionState;
use iceberg::spec::{FormatVersion, NestedFieldRef, SnapshotRef, Transform};
use icefold_curve::{Curve, MAX_KEYS};
use icefold_sql::ast::{Name, SortColumn, Strategy};
use icefold_table::layout::{Layout, SortKey};
use icefold_table::metrics::{Counter, ReadMetrics, WriteMetrics};
use icefold_table::partition::Partitioner;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanPlan, ScanTask};
use icefold_table::schema::{ColumnPath, lineage_fields};
use icefold_table::select::{self, Clustering, Group};
use icefold_table::write::{FileFormat, size_ratio};
use icefold_table::{Table, bail};

use super::settings::Settings;
use super::{Choice, Request};
use crate::Report;
use crate::error::Result;
use crate::filter::{choose_files, to_json};
use crate::session::Extension;
use crate::statements::types;

pub(super) struct Job {
    pub(super) state: Arc<SessionState>,
    pub(super) request: Request,
    pub(super) table: Table,
    pub(super) snapshot: Option<SnapshotRef>,
    pub(super) settings: Settings,
    /// How the new files are arranged.
    pub(super) layout: Layout,
    /// Whether files are chosen by how they overlap. BINPACK goes by size, even where it sorts.
    pub(super) is_clustering: bool,
    /// The table's columns, and on v3 the lineage columns.
    pub(super) fields: Vec<NestedFieldRef>,
    pub(super) format: Arc<FileFormat>,
    /// The files that the WHERE chooses.
    pub(super) scan: ScanPlan,
    pub(super) groups: Vec<Group>,
    pub(super) planning_time: Duration,
    pub(super) metrics: Arc<JobMetrics>,
}

/// Shared by all groups, and by the plan that EXPLAIN ANALYZE shows. Times are in nanoseconds.
#[derive(Debug, Default)]
pub(crate) struct JobMetrics {
    pub(crate) read: Arc<ReadMetrics>,
    pub(crate) write: Arc<WriteMetrics>,
    pub(crate) rows_read: Counter,
    pub(crate) deletes_time: Counter,
    pub(crate) sample_time: Counter,
    pub(crate) read_time: Counter,
    pub(crate) write_time: Counter,
    pub(crate) commit_time: Counter,
    pub(crate) buckets: Counter,
    pub(crate) commits: Counter,
    pub(crate) commit_attempts: Counter,
    pub(crate) groups_planned_again: Counter,
}

impl JobMetrics {
    /// The counters that tasks on a cluster add to.
    pub(crate) fn of_tasks(&self) -> impl Iterator<Item = &Counter> {
        self.read.all().into_iter().chain(self.write.all().map(|named| named.1)).chain([&self.rows_read])
    }
}

impl Job {
    /// What follows from the table's schema and properties alone, which is all that an executor works out.
    pub(super) fn without_files(state: Arc<SessionState>, table: Table, request: Request) -> Result<Self> {
        // What a rewrite reads is about to be replaced, and must not push anything else out of the cache.
        let table = table.with_storage(|storage| storage.with_cache(Arc::default()).counted_apart());
        table.check_committable()?;
        let settings = Settings::new(&request, &table)?;
        let layout = layout(&table, request.strategy.as_ref(), settings.output_spec_id)?;
        let is_clustering = layout != Layout::Packed
            && request.strategy != Some(Strategy::BinPack)
            && matches!(request.choice, Choice::ByGain);
        let mut fields = table.fields().to_vec();
        if table.version() >= FormatVersion::V3 {
            if let Some(taken) =
                lineage_fields().iter().find(|lineage| fields.iter().any(|field| field.name == lineage.name))
            {
                bail!(
                    Unsupported,
                    "table {} has a column {}, a name that v3 keeps for row lineage; rename it",
                    table.name(),
                    taken.name
                );
            }
            fields.extend(lineage_fields());
        }
        let format = Arc::new(FileFormat::new(&table, &fields, settings.output_spec_id, &layout)?);
        Partitioner::new(table.spec(settings.output_spec_id)?, &fields)?;

        let (snapshot, scan, groups, planning_time, metrics) = Default::default();
        Ok(Self {
            state,
            request,
            table,
            snapshot,
            settings,
            layout,
            is_clustering,
            fields,
            format,
            scan,
            groups,
            planning_time,
            metrics,
        })
    }

    /// Every refusal is made here.
    pub(super) async fn plan(state: Arc<SessionState>, table: Table, request: Request) -> Result<Self> {
        let (started, mut job) = (Instant::now(), Self::without_files(state, table, request)?);
        let Self { state, table, request, settings, fields, layout, .. } = &job;
        let predicate: Predicate = choose_files(state, table, &request.filters)?;
        let snapshot = table.head(&settings.branch)?.cloned();
        // Copying a row group takes its NaN counts from the manifest.
        let floats = ColumnPath::all(fields)
            .into_iter()
            .filter(|column| iceberg::spec::Type::from(column.kind.clone()).is_floating_type());
        let described: Vec<i32> = match layout {
            Layout::Packed => floats.map(|column| column.id).collect(),
            _ => layout.columns().iter().map(|column| column.id).collect(),
        };
        let mut scan = table.plan_scan(snapshot.as_deref(), &predicate, &described).await?;
        if let Choice::Only(paths) = &request.choice {
            scan.tasks.retain(|task| paths.contains(&task.file().path));
        }
        if let Some(partitions) = &request.partitions {
            scan.tasks.retain(|task| partitions.contains(&task.file().partition));
        }
        if let Some(snapshot) = &snapshot {
            let report =
                || Report::scan(table, snapshot.snapshot_id(), to_json(&predicate, table), table.fields(), &scan);
            Extension::in_config(state.config()).report(table, report);
        }
        (job.snapshot, job.scan) = (snapshot, scan);
        job.groups = job.choose(&job.scan.tasks)?;
        job.chosen().try_for_each(|task| task.check_readable())?;
        // Removing a file means writing its manifest again, in its own spec.
        for spec_id in std::collections::BTreeSet::from_iter(job.chosen().map(|task| task.file().partition.spec_id)) {
            if let Some(field) =
                job.table.spec(spec_id)?.fields.iter().find(|field| field.transform == Transform::Unknown)
            {
                bail!(
                    Unsupported,
                    "some chosen files are partitioned by {}, which has an unknown transform",
                    field.name
                );
            }
        }
        job.planning_time = started.elapsed();
        Ok(job)
    }

    /// The same request, on the table's latest version.
    pub(super) async fn plan_again(self: &Arc<Self>) -> Result<Arc<Self>> {
        let table = self.table.refresh().await?;
        if table.metadata_location() == self.table.metadata_location() {
            return Ok(self.clone());
        }
        Ok(Arc::new(Self {
            metrics: self.metrics.clone(),
            ..Self::plan(self.state.clone(), table, self.request.clone()).await?
        }))
    }

    pub(super) fn choose(&self, tasks: &[Arc<ScanTask>]) -> Result<Vec<Group>> {
        let spec = self.table.spec(self.settings.output_spec_id)?;
        Ok(select::choose(tasks, self.is_clustering.then_some(&self.layout), spec, &self.settings.rules))
    }

    pub(super) fn chosen(&self) -> impl Iterator<Item = &Arc<ScanTask>> {
        self.groups.iter().flat_map(|group| &group.tasks)
    }

    /// The rules with the target in bytes of the files as they are now, which is what a prediction must go by.
    pub(super) async fn rules_for_prediction(&self) -> select::Rules {
        let (mut rules, chosen) = (self.settings.rules.clone(), Vec::from_iter(self.chosen()));
        // A file that cannot be read is for the real run to report.
        let ratio =
            size_ratio(&self.table, (&self.format, &self.layout), &chosen, rules.target_file_size).await.unwrap_or(1.0);
        for size in [&mut rules.min_file_size, &mut rules.target_file_size, &mut rules.max_file_size] {
            *size = ((*size as f64 / ratio) as u64).max(1);
        }
        rules
    }

    /// What the user should know, whatever the outcome. A dry run gives the rules to predict by.
    pub(super) fn notes(&self, dry_run: Option<&select::Rules>) -> Vec<String> {
        let mut notes = Vec::from_iter(self.groups.is_empty().then(|| format!("nothing to do: {}", self.why_idle())));
        if let Some(rules) = dry_run.filter(|_| !self.groups.is_empty()) {
            notes.push(format!("dry run, nothing was written{}", self.prediction(rules)));
        }
        notes.extend(self.format.warnings().iter().cloned());
        if !self.settings.ignored.is_empty() {
            notes.push(format!("ignored, since they only tune Spark: {}", self.settings.ignored.join(", ")));
        }
        notes
    }

    fn why_idle(&self) -> String {
        let (rules, tasks) = (&self.settings.rules, &self.scan.tasks);
        let unlimited = select::Rules { max_bytes_to_rewrite: None, ..rules.clone() };
        let is_over_budget =
            |spec| !select::choose(tasks, self.is_clustering.then_some(&self.layout), spec, &unlimited).is_empty();
        let small = tasks.iter().filter(|task| task.file().size < rules.min_file_size).count();
        if self.snapshot.is_none()
            || self.scan.counts.data_manifests == 0
            || (tasks.is_empty() && self.request.filters.is_empty())
        {
            "the table has no data files".into()
        } else if tasks.is_empty() {
            "no file matches the WHERE".into()
        } else if rules.max_bytes_to_rewrite.is_some()
            && self.table.spec(self.settings.output_spec_id).is_ok_and(is_over_budget)
        {
            "max-bytes-to-rewrite is too small for any files worth rewriting".into()
        } else if self.is_clustering {
            format!("every file is already clustered ({}), and no merge would pay; FULL rewrites them all", self.layout)
        } else if small == 0 {
            "every file is near the target size".into()
        } else {
            format!(
                "no partition has enough small files to gain from packing ({small} small in all; min-input-files is {})",
                rules.min_input_files
            )
        }
    }

    fn prediction(&self, rules: &select::Rules) -> String {
        let keys = self.layout.columns();
        let Layout::Curve(..) = &self.layout else {
            // A sort spends every cut on its first key.
            return keys.first().map_or(String::new(), |&first| self.predict(&[first], rules));
        };
        self.predict(&keys, rules)
    }

    fn predict(&self, keys: &[&ColumnPath], rules: &select::Rules) -> String {
        let measured = Clustering::measure(&self.scan.tasks, keys, &self.groups, rules);
        let each = keys
            .iter()
            .zip(measured.keys)
            .map(|(name, key)| format!("{name} {:.1}% -> {:.1}%", 100.0 * key.read, 100.0 * key.predicted));
        format!("; rows read by a filter on one value: {}", each.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OPTIMIZE {} {}", self.table.name(), self.layout)
    }
}

/// One to eight distinct primitive columns.
pub(crate) fn key_columns<'a>(
    fields: &[NestedFieldRef],
    names: impl IntoIterator<Item = &'a Name>,
) -> icefold_table::Result<Vec<ColumnPath>> {
    let columns = names.into_iter().map(|name| ColumnPath::by_name(fields, &name.0)).collect::<Result<Vec<_>, _>>()?;
    check_keys(&Vec::from_iter(columns.iter().map(|column| (column, Transform::Identity))))?;
    Ok(columns)
}

fn check_keys(keys: &[(&ColumnPath, Transform)]) -> icefold_table::Result<()> {
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        bail!(Invalid, "there may be 1 to {MAX_KEYS} keys, and {} were given", keys.len());
    }
    if let Some(twice) = (1..keys.len()).find(|&at| keys[..at].contains(&keys[at])) {
        bail!(Invalid, "the key {} is given twice", keys[twice].0);
    }
    Ok(())
}

fn layout(table: &Table, strategy: Option<&Strategy>, spec_id: i32) -> Result<Layout> {
    let (curve, names) = match strategy {
        None => return Ok(Layout::of_table(table)?),
        // As in Spark, packing keeps to the table's sort order.
        Some(Strategy::BinPack) => return Ok(Layout::of_sort_order(table)?),
        Some(Strategy::Sort(written)) if written.is_empty() => match Layout::of_sort_order(table)? {
            Layout::Packed => bail!(Invalid, "table {} has no sort order; give a sort_order", table.name()),
            order => return Ok(order),
        },
        Some(Strategy::Sort(written)) => {
            let key = |written: &SortColumn| {
                let options = SortOptions { descending: written.descending, nulls_first: written.nulls_first };
                Ok(SortKey { term: types::term(&written.term, table.fields(), "sort")?, options })
            };
            let keys = written.iter().map(key).collect::<Result<Vec<_>>>()?;
            check_keys(&Vec::from_iter(keys.iter().map(|key| (&key.term.column, key.term.transform))))?;
            return Ok(Layout::Sorted(keys));
        }
        Some(Strategy::ZOrder(names)) => (Curve::Z, names),
        Some(Strategy::Hilbert(names)) => (Curve::Hilbert, names),
    };
    let (columns, spec) = (key_columns(table.fields(), names)?, table.spec(spec_id)?);
    let is_constant = |column: &ColumnPath| {
        spec.fields.iter().any(|field| field.source_id == column.id && field.transform == Transform::Identity)
    };
    if columns.iter().all(is_constant) {
        bail!(
            Invalid,
            "every key is a partition column, and so has one value in each file already; name other columns, or use BINPACK"
        );
    }
    Ok(Layout::Curve(curve, columns))
}
