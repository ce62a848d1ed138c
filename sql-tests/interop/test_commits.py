"""What a rewrite's commit changes in the table's metadata, and what it must leave alone."""

import pytest
from pyiceberg.manifest import ManifestEntryStatus

from rows import assert_same_rows
from samples import points
from spark_tables import PLAIN, History

DATA = points(100)


@pytest.fixture
def make(spark, warehouse):
    """Make a table of two appends, each with a file in either partition."""

    def table(version="v2", by="part", properties=()):
        t = History(spark, warehouse, warehouse.new_name(), version)
        t.create(PLAIN, by, dict(properties))
        t.insert(0, 20)
        t.insert(20, 40)
        return t

    return table


def ids(spark, source):
    return sorted(row["id"] for row in spark.rows(f"SELECT id FROM {source}"))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_tags_and_branches_survive(version, make, icefold, spark, warehouse):
    t = make(version)
    t.alter(
        "CREATE TAG audited RETAIN 30 DAYS",
        "CREATE BRANCH staging RETAIN 7 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS",
        "REPLACE BRANCH main WITH SNAPSHOT RETENTION 5 SNAPSHOTS 2 DAYS",
    )
    refs = warehouse.metadata(t.name)["refs"]
    assert refs["main"]["min-snapshots-to-keep"] == 5

    refs["main"]["snapshot-id"] = icefold.optimize(t.name, "ZORDER BY k, id")["snapshot_id"]

    assert warehouse.metadata(t.name)["refs"] == refs
    assert ids(spark, f"{t.name} VERSION AS OF 'audited'") == sorted(t.ids)


@pytest.mark.parametrize("version", [1, 2])
def test_the_rest_of_the_metadata_is_untouched(version, icefold, warehouse):
    name = warehouse.create(DATA, files=2, properties={"format-version": version, "owner": "é"})
    head = warehouse.head(name)
    warehouse.table(name).manage_snapshots().create_tag(head, "audited").commit()

    def extend(metadata):
        metadata["x-vendor"] = {"nested": [1, None, "two"], "big": 2**63 - 1}
        metadata["snapshots"][0]["x-vendor"] = True
        metadata["schemas"][0]["fields"][0]["x-vendor"] = "note"
        file = {"snapshot-id": head, "statistics-path": "file:///s", "file-size-in-bytes": 9}
        metadata["statistics"] = [file | {"file-footer-size-in-bytes": 4, "blob-metadata": []}]
        metadata["partition-statistics"] = [file]

    warehouse.edit_metadata(name, extend)
    before, location = warehouse.metadata(name), warehouse.metadata_location(name)

    snapshot = icefold.optimize(name, "ZORDER BY a, b")["snapshot_id"]

    after = warehouse.metadata(name)
    assert after["snapshots"].pop()["snapshot-id"] == snapshot
    assert after["snapshot-log"].pop()["snapshot-id"] == snapshot
    assert after["metadata-log"].pop()["metadata-file"] == location
    # The rows are the same, so their statistics are the new snapshot's too.
    after["statistics"].remove(before["statistics"][0] | {"snapshot-id": snapshot})
    assert after["last-updated-ms"] > before["last-updated-ms"]
    before["current-snapshot-id"] = before["refs"]["main"]["snapshot-id"] = snapshot
    before["last-updated-ms"] = after["last-updated-ms"]
    if version > 1:
        before["last-sequence-number"] += 1
    assert {key: after.get(key) for key in before} == before
    assert_same_rows(warehouse.rows(name), DATA.to_pylist())


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_branch_is_rewritten_without_moving_main(version, make, icefold, spark, warehouse):
    t = make(version)
    t.alter("CREATE BRANCH staging")
    spark.run(f"INSERT INTO {t.name}.branch_staging VALUES (100, 0, 'p0', 'staged')")
    t.insert(40, 50)
    before = warehouse.metadata(t.name)

    result = icefold.optimize(t.name, "ZORDER BY k, id", {"branch": "staging"})

    assert (result["rewritten_data_files_count"], result["added_data_files_count"]) == (5, 2)
    after = warehouse.metadata(t.name)
    assert after["refs"]["staging"]["snapshot-id"] == result["snapshot_id"]
    assert after["refs"]["main"] == before["refs"]["main"]
    assert after["snapshot-log"] == before["snapshot-log"]
    assert ids(spark, f"{t.name} VERSION AS OF 'staging'") == [*range(40), 100]
    assert ids(spark, t.name) == list(range(50))


