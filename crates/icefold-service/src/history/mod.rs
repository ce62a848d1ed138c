//! The runs and queries that have ended, in SQLite.

mod functions;
mod records;
mod redact;
mod suggest;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Utc};
pub use functions::register_history_functions;
use icefold_base::{Error, Result, bail, error};
pub(crate) use records::{Filter, Query, Record, Run, State, to_batch};
pub(crate) use redact::Preamble;
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, SqliteConnection, SqlitePool};
pub(crate) use suggest::{Suggestion, suggest};
use tokio::sync::OnceCell;

use self::records::{Cut, Recall};
use crate::log::log;

/// Kept in `PRAGMA user_version`.
const VERSION: i64 = 1;
/// Of runs, and of queries.
const KEPT: i64 = 100_000;

const SCHEMA: &str = "
    CREATE TABLE runs (
        id TEXT NOT NULL, table_name TEXT NOT NULL, table_uuid TEXT NOT NULL, work TEXT NOT NULL,
        trigger TEXT NOT NULL, reason TEXT NOT NULL, state TEXT NOT NULL, started_at TEXT NOT NULL,
        elapsed_ms INTEGER NOT NULL, files_removed INTEGER NOT NULL, files_added INTEGER NOT NULL,
        bytes_rewritten INTEGER NOT NULL, snapshot_id INTEGER, note TEXT);
    CREATE INDEX runs_by_table ON runs (table_uuid, work);
    CREATE TABLE queries (
        id TEXT NOT NULL, source TEXT NOT NULL, sql TEXT NOT NULL, state TEXT NOT NULL, started_at TEXT NOT NULL,
        elapsed_ms INTEGER NOT NULL, rows INTEGER NOT NULL, files_read INTEGER NOT NULL,
        files_skipped INTEGER NOT NULL, error TEXT);
    CREATE TABLE filters (query_id TEXT NOT NULL, table_uuid TEXT NOT NULL, columns TEXT NOT NULL);
    CREATE INDEX filters_by_table ON filters (table_uuid);
    PRAGMA user_version = 1;";
