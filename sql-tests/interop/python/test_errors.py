"""Exceptions have a type and a place, and keep the rows that came before them."""

import pickle

import pyarrow as pa
import pytest

from harness import Warehouse, local

DATA = pa.table({"a": range(10)})


@pytest.fixture(scope="module")
def table(warehouse):
    return warehouse.create(DATA)


@pytest.mark.parametrize(
    ("sql", "kind", "words"),
    [
        ("SELEC 1", "InvalidError", "SELEC"),
        ("-- nothing", "InvalidError", "no statement"),
        ("SELECT 'open", "InvalidError", "(?i)string"),
        ("SELECT 1 / (a - a) FROM {}", "InvalidError", "zero"),
        ("SELECT * FROM db.nope", "NotFoundError", "db.nope"),
        ("SELECT nope FROM {}", "NotFoundError", "nope"),
        ("CREATE TABLE {} (a INT)", "AlreadyExistsError", "exists"),
    ],
)
def test_a_failure_has_its_type_and_leaves_the_connection_usable(
    sql, kind, words, db, icefold, table
):
    with pytest.raises(icefold.Error, match=words) as raised:
        db.sql(sql.format(table))
    assert type(raised.value) is getattr(icefold, kind)
    assert db.sql("SELECT 1 AS a").to_pylist() == [{"a": 1}]


def test_a_damaged_file_is_told_from_a_missing_one(db, icefold, warehouse):
    name = warehouse.create(DATA)
    file = local(warehouse.data_files(name)[0].file_path)
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(icefold.CorruptError, match=file.name):
        db.optimize(name, full=True)
    file.unlink()
    with pytest.raises(icefold.StorageError, match=file.name):
        db.optimize(name, full=True)


def test_a_table_that_is_replaced_meanwhile_is_a_conflict(db, icefold, warehouse):
    name = warehouse.create(DATA)

    def batches():
        icefold.connect(warehouse.path).sql(f"REPLACE TABLE {name} (other STRING)")
        yield from DATA.to_batches()

    reader = pa.RecordBatchReader.from_batches(DATA.schema, batches())
    with pytest.raises(icefold.ConflictError):
        db.sql(f"INSERT INTO {name} SELECT * FROM x", inputs={"x": reader})
    assert warehouse.rows(name) == []


def test_a_merge_that_must_start_again_does_not_go_on_with_a_spent_stream(db, icefold, warehouse):
    name = warehouse.create(DATA)

    def batches():
        warehouse.table(name).delete("a = 1")
        yield from DATA.to_batches()

    merge = f"MERGE INTO {name} t USING x ON t.a = x.a WHEN MATCHED THEN UPDATE SET a = -1"
    with pytest.raises(icefold.Error, match="read already"):
        db.sql(merge, inputs={"x": pa.RecordBatchReader.from_batches(DATA.schema, batches())})
    assert sorted(row["a"] for row in warehouse.rows(name)) == [0, *range(2, 10)]


@pytest.mark.parametrize(
    ("sql", "values", "place"),
    [
        ("SELECT 1;\n  SELEC 2", None, (2, 3)),
        ("SELECT 'é'; SELECT nope", None, (1, 20)),
        ("SELECT 1; SELECT\n  nope", None, (2, 3)),
        ("\n\nSELECT * FROM nope", None, (3, 15)),
        ("SELECT ?, nope", ["x" * 50], (1, 11)),
        ("SELECT ?,\n 1 +* 2", ["a\nb\nc"], (2, 5)),
    ],
)
def test_the_place_is_in_the_text_as_it_was_given(sql, values, place, db, icefold):
    with pytest.raises(icefold.Error) as raised:
        db.sql(sql, values)
    assert (raised.value.line, raised.value.column) == place


@pytest.mark.parametrize(
    ("second", "rows"), [("SELEC 1", 10), ("CALL system.nope()", 10), ("SELECT 1 / 0", 11)]
)
def test_a_script_is_checked_first_and_stops_at_a_failure(second, rows, db, icefold, warehouse):
    name = warehouse.create(DATA)
    with pytest.raises(icefold.Error) as raised:
        db.sql(f"INSERT INTO {name} VALUES (10);\n{second};\nDELETE FROM {name}")
    assert raised.value.line == 2
    assert len(warehouse.rows(name)) == rows


def test_optimize_all_tables_goes_on_and_then_raises_with_every_row(icefold, tmp_path):
    warehouse, eager = Warehouse(tmp_path), {"icefold.auto-optimize.min-small-files": 2}
    first, broken, last = (warehouse.create(DATA, 2, eager) for _ in range(3))
    local(warehouse.data_files(broken)[0].file_path).unlink()
    with pytest.raises(icefold.StorageError, match="1 of 3 tables failed") as raised:
        icefold.connect(tmp_path).sql("OPTIMIZE ALL TABLES IN db")
    rows = raised.value.result.to_pylist()
    statuses = {row["table_name"].removeprefix("default."): row["status"] for row in rows}
    assert statuses == {first: "optimized", broken: "failed", last: "optimized"}
    assert [len(warehouse.data_files(name)) for name in statuses] == [1, 2, 1]


def test_an_exception_can_go_to_another_process(db, icefold):
    with pytest.raises(icefold.InvalidError) as raised:
        db.sql("\nSELECT 1 / value FROM range(2)")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.line) == (icefold.InvalidError, str(raised.value), 2)