@pytest.mark.parametrize(
    ("version", "starting", "numbers"),
    [("v1", "true", (0, 0)), ("v2", "true", (2, 3)), ("v2", "false", (3, 3))],
)
def test_entries_carry_the_right_numbers(version, starting, numbers, make, icefold, spark):
    t = make(version)
    query = (
        "SELECT data_file.file_path, data_file.partition.part, status, snapshot_id,"
        f" sequence_number, file_sequence_number FROM {t.name}.entries"
    )
    before = spark.rows(query)

    options = {"use-starting-sequence-number": starting}
    snapshot = icefold.optimize(t.name, "WHERE part = 'p0' SORT BY k", options)["snapshot_id"]

    after = spark.rows(query)
    (added,) = (row for row in after if row["status"] == ManifestEntryStatus.ADDED)
    assert (added["part"], added["snapshot_id"]) == ("p0", snapshot)
    assert (added["sequence_number"], added["file_sequence_number"]) == numbers
    changes = {"p0": {"status": 2, "snapshot_id": snapshot}, "p1": {"status": 0}}
    assert_same_rows(after, [added, *(row | changes[row["part"]] for row in before)])


def test_files_left_alone_keep_their_row_ids(make, icefold, spark):
    t = make("v3")
    t.delete_by_position([2, 3])
    query = f"SELECT id, _row_id, _last_updated_sequence_number FROM {t.name}"
    before = spark.rows(query)
    for how in ("WHERE part = 'p0' ZORDER BY k, id", "FULL BINPACK", "SORT BY note"):
        assert icefold.optimize(t.name, how)["snapshot_id"] is not None
        assert_same_rows(spark.rows(query), before, f"Spark, after {how},")


@pytest.mark.parametrize("kind", ["position", "vector", "equality"])
def test_a_delete_file_goes_with_the_last_file_it_reaches(kind, make, icefold, spark, warehouse):
    if kind == "equality":
        t = make(by="")
        t.delete_by_equality(["id"], [{"id": 1}, {"id": 21}], [1, 21])
    else:
        # One task must see both data files, or Spark writes a delete file for each.
        one_task = {
            "write.delete.granularity": "partition",
            "write.delete.distribution-mode": "none",
            "read.split.adaptive-size.enabled": "false",
        }
        t = make("v2" if kind == "position" else "v3", "", one_task)
        t.delete_by_position([1, 21])
    assert len(warehouse.delete_files(t.name)) == (2 if kind == "vector" else 1)

    for where, left in (("id = 9", 1), ("id = 29", 0)):
        snapshots = len(warehouse.metadata(t.name)["snapshots"])
        result = icefold.optimize(t.name, f"WHERE {where} SORT BY k")
        assert result["rewritten_data_files_count"] == 1
        assert len(warehouse.delete_files(t.name)) == left
        assert len(warehouse.metadata(t.name)["snapshots"]) == snapshots + 1
        assert ids(spark, t.name) == sorted(t.ids)


