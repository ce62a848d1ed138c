//! The `icefold` command: a shell, a script runner and a demo.

mod boxes;
mod catalogs;
mod commands;
mod completion;
mod console;
mod demo;
mod failure;
mod flags;
mod output;
mod ports;
mod pyiceberg;
mod runner;
mod serve;
mod session;
mod shell;
mod signals;
mod source;
mod tail;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::failure::Failure;
use crate::flags::{Command, Flags, Input};
use crate::runner::{Flow, Runner};

/// Most of a rewrite's allocations are large and short-lived, and this one reuses them instead of faulting in new pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// DataFusion walks expressions recursively, and the parser allows long ones.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    let (flags, inputs) = Flags::from_command_line();
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&flags, inputs));
    let outcome = worker
        .map_err(Failure::from)
        .and_then(|worker| worker.join().unwrap_or_else(|_| Err(Failure::new("internal error"))));
    outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run(flags: &Flags, inputs: Vec<Input>) -> Result<(), Failure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(flags.threads()).thread_stack_size(STACK_BYTES).enable_all().build()?;
    let outcome = run_in(&runtime, flags, inputs);
    // Whatever still runs was cancelled, and has not noticed. Writers have been waited for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

fn run_in(runtime: &Runtime, flags: &Flags, mut inputs: Vec<Input>) -> Result<(), Failure> {
    let _in_runtime = runtime.enter();
    if let Some(command) = &flags.command {
        return runtime.block_on(subcommand(flags, command));
    }
    let new_runner = || runtime.block_on(Runner::new(flags, flags.warehouse.as_deref()));
    if inputs.is_empty() && std::io::stdin().is_terminal() {
        return shell::run(runtime, &mut new_runner()?);
    }
    if inputs.is_empty() {
        inputs.push(Input::File("-".into()));
    }
    // Every script is read first, so that a missing one does not leave the work half done.
    let scripts = inputs.iter().map(source::Script::read).collect::<Result<Vec<_>, _>>()?;
    let mut runner = new_runner()?;
    for script in &scripts {
        if runtime.block_on(runner.script(script))? == Flow::Quit {
            break;
        }
    }
    Ok(())
}

async fn subcommand(flags: &Flags, command: &Command) -> Result<(), Failure> {
    match command {
        Command::Demo { scale } => demo::run(flags, *scale).await,
        Command::Tail { table, from_snapshot, interval, once } => {
            tail::run(flags, table, *from_snapshot, (!once).then_some(*interval)).await
        }
        Command::Serve(serve) => serve::run(flags, serve).await,
        Command::Scheduler { bind, tls } => {
            let port = tls.cluster_port(bind, flags.insecure).await?;
            Ok(icefold_cluster::run_scheduler(port, &flags.security(), signals::first()?).await?)
        }
        Command::Executor { bind, advertise, tls } => {
            let port = tls.cluster_port(bind, flags.insecure).await?;
            let options = icefold_cluster::ExecutorOptions {
                scheduler: flags.scheduler.clone().unwrap_or_default(),
                security: flags.security(),
                advertise: advertise.clone(),
                threads: flags.threads(),
                memory_limit: session::memory_limit(flags),
                temp_dir: flags.temp_dir.clone().unwrap_or_else(std::env::temp_dir),
            };
            Ok(icefold_cluster::run_executor(port, options, signals::first()?).await?)
        }
    }
}
