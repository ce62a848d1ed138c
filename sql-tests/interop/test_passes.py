"""A rewrite whose rows fit neither in memory nor in the temporary folder, or not in one group."""

import os
import random
import re
import time
from contextlib import suppress
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import Icefold, local
from one_layer import assert_one_layer, boxes
from samples import points

ROWS = 60_000
MB = 1 << 20


def heavy_rows():
    """60 MB that no codec shrinks, with nulls, a list, and a key of one value."""
    generator, data = random.Random(5), points(ROWS)
    blobs = [None if row % 50 == 0 else generator.randbytes(1000) for row in range(ROWS)]
    lists = [[row] * (row % 3) if row % 7 else None for row in range(ROWS)]
    data = data.append_column("blob", pa.array(blobs)).append_column("list", pa.array(lists))
    return data.append_column("same", pa.array([1] * ROWS))


DATA = heavy_rows()
SMALL = points(40_000)


@pytest.fixture(scope="module")
def heavy(warehouse):
    return warehouse.create(DATA, files=8)


@pytest.fixture(scope="module")
def small(warehouse):
    return warehouse.create(SMALL, files=16)


def assert_holds(warehouse, name, data):
    found = warehouse.table(name).scan().to_arrow()
    assert found.sort_by("id").cast(data.schema).equals(data)


def unnamed_bytes(process):
    total = 0
    with suppress(OSError):
        for descriptor in os.scandir(f"/proc/{process.pid}/fd"):
            # One that was closed meanwhile must not hide those after it.
            with suppress(OSError):
                status = descriptor.stat()
                total += status.st_size * (status.st_nlink == 0)
    return total


def optimize(warehouse, name, how, temp_limit):
    """Return the number of passes, and the most temporary space that was seen in use."""
    icefold, peak = Icefold(warehouse.path), 0
    icefold.command += ["-m", "64M", "--temp-limit", str(temp_limit)]
    with icefold.start(f"EXPLAIN ANALYZE OPTIMIZE {name} {how}") as process:
        while process.poll() is None:
            peak = max(peak, unnamed_bytes(process))
            time.sleep(0.002)
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    return int(re.search(r"passes=(\d+)", output)[1]), peak, output


def test_a_row_is_spilled_once(heavy, warehouse):
    name = warehouse.fork(heavy)
    passes, peak, plan = optimize(warehouse, name, "ZORDER BY a, b", 1000 * MB)
    assert passes == 1
    assert 50 * MB < peak < 70 * MB
    assert re.search(r"BucketSortExec.*?bytes_spilled=0", plan)
    assert_holds(warehouse, name, DATA)


@pytest.mark.parametrize("curve", ["ZORDER", "HILBERT"])
def test_less_room_makes_more_passes_and_the_same_boxes(curve, heavy, warehouse):
    name, how = warehouse.fork(heavy), f"{curve} BY id, b OPTIONS ('target-file-size' = '2MB')"
    passes, peak, plan = optimize(warehouse, name, how, 24 * MB)
    assert 2 <= passes <= 4
    # The file may last a few milliseconds, so only the plan is sure to have seen it.
    assert re.search(r"bytes_spilled=[1-9]", plan)
    assert peak <= 24 * MB
    assert all(1.4 * MB < file.file_size_in_bytes < 3 * MB for file in warehouse.data_files(name))
    assert_one_layer(boxes(warehouse, name, ["id", "b"]))
    assert_holds(warehouse, name, DATA)


def test_a_sorted_file_goes_on_from_pass_to_pass(heavy, warehouse):
    name = warehouse.fork(heavy)
    assert optimize(warehouse, name, "SORT BY b DESC", 1)[0] >= 3
    [file] = warehouse.data_files(name)
    values = pq.read_table(local(file.file_path), columns=["b"])["b"].to_pylist()
    assert all(first >= second for first, second in pairwise(values))
    assert_holds(warehouse, name, DATA)


def test_a_key_of_one_value_is_taken_a_few_files_at_a_time(heavy, warehouse):
    name = warehouse.fork(heavy)
    passes, peak, _ = optimize(warehouse, name, "SORT BY same", 4 * MB)
    assert passes >= 3
    assert peak <= 4 * MB
    assert_holds(warehouse, name, DATA)


