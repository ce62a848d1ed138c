"""How the command and the server come by a dialect, and what they refuse without one."""

import pytest

from harness import Icefold
from serve.clients import connect
from serve.server import Server

TABLE = """(id INT, s STRING, ts TIMESTAMP, x DOUBLE, m DECIMAL(9, 2), a ARRAY<INT>);
    INSERT INTO {0} VALUES (1, 'a@b', '2024-01-07', 0.5, 4.07, [1]), (2, NULL, NULL, 2, 1, [2])"""
HALF = "SELECT 7 / 2 AS v"
LATEST = "row_number() OVER (PARTITION BY id ORDER BY ts DESC{}) AS n FROM {}) WHERE n = 1"


@pytest.fixture(scope="module")
def table(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} {TABLE.format(name)}")
    return name


def with_flags(warehouse, *flags):
    icefold = Icefold(warehouse.path)
    icefold.command += flags
    return icefold


@pytest.mark.parametrize(
    ("flags", "before", "half"),
    [
        ((), "", 3),
        (("--dialect", "spark"), "", 3.5),
        (("--dialect", "Spark"), "SET icefold.dialect = 'datafusion';", 3),
        ((), "SET spark.sql.shuffle.partitions = 8;", 3.5),
        ((), "SET hive.exec.dynamic.partition = true;", 3),
        (("--conf", "spark.sql.session.timeZone=UTC"), "", 3.5),
        (("--conf", "spark.sql.session.timeZone=UTC", "--dialect", "datafusion"), "", 3),
        ((), "SET icefold.dialect = datafusion; SET spark.a = 1;", 3),
    ],
)
def test_who_chooses(warehouse, flags, before, half):
    assert with_flags(warehouse, *flags).sql(before + HALF) == [{"v": half}]


def test_a_script_is_split_in_the_dialect_of_each_statement(icefold):
    script = r"SELECT '\'; SET spark.a = 1; SELECT 'it\'s; here' AS v"
    assert icefold.sql(script) == [{"v": "it's; here"}]


@pytest.mark.parametrize(
    ("condition", "form"),
    [
        (r"NOT regexp_like(s, '^\\S+@\\S+')", "a string with a backslash"),
        ("\"s\" = 'a@b'", '"s" in double quotes'),
        ("id / 2 = 0", "the operator / on integers"),
        ("a[1] = 1", "an index into an array"),
        ("substr(s, -3) = 'a@b'", "substr"),
        ("CAST(ts AS BIGINT) > 1704100000000", "a CAST of a timestamp to a number"),
        ("date_format(ts, 'yyyy-MM-dd') <> '2024-01-07'", "a date pattern"),
        ("extract(DOW FROM ts) = 1", "days of the week"),
        ("concat(s, 'x') = 'x'", "concat"),
        ("(id, s) NOT IN ((2, 'x'))", "a comparison of rows"),
        ("trim(s, 'ab') = '@'", "trim with two arguments"),
        ("id << 31 > 0", "a shift of bits"),
        ("'1' = (SELECT min(v) FROM (SELECT id AS v FROM {} UNION ALL SELECT '10'))", "one result"),
        ("id IN (SELECT a.* FROM (SELECT 1 AS id) a JOIN {} b USING (id))", "t.* of a join"),
        ("NOT isnan(x)", "NOT isnan"),
        ("CAST(m AS DECIMAL) = 4", "DECIMAL without a precision"),
        ("CAST(ts AS STRING) LIKE '% 00%'", "as text"),
        ("regexp_replace(s, '[ab]', '') = '@'", "regexp_replace"),
        ("id IN (SELECT id FROM {} ORDER BY ts LIMIT 1)", "NULLS FIRST"),
        ("id IN (SELECT half FROM halves)", "the operator / on integers"),
        ("id IN (SELECT id FROM slashed)", "a string with a backslash"),
    ],
)
def test_a_delete_with_two_meanings_is_refused(icefold, warehouse, table, condition, form):
    views = f"""CREATE VIEW halves AS SELECT id / 2 AS half FROM {table};
        CREATE VIEW slashed AS SELECT id FROM {table} WHERE s <> '\\n';"""
    condition, head = condition.format(table), warehouse.head(table)
    message = icefold.error(f"{views} DELETE FROM {table} WHERE {condition}")
    assert form in message
    assert "SET icefold.dialect" in message
    assert warehouse.head(table) == head
    # A query keeps its meaning, and a stated dialect settles that of the statement.
    fork, stated = warehouse.fork(table), "SET icefold.dialect = 'datafusion';"
    count = icefold.sql(f"{views} SELECT count(*) AS count FROM {table} WHERE {condition}")
    assert icefold.sql(f"{views} {stated} DELETE FROM {fork} WHERE {condition}") == count


@pytest.mark.parametrize(
    "condition",
    [
        "m <> 4.07",
        "ts < current_date - INTERVAL 90 DAYS",
        r"s LIKE 'a\_%' OR substr(s, 1, 1) = 'a'",
        "x / 2 > 0.5",
        "(id, s) IN ((1, 'a@b'), (2, 'x'))",
        "`id` IN (SELECT id FROM {} ORDER BY ts NULLS LAST LIMIT 1)",
        "year(ts) = 2024 AND upper(s) || 'x' <> ''",
    ],
)
def test_a_delete_with_one_meaning_runs(icefold, warehouse, table, condition):
    for dialect in ("", "SET icefold.dialect = 'spark';"):
        statement = f"DELETE FROM {warehouse.fork(table)} WHERE {condition.format(table)}"
        assert icefold.sql(dialect + statement) == [{"count": 1}]


def test_an_overwrite_must_say_where_nulls_go(icefold, warehouse, table):
    name = warehouse.fork(table)
    start = f"INSERT OVERWRITE {name} SELECT id, s, ts, x, m, a FROM (SELECT *, "
    assert "NULLS FIRST or NULLS LAST" in icefold.error(start + LATEST.format("", name))
    assert icefold.sql(start + LATEST.format(" NULLS LAST", name)) == [{"count": 2}]
    append = start.replace("OVERWRITE", "INTO") + LATEST.format("", name)
    assert icefold.sql(append) == [{"count": 2}]


def test_a_servers_setting_of_sparks_chooses_for_the_console_alone(tmp_path):
    with Server(tmp_path, "--conf", "spark.a=1") as server, connect(server) as connection:
        assert server.sql(HALF) == [{"v": 3.5}]
        assert connection.execute(HALF).fetchone() == (3,)


def test_the_console_asks_and_the_postgres_port_does_not(tmp_path):
    with Server(tmp_path) as server, connect(server) as connection:
        server.sql(f"CREATE TABLE t {TABLE.format('t')}")
        assert "SET icefold.dialect" in server.error("DELETE FROM t WHERE id / 2 = 0")
        assert server.sql("SET spark.a = 1; DELETE FROM t WHERE id / 2 = 0") == [{"count": 0}]
        connection.execute("SET spark.a = 1")
        assert connection.execute("DELETE FROM t WHERE id / 2 = 0").rowcount == 1
        connection.execute("SET icefold.dialect = 'spark'")
        awkward = "it's \\' \\"
        row = connection.execute(r"SELECT 7 / 2, %s AS given, 'it\'s'", [awkward]).fetchone()
        assert row == (3.5, awkward, "it's")
