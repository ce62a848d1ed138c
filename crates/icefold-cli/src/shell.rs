//! The interactive shell.

use std::io::IsTerminal;
use std::path::PathBuf;

use icefold::hosting;
use icefold_sql::script;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Runtime;

use crate::commands::{self, Flow};
use crate::completion::Assistant;
use crate::failure::Failure;
use crate::runner::Runner;
use crate::source::Script;
use crate::stderr::say;

const DEFAULT_MAX_ROWS: usize = 100;

fn unusable(cause: ReadlineError) -> Failure {
    Failure::new(format!("cannot use the terminal: {cause}"))
}

pub fn run(runtime: &Runtime, runner: &mut Runner) -> Result<(), Failure> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(10_000).map_err(unusable)?;
    let mut editor = Editor::with_config(config.build()).map_err(unusable)?;
    editor.set_helper(Some(Assistant::new(runtime.handle().clone(), runner.ctx.clone())));
    let history = std::env::var_os("ICEFOLD_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".icefold_history")));
    // A shell without its history is still a shell.
    history.as_ref().map(|file| editor.load_history(file));
    // What is sent to a file must be whole.
    if std::io::stdout().is_terminal() {
        runner.style.is_paged = true;
        runner.style.max_rows.get_or_insert(DEFAULT_MAX_ROWS);
    }
    say!("Icefold {}. End statements with ; and type \\? for help.", env!("CARGO_PKG_VERSION"));
    while let Some(text) = read_entry(&mut editor, runner)? {
        if editor.add_history_entry(text.trim()).is_ok() {
            history.as_ref().map(|file| editor.append_history(file));
        }
        runner.forget_signals();
        match runtime.block_on(commands::scripts(runner, &[Script { name: None, text }])) {
            Ok(Flow::Quit) => break,
            Ok(Flow::Continue) => {}
            Err(failure) => drop(failure.report()),
        }
    }
    Ok(())
}

/// Lines, up to one that ends a statement or is a command. `None` when the user leaves.
fn read_entry(editor: &mut Editor<Assistant, DefaultHistory>, runner: &Runner) -> Result<Option<String>, Failure> {
    let first = format!("icefold:{}> ", runner.ctx.copied_config().options().catalog.default_schema);
    let further = format!("{:>width$}", "...> ", width = console::measure_text_width(&first));
    let mut entry = String::new();
    loop {
        editor.helper_mut().into_iter().for_each(|assistant| assistant.earlier_lines.clone_from(&entry));
        let line = match editor.readline(if entry.is_empty() { &first } else { &further }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                entry.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(None),
            Err(cause) => return Err(unusable(cause)),
        };
        // In the middle of a statement, the words could be names.
        let lower = line.trim().trim_end_matches(';').to_lowercase();
        match Vec::from_iter(lower.split_whitespace())[..] {
            ["\\q"] => return Ok(None),
            ["quit" | "exit"] if entry.is_empty() => return Ok(None),
            ["help"] | ["help", _] if entry.is_empty() => return Ok(Some("\\?".into())),
            _ => entry += &line,
        }
        if script::split(&entry, hosting::dialect(&runner.ctx)).last().is_none_or(|piece| piece.is_ended) {
            return Ok(Some(entry));
        }
        entry.push('\n');
    }
}
