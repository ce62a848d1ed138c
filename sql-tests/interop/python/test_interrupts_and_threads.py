"""Ctrl-C, threads and forks. What could hang runs in a process of its own."""

import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

from harness import files_under
from python.environment import finish, wait_until
from samples import points

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"


@pytest.fixture(scope="module")
def base(warehouse):
    return warehouse.create(points(60_000), files=3)


@pytest.mark.parametrize("host", ["package", "command"])
def test_ctrl_c_during_a_rewrite_leaves_no_file(host, base, environment, warehouse, tmp_path):
    name, folder = warehouse.fork(base), tmp_path / "table"
    warehouse.edit_metadata(name, lambda metadata: metadata.update(location=folder.as_uri()))
    location = warehouse.metadata_location(name)
    sql = f"OPTIMIZE {name} ZORDER BY a, b OPTIONS ('target-file-size' = '8KB')"
    program = f"""
        import glob, icefold
        db = icefold.connect({str(warehouse.path)!r})
        try:
            db.sql({sql!r})
        except KeyboardInterrupt:
            print(glob.glob("table/*/*"), db.sql("SELECT id FROM {name} LIMIT 1").columns)
    """
    command = {
        "package": environment.program(program),
        "command": [environment.command, "--warehouse", warehouse.path, "-c", sql],
    }[host]
    with environment.start(*command, cwd=tmp_path) as process:
        wait_until(lambda: any(folder.glob("data/*")), process)
        process.send_signal(signal.SIGINT)
        output, errors = finish(process, status=int(host == "command"))
    assert output == {"package": "[] ['id']\n", "command": ""}[host]
    assert ("cancel" in errors) == (host == "command")
    assert "Traceback" not in errors
    assert warehouse.metadata_location(name) == location
    assert files_under(folder) == set()


def test_ctrl_c_stops_a_query_and_the_reading_of_a_result(environment, tmp_path):
    program = f"""
        import contextlib, os, threading, time, icefold, pyarrow as pa

        def interrupted(work):
            # The work never ends, so the signal comes during it, and only if it frees the GIL.
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                work()
            except KeyboardInterrupt:
                print(db.sql("SELECT 1 AS a").to_pylist())

        db = icefold.connect("lake")
        interrupted(lambda: db.sql({ENDLESS!r}))
        # 70 MB, and then no more rows and no end.
        large = "SELECT repeat('x', 1000) FROM range(1000000000000000) WHERE value % 1e14 < 90000"
        interrupted(db.sql(large).to_arrow)
        reader = pa.RecordBatchReader.from_stream(db.sql(large))

        def read():
            # Arrow's interface carries only an error, which KeyboardInterrupt follows.
            with contextlib.suppress(pa.ArrowInvalid):
                reader.read_all()
            time.sleep(60)

        interrupted(read)
    """
    assert environment.run(*environment.program(program), cwd=tmp_path) == ("[{'a': 1}]\n" * 3, "")


def test_python_runs_and_can_exit_while_a_statement_does(environment, tmp_path):
    program = f"""
        import os, threading, time, icefold
        script = "COPY (SELECT 1) TO 'started.csv'; {ENDLESS}"
        threading.Thread(target=icefold.connect("lake").sql, args=[script], daemon=True).start()
        while not os.path.exists("started.csv"):
            time.sleep(0.01)
        db = icefold.connect("lake")
        print(sum(len(db.sql("SELECT 1 AS a").columns) for _ in range(50)))
    """
    assert environment.run(*environment.program(program), cwd=tmp_path) == ("50\n", "")


def test_a_forked_process_must_connect_anew(environment, tmp_path):
    program = """
        import os, icefold
        db = icefold.connect("lake")
        db.sql("CREATE TABLE t AS SELECT 1 AS a")
        if os.fork() == 0:
            try:
                db.sql("SELECT 1")
            except icefold.InvalidError as error:
                print(error)
            db.close()
            print(icefold.connect("lake").sql("SELECT * FROM t").columns)
        else:
            print(os.wait()[1], db.sql("SELECT * FROM t").columns)
    """
    output, _ = environment.run(*environment.program(program), cwd=tmp_path)
    refusal, *others = output.splitlines()
    assert "after a fork" in refusal
    assert others == ["['a']", "0 ['a']"]


def test_threads_that_share_a_connection_keep_their_own_inputs(db):
    def ask(number):
        inputs = {"x": pa.table({"a": [number]}).to_reader()}
        return db.sql("SELECT a + ? AS a FROM x", [number], inputs=inputs).to_pylist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(20))) == [[{"a": 2 * n}] for n in range(20)]


def test_a_commit_waits_for_a_lock_that_python_holds_on_the_catalog(icefold, tmp_path):
    """Another copy of SQLite in the process would not see the lock, and PyIceberg's commit."""
    db = icefold.connect(tmp_path)
    db.sql("CREATE TABLE t (a INT)")
    count = "SELECT count(*) FROM iceberg_tables"
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as other, ThreadPoolExecutor() as pool:
        other.execute("BEGIN IMMEDIATE")
        other.execute("UPDATE iceberg_tables SET previous_metadata_location = 'other'")
        created = pool.submit(db.sql, "CREATE TABLE u (a INT)")
        wait_until(lambda: list(tmp_path.glob("default/u*/metadata/*.json")))
        with pytest.raises(TimeoutError):
            created.result(timeout=0.5)
        other.commit()
        created.result()
        assert other.execute(count).fetchall() == [(2,)]
        changed = f"{count} WHERE previous_metadata_location = 'other'"
        assert other.execute(changed).fetchall() == [(1,)]
