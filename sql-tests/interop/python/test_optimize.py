"""`optimize`, and its result."""

import dataclasses

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import local
from rows import assert_same_rows

SIDE = 8
GRID = pa.Table.from_pylist([{"a": a, "b": b} for a in range(SIDE) for b in range(SIDE)])


@pytest.fixture(scope="module")
def base(warehouse):
    return warehouse.create(GRID, files=5)


@pytest.fixture
def table(base, warehouse):
    return warehouse.fork(base)


def path(warehouse, name):
    """The points in the order in which the table's one file has them."""
    (file,) = warehouse.data_files(name)
    return [(row["a"], row["b"]) for row in pq.read_table(local(file.file_path)).to_pylist()]


def test_the_result_says_what_was_committed(db, table, warehouse):
    before, size = warehouse.head(table), warehouse.data_files(table)
    done = db.optimize(table, binpack=True)
    (file,) = warehouse.data_files(table)
    assert (done.rewritten_data_files_count, done.added_data_files_count) == (5, 1)
    assert done.rewritten_bytes_count == sum(old.file_size_in_bytes for old in size)
    assert done.added_bytes_count == file.file_size_in_bytes
    assert (done.previous_snapshot_id, done.snapshot_id) == (before, warehouse.head(table))
    assert list(dataclasses.asdict(done)) == db.sql(f"OPTIMIZE {table}").columns
    assert_same_rows(warehouse.rows(table), GRID.to_pylist())


@pytest.mark.parametrize(
    ("arguments", "clause"),
    [
        ({"zorder": ["a", "b"]}, "ZORDER BY a, b"),
        ({"hilbert": ("b", "a")}, "HILBERT BY b, a"),
        ({"sort": ["b DESC", "a"]}, "SORT BY b DESC, a"),
    ],
    ids=["zorder", "hilbert", "sort"],
)
def test_a_strategy_orders_rows_as_its_clause_does(arguments, clause, db, table, warehouse):
    twin = warehouse.fork(table)
    db.optimize(table, **arguments)
    db.sql(f"OPTIMIZE {twin} {clause}")
    assert path(warehouse, table) == path(warehouse, twin)
    assert_same_rows(warehouse.rows(table), GRID.to_pylist())


def test_without_a_strategy_it_does_what_the_table_asks(db, table, warehouse):
    db.sql(f"ALTER TABLE {table} WRITE ORDERED BY a DESC, b DESC")
    db.optimize(table)
    assert path(warehouse, table) == [(row["a"], row["b"]) for row in reversed(GRID.to_pylist())]
    assert db.optimize(table).snapshot_id is None
    assert db.optimize(table, full=True).rewritten_data_files_count == 1


def test_where_picks_files(db, warehouse):
    name = warehouse.new_name()
    db.sql(f"CREATE TABLE {name} (a INT, s STRING) PARTITIONED BY (s)")
    db.sql(f"INSERT INTO {name} VALUES (1, $1), (1, 'other');" * 2, ["it's"])
    done = db.optimize(name, sort="a", where="s = ? AND a > ? -- one", parameters=["it's", -1])
    assert done.rewritten_data_files_count == 2
    partitions = sorted(file.partition[0] for file in warehouse.data_files(name))
    assert partitions == ["it's", "other", "other"]


def test_a_dry_run_writes_nothing(db, table, warehouse):
    before = warehouse.stored(table)
    done = db.optimize(table, zorder=["a", "b"], dry_run=True)
    assert (done.rewritten_data_files_count, done.snapshot_id) == (5, None)
    assert warehouse.stored(table) == before


def test_options_may_be_numbers_and_booleans(db, table):
    options = {"max-files-to-rewrite": 2, "rewrite-all": True}
    assert db.optimize(table, options=options).rewritten_data_files_count == 2


def test_names_need_no_quotes(db, warehouse):
    data = pa.table({"the key": [2, 1], "Order": [1, 2], "p": [{"x": 1}, {"x": 2}]})
    name = warehouse.create(data, files=2)
    assert db.optimize(name, zorder=["the key", "Order", "p.x"]).rewritten_data_files_count == 2


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"zorder": "a", "sort": "b"}, "InvalidError"),
        ({"zorder": []}, "InvalidError"),
        ({"zorder": "nope"}, "NotFoundError"),
        ({"sort": "a); DROP TABLE t; --"}, "NotFoundError"),
        ({"where": "a = 1); DROP TABLE t; SELECT (1"}, "InvalidError"),
        ({"options": {"no'pe": 1}}, "InvalidError"),
        ({"dry_run": True, "options": {"dry-run": False}}, "InvalidError"),
    ],
    ids=str,
)
def test_wrong_arguments_change_nothing(arguments, kind, base, db, icefold, table, warehouse):
    with pytest.raises(getattr(icefold, kind)):
        db.optimize(table, **arguments)
    assert warehouse.head(table) == warehouse.head(base)
