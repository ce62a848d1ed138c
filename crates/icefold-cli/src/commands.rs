//! Runs scripts: their statements, and their backslash commands.

use clap::ValueEnum;
use icefold::hosting;
use icefold_sql::{DialectChoice, script as pieces};

use crate::failure::Failure;
use crate::flags::Input;
use crate::output::Format;
use crate::runner::Runner;
use crate::source::Script;
use crate::stderr::say;
use crate::table::Expanded;

const MAX_INCLUDE_DEPTH: usize = 16;

const HELP: &str = r"\d, \dt [NAMESPACE]  list tables
\d TABLE            describe a table
\dn                 list namespaces
\boxes TABLE A, B   draw the files' bounding boxes on two keys
\i FILE             run a script
\format NAME        table, csv, tsv, json, ndjson or markdown
\x [on|off|auto]    show each row as a record
\rows N|all         the most rows that a table shows
\pager [on|off]     show a large table through $PAGER
\timing [on|off]    show how long statements take
\?, help            show this
\q, quit            leave

SELECT * FROM table_health('db');
OPTIMIZE t [FULL] [WHERE ...] [BINPACK | SORT BY ... | ZORDER BY ... | HILBERT BY ...] [OPTIONS (...)];
OPTIMIZE ALL TABLES IN db [LIKE '...'] [DRY RUN];
VACUUM {t | ALL TABLES IN db [LIKE '...']} [RETAIN n DAYS] [DRY RUN];
CALL system.<Tab>";

pub const NAMES: &str = r"\d \dt \dn \boxes \i \format \x \rows \pager \timing \q \quit \? \h \help";

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Quit,
}

/// Checks them all, and then runs them up to the first failure.
pub async fn scripts(runner: &mut Runner, scripts: &[Script]) -> Result<Flow, Failure> {
    let mut choice = hosting::dialect(&runner.ctx);
    for script in scripts {
        if !check(runner, script, &mut choice, 0)? {
            break;
        }
    }
    for script in scripts {
        if self::script(runner, script).await? == Flow::Quit {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::Continue)
}

fn placed(failure: Failure, script: &Script, piece: &pieces::Piece) -> Failure {
    match &script.name {
        Some(name) => failure.in_script(name, piece.line, piece.column),
        None => failure,
    }
}

/// A command's name and argument. It comes without its backslash.
fn words(command: &str) -> (&str, &str) {
    let command = command.trim_end_matches(';');
    command.split_once(char::is_whitespace).map_or((command, ""), |(name, rest)| (name, rest.trim()))
}

fn included(file: &str) -> Result<Script, Failure> {
    Script::read(&Input::File(file.trim_matches(['\'', '"']).into()))
}

fn unknown(command: &str) -> Failure {
    Failure::new(format!("\\{} is not a command; \\? lists them", command.trim_end_matches(';')))
}

/// Finds what would stop a script whatever the tables hold: its variables, its syntax, and the names of its commands,
/// procedures and options. Gives whether what follows it can be checked too.
fn check(runner: &Runner, script: &Script, choice: &mut DialectChoice, depth: usize) -> Result<bool, Failure> {
    let mut splitter = pieces::Splitter::new(&script.text);
    while let Some(piece) = &splitter.next_piece(choice.dialect()) {
        let mut check_piece = || {
            let text = pieces::substitute(piece, &runner.variables)?;
            let Some(command) = text.strip_prefix('\\') else {
                let checked = hosting::check(&runner.ctx, &text, choice);
                checked.map_err(|error| Failure::from(error).in_statement(&text, piece.dialect))?;
                // This changes the grammar in a way that only running it shows.
                return Ok(!text.to_lowercase().contains("sql_parser.dialect"));
            };
            match words(command) {
                (name, _) if NAMES.split(' ').all(|known| known[1..] != *name) => Err(unknown(command)),
                ("q" | "quit", _) => Ok(false),
                ("i", _) if depth == MAX_INCLUDE_DEPTH => Err(too_deep()),
                ("i", file) if !file.is_empty() => check(runner, &included(file)?, choice, depth + 1),
                _ => Ok(true),
            }
        };
        if !check_piece().map_err(|failure| placed(failure, script, piece))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn too_deep() -> Failure {
    Failure::new(format!("scripts may include others {MAX_INCLUDE_DEPTH} deep at most"))
}

async fn script(runner: &mut Runner, script: &Script) -> Result<Flow, Failure> {
    let mut splitter = pieces::Splitter::new(&script.text);
    while let Some(piece) = &splitter.next_piece(hosting::dialect(&runner.ctx).dialect()) {
        let text = pieces::substitute(piece, &runner.variables).map_err(|error| placed(error.into(), script, piece))?;
        let flow = match text.strip_prefix('\\') {
            Some(command) => Box::pin(run(runner, command)).await,
            None => runner.statement(&text).await.map(|()| Flow::Continue),
        };
        if flow.map_err(|failure| placed(failure, script, piece))? == Flow::Quit {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::Continue)
}

/// Sets a switch, or turns it over if there is no `argument`.
fn switch(is_on: &mut bool, argument: &str, name: &str) {
    *is_on = if argument.is_empty() { !*is_on } else { argument == "on" };
    say!("{name} is {}.", if *is_on { "on" } else { "off" });
}

/// Runs `command`, which comes without its backslash.
async fn run(runner: &mut Runner, command: &str) -> Result<Flow, Failure> {
    let (name, argument) = words(command);
    match (name, argument) {
        ("q" | "quit", _) => return Ok(Flow::Quit),
        ("?" | "h" | "help", _) => say!("{HELP}"),
        ("d" | "dt", "") => runner.statement("SHOW TABLES").await?,
        ("dt", namespace) => runner.statement(&format!("SHOW TABLES IN {namespace}")).await?,
        ("d", table) => runner.statement(&format!("DESCRIBE {table}")).await?,
        ("dn", "") => runner.statement("SHOW NAMESPACES").await?,
        ("boxes", argument) => crate::boxes::draw(runner, argument).await?,
        ("format", format) => {
            runner.style.format = Format::from_str(format, true)
                .map_err(|_| Failure::new("write \\format and one of table, csv, tsv, json, ndjson, markdown"))?;
        }
        ("timing", "" | "on" | "off") => switch(&mut runner.shows_timing, argument, "Timing"),
        ("pager", "" | "on" | "off") => switch(&mut runner.style.is_paged, argument, "The pager"),
        ("x", "" | "on" | "off" | "auto") => {
            let other = if runner.style.expanded == Expanded::On { Expanded::Off } else { Expanded::On };
            runner.style.expanded = Expanded::from_str(argument, true).unwrap_or(other);
            say!("Expanded display is {}.", format!("{:?}", runner.style.expanded).to_lowercase());
        }
        ("rows", "all") => runner.style.max_rows = None,
        ("rows", count) => {
            let count = count.parse().ok().filter(|&count| count > 0);
            runner.style.max_rows =
                Some(count.ok_or_else(|| Failure::new("write \\rows and a number, or \\rows all"))?);
        }
        ("i", _) if runner.depth == MAX_INCLUDE_DEPTH => return Err(too_deep()),
        ("i", file) if !file.is_empty() => {
            let script = included(file)?;
            runner.depth += 1;
            let flow = self::script(runner, &script).await;
            runner.depth -= 1;
            return flow;
        }
        _ => return Err(unknown(command)),
    }
    Ok(Flow::Continue)
}
