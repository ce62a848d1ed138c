//! The flags of `icefold serve`.

use std::time::Duration;

use clap::Args;

use super::{Tls, address, duration};

#[derive(Debug, Args)]
pub struct Serve {
    /// Where the console listens [default, unless only --pg is given: 127.0.0.1:8420]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub http: Option<String>,
    /// Where the PostgreSQL port listens [default, unless only --http is given: 127.0.0.1:5433]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub pg: Option<String>,
    /// How often it looks at every table
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    pub interval: Duration,
    /// Does what is due and stops, without listening
    #[arg(long, conflicts_with = "read_only")]
    pub once: bool,
    /// Shows what is due and why, and stops
    #[arg(long)]
    pub dry_run: bool,
    /// Changes no table: there is no auto-optimizer, and statements that write are refused
    #[arg(long)]
    pub read_only: bool,
    /// The most automatic runs at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub max_runs: u16,
    /// The most statements at once, over both ports
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub max_queries: u16,
    /// How long a query may work; statements that write have no limit
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    pub query_timeout: Duration,
    /// When automatic runs may start, such as 22:00-06:00 (UTC) or '22:00-06:00 Europe/Paris'
    #[cfg(feature = "server")]
    #[arg(long, value_name = "SPAN")]
    pub window: Option<icefold_service::Window>,
    #[command(flatten)]
    pub tls: Tls,
    /// A further name that the console is reached by; repeatable
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// A folder or URL outside the warehouses that statements and runs may use; repeatable
    #[arg(long, value_name = "LOCATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub allow_location: Vec<String>,
}
