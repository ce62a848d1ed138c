//! How a rewrite makes its files. It follows from the table's schema and properties alone, so an executor works out
//! the same as its client.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::execution::SessionState;
use iceberg::spec::{FormatVersion, NestedFieldRef, Transform};
use icefold_base::bail;
use icefold_base::metrics::Counter;
use icefold_curve::Curve;
use icefold_data::write::FileFormat;
use icefold_sql::ast::{SortColumn, Strategy};
use icefold_table::TableVersion;
use icefold_table::layout::{Layout, SortKey};
use icefold_table::partition::Partitioner;
use icefold_table::schema::{ColumnPath, with_lineage};

use super::settings::Settings;
use super::{Choice, Request};
use crate::expressions::keys::{check_keys, key_columns};
use crate::expressions::types;
use crate::session::counters::Counters;
use crate::session::error::Result;

pub(super) struct Recipe {
    pub(super) state: Arc<SessionState>,
    pub(super) request: Request,
    pub(super) table: TableVersion,
    pub(super) settings: Settings,
    /// How the new files are arranged.
    pub(super) layout: Layout,
    /// Whether files are chosen by how they overlap. BINPACK goes by size, even where it sorts.
    pub(super) is_clustering: bool,
    /// The table's columns, and on v3 the lineage columns.
    pub(super) fields: Vec<NestedFieldRef>,
    pub(super) format: Arc<FileFormat>,
    pub(super) metrics: Arc<JobMetrics>,
}

/// Shared by all groups, and by the plan that EXPLAIN ANALYZE shows. Times are in nanoseconds.
#[derive(Debug, Default)]
pub(super) struct JobMetrics {
    /// What tasks on a cluster add to as well.
    pub(super) tasks: Counters,
    pub(super) deletes_time: Counter,
    pub(super) sample_time: Counter,
    pub(super) read_time: Counter,
    pub(super) write_time: Counter,
    pub(super) commit_time: Counter,
    pub(super) buckets: Counter,
    /// Over the input of a group that is arranged here.
    pub(super) passes: Counter,
    pub(super) commits: Counter,
    pub(super) commit_attempts: Counter,
    pub(super) deletes_carried: Counter,
    pub(super) groups_planned_again: Counter,
}

impl Recipe {
    pub(super) fn new(
        state: Arc<SessionState>,
        table: TableVersion,
        request: Request,
        metrics: Arc<JobMetrics>,
    ) -> Result<Self> {
        let mut settings = Settings::new(&request, &table)?;
        let layout = layout(&table, request.strategy.as_ref(), settings.output_spec_id)?;
        settings.rules.keeps_clustered &= layout == Layout::Packed;
        let is_clustering = layout != Layout::Packed
            && request.strategy != Some(Strategy::BinPack)
            && matches!(request.choice, Choice::ByGain);
        let has_lineage = table.version() >= FormatVersion::V3;
        let fields = if has_lineage { with_lineage(table.fields(), table.name())? } else { table.fields().to_vec() };
        let format = Arc::new(FileFormat::new(&table, &fields, settings.output_spec_id, &layout)?);
        Partitioner::new(table.spec(settings.output_spec_id)?, &fields)?;

        Ok(Self { state, request, table, settings, layout, is_clustering, fields, format, metrics })
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OPTIMIZE {} {}", self.table.name(), self.layout)
    }
}

fn layout(table: &TableVersion, strategy: Option<&Strategy>, spec_id: i32) -> Result<Layout> {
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
