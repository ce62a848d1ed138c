"""`migrate`, `snapshot` and `add_files` on plain Hive tables, in a real Metastore and on HDFS."""

import time
from datetime import date, datetime
from decimal import Decimal

import pytest

from remote import faults
from remote.clients import writing
from remote.faults import Fault, matching
from remote.thrift_relay import ThriftRelay
from rows import assert_same_rows

#: The rows of the fixture `visits`, which has a file for each site.
VISITS = [{"id": 1, "site": "oslo"}, {"id": 2, "site": "lima"}, {"id": 3, "site": "lima"}]
#: A column in Hive, its type as Spark sees it in Iceberg, and a value in SQL and in Python.
TYPES = [
    ("tiny TINYINT", "int", "-128", -128),
    ("small SMALLINT", "int", "32767", 32767),
    ("ratio FLOAT", "float", "0.5", 0.5),
    ("price DECIMAL(9, 2)", "decimal(9,2)", "-1.25", Decimal("-1.25")),
    ("wide DECIMAL(30, 4)", "decimal(30,4)", "1e20BD", Decimal("100000000000000000000.0000")),
    ("name VARCHAR(10)", "string", "'é'", "é"),
    ("code CHAR(3)", "string", "'abc'", "abc"),
    ("blob BINARY", "binary", "X'00ff'", b"\0\xff"),
    ("born DATE", "date", "DATE '1969-12-31'", date(1969, 12, 31)),
    (
        "place STRUCT<city: VARCHAR(8), floor: TINYINT>",
        "struct",
        "named_struct('city', 'oslo', 'floor', 3)",
        {"city": "oslo", "floor": 3},
    ),
    ("tags ARRAY<STRING>", "array", "array('t', NULL)", ["t", None]),
    ("scores MAP<STRING, ARRAY<INT>>", "map", "map('k', array(1))", [("k", [1])]),
]


@pytest.fixture
def icefold(on_hadoop):
    return on_hadoop()


@pytest.fixture
def db(spark_hive):
    return spark_hive.new_database()


@pytest.fixture
def visits(spark_hive, db):
    """A managed table of ORC files."""
    spark_hive.run(
        f"CREATE TABLE {db}.t (id BIGINT) PARTITIONED BY (site STRING) STORED AS ORC",
        f"INSERT INTO {db}.t SELECT /*+ COALESCE(1) */ *"
        " FROM VALUES (1, 'oslo'), (2, 'lima'), (3, 'lima')",
    )
    return f"{db}.t"


@pytest.fixture
def state(spark_hive, metastore, hdfs, db):
    """Returns all that the Metastore and HDFS hold for the database."""

    def read():
        names = [f"{db}.{table}" for table in metastore.call("get_all_tables", db)]
        tables = {name: (metastore.table(name), metastore.partitions(name)) for name in names}
        return tables, spark_hive.files(f"{hdfs.uri}/{db}.db")

    return read


@pytest.fixture
def assert_holds(spark_hive, icefold):
    def check(name, rows, where="true"):
        found = spark_hive.rows(f"SELECT * FROM ice.{name} WHERE {where}")
        assert_same_rows(found, rows, "Spark")
        assert_same_rows(icefold.select(f"SELECT * FROM {name} WHERE {where}"), rows, "Icefold")

    return check


def data_files(spark_hive, name):
    return {row["file_path"] for row in spark_hive.rows(f"SELECT file_path FROM ice.{name}.files")}


def hive_files(spark_hive, metastore, name):
    """List the data files in a Hive table's partitions, or in its folder if it has none."""
    folders = metastore.partitions(name).values() or [metastore.table(name).sd.location]
    files = (file for folder in folders for file in spark_hive.files(folder))
    return {file for file in files if not file.rpartition("/")[2].startswith(("_", "."))}


def properties(spark_hive, name):
    return {row["key"]: row["value"] for row in spark_hive.rows(f"SHOW TBLPROPERTIES ice.{name}")}


