"""A rewrite that is interrupted or killed."""

import os
import signal
import time

import pytest

from harness import files_under
from samples import points

DATA = points(60_000)
OPTIMIZE = "OPTIMIZE {} {} OPTIONS ('target-file-size' = '16KB')"


@pytest.fixture(scope="module")
def base(warehouse):
    return warehouse.create(DATA, files=3)


@pytest.fixture
def table(base, warehouse, tmp_path):
    """A copy of the table whose new files all go under `tmp_path`."""
    name = warehouse.fork(base)
    warehouse.edit_metadata(name, lambda metadata: metadata.update(location=tmp_path.as_uri()))
    yield name
    # Without its folder, it would stop the clean-up in later tests.
    warehouse.catalog.drop_table(name)


def wait_for_file(process, folder, pattern):
    """Return as soon as a matching file exists. It may be gone again if the process has ended."""
    deadline = time.monotonic() + 120
    while not any(folder.glob(pattern)):
        assert process.poll() is None or any(folder.glob(pattern)), process.communicate()
        assert time.monotonic() < deadline


def assert_whole(warehouse, name, base):
    """The table is as it was, or exactly one complete rewrite later."""
    snapshot = warehouse.table(name).current_snapshot()
    if snapshot.snapshot_id != warehouse.head(base):
        assert snapshot.parent_snapshot_id == warehouse.head(base)
        assert snapshot.summary["deleted-data-files"] == "3"
    rows = warehouse.table(name).scan().to_arrow()
    assert rows.sort_by("id").cast(DATA.schema).equals(DATA)


@pytest.mark.parametrize(
    "pattern", ["data/*", "metadata/*.avro*", "metadata/snap-*", "metadata/*.metadata.json*"]
)
def test_killed_as_a_file_appears(pattern, table, base, icefold, warehouse, tmp_path):
    statement = OPTIMIZE.format(table, "ZORDER BY a, b")
    with icefold.start(statement) as process:
        try:
            wait_for_file(process, tmp_path, pattern)
        finally:
            process.kill()
    assert_whole(warehouse, table, base)

    icefold.sql(statement)
    assert warehouse.head(table) != warehouse.head(base)
    assert_whole(warehouse, table, base)


def test_killed_at_any_time(base, icefold, warehouse):
    started = time.monotonic()
    icefold.sql(OPTIMIZE.format(warehouse.fork(base), "ZORDER BY a, b"))
    duration = time.monotonic() - started

    statuses = []
    for step in range(1, 17):
        name = warehouse.fork(base)
        with icefold.start(OPTIMIZE.format(name, "ZORDER BY a, b")) as process:
            time.sleep(duration * step / 15)
            process.kill()
        statuses.append(process.returncode)
        assert_whole(warehouse, name, base)
    assert -signal.SIGKILL in statuses


@pytest.mark.parametrize("how", ["BINPACK", "ZORDER BY a, b"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_cancelled_run_removes_its_files(stop, how, table, icefold, warehouse, tmp_path):
    location = warehouse.metadata_location(table)
    with icefold.start(OPTIMIZE.format(table, how)) as process:
        try:
            wait_for_file(process, tmp_path, "data/*")
            os.kill(process.pid, stop)
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode > 0, "it must handle the signal, and not report success"
    assert output == ""
    assert "cancel" in errors.lower()
    assert warehouse.metadata_location(table) == location
    assert files_under(tmp_path) == set()


def test_a_cancelled_run_over_all_tables_goes_no_further(base, table, icefold, warehouse, tmp_path):
    later = warehouse.fork(base)
    # Tables are taken in the order of their names.
    first, second = "db.round_1", "db.round_2"
    for name, new_name in ((table, first), (later, second)):
        icefold.sql(f"""ALTER TABLE {name} RENAME TO {new_name};
            ALTER TABLE {new_name} CLUSTER BY (a, b);
            ALTER TABLE {new_name} SET TBLPROPERTIES ('write.target-file-size-bytes' = '16384')""")
    before = files_under(tmp_path)
    with icefold.start("OPTIMIZE ALL TABLES IN db LIKE 'round%'") as process:
        try:
            wait_for_file(process, tmp_path, "data/*")
            process.terminate()
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, output) == (1, "")
    assert errors.endswith(": cancelled\n")
    assert warehouse.head(first) == warehouse.head(second) == warehouse.head(base)
    assert files_under(tmp_path) == before
    # The fixture drops it by this name.
    icefold.sql(f"ALTER TABLE {first} RENAME TO {table}")
