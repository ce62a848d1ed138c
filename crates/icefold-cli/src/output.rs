//! Prints results, on standard output.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use icefold_ingest::text::show;

use crate::failure::Failure;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
    Markdown,
}

/// A table's columns are as wide as their widest value, so its rows are held back. This many at most.
const TABLE_ROWS: usize = 100_000;

/// Prints one result as its batches arrive. Nothing is printed before the first, so a failure leaves no header.
pub struct Printer {
    format: Format,
    pub schema: SchemaRef,
    held: Vec<RecordBatch>,
    pub rows: usize,
}

impl Printer {
    pub fn new(format: Format, schema: SchemaRef) -> Self {
        Self { format, schema, held: Vec::new(), rows: 0 }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        let (mut out, is_first, count) = (Vec::new(), self.rows == 0, batch.num_rows());
        match self.format {
            _ if count == 0 => {}
            Format::Table => {
                let text = |column| Ok(Arc::new(StringArray::from(show::texts(column)?)) as ArrayRef);
                let columns = batch.columns().iter().map(text).collect::<Result<_, Failure>>()?;
                self.held.push(RecordBatch::try_new_with_options(
                    self.text_schema(),
                    columns,
                    &RecordBatchOptions::new().with_row_count(Some(count)),
                )?);
                if self.held.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS {
                    self.table(&mut out)?;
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
        self.rows += count;
        Ok(std::io::stdout().write_all(&out)?)
    }

    pub fn finish(&mut self) -> Result<(), Failure> {
        let mut out = Vec::new();
        match (self.format, self.rows) {
            // A statement such as CREATE has no result, not even an empty one.
            _ if self.schema.fields().is_empty() => {}
            (Format::Table, rows) if rows == 0 || !self.held.is_empty() => self.table(&mut out)?,
            (Format::Json, rows) => writeln!(out, "{}]", if rows == 0 { "[" } else { "" })?,
            (Format::Csv | Format::Tsv | Format::Markdown, 0) => self.header(&mut out)?,
            _ => {}
        }
        let mut stdout = std::io::stdout();
        Ok(stdout.write_all(&out).and_then(|()| stdout.flush())?)
    }

    fn text_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(Vec::from_iter(
            self.schema.fields().iter().map(|own| Field::new(own.name(), DataType::Utf8, true)),
        )))
    }

    fn table(&mut self, out: &mut Vec<u8>) -> Result<(), Failure> {
        let mut batches = std::mem::take(&mut self.held);
        batches.push(RecordBatch::new_empty(self.text_schema()));
        Ok(writeln!(
            out,
            "{}",
            pretty_format_batches_with_options(&batches, &FormatOptions::default().with_null("NULL"))?
        )?)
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
