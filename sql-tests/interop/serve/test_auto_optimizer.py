"""The auto-optimizer's rules, its manners, and its history. PyIceberg checks the rows."""

import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from debezium import append, apply_changes, event
from harness import Icefold, Warehouse, files_under, local, pairs, stray
from samples import points
from serve.clients import ENDLESS, command, connect, inserts, once
from serve.server import ANY_PORTS, Server, eventually

AUTO = {"icefold.auto-optimize": "true"}
MERGE_ON_READ = {"write.delete.mode": "merge-on-read"}
FAST = ("--interval", "200ms")


def rules(**thresholds):
    """The properties of a table that asks for care, with these thresholds."""
    prefix = "icefold.auto-optimize."
    return AUTO | {prefix + key.replace("_", "-"): value for key, value in thresholds.items()}


def create(name, properties, files=0, clauses=""):
    columns = f"(id BIGINT NOT NULL, part STRING) {clauses} TBLPROPERTIES ({pairs(properties)})"
    return f"CREATE TABLE {name} {columns}; {inserts(name, files)};"


def alter(name, properties):
    return f"ALTER TABLE {name} SET TBLPROPERTIES ({pairs(properties)});"


def fill(name, rows):
    return f"INSERT INTO {name} SELECT value, 'a' FROM range({rows});"


def work(runs):
    """What a round did or would do, as `table work`. Everything must have succeeded."""
    assert all(run.get("state", "succeeded") == "succeeded" for run in runs), runs
    return [f"{run['table_name'].removeprefix('default.db.')} {run['work']}" for run in runs]


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path / "lake")


@pytest.fixture
def icefold(warehouse):
    return Icefold(warehouse.path)


@pytest.fixture
def ids(warehouse):
    return lambda name: sorted(row["id"] for row in warehouse.rows(name))


@pytest.fixture
def at_rest(icefold, warehouse):
    """Checks that a round finds nothing to do, and commits nothing."""

    def check(*flags):
        names = [".".join(name) for name in warehouse.catalog.list_tables("db")]
        before = list(map(warehouse.metadata_location, names))
        assert once(icefold, *flags) == []
        assert list(map(warehouse.metadata_location, names)) == before

    return check


# The rules


def test_a_dozen_small_files_in_a_partition_are_packed(icefold, warehouse, ids, at_rest):
    both = (f"INSERT INTO db.t VALUES ({id}, 'a'), ({id + 12}, 'b');" for id in range(11))
    icefold.sql(create("db.t", AUTO, clauses="PARTITIONED BY (part)") + "".join(both))
    at_rest()

    icefold.sql(inserts("db.t", 1, first=11))
    before = warehouse.data_files("db.t")
    (run,) = once(icefold)
    assert work([run]) == ["t small-files"]
    assert "12" in run["reason"]
    assert (run["trigger"], run["files_removed"], run["files_added"]) == ("auto", 12, 1)
    assert run["bytes_rewritten"] == sum(
        file.file_size_in_bytes for file in before if file.partition[0] == "a"
    )
    assert run["snapshot_id"] == warehouse.head("db.t")
    assert len(warehouse.data_files("db.t")) == 1 + 11
    assert ids("db.t") == list(range(23))
    at_rest()


def test_properties_say_what_is_small_and_how_many(icefold, warehouse, ids, at_rest):
    icefold.sql(
        create("db.few", rules(min_small_files=3), files=3)
        + create("db.enough", rules(min_small_files=4), files=3)
        + create("db.large", rules(min_small_files=3, small_file_size=100), files=3)
        + create("db.eighth", rules(min_small_files=3), files=3)
    )
    sizes = [file.file_size_in_bytes for file in warehouse.data_files("db.eighth")]
    icefold.sql(alter("db.eighth", {"write.target-file-size-bytes": 8 * max(sizes)}))
    assert work(once(icefold)) == ["few small-files"]
    assert ids("db.few") == [0, 1, 2]

    icefold.sql(alter("db.eighth", {"write.target-file-size-bytes": 8 * (max(sizes) + 1)}))
    assert work(once(icefold)) == ["eighth small-files"]
    at_rest()


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_are_applied_at_a_tenth_of_the_rows(version, icefold, warehouse, ids, at_rest):
    properties = MERGE_ON_READ | {"format-version": version}
    for name, own in (("db.t", AUTO), ("db.patient", rules(delete_ratio=0.5))):
        deletes = f"DELETE FROM {name} WHERE id < 9"
        icefold.sql(create(name, properties | own) + fill(name, 100) + deletes)
    at_rest()

    icefold.sql("DELETE FROM db.t WHERE id = 9; DELETE FROM db.patient WHERE id < 49")
    assert work(once(icefold)) == ["t deletes"]
    assert warehouse.delete_files("db.t") == []
    assert ids("db.t") == list(range(10, 100))
    at_rest()


