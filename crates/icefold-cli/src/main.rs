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
mod pyiceberg;
mod runner;
mod session;
mod shell;
mod source;

use std::io::IsTerminal;
use std::process::ExitCode;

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

fn run(flags: &Flags, mut inputs: Vec<Input>) -> Result<(), Failure> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(flags.threads()).thread_stack_size(STACK_BYTES).enable_all().build()?;
    if let Some(Command::Demo { scale }) = flags.command {
        return runtime.block_on(demo::run(flags, scale));
    }
    let _in_runtime = runtime.enter();
    let new_runner = || Runner::new(flags, flags.warehouse.as_deref());
    if inputs.is_empty() && std::io::stdin().is_terminal() {
        return shell::run(&runtime, &mut new_runner()?);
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
