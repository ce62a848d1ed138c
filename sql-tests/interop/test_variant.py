"""Variant columns pass through every rewrite unchanged, with Spark as the judge."""

import json
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest
from pyspark.sql.types import VariantVal

from rows import assert_same_rows
from samples import points
from spark_tables import History
from tampering import attempt_write, live_files

JSON = [
    "null",
    "true",
    "false",
    "-128",
    "32767",
    "-2147483648",
    "9223372036854775807",
    "1.5e300",
    "-12.5",
    "1234567890.12345",
    "12345678901234567890123456789.123456789",
    '""',
    '"é😀"',
    json.dumps("longer than a short string " * 4),
    "[]",
    "{}",
    '[1, "two", null, [3.5], {"a": {}}]',
    '{"b": null, "a": {"é": [1, 2], "": true}}',
    # More than 255 names, elements and bytes need wider ids, counts and offsets.
    json.dumps({f"key {n}": n for n in range(300)}),
]
#: The primitives that JSON cannot spell. Spark knows no variant of a time or of nanoseconds.
TYPED = [
    "float(1.5)",
    "double('NaN')",
    "-0.0D",
    "DATE '1500-03-01'",
    "TIMESTAMP '1969-12-31 23:59:59.999999'",
    "TIMESTAMP_NTZ '9999-12-31 00:00:00.000001'",
    "X'00FF'",
    "(SELECT v FROM uuid_variant)",
]
ANY = [
    *(f"parse_json('{text}')" for text in JSON),
    *(f"CAST({value} AS variant)" for value in TYPED),
    "CAST(NULL AS variant)",
]
#: Regular enough to be shredded, but for a field that is missing, null, extra or of another type.
EVENTS = [
    *(
        f"to_variant_object(named_struct('n', id * {scale}L, 'name', concat('n', id),"
        " 'price', 1.25, 'x', 0.5D, 'ok', true, 'day', DATE '2024-02-29', 'blob', X'00FF',"
        " 'at', TIMESTAMP '2024-02-29 01:02:03.4', 'wall', TIMESTAMP_NTZ '1960-01-01 00:00:00',"
        " 'tags', array('a', NULL), 'inner', named_struct('deep', id)))"
        for scale in (1, 1000, 100_000, 10**10)
    ),
    """parse_json('{"n": "text", "name": null, "tags": [1, {"a": 2}], "inner": 3}')""",
    """parse_json(concat('{"extra ', id, '": 1, "inner": {"other": []}}'))""",
    "parse_json('7')",
    "parse_json('null')",
    "CAST(NULL AS variant)",
]
COLUMNS = (
    "id int, k int, note string, v variant, event variant, s struct<n: int, v: variant>,"
    " l array<variant>, m map<string, variant>"
)
ROWS = 2 * len(ANY)


def cycle(values):
    cases = " ".join(f"WHEN {n} THEN {value}" for n, value in enumerate(values))
    return f"CASE id % {len(values)} {cases} END"


def described(variant):
    """A variant's null is the text `null`, and SQL's has no text."""
    return f"array(to_json({variant}), schema_of_variant({variant}))"


def read(spark, name, more=""):
    return spark.rows(
        f"SELECT id, k, note, {described('v')} v, {described('event')} event,"
        f" s IS NULL no_s, s.n, {described('s.v')} s, transform(l, e -> {described('e')}) l,"
        f" transform_values(m, (key, e) -> {described('e')}) m {more} FROM {name}"
    )


@dataclass
class Original:
    name: str
    rows: list


@pytest.fixture(scope="module")
def uuid_variant(spark):
    """No SQL makes one, so it is given as bytes: primitive type 20, and no names."""
    value = VariantVal(bytes([20 << 2, *range(240, 256)]), b"\1\0\0")
    frame = spark.session.createDataFrame([(value,)], "v variant").localCheckpoint()
    frame.createOrReplaceTempView("uuid_variant")


