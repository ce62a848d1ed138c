//! What the table's schema and `write.*` properties say about its files.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use iceberg::spec::{NestedFieldRef, PrimitiveType};
use icefold_base::{Result, bail, error};
use icefold_table::TableVersion;
use icefold_table::layout::Layout;
use icefold_table::manifest::ColumnStats;
use icefold_table::partition::Spec;
use icefold_table::properties::Properties;
use icefold_table::schema::{ColumnPath, Form, Strings, parquet_types};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr, WriterVersion};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::bounds::{Measured, MetricsMode};
use super::location::Locations;
use crate::columnar::Physical;

const ROW_GROUP_BYTES: &str = "write.parquet.row-group-size-bytes";
const ROW_GROUP_ROWS: &str = "write.parquet.row-group-limit";
/// A clustered file's row groups have at least this many rows, below which readers slow down, as far as that gives
/// these bytes. Fewer are not worth a request to an object store.
const SMALL_ROW_GROUP_ROWS: f64 = 131_072.0;
const SMALL_ROW_GROUP_BYTES: (f64, f64) = ((1 << 20) as f64, (16 << 20) as f64);

/// How a table's data files are written.
#[derive(Debug)]
pub struct FileFormat {
    pub(super) schema: SchemaDescriptor,
    pub(super) columns: Vec<ColumnFormat>,
    pub(super) leaves: Vec<Leaf>,
    pub(super) properties: WriterPropertiesPtr,
    pub(super) row_group_bytes: u64,
    pub(super) row_group_rows: usize,
    /// Whether row groups may be smaller than that, to skip more.
    sizes_row_groups: bool,
    pub(super) bloom_filter_max_bytes: usize,
    /// About what a file of one row group takes beside its pages.
    pub(super) overhead: usize,
    pub(super) sort_order_id: i32,
    /// How many of the keys order the rows within a row group.
    pub(super) curve_keys: usize,
    pub(super) spec: Spec,
    pub(super) locations: Locations,
    warnings: Vec<String>,
}

/// A top-level column.
#[derive(Debug)]
pub(super) struct ColumnFormat {
    pub(super) field: NestedFieldRef,
    pub(super) arrow: FieldRef,
    /// Set if our own encoder writes it.
    pub(super) physical: Option<Physical>,
    pub(super) leaves: Range<usize>,
}

/// A Parquet column.
#[derive(Debug)]
pub(super) struct Leaf {
    pub(super) descriptor: ColumnDescPtr,
    pub(super) id: i32,
    /// `None` inside a list or map, where counts and bounds would not be of rows.
    pub(super) kind: Option<PrimitiveType>,
    pub(super) metrics: MetricsMode,
    pub(super) bloom_filter: Option<BloomFilter>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct BloomFilter {
    pub(super) false_positives: f64,
    /// Sized from the data unless the table says.
    pub(super) distinct_values: Option<u64>,
}

impl FileFormat {
    /// The format of files with the columns `fields`, or an error naming the property that cannot be honoured.
    pub fn new(table: &TableVersion, fields: &[NestedFieldRef], spec_id: i32, layout: &Layout) -> Result<Self> {
        table.check_not_encrypted()?;
        let properties = table.properties();
        if let Some(format) =
            properties.get("write.format.default").filter(|format| !format.eq_ignore_ascii_case("parquet"))
        {
            bail!(
                Unsupported,
                "table {} asks for {format} files in write.format.default, and only Parquet can be written; set that \
                 property to parquet",
                table.name()
            );
        }
        let arrow = Form::new(Strings::Offsets).schema(fields)?;
        let schema = SchemaDescriptor::new(parquet_types::message(fields)?);
        let row_group_rows = properties.size(ROW_GROUP_ROWS, 1 << 20)? as usize;
        let page_rows = properties.size("write.parquet.page-row-limit", 20_000)? as usize;
        let versions = [("v1", WriterVersion::PARQUET_1_0), ("v2", WriterVersion::PARQUET_2_0)];
        let mut writer = WriterProperties::builder()
            .set_created_by(icefold_table::footer_checksum::writer_name())
            .set_compression(compression(properties)?)
            .set_writer_version(properties.choice("write.parquet.page-version", &versions)?)
            .set_data_page_size_limit(properties.size("write.parquet.page-size-bytes", 1 << 20)? as usize)
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows.min(1024))
            .set_dictionary_page_size_limit(properties.size("write.parquet.dict-size-bytes", 2 << 20)? as usize)
            .set_dictionary_enabled(properties.flag("parquet.enable.dictionary", true)?)
            // File bounds are taken from these, so they must be exact. They are shortened afterwards.
            .set_statistics_truncate_length(None);

