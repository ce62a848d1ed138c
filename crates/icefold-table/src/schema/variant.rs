//! Variants in Arrow: each value's two strings of bytes, as the specification encodes them without shredding.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use icefold_base::{Error, Result, error};
use parquet::variant::{VariantArray, unshred_variant, variant_to_json};

/// The encodings of a dictionary without names, and of the variant's own null.
const EMPTY: [&[u8]; 2] = [&[1, 0, 0], &[0]];

fn fields() -> Fields {
    // The mark tells it from a struct that only has the same fields.
    let part = |name| Field::new(name, DataType::Binary, false).with_metadata([("variant".into(), "1".into())].into());
    vec![part("metadata"), part("value")].into()
}

/// The Arrow type of a variant.
pub fn data_type() -> DataType {
    DataType::Struct(fields())
}

/// Whether this is [`data_type`].
pub fn is_variant(kind: &DataType) -> bool {
    matches!(kind, DataType::Struct(own) if own.len() == 2 && *own == fields())
}

/// Variants as a file has them, shredded or not, in [`data_type`]. Those that are not shredded keep their bytes.
pub fn from_stored(stored: &ArrayRef) -> Result<ArrayRef> {
    let own = stored.as_struct_opt().ok_or_else(damaged)?;
    let whole = unshred_variant(&VariantArray::try_new(&without_empty_names(own)?)?)?.into_inner();
    let part = |(field, empty): (&Arc<Field>, &[u8])| {
        let bytes =
            if field.name() == "metadata" { own } else { &whole }.column_by_name(field.name()).ok_or_else(damaged)?;
        let bytes = cast(bytes, &DataType::Binary)?;
        let filled = || BinaryArray::from_iter_values(bytes.as_binary::<i32>().iter().map(|own| own.unwrap_or(empty)));
        Ok(if bytes.null_count() == 0 { bytes.clone() } else { Arc::new(filled()) as ArrayRef })
    };
    let parts = fields().iter().zip(EMPTY).map(part).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields(), parts, stored.nulls().cloned())?))
}

fn damaged() -> Error {
    error!(Corrupt, "a variant is damaged")
}

/// The parquet crate cannot put a variant together if one of its names is empty. Values hold only the names' numbers,
/// so it is given a NUL there, which sorts first too.
fn without_empty_names(stored: &StructArray) -> Result<StructArray> {
    let (fields, mut columns, nulls) = stored.clone().into_parts();
    let (place, _) = fields.find("metadata").ok_or_else(damaged)?;
    if let Some(all) = columns[place].as_binary_opt::<i32>().filter(|_| fields.find("typed_value").is_some()) {
        let each = all.iter().map(|own| own.map(|own| with_nul_for_empty(own).map_or(Cow::from(own), Cow::from)));
        columns[place] = Arc::new(BinaryArray::from_iter(each));
    }
    Ok(StructArray::try_new(fields, columns, nulls)?)
}

/// A dictionary is a header, its size, one more offsets than that, and the names. `None` if it has no empty name.
fn with_nul_for_empty(dictionary: &[u8]) -> Option<Vec<u8>> {
    const FOUR_BYTE_OFFSETS: u8 = 0b1100_0000;
    let (header, rest) = dictionary.split_first()?;
    let width = usize::from(header >> 6) + 1;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &byte| high << 8 | usize::from(byte));
    let (size, rest) = rest.split_at_checked(width)?;
    let (offsets, text) = rest.split_at_checked((number(size) + 1) * width)?;
    let spans = || offsets.chunks(width).map(number).zip(offsets.chunks(width).skip(1).map(number));
    spans().find(|(start, end)| start == end)?;
    let (mut ends, mut names) = (vec![number(size), 0], Vec::new());
    for (start, end) in spans() {
        names.extend(if start == end { &[0] } else { text.get(start..end)? });
        ends.push(names.len());
    }
    let numbers = ends.into_iter().flat_map(|own| (own as u32).to_le_bytes());
    Some([header | FOUR_BYTE_OFFSETS].into_iter().chain(numbers).chain(names).collect())
}

/// Each of some variants as JSON.
pub fn to_json(values: &ArrayRef) -> Result<StringArray> {
    // The parquet crate panics on some values that are malformed.
    let texts = icefold_base::damage::caught(|| variant_to_json(values));
    Ok(texts.map_err(|_| damaged())??)
}
