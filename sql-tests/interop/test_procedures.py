"""Each procedure, called with the same words in Spark and in Icefold on the same table."""

from datetime import UTC, datetime, timedelta

import pytest

from harness import age, local, stray
from rows import assert_same_rows
from spark_tables import PLAIN, UPGRADED, History
from twins import LINEAGE, Twins

ROWS = "SELECT * FROM {t}"
FILES = "SELECT content, spec_id, partition, record_count, sort_order_id FROM {t}.files"
LIVE_ENTRIES = (
    "SELECT status, snapshot_id, sequence_number, file_sequence_number, data_file.content,"
    " data_file.partition, data_file.record_count FROM {t}.entries WHERE status < 2"
)
ALL_FILES = "map('rewrite-all', 'true')"
FUTURE = "TIMESTAMP '2200-01-01 00:00:00'"
YESTERDAY = f"TIMESTAMP '{datetime.now(UTC) - timedelta(hours=30):%Y-%m-%d %H:%M:%S}'"


def call(procedure, arguments=""):
    return f"CALL system.{procedure}(table => '{{t}}'{', ' if arguments else ''}{arguments})"


def assert_same_result(ours, theirs, apart_from=()):
    assert [list(row) for row in ours.result] == [list(row) for row in theirs.result]
    blank = dict.fromkeys(apart_from)
    assert_same_rows((row | blank for row in ours.result), (row | blank for row in theirs.result))


@pytest.fixture(scope="module")
def new(spark, warehouse):
    def table(version="v2", by="part", properties=()):
        t = History(spark, warehouse, warehouse.new_name("twin"), version)
        t.create(PLAIN, by, dict(properties))
        return t

    return table


@pytest.fixture(scope="module")
def small_files(new, icefold):
    """Five files in either partition, after two in a spec without partitions."""
    t = new(by="")
    t.insert(0, 10)
    t.insert(10, 20)
    t.alter("ADD PARTITION FIELD part")
    for start in range(20, 70, 10):
        t.insert(start, start + 10)
    t.alter("CREATE BRANCH staging", "WRITE ORDERED BY k DESC", "WRITE UNORDERED")
    return Twins(t, icefold)


@pytest.fixture(scope="module")
def with_deletes(new, icefold):
    """By version, a table with two position delete files in either partition, or their vectors."""
    made = {}

    def twins(version):
        if version not in made:
            t = new(version, properties={"write.delete.granularity": "partition"})
            t.insert(0, 20)
            t.insert(20, 40)
            t.delete_by_position([0, 1, 22, 23])
            t.delete_by_position([2, 4, 6, 3, 24])
            t.upgrade()
            made[version] = Twins(t, icefold)
        return made[version]

    return twins


@pytest.fixture(scope="module")
def branched(new, icefold, spark):
    """0 - 1 (tag audited) - 2 - 3 (overwrite) - 4 - 8 (main), and 1 - 5 - 6 (branch side).

    Snapshot 7 was staged and never published. Snapshot 0 has a schema and a spec of its own.
    """
    t = new(by="", properties={"write.wap.enabled": "true"})
    t.insert(0, 10)
    t.alter("ADD PARTITION FIELD part", "ALTER COLUMN k TYPE bigint")
    spark.run(f"INSERT OVERWRITE {t.name} VALUES (10, 0, 'p0', 'a'), (11, 1, 'p1', 'b')")
    t.alter("CREATE TAG audited", "CREATE BRANCH side", "CREATE BRANCH behind")
    t.insert(20, 30)
    spark.run(f"INSERT OVERWRITE {t.name} VALUES (30, 0, 'p0', 'c'), (31, 1, 'p1', 'd')")
    t.insert(40, 50)
    for id in (50, 60):
        spark.run(f"INSERT INTO {t.name}.branch_side VALUES ({id}, 0, 'p0', 'side')")
    spark.run("SET spark.wap.id = staged")
    t.insert(70, 80)
    spark.run("RESET spark.wap.id")
    t.insert(80, 90)
    return Twins(t, icefold)


def time_of(twins, snapshot, offset_ms=0):
    millis = twins.metadata["snapshots"][snapshot]["timestamp-ms"] + offset_ms
    return f"TIMESTAMP '{datetime.fromtimestamp(millis / 1000, UTC):%Y-%m-%d %H:%M:%S.%f}'"


# Rewrites


