//! The fast paths against the parquet crate's plain ones: coded reading, spilling, our encoder, and copying.

use std::collections::HashMap;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use iceberg::spec::{NestedField, PrimitiveType, Schema};
use icefold_base::resources::MEMORY_FLOOR;
use icefold_storage::Storage;
use icefold_table::layout::Layout;
use icefold_table::manifest::{DataFile, Entry, Status};
use icefold_table::scan::Split;
use icefold_table::schema::{Form, Strings, flatten};
use icefold_table::{Definition, TableName, TableVersion, Value};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;

use super::*;
use crate::read::Reader;

fn kinds() -> [PrimitiveType; 12] {
    use PrimitiveType::*;
    let decimal = |precision| Decimal { precision, scale: 2 };
    [Boolean, Int, Long, Float, Double, decimal(9), decimal(18), decimal(30), Timestamptz, String, Binary, Uuid]
}

fn stage(folder: &std::path::Path, kinds: &[PrimitiveType], properties: &[(&str, String)]) -> TableVersion {
    let fields = kinds
        .iter()
        .zip(1..)
        .map(|(kind, id)| Arc::new(NestedField::optional(id, format!("c{id}"), kind.clone().into())));
    let schema = Schema::builder().with_fields(fields).build().unwrap();
    let properties: HashMap<_, _> = properties.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    let definition = Definition { properties, ..Definition::new(schema, folder.display().to_string()) };
    TableVersion::define(&Storage::local(), &TableName::new("n", "t"), definition).unwrap()
}

fn writer(table: &TableVersion, target: u64) -> Arc<Writer> {
    let resources = Resources::unlimited(2);
    Arc::new(Writer {
        format: Arc::new(FileFormat::new(table, table.fields(), 0, &Layout::Packed).unwrap()),
        placement: Placement::Fixed(Partition { spec_id: 0, values: [].into() }),
        name: FileName { layout: "p".into(), target, run: 0, is_settled: false, writer: rand::random() },
        sizing: Sizing::default(),
        bytes_per_row: None,
        files: NewFiles::new(table.storage()),
        budget: Arc::new(Budget::new(&resources, MEMORY_FLOOR).unwrap()),
        resources,
        metrics: Arc::default(),
        count: 0.into(),
    })
}

/// Columns of any number of distinct values, any share of nulls, and runs.
fn random_rows(table: &TableVersion, rows: usize, rng: &mut StdRng) -> RecordBatch {
    let schema = Form::new(Strings::Offsets).schema(table.fields()).unwrap();
    let column = |(kind, field): (&PrimitiveType, &arrow::datatypes::FieldRef)| {
        let (distinct, nulls, run) = (
            *[1, 3, 300, 1 << 28].choose(rng).unwrap(),
            *[0.0, 0.0, 0.3, 1.0].choose(rng).unwrap(),
            rng.random_range(1..3usize).pow(5),
        );
        let draws = Vec::from_iter(
            (0..rows.div_ceil(run))
                .map(|_| (!rng.random_bool(nulls)).then(|| rng.random_range(0..distinct) - distinct / 2)),
        );
        let value = |number: i128| match kind {
            PrimitiveType::Float | PrimitiveType::Double => Value::Float(
                *[0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY].get(number as usize).unwrap_or(&(number as f64)),
            ),
            PrimitiveType::String | PrimitiveType::Binary => {
                Value::text(&format!("{}{number}", "é".repeat(number as usize % 50)))
            }
            PrimitiveType::Uuid => Value::Bytes(number.abs().to_be_bytes().into()),
            PrimitiveType::Long => Value::Int(number << 34),
            _ => Value::Int(number),
        };
        Value::to_array(&Vec::from_iter((0..rows).map(|row| draws[row / run].map(value))), field.data_type()).unwrap()
    };
    RecordBatch::try_new(schema.clone(), kinds().iter().zip(schema.fields()).map(column).collect()).unwrap()
}

fn entry(file: DataFile) -> Arc<Entry> {
    Arc::new(Entry { status: Status::Added, snapshot_id: 1, sequence_number: 1, file_sequence_number: None, file })
}

