"""Change events in, with `apply_changes`, and changes out, with `table_changes` and `tail`."""

import base64
import gzip
import json
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest

from debezium import COLUMNS, Database, append, apply_changes, described, event, lines, with_schema
from harness import TIMEOUT_SECONDS
from rows import assert_same_rows
from spark_tables import PLAIN, UPGRADED, History

NOTHING_NEW = {
    "applied_changes_count": 0,
    "upserted_rows_count": 0,
    "deleted_keys_count": 0,
    "commits_count": 0,
    "snapshot_id": None,
}


@pytest.fixture
def create(icefold, warehouse):
    def create(columns=COLUMNS, by="", version=2):
        name, by = warehouse.new_name(), by and f"PARTITIONED BY ({by})"
        properties = f"TBLPROPERTIES ('format-version' = '{version}')"
        icefold.sql(f"CREATE TABLE {name} ({columns}) {by} {properties}")
        return name

    return create


@pytest.fixture
def assert_holds(icefold, spark):
    def check(name, expected):
        assert_same_rows(spark.rows(f"SELECT * FROM {name}"), expected, "Spark")
        assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")

    return check


@pytest.fixture
def applied(icefold):
    """Runs `apply_changes`, and returns how many changes it applied."""
    return lambda *call: icefold.sql(apply_changes(*call))[0]["applied_changes_count"]


def history(warehouse, name):
    snapshots = warehouse.metadata(name).get("snapshots", [])
    return [own["snapshot-id"] for own in sorted(snapshots, key=lambda s: s["sequence-number"])]


def expire(name):
    return f"CALL system.expire_snapshots('{name}', older_than => TIMESTAMP '2200-01-01 00:00:00')"


def roll_back(name, snapshot_id):
    return f"CALL system.rollback_to_snapshot('{name}', {snapshot_id})"


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None or condition(), f"it ended with status {process.returncode}"
        assert time.monotonic() < deadline
        time.sleep(0.002)


# Events


def flattened(change):
    """As ExtractNewRecordState leaves it, where a change of the key comes as two events."""
    before, after = change["before"], change["after"]
    if before and (not after or after["id"] != before["id"]):
        yield before | {"__deleted": "true"}
    if after:
        yield after | {"__deleted": "false"}


def with_tombstone(tombstone):
    return lambda change: [change, tombstone] if change["op"] == "d" else [change]


