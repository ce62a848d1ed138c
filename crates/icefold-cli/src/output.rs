//! Prints results, on standard output.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use icefold_ingest::text::show;

use crate::failure::Failure;
use crate::table::{self, Expanded};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
    Markdown,
}

/// A table's columns are as wide as their widest value, so its rows are held back. This many at most.
const TABLE_ROWS: usize = 100_000;

/// How results are printed. All but the format are about tables alone.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub format: Format,
    pub expanded: Expanded,
    pub max_rows: Option<usize>,
    /// Whether the caller shows the table, so that it can use a pager.
    pub is_paged: bool,
}

/// Prints one result as its batches arrive. Nothing is printed before the first, so a failure leaves no header.
pub struct Printer {
    style: Style,
    format: Format,
    pub schema: SchemaRef,
    /// By column.
    held: Vec<Vec<String>>,
    pub rows: usize,
    /// Whether rows were left out, past [`Style::max_rows`].
    pub is_cut: bool,
}

impl From<Format> for Style {
    fn from(format: Format) -> Self {
        Self { format, ..Self::default() }
    }
}

impl Printer {
    pub fn new(style: Style, schema: SchemaRef) -> Self {
        let held = vec![Vec::new(); schema.fields().len()];
        Self { style, format: style.format, schema, held, rows: 0, is_cut: false }
    }

    pub fn push(&mut self, mut batch: RecordBatch) -> Result<(), Failure> {
        if let (Format::Table, Some(most)) = (self.format, self.style.max_rows)
            && self.rows + batch.num_rows() > most
        {
            (batch, self.is_cut) = (batch.slice(0, most - self.rows), true);
        }
        let (mut out, is_first, count) = (Vec::new(), self.rows == 0, batch.num_rows());
        self.rows += count;
        match self.format {
            _ if count == 0 => {}
            Format::Table => {
                for (held, values) in self.held.iter_mut().zip(batch.columns()) {
                    held.extend(show::texts(values)?.into_iter().map(|text| text.unwrap_or_else(|| "NULL".into())));
                }
                if self.held_rows() >= TABLE_ROWS {
                    out = self.table()?.into();
                }
            }
            Format::Json | Format::Ndjson => {
                for (place, row) in show::json_rows(&batch)?.enumerate() {
                    out.extend((self.format == Format::Json).then_some(if is_first && place == 0 {
                        b'['
                    } else {
                        b','
                    }));
                    out.extend(row);
                    out.extend((self.format == Format::Ndjson).then_some(b'\n'));
                }
            }
            Format::Csv | Format::Tsv | Format::Markdown => {
                if is_first {
                    self.header(&mut out)?;
                }
                let mut columns = batch.columns().iter().map(show::texts).collect::<Result<Vec<_>, _>>()?;
                for row in 0..count {
                    self.line(columns.iter_mut().map(|texts| texts[row].take()).collect(), &mut out)?;
                }
            }
        }
        Ok(std::io::stdout().write_all(&out)?)
    }

    /// Gives what is left for the caller to show, which is nothing unless the style is paged.
    pub fn finish(&mut self) -> Result<String, Failure> {
        let mut out = Vec::new();
        match (self.format, self.rows) {
            // A statement such as CREATE has no result, not even an empty one.
            _ if self.schema.fields().is_empty() => {}
            (Format::Table, rows) if rows > 0 && self.held_rows() == 0 => {}
            (Format::Table, _) if self.style.is_paged => return self.table(),
            (Format::Table, _) => out = self.table()?.into(),
            (Format::Json, rows) => writeln!(out, "{}]", if rows == 0 { "[" } else { "" })?,
            (Format::Csv | Format::Tsv | Format::Markdown, 0) => self.header(&mut out)?,
            _ => {}
        }
        let mut stdout = std::io::stdout();
        stdout.write_all(&out).and_then(|()| stdout.flush())?;
        Ok(String::new())
    }

    fn held_rows(&self) -> usize {
        self.held.first().map_or(0, Vec::len)
    }

    fn table(&mut self) -> Result<String, Failure> {
        let (before, columns) = (self.rows - self.held_rows(), self.held.iter_mut().map(std::mem::take).collect());
        let names = Vec::from_iter(self.schema.fields().iter().map(|field| field.name().as_str()));
        table::render(&names, columns, before, self.style.expanded)
    }

    fn header(&self, out: &mut Vec<u8>) -> Result<(), Failure> {
        self.line(self.schema.fields().iter().map(|field| Some(field.name().clone())).collect(), out)?;
        if self.format == Format::Markdown {
            self.line(vec![Some("---".into()); self.schema.fields().len()], out)?;
        }
        Ok(())
    }

    /// In CSV and TSV a null is nothing at all, and an empty string is `""`.
    fn line(&self, cells: Vec<Option<String>>, out: &mut Vec<u8>) -> Result<(), Failure> {
        let separator = if self.format == Format::Tsv { '\t' } else { ',' };
        // With one column, nothing else shows a reader which separator is meant.
        let is_alone = cells.len() == 1;
        let is_special = |c: char| "\"\n\r\u{FEFF}".contains(c) || c == separator || (is_alone && ",;|\t".contains(c));
        let spell = |cell: Option<String>| match (self.format, cell) {
            (Format::Markdown, None) => "NULL".into(),
            (Format::Markdown, Some(text)) => text
                .replace('\\', "\\\\")
                .replace('|', "\\|")
                .replace('<', "&lt;")
                .replace("\r\n", "\n")
                .replace(['\n', '\r'], "<br>"),
            (_, Some(text)) if text.trim().is_empty() || text.contains(is_special) => {
                format!("\"{}\"", text.replace('"', "\"\""))
            }
            (_, text) => text.unwrap_or_default(),
        };
        let cells: Vec<String> = cells.into_iter().map(spell).collect();
        match self.format {
            Format::Markdown => Ok(writeln!(out, "| {} |", cells.join(" | "))?),
            _ => Ok(writeln!(out, "{}", cells.join(&separator.to_string()))?),
        }
    }
}
