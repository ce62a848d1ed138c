"""Results, as pandas, Polars, DuckDB and PyArrow take them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rows import assert_same_rows
from samples import every_type

ROW = {
    "n": 2**53 + 1,
    "s": "longer than twelve bytes: é",
    "d": Decimal("-1.50"),
    "day": date(1969, 12, 31),
    "instant": datetime(2024, 7, 1, 10, 0, 0, 1, UTC),
    "items": [1, None],
    "point": {"x": 0.5},
}
ROWS = [ROW, dict.fromkeys(ROW)]

# 100 MB.
LARGE_ROWS = 100_000
LARGE = f"SELECT value AS id, repeat('x', 1000) AS pad FROM range({LARGE_ROWS})"
LARGE_SUM = sum(range(LARGE_ROWS))
FAILS_LATE = LARGE.replace("value AS id", f"1 / ({LARGE_ROWS - 1} - value) AS id")

CONSUMERS = {
    "pyarrow": pa.table,
    "pandas": pd.DataFrame.from_arrow,
    "polars": pl.DataFrame,
    "duckdb": lambda result: duckdb.connect().sql("SELECT * FROM result").to_arrow_table(),
}


def sum_of_ids(frame):
    return pc.sum(pa.table(frame)["id"]).as_py()


@pytest.fixture
def fails_late(icefold, warehouse):
    """On one thread, where the last row cannot overtake the first 64 MB."""
    return icefold.connect(warehouse.path, threads=1).sql(FAILS_LATE)


@pytest.fixture(scope="module")
def table(warehouse):
    return warehouse.create(pa.Table.from_pylist(ROWS))


def test_every_type_is_as_pyiceberg_reads_it(db, warehouse):
    name = warehouse.create(every_type())
    assert_same_rows(db.sql(f"SELECT * FROM {name}").to_pylist(), warehouse.rows(name))


def test_one_result_goes_to_every_library_in_turn(db, table):
    result = db.sql(f"SELECT * FROM {table}")
    assert result.columns == pa.schema(result).names == list(ROW)
    assert_same_rows(result.to_pylist(), ROWS)
    assert_same_rows(result.to_arrow().to_pylist(), ROWS)
    assert_same_rows(result.to_polars().to_dicts(), ROWS)
    assert result.to_pandas().to_dict("records") == ROWS
    for library in "pyarrow", "polars", "duckdb":
        assert_same_rows(pa.table(CONSUMERS[library](result)).to_pylist(), ROWS, library)
    frame = pd.DataFrame.from_arrow(result)
    assert (frame["s"][0], frame["instant"][0]) == (ROW["s"], ROW["instant"])
    assert frame.iloc[1].isna().all()


def test_a_frame_of_pandas_can_be_worked_with(db, table):
    frame = db.sql(f"SELECT n, s, CAST(s AS BYTEA) AS b FROM {table}").to_pandas()
    assert frame[frame["s"] == ROW["s"]]["n"].tolist() == [2**53 + 1]
    assert frame["s"].str.upper()[0] == ROW["s"].upper()
    assert frame.groupby("s")["n"].sum().to_dict() == {ROW["s"]: 2**53 + 1}
    assert frame.sort_values("s", na_position="first").index.tolist() == [1, 0]
    assert frame.dropna()["b"].tolist() == [ROW["s"].encode()]


def test_an_arrow_table_can_be_filtered_and_given_to_pyiceberg(db, table, warehouse):
    rows = db.sql(f"SELECT n, s FROM {table}").to_arrow()
    assert rows.filter(pc.field("s") == ROW["s"]).sort_by("s")["n"].to_pylist() == [ROW["n"]]
    assert_same_rows(warehouse.rows(warehouse.create(rows)), rows.to_pylist())


def test_to_pandas_keeps_nan_apart_from_null(db):
    frame = db.sql("SELECT * FROM (VALUES (?), (NULL)) AS t(a)", [float("nan")]).to_pandas()
    assert repr(pa.table(frame)["a"].to_pylist()) == "[nan, None]"


def test_a_dictionary_loses_no_column_to_another_of_its_name(db):
    result = db.sql("SELECT * FROM (SELECT 1 AS a) AS t, (SELECT 2 AS a) AS u")
    assert [column.to_pylist() for column in result.to_arrow().columns] == [[1], [2]]
    with pytest.raises(ValueError, match="share a name"):
        result.to_pylist()


def test_nanoseconds_are_kept(db):
    result = db.sql("SELECT to_timestamp('2024-01-01 00:00:00.123456789') AS a")
    assert result.to_pandas()["a"][0] == pd.Timestamp("2024-01-01 00:00:00.123456789")
    assert result.to_polars()["a"].dt.nanosecond().to_list() == [123456789]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "+05:30", "-03:00"])
def test_an_instant_is_the_same_in_any_zone_of_the_session(zone, db, table):
    db.sql(f"SET TIME ZONE '{zone}'")
    result = db.sql(f"SELECT instant, ? AS given FROM {table} WHERE n > 0", [ROW["instant"]])
    for library, consume in CONSUMERS.items():
        wanted = {"instant": ROW["instant"], "given": ROW["instant"]}
        assert pa.table(consume(result)).to_pylist() == [wanted], library


@pytest.mark.parametrize("library", CONSUMERS)
def test_no_rows_still_have_columns(library, db, table):
    rows = pa.table(CONSUMERS[library](db.sql(f"SELECT n, s FROM {table} WHERE n < 0")))
    assert (rows.column_names, len(rows)) == (["n", "s"], 0)


def test_a_statement_takes_effect_once_however_often_it_is_read(db, warehouse):
    name = warehouse.create(pa.table({"a": [1]}))
    result = db.sql(f"INSERT INTO {name} VALUES (2)")
    assert len(warehouse.rows(name)) == 2
    assert result.to_pylist() == result.to_pylist()
    assert len(warehouse.rows(name)) == 2


def test_it_prints_its_first_rows(db):
    assert repr(db.sql("SELECT 1 AS a")) == "+---+\n| a |\n+---+\n| 1 |\n+---+"
    *_, last, _, more = repr(db.sql("SELECT * FROM range(21)")).splitlines()
    assert (last.strip("| "), more) == ("19", "(more rows)")


@pytest.mark.parametrize("library", CONSUMERS)
def test_a_large_result_streams_once(library, db):
    result = db.sql(LARGE)
    assert repr(result).endswith("(more rows)")
    assert sum_of_ids(CONSUMERS[library](result)) == LARGE_SUM
    with pytest.raises(Exception, match="has been read already"):
        CONSUMERS[library](result)


def test_a_large_result_that_was_loaded_can_be_read_again(db):
    result = db.sql(LARGE)
    assert sum_of_ids(result.to_arrow()) == sum_of_ids(result) == LARGE_SUM


def test_a_large_result_goes_on_beside_other_statements_and_after_closing(db):
    reader = pa.RecordBatchReader.from_stream(db.sql(LARGE))
    first = reader.read_next_batch()
    assert db.sql("SELECT 1 AS a").to_pylist() == [{"a": 1}]
    db.close()
    assert sum_of_ids(first) + sum_of_ids(reader) == LARGE_SUM


@pytest.mark.parametrize("library", CONSUMERS)
def test_a_late_failure_is_not_taken_for_the_end(library, fails_late):
    with pytest.raises(Exception, match="Divide by zero"):
        CONSUMERS[library](fails_late)


def test_a_late_failure_is_typed_and_leaves_no_partial_result(fails_late, icefold):
    with pytest.raises(icefold.InvalidError, match="Divide by zero"):
        fails_late.to_arrow()
    with pytest.raises(icefold.InvalidError):
        fails_late.to_arrow()