def test_migrate_and_zorder_beside_spark_appending(
    db, spark_hive, metastore, icefold, on_hadoop, assert_holds
):
    name = f"{db}.events"
    rows = (
        "SELECT id, int(id % 97) a, id * 7919 % 1009 b,"
        " date_add(DATE '2024-01-01', int(id % 3)) day FROM range({}, {}, 1, {})"
    ).format
    spark_hive.run(
        f"CREATE TABLE {name} (id BIGINT, a INT, b BIGINT) PARTITIONED BY (day DATE) STORED AS ORC",
        f"INSERT INTO {name} {rows(0, 30_000, 2)}",
    )
    imported = hive_files(spark_hive, metastore, name)
    eager = "map('commit.retry.num-retries', '50', 'commit.retry.max-wait-ms', '200')"

    result = icefold.sql(f"CALL system.migrate(table => '{name}', properties => {eager})")

    assert result == [{"migrated_files_count": 6}]
    assert data_files(spark_hive, name) == imported
    ends = [30_000]

    def append(number):
        spark_hive.run(f"INSERT INTO ice.{name} {rows(ends[-1], ends[-1] + 5, 1)}")
        ends.append(ends[-1] + 5)
        # Without a pause, even a second Spark can lose every race for a minute.
        time.sleep(0.3)

    with writing(append) as wait:
        # This holds the commit back until the writer has got in ahead of it.
        overtake = Fault(matching("lock"), faults.after(wait), times=1)
        with ThriftRelay(metastore.port, overtake) as relay:
            on_hadoop(relay.uri).optimize(name, "ZORDER BY a, b")
        assert overtake.hits == 1
        wait()

    assert_holds(name, spark_hive.rows(rows(0, ends[-1], 1)))
    assert data_files(spark_hive, name).isdisjoint(imported)
    history = spark_hive.rows(f"SELECT operation FROM ice.{name}.snapshots ORDER BY committed_at")
    operations = [row["operation"] for row in history]
    assert operations.count("replace") == 1
    assert operations.index("replace") > 1
    assert operations[-1] == "append"
    assert metastore.locks(name) == {}


def test_migrate_leaves_a_managed_tables_files_where_they_are(
    visits, db, spark_hive, metastore, state, icefold, assert_holds
):
    backup = f"{visits}_backup_"
    tables, files = state()
    entry, partitions = tables[visits]
    assert entry.tableType == "MANAGED_TABLE"

    result = icefold.sql(f"CALL system.migrate(table => '{visits}')")

    assert result == [{"migrated_files_count": 2}]
    assert_holds(visits, VISITS)
    assert properties(spark_hive, visits)["migrated"] == "true"
    assert metastore.table(visits).parameters["table_type"].upper() == "ICEBERG"
    kept = metastore.table(backup)
    assert (kept.tableType, kept.parameters["EXTERNAL"]) == ("EXTERNAL_TABLE", "TRUE")
    assert (kept.sd, metastore.partitions(backup)) == (entry.sd, partitions)
    assert_same_rows(spark_hive.rows(f"SELECT * FROM {backup}"), VISITS)

    spark_hive.run(f"DROP TABLE {backup}")
    assert files.items() <= state()[1].items()
    assert_holds(visits, VISITS)


@pytest.mark.parametrize(
    ("argument", "tables"),
    [("drop_backup => true", ["t"]), ("backup_table_name => 'old'", ["old", "t"])],
)
def test_migrates_arguments(
    argument, tables, visits, db, spark_hive, metastore, icefold, assert_holds
):
    icefold.sql(
        f"CALL system.migrate(table => '{visits}', properties => map('team', 'maps'),"
        f" {argument}, parallelism => 2)"
    )

    assert sorted(metastore.call("get_all_tables", db)) == tables
    assert properties(spark_hive, visits)["team"] == "maps"
    assert_holds(visits, VISITS)


@pytest.mark.parametrize("format", ["ORC", "PARQUET"])
def test_the_columns_are_the_metastores(format, db, spark_hive, icefold, assert_holds):
    name = f"{db}.t"
    columns, types, texts, values = zip(*TYPES, strict=True)
    names = [column.split()[0] for column in columns]
    spark_hive.run(
        f"CREATE TABLE {name} (id BIGINT, {', '.join(columns)}) STORED AS {format}",
        f"INSERT INTO {name} VALUES (1, {', '.join(texts)})",
        f"ALTER TABLE {name} ADD COLUMNS (added STRING)",
        f"INSERT INTO {name} (id, added) VALUES (2, 'new')",
        f"ALTER TABLE {name} ADD COLUMNS (in_no_file INT)",
    )
    old = {"id": 1, **dict(zip(names, values, strict=True)), "added": None, "in_no_file": None}
    new = dict.fromkeys(old) | {"id": 2, "added": "new"}

    icefold.sql(f"CALL system.migrate('{name}')")

    found = spark_hive.session.table(f"ice.{name}").dtypes
    assert [kind.partition("<")[0] for _, kind in found] == ["bigint", *types, "string", "int"]
    assert_holds(name, [old, new])
    # The files' bounds must not hide a row.
    assert_holds(name, [old], "tiny < 0 AND price < 0 AND code = 'abc' AND born < '1970-01-01'")
    assert_holds(name, [old], "added IS NULL")
    icefold.optimize(name, "SORT BY id")
    assert_holds(name, [old, new])