def test_many_delete_files_are_applied(icefold, warehouse, at_rest):
    def upsert(id):
        append(warehouse.path / "changes/1.json", [event("u", after={"id": id, "part": "new"})])
        icefold.sql(apply_changes("db.t", warehouse.path / "changes"))

    icefold.sql(create("db.t", rules(max_delete_files=3)) + fill("db.t", 1000))
    upsert(0)
    upsert(1)
    at_rest()

    upsert(2)
    assert work(once(icefold)) == ["t deletes"]
    assert warehouse.delete_files("db.t") == []
    rows = sorted(warehouse.rows("db.t"), key=lambda row: row["id"])
    assert rows == [{"id": id, "part": "new" if id < 3 else "a"} for id in range(1000)]
    at_rest()


@pytest.mark.parametrize("version", [2, 3])
def test_few_keys_in_large_files_are_converted(version, icefold, warehouse, at_rest):
    own = rules(max_delete_files=3, small_file_size=2000) | {"format-version": version}
    icefold.sql(create("db.t", own))
    for start in range(0, 4000, 1000):
        rows = f"SELECT value, md5(CAST(value AS STRING)) FROM range({start}, {start + 1000})"
        icefold.sql(f"INSERT INTO db.t {rows}")
    data = icefold.sql("SELECT file_path FROM db.t.data_files")
    for ids in ([0, 1000], [2000, 3000], [1, 3001]):
        append(warehouse.path / "changes/1.json", [event("d", before={"id": id}) for id in ids])
        icefold.sql(apply_changes("db.t", warehouse.path / "changes"))

    assert work(once(icefold)) == ["t equality-deletes"]
    assert icefold.sql("SELECT file_path FROM db.t.data_files") == data
    left = {row["id"] for row in warehouse.rows("db.t")}
    assert left == set(range(4000)) - {0, 1, 1000, 2000, 3000, 3001}
    # Each data file has one delete file of its own now, which is no reason to rewrite it.
    at_rest()


@pytest.mark.parametrize("layout", ["CLUSTER BY (a, b)", "WRITE ORDERED BY a"])
def test_stale_clustering_is_renewed(layout, icefold, warehouse, at_rest):
    data, small = points(4000), {"write.target-file-size-bytes": 16384}
    name = warehouse.create(data, files=2, properties=AUTO)
    icefold.sql(alter(name, small))
    at_rest()

    icefold.sql(alter(name, rules(min_clustering_gain=0.99)) + f"ALTER TABLE {name} {layout}")
    at_rest()

    icefold.sql(
        f"ALTER TABLE {name} UNSET TBLPROPERTIES ('icefold.auto-optimize.min-clustering-gain')"
    )
    assert [run["work"] for run in once(icefold)] == ["clustering"]
    (key,) = icefold.sql(f"SELECT * FROM clustering_info('{name}', 'a')")
    assert key["rows_read_share"] < 0.6
    assert warehouse.table(name).scan().to_arrow().sort_by("id").cast(data.schema).equals(data)
    at_rest()

    warehouse.append(name, data.slice(0, 20))
    at_rest()


