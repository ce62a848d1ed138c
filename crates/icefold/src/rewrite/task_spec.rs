//! What the tasks of a group are told, and what they answer.

use std::sync::Arc;

use icefold_curve::buckets::KeyModel;
use icefold_sql::ast::{Name, Optimize, Strategy};
use icefold_table::partition::Partition;
use icefold_table::portable::PortableTable;
use icefold_table::select::Group;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use super::round::{Outputs, Round};

/// What every task of a group is told.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskSpec {
    pub(super) table: PortableTable,
    /// The statement without its WHERE, from which a task works out the same layout and format.
    pub(super) statement: String,
    pub(super) layout: String,
    pub(super) is_clustering: bool,
    pub(super) run: u64,
    pub(super) round: Round,
    pub(super) partition: Option<Partition>,
    /// Of the whole group, deleted ones too.
    pub(super) rows: u64,
    pub(super) bytes_per_row: f64,
    pub(super) writers: usize,
    pub(super) model: Option<Arc<KeyModel>>,
}

/// The answer of a task that writes.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskOutput {
    pub(super) outputs: Outputs,
    /// The live rows of its files, if it read any itself.
    pub(super) live_rows: u64,
}

impl TaskSpec {
    pub(super) fn new(recipe: &Recipe, group: &Group, run: u64) -> Self {
        // A sort without columns is by the table's own order, as packing is.
        let strategy = recipe.request.strategy.clone().map(|strategy| match strategy {
            Strategy::Sort(columns) if columns.is_empty() => Strategy::BinPack,
            strategy => strategy,
        });
        let (full, options) = (recipe.request.full, recipe.request.options.clone());
        let rows = group.tasks.iter().map(|task| task.file().record_count).sum();
        Self {
            table: PortableTable::new(&recipe.table),
            statement: Optimize { table: Name(vec!["t".into()]), full, filter: None, strategy, options }.to_string(),
            layout: recipe.layout.fingerprint(),
            is_clustering: recipe.is_clustering,
            run,
            round: Round::Only,
            partition: group.partition.clone(),
            rows,
            bytes_per_row: group.bytes() as f64 / u64::max(rows, 1) as f64,
            writers: 1,
            model: None,
        }
    }

    /// About how many files `rows` rows make.
    pub(super) fn files(&self, recipe: &Recipe, rows: u64) -> f64 {
        rows as f64 * self.bytes_per_row / recipe.settings.rules.target_file_size as f64
    }
}
