//! Splits text into rows and fields.
//!
//! The `csv` crate reads on past a misplaced or missing quote, and so would join rows without a word.

use std::io::{self, BufReader, Cursor, Read};

use icefold_base::Result;
use icefold_storage::Input;

use super::Options;
use crate::text::{MAX_LINE_BYTES, Text, at_line, read_line};

/// The current row of a file.
pub(super) struct Fields {
    pub(super) input: Input,
    pub(super) delimiter: u8,
    /// Where the row begins.
    pub(super) line: u64,
    text: Text,
    escape: Option<u8>,
    has_quotes: bool,
    next_line: u64,
    raw: Vec<u8>,
    /// Each field, followed by one byte, so that all begin and end between characters.
    cells: String,
    ends: Vec<usize>,
    /// The places of the fields that were in quotes.
    quoted: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The field has only spaces so far.
    Start,
    Plain,
    Quoted,
    Escaped,
    /// After a quote that closes the field, unless another follows.
    Closing,
    Closed,
}

impl Fields {
    /// `text` has lines that end in LF, of which the first has the number `line`.
    pub(super) fn new(text: Text, input: &Input, line: u64, delimiter: u8, options: &Options) -> Self {
        Self {
            input: input.clone(),
            delimiter,
            line,
            text,
            escape: options.escape.filter(|escape| *escape != b'"'),
            has_quotes: !options.is_unquoted,
            next_line: line,
            raw: Vec::new(),
            cells: String::new(),
            ends: Vec::new(),
            quoted: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty beyond the last.
    pub(super) fn get(&self, place: usize) -> &str {
        let start = place.checked_sub(1).and_then(|before| self.ends.get(before)).map_or(0, |end| end + 1);
        self.ends.get(place).and_then(|end| self.cells.get(start..*end)).unwrap_or_default()
    }

    /// An empty field in quotes is an empty string, and any other is null.
    pub(super) fn is_quoted(&self, place: usize) -> bool {
        self.quoted.binary_search(&place).is_ok()
    }

    /// Moves to the next row that has any value, or returns false.
    pub(super) fn advance(&mut self) -> Result<bool> {
        while self.split()? {
            if !self.quoted.is_empty() || !self.cells.trim_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn split(&mut self) -> Result<bool> {
        let (mut cells, mut state) = (std::mem::take(&mut self.cells).into_bytes(), State::Start);
        cells.clear();
        self.ends.clear();
        self.quoted.clear();
        self.line = self.next_line;
        loop {
            self.raw.clear();
            let wrong = |cause: &str| Err(at_line(&self.input, self.line, cause));
            if read_line(&mut self.text, &self.input, self.next_line, &mut self.raw)? == 0 {
                return if state == State::Start { Ok(false) } else { wrong("a quote opens here and is never closed") };
            }
            self.next_line += 1;
            // Old programs end a file with Ctrl-Z, and files that were joined have byte order marks within.
            let line = self.raw.strip_suffix(b"\n").or(self.raw.strip_suffix(b"\x1A")).unwrap_or(&self.raw);
            let line = line.strip_prefix("\u{FEFF}".as_bytes()).filter(|_| state == State::Start).unwrap_or(line);
            for (at, &byte) in line.iter().enumerate() {
                use State::*;
                let (kept, next) = match (state, byte) {
                    (Quoted, b'"') => (None, Closing),
                    (Quoted, _) if Some(byte) == self.escape => (None, Escaped),
                    (Quoted, _) | (Closing | Escaped, b'"') => (Some(byte), Quoted),
                    (Escaped, _) => {
                        cells.extend(self.escape.filter(|escape| *escape != byte));
                        (Some(byte), Quoted)
                    }
                    (_, b'\r') if at + 1 == line.len() => (None, state),
                    (_, b'\r') => return wrong("some lines end in LF and others in CR; save the file with one kind"),
                    _ if byte == self.delimiter => {
                        self.ends.push(cells.len());
                        (Some(b' '), Start)
                    }
                    (Start, b'"') if self.has_quotes => {
                        cells.truncate(self.ends.last().map_or(0, |end| end + 1));
                        self.quoted.push(self.ends.len());
                        (None, Quoted)
                    }
                    (Start, b' ') => (Some(byte), Start),
                    (Start | Plain, _) => (Some(byte), Plain),
                    (Closing | Closed, b' ') => (None, Closed),
                    (Closing | Closed, _) => {
                        return wrong(
                            "a field goes on after its closing quote; mend it, or say escape => '\\' if that comes before quotes within, or quoted => false",
                        );
                    }
                };
                if let Some(byte) = kept {
                    cells.push(byte);
                }
                state = next;
            }
            match state {
                _ if cells.len() > MAX_LINE_BYTES => {
                    return wrong("the row is longer than 64 MB, which is the limit; is a quote left open?");
                }
                State::Escaped => cells.extend(self.escape),
                State::Quoted => {}
                _ => break,
            }
            cells.push(b'\n');
            state = State::Quoted;
        }
        self.ends.push(cells.len());
        let hint = "it is not UTF-8; name the file's character set, as in encoding => 'windows-1252'";
        self.cells = String::from_utf8(cells).map_err(|_| at_line(&self.input, self.line, hint))?;
        Ok(true)
    }
}

/// The same text with CRLF and CR as LF, unless its first line ends in LF. A CR within quotes is then part of a value.
pub(super) fn with_line_feeds(mut text: Text) -> io::Result<Text> {
    let mut start = Vec::new();
    (&mut text).take(64 << 10).read_to_end(&mut start)?;
    let ends_in_line_feed = start.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\n');
    let text = Box::new(Cursor::new(start).chain(text));
    Ok(match ends_in_line_feed {
        true => text,
        false => Box::new(BufReader::with_capacity(64 << 10, LineFeeds { text, after_return: false })),
    })
}

struct LineFeeds {
    text: Text,
    after_return: bool,
}

impl Read for LineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.text.read(buffer)?, 0);
            if !self.after_return && !buffer[..read].contains(&b'\r') {
                return Ok(read);
            }
            for at in 0..read {
                let byte = buffer[at];
                if !std::mem::replace(&mut self.after_return, byte == b'\r') || byte != b'\n' {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
