"""What arrives from outside the lake: Debezium events, and a Hive folder of small files."""

import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import checksum
from harness.settings import Settings

ORDERS = (
    "id bigint NOT NULL, customer int, status string, note string, amount decimal(12, 2),"
    " is_gift boolean, due date, updated_at timestamp_ntz"
)
SALES = "id bigint, customer int, amount double, note string, day int"
_EVENTS_PER_FILE = 250_000
_FILES_PER_PARTITION = 100
_ROWS_PER_FILE = 100

_SOURCE = {"connector": "postgresql", "db": "shop", "schema": "public", "table": "orders"}
_TYPES: dict[str, dict[str, object]] = {
    "id": {"type": "int64"},
    "customer": {"type": "int32"},
    "status": {"type": "string"},
    "note": {"type": "string"},
    "amount": {
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "version": 1,
        "parameters": {"scale": "2", "connect.decimal.precision": "12"},
    },
    "is_gift": {"type": "boolean"},
    "due": {"type": "int32", "name": "io.debezium.time.Date", "version": 1},
    "updated_at": {"type": "int64", "name": "io.debezium.time.MicroTimestamp", "version": 1},
}

# Half as many keys as events. A key's event is a create unless the key has a row, which the
# event `previous` wrote. One event in ten is a delete, perhaps of no row. So keys begin at 1: a
# delete of 0 that finds no row is refused, since Debezium also sends 0 for a value that it lacks.
_EVENTS = """
    CREATE TABLE events AS
    SELECT n, id, lag(n) OVER by_key AS previous,
        CASE WHEN is_delete THEN 'd'
            WHEN coalesce(lag(is_delete) OVER by_key, true) THEN 'c' ELSE 'u' END AS op
    FROM (SELECT n, 1 + (hash(n) % {keys})::BIGINT AS id, hash(n, 'op') % 10 = 0 AS is_delete
        FROM range({events}) AS numbers(n))
    WINDOW by_key AS (PARTITION BY id ORDER BY n);

    CREATE MACRO cents(n) AS (hash(n, 'amount') % 8000000)::BIGINT;
    CREATE MACRO sent(id, n) AS struct_pack(
        id := id,
        customer := (hash(id) % 100000)::INTEGER,
        status := ['new', 'paid', 'shipped', 'returned'][1 + n % 4],
        note := 'order ' || hex(hash(n, 'note')),
        amount := base64(unhex(printf('%06x', cents(n)))),
        is_gift := n % 7 = 0,
        due := (19000 + n % 1000)::INTEGER,
        updated_at := 1700000000000000 + n * 1001);
"""
_LINES = """
    SELECT to_json(struct_pack(
        before := CASE WHEN op != 'c' THEN sent(id, coalesce(previous, n)) END,
        after := CASE WHEN op != 'd' THEN sent(id, n) END,
        source := struct_insert({source}, lsn := n),
        op := op,
        ts_ms := 1700000000000 + n))::VARCHAR
    FROM (FROM events WHERE n >= {start} AND n < {stop} ORDER BY n)
"""
_ROWS_LEFT = """
    SELECT * EXCLUDE (n) REPLACE (
        (cents(n) * 0.01)::DECIMAL(12, 2) AS amount,
        DATE '1970-01-01' + due AS due,
        make_timestamp(updated_at) AS updated_at)
    FROM (SELECT n, unnest(sent(id, n)) FROM events
        WHERE op != 'd' AND n IN (SELECT max(n) FROM events GROUP BY id))
"""


class Source:
    """A folder that is built once, and the checksum of the table that it must give."""

    def __init__(self, settings: Settings, name: str, build: Callable[[Path], str]) -> None:
        self.folder = settings.data / "incoming" / name
        # Written last, so an interrupted build starts again.
        record = self.folder.with_suffix(".checksum")
        if not record.exists():
            start = time.perf_counter()
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            record.write_text(build(self.folder))
            print(f"built {name} in {time.perf_counter() - start:.1f} s", file=sys.stderr)
        self.checksum = record.read_text()


def digest(batches: pa.RecordBatchReader) -> str:
    return checksum.of_batches(batches, batches.schema.names)


def _schema() -> str:
    """Kafka Connect's description of an event, which it repeats on every line."""

    def field(name: str, kind: str, /, **more: object) -> dict[str, object]:
        return {"type": kind, **more, "optional": True, "field": name}

    columns = [{**kind, "optional": name != "id", "field": name} for name, kind in _TYPES.items()]
    source = [*(field(name, "string") for name in _SOURCE), field("lsn", "int64")]
    fields = [
        *(field(row, "struct", fields=columns, name="shop.Value") for row in ("before", "after")),
        field("source", "struct", fields=source, name="io.debezium.connector.postgresql.Source"),
        field("op", "string"),
        field("ts_ms", "int64"),
    ]
    schema = {"type": "struct", "fields": fields, "optional": False, "name": "shop.Envelope"}
    return json.dumps(schema, separators=(",", ":"))


def write_events(folder: Path, *, events: int, has_schema: bool) -> str:
    """Changes to ORDERS from an empty table on, with whole rows before and after."""
    start, end = (f'{{"schema":{_schema()},"payload":', "}\n") if has_schema else ("", "\n")
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(_EVENTS.format(events=events, keys=max(1, events // 2)))
        for number, first in enumerate(range(0, events, _EVENTS_PER_FILE)):
            query = _LINES.format(source=_SOURCE, start=first, stop=first + _EVENTS_PER_FILE)
            with (folder / f"{number}.json").open("w") as file:
                file.writelines(start + line + end for (line,) in database.sql(query).fetchall())
        return digest(database.sql(_ROWS_LEFT).to_arrow_reader())


def write_hive(folder: Path, *, files: int) -> str:
    """Rows of SALES in folders by day, without field ids."""
    ids, random = np.arange(files * _ROWS_PER_FILE), np.random.default_rng(9)
    rows = pa.table(
        {
            "id": ids,
            "customer": random.integers(100_000, size=len(ids), dtype=np.int32),
            "amount": random.random(len(ids)) * 1000,
            "note": pa.array(random.integers(1 << 40, size=len(ids))).cast(pa.string()),
            "day": (ids // (_ROWS_PER_FILE * _FILES_PER_PARTITION)).astype(np.int32),
        }
    )
    stored = rows.drop_columns("day")
    for number in range(files):
        partition = folder / f"day={number // _FILES_PER_PARTITION}"
        partition.mkdir(exist_ok=True)
        own = stored.slice(number * _ROWS_PER_FILE, _ROWS_PER_FILE)
        pq.write_table(own, partition / f"part-{number:05}.parquet", store_schema=False)
    return digest(rows.to_reader())
