"""Every table in spark_tables.py under every strategy, with Spark and PyIceberg as judges."""

from collections import Counter
from dataclasses import dataclass

import pytest

from file_checks import assert_entries_describe_files
from harness import STRATEGIES, clause
from rows import assert_same_rows
from spark_tables import RECIPES, History

LINEAGE = ("_row_id", "_last_updated_sequence_number")


@dataclass
class Original:
    table: History
    rows: list
    #: `id` and row lineage, on a v3 table whose rows have been given row ids.
    lineage: list | None


def read_lineage(spark, name):
    return spark.rows(f"SELECT id, {', '.join(LINEAGE)} FROM {name}")


@pytest.fixture(scope="module", params=RECIPES)
def original(request, spark, warehouse):
    make, version = RECIPES[request.param]
    table = History(spark, warehouse, warehouse.new_name(make.__name__), version)
    make(table)
    rows = table.rows or spark.rows(f"SELECT * FROM {table.name}")
    assert sorted(row["id"] for row in rows) == sorted(table.ids)
    has_row_ids = warehouse.metadata(table.name).get("next-row-id", 0) > 0
    return Original(table, rows, read_lineage(spark, table.name) if has_row_ids else None)


def rewrite(icefold, warehouse, table, strategy):
    name = warehouse.fork(table.name)
    # Bin-packing rightly leaves a partition's only file alone. The others need no asking.
    how = "FULL BINPACK" if strategy == "BINPACK" else clause(strategy, table.keys)
    return name, icefold.optimize(name, how)


def as_pyiceberg_reads(rows):
    """PyIceberg turns a null list or map of structs into an empty one, whoever wrote the file."""
    of_structs = {
        name
        for row in rows
        for name, value in row.items()
        if isinstance(value, list)
        and any(isinstance(item[1] if isinstance(item, tuple) else item, dict) for item in value)
    }
    return [row | {name: [] for name in of_structs if row[name] is None} for row in rows]


def test_select(original, icefold):
    assert_same_rows(icefold.select(f"SELECT * FROM {original.table.name}"), original.rows)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_rewrite(original, strategy, icefold, spark, warehouse):
    table = original.table
    inputs, deletes = warehouse.data_files(table.name), warehouse.delete_files(table.name)

    name, result = rewrite(icefold, warehouse, table, strategy)

    if original.lineage:
        rows = spark.rows(f"SELECT *, {', '.join(LINEAGE)} FROM {name}")
        lineage = [{"id": row["id"]} | {key: row.pop(key) for key in LINEAGE} for row in rows]
        assert_same_rows(lineage, original.lineage, "Spark's row lineage")
    else:
        rows = spark.rows(f"SELECT * FROM {name}")
    assert_same_rows(rows, original.rows, "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), original.rows, "Icefold")
    assert_same_rows(warehouse.rows(name), as_pyiceberg_reads(original.rows), "PyIceberg")

    outputs = warehouse.data_files(name)
    assert not {file.file_path for file in inputs} & {file.file_path for file in outputs}
    spec = warehouse.table(name).spec()
    assert {file.spec_id for file in outputs} == {spec.spec_id}
    # As in Spark, the files of older specs are a group of their own, with its own outputs.
    groups = {file.spec_id == spec.spec_id or spec.is_unpartitioned() for file in inputs}
    assert max(Counter(repr(file.partition) for file in outputs).values()) <= len(groups)
    assert warehouse.delete_files(name) == []
    assert_entries_describe_files(warehouse, name)

    assert result["rewritten_data_files_count"] == len(inputs)
    assert result["rewritten_bytes_count"] == sum(file.file_size_in_bytes for file in inputs)
    assert result["added_data_files_count"] == len(outputs)
    assert result["removed_delete_files_count"] == len(deletes)
    snapshot = warehouse.table(name).current_snapshot()
    assert snapshot.snapshot_id == result["snapshot_id"]
    assert snapshot.parent_snapshot_id == warehouse.head(table.name)
    assert snapshot.summary.operation.value == "replace"
    assert snapshot.summary["total-records"] == str(len(original.rows))
    assert snapshot.summary["total-data-files"] == str(len(outputs))
    assert snapshot.summary["total-delete-files"] == "0"
    # A total follows from the parent's, and Spark's add_files leaves its files' sizes out of that.
    parent = warehouse.table(name).snapshot_by_id(snapshot.parent_snapshot_id).summary
    removed = sum(file.file_size_in_bytes for file in inputs)
    size = result["added_bytes_count"]
    if int(parent["total-files-size"]) < removed:
        size += int(parent["total-files-size"]) - int(snapshot.summary["removed-files-size"])
    assert snapshot.summary["total-files-size"] == (str(size) if size >= 0 else None)


def test_spark_travels_back_and_goes_on_writing(original, icefold, spark, warehouse):
    table = original.table
    name, result = rewrite(icefold, warehouse, table, "ZORDER")
    assert icefold.optimize(name, f"ZORDER BY {table.keys}")["snapshot_id"] is None

    then = f"SELECT id FROM {name} VERSION AS OF {result['previous_snapshot_id']}"
    # Spark misreads some of the originals, and must then misread that snapshot just as before.
    before = spark.rows(f"SELECT id FROM {table.name}") if table.rows else original.rows
    assert sorted(row["id"] for row in spark.rows(then)) == sorted(row["id"] for row in before)

    first, last = min(table.ids), max(table.ids)
    spark.run(f"INSERT INTO {name} SELECT * FROM {name} WHERE id = {last}")
    spark.run(f"DELETE FROM {name} WHERE id = {first}")
    expected = [row for row in original.rows if row["id"] != first]
    expected += [row for row in original.rows if row["id"] == last]
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")
    if warehouse.metadata(name)["format-version"] == 3:
        row_ids = {row["_row_id"] for row in read_lineage(spark, name)}
        assert len(row_ids - {None}) == len(expected)
