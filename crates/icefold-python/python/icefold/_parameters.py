"""Puts a statement's values in as literals, so that they work in OPTIMIZE and CALL as in SELECT.

Only whole parameter tokens are replaced, and each value is spelled from its type, so it can never
become SQL.
"""

from __future__ import annotations

import datetime
import decimal
import numbers
import uuid
from collections.abc import Mapping, Sequence

from icefold._native import quote_text
from icefold.errors import InvalidError

Parameters = Sequence[object] | Mapping[str, object]

_MAX_DIGITS = 76


def fill(templates: list[tuple[bool, list[str]]], parameters: Parameters | None) -> list[list[str]]:
    """Each template says whether it is in Spark's dialect. Every second part is a parameter."""
    if parameters is None:
        # PREPARE has parameters of its own.
        return [parts for _, parts in templates]
    values = iter(_values([mark for _, parts in templates for mark in parts[1::2]], parameters))
    # The spaces keep a minus from making a comment, and a quote from joining what precedes it.
    return [
        [
            f" {literal(next(values), is_spark)} " if place % 2 else part
            for place, part in enumerate(parts)
        ]
        for is_spark, parts in templates
    ]


def place_before_filling(
    written: list[str], filled: list[str], line: int, column: int
) -> tuple[int, int]:
    """Where a line and column of the `filled` statement are in the one that the user wrote."""
    left = sum(len(own) + 1 for own in "".join(filled).split("\n")[: line - 1]) + column - 1
    before = ""
    for place, (own, part) in enumerate(zip(written, filled, strict=True)):
        if left < len(part):
            before += "" if place % 2 else own[:left]
            break
        before, left = before + own, left - len(part)
    return before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1


def _values(marks: list[str], parameters: Parameters) -> list[object]:
    if isinstance(parameters, Mapping):
        if missing := [mark for mark in marks if mark[1:] not in parameters]:
            raise InvalidError(f"there is no value for {missing[0]}; a mapping fills $name")
        return [parameters[mark[1:]] for mark in marks]
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence):
        raise InvalidError("the parameters must be a list, a tuple or a mapping")
    if all(mark == "?" for mark in marks):
        places = list(range(len(marks)))
    elif all(mark[0] == "$" and mark[1:].isdecimal() and int(mark[1:]) > 0 for mark in marks):
        places = [int(mark[1:]) - 1 for mark in marks]
    else:
        raise InvalidError("with a list of values, write every parameter as ? or every one as $1")
    if (wanted := max(places, default=-1) + 1) != len(parameters):
        raise InvalidError(f"the SQL takes {wanted} values, and {len(parameters)} were given")
    return [parameters[place] for place in places]


def _cast(text: str, kind: str) -> str:
    return f"CAST({quote_text(text)} AS {kind})"


def literal(value: object, is_spark: bool) -> str:
    """`value` as SQL."""
    match value:
        case None:
            return "NULL"
        case _ if type(value).__name__ in ("NAType", "NaTType"):
            return "NULL"
        case _ if type(value).__name__ == "timedelta64" or getattr(value, "nanoseconds", None):
            raise InvalidError("an interval must be a datetime.timedelta, without nanoseconds")
        case bool():
            return "TRUE" if value else "FALSE"
        case str():
            try:
                return quote_text(value)
            except UnicodeError as cause:
                raise InvalidError("a parameter is not valid Unicode") from cause
        case bytes() | bytearray() | memoryview():
            return f"X'{bytes(value).hex()}'"
        case uuid.UUID():
            return f"X'{value.hex}'"
        case numbers.Integral():
            whole = int(value)
            if not -(2**63) <= whole < 2**63:
                return _decimal(decimal.Decimal(whole))
            # The sign must not bind to what follows the parameter, such as a cast.
            return f"({whole})" if whole < 0 else str(whole)
        case decimal.Decimal():
            return _decimal(value)
        case float():
            return _cast(repr(float(value)), "DOUBLE")
        case datetime.datetime():
            return _timestamp(value)
        case datetime.date():
            return _cast(value.isoformat(), "DATE")
        case datetime.time() if value.tzinfo is None:
            return _cast(value.isoformat(), "TIME")
        case datetime.timedelta():
            micros = value // datetime.timedelta(microseconds=1)
            return f"INTERVAL '{decimal.Decimal(micros).scaleb(-6):f}' SECOND"
        case list() | tuple():
            items = ", ".join(literal(item, is_spark) for item in value)
            return f"array({items})" if is_spark else f"make_array({items})"
        case Mapping() if value:
            sides = (literal(side, is_spark) for pair in value.items() for side in pair)
            return f"map({', '.join(sides)})"
        case _ if type(value).__module__ == "numpy" and _is_simple(value):
            return literal(value.item(), is_spark)  # type: ignore[attr-defined]
    raise InvalidError(f"a value of type {type(value).__name__} cannot be a parameter")


def _is_simple(scalar: object) -> bool:
    """Whether it is one of NumPy's booleans or floats. Its times would come out as numbers."""
    return getattr(scalar, "ndim", 1) == 0 and type(scalar).__name__.startswith(("bool", "float"))


def _decimal(value: decimal.Decimal) -> str:
    if not value.is_finite() or abs(value.adjusted()) > _MAX_DIGITS:
        raise InvalidError(f"the number {value} fits no decimal type")
    whole, _, fraction = f"{value.copy_abs():f}".partition(".")
    digits = max(1, len(whole.lstrip("0")) + len(fraction))
    return _cast(f"{value:f}", f"DECIMAL({digits}, {len(fraction)})")


def _timestamp(value: datetime.datetime) -> str:
    # pandas has a missing time and nanoseconds among its subclasses.
    if value != value:
        return "NULL"
    if getattr(value, "nanosecond", 0):
        raise InvalidError("a time with nanoseconds cannot be a parameter; round it, or pass text")
    if value.utcoffset() is None:
        return _cast(value.isoformat(), "TIMESTAMP_NTZ")
    return _cast(value.astimezone(datetime.timezone.utc).isoformat(), "TIMESTAMP_LTZ")
