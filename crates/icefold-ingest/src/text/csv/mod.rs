//! CSV as people save it. Every row is looked at before a column gets its type.

mod column;
mod fields;
mod reading;
mod rows;
mod title;

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch, StringArray, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use chrono::format::StrftimeItems;
use encoding_rs::Encoding;
use iceberg::spec::{NestedField, NestedFieldRef};
use icefold_base::{Result, bail, error};
use icefold_storage::{Downloads, Input, Storage};
use icefold_table::schema::shape::same_name;

use self::column::{Evidence, Typed, keep_as_text};
use self::rows::Rows;
use super::{BATCH_BYTES, Batches, at_line, declared_types, inputs_at, shown, streamed};

/// What the user says of the files. Whatever is left out is worked out from them.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What separates fields.
    pub delimiter: Option<u8>,
    /// What comes before a quote inside quotes, beside another quote.
    pub escape: Option<u8>,
    /// Whether a quote is a character like any other.
    pub is_unquoted: bool,
    /// Whether the first row names the columns. It does unless this is false.
    pub header: Option<bool>,
    /// Lines above the header.
    pub skip_rows: u64,
    /// The character set, unless that is UTF-8 or UTF-16.
    pub encoding: Option<&'static Encoding>,
    /// The decimal mark. The other of `.` and `,` then groups digits.
    pub decimal: Option<char>,
    /// As `strftime` has it.
    pub date_format: Option<String>,
    /// What stands for null, beside nothing at all.
    pub null: Option<String>,
    /// Whether columns that `types` leaves out are strings.
    pub all_text: bool,
    /// The types of some columns, by name. Without a header, the columns in order.
    pub types: Vec<NestedFieldRef>,
    /// Types for the columns that the files turn out to have, and that `types` leaves out.
    pub wanted: super::Wanted,
}

impl Options {
    /// Sets the character set by any of its usual names.
    pub fn set_encoding(&mut self, name: &str) -> Result<()> {
        let known = Encoding::for_label_no_replacement(name.replace("latin-", "latin").as_bytes());
        self.encoding = Some(known.ok_or_else(|| error!(Invalid, "there is no encoding {name}; try 'windows-1252'"))?);
        Ok(())
    }

    /// Sets how dates are spelled.
    pub fn set_date_format(&mut self, format: &str) -> Result<()> {
        if !format.contains('%') || StrftimeItems::new(format).parse().is_err() {
            bail!(Invalid, "date_format must be written as for strftime, such as '%d/%m/%Y', and not as '{format}'");
        }
        self.date_format = Some(format.into());
        Ok(())
    }
}

/// Some files whose columns are known.
#[derive(Debug)]
pub struct CsvFiles {
    storage: Storage,
    inputs: Vec<Input>,
    options: Options,
    columns: Vec<(String, Typed)>,
}

/// For each column, its place in the rows of a file that has the same ones in any order.
fn places(rows: &Rows, names: &[&str], first: &Input) -> Result<Vec<usize>> {
    let place = |name: &&str| rows.columns.iter().find(|own| same_name(&own.0, name)).map(|own| own.1);
    match names.iter().map(place).collect::<Option<Vec<_>>>() {
        Some(places) if places.len() == rows.columns.len() => Ok(places),
        _ => {
            let own = Vec::from_iter(rows.columns.iter().map(|own| own.0.as_str())).join(", ");
            let (names, first) = (names.join(", "), &first.location);
            Err(at_line(
                &rows.row.input,
                rows.header_line,
                format_args!("its columns are ({own}), and those of {first} ({names})"),
            ))
        }
    }
}

impl CsvFiles {
    /// Reads the files at `path` once, to learn their columns.
    pub async fn open(storage: &Storage, path: &str, options: Options) -> Result<Self> {
        let (inputs, own) = (inputs_at(storage, path).await?, storage.clone());
        storage
            .read_inputs(move |downloads| {
                let columns = survey(downloads, &inputs, &options)?;
                Ok(Self { storage: own, inputs, options, columns })
            })
            .await
    }

    /// The columns.
    pub fn fields(&self) -> Vec<NestedFieldRef> {
        let field =
            |((name, typed), id): (&(String, Typed), i32)| NestedField::optional(id, name, typed.kind.clone().into());
        self.columns.iter().zip(1..).map(field).map(Arc::new).collect()
    }