FIELDS = [described("id", "int64"), described("part", "int32"), described("note", "string")]
FORMS = {
    "bare": lambda change: [change],
    "with_schema": lambda change: [with_schema(change, FIELDS)],
    "with_tombstones": with_tombstone(None),
    "with_wrapped_tombstones": with_tombstone({"schema": None, "payload": None}),
    "flattened": flattened,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_events(form, create, icefold, warehouse, assert_holds, tmp_path):
    name, database = create(), Database()
    changes = database.change(200)
    assert any(own["op"] == "u" and own["before"]["id"] != own["after"]["id"] for own in changes)
    append(tmp_path / "a.json", [line for change in changes for line in FORMS[form](change)])
    more = "format => 'debezium-json', batch_size => 70"
    [result] = icefold.sql(apply_changes(name, tmp_path / "a.json", more))
    assert result["commits_count"] == len(history(warehouse, name)) >= 3
    assert result["snapshot_id"] == warehouse.head(name)
    assert_holds(name, database.rows)


@pytest.mark.parametrize(
    ("by", "key", "version"),
    [("", "id", 3), ("bucket(4, id)", "id", 2), ("part", "id, part", 2), ("part", "part, id", 3)],
)
def test_kinds_of_tables(by, key, version, create, applied, icefold, assert_holds, tmp_path):
    name, database = create(by=by, version=version), Database()
    for number in range(2):
        append(tmp_path / f"{number}.json", database.change(100))
        assert applied(name, tmp_path, "batch_size => 50", key) == 100
        assert_holds(name, database.rows)
        icefold.optimize(name, "ZORDER BY id, note")
    assert_holds(name, database.rows)


def test_files_of_earlier_specs_are_reached(applied, spark, warehouse, assert_holds, tmp_path):
    """The key comes from the identifier fields."""
    t, database = History(spark, warehouse, warehouse.new_name(), "v2"), Database()
    t.create(COLUMNS, "bucket(2, id)")
    for number, change in enumerate(
        [
            "SET IDENTIFIER FIELDS id",
            "REPLACE PARTITION FIELD id_bucket WITH truncate(16, id)",
            "DROP PARTITION FIELD truncate(16, id)",
            "ADD PARTITION FIELD part",
        ]
    ):
        t.alter(change)
        applied(t.name, append(tmp_path / f"{number}.json", database.change(30)), "", "")
        assert_holds(t.name, database.rows)


def test_the_last_change_of_a_key_counts(create, icefold, assert_holds, tmp_path):
    def row(id, note=None):
        return {"id": id, "part": 0, "note": note}

    name = create()
    icefold.sql(f"INSERT INTO {name} VALUES (1, 0, 'a'), (2, 0, 'b'), (3, 0, 'c'), (4, 0, 'd')")
    changes = [
        event("r", None, row(1, "read again")),
        event("u", None, row(2, "no row before")),
        event("d", {"id": 3, "part": None, "note": None}),
        event("u", row(4, "d"), row(5, "moved")),
        event("c", None, row(6)),
        event("d", row(6)),
        event("d", row(7)),
        event("c", None, row(7, "back")),
    ]
    [result] = icefold.sql(apply_changes(name, append(tmp_path / "a.json", changes)))
    assert list(result.values())[:4] == [8, 4, 3, 1]
    notes = {1: "read again", 2: "no row before", 5: "moved", 7: "back"}
    assert_holds(name, [row(id, note) for id, note in notes.items()])


@pytest.mark.parametrize(
    ("table", "key", "words"),
    [
        ({"version": 1}, "id", "format version 1"),
        ({}, "", "no identifier fields"),
    ],
)
def test_tables_that_cannot_take_changes(table, key, words, create, icefold, warehouse, tmp_path):
    name, source = create(**table), append(tmp_path / "a.json", Database().change(3))
    assert words in icefold.error(apply_changes(name, source, key=key))
    assert history(warehouse, name) == []


# Encodings


def digits(unscaled):
    length = (unscaled + (unscaled < 0)).bit_length() // 8 + 1
    return base64.b64encode(unscaled.to_bytes(length, signed=True)).decode()


DEBEZIUM, CONNECT = "io.debezium.time.", "org.apache.kafka.connect.data."
DAY, SECONDS, CLOCK = date(2024, 2, 29), 1_709_210_096, 45_296
MILLI, MICRO = (datetime(2024, 2, 29, 12, 34, 56, micros) for micros in (789_000, 789_012))
INSTANT, PRICE = MICRO.replace(tzinfo=UTC), Decimal("-1234.50")
#: The column's type, Kafka Connect's type and name for it, what is sent, and what that means.
ENCODINGS = {
    "day": ("date", "int32", DEBEZIUM + "Date", 19_782, DAY),
    "day_connect": ("date", "int32", CONNECT + "Date", -1, date(1969, 12, 31)),
    "day_iso": ("date", "string", DEBEZIUM + "IsoDate", "2024-02-29Z", DAY),
    "ms": ("timestamp_ntz", "int64", DEBEZIUM + "Timestamp", SECONDS * 1000 + 789, MILLI),
    "ms_connect": ("timestamp_ntz", "int64", CONNECT + "Timestamp", SECONDS * 1000 + 789, MILLI),
    "us": ("timestamp_ntz", "int64", DEBEZIUM + "MicroTimestamp", SECONDS * 10**6 + 789_012, MICRO),
    "ns": (
        "timestamp_ntz",
        "int64",
        DEBEZIUM + "NanoTimestamp",
        SECONDS * 10**9 + 789_012_000,
        MICRO,
    ),
    "iso": ("timestamp_ntz", "string", DEBEZIUM + "IsoTimestamp", f"{MICRO.isoformat()}Z", MICRO),
    "zoned": (
        "timestamptz",
        "string",
        DEBEZIUM + "ZonedTimestamp",
        "2024-02-29T14:34:56.789012+02:00",
        INSTANT,
    ),
    "precise": ("decimal(9, 2)", "bytes", CONNECT + "Decimal", digits(-123_450), PRICE),
    "huge": (
        "decimal(38, 2)",
        "bytes",
        CONNECT + "Decimal",
        digits(10**38 - 1),
        Decimal("9" * 36 + ".99"),
    ),
    "variable": (
        "decimal(9, 2)",
        "struct",
        "io.debezium.data.VariableScaleDecimal",
        {"scale": 1, "value": digits(-12_345)},
        PRICE,
    ),
    "as_string": ("decimal(9, 2)", "string", None, "-1234.5", PRICE),
    "as_double": ("decimal(9, 2)", "double", None, -1234.5, PRICE),
    "blob": ("binary", "bytes", None, "AP8=", b"\x00\xff"),
    "flag": ("boolean", "boolean", None, True, True),
    "tags": ("array<string>", "array", None, ["é", None], ["é", None]),
}
#: Spark has no time of day.
TIMES = {
    "us": ("time", "int64", DEBEZIUM + "MicroTime", CLOCK * 10**6 + 789_012, MICRO.time()),
    "ns": ("time", "int64", DEBEZIUM + "NanoTime", CLOCK * 10**9 + 789_012_000, MICRO.time()),
    "iso": ("time", "string", DEBEZIUM + "IsoTime", "12:34:56.789012Z", MICRO.time()),
    "zoned": ("time", "string", DEBEZIUM + "ZonedTime", "12:34:56.789Z", MILLI.time()),
}
#: What cannot be read without the schema, and what `encodings` says in its place.
IN_DOUBT = {
    "millis": ("time", "int32", DEBEZIUM + "Time", CLOCK * 1000 + 789, MILLI.time()),
    "micros": (
        "timestamp_ntz",
        "int64",
        DEBEZIUM + "MicroTimestamp",
        -1,
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
    ),
    "base64": ("decimal(9, 2)", "bytes", CONNECT + "Decimal", "1234", Decimal("-26588.24")),
    "text": ("decimal(9, 2)", "string", None, "1234", Decimal("1234.00")),
}


def encoded(cases, has_schema):
    """Return the columns, events for a row of values and a row of nulls, and those rows."""
    columns = ", ".join(["id int", *(f"{name} {case[0]}" for name, case in cases.items())])
    nulls = {"id": 2} | dict.fromkeys(cases)
    sent, meant = ({"id": 1} | {name: case[n] for name, case in cases.items()} for n in (3, 4))
    events = [event("c", None, row) for row in (sent, nulls)]
    fields = [
        described(name, *case[1:3], parameters={"scale": "2"}) for name, case in cases.items()
    ]
    if has_schema:
        events = [with_schema(own, [described("id", "int32"), *fields]) for own in events]
    return columns, events, [meant, nulls]


#: What those of ENCODINGS need that have another reading without the schema.
SAID = {"ms": "millis", "ms_connect": "millis", "precise": "base64:2", "huge": "base64:2"}


@pytest.mark.parametrize("has_schema", [True, False])
@pytest.mark.parametrize("column", ENCODINGS)
def test_encodings(column, has_schema, create, applied, icefold, tmp_path):
    columns, events, rows = encoded({column: ENCODINGS[column]}, has_schema)
    name, source, more = create(columns), append(tmp_path / "a.json", events), ""
    if column in SAID and not has_schema:
        more = f"encodings => map('{column}', '{SAID[column]}')"
        assert f"'{SAID[column]}')" in icefold.error(apply_changes(name, source))
    applied(name, source, more)
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows)


