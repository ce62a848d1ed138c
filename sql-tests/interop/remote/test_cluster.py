"""OPTIMIZE and SELECT on a real scheduler and real executors."""

import itertools
import json
import re
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from statistics import mean

import pexpect
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.transforms import BucketTransform

from file_checks import assert_entries_describe_files
from harness import BINARY, Icefold, files_under, local
from one_layer import assert_one_layer, boxes
from remote import faults
from remote.clients import Lake
from remote.cluster import MEMBER, eventually, start_cluster
from remote.equality_deletes import delete_by_equality
from remote.faults import Fault
from remote.gateway import Vendor
from remote.minio import BUCKET
from remote.process import HOST, SECRET
from rows import assert_same_rows
from samples import every_type, points
from workloads import FILTERS, learn, share_planned

LARGE = points(40_000)
DATA = LARGE.slice(0, 10_000)
ZORDER = "ZORDER BY a, b"
SMALL_FILES = {"target-file-size": 16_000}
OPTIMIZE = f"OPTIMIZE {{}} {ZORDER} OPTIONS ('target-file-size' = '16000')"


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with start_cluster(BINARY, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@contextmanager
def watched(cluster):
    """Show what the processes say during a test if that fails, and check it."""
    before = {node: len(node.log) for node in cluster.nodes}
    yield cluster
    said = "\n".join(node.log[before.get(node, 0) :] for node in cluster.nodes)
    print(said)
    assert SECRET not in said
    assert "panicked" not in said


@pytest.fixture
def cluster(shared_cluster):
    with watched(shared_cluster):
        yield shared_cluster


@pytest.fixture
def own_cluster(tmp_path):
    """Starts a cluster that the test may break."""
    with ExitStack() as stack:
        yield lambda executors: stack.enter_context(
            watched(stack.enter_context(start_cluster(BINARY, tmp_path, executors)))
        )


def client(warehouse, scheduler):
    icefold = Icefold(warehouse.path)
    icefold.command += ["--scheduler", scheduler]
    icefold.environment |= MEMBER
    return icefold


@pytest.fixture
def connect(connect):
    """Its commands have the cluster's secret."""

    def member(conf, *flags):
        icefold = connect(conf, *flags)
        icefold.environment |= MEMBER
        return icefold

    return member


@pytest.fixture
def remote(warehouse, cluster):
    """Like `icefold`, on the cluster."""
    return client(warehouse, cluster.address)


@pytest.fixture(scope="module")
def lake_conf(minio, tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('catalog')}/catalog.db"
    return {"uri": uri, "warehouse": f"s3://{BUCKET}/cluster", **minio.properties()}


@pytest.fixture(scope="module")
def lake(lake_conf, minio):
    with SqlCatalog("default", **lake_conf) as catalog:
        yield Lake(catalog, minio)


@pytest.fixture(scope="module")
def scattered(warehouse):
    return warehouse.create(DATA, files=6)


def assert_holds(warehouse, name, data):
    found = warehouse.table(name).scan().to_arrow()
    assert found.sort_by("id").cast(data.schema).equals(data)


def ranges(warehouse, name, key):
    """Each file's bounds on `key`, and its rows."""
    field = warehouse.table(name).schema().find_field(key)
    return [
        (
            from_bytes(field.field_type, file.lower_bounds[field.field_id]),
            from_bytes(field.field_type, file.upper_bounds[field.field_id]),
            file.record_count,
        )
        for file in warehouse.data_files(name)
    ]


def share_read(warehouse, name, key):
    """The mean share of the rows that a lookup of one of the table's own values must read."""
    files = ranges(warehouse, name, key)
    sought = DATA[key].to_pylist()[:2000]
    read = mean(sum(rows for low, high, rows in files if low <= one <= high) for one in sought)
    return read / sum(rows for _, _, rows in files)


@pytest.mark.parametrize("partial_progress", ["false", "true"])
def test_four_groups_end_as_one_layer(partial_progress, remote, warehouse):
    name = warehouse.create(LARGE, files=8)
    stored = warehouse.stored(name)
    options = {"max-file-group-input-files": 2, "partial-progress.enabled": partial_progress}
    result = remote.optimize(name, "ZORDER BY id, b", SMALL_FILES | options)
    assert result["added_data_files_count"] == len(warehouse.data_files(name))
    assert_one_layer(boxes(warehouse, name, ["id", "b"]), over_limit=1.2)
    assert_holds(warehouse, name, LARGE)
    if partial_progress == "false":
        added = {path for path in warehouse.stored(name) - stored if path.suffix == ".parquet"}
        assert added == {local(file.file_path) for file in warehouse.data_files(name)}


def test_two_rounds_keep_row_lineage_and_apply_deletes(remote, icefold, spark, warehouse):
    name = warehouse.new_name()
    properties = "'format-version' = '3', 'write.delete.mode' = 'merge-on-read'"
    rows = "SELECT value AS id, value * 7919 % 1009 AS b, md5(CAST(value AS STRING)) AS text"
    icefold.sql(
        f"CREATE TABLE {name} (id BIGINT, b BIGINT, text STRING) TBLPROPERTIES ({properties});"
        + "".join(f"INSERT INTO {name} {rows} FROM range({n}, 20000, 4);" for n in range(4))
        + f"DELETE FROM {name} WHERE id % 10 = 3"
    )
    query = f"SELECT *, _row_id, _last_updated_sequence_number FROM {name} ORDER BY id"
    before = spark.rows(query)
    assert len({row["_row_id"] for row in before} - {None}) == 18_000
    remote.optimize(name, "ZORDER BY id, b", SMALL_FILES | {"max-file-group-input-files": 1})
    assert_one_layer(boxes(warehouse, name, ["id", "b"]))
    assert spark.rows(query) == before


def test_executors_cut_for_the_workload(cluster, remote, warehouse):
    name = warehouse.create(LARGE, files=4)
    learn(remote, name, FILTERS)
    before = cluster.tasks("Write")
    remote.optimize(name, "", SMALL_FILES)
    assert cluster.tasks("Write") > before + 1
    assert share_planned(warehouse.table(name), FILTERS) < 0.06
    assert_holds(warehouse, name, LARGE)


def test_one_group_is_spread_over_both_executors(cluster, lake, lake_conf, connect):
    name, twin = lake.create(LARGE, files=8), lake.create(LARGE, files=8)
    icefold = connect(lake_conf, "--scheduler", cluster.address)
    before = [executor.files_written() for executor in cluster.executors]

    result = icefold.optimize(name, ZORDER, SMALL_FILES)
    expected = connect(lake_conf).optimize(twin, ZORDER, SMALL_FILES)

    wrote = [one.files_written() - n for one, n in zip(cluster.executors, before, strict=True)]
    assert min(wrote) > 0
    assert sum(wrote) == result["added_data_files_count"] == len(lake.data_files(name))
    assert 60 <= sum(wrote) <= 100
    assert sum(wrote) == pytest.approx(expected["added_data_files_count"], rel=0.15)
    lake.assert_rewritten(name, LARGE)
    lake.assert_rewritten(twin, LARGE)
    ours, theirs = (mean(share_read(lake, each, key) for key in "ab") for each in (name, twin))
    assert ours <= 1.05 * theirs

    stored = lake.objects(name)
    assert icefold.optimize(name, ZORDER, SMALL_FILES)["snapshot_id"] is None
    assert connect(lake_conf).optimize(name, ZORDER, SMALL_FILES)["snapshot_id"] is None
    assert lake.objects(name) == stored
    eventually(lambda: {file.name for file in files_under(cluster.temp)} == {"lock"})


def test_binpack(remote, cluster, warehouse):
    name, before = warehouse.create(DATA, files=24), cluster.tasks("Rewrite")
    result = remote.optimize(name, "BINPACK", {"target-file-size": 32_000})
    assert result["rewritten_data_files_count"] == 24
    assert 8 <= result["added_data_files_count"] <= 14
    assert cluster.tasks("Rewrite") > before + 1
    assert_holds(warehouse, name, DATA)
    assert_entries_describe_files(warehouse, name)


def test_sorted_files_do_not_overlap(remote, cluster, scattered, warehouse):
    name, before = warehouse.fork(scattered), cluster.tasks("Write")
    remote.optimize(name, "SORT BY b DESC", SMALL_FILES)
    assert cluster.tasks("Write") > before + 1
    bounds = [bound for file in sorted(ranges(warehouse, name, "b")) for bound in file[:2]]
    assert len(bounds) > 30
    assert bounds == sorted(bounds)
    for file in warehouse.data_files(name):
        keys = pq.ParquetFile(local(file.file_path)).read()["b"].to_pylist()
        assert keys == sorted(keys, reverse=True)
    assert_holds(warehouse, name, DATA)


def test_hilbert(remote, cluster, scattered, warehouse):
    name, before = warehouse.fork(scattered), cluster.tasks("Write")
    files = remote.optimize(name, "HILBERT BY a, b", SMALL_FILES)["added_data_files_count"]
    assert cluster.tasks("Write") > before + 1
    # A square grid, the best possible, would give one over the square root.
    assert mean(share_read(warehouse, name, key) for key in "ab") <= 1.15 / files**0.5
    assert_holds(warehouse, name, DATA)
    assert_entries_describe_files(warehouse, name)


def test_the_procedure_runs_there_too(remote, cluster, scattered, warehouse):
    name, before = warehouse.fork(scattered), cluster.tasks("Rewrite")
    remote.sql(f"CALL system.rewrite_data_files('{name}', 'sort', 'zorder(a, b)')")
    assert cluster.tasks("Rewrite") == before + 1
    assert len(warehouse.data_files(name)) == 1
    assert_holds(warehouse, name, DATA)


def test_large_and_small_partitions(remote, cluster, warehouse):
    parts = ["large" if id % 10 else [None, "a b", "é"][id // 30 % 3] for id in range(len(DATA))]
    data, name = DATA.append_column("part", pa.array(parts)), warehouse.new_name()
    with warehouse.catalog.create_table(name, data.schema).update_spec() as spec:
        spec.add_identity("part")
    warehouse.append(name, data, files=3)
    before = cluster.tasks("Write"), cluster.tasks("Rewrite")

    result = remote.optimize(name, ZORDER, SMALL_FILES)

    assert result["rewritten_data_files_count"] == 12
    assert cluster.tasks("Write") > before[0] + 1
    assert cluster.tasks("Rewrite") == before[1] + 3
    assert warehouse.metadata(name)["last-sequence-number"] == 4, "one commit for all groups"
    assert_holds(warehouse, name, data)
    assert_entries_describe_files(warehouse, name)


@pytest.mark.parametrize("how", ["BINPACK", ZORDER])
def test_rows_move_to_an_evolved_spec(how, remote, scattered, warehouse):
    name = warehouse.fork(scattered)
    with warehouse.table(name).update_spec() as spec:
        spec.add_field("id", BucketTransform(3))
    result = remote.optimize(name, how, SMALL_FILES)
    assert result["rewritten_data_files_count"] == 6
    assert {file.spec_id for file in warehouse.data_files(name)} == {1}
    assert_holds(warehouse, name, DATA)
    assert_entries_describe_files(warehouse, name)


def merge_on_read(icefold, warehouse, source, version):
    """Copy `source` in three commits, and delete from the copy in two."""
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('format-version' = '{version}',"
        f" 'write.delete.mode' = 'merge-on-read') AS SELECT * FROM {source} WHERE id % 3 = 0;"
        f"INSERT INTO {name} SELECT * FROM {source} WHERE id % 3 = 1;"
        f"INSERT INTO {name} SELECT * FROM {source} WHERE id % 3 = 2;"
        f"DELETE FROM {name} WHERE a < 20; DELETE FROM {name} WHERE id < 500"
    )
    assert warehouse.delete_files(name)
    return name, DATA.filter((pc.field("a") >= 20) & (pc.field("id") >= 500))


@pytest.mark.parametrize("how", ["BINPACK", ZORDER])
def test_position_deletes(how, remote, icefold, scattered, warehouse):
    name, live = merge_on_read(icefold, warehouse, scattered, version=2)
    assert_same_rows(remote.sql(f"SELECT * FROM {name}"), live.to_pylist())
    remote.optimize(name, how, SMALL_FILES)
    assert warehouse.delete_files(name) == []
    assert_holds(warehouse, name, live)


def lineage(warehouse, name):
    files = (pq.ParquetFile(local(file.file_path)) for file in warehouse.data_files(name))
    columns = ["id", "_row_id", "_last_updated_sequence_number"]
    return [row for file in files for row in file.read(columns).to_pylist()]


def test_deletion_vectors_and_row_lineage(remote, icefold, scattered, warehouse):
    name, live = merge_on_read(icefold, warehouse, scattered, version=3)
    twin = warehouse.fork(name)
    icefold.optimize(twin, ZORDER)
    expected = lineage(warehouse, twin)
    assert len({row["_row_id"] for row in expected}) == len(live)
    assert all(row["_last_updated_sequence_number"] == row["id"] % 3 + 1 for row in expected)
    assert_same_rows(remote.sql(f"SELECT * FROM {name}"), live.to_pylist())

    # The first run inherits the lineage, and the second finds it in the files.
    for how in (ZORDER, "SORT BY text"):
        assert remote.optimize(name, how, SMALL_FILES)["added_data_files_count"] > 10
        assert warehouse.delete_files(name) == []
        assert_holds(warehouse, name, live)
        assert_same_rows(lineage(warehouse, name), expected)


def test_equality_deletes(remote, scattered, warehouse):
    name = warehouse.fork(scattered)
    delete_by_equality(warehouse.table(name), "a", range(30))
    # Rows that come after a delete are not its business.
    later = LARGE.slice(len(DATA), 1000)
    warehouse.append(name, later)
    live = pa.concat_tables([DATA.filter(pc.field("a") >= 30), later])
    assert_same_rows(remote.sql(f"SELECT * FROM {name}"), live.to_pylist())

    remote.optimize(name, f"FULL {ZORDER}", SMALL_FILES)

    files = (pq.ParquetFile(local(file.file_path)) for file in warehouse.data_files(name))
    assert_same_rows((row for file in files for row in file.read().to_pylist()), live.to_pylist())
    assert_same_rows(remote.sql(f"SELECT * FROM {name}"), live.to_pylist())


@pytest.fixture(scope="module")
def typed(warehouse):
    return warehouse.create(every_type(), files=4)


@pytest.mark.parametrize(
    "how",
    [
        "ZORDER BY c_string, c_double, c_uuid, c_decimal38, c_struct.inner.label",
        "HILBERT BY c_boolean, c_timestamptz, c_fixed, c_all_null, c_time",
        "SORT BY c_float DESC, c_binary",
    ],
    ids=lambda how: how.split()[0],
)
def test_every_type_survives_the_shuffle(how, typed, remote, cluster, warehouse):
    name, before = warehouse.fork(typed), cluster.tasks("Scatter")
    remote.optimize(name, how, {"target-file-size": "8KB"})
    assert cluster.tasks("Scatter") > before
    assert_same_rows(warehouse.rows(name), every_type().to_pylist())
    assert_entries_describe_files(warehouse, name)


def test_every_type_is_selected(typed, remote, cluster):
    before = cluster.tasks("Scan")
    assert_same_rows(remote.select(f"SELECT * FROM {typed}"), every_type().to_pylist())
    assert cluster.tasks("Scan") > before


@pytest.fixture(scope="module")
def names(scattered, typed, warehouse):
    keys = [None if n % 7 == 0 else n % 40 * 3 for n in range(60)]
    lookup = pa.table({"a": pa.array(keys, pa.int32()), "label": [f"l{n % 9}" for n in range(60)]})
    empty = warehouse.new_name()
    warehouse.catalog.create_table(empty, DATA.schema)
    first = warehouse.table(scattered).snapshots()[1].snapshot_id
    tables = {"t": scattered, "u": warehouse.create(lookup, files=3), "typed": typed}
    return tables | {"empty": empty, "earlier": first}


QUERIES = {
    "filter": "SELECT id, upper(text) AS text FROM {t} WHERE a = 7 AND b > 500000000000",
    "count": "SELECT count(*) AS n FROM {t} WHERE a % 2 = 0",
    "group": "SELECT a, count(*) n, sum(b) s, min(text) m, avg(id) v FROM {t} GROUP BY a",
    "rollup": "SELECT a, label, count(*) n FROM {u} GROUP BY ROLLUP (a, label)",
    "distinct": "SELECT DISTINCT a FROM {u}",
    "count_distinct": "SELECT count(DISTINCT a) n, count(DISTINCT text) m FROM {t}",
    "inner_join": "SELECT label, sum(id) s FROM {t} JOIN {u} USING (a) GROUP BY label",
    "left_join": "SELECT u.a, id FROM {u} u LEFT JOIN {t} t ON t.a = u.a AND t.id < 200",
    "full_join": "SELECT u.a, id FROM {u} u FULL JOIN (SELECT * FROM {t} WHERE id < 99) t"
    " ON t.a = u.a",
    "semi_join": "SELECT * FROM {u} u WHERE EXISTS (SELECT 1 FROM {t} t WHERE t.a = u.a)",
    "anti_join": "SELECT * FROM {u} u WHERE NOT EXISTS (SELECT 1 FROM {t} t WHERE t.a = u.a)",
    "range_join": "SELECT x.a, count(y.a) n FROM {u} x LEFT JOIN {u} y ON x.a < y.a GROUP BY x.a",
    "not_in_nulls": "SELECT count(*) n FROM {t} WHERE a NOT IN (SELECT a FROM {u})",
    "nulls_not_in": "SELECT * FROM {u} WHERE a NOT IN (SELECT a FROM {t})",
    "intersect": "SELECT a FROM {u} INTERSECT SELECT a FROM {u} WHERE label < 'l5'",
    "top": "SELECT id, b FROM {t} ORDER BY b DESC LIMIT 20 OFFSET 5",
    "order": "SELECT id FROM {t} WHERE a < 30 ORDER BY text",
    "limit": "SELECT count(*) n, count(DISTINCT id) m FROM (SELECT id FROM {t} LIMIT 3000)",
    "window": "SELECT id, rank() OVER (PARTITION BY a ORDER BY b) r FROM {t} WHERE id < 500",
    "subquery": "SELECT id FROM {t} WHERE a = (SELECT max(a) FROM {u} WHERE a < 90)",
    "union": "SELECT a FROM {t} WHERE id < 50 UNION ALL SELECT a FROM {u} UNION SELECT -1",
    "time_travel": "SELECT count(*) n, sum(b) s FROM {t} VERSION AS OF {earlier}",
    "metadata": "SELECT id, record_count FROM {t}.files JOIN {t} ON id = record_count",
    "empty": "SELECT u.a, count(id) n FROM {u} u LEFT JOIN {empty} e ON e.a = u.a GROUP BY u.a",
    "nested": "SELECT c_struct.x, c_list[1] AS item, count(*) n FROM {typed} GROUP BY 1, 2",
    "kernels": "SELECT a * a + 1 AS n, sum(b) s, max(id / 7e0) m FROM {t}"
    " WHERE b * 1e0 > 0 GROUP BY 1",
    "spark": "SET icefold.dialect = 'spark'; SELECT id / 7 AS q, round(b * 1.5, -1) r,"
    " split(text, 'a')[0] s, date_format(timestamp_seconds(id), 'HH:mm') t"
    " FROM {t} WHERE pmod(id, 50) = 0",
    "time_zone": "SET TIME ZONE 'Asia/Kolkata'; SELECT id, c_timestamptz, hour(c_timestamptz) h,"
    " CAST(c_timestamptz AS STRING) s FROM {typed} WHERE c_timestamptz < '1970-01-01 05:30:00'",
}


@pytest.mark.parametrize("kind", QUERIES)
def test_a_query_gives_the_local_answer(kind, names, remote, icefold, cluster):
    script, before = QUERIES[kind].format(**names), cluster.tasks("Scan")
    found, expected = remote.sql(script), icefold.sql(script)
    assert expected
    assert_same_rows(found, expected)
    if kind in ("top", "order"):
        assert found == expected
    assert cluster.tasks("Scan") > before or kind == "limit"
    assert "ClusterExec" in json.dumps(remote.sql(script.replace("SELECT", "EXPLAIN SELECT", 1)))


def test_parquet_files_are_read_by_name_there_too(remote, tmp_path):
    def column(name, field_id):
        return pa.field(name, pa.int64(), metadata={"PARQUET:field_id": str(field_id)})

    swapped = pa.schema([column("a", 2), column("b", 1)])
    pq.write_table(pa.table({"a": [1], "b": [10]}, swapped), tmp_path / "ids.parquet")
    pq.write_table(pa.table({"b": [20], "a": [2]}), tmp_path / "none.parquet")
    query = f"SELECT a, b FROM read_parquet('{tmp_path}/*.parquet') ORDER BY a"
    assert remote.sql(query) == [{"a": 1, "b": 10}, {"a": 2, "b": 20}]
    assert "ClusterExec" in json.dumps(remote.sql(f"EXPLAIN {query}"))


def test_an_empty_table(names, remote):
    assert remote.sql(f"SELECT * FROM {names['empty']}") == []
    assert remote.sql(f"SELECT count(*) n, max(a) m FROM {names['empty']}") == [{"n": 0, "m": None}]
    assert remote.optimize(names["empty"], ZORDER)["snapshot_id"] is None


def test_other_statements_run_in_the_client(remote, cluster, scattered, warehouse):
    name, before = warehouse.new_name(), cluster.tasks(r"\w+")
    remote.sql(
        f"CREATE TABLE {name} AS SELECT * FROM {scattered} WHERE id < 10;"
        f"INSERT INTO {name} SELECT * FROM {scattered} WHERE id BETWEEN 10 AND 99;"
        f"DELETE FROM {name} WHERE id >= 50"
    )
    assert cluster.tasks(r"\w+") == before
    assert_holds(warehouse, name, DATA.slice(0, 50))


def test_a_dry_run_describes_the_tasks(remote, cluster, scattered, warehouse):
    name, before = warehouse.fork(scattered), cluster.tasks(r"\w+")
    note = remote.optimize(name, ZORDER, SMALL_FILES | {"dry-run": "true"})["note"]
    found = re.search(r"on the cluster, (\d+) tasks in 1 groups? would read at most (\d+) f", note)
    assert found, note
    tasks, files = map(int, found.groups())
    assert files < 6 <= tasks * files
    assert cluster.tasks(r"\w+") == before
    assert warehouse.metadata_location(name) == warehouse.metadata_location(scattered)


class Gate:
    """A layer that lets a few data files be stored, and keeps the rest waiting until it opens."""

    def __init__(self, store):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._store = store
        store.layers.append(self)

    def __call__(self, request, forward):
        if faults.write_data(request) and len(self._store.statuses(faults.write_data)) >= 3:
            self.reached.set()
            while not self.opened.wait(0.05):
                if self._store.closed.is_set():
                    raise faults.Reset
        return forward(request)


@pytest.fixture
def gated(lake, lake_conf, minio, store):
    """A table, a gate before its store, and the properties that lead through the gate."""
    return lake.create(DATA, files=6), Gate(store), lake_conf | minio.address(store.url)


@contextmanager
def half_done(icefold, name, gate):
    """Yield a rewrite whose rows are all shuffled, and whose first files are stored."""
    with icefold.start(OPTIMIZE.format(name)) as process:
        try:
            eventually(lambda: gate.reached.is_set() or process.poll() is not None)
            assert process.poll() is None, process.communicate()
            yield process
        finally:
            process.kill()


def outcome(process):
    output, errors = process.communicate(timeout=120)
    assert SECRET not in output + errors
    return process.returncode, output, errors


def test_a_killed_executors_work_is_done_again(own_cluster, gated, lake, connect):
    cluster, (name, gate, conf) = own_cluster(2), gated
    with half_done(connect(conf, "--scheduler", cluster.address), name, gate) as process:
        survivor, victim = sorted(cluster.executors, key=lambda each: each.tasks("Scatter"))
        assert victim.tasks("Scatter") > 0
        before = survivor.tasks("Scatter")
        victim.kill()
        gate.opened.set()
        status, _, errors = outcome(process)
    assert status == 0, errors
    assert survivor.tasks("Scatter") > before, "the shuffled rows were lost with the executor"
    lake.assert_rewritten(name, DATA)


def test_a_killed_scheduler_is_an_error(own_cluster, gated, lake, lake_conf, connect):
    cluster, (name, gate, conf) = own_cluster(2), gated
    location, stored = lake.metadata_location(name), lake.objects(name)
    with half_done(connect(conf, "--scheduler", cluster.address), name, gate) as process:
        # A file stored in the scheduler's last moments may stay as an orphan, since the client
        # hears of files through it. So the gate stays shut, and the client gets time to hear.
        time.sleep(1)
        cluster.scheduler.kill()
        status, output, errors = outcome(process)
    assert (status, output) == (1, "")
    assert f"cannot reach the scheduler at {cluster.address}" in errors
    assert len(errors.splitlines()) == 1
    assert lake.metadata_location(name) == location
    eventually(lambda: lake.objects(name) == stored, lambda: lake.objects(name) - stored)

    # The executors wait for a new scheduler, and work for it.
    cluster.start("scheduler", "--bind", cluster.address).wait_for("scheduler listening")
    connect(lake_conf, "--scheduler", cluster.address).sql(OPTIMIZE.format(name))
    lake.assert_rewritten(name, DATA)


def test_ctrl_c_cancels_the_job(cluster, gated, lake, lake_conf, connect):
    name, gate, conf = gated
    location, stored = lake.metadata_location(name), lake.objects(name)
    with half_done(connect(conf, "--scheduler", cluster.address), name, gate) as process:
        assert lake.objects(name) > stored
        process.send_signal(signal.SIGINT)
        status, output, errors = outcome(process)
    assert (status, output) == (1, "")
    assert "cancel" in errors
    assert lake.metadata_location(name) == location
    assert lake.objects(name) == stored

    # The gate is still shut, so this needs slots that the cancelled tasks gave up.
    connect(lake_conf, "--scheduler", cluster.address).sql(OPTIMIZE.format(name))
    lake.assert_rewritten(name, DATA)
    eventually(lambda: {file.name for file in files_under(cluster.temp)} == {"lock"})


def test_progress_shows_on_a_terminal(cluster, gated, lake, connect):
    name, gate, conf = gated
    icefold = connect(conf, "--scheduler", cluster.address)
    with pexpect.spawn(
        icefold.command[0],
        [*icefold.command[1:], "-c", OPTIMIZE.format(name)],
        env=icefold.environment | {"TERM": "xterm"},
        cwd=icefold.home,
        dimensions=(50, 200),
        encoding="utf-8",
        timeout=60,
    ) as terminal:
        # Reading is the first half, and the gate keeps the job from ending.
        terminal.expect(rf"optimizing \S*{name} \[[=> ]+\] [5-9]\d%")
        gate.opened.set()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0
    lake.assert_rewritten(name, DATA)


def assert_refused(warehouse, scattered, scheduler, statement, message):
    name = warehouse.fork(scattered)
    errors = client(warehouse, scheduler).error(statement.format(name))
    assert message in errors
    assert scheduler in errors
    assert len(errors.splitlines()) == 1
    assert warehouse.metadata_location(name) == warehouse.metadata_location(scattered)


def test_an_unreachable_scheduler_is_an_error(warehouse, scattered, closed):
    assert_refused(warehouse, scattered, f"{HOST}:{closed}", OPTIMIZE, "cannot reach the scheduler")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (faults.Response(404), "is no Icefold scheduler"),
        (faults.Response(200, b"<html>"), "is no Icefold scheduler"),
        (
            faults.Response.of_json(200, {"version": "0.0.0", "executors": 1, "slots": 1}),
            "run one version",
        ),
    ],
    ids=["not_found", "web_page", "other_version"],
)
def test_another_server_is_an_error(response, message, warehouse, scattered, proxy, closed):
    server = proxy(closed)
    server.layers.append(faults.answer(response))
    address = server.url.removeprefix("http://")
    assert_refused(warehouse, scattered, address, "SELECT * FROM {}", message)


def test_a_scheduler_without_executors_is_an_error(own_cluster, warehouse, scattered):
    assert_refused(warehouse, scattered, own_cluster(0).address, OPTIMIZE, "has no executors")


@pytest.mark.parametrize(
    "statement", [OPTIMIZE, "SELECT sum(b) FROM {}"], ids=["optimize", "select"]
)
def test_a_tasks_error_is_the_local_one(statement, cluster, lake, lake_conf, minio, connect):
    name = lake.create(DATA, files=3)
    missing = lake.data_files(name)[1].file_path
    minio.delete(missing)
    stored = lake.objects(name)
    errors = connect(lake_conf, "--scheduler", cluster.address).error_line(statement.format(name))
    assert missing in errors
    assert errors == connect(lake_conf).error_line(statement.format(name))
    assert lake.objects(name) == stored


def test_a_refused_write_leaves_no_files(cluster, lake, lake_conf, minio, store, connect):
    name = lake.create(DATA, files=3)
    stored = lake.objects(name)

    # Counted as they arrive, since all may be on their way before twelve are answered.
    writes = itertools.count()

    def is_late(request):
        return faults.write_data(request) and next(writes) >= 12

    store.layers.append(Fault(is_late, faults.answer(faults.s3_error(403, "AccessDenied"))))
    icefold = connect(lake_conf | minio.address(store.url), "--scheduler", cluster.address)
    assert "AccessDenied" in icefold.error_line(OPTIMIZE.format(name))
    assert lake.objects(name) == stored


def test_secrets_show_nowhere(cluster, lake, lake_conf, connect):
    name = lake.create(DATA, files=3)
    icefold = connect(lake_conf, "--scheduler", cluster.address)
    assert SECRET in " ".join(icefold.command)
    query = f"SELECT a, count(*) FROM {name} GROUP BY a"
    for explain in ("EXPLAIN", "EXPLAIN VERBOSE", "EXPLAIN ANALYZE"):
        plan = json.dumps(icefold.sql(f"{explain} {query}"))
        assert "ClusterExec" in plan
        assert SECRET not in plan
    assert SECRET not in json.dumps(icefold.sql(f"EXPLAIN {OPTIMIZE.format(name)}"))
    icefold.sql(OPTIMIZE.format(name))
    assert SECRET not in cluster.logs() + cluster.page("/icefold/cluster")


@pytest.mark.parametrize("style", ["config", "storage-credentials"])
def test_vended_credentials_are_handed_on(style, cluster, rest, minio, front, store, connect):
    name, other = rest.create(DATA, files=2), rest.create(DATA)
    front.layers.append(Vendor(minio, store.url, style))
    icefold = connect({"uri": front.url}, "--scheduler", cluster.address)

    icefold.sql(OPTIMIZE.format(name))
    found = icefold.sql(f"SELECT count(*) n FROM {name} JOIN {other} USING (text)")

    assert found == [{"n": len(DATA)}]
    rest.assert_rewritten(name, DATA)
    assert 403 not in store.statuses()
    tokens = {request.headers["x-amz-security-token"] for request in store.log}
    assert not any(token in cluster.logs() for token in tokens)


def test_vended_credentials_are_renewed(cluster, rest, minio, front, store, connect):
    name, before = rest.create(DATA, files=2), cluster.tasks("Survey")
    front.layers.append(vendor := Vendor(minio, store.url, "config", lifetime=2))

    def is_scatter(request):
        return faults.read_data(request) and cluster.tasks("Survey") >= before + 2

    expiry = Fault(is_scatter, faults.after(vendor.outlive), times=1)
    store.layers += [expiry, vendor.guard_writes]

    connect({"uri": front.url}, "--scheduler", cluster.address).sql(OPTIMIZE.format(name))

    assert expiry.hits == 1
    rest.assert_rewritten(name, DATA)
    assert 400 not in store.statuses()


def test_executors_remove_their_folders(own_cluster):
    cluster = own_cluster(1)
    (first,) = cluster.temp.iterdir()
    cluster.add_executor()
    (second,) = set(cluster.temp.iterdir()) - {first}
    cluster.executors[0].kill()
    assert first.exists()

    cluster.add_executor()
    assert not first.exists()
    assert second.exists()

    for node in (*cluster.executors[1:], cluster.scheduler):
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(60) == 0
    assert list(cluster.temp.iterdir()) == []


def test_processes_bind_loopback_by_default(own_cluster):
    cluster = own_cluster(1)
    assert f"executor listening on {HOST}:" in cluster.executors[0].log
    # The default port may be taken, and then the error names the address.
    listening = cluster.start("scheduler").wait_for(r"(?:listening|cannot listen) on (\S+):50050")
    assert listening[1] == HOST
