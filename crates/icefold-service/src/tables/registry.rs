//! Every table, catalog and run that the service knows of right now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use icefold::TableName;
use icefold::hosting::Attached;
use icefold::hosting::health::Due;
use icefold_table::Table;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::live::Live;
use super::queue;
use super::watched::{Summary, Watched};
use crate::history::Run;
use crate::log::{log, sql_name};

#[derive(Default)]
pub(crate) struct Registry {
    /// By their names in SQL.
    tables: Mutex<BTreeMap<String, Arc<Watched>>>,
    catalogs: Mutex<BTreeMap<String, Status>>,
    pub(crate) runs: Mutex<Vec<Arc<Live>>>,
    /// Told when work may have become due.
    pub(crate) changed: Notify,
}

/// How the rounds are going, for one catalog or for the slowest of all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    pub(crate) rounds: u64,
    pub(crate) last_round_at: Option<DateTime<Utc>>,
    pub(crate) errors: Vec<String>,
}

/// Work that is due, and may start.
pub(crate) struct Ready {
    pub(crate) watched: Arc<Watched>,
    pub(crate) due: Due,
    pub(crate) table: Table,
}

impl Registry {
    pub(crate) fn table(&self, catalog: &Attached, id: &TableName) -> Arc<Watched> {
        let new = || Arc::new(Watched::new(catalog, id));
        self.tables.lock().entry(sql_name(&catalog.name, id)).or_insert_with(new).clone()
    }

    fn tables(&self) -> Vec<Arc<Watched>> {
        self.tables.lock().values().cloned().collect()
    }

    /// Those that a statement may mean by the last part of a name.
    pub(crate) fn called(&self, name: &icefold_sql::ast::Name) -> Vec<Arc<Watched>> {
        let is_meant =
            |table: &Arc<Watched>| name.0.last().is_some_and(|last| table.id.name.eq_ignore_ascii_case(last));
        self.tables().into_iter().filter(is_meant).collect()
    }

    /// Failing tables first, and then by rising health.
    pub(crate) fn summaries(&self) -> Vec<Summary> {
        let tables = self.tables().into_iter().filter(|table| !table.state.lock().is_dropped);
        let mut all = Vec::from_iter(tables.map(|table| table.summary()));
        all.sort_by_key(|table| (table.error.is_none(), table.health.unwrap_or(u8::MAX)));
        all
    }

    /// Newest first.
    pub(crate) fn running(&self) -> Vec<Run> {
        self.runs.lock().iter().rev().map(|live| live.now()).collect()
    }

    pub(crate) fn status(&self) -> Status {
        let catalogs = self.catalogs.lock();
        Status {
            rounds: catalogs.values().map(|own| own.rounds).min().unwrap_or(0),
            last_round_at: catalogs.values().map(|own| own.last_round_at).min().flatten(),
            errors: catalogs.values().flat_map(|own| own.errors.clone()).collect(),
        }
    }

    pub(crate) fn expect_catalog(&self, catalog: &Attached) {
        self.catalogs.lock().entry(catalog.name.clone()).or_default();
    }

    /// Forgets the tables that a catalog no longer lists, unless it could not list them all.
    pub(crate) fn end_round(&self, catalog: &Attached, listed: &[Arc<Watched>], errors: Vec<String>) {
        let names = BTreeSet::from_iter(listed.iter().map(|table| &table.name));
        self.tables.lock().retain(|name, table| {
            table.catalog.name != catalog.name
                || names.contains(name)
                || !errors.is_empty()
                || table.state.lock().is_running
        });
        listed.iter().for_each(|table| table.state.lock().end_round());
        let mut catalogs = self.catalogs.lock();
        let status = catalogs.entry(catalog.name.clone()).or_default();
        errors.iter().filter(|error| !status.errors.contains(error)).for_each(|error| log(error));
        *status = Status { rounds: status.rounds + 1, last_round_at: Some(Utc::now()), errors };
        self.changed.notify_one();
    }

    /// Claims the table whose turn it is, for its best work.
    pub(crate) fn claim_next(&self, interval: Duration) -> Option<Ready> {
        let ready = self.tables().into_iter().filter_map(|table| Some((table.clone(), table.state.lock().next()?)));
        let mut ready = Vec::from_iter(ready);
        while let Some(place) = queue::pick(&Vec::from_iter(ready.iter().map(|one| one.1.0)), interval) {
            let (watched, (_, due, table)) = ready.swap_remove(place);
            let mut state = watched.state.lock();
            if !std::mem::replace(&mut state.is_running, true) {
                state.tried.insert(due.work);
                state.waiting_since = None;
                return Some(Ready { watched: watched.clone(), due, table });
            }
        }
        None
    }
}