@pytest.mark.parametrize("has_schema", [True, False])
def test_encodings_of_times(has_schema, create, applied, icefold, warehouse, tmp_path):
    columns, events, rows = encoded(TIMES, has_schema)
    name, source, more = create(columns), append(tmp_path / "a.json", events), ""
    if not has_schema:
        more = "encodings => map('ns', 'nanos')"
        assert "'nanos')" in icefold.error(apply_changes(name, source))
    applied(name, source, more)
    icefold.optimize(name, "FULL")
    assert_same_rows(warehouse.rows(name), rows, "PyIceberg")


@pytest.mark.parametrize("encoding", IN_DOUBT)
def test_an_encoding_is_never_guessed(encoding, create, applied, icefold, tmp_path):
    columns, bare, rows = encoded({"v": IN_DOUBT[encoding]}, has_schema=False)
    name, source = create(columns), append(tmp_path / "bare.json", bare)
    message = icefold.error(apply_changes(name, source))
    assert "bare.json, line 1" in message
    assert "encodings =>" in message
    applied(name, source, f"encodings => map('v', '{encoding}')")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows)

    _, events, _ = encoded({"v": IN_DOUBT[encoding]}, has_schema=True)
    assert applied(name, append(tmp_path / "described.json", events)) == 2
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows)


