"""ALTER TABLE, INSERT OVERWRITE and DELETE: as in Spark, and fit for others to read and write."""

import pytest

from harness import local
from rows import assert_same_rows
from spark_tables import PLAIN, UPGRADED, V1_TO_V3, History
from twins import LINEAGE, Twins

ROWS = "SELECT * FROM {t}"
TOTALS = ("total-records", "total-data-files", "total-delete-files", "total-position-deletes")


@pytest.fixture(scope="module")
def twins_of(spark, warehouse, icefold):
    """Make each table once."""
    made = {}

    def twins(make, *arguments):
        if (make, *arguments) not in made:
            t = History(spark, warehouse, warehouse.new_name(make.__name__), arguments[0])
            make(t, *arguments[1:])
            made[make, *arguments] = Twins(t, icefold)
        return made[make, *arguments]

    return twins


@pytest.fixture
def assert_all_read(icefold, spark, warehouse):
    def check(name):
        """Return the rows, on which the three engines must agree."""
        rows = spark.rows(f"SELECT * FROM {name}")
        assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows, "Icefold")
        assert_same_rows(warehouse.rows(name), rows, "PyIceberg")
        return rows

    return check


def ids(rows):
    return sorted(row["id"] for row in rows)


def alter(*changes):
    return ";".join(f"ALTER TABLE {{t}} {change}" for change in changes)


# ALTER TABLE


def nested(t):
    t.create(
        "id int NOT NULL, k int, f float, d decimal(9, 2), ts timestamp, word string,"
        " s struct<x: int, y: string>, l array<struct<x: int, y: int>>,"
        " m map<string, struct<x: int>>",
        "truncate(100, id)",
        {"owner.team": "a", "write.delete.mode": "copy-on-write"},
    )
    values = (
        "id, id % 3, id / 2, id / 4, TIMESTAMP '2024-02-28 23:00:00' + make_dt_interval(0, id % 2),"
        " concat('w', id % 2, 'x'), (id, 'y'), array((id, -id)), map('a', named_struct('x', id))"
    )
    t.insert(0, 4, values)
    t.insert(4, 8, values)


COLUMNS = {
    "add": (
        "ADD COLUMN a string COMMENT 'first' FIRST",
        "ADD COLUMNS (b struct<p: int, q: array<date>> AFTER k, c map<string, decimal(20, 3)>)",
        "ADD COLUMNS s.z timestamp_ntz AFTER x, l.element.z bigint, m.value.z boolean",
    ),
    "rename": (
        "RENAME COLUMN word TO `ship to`",
        "RENAME COLUMN id TO ident",
        "RENAME COLUMN ident TO id",
        "RENAME COLUMN s.x TO renamed",
        "RENAME COLUMN l.element.y TO renamed",
        "RENAME COLUMN m.value.x TO renamed",
    ),
    "drop": (
        "DROP COLUMN word",
        "DROP COLUMNS (s.y, l.element.x)",
        "DROP COLUMN IF EXISTS missing",
        "ADD COLUMN word string",
    ),
    "change": (
        "ALTER COLUMN id TYPE bigint",
        "ALTER COLUMN f TYPE double",
        "ALTER COLUMN d TYPE decimal(30, 2)",
        "ALTER COLUMN m.value.x TYPE bigint",
        "ALTER COLUMN k COMMENT 'a key'",
        "ALTER COLUMN word FIRST",
        "ALTER COLUMN s.x AFTER y",
        "SET IDENTIFIER FIELDS id",
        "DROP IDENTIFIER FIELDS id",
        "ALTER COLUMN id DROP NOT NULL",
    ),
}
PARTITIONING = {
    "add": (
        "ADD PARTITION FIELD k",
        "ADD PARTITION FIELD bucket(2, word)",
        "ADD PARTITION FIELD truncate(2, word) AS prefix",
        "ADD PARTITION FIELD s.y",
    ),
    "drop": (
        "ADD PARTITION FIELD month(ts)",
        "DROP PARTITION FIELD truncate(100, id)",
        "DROP PARTITION FIELD ts_month",
        "ADD PARTITION FIELD months(ts)",
    ),
    "replace": (
        "ADD PARTITION FIELD year(ts)",
        "REPLACE PARTITION FIELD ts_year WITH day(ts) AS landed",
    ),
    "day beside hour": ("ADD PARTITION FIELD day(ts)", "ADD PARTITION FIELD hour(ts)"),
}
OTHERS = {
    "order": ("WRITE ORDERED BY k DESC, word NULLS LAST, bucket(4, id)",),
    "local order": ("WRITE ORDERED BY k", "WRITE LOCALLY ORDERED BY (s.x DESC NULLS FIRST)"),
    "distribution": ("WRITE DISTRIBUTED BY PARTITION LOCALLY ORDERED BY k",),
    "no order": ("WRITE ORDERED BY k", "WRITE UNORDERED"),
    "properties": (
        "SET TBLPROPERTIES ('a' = 'b', 'write.parquet.compression-codec' = 'snappy')",
        "UNSET TBLPROPERTIES ('owner.team')",
        "UNSET TBLPROPERTIES IF EXISTS ('missing')",
    ),
}
UPGRADES = [("v1", 2), ("v1", 3), ("v2", 3)]
ALTERATIONS = {
    **{f"columns: {name}": ("v2", changes) for name, changes in COLUMNS.items()},
    **{
        f"{version} partitions: {name}": (version, changes)
        for version in ("v1", "v2")
        for name, changes in PARTITIONING.items()
    },
    **{name: ("v2", changes) for name, changes in OTHERS.items()},
    **{
        f"{old} to v{new}": (old, (f"SET TBLPROPERTIES ('format-version' = '{new}')",))
        for old, new in UPGRADES
    },
}


