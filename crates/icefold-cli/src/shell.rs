//! The interactive shell.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;

use crate::commands::Flow;
use crate::completion::Assistant;
use crate::failure::Failure;
use crate::runner::Runner;
use crate::source::Script;
use crate::stderr::say;

pub fn run(runtime: &Runtime, runner: &mut Runner) -> Result<(), Failure> {
    let unusable = |cause: ReadlineError| Failure::new(format!("cannot use the terminal: {cause}"));
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(10_000).map_err(unusable)?;
    let mut editor = Editor::with_config(config.build()).map_err(unusable)?;
    editor.set_helper(Some(Assistant::new(runtime.handle().clone(), runner.ctx.clone())));
    let history = std::env::var_os("ICEFOLD_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".icefold_history")));
    // A shell without its history is still a shell.
    history.as_ref().map(|file| editor.load_history(file));
    say!("Icefold {}. End statements with ; and type \\? for help.", env!("CARGO_PKG_VERSION"));
    loop {
        let namespace = runner.ctx.copied_config().options().catalog.default_schema.clone();
        let text = match editor.readline(&format!("icefold:{namespace}> ")) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(unusable(cause)),
        };
        if crate::completion::is_farewell(&text) {
            return Ok(());
        }
        if editor.add_history_entry(text.trim()).is_ok() {
            history.as_ref().map(|file| editor.append_history(file));
        }
        runner.forget_signals();
        match runtime.block_on(crate::commands::script(runner, &Script { name: None, text })) {
            Ok(Flow::Quit) => return Ok(()),
            Ok(Flow::Continue) => {}
            Err(failure) => drop(failure.report()),
        }
    }
}