    /// The rows, with the `schema` of [`Self::fields`]. A timestamp without a zone is in that of its column there.
    pub fn read(self: &Arc<Self>, schema: SchemaRef) -> Batches {
        let this = self.clone();
        streamed(&self.storage, move |downloads, emit| {
            let names = Vec::from_iter(this.columns.iter().map(|column| column.0.as_str()));
            for input in &this.inputs {
                let mut rows = Rows::open(downloads, input, &this.options)?;
                let places = places(&rows, &names, &this.inputs[0])?;
                while let Some(batch) = this.next_batch(&mut rows, &places, &schema)? {
                    if !emit(batch) {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    fn next_batch(&self, rows: &mut Rows, places: &[usize], schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let (mut texts, mut lines, mut bytes) =
            (Vec::from_iter(places.iter().map(|_| StringBuilder::new())), Vec::new(), 0);
        while bytes < BATCH_BYTES && rows.advance()? {
            lines.push(rows.row.line);
            for (((name, typed), texts), &place) in self.columns.iter().zip(&mut texts).zip(places) {
                let cell = rows.cell(place);
                bytes += cell.len() + 8;
                let wrong = || rows.wrong(format_args!("{} in column {name} is no {}", shown(cell), typed.kind));
                let is_empty_string =
                    cell.is_empty() && rows.row.is_quoted(place) && typed.has_empty_value(&self.options);
                texts.append_option(if is_empty_string {
                    Some("".into())
                } else {
                    typed.canonical(cell, &self.options).ok_or_else(wrong)?
                });
            }
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cast =
            |((mut texts, field), (name, typed)): ((StringBuilder, &arrow::datatypes::FieldRef), &(String, Typed))| {
                let texts = texts.finish();
                if typed.is_bytes() {
                    return Ok(cast_with_options(&from_hex(&texts), field.data_type(), &strict)?);
                }
                cast_with_options(&texts, field.data_type(), &strict).map_err(|_| {
                    let fails =
                        |&row: &usize| cast_with_options(&texts.slice(row, 1), field.data_type(), &strict).is_err();
                    let row = (0..lines.len()).find(fails).unwrap_or(0);
                    at_line(
                        &rows.row.input,
                        lines[row],
                        format_args!("{} in column {name} is no {}", shown(texts.value(row)), typed.kind),
                    )
                })
            };
        if lines.is_empty() {
            return Ok(None);
        }
        let columns = texts.into_iter().zip(schema.fields()).zip(&self.columns).map(cast).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }
}

/// The digits have been checked.
fn from_hex(texts: &StringArray) -> BinaryArray {
    texts.iter().map(|text| super::from_hex(text?)).collect()
}

fn survey(downloads: &Downloads, inputs: &[Input], options: &Options) -> Result<Vec<(String, Typed)>> {
    let (mut columns, mut delimiter) = (Vec::<(String, Evidence)>::new(), b',');
    for input in inputs {
        let mut rows = Rows::open(downloads, input, options)?;
        if columns.is_empty() {
            let names = Vec::from_iter(rows.columns.iter().map(|column| column.0.as_str()));
            let declared = declared_types(input, &names, &options.types, &options.wanted)?;
            columns =
                names.iter().zip(declared).map(|(name, own)| (name.to_string(), Evidence::new(own, options))).collect();
        }
        delimiter = if rows.row.delimiter == b',' { delimiter } else { rows.row.delimiter };
        let places = places(&rows, &Vec::from_iter(columns.iter().map(|column| column.0.as_str())), &inputs[0])?;
        survey_file(&mut rows, &places, &mut columns, options)?;
    }
    let decide =
        |(name, evidence): (String, Evidence)| evidence.decide(&name, delimiter, options).map(|typed| (name, typed));
    columns.into_iter().map(decide).collect()
}

/// A row of units below the header, or a total below the rows, would pass for data and turn numbers into text.
fn survey_file(rows: &mut Rows, places: &[usize], columns: &mut [(String, Evidence)], options: &Options) -> Result<()> {
    let (input, mut count, mut words, mut total) = (rows.row.input.clone(), 0u64, None, None);
    while rows.advance()? {
        count += 1;
        if count == 1 && rows.has_only_words() {
            words = Some((rows.row.line, Vec::from_iter(places.iter().map(|&place| rows.cell(place).to_owned()))));
            continue;
        }
        total = rows.total_label().filter(|_| count > 2).map(|column| (rows.row.line, column));
        for ((name, evidence), &place) in columns.iter_mut().zip(places) {
            evidence.see(rows.cell(place), &input, rows.row.line, name, options)?;
        }
    }
    let is_open = |name: &str| !options.all_text && !options.types.iter().any(|own| same_name(&own.name, name));
    if let Some((line, name)) = total.map(|(line, column)| (line, &rows.columns[column].0)).filter(|own| is_open(own.1))
    {
        let keep = keep_as_text(name);
        return Err(at_line(
            &input,
            line,
            format_args!("it looks like a total of the rows above; remove it, or {keep}"),
        ));
    }
    let Some((line, cells)) = words else { return Ok(()) };
    for ((name, evidence), cell) in columns.iter_mut().zip(cells) {
        let had_type = evidence.has_type();
        evidence.see(&cell, &input, line, name, options)?;
        if count > 2 && had_type && !evidence.has_type() {
            let (cell, keep) = (shown(&cell), keep_as_text(name));
            return Err(at_line(
                &input,
                line,
                format_args!(
                    "{cell} in column {name} is not like the values below; remove a row of units or headings, or {keep}"
                ),
            ));
        }
    }
    Ok(())
}
