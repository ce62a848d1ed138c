//! Finds a file's separator and header, and checks the shape of its rows.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::Options;
use super::reading::Reading;
use crate::schema::shape::same_name;
use crate::storage::{Downloads, Input};
use crate::text::{self, MAX_COLUMNS, MAX_LINE_BYTES, Text, at_line, shown, unreadable};
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_BYTES: u64 = 256 << 10;
/// Put after the file. A quote that is never closed swallows it, where the parser alone would say nothing.
const END: &str = "\0end";
const TITLE_HINT: &str = "if there are lines above the header, leave them out with skip_rows";

pub(super) struct Rows {
    pub(super) input: Input,
    pub(super) delimiter: u8,
    /// Each name, and its place in a row. Spreadsheets pad rows with fields that have neither name nor value.
    pub(super) columns: Vec<(String, usize)>,
    pub(super) header_line: u64,
    /// Where the current row begins.
    pub(super) line: u64,
    reader: csv::Reader<Guarded>,
    row: StringRecord,
    /// Whether `row` is yet to be given.
    is_held: bool,
    width: usize,
    /// Whether the header has a space after each separator, and so the values will.
    is_padded: bool,
    lines_before: u64,
    row_bytes: Arc<AtomicUsize>,
}

/// Ends lines with LF alone, so that they are counted right, and stops a row from growing without end.
struct Guarded {
    text: Box<dyn Read + Send>,
    after_return: bool,
    row_bytes: Arc<AtomicUsize>,
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.text.read(buffer)?, 0);
            if self.row_bytes.fetch_add(read, Ordering::Relaxed) > MAX_LINE_BYTES {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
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

fn parser(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

/// The separator that gives the most rows the same number of fields, and of those the most fields.
fn sniff(sample: &[u8], is_whole: bool) -> u8 {
    let score = |delimiter: &u8| {
        let rows = parser(*delimiter).from_reader(sample).into_byte_records().take(200).flatten();
        let mut widths = Vec::from_iter(rows.map(|row| row.len()));
        if !is_whole && widths.len() > 1 {
            widths.pop();
        }
        // The header has the separator, or else a title is above it.
        let like = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        let is_in_header = widths.first().is_some_and(|width| *width > 1);
        widths.iter().filter(|width| **width > 1).map(like).max().map(|(rows, width)| (rows, is_in_header, width))
    };
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b',')
}

impl Rows {
    pub(super) fn open(downloads: &Downloads, input: &Input, options: &Options) -> Result<Self> {
        let row_bytes = Arc::new(AtomicUsize::new(0));
        let guarded = |text| Guarded { text, after_return: false, row_bytes: row_bytes.clone() };
        let mut text: Text =
            Box::new(io::BufReader::new(guarded(Box::new(text::open(downloads, input, options.encoding)?))));
        let (mut sample, mut lines_before, mut declared) = (Vec::new(), 0, None);
        loop {
            text::read_line(&mut text, (input, lines_before + 1), &mut sample)?;
            match sample.trim_ascii_end().strip_prefix(b"\"").map_or(&sample[..], |rest| rest) {
                // Excel's way of naming the separator.
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', own, rest @ ..]
                    if lines_before == 0 && rest.len() <= 2 =>
                {
                    declared = Some(*own)
                }
                [_, ..] if lines_before < options.skip_rows => {}
                _ => break,
            }
            sample.clear();
            lines_before += 1;
        }
        let read =
            (&mut text).take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(|cause| unreadable(input, &cause))?;
        let delimiter = options.delimiter.or(declared).unwrap_or_else(|| sniff(&sample, (read as u64) < SAMPLE_BYTES));
        let whole = Cursor::new(sample).chain(text).chain(Cursor::new(format!("\n{END}\n")));
        let reader = parser(delimiter).from_reader(Guarded { row_bytes: Arc::default(), ..guarded(Box::new(whole)) });
        let (input, row, columns) = (input.clone(), StringRecord::new(), Vec::new());
        let mut rows = Self {
            input,
            delimiter,
            columns,
            header_line: 0,
            line: lines_before + 1,
            reader,
            row,
            is_held: false,
            width: 0,
            is_padded: false,
            lines_before,
            row_bytes,
        };
        rows.read_header(options)?;
        Ok(rows)
    }

    fn wrong(&self, cause: impl std::fmt::Display) -> Error {
        at_line(&self.input, self.line, cause)
    }

    fn read_header(&mut self, options: &Options) -> Result<()> {
        if !self.next_with_values()? {
            return Err(self.wrong("the file has no rows, and so no columns"));
        }
        (self.header_line, self.width) = (self.line, self.row.len());
        if self.width > MAX_COLUMNS {
            return Err(self.wrong(format_args!("it has {} fields, and the limit is {MAX_COLUMNS}", self.width)));
        }
        if options.header == Some(false) {
            let name =
                |place: usize| options.types.get(place).map_or(format!("c{}", place + 1), |field| field.name.clone());
            (self.columns, self.is_held) = ((0..self.width).map(|place| (name(place), place)).collect(), true);
            return Ok(());
        }
        self.is_padded = self.width > 1 && self.row.iter().skip(1).all(|name| name.starts_with(' '));
        for place in 0..self.width {
            let name = self.cell(place).trim().to_owned();
            if self.columns.iter().any(|other| same_name(&other.0, &name)) {
                return Err(self
                    .wrong(format_args!("the header has {} twice; rename one, or say header => false", shown(&name))));
            }
            if options.header.is_none() && Reading::is_value(&name) {
                return Err(self.wrong(format_args!(
                    "{} looks like a value and not a name; say header => false, or true",
                    shown(&name)
                )));
            }
            self.columns.extend((!name.is_empty()).then_some((name, place)));
        }
        Ok(())
    }

    /// Passes over rows without any value.
    fn next_with_values(&mut self) -> Result<bool> {
        loop {
            let mut bytes = std::mem::take(&mut self.row).into_byte_record();
            self.row_bytes.store(0, Ordering::Relaxed);
            let has_row = self.reader.read_byte_record(&mut bytes).map_err(|cause| match cause.kind() {
                csv::ErrorKind::Io(cause) if cause.kind() != io::ErrorKind::OutOfMemory => {
                    unreadable(&self.input, cause)
                }
                _ => self.wrong("the row after this is longer than 64 MB, which is the limit; is a quote left open?"),
            })?;
            self.line = self.first_line_of(&bytes);
            if bytes.iter().next_back().is_some_and(|last| last.ends_with(format!("{END}\n").as_bytes())) {
                return Err(self.wrong("a quote opens here and is never closed"));
            }
            if !has_row || (bytes.len() == 1 && &bytes[0] == END.as_bytes()) {
                return Ok(false);
            }
            self.row = StringRecord::from_byte_record(bytes).map_err(|_| {
                self.wrong("it is not UTF-8; name the file's character set, as in encoding => 'windows-1252'")
            })?;
            // Old programs end a file with Ctrl-Z.
            if !self.row.as_slice().trim().trim_end_matches('\x1A').is_empty() {
                return Ok(true);
            }
        }
    }

    /// The parser's own figure is from before any blank lines.
    fn first_line_of(&self, row: &ByteRecord) -> u64 {
        let within = row.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let is_closed = !row.as_slice().ends_with(b"\0end\n");
        (self.lines_before + self.reader.position().line()).saturating_sub(within + u64::from(is_closed)).max(1)
    }

    /// Moves to the next row, or returns false.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if !std::mem::take(&mut self.is_held) && !self.next_with_values()? {
            return Ok(false);
        }
        let (fields, header_line) = (self.row.len(), self.header_line);
        let needed = self.columns.last().map_or(0, |column| column.1 + 1);
        if fields != self.columns.len() || needed != fields {
            let is_named = |place: &usize| self.columns.iter().any(|column| column.1 == *place);
            let stray = (0..fields).find(|place| !is_named(place) && !self.row[*place].trim().is_empty());
            if fields < needed || stray.is_some_and(|place| place >= self.width) {
                let (width, separator) = (self.width, char::from(self.delimiter).escape_default());
                return Err(self.wrong(format_args!(
                    "it has {fields} fields separated by '{separator}', and line {header_line} has {width}; check its quotes and the delimiter, and {TITLE_HINT}"
                )));
            }
            if let Some(place) = stray {
                let number = place + 1;
                return Err(self.wrong(format_args!(
                    "field {number} has a value, and no name in line {header_line}; name it, and {TITLE_HINT}"
                )));
            }
        }
        if self.columns.len() > 1 && self.columns.iter().all(|(name, place)| self.cell(*place).trim() == name) {
            return Err(self.wrong("it repeats the header; remove it, or read the parts as files of their own"));
        }
        Ok(true)
    }

    pub(super) fn cell(&self, place: usize) -> &str {
        let cell = self.row.get(place).unwrap_or_default();
        if !self.is_padded {
            return cell;
        }
        // After a space, the parser takes quotes for text.
        let cell = cell.trim();
        cell.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(cell)
    }
}