fn write_plainly(
    writer: &Writer,
    folder: &std::path::Path,
    rows: &RecordBatch,
    properties: WriterProperties,
) -> Arc<Entry> {
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_parquet_schema(writer.format.schema.clone());
    let mut plain =
        ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options.with_skip_arrow_metadata(true)).unwrap();
    plain.write(rows).unwrap();
    let (bytes, path) = (plain.into_inner().unwrap(), folder.join(uuid::Uuid::new_v4().to_string()));
    std::fs::write(&path, &bytes).unwrap();
    let file = DataFile::new(path.display().to_string().into(), Partition { spec_id: 0, values: [].into() });
    entry(DataFile { record_count: rows.num_rows() as u64, size: bytes.len() as u64, ..file })
}

/// Asserts that the parquet crate reads `expected` from `files`, and that their metrics are those of their rows.
fn assert_holds(files: &[DataFile], expected: &RecordBatch, kinds: &[PrimitiveType]) {
    let mut start = 0;
    for file in files {
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&*file.path).unwrap())
            .unwrap()
            .build()
            .unwrap();
        let batches: Vec<RecordBatch> = reader.map(Result::unwrap).collect();
        let read = concat_batches(&batches[0].schema(), &batches).unwrap();
        assert_eq!(
            (read.num_rows() as u64, std::fs::metadata(&*file.path).unwrap().len()),
            (file.record_count, file.size)
        );
        for (place, kind) in kinds.iter().enumerate() {
            let wanted = expected.column(place).slice(start, read.num_rows());
            assert!(
                icefold_table::value::relabel(read.column(place), wanted.data_type()).unwrap() == wanted.clone(),
                "{kind} differs"
            );
            let values: Vec<Value> =
                (0..wanted.len()).filter_map(|row| Value::from_array(&wanted, row).unwrap()).collect();
            let (stats, numbers) =
                (file.column(place as i32 + 1).unwrap(), values.iter().filter(|value| !value.is_nan()));
            let bytes = |value: Option<&Value>| value.map(|value| value.to_bytes(kind).into());
            assert_eq!(
                (stats.nulls, stats.nans.unwrap_or(0)),
                (Some(wanted.null_count() as i64), (values.len() - numbers.clone().count()) as i64)
            );
            assert_eq!((&stats.lower, &stats.upper), (&bytes(numbers.clone().min()), &bytes(numbers.max())), "{kind}");
        }
        start += read.num_rows();
    }
    assert_eq!(start, expected.num_rows());
}

