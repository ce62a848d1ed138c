//! What Icefold keeps in a session, and what it takes from it.

pub(crate) mod audit;
pub(crate) mod beside;
pub(crate) mod cluster;
pub(crate) mod counters;
pub(crate) mod error;
pub(crate) mod listener;
mod resources;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use datafusion::prelude::{SessionConfig, SessionContext};
use icefold_commit::Committed;
use icefold_expr::Spelling;
use icefold_sql::{Dialect, DialectChoice};
use icefold_storage::Cache;
use icefold_table::Table;
use icefold_table::schema::UTC;
use parking_lot::Mutex;
pub use resources::DefaultMemoryLimit;
pub(crate) use resources::resources;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::audit::Audit;
use self::cluster::Cluster;
use self::error::Result;
use self::listener::{Listener, Report};

/// Icefold's part of a session, kept as an extension of its configuration.
#[derive(Default)]
pub(crate) struct Extension {
    /// The first one attached, which takes the names that the host has nothing for.
    pub(crate) default_catalog: Mutex<Option<String>>,
    pub(crate) listener: Mutex<Option<Arc<dyn Listener>>>,
    /// The session's zone as of the latest statement, for the parts of DataFusion that pass no session along.
    pub(crate) zone: Mutex<Option<Arc<str>>>,
    /// The catalog and namespace that the session began in. Its views stay visible after a USE.
    pub(crate) home: (String, String),
    /// Where OPTIMIZE and SELECT run, unless that is here.
    pub(crate) cluster: Mutex<Option<Arc<dyn Cluster>>>,
    pub(crate) tasks: TaskTracker,
    pub(crate) cache: Arc<OnceLock<Cache>>,
    /// As of the latest statement.
    pub(crate) table_functions: Mutex<Vec<String>>,
    /// Whether INSERT OVERWRITE replaces only the partitions that it writes to.
    pub(crate) overwrites_dynamically: AtomicBool,
    pub(crate) audit: Mutex<Audit>,
    pub(crate) dialect: Mutex<DialectChoice>,
    /// What the text of each view showed, by its name in lower case.
    pub(crate) views: Mutex<HashMap<String, Spelling>>,
    /// By name.
    pub(crate) prepared: Mutex<HashMap<String, Prepared>>,
    /// Whether its catalogs' storage is fenced in. DataFusion's own ways to reach files are then refused.
    pub(crate) is_fenced: bool,
}

/// A statement that PREPARE was given, and the types of its parameters if they were declared.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub(crate) statement: sqlparser::ast::Statement,
    pub(crate) types: Vec<sqlparser::ast::DataType>,
}

impl Extension {
    /// The session's extension, installed on first use.
    pub(crate) fn of(ctx: &SessionContext) -> Arc<Self> {
        let state = ctx.state_ref();
        let mut state = state.write();
        let extension = state.config().get_extension::<Self>().unwrap_or_else(|| {
            let catalog = &state.config().options().catalog;
            let extension = Arc::new(Self {
                home: (catalog.default_catalog.clone(), catalog.default_schema.clone()),
                ..Self::default()
            });
            extension.tasks.close();
            state.config_mut().set_extension(extension.clone());
            extension
        });
        *extension.zone.lock() = state.config().options().execution.time_zone.as_deref().map(Arc::from);
        *extension.table_functions.lock() = state.table_functions().keys().cloned().collect();
        extension
    }

    pub(crate) fn in_config(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect.lock().dialect()
    }

    pub(crate) fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        self.cluster.lock().clone()
    }

    pub(crate) fn audit(&self) -> Audit {
        self.audit.lock().clone()
    }

    pub(crate) fn zone(&self) -> Arc<str> {
        self.zone.lock().clone().unwrap_or_else(|| UTC.into())
    }

    pub(crate) fn tell(&self, message: impl FnOnce(&dyn Listener)) {
        let listener = self.listener.lock().clone();
        listener.inspect(|listener| message(listener.as_ref()));
    }

    pub(crate) fn notice(&self, message: &str) {
        self.tell(|listener| listener.notice(message));
    }

    pub(crate) fn committed(&self, table: &Table, committed: &Committed) {
        committed.note.iter().for_each(|note| self.notice(note));
        self.report(table, || Report::commit(table, committed));
    }

    /// Gives a report to the listener and, in the background, to the table's catalog.
    pub(crate) fn report(&self, table: &Table, make: impl FnOnce() -> Report) {
        if self.listener.lock().is_none() && !table.catalog().takes_reports() {
            return;
        }
        let (report, catalog, name) = (make(), table.catalog().clone(), table.name().clone());
        self.tell(|listener| listener.report(&report));
        if catalog.takes_reports() {
            self.tasks.spawn(async move { catalog.report(&name, report.as_json()).await });
        }
    }

    /// Runs work that writes files. Dropping the returned future only asks it to stop, so that it can finish a commit
    /// that is under way, or remove its files.
    pub(crate) async fn run_to_the_end<T, F>(&self, work: impl FnOnce(CancellationToken) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        self.tasks.spawn(work(cancel)).await?
    }
}

impl fmt::Debug for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Icefold")
    }
}