# Spark's ORC writer throws on a variant.
@pytest.fixture(scope="module", params=["parquet", "shredded", "avro"])
def original(request, uuid_variant, spark, warehouse):
    """Two files, each with a deletion vector."""
    shredded = request.param == "shredded"
    t = History(spark, warehouse, warehouse.new_name(request.param), "v3")
    properties = {
        "write.format.default": "parquet" if shredded else request.param,
        "write.parquet.shred-variants": str(shredded).lower(),
    }
    t.create(COLUMNS, properties=properties)
    for start in (0, ROWS // 2):
        spark.run(
            f"INSERT INTO {t.name} SELECT id, id % 5, 'old', v, event,"
            " IF(id % 4 = 0, NULL, named_struct('n', id, 'v', event)),"
            " IF(id % 5 = 0, NULL, slice(array(v, NULL, event), 1, id % 4)),"
            " IF(id % 6 = 0, NULL, map('a', v, 'b', NULL, 'c', event))"
            f" FROM (SELECT int(id) id, {cycle(ANY)} v, {cycle(EVENTS)} event"
            f" FROM range({start}, {start + ROWS // 2}, 1, 1))"
        )
    t.delete_by_position([3, ROWS - 3])
    t.alter("SET TBLPROPERTIES ('write.format.default' = 'parquet')")
    if request.param != "avro":
        for path in (warehouse.location(t.name) / "data").glob("*.parquet"):
            leaves = [column.path for column in pq.read_metadata(path).schema]
            assert any("typed_value" in leaf for leaf in leaves) == shredded
    rows = read(spark, t.name, ", _row_id")
    assert len(rows) == ROWS - 2
    assert {"null", None} < {row["v"][0] for row in rows}
    assert {"UUID", "FLOAT", "BINARY", "TIMESTAMP_NTZ"} < {row["v"][1] for row in rows}
    return Original(t.name, rows)


@pytest.mark.parametrize(
    "statement",
    ["OPTIMIZE {} ZORDER BY k, s.n", "OPTIMIZE {} FULL BINPACK", "REORG TABLE {} APPLY (PURGE)"],
    ids=["zorder", "binpack", "purge"],
)
def test_rewrite(statement, original, icefold, spark, warehouse):
    name = warehouse.fork(original.name)
    icefold.sql(statement.format(name))
    assert warehouse.head(name) != warehouse.head(original.name)
    # PyIceberg cannot load a table with a variant column.
    assert {file["file_format"].lower() for file in live_files(warehouse, name)} == {"parquet"}
    assert_same_rows(read(spark, name, ", _row_id"), original.rows, "Spark")


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_delete_and_update(mode, original, icefold, spark, warehouse):
    name = warehouse.fork(original.name)
    modes = {"write.delete.mode": mode, "write.update.mode": mode}
    warehouse.edit_metadata(name, lambda metadata: metadata["properties"].update(modes))

    # Each statement is the first to touch one of the files.
    icefold.sql(
        f"DELETE FROM {name} WHERE id = 7; UPDATE {name} SET note = 'new' WHERE id > {ROWS // 2}"
    )

    expected = [
        row | {"note": "new"} if row["id"] > ROWS // 2 else row
        for row in original.rows
        if row["id"] != 7
    ]
    assert_same_rows(read(spark, name, ", _row_id"), expected, "Spark")


def test_create_table_as_select(original, icefold, spark, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('format-version' = '3')"
        f" AS SELECT * FROM {original.name}"
    )
    expected = [{key: row[key] for key in row if key != "_row_id"} for row in original.rows]
    assert_same_rows(read(spark, name), expected, "Spark")


def test_json_text(original, icefold):
    """Compared once parsed, since JSON has many ways to spell a number."""

    def parse(text):
        # A variant's whole numbers have at most 38 digits, so a longer one is a double.
        return json.loads(text, parse_int=lambda own: int(own) if len(own) < 40 else float(own))

    expected = {row["id"]: row["v"][0] for row in original.rows if row["id"] % len(ANY) < len(JSON)}
    query = f"SELECT id, v, to_json(v) AS text, v IS NULL AS missing FROM {original.name}"
    found = {row["id"]: row for row in icefold.sql(query)}
    for id, text in expected.items():
        assert parse(found[id]["text"]) == parse(text)
        assert found[id]["v"] == found[id]["text"]
    assert {id for id in found if found[id]["missing"]} == {len(ANY) - 1, ROWS - 1}
    assert found[ROWS - 1].get("text") is None


def test_a_variant_is_no_key(original, icefold, warehouse):
    name = warehouse.fork(original.name)
    outcome = attempt_write(icefold, warehouse, name, f"OPTIMIZE {name} ZORDER BY id, event")
    assert outcome.refused
    assert "event" in outcome.message
    assert "variant" in outcome.message.lower()


def test_spark_reads_what_is_inserted(icefold, spark, warehouse):
    name = warehouse.new_name()
    values = [*(f"parse_json('{text}')" for text in JSON), "NULL"]
    rows = ", ".join(f"({id}, {value})" for id, value in enumerate(values))
    query = f"SELECT id, {described('v')} v FROM "
    expected = spark.rows(query + f"VALUES {rows} t(id, v)")
    source = warehouse.new_name()
    spark.run(
        f"CREATE TABLE {source} USING iceberg TBLPROPERTIES ('format-version' = '3')"
        f" AS SELECT * FROM VALUES {rows} t(id, v)"
    )

    icefold.sql(
        f"CREATE TABLE {name} (id INT, v VARIANT) TBLPROPERTIES ('format-version' = '3');"
        f" INSERT INTO {name} SELECT * FROM {source}"
    )

    assert warehouse.metadata(name)["schemas"][0]["fields"][1]["type"] == "variant"
    assert_same_rows(spark.rows(query + name), expected, "Spark")


@pytest.mark.parametrize("kind", ["geometry", "geography(srid:4269, karney)", "unknown"])
def test_other_types_of_version_3_are_refused(kind, icefold, warehouse):
    def add_column(metadata):
        field = {"id": 5, "name": "added", "required": False, "type": kind}
        metadata["schemas"][0]["fields"].append(field)
        metadata.update({"format-version": 3, "next-row-id": 0, "last-column-id": 5})

    name = warehouse.create(points(20), files=2)
    warehouse.edit_metadata(name, add_column)
    for statement in (f"SELECT * FROM {name}", f"OPTIMIZE {name} ZORDER BY a, b"):
        outcome = attempt_write(icefold, warehouse, name, statement)
        assert outcome.refused
        assert kind.partition("(")[0] in outcome.message