        let paths = ColumnPath::all(fields);
        let modes = MetricsMode::for_table(table, layout)?;
        let (mut leaves, mut warnings) = (Vec::new(), Vec::new());
        for descriptor in schema.columns() {
            let (about, path) = (descriptor.self_type().get_basic_info(), descriptor.path());
            // The two parts of a variant have no ids, and no metrics.
            if !about.has_id() {
                writer = writer.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
                let descriptor = descriptor.clone();
                leaves.push(Leaf { descriptor, id: -1, kind: None, metrics: MetricsMode::None, bloom_filter: None });
                continue;
            }
            let id = about.id();
            let name = table.metadata().current_schema().name_by_field_id(id).unwrap_or(descriptor.name());
            let key = |property: &str| format!("write.parquet.{property}.column.{name}");
            if !properties.flag(&key("stats-enabled"), true)? {
                writer = writer.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
            }
            if properties.get(&key("dict-encoding-enabled")).is_some() {
                writer = writer
                    .set_column_dictionary_enabled(path.clone(), properties.flag(&key("dict-encoding-enabled"), true)?);
            }
            let mut bloom_filter = None;
            if properties.flag(&key("bloom-filter-enabled"), false)? {
                let share = |text: &str| text.parse().ok().filter(|share| 0.0 < *share && *share < 1.0);
                let false_positives =
                    properties.parse(&key("bloom-filter-fpp"), "between 0 and 1", share)?.unwrap_or(0.01);
                let distinct_values = properties.number(&key("bloom-filter-ndv"))?;
                writer = writer.set_column_bloom_filter_fpp(path.clone(), false_positives).set_column_bloom_filter_ndv(
                    path.clone(),
                    distinct_values.unwrap_or(row_group_rows as u64).clamp(1, 1 << 24),
                );
                bloom_filter = Some(BloomFilter { false_positives, distinct_values });
            }
            let kind = paths.iter().find(|path| path.id == id).map(|path| path.kind.clone());
            let metrics = modes.of(id, name, leaves.len())?;
            if layout.columns().iter().any(|key| key.id == id) {
                warnings.extend(metrics.warning_for_key(name, kind.as_ref()));
            }
            leaves.push(Leaf { descriptor: descriptor.clone(), id, kind, metrics, bloom_filter });
        }

        let mut columns: Vec<ColumnFormat> = Vec::new();
        for (place, (field, arrow)) in fields.iter().zip(arrow.fields()).enumerate() {
            let first = columns.last().map_or(0, |column| column.leaves.end);
            let count = (first..leaves.len()).take_while(|&leaf| schema.get_column_root_idx(leaf) == place).count();
            let physical = field.field_type.as_primitive_type().map(Physical::of).transpose()?.flatten();
            columns.push(ColumnFormat {
                field: field.clone(),
                arrow: arrow.clone(),
                physical,
                leaves: first..first + count,
            });
        }
        Ok(Self {
            overhead: 80 + leaves.iter().map(|leaf| 90 + 2 * leaf.descriptor.name().len()).sum::<usize>(),
            row_group_bytes: properties.size(ROW_GROUP_BYTES, 128 << 20)?,
            sizes_row_groups: *layout != Layout::Packed
                && [ROW_GROUP_BYTES, ROW_GROUP_ROWS].iter().all(|key| properties.get(key).is_none()),
            bloom_filter_max_bytes: properties.size("write.parquet.bloom-filter-max-bytes", 1 << 20)? as usize,
            properties: Arc::new(writer.build()),
            curve_keys: layout.curve_keys(),
            sort_order_id: layout.sort_order_id(table),
            spec: table.spec(spec_id)?.clone(),
            locations: Locations::new(table)?,
            schema,
            columns,
            leaves,
            row_group_rows,
            warnings,
        })
    }