def test_a_decimal_takes_its_scale_from_the_schema(create, applied, icefold, tmp_path):
    def change(id, scale):
        price = described("price", "bytes", CONNECT + "Decimal", parameters={"scale": str(scale)})
        return with_schema(event("c", None, {"id": id, "price": digits(125)}), [price])

    name = create("id int, price decimal(9, 2)")
    applied(name, append(tmp_path / "a.json", [change(1, 0), change(2, 2)]))
    prices = [{"price": Decimal("125.00")}, {"price": Decimal("1.25")}]
    assert_same_rows(icefold.select(f"SELECT price FROM {name}"), prices)
    source = append(tmp_path / "a.json", [change(3, 3)])
    assert "a.json, line 3" in icefold.error(apply_changes(name, source))


# Each change once


def test_a_rerun_commits_nothing(create, applied, icefold, warehouse, assert_holds, tmp_path):
    name, database = create(), Database()
    append(tmp_path / "a.json", database.change(60))
    assert applied(name, tmp_path, "batch_size => 20") == 60

    for between in ["SELECT 1", f"OPTIMIZE {name} ZORDER BY id, note", expire(name)]:
        icefold.sql(between)
        before = warehouse.metadata_location(name), warehouse.stored(name)
        assert icefold.sql(apply_changes(name, f"{tmp_path.as_uri()}/")) == [NOTHING_NEW], between
        assert (warehouse.metadata_location(name), warehouse.stored(name)) == before
    [left] = warehouse.metadata(name)["snapshots"]
    assert left["summary"]["operation"] == "replace"

    append(tmp_path / "a.json", database.change(5))
    assert applied(name, tmp_path) == 5
    assert_holds(name, database.rows)


def test_the_position_outlasts_sparks_upkeep(create, applied, spark, warehouse, tmp_path):
    name = create()
    applied(name, append(tmp_path / "a.json", Database().change(20)))
    spark.run(f"INSERT INTO {name} VALUES (100, 0, 'Spark')")
    spark.table(name).expireSnapshots().expireOlderThan(1 << 62).commit()
    assert len(history(warehouse, name)) == 1
    assert applied(name, tmp_path / "a.json") == 0


def test_grown_and_new_files(create, applied, assert_holds, tmp_path):
    name, database = create(), Database()
    first = tmp_path / "part-9.json"
    first.write_text(lines(database.change(30)).rstrip())
    assert applied(name, tmp_path) == 30

    first.write_text(f"{first.read_text()}\n{lines(database.change(20))}")
    append(tmp_path / "part-10.json", database.change(20))
    (tmp_path / "part-11.json.gz").write_bytes(gzip.compress(lines(database.change(20)).encode()))
    (tmp_path / "_SUCCESS").write_text("no event")
    (tmp_path / ".part-12.json.tmp").write_text("no event")
    assert applied(name, tmp_path) == 60
    first.touch()
    assert applied(name, tmp_path) == 0
    assert_holds(name, database.rows)


def test_a_file_that_was_changed_is_refused(create, applied, icefold, warehouse, tmp_path):
    name, source = create(), append(tmp_path / "a.json", Database().change(10))
    applied(name, source)
    source.write_text(lines(Database(7).change(20)))
    assert "changed within the 10 lines" in icefold.error(apply_changes(name, source))
    assert len(history(warehouse, name)) == 1


