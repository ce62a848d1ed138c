//! What is known of one table, and how that is kept up to date.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures::FutureExt;
use icefold::TableName;
use icefold::hosting::Attached;
use icefold::hosting::health::{self, Assessment, Due, Figures, Outdated, Policy, Work};
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::workload::WORKLOAD;
use parking_lot::Mutex;
use serde::Serialize;

use super::queue::{self, Waiting};
use crate::history::{History, Suggestion, suggest};
use crate::log::{format_time, log, sql_name};

/// A table that asks for no care has its manifests read for at most this fraction of the time.
const ONLOOKER_SHARE: u32 = 100;

pub(crate) struct Watched {
    /// As in SQL, with its catalog.
    pub(crate) name: String,
    pub(crate) catalog: Attached,
    pub(super) id: TableName,
    /// So that an older version never replaces a newer one.
    checking: tokio::sync::Mutex<()>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    table: Option<Table>,
    /// With the metadata file that it is of.
    assessed: Option<(Option<String>, Assessment)>,
    assess_after: Option<Instant>,
    /// It takes a sample to tell, so this is worked out once for each version of the workload, and after each clustering.
    pub(crate) outdated: Option<Arc<Outdated>>,
    suggested: Option<Suggested>,
    clean_up: Vec<Due>,
    /// An expiry that the server will not do now, since the table does not ask for it or has had one lately.
    advice: Option<Due>,
    /// It stays hidden until the next round forgets it.
    pub(crate) is_dropped: bool,
    /// What has had its turn.
    pub(crate) tried: BTreeSet<Work>,
    /// What was done to this version and changed nothing.
    pub(crate) fruitless: BTreeSet<Work>,
    pub(crate) waiting_since: Option<Instant>,
    pub(crate) is_running: bool,
    pub(crate) setback: Option<Setback>,
}

/// A suggestion, with the version that it was made for and when.
struct Suggested(Option<Suggestion>, Table, Instant);

pub(crate) struct Setback {
    message: String,
    failures: u32,
    retry_at: DateTime<Utc>,
    cause: Cause,
    properties: Option<HashMap<String, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Loading,
    Assessing,
    Running,
    /// Somebody stopped its run, which is no failure, and yet must not start again at once.
    Cancelled,
}

/// A table as the API and the metrics show it.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) name: String,
    catalog: String,
    namespace: String,
    table: String,
    pub(crate) auto_optimize: bool,
    running: bool,
    pub(crate) error: Option<String>,
    retry_at: Option<String>,
    pub(crate) due: Vec<Shown>,
    advice: Vec<Shown>,
    pub(crate) health: Option<u8>,
    pub(crate) figures: Option<Figures>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Shown {
    #[serde(flatten)]
    pub(crate) due: Due,
    statement: String,
}

/// What a look at a table needs of the server.
pub(crate) struct Shared<'a> {
    pub(crate) history: &'a History,
    pub(crate) resources: &'a Resources,
    /// Between two looks.
    pub(crate) interval: Duration,
    pub(crate) has_ports: bool,
}

impl Cause {
    fn is_of_a_run(self) -> bool {
        matches!(self, Self::Running | Self::Cancelled)
    }
}

impl State {
    fn asks_for_care(&self) -> bool {
        self.table.as_ref().is_some_and(|table| health::is_asked_for(table.properties()))
    }

    fn backs_off(&self) -> Option<Cause> {
        self.setback.as_ref().filter(|setback| Utc::now() < setback.retry_at).map(|setback| setback.cause)
    }

    /// Best first.
    fn due(&self) -> Vec<Due> {
        let all = self.assessed.iter().flat_map(|assessed| &assessed.1.due).chain(&self.clean_up);
        let mut due = Vec::from_iter(all.filter(|due| !self.fruitless.contains(&due.work)).cloned());
        due.sort_by(|a, b| b.gain_per_byte.total_cmp(&a.gain_per_byte));
        due
    }

    /// Work gets a second turn only when all has had a first, or a busy table would never be cleaned up.
    pub(crate) fn end_round(&mut self) {
        if self.due().iter().all(|due| self.tried.contains(&due.work)) {
            self.tried.clear();
        }
    }