def test_rows_that_move_to_other_partitions_end_as_one_layer_in_each(heavy, icefold, warehouse):
    name = warehouse.fork(heavy)
    icefold.sql(f"ALTER TABLE {name} ADD PARTITION FIELD bucket(2, a)")
    how = "ZORDER BY id, b OPTIONS ('target-file-size' = '2MB')"
    assert optimize(warehouse, name, how, 8 * MB)[0] >= 3
    files = list(zip(warehouse.data_files(name), boxes(warehouse, name, ["id", "b"]), strict=True))
    for bucket in (0, 1):
        assert_one_layer([box for file, box in files if file.partition[0] == bucket])
    assert_holds(warehouse, name, DATA)


def lopsided_rows(huge_bytes):
    """The 2% of the rows with the lowest `a` have nearly all bytes."""
    generator = random.Random(7)
    bodies = [generator.randbytes(huge_bytes * (a < 2)) for a in SMALL["a"].to_pylist()]
    return SMALL.append_column("body", pa.array(bodies))


@pytest.mark.parametrize("how", ["ZORDER BY a, b", "SORT BY a, id"])
@pytest.mark.parametrize("flags", [[], ["-m", "64M"], ["-m", "64M", "--temp-limit", "8M"]])
def test_lopsided_rows_make_files_of_the_target_size(how, flags, warehouse):
    data, icefold = lopsided_rows(60_000), Icefold(warehouse.path)
    name = warehouse.create(data, files=4)
    icefold.command += flags
    icefold.optimize(name, how, {"target-file-size": "4MB"})
    sizes = [file.file_size_in_bytes / MB for file in warehouse.data_files(name)]
    assert max(sizes) <= 1.8 * 4
    assert len(sizes) <= 1.5 * sum(sizes) / 4
    assert_holds(warehouse, name, data)


def test_what_no_pass_can_hold_is_refused(warehouse):
    name, icefold = warehouse.create(DATA), Icefold(warehouse.path)
    head, stored = warehouse.head(name), warehouse.stored(name)
    icefold.command += ["-m", "64M", "--temp-limit", "1M"]
    assert "raise --temp-limit" in icefold.error(f"OPTIMIZE {name} SORT BY same")
    assert (warehouse.head(name), warehouse.stored(name)) == (head, stored)


def in_eight_groups(**options):
    return {"target-file-size": 16_000, "max-file-group-input-files": 2} | {
        f"partial-progress.{key}".replace("_", "-"): value for key, value in options.items()
    }


@pytest.mark.parametrize(
    ("options", "commits"),
    [
        (in_eight_groups(), [1]),
        (in_eight_groups(enabled="true"), range(5, 11)),
        (in_eight_groups(enabled="true", max_commits=2), [2]),
        (in_eight_groups(enabled="true", max_commits=1), [1]),
    ],
)
def test_eight_groups_end_as_one_layer(options, commits, small, icefold, warehouse):
    name = warehouse.fork(small)
    before = len(warehouse.table(name).snapshots())
    result = icefold.optimize(name, "ZORDER BY id, b", options)
    files = warehouse.data_files(name)
    assert len(warehouse.table(name).snapshots()) - before in commits
    assert result["rewritten_data_files_count"] == 16
    assert result["added_data_files_count"] == len(files)
    assert result["added_bytes_count"] == sum(file.file_size_in_bytes for file in files)
    assert_one_layer(boxes(warehouse, name, ["id", "b"]), over_limit=1.2)
    assert icefold.optimize(name, "ZORDER BY id, b", options)["snapshot_id"] is None
    assert_holds(warehouse, name, SMALL)


@pytest.mark.parametrize("undone", [1, 6])
def test_a_later_run_finishes_what_two_rounds_began(undone, small, icefold, warehouse):
    name, options = warehouse.fork(small), in_eight_groups(enabled="true")
    icefold.optimize(name, "ZORDER BY id, b", options)
    earlier = warehouse.table(name).snapshots()[-1 - undone].snapshot_id
    icefold.sql(f"CALL system.rollback_to_snapshot('{name}', {earlier})")
    assert icefold.optimize(name, "ZORDER BY id, b", options)["snapshot_id"] is not None
    assert_one_layer(boxes(warehouse, name, ["id", "b"]), over_limit=1.2)
    assert_holds(warehouse, name, SMALL)
