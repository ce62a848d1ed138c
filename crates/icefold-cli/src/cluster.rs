//! `icefold scheduler`, `icefold executor` and `--scheduler`.

use datafusion::prelude::SessionContext;
use icefold_cluster::{ExecutorOptions, Port, Security};

use crate::failure::Failure;
use crate::flags::{Flags, Tls};
use crate::signals;

fn security(flags: &Flags) -> Security {
    Security { secret_file: flags.secret_file.clone(), tls_ca: flags.tls_ca.clone(), insecure: flags.insecure }
}

async fn port(flags: &Flags, bind: &str, tls: &Tls) -> Result<Port, Failure> {
    Ok(Port { tls: tls.config()?, listener: tls.bind(bind, "--bind", flags.insecure).await? })
}

pub async fn connect(ctx: &SessionContext, flags: &Flags, scheduler: &str) -> Result<(), Failure> {
    Ok(icefold_cluster::connect_with(ctx, scheduler, &security(flags)).await?)
}

pub async fn scheduler(flags: &Flags, bind: &str, tls: &Tls) -> Result<(), Failure> {
    Ok(icefold_cluster::run_scheduler(port(flags, bind, tls).await?, &security(flags), signals::first()?).await?)
}

pub async fn executor(flags: &Flags, bind: &str, tls: &Tls, advertise: Option<String>) -> Result<(), Failure> {
    let options = ExecutorOptions {
        scheduler: flags.scheduler.clone().unwrap_or_default(),
        security: security(flags),
        advertise,
        threads: flags.threads(),
        memory_limit: flags.memory_limit(),
        temp_dir: flags.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
    };
    Ok(icefold_cluster::run_executor(port(flags, bind, tls).await?, options, signals::first()?).await?)
}