def test_too_many_manifests_are_merged(icefold, warehouse, ids, at_rest):
    def manifests(name):
        table = warehouse.table(name)
        return len(table.current_snapshot().manifests(table.io))

    # No manifest is as small as this target, so none of them can be merged.
    tiny = {"commit.manifest.target-size-bytes": 100}
    icefold.sql(create("db.t", rules(max_manifests=4), files=4))
    icefold.sql(create("db.full", rules(max_manifests=4) | tiny, files=5))
    at_rest()

    icefold.sql(inserts("db.t", 1, first=4))
    assert work(once(icefold)) == ["t manifests"]
    assert (manifests("db.t"), len(warehouse.data_files("db.t"))) == (1, 5)
    assert ids("db.t") == list(range(5))
    at_rest()


def test_one_rewrite_is_capped_and_later_rounds_go_on(icefold, warehouse, ids):
    both = (f"INSERT INTO db.t VALUES ({id}, 'a'), ({id + 3}, 'b');" for id in range(3))
    icefold.sql(create("db.t", AUTO, clauses="PARTITIONED BY (part)") + "".join(both))
    cap = sum(file.file_size_in_bytes for file in warehouse.data_files("db.t")) * 6 // 10
    icefold.sql(alter("db.t", rules(min_small_files=3, max_bytes_per_run=cap)))
    for files_left in (4, 2):
        (run,) = once(icefold)
        assert run["bytes_rewritten"] <= cap
        assert len(warehouse.data_files("db.t")) == files_left
    assert ids("db.t") == list(range(6))


def test_a_table_that_does_not_ask_is_never_touched(icefold, warehouse, at_rest):
    due = rules(min_small_files=2, max_manifests=1) | {"history.expire.max-snapshot-age-ms": 1}
    due |= {"icefold.auto-expire": "true", "icefold.auto-remove-orphans": "true"}
    icefold.sql(
        create("db.silent", {key: due[key] for key in due.keys() - AUTO.keys()}, files=3)
        + create("db.no", due | {"icefold.auto-optimize": "false"}, files=3)
    )
    for name in ("db.silent", "db.no"):
        stray(warehouse.location(name) / "data/orphan.parquet")
    before = files_under(warehouse.path / "db")
    at_rest()
    assert once(icefold, "--dry-run") == []
    with Server(warehouse.path, *FAST) as server:
        server.wait_for_rounds()
        for table in server.get("tables")["tables"]:
            assert not table["auto_optimize"]
            assert "small-files" in [each["work"] for each in table["due"]]
            assert table["health"] <= 50
    assert files_under(warehouse.path / "db") == before


def test_snapshots_expire_only_when_asked(icefold, warehouse, ids, at_rest):
    old = {"history.expire.max-snapshot-age-ms": 1, "history.expire.min-snapshots-to-keep": 2}
    icefold.sql(create("db.t", AUTO | old, files=3))
    icefold.sql(create("db.young", AUTO | {"icefold.auto-expire": "true"}, files=2))
    orphan = stray(warehouse.location("db.t") / "data/orphan.parquet")
    at_rest()

    icefold.sql(alter("db.t", {"icefold.auto-expire": "true"}))
    assert work(once(icefold)) == ["t expire"]
    assert len(warehouse.table("db.t").snapshots()) == 2
    assert orphan.exists()

    # Another process knows from the history that the hour has not passed.
    icefold.sql(inserts("db.t", 1, first=3))
    at_rest()
    icefold.sql(alter("db.t", {"icefold.auto-expire.interval-ms": 1}))
    assert work(once(icefold)) == ["t expire"]
    assert ids("db.t") == [0, 1, 2, 3]
    at_rest()


def test_orphans_go_only_when_asked(icefold, warehouse, ids, at_rest):
    icefold.sql(create("db.t", AUTO | {"history.expire.max-snapshot-age-ms": 1}, files=2))
    data = warehouse.location("db.t") / "data"
    old, young = stray(data / "old.parquet", days=3.1), stray(data / "young.parquet", days=2.9)
    at_rest()
    assert old.exists()

    icefold.sql(alter("db.t", {"icefold.auto-remove-orphans": "true"}))
    assert work(once(icefold)) == ["t orphans"]
    assert (old.exists(), young.exists()) == (False, True)
    assert len(warehouse.table("db.t").snapshots()) == 2

    stray(old)
    at_rest()
    icefold.sql(alter("db.t", {"icefold.auto-remove-orphans.interval-ms": 1}))
    assert work(once(icefold)) == ["t orphans"]
    assert not old.exists()
    assert ids("db.t") == [0, 1]


