"""UPDATE and MERGE: the rows that Spark would leave, the files read, and sources beyond memory."""

import pyarrow as pa
import pytest

from harness import Icefold, local, pairs
from row_changes import COLUMNS, SOURCE_COLUMNS, SOURCE_ROWS, SOURCE_SIZE, TARGET_ROWS, Generator
from rows import assert_same_rows
from spark_tables import PLAIN, RECIPES, History
from twins import LINEAGE

COPY, MERGE = MODES = ("copy-on-write", "merge-on-read")
SEQUENCE = "_last_updated_sequence_number"


def settings(mode, isolation="serializable"):
    return {
        f"write.{verb}.{key}": value
        for verb in ("update", "merge")
        for key, value in (("mode", mode), ("isolation-level", isolation))
    }


def with_flags(warehouse, *flags):
    icefold = Icefold(warehouse.path)
    icefold.command += flags
    return icefold


@pytest.fixture(scope="module")
def like_spark(warehouse):
    return with_flags(warehouse, "--dialect", "spark")


def assert_spark_reads_alike(spark, ours, theirs, first_new_id=None):
    """Return the rows of both tables. With `first_new_id`, their lineage must agree too.

    Which of the new row ids an inserted row gets is a writer's choice.
    """
    columns = "*" if first_new_id is None else f"*, {LINEAGE}"
    both = f"SELECT 0 AS side, {columns} FROM {ours} UNION ALL SELECT 1, {columns} FROM {theirs}"
    got, wanted = sides = [], []
    for row in spark.rows(both):
        sides[row.pop("side")].append(row)
    if first_new_id is not None:
        assert len({row["_row_id"] for row in got} - {None}) == len(got)
        for row in got + wanted:
            row["_row_id"] = min(row["_row_id"], first_new_id)
    assert_same_rows(got, wanted, "Spark")
    return [{key: row[key] for key in row if key not in ("_row_id", SEQUENCE)} for row in wanted]


# Random statements

TABLES = [
    ("v1", COPY, "", "serializable", "main"),
    ("v1", COPY, "part", "snapshot", "main"),
    ("v2", COPY, "", "snapshot", "side"),
    ("v2", COPY, "bucket(3, k)", "serializable", "main"),
    ("v2", MERGE, "", "serializable", "main"),
    ("v2", MERGE, "part", "snapshot", "main"),
    ("v3", COPY, "", "serializable", "main"),
    ("v3", COPY, "month(day)", "snapshot", "main"),
    ("v3", MERGE, "", "snapshot", "main"),
    ("v3", MERGE, "part", "serializable", "side"),
]
SEED = 1


def scripts():
    generator = Generator(SEED)
    kinds = (generator.merge, generator.update, generator.merge)
    return {table: [make(step) for step, make in enumerate(kinds, 1)] for table in TABLES}


@pytest.fixture(scope="module")
def source(spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name("source"), "v2")
    t.create(SOURCE_COLUMNS)
    t.insert(0, SOURCE_SIZE, SOURCE_ROWS)
    return t.name


def rows_merged(warehouse, name, branch):
    """Return how many rows Spark says that its last MERGE changed."""
    summary = warehouse.table(name).snapshot_by_name(branch).summary
    if summary.operation.value == "append":
        return int(summary["added-records"])
    verbs = ("updated", "deleted", "inserted")
    return sum(int(summary[f"spark.merge-into.num-target-rows-{verb}"]) for verb in verbs)


