"""After clustering, another engine's planner needs few files."""

from statistics import mean

import pyarrow as pa
import pytest
from pyiceberg.expressions import And, EqualTo

from rows import assert_same_rows
from samples import points

DATA = points(30_000)
SOUGHT = DATA.slice(0, 20).to_pylist()


def files_planned(table, *columns):
    """The mean number of files that a lookup of one of the table's own rows must read."""
    counts = []
    for row in SOUGHT:
        terms = [EqualTo(column, row[column]) for column in columns]
        where = And(*terms) if len(terms) > 1 else terms[0]
        counts.append(len(list(table.scan(row_filter=where).plan_files())))
    assert min(counts) >= 1
    return mean(counts)


@pytest.fixture(scope="module")
def scattered(warehouse):
    name = warehouse.create(DATA, files=4)
    assert files_planned(warehouse.table(name), "a", "b") == 4
    return name


@pytest.mark.parametrize("curve", ["ZORDER", "HILBERT"])
def test_a_curve_serves_each_key(curve, scattered, icefold, warehouse):
    name = warehouse.fork(scattered)
    result = icefold.optimize(name, f"{curve} BY a, b", {"target-file-size": 16_000})
    files, table = result["added_data_files_count"], warehouse.table(name)
    assert 45 <= files <= 100
    # A square grid, the best possible, would give the square root.
    assert mean(files_planned(table, key) for key in "ab") <= 1.15 * files**0.5
    assert max(files_planned(table, key) for key in "ab") <= 1.5 * files**0.5
    assert files_planned(table, "a", "b") <= 1.3
    assert_same_rows(warehouse.rows(name), DATA.to_pylist())


def test_sorted_files_do_not_overlap(scattered, icefold, warehouse):
    name = warehouse.fork(scattered)
    result = icefold.optimize(name, "SORT BY b", {"target-file-size": 64_000})
    assert result["added_data_files_count"] > 10
    assert files_planned(warehouse.table(name), "b") == 1


def test_keys_with_a_long_common_prefix_still_skip(icefold, warehouse):
    prefix = "a prefix well over sixteen characters long/"
    paths = pa.array(prefix + text for text in DATA["text"].to_pylist()[:5000])
    name = warehouse.create(DATA.slice(0, 5000).append_column("path", paths), files=2)
    result = icefold.optimize(name, "ZORDER BY path, a", {"target-file-size": 16_000})
    scan = warehouse.table(name).scan(row_filter=EqualTo("path", paths[0].as_py()))
    assert len(list(scan.plan_files())) <= result["added_data_files_count"] / 3
    assert scan.to_arrow()["id"].to_pylist() == [0]