    /// The most rows of a row group.
    pub(super) fn large_row_group(&self, bytes_per_row: f64) -> usize {
        ((self.row_group_bytes as f64 / bytes_per_row) as usize).clamp(1, self.row_group_rows)
    }

    /// The fewest rows that a row group is given for the sake of skipping, unless the table sets the size.
    pub(super) fn small_row_group(&self, bytes_per_row: f64) -> Option<usize> {
        let bytes = (SMALL_ROW_GROUP_ROWS * bytes_per_row).clamp(SMALL_ROW_GROUP_BYTES.0, SMALL_ROW_GROUP_BYTES.1);
        self.sizes_row_groups.then(|| ((bytes / bytes_per_row) as usize).clamp(1, self.row_group_rows))
    }

    /// About how many row groups a file of this size has.
    pub fn row_groups_in(&self, rows: f64, bytes: f64) -> f64 {
        let bytes_per_row = bytes.max(1.0) / rows.max(1.0);
        match self.small_row_group(bytes_per_row) {
            Some(each) => (rows / each as f64).round().max(1.0),
            None => (rows / self.large_row_group(bytes_per_row) as f64).ceil().max(1.0),
        }
    }

    /// The length that the table cuts a column's bounds to, if it does. Zero is no bounds at all.
    pub fn bound_length(&self, id: i32) -> Option<usize> {
        match self.leaves.iter().find(|leaf| leaf.id == id)?.metrics {
            MetricsMode::None | MetricsMode::Counts => Some(0),
            MetricsMode::Truncate(length) => Some(length),
            MetricsMode::Key | MetricsMode::Full => None,
        }
    }

    /// What a manifest is told of the column with this id.
    pub fn stats_of(&self, id: i32, measured: &Measured) -> Option<ColumnStats> {
        let leaf = self.leaves.iter().find(|leaf| leaf.id == id)?;
        measured.stats(id, leaf.kind.as_ref(), leaf.metrics)
    }

    /// Each setting of the table that will keep engines from skipping files by a key.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

pub(super) fn compression(properties: Properties<'_>) -> Result<Compression> {
    let codecs = [
        ("gzip", Compression::GZIP(GzipLevel::default())),
        ("zstd", Compression::ZSTD(ZstdLevel::default())),
        ("snappy", Compression::SNAPPY),
        ("brotli", Compression::BROTLI(BrotliLevel::default())),
        ("lz4", Compression::LZ4_RAW),
        ("lz4_raw", Compression::LZ4_RAW),
        ("uncompressed", Compression::UNCOMPRESSED),
        ("none", Compression::UNCOMPRESSED),
    ];
    let level: Option<i32> = properties.number("write.parquet.compression-level")?;
    let leveled = match (properties.choice("write.parquet.compression-codec", &codecs)?, level) {
        // Level 3 is the default of zstd itself, and of Java.
        (Compression::ZSTD(_), level) => ZstdLevel::try_new(level.unwrap_or(3)).map(Compression::ZSTD),
        (Compression::GZIP(_), Some(level)) => GzipLevel::try_new(level as u32).map(Compression::GZIP),
        (Compression::BROTLI(_), Some(level)) => BrotliLevel::try_new(level as u32).map(Compression::BROTLI),
        (codec, _) => Ok(codec),
    };
    leveled.map_err(|cause| {
        error!(Invalid, "the table property write.parquet.compression-level does not suit the codec: {cause}")
    })
}
