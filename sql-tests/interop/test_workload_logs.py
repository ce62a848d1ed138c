"""`learn_workload` reads each kind of log, however it was saved."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness import age

ROWS = """SELECT value AS id, value % 100 AS a, 'k' || (value % 5) AS kind,
    'user' || value || '@example.com' AS email, CAST(value % 50 AS DECIMAL(9, 2)) AS price,
    DATE '2020-01-01' + CAST(value % 100 AS INT) AS day, now() AS ts, value % 2 = 0 AS flag,
    named_struct('x', nullif(value % 4, 0)) AS st, 'o''b, x' AS "odd name" FROM range(5000)"""
NOW = datetime.now(UTC).replace(microsecond=0)


@pytest.fixture(scope="module")
def original(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS {ROWS}")
    return name


@pytest.fixture
def name(original, warehouse):
    return warehouse.fork(original)


@pytest.fixture
def learn(icefold, name):
    def run(source, more=""):
        return icefold.sql(f"CALL system.learn_workload('{name}', '{source}'{more})")[0]

    return run


@pytest.fixture
def known(icefold, name):
    query = f"SELECT * FROM table_workload('{name}')"
    return lambda: {row["filter"]: round(row["queries"], 1) for row in icefold.sql(query)}


def counts(row):
    return [row[f"{kind}_queries_count"] for kind in ("found", "understood", "learned")]


def test_sparks_event_log_and_javas_scan_reports(name, learn, known, warehouse, tmp_path):
    wanted = {
        "a BETWEEN 10 AND 19 AND day < DATE '2020-02-01'": (
            "a BETWEEN 10 AND 19 AND day <= '2020-01-31'"
        ),
        "kind IN ('k1', 'k2') OR st.x IS NULL": "kind IN ('k1', 'k2') OR st.x IS NULL",
        "`odd name` = 'o\\'b, x' AND price > 12.5 AND NOT flag": (
            "price >= 12.51 AND flag = false AND odd name = 'o''b, x'"
        ),
        "email = 'user7@example.com' AND id NOT IN (1, 2)": "email = ?",
        "ts >= now() - INTERVAL 7 DAYS": "ts >= now() - INTERVAL '7' DAY",
        "day >= current_date() - 30": "day >= current_date - INTERVAL '30' DAY",
    }
    script = Path(__file__).with_name("spark_logs.py")
    environment = os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
    environment.pop("PYSPARK_GATEWAY_PORT", None)
    command = [sys.executable, script, warehouse.path, tmp_path, name, *wanted]
    subprocess.run(command, check=True, env=environment)

    assert counts(learn(tmp_path / "events")) == [8, 7, 7]
    assert known() == dict.fromkeys([*wanted.values(), "a >= 90"], 1)
    assert "example.com" not in json.dumps(warehouse.metadata(name)["properties"])

    assert counts(learn(tmp_path / "reports.json", ", replace => true")) == [2, 2, 2]
    assert known() == {
        "day >= current_date - INTERVAL '10' DAY AND day < current_date + INTERVAL '3' DAY": 1,
        "email = ? OR st.x IS NULL": 1,
    }


def test_the_plans_of_older_iceberg(name, learn, known, tmp_path):
    scans = [f"lake.{name} (branch=null) [filters=a < 5, groupedBy=]", f"{name} [filters=a = 7]"]
    event = "org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart"
    events = [{"Event": event, "physicalPlanDescription": f"(1) BatchScan\n{s}\n"} for s in scans]
    lines = "".join(json.dumps(own, separators=(",", ":")) + "\n" for own in events)
    (tmp_path / "app-1").write_text(lines + '{"Event":"' + event + '","physicalPl')
    row = learn(tmp_path)
    assert (counts(row), row["note"]) == ([3, 2, 2], "1 had broken JSON (app-1, line 3)")
    assert known() == {"a <= 4": 1, "a = 7": 1}


def test_trinos_events(name, learn, known, tmp_path):
    table = name.removeprefix("db.")

    def event(id, query, state="FINISHED", schema="db", **more):
        return {
            "metadata": {"queryId": id, "query": query, "queryState": state, **more},
            "context": {"catalog": "lake", "schema": schema},
            "ioMetadata": {"inputs": [{"schema": schema, "table": table}]},
            "createTime": NOW.isoformat(),
        }

    recent = f"SELECT * FROM {table} WHERE day > date_add('day', -3, current_date)"
    events = [
        event("1", recent, "QUEUED"),
        event("1", recent),
        event("2", "EXECUTE s USING 5", preparedQuery=f"SELECT * FROM {table} WHERE id = ?"),
        event("3", f"SELECT nope FROM {table} WHERE a = 1", "FAILED"),
        event("4", f"SELECT * FROM {table} WHERE a = 1", schema="staging"),
        event("5", "SELECT * FROM a_view WHERE a = 1"),
    ]
    (tmp_path / "events").write_text("".join(json.dumps(own, indent=1) for own in events))
    row = learn(tmp_path)
    assert counts(row) == [5, 2, 2]
    assert all(word in row["note"] for word in ("another namespace", "a view", "1 had failed"))
    assert known() == {"day > current_date - INTERVAL '3' DAY": 1, "id = ?": 1}


def history(name):
    """Queries with their times. The second is 30 days old, and asked for its last week."""
    then = NOW - timedelta(30)
    week = f"day BETWEEN '{then.date() - timedelta(7)}' AND '{then.date()}'"
    return [
        (f"SELECT \"id\",\n  'é;' FROM {name} WHERE a::bigint < 10", NOW),
        (f"SELECT * FROM {name} WHERE {week}", then),
    ]


def as_csv(header, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def snowflake(queries, **dialect):
    header = ["QUERY_ID", "QUERY_TEXT", "DATABASE_NAME", "SCHEMA_NAME", "START_TIME"]
    rows = [[1, text, "LAKE", "DB", f"{time:%F %T}.000 +0000"] for text, time in queries]
    return as_csv(header, rows, **dialect)


def athena(queries):
    return {
        "QueryExecutions": [
            {
                "Query": text,
                "QueryExecutionContext": {"Database": "db"},
                "Status": {"State": "SUCCEEDED", "SubmissionDateTime": time.timestamp()},
            }
            for text, time in queries
        ],
        "UnprocessedQueryExecutionIds": [],
    }


EXPORTS = {
    "snowflake.csv": lambda own: snowflake(own).encode(),
    "titled.csv": lambda own: f"Query history\n\n{snowflake(own, delimiter=';')}".encode(
        "utf-8-sig"
    ),
    "unicode.txt": lambda own: snowflake(own, delimiter="\t").encode("utf-16"),
    "unloaded.csv.gz": lambda own: gzip.compress(snowflake(own).encode()),
    "athena.json": lambda own: json.dumps(athena(own), indent=2).encode(),
    "athena-in-a-line.json": lambda own: json.dumps(athena(own)).encode(),
    "list.json": lambda own: json.dumps(
        [{"query": text, "created": f"{time:%F %T} UTC", "rows": 3} for text, time in own]
    ).encode(),
}


@pytest.mark.parametrize("file", EXPORTS)
def test_exports_fade_and_keep_ages(file, name, learn, known, warehouse, tmp_path):
    (tmp_path / file).write_bytes(EXPORTS[file](history(name)))
    assert counts(learn(tmp_path / file)) == [2, 2, 2]
    week = "day BETWEEN current_date - INTERVAL '7' DAY AND current_date"
    assert known() == {"a <= 9": 1, week: 0.5}

    # They are the same queries in any other form.
    before = warehouse.metadata_location(name)
    (tmp_path / "again.csv").write_text(snowflake(history(name)))
    assert counts(learn(tmp_path / "again.csv")) == [2, 2, 0]
    assert warehouse.metadata_location(name) == before


SCRIPTS = {
    "semicolons": "-- it's; a note\n{a};\n\n/* ; */ {b}",
    "crlf": "{a};\r\n{b};\r\n",
    "lines": "/* dbt */ {a}\nSHOW TABLES\n{b}\n",
    "sparks strings": "SELECT 'O\\'Brien'; {a}; {b};",
    "a view": "USE db; CREATE VIEW v AS {a}; SELECT * FROM v; UNLOAD ({b}) TO 's3://b/p'",
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_scripts(kind, name, learn, known, tmp_path):
    a, b = (f"SELECT * FROM {name} WHERE {own}" for own in ("a < 10", "kind = 'k1'"))
    (tmp_path / "q.sql").write_bytes(SCRIPTS[kind].format(a=a, b=b).encode())
    assert counts(learn(tmp_path / "q.sql"))[1:] == [2, 2]
    assert known() == {"a <= 9": 1, "kind = 'k1'": 1}


MISLEADING = {
    "SELECT * FROM {} WHERE year(day) = year(DATE '2020-05-05')": (
        "day BETWEEN '2020-01-01' AND '2020-12-31'"
    ),
    "SELECT * FROM {} WHERE CAST(price AS BIGINT) = 5 AND CAST(a AS BIGINT) = 1": "a = 1",
    "SELECT * FROM {} WHERE year(day) = ?": "true",
    "SELECT * FROM {} WHERE st.x IS NOT DISTINCT FROM NULL": "st.x IS NULL",
    "SELECT * FROM {} WHERE kind IN ('k1', NULL) OR a = NULL": "kind = 'k1'",
    "SELECT a FROM {} GROUP BY ROLLUP (a) HAVING a IS NULL": "true",
    "SELECT * FROM (SELECT DISTINCT ON (a) * FROM {}) WHERE a = 1 AND id < 5": "a = 1",
    "SELECT * FROM (SELECT * REPLACE (0 AS id) FROM {}) WHERE a = 1 AND id < 5": "a = 1",
    "SELECT * FROM (SELECT * EXCLUDE a, id AS a FROM {}) WHERE a < 500": "id <= 499",
    "SELECT * FROM {} WHERE ts >= now() - 7 * INTERVAL '1' DAY": "ts >= now() - INTERVAL '7' DAY",
    "SELECT * FROM {} WHERE ts >= now() - INTERVAL '6 days 24 hours'": (
        "ts >= now() - INTERVAL '7' DAY"
    ),
}


@pytest.mark.parametrize("query", MISLEADING)
def test_only_what_reaches_the_scan_is_learned(query, name, learn, known, tmp_path):
    (tmp_path / "q.sql").write_text(query.format(name))
    learn(tmp_path / "q.sql")
    assert known() == {MISLEADING[query]: 1}


def test_a_temporary_view_hides_the_table(name, learn, known, tmp_path):
    own = name.removeprefix("db.")
    view = f"CREATE TEMPORARY VIEW {own} AS SELECT id AS a FROM {name}"
    (tmp_path / "q.sql").write_text(f"{view}; SELECT * FROM {own} WHERE a < 500;")
    learn(tmp_path / "q.sql")
    assert known() == {"id <= 499": 1}


def test_states_counts_and_unknown_times(name, learn, known, tmp_path):
    query = f"SELECT * FROM {name} WHERE a < 10"
    rows = [[query, state, "1,200", "31/12/2026"] for state in ("SUCCESS", "CANCELLED", "INCIDENT")]
    (tmp_path / "q.csv").write_text(as_csv(["query", "state", "calls", "start_time"], rows))
    assert learn(tmp_path / "q.csv")["note"].startswith("2 had failed; 1 had a time that is not")
    assert known() == {"a <= 9": 1200}


def test_a_folder_that_rotates(name, learn, known, tmp_path):
    def write(day):
        (tmp_path / f"{day}.sql").write_text(f"SELECT * FROM {name} WHERE a = {day};" * 2)

    write(1), write(2)
    assert counts(learn(tmp_path)) == [4, 4, 4]
    assert counts(learn(tmp_path / "2.sql")) == [2, 2, 0]
    (tmp_path / "1.sql").unlink(), write(3)
    assert counts(learn(tmp_path)) == [4, 4, 2]
    assert known() == {"a = 1": 2, "a = 2": 2, "a = 3": 2}


def test_odd_queries_are_counted_and_stop_nothing(name, learn, known, tmp_path):
    start = f"SELECT * FROM {name} WHERE "
    doubling = ", ".join(f"c{n + 1} AS (SELECT * FROM c{n}, c{n} x)" for n in range(60))
    queries = [
        start + "a < 10",
        start + " OR ".join(f"id = {n}" for n in range(5000)),
        start + "a = 0" + " + 1" * 20_000 + " AND price < 1e999999999",
        start + "(" * 5000 + "a = 1" + ")" * 5000,
        start + "a = 0" + " + 1" * 60_000,
        start + f"email = '{'x' * (1 << 20)}'",
        f"WITH c0 AS ({start} a = 1), {doubling} SELECT * FROM c60",
        "CREATE VIEW loop AS SELECT * FROM loop, loop",
        "SELECT * FROM loop",
    ]
    lines = [json.dumps({"sql": query}).encode() for query in queries]
    (tmp_path / "q.jsonl").write_bytes(b"\n".join(lines))
    row = learn(tmp_path / "q.jsonl")
    assert counts(row) == [9, 3, 3]
    assert "1 could not be parsed" in row["note"]
    assert "4 passed the limit" in row["note"]
    assert known()["a <= 9"] == 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("q.csv", b"id,what\n1,SELECT 1\n", "no column for the queries' text"),
        ("q.json", b'[{"query": "SELECT 1"},\n{"query": "secret', "line 2: it is not JSON"),
        ("q.sql", "SELECT 1".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("events.lz4", b"LZ4Block" + bytes(20), "compression.codec to zstd"),
        ("q.sql", b"", "is empty"),
    ],
)
def test_a_file_that_cannot_be_read_changes_nothing(
    file, content, message, name, icefold, warehouse, tmp_path
):
    (tmp_path / file).write_bytes(content)
    before = warehouse.metadata_location(name)
    error = icefold.error(f"CALL system.learn_workload('{name}', '{tmp_path / file}')")
    assert message in error
    assert "secret" not in error
    assert warehouse.metadata_location(name) == before


def test_it_survives_sparks_clean_up(icefold, spark, warehouse, tmp_path):
    name, log = warehouse.new_name(), tmp_path / "q.sql"
    log.write_text(f"SELECT * FROM {name} WHERE a < 10")
    icefold.sql(
        f"CREATE TABLE {name} AS SELECT value AS a FROM range(100);"
        f"CALL system.learn_workload('{name}', '{log}'); INSERT INTO {name} VALUES (1)"
    )
    later = "TIMESTAMP '2200-01-01 00:00:00'"
    spark.run(f"CALL system.expire_snapshots('{name}', {later})")
    age(*warehouse.stored(name))
    spark.run(f"CALL system.remove_orphan_files('{name}')")
    assert len(warehouse.metadata(name)["snapshots"]) == 1
    assert icefold.sql(f"SELECT filter FROM table_workload('{name}')") == [{"filter": "a <= 9"}]
