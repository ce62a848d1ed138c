"""A parameter keeps its value in both dialects, and never becomes SQL."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan, nextafter
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rows import assert_same_rows

OSLO = ZoneInfo("Europe/Oslo")
EXACT = {
    "simple": [None, True, False],
    "integers": [0, -1, 2**31, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63)],
    "floats": [0.1, -0.0, 5e-324, 1.7976931348623157e308, nextafter(1, 2), inf, -inf, nan],
    "decimals": [Decimal(n) for n in ("0", "1.50", "-0.001", "9" * 38, "-0." + "9" * 38)],
    "bytes": [b"", b"\0'\\\xff"],
    "dates": [date.min, date(1969, 12, 31), date.max],
    "times": [time.min, time(1, 2, 3, 4), time.max],
    "timestamps": [datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999999), datetime.max],
    "instants": [
        datetime(2024, 1, 1, 1, 1, 1, 1, timezone(timedelta(hours=5, minutes=30))),
        datetime(2024, 10, 27, 2, 30, tzinfo=OSLO),
        datetime(2024, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
    ],
    "lists": [[], [1, None], [["a'"], [], ["b", "c"]]],
}
HOSTILE = [
    "",
    "'",
    "''",
    "\\",
    "\\'",
    "\\\\' OR TRUE --",
    "'; DROP TABLE t; --",
    '" OR ""="',
    "/* ? */ $1 $name ${x}",
    "\\n\\u0041\\x41\\%\\_",
    "\0\r\n\t\x1a",
    "é😀\u2028\ufeff\u02bc",
]


@pytest.fixture(scope="module", params=["datafusion", "spark"])
def db(request, icefold, warehouse):
    """In a zone that is not UTC, which must move no value."""
    with icefold.connect(warehouse.path, dialect=request.param) as connection:
        connection.sql("SET TIME ZONE 'America/Lima'")
        yield connection


def selected(db, values):
    columns = ", ".join(f"? AS c{place}" for place in range(len(values)))
    (row,) = db.sql(f"SELECT {columns}", values).to_pylist()
    return list(row.values())


@pytest.mark.parametrize("kind", EXACT)
def test_values_come_back_exactly(kind, db):
    values = EXACT[kind]
    assert_same_rows([{"all": selected(db, values)}], [{"all": values}])


def test_other_types_come_back_as_their_nearest(db):
    pairs = [
        (2**63, Decimal(2**63)),
        (-(10**37), Decimal(-(10**37))),
        (Decimal("1E+3"), Decimal(1000)),
        (UUID(int=2**127 + 5), UUID(int=2**127 + 5).bytes),
        (bytearray(b"ab"), b"ab"),
        ((1, 2), [1, 2]),
        ({"a'": 1, "b": None}, [("a'", 1), ("b", None)]),
        (np.int64(2**53 + 1), 2**53 + 1),
        (np.float32(0.5), 0.5),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (pd.Timestamp("2024-01-01 00:00:00.000001"), datetime(2024, 1, 1, 0, 0, 0, 1)),
    ]
    assert selected(db, [given for given, _ in pairs]) == [wanted for _, wanted in pairs]


def test_what_pandas_has_for_missing_is_null(db):
    assert selected(db, [pd.NaT, pd.NA]) == [None, None]


@pytest.mark.parametrize("span", [timedelta(0), timedelta(-3, 0, 1), timedelta(20000, 1, 1)])
def test_a_timedelta_moves_a_time_exactly(span, db):
    start = datetime(2024, 1, 1)
    assert db.sql("SELECT ? + ? AS a", [start, span]).to_pylist() == [{"a": start + span}]


def test_values_are_stored_and_found_again(db, warehouse):
    name = warehouse.new_name()
    row = {
        "n": -(2**63),
        "f": 0.1,
        "d": Decimal("-12.340"),
        "s": "it's \\",
        "b": b"\0\xff",
        "u": UUID(int=2**127 + 5),
        "day": date(1969, 12, 31),
        "wall": datetime(2024, 3, 31, 2, 30),
        "instant": datetime(2024, 7, 1, 12, 0, 0, 1, UTC),
    }
    db.sql(
        f"CREATE TABLE {name} (n BIGINT, f DOUBLE, d DECIMAL(9, 3), s STRING, b BINARY, u UUID,"
        " day DATE, wall TIMESTAMP_NTZ, instant TIMESTAMP_LTZ)"
    )
    db.sql(f"INSERT INTO {name} VALUES ({', '.join(f'${key}' for key in row)})", row)
    assert_same_rows(warehouse.rows(name), [row])
    condition = " AND ".join(f"{key} = ${key}" for key in row)
    assert db.sql(f"SELECT f FROM {name} WHERE {condition}", row).to_pylist() == [{"f": 0.1}]


def test_time_travel_and_procedures_take_values(db, warehouse):
    name = warehouse.create(pa.table({"a": [1, 2]}), files=2)
    first = warehouse.table(name).snapshots()[0].snapshot_id
    assert db.sql(f"SELECT a FROM {name} VERSION AS OF ?", [first]).to_pylist() == [{"a": 1}]
    db.sql(
        "CALL system.rewrite_data_files(table => ?, options => ?)", [name, {"rewrite-all": "true"}]
    )
    assert len(warehouse.data_files(name)) == 1
    db.sql("CALL system.expire_snapshots(table => ?, snapshot_ids => ?)", [name, [first]])
    assert warehouse.table(name).snapshot_by_id(first) is None


def test_hostile_text_stays_text(db, warehouse):
    assert selected(db, HOSTILE) == HOSTILE
    name = warehouse.new_name()
    db.sql(f"CREATE TABLE {name} (s STRING)")
    db.sql(f"INSERT INTO {name} VALUES {', '.join(['(?)'] * len(HOSTILE))}", HOSTILE)
    assert sorted(row["s"] for row in warehouse.rows(name)) == sorted(HOSTILE)
    for text in HOSTILE:
        assert db.sql(f"SELECT s FROM {name} WHERE s = ?", [text]).to_pylist() == [{"s": text}]


def test_marks_in_strings_names_and_comments_are_left_alone(db):
    sql = "SELECT 'é?' AS `a?`, /* ? */ '$1' AS b, -- ?\n ? AS c"
    assert db.sql(sql, [1]).to_pylist() == [{"a?": "é?", "b": "$1", "c": 1}]


def test_a_negative_value_is_one_value(db):
    assert db.sql("SELECT 1-? AS a, -? AS b", [-2, -3]).to_pylist() == [{"a": 3, "b": 3}]
    assert db.sql("SELECT ?::STRING AS a", [-1]).to_pylist() == [{"a": "-1"}]


def test_numbered_and_named_marks_may_repeat(db):
    wanted = [{"a": 2, "b": 1, "c": 2}]
    assert db.sql("SELECT $2 AS a, $1 AS b, $2 AS c", (1, 2)).to_pylist() == wanted
    assert db.sql("SELECT $y AS a, $x AS b, $y AS c", {"x": 1, "y": 2}).to_pylist() == wanted


def test_the_statements_of_a_script_share_the_values(db, warehouse):
    name = warehouse.new_name()
    script = f"CREATE TABLE {name} AS SELECT ? AS a; SELECT a, ? AS b FROM {name}"
    assert db.sql(script, ["x;", "y"]).to_pylist() == [{"a": "x;", "b": "y"}]


@pytest.mark.parametrize("dialects", [("spark", "datafusion"), ("datafusion", "spark")])
def test_values_survive_a_change_of_dialect_within_a_script(dialects, icefold, warehouse):
    db = icefold.connect(warehouse.path, dialect=dialects[0])
    script = f"SET icefold.dialect = '{dialects[1]}'; SELECT ? AS a"
    assert db.sql(script, [HOSTILE]).to_pylist() == [{"a": HOSTILE}]


@pytest.mark.parametrize(
    ("sql", "values", "words"),
    [
        ("SELECT ?, ?", [1], "takes 2 values, and 1"),
        ("SELECT ?", [1, 2], "takes 1 value"),
        ("SELECT ?, $1", [1], "every parameter"),
        ("SELECT $a", {"b": 1}, r"no value for \$a"),
        ("SELECT ?", "a", "a list, a tuple or a mapping"),
    ],
)
def test_values_must_match_the_marks(sql, values, words, db, icefold):
    with pytest.raises(icefold.InvalidError, match=words):
        db.sql(sql, values)


@pytest.mark.parametrize(
    "value",
    [
        {1},
        Decimal("NaN"),
        10**80,
        "\ud800",
        time(1, tzinfo=UTC),
        pd.Timestamp("2024-01-01 00:00:00.000000001"),
        pd.Timedelta(1501, "ns"),
        np.timedelta64(5, "ns"),
        np.datetime64("2024-01-01T00:00:00.000000001"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_change_is_refused(value, db, icefold):
    with pytest.raises(icefold.InvalidError):
        db.sql("SELECT ?", [value])
