//! Adds the server's own queries to the workloads of the tables that have or want one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::workload::{Filter, Workload};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::log::log;

/// Each storing is a commit, so queries wait until they are this share of those that are known, or for this long.
const WORTH_STORING: f64 = 0.1;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A table's waiting filters are summed up whenever they are this many.
const MAX_FILTERS: usize = 1024;
const MAX_TABLES: usize = 1000;

/// The filters that are yet to be stored. They still have all their constants, and so stay in memory.
#[derive(Default)]
pub(crate) struct Learning(Mutex<HashMap<Uuid, Waiting>>);

struct Waiting {
    table: Table,
    workload: Workload,
    since: Instant,
}

impl Learning {
    /// Counts one scan.
    pub(crate) fn add(&self, table: Table, filter: Filter) {
        let (id, now_ms, mut all) = (table.metadata().uuid(), chrono::Utc::now().timestamp_millis(), self.0.lock());
        if filter == Filter::NEVER || (all.len() >= MAX_TABLES && !all.contains_key(&id)) {
            return;
        }
        let filter = icefold_workload::with_ages(filter, Some(now_ms), &table);
        let workload = &mut all
            .entry(id)
            .or_insert_with(|| Waiting { table, workload: Workload::default(), since: Instant::now() })
            .workload;
        workload.filters.add(filter, 1.0);
        workload.as_of_ms = now_ms;
        if workload.filters.iter().len() >= MAX_FILTERS {
            *workload = Workload::default().including(std::mem::take(workload));
        }
    }

    /// Stores what has waited long enough, or if this `is_last` all. A table that cannot take its filters loses them.
    pub(crate) async fn store(&self, is_last: bool, resources: &Resources) {
        let tables = Vec::from_iter(self.0.lock().iter().map(|(id, own)| (*id, own.table.clone())));
        for (id, table) in tables {
            if let Ok(latest) = table.refresh().await
                && let Err(cause) = self.store_for(id, &latest, is_last, resources).await
            {
                self.0.lock().remove(&id);
                log(&format!("cannot store the workload of {}: {cause}", table.name()));
            }
            self.0.lock().retain(|other, own| *other != id || own.since.elapsed() < 2 * LONGEST_WAIT);
        }
    }

    async fn store_for(&self, id: Uuid, table: &Table, is_last: bool, resources: &Resources) -> Result<()> {
        let known = Workload::of(table)?.map(|known| known.filters.total());
        // No other table has asked to be written to. Its filters wait for a while, in case it does.
        if known.is_none() && !Layout::is_auto(table)? {
            return Ok(());
        }
        let is_due = |own: &Waiting| {
            is_last
                || own.since.elapsed() >= LONGEST_WAIT
                || own.workload.filters.total() >= WORTH_STORING * known.unwrap_or(0.0)
        };
        let due = self.0.lock().extract_if(|other, own| *other == id && is_due(own)).next();
        match due {
            Some((_, own)) => icefold_workload::store(table, own.workload, false, resources).await,
            None => Ok(()),
        }
    }
}
