"""Metadata tables and time travel, read by Icefold and by Spark from the same table."""

from datetime import UTC, datetime

import pytest

from rows import assert_same_rows
from spark_tables import PLAIN, RECIPES, History

OF_A_SNAPSHOT = ("files", "entries", "manifests", "partitions")
#: These differ from the others only in which rows they have.
VARIANTS = ("data_files", "delete_files", "all_data_files", "all_delete_files", "all_entries")
OF_HISTORY = ("snapshots", "history", "refs", "metadata_log_entries", "all_files", "all_manifests")
#: `manifests` gives bounds as text. These are Spark's spellings, each with Icefold's.
BOUND_SPELLINGS = {
    "null": None,
    "AP8=": "00ff",
    "2024-01-01T00:00:00.5+00:00": "2024-01-01T00:00:00.500Z",
}


def sort_maps(value):
    """Arrow gives a map as a list of pairs, whose order means nothing."""
    if isinstance(value, dict):
        return {name: sort_maps(field) for name, field in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        return sorted(value)
    return value


def respell_bounds(row):
    for summary in row.get("partition_summaries") or []:
        summary.update({key: BOUND_SPELLINGS.get(value, value) for key, value in summary.items()})
    return row


@pytest.fixture
def compare(icefold, spark):
    def check(query):
        ours, theirs = icefold.select(query), list(map(respell_bounds, spark.rows(query)))
        if ours and theirs:
            assert list(ours[0]) == list(theirs[0]), query
            # A whole row is too long to show where it differs.
            for column in theirs[0]:
                got, wanted = ([sort_maps({column: r[column]}) for r in x] for x in (ours, theirs))
                assert_same_rows(got, wanted, query)
        assert_same_rows(map(sort_maps, ours), map(sort_maps, theirs), query)
        return ours

    return check


@pytest.fixture(
    scope="module",
    params=[
        "file_scoped_deletes-v2-to-v3",
        "equality_global-v2",
        "partitions_evolved-v1",
        "columns_evolved-v2",
        "nested_evolved-v3",
        "partitions_of_each_type-v2",
    ],
)
def table(request, spark, warehouse):
    make, version = RECIPES[request.param]
    t = History(spark, warehouse, warehouse.new_name(make.__name__), version)
    make(t)
    return t.name


@pytest.mark.parametrize("kind", OF_A_SNAPSHOT)
def test_the_current_snapshot(kind, table, compare):
    assert compare(f"SELECT * FROM {table}.{kind}")


@pytest.fixture(scope="module")
def travelled(spark, warehouse):
    """Snapshots 0 and 1 have the first schema. Snapshot 3 was rolled back, and 5 is on a branch."""
    t = History(spark, warehouse, warehouse.new_name(), "v2")
    t.create(PLAIN, "part")
    t.insert(0, 10)
    t.delete_by_position([1, 2])
    t.alter(
        "CREATE TAG audited RETAIN 30 DAYS",
        "CREATE BRANCH still",
        "CREATE BRANCH side RETAIN 7 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 2 DAYS",
        "RENAME COLUMN note TO remark",
        "DROP COLUMN k",
        "ADD COLUMN k string",
    )
    values = "id, concat('p', id % 2), 'remark', 'new'"
    t.insert(10, 20, values)
    kept = warehouse.head(t.name)
    spark.run(f"INSERT OVERWRITE {t.name} VALUES (99, 'p0', 'mistake', NULL)")
    spark.run(f"CALL system.rollback_to_snapshot('{t.name}', {kept})")
    t.insert(20, 30, values)
    spark.run(f"INSERT INTO {t.name}.branch_side VALUES (50, 'p0', 'side', 'new')")
    t.alter("ADD COLUMN unwritten int")
    return t.name


@pytest.mark.parametrize("kind", OF_HISTORY + VARIANTS)
def test_a_table_with_a_history(kind, travelled, compare):
    assert compare(f"SELECT * FROM {travelled}.{kind}")


def test_a_table_without_snapshots_or_partitions(icefold, spark, warehouse, compare):
    name = warehouse.new_name()
    spark.run(f"CREATE TABLE {name} ({PLAIN}) USING iceberg")
    for kind in (*OF_A_SNAPSHOT, "snapshots", "history", "refs", "all_manifests"):
        source = f"{name}.{kind}"
        columns = [row["column_name"] for row in icefold.sql(f"DESCRIBE SELECT * FROM {source}")]
        assert columns == spark.session.table(source).columns
        assert icefold.sql(f"SELECT * FROM {source}") == []
    assert compare(f"SELECT * FROM {name}.metadata_log_entries")


def test_queries_that_people_run(travelled, compare):
    assert compare(
        "SELECT h.made_current_at, s.operation, h.is_current_ancestor,"
        f" s.summary['total-records'] AS total FROM {travelled}.history h"
        f" JOIN {travelled}.snapshots s ON h.snapshot_id = s.snapshot_id"
    )
    assert compare(
        "SELECT f.partition.part AS part, count(*) AS files,"
        f" min(readable_metrics.id.lower_bound) AS least FROM {travelled}.files f"
        " WHERE content = 0 AND record_count > 1 GROUP BY f.partition.part"
    )


@pytest.mark.parametrize("kind", OF_A_SNAPSHOT)
def test_metadata_of_an_earlier_snapshot(kind, travelled, compare):
    assert compare(f"SELECT * FROM {travelled}.{kind} VERSION AS OF 'audited'")


def test_travel_by_snapshot(travelled, warehouse, compare):
    snapshots = warehouse.metadata(travelled)["snapshots"]
    queries = (f"SELECT * FROM {travelled} VERSION AS OF {s['snapshot-id']}" for s in snapshots)
    assert [len(compare(query)) for query in queries] == [10, 8, 18, 1, 28, 9]


@pytest.mark.parametrize(
    "source",
    [
        "{t} VERSION AS OF 'audited'",
        "{t} FOR VERSION AS OF 'side'",
        "{t} VERSION AS OF 'still'",
        "{t} VERSION AS OF 'main'",
        "{t} FOR SYSTEM_VERSION AS OF 'audited'",
        "{t}.branch_side",
        "{t}.tag_audited",
    ],
)
def test_travel_by_ref(source, travelled, compare):
    """A tag has the schema of its snapshot, and a branch that of the table."""
    assert compare(f"SELECT * FROM {source.format(t=travelled)}")


def test_travel_by_time_follows_what_was_current(travelled, icefold, spark, warehouse, compare):
    def at(millis):
        time = datetime.fromtimestamp(millis / 1000, UTC)
        return f"SELECT * FROM {travelled} TIMESTAMP AS OF '{time:%Y-%m-%d %H:%M:%S.%f}'"

    log = [entry["timestamp-ms"] for entry in warehouse.metadata(travelled)["snapshot-log"]]
    times = [log[1] - 1, log[1], log[3], log[4], log[5] + 10**9]
    assert [len(compare(at(time))) for time in times] == [10, 8, 1, 18, 28]
    assert "Cannot find a snapshot older" in spark.error(at(log[0] - 1))
    assert "snapshot" in icefold.error(at(log[0] - 1))


def test_two_versions_in_one_query(travelled, compare):
    assert compare(
        f"SELECT b.id, a.note, b.remark FROM {travelled} VERSION AS OF 'audited' a"
        f" FULL JOIN {travelled} b ON a.id = b.id"
        f" WHERE b.id NOT IN (SELECT id + 1 FROM {travelled} VERSION AS OF 'side')"
    )
