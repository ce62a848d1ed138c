//! Values as text and as JSON, spelled so that they read back the same. One that cannot be shown is an error.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, RecordBatch, StringArray, StructArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use chrono::{DateTime, Offset, TimeZone};
use icefold_base::{Result, error};
use icefold_table::schema::{UTC, variant};

/// Each value as text, or `None` for a null.
pub fn texts(values: &ArrayRef) -> Result<Vec<Option<String>>> {
    let values = with_children(&with_variants_as_text(values)?, &|_, child| with_quotes(child))?;
    spelled(&with_exact_offsets(&values)?).map_err(unshowable)
}

/// For what is nested: quotes each string that would otherwise pass for a null, for nothing, or for several values.
fn with_quotes(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_string() {
        return with_children(values, &|_, child| with_quotes(child));
    }
    let shown = |text: &str| {
        let is_plain = !text.is_empty()
            && text.trim() == text
            && !text.eq_ignore_ascii_case("NULL")
            && !text.contains([',', '[', ']', '{', '}', '"'])
            && !text.contains(": ");
        if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
    };
    let texts = cast(values, &DataType::LargeUtf8)?;
    Ok(Arc::new(LargeStringArray::from_iter(texts.as_string::<i64>().iter().map(|text| text.map(shown)))))
}

/// Each value as JSON, or `None` for a null.
pub fn json(values: &ArrayRef) -> Result<Vec<Option<Vec<u8>>>> {
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Spellings));
    let values = with_text_keys(&with_exact_offsets(&with_variants_as_text(values)?)?)?;
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let mut encoder = make_encoder(&field, &values, &options).map_err(unshowable)?;
    let encoded = (0..values.len()).map(|row| {
        let mut text = Vec::new();
        (!encoder.is_null(row)).then(|| encoder.encode(row, &mut text)).map(|()| text)
    });
    Ok(encoded.collect())
}

/// Each row as a JSON object.
pub fn json_rows(batch: &RecordBatch) -> Result<impl Iterator<Item = Vec<u8>> + use<>> {
    Ok(json(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef))?.into_iter().flatten())
}

fn unshowable(cause: ArrowError) -> icefold_base::Error {
    error!(Invalid, "a value cannot be shown: {cause}")
}

fn spelled(values: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    let options = FormatOptions::default().with_null("NULL").with_display_error(false);
    let (formatter, nulls) = (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
    let text = |row| match formatter.value(row).try_to_string()? {
        text if text == "<invalid>" && values.data_type().is_temporal() => {
            Err(ArrowError::CastError("it is too long a span".into()))
        }
        text => Ok(text),
    };
    (0..values.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text(row)).transpose())
        .collect()
}

/// `values` with each array that is nested in it changed, which may change that array's type.
fn with_children(values: &ArrayRef, change: &dyn Fn(usize, &ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    use DataType::*;
    if !values.data_type().is_nested() {
        return Ok(values.clone());
    }
    let data = values.to_data();
    let children = data
        .child_data()
        .iter()
        .enumerate()
        .map(|(place, child)| Ok(change(place, &make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<Vec<_>>>()?;
    let retyped = |place: usize, field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(children[place].data_type().clone()))
    };
    let kind = match values.data_type() {
        List(item) => List(retyped(0, item)),
        LargeList(item) => LargeList(retyped(0, item)),
        FixedSizeList(item, size) => FixedSizeList(retyped(0, item), *size),
        Map(entry, is_sorted) => Map(retyped(0, entry), *is_sorted),
        Struct(fields) => Struct(fields.iter().enumerate().map(|(place, field)| retyped(place, field)).collect()),
        _ => return Ok(values.clone()),
    };
    Ok(make_array(data.into_builder().data_type(kind).child_data(children).build()?))
}

fn with_variants_as_text(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        kind if variant::is_variant(kind) => Ok(Arc::new(variant::to_json(values)?)),
        kind if kind.is_nested() => with_children(values, &|_, child| with_variants_as_text(child)),
        _ => Ok(values.clone()),
    }
}

/// An offset is spelled in minutes, and before about 1900 most zones had one with seconds. Such times are shown in UTC.
fn with_exact_offsets(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Timestamp(unit, Some(name)) if !name.starts_with(['+', '-']) => {
            let zone: Tz = name.parse()?;
            let seconds =
                cast(&cast(values, &DataType::Timestamp(TimeUnit::Second, Some(name.clone())))?, &DataType::Int64)?;
            let times =
                seconds.as_primitive::<Int64Type>().iter().filter_map(|second| DateTime::from_timestamp(second?, 0));
            let mut offsets =
                times.map(|time| zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc());
            let is_exact = offsets.all(|offset| offset % 60 == 0);
            Ok(if is_exact { values.clone() } else { cast(values, &DataType::Timestamp(*unit, Some(UTC.into())))? })
        }
        kind if kind.is_nested() => with_children(values, &|_, child| with_exact_offsets(child)),
        _ => Ok(values.clone()),
    }
}

/// A JSON object has no place for keys that are not text.
fn with_text_keys(values: &ArrayRef) -> Result<ArrayRef> {
    let entry = |place, side: &ArrayRef| match place {
        0 => Ok(Arc::new(StringArray::from(json_strings(side).map_err(unshowable)?)) as ArrayRef),
        _ => with_text_keys(side),
    };
    match values.data_type() {
        DataType::Map(..) => with_children(values, &|_, entries| with_children(entries, &entry)),
        kind if kind.is_nested() => with_children(values, &|_, child| with_text_keys(child)),
        _ => Ok(values.clone()),
    }
}

/// Bytes are in Base64, as JSON usually has them. Sixteen are most likely a uuid, and stay in hex.
fn json_strings(values: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    if !is_base64(values.data_type()) {
        return spelled(values);
    }
    let bytes = cast(values, &DataType::LargeBinary)?;
    Ok(bytes.as_binary::<i64>().iter().map(|own| own.map(|own| base64::prelude::BASE64_STANDARD.encode(own))).collect())
}

fn is_base64(kind: &DataType) -> bool {
    use DataType::*;
    matches!(kind, Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) && *kind != FixedSizeBinary(16)
}

/// Arrow would write null for NaN and the infinities, and the text of its error for a time that it cannot show.
#[derive(Debug)]
struct Spellings;

struct Spelled {
    texts: Vec<Option<String>>,
    is_number: bool,
}

impl EncoderFactory for Spellings {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        values: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let kind = values.data_type();
        if !kind.is_floating() && !kind.is_temporal() && !is_base64(kind) {
            return Ok(None);
        }
        let spelled = Spelled { texts: json_strings(values)?, is_number: kind.is_floating() };
        Ok(Some(NullableEncoder::new(Box::new(spelled), values.nulls().cloned())))
    }
}

impl Encoder for Spelled {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let (quote, text) = match (self.texts[row].as_deref(), self.is_number) {
            (None, _) => ("", "null"),
            (Some("inf"), true) => ("\"", "Infinity"),
            (Some("-inf"), true) => ("\"", "-Infinity"),
            (Some(number), true) if number != "NaN" => ("", number),
            (Some(text), _) => ("\"", text),
        };
        out.extend([quote, text, quote].into_iter().flat_map(str::bytes));
    }
}