@pytest.mark.parametrize(
    ("arguments", "rewritten"),
    [
        ("", 10),
        ("options => map('min-input-files', '6')", 0),
        ("options => map('min-input-files', '2'), where => 'id < 40'", 6),
        ("""where => 'part = "p1"', strategy => 'sort', sort_order => 'k DESC NULLS LAST'""", 5),
        (f"strategy => 'sort', sort_order => 'zorder(k, id)', options => {ALL_FILES}", 12),
        ("options => map('partial-progress.enabled', 'true', 'output-spec-id', '1')", 10),
        ("branch => 'staging'", 10),
    ],
)
def test_rewrite_data_files(arguments, rewritten, small_files):
    staged = "SELECT * FROM {t} VERSION AS OF 'staging'"
    ours, theirs = small_files.agree(call("rewrite_data_files", arguments), ROWS, FILES, staged)
    assert_same_result(ours, theirs)
    assert ours.result[0]["rewritten_data_files_count"] == rewritten


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_rewrite_data_files_applies_deletes(version, with_deletes, warehouse):
    twins = with_deletes(version)
    rows = f"SELECT *, {LINEAGE} FROM {{t}}" if version == "v3" else ROWS
    sql = call("rewrite_data_files", "options => map('delete-file-threshold', '1')")
    deletes = twins.metadata["snapshots"][-1]["summary"]["total-delete-files"]

    ours, theirs = twins.agree(sql, rows, f"{FILES} WHERE content = 0")

    # Spark leaves position delete files behind that reach no data any more.
    assert_same_result(ours, theirs, ["removed_delete_files_count"] if version == "v2" else [])
    assert ours.result[0]["removed_delete_files_count"] == int(deletes)
    assert warehouse.delete_files(twins.name) == []


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("", [5, 1]),
        ("spec_id => 0", [0, 0]),
        ("use_caching => false, sort_by => array('part')", [5, 1]),
    ],
)
def test_rewrite_manifests(arguments, counts, small_files):
    ours, theirs = small_files.agree(call("rewrite_manifests", arguments), ROWS, LIVE_ENTRIES)
    assert_same_result(ours, theirs)
    assert list(ours.result[0].values()) == counts


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_rewrite_manifests_of_deletes_and_then_has_nothing_to_do(version, with_deletes, spark):
    twins = with_deletes(version)
    twins.restore()
    rows = twins.spell(f"SELECT *, {LINEAGE} FROM {{t}}" if version == "v3" else ROWS)
    before = spark.rows(rows)
    twice = f"{call('rewrite_manifests')}; {call('rewrite_manifests')}"
    manifests = (
        "SELECT content, existing_data_files_count, existing_delete_files_count,"
        " partition_summaries FROM {t}.manifests"
    )
    ours, theirs = twins.agree(twice, LIVE_ENTRIES, manifests)
    assert_same_result(ours, theirs)
    assert len(ours.summaries) == 1
    # Spark is no judge of this: its own rewrite gives every row a new id.
    assert_same_rows(spark.rows(rows), before)


@pytest.mark.parametrize(
    ("version", "arguments", "rewritten"),
    [
        ("v2", "", 0),
        ("v2", f"options => {ALL_FILES}", 4),
        ("v2", """options => map('min-input-files', '2'), where => 'part = "p0"'""", 2),
        (UPGRADED, f"options => {ALL_FILES}", 4),
        ("v3", f"options => {ALL_FILES}", 0),
    ],
)
def test_rewrite_position_delete_files(version, arguments, rewritten, with_deletes, icefold):
    twins = with_deletes(version)
    deletes = (
        "SELECT sequence_number, data_file.file_format, data_file.partition,"
        " data_file.record_count FROM {t}.entries WHERE status < 2 AND data_file.content = 1"
    )
    ours, theirs = twins.agree(call("rewrite_position_delete_files", arguments), ROWS, deletes)
    assert_same_result(ours, theirs, apart_from=["added_bytes_count"])
    assert ours.result[0]["rewritten_delete_files_count"] == rewritten
    assert_same_rows(icefold.select(twins.spell(ROWS)), theirs.seen[0], "Icefold")


# Moving refs


@pytest.mark.parametrize(
    ("sql", "target"),
    [
        ("CALL system.rollback_to_snapshot('{t}', {s[2]})", 2),
        ("CALL `default`.system.rollback_to_snapshot(snapshot_id => {s[0]}, table => '{t}')", 0),
        (call("rollback_to_snapshot", "snapshot_id => {s[8]}"), 8),
        (call("set_current_snapshot", "snapshot_id => {s[7]}"), 7),
        (call("set_current_snapshot", "ref => 'side'"), 6),
        (call("set_current_snapshot", "ref => 'audited'"), 1),
        ("CALL system.fast_forward('{t}', 'behind', 'side')", 6),
        (call("fast_forward", "branch => 'fresh', to => 'main'"), 8),
        (
            "CALL system.rollback_to_snapshot('{t}', {s[1]});"
            "CALL system.fast_forward('{t}', 'main', 'side')",
            6,
        ),
    ],
)
def test_refs_move(sql, target, branched):
    ours, theirs = branched.agree(sql, ROWS)
    assert_same_result(ours, theirs)
    assert list(ours.result[0].values())[-1] == branched.snapshots[target]


