"""Two small tables of awkward values. Those of `extreme` make much arithmetic overflow."""

from __future__ import annotations

from datetime import date, datetime
from decimal import Decimal
from math import inf, nan
from typing import Any

import pyarrow as pa

ZONES = ("UTC", "America/New_York", "Asia/Kolkata", "America/Sao_Paulo", "Asia/Tokyo")
ROWS, FILES = 12, 4
#: Rows whose times are near a change of some zone's clocks.
NEAR_A_CHANGE = {4, 5, 6, 7}

SCHEMA = pa.schema(
    {
        "id": pa.int32(),
        "b": pa.bool_(),
        "i": pa.int32(),
        "l": pa.int64(),
        "m": pa.decimal128(9, 2),
        "w": pa.decimal128(38, 10),
        "f": pa.float32(),
        "x": pa.float64(),
        "s": pa.string(),
        "n": pa.string(),
        "t": pa.string(),
        "d": pa.date32(),
        "ts": pa.timestamp("us", "UTC"),
        "z": pa.timestamp("us"),
        "a": pa.list_(pa.int32()),
        "p": pa.map_(pa.string(), pa.int32()),
    }
)


def _each(read: Any, text: str) -> list[Any]:
    return [None if own == "-" else read(own) for own in text.split()]


_TIMES = """1969-12-31T23:59:59.999999 2023-12-31T20:00:00 2024-01-01T05:00:00 -
    2024-03-10T02:30:00 2024-03-09T07:30:00 2024-11-03T06:30:00 2018-11-04T00:30:00
    2024-01-31T23:00:00 2024-02-29T12:00:00.5 2024-12-30T00:00:00 2150-07-01T03:30:00"""
_FAR_TIMES = """0001-01-02T00:00:00 1500-03-01T12:00:00 1677-09-21T00:12:43 -
    1883-11-18T17:00:00 2024-11-03T01:30:00 2024-11-02T05:30:00 2024-11-04T06:30:00
    2262-04-11T23:47:17 5000-06-30T23:59:59.999999 9999-07-01T00:00:00 9999-12-30T00:00:00"""

_USUAL: dict[str, list[Any]] = {
    "id": list(range(ROWS)),
    "b": [True, True, True, False, False, False, None, None, None, True, False, None],
    "i": _each(int, "-7 -3 -1 1 1 2 - 3 5 12 100 1999"),
    "l": _each(int, "-100 - -2 1 2 3 4 7 - 31 86400 1704100000"),
    "m": _each(Decimal, "-2.55 -0.50 0.01 1.00 1.01 2.55 4.07 4.07 - 19.99 100.00 1234.56"),
    "w": _each(Decimal, "-1.1 - 0.0000000001 0.5 1.005 1.1 2.5 4.07 10 99.9999999999 1000 -"),
    "f": [-1.5, -0.5, -0.25, -0.0, -0.0, -0.0, 0.0, 0.1, None, 2.5, 1000.0, nan],
    "x": [-0.0, -0.0, None, -2.5, -1.0, 0.0, 0.1, 1.005, 4.07, 2.5, nan, 12345678.9],
    "s": [
        *("", " a b ", "A,b,,c", "a", "ab", "abc_%", None, "ann@example.org"),
        *("b\\d", "baaac", "Zoë Über", "日本語 x"),
    ],
    "n": ["1", "2", " 3 ", "-7", "+5", "007", None, "12", "100", "4", "31", "1999"],
    "t": [
        *("2024-01-01", "2024-02-29 12:00:00.5", "2024-01-01T05:00:00", None),
        *("2024-03-10 02:30:00", "2024-11-03 01:30:00", "2018-11-04", "2024-11-03 06:30:00Z"),
        *("2024-01-01 01:00:00+09:00", "1969-12-31 23:59:59", "2024-12-31", "2150-07-01"),
    ],
    "d": [own and own.date() for own in _each(datetime.fromisoformat, _TIMES)],
    "ts": _each(datetime.fromisoformat, _TIMES),
    "z": _each(datetime.fromisoformat, _TIMES),
    "a": [
        *([1, 2, 3], [3, 3, 1], [None, 2], [5, None, -1], None, [7, 7]),
        *([1, 100], [2, 1, 2, 1], [None, None], [12, 5], [-3, 1], [1, 1999]),
    ],
    "p": [[("a", 1), ("ab", None)], [], None, [("b", 2)]] * 3,
}

_EXTREME = _USUAL | {
    "i": _each(int, "-2147483648 -2000000000 -1 0 0 0 - 1 46341 16777217 2000000000 2147483647"),
    "l": [-(2**63), -(2**53) - 1, None, 0, 0, 1, 2**31, 2**32, 2**53, 2**53 + 1, 10**18, 2**63 - 1],
    "m": _each(Decimal, "-9999999.99 -0.01 0 0 0 0.49 0.50 1.50 - 2.50 4.07 9999999.99"),
    "w": _each(Decimal, f"-{'9' * 28}.5 - 0 0 1e-10 1 1.0000000001 1e15 1e20 1e27 {'9' * 28} -"),
    "f": [-inf, -3e38, -0.0, 0.0, 0.0, 0.0, 1e-30, 16777216.0, None, 3e38, inf, nan],
    "x": [-inf, -1e300, -1e-300, 0.0, 0.0, -0.0, nan, nan, nan, 2.0**53, None, inf],
    "n": ["1.5", "", "abc", "1e3", "NaN", "2147483648", None, "1d", "0", "-0.0", "true", " .5"],
    "t": [
        *("2024", "2024-1", "2024-1-5 3:4", "2024-02-30", "", "20240101", None, "0001-01-02"),
        *("9999-12-30 23:59:59.9999999", "2024-01-01 00:00:00 UTC+1", "2024-01-01Tx", "1/2/2024"),
    ],
    "d": [
        *_each(date.fromisoformat, "0001-01-01 1500-03-01 - 1582-10-10"),
        *_USUAL["d"][4:10],
        *(date(2262, 4, 12), date(9999, 12, 31)),
    ],
    "ts": _each(datetime.fromisoformat, _FAR_TIMES),
    "z": _each(datetime.fromisoformat, _FAR_TIMES),
    "a": [[], [0], None, [None]] * 3,
}

TABLES = {"usual": pa.table(_USUAL, SCHEMA), "extreme": pa.table(_EXTREME, SCHEMA)}