def test_orc_timestamps_have_no_zone(db, spark_hive, icefold, assert_holds):
    name, moments = f"{db}.t", [datetime(1960, 1, 1, 0, 0, 1), datetime(2024, 2, 29, 12, 0, 0, 1)]
    values = ", ".join(f"(TIMESTAMP '{moment}')" for moment in moments)
    # Hive stores the JVM's local time, so the session must be in the JVM's zone.
    spark_hive.run(f"CREATE TABLE {name} (at TIMESTAMP) STORED AS ORC", "SET TIME ZONE LOCAL")
    try:
        spark_hive.run(f"INSERT INTO {name} VALUES {values}")
    finally:
        spark_hive.run("SET TIME ZONE 'UTC'")

    icefold.sql(f"CALL system.migrate('{name}')")

    assert spark_hive.session.table(f"ice.{name}").dtypes == [("at", "timestamp_ntz")]
    assert_holds(name, [{"at": moment} for moment in moments])


@pytest.mark.parametrize("format", ["ORC", "PARQUET"])
def test_a_padded_char_is_refused(format, db, spark_hive, metastore, icefold):
    """After Spark's own `migrate`, `code = 'ab'` misses this row."""
    name = f"{db}.t"
    spark_hive.run(
        f"CREATE TABLE {name} (code CHAR(5)) STORED AS {format}",
        f"INSERT INTO {name} VALUES ('ab')",
    )
    entry = metastore.table(name)
    folder = entry.sd.location

    copied = icefold.sql(f"SELECT code, rtrim(code) AS own FROM read_{format}('{folder}')")
    if copied[0]["code"] == "ab" and format == "PARQUET":
        # Hive's own writer leaves the padding out of Parquet.
        icefold.sql(f"CALL system.migrate('{name}')")
        assert icefold.select(f"SELECT * FROM {name} WHERE code = 'ab'") == [{"code": "ab"}]
    else:
        assert "column code is a char" in icefold.error_line(f"CALL system.migrate('{name}')")
        assert metastore.table(name) == entry
    assert copied[0]["own"] == "ab"


@pytest.mark.parametrize("format", ["ORC", "PARQUET"])
def test_the_partitions_are_the_metastores(
    format, db, spark_hive, metastore, hdfs, icefold, assert_holds
):
    name, folder = f"{db}.t", f"{hdfs.uri}/{db}.db/elsewhere"
    # The path says nothing true about the partition, and is outside the table's folder.
    apart = f"{hdfs.uri}/{db}.db/apart/year=1999"
    spark_hive.run(
        f"CREATE EXTERNAL TABLE {name} (id BIGINT) PARTITIONED BY (year INT, site STRING)"
        f" STORED AS {format} LOCATION '{folder}'",
        f"ALTER TABLE {name} ADD PARTITION (year = 2020, site = 'apart') LOCATION '{apart}'"
        " PARTITION (year = 2021, site = 'empty')",
        f"INSERT INTO {name} PARTITION (year = 2020, site = 'apart') VALUES (1)",
        f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ *"
        " FROM VALUES (2, 2024, 'a/b: 50%'), (3, 2024, NULL), (4, NULL, 'oslo'),"
        " (5, 2024, 'gone')",
        # The table is external, so the files stay.
        f"ALTER TABLE {name} DROP PARTITION (year = 2024, site = 'gone')",
    )
    assert spark_hive.files(f"{folder}/year=2024/site=gone")
    spark_hive.stray(f"{apart}/_SUCCESS")
    imported = hive_files(spark_hive, metastore, name)
    values = [(1, 2020, "apart"), (2, 2024, "a/b: 50%"), (3, 2024, None), (4, None, "oslo")]
    rows = [{"id": id, "year": year, "site": site} for id, year, site in values]

    result = icefold.sql(f"CALL system.migrate('{name}')")

    assert result == [{"migrated_files_count": 4}]
    assert data_files(spark_hive, name) == imported
    assert_holds(name, rows)
    assert_holds(name, rows[:1], "year = 2020")
    assert_holds(name, rows[2:], "year IS NULL OR site IS NULL")


def test_orc_files_with_hive_1s_column_names(db, spark_hive, metastore, icefold, assert_holds):
    name = f"{db}.t"
    spark_hive.run(
        f"CREATE TABLE {name} (id BIGINT, sent STRING, got STRING) STORED AS ORC",
        f"INSERT INTO {name} VALUES (1, 'a', 'b')",
    )
    for columns in ("2L _col0, 'c' _col1, 'd' _col2", "3L _col0, 'e' _col1"):
        writer = spark_hive.session.sql(f"SELECT {columns}").write
        writer.mode("append").orc(metastore.table(name).sd.location)
    values = [(1, "a", "b"), (2, "c", "d"), (3, "e", None)]
    rows = [{"id": id, "sent": sent, "got": got} for id, sent, got in values]

    assert icefold.sql(f"CALL system.migrate('{name}')") == [{"migrated_files_count": 3}]

    assert_holds(name, rows)
    assert_holds(name, rows[1:2], "got = 'd'")


