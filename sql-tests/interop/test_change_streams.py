"""`apply_changes` stores no stand-in of a connector's as a value, and loses no delete."""

import base64
import json
from datetime import date, datetime, time
from decimal import Decimal

import pytest

from debezium import Database, apply_changes, described, event, with_schema
from rows import assert_same_rows
from streams import Stream

TIME, CONNECT = "io.debezium.time.", "org.apache.kafka.connect.data."


@pytest.fixture
def t(icefold, warehouse, tmp_path):
    return Stream(icefold, warehouse, tmp_path / "in")


def change(op, value, field=None):
    """Of the row 1, whose column `v` the schema describes as `field`, if there is a schema."""
    own = event(op, None, {"id": 1, "v": value})
    return with_schema(own, [described("id", "int32"), field | {"field": "v"}]) if field else own


def typed(kind, logical=None, **more):
    return described("v", kind, logical, **more)


# Keys


def by_default(changes):
    """As PostgreSQL's default replica identity sends them, where `part` is NOT NULL."""
    for own in changes:
        before, after = own["before"], own["after"]
        is_gone = before and (not after or after["id"] != before["id"])
        if is_gone:
            yield from [event("d", {"id": before["id"], "part": 0, "note": None}), None]
        if after:
            yield event("u" if before and not is_gone else "c", None, after)


@pytest.mark.parametrize(("by", "version"), [("part", 2), ("part, bucket(2, id)", 3)])
def test_the_true_key_alone_on_a_partitioned_table(by, version, t, icefold, spark, warehouse):
    t.create(rest=f"PARTITIONED BY ({by}) TBLPROPERTIES ('format-version' = '{version}')")
    database, spec = Database(), warehouse.metadata(t.name)["default-spec-id"]

    def assert_read_by_both():
        t.assert_holds(database.rows)
        assert_same_rows(spark.rows(f"SELECT * FROM {t.name}"), database.rows, "Spark")

    for upkeep in ["FULL WHERE part = 1", "FULL"]:
        events = list(by_default(database.change(80)))
        t.put(events)
        assert t.apply("batch_size => 45") == len(events) - events.count(None)
        assert_read_by_both()
        icefold.optimize(t.name, upkeep)
        assert_read_by_both()
    assert warehouse.metadata(t.name)["default-spec-id"] == spec
    assert {file.spec_id for file in warehouse.data_files(t.name)} == {spec}


#: A column's type, its value in the row, what a delete has in its place, and its schema.
BLANKS = {
    "int": ("int", 7, 0, None),
    "boolean": ("boolean", True, False, None),
    "date": ("date", 19_782, 0, None),
    "iso_date": ("date", "2024-02-29Z", "1970-01-01Z", None),
    "timestamptz": ("timestamptz", "2024-02-29T12:00:00Z", "1970-01-01T00:00:00.000000Z", None),
    "decimal": ("decimal(9, 2)", "MDk=", "AA==", typed("bytes", CONNECT + "Decimal")),
    "decimal_as_text": ("decimal(9, 2)", "1.50", "0.00", None),
    "default": ("string", "us", "eu", typed("string", default="eu")),
}


@pytest.mark.parametrize("case", BLANKS)
def test_a_delete_with_a_stand_in_for_part_of_its_key(case, t):
    kind, value, blank, field = BLANKS[case]
    t.create(f"id int, v {kind}")
    delete = event("d", {"id": 1, "v": blank})
    t.put([change("c", value, field), with_schema(delete, [field]) if field else delete])
    assert "line 2: it deletes no row, and its v may stand in" in t.refusal(key="id, v")
    assert t.apply() == 2
    t.assert_holds([])


def test_a_moved_row_is_blamed_on_the_column_that_can_move(t):
    t.create(rest="PARTITIONED BY (bucket(2, id), part)")
    t.put([event("c", None, {"id": 1, "part": 1}), event("u", None, {"id": 1, "part": 2})])
    message = t.refusal(key="id, part")
    assert "line 2: it updates no row" in message
    assert "part" in message.partition("may have changed")[2].partition("which")[0]


def test_a_delete_that_a_restarted_connector_repeats(t):
    """Debezium delivers at least once, and 0 is a key like any other."""
    t.create()
    deletes = [event("d", {"id": 0, "part": None, "note": None}), None]
    t.put([event("c", None, {"id": 0, "part": 1, "note": "a"}), *deletes])
    assert t.apply() == 2
    t.put(deletes, "2.json")
    assert t.apply() == 1
    t.assert_holds([])


# Large values that did not change