@pytest.mark.parametrize(("version", "changes"), ALTERATIONS.values(), ids=ALTERATIONS)
def test_alter(version, changes, twins_of, icefold, spark, warehouse, assert_all_read):
    twins = twins_of(nested, version)
    twins.agree(alter(*changes))

    name = twins.name
    icefold.sql(f"INSERT INTO {name} SELECT * FROM {name} WHERE id < 2")
    spark.run(f"INSERT INTO {name} SELECT * FROM {name} WHERE id = 7")
    spark.run(f"DELETE FROM {name} WHERE id = 0")
    assert ids(assert_all_read(name)) == [1, 1, 2, 3, 4, 5, 6, 7, 7]
    if warehouse.metadata(name)["format-version"] == 3:
        row_ids = {row["_row_id"] for row in spark.rows(f"SELECT _row_id FROM {name}")}
        assert len(row_ids - {None}) == 9


@pytest.mark.parametrize(
    "changes",
    [
        ("CREATE TAG a", "CREATE TAG `b-1` AS OF VERSION {s[0]} RETAIN 36 HOURS"),
        ("CREATE TAG a RETAIN 2 DAYS", "REPLACE TAG a AS OF VERSION {s[0]}"),
        ("CREATE TAG a", "CREATE TAG IF NOT EXISTS a AS OF VERSION {s[0]}"),
        ("CREATE BRANCH a RETAIN 7 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 90 MINUTES",),
        (
            "CREATE OR REPLACE BRANCH a WITH SNAPSHOT RETENTION 2 DAYS",
            "CREATE OR REPLACE BRANCH a AS OF VERSION {s[0]} WITH SNAPSHOT RETENTION 2 SNAPSHOTS",
        ),
        ("REPLACE BRANCH main AS OF VERSION {s[0]}",),
        (
            "CREATE BRANCH a",
            "CREATE TAG b",
            "CREATE TAG c",
            "DROP BRANCH a",
            "DROP TAG b",
            "DROP TAG IF EXISTS b",
        ),
    ],
)
def test_branches_and_tags(changes, twins_of, warehouse):
    twins = twins_of(nested, "v2")
    ours, _ = twins.agree(alter(*changes), "SELECT * FROM {t}.refs")
    assert ours.history["refs"] != twins.metadata["refs"]
    assert set(warehouse.table(twins.name).refs()) == set(ours.history["refs"])


@pytest.mark.parametrize(
    ("change", "ours", "theirs"),
    [
        ("ADD COLUMN K int", "already", "already exists"),
        ("ADD COLUMN n int NOT NULL", "NOT NULL", "required column"),
        ("ALTER COLUMN k TYPE string", "string", "Cannot change column type"),
        ("ALTER COLUMN d TYPE decimal(12, 4)", "decimal", "decimal"),
        ("DROP COLUMN id", "partition", "source column"),
        ("RENAME COLUMN k TO word", "already", "already exists"),
        ("ADD PARTITION FIELD truncate(100, id)", "already", "duplicate"),
        ("ADD PARTITION FIELD day(word)", "word", "Cannot bind"),
        ("DROP PARTITION FIELD k", "partition field", "Cannot find partition field"),
        ("SET TBLPROPERTIES ('format-version' = '1')", "cannot go back", "downgrade"),
        ("CREATE TAG a AS OF VERSION 42", "42", "unknown snapshot"),
        ("DROP BRANCH main", "main", "main"),
    ],
)
def test_both_refuse(change, ours, theirs, twins_of):
    twins_of(nested, "v2").assert_both_refuse(alter(change), ours, theirs)