@pytest.mark.parametrize(("snapshot", "offset_ms", "target"), [(3, 0, 2), (3, 1, 3), (7, 1, 4)])
def test_rollback_to_timestamp(snapshot, offset_ms, target, branched):
    time = time_of(branched, snapshot, offset_ms)
    ours, theirs = branched.agree(call("rollback_to_timestamp", f"timestamp => {time}"), ROWS)
    assert_same_result(ours, theirs)
    assert ours.result[0]["current_snapshot_id"] == branched.snapshots[target]


@pytest.mark.parametrize(
    ("procedure", "arguments", "ours", "theirs"),
    [
        ("rollback_to_snapshot", "snapshot_id => {s[6]}", "ancestor", "not an ancestor"),
        ("rollback_to_snapshot", "snapshot_id => 42", "42", "unknown snapshot id"),
        ("rollback_to_timestamp", "timestamp => TIMESTAMP '2001-01-01'", "2001", "no valid snap"),
        ("set_current_snapshot", "snapshot_id => {s[0]}, ref => 'side'", "not both", "not both"),
        ("fast_forward", "branch => 'main', to => 'side'", "ancestor", "not an ancestor"),
        ("fast_forward", "branch => 'audited', to => 'main'", "tag", "is a tag"),
        ("expire_snapshots", "snapshot_ids => array({s[1]})", "points to it", "Still referenced"),
        ("expire_snapshots", "retain_last => 0", "retain", "at least 1"),
        ("remove_orphan_files", f"older_than => {FUTURE}", "24 hours", "24 hours"),
        ("rewrite_data_files", "strategy => 'sort'", "order", "without a valid sort order"),
        ("rewrite_data_files", "options => map('nonsense', '1')", "nonsense", "nonsense"),
        ("rewrite_manifests", "spec_id => 9", "9", "Invalid spec id"),
    ],
)
def test_both_refuse(procedure, arguments, ours, theirs, branched):
    branched.assert_both_refuse(call(procedure, arguments), ours, theirs)


def test_register_table(with_deletes, icefold, spark, warehouse):
    twins = with_deletes("v2")
    twins.restore()
    file, name = warehouse.metadata_location(twins.name), warehouse.new_name("registered")
    sql = f"CALL system.register_table(table => '{name}', metadata_file => '{file}')"
    outcomes = []
    for engine in (spark.rows, icefold.sql):
        outcomes.append((repr(engine(sql)), warehouse.metadata_location(name)))
        assert {row["id"] for row in spark.rows(f"SELECT id FROM {name}")} == twins.table.ids
        assert "already" in icefold.error(sql)
        warehouse.catalog.drop_table(name)
    assert outcomes[1] == outcomes[0]


# Clean-up


def assert_kept_snapshots_read(twins, icefold, warehouse):
    kept = [each["snapshot-id"] for each in warehouse.metadata(twins.name)["snapshots"]]
    scans = (f"SELECT id FROM {twins.name} VERSION AS OF {id}" for id in kept)
    assert icefold.sql(" UNION ALL ".join(scans))


@pytest.mark.parametrize(
    ("before", "arguments", "kept"),
    [
        ("", "", range(9)),
        ("", f"older_than => {FUTURE}", [1, 6, 8]),
        (
            "",
            f"older_than => {FUTURE}, retain_last => 3, stream_results => true",
            [0, 1, 3, 4, 5, 6, 8],
        ),
        ("", "older_than => TIME_OF_4, max_concurrent_deletes => 2", [1, 4, 5, 6, 7, 8]),
        ("", "snapshot_ids => array({s[2]}, {s[7]})", [0, 1, 3, 4, 5, 6, 8]),
        ("", f"older_than => {FUTURE}, clean_expired_metadata => true", [1, 6, 8]),
        (
            "REPLACE BRANCH side AS OF VERSION {s[6]} WITH SNAPSHOT RETENTION 2 SNAPSHOTS",
            f"older_than => {FUTURE}, retain_last => 1",
            [1, 5, 6, 8],
        ),
        (
            "SET TBLPROPERTIES ('history.expire.max-ref-age-ms' = '1',"
            " 'history.expire.max-snapshot-age-ms' = '1',"
            " 'history.expire.min-snapshots-to-keep' = '2')",
            "",
            [4, 8],
        ),
    ],
)
def test_expire_snapshots(before, arguments, kept, branched, icefold, warehouse):
    sql = call("expire_snapshots", arguments.replace("TIME_OF_4", time_of(branched, 4)))
    ours, theirs = branched.agree(f"ALTER TABLE {{t}} {before}; {sql}" if before else sql, ROWS)
    assert_same_result(ours, theirs)
    left = [each["snapshot-id"] for each in ours.history["snapshots"]]
    assert left == [branched.snapshots[number] for number in kept]
    assert_kept_snapshots_read(branched, icefold, warehouse)


