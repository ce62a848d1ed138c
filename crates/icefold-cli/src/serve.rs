//! `icefold serve`.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use icefold_service::{Options, Ports, Window};

use crate::catalogs::Catalogs;
use crate::console::Console;
use crate::failure::Failure;
use crate::flags::{Flags, address, duration};
use crate::output::Printer;
use crate::ports::Tls;
use crate::{session, signals};

#[derive(Debug, Args)]
pub struct Serve {
    /// Where the console listens [default, unless only --pg is given: 127.0.0.1:8420]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    http: Option<String>,
    /// Where the PostgreSQL port listens [default, unless only --http is given: 127.0.0.1:5433]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pg: Option<String>,
    /// How often it looks at every table
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    interval: Duration,
    /// Does what is due and stops, without listening
    #[arg(long, conflicts_with = "read_only")]
    once: bool,
    /// Shows what is due and why, and stops
    #[arg(long)]
    dry_run: bool,
    /// Changes no table: there is no auto-optimizer, and statements that write are refused
    #[arg(long)]
    read_only: bool,
    /// The most automatic runs at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=256))]
    max_runs: u16,
    /// The most statements at once, over both ports
    #[arg(long, value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=1024))]
    max_queries: u16,
    /// How long a query may work; statements that write have no limit
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    query_timeout: Duration,
    /// When automatic runs may start, such as 22:00-06:00 (UTC) or '22:00-06:00 Europe/Paris'
    #[arg(long, value_name = "SPAN")]
    window: Option<Window>,
    #[command(flatten)]
    tls: Tls,
    /// A further name that the console is reached by; repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A folder or URL outside the warehouses that statements and runs may use; repeatable
    #[arg(long, value_name = "LOCATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    allow_location: Vec<String>,
}

pub async fn run(flags: &Flags, serve: &Serve) -> Result<(), Failure> {
    let (stop, console) = (signals::first()?, Arc::new(Console::new(true)));
    let catalogs = Catalogs::find(flags, flags.warehouse.as_deref(), console.as_ref())?;
    if serve.once || serve.dry_run {
        catalogs.check_warehouse_exists()?;
    }
    let secrets = [serve.tls.tls_key.clone(), flags.secret_file.clone()].into_iter().flatten();
    let options = Options {
        catalogs: catalogs.names(),
        locations: [catalogs.warehouses(), serve.allow_location.clone()].concat(),
        private_files: catalogs.sqlite_files().into_iter().chain(secrets).collect(),
        history: catalogs.history(flags),
        interval: serve.interval,
        window: serve.window.clone(),
        max_runs: serve.max_runs.into(),
        max_queries: serve.max_queries.into(),
        query_timeout: serve.query_timeout,
        memory_limit: session::memory_limit(flags),
        is_read_only: serve.read_only,
        is_quiet: flags.quiet,
    };
    let ctx = session::with_catalogs(flags, catalogs, console).await?;
    if !serve.once && !serve.dry_run {
        return Ok(icefold_service::serve(ctx, options, serve.ports(flags.insecure).await?, stop).await?);
    }
    let round = icefold_service::once(ctx, options, serve.dry_run, stop).await?;
    let mut printer = Printer::new(flags.format, round.rows.schema());
    printer.push(round.rows)?;
    printer.finish()?;
    match round.failures {
        0 => Ok(()),
        count => Err(Failure::new(format!("{count} of the tables and catalogs failed; the lines above say why"))),
    }
}

impl Serve {
    async fn ports(&self, is_insecure: bool) -> Result<Ports, Failure> {
        let token = match std::env::var_os("ICEFOLD_TOKEN").map(|token| token.to_string_lossy().trim().to_owned()) {
            Some(token) if token.is_empty() || !token.chars().all(|c| c == ' ' || c.is_ascii_graphic()) => {
                return Err(Failure::new(
                    "ICEFOLD_TOKEN must be printable ASCII, and not empty; unset it to have one made",
                ));
            }
            token => token,
        };
        let (http, postgres) = match (self.http.as_deref(), self.pg.as_deref()) {
            (None, None) => (Some("127.0.0.1:8420"), Some("127.0.0.1:5433")),
            given => given,
        };
        let tls = self.tls.config()?.map(|config| Arc::new(config).into());
        let bind = async |address: Option<&str>, flag| match address {
            Some(address) => self.tls.bind(address, flag, is_insecure).await.map(Some),
            None => Ok(None),
        };
        let (http_address, hosts) = (http.map(String::from), self.allow_host.clone());
        Ok(Ports {
            http: bind(http, "--http").await?,
            postgres: bind(postgres, "--pg").await?,
            http_address,
            token,
            tls,
            hosts,
        })
    }
}
