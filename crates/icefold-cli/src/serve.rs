//! `icefold serve`.

use std::sync::Arc;

use icefold_service::{Options, Ports};

use crate::catalogs::Catalogs;
use crate::failure::Failure;
use crate::flags::{Flags, Serve};
use crate::output::Printer;
use crate::progress::Console;
use crate::stderr::say;
use crate::{session, signals};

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
        memory_limit: flags.memory_limit(),
        is_read_only: serve.read_only,
        is_quiet: flags.quiet,
    };
    let ctx = session::with_catalogs(flags, catalogs, console).await?;
    if !serve.once && !serve.dry_run {
        let given = given_token()?;
        let token = given.clone().unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let ports = serve.ports(flags.insecure, token).await?;
        let mut lines = Vec::new();
        if let Some(listener) = &ports.http {
            let scheme = if ports.tls.is_some() { "https" } else { "http" };
            lines.push(format!("console: {scheme}://{}/", listener.local_addr()?));
        }
        if let Some(listener) = &ports.postgres {
            lines.push(format!("postgres: {}", listener.local_addr()?));
        }
        lines.extend(given.is_none().then(|| format!("token: {}", ports.token)));
        return Ok(icefold_service::serve(ctx, options, ports, || say!("{}\nready", lines.join("\n")), stop).await?);
    }
    let round = icefold_service::once(ctx, options, serve.dry_run, stop).await?;
    let mut printer = Printer::new(flags.format.into(), round.rows.schema());
    printer.push(round.rows)?;
    printer.finish()?;
    match round.failures {
        0 => Ok(()),
        count => Err(Failure::new(format!("{count} of the tables and catalogs failed; the lines above say why"))),
    }
}

fn given_token() -> Result<Option<String>, Failure> {
    match std::env::var_os("ICEFOLD_TOKEN").map(|token| token.to_string_lossy().trim().to_owned()) {
        Some(token) if token.is_empty() || !token.chars().all(|c| c == ' ' || c.is_ascii_graphic()) => {
            Err(Failure::new("ICEFOLD_TOKEN must be printable ASCII, and not empty; unset it to have one made"))
        }
        token => Ok(token),
    }
}

impl Serve {
    async fn ports(&self, is_insecure: bool, token: String) -> Result<Ports, Failure> {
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
