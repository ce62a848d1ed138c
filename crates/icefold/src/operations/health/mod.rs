//! What is wrong with a table, and the work that mends it.
//!
//! `table_health`, `OPTIMIZE ALL TABLES`, the server and its console all judge and mend through this module.

mod listing;
mod mend;
mod policy;
mod rules;
mod table_function;

use std::sync::Arc;

use chrono::Utc;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::Result;
use icefold_base::plural::agreeing;
use icefold_base::resources::Resources;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanPlan;
pub(crate) use listing::{Listed, all_tables, matching};
pub(crate) use mend::narrow_to_due;
pub use mend::{Mended, Mending};
pub use policy::{Policy, is_asked_for};
pub use rules::{Assessment, Due, Figures, Outdated, Work};
pub(crate) use table_function::TableHealth;

/// Applies the rules to the main branch of `table`, apart from that of [`past_retention`], which goes by the clock.
///
/// `known` is the [`Assessment::outdated`] of an earlier call, which spares a sample while the workload is the same.
pub async fn assess(table: &Table, known: Option<Arc<Outdated>>, resources: &Resources) -> Result<Assessment> {
    let (policy, layout, head) = (Policy::of(table.properties())?, Layout::of_table(table)?, table.head(MAIN_BRANCH)?);
    let keys = Vec::from_iter(layout.columns().iter().map(|key| key.id));
    let scan = table.plan_scan(head.map(Arc::as_ref), &Predicate::ALWAYS, &keys).await?;
    let manifests = if let Some(head) = head { table.manifests(head).await? } else { Vec::new() };
    let (outdated, table) = (outdated(table, &layout, &scan, known, resources).await?, table.clone());
    tokio::task::spawn_blocking(move || rules::assess(&table, &policy, &layout, &scan, &manifests, outdated)).await?
}

/// The expiry that is due now, if any. A table whose files may belong to others is never due for one.
pub fn past_retention(table: &Table) -> Result<Option<Due>> {
    if !table.properties().flag("gc.enabled", true)? {
        return Ok(None);
    }
    let count = icefold_commit::cleanup::snapshots_past_retention(table, Utc::now().timestamp_millis())?;
    let subject = agreeing(count, "snapshot is", "snapshots are");
    Ok((count > 0).then(|| Due::new(Work::Expire, format!("{count} {subject} past the table's retention"), 0, 0.0)))
}

/// This takes a sample of the rows, and so is worked out only for a table that asks for automatic care.
async fn outdated(
    table: &Table,
    layout: &Layout,
    scan: &ScanPlan,
    known: Option<Arc<Outdated>>,
    resources: &Resources,
) -> Result<Arc<Outdated>> {
    let fingerprint = layout.fingerprint();
    // More of the same queries may repay what fewer did not.
    let doublings = if let Layout::Auto(workload, _) = layout { workload.filters.total().log2() as i32 } else { 0 };
    if !is_asked_for(table.properties()) || scan.tasks.is_empty() {
        return Ok(Arc::default());
    } else if let Some(known) = known.filter(|known| known.fingerprint == fingerprint && known.doublings == doublings) {
        return Ok(known);
    }
    let recut = icefold_workload::recut(table, layout, &scan.tasks, |_| true, resources).await?;
    Ok(Arc::new(Outdated { recut, fingerprint, doublings, sequence_number: table.metadata().last_sequence_number() }))
}