@pytest.mark.parametrize("obstacle", ["damaged file", "backup exists", "user may not write"])
def test_a_migration_that_fails_changes_nothing(
    obstacle, visits, spark_hive, metastore, state, icefold
):
    if obstacle == "damaged file":
        reason = spark_hive.stray(f"{metastore.partitions(visits)['oslo',]}/000001_0")[-8:]
    elif obstacle == "backup exists":
        spark_hive.run(f"CREATE TABLE {visits}_backup_ (id INT) STORED AS ORC")
        reason = "t_backup_"
    else:
        icefold.environment["HADOOP_USER_NAME"] = reason = "visitor"
    before = state()

    assert reason in icefold.error_line(f"CALL system.migrate('{visits}')")

    after = state()
    # The Metastore sets this itself, if the table is renamed and then renamed back.
    for tables, _ in (before, after):
        tables[visits][0].parameters.pop("transient_lastDdlTime")
    assert after == before


def test_snapshot_leaves_the_source_alone(
    visits, db, spark_hive, hdfs, state, icefold, assert_holds
):
    copy, placed, folder = f"{db}.copy", f"{db}.placed", f"{hdfs.uri}/{db}.db/chosen"
    before = state()

    for arguments in (
        f"source_table => '{visits}', table => '{copy}'",
        f"'{visits}', '{placed}', '{folder}', map('team', 'maps'), 2",
    ):
        assert icefold.sql(f"CALL system.snapshot({arguments})") == [{"imported_files_count": 2}]

    assert properties(spark_hive, copy)["gc.enabled"] == "false"
    assert {"gc.enabled": "false", "team": "maps"}.items() <= properties(spark_hive, placed).items()
    assert spark_hive.files(f"{folder}/metadata")
    assert_holds(placed, VISITS)
    icefold.sql(f"DELETE FROM {copy} WHERE site = 'oslo'; INSERT INTO {copy} VALUES (4, 'lima')")
    assert_holds(copy, [*VISITS[1:], {"id": 4, "site": "lima"}])

    assert "gc.enabled" in icefold.error_line(f"DROP TABLE {copy} PURGE")
    tables, _ = state()
    assert tables[visits] == before[0][visits]
    assert spark_hive.files(f"{hdfs.uri}/{db}.db/t") == before[1]


def test_add_files_from_a_hive_table(visits, db, spark_hive, state, icefold, assert_holds):
    name = f"{db}.iced"
    tables, files = state()
    spark_hive.run(
        f"CREATE TABLE ice.{name} (id BIGINT, site STRING) USING iceberg PARTITIONED BY (site)"
    )
    call = f"CALL system.add_files(table => '{name}', source_table => '{visits}'{{}})".format

    result = icefold.sql(call(", partition_filter => map('site', 'lima')"))
    assert result == [{"added_files_count": 1, "changed_partition_count": 1}]
    assert_holds(name, VISITS[1:])

    assert "already" in icefold.error_line(call(""))
    icefold.sql(f"DROP TABLE {name}")
    icefold.sql(f"CREATE TABLE {name} (id BIGINT, site STRING) PARTITIONED BY (site)")
    assert icefold.sql(call("")) == [{"added_files_count": 2, "changed_partition_count": 2}]
    assert_holds(name, VISITS)
    after = state()
    assert after[0][visits] == tables[visits]
    assert files.items() <= after[1].items()


@pytest.mark.parametrize("kind", ["acid", "insert_only", "text", "view"])
def test_tables_that_cannot_be_imported(kind, db, spark_hive, metastore, state, icefold):
    name = f"{db}.t"
    if kind == "text":
        spark_hive.run(f"CREATE TABLE {name} STORED AS TEXTFILE AS SELECT 1L id")
        reason = "text"
    elif kind == "view":
        spark_hive.run(f"CREATE VIEW {name} AS SELECT 1L id")
        reason = "view"
    else:
        spark_hive.run(f"CREATE TABLE {db}.model (id BIGINT) STORED AS ORC")
        entry, reason = metastore.table(f"{db}.model"), "transactional"
        entry.tableName, entry.sd.location = "t", None
        entry.parameters = {"transactional": "true", "transactional_properties": "insert_only"}
        metastore.call("create_table", entry)
        if kind == "acid":
            # To create such a table outright, the Metastore needs Hive's query engine.
            entry = metastore.table(name)
            del entry.parameters["transactional_properties"]
            metastore.call("alter_table", db, "t", entry)
    spark_hive.run(f"CREATE TABLE ice.{db}.iced (id BIGINT) USING iceberg")
    before = state()

    for call in (
        f"migrate('{name}')",
        f"snapshot('{name}', '{db}.copy')",
        f"add_files('{db}.iced', '{name}')",
    ):
        assert reason in icefold.error_line(f"CALL system.{call}").lower()

    assert state() == before