def test_more_files_than_are_known_by_name(
    create, applied, icefold, warehouse, assert_holds, tmp_path
):
    name, database = create(), Database()

    def add(numbers):
        for number in numbers:
            append(tmp_path / f"{number}.json", database.change(2))
        return applied(name, tmp_path, "batch_size => 75")

    def size_of_position():
        properties = warehouse.metadata(name)["properties"]
        [position] = (own for key, own in properties.items() if key.startswith("icefold.changes."))
        return len(position)

    assert add(range(100, 180)) == 160
    size = size_of_position()
    assert add([]) == 0
    assert add(range(180, 300)) == 240
    assert size_of_position() < 1.1 * size
    assert add([299]) == 2

    late = append(tmp_path / "7.json", [event("d", database.rows[0])])
    assert "give its new lines a later name" in icefold.error(apply_changes(name, tmp_path))
    late.unlink()
    for number in range(100, 150):
        (tmp_path / f"{number}.json").unlink()
    assert add([300]) == 2
    assert_holds(name, database.rows)


def test_a_rollback_takes_the_position_back(
    create, applied, icefold, warehouse, assert_holds, tmp_path
):
    name, database = create(), Database()
    icefold.sql(f"INSERT INTO {name} VALUES (100, 0, 'first')")
    source = append(tmp_path / "a.json", database.change(60))
    applied(name, source, "batch_size => 20")
    before, first, *_ = history(warehouse, name)

    for snapshot_id, again in [(first, 40), (before, 60)]:
        icefold.sql(roll_back(name, snapshot_id))
        assert applied(name, source) == again
        assert_holds(name, [*database.rows, {"id": 100, "part": 0, "note": "first"}])


@pytest.mark.parametrize("by_spark", ["nothing", "rollback", "expiry"])
def test_a_rollback_that_expiry_has_hidden(
    by_spark, create, applied, icefold, spark, warehouse, tmp_path
):
    """What is left must not pass for the position before the rollback."""
    name, database = create(), Database()
    source = append(tmp_path / "a.json", database.change(60))
    applied(name, source, "batch_size => 20")
    run = spark.run if by_spark == "rollback" else icefold.sql
    run(roll_back(name, history(warehouse, name)[0]))
    icefold.optimize(name, "FULL")
    if by_spark == "expiry":
        spark.table(name).expireSnapshots().expireOlderThan(1 << 62).commit()
    else:
        icefold.sql(expire(name))

    assert len(history(warehouse, name)) == 1
    assert applied(name, source) == 40
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), database.rows)


def test_a_rollback_to_a_position_that_has_expired(create, applied, icefold, warehouse, tmp_path):
    name, database = create(), Database()
    applied(name, source := append(tmp_path / "a.json", database.change(20)))
    icefold.sql(f"OPTIMIZE {name} FULL; {expire(name)}")
    applied(name, append(source, database.change(20)))

    for step in [
        roll_back(name, history(warehouse, name)[0]),
        f"OPTIMIZE {name} FULL; {expire(name)}",
    ]:
        icefold.sql(step)
        message = icefold.error(apply_changes(name, source))
        assert "rolled back" in message
    icefold.sql(f"ALTER TABLE {name} {message[message.index('UNSET') :].splitlines()[0]}")
    assert applied(name, source) == 40
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), database.rows)


BAD_LINES = {
    "cut_short": ('{"op": "c", "after": {"id": 1, ', "no JSON object"),
    "unknown_op": ('{"op": "x", "after": {"id": 1}}', "must be c, r, u or d"),
    "truncate": ('{"op": "t", "before": null, "after": null}', "truncates"),
    "no_key": ('{"op": "d", "before": {"note": "a"}}', "lacks the key column id"),
    "null_key": ('{"op": "c", "after": {"id": null}}', "id is null"),
    "wrong_type": ('{"op": "c", "after": {"id": 1, "part": 1.5}}', "column part"),
    "unknown_column": ('{"op": "c", "after": {"id": 1, "colour": 1}}', "no column for"),
}