def test_a_global_delete_outlives_the_rewrite_of_one_partition(icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name(), "v2")
    t.create(PLAIN)
    t.alter("ADD PARTITION FIELD part")
    t.insert(0, 20)
    t.delete_by_equality(["id"], [{"id": 4}, {"id": 5}], [4, 5], spec=0)
    icefold.optimize(t.name, "WHERE part = 'p0' SORT BY k", {"remove-dangling-deletes": "true"})
    assert len(warehouse.delete_files(t.name)) == 1
    assert ids(spark, t.name) == sorted(t.ids)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_file_with_no_live_row_leaves_nothing(version, make, icefold, spark, warehouse):
    t = make(version, by="")
    # Spark cannot judge this predicate by bounds, so it writes deletes and keeps the files.
    spark.run(f"DELETE FROM {t.name} WHERE id % 100 < 50")
    assert warehouse.delete_files(t.name)
    result = icefold.optimize(t.name, "BINPACK")
    assert (result["rewritten_data_files_count"], result["added_data_files_count"]) == (2, 0)
    assert warehouse.entries(t.name) == []
    t.insert(40, 42)
    assert ids(spark, t.name) == [40, 41]


@pytest.mark.parametrize(
    ("how", "order_id", "key"),
    [
        ("", 2, lambda row: row["note"]),
        ("FULL BINPACK", 2, lambda row: row["note"]),
        ("SORT BY k DESC, id", 1, lambda row: (-row["k"], row["id"])),
        ("SORT BY k, id", 0, lambda row: (row["k"], row["id"])),
        ("ZORDER BY id", 0, lambda row: row["id"]),
    ],
    ids=["bare", "binpack", "past order", "other order", "curve"],
)
def test_sort_order_id(how, order_id, key, make, icefold, spark, warehouse):
    t = make(by="")
    t.alter("WRITE ORDERED BY k DESC, id", "WRITE ORDERED BY note")
    orders = warehouse.table(t.name).sort_orders()
    icefold.optimize(t.name, how)
    assert [file.sort_order_id for file in warehouse.data_files(t.name)] == [order_id]
    rows = spark.rows(f"SELECT * FROM {t.name}")
    assert rows == sorted(rows, key=key)
    assert warehouse.table(t.name).sort_orders() == orders
    assert warehouse.table(t.name).sort_order().order_id == 2


def test_partial_progress_commits_in_batches(make, icefold, spark, warehouse):
    t = make(by="k")
    options = {"partial-progress.enabled": "true", "partial-progress.max-commits": 3}
    assert icefold.optimize(t.name, "SORT BY id", options)["added_data_files_count"] == 10
    batches = spark.rows(
        f"SELECT summary['added-data-files'] AS files FROM {t.name}.snapshots"
        " WHERE operation = 'replace' ORDER BY committed_at"
    )
    assert [batch["files"] for batch in batches] == ["4", "4", "2"]
    assert ids(spark, t.name) == sorted(t.ids)


def test_output_spec_id(make, icefold, spark, warehouse):
    t = make()
    t.alter("REPLACE PARTITION FIELD part WITH k")
    t.insert(40, 60)
    icefold.optimize(t.name, "ZORDER BY note, id", {"output-spec-id": 0})
    assert {file.spec_id for file in warehouse.data_files(t.name)} == {0}
    assert ids(spark, f"{t.name} WHERE part = 'p1'") == list(range(1, 60, 2))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_sparks_maintenance_follows_ours(version, make, icefold, spark, warehouse):
    t = make(version)
    t.delete_by_position([1, 2])
    icefold.optimize(t.name, "ZORDER BY k, id")
    spark.run(
        f"CALL system.rewrite_manifests('{t.name}')",
        f"CALL system.expire_snapshots('{t.name}', TIMESTAMP '3000-01-01', 1)",
    )
    live = {file.file_path.rpartition("/")[2] for file in warehouse.data_files(t.name)}
    data = (path for path in warehouse.stored(t.name) if path.suffix in (".parquet", ".puffin"))
    assert {path.name for path in data} == live
    assert icefold.optimize(t.name, "ZORDER BY k, id")["snapshot_id"] is None

    spark.run(f"CALL system.rewrite_data_files('{t.name}', options => map('rewrite-all', 'true'))")
    assert icefold.optimize(t.name, "ZORDER BY k, id")["rewritten_data_files_count"] == 2
    assert ids(spark, t.name) == sorted(t.ids)