/// A release that does not know these tables can share the file all the same, so it needs no new version.
const RECALLS: &str = "
    CREATE TABLE IF NOT EXISTS recalls (query_id TEXT NOT NULL, script TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS recalls_by_query ON recalls (query_id);
    CREATE TABLE IF NOT EXISTS cuts (query_id TEXT NOT NULL);";

#[derive(Debug)]
pub(crate) struct History {
    path: PathBuf,
    pool: OnceCell<SqlitePool>,
}

impl History {
    /// Touches nothing. Until the file is made, it reads as empty.
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: path.into(), pool: OnceCell::new() }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        error!(Storage, "cannot use the history {}: {cause}; --history chooses another file", self.path.display())
    }

    /// Opens the file for writing, and makes it if need be.
    pub(crate) async fn create(&self) -> Result<()> {
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder).map_err(|cause| self.failed(cause))?;
        }
        let open = || async {
            let options = SqliteConnectOptions::new().filename(&self.path).create_if_missing(true);
            let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Normal);
            let pool = SqlitePoolOptions::new().max_connections(2).connect_with(options).await?;
            let mut change = pool.begin_with("BEGIN IMMEDIATE").await?;
            let version = sqlx::query_scalar::<_, i64>("PRAGMA user_version").fetch_one(&mut *change).await?;
            if version == 0 {
                sqlx::raw_sql(SCHEMA).execute(&mut *change).await?;
            }
            if version <= VERSION {
                sqlx::raw_sql(RECALLS).execute(&mut *change).await?;
            }
            change.commit().await.map(|()| pool)
        };
        // SQLite does not wait for another process while it changes the journal mode.
        let mut opened = open().await;
        for _ in 0..10 {
            if opened.is_err() {
                tokio::time::sleep(Duration::from_millis(rand::random_range(20..200))).await;
                opened = open().await;
            }
        }
        self.pool.set(self.checked(opened).await?).map_err(|cause| self.failed(cause))
    }

    async fn checked(&self, opened: sqlx::Result<SqlitePool>) -> Result<SqlitePool> {
        let pool = opened.map_err(|cause| self.failed(cause))?;
        let version = sqlx::query_scalar::<_, i64>("PRAGMA user_version").fetch_one(&pool).await;
        match version.map_err(|cause| self.failed(cause))? {
            VERSION => Ok(pool),
            other => bail!(
                Unsupported,
                "the history {} has version {other}, and this Icefold reads version {VERSION}; \
                 use a newer Icefold, or another file with --history",
                self.path.display()
            ),
        }
    }

    pub(crate) async fn close(&self) {
        if let Some(pool) = self.pool.get() {
            pool.close().await;
        }
    }

    /// The one text column of a query's rows.
    async fn texts(&self, sql: String, values: &[Option<&str>]) -> Result<Vec<String>> {
        if !self.pool.initialized() && !self.path.exists() {
            return Ok(Vec::new());
        }
        let options = SqliteConnectOptions::new().filename(&self.path);
        let open =
            || async { self.checked(SqlitePoolOptions::new().max_connections(2).connect_with(options).await).await };
        let query = values.iter().fold(sqlx::query_scalar(AssertSqlSafe(sql)), |query, value| query.bind(*value));
        query.fetch_all(self.pool.get_or_try_init(open).await?).await.map_err(|cause| self.failed(cause))
    }

    async fn select<R: Record>(&self, condition: &str, values: &[Option<&str>], limit: usize) -> Result<Vec<R>> {
        let pairs = Vec::from_iter(R::columns().iter().map(|(name, _)| format!("'{name}', \"{name}\""))).join(", ");
        let sql = format!(
            "SELECT json_object({pairs}) FROM {} WHERE {condition} ORDER BY rowid DESC LIMIT {limit}",
            R::TABLE
        );
        let rows = self.texts(sql, values).await?;
        rows.iter().map(|row| serde_json::from_str(row).map_err(|cause| self.failed(cause))).collect()
    }

    /// Newest first, as are all that follow.
    pub(crate) async fn runs(&self, table_name: Option<&str>, limit: usize) -> Result<Vec<Run>> {
        self.select("table_name = coalesce(?, table_name)", &[table_name], limit).await
    }

    /// Those of one table, under whatever name it had.
    pub(crate) async fn runs_of(&self, table_uuid: &str, limit: usize) -> Result<Vec<Run>> {
        self.select("table_uuid = ?", &[Some(table_uuid)], limit).await
    }

    pub(crate) async fn queries(&self, limit: usize) -> Result<Vec<Query>> {
        self.select("true", &[], limit).await
    }

    /// Those that have the text `search`, each with what is stored apart.
    pub(crate) async fn queries_to_recall(&self, search: &str, limit: usize) -> Result<Vec<Query>> {
        let mut queries: Vec<Query> = self.select("instr(lower(sql), lower(?)) > 0", &[Some(search)], limit).await?;
        let ids = Value::from_iter(queries.iter().map(|query| query.id.as_str())).to_string();
        let among = "query_id IN (SELECT value FROM json_each(?))";
        let recalls: Vec<Recall> = self.select(among, &[Some(&ids)], limit).await?;
        let cuts: Vec<Cut> = self.select(among, &[Some(&ids)], limit).await?;
        let cuts = HashSet::<String>::from_iter(cuts.into_iter().map(|cut| cut.query_id));
        let mut scripts: HashMap<_, _> = recalls.into_iter().map(|recall| (recall.query_id, recall.script)).collect();
        for query in &mut queries {
            (query.recall, query.truncated) = (scripts.remove(&query.id), cuts.contains(&query.id));
        }
        Ok(queries)
    }

    pub(crate) async fn filters(&self, table_uuid: &str, limit: usize) -> Result<Vec<Filter>> {
        self.select("table_uuid = ?", &[Some(table_uuid)], limit).await
    }

    /// When this work was last done on a table, by any instance that shares the file.
    pub(crate) async fn last_done(&self, table_uuid: &str, work: &str) -> Result<Option<DateTime<Utc>>> {
        let condition = "table_uuid = ? AND work = ? AND state = 'succeeded'";
        let runs: Vec<Run> = self.select(condition, &[Some(table_uuid), Some(work)], 1).await?;
        Ok(runs.first().and_then(|run| run.started_at.parse().ok()))
    }

    pub(crate) async fn add_run(&self, run: &Run) {
        let Some(pool) = self.pool.get() else { return };
        self.report(async { insert(&mut *pool.acquire().await?, run).await }.await);
    }

    pub(crate) async fn add_query(&self, mut query: Query, filters: Vec<Filter>) {
        let Some(pool) = self.pool.get() else { return };
        redact::mask(&mut query);
        let write = async {
            let mut change = pool.begin_with("BEGIN IMMEDIATE").await?;
            insert(&mut change, &query).await?;
            if let Some(script) = query.recall.clone() {
                insert(&mut change, &Recall { query_id: query.id.clone(), script }).await?;
            }
            if query.truncated {
                insert(&mut change, &Cut { query_id: query.id.clone() }).await?;
            }
            for filter in filters {
                insert(&mut change, &Filter { query_id: query.id.clone(), ..filter }).await?;
            }
            change.commit().await
        };
        self.report(write.await);
    }

    /// The work itself is done, so a row that cannot be written fails nothing.
    fn report(&self, written: sqlx::Result<()>) {
        if let Err(cause) = written {
            log(&self.failed(cause).to_string());
        }
    }
}

/// Adds a row, and drops the oldest beyond those that are kept.
async fn insert<R: Record>(connection: &mut SqliteConnection, record: &R) -> sqlx::Result<()> {
    let (columns, table) = (R::columns(), R::TABLE);
    let values = serde_json::to_value(record).map_err(|cause| sqlx::Error::Encode(cause.into()))?;
    let sql = format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns.len()].join(", "));
    let query = columns.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, (name, _)| match &values[name] {
        Value::Number(number) => query.bind(number.as_i64()),
        other => query.bind(other.as_str()),
    });
    let newest = query.execute(&mut *connection).await?.last_insert_rowid();
    let prune = sqlx::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE rowid <= ?"))).bind(newest - KEPT);
    prune.execute(connection).await.map(drop)
}