def test_expiry_frees_delete_files_and_statistics(new, icefold, spark):
    t = new()
    t.insert(0, 10)
    t.delete_by_position([0])
    t.delete_by_equality(["id"], [{"id": 2, "part": "p0"}], [2])
    spark.run(f"CALL system.compute_partition_stats('{t.name}')")
    spark.run(f"CALL system.compute_table_stats(table => '{t.name}', columns => array('k'))")
    spark.run(f"DELETE FROM {t.name}")
    t.insert(10, 20)
    t.insert(20, 30)

    ours, theirs = Twins(t, icefold).agree(
        call("expire_snapshots", f"older_than => {FUTURE}"), ROWS
    )

    assert_same_result(ours, theirs)
    assert list(ours.result[0].values())[:3] == [2, 1, 1]
    assert ours.result[0]["deleted_statistics_files_count"] == 2


def test_a_puffin_file_stays_while_one_of_its_vectors_is_live(new, icefold, spark, warehouse):
    t = new("v3", by="")
    t.insert(0, 10)
    t.insert(10, 20)
    # Each of Spark's tasks writes one Puffin file.
    tasks = spark.session.conf.get("spark.sql.shuffle.partitions")
    spark.run("SET spark.sql.shuffle.partitions = 1")
    t.delete_by_position([1, 11])
    spark.run(f"SET spark.sql.shuffle.partitions = {tasks}")
    first, second = warehouse.delete_files(t.name)
    assert first.file_path == second.file_path
    expire = call("expire_snapshots", f"older_than => {FUTURE}")
    icefold.optimize(t.name, "FULL WHERE id < 10")

    ours, theirs = Twins(t, icefold).agree(expire, ROWS)

    assert_same_result(ours, theirs)
    assert ours.result[0]["deleted_data_files_count"] == 1
    assert {row["id"] for row in ours.seen[0]} == t.ids
    assert local(first.file_path).exists()

    icefold.optimize(t.name, "FULL")
    [result] = icefold.sql(expire.format(t=t.name))
    assert result["deleted_position_delete_files_count"] == 1
    assert not local(first.file_path).exists()


@pytest.fixture(scope="module")
def littered(new, icefold, spark, warehouse):
    t = new("v3", properties={"write.metadata.previous-versions-max": 2})
    t.insert(0, 10)
    t.delete_by_position([1])
    spark.run(f"INSERT OVERWRITE {t.name} VALUES (10, 0, 'p0', 'a')")
    spark.run(f"CALL system.compute_partition_stats('{t.name}')")
    age(*warehouse.stored(t.name))
    folder = warehouse.location(t.name)
    for old in ("data/part=p0/a.parquet", "metadata/b.avro", "c d%20.txt", "data/_SUCCESS"):
        stray(folder / old)
    for spared in ("_temporary/0/e.parquet", "data/.f", "metadata/version-hint.text"):
        stray(folder / spared)
    stray(folder / "data/two-days.parquet", days=2)
    stray(folder / "data/fresh.parquet", days=0)
    return Twins(t, icefold)


@pytest.mark.parametrize(
    ("arguments", "orphans"),
    [
        ("", 5),
        ("dry_run => true", 5),
        pytest.param(f"older_than => {YESTERDAY}, max_concurrent_deletes => 2", 6, id="yesterday"),
        ("location => 'file://{folder}/data'", 1),
    ],
)
def test_remove_orphan_files(arguments, orphans, littered):
    ours, theirs = littered.agree(call("remove_orphan_files", arguments), ROWS)
    # Hadoop spells file:///a as file:/a.
    got, wanted = (
        sorted(local(row["orphan_file_location"]) for row in each.result) for each in (ours, theirs)
    )
    assert got == wanted
    assert len(got) == orphans