    /// The table's best work, if it may start now. Nothing starts on the strength of a version that is known to be old.
    pub(crate) fn next(&mut self) -> Option<(Waiting, Due, Table)> {
        let is_assessed = self.setback.as_ref().is_none_or(|setback| setback.cause.is_of_a_run());
        let is_free = self.asks_for_care() && !self.is_running && is_assessed && self.backs_off().is_none();
        let next = is_free.then(|| self.due().into_iter().find(|due| !self.tried.contains(&due.work))).flatten();
        let Some(due) = next else {
            self.waiting_since = None;
            return None;
        };
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        Some((Waiting { gain_per_byte: due.gain_per_byte, waited }, due, self.table.clone()?))
    }
}

impl Watched {
    pub(crate) fn new(catalog: &Attached, id: &TableName) -> Self {
        let (name, checking, state) = (sql_name(&catalog.name, id), Default::default(), Mutex::default());
        Self { name, catalog: catalog.clone(), id: id.clone(), checking, state }
    }

    pub(crate) fn summary(&self) -> Summary {
        let state = self.state.lock();
        let (assessment, setback) = (state.assessed.as_ref().map(|assessed| &assessed.1), state.setback.as_ref());
        let shown = |due: Due| Shown { statement: due.statement(&self.name), due };
        Summary {
            name: self.name.clone(),
            catalog: self.catalog.name.clone(),
            namespace: self.id.namespace.clone(),
            table: self.id.name.clone(),
            auto_optimize: state.asks_for_care(),
            running: state.is_running,
            error: setback.filter(|setback| setback.cause != Cause::Cancelled).map(|setback| setback.message.clone()),
            retry_at: setback.map(|setback| format_time(setback.retry_at)),
            due: state.due().into_iter().map(shown).collect(),
            advice: state.advice.clone().into_iter().map(shown).collect(),
            health: assessment.map(|assessment| assessment.health),
            figures: assessment.map(|assessment| assessment.figures.clone()),
        }
    }

    pub(crate) fn fail(&self, cause: Cause, message: &str, interval: Duration) {
        let mut state = self.state.lock();
        // Somebody who looks at a table while it waits must not make it wait longer.
        if state.backs_off() == Some(cause) {
            return;
        }
        let failures = state.setback.as_ref().map_or(1, |setback| setback.failures.saturating_add(1));
        let retry_at = Utc::now() + queue::back_off(interval, failures);
        let properties = state.table.as_ref().map(|table| table.metadata().properties().clone());
        // A run reports itself.
        if !cause.is_of_a_run() && state.setback.as_ref().is_none_or(|setback| setback.message != message) {
            log(&format!("{} failed: {message}", self.name));
        }
        state.setback = Some(Setback { message: message.into(), failures, retry_at, cause, properties });
    }

    /// Asks the catalog for the table's version, and reads its manifests if that has changed. With `is_wanted`
    /// somebody is looking, and nothing is put off.
    pub(crate) async fn check(&self, shared: &Shared<'_>, is_wanted: bool) {
        if AssertUnwindSafe(self.look(shared, is_wanted)).catch_unwind().await.is_err() {
            self.fail(Cause::Loading, "internal error", shared.interval);
        }
    }

    async fn look(&self, shared: &Shared<'_>, is_wanted: bool) {
        let (_checking, interval) = (self.checking.lock().await, shared.interval);
        let known = {
            let state = self.state.lock();
            if state.backs_off() == Some(Cause::Loading) && !is_wanted {
                return;
            }
            state.table.clone()
        };
        let Attached { catalog, storage, .. } = &self.catalog;
        let table = match Table::load_unless_current(catalog, storage, &self.id, known.as_ref()).await {
            Ok(Some(table)) => table,
            Ok(None) => {
                let mut state = self.state.lock();
                *state = State { is_running: state.is_running, is_dropped: true, ..State::default() };
                return;
            }
            Err(error) => return self.fail(Cause::Loading, &error.to_string(), interval),
        };
        if self.takes(&table, shared.has_ports, is_wanted) {
            match self.assess(shared, &table).await {
                Ok(()) => {
                    let mut state = self.state.lock();
                    // Somebody else may have done the work that failed here.
                    let is_at_rest = state.due().is_empty();
                    state.setback.take_if(|setback| !setback.cause.is_of_a_run() || is_at_rest);
                }
                Err(error) => self.fail(Cause::Assessing, &error.to_string(), interval),
            }
        }
    }

