//! A query history in CSV.

use std::io::Read;

use icefold_base::{Result, error};
use icefold_ingest::text::{Text, unreadable};
use icefold_storage::Input;

use super::record::{Emit, Place, Record, Role, role_of};

/// How many rows of a title may stand above the header.
const MAX_TITLE_ROWS: usize = 10;

/// Where a file's header is, and what it says.
pub(super) struct Header {
    delimiter: u8,
    rows_before: usize,
    /// Each known column with its place, the preferred ones first.
    columns: Vec<(Role, usize)>,
}

fn rows<R: Read>(text: R, delimiter: u8) -> csv::ByteRecordsIntoIter<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
        .into_byte_records()
}

impl Header {
    /// That of a file that begins with `head`, if it has a column of queries.
    pub(super) fn find(head: &[u8]) -> Option<Self> {
        let with = |delimiter: u8| {
            // A line of a script may well have a column of such a name.
            let is_sql = |row: &csv::ByteRecord| {
                let first = String::from_utf8_lossy(&row[0]).trim_start().to_lowercase();
                ["select", "with ", "insert ", "create ", "--", "/*", "("].iter().any(|start| first.starts_with(start))
            };
            let mut first = rows(head, delimiter)
                .map_while(Result::ok)
                .take_while(|row| !is_sql(row))
                .take(MAX_TITLE_ROWS)
                .enumerate();
            first.find_map(|(rows_before, row)| {
                let known = row.iter().enumerate().filter_map(|(place, name)| {
                    role_of(String::from_utf8_lossy(name).trim()).map(|(role, rank)| (rank, role, place))
                });
                let mut known = Vec::from_iter(known);
                known.sort_by_key(|column| column.0);
                let columns = Vec::from_iter(known.into_iter().map(|(_, role, place)| (role, place)));
                columns
                    .iter()
                    .any(|own| own.0 == Role::Text)
                    .then_some((row.len(), Self { delimiter, rows_before, columns }))
            })
        };
        let (width, header) = [b'|', b'\t', b';', b','].into_iter().filter_map(with).max_by_key(|found| found.0)?;
        // In a file of one column, a comma is the query's own.
        Some(if width == 1 { Self { delimiter: 0, ..header } } else { header })
    }

    pub(super) fn read(&self, text: Text, input: &Input, emit: Emit<'_>) -> Result<()> {
        for row in rows(text, self.delimiter).skip(self.rows_before + 1) {
            let row = row.map_err(|cause| match cause.kind() {
                csv::ErrorKind::Io(cause) => unreadable(input, cause),
                _ => error!(Invalid, "cannot read {}: {cause}", input.location),
            })?;
            if row.iter().all(|cell| cell.trim_ascii().is_empty()) {
                continue;
            }
            let cell =
                |role: Role| Some(String::from_utf8_lossy(row.get(self.columns.iter().find(|own| own.0 == role)?.1)?));
            emit(Record::of_export(Place::Line(row.position().map_or(0, csv::Position::line)), cell))?;
        }
        Ok(())
    }
}
