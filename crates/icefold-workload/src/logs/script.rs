//! A file of SQL text.

use std::io::{BufRead, Read};

use icefold_base::Result;
use icefold_ingest::text::{Text, unreadable};
use icefold_sql::Dialect;
use icefold_sql::script::Splitter;
use icefold_storage::Input;

use super::record::{Content, Emit, MAX_QUERY_BYTES, Place, Record};
use crate::outcome::Reason;

const FIRST_WORDS: &str = "select with insert delete update merge create drop alter show describe explain use call";

/// In Spark a backslash escapes a quote. Read in the wrong way, a string runs on through the statements after it.
fn dialect_of(text: &str) -> Dialect {
    let pieces = |dialect: Dialect| {
        let mut splitter = Splitter::new(text);
        std::iter::from_fn(|| splitter.next_piece(dialect)).count()
    };
    let is_sparks = text.contains("\\'") && pieces(Dialect::Spark) > pieces(Dialect::DataFusion);
    if is_sparks { Dialect::Spark } else { Dialect::DataFusion }
}

/// Whether each line of a file that begins with `head` is a query by itself, with no semicolon.
fn is_by_line(head: &str) -> bool {
    let lines = head.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    let (mut queries, mut others) = (0, 0);
    for line in lines {
        let code = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")).map_or(line, |own| own.1);
        let first = code.split_whitespace().next().unwrap_or_default();
        let is_query = FIRST_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(first));
        *(if is_query { &mut queries } else { &mut others }) += 1;
        if line.ends_with(';') {
            return false;
        }
    }
    queries > 1 && queries > 4 * others
}

pub(super) fn read(mut text: Text, head: &[u8], input: &Input, emit: Emit<'_>) -> Result<()> {
    let is_by_line = is_by_line(&String::from_utf8_lossy(head));
    let (mut held, mut lines_before) = (String::new(), 0);
    loop {
        // Whole lines, so that no character or comment mark is cut in two.
        let (mut block, limit) = (Vec::new(), MAX_QUERY_BYTES as u64);
        let read = (&mut text)
            .take(limit)
            .read_to_end(&mut block)
            .and_then(|_| (&mut text).take(limit).read_until(b'\n', &mut block));
        read.map_err(|cause| unreadable(input, &cause))?;
        let is_last = block.is_empty();
        held.push_str(&String::from_utf8_lossy(&block));

        let mut emit_at = |line: u64, content| emit(Record::new(Place::Line(lines_before + line), content));
        let mut done = held.len();
        if is_by_line {
            let lines =
                (1..).zip(held.lines()).filter(|own| !own.1.trim().is_empty() && !own.1.trim().starts_with("--"));
            for (line, query) in lines {
                emit_at(line, Content::sql(query))?;
            }
        } else {
            let (mut splitter, dialect) = (Splitter::new(&held), dialect_of(&held));
            while let Some(piece) = splitter.next_piece(dialect) {
                if piece.is_ended || is_last {
                    emit_at(piece.line, Content::sql(piece.text))?;
                } else if piece.text.len() > MAX_QUERY_BYTES {
                    emit_at(piece.line, Content::Skipped(Reason::TooLarge))?;
                } else {
                    done = piece.text.as_ptr().addr() - held.as_ptr().addr();
                }
            }
        }
        if is_last {
            return Ok(());
        }
        lines_before += held.drain(..done).as_str().matches('\n').count() as u64;
    }
}