@pytest.mark.parametrize("case", BAD_LINES)
def test_a_bad_line_stops_its_batch(case, create, applied, icefold, warehouse, tmp_path):
    name, database, (bad, words) = create(), Database(), BAD_LINES[case]
    append(tmp_path / "a.json", database.change(15))
    good = lines(database.change(5))
    landed = database.rows
    good, rest = good + lines(database.change(3)), lines(database.change(20))
    (tmp_path / "b.json").write_text(f"{good}{bad}\n{rest}")

    message = icefold.error(apply_changes(name, tmp_path, "batch_size => 10"))
    assert f"{tmp_path}/b.json, line 9: " in message
    assert words in message
    assert len(history(warehouse, name)) == 2
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), landed)

    (tmp_path / "b.json").write_text(good + rest)
    assert applied(name, tmp_path) == 23
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), database.rows)


def test_two_runs_at_once(create, icefold, warehouse, assert_holds, tmp_path):
    name, database = create(), Database()
    statement = apply_changes(name, tmp_path, "batch_size => 10")
    append(tmp_path / "a.json", database.change(200))
    runs = [icefold.start(statement) for _ in range(2)]
    errors = [run.communicate(timeout=TIMEOUT_SECONDS)[1] for run in runs]

    assert sorted(run.returncode for run in runs) in ([0, 0], [0, 3]), errors
    assert len(history(warehouse, name)) == 20
    assert icefold.sql(statement) == [NOTHING_NEW]
    assert_holds(name, database.rows)


def test_killed_and_run_again(create, icefold, warehouse, assert_holds, tmp_path):
    name, database, states = create(), Database(), [[]]
    for batch in range(40):
        append(tmp_path / f"{batch // 7}.json", database.change(10))
        states.append(database.rows)
    statement, folder = apply_changes(name, tmp_path, "batch_size => 10"), warehouse.location(name)

    statuses = []
    for pattern in ["data/*", "metadata/*.avro*", "metadata/snap-*", "metadata/*.metadata.json*"]:
        enough = len(list(folder.glob(pattern))) + 3

        def has_got_there(pattern=pattern, enough=enough):
            return len(list(folder.glob(pattern))) >= enough or len(history(warehouse, name)) == 40

        with icefold.start(statement) as process:
            try:
                wait_until(has_got_there, process)
            finally:
                process.kill()
        statuses.append(process.returncode)
        rows = icefold.select(f"SELECT * FROM {name}")
        assert_same_rows(rows, states[len(history(warehouse, name))])
    assert -signal.SIGKILL in statuses

    left = 40 - len(history(warehouse, name))
    assert icefold.sql(statement)[0]["applied_changes_count"] == 10 * left
    assert len(history(warehouse, name)) == 40
    assert_holds(name, database.rows)


# table_changes


def table_changes(name, *ends):
    return f"SELECT * FROM table_changes({', '.join([repr(name), *map(str, ends)])})"


def sparks_changelog(spark, name, start, end):
    options = f"map('start-snapshot-id', '{start}', 'end-snapshot-id', '{end}')"
    spark.run(
        f"CALL system.create_changelog_view(table => '{name}', options => {options},"
        " changelog_view => 'changelog')"
    )
    return spark.rows("SELECT * EXCEPT (_change_ordinal) FROM changelog")


def differences(spark, name, snapshots):
    """What each snapshot has more and less than the one before, as Spark reads them."""
    reads = (
        f"SELECT {n} place, * FROM {name} VERSION AS OF {id}" for n, id in enumerate(snapshots)
    )
    states = [Counter() for _ in snapshots]
    for row in spark.rows(" UNION ALL ".join(reads)):
        states[row.pop("place")][tuple(row.items())] += 1
    return [
        dict(row) | {"_change_type": kind, "_commit_snapshot_id": id}
        for id, before, after in zip(snapshots, [Counter(), *states], states, strict=False)
        for kind, rows in [("DELETE", before - after), ("INSERT", after - before)]
        for row in rows.elements()
    ]