# INSERT OVERWRITE and DELETE


def two_appends(t, mode):
    """Ids 0 to 19 in four files, of which the first has lost id 2."""
    t.create(PLAIN, "part", {"write.delete.mode": mode})
    t.insert(0, 10)
    t.insert(10, 20)
    t.delete_by_position([2])
    t.upgrade()


MODE = "SET spark.sql.sources.partitionOverwriteMode"
NEW_ROW = "VALUES (100, 1, 'p0', 'new')"
ODD = list(range(1, 20, 2))


@pytest.mark.parametrize(
    ("version", "mode", "rest", "left"),
    [
        ("v1", "static", NEW_ROW, [100]),
        ("v1", "dynamic", NEW_ROW, [*ODD, 100]),
        ("v2", "static", "SELECT * FROM {t} WHERE id > 17", [18, 19]),
        ("v2", "static", "SELECT * FROM {t} WHERE id < 0", []),
        ("v2", "dynamic", "SELECT * FROM {t} WHERE id < 0", [0, 1, *range(3, 20)]),
        ("v2", "dynamic", f"{NEW_ROW}, (101, 1, NULL, 'new')", [*ODD, 100, 101]),
        ("v2", "static", "PARTITION (part = 'p0') VALUES (100, 1, 'new')", [*ODD, 100]),
        ("v2", "static", f"PARTITION (part) {NEW_ROW}", [100]),
        ("v3", "static", "PARTITION (part = 'p0') SELECT id, k, note FROM {t} WHERE id < 0", ODD),
        ("v3", "dynamic", f"PARTITION (part) {NEW_ROW}", [*ODD, 100]),
    ],
)
def test_insert_overwrite(version, mode, rest, left, twins_of, spark, assert_all_read, request):
    request.addfinalizer(lambda: spark.run(f"{MODE}=static"))
    twins = twins_of(two_appends, version, "copy-on-write" if version == "v1" else "merge-on-read")

    ours, theirs = twins.agree(f"{MODE}={mode}; INSERT OVERWRITE {{t}} {rest}", ROWS)

    assert ids(ours.seen[0]) == left
    for key in ("total-records", "total-data-files", "replace-partitions"):
        assert [s.get(key) for s in ours.summaries] == [s.get(key) for s in theirs.summaries], key
    spark.run(f"INSERT INTO {twins.name} VALUES (200, 1, 'p0', 'later')")
    assert ids(assert_all_read(twins.name)) == [*left, 200]


DELETES = [
    ("v1", "copy-on-write"),
    ("v2", "copy-on-write"),
    ("v3", "copy-on-write"),
    ("v2", "merge-on-read"),
    ("v3", "merge-on-read"),
    (UPGRADED, "merge-on-read"),
]


@pytest.mark.parametrize(("version", "mode"), DELETES)
def test_delete_some_rows(version, mode, twins_of, spark, assert_all_read):
    twins = twins_of(two_appends, version, mode)
    rows = f"SELECT *, {LINEAGE} FROM {{t}}" if version == "v3" else ROWS
    files = "SELECT content, file_format, partition, record_count FROM {t}.files"
    sql = "DELETE FROM {t} WHERE id IN (2, 4, 13) OR note = 'note 15'; DELETE FROM {t} WHERE k = 2"

    ours, theirs = twins.agree(sql, rows, files)

    assert ours.result == [{"count": 2}]
    for key in TOTALS:
        assert [s[key] for s in ours.summaries] == [s[key] for s in theirs.summaries], key
    left = set(range(20)) - {2, 4, 13, 15, 6, 16}
    assert ids(assert_all_read(twins.name)) == sorted(left)
    spark.run(f"DELETE FROM {twins.name} WHERE id IN (8, 17)")
    assert ids(assert_all_read(twins.name)) == sorted(left - {8, 17})


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
@pytest.mark.parametrize(
    ("condition", "left"),
    [
        ("", []),
        ("WHERE part = 'p0'", ODD),
        ("WHERE id IN (SELECT id + 3 FROM {t})", [0, 1, 5]),
        ("WHERE nullif(k, 0) > 0", [0, 10]),
    ],
)
def test_delete_conditions(condition, left, mode, twins_of, assert_all_read):
    twins = twins_of(two_appends, "v2", mode)
    ours, theirs = twins.run(f"DELETE FROM {{t}} {condition}", ROWS)
    assert_same_rows(assert_all_read(twins.name), theirs.seen[0])
    assert ids(ours.seen[0]) == left
    assert ours.result == [{"count": 19 - len(left)}]


