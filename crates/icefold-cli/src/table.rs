//! Lays rows out for people: as a table, or each as a record of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::pretty::pretty_format_batches;
use console::{Term, measure_text_width};

use crate::failure::Failure;

/// More would make so many lines that scrolling sideways is the lesser evil.
const MAX_ROWS_EXPANDED: usize = 10;

/// Whether each row is shown as a record, with a line for each column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Expanded {
    On,
    Off,
    /// If there are few rows, and they are too wide for the terminal.
    #[default]
    Auto,
}

/// The lines and columns of standard output, if that is a terminal.
pub fn terminal_size() -> Option<(usize, usize)> {
    Term::stdout().size_checked().map(|(lines, columns)| (lines.into(), columns.into()))
}

pub fn width_of(text: &str) -> usize {
    text.lines().map(measure_text_width).max().unwrap_or(0)
}

/// `columns` has the values of each of `names`, and `before` is how many rows of this result came earlier.
pub fn render(names: &[&str], columns: Vec<Vec<String>>, before: usize, expanded: Expanded) -> Result<String, Failure> {
    let rows = columns.first().map_or(0, Vec::len);
    if expanded == Expanded::On && rows > 0 {
        return Ok(records(names, &columns, before));
    }
    let fields = Vec::from_iter(names.iter().map(|name| Field::new(*name, DataType::Utf8, false)));
    let arrays = columns.iter().map(|texts| Arc::new(StringArray::from_iter_values(texts)) as ArrayRef);
    let table = pretty_format_batches(&[RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays.collect())?])?;
    let table = format!("{table}\n");
    let may_expand = expanded == Expanded::Auto && (1..=MAX_ROWS_EXPANDED).contains(&rows) && names.len() > 1;
    let is_too_wide = || terminal_size().is_some_and(|(_, most)| width_of(&table) > most);
    Ok(if may_expand && is_too_wide() { records(names, &columns, before) } else { table })
}

fn records(names: &[&str], columns: &[Vec<String>], before: usize) -> String {
    let (width, mut text) = (names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0), String::new());
    for row in 0..columns.first().map_or(0, Vec::len) {
        text += &format!("{:-<width$}-+\n", format!("-[ RECORD {} ]", before + row + 1));
        for (name, values) in names.iter().zip(columns) {
            let value = values[row].replace('\n', &format!("\n{:width$} | ", ""));
            text += &format!("{name}{} | {value}\n", " ".repeat(width - measure_text_width(name)));
        }
    }
    text
}