def test_changes_agree_with_sparks_changelog(icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name(), "v2")
    t.create(PLAIN, "part", {f"write.{own}.mode": "copy-on-write" for own in ("delete", "update")})
    t.insert(0, 20)
    t.insert(10, 30)
    t.delete_by_position([3, 12])
    spark.run(f"UPDATE {t.name} SET note = 'updated' WHERE id IN (4, 15)")
    icefold.optimize(t.name, "FULL ZORDER BY id, k")
    icefold.sql(f"DELETE FROM {t.name} WHERE id = 16")
    # One of two equal rows stays.
    overwrite = "PARTITION (part = 'p0') VALUES (10, 0, 'note 10'), (50, 0, NULL)"
    spark.run(f"INSERT OVERWRITE {t.name} {overwrite}", f"DELETE FROM {t.name} WHERE part = 'p1'")
    snapshots = history(warehouse, t.name)
    assert len(snapshots) == 8

    for start, end in [(0, 7), (2, 5)]:
        ends = snapshots[start], snapshots[end]
        changes = icefold.select(table_changes(t.name, *ends))
        assert_same_rows(changes, sparks_changelog(spark, t.name, *ends))
        changed = {row["_commit_snapshot_id"] for row in changes}
        assert changed == set(snapshots[start + 1 : end + 1]) - {snapshots[4]}


@pytest.mark.parametrize("version", ["v2", "v3", UPGRADED])
def test_changes_of_delete_files(version, applied, icefold, spark, warehouse, tmp_path):
    """Spark's changelog refuses delete files, so its reads of each snapshot stand in."""

    def row(id, note):
        return {"id": id, "k": 0, "part": f"p{id % 2}", "note": note}

    t = History(spark, warehouse, warehouse.new_name(), version)
    t.create(PLAIN, "part")
    t.insert(0, 20)
    t.delete_by_position([0, 3])
    t.upgrade()
    spark.run(f"UPDATE {t.name} SET note = 'updated' WHERE id IN (4, 5)")
    spark.commit(t.name, insert=[row(6, "upserted")], delete=[row(id, "") for id in (3, 6, 7, 99)])
    icefold.sql(f"DELETE FROM {t.name} WHERE id IN (5, 8)")
    icefold.optimize(t.name, "WHERE part = 'p0' ZORDER BY id, k")
    changes = [event("u", None, row(6, "applied")), event("d", row(9, ""))]
    applied(t.name, append(tmp_path / "a.json", changes), "", "id, part")
    spark.run(f"DELETE FROM {t.name} WHERE part = 'p1'")
    snapshots = history(warehouse, t.name)

    expected = differences(spark, t.name, snapshots)
    assert len({own["_commit_snapshot_id"] for own in expected}) == len(snapshots) - 1 == 7
    assert_same_rows(icefold.select(table_changes(t.name, "NULL")), expected)
    later = [own for own in expected if own["_commit_snapshot_id"] in snapshots[3:]]
    assert_same_rows(icefold.select(table_changes(t.name, snapshots[2])), later)


def test_upkeep_emits_no_changes(create, applied, icefold, spark, warehouse, tmp_path):
    name = create()
    applied(name, append(tmp_path / "a.json", Database().change(60)), "batch_size => 20")
    start = warehouse.head(name)
    icefold.sql(f"CALL system.rewrite_manifests('{name}'); OPTIMIZE {name} HILBERT BY id, note")
    spark.run(f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))")
    assert len(history(warehouse, name)) == 6
    assert icefold.sql(table_changes(name, start)) == []


@pytest.fixture
def three(warehouse):
    """A table to which each of three snapshots added one id, and those snapshots."""
    name = warehouse.create(pa.table({"id": [0, 1, 2]}), files=3)
    return name, history(warehouse, name)


def test_a_start_that_has_expired(three, icefold):
    name, (first, second, third) = three
    icefold.sql(f"CALL system.expire_snapshots('{name}', snapshot_ids => array({second}))")
    for start in (first, second):
        message = icefold.error(table_changes(name, start))
        assert str(start) in message
        assert "expired" in message
    assert icefold.sql(table_changes(name, third)) == []