#[tokio::test]
async fn coded_reading_spilling_and_our_encoder_agree_with_the_parquet_crate() {
    let mut spilling_seeds = 0;
    for seed in 0..32 {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let mut pick = |choices: &[&str]| choices.choose(&mut rng).unwrap().to_string();
        let properties = [
            ("write.metadata.metrics.default", "full".into()),
            ("write.parquet.compression-codec", pick(&["zstd", "snappy", "uncompressed"])),
            ("write.parquet.page-version", pick(&["v1", "v2"])),
            ("write.parquet.page-row-limit", pick(&["77", "20000"])),
            ("write.parquet.row-group-limit", pick(&["333", "100000"])),
            ("write.parquet.dict-size-bytes", pick(&["200", "2MB"])),
        ];
        let table = stage(folder.path(), &kinds(), &properties);
        let (rows, mut writer) = (random_rows(&table, rng.random_range(1..2500), &mut rng), writer(&table, 1 << 30));
        if seed % 2 == 1 {
            Arc::get_mut(&mut writer).unwrap().budget = Arc::new(Budget::tiny(rng.random_range(50_000..200_000)));
        }
        let input = WriterProperties::builder()
            .set_writer_version(if rng.random() { WriterVersion::PARQUET_1_0 } else { WriterVersion::PARQUET_2_0 })
            .set_dictionary_page_size_limit(rng.random_range(1..5000))
            .set_write_batch_size(50)
            .set_data_page_row_count_limit(rng.random_range(50..900))
            .set_max_row_group_row_count(Some(rng.random_range(300..3000)));
        let input = write_plainly(&writer, folder.path(), &rows, input.build());

        let reader = Reader::new(&table, table.fields().to_vec(), Form::new(Strings::Coded))
            .unwrap()
            .with_batch_size(rng.random_range(30..2000), 1 << 20);
        let batches: Vec<RecordBatch> = Arc::new(reader).read(Split::whole(&input), None).try_collect().await.unwrap();
        let flattened = batches.iter().map(|b| {
            RecordBatch::try_new(rows.schema(), b.columns().iter().map(|c| flatten(c).unwrap()).collect()).unwrap()
        });
        assert!(concat_batches(&rows.schema(), &Vec::from_iter(flattened)).unwrap() == rows, "seed {seed}");

        let mut packer = Packer::new(writer.clone(), None);
        for batch in &batches {
            packer.push(batch.columns()).await.unwrap();
        }
        let packed = packer.finish().await.unwrap();

        // A shuffle goes through the shared dictionaries, and a gather for each row group.
        let mut order = Vec::from_iter(0..rows.num_rows() as u32);
        order.shuffle(&mut rng);
        let (clusterer, mut start) = (Clusterer::new(writer.clone(), Keying::Raw(Layout::Packed)), 0);
        for batch in &batches {
            let places: ArrayRef = Arc::new(UInt32Array::from(order[start..start + batch.num_rows()].to_vec()));
            clusterer
                .push(
                    &[batch.columns(), &[icefold_table::layout::sort_key(&[places], |_| Default::default()).unwrap()]]
                        .concat(),
                )
                .await
                .unwrap();
            start += batch.num_rows();
        }
        let shuffled = clusterer.finish().await.unwrap();
        writer.files.sync().await.unwrap();
        assert_holds(&packed, &rows, &kinds());
        let sources = arrow::compute::sort_to_indices(&UInt32Array::from(order), None, None).unwrap();
        assert_holds(&shuffled, &arrow::compute::take_record_batch(&rows, &sources).unwrap(), &kinds());
        spilling_seeds += u32::from(writer.metrics.stages().iter().any(|stage| stage.bytes_spilled.get() > 0));
    }
    assert!(spilling_seeds >= 8, "only {spilling_seeds} spilled");
}

#[tokio::test]
async fn copied_row_groups_hold_what_decoded_ones_would() {
    let (mut rng, folder, kinds) =
        (StdRng::seed_from_u64(9), tempfile::tempdir().unwrap(), [PrimitiveType::Long, PrimitiveType::Binary]);
    let table = stage(
        folder.path(),
        &kinds,
        &[
            ("write.parquet.compression-codec", "uncompressed".into()),
            ("write.metadata.metrics.default", "full".into()),
        ],
    );
    let (writer, schema) = (writer(&table, 4 << 20), Form::new(Strings::Offsets).schema(table.fields()).unwrap());
    let (mut packer, mut inputs, mut copies) = (Packer::new(writer.clone(), Some(0)), Vec::new(), Vec::new());
    for _ in 0..6 {
        let ids =
            arrow::array::Int64Array::from_iter((0..18_000).map(|_| rng.random_bool(0.9).then(|| rng.random::<i64>())));
        let blobs = arrow::array::BinaryArray::from_iter_values(
            (0..18_000).map(|_| rng.random::<[u64; 7]>().map(u64::to_le_bytes).concat()),
        );
        inputs.push(RecordBatch::try_new(schema.clone(), vec![Arc::new(ids), Arc::new(blobs)]).unwrap());
        let file = write_plainly(&writer, folder.path(), &inputs[inputs.len() - 1], WriterProperties::default());
        copies.push(Copyable::check(&writer, table.storage(), &file).await.unwrap().unwrap());
    }
    let other_codec = WriterProperties::builder().set_compression(parquet::basic::Compression::SNAPPY).build();
    let unfit = write_plainly(&writer, folder.path(), &inputs[0], other_codec);
    assert!(Copyable::check(&writer, table.storage(), &unfit).await.unwrap().is_none());

    packer.copy(&copies).await.unwrap();
    let files = packer.finish().await.unwrap();
    writer.files.sync().await.unwrap();
    assert_eq!((files.len(), writer.metrics.row_groups_copied.get()), (2, 6));
    assert_holds(&files, &concat_batches(&schema, &inputs).unwrap(), &kinds);
}
