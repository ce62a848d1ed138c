//! Finds a file's separator and header, and checks the shape of its rows.

use std::io::{Cursor, Read};

use icefold_base::{Error, Result};
use icefold_storage::{Downloads, Input};
use icefold_table::schema::shape::same_name;

use super::Options;
use super::fields::{Fields, with_line_feeds};
use super::reading::Reading;
use super::title::{self, is_figure};
use crate::text::{self, MAX_COLUMNS, Text, at_line, shown, unreadable};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_BYTES: u64 = 256 << 10;
const TOTALS: [&str; 10] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale", "合計", "合计"];
const TITLE_HINT: &str = "if there are lines above the header, leave them out with skip_rows";

pub(super) struct Rows {
    pub(super) row: Fields,
    /// Each name, and its place in a row. Spreadsheets pad rows with fields that have neither name nor value.
    pub(super) columns: Vec<(String, usize)>,
    pub(super) header_line: u64,
    /// Whether `row` is yet to be given.
    is_held: bool,
    width: usize,
    /// Whether the header has a space after each separator, and so the values will.
    is_padded: bool,
}

/// The separator that gives the most rows the same number of fields, and of those the most fields.
fn sniff(sample: &[u8], is_whole: bool, options: &Options) -> u8 {
    let score = |delimiter: &u8| {
        let mut parser = csv::ReaderBuilder::new();
        parser.delimiter(*delimiter).has_headers(false).flexible(true);
        let rows = parser
            .quoting(!options.is_unquoted)
            .escape(options.escape.filter(|own| *own != b'"'))
            .from_reader(sample)
            .into_byte_records()
            .take(200)
            .flatten();
        let mut widths = Vec::from_iter(rows.map(|row| row.len()));
        if !is_whole && widths.len() > 1 {
            widths.pop();
        }
        // The header has the separator, or else a title is above it and most rows, or the last few, have it.
        let like = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        let is_in_header = widths.first().is_some_and(|width| *width > 1);
        widths
            .iter()
            .filter(|width| **width > 1)
            .map(like)
            .max()
            .filter(|(rows, width)| {
                is_in_header || 2 * rows > widths.len() || (*rows > 1 && widths.last() == Some(width))
            })
            .map(|(rows, width)| (rows, is_in_header, width))
    };
    DELIMITERS.into_iter().rev().max_by_key(score).unwrap_or(b',')
}

impl Rows {
    pub(super) fn open(downloads: &Downloads, input: &Input, options: &Options) -> Result<Self> {
        let mut text = with_line_feeds(text::open(downloads, input, options.encoding)?)
            .map_err(|cause| unreadable(input, &cause))?;
        let (mut sample, mut lines_before, mut declared) = (Vec::new(), 0, None);
        loop {
            text::read_line(&mut text, input, lines_before + 1, &mut sample)?;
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
        // In UTF-16 a line's end has a zero byte, before or after.
        let start = sample.trim_ascii_start();
        let first_line = start.iter().position(|&byte| byte == b'\n').map_or(start.len(), |end| end + 2);
        if start.iter().take(first_line).any(|&byte| byte == 0) {
            let hint =
                "it has zero bytes, as UTF-16 without a byte order mark does; say encoding => 'utf-16le' or 'utf-16be'";
            return Err(at_line(input, lines_before + 1, hint));
        }
        let delimiter =
            options.delimiter.or(declared).unwrap_or_else(|| sniff(&sample, (read as u64) < SAMPLE_BYTES, options));
        let fields = |text: Text| Fields::new(text, input, lines_before + 1, delimiter, options);
        let may_have_title = options.header.is_none() && options.skip_rows == 0;
        let titles = if may_have_title { title::rows(fields(Box::new(Cursor::new(sample.clone())))) } else { 0 };
        let mut row = fields(Box::new(Cursor::new(sample).chain(text)));
        for _ in 0..titles {
            row.advance()?;
        }
        let mut rows = Self { row, columns: Vec::new(), header_line: 0, is_held: false, width: 0, is_padded: false };
        rows.read_header(options)?;
        Ok(rows)
    }

    pub(super) fn wrong(&self, cause: impl std::fmt::Display) -> Error {
        at_line(&self.row.input, self.row.line, cause)
    }

    fn read_header(&mut self, options: &Options) -> Result<()> {
        if !self.row.advance()? {
            return Err(self.wrong("the file has no rows, and so no columns"));
        }
        (self.header_line, self.width) = (self.row.line, self.row.len());
        if self.width > MAX_COLUMNS {
            return Err(self.wrong(format_args!("it has {} fields, and the limit is {MAX_COLUMNS}", self.width)));
        }
        if options.header == Some(false) {
            let name =
                |place: usize| options.types.get(place).map_or(format!("c{}", place + 1), |field| field.name.clone());
            (self.columns, self.is_held) = ((0..self.width).map(|place| (name(place), place)).collect(), true);
            return Ok(());
        }
        self.is_padded = self.width > 1 && (1..self.width).all(|place| self.row.get(place).starts_with(' '));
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
        self.is_held = self.row.advance()?;
        // pandas and R write row numbers without a name.
        let is_free = self.columns.iter().all(|(name, place)| *place > 0 && !same_name(name, "c1"));
        if self.is_held && is_free && self.cell(0).parse::<u64>().is_ok() {
            self.columns.insert(0, ("c1".into(), 0));
        }
        Ok(())
    }

    /// Moves to the next row, or returns false.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if !std::mem::take(&mut self.is_held) && !self.row.advance()? {
            return Ok(false);
        }
        let (fields, header_line) = (self.row.len(), self.header_line);
        let needed = self.columns.last().map_or(0, |column| column.1 + 1);
        if fields != self.columns.len() || needed != fields {
            let is_named = |place: &usize| self.columns.iter().any(|column| column.1 == *place);
            let stray = (0..fields).find(|place| !is_named(place) && !self.row.get(*place).trim().is_empty());
            if fields < needed || stray.is_some_and(|place| place >= self.width) {
                let (width, separator) = (self.width, char::from(self.row.delimiter).escape_default());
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
        let cell = self.row.get(place);
        if self.is_padded { cell.trim() } else { cell }
    }

    /// The values of the row, without spaces around them, and each with the number of its column.
    fn values(&self) -> impl Iterator<Item = (usize, &str)> {
        self.columns.iter().map(|own| self.cell(own.1).trim()).enumerate().filter(|own| !own.1.is_empty())
    }

    /// Whether the row could be one of units, or the second line of a header.
    pub(super) fn has_only_words(&self) -> bool {
        self.columns.len() > 1 && !self.values().any(|own| is_figure(own.1))
    }

    /// The column with the label, if the row is a spreadsheet's total: that label, and then only figures.
    pub(super) fn total_label(&self) -> Option<usize> {
        let mut values = self.values().peekable();
        let (column, label) = values.next()?;
        let is_label = TOTALS.iter().any(|own| same_name(own, label.trim_end_matches([':', ' '])));
        (is_label && values.peek().is_some() && values.all(|own| is_figure(own.1))).then_some(column)
    }
}
