//! The `icefold` command: a shell, a script runner and a demo.
//!
//! It is a library so that the Python package can carry it. This crate is no stable API.
#![cfg_attr(
    not(all(feature = "cluster", feature = "server")),
    allow(dead_code, reason = "some code serves only those")
)]

mod boxes;
mod catalogs;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod completion;
mod demo;
pub mod embedded;
mod failure;
mod flags;
mod memory;
mod output;
mod pager;
#[cfg(any(feature = "cluster", feature = "server"))]
mod ports;
mod progress;
mod runner;
#[cfg(feature = "server")]
mod serve;
mod session;
mod shell;
mod signals;
mod source;
mod ssb;
mod stderr;
mod table;
mod tail;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::failure::Failure;
use crate::flags::{Command, Flags, Input};
use crate::runner::Runner;

/// DataFusion walks expressions recursively, and the parser allows long ones.
const STACK_BYTES: usize = 64 << 20;
/// How long a thread of the server waits for more blocking work. Such threads take turns, so with Tokio's ten seconds
/// a little steady work keeps all that the busiest moment needed, and the megabytes that the allocator holds for each.
const SERVER_THREAD_IDLE: Duration = Duration::from_millis(200);

/// Runs the command with these `arguments`, of which the first is its own name, and gives its exit code.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let (flags, inputs) = Flags::from_command_line(arguments);
    stderr::show_logs();
    stderr::hide_panics_of_decoders();
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&flags, inputs));
    let outcome = worker
        .map_err(Failure::from)
        .and_then(|worker| worker.join().unwrap_or_else(|_| Err(Failure::new("internal error"))));
    outcome.map_or_else(|failure| failure.report(), |()| 0)
}

fn runtime_for(flags: &Flags) -> Result<Runtime, Failure> {
    // The allocator keeps memory for each thread.
    let workers = icefold_base::resources::affordable_threads(flags.threads(), flags.memory_limit());
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if matches!(flags.command, Some(Command::Serve(_))) {
        builder.thread_keep_alive(SERVER_THREAD_IDLE);
    }
    Ok(builder.worker_threads(workers).thread_stack_size(STACK_BYTES).enable_all().build()?)
}

fn run(flags: &Flags, inputs: Vec<Input>) -> Result<(), Failure> {
    memory::fit_pages_to(flags.memory_limit());
    let runtime = runtime_for(flags)?;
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
    runtime.block_on(commands::scripts(&mut new_runner()?, &scripts)).map(drop)
}

async fn subcommand(flags: &Flags, command: &Command) -> Result<(), Failure> {
    match command {
        Command::Demo { scale } => demo::run(flags, *scale).await,
        Command::Tail { table, from_snapshot, interval, once } => {
            tail::run(flags, table, *from_snapshot, (!once).then_some(*interval)).await
        }
        #[cfg(feature = "server")]
        Command::Serve(serve) => serve::run(flags, serve).await,
        #[cfg(not(feature = "server"))]
        Command::Serve(_) => Err(icefold::Error::left_out("icefold serve", "server").into()),
        #[cfg(feature = "cluster")]
        Command::Scheduler { bind, tls } => cluster::scheduler(flags, bind, tls).await,
        #[cfg(feature = "cluster")]
        Command::Executor { bind, advertise, tls } => cluster::executor(flags, bind, tls, advertise.clone()).await,
        #[cfg(not(feature = "cluster"))]
        Command::Scheduler { .. } | Command::Executor { .. } => {
            Err(icefold::Error::left_out("the cluster", "cluster").into())
        }
    }
}
