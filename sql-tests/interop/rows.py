"""Compares rows from different engines exactly, in any order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

Row = dict[str, Any]

UUID_TEXT = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def plain(value: Any) -> Any:
    """Remove what differs only by engine: a UUID's Python type, and the name of a time zone."""
    if isinstance(value, UUID) or (isinstance(value, str) and UUID_TEXT.fullmatch(value)):
        return UUID(str(value)).bytes
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.astimezone(UTC)
    if isinstance(value, Mapping):
        return {name: plain(field) for name, field in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def assert_same_rows(actual: Iterable[Row], expected: Iterable[Row], reader: str = "") -> None:
    """Compare as text, so that NaN equals NaN, -0.0 differs from 0.0 and field order counts."""
    got, wanted = (Counter(repr(plain(row)) for row in rows) for rows in (actual, expected))
    if got != wanted:
        lines = [f"{reader or 'the reader'} returned {got.total()} rows for {wanted.total()}"]
        lines += [f"missing: {row[:900]}" for row in sorted((wanted - got).elements())[:3]]
        lines += [f"surplus: {row[:900]}" for row in sorted((got - wanted).elements())[:3]]
        raise AssertionError("\n".join(lines))
