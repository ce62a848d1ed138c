"""A run over many tables: which it takes, and how it goes on past those that are broken."""

import json
import shutil

import pytest

from command import Command
from harness import Warehouse, local, stray

TABLE = """
CREATE TABLE db.{0} (n int) TBLPROPERTIES ('icefold.auto-optimize.min-small-files' = '2');
INSERT INTO db.{0} VALUES (1); INSERT INTO db.{0} VALUES (2);
"""


@pytest.fixture
def run(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def warehouse(run):
    """Four tables of small files. `b` has lost its metadata file, and `c` a data file."""
    warehouse = Warehouse(run.folder / "warehouse")
    run("-c", "".join(map(TABLE.format, "abcd")))
    local(warehouse.metadata_location("db.b")).unlink()
    local(warehouse.data_files("db.c")[0].file_path).unlink()
    return warehouse


def failing(run, sql):
    """Return the rows and the error of a statement that must give both."""
    output = run("--format", "json", "-c", sql, "-c", "SELECT 'went on'", status=1)
    return json.loads(output.out), output.err


def statuses(rows):
    return {row["table_name"].removeprefix("default.db."): row["status"] for row in rows}


def test_optimize_goes_on_past_a_broken_table_and_then_fails(run, warehouse):
    head = warehouse.head("db.c")
    rows, error = failing(run, "OPTIMIZE ALL TABLES IN db")
    assert statuses(rows) == {"a": "optimized", "b": "failed", "c": "failed", "d": "optimized"}
    assert ".metadata.json" in rows[1]["note"]
    assert ".parquet" in rows[2]["note"]
    assert "2 of 4 tables failed" in error
    assert f"default.db.b: {rows[1]['note']}; default.db.c: " in error
    assert warehouse.head("db.c") == head
    for name in ("db.a", "db.d"):
        assert len(warehouse.data_files(name)) == 1
        assert sorted(row["n"] for row in warehouse.rows(name)) == [1, 2]

    table = run("-c", "OPTIMIZE ALL TABLES IN db", status=1).out.splitlines()
    cells = [line.split("|")[2].strip() for line in table[3:-1]]
    assert cells == ["healthy", "failed", "failed", "healthy"]
    [rows] = run.results("OPTIMIZE ALL TABLES IN db LIKE 'a|d'")
    assert statuses(rows) == {"a": "healthy", "d": "healthy"}


def test_a_dry_run_and_table_health_name_the_same_broken_table(run, warehouse):
    [health] = run.results("SELECT * FROM table_health('db')")
    assert [row["problem"] for row in health] == ["error", *["small-files"] * 3]
    rows, error = failing(run, "OPTIMIZE ALL TABLES IN db DRY RUN")
    assert statuses(rows) == {"a": "due", "b": "failed", "c": "due", "d": "due"}
    assert rows[1]["note"] == health[0]["reason"]
    assert len(warehouse.data_files("db.a")) == 2
    assert "1 of 4 tables failed" in error
    assert "were done" not in error


def test_vacuum_goes_on_too_and_leaves_the_files_of_a_table_it_cannot_read(run, warehouse):
    unread, orphan = (stray(warehouse.path / f"db/{name}/data/old.parquet") for name in "bd")
    rows, error = failing(run, "VACUUM ALL TABLES IN db LIKE 'a|b|d'")
    assert statuses(rows) == {"a": "clean", "b": "failed", "d": "vacuumed"}
    assert rows[2]["deleted_orphan_files_count"] == 1
    assert "1 of 3 tables failed" in error
    assert unread.exists()
    assert not orphan.exists()


def test_vacuum_deletes_nothing_that_a_table_without_manifests_may_need(run, warehouse):
    shutil.rmtree(warehouse.path / "db/b/metadata")
    orphan = stray(warehouse.path / "db/d/data/old.parquet")
    rows, _ = failing(run, "VACUUM ALL TABLES IN db LIKE 'a|b|d'")
    assert statuses(rows) == {"a": "clean", "b": "failed", "d": "failed"}
    assert "db.b" in rows[2]["note"]
    assert orphan.exists()

    run("-c", "DROP TABLE db.b; VACUUM ALL TABLES IN db LIKE 'a|b|d'")
    assert not orphan.exists()


def test_a_catalog_is_named_as_a_namespace_is(run):
    lab = ["--format", "json", "--warehouse", "warehouse"]
    for setting in (f"uri=sqlite:///{run.folder}/lab.db", f"warehouse={run.folder.as_uri()}/lab"):
        lab += ["--conf", f"catalog.lab.{setting}"]
    run(*lab, "-c", "CREATE NAMESPACE lab.one; CREATE NAMESPACE lab.two")
    run(*lab, "-c", "CREATE TABLE lab.one.a (n int); CREATE TABLE lab.two.b (n int)")

    def tables(sql):
        return [row["table_name"] for row in json.loads(run(*lab, "-c", sql).out)]

    both = ["lab.one.a", "lab.two.b"]
    assert tables("SELECT * FROM table_health('lab')") == both
    assert tables("OPTIMIZE ALL TABLES IN lab") == both
    assert tables("VACUUM ALL TABLES IN lab.two") == ["lab.two.b"]
    # A namespace of the same name goes first, unless the word CATALOG says otherwise.
    run(*lab, "-c", "CREATE NAMESPACE default.lab; CREATE TABLE default.lab.c (n int)")
    assert tables("VACUUM ALL TABLES IN lab") == ["default.lab.c"]
    assert tables("VACUUM ALL TABLES IN CATALOG lab") == both
