"""Change events as Debezium writes them, and the table that they must leave."""

from __future__ import annotations

import json
import random
from collections.abc import Iterable
from pathlib import Path

from rows import Row

COLUMNS = "id bigint NOT NULL, part int, note string"


def event(op: str, before: Row | None = None, after: Row | None = None) -> Row:
    source = {"connector": "postgresql", "db": "shop", "table": "orders"}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1700000000000}


def described(name: str, kind: str, logical: str | None = None, **more: object) -> Row:
    """Describe a field as Kafka Connect does."""
    return {"type": kind, "optional": True, "field": name, "name": logical, **more}


def with_schema(payload: Row, fields: list[Row]) -> Row:
    rows = [described(name, "struct", "shop.Value", fields=fields) for name in ("before", "after")]
    schema = {"type": "struct", "fields": [*rows, described("op", "string")]}
    return {"schema": schema | {"name": "shop.Envelope"}, "payload": payload}


def lines(events: Iterable[object]) -> str:
    return "".join(json.dumps(each) + "\n" for each in events)


def append(file: Path, events: Iterable[object]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as text:
        text.write(lines(events))
    return file


def apply_changes(table: str, source: Path | str, more: str = "", key: str = "id") -> str:
    arguments = [f"table => '{table}'", f"source => '{source}'", key and f"key => '{key}'", more]
    return f"CALL system.apply_changes({', '.join(filter(None, arguments))})"


class Database:
    """A table of COLUMNS that changes at random. Its keys are few, so they keep coming back."""

    def __init__(self, keys: int = 40) -> None:
        self._keys = keys
        self._random = random.Random(keys)
        self._rows: dict[int, Row] = {}
        self._changes = 0

    @property
    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def change(self, count: int) -> list[Row]:
        """Make inserts, deletes and updates, some of the key or of `part`, and return them."""
        return [self._change() for _ in range(count)]

    def _change(self) -> Row:
        self._changes += 1
        id, other, luck = (self._random.randrange(end) for end in (self._keys, self._keys, 4))
        before = self._rows.pop(id, None)
        if before and luck == 0:
            return event("d", before)
        if before and luck == 1 and other not in self._rows:
            id = other
        after = self._rows[id] = {"id": id, "part": other % 3, "note": f"change {self._changes}"}
        return event("u" if before else "c", before, after)
