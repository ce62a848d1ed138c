//! Suggests clustering keys from a table's workload, or else from the columns that the history has seen it read by.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use iceberg::spec::{MAIN_BRANCH, Transform};
use icefold::hosting::column_sql;
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::schema::ColumnPath;
use icefold_table::select::{self, Group, Outlook, Rules};
use icefold_table::workload::Workload;
use icefold_workload::BestKeys;
use serde::Serialize;

use super::History;

const SCANS: usize = 1000;
/// Every set of these is tried. More keys than this leave each too few cuts to matter.
const CANDIDATES: usize = 4;
const MIN_GAIN: f64 = 0.1;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Suggestion {
    pub(crate) keys: Vec<String>,
    queries: usize,
    rows_read_share: f64,
    predicted_rows_read_share: f64,
    statement: String,
}

impl Suggestion {
    pub(super) fn columns() -> Vec<(&'static str, DataType)> {
        vec![
            ("keys", DataType::Utf8),
            ("queries", DataType::Int64),
            ("rows_read_share", DataType::Float64),
            ("predicted_rows_read_share", DataType::Float64),
            ("statement", DataType::Utf8),
        ]
    }
}

/// The keys that would save the table's queries the most, unless they are its keys already or save little.
pub(crate) async fn suggest(
    history: &History,
    table: &Table,
    name: &str,
    resources: &Resources,
) -> Result<Option<Suggestion>> {
    let (best, queries) = match Workload::of(table)? {
        Some(workload) => {
            let ids = Vec::from_iter(workload.columns(table).iter().map(|column| column.id));
            let tasks =
                table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &ids).await?.tasks;
            (
                icefold_workload::best_keys(table, &workload, tasks, resources).await?,
                workload.filters.total().round() as usize,
            )
        }
        None => by_history(history, table).await?,
    };
    let own = if let Layout::Auto(..) = Layout::of_table(table)? { Layout::Packed } else { Layout::of_table(table)? };
    let is_new =
        |keys: &[ColumnPath]| keys.len() != own.columns().len() || keys.iter().any(|key| !own.columns().contains(&key));
    Ok(best.filter(|best| is_new(&best.keys) && best.share_after < (1.0 - MIN_GAIN) * best.share_now).map(|best| {
        let keys = Vec::from_iter(best.keys.iter().map(column_sql));
        let statement = format!("ALTER TABLE {name} CLUSTER BY ({})", keys.join(", "));
        Suggestion {
            keys,
            queries,
            rows_read_share: best.share_now,
            predicted_rows_read_share: best.share_after,
            statement,
        }
    }))
}

/// The best keys for the table's recent scans, and how many those are.
async fn by_history(history: &History, table: &Table) -> Result<(Option<BestKeys>, usize)> {
    let filters = history.filters(&table.metadata().uuid().to_string(), SCANS).await?;
    let (schema, spec) = (table.metadata().current_schema(), table.spec(table.metadata().default_partition_spec_id())?);
    let is_partition = |id: &i32| spec.fields.iter().any(|f| f.source_id == *id && f.transform == Transform::Identity);
    let ids = |names: Vec<String>| Vec::from_iter(names.iter().filter_map(|name| schema.field_id_by_name(name)));
    let scans = Vec::from_iter(filters.iter().map(|filter| ids(filter.names())));

    let mut uses = BTreeMap::<i32, usize>::new();
    scans.iter().flatten().filter(|id| !is_partition(id)).for_each(|&id| *uses.entry(id).or_default() += 1);
    let mut columns = Vec::from_iter(uses.keys().filter_map(|&id| ColumnPath::by_id(table.fields(), id)));
    if columns.is_empty() {
        return Ok((None, 0));
    }
    columns.sort_by_key(|column| std::cmp::Reverse(uses[&column.id]));
    let described = Vec::from_iter(columns.iter().map(|column| column.id));
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &described).await?.tasks;
    let rules = Rules { rewrite_all: true, ..Rules::for_target(table.properties().target_file_size()?) };
    let groups = select::choose(&tasks, None, spec, &rules);

    let queries = scans.len();
    let best = tokio::task::spawn_blocking(move || best_keys(&scans, &columns, &tasks, &groups, &rules)).await?;
    Ok((best, queries))
}

/// The best keys among the first of `columns`, with the mean share of rows that `scans` read now and would then.
fn best_keys(
    scans: &[Vec<i32>],
    columns: &[ColumnPath],
    tasks: &[Arc<ScanTask>],
    groups: &[Group],
    rules: &Rules,
) -> Option<BestKeys> {
    // Columns are taken to be independent, and a scan reads at least one file.
    let mean_share = |shares: BTreeMap<i32, f64>, files: usize| {
        let share = |scan: &Vec<i32>| scan.iter().filter_map(|id| shares.get(id)).product::<f64>();
        scans.iter().map(|scan| share(scan).max(1.0 / files.max(1) as f64)).sum::<f64>() / scans.len() as f64
    };
    let now = Outlook::new(tasks, &Vec::from_iter(columns), &[]);
    let now = mean_share(columns.iter().map(|column| column.id).zip(now.now().iter().copied()).collect(), tasks.len());
    let files = groups.iter().map(|group| rules.files_for(group.bytes())).sum();
    let candidates = &columns[..columns.len().min(CANDIDATES)];
    let judged = (1..1 << candidates.len()).map(|set: u32| {
        let keys = Vec::from_iter((0..candidates.len()).filter(|at| set >> at & 1 == 1).map(|at| &candidates[at]));
        let then = Outlook::new(tasks, &keys, groups).after(rules);
        let then = mean_share(keys.iter().map(|column| column.id).zip(then).collect(), files);
        BestKeys { keys: keys.into_iter().cloned().collect(), share_now: now, share_after: then }
    });
    judged.min_by(|a, b| a.share_after.total_cmp(&b.share_after))
}
