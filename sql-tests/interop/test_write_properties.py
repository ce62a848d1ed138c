"""The table's write.* properties shape the files, as other engines then see them."""

import re

import pytest

from file_checks import assert_entries_describe_files, chunks, footers
from harness import STRATEGIES, clause, files_under, local
from rows import assert_same_rows
from samples import points

DATA = points(5000)
ROWS = DATA.to_pylist()
ID, A, B, TEXT = 1, 2, 3, 4


@pytest.fixture(scope="module")
def base(warehouse):
    return warehouse.create(DATA, files=5)


@pytest.fixture
def rewritten(base, icefold, warehouse):
    """Rewrite a copy of the table under the given properties, and check its rows."""

    def rewrite(properties, how="ZORDER BY a, b"):
        name = warehouse.fork(base)
        warehouse.table(name).transaction().set_properties(properties).commit_transaction()
        assert icefold.optimize(name, how)["rewritten_data_files_count"] == 5
        assert_same_rows(warehouse.rows(name), ROWS)
        return name

    return rewrite


@pytest.mark.parametrize("codec", ["zstd", "gzip", "snappy", "lz4", "uncompressed"])
@pytest.mark.parametrize("strategy", ["BINPACK", "ZORDER"])
def test_codec(strategy, codec, rewritten, spark, warehouse):
    name = rewritten({"write.parquet.compression-codec": codec}, clause(strategy, "a, b"))
    assert {chunk.compression for chunk in chunks(warehouse, name, "text")} == {codec.upper()}
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), ROWS)


def test_compression_level(rewritten, warehouse):
    def size(level):
        gzip = {"write.parquet.compression-codec": "gzip", "write.parquet.compression-level": level}
        return sum(file.file_size_in_bytes for file in warehouse.data_files(rewritten(gzip)))

    assert size("9") < 0.7 * size("0")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_target_file_size(strategy, rewritten, warehouse):
    target = 20_000 if strategy != "BINPACK" else 80_000
    name = rewritten({"write.target-file-size-bytes": str(target)}, clause(strategy, "a, b"))
    sizes = [file.file_size_in_bytes for file in warehouse.data_files(name)]
    assert len(sizes) > 1
    assert all(0.6 * target < size < 1.4 * target for size in sizes), sizes


@pytest.mark.parametrize("strategy", ["BINPACK", "ZORDER"])
def test_row_group_size(strategy, rewritten, warehouse):
    name = rewritten({"write.parquet.row-group-size-bytes": "16000"}, clause(strategy, "a, b"))
    (footer,) = footers(warehouse, name)
    groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
    sizes = [sum(group.column(n).total_compressed_size for n in range(4)) for group in groups]
    assert 8000 < sum(sizes) / len(sizes) <= max(sizes) < 24000, sizes
    assert_entries_describe_files(warehouse, name)


def page_rows(spark, warehouse, name, column):
    """Count the rows in each page of a column, from the offset index as parquet-java reads it."""
    (file,) = warehouse.data_files(name)
    parquet = spark.jvm.org.apache.parquet
    path = spark.jvm.java.io.File(str(local(file.file_path))).toPath()
    reader = parquet.hadoop.ParquetFileReader.open(parquet.io.LocalInputFile(path))
    try:
        (group,) = reader.getRowGroups()
        index = reader.readOffsetIndex(group.getColumns()[DATA.column_names.index(column)])
        starts = [index.getFirstRowIndex(page) for page in range(index.getPageCount())]
    finally:
        reader.close()
    return [stop - start for start, stop in zip(starts, [*starts[1:], len(DATA)], strict=True)]


def test_page_row_limit(rewritten, spark, warehouse):
    name = rewritten({"write.parquet.page-row-limit": "500"})
    for column in DATA.column_names:
        assert 250 < max(page_rows(spark, warehouse, name, column)) <= 500


def test_page_size(rewritten, spark, warehouse):
    plain = {"write.parquet.dict-encoding-enabled.column.text": "false"}
    name = rewritten({"write.parquet.page-size-bytes": "8192"} | plain)
    assert not any(chunk.has_dictionary_page for chunk in chunks(warehouse, name, "text"))
    assert all(chunk.has_dictionary_page for chunk in chunks(warehouse, name, "a"))
    bytes_per_value = 44
    assert 4096 < max(page_rows(spark, warehouse, name, "text")) * bytes_per_value < 12288


def test_metrics_modes(rewritten, warehouse):
    modes = {"default": "counts", "column.id": "none", "column.a": "full"}
    name = rewritten({f"write.metadata.metrics.{key}": mode for key, mode in modes.items()})
    (file,) = warehouse.data_files(name)
    assert set(file.value_counts) == set(file.null_value_counts) == {A, B, TEXT}
    assert set(file.lower_bounds) == set(file.upper_bounds) == {A}


@pytest.mark.parametrize(("mode", "length"), [(None, 16), ("truncate(2)", 2), ("full", 40)])
def test_length_of_string_bounds(mode, length, rewritten, warehouse):
    name = rewritten({"write.metadata.metrics.column.text": mode} if mode else {})
    (file,) = warehouse.data_files(name)
    texts = DATA["text"].to_pylist()
    assert file.lower_bounds[TEXT].decode() == min(texts)[:length]
    assert file.upper_bounds[TEXT].decode() >= max(texts)
    assert len(file.upper_bounds[TEXT]) == length


