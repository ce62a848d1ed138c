"""Data frames and Arrow streams as tables."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from rows import assert_same_rows
from samples import every_type, points

SOURCES = {
    "pyarrow": lambda data: data,
    "reader": lambda data: data.to_reader(max_chunksize=1),
    "pandas": lambda data: data.to_pandas(),
    "polars": pl.DataFrame,
    "duckdb": lambda data: duckdb.connect().from_arrow(data),
}
SCHEMA = pa.schema({"id": pa.int64(), "s": pa.string()})
MERGE = (
    "MERGE INTO {} t USING x ON t.id = x.id"
    " WHEN MATCHED THEN UPDATE SET s = x.s WHEN NOT MATCHED THEN INSERT *"
)


def table(*rows):
    return pa.Table.from_pylist([{"id": id, "s": s} for id, s in rows], SCHEMA)


@pytest.fixture
def stored(db, warehouse):
    """Makes a table of an input, and gives what PyIceberg reads of it."""

    def store(data):
        name = warehouse.new_name()
        db.sql(f"CREATE TABLE {name} AS SELECT * FROM x", inputs={"x": data})
        return warehouse.rows(name)

    return store


@pytest.mark.parametrize("source", SOURCES)
def test_create_insert_and_merge(source, db, warehouse):
    name = warehouse.new_name()
    for sql, data in [
        (f"CREATE TABLE {name} AS SELECT * FROM x", table((1, "a"), (2, None))),
        (f"INSERT INTO {name} SELECT * FROM x", table((2**53 + 1, "é" * 20))),
        (MERGE.format(name), table((2, "b"), (3, "c"))),
    ]:
        db.sql(sql, inputs={"x": SOURCES[source](data)})
    wanted = table((1, "a"), (2, "b"), (3, "c"), (2**53 + 1, "é" * 20))
    assert_same_rows(warehouse.rows(name), wanted.to_pylist())


@pytest.mark.parametrize("source", SOURCES)
def test_an_empty_input_makes_an_empty_table(source, db, warehouse):
    name = warehouse.new_name()
    db.sql(f"CREATE TABLE {name} AS SELECT * FROM x", inputs={"x": SOURCES[source](table())})
    assert warehouse.table(name).schema().column_names == ["id", "s"]
    assert warehouse.rows(name) == []


def test_every_type_is_stored_as_pyiceberg_stores_it(stored, warehouse):
    data = every_type()
    assert_same_rows(stored(data), warehouse.rows(warehouse.create(data)))


def test_a_frame_of_many_batches_is_stored_whole(stored):
    data = points(20_000)
    assert_same_rows(stored(data.to_pandas()), data.to_pylist())


@pytest.mark.parametrize("source", ["pyarrow", "polars"])
def test_a_slice_is_only_its_own_rows(source, stored):
    data = pa.table({"p": [{"a": 1}, {"a": 2}, None], "l": [[1], None, [3]], "b": [True] * 3})
    assert_same_rows(stored(SOURCES[source](data).slice(1, 2)), data.to_pylist()[1:])


def test_the_types_of_pandas(stored):
    frame = pd.DataFrame(
        {
            "Kind": pd.Categorical(["b", None], categories=["a", "b"]),
            "with space": pd.array([2**53 + 1, None], "Int64"),
            "unsigned": np.array([2**64 - 1, 0], "uint64"),
            "f": [0.1, np.nan],
            "zoned": pd.to_datetime(["2024-07-01 12:00", None]).tz_localize("Europe/Oslo"),
            "seconds": pd.to_datetime(["1500-01-01", None]).as_unit("s"),
            "nanos": pd.to_datetime(["1969-12-31 23:59:59.999999", None]).as_unit("ns"),
        }
    )
    first = {
        "Kind": "b",
        "with space": 2**53 + 1,
        "unsigned": Decimal(2**64 - 1),
        "f": 0.1,
        "zoned": datetime(2024, 7, 1, 10, tzinfo=UTC),
        "seconds": datetime(1500, 1, 1),
        "nanos": datetime(1969, 12, 31, 23, 59, 59, 999999),
    }
    assert_same_rows(stored(frame), [first, dict.fromkeys(first) | {"unsigned": Decimal(0)}])


def test_the_types_of_polars(stored):
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["b", None], dtype=pl.Categorical),
            "choice": pl.Series(["b", None], dtype=pl.Enum(["a", "b"])),
            "f": [float("nan"), None],
            "words": [["a" * 20, None], None],
            "point": [{"label": "p"}, None],
        }
    )
    assert_same_rows(stored(frame), frame.to_dicts())


def test_a_column_of_polars_may_be_all_null(db):
    frame = pl.DataFrame({"a": [1], "b": [None]})
    assert db.sql("SELECT * FROM x", inputs={"x": frame}).to_pylist() == frame.to_dicts()


def test_batches_may_have_different_dictionaries(stored):
    chunks = [pa.array(words).dictionary_encode() for words in (["a", "b"], ["c", "a"])]
    rows = stored(pa.table({"kind": pa.chunked_array(chunks)}))
    assert sorted(row["kind"] for row in rows) == ["a", "a", "b", "c"]


def test_nanoseconds_are_not_cut_silently(db, icefold, warehouse):
    moment, name = pd.Timestamp("2024-01-01 00:00:00.123456789"), warehouse.new_name()
    db.register("x", pd.DataFrame({"a": [moment]}))
    with pytest.raises(icefold.Error, match="nanosecond"):
        db.sql(f"CREATE TABLE {name} AS SELECT * FROM x")
    db.sql(f"CREATE TABLE {name} (a TIMESTAMP_NS) TBLPROPERTIES ('format-version' = '3')")
    db.sql(f"INSERT INTO {name} SELECT * FROM x")
    assert db.sql(f"SELECT * FROM {name}").to_pylist() == [{"a": moment}]


@pytest.mark.parametrize("dialect", ["datafusion", "spark"])
def test_an_instant_has_its_day_in_the_zone_of_the_session(dialect, db):
    frame = pd.DataFrame({"a": [pd.Timestamp("2024-07-01 00:30", tz="Europe/Oslo")]})
    db.sql(f"SET icefold.dialect = '{dialect}'; SET TIME ZONE 'America/Lima'")
    result = db.sql("SELECT CAST(a AS DATE) AS day, hour(a) AS hour FROM x", inputs={"x": frame})
    assert result.to_pylist() == [{"day": date(2024, 6, 30), "hour": 17}]


@pytest.mark.parametrize("keys", [[1, 2, 3], [1, 2, 4], ["a", "b", "c"]], ids=str)
def test_a_named_index_is_a_column(keys, stored):
    frame = pd.DataFrame({"k": keys, "v": [4, 5, 6]})
    rows = sorted(stored(frame.set_index("k")), key=lambda row: row["v"])
    assert rows == frame.to_dict("records")


def test_the_row_numbers_of_a_filtered_frame_are_no_column(stored):
    frame = pd.DataFrame({"v": [1, 2, 3, 4]}).query("v != 2")
    assert_same_rows(stored(frame), [{"v": 1}, {"v": 3}, {"v": 4}])


def test_a_frame_is_taken_as_it_was_when_registered(db):
    frame = pd.DataFrame({"v": [1, 2]})
    db.register("x", frame)
    frame.loc[0, "v"] = 99
    assert db.sql("SELECT sum(v) AS n FROM x").to_pylist() == [{"n": 3}]
    db.register("x", frame)
    assert db.sql("SELECT sum(v) AS n FROM x").to_pylist() == [{"n": 101}]


def test_a_result_does_not_change_with_its_input(db):
    frame = pd.DataFrame({"v": [1, 2]})
    result = db.sql("SELECT v FROM x", inputs={"x": frame})
    frame.loc[0, "v"] = 99
    assert result.to_pylist() == [{"v": 1}, {"v": 2}]


@pytest.mark.parametrize("source", ["pyarrow", "pandas", "polars", "duckdb"])
def test_a_table_can_be_read_twice(source, db):
    db.register("x", SOURCES[source](table((1, "a"), (2, "b"))))
    assert db.sql("SELECT count(*) AS n FROM x, x AS y").to_pylist() == [{"n": 4}]


def test_a_result_is_an_input_of_its_own_connection(db):
    large = db.sql("SELECT value AS id, repeat('x', 1000) AS pad FROM range(100000)")
    result = db.sql("SELECT count(pad) AS n FROM x", inputs={"x": large})
    assert result.to_pylist() == [{"n": 100_000}]


def test_a_stream_that_is_used_twice_is_an_error(db, icefold, warehouse):
    name = warehouse.create(table((1, "a")))
    before = warehouse.stored(name)
    twice = f"INSERT INTO {name} SELECT * FROM x UNION ALL SELECT * FROM x"
    with pytest.raises(icefold.InvalidError, match="read already"):
        db.sql(twice, inputs={"x": table((2, "b")).to_reader()})
    db.register("x", table((2, "b")).to_reader())
    assert db.sql("SELECT id FROM x").to_pylist() == [{"id": 2}]
    with pytest.raises(icefold.InvalidError, match="read already"):
        db.sql(f"INSERT OVERWRITE {name} SELECT * FROM x")
    assert warehouse.stored(name) == before


def test_a_stream_that_is_given_to_two_calls_is_an_error(db, icefold, warehouse):
    name, reader = warehouse.create(table((1, "a"))), table((2, "b")).to_reader()
    assert db.sql("SELECT id FROM x", inputs={"x": reader}).to_pylist() == [{"id": 2}]
    with pytest.raises(icefold.InvalidError, match="read already"):
        db.sql(f"INSERT OVERWRITE {name} SELECT * FROM x", inputs={"x": reader})
    assert warehouse.rows(name) == [{"id": 1, "s": "a"}]


@pytest.mark.parametrize(
    "sql",
    ["CREATE OR REPLACE TABLE {} AS SELECT * FROM x", "INSERT INTO {} SELECT * FROM x", MERGE],
    ids=lambda sql: sql.split()[0],
)
def test_a_stream_that_fails_halfway_commits_nothing(sql, db, icefold, warehouse):
    def batches():
        yield from table(*((id, "b") for id in range(20_000))).to_batches()
        raise OSError("the source went away")

    name = warehouse.create(table((1, "a")))
    before = warehouse.stored(name)
    reader = pa.RecordBatchReader.from_batches(SCHEMA, batches())
    with pytest.raises(icefold.InvalidError, match=r"(?s)input x failed.*the source went away"):
        db.sql(sql.format(name), inputs={"x": reader})
    assert warehouse.stored(name) == before
    assert warehouse.rows(name) == [{"id": 1, "s": "a"}]


def test_a_batch_of_another_type_is_not_read_as_raw_bytes(stored, icefold):
    def reader(*chunks):
        batches = (pa.record_batch({"a": chunk}) for chunk in chunks)
        return pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches)

    assert_same_rows(stored(reader([1], [2.0, None])), [{"a": 1}, {"a": 2}, {"a": None}])
    with pytest.raises(icefold.InvalidError, match="input x failed"):
        stored(reader([1], [1.5]))


def test_an_input_lasts_for_its_call_or_until_it_is_unregistered(db, icefold):
    with pytest.raises(icefold.NotFoundError, match="no column"):
        db.sql("SELECT nope FROM x", inputs={"x": table()})
    db.register("MyFrame", table((1, "a")))
    assert db.sql("SELECT id FROM MyFrame").to_pylist() == [{"id": 1}]
    db.unregister("MyFrame")
    for name in "x", "MyFrame":
        with pytest.raises(icefold.NotFoundError, match="does not exist"):
            db.sql(f"SELECT * FROM {name}")
        with pytest.raises(icefold.NotFoundError, match="no input"):
            db.unregister(name)


def test_an_input_hides_neither_a_table_nor_another_input(db, icefold, warehouse):
    name = warehouse.create(table((1, "a"))).removeprefix("db.")
    db.sql("USE db")
    db.register("x", table((1, "a")))
    for taken in name, "x":
        with pytest.raises(icefold.AlreadyExistsError):
            db.sql("SELECT 1", inputs={taken: table()})
        assert db.sql(f"SELECT id FROM {taken}").to_pylist() == [{"id": 1}]


@pytest.mark.parametrize(
    "data",
    [[1], pd.Series([1]), pl.LazyFrame({"a": [1]}), pd.DataFrame({"a": [2**70]})],
    ids=lambda data: type(data).__name__,
)
def test_what_cannot_be_a_table_is_refused_by_its_name(data, db, icefold):
    with pytest.raises(icefold.InvalidError, match="input odd"):
        db.register("odd", data)
