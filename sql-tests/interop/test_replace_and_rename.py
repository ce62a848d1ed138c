"""Other engines read and write a table that Icefold has replaced or renamed."""

import pyarrow as pa
import pytest

from harness import age
from rows import assert_same_rows
from spark_tables import PLAIN, History
from twins import Twins

# Replacing

OLD_ROWS = [
    {"id": id, "k": id * 7 % 10, "part": f"p{id % 2}", "note": f"note {id}"}
    for id in range(10)
    if id != 3
]


@pytest.fixture(scope="module")
def tables(spark, warehouse):
    """By version, a partitioned and ordered table with a deleted row, a tag and a branch."""
    made = {}

    def table(version):
        if version not in made:
            t = made[version] = History(spark, warehouse, warehouse.new_name(), version)
            t.create(PLAIN, "part", {"kept": "old", "changed": "old"})
            t.insert(0, 10)
            t.delete_by_position([3])
            t.alter("WRITE ORDERED BY k", "CREATE TAG old", "CREATE BRANCH side")
        return made[version]

    return table


def partitioning(table):
    column = table.schema().find_column_name
    fields = [(str(field.transform), column(field.source_id)) for field in table.spec().fields]
    # Version 1 keeps a dropped field's place.
    return [field for field in fields if field[0] != "void"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_table_is_replaced_by_a_query_of_itself(version, tables, icefold, spark, warehouse):
    name = warehouse.fork(tables(version).name)
    before, location = warehouse.metadata(name), warehouse.metadata_location(name)

    icefold.sql(
        f"CREATE OR REPLACE TABLE {name} USING iceberg PARTITIONED BY (bucket(2, id))"
        " TBLPROPERTIES ('changed' = 'new')"
        f" AS SELECT note, id, k, part, id * 2 AS twice FROM {name} WHERE id < 5"
    )

    after, table = warehouse.metadata(name), warehouse.table(name)
    assert after["metadata-log"][-1]["metadata-file"] == location, "one commit"
    for key in ("table-uuid", "location", "format-version"):
        assert after[key] == before[key]
    assert after["properties"].items() >= (before["properties"] | {"changed": "new"}).items()
    assert after["snapshots"][:-1] == before["snapshots"]
    assert after["refs"] | {"main": None} == before["refs"] | {"main": None}
    assert partitioning(table) == [("bucket[2]", "id")]
    assert table.sort_order().is_unsorted

    rows = [{"note": None} | row | {"twice": row["id"] * 2} for row in OLD_ROWS if row["id"] < 5]
    new = {"note": "new", "id": 100, "k": 0, "part": "p9", "twice": 200}
    spark.run(f"INSERT INTO {name} VALUES {tuple(new.values())}", f"DELETE FROM {name} WHERE k = 7")
    rows = [row for row in [*rows, new] if row["k"] != 7]
    # PyIceberg cannot write version 3.
    if version != "v3":
        warehouse.append(name, pa.Table.from_pylist([new], table.schema().as_arrow()))
        rows.append(new)
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")
    assert_same_rows(warehouse.rows(name), rows, "PyIceberg")
    assert_same_rows(icefold.sql(f"SELECT * FROM {name}"), rows, "Icefold")

    old = before["current-snapshot-id"]
    assert_same_rows(spark.rows(f"SELECT * FROM {name} VERSION AS OF {old}"), OLD_ROWS, "Spark")
    assert_same_rows(icefold.sql(f"SELECT * FROM {name} VERSION AS OF {old}"), OLD_ROWS, "Icefold")
    assert_same_rows(warehouse.rows(name, snapshot_id=old), OLD_ROWS, "PyIceberg")
    if version == "v3":
        ids = spark.rows(f"SELECT _row_id FROM {name}")
        assert min(row["_row_id"] for row in ids) >= before["next-row-id"]


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_table_is_replaced_by_other_columns(version, tables, icefold, spark, warehouse):
    """The old partition column goes, and `id` has another type.

    `k` stays, since Spark cannot write to a table that lacks a column of any earlier order.
    """
    name = warehouse.fork(tables(version).name)
    before = warehouse.metadata(name)
    replace = f"REPLACE TABLE {name} (id string NOT NULL, n bigint, k int) PARTITIONED BY (n)"
    # A branch is read by the table's current schema, in which its `id` would be NULL.
    assert "branch side" in icefold.error(replace)
    assert warehouse.metadata(name) == before
    icefold.sql(f"ALTER TABLE {name} DROP BRANCH side")

    icefold.sql(replace)

    assert warehouse.metadata(name)["table-uuid"] == before["table-uuid"]
    assert partitioning(warehouse.table(name)) == [("identity", "n")]
    assert warehouse.rows(name) == spark.rows(f"SELECT * FROM {name}") == []
    spark.run(f"INSERT INTO {name} VALUES ('a', 1, 3)")
    icefold.sql(f"INSERT INTO {name} VALUES ('b', 2, 4)")
    rows = [{"id": "a", "n": 1, "k": 3}, {"id": "b", "n": 2, "k": 4}]
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")
    assert_same_rows(warehouse.rows(name), rows, "PyIceberg")
    # Spark cannot read a snapshot whose partition column is gone, whoever replaced the table.
    assert_same_rows(icefold.sql(f"SELECT * FROM {name} VERSION AS OF 'old'"), OLD_ROWS, "Icefold")
    assert_same_rows(
        warehouse.rows(name, snapshot_id=before["current-snapshot-id"]), OLD_ROWS, "PyIceberg"
    )


def test_a_replacement_is_defined_as_sparks(icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name("twin"), "v2")
    t.create(PLAIN, "part", {"kept": "old"})
    t.insert(0, 10)
    ours, theirs = Twins(t, icefold).run(
        "REPLACE TABLE {t} USING iceberg PARTITIONED BY (k) TBLPROPERTIES ('added' = 'new')"
        " AS SELECT part, k, 'x' AS more FROM {t} WHERE id < 4",
        "SELECT * FROM {t}",
    )
    assert_same_rows(ours.seen[0], theirs.seen[0])
    assert len(ours.seen[0]) == 4
    for key in ("properties", "partition-specs", "default-spec-id", "schemas", "current-schema-id"):
        assert ours.definition[key] == theirs.definition[key]
    assert ours.deleted == theirs.deleted == set()
    assert ours.history["refs"] == theirs.history["refs"]
    for key in ("total-records", "total-data-files"):
        assert ours.summaries[0][key] == theirs.summaries[0][key]


def test_a_query_that_fails_replaces_nothing(icefold, warehouse):
    name = warehouse.create(pa.table({"text": ["1", "2", "x"]}))
    location, stored = warehouse.metadata_location(name), warehouse.stored(name)
    sql = f"CREATE OR REPLACE TABLE {name} AS SELECT CAST(text AS int) AS n FROM {name}"
    assert "'x'" in icefold.error(sql)
    assert (warehouse.metadata_location(name), warehouse.stored(name)) == (location, stored)


# Renaming


def test_a_renamed_table_is_the_same_table(tables, icefold, spark, warehouse):
    name, bare = warehouse.fork(tables("v2").name), warehouse.new_name("renamed")
    location, moved = warehouse.metadata_location(name), "renamed_to.t"

    icefold.sql(f"ALTER TABLE {name} RENAME TO {bare.removeprefix('db.')}")
    assert warehouse.metadata_location(bare) == location
    icefold.sql(f"CREATE NAMESPACE renamed_to; ALTER TABLE {bare} RENAME TO {moved}")

    assert not any(map(warehouse.catalog.table_exists, [name, bare]))
    assert warehouse.table(moved).metadata_location == location
    new = {"id": 100, "k": 0, "part": "p9", "note": "new"}
    spark.run(f"INSERT INTO {moved} VALUES {tuple(new.values())}")
    warehouse.append(moved, pa.Table.from_pylist([new], warehouse.table(moved).schema().as_arrow()))
    assert_same_rows(spark.rows(f"SELECT * FROM {moved}"), [*OLD_ROWS, new, new], "Spark")
    assert_same_rows(warehouse.rows(moved), [*OLD_ROWS, new, new], "PyIceberg")
    spark.run(f"ALTER TABLE {moved} RENAME TO {name}", "DROP NAMESPACE renamed_to")
    assert_same_rows(icefold.sql(f"SELECT * FROM {name} VERSION AS OF 'old'"), OLD_ROWS, "Icefold")


@pytest.mark.parametrize("creator", ["icefold", "spark"])
@pytest.mark.parametrize("cleaned", ["new", "renamed"])
def test_clean_up_spares_the_other_table_of_one_name(cleaned, creator, icefold, spark, warehouse):
    """Spark puts the new table in the folder that the renamed one still has."""
    names = {"new": warehouse.new_name(), "renamed": warehouse.new_name("renamed")}
    name = names["new"]
    icefold.sql(
        f"CREATE TABLE {name} AS SELECT 1 AS id; INSERT OVERWRITE {name} VALUES (2);"
        f"ALTER TABLE {name} RENAME TO {names['renamed']}"
    )
    files = {"renamed": warehouse.stored(names["renamed"])}
    create = icefold.sql if creator == "icefold" else spark.run
    create(f"CREATE TABLE {name} USING iceberg AS SELECT 3 AS id")
    create(f"INSERT OVERWRITE {name} VALUES (4)")
    files["new"] = warehouse.stored(name) - files["renamed"]
    age(*files["new"], *files["renamed"])
    [spared] = names.keys() - {cleaned}

    [result] = icefold.sql(f"VACUUM {names[cleaned]} RETAIN 0 HOURS")
    assert result["deleted_data_files_count"] == 1
    assert [file for file in files[spared] if not file.exists()] == []

    icefold.sql(f"DROP TABLE {names[cleaned]} PURGE")
    assert [file for file in files[spared] if not file.exists()] == []
    assert [file for file in files[cleaned] if file.suffix == ".parquet" and file.exists()] == []
    assert warehouse.rows(names[spared]) == [{"id": 2 if spared == "renamed" else 4}]
