//! The databases that a SQL catalog can be in, behind the few things that it asks of them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use icefold_base::config::Config;
use icefold_base::{Error, ErrorKind, Result, bail, error};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{Connection, PgConnection, PgPool, Row, SqlitePool};
use tokio::sync::OnceCell;

use super::hosts_sqlite::{self, HostsSqlite, SqliteAnswer, SqliteStatement};
use super::postgres_options;

const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Database {
    server: Server,
    /// Whether the catalog's own tables are made if they are missing.
    creates_tables: bool,
    is_read_only: bool,
}

enum Server {
    /// The file is made at the first write.
    Sqlite(PathBuf, OnceCell<SqlitePool>),
    /// The same through the host's library, and whether the catalog's own tables have been made.
    HostsSqlite(PathBuf, HostsSqlite, OnceCell<()>),
    Postgres(Box<PgConnectOptions>, OnceCell<PgPool>),
}

/// Why a change was not seen to land.
pub(super) enum Failed {
    /// It did not, and may if tried again.
    Busy(Error),
    /// It did not.
    Refused(Error),
    /// It may have.
    Unknown(Error),
}

impl From<Failed> for Error {
    fn from((Failed::Busy(error) | Failed::Refused(error) | Failed::Unknown(error)): Failed) -> Self {
        error
    }
}

macro_rules! bound {
    ($sql:expr, $values:expr) => {
        $values.iter().fold(sqlx::query($sql), |query, value| query.bind(value.to_string()))
    };
}

/// One column of some rows, leaving out views. The first version of the layout has no column for the type.
macro_rules! texts {
    ($rows:expr, $column:expr) => {
        $rows
            .iter()
            .filter(|row| !matches!(row.try_get("iceberg_type"), Ok(Some("VIEW"))))
            .filter_map(|row| row.try_get::<Option<String>, _>($column).transpose())
            .collect::<Result<Vec<_>, _>>()
    };
}

impl Database {
    fn new(server: Server, config: &Config) -> Result<Self> {
        let creates_tables = config.flag(&["init_catalog_tables", "jdbc.init-catalog-tables"])?.unwrap_or(true);
        Ok(Self { server, creates_tables, is_read_only: false })
    }

    pub(super) fn postgres(uri: &str, config: &Config) -> Result<Self> {
        Self::new(Server::Postgres(Box::new(postgres_options::parse(uri, config)?), OnceCell::new()), config)
    }