@pytest.mark.parametrize("table", TABLES, ids=lambda table: "-".join(filter(None, table)))
def test_random_statements(table, source, like_spark, spark, warehouse):
    version, mode, partitioning, isolation, branch = table
    t = History(spark, warehouse, warehouse.new_name("target"), version)
    t.create(COLUMNS, partitioning, settings(mode, isolation))
    t.insert(0, 60, TARGET_ROWS)
    t.insert(60, 120, TARGET_ROWS)
    if branch != "main":
        t.alter(f"CREATE BRANCH {branch}")
    twin, head = warehouse.fork(t.name), warehouse.head(t.name)
    suffix = "" if branch == "main" else f".branch_{branch}"
    ours, theirs = t.name + suffix, twin + suffix

    def read(name):
        return warehouse.rows(
            name, snapshot_id=warehouse.metadata(name)["refs"][branch]["snapshot-id"]
        )

    for step, sql in enumerate(scripts()[table], 1):
        spark.run(sql.format(t=theirs, s=source))
        wanted = read(twin)
        if "MERGE INTO" in sql:
            count = rows_merged(warehouse, twin, branch)
        else:
            count = sum(row["step"] == step for row in wanted)
        assert count > 0, f"in Spark, no row is changed by {sql}"

        result = like_spark.sql(sql.format(t=ours, s=source))

        assert_same_rows(read(t.name), wanted, f"after {sql}\nPyIceberg")
        assert result == [{"count": count}], sql

    wanted = assert_spark_reads_alike(spark, ours, theirs, 120 if version == "v3" else None)
    assert_same_rows(like_spark.select(f"SELECT * FROM {ours}"), wanted, "Icefold")
    assert (warehouse.head(t.name) == head) == (branch != "main")
    summaries = [each["summary"] for each in warehouse.metadata(t.name)["snapshots"]]
    assert len(summaries) == 2 + step
    assert any(int(each.get("added-delete-files", 0)) for each in summaries) == (mode == MERGE)


# Tables with a history


@pytest.mark.parametrize("mode", MODES)
def test_row_lineage(mode, icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name("lineage"), "v3")
    t.create(PLAIN, "part", settings(mode))
    t.insert(0, 8)
    t.delete_by_position([0])
    twin = warehouse.fork(t.name)
    lineage = f"SELECT id, _row_id FROM {t.name}"
    row_ids = {row["id"]: row["_row_id"] for row in spark.rows(lineage)}

    def run(sql):
        icefold.sql(sql.format(t=t.name))
        spark.run(sql.format(t=twin))

    run(
        "MERGE INTO {t} t USING (SELECT * FROM (VALUES (2), (3), (20), (21)) AS v (id)) s"
        " ON t.id = s.id WHEN MATCHED AND s.id = 3 THEN DELETE"
        " WHEN MATCHED THEN UPDATE SET part = 'moved'"
        " WHEN NOT MATCHED THEN INSERT (id, part) VALUES (s.id, 'p0')"
        " WHEN NOT MATCHED BY SOURCE AND t.id = 5 THEN UPDATE SET id = 50"
    )
    row_ids |= {row["id"]: row["_row_id"] for row in spark.rows(f"{lineage} WHERE id IN (20, 21)")}
    row_ids[50] = row_ids.pop(5)
    # A row that is set to the values it has counts as updated.
    run("UPDATE {t} SET note = note WHERE id IN (4, 20)")
    spark.run(*(f"UPDATE {name} SET k = -1 WHERE id = 7" for name in (t.name, twin)))

    sequences = {1: 1, 2: 3, 4: 4, 50: 3, 6: 1, 7: 5, 20: 4, 21: 3}
    assert_same_rows(
        spark.rows(f"SELECT id, {LINEAGE} FROM {t.name}"),
        [{"id": id, "_row_id": row_ids[id], SEQUENCE: last} for id, last in sequences.items()],
    )
    assert_spark_reads_alike(spark, t.name, twin, first_new_id=8)


@pytest.mark.parametrize(
    ("recipe", "mode", "change"),
    [
        ("equality_upserts-v2", COPY, "part = 'p1'"),
        ("equality_upserts-v3", MERGE, "part = 'p1'"),
        ("partition_scoped_deletes-v2-to-v3", MERGE, "note = NULL"),
        ("defaults-v3", COPY, "colour = DEFAULT, t.s.x = 0"),
    ],
)
def test_files_and_deletes_of_other_writers(recipe, mode, change, icefold, spark, warehouse):
    make, version = RECIPES[recipe]
    t = History(spark, warehouse, warehouse.new_name(make.__name__), version)
    make(t)
    icefold.sql(f"ALTER TABLE {t.name} SET TBLPROPERTIES ({pairs(settings(mode))})")
    twin = warehouse.fork(t.name)
    # A deleted row matches nothing, so its id is inserted again.
    sql = (
        "MERGE INTO {} t USING (SELECT * FROM (VALUES (1), (3), (4), (7), (12), (30), (99))"
        " AS v (id)) AS new ON t.id = new.id WHEN MATCHED AND t.id = 12 THEN DELETE"
        f" WHEN MATCHED THEN UPDATE SET k = t.k + 100, {change}"
        " WHEN NOT MATCHED THEN INSERT (id, k) VALUES (new.id, -1)"
    )

    assert icefold.sql(sql.format(t.name)) == [{"count": 7}]

    spark.run(sql.format(twin))
    wanted = assert_spark_reads_alike(spark, t.name, twin)
    assert_same_rows(icefold.select(f"SELECT * FROM {t.name}"), wanted, "Icefold")
    assert {row["id"] for row in wanted if row["k"] == -1} == {1, 3, 4, 7, 12, 30, 99} - t.ids


