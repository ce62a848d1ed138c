//! Reaches SQLite catalogs through the SQLite of the program that Icefold is loaded into.
//!
//! SQLite's file locks belong to the process, so two copies of the library in one process do not keep each other out,
//! and their commits overwrite each other. Python has a copy, which PyIceberg uses.

use std::path::PathBuf;
use std::sync::OnceLock;

/// One statement, which commits by itself.
#[derive(Debug)]
pub struct SqliteStatement {
    /// The database.
    pub file: PathBuf,
    /// How to open it: `ro`, `rw` or `rwc`, as in SQLite's URIs.
    pub mode: &'static str,
    /// Its parameters are `$1`, `$2` and so on.
    pub sql: &'static str,
    /// Theirs.
    pub values: Vec<String>,
}

/// What a statement gave.
#[derive(Debug, Default)]
pub struct SqliteAnswer {
    /// The names of the columns.
    pub columns: Vec<String>,
    /// Every value is text or null.
    pub rows: Vec<Vec<Option<String>>>,
    /// How many rows it changed.
    pub changed: u64,
}

/// SQLite's result code, if that is known, and its message.
pub type SqliteFailure = (Option<i32>, String);

/// Runs a statement. It may block, and should wait for a lock for 30 s.
pub type HostsSqlite = fn(&SqliteStatement) -> Result<SqliteAnswer, SqliteFailure>;

static LIBRARY: OnceLock<HostsSqlite> = OnceLock::new();

/// Has every SQLite catalog that is opened from now on use `library`. Only the first call counts.
pub fn use_hosts_sqlite(library: HostsSqlite) {
    LIBRARY.get_or_init(|| library);
}

pub(super) fn library() -> Option<HostsSqlite> {
    LIBRARY.get().copied()
}

impl SqliteAnswer {
    /// One column, leaving out the rows of views.
    pub(super) fn texts(self, column: &str) -> Vec<String> {
        let place = |name: &str| self.columns.iter().position(|own| own == name);
        let (wanted, kind) = (place(column), place("iceberg_type"));
        let tables = self.rows.iter().filter(|row| kind.and_then(|at| row.get(at)?.as_deref()) != Some("VIEW"));
        tables.filter_map(|row| row.get(wanted?)?.clone()).collect()
    }
}
