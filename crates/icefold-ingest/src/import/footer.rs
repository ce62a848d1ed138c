//! What is kept of a file's footer.

use std::sync::Arc;

use icefold_base::{ErrorKind, Result};
use icefold_data::read::calendar;
use icefold_data::write::{Bounds, Measured};
use icefold_storage::{Input, Source, Storage};
use icefold_table::Value;
use icefold_table::footer::OpenFile;
use icefold_table::predicate::Claims;
use icefold_table::value::signed_big_endian;
use parking_lot::Mutex;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::SchemaDescriptor;

/// The distinct schemas of a folder's files.
pub(super) type Schemas = Mutex<Vec<Arc<SchemaDescriptor>>>;

pub(super) struct Footer {
    pub(super) schema: usize,
    pub(super) rows: u64,
    pub(super) split_offsets: Vec<i64>,
    /// By Parquet column, with times in the unit that they are stored in.
    pub(super) leaves: Vec<Measured>,
    /// A column with dates or times that only a reader which converts the old calendar gets right.
    pub(super) shifted_column: Option<String>,
    /// A `char` column of an ORC file that has values with padding.
    pub(super) padded_column: Option<String>,
}

impl Footer {
    pub(super) async fn read(storage: &Storage, input: &Input, schemas: &Schemas) -> Result<Self> {
        let file = match OpenFile::at(storage, &input.location, input.size).await {
            Err(cause) if cause.kind() == ErrorKind::Corrupt => {
                let start =
                    Source::open(storage, &input.location, input.size).await?.read(0..input.size.min(3)).await?;
                return if start == b"ORC"[..] { Self::of_orc(storage, input, schemas).await } else { Err(cause) };
            }
            file => file?,
        };
        let (metadata, shifted) = (&file.metadata, calendar::shifted_columns(&file).await?);
        let own = metadata.file_metadata().schema_descr_ptr();
        let mut leaves = vec![Measured::NOTHING; own.num_columns()];
        let mut split_offsets = Vec::new();
        for group in metadata.row_groups() {
            split_offsets.extend(group.columns().first().map(|chunk| OpenFile::bytes_of(chunk).start as i64));
            leaves.iter_mut().zip(group.columns()).for_each(|(all, chunk)| all.include(measure(chunk)));
        }
        shifted.iter().for_each(|&leaf| leaves[leaf].bounds = Bounds::Unknown);
        let shifted_column = shifted.first().map(|&leaf| own.column(leaf).path().string());
        // Readers split a file at these, and take them to ascend.
        if !split_offsets.is_sorted_by(|a, b| a < b) {
            split_offsets.clear();
        }
        Ok(Self {
            schema: place_among(schemas, own),
            rows: file.rows(),
            split_offsets,
            leaves,
            shifted_column,
            padded_column: None,
        })
    }

    #[cfg(feature = "orc")]
    async fn of_orc(storage: &Storage, input: &Input, schemas: &Schemas) -> Result<Self> {
        let file = icefold_data::read::orc::OrcFile::open(storage, &input.location, input.size).await?;
        let columns = arrow::datatypes::Schema::new(file.columns().clone());
        let own = parquet::arrow::ArrowSchemaConverter::new().schema_root(ORC_ROOT).convert(&columns)?;
        let (rows, leaves) = (file.stripe_starts().map(|stripe| stripe.1).sum(), file.measures());
        let split_offsets = file.stripe_starts().map(|stripe| stripe.0 as i64).collect();
        let padded_column = file.check_values().await?;
        Ok(Self {
            schema: place_among(schemas, own.into()),
            rows,
            split_offsets,
            leaves,
            shifted_column: None,
            padded_column,
        })
    }

    #[cfg(not(feature = "orc"))]
    async fn of_orc(_storage: &Storage, _input: &Input, _schemas: &Schemas) -> Result<Self> {
        Err(icefold_base::Error::left_out("reading ORC", "orc"))
    }
}

fn place_among(schemas: &Schemas, own: Arc<SchemaDescriptor>) -> usize {
    let mut schemas = schemas.lock();
    schemas.iter().position(|known| **known == *own).unwrap_or_else(|| {
        schemas.push(own);
        schemas.len() - 1
    })
}

/// An ORC file's columns are described as those of a Parquet file would be, under this name.
const ORC_ROOT: &str = "icefold.orc";

pub(super) fn is_orc(schema: &SchemaDescriptor) -> bool {
    schema.name() == ORC_ROOT
}

/// No footer counts NaNs. A bound that may be wrong is left out.
fn measure(chunk: &ColumnChunkMetaData) -> Measured {
    let (stats, column) = (chunk.statistics(), chunk.column_descr());
    let counted = stats.and_then(|stats| stats.null_count_opt()).map(|nulls| nulls as i64);
    let nulls = counted.or((column.max_def_level() == 0).then_some(0));
    // The old fields compared everything as signed.
    let is_sound = stats.is_some_and(|stats| !stats.is_min_max_deprecated() || is_signed_number(chunk));
    let value = |bytes: Option<&[u8]>| {
        let bytes = bytes.filter(|_| is_sound)?;
        let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
        match column.physical_type() {
            Physical::INT96 => None,
            _ if matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64) => None,
            Physical::BOOLEAN => Some(Value::Int((*bytes.first()?).into())),
            Physical::INT32 => Some(Value::Int(i32::from_le_bytes(bytes.try_into().ok()?).into())),
            Physical::INT64 => Some(Value::Int(i64::from_le_bytes(bytes.try_into().ok()?).into())),
            Physical::FLOAT => Some(Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into())),
            Physical::DOUBLE => Some(Value::Float(f64::from_le_bytes(bytes.try_into().ok()?))),
            _ if is_decimal => signed_big_endian(bytes).map(Value::Int),
            Physical::FIXED_LEN_BYTE_ARRAY if bytes.len() != column.type_length() as usize => None,
            _ => Some(Value::Bytes(bytes.into())),
        }
    };
    // Writers differ on which zero they record.
    let zero_as = |zero: f64, value: Value| if value.as_float() == Some(0.0) { Value::Float(zero) } else { value };
    let (low, high) = (value(stats.and_then(|s| s.min_bytes_opt())), value(stats.and_then(|s| s.max_bytes_opt())));
    let (lower, upper) = (low.map(|low| zero_as(-0.0, low)), high.map(|high| zero_as(0.0, high)));
    let (rows, is_required) = (chunk.num_values() as u64, column.max_def_level() == 0);
    let claims = Claims { rows, is_required, nulls, lower, upper, ..Claims::default() };
    let (nulls, bounds) = match (claims.are_possible(), claims.lower, claims.upper) {
        (false, ..) => (is_required.then_some(0), Bounds::Unknown),
        _ if nulls == Some(chunk.num_values()) => (nulls, Bounds::Empty),
        (_, Some(low), Some(high)) if low <= high && !high.is_nan() => (nulls, Bounds::Between(low, high)),
        _ => (nulls, Bounds::Unknown),
    };
    Measured { size: chunk.compressed_size(), values: chunk.num_values(), nulls, nans: None, bounds }
}

fn is_signed_number(chunk: &ColumnChunkMetaData) -> bool {
    !matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY)
}