PLACEHOLDER = "__debezium_unavailable_value"
IN_BASE64 = base64.b64encode(PLACEHOLDER.encode()).decode()
#: What is sent, and a type that could hold it. A string holds any.
PLACEHOLDERS = {
    "text": (PLACEHOLDER, "string"),
    "bytea": (IN_BASE64, "binary"),
    "text[]": ([PLACEHOLDER], "array<string>"),
    "bytea[]": ([IN_BASE64], "array<binary>"),
    "bigint[]": (list(PLACEHOLDER.encode()), "array<bigint>"),
    "date[]": (list(PLACEHOLDER.encode()), "array<date>"),
    "uuid[]": (["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], "array<uuid>"),
    "hstore": (json.dumps({PLACEHOLDER: PLACEHOLDER}, separators=(",", ":")), "string"),
    "hstore_as_map": ({PLACEHOLDER: PLACEHOLDER}, "map<string, string>"),
}


@pytest.mark.parametrize("source_type", PLACEHOLDERS)
def test_a_placeholder_is_not_stored(source_type, t):
    value, kind = PLACEHOLDERS[source_type]
    t.create(f"id int, v {kind}, as_text string")
    file = t.put([change("u", value)])
    assert "line 1: its 'v' is a placeholder" in t.refusal()
    file.unlink()
    t.put([{"id": 1, "as_text": value, "__deleted": "false"}])
    assert "line 1: its 'as_text' is a placeholder" in t.refusal()


#: Types for which the placeholder arrives as null: the column's, a value, and its schema.
NULLS = {
    "smallint[]": ("array<int>", [1], None),
    "geometry": ("struct<wkb: binary, srid: int>", {"wkb": "AP8=", "srid": 4326}, None),
    "bytea_in_base64_mode": ("binary", "AP8=", typed("string")),
    "enum[]": (
        "array<string>",
        ["red"],
        typed("array", items=typed("string", "io.debezium.data.Enum")),
    ),
}


@pytest.mark.parametrize("source_type", NULLS)
def test_a_null_that_may_be_a_placeholder(source_type, t):
    kind, value, field = NULLS[source_type]
    t.create(f"id int, v {kind}")
    t.put([change("c", value, field), change("u", None, field)])
    assert "line 2: its null would replace a value of v" in t.refusal()
    assert "line 2: its null would replace" in t.icefold.error(
        apply_changes(t.name, t.folder, "batch_size => 1")
    )
    assert "accept => 'nulls'" in t.refusal()
    assert t.apply("accept => 'nulls'") == 1
    t.assert_holds([{"id": 1, "v": None}])


def test_nulls_that_are_meant(t):
    def row(id, v=None, note=None):
        return {"id": id, "v": v, "note": note}

    t.create("id int, v array<double>, note string")
    t.put(event("r", None, own) for own in [row(1, note="a"), row(2, [1.5]), row(3, [1.5])])
    t.apply()
    from_mysql = event("u", None, row(3)) | {"source": {"connector": "mysql"}}
    updates = [event("u", None, row(1)), event("u", row(2, [1.5]), row(2)), from_mysql]
    t.put([*updates, event("u", None, row(2)), event("u", None, row(4))])
    assert t.apply() == 5
    t.assert_holds(map(row, [1, 2, 3, 4]))


# Deletes that are not in the stream, and those of other tables


def test_flattened_rows_that_cannot_show_a_delete(t, icefold):
    t.create()
    t.put([{"id": 1, "__deleted": "false"}])
    assert icefold.notices(apply_changes(t.name, t.folder)) == ""
    t.put([{"id": 2, "__op": "c"}, {"id": 3}])
    notices = icefold.notices(apply_changes(t.name, t.folder, "batch_size => 1"))
    assert notices.count("delete.tombstone.handling.mode") == 1
    t.assert_holds({"id": id, "part": None, "note": None} for id in (1, 2, 3))


def test_tombstones_of_interleaved_partitions(t):
    t.create()
    deletes = [event("d", {"id": id}) for id in (1, 2)]
    t.put([*(event("c", None, {"id": id}) for id in (1, 2, 3)), *deletes, None])
    t.put([None], "2.json")
    assert t.apply("batch_size => 2") == 5
    assert t.apply() == 0
    t.put([None], "3.json")
    assert "3.json, line 1: it is a tombstone that follows no delete" in t.refusal()


@pytest.mark.parametrize("other", [{"table": "customers"}, {"db": "test"}, {"schema": "old"}])
def test_events_of_several_tables(other, t):
    t.create()
    delete = event("d", {"id": 1})
    t.put([event("c", None, {"id": 1}), delete | {"source": delete["source"] | other}])
    message = t.refusal()
    assert "line 2: it is a change of " in message
    assert "those before it are of shop.orders" in message


# Values

MICROS, MILLIS = typed("int64", TIME + "MicroTimestamp"), typed("int64", TIME + "Timestamp")
DAYS, CENTS = typed("int32", TIME + "Date"), {"parameters": {"scale": "2"}}
#: The column's type, what is sent, its schema, and words of the error.
REFUSED = {
    "infinity": ("timestamp_ntz", 9223372036825200000, MICROS, "infinity"),
    "bare_infinity": ("timestamp_ntz", 9223372036825200000, None, "infinity"),
    "bare_minus_infinity": ("timestamp_ntz", -9223372036832400000, None, "infinity"),
    "infinity_in_millis": ("timestamp_ntz", -9223372036832400, MILLIS, "infinity"),
    "infinity_in_nanos": (
        "timestamp_ntz",
        22375808000,
        typed("int64", TIME + "NanoTimestamp"),
        "infinity",
    ),
    "infinity_in_iso": ("timestamp_ntz", "+294247-01-10T04:00:25.2Z", None, "column v"),
    "zoned_infinity": ("timestamptz", "infinity", None, "column v"),
    "infinite_date": ("date", -2147472692, DAYS, "infinity"),
    "infinite_sql_date": ("date", -622191234, DAYS, "infinity"),
    "infinite_decimal": ("decimal(38, 2)", "Infinity", None, "column v"),
    "25_hours": ("time", 90_000_000_000, typed("int64", TIME + "MicroTime"), "is no time"),
    "bare_24_hours": ("time", 86_400_000_000, None, "encodings =>"),
    "year": ("date", 2024, typed("int32", TIME + "Year"), "no date or time in its schema"),
    "interval": ("time", 10**9, typed("int64", TIME + "MicroDuration"), "no date or time"),
    "bits": ("decimal(9, 0)", "AQI=", typed("bytes", "io.debezium.data.Bits"), "column v"),
    "bytes_as_text": ("string", "AP8=", typed("bytes"), "encodings =>"),
    "digits_that_overflow": ("decimal(7, 4)", "1234", None, "encodings =>"),
    "double_into_float": ("float", 0.1234567890123, typed("double"), "more digits"),
    "short_double_into_float": ("float", 16777217.0, typed("double"), "more digits"),
    "bigint_into_double": ("double", 2**53 + 1, None, "more digits"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_value_that_its_column_cannot_hold(case, t):
    kind, value, field, words = REFUSED[case]
    t.create(f"id int, v {kind}")
    t.put([change("c", value, field)])
    assert words in t.refusal()


NOON = datetime(2024, 2, 29, 12)
#: The column's type, what is sent, its schema, what `encodings` must say, and the value.
DECLARED = {
    "hex": ("binary", "00ff", typed("string"), "hex", b"\x00\xff"),
    "base64_like_hex": ("binary", "00ff", None, "base64", b"\xd3\x47\xdf"),
    "base64url": ("binary", "-_8=", typed("string"), "base64url", b"\xfb\xff"),
    "hex_in_a_list": ("array<binary>", ["00ff"], None, "hex", [b"\x00\xff"]),
    "millis": ("timestamp_ntz", 1_709_208_000_000, None, "millis", NOON),
    "millis_in_a_list": ("array<timestamp_ntz>", [1_709_208_000_000], None, "millis", [NOON]),
    "before_1970": ("timestamp_ntz", -86_400_000_000, None, "micros", datetime(1969, 12, 31)),
    "nanos": ("time", 90_000_000_000, None, "nanos", time(0, 1, 30)),
    "scale": ("decimal(9, 1)", "MDk=", None, "base64:0", Decimal("12345.0")),
}


@pytest.mark.parametrize("case", DECLARED)
def test_a_value_that_needs_its_encoding_said(case, t):
    kind, sent, field, encoding, value = DECLARED[case]
    t.create(f"id int, v {kind}")
    t.put([change("c", sent, field)])
    assert "in column " in t.refusal()
    t.apply(f"encodings => map('v', '{encoding}')")
    t.assert_holds([{"id": 1, "v": value}])


#: The column's type, what is sent, its schema, and the value.
PLAIN = {
    "like_hex": ("binary", "00ff", typed("bytes"), b"\xd3\x47\xdf"),
    "empty": ("binary", "", typed("string"), b""),
    "bits": ("binary", "AQI=", typed("bytes", "io.debezium.data.Bits"), b"\x01\x02"),
    "price": (
        "decimal(12, 4)",
        "MDk=",
        typed("bytes", CONNECT + "Decimal", **CENTS),
        Decimal("123.4500"),
    ),
    "early": ("timestamp_ntz", 86_400_000_000, MICROS, datetime(1970, 1, 2)),
    "first_day": ("date", -719_162, DAYS, date.min),
    "year": ("int", 2024, typed("int32", TIME + "Year"), 2024),
    "tenth": ("float", 0.1, typed("float"), 0.10000000149011612),
    "large": ("float", 1.6777216e7, typed("float"), 16777216.0),
    "unbounded": ("double", "-Infinity", typed("double"), float("-inf")),
    "times": ("array<timestamp_ntz>", [1_709_208_000_000], typed("array", items=MILLIS), [NOON]),
}


def test_values_that_their_schema_explains(t):
    t.create(", ".join(["id int", *(f"{name} {case[0]}" for name, case in PLAIN.items())]))
    sent, meant = ({"id": 1} | {name: case[n] for name, case in PLAIN.items()} for n in (1, 3))
    fields = [case[2] | {"field": name} for name, case in PLAIN.items()]
    t.put([with_schema(event("c", None, sent), fields)])
    assert t.apply() == 1
    t.assert_holds([meant])
