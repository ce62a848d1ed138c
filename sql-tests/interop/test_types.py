"""PyIceberg writes every type, Icefold rewrites it, and the others read it back."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from file_checks import assert_entries_describe_files
from harness import STRATEGIES, clause, local
from rows import assert_same_rows, plain
from samples import NOT_IN_SPARK, PRIMITIVES, every_type

DATA = every_type()
ROWS = DATA.to_pylist()
KEYS = [*PRIMITIVES, "c_struct.x", "c_struct.inner.label"]


@pytest.fixture(scope="module")
def typed(warehouse):
    name = warehouse.create(DATA, files=3)
    assert_same_rows(warehouse.rows(name), ROWS)
    return name


def test_select(typed, icefold):
    assert_same_rows(icefold.select(f"SELECT * FROM {typed}"), ROWS)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("curve", ["ZORDER", "HILBERT"])
def test_any_type_is_a_curve_key(curve, key, typed, icefold, warehouse):
    name = warehouse.fork(typed)
    result = icefold.optimize(name, f"{curve} BY {key}, id", {"target-file-size": "8KB"})
    assert result["added_data_files_count"] > 1
    assert_same_rows(warehouse.rows(name), ROWS)
    assert_entries_describe_files(warehouse, name)


@pytest.mark.parametrize("key", PRIMITIVES)
@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_sort_follows_icebergs_order(direction, key, typed, icefold, warehouse):
    name = warehouse.fork(typed)
    icefold.optimize(name, f"SORT BY {key} {direction}")

    kind, values = PRIMITIVES[key]
    ascending = [repr(plain(value)) for value in pa.array([None, *values], kind).to_pylist()]
    (file,) = warehouse.data_files(name)
    column = pq.ParquetFile(local(file.file_path)).read()[key].to_pylist()
    ranks = [ascending.index(repr(plain(value))) for value in column]
    assert len(ranks) == len(ROWS)
    assert ranks == sorted(ranks, reverse=direction == "DESC")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pyiceberg_travels_back_and_goes_on_writing(strategy, version, icefold, warehouse):
    name = warehouse.create(DATA, files=5, properties={"format-version": version})
    result = icefold.optimize(name, clause(strategy, "c_string, c_double, c_uuid"))
    assert (result["rewritten_data_files_count"], result["added_data_files_count"]) == (5, 1)
    assert_same_rows(warehouse.rows(name), ROWS)
    assert_same_rows(warehouse.rows(name, snapshot_id=result["previous_snapshot_id"]), ROWS)
    assert_entries_describe_files(warehouse, name)

    warehouse.table(name).delete("id < 10")
    warehouse.append(name, DATA.slice(0, 5))
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), ROWS[:5] + ROWS[10:])


@pytest.mark.parametrize("dictionary", ["true", "false"])
@pytest.mark.parametrize("pages", ["v1", "v2"])
def test_each_encoding_is_read_by_both(pages, dictionary, icefold, spark, warehouse):
    data = DATA.drop_columns(NOT_IN_SPARK)
    name = warehouse.create(data, files=2)
    properties = {"write.parquet.page-version": pages, "parquet.enable.dictionary": dictionary}
    warehouse.edit_metadata(name, lambda metadata: metadata["properties"].update(properties))
    icefold.optimize(name, "ZORDER BY c_int, c_string")
    assert_same_rows(warehouse.rows(name), data.to_pylist(), "PyIceberg")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), data.to_pylist(), "Spark")


def test_create_table_as_select_keeps_every_value(typed, icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT * FROM {typed}")
    assert_same_rows(warehouse.rows(name), ROWS)
    assert_entries_describe_files(warehouse, name)
    assert warehouse.table(name).schema() == warehouse.table(typed).schema()


ODD_NAMES = ["UnitPrice", "ship to", "a.b", "naïve-1", "select", "z_value", "__bucket", "_z"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_odd_column_names(strategy, icefold, spark, warehouse):
    """Other writers store these columns under Avro-safe names, so only field ids can match them."""
    columns = {name: [id * (n + 2) % 17 for id in range(50)] for n, name in enumerate(ODD_NAMES)}
    data = pa.table(columns)
    name = warehouse.create(data, files=5)
    result = icefold.optimize(name, clause(strategy, ", ".join(f"`{key}`" for key in ODD_NAMES)))
    assert result["rewritten_data_files_count"] == 5
    assert_same_rows(warehouse.rows(name), data.to_pylist(), "PyIceberg")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), data.to_pylist(), "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), data.to_pylist(), "Icefold")
    matching = spark.rows(f"SELECT * FROM {name} WHERE `ship to` = 3 AND `naïve-1` = 5")
    assert_same_rows(matching, data.take([1, 18, 35]).to_pylist(), "Spark, filtering")


def test_nanosecond_timestamps(icefold, spark, warehouse):
    name = warehouse.new_name()
    spark.run(f"CREATE TABLE {name} (id int) USING iceberg TBLPROPERTIES ('format-version' = 3)")
    nanos = spark.iceberg.types.Types.TimestampNanoType
    update = spark.table(name).updateSchema()
    update.addColumn("ts", nanos.withoutZone()).addColumn("tz", nanos.withZone()).commit()
    for ids in ([3, 1], [4, 2]):
        moments = {id: f"1970-01-01T00:00:00.00000000{id}" for id in ids}
        spark.commit(
            name, [{"id": id, "ts": ts, "tz": f"{ts}+00:00"} for id, ts in moments.items()]
        )

    icefold.optimize(name, "SORT BY tz DESC")

    data = warehouse.table(name).scan().to_arrow()
    for column in ("id", "ts", "tz"):
        assert data[column].cast(pa.int64()).to_pylist() == [4, 3, 2, 1]
    assert_entries_describe_files(warehouse, name)
