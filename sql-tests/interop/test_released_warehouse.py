"""A warehouse that the released binary wrote opens whole. See ../released/README.md."""

import json
import subprocess
import tarfile

import pytest

from debezium import apply_changes
from harness import TIMEOUT_SECONDS, Icefold, Warehouse, files_under, local
from released import APPLIED, ARCHIVE, EVENTS, ROOT, SMALL_FILES, TARGET, locked, rows, rows_after
from rows import assert_same_rows
from serve.server import Server
from tampering import results

KEPT = [id for id in range(60) if id % 7]
VERSIONED = {
    "launch": rows(range(30)),
    "audit": rows([*KEPT, *range(100, 110)]),
    "main": rows(id for id in KEPT if id % 11),
}
CLUSTERED = {"db.zorder": "z", "db.hilbert": "h", "db.sorted": "s"}
#: The rows of each table's snapshots, oldest first. The last is the head of `main`.
SNAPSHOTS = {
    **{
        f"db.v{version}": [
            VERSIONED["launch"],
            rows(range(60)),
            rows(KEPT),
            VERSIONED["audit"],
            rows(KEPT),
            VERSIONED["main"],
        ]
        for version in (1, 2, 3)
    },
    **{name: [rows(range(stop)) for stop in (2000, 4000, 4000)] for name in CLUSTERED},
    "db.migrated": [
        [row | {"site": "lima" if row["id"] > 4 else "oslo"} for row in rows(range(10))]
    ],
    "db.changed": [rows_after(EVENTS[:SMALL_FILES]), rows_after(EVENTS[:APPLIED])],
    "db.changed_and_expired": [rows_after(EVENTS[:APPLIED])],
    "db.auto": [rows(range(stop)) for stop in (5, 10, 15, 15, 20, 25)],
}


@pytest.fixture
def warehouse():
    with locked():
        with tarfile.open(ARCHIVE) as archive:
            # Python has filters from 3.11.4 on, and later warns if none is chosen.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(ROOT)
        yield Warehouse(ROOT / "warehouse")


@pytest.fixture
def icefold(warehouse):
    return Icefold(warehouse.path)


def assert_versions(icefold, name, versions):
    queries = (f"SELECT * FROM {name} VERSION AS OF '{version}'" for version in versions)
    for (version, expected), found in zip(
        versions.items(), results(icefold, *queries), strict=True
    ):
        assert_same_rows(found, expected, f"{name} at {version}")


def test_every_snapshot_has_its_rows(icefold, warehouse):
    assert {".".join(name) for name in warehouse.catalog.list_tables("db")} == set(SNAPSHOTS)
    for name, expected in SNAPSHOTS.items():
        snapshots = sorted(warehouse.metadata(name)["snapshots"], key=lambda s: s["timestamp-ms"])
        ids = (snapshot["snapshot-id"] for snapshot in snapshots)
        assert_versions(icefold, name, dict(zip(ids, expected, strict=True)))


@pytest.mark.parametrize(
    ("name", "deletes"), [("db.v1", set()), ("db.v2", {".parquet"}), ("db.v3", {".puffin"})]
)
def test_refs_and_deletes(name, deletes, icefold, warehouse):
    assert warehouse.metadata(name)["format-version"] == int(name[-1])
    assert {local(file.file_path).suffix for file in warehouse.delete_files(name)} == deletes
    assert_versions(icefold, name, VERSIONED)

    icefold.sql(f"DELETE FROM {name} WHERE id % 5 = 0")
    left = [row for row in VERSIONED["main"] if row["id"] % 5]
    assert_versions(icefold, name, VERSIONED | {"main": left})
    assert_same_rows(warehouse.rows(name), left, "PyIceberg")


