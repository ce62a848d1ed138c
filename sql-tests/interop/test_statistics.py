"""Distinct counts and partition statistics are what Spark writes, and Spark makes use of them."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from harness import age, local
from samples import NOT_IN_SPARK, PRIMITIVES, every_type
from spark_tables import PLAIN, History

FUTURE = "TIMESTAMP '2200-01-01 00:00:00'"
MERGE_ON_READ = {"write.delete.mode": "merge-on-read"}


def table_stats(engine, name, more=""):
    [row] = engine(f"CALL system.compute_table_stats(table => '{name}'{more})")
    assert list(row) == ["statistics_file"]
    return row["statistics_file"]


def partition_stats(engine, name, more=""):
    [row] = engine(f"CALL system.compute_partition_stats(table => '{name}'{more})")
    assert list(row) == ["partition_statistics_file"]
    return row["partition_statistics_file"]


def registered(warehouse, name, kind="statistics", snapshot=None):
    """What the metadata says of the one file of a snapshot, by default the current one."""
    snapshot = snapshot or warehouse.head(name)
    [entry] = (each for each in warehouse.metadata(name)[kind] if each["snapshot-id"] == snapshot)
    assert local(entry["statistics-path"]).stat().st_size == entry["file-size-in-bytes"]
    return entry


def distinct_counts(warehouse, name, snapshot=None):
    column = warehouse.table(name).schema().find_column_name
    blobs = registered(warehouse, name, snapshot=snapshot)["blob-metadata"]
    return {column(*blob["fields"]): int(blob["properties"]["ndv"]) for blob in blobs}


def sketches(spark, warehouse, name):
    """Read the current snapshot's sketches with Java's Puffin reader and datasketches."""
    entry, library = registered(warehouse, name), spark.jvm.org.apache.datasketches
    builder = spark.iceberg.puffin.Puffin.read(
        spark.table(name).io().newInputFile(entry["statistics-path"])
    )
    reader = builder.withFooterSize(entry["file-footer-size-in-bytes"]).build()
    blobs, found = reader.readAll(reader.fileMetadata().blobs()).iterator(), {}
    counts, column = distinct_counts(warehouse, name), warehouse.table(name).schema().find_field
    while blobs.hasNext():
        pair = blobs.next()
        blob, data = pair.first(), spark.iceberg.util.ByteBuffers.toByteArray(pair.second())
        assert blob.type() == "apache-datasketches-theta-v1"
        own = column(*blob.inputFields()).name
        found[own] = library.theta.Sketches.wrapSketch(library.memory.Memory.wrap(data))
        assert int(blob.properties()["ndv"]) == counts[own]
        assert found[own].getEstimate() == pytest.approx(counts[own], abs=1.5)
    reader.close()
    return found


def hashes(sketch):
    found, each = set(), sketch.iterator()
    while each.next():
        found.add(each.get())
    return found


# Distinct counts


def test_sketches_of_every_type_are_sparks(icefold, spark, warehouse):
    data = every_type(60).drop_columns(NOT_IN_SPARK)
    # Spark's vectorized reader lacks the encoding that pyarrow gives booleans.
    ours = warehouse.create(data, 2, {"read.parquet.vectorization.enabled": "false"})
    theirs = warehouse.fork(ours)

    file = table_stats(icefold.sql, ours)
    table_stats(spark.rows, theirs)

    entries = [registered(warehouse, name) for name in (ours, theirs)]
    assert entries[0]["statistics-path"] == file
    got, wanted = (sketches(spark, warehouse, name) for name in (ours, theirs))
    assert got.keys() == wanted.keys() == {"id", *PRIMITIVES} - {*NOT_IN_SPARK}
    # Spark hashes a UUID's text, whereas the specification says its 16 bytes.
    wanted["c_uuid"] = spark.jvm.org.apache.datasketches.theta.UpdateSketch.builder().build()
    for value in PRIMITIVES["c_uuid"][1]:
        wanted["c_uuid"].update(value)
    assert [column for column in got if hashes(got[column]) != hashes(wanted[column])] == []
    # No sketch takes an empty value, which Spark therefore does not count.
    counts = distinct_counts(warehouse, theirs)
    counts |= {column: counts[column] + 1 for column in ("c_string", "c_binary")}
    assert distinct_counts(warehouse, ours) == counts
    blobs = [[blob | {"properties": None} for blob in each["blob-metadata"]] for each in entries]
    assert blobs[0] == blobs[1]


def test_chosen_columns_of_an_earlier_snapshot(icefold, warehouse):
    name = warehouse.create(every_type(60), files=2)
    first = warehouse.metadata(name)["snapshots"][0]["snapshot-id"]
    table_stats(icefold.sql, name, f", snapshot_id => {first}, columns => array('id', 'c_time')")
    times = {row["c_time"] for row in warehouse.rows(name, snapshot_id=first)} - {None}
    assert distinct_counts(warehouse, name, first) == {"id": 30, "c_time": len(times)}
    assert len(warehouse.metadata(name)["statistics"]) == 1


@pytest.mark.parametrize(
    ("clause", "columns"),
    [
        ("", ["id", "k", "part"]),
        ("COMPUTE STATISTICS", ["id", "k", "part"]),
        ("COMPUTE STATISTICS FOR ALL COLUMNS", ["id", "k", "part"]),
        ("COMPUTE STATISTICS FOR COLUMNS k, part", ["k", "part"]),
        ("COMPUTE STATISTICS NOSCAN", []),
    ],
)
def test_analyze_table(clause, columns, icefold, warehouse):
    name = warehouse.new_name()
    [result] = icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) AS"
        " SELECT value AS id, value % 5 AS k, value % 2 AS part FROM range(20);"
        f"ANALYZE TABLE {name} {clause}"
    )
    assert list(result) == ["statistics_file", "partition_statistics_file"]
    partitions = registered(warehouse, name, "partition-statistics")["statistics-path"]
    assert result["partition_statistics_file"] == partitions
    assert [row["data_record_count"] for row in partition_rows(partitions)] == [10, 10]
    if columns:
        assert result["statistics_file"] == registered(warehouse, name)["statistics-path"]
        truth = {"id": 20, "k": 5, "part": 2}
        assert distinct_counts(warehouse, name) == {column: truth[column] for column in columns}
    else:
        assert result["statistics_file"] is None
        assert not warehouse.metadata(name).get("statistics")


def planners_counts(spark, name):
    spark.run("SET spark.sql.cbo.enabled = true")
    try:
        plan = spark.session.table(name)._jdf.queryExecution().optimizedPlan()
        columns, found = plan.stats().attributeStats().iterator(), {}
    finally:
        spark.run("RESET spark.sql.cbo.enabled")
    while columns.hasNext():
        pair = columns.next()
        if (count := pair._2().distinctCount()).isDefined():
            found[pair._1().name()] = int(str(count.get()))
    return found


def test_sparks_planner_sees_our_counts(icefold, spark, warehouse):
    id = pa.arange(0, 100_000)
    data = pa.table(
        {"id": id, "few": pc.divide(id, 1000), "text": pc.divide(id, 4).cast(pa.string())}
    )
    name = warehouse.create(data, 4, MERGE_ON_READ)
    icefold.sql(f"DELETE FROM {name} WHERE id >= 60000")
    assert planners_counts(spark, name) == {}

    table_stats(icefold.sql, name)

    seen = planners_counts(spark, name)
    assert seen == pytest.approx({"id": 60_000, "few": 60, "text": 15_000}, rel=0.05)
    assert sketches(spark, warehouse, name)["id"].isEstimationMode()
    assert icefold.optimize(name, "ZORDER BY few, text")["snapshot_id"] == warehouse.head(name)
    assert planners_counts(spark, name) == seen


# Partitions


@pytest.fixture(scope="module")
def evolved(spark, warehouse):
    """By version, a table of three specs with a null partition and deletes of both kinds."""
    made = {}

    def table(version):
        if version not in made:
            t = made[version] = History(spark, warehouse, warehouse.new_name(), version)
            t.create(PLAIN)
            t.insert(0, 10)
            t.alter("ADD PARTITION FIELD part")
            t.insert(10, 30, "id, id % 10, elt(id % 3 + 1, 'p0', 'p1', NULL), 'note'")
            t.delete_by_position([1, 12, 13])
            t.delete_by_equality(["id"], [{"id": 15, "part": "p0"}], [15])
            t.alter("ADD PARTITION FIELD bucket(2, id)")
            t.insert(30, 40)
        return made[version]

    return table


def partition_rows(file, times=True):
    """Spark keeps a row of zeros for a partition that has just lost its files."""
    rows = [row for row in pq.read_table(local(file)).to_pylist() if row["data_file_count"]]
    blank = {} if times else {"last_updated_at": None, "last_updated_snapshot_id": None}
    # Spark leaves the total null, which the specification allows.
    return [row | blank | {"total_record_count": None} for row in rows]


def from_scratch(spark, warehouse, name):
    """Have Spark compute partition statistics without any to start from."""
    fork = warehouse.fork(name)
    warehouse.edit_metadata(fork, lambda metadata: metadata.pop("partition-statistics", None))
    return partition_stats(spark.rows, fork)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_partition_statistics_are_sparks(version, evolved, icefold, spark, warehouse):
    name = warehouse.fork(evolved(version).name)

    ours, theirs = partition_stats(icefold.sql, name), from_scratch(spark, warehouse, name)

    assert registered(warehouse, name, "partition-statistics")["statistics-path"] == ours
    assert partition_rows(ours) == partition_rows(theirs)
    assert sum(row["data_record_count"] for row in partition_rows(ours)) == 40
    got, wanted = (
        [(field.name, field.nullable, field.metadata) for field in pq.read_schema(local(file))]
        for file in (ours, theirs)
    )
    assert got == wanted


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_spark_goes_on_from_our_partition_statistics(version, evolved, icefold, spark, warehouse):
    name = warehouse.fork(evolved(version).name)
    partition_stats(icefold.sql, name)
    manifests = warehouse.table(name).current_snapshot().manifests(warehouse.table(name).io)
    spark.run(f"INSERT INTO {name} VALUES (40, 0, 'p0', 'old'), (41, 0, 'p9', 'new')")
    expected = partition_rows(from_scratch(spark, warehouse, name))

    # If it cannot read our file, Spark starts from scratch in silence. That needs this manifest.
    manifest = local(manifests[0].manifest_path)
    hidden = manifest.rename(manifest.with_suffix(".hidden"))
    try:
        file = partition_stats(spark.rows, name)
    finally:
        hidden.rename(manifest)

    assert partition_rows(file) == expected
    assert sum(row["data_record_count"] for row in expected) == 42


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_deleted_rows_do_not_count(version, evolved, icefold, warehouse):
    t = evolved(version)
    name = warehouse.fork(t.name)
    table_stats(icefold.sql, name)
    assert distinct_counts(warehouse, name)["id"] == len(t.ids) == 36


# Maintenance


@pytest.mark.parametrize(
    "sql",
    [
        "OPTIMIZE {} FULL",
        "CALL system.rewrite_manifests('{}', spec_id => 1)",
        "CALL system.rewrite_position_delete_files('{}', map('rewrite-all', 'true'))",
        "CALL system.convert_equality_deletes('{}')",
    ],
    ids=["optimize", "manifests", "position_deletes", "equality_deletes"],
)
def test_maintenance_keeps_statistics_current(sql, evolved, icefold, spark, warehouse):
    name, bare = (warehouse.fork(evolved("v2").name) for _ in range(2))
    icefold.sql(f"ANALYZE TABLE {name}")
    parent, counts = warehouse.head(name), distinct_counts(warehouse, name)

    icefold.sql(f"{sql.format(name)}; {sql.format(bare)}")

    assert warehouse.table(name).current_snapshot().parent_snapshot_id == parent
    assert distinct_counts(warehouse, name) == counts == planners_counts(spark, name)
    ours = registered(warehouse, name, "partition-statistics")["statistics-path"]
    theirs = from_scratch(spark, warehouse, name)
    assert partition_rows(ours, times=False) == partition_rows(theirs, times=False)
    assert warehouse.head(bare) != parent
    assert not any(map(warehouse.metadata(bare).get, ["statistics", "partition-statistics"]))


@pytest.mark.parametrize(
    ("computes", "expires"), [("icefold", "spark"), ("icefold", "icefold"), ("spark", "icefold")]
)
def test_carried_statistics_outlive_their_snapshot(computes, expires, icefold, spark, warehouse):
    engines, name = {"icefold": icefold.sql, "spark": spark.rows}, warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) AS"
        " SELECT value AS id, value % 2 AS part FROM range(20)"
    )
    table_stats(engines[computes], name)
    outdated = local(partition_stats(engines[computes], name))
    icefold.optimize(name, "FULL")

    engines[expires](f"CALL system.expire_snapshots('{name}', {FUTURE})")
    age(*warehouse.stored(name))
    icefold.sql(f"CALL system.remove_orphan_files('{name}')")

    metadata = warehouse.metadata(name)
    assert len(metadata["snapshots"]) == len(metadata["statistics"]) == 1
    found = sketches(spark, warehouse, name)
    assert {column: sketch.getEstimate() for column, sketch in found.items()} == {
        "id": 20,
        "part": 2,
    }
    partitions = registered(warehouse, name, "partition-statistics")["statistics-path"]
    assert [row["data_record_count"] for row in partition_rows(partitions)] == [10, 10]
    assert not outdated.exists()


def test_statistics_are_not_carried_past_a_change_of_rows(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) AS SELECT 1 AS id, 1 AS part;"
        f"ANALYZE TABLE {name}; INSERT INTO {name} VALUES (2, 1); OPTIMIZE {name} FULL"
    )
    metadata = warehouse.metadata(name)
    first, _, _ = (each["snapshot-id"] for each in metadata["snapshots"])
    assert [each["snapshot-id"] for each in metadata["statistics"]] == [first]