# Order, time and failure


def test_a_dry_run_ranks_the_work_and_changes_nothing(icefold, warehouse):
    due = rules(min_small_files=2)
    icefold.sql(
        create("db.a_costly", due, files=1)
        + fill("db.a_costly", 20_000)
        + create("db.b_cheap", due, files=4)
        + create("db.fine", due, files=1)
    )
    before = {file: file.read_bytes() for file in files_under(warehouse.path)}
    due = once(icefold, "--dry-run")
    assert {file: file.read_bytes() for file in files_under(warehouse.path)} == before
    assert list(due[0]) == ["table_name", "work", "reason", "bytes", "gain_per_byte"]
    assert work(due) == ["b_cheap small-files", "a_costly small-files"]
    assert due[0]["gain_per_byte"] > due[1]["gain_per_byte"] > 0

    runs = once(icefold)
    assert work(runs) == work(due)
    assert [run["bytes_rewritten"] for run in runs] == [each["bytes"] for each in due]


def window(start, end, zone=None):
    """Spell a window by its distances from now, in hours."""
    now = datetime.now(ZoneInfo(zone) if zone else UTC)
    times = (f"{now + timedelta(hours=hours):%H:%M}" for hours in (start, end))
    return "-".join(times) + (f" {zone}" if zone else "")


def test_no_run_starts_outside_the_window(icefold, warehouse, at_rest):
    icefold.sql(create("db.t", rules(min_small_files=2), files=2))
    # One of the first two crosses midnight, unless it is near.
    for closed in (window(1, 2), window(2, -1), f"{window(-1, 1)} Asia/Tokyo"):
        at_rest("--window", closed)
    with Server(warehouse.path, *FAST, "--window", window(1, 2)) as server:
        server.wait_for_rounds()
        assert server.get("status")["in_window"] is False
        assert server.get("tables")["tables"][0]["due"]
        assert server.get("runs") == {"runs": [], "table_uuid": None}
    assert work(once(icefold, "--window", window(-1, 1, "Asia/Tokyo"))) == ["t small-files"]
    for wrong in ("22:00", "25:00-06:00", "22:00-06:00 Mars/Olympus"):
        command(icefold, "--once", "--window", wrong, status=2)


@pytest.fixture
def broken(icefold, warehouse):
    """Three tables that cannot be served, and db.sound. Returns the file that db.no_data lacks."""
    due = rules(min_small_files=2)
    names = ("db.bad_value", "db.no_data", "db.no_metadata", "db.sound")
    icefold.sql("".join(create(name, due, files=2) for name in names))
    many = rules(min_small_files="many")
    warehouse.edit_metadata("db.bad_value", lambda metadata: metadata["properties"].update(many))
    local(warehouse.metadata_location("db.no_metadata")).write_text("{")
    lost = local(warehouse.data_files("db.no_data")[0].file_path)
    lost.rename(lost.with_suffix(".away"))
    return lost


def test_one_round_reports_broken_tables_and_serves_the_rest(broken, icefold, warehouse):
    output, errors = command(icefold, "--once", "--quiet", status=1)
    for name in ("db.bad_value", "min-small-files", "db.no_data", "db.no_metadata"):
        assert name in errors
    assert "db.sound" in output
    assert "db.sound" not in errors
    assert len(warehouse.data_files("db.sound")) == 1