def test_a_start_that_was_rolled_back(three, icefold):
    name, (first, second, third) = three
    icefold.sql(roll_back(name, second))
    assert "rolled back" in icefold.error(table_changes(name, third))
    icefold.sql(f"INSERT INTO {name} VALUES (3)")
    assert "rolled back" in icefold.error(table_changes(name, third))
    assert [row["id"] for row in icefold.sql(table_changes(name, first))] == [1, 3]


# tail


@pytest.fixture
def tail(icefold, tmp_path):
    """Starts `icefold tail`, and waits until it knows where it begins."""

    @contextmanager
    def start(name, *flags, format="ndjson"):
        output, errors = tmp_path / "output", tmp_path / "errors"
        command = [*icefold.command, "tail", name, "--format", format, "--interval", "50ms"]
        with (
            output.open("w") as stdout,
            errors.open("w") as stderr,
            subprocess.Popen(
                [*command, *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=icefold.environment,
            ) as process,
        ):

            def wait_for(count):
                wait_until(lambda: output.read_text().count("\n") >= count, process)

            def end(status=0):
                assert process.wait(TIMEOUT_SECONDS) == status, errors.read_text()
                return output.read_text().splitlines(), errors.read_text()

            try:
                wait_until(lambda: "following" in errors.read_text(), process)
                yield SimpleNamespace(signal=process.send_signal, wait_for=wait_for, end=end)
            finally:
                process.kill()

    return start


def changes_in(printed):
    return [(row["_change_type"], row["id"]) for row in map(json.loads, printed)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_tail_follows_and_resumes(stop, three, tail, icefold, warehouse):
    name, _ = three
    with tail(name) as follower:
        warehouse.append(name, pa.table({"id": [3]}))
        follower.wait_for(1)
        icefold.optimize(name, "FULL")
        icefold.sql(f"DELETE FROM {name} WHERE id = 1")
        follower.wait_for(2)
        # The last row is printed a moment before its snapshot counts as done.
        deleted = warehouse.head(name)
        warehouse.append(name, pa.table({"id": [4]}))
        follower.wait_for(3)
        follower.signal(stop)
        printed, errors = follower.end()
    assert changes_in(printed) == [("INSERT", 3), ("DELETE", 1), ("INSERT", 4)]
    position = int(errors.rpartition("--from-snapshot")[2])
    assert position in (deleted, warehouse.head(name))

    warehouse.append(name, pa.table({"id": [5]}))
    with tail(name, "--from-snapshot", position, "--once") as follower:
        printed, _ = follower.end()
    assert changes_in(printed) == [("INSERT", 4)] * (position == deleted) + [("INSERT", 5)]


def test_tail_once(three, tail):
    name, snapshots = three
    with tail(name, "--once") as follower:
        assert follower.end()[0] == []
    with tail(name, "--once", "--from-snapshot", "start") as follower:
        printed, errors = follower.end()
    assert [json.loads(line) for line in printed] == [
        {"id": id, "_change_type": "INSERT", "_commit_snapshot_id": snapshot_id}
        for id, snapshot_id in enumerate(snapshots)
    ]
    assert f"--from-snapshot {snapshots[-1]}" in errors


def test_tail_of_an_empty_table_as_csv(create, tail, icefold, warehouse):
    name = create("id int")
    with tail(name, format="csv") as follower:
        for id in range(2):
            icefold.sql(f"INSERT INTO {name} VALUES ({id})")
            follower.wait_for(id + 2)
        follower.signal(signal.SIGINT)
        printed, _ = follower.end()
    rows = [f"{id},INSERT,{own}" for id, own in enumerate(history(warehouse, name))]
    assert printed == ["id,_change_type,_commit_snapshot_id", *rows]


def test_tail_stops_at_a_rollback(three, tail, icefold):
    name, snapshots = three
    with tail(name) as follower:
        icefold.sql(roll_back(name, snapshots[0]))
        printed, errors = follower.end(status=1)
    assert printed == []
    assert "rolled back" in errors


def test_tail_from_a_snapshot_that_has_expired(three, tail, icefold):
    name, snapshots = three
    icefold.sql(expire(name))
    with tail(name, "--from-snapshot", snapshots[0]) as follower:
        printed, errors = follower.end(status=1)
    assert printed == []
    assert "expired" in errors