def test_a_delete_that_matches_nothing_commits_nothing(twins_of):
    ours, _ = twins_of(two_appends, "v2", "merge-on-read").run("DELETE FROM {t} WHERE id = 2")
    assert (ours.result, ours.summaries) == ([{"count": 0}], [])


def test_a_file_with_no_row_left_is_removed(twins_of, assert_all_read):
    twins = twins_of(two_appends, "v3", "merge-on-read")
    ours, theirs = twins.run("DELETE FROM {t} WHERE id % 2 = 0 AND id < 10", ROWS)
    assert_same_rows(assert_all_read(twins.name), theirs.seen[0])
    assert [ours.summaries[0][key] for key in TOTALS] == ["15", "3", "0", "0"]


def test_writes_to_a_branch_leave_main_alone(twins_of):
    side = "{t}.branch_side"
    ours, _ = twins_of(two_appends, "v3", "merge-on-read").agree(
        f"ALTER TABLE {{t}} CREATE BRANCH side; INSERT INTO {side} {NEW_ROW};"
        f"DELETE FROM {side} WHERE id = 4;"
        f"INSERT OVERWRITE {side} PARTITION (part = 'p1') VALUES (101, 1, 'new')",
        ROWS,
        f"SELECT * FROM {side}",
    )
    assert [len(rows) for rows in ours.seen] == [19, 10]


# What the table's properties ask of every commit


@pytest.mark.parametrize("version", V1_TO_V3)
def test_manifests_merge(version, twins_of, icefold, spark, warehouse, assert_all_read):
    twins = twins_of(two_appends, version, "copy-on-write" if version == "v1" else "merge-on-read")
    name = twins.name
    entries = (
        "SELECT data_file.file_path, snapshot_id, sequence_number, file_sequence_number,"
        f" data_file.first_row_id FROM {name}.entries WHERE status < 2"
    )
    rows = f"SELECT *, {LINEAGE} FROM {name}" if version == "v3" else f"SELECT * FROM {name}"
    twins.restore()
    old_entries, old_rows = spark.rows(entries), spark.rows(f"{rows} WHERE id NOT IN (3, 5, 11)")

    script = [f"ALTER TABLE {name} SET TBLPROPERTIES ('commit.manifest.min-count-to-merge' = '3')"]
    script += [f"INSERT INTO {name} VALUES ({id}, 1, 'p0', 'new')" for id in range(100, 105)]
    icefold.sql(";".join(script))
    new_entries = spark.rows(entries)
    assert len(new_entries) == len(old_entries) + 5
    assert [entry for entry in old_entries if entry not in new_entries] == []

    icefold.sql(";".join(f"DELETE FROM {name} WHERE id = {id}" for id in (3, 5, 11)))
    contents = [row["content"] for row in spark.rows(f"SELECT content FROM {name}.manifests")]
    assert max(contents.count(0), contents.count(1)) < 3
    assert_same_rows(spark.rows(f"{rows} WHERE id < 100"), old_rows)
    spark.run(f"INSERT INTO {name} VALUES (105, 1, 'p0', 'new')")
    assert ids(assert_all_read(name)) == [*ids(old_rows), *range(100, 106)]
    if version == "v3":
        assert len({row["_row_id"] for row in spark.rows(rows)} - {None}) == len(old_rows) + 6


@pytest.mark.parametrize("enabled", ["true", "false"])
def test_old_metadata_files_go_if_asked(enabled, twins_of, warehouse):
    twins = twins_of(two_appends, "v2", "merge-on-read")
    settings = (
        f"SET TBLPROPERTIES ('write.metadata.delete-after-commit.enabled' = '{enabled}',"
        " 'write.metadata.previous-versions-max' = '2')"
    )
    twins.agree(f"{alter(settings)}; INSERT INTO {{t}} {NEW_ROW}; {alter('CREATE TAG a')}", ROWS)

    logged = [entry["metadata-file"] for entry in warehouse.metadata(twins.name)["metadata-log"]]
    needed = set(map(local, [*logged, warehouse.metadata_location(twins.name)]))
    present = set(twins.folder.glob("metadata/*.metadata.json"))
    assert len(needed) == 3
    assert needed <= present
    assert len(present) == (3 if enabled == "true" else 7)
