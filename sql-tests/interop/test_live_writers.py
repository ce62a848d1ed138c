"""OPTIMIZE commits beside a writer that never pauses, and no row is lost or repeated."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from py4j.protocol import Py4JJavaError
from pyiceberg.exceptions import CommitFailedException

from harness import STRATEGIES, clause
from rows import assert_same_rows
from samples import points
from spark_tables import PLAIN, History


def optimize_beside(write, icefold, warehouse, name, keys):
    """Run each strategy while another thread calls `write` with 0, 1, 2 and so on.

    This goes on until the writer has committed in the middle of some rewrite.
    """
    stop, wrote = threading.Event(), threading.Event()

    def keep_writing():
        try:
            for number in itertools.count():
                if stop.is_set():
                    return
                write(number)
                wrote.set()
        finally:
            wrote.set()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            for run, strategy in enumerate(STRATEGIES * 50):
                if run >= 2 * len(STRATEGIES) and some_rewrite_was_overtaken(warehouse, name):
                    break
                wrote.clear()
                assert wrote.wait(60), "the writer is stuck"
                result = icefold.optimize(name, f"FULL {clause(strategy, keys)}")
                assert result["snapshot_id"] is not None
                assert result["failed_data_files_count"] == 0
        finally:
            stop.set()
            writer.result()


def some_rewrite_was_overtaken(warehouse, name):
    """A rewrite's files take the sequence number that it planned from, which shows any gap."""
    table = warehouse.table(name)
    gaps = [
        snapshot.sequence_number - entry.sequence_number
        for snapshot in table.snapshots()
        if snapshot.summary.operation.value == "replace"
        for manifest in snapshot.manifests(table.io)
        if manifest.added_snapshot_id == snapshot.snapshot_id and manifest.added_files_count
        for entry in manifest.fetch_manifest_entry(table.io)
        if entry.status == 1
    ]
    return max(gaps) > 1


def test_beside_pyiceberg_appending(icefold, warehouse):
    start = 50_000
    data = points(start + 10_000)
    name = warehouse.create(data.slice(0, start), files=2)
    appended = []

    def append(number):
        batch = data.slice(start + number * 2, 2)
        try:
            warehouse.table(name).append(batch)
        except CommitFailedException:
            return
        appended.extend(batch.to_pylist())

    optimize_beside(append, icefold, warehouse, name, "a, b")

    assert_same_rows(warehouse.rows(name), data.slice(0, start).to_pylist() + appended)
    assert some_rewrite_was_overtaken(warehouse, name)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_beside_java_upserting(version, icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name(), version)
    t.create(PLAIN, "part")
    t.insert(0, 30_000)
    model = {row["id"]: row for row in spark.rows(f"SELECT * FROM {t.name}")}
    generator = random.Random(3)

    def upsert(number):
        # The keys are few, so that most are upserted again and again.
        gone, *changed = (
            {"id": id, "k": number, "part": f"p{id % 2}", "note": "upserted"}
            for id in generator.sample(range(0, 30_300, 101), 6)
        )
        try:
            spark.commit(t.name, insert=changed, delete=[gone, *changed])
        except Py4JJavaError as error:
            if "CommitFailedException" in error.java_exception.getClass().getName():
                return
            raise
        model.pop(gone["id"], None)
        model.update({row["id"]: row for row in changed})

    optimize_beside(upsert, icefold, warehouse, t.name, "k, id")

    assert_same_rows(spark.rows(f"SELECT * FROM {t.name}"), model.values(), "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {t.name}"), model.values(), "Icefold")
    assert some_rewrite_was_overtaken(warehouse, t.name)


def test_two_rewrites_of_the_same_files(icefold, warehouse):
    data = points(50_000)
    name = warehouse.create(data, files=4)
    runs = [icefold.start(f"OPTIMIZE {name} {how}") for how in ("ZORDER BY a, b", "SORT BY text")]
    errors = [run.communicate(timeout=180)[1] for run in runs]
    assert sorted(run.returncode for run in runs) in ([0, 0], [0, 3]), errors
    assert warehouse.table(name).scan().to_arrow().sort_by("id").to_pydict() == data.to_pydict()