# Dialects

UPSERT = "MERGE INTO {0} t USING (SELECT 7 AS id) s ON t.id = s.id WHEN MATCHED"


@pytest.mark.parametrize(
    ("sql", "in_datafusion", "in_spark"),
    [
        ("UPDATE {0} SET x = id / 2", 3, 3.5),
        ("UPDATE {0} SET x = 1 WHERE id / 2 = 3", 1, 0),
        (f"{UPSERT} THEN UPDATE SET x = s.id / 2", 3, 3.5),
        (f"{UPSERT} AND s.id / 2 = 3 THEN UPDATE SET x = 1", 1, 0),
        (UPSERT.replace("= s.id", "/ 2 = s.id - 4") + " THEN UPDATE SET x = 1", 1, 0),
        (UPSERT.replace("7 AS", "15 / 2 AS") + " THEN UPDATE SET x = 1", 1, 0),
    ],
)
def test_two_meanings_need_a_dialect(sql, in_datafusion, in_spark, icefold, warehouse):
    name = warehouse.create(pa.table({"id": [7], "x": [0.0]}))
    head = warehouse.head(name)

    message = icefold.error(sql.format(name))

    assert "the operator / on integers" in message
    assert "SET icefold.dialect" in message
    assert warehouse.head(name) == head
    for dialect, x in (("datafusion", in_datafusion), ("spark", in_spark)):
        fork = warehouse.fork(name)
        icefold.sql(f"SET icefold.dialect = '{dialect}'; {sql.format(fork)}")
        assert warehouse.rows(fork) == [{"id": 7, "x": x}], dialect


# Files that cannot match

UPDATE = "WHEN MATCHED THEN UPDATE SET n = 1"
INSERT = "WHEN NOT MATCHED THEN INSERT (id, n) VALUES (s.id, 1)"


def merge_of(keys, clauses=UPDATE, on="t.id = s.id"):
    return f"MERGE INTO {{}} t USING (SELECT value AS id FROM {keys}) s ON {on} {clauses}"


#: Each statement, and the ids whose `n` it makes 1. None needs the ids from 1000 to 1999.
SKIPPING = {
    "UPDATE {} SET n = 1 WHERE id IN (5, 2500)": [5, 2500],
    merge_of("range(2000, 4000)"): range(2000, 3000),
    merge_of("range(5, 5000, 2495)", f"{UPDATE} {INSERT}"): [5, 2500, 4995],
    merge_of("range(2998, 3002)", INSERT): [3000, 3001],
    merge_of("range(0, 3000, 500)", on="t.id = s.id AND t.part = 'p0'"): [0, 500],
}


@pytest.mark.parametrize("mode", MODES)
def test_only_files_that_can_match_are_read(mode, icefold, warehouse):
    name = warehouse.new_name("skipping")
    icefold.sql(
        f"CREATE TABLE {name} (id int, part string, n int) PARTITIONED BY (part)"
        f" TBLPROPERTIES ({pairs(settings(mode))});"
        f"INSERT INTO {name} SELECT value, 'p' || CAST(value / 1000 AS STRING), 0 FROM range(3000)"
    )
    (file,) = (local(f.file_path) for f in warehouse.data_files(name) if f.partition[0] == "p1")
    forks = {sql: warehouse.fork(name) for sql in SKIPPING}
    contents, head = file.read_bytes(), warehouse.head(name)
    file.unlink()

    assert file.name in icefold.error(merge_of("range(1500, 1501)").format(name))
    assert warehouse.head(name) == head
    for sql, ids in SKIPPING.items():
        assert icefold.sql(sql.format(forks[sql])) == [{"count": len(ids)}], sql

    file.write_bytes(contents)
    for sql, ids in SKIPPING.items():
        found = sorted((row["id"], row["n"]) for row in warehouse.rows(forks[sql]))
        wanted = dict.fromkeys(range(3000), 0) | dict.fromkeys(ids, 1)
        assert found == sorted(wanted.items()), sql


