//! `CREATE OR REPLACE TABLE` of a table that exists. As in Spark, it keeps its identity, folder, history and properties.

use std::any::Any;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use iceberg::TableUpdate;
use iceberg::spec::NestedFieldRef;
use icefold_base::bail;
use icefold_commit::Replacement;
use icefold_sql::ast::CreateTable;
use icefold_storage::absolute_location;
use icefold_table::{Table, evolve};

use super::alter_table::{cluster_by, properties};
use crate::expressions::types;
use crate::session::error::Result;
use crate::tables::catalog::IcebergProvider;

/// The beginnings of the properties that tell of the old rows: how far changes were applied, what was imported, and
/// what queries asked.
const OF_OLD_ROWS: [&str; 4] =
    ["icefold.changes.", "icefold.changes-witness.", "icefold.imported.", "icefold.workload"];

/// What gives `table` the definition of `statement`, with the columns `fields` and perhaps the rows of `query`.
pub(super) fn plan(
    table: Table,
    statement: &CreateTable,
    fields: &[NestedFieldRef],
    query: Option<&LogicalPlan>,
) -> Result<Replacement> {
    let home = absolute_location(table.metadata().location())?;
    if statement.location.as_deref().map(absolute_location).transpose()?.is_some_and(|asked| asked != home) {
        bail!(Unsupported, "table {} is at {home}, and replacing it does not move it; drop it first", table.name());
    }
    let fields = evolve::with_ids_in(&table, fields);
    let partitioning = statement.partitioned_by.iter().map(|term| types::partition_field(term, &fields));
    let mut updates = evolve::redefine(&table, &fields, &partitioning.collect::<Result<Vec<_>, _>>()?)?;
    let keys = table.metadata().properties().keys();
    let removals = keys.filter(|key| OF_OLD_ROWS.iter().any(|start| key.starts_with(start))).cloned().collect();
    updates.push(TableUpdate::RemoveProperties { removals });
    updates.extend(cluster_by(&table, None)?);
    updates.extend(properties(&table, &statement.properties)?);
    if let Some(how) = &statement.cluster_by {
        updates.extend(cluster_by(&table.preview(&updates)?, Some(how))?);
    }

    let mut reads_itself = false;
    for plan in query.iter() {
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                let provider = source_as_provider(&scan.source)?;
                let read = (provider.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>();
                reads_itself |= read.is_some_and(|read| read.is_same_table(&table));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(Replacement { base: table, updates, reads_itself })
}
