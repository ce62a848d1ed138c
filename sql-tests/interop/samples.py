"""Test data, the same on every run."""

from __future__ import annotations

import random
from datetime import date, datetime, time
from decimal import Decimal
from math import inf, nan, nextafter
from typing import Any
from uuid import UUID

import pyarrow as pa


def decimals(precision: int, scale: int) -> tuple[pa.DataType, list[Any]]:
    most = 10**precision - 1
    unscaled = [-most, -129, -128, -1, 0, 1, 127, 128, most]
    return pa.decimal128(precision, scale), [Decimal(f"{n}e-{scale}") for n in unscaled]


MOMENTS = [
    datetime(1600, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(1970, 1, 1),
    datetime(1970, 1, 1, 0, 0, 0, 1),
    datetime(2024, 2, 29, 12),
    datetime(3000, 1, 1),
]

#: The awkward values of each primitive type, in ascending order.
PRIMITIVES: dict[str, tuple[pa.DataType, list[Any]]] = {
    "c_boolean": (pa.bool_(), [False, True]),
    "c_int": (pa.int32(), [-(2**31), -1, 0, 1, 2**31 - 1]),
    "c_long": (pa.int64(), [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "c_float": (pa.float32(), [-inf, -1.5, -0.0, 0.0, 1e-45, 0.1, inf, nan]),
    "c_double": (pa.float64(), [-inf, -1e308, -0.0, 0.0, 1.0, nextafter(1, 2), inf, nan]),
    "c_decimal9": decimals(9, 2),
    "c_decimal18": decimals(18, 0),
    "c_decimal19": decimals(19, 4),
    "c_decimal38": decimals(38, 10),
    "c_date": (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(1970, 1, 1), date.max]),
    "c_time": (pa.time64("us"), [time.min, time(0, 0, 0, 1), time(12), time.max]),
    "c_timestamp": (pa.timestamp("us"), MOMENTS),
    "c_timestamptz": (pa.timestamp("us", "UTC"), MOMENTS),
    "c_string": (
        pa.string(),
        [
            "",
            "\0",
            "a" * 70 + "1",
            "a" * 70 + "2",
            "m",
            "z" * 5000,
            "é" * 17,
            "\ud7ff" * 17,
            "\uffff",
            "😀" * 15 + "\U0010ffff" * 2,
            "\U0010ffff" * 17,
        ],
    ),
    "c_binary": (
        pa.binary(),
        [b"", b"\0", b"\0" * 70, b"\x7f", b"\x80" + b"\xff" * 20, b"\xff" * 20],
    ),
    "c_fixed": (pa.binary(3), [b"\0\0\0", b"\x7f\xff\xff", b"\x80\0\0", b"\xff\xff\xff"]),
    "c_uuid": (pa.uuid(), [UUID(int=n).bytes for n in (0, 1, 2**127 - 1, 2**127, 2**128 - 1)]),
    "c_all_null": (pa.binary(), []),
}

#: Types that Spark SQL has no counterpart for.
NOT_IN_SPARK = ["c_time"]

POINT = pa.struct({"x": pa.float64(), "inner": pa.struct({"label": pa.string()})})
NESTED: dict[str, tuple[pa.DataType, list[Any]]] = {
    "c_struct": (
        POINT,
        [{}, {"x": nan, "inner": {}}, {"x": -0.0, "inner": {"label": "l" * 40}}, {"x": 2.5}],
    ),
    "c_list": (pa.list_(pa.string()), [[], [None], ["a", "", None, "b" * 100]]),
    "c_lists": (pa.list_(pa.list_(pa.int32())), [[], [[]], [None, [1, None], [2]]]),
    "c_points": (pa.list_(POINT), [[], [None, {}], [{"x": 1.0, "inner": {"label": "p"}}]]),
    "c_map": (pa.map_(pa.string(), pa.float64()), [[], [("a", None)], [("b", nan), ("a", 1.0)]]),
    "c_map_of_lists": (pa.map_(pa.int32(), pa.list_(pa.int64())), [[(1, []), (2, None), (3, [4])]]),
}


def every_type(rows: int = 240) -> pa.Table:
    """Return a unique `id` and a column of each type, with nulls, each shuffled by itself."""
    generator = random.Random(1)
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (kind, values) in (PRIMITIVES | NESTED).items():
        # PyIceberg turns a null list of structs into an empty one.
        nulls = [] if name == "c_points" else [None]
        column = ([*values, *nulls] * rows)[:rows]
        generator.shuffle(column)
        columns[name] = pa.array(column, kind)
    return pa.table(columns)


def points(rows: int) -> pa.Table:
    """Return a unique `id`, independent keys of very different ranges, and incompressible text."""
    generator = random.Random(2)
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "a": pa.array([generator.randrange(100) for _ in range(rows)], pa.int32()),
            "b": pa.array([generator.randrange(10**12) for _ in range(rows)], pa.int64()),
            "text": [generator.randbytes(20).hex() for _ in range(rows)],
        }
    )
