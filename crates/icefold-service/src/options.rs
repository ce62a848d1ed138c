//! What the operator decides.

use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Window;

/// What the service does, and within which limits.
#[derive(Debug, Clone)]
pub struct Options {
    /// The names of the catalogs to watch.
    pub catalogs: Vec<String>,
    /// The folders that statements and runs may touch.
    pub locations: Vec<String>,
    /// Files that stay out of their reach wherever they are, as the history does.
    pub private_files: Vec<PathBuf>,
    /// The history's SQLite file.
    pub history: PathBuf,
    /// How often every table is looked at.
    pub interval: Duration,
    /// When automatic runs may start, if not always.
    pub window: Option<Window>,
    /// The most automatic runs at once.
    pub max_runs: usize,
    /// The most statements and runs of the console at once.
    pub max_queries: usize,
    /// How long a query may work. Statements that write have no limit.
    pub query_timeout: Duration,
    /// In bytes, for queries and runs together.
    pub memory_limit: usize,
    /// Whether nothing may change a table.
    pub is_read_only: bool,
    /// Whether only failures are logged.
    pub is_quiet: bool,
}

/// Where it listens, and whom it lets in.
pub struct Ports {
    /// The console's.
    pub http: Option<TcpListener>,
    /// The `HOST:PORT` that it was bound by.
    pub http_address: Option<String>,
    /// The PostgreSQL port.
    pub postgres: Option<TcpListener>,
    /// What every client must show.
    pub token: String,
    /// Set if both require TLS.
    pub tls: Option<TlsAcceptor>,
    /// Further names that the console is reached by.
    pub hosts: Vec<String>,
}
