"""What a statement says while it runs: a rewrite's progress, and notices."""

import io
import logging
import subprocess
import sys
from contextlib import redirect_stderr

import pyarrow as pa
import pytest

ROWS = 100
# In another process, since two copies of SQLite in one do not see each other's locks.
HOLD = """
import sqlite3, sys
catalog = sqlite3.connect(sys.argv[1])
catalog.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def table(warehouse):
    return warehouse.create(pa.table({"a": range(ROWS)}), files=2)


@pytest.fixture
def connect(icefold, table, warehouse):
    """Gives a connection whose commits wait, and the function that lets them go on.

    Progress is reported at intervals, and so a quick rewrite has none.
    """
    command = [sys.executable, "-c", HOLD, warehouse.path / "catalog.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield lambda **settings: (icefold.connect(warehouse.path, **settings), holder.stdin.close)


def test_a_function_hears_of_progress(connect, icefold, table):
    heard = []

    def hear(progress):
        heard.append(progress)
        if progress.share == 1:
            release()

    db, release = connect(progress=hear)
    assert db.optimize(table, sort="a").added_data_files_count == 1
    shares = [progress.share for progress in heard]
    assert shares == sorted(shares)
    assert heard[-1] == icefold.Progress(table, ROWS, ROWS, ROWS)


def test_the_exception_of_that_function_is_raised(connect, table):
    def fail(progress):
        release()
        raise LookupError(progress.table)

    db, release = connect(progress=fail)
    with pytest.raises(LookupError, match=table):
        db.optimize(table, sort="a")
    assert db.sql(f"SELECT count(*) AS n FROM {table}").to_pylist() == [{"n": ROWS}]


def test_a_terminal_gets_a_bar_that_is_wiped_afterwards(connect, table):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            if "100%" in self.getvalue():
                release()

    with redirect_stderr(Terminal()) as terminal:
        db, release = connect()
        db.optimize(table, sort="a")
    *_, bar, wipe, rest = terminal.getvalue().split("\r")
    assert bar == f"optimizing {table} [{'=' * 30}] 100%"
    assert (wipe, rest) == (" " * len(bar), "")


def test_notices_are_logged(db, caplog):
    db.sql("SET spark.executor.memory = 4g")
    notice = "spark.executor.memory is a setting of Spark's, and is ignored"
    assert ("icefold", logging.WARNING, notice) in caplog.record_tuples