@pytest.mark.parametrize("name", CLUSTERED)
def test_clustered_files_are_recognised(name, icefold, warehouse):
    def layouts():
        files = warehouse.data_files(name)
        return [local(file.file_path).name.split("-")[1:3] for file in files]

    (layout, target), *others = layouts()
    assert (layout[0], target) == (CLUSTERED[name], str(TARGET))
    assert len(others) > 2
    result = icefold.optimize(name)
    assert (result["rewritten_data_files_count"], result["snapshot_id"]) == (0, None)

    # The keys and the curve are still the table's, so new files get the same layout in their names.
    assert icefold.optimize(name, "FULL")["rewritten_data_files_count"] == len(others) + 1
    assert all(each == [layout, target] for each in layouts())


@pytest.mark.parametrize("name", ["db.changed", "db.changed_and_expired"])
def test_apply_changes_resumes(name, icefold):
    call = apply_changes(name, ROOT / "changes")
    (resumed,), (again,), found = results(icefold, call, call, f"SELECT * FROM {name}")
    assert resumed["applied_changes_count"] == len(EVENTS) - APPLIED
    assert (again["applied_changes_count"], again["commits_count"]) == (0, 0)
    assert_same_rows(found, rows_after(EVENTS))


def test_the_history_is_shown(icefold, warehouse):
    runs = "SELECT table_name, work, trigger, state, files_removed, files_added FROM icefold_runs()"
    queries = "SELECT sql, state, rows FROM icefold_queries() ORDER BY started_at"
    (run,), statements = results(icefold, runs, queries)
    assert run.pop("table_name").endswith("db.auto")
    assert list(run.values()) == ["small-files", "auto", "succeeded", 3, 1]
    matches = sum(row["a"] == 3 and row["b"] < 50 for row in rows(range(4000)))
    assert [(each["sql"], each["state"]) for each in statements] == [
        ("SELECT id FROM db.zorder WHERE a = 3 AND b < 50", "succeeded"),
        ("SELECT missing FROM db.zorder", "failed"),
    ]
    assert statements[0]["rows"] == matches

    with Server(warehouse.path, "--read-only") as server:
        assert [each["work"] for each in server.get("runs")["runs"]] == ["small-files"]
        shown = [each["sql"] for each in server.get("queries")["queries"]]
        assert shown[::-1] == [each["sql"] for each in statements]


def test_the_server_obeys_the_properties_and_adds_to_the_history(icefold, warehouse):
    once = subprocess.run(
        [*icefold.command, "--format", "json", "serve", "--once"],
        capture_output=True,
        text=True,
        cwd=icefold.home,
        env=icefold.environment,
        timeout=TIMEOUT_SECONDS,
    )
    assert once.returncode == 0, once.stderr
    assert len(json.loads(once.stdout)) == 1
    runs = icefold.sql("SELECT work, state, files_removed FROM icefold_runs()")
    assert runs == [{"work": "small-files", "state": "succeeded", "files_removed": 3}] * 2
    assert len(warehouse.data_files("db.auto")) == 1
    assert_same_rows(warehouse.rows("db.auto"), SNAPSHOTS["db.auto"][-1])


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_rewrite_and_a_vacuum_keep_the_rows(name, icefold, warehouse):
    files = len(warehouse.data_files(name))
    (rewrite,), (vacuum,), found = results(
        icefold, f"OPTIMIZE {name} FULL", f"VACUUM {name} RETAIN 0 MINUTES", f"SELECT * FROM {name}"
    )
    assert rewrite["rewritten_data_files_count"] == files
    assert vacuum["expired_snapshots_count"] > 0
    assert_same_rows(found, SNAPSHOTS[name][-1])
    assert_same_rows(warehouse.rows(name), SNAPSHOTS[name][-1], "PyIceberg")
    if name.startswith("db.v"):
        assert_versions(icefold, name, VERSIONED)
    if name.startswith("db.changed"):
        (resumed,) = icefold.sql(apply_changes(name, ROOT / "changes"))
        assert resumed["applied_changes_count"] == len(EVENTS) - APPLIED


def test_a_folder_that_it_migrated_outlives_a_vacuum(icefold):
    files = files_under(ROOT / "hive")
    assert len(files) == 2
    icefold.sql("OPTIMIZE db.migrated FULL; VACUUM db.migrated RETAIN 0 MINUTES")
    assert files_under(ROOT / "hive") == files