    /// Notes the table's version, and says whether to assess it now.
    fn takes(&self, table: &Table, is_shown: bool, is_wanted: bool) -> bool {
        let mut state = self.state.lock();
        let properties = Some(table.metadata().properties());
        // Nothing that is known of a table holds for a new one of its name.
        if state.is_dropped || state.table.as_ref().is_some_and(|own| own.metadata().uuid() != table.metadata().uuid())
        {
            *state = State { is_running: state.is_running, ..State::default() };
        }
        state.setback.take_if(|setback| setback.cause == Cause::Loading || setback.properties.as_ref() != properties);
        let before = state.table.replace(table.clone());
        if before.as_ref().is_none_or(|before| before.metadata_location() != table.metadata_location()) {
            state.fruitless.clear();
        }
        if before.is_none_or(|before| Some(before.metadata().properties()) != properties) {
            (state.assessed, state.assess_after, state.clean_up, state.advice) = Default::default();
        }
        let is_time =
            state.asks_for_care() || (is_shown && state.assess_after.is_none_or(|time| time <= Instant::now()));
        is_wanted || (is_time && state.backs_off() != Some(Cause::Assessing))
    }

    /// The keys that the console proposes. By a workload that takes a sample, and so is not done for every look.
    pub(crate) async fn suggestion(&self, shared: &Shared<'_>, table: &Table) -> Result<Option<Suggestion>> {
        const KEPT_FOR: Duration = Duration::from_secs(300);
        if Layout::is_auto(table)? {
            return Ok(None);
        }
        if let Some(Suggested(known, of, made)) = &self.state.lock().suggested
            && table.properties().get(WORKLOAD).is_some()
            && of.metadata().properties() == table.metadata().properties()
            && (of.metadata_location() == table.metadata_location() || made.elapsed() < KEPT_FOR)
        {
            return Ok(known.clone());
        }
        let found = suggest(shared.history, table, &self.name, shared.resources).await?;
        self.state.lock().suggested = Some(Suggested(found.clone(), table.clone(), Instant::now()));
        Ok(found)
    }

    async fn assess(&self, shared: &Shared<'_>, table: &Table) -> Result<()> {
        let (policy, version) = (Policy::of(table.properties())?, table.metadata_location().map(String::from));
        let (mut clean_up, mut expiry) = (Vec::new(), health::past_retention(table)?);
        for (work, every) in [(Work::Expire, policy.expire_every), (Work::Orphans, policy.remove_orphans_every)] {
            let Some(every) = every else { continue };
            let last = shared.history.last_done(&table.metadata().uuid().to_string(), work.name()).await?;
            let reason = match last {
                Some(last) if Utc::now() - last < every => continue,
                Some(last) => format!("orphans were last looked for at {}", format_time(last)),
                None => "orphans have never been looked for".into(),
            };
            clean_up.extend(if work == Work::Expire { expiry.take() } else { Some(Due::new(work, reason, 0, 0.0)) });
        }
        if self.state.lock().assessed.as_ref().is_none_or(|assessed| assessed.0 != version) {
            let (started, known) = (Instant::now(), self.state.lock().outdated.clone());
            let assessment = health::assess(table, known, shared.resources).await?;
            let mut state = self.state.lock();
            state.outdated = Some(assessment.outdated.clone());
            state.assessed = Some((version, assessment));
            state.assess_after = Some(started + started.elapsed() * ONLOOKER_SHARE);
        }
        let mut state = self.state.lock();
        (state.clean_up, state.advice) = (clean_up, expiry);
        Ok(())
    }
}
