//! Adds filters to those that a table keeps.

use iceberg::TableUpdate;
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_table::Table;
use icefold_table::workload::{WORKLOAD, Workload};

use crate::privacy::without_rare_constants;

/// Commits what may be kept of `more`, beside the table's workload or, if it `replaces` that, alone.
pub async fn store(table: &Table, more: Workload, replaces: bool, resources: &Resources) -> Result<()> {
    let more = Workload { filters: without_rare_constants(more.filters, table, resources).await?, ..more };
    let updates = |latest: &Table| {
        let known = if replaces { Workload::of(latest).unwrap_or_default() } else { Workload::of(latest)? };
        let known = known.unwrap_or_default();
        // The last receipt is for the whole source, which another statement may have learned in the meantime.
        let is_known = more.receipts.last().is_some_and(|receipt| known.receipts.contains(receipt));
        let all = if replaces { Workload::default() } else { known.clone() }.including(more.clone());
        if is_known && (!replaces || (all.receipts == known.receipts && all.checksum() == known.checksum())) {
            return Ok(Vec::new());
        }
        Ok(vec![TableUpdate::SetProperties { updates: [(WORKLOAD.into(), all.to_property()?)].into() }])
    };
    icefold_commit::update(table, updates).await
}
