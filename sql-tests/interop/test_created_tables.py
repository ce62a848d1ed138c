"""Tables that Icefold creates and fills, read and pruned by the other engines."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from file_checks import assert_entries_describe_files
from harness import Icefold, Warehouse
from rows import assert_same_rows
from samples import points

COLUMNS = "id INT, n BIGINT, d DECIMAL(9, 2), s STRING, dt DATE, ts TIMESTAMP"
VALUES = [
    (1, -5000000000, "-10.65", "éclair", "1969-12-31", "1969-12-31 23:59:59.999999"),
    (2, -1, "-0.01", "a/b=c d", "1970-01-01", "1970-01-01 00:00:00"),
    (3, 0, "0.00", "", "2023-12-31", "2023-12-31 23:00:00"),
    (14, 34, "14.20", "iceberg", "2024-02-29", "2024-02-29 10:15:00"),
    (25, 35, "14.21", "icefold", "2024-03-01", "2024-02-29 11:00:00"),
]
ROWS = [
    {
        "id": id,
        "n": n,
        "d": Decimal(d),
        "s": s,
        "dt": date.fromisoformat(dt),
        "ts": datetime.fromisoformat(ts).replace(tzinfo=UTC),
    }
    for id, n, d, s, dt, ts in VALUES
]
ROWS.append(dict.fromkeys(ROWS[0]))
FILTERS = {
    "id": "id = 1",
    "n": "n = -5000000000",
    "d": "d = -10.65",
    "s": "s = 'éclair'",
    "dt": "dt = '1969-12-31'",
    "ts": "ts = '1969-12-31T23:59:59.999999+00:00'",
}
TRANSFORMS = [
    *((column, column) for column in FILTERS),
    *((f"bucket(16, {column})", column) for column in FILTERS),
    *((f"truncate(3, {column})", column) for column in ("id", "n", "d", "s")),
    *((f"{unit}(dt)", "dt") for unit in ("year", "month", "day")),
    *((f"{unit}(ts)", "ts") for unit in ("year", "month", "day", "hour")),
]


def insert(name):
    return f"INSERT INTO {name} VALUES {', '.join(map(str, VALUES))}, ({', '.join(['NULL'] * 6)})"


@pytest.mark.parametrize(("transform", "column"), TRANSFORMS)
def test_partition_transform(transform, column, icefold, spark, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} ({COLUMNS}) PARTITIONED BY ({transform}); {insert(name)}")
    assert_entries_describe_files(warehouse, name)
    assert_same_rows(warehouse.rows(name), ROWS, "PyIceberg")

    # Without bounds, only a partition value can rule a file out, or lose a row.
    icefold.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.metadata.metrics.default' = 'none')")
    icefold.optimize(name, "FULL BINPACK")
    where = FILTERS[column]
    planned = list(warehouse.table(name).scan(row_filter=where).plan_files())
    assert len(planned) == 1 < len(warehouse.data_files(name))
    assert_same_rows(warehouse.rows(name, row_filter=where), ROWS[:1], "PyIceberg")
    query = f"SELECT * FROM {name} WHERE {where} OR {column} IS NULL"
    assert_same_rows(spark.rows(query), [ROWS[0], ROWS[-1]], "Spark")
    assert_same_rows(icefold.select(query), [ROWS[0], ROWS[-1]], "Icefold")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_spark_writes_to_our_table_and_we_to_its(version, icefold, spark, warehouse):
    ours, theirs = warehouse.new_name(), warehouse.new_name()
    definition = (
        f"({COLUMNS}) USING iceberg PARTITIONED BY (year(ts), bucket(2, s))"
        f" TBLPROPERTIES ('format-version' = '{version}')"
    )
    icefold.sql(f"CREATE TABLE {ours} {definition}")
    spark.run(f"CREATE TABLE {theirs} {definition}")
    assert warehouse.metadata(ours)["format-version"] == version
    assert warehouse.table(ours).schema() == warehouse.table(theirs).schema()
    assert warehouse.table(ours).spec() == warehouse.table(theirs).spec()

    icefold.sql(insert(theirs))
    spark.run(f"INSERT INTO {ours} SELECT * FROM {theirs}")
    icefold.sql(insert(ours))
    assert_same_rows(spark.rows(f"SELECT * FROM {ours}"), ROWS * 2)
    if version == 3:
        row_ids = [row["_row_id"] for row in spark.rows(f"SELECT _row_id FROM {ours}")]
        assert sorted(row_ids) == list(range(len(ROWS) * 2))


def test_pyiceberg_opens_a_catalog_that_icefold_made(tmp_path):
    icefold = Icefold(tmp_path / "warehouse")
    icefold.sql(f"CREATE NAMESPACE db; CREATE TABLE db.t ({COLUMNS}); {insert('db.t')}")
    warehouse = Warehouse(tmp_path / "warehouse")
    assert warehouse.catalog.list_tables("db") == [("db", "t")]
    assert warehouse.location("db.t") == tmp_path / "warehouse/db/t"
    assert_same_rows(warehouse.rows("db.t"), ROWS)

    warehouse.append("db.t", warehouse.table("db.t").scan().to_arrow())
    assert_same_rows(icefold.select("SELECT * FROM db.t"), ROWS * 2)
    icefold.sql("DROP TABLE db.t")
    assert warehouse.catalog.list_tables("db") == []


def test_inserts_arrive_clustered(icefold, warehouse):
    source, name = warehouse.create(points(10_000)), warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} CLUSTER BY (a, b)"
        f" TBLPROPERTIES ('write.target-file-size-bytes' = '20000') AS SELECT * FROM {source}"
    )
    assert_same_rows(warehouse.rows(name), warehouse.rows(source))
    files = len(warehouse.data_files(name))
    for where in ("a = 30", "b = 300000000000"):
        assert len(list(warehouse.table(name).scan(row_filter=where).plan_files())) <= files / 3