# Sources beyond the memory limit

WIDTH, SIZE = 8192, 50_000
#: 400 MB, with the ids 0, 10, 20 and so on, out of order.
LARGE = f"""SELECT id, id % 7 AS a, repeat(md5(CAST(id AS STRING)), {WIDTH // 32}) AS text
    FROM (SELECT value * 7919 % {SIZE} * 10 AS id FROM range({SIZE}))"""


@pytest.fixture(scope="module")
def large(icefold, warehouse):
    name = warehouse.new_name("large")
    icefold.sql(f"CREATE TABLE {name} AS {LARGE}")
    return name


@pytest.fixture
def in_128m(warehouse, tmp_path):
    yield with_flags(warehouse, "-m", "128M", "--temp-dir", str(tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", MODES)
def test_a_source_beyond_the_memory_limit(mode, large, in_128m, icefold, warehouse):
    name, old, new = warehouse.new_name(), set(range(0, 400_000, 15)), set(range(0, SIZE * 10, 10))
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ({pairs(settings(mode))})"
        " AS SELECT value AS id, 100 AS a, 'old' AS text FROM range(0, 400000, 15)"
    )

    result = in_128m.sql(
        f"MERGE INTO {name} t USING {large} s ON t.id = s.id WHEN MATCHED AND s.a = 0 THEN DELETE"
        " WHEN MATCHED THEN UPDATE SET a = t.a + s.a, text = s.text WHEN NOT MATCHED THEN INSERT *"
    )

    assert result == [{"count": SIZE}]
    a = dict.fromkeys(old - new, 100) | {id: id % 7 for id in new - old}
    a |= {id: 100 + id % 7 for id in old & new if id % 7}
    wide = a.keys() & new
    assert icefold.sql(
        "SELECT count(*) AS n, sum(id * (a + 1)) AS total, sum(octet_length(text)) AS bytes,"
        f" count(*) FILTER (WHERE starts_with(text, md5(CAST(id AS STRING)))) AS wide FROM {name}"
    ) == [
        {
            "n": len(a),
            "total": sum(id * (value + 1) for id, value in a.items()),
            "bytes": len(wide) * WIDTH + len(old - new) * len("old"),
            "wide": len(wide),
        }
    ]


def test_a_large_source_without_an_equality(large, in_128m, icefold, warehouse):
    """Each target row without a match is changed once, however many parts the source comes in."""
    name, lows = warehouse.new_name(), range(0, 600_000, 25_003)
    icefold.sql(
        f"CREATE TABLE {name} AS SELECT value AS low, 0 AS n, 'old' AS text"
        f" FROM range({lows.start}, {lows.stop}, {lows.step})"
    )

    result = in_128m.sql(
        f"MERGE INTO {name} t USING {large} s ON s.id BETWEEN t.low AND t.low + 4"
        " WHEN MATCHED THEN UPDATE SET n = s.id, text = s.text"
        " WHEN NOT MATCHED AND s.id % 100000 = 0 THEN INSERT (low, n, text)"
        " VALUES (s.id, -2, s.text) WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = t.n - 1"
    )

    matches = {
        low: id for low in lows for id in range(low, min(low + 5, SIZE * 10)) if id % 10 == 0
    }
    wanted = [(low, matches[low], WIDTH) if low in matches else (low, -1, 3) for low in lows]
    wanted += [(id, -2, WIDTH) for id in range(0, SIZE * 10, 100_000) if id not in matches.values()]
    found = [(row["low"], row["n"], len(row["text"])) for row in warehouse.rows(name)]
    assert sorted(found) == sorted(wanted)
    assert result == [{"count": len(wanted)}]