def test_a_failing_table_backs_off_and_spoils_no_other(broken, warehouse, ids):
    with Server(warehouse.path, *FAST) as server:

        def failures():
            return server.get("runs", table="default.db.no_data")["runs"][::-1][:3]

        eventually(lambda: [run["state"] for run in failures()] == ["failed"] * 3, "three failures")
        first, second, third = (datetime.fromisoformat(run["started_at"]) for run in failures())
        assert second - first >= timedelta(seconds=0.2 * 2)
        assert third - second >= timedelta(seconds=0.2 * 4)
        assert broken.name in failures()[0]["note"]

        *failing, sound = server.get("tables")["tables"]
        assert (sound["table"], sound["error"], sound["due"]) == ("sound", None, [])
        assert all(table["error"] and table["retry_at"] for table in failing)
        assert server.metrics()["icefold_tables_failing"] == 3
        assert sum("db.bad_value" in line for line in server.stderr.splitlines()) == 1

        broken.with_suffix(".away").rename(broken)
        server.sql(alter("db.bad_value", rules(min_small_files=2)))
        server.sql(alter("db.no_data", {"comment": "restored"}) + "DROP TABLE db.no_metadata")
        eventually(
            lambda: (
                not any(server.metrics()[f"icefold_tables_{state}"] for state in ("failing", "due"))
            ),
            "recovery",
        )
        assert server.metrics()["icefold_tables"] == 3
    for name in ("db.bad_value", "db.no_data", "db.sound"):
        assert len(warehouse.data_files(name)) == 1
        assert ids(name) == [0, 1]


