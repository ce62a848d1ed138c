//! Results in PostgreSQL's types and formats.
//!
//! arrow-pg encodes most. It has no maps or nested lists, and no decimals past 28 digits, so those are done here.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, TimeUnit};
use icefold_base::{bail, error};
use icefold_ingest::text::show;
use icefold_table::schema::UTC;
use pgwire::api::Type;
use pgwire::api::results::{DataRowEncoder, FieldFormat, FieldInfo};
use pgwire::messages::data::{DataRow, RowDescription};

use crate::failure::Result;

pub(super) struct Columns(Arc<Vec<FieldInfo>>);

/// The names and types that a client was last told a statement has.
pub(super) type Described = Arc<parking_lot::Mutex<Option<Vec<(String, Type)>>>>;

/// The rows of one batch.
pub(super) struct Rows {
    fields: Arc<Vec<FieldInfo>>,
    columns: Vec<Column>,
    encoder: DataRowEncoder,
    rows: std::ops::Range<usize>,
}

enum Column {
    Typed(Field, ArrayRef),
    /// Each value as it is sent.
    Encoded(BinaryArray),
}

/// A client gives no format, one for all, or one for each.
pub(super) fn is_binary(formats: &[i16], at: usize) -> Result<bool> {
    match formats {
        [] => Ok(false),
        [all] => Ok(*all == 1),
        each => Ok(*each.get(at).ok_or_else(|| error!(Invalid, "there are more values than formats for them"))? == 1),
    }
}

pub(super) fn type_of(kind: &DataType) -> Type {
    match kind {
        DataType::Dictionary(_, values) => type_of(values),
        DataType::Null => Type::TEXT,
        _ if kind.is_nested() => Type::JSON,
        _ if kind.is_decimal() => Type::NUMERIC,
        _ => arrow_pg::datatypes::into_pg_type(kind).unwrap_or(Type::TEXT),
    }
}

impl Columns {
    pub(super) fn new(schema: &Schema, formats: &[i16]) -> Result<Self> {
        if i16::try_from(schema.fields().len()).is_err() {
            bail!(Unsupported, "the PostgreSQL protocol carries {} columns at most; select fewer", i16::MAX);
        }
        let info = |(at, field): (usize, &FieldRef)| {
            let format = if is_binary(formats, at)? { FieldFormat::Binary } else { FieldFormat::Text };
            Ok(FieldInfo::new(field.name().replace('\0', " "), None, None, type_of(field.data_type()), format))
        };
        Ok(Self(Arc::new(schema.fields().iter().enumerate().map(info).collect::<Result<_>>()?)))
    }

    /// A column without an alias is named after its expression, in which the parameters' values change.
    fn outline(&self) -> Vec<(String, Type)> {
        let name = |info: &FieldInfo| if info.name().contains('(') { String::new() } else { info.name().into() };
        self.0.iter().map(|info| (name(info), info.datatype().clone())).collect()
    }

    /// Drivers keep a description, and would misread the rows of a table that has been altered since.
    pub(super) fn check_against(&self, described: &Described) -> Result<()> {
        if described.lock().as_ref().is_some_and(|known| *known != self.outline()) {
            bail!(Unsupported, "cached plan must not change result type; prepare the statement again");
        }
        Ok(())
    }

    pub(super) fn describe(&self, described: &Described) -> RowDescription {
        *described.lock() = Some(self.outline());
        RowDescription::new(self.0.iter().map(Into::into).collect())
    }

    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns =
            batch.columns().iter().zip(&*self.0).map(|(values, info)| column(values, info)).collect::<Result<_>>()?;
        Ok(Rows {
            fields: self.0.clone(),
            columns,
            encoder: DataRowEncoder::new(self.0.clone()),
            rows: 0..batch.num_rows(),
        })
    }
}

fn column(values: &ArrayRef, info: &FieldInfo) -> Result<Column> {
    // The encoder would send a time that it cannot spell as null.
    if matches!(values.data_type(), DataType::Date32 | DataType::Timestamp(..)) {
        let ticks = cast(values, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>();
        let ends = Int64Array::from(vec![arrow::compute::min(ticks), arrow::compute::max(ticks)]);
        show::texts(&cast(&ends, values.data_type())?)?;
    }
    let plain = match values.data_type() {
        DataType::Dictionary(_, kind) => return column(&cast(values, kind)?, info),
        kind if kind.is_nested() => return Ok(Column::Encoded(show::json(values)?.into_iter().collect())),
        _ if *info.datatype() == Type::NUMERIC || *info.datatype() == Type::TEXT => {
            let texts = cast(values, &DataType::Utf8)?;
            let texts = texts.as_string::<i32>();
            return Ok(Column::Encoded(match info.format() {
                FieldFormat::Binary if *info.datatype() == Type::NUMERIC => {
                    texts.iter().map(|text| text.map(numeric)).collect()
                }
                _ => texts.clone().into(),
            }));
        }
        kind if kind.is_floating() && info.format() == FieldFormat::Text => {
            let texts = cast(values, &DataType::Utf8)?;
            return Ok(Column::Encoded(texts.as_string::<i32>().iter().map(|text| text.map(float_text)).collect()));
        }
        DataType::Int8 => DataType::Int16,
        // The text form of an offset has only whole hours.
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| UTC.into())),
        DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::Float16 => DataType::Float32,
        kind => kind.clone(),
    };
    Ok(Column::Typed(Field::new("", plain.clone(), true), cast(values, &plain)?))
}

fn float_text(arrows: &str) -> &str {
    match arrows {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        number => number.strip_suffix(".0").unwrap_or(number),
    }
}

/// The binary form of a decimal number: its digit count, weight, sign and scale, and then digits in base 10,000.
pub(super) fn numeric(text: &str) -> Vec<u8> {
    let unsigned = text.trim_start_matches('-');
    let (whole, part) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{part:0<after$}");
    let digit = |four: &[u8]| four.iter().fold(0, |sum, digit| 10 * sum + i16::from(digit & 15));
    let digits = Vec::from_iter(padded.as_bytes().chunks(4).map(digit));
    let first = digits.iter().position(|&digit| digit != 0);
    let digits =
        first.zip(digits.iter().rposition(|&digit| digit != 0)).map_or(&[][..], |(first, last)| &digits[first..=last]);
    let weight = first.map_or(0, |first| (before / 4) as i16 - 1 - first as i16);
    let header = [digits.len() as i16, weight, if unsigned.len() < text.len() { 0x4000 } else { 0 }, part.len() as i16];
    header.iter().chain(digits).flat_map(|word| word.to_be_bytes()).collect()
}

impl Iterator for Rows {
    type Item = Result<DataRow>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.rows.next()?;
        let encoded = self.columns.iter().zip(&*self.fields).try_for_each(|(column, info)| match column {
            Column::Typed(field, values) => {
                arrow_pg::encoder::encode_value(&mut self.encoder, values, row, field, info)
            }
            Column::Encoded(values) => {
                let bytes = values.is_valid(row).then(|| values.value(row));
                self.encoder.encode_field_with_type_and_format(
                    &bytes,
                    &Type::BYTEA,
                    FieldFormat::Binary,
                    info.format_options(),
                )
            }
        });
        let row = self.encoder.take_row();
        Some(
            encoded
                .map(|()| row)
                .map_err(|cause| error!(Unsupported, "a value cannot be sent: {cause}; cast it to a string").into()),
        )
    }
}
