"""ICEFOLD_EXPRESSIONS=0..25000 gives each of the two tests those seeds."""

import json
import logging
import math
import os
import re
import struct
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from expressions import forms
from expressions.generator import draw
from expressions.queries import SPARK_QUERIES
from expressions.tables import FILES, NEAR_A_CHANGE, ROWS, TABLES
from harness import Warehouse
from serve.clients import connect
from serve.server import Server

SEEDS = range(*map(int, os.environ.get("ICEFOLD_EXPRESSIONS", "0..700").split("..")))
BATCH = 25


class Refusal(str):
    """An error's message, in place of values."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each file has a narrow band of most columns, so that pruning has something to get wrong."""
    own = Warehouse(tmp_path_factory.mktemp("expressions"))
    for name, rows in TABLES.items():
        table = own.catalog.create_table(f"db.{name}", rows.schema)
        for start in range(0, ROWS, ROWS // FILES):
            table.append(rows.slice(start, ROWS // FILES))
    with Server(own.path) as server:
        yield server


class Session:
    def __init__(self, connection, *settings):
        self.connection, self.zone = connection, None
        for setting in ("USE db", *settings):
            connection.execute(setting)

    def rows(self, case, query):
        if self.zone != case.zone:
            self.connection.execute(f"SET TIME ZONE '{case.zone}'")
            self.zone = case.zone
        try:
            return sorted(self.connection.execute(query, prepare=False), key=lambda row: row[0])
        except psycopg.DatabaseError as error:
            refusal = Refusal(error)
        assert not self.connection.broken, f"{case}: {refusal}"
        assert "Internal error" not in refusal, f"{case}: {refusal}"
        return refusal

    def misplaced_rows(self, case, truths):
        """Use a condition in a clause, which must pick the rows that it is true for."""
        table, sql = case.table, case.sql
        query, wanted = [
            (f"SELECT id FROM {table} WHERE {sql}", True),
            (f"SELECT id FROM {table} WHERE {sql}", True),
            (f"SELECT id FROM {table} WHERE NOT {sql}", False),
            (f"SELECT id FROM {table} WHERE {sql} IS NULL", None),
            (f"SELECT id FROM (SELECT 1 AS one) LEFT JOIN {table} ON {sql} WHERE id >= 0", True),
        ][case.seed % 5]
        picked = self.rows(case, query)
        expected = [(id,) for id, truth in enumerate(truths) if truth is wanted]
        if picked != expected:
            return f"{case}\n  {query} gives {picked}, and not {expected}"
        return None


def in_spark(spark, cases):
    """Work out cases of one table and zone. Its rows are local, so no job runs."""
    values = ", ".join(f"{case.sql} AS v{at}" for at, case in enumerate(cases))
    cells = ", ".join(f"array(typeof(v{at}), CAST(v{at} AS STRING))" for at in range(len(cases)))
    query = f"SELECT to_json(array({cells})) FROM (SELECT {values} FROM {cases[0].table})"
    try:
        rows = json.loads(spark.session._jsparkSession.sql(query).collectAsList().toString())
    except (PySparkException, Py4JJavaError) as error:
        if len(cases) == 1:
            return [Refusal(str(error).partition("\n")[0])]
        half = len(cases) // 2
        return in_spark(spark, cases[:half]) + in_spark(spark, cases[half:])
    return [[tuple(row[at]) for (row,) in rows] for at in range(len(cases))]


def comparable(rows):
    """Java 17 prints some floats with more digits than they need."""
    code = {"float": "f", "double": "d"}.get(rows[0][0])
    return [
        (kind, struct.pack(code, float(text)) if code and text else text) for kind, text in rows
    ]


def by_setting(is_spark):
    """Yield the cases of each zone and table."""
    groups = defaultdict(list)
    for case in (draw(seed, is_spark) for seed in SEEDS):
        groups[case.zone, case.table].append(case)
    return groups.values()


def report(wrong, counts):
    print(dict(counts))
    assert not wrong, f"{len(wrong)} are wrong:\n" + "\n".join(wrong[:40])
    assert counts["ran"] >= 0.9 * (counts["ran"] + counts["refused"])
    assert counts["ran"] >= 0.7 * len(SEEDS)


@pytest.fixture(scope="module")
def local_spark(spark):
    columns = """id INT, b BOOLEAN, i INT, l BIGINT, m DECIMAL(9, 2), w DECIMAL(38, 10), f FLOAT,
        x DOUBLE, s STRING, n STRING, t STRING, d DATE, ts TIMESTAMP, z TIMESTAMP_NTZ,
        a ARRAY<INT>, p MAP<STRING, INT>"""
    for name, rows in TABLES.items():
        spark.session.createDataFrame(rows, columns).createOrReplaceTempView(name)
    logging.getLogger("SQLQueryContextLogger").disabled = True
    yield spark
    spark.session.conf.set("spark.sql.session.timeZone", "UTC")
    for name in TABLES:
        spark.session.catalog.dropTempView(name)


def test_sparks_dialect_gives_sparks_values(server, local_spark):
    wrong, counts = [], Counter()
    with connect(server) as connection:
        session = Session(connection, "SET icefold.dialect = 'spark'")
        for cases in by_setting(is_spark=True):
            local_spark.session.conf.set("spark.sql.session.timeZone", cases[0].zone)
            ran = []
            for case in cases:
                values = f"SELECT id, {case.sql} AS v FROM {case.table}"
                ours = session.rows(case, f"SELECT id, typeof(v), string(v) FROM ({values})")
                if not isinstance(ours, Refusal):
                    ran.append((case, [row[1:] for row in ours]))
                elif isinstance(in_spark(local_spark, [case])[0], Refusal):
                    counts["both refused"] += 1
                else:
                    counts["refused"] += 1
                    print(f"refused: {case}\n  {ours}")
            counts["ran"] += len(ran)
            for batch in (ran[at : at + BATCH] for at in range(0, len(ran), BATCH)):
                judged = in_spark(local_spark, [case for case, _ in batch])
                for (case, ours), theirs in zip(batch, judged, strict=True):
                    wrong.extend(filter(None, [fault(session, case, ours, theirs)]))
    report(wrong, counts)


def fault(session, case, ours, theirs):
    if isinstance(theirs, Refusal):
        return f"{case}\n  Spark refuses it: {theirs}"
    if comparable(ours) != comparable(theirs):
        pairs = enumerate(zip(ours, theirs, strict=True))
        return f"{case}\n  ours, Spark's: {[(id, a, b) for id, (a, b) in pairs if a != b][:3]}"
    is_condition = case.kind == "bool"
    return is_condition and session.misplaced_rows(case, [t and t == "true" for _, t in ours])


def normal(value):
    """Sums of floats depend on their order, and so does which zero is the least."""
    return f"{value + 0.0:.9g}" if isinstance(value, float) else value


@pytest.mark.parametrize("query", SPARK_QUERIES, ids=lambda query: query[:50])
def test_queries_give_sparks_rows_and_types(server, local_spark, query):
    local_spark.session.conf.set("spark.sql.session.timeZone", "UTC")
    theirs = local_spark.session.sql(query)
    names = [f"c{at}" for at in range(len(theirs.columns))]
    numbers = [kind == "double" for _, kind in theirs.dtypes]
    cells = [
        f"typeof({n}), {n if own else f'string({n})'}"
        for n, own in zip(names, numbers, strict=True)
    ]
    shown = f"SELECT {', '.join(cells)} FROM ({query}) AS q ({', '.join(names)})"
    with connect(server) as connection:
        Session(connection, "SET icefold.dialect = 'spark'")
        ours = connection.execute(shown).fetchall()
    rows = [
        Counter(tuple(map(normal, row)) for row in own)
        for own in (ours, local_spark.session.sql(shown).collect())
    ]
    assert rows[0] == rows[1]


def test_every_function_in_the_manual_is_confirmed():
    """The manual's list, the dialect's and what Spark is asked here are the same."""
    root = Path(__file__).parents[3]
    manual = (root / "docs/spark.md").read_text().partition("### Functions")[2].partition("\n#")[0]
    table = "".join(line for line in manual.splitlines() if line.startswith("|"))
    listed = set(re.findall(r"`(\w+)`", table))
    source = "".join(
        file.read_text() for file in (root / "crates/icefold-expr/src/spark").iterdir()
    )
    declared = re.findall(
        r'(?:simple|custom)\(\s*"([^"]+)"|(?:AGGREGATES|WINDOW_FUNCTIONS): &str =\s*"([^"]+)"',
        source,
    )
    names = {name for pair in declared for name in re.findall(r"\w+", " ".join(pair))}
    assert listed == (names - {"not"}) | {"count", "grouping", "explode", "struct", "extract"}
    asked = Path(forms.__file__).read_text() + " ".join(SPARK_QUERIES)
    assert listed <= set(re.findall(r"\w+", asked))


def same(a, b):
    if isinstance(a, float) and isinstance(b, float) and math.isnan(a):
        return math.isnan(b)
    return a == (Decimal(b) if isinstance(a, Decimal) and b is not None else b)


def differences(ours, theirs, leave_out=()):
    pairs = zip(ours, theirs, strict=True)
    return [(a, b) for a, b in pairs if not same(a[1], b[1]) and a[0] not in leave_out][:3]


def in_duckdb(duck, case):
    is_time = case.kind in ("date", "time")
    value = f"epoch_us(CAST({case.sql} AS TIMESTAMPTZ))" if is_time else case.sql
    duck.execute(f"SET TimeZone = '{case.zone}'")
    try:
        return duck.execute(f"SELECT id, {value} FROM {case.table} ORDER BY id").fetchall()
    except duckdb.Error as error:
        return Refusal(error)


def has_rounded(duck, ours):
    """Where 38 digits are too few for a common type, DuckDB gives up those after the point."""
    widest = re.fullmatch(r"DECIMAL\(38, ?(\d+)\)", str(duck.description[1][1]))
    scales = (-value.as_tuple().exponent for _, value in ours if isinstance(value, Decimal))
    return widest and max(scales, default=0) > int(widest[1])


def test_our_dialect_agrees_with_itself_and_with_duckdb(server):
    duck = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name, rows in TABLES.items():
        duck.from_arrow(rows).create(name)
    # DuckDB calls the year 0 of an instant 1, meaning BC, and that of a wall clock 0.
    duck.execute("CREATE MACRO year(t) AS date_part('year', CAST(t AS TIMESTAMP))")
    wrong, counts = [], Counter()
    with connect(server) as first, connect(server) as second:
        usual = Session(first)
        plain = Session(second, "SET datafusion.optimizer.max_passes = 0")
        for case in (case for cases in by_setting(is_spark=False) for case in cases):
            is_time = case.kind in ("date", "time")
            value = f"CAST(CAST({case.sql} AS TIMESTAMPTZ) AS BIGINT)" if is_time else case.sql
            query = f"SELECT id, {value} AS v FROM {case.table}"
            ours, unoptimized = usual.rows(case, query), plain.rows(case, query)
            theirs = Refusal() if "both" in case.uses else in_duckdb(duck, case)
            if isinstance(ours, Refusal):
                is_alone = not isinstance(theirs, Refusal) or not isinstance(unoptimized, Refusal)
                counts["refused" if is_alone else "both refused"] += 1
                if is_alone:
                    print(f"refused: {case}\n  {ours}")
                continue
            counts["ran"] += 1
            # Without the optimizer, a part that cannot matter is worked out too, and may fail.
            if isinstance(unoptimized, Refusal):
                counts["failed unoptimized"] += 1
                continue
            if found := differences(ours, unoptimized):
                wrong.append(f"{case}\n  optimized, and not: {found}")
            elif case.kind == "bool":
                wrong.extend(filter(None, [usual.misplaced_rows(case, [row[1] for row in ours])]))
            if not isinstance(theirs, Refusal) and not has_rounded(duck, ours):
                counts["judged by DuckDB"] += 1
                leave_out = NEAR_A_CHANGE if "clock" in case.uses and case.zone != "UTC" else ()
                if found := differences(ours, theirs, leave_out):
                    wrong.append(f"{case}\n  ours, DuckDB's: {found}")
    report(wrong, counts)
    assert counts["judged by DuckDB"] >= 0.5 * len(SEEDS)
    assert counts["failed unoptimized"] <= 0.01 * len(SEEDS)
