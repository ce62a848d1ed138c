//! Where every change of rows ends: in positions to delete, and in new files.

use arrow::array::{Array, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icefold_base::bail;
use icefold_base::resources::Resources;
use icefold_storage::NewFiles;
use icefold_table::manifest::DataFile;

use super::decisions::Decisions;
use super::located::Positions;
use super::statement::Action;
use crate::session::error::Result;
use crate::tables::exec::{NewRows, RowFormat};

/// What is done with the target's rows that a query gives, whether or not a clause takes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Matches {
    Ignored,
    Recorded,
    /// Recorded, and an error if one comes twice.
    Single,
}

pub(super) struct Sink {
    /// `None` if the statement only deletes.
    format: Option<RowFormat>,
    /// Whether new files have the lineage columns.
    keeps_lineage: bool,
    resources: Resources,
    files: NewFiles,
    new_rows: Option<NewRows>,
    inserted: u64,
    removed: Positions,
    pub(super) matched: Positions,
}

/// What a statement's queries have come to.
pub(super) struct Changes {
    /// The rows that are deleted or updated.
    pub(super) removed: Positions,
    /// Stored for good.
    pub(super) added: Vec<DataFile>,
    /// How many rows are deleted, updated or inserted.
    pub(super) count: u64,
}

/// Adds the locations of `rows` that have one. False if any was there already.
fn record(all: &mut Positions, [files, positions]: [&UInt32Array; 2], rows: impl Iterator<Item = usize>) -> bool {
    let (mut rows, mut are_new) = (rows.filter(|&row| files.is_valid(row)).peekable(), true);
    while let Some(file) = rows.peek().map(|&row| files.value(row)) {
        let own = all.entry(file).or_default();
        while let Some(row) = rows.next_if(|&row| files.value(row) == file) {
            are_new &= own.insert(positions.value(row));
        }
    }
    are_new
}

impl Sink {
    pub(super) fn new(format: Option<RowFormat>, keeps_lineage: bool, resources: Resources, files: NewFiles) -> Self {
        let (new_rows, inserted, removed, matched) = Default::default();
        Self { format, keeps_lineage, resources, files, new_rows, inserted, removed, matched }
    }

    /// Runs `decisions` on `rows`, and takes in what comes of it.
    pub(super) async fn take_all(
        &mut self,
        state: &SessionState,
        rows: LogicalPlanBuilder,
        decisions: &Decisions,
        matches: Matches,
    ) -> Result<()> {
        let plan = rows.project(decisions.exprs.clone())?.build()?;
        let mut batches = DataFrame::new(state.clone(), plan).execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            self.take(&batch, decisions, matches).await?;
        }
        Ok(())
    }

    async fn take(&mut self, batch: &RecordBatch, decisions: &Decisions, matches: Matches) -> Result<()> {
        let locations = Decisions::locations(batch);
        if matches != Matches::Ignored
            && !record(&mut self.matched, locations, 0..batch.num_rows())
            && matches == Matches::Single
        {
            bail!(
                Invalid,
                "a row of the target matches more than one row of the source, so nothing was committed; give the \
                 source one row for each key"
            );
        }
        for (clause, taken) in decisions.taken(batch)?.iter().enumerate() {
            let rows = taken.is_taken.true_count();
            match taken.action {
                Action::Insert => self.inserted += rows as u64,
                _ => _ = record(&mut self.removed, locations, taken.is_taken.values().set_indices()),
            }
            let Some(format) = self.format.as_ref().filter(|_| rows > 0 && taken.action != Action::Delete) else {
                continue;
            };
            let (mut columns, row_ids) = decisions.new_rows(batch, clause, taken)?;
            if self.keeps_lineage {
                // A null takes the sequence number of the commit.
                columns.extend([row_ids, new_null_array(&DataType::Int64, rows)]);
            }
            let new_rows =
                self.new_rows.take().map_or_else(|| format.start(self.resources.clone(), &self.files), Ok)?;
            self.new_rows.insert(new_rows).push(&columns, rows).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(self) -> Result<Changes> {
        let added = match self.new_rows {
            Some(new_rows) => new_rows.finish().await?.0,
            None => Vec::new(),
        };
        self.files.sync().await?;
        let count = self.inserted + self.removed.values().map(|rows| rows.len()).sum::<u64>();
        Ok(Changes { removed: self.removed, added, count })
    }
}