@pytest.mark.parametrize("strategy", ["BINPACK", "ZORDER"])
def test_bloom_filters_let_java_skip(strategy, rewritten, spark, warehouse):
    properties = {
        "write.parquet.row-group-size-bytes": "40000",
        "write.parquet.bloom-filter-enabled.column.b": "true",
        "write.parquet.bloom-filter-enabled.column.text": "true",
    }
    name = rewritten(properties, clause(strategy, "a, id"))
    assert not any(chunk.bloom_filter_offset for chunk in chunks(warehouse, name, "id"))

    sought = ROWS[::500]
    for column in ("b", "text"):
        assert all(chunk.bloom_filter_offset for chunk in chunks(warehouse, name, column))
        values = ", ".join(repr(row[column]) for row in sought)
        assert_same_rows(spark.rows(f"SELECT * FROM {name} WHERE {column} IN ({values})"), sought)

    # Iceberg's reader leaves filtering rows to Spark, so its scan emits each row group it reads.
    def rows_scanned(text):
        query = spark.session.sql(f"SELECT id FROM {name} WHERE text = '{text}'")
        query.collect()
        scan = query._jdf.queryExecution().executedPlan().collectLeaves().head()
        return scan.metrics().apply("numOutputRows").value()

    (footer,) = footers(warehouse, name)
    assert footer.num_row_groups >= 4
    assert 0 < rows_scanned(ROWS[0]["text"]) < len(ROWS) / 2
    assert rows_scanned("8" * 40) == 0


def test_bloom_filters_of_every_type_hide_no_row(icefold, spark, warehouse):
    literals = {
        "i": "CAST({} AS int)",
        "n": "CAST({} * 5000000000 AS bigint)",
        "f": "CAST({} / 4 AS float)",
        "x": "CAST({} / 4 AS double)",
        "d9": "CAST({} / 4 AS decimal(9, 2))",
        "d18": "CAST({} / 4 AS decimal(18, 2))",
        "d30": "CAST({} / 4 AS decimal(30, 2))",
        "day": "date_from_unix_date({})",
        "ts": "timestamp_micros({})",
        "s": "concat('é', {})",
        "bytes": "CAST(concat('b', {}) AS binary)",
    }
    name = warehouse.new_name()
    columns = ", ".join(f"{value.format('id')} AS {key}" for key, value in literals.items())
    spark.run(f"CREATE TABLE {name} USING iceberg AS SELECT {columns} FROM range(-200, 200)")
    blooms = {f"write.parquet.bloom-filter-enabled.column.{key}": "true" for key in literals}
    warehouse.table(name).transaction().set_properties(blooms).commit_transaction()
    icefold.optimize(name, "ZORDER BY i, s")

    for key in literals:
        assert all(chunk.bloom_filter_offset for chunk in chunks(warehouse, name, key))
    for id in (-200, -3, 0, 77):
        every = " AND ".join(f"{key} = {value.format(id)}" for key, value in literals.items())
        assert spark.rows(f"SELECT i FROM {name} WHERE {every}") == [{"i": id}]


def test_data_and_metadata_paths(rewritten, warehouse, tmp_path):
    data, metadata = tmp_path / "data", tmp_path / "metadata"
    name = rewritten({"write.data.path": data.as_uri(), "write.metadata.path": metadata.as_uri()})
    assert {local(file.file_path) for file in warehouse.data_files(name)} == files_under(data)
    assert local(warehouse.metadata_location(name)).parent == metadata
    assert local(warehouse.table(name).current_snapshot().manifest_list).parent == metadata


@pytest.mark.parametrize("partitioned_paths", ["true", "false"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_object_storage_paths_are_javas(
    elsewhere, partitioned_paths, rewritten, spark, warehouse, tmp_path
):
    properties = {
        "write.object-storage.enabled": "true",
        "write.object-storage.partitioned-paths": partitioned_paths,
    }
    name = rewritten(properties | ({"write.data.path": tmp_path.as_uri()} if elsewhere else {}))
    (file,) = warehouse.data_files(name)
    file_name = re.search(r"icefold-[^/]*\.parquet$", file.file_path)[0]
    assert file.file_path == spark.table(name).locationProvider().newDataLocation(file_name)


def test_compressed_metadata(rewritten, spark, warehouse):
    name = rewritten({"write.metadata.compression-codec": "gzip"})
    location = warehouse.metadata_location(name)
    assert location.endswith(".gz.metadata.json")
    assert local(location).read_bytes().startswith(b"\x1f\x8b")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), ROWS)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["zstd"], "ZSTD"),
        (["snappy", "gzip", "snappy"], "SNAPPY"),
        (["gzip"], "GZIP"),
        (["uncompressed"], "ZSTD"),
    ],
)
def test_a_table_that_names_no_codec_gets_that_of_its_inputs(inputs, expected, icefold, warehouse):
    key, data = "write.parquet.compression-codec", points(500)
    name = warehouse.create(data, files=0)
    for codec in inputs:
        warehouse.table(name).transaction().set_properties({key: codec}).commit_transaction()
        warehouse.append(name, data)
    warehouse.table(name).transaction().remove_properties(key).commit_transaction()
    icefold.optimize(name, "ZORDER BY a, b")
    assert {chunk.compression for chunk in chunks(warehouse, name, "text")} == {expected}
    assert key not in warehouse.table(name).properties