    pub(super) fn sqlite_at(file: PathBuf, config: &Config) -> Result<Self> {
        let server = match hosts_sqlite::library() {
            Some(library) => Server::HostsSqlite(file, library, OnceCell::new()),
            None => Server::Sqlite(file, OnceCell::new()),
        };
        let mut database = Self::new(server, config)?;
        let query = config.get(&["uri"]).and_then(|uri| uri.split_once('?')).unwrap_or_default().1;
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*key, &*value) {
                ("mode", "ro") | ("immutable" | "open_mode", "1") => {
                    (database.is_read_only, database.creates_tables) = (true, false)
                }
                ("mode", "rw") => database.creates_tables = false,
                ("mode", "memory") | ("key" | "password", _) => {
                    bail!(Unsupported, "the parameter {key} in its uri is not supported; use a plain SQLite file")
                }
                _ => {}
            }
        }
        Ok(database)
    }

    async fn make_folder_of(&self, file: &Path) -> Result<()> {
        let Some(folder) = file.parent().filter(|_| self.creates_tables) else { return Ok(()) };
        let made = tokio::fs::create_dir_all(folder).await;
        made.map_err(|cause| error!(Storage, "cannot make the folder {}: {cause}", folder.display()))
    }

    /// Runs `sql` in the host's SQLite, after making the catalog's own tables if that is still to do.
    async fn in_host(
        &self,
        (file, library, has_tables): (&Path, HostsSqlite, &OnceCell<()>),
        sql: &'static str,
        values: &[&str],
    ) -> Result<SqliteAnswer, Failed> {
        let mode = if self.is_read_only {
            "ro"
        } else if self.creates_tables {
            "rwc"
        } else {
            "rw"
        };
        let run = |sql, values: Vec<String>| async move {
            let statement = SqliteStatement { file: file.into(), mode, sql, values };
            let outcome = tokio::task::spawn_blocking(move || library(&statement)).await;
            outcome
                .unwrap_or_else(|cause| Err((None, cause.to_string())))
                .map_err(|(code, cause)| of_sqlite(code)(error!(Catalog, "cannot use the catalog {self:?}: {cause}")))
        };
        let make_tables = || async {
            self.make_folder_of(file).await?;
            for sql in CREATE_TABLES.split_terminator(';').filter(|_| self.creates_tables) {
                run(sql, Vec::new()).await?;
            }
            Ok(())
        };
        has_tables.get_or_try_init(make_tables).await.map_err(Failed::Refused)?;
        run(sql, values.iter().map(ToString::to_string).collect()).await
    }

    /// The file of a SQLite catalog, if it is still to be made.
    fn missing_file(&self) -> Option<&Path> {
        let (file, is_open) = match &self.server {
            Server::Sqlite(file, pool) => (file, pool.initialized()),
            Server::HostsSqlite(file, _, has_tables) => (file, has_tables.initialized()),
            Server::Postgres(..) => return None,
        };
        (self.creates_tables && !is_open && !file.exists()).then_some(file)
    }

    async fn sqlite<'a>(&self, file: &Path, pool: &'a OnceCell<SqlitePool>) -> Result<&'a SqlitePool> {
        let connect = || async {
            self.make_folder_of(file).await?;
            let options = SqliteConnectOptions::new().filename(file).create_if_missing(self.creates_tables);
            let options = options.read_only(self.is_read_only);
            let pool = SqlitePoolOptions::new().max_connections(2).test_before_acquire(false);
            let pool =
                pool.connect_with(options.busy_timeout(Duration::from_secs(30))).await.map_err(|e| self.failed(e))?;
            if self.creates_tables {
                sqlx::raw_sql(CREATE_TABLES).execute(&pool).await.map_err(|cause| self.failed(cause))?;
            }
            Ok(pool)
        };
        pool.get_or_try_init(connect).await
    }

    async fn server<'a>(&self, options: &PgConnectOptions, pool: &'a OnceCell<PgPool>) -> Result<&'a PgPool> {
        let connect = || async {
            // A pool would keep trying, and then report only that it timed out.
            let first = within(CONNECT_TIMEOUT, PgConnection::connect_with(options)).await;
            let mut first = first.map_err(|cause| self.failed(cause))?;
            let missing = "SELECT 1 WHERE to_regclass('iceberg_tables') IS NULL OR to_regclass('iceberg_namespace_properties') IS NULL";
            let is_missing = within(STATEMENT_TIMEOUT, sqlx::query(missing).fetch_optional(&mut first)).await;
            // Asking first, since even IF NOT EXISTS needs the right to create tables.
            if is_missing.map_err(|cause| self.failed(cause))?.is_some() && self.creates_tables {
                sqlx::raw_sql(CREATE_TABLES).execute(&mut first).await.map_err(|cause| self.failed(cause))?;
            }
            first.close().await.ok();
            Ok(PgPoolOptions::new()
                .max_connections(4)
                .acquire_timeout(2 * CONNECT_TIMEOUT)
                .connect_lazy_with(options.clone()))
        };
        pool.get_or_try_init(connect).await
    }

    /// One column of the rows that `sql` selects. Reading never makes a file.
    pub(super) async fn select(&self, sql: &'static str, values: &[&str], column: &str) -> Result<Vec<String>> {
        let texts = match &self.server {
            _ if let Some(file) = self.missing_file() => {
                if let Some(other) = file.ancestors().skip(1).find(|path| path.is_file()) {
                    bail!(Catalog, "cannot use the catalog {}: {} is not a folder", file.display(), other.display());
                }
                Ok(Vec::new())
            }
            Server::HostsSqlite(file, library, has_tables) => {
                Ok(self.in_host((file, *library, has_tables), sql, values).await?.texts(column))
            }
            Server::Sqlite(file, pool) => bound!(sql, values)
                .fetch_all(self.sqlite(file, pool).await?)
                .await
                .and_then(|rows| texts!(rows, column)),
            Server::Postgres(options, pool) => {
                // Unprepared, since another client may add a column.
                let query = bound!(sql, values).persistent(false).fetch_all(self.server(options, pool).await?);
                within(STATEMENT_TIMEOUT, query).await.and_then(|rows| texts!(rows, column))
            }
        };
        texts.map_err(|cause| self.failed(cause))
    }

    /// Whether `sql` changed a row.
    pub(super) async fn change(&self, sql: &'static str, values: &[&str]) -> Result<bool, Failed> {
        let changed = match &self.server {
            Server::HostsSqlite(file, library, has_tables) => {
                Ok(self.in_host((file, *library, has_tables), sql, values).await?.changed)
            }
            Server::Sqlite(file, pool) => {
                let pool = self.sqlite(file, pool).await.map_err(Failed::Refused)?;
                bound!(sql, values).execute(pool).await.map(|done| done.rows_affected())
            }
            Server::Postgres(options, pool) => {
                let pool = self.server(options, pool).await.map_err(Failed::Refused)?;
                let mut connection = pool.acquire().await.map_err(|cause| Failed::Refused(self.failed(cause)))?;
                let query = bound!(sql, values).persistent(false).execute(&mut *connection);
                within(STATEMENT_TIMEOUT, query).await.map(|done| done.rows_affected())
            }
        };
        changed.map(|rows| rows > 0).map_err(|cause| {
            let code = cause.as_database_error().and_then(|cause| cause.code()).unwrap_or_default().into_owned();
            let failure = match &self.server {
                Server::Sqlite(..) => of_sqlite(code.parse().ok()),
                _ if ["40001", "40P01"].contains(&code.as_str()) => Failed::Busy,
                // Bad data, a constraint, a read-only server or a missing right. Any other may come after the commit.
                _ if ["22", "23", "25", "42"].iter().any(|class| code.starts_with(class)) => Failed::Refused,
                _ => Failed::Unknown,
            };
            failure(self.failed(cause))
        })
    }

    pub(super) async fn has_type_column(&self) -> Result<bool> {
        const IN_SQLITE: &str = "SELECT name FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'";
        let sql = match &self.server {
            Server::HostsSqlite(file, library, has_tables) => {
                return Ok(!self.in_host((file, *library, has_tables), IN_SQLITE, &[]).await?.rows.is_empty());
            }
            Server::Sqlite(file, pool) => self.sqlite(file, pool).await.map(|_| IN_SQLITE)?,
            Server::Postgres(..) => {
                "SELECT attname::text AS name FROM pg_attribute WHERE attrelid = to_regclass('iceberg_tables') AND attname = 'iceberg_type'"
            }
        };
        Ok(!self.select(sql, &[], "name").await?.is_empty())
    }

    fn failed(&self, cause: sqlx::Error) -> Error {
        let answer = cause.as_database_error();
        let is_denied = matches!(self.server, Server::Postgres(..))
            && answer.and_then(|a| a.code()).is_some_and(|code| code.starts_with("28"));
        let cause = answer.map_or_else(|| icefold_storage::http::root_cause(&cause), |answer| answer.message().into());
        Error::new(
            if is_denied { ErrorKind::Denied } else { ErrorKind::Catalog },
            format!("cannot use the catalog {self:?}: {cause}"),
        )
    }
}

/// What SQLite's result code says of a change.
fn of_sqlite(code: Option<i32>) -> fn(Error) -> Failed {
    // These are SQLITE_BUSY and SQLITE_IOERR.
    match code.map(|extended| extended & 0xFF) {
        Some(5) => Failed::Busy,
        Some(10) | None => Failed::Unknown,
        _ => Failed::Refused,
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(std::io::Error::other("it does not answer").into()))
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.server {
            Server::Sqlite(file, _) | Server::HostsSqlite(file, ..) => write!(f, "{}", file.display()),
            Server::Postgres(options, _) => {
                write!(
                    f,
                    "postgresql://{}:{}/{}",
                    options.get_host(),
                    options.get_port(),
                    options.get_database().unwrap_or_default()
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_taken_for_an_address() {
        for login in ["me:12/abc", "me:/x?y#z", "me:a%40b", "me:a@b"] {
            let database =
                Database::postgres(&format!("postgresql+psycopg2://{login}@db:5433/lake"), &Config::default());
            assert_eq!(format!("{:?}", database.unwrap()), "postgresql://db:5433/lake");
        }
    }
}