def test_a_misspelt_property_is_reported_and_looking_prolongs_no_wait(icefold, warehouse):
    # Icefold refuses to set it, and another engine does not.
    icefold.sql(create("db.t", rules()))
    slip = rules(min_smal_files="2")
    warehouse.table("db.t").transaction().set_properties(slip).commit_transaction()
    with Server(warehouse.path) as server:
        eventually(lambda: server.get("status")["rounds"], "the first round")
        (listed,) = server.get("tables")["tables"]
        assert "min-small-files" in listed["error"]
        assert server.get("table", name="db.t")["table"]["retry_at"] == listed["retry_at"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_cancels_runs_and_queries(stop, icefold, warehouse):
    name = warehouse.create(points(60_000), files=2)
    small = {"write.target-file-size-bytes": 4096}
    icefold.sql(f"ALTER TABLE {name} CLUSTER BY (a, b);" + alter(name, small))
    with Server(warehouse.path, *FAST) as server, ThreadPoolExecutor() as pool:
        query = pool.submit(server.request, "POST", "/api/v1/sql", {"sql": ENDLESS})
        idle = connect(server)
        eventually(lambda: server.metrics()["icefold_queries_running"], "the query")
        before = warehouse.stored(name)
        server.sql(alter(name, AUTO))
        version = warehouse.metadata_location(name)
        before.add(local(version))
        eventually(lambda: warehouse.stored(name) - before, "the first new file", pause=0)
        assert server.stop(stop) == 0
        query.result().error(409)
        idle.close()
    assert warehouse.metadata_location(name) == version
    assert warehouse.stored(name) == before
    runs = icefold.sql("SELECT work, state FROM icefold_runs()")
    assert runs == [{"work": "clustering", "state": "cancelled"}]
    cancelled = icefold.sql("SELECT sql FROM icefold_queries() WHERE state = 'cancelled'")
    assert cancelled == [{"sql": ENDLESS}]


def test_two_instances_beside_a_writer_do_no_harm(icefold, warehouse, ids):
    names = ["db.a", "db.b"]
    properties = rules(min_small_files=2, max_manifests=2) | MERGE_ON_READ
    icefold.sql("".join(create(name, properties, files=3) for name in names))
    flags = ("--interval", "100ms", "--max-runs", 2)
    with (
        Server(warehouse.path, *flags) as one,
        Server(warehouse.path, *flags) as other,
    ):
        for first in range(3, 9, 2):
            icefold.sql("; ".join(inserts(name, 2, first) for name in names))
            time.sleep(0.1)
        for name in names:
            eventually(lambda name=name: len(warehouse.data_files(name)) == 1, "one file")
        for server in (one, other):
            server.wait_for_rounds()
            eventually(lambda server=server: not server.metrics()["icefold_runs_running"], "rest")
        assert one.get("runs") == other.get("runs")
    for name in names:
        assert ids(name) == list(range(9))
        referred = icefold.sql(f"SELECT file_path FROM {name}.all_data_files")
        assert {local(each["file_path"]) for each in referred} == files_under(
            warehouse.location(name) / "data"
        )
    commits = {
        snapshot.snapshot_id
        for name in names
        for snapshot in warehouse.table(name).snapshots()
        if snapshot.summary.operation.value == "replace"
    }
    recorded = icefold.sql("SELECT snapshot_id FROM icefold_runs() WHERE snapshot_id IS NOT NULL")
    assert sorted(run["snapshot_id"] for run in recorded) == sorted(commits)


# The history


def test_the_history_is_plain_sqlite_and_is_read_by_sql(icefold, warehouse):
    assert icefold.sql("SELECT * FROM icefold_runs()") == []
    icefold.sql(create("db.t", rules(min_small_files=2), files=2))
    runs = once(icefold)
    assert icefold.sql("SELECT * FROM icefold_runs()") == runs
    with Server(warehouse.path) as server, connect(server) as connection:
        server.sql(inserts("db.t", 1, first=5))
        connection.execute("SELECT * FROM db.t WHERE id = 5 AND part = 'a'")
        server.error("SELECT nothing", 404)
        assert connection.execute("SELECT count(*) FROM icefold_runs()").fetchone()[0] >= 1

    with closing(sqlite3.connect(warehouse.path / "icefold-history.db")) as history:
        assert history.execute("PRAGMA user_version").fetchall() == [(1,)]
        uuid = warehouse.metadata("db.t")["table-uuid"]
        name, table, started = history.execute(
            "SELECT table_name, table_uuid, started_at FROM runs ORDER BY rowid"
        ).fetchone()
        assert (name, table) == ("default.db.t", uuid)
        assert abs(datetime.now(UTC) - datetime.fromisoformat(started)) < timedelta(minutes=5)
        columns = "source, state, rows, files_read, files_skipped, error LIKE '%nothing%'"
        queries = history.execute(f"SELECT {columns} FROM queries ORDER BY rowid").fetchall()
        assert queries[1] == ("postgres", "succeeded", 1, 1, 1, None)
        assert (*queries[2][:2], queries[2][-1]) == ("http", "failed", 1)
        filters = history.execute("SELECT table_uuid, columns FROM filters").fetchall()
        assert filters == [(uuid, '["id","part"]')]


def test_a_newer_history_is_refused_and_kept(icefold, tmp_path):
    file = tmp_path / "newer.db"
    with closing(sqlite3.connect(file)) as history:
        history.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 2")
    before = file.read_bytes()
    for flags in (("--once",), ANY_PORTS):
        errors = command(icefold, *flags, "--history", file, status=1)[1]
        assert "newer.db" in errors
        assert "version" in errors
    assert file.read_bytes() == before


def test_keys_are_suggested_from_the_filters(icefold, warehouse):
    name = warehouse.create(points(6000), files=2)
    icefold.sql(alter(name, {"write.target-file-size-bytes": 12288}))
    suggest = f"SELECT * FROM suggest_cluster_keys('{name}')"
    with Server(warehouse.path, *FAST) as server, connect(server) as connection:
        assert server.sql(suggest) == []
        for value in range(4):
            server.sql(f"SELECT count(*) FROM {name} WHERE a = {value}")
            connection.execute(f"SELECT count(*) FROM {name} WHERE b = %s", [10**11 + value])
        eventually(lambda: [each["queries"] for each in server.sql(suggest)] == [8], "the history")
        (suggestion,) = server.sql(suggest)
        assert icefold.sql(suggest) == [suggestion]
        assert suggestion["keys"] == "a, b"
        assert suggestion["rows_read_share"] > 0.9
        shown = server.get("table", name=name)
        assert shown["suggestion"] == suggestion | {"keys": ["a", "b"]}
        assert (shown["plot"]["x"], shown["plot"]["y"]) == ("a", "b")

        server.sql(f"{suggestion['statement']}; OPTIMIZE {name}")
        shares = server.sql(f"SELECT avg(rows_read_share) AS share FROM clustering_info('{name}')")
        assert shares[0]["share"] == pytest.approx(suggestion["predicted_rows_read_share"], abs=0.1)
        assert server.sql(suggest) == []
