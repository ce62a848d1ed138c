//! Runs scripts: their statements, and their backslash commands.

use clap::ValueEnum;
use icefold::hosting;
use icefold_sql::script as pieces;

use crate::failure::Failure;
use crate::flags::Input;
use crate::output::Format;
use crate::runner::Runner;
use crate::source::Script;
use crate::stderr::say;

const MAX_INCLUDE_DEPTH: usize = 16;

const HELP: &str = r"\d                 list tables
\d TABLE           describe a table
\dn                list namespaces
\boxes TABLE A, B  draw the files' bounding boxes on two keys
\i FILE            run a script
\format NAME       table, csv, tsv, json, ndjson or markdown
\timing [on|off]   show how long statements take
\?                 show this
\q                 leave

OPTIMIZE t [FULL] [WHERE ...] [BINPACK | SORT BY ... | ZORDER BY ... | HILBERT BY ...] [OPTIONS (...)];";

pub const NAMES: [&str; 7] = ["\\d", "\\dn", "\\boxes", "\\i", "\\format", "\\timing", "\\q"];

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

/// Runs a script, up to its first failure.
pub async fn script(runner: &mut Runner, script: &Script) -> Result<Flow, Failure> {
    let placed = |failure: Failure, piece: &pieces::Piece| match &script.name {
        Some(name) => failure.in_script(name, piece.line, piece.column),
        None => failure,
    };
    let fill = |piece: &pieces::Piece, variables| {
        pieces::substitute(piece, variables).map_err(|error| placed(error.into(), piece))
    };
    // An unset variable stops a script before it begins.
    let variables = runner.variables.clone();
    pieces::split(&script.text, hosting::dialect(&runner.ctx))
        .iter()
        .try_for_each(|piece| fill(piece, &variables).map(drop))?;
    let mut splitter = pieces::Splitter::new(&script.text);
    while let Some(piece) = &splitter.next_piece(hosting::dialect(&runner.ctx).dialect()) {
        let text = fill(piece, &variables)?;
        let flow = match text.strip_prefix('\\') {
            Some(command) => Box::pin(run(runner, command)).await,
            None => runner.statement(&text).await.map(|()| Flow::Continue),
        };
        if flow.map_err(|failure| placed(failure, piece))? == Flow::Quit {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::Continue)
}

/// Runs `command`, which comes without its backslash.
async fn run(runner: &mut Runner, command: &str) -> Result<Flow, Failure> {
    let command = command.trim_end_matches(';');
    let (name, argument) =
        command.split_once(char::is_whitespace).map_or((command, ""), |(name, rest)| (name, rest.trim()));
    match (name, argument) {
        ("q" | "quit", _) => return Ok(Flow::Quit),
        ("?" | "h" | "help", _) => say!("{HELP}"),
        ("d" | "dt", "") => runner.statement("SHOW TABLES").await?,
        ("d", table) => runner.statement(&format!("DESCRIBE {table}")).await?,
        ("dn", "") => runner.statement("SHOW NAMESPACES").await?,
        ("boxes", argument) => crate::boxes::draw(runner, argument).await?,
        ("format", format) => {
            runner.format = Format::from_str(format, true)
                .map_err(|_| Failure::new("write \\format and one of table, csv, tsv, json, ndjson, markdown"))?;
        }
        ("timing", "" | "on" | "off") => {
            runner.shows_timing = if argument.is_empty() { !runner.shows_timing } else { argument == "on" };
            say!("Timing is {}.", if runner.shows_timing { "on" } else { "off" });
        }
        ("i", _) if runner.depth == MAX_INCLUDE_DEPTH => {
            return Err(Failure::new(format!("scripts may include others {MAX_INCLUDE_DEPTH} deep at most")));
        }
        ("i", file) if !file.is_empty() => {
            let script = Script::read(&Input::File(file.trim_matches(['\'', '"']).into()))?;
            runner.depth += 1;
            let flow = self::script(runner, &script).await;
            runner.depth -= 1;
            return flow;
        }
        _ => return Err(Failure::new(format!("\\{command} is not a command; \\? lists them"))),
    }
    Ok(Flow::Continue)
}
