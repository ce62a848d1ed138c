//! Everything about an OPTIMIZE that is decided from one version of the table, before any row is read.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::SessionState;
use iceberg::spec::{SnapshotRef, Transform};
use icefold_base::bail;
use icefold_commit::check_committable;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanPlan, ScanTask};
use icefold_table::schema::ColumnPath;
use icefold_table::select::{self, Group, Rules};
use icefold_table::workload::Workload;
use icefold_table::{Table, TableVersion};
use icefold_workload::{Forecast, recut};

use super::recipe::{JobMetrics, Recipe};
use super::{Choice, Request, codec};
use crate::expressions::filter::{choose_files, to_json};
use crate::session::error::Result;
use crate::session::listener::Report;
use crate::session::{Extension, resources};

#[derive(Debug)]
pub(super) struct Job {
    pub(super) recipe: Arc<Recipe>,
    pub(super) table: Table,
    pub(super) snapshot: Option<SnapshotRef>,
    /// The files that the WHERE chooses.
    pub(super) scan: ScanPlan,
    pub(super) groups: Vec<Group>,
    /// The settings' rules, with the partitions that a changed workload has cut again.
    pub(super) rules: Rules,
    pub(super) planning_time: Duration,
}

impl Deref for Job {
    type Target = Recipe;

    fn deref(&self) -> &Recipe {
        &self.recipe
    }
}

impl Job {
    /// Every refusal is made here.
    pub(super) async fn plan(
        state: Arc<SessionState>,
        table: Table,
        request: Request,
        metrics: Arc<JobMetrics>,
    ) -> Result<Self> {
        let started = Instant::now();
        // What a rewrite reads is about to be replaced, and must not push anything else out of the cache.
        let table = &table.with_storage(|storage| storage.with_cache(Arc::default()).counted_apart());
        check_committable(table)?;
        let recipe = Arc::new(Recipe::new(state, TableVersion::clone(table), request, metrics)?);
        let Recipe { state, request, settings, fields, layout, .. } = &*recipe;
        let predicate: Predicate = choose_files(state, table, &request.filters)?;
        let snapshot = table.head(&settings.branch)?.cloned();
        // Copying a row group takes its NaN counts from the manifest.
        let floats = ColumnPath::all(fields)
            .into_iter()
            .filter(|column| iceberg::spec::Type::from(column.kind.clone()).is_floating_type());
        let described: Vec<i32> = match layout {
            Layout::Packed => floats.map(|column| column.id).collect(),
            _ if settings.is_dry_run
                && let Ok(Some(workload)) = Workload::of(table) =>
            {
                Forecast::columns(table, &workload, layout).iter().map(|column| column.id).collect()
            }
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
        let mut rules = settings.rules.clone();
        if recipe.is_clustering && !rules.rewrite_all {
            let (is_outdated, resources) = (|cut_by: &str| layout.succeeds(cut_by), resources(&state.task_ctx()));
            rules.recut = recut(table, layout, &scan.tasks, is_outdated, &resources).await?.partitions.into();
        }
        let (groups, planning_time) = Default::default();
        let mut job = Self { recipe, table: table.clone(), snapshot, scan, groups, rules, planning_time };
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
        if let Some(table) = codec::as_of_inputs(&job.recipe.table, &Vec::from_iter(job.chosen())).await? {
            job.recipe = Arc::new(Recipe::new(job.state.clone(), table, job.request.clone(), job.metrics.clone())?);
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
        Ok(Arc::new(Self::plan(self.state.clone(), table, self.request.clone(), self.metrics.clone()).await?))
    }

    /// A partition that is clustered or sorted is one group, so that one tree of cuts divides it.
    pub(super) fn choose(&self, tasks: &[Arc<ScanTask>]) -> Result<Vec<Group>> {
        let rules = Rules { keeps_partitions_whole: self.layout != Layout::Packed, ..self.rules.clone() };
        let spec = self.table.spec(self.settings.output_spec_id)?;
        Ok(select::choose(tasks, self.is_clustering.then_some(&self.layout), spec, &rules))
    }

    pub(super) fn chosen(&self) -> impl Iterator<Item = &Arc<ScanTask>> {
        self.groups.iter().flat_map(|group| &group.tasks)
    }
}
