"""Incremental Z-ordering beside a real Flink job that upserts and commits every second."""

import time
from collections import Counter

import pyarrow as pa
from pyiceberg.manifest import DataFileContent
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from flink_job import start_upserts
from harness import TIMEOUT_SECONDS
from rows import assert_same_rows

KEYS = 10_000
RUNS = 8
COLUMNS = ("id", "a", "b", "step")
SCHEMA = Schema(
    *(NestedField(id, name, LongType(), required=id == 1) for id, name in enumerate(COLUMNS, 1)),
    identifier_field_ids=[1],
)


def row(id, step):
    return {"id": id, "a": step * 13 % 101, "b": step * 17 % 103, "step": step}


def rows_after(steps):
    """The first rows, after as many of the steps of UpsertJob.java."""
    rows = {id: row(id, -1 - id) for id in range(KEYS)}
    for step in range(steps):
        if step % 5 == 0:
            rows.pop(step * 31 % KEYS, None)
        id = step % 7 if step % 3 == 0 else step * 7919 % KEYS
        rows[id] = row(id, step)
    return list(rows.values())


def wait_for_upserts(job, warehouse, name, after):
    """Return the sequence number of a commit by Flink that is later than `after`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        head = max(warehouse.metadata(name)["snapshots"], key=lambda own: own["sequence-number"])
        if head["sequence-number"] > after and "flink.job-id" in head["summary"]:
            return head["sequence-number"]
        job.assert_running()
        assert time.monotonic() < deadline, "Flink commits nothing"
        time.sleep(0.05)


def live_entries(table, snapshot):
    manifests = snapshot.manifests(table.io)
    return [entry for own in manifests for entry in own.fetch_manifest_entry(table.io)]


def test_zorder_beside_flink_upserting(icefold, spark, warehouse, tmp_path):
    name = warehouse.new_name()
    table = warehouse.catalog.create_table(name, SCHEMA, properties={"format-version": "2"})
    table.append(pa.Table.from_pylist(rows_after(0), SCHEMA.as_arrow()))

    def optimize():
        return icefold.optimize(name, "ZORDER BY a, b", {"target-file-size": "16KB"})

    optimize()
    runs = []
    with start_upserts(tmp_path, warehouse.path, name, KEYS) as job:
        for _ in range(RUNS):
            last = warehouse.metadata(name)["last-sequence-number"]
            seen = wait_for_upserts(job, warehouse, name, last)
            result = optimize()
            assert result["snapshot_id"] is not None
            assert result["failed_data_files_count"] == 0
            runs.append((seen, result["snapshot_id"]))
        steps = job.finish()

    expected = rows_after(steps)
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), expected, "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")

    table = warehouse.table(name)
    written = Counter()
    for snapshot in table.snapshots():
        for kind in ("position", "equality"):
            written[kind] += int(snapshot.summary[f"added-{kind}-delete-files"] or 0)
    assert written["position"] > 0
    assert written["equality"] >= RUNS

    # The bound is by commits and not by files, since a slow machine fits more into each run.
    for seen, snapshot_id in runs:
        entries = live_entries(table, table.snapshot_by_id(snapshot_id))
        deletes = [own for own in entries if own.data_file.content != DataFileContent.DATA]
        assert [own.sequence_number for own in deletes if own.sequence_number <= seen] == []

    optimize()
    assert warehouse.delete_files(name) == []
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), expected, "Spark")
