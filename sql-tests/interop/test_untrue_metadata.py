"""Metadata is a claim, and the file is the truth. What we write is true for every reader."""

import base64
import math
import struct
from datetime import UTC, date, datetime
from itertools import pairwise
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest
from pyiceberg.expressions import EqualTo
from pyiceberg.expressions.visitors import _InclusiveMetricsEvaluator, manifest_evaluator
from pyiceberg.types import IntegerType, StringType

from harness import local
from parquet_bytes import (
    Chunk,
    Column,
    ColumnIndex,
    Footer,
    OffsetIndex,
    PageHeader,
    ParquetBytes,
    RowGroup,
    Statistics,
    name_of,
)
from rows import assert_same_rows
from tampering import (
    DATA,
    POSITION_DELETES,
    attempt,
    attempt_write,
    commit_file,
    edit_files,
    edit_listed,
    held_rows,
    live_files,
    results,
    rows_of,
    write_file,
)

TEN = pa.table({"id": range(10), "note": [f"row {id}" for id in range(10)]})
ROWS = TEN.to_pylist()
ID = 1
#: How a DELETE removes rows: by the format version and `write.delete.mode`.
DELETE_MODES = {
    "copy-on-write": "'write.delete.mode' = 'copy-on-write'",
    "position deletes": "'write.delete.mode' = 'merge-on-read'",
    "deletion vectors": "'write.delete.mode' = 'merge-on-read', 'format-version' = '3'",
}


def long(value):
    return struct.pack("<q", value)


def without(*ids):
    return [row for row in ROWS if row["id"] not in ids]


def migrate(name, path):
    return f"CALL system.migrate(table => '{name}', location => '{path}')"


def add_files(name, path):
    return f"CALL system.add_files(table => '{name}', source_table => '{path}')"


def source(way, path, warehouse):
    """Return the statements that make Parquet files a source of rows, and how to name it."""
    if way == "read_parquet":
        return [], f"read_parquet('{path}')"
    if way == "external table":
        return [f"CREATE EXTERNAL TABLE files STORED AS PARQUET LOCATION '{path}'"], "files"
    name = warehouse.new_name()
    return [migrate(name, path)], name


WAYS = ["read_parquet", "external table", "migrate"]


@pytest.fixture
def fork(icefold, warehouse):
    def make(name, mode):
        name = warehouse.fork(name)
        icefold.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({DELETE_MODES[mode]})")
        return name

    return make


@pytest.fixture
def assert_loses_nothing(icefold, warehouse):
    """The statement leaves `rows`, or is refused and leaves everything as it was."""

    def check(name, sql, rows):
        before = held_rows(warehouse, name)
        outcome = attempt_write(icefold, warehouse, name, sql)
        assert_same_rows(held_rows(warehouse, name), before if outcome.refused else rows, sql)

    return check


@pytest.fixture
def assert_not_imported(icefold, warehouse):
    """Neither procedure takes the file, and their messages have `cause`."""

    def check(path, columns, cause):
        name = warehouse.new_name()
        assert cause in icefold.error(migrate(name, path)).replace(str(path.parent), "")
        assert not warehouse.catalog.table_exists(name)
        icefold.sql(f"CREATE TABLE {name} ({columns})")
        outcome = attempt_write(icefold, warehouse, name, add_files(name, path))
        assert outcome.refused
        assert cause in outcome.message.replace(str(path.parent), "")

    return check


# Counts and sizes in manifests.


def five_files(warehouse, claimed):
    """Make five files of two rows, whose entries, lists and summary all say `claimed` each."""
    name = warehouse.create(TEN, files=5)
    edit_files(warehouse, name, lambda file: file.update(record_count=claimed))
    total = {"total-records": str(5 * claimed)}
    warehouse.edit_metadata(name, lambda table: table["snapshots"][-1]["summary"].update(total))
    return name


@pytest.fixture(scope="module", params=[0, 1, 7, -1], ids="record_count {}".format)
def miscounted(request, warehouse):
    return five_files(warehouse, request.param)


def test_a_miscounted_file_is_read_by_its_footer(miscounted, icefold):
    everything, one, limited = results(
        icefold,
        f"SELECT * FROM {miscounted}",
        f"SELECT * FROM {miscounted} WHERE id = 7",
        f"SELECT * FROM {miscounted} LIMIT 6",
    )
    assert_same_rows(everything, ROWS)
    assert one == [ROWS[7]]
    assert len(limited) == 6


@pytest.mark.parametrize("how", ["", "FULL", "ZORDER BY id, note"])
def test_optimize_keeps_miscounted_rows(how, miscounted, assert_loses_nothing, warehouse):
    name = warehouse.fork(miscounted)
    assert_loses_nothing(name, f"OPTIMIZE {name} {how}", ROWS)


@pytest.mark.parametrize("mode", DELETE_MODES)
def test_delete_keeps_miscounted_rows(mode, miscounted, assert_loses_nothing, fork):
    name = fork(miscounted, mode)
    assert_loses_nothing(name, f"DELETE FROM {name} WHERE id IN (0, 6)", without(0, 6))


def test_files_that_claim_no_rows_are_counted(icefold, warehouse):
    name = five_files(warehouse, 0)
    assert results(
        icefold,
        f"SELECT count(*) AS n FROM {name}",
        f"SELECT count(*) AS n FROM {name} WHERE id >= 0",
        f"SELECT count(note) AS n, min(id) AS low, max(id) AS high FROM {name}",
    ) == [[{"n": 10}], [{"n": 10}], [{"n": 10, "low": 0, "high": 9}]]


@pytest.mark.parametrize("mode", ["position deletes", "deletion vectors"])
@pytest.mark.parametrize(
    ("content", "claimed"),
    [(DATA, 3), (POSITION_DELETES, 10), (POSITION_DELETES, 0)],
    ids=["as few rows as deletes", "as many deletes as rows", "no deletes"],
)
def test_counts_do_not_decide_what_is_deleted(
    content, claimed, mode, assert_loses_nothing, fork, icefold, warehouse
):
    base = fork(warehouse.create(TEN), mode)
    icefold.sql(f"DELETE FROM {base} WHERE id IN (0, 1, 8)")
    edit_files(warehouse, base, lambda file: file.update(record_count=claimed), content)
    read = attempt(icefold, f"SELECT * FROM {base}")
    if content == DATA or not read.refused:
        assert_same_rows(icefold.sql(f"SELECT * FROM {base}"), without(0, 1, 8))
    for sql, rows in [
        ("OPTIMIZE {} FULL", without(0, 1, 8)),
        ("DELETE FROM {} WHERE id = 2", without(0, 1, 2, 8)),
        (
            "CALL system.rewrite_position_delete_files('{}', map('rewrite-all', 'true'))",
            without(0, 1, 8),
        ),
    ]:
        name = warehouse.fork(base)
        assert_loses_nothing(name, sql.format(name), rows)


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("INSERT INTO {} VALUES (10, 'new')", [*ROWS, {"id": 10, "note": "new"}]),
        ("DELETE FROM {} WHERE id = 3", without(3)),
        ("OPTIMIZE {} FULL", ROWS),
        ("CALL system.rewrite_manifests('{}')", ROWS),
        ("VACUUM {} RETAIN 0 MINUTES", ROWS),
    ],
    ids=["INSERT", "DELETE", "OPTIMIZE", "rewrite_manifests", "VACUUM"],
)
def test_a_manifest_listed_as_empty_keeps_its_files(sql, rows, icefold, warehouse):
    name = warehouse.create(TEN, files=2)
    edit_listed(warehouse, name, lambda each: each.update(added_files_count=0, added_rows_count=0))
    outcome = attempt(icefold, sql.format(name))
    assert_same_rows(held_rows(warehouse, name), ROWS if outcome.refused else rows)


WRONG_SIZES = {
    "one byte more": lambda size: size + 1,
    "far more": lambda size: size + 10**7,
    "one byte less": lambda size: size - 1,
    "half": lambda size: size // 2,
    "zero": lambda size: 0,
}


def resize(wrong):
    return lambda file: file.update(file_size_in_bytes=wrong(file["file_size_in_bytes"]))


@pytest.mark.parametrize("wrong", WRONG_SIZES)
def test_a_wrong_file_size_is_read_past_and_mended(wrong, icefold, warehouse):
    name = warehouse.create(TEN, files=2)
    edit_files(warehouse, name, resize(WRONG_SIZES[wrong]))
    assert_same_rows(icefold.sql(f"SELECT * FROM {name}"), ROWS)

    deleted = warehouse.fork(name)
    assert icefold.sql(f"DELETE FROM {deleted} WHERE id = 3") == [{"count": 1}]
    assert_same_rows(held_rows(warehouse, deleted), without(3))

    assert icefold.optimize(name, "FULL")["rewritten_data_files_count"] == 2
    for file in warehouse.data_files(name):
        assert file.file_size_in_bytes == local(file.file_path).stat().st_size
    assert_same_rows(warehouse.rows(name), ROWS)


@pytest.mark.parametrize("mode", ["position deletes", "deletion vectors"])
@pytest.mark.parametrize("wrong", ["far more", "half"])
def test_a_wrong_size_of_a_delete_file_is_read_past(wrong, mode, fork, icefold, warehouse):
    name = fork(warehouse.create(TEN), mode)
    icefold.sql(f"DELETE FROM {name} WHERE id = 3")
    edit_files(warehouse, name, resize(WRONG_SIZES[wrong]), POSITION_DELETES)
    assert_same_rows(icefold.sql(f"SELECT * FROM {name}"), without(3))
    assert icefold.optimize(name, "FULL")["removed_delete_files_count"] == 1
    assert_same_rows(warehouse.rows(name), without(3))


# Statistics that look sound, and are false.


def claim_large_ids(file):
    file["lower_bounds"][ID], file["upper_bounds"][ID] = long(100), long(200)


def claim_one_id(file):
    file["lower_bounds"][ID] = file["upper_bounds"][ID] = long(3)


def claim_null_ids(file):
    file["null_value_counts"][ID] = file["record_count"]
    del file["lower_bounds"][ID], file["upper_bounds"][ID]


@pytest.mark.parametrize("mode", DELETE_MODES)
@pytest.mark.parametrize(
    ("claim", "condition", "rows"),
    [
        (claim_large_ids, "id >= 100", ROWS),
        (claim_one_id, "id = 3", without(3)),
        (claim_null_ids, "id IS NULL", ROWS),
    ],
    ids=["bounds", "one value", "all null"],
)
def test_delete_drops_no_file_on_its_statistics(
    claim, condition, rows, mode, assert_loses_nothing, fork, warehouse
):
    name = fork(warehouse.create(TEN), mode)
    edit_files(warehouse, name, claim)
    assert_loses_nothing(name, f"DELETE FROM {name} WHERE {condition}", rows)


@pytest.mark.parametrize("mode", DELETE_MODES)
@pytest.mark.parametrize(
    ("term", "condition"), [("part", "part = 100"), ("truncate(100, part)", "part >= 100")]
)
def test_delete_drops_no_file_on_its_partition(
    term, condition, mode, assert_loses_nothing, icefold, warehouse
):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} (id BIGINT, part BIGINT) PARTITIONED BY ({term})"
        f" TBLPROPERTIES ({DELETE_MODES[mode]}, 'write.metadata.metrics.default' = 'none');"
        f"INSERT INTO {name} VALUES (1, 7), (2, 7)"
    )
    bounds = {"lower_bound": long(100), "upper_bound": long(100)}
    edit_files(warehouse, name, lambda f: f.update(partition=dict.fromkeys(f["partition"], 100)))
    edit_listed(warehouse, name, lambda listed: listed["partitions"][0].update(bounds))
    rows = [{"id": 1, "part": 7}, {"id": 2, "part": 7}]
    assert_loses_nothing(name, f"DELETE FROM {name} WHERE {condition}", rows)


# Statistics that contradict the schema, the row count or each other.

COUNT = 2560
NUMBERS = list(range(1, COUNT + 1))
SOME_NULL = [None if n % 10 == 0 else n for n in NUMBERS]
VALUES = {"a": NUMBERS, "b": SOME_NULL, "s.a": NUMBERS, "s.b": SOME_NULL}
PAIR = [pa.field("a", pa.int64(), nullable=False), pa.field("b", pa.int64())]
PAIRS = pa.table(
    [NUMBERS, SOME_NULL, [{"a": a, "b": b} for a, b in zip(NUMBERS, SOME_NULL, strict=True)]],
    schema=pa.schema([*PAIR, pa.field("s", pa.struct(PAIR), nullable=False)]),
)
DEPTHS = {"top": ["a", "b"], "nested": ["s.a", "s.b"]}
#: Two row groups, of five pages each.
PAGED = {"row_group_size": 1280, "max_rows_per_page": 256, "write_page_index": True}


def contradict(how, column, rows, nulls, lower, upper):
    """Return a null count and bounds that no `rows` values of the column can have."""
    is_required = column.endswith("a")
    return {
        "more nulls than rows": (rows + 1, None, None),
        "more nulls than rows, and bounds": (rows + 1, long(-9), long(-1)),
        "negative nulls": (-1, None, None),
        "nulls where required": (rows, None, None) if is_required else (nulls, lower, upper),
        "lower above upper": (nulls, upper, lower),
        "bounds beside all null": (rows, lower, upper),
    }[how]


CONTRADICTIONS = [
    "more nulls than rows",
    "negative nulls",
    "lower above upper",
    "more nulls than rows, and bounds",
    "nulls where required",
    "bounds beside all null",
]


def true_answers(table, columns):
    """Return queries that statistics might prune or answer, each with its one true value."""
    answers = {}
    for column in columns:
        values = [value for value in VALUES[column] if value is not None]
        count, total = (f"SELECT {what} FROM {table} WHERE" for what in ("count(*)", "sum(a)"))
        answers |= {
            f"{count} {column} > 0": len(values),
            f"{total} {column} = 777": 777,
            f"{total} {column} < 300": sum(value for value in values if value < 300),
            f"{count} {column} IS NULL": COUNT - len(values),
            f"{count} {column} IS NOT NULL": len(values),
            f"SELECT count({column}) FROM {table}": len(values),
            f"SELECT min({column}) FROM {table}": min(values),
            f"SELECT max({column}) FROM {table}": max(values),
        }
    return answers


def assert_answers(icefold, answers, setup=()):
    found = results(icefold, *setup, *answers)[-len(answers) :]
    wrong = [
        f"{sql} gave {rows}, not {true!r}"
        for (sql, true), rows in zip(answers.items(), found, strict=True)
        if [value for row in rows for value in row.values()] != [true]
    ]
    assert not wrong, "\n".join(wrong)


def put(mapping, key, value):
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def contradict_entries(how, columns, warehouse, name):
    schema = warehouse.table(name).schema()

    def edit(file):
        maps = [file[key] for key in ("null_value_counts", "lower_bounds", "upper_bounds")]
        for column in columns:
            id = schema.find_field(column).field_id
            values = [value for value in VALUES[column] if value is not None]
            true = COUNT - len(values), long(min(values)), long(max(values))
            for mapping, value in zip(maps, contradict(how, column, COUNT, *true), strict=True):
                put(mapping, id, value)

    edit_files(warehouse, name, edit)


def contradict_row_groups(how, columns, path):
    file = ParquetBytes(path)
    for chunk in file.chunks(*columns):
        column = chunk[Chunk.METADATA]
        statistics, keys = column[Column.STATISTICS], (Statistics.MIN, Statistics.MAX)
        true = statistics[Statistics.NULL_COUNT], *(statistics[key] for key in keys)
        nulls, lower, upper = contradict(how, name_of(chunk), column[Column.NUM_VALUES], *true)
        statistics[Statistics.NULL_COUNT] = nulls
        for key in (Statistics.MIN, Statistics.OLD_MIN):
            put(statistics, key, lower if key in statistics else None)
        for key in (Statistics.MAX, Statistics.OLD_MAX):
            put(statistics, key, upper if key in statistics else None)
    file.save()


def contradict_pages(how, columns, path):
    def edit(index, column):
        lists = [index[key] for key in (ColumnIndex.NULL_COUNTS, ColumnIndex.MINS)]
        lists.append(index[ColumnIndex.MAXES])
        assert len(lists[0]) == 5
        for page, true in enumerate(list(zip(*lists, strict=True))):
            nulls, lower, upper = contradict(how, column, 256, *true)
            index[ColumnIndex.NULL_PAGES][page] = lower is None
            for items, value in zip(lists, (nulls, lower or b"", upper or b""), strict=True):
                items[page] = value

    file = ParquetBytes(path)
    for chunk in file.chunks(*columns):
        file.edit_column_index(chunk, lambda index, chunk=chunk: edit(index, name_of(chunk)))
    file.save()


LEVELS = {"row groups": contradict_row_groups, "page index": contradict_pages}


@pytest.mark.parametrize(
    ("how", "depth"),
    [*((how, "top") for how in CONTRADICTIONS), *((how, "nested") for how in CONTRADICTIONS[3:])],
)
@pytest.mark.parametrize("level", ["manifest", *LEVELS])
def test_contradictions_prune_and_answer_nothing(level, how, depth, icefold, warehouse):
    columns = DEPTHS[depth]
    if level == "manifest":
        name = warehouse.create(PAIRS)
        contradict_entries(how, columns, warehouse, name)
    else:
        name = warehouse.create(PAIRS, files=0)
        path = write_file(warehouse, name, PAIRS, **PAGED)
        LEVELS[level](how, columns, path)
        commit_file(warehouse, name, path, COUNT)
    deletes = {
        f"DELETE FROM {name} WHERE {columns[1]} IS NULL": 256,
        f"DELETE FROM {name} WHERE {columns[0]} <= 9": 9,
        f"SELECT sum(a) FROM {name}": sum(n for n in SOME_NULL[9:] if n),
    }
    assert_answers(icefold, true_answers(name, columns) | deletes)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("how", CONTRADICTIONS)
def test_contradictions_in_files_outside_a_table(how, way, icefold, warehouse, tmp_path):
    path = tmp_path / "pairs.parquet"
    pq.write_table(PAIRS, path, **PAGED)
    for edit in LEVELS.values():
        edit(how, list(VALUES), path)
    setup, table = source(way, path, warehouse)
    assert_answers(icefold, true_answers(table, ["a", "b", "s.a"]), setup)
    if way == "migrate":
        assert_statistics_are_true_or_absent(warehouse, table)


def assert_statistics_are_true_or_absent(warehouse, name):
    (file,) = live_files(warehouse, name)
    for column, values in VALUES.items():
        id = warehouse.table(name).schema().find_field(column).field_id
        for key, true in [
            ("null_value_counts", values.count(None)),
            ("lower_bounds", long(1)),
            ("upper_bounds", long(max(filter(None, values)))),
        ]:
            assert (file[key] or {}).get(id, true) == true, f"{key} of {column}"


def count_no_values(file):
    file["value_counts"][ID] = 0


def count_as_many_values_as_nulls(file):
    file["value_counts"][ID] = file["null_value_counts"][ID] = 1
    del file["lower_bounds"][ID], file["upper_bounds"][ID]


def count_more_nans_than_rows(file):
    file["nan_value_counts"] = {ID: 4}


def count_all_as_nan(file):
    file["nan_value_counts"] = {ID: 3}


def bound_by_nan(file):
    file["lower_bounds"][ID] = file["upper_bounds"][ID] = struct.pack("<d", math.nan)


def bound_by_three_bytes(file):
    file["lower_bounds"][ID] = file["upper_bounds"][ID] = b"\xff\xff\x7f"


@pytest.mark.parametrize(
    "edit",
    [
        count_no_values,
        count_as_many_values_as_nulls,
        count_more_nans_than_rows,
        count_all_as_nan,
        bound_by_nan,
        bound_by_three_bytes,
    ],
)
def test_other_contradictions_in_a_manifest(edit, icefold, warehouse):
    name = warehouse.create(pa.table({"x": [1.0, 2.0, 3.0]}))
    edit_files(warehouse, name, edit)
    count = f"SELECT count(*) FROM {name} WHERE"
    answers = {f"{count} x < 2.5": 2, f"{count} x = 2": 1, f"{count} x IS NOT NULL": 3}
    answers |= {f"{count} isnan(x)": 0, f"{count} NOT isnan(x)": 3}
    answers |= {f"SELECT {f}(x) FROM {name}": x for f, x in [("count", 3), ("min", 1), ("max", 3)]}
    assert_answers(icefold, answers)


@pytest.mark.parametrize(
    "summary",
    [
        {"lower_bound": long(3), "upper_bound": long(1)},
        {"lower_bound": None, "upper_bound": None, "contains_null": False},
        {"lower_bound": None, "upper_bound": None, "contains_null": True},
    ],
    ids=["lower above upper", "neither values nor nulls", "nulls where required"],
)
def test_contradictions_in_a_manifest_list(summary, icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} (part BIGINT NOT NULL) PARTITIONED BY (part);"
        f"INSERT INTO {name} VALUES (1), (2), (3)"
    )
    edit_listed(warehouse, name, lambda listed: listed["partitions"][0].update(summary))
    count = f"SELECT count(*) FROM {name} WHERE"
    answers = {f"{count} part = 2": 1, f"{count} part < 3": 2, f"{count} part IS NOT NULL": 3}
    assert_answers(icefold, answers | {f"DELETE FROM {name} WHERE part = 2": 1})


# Bounds that are missing or inexact.


def drop_bounds(column):
    for key in (Statistics.MIN, Statistics.MAX, Statistics.OLD_MIN, Statistics.OLD_MAX):
        column[Column.STATISTICS].pop(key, None)


def drop_statistics(column):
    del column[Column.STATISTICS]


def widen_bounds(column):
    statistics = column[Column.STATISTICS]
    wide = (b"a", b"{") if column[Column.PATH] == [b"s"] else (long(-100), long(100))
    statistics[Statistics.MIN], statistics[Statistics.MAX] = wide
    statistics[Statistics.MIN_IS_EXACT] = statistics[Statistics.MAX_IS_EXACT] = False


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("edit", [drop_bounds, drop_statistics, widen_bounds])
@pytest.mark.parametrize("group", [0, 1], ids=["first", "last"])
def test_a_row_group_without_exact_bounds(group, edit, way, icefold, warehouse, tmp_path):
    groups = [{"s": "mango", "n": 4}, {"s": "nut", "n": 5}]
    groups[2 * group : 2 * group] = [{"s": "apple", "n": -9}, {"s": "zest", "n": 9}]
    path = tmp_path / "fruit.parquet"
    pq.write_table(pa.Table.from_pylist(groups), path, row_group_size=2)
    file = ParquetBytes(path)
    for chunk in file.row_groups[group][RowGroup.COLUMNS]:
        edit(chunk[Chunk.METADATA])
    file.save()

    setup, table = source(way, path, warehouse)
    true = {"min(s)": "apple", "max(s)": "zest", "min(n)": -9, "max(n)": 9, "count(s)": 4}
    answers = {f"SELECT {what} FROM {table}": value for what, value in true.items()}
    assert_answers(icefold, answers | {f"SELECT n FROM {table} WHERE s > 'x'": 9}, setup)


@pytest.mark.parametrize("way", WAYS)
def test_bounds_leave_out_nan_and_long_text(way, icefold, warehouse, tmp_path):
    """pyarrow writes no bound of more than 4 KB, and Parquet's bounds never count NaN."""
    path, long_text = tmp_path / "odd.parquet", "z" * 5000
    data = pa.table({"s": ["a", "b", "c", long_text], "x": [1.0, 2.0, 3.0, math.nan]})
    pq.write_table(data, path, row_group_size=2)
    setup, table = source(way, path, warehouse)
    answers = {
        f"SELECT length(max(s)) FROM {table}": 5000,
        f"SELECT isnan(max(x)) FROM {table}": True,
        f"SELECT count(*) FROM {table} WHERE x > 100": 1,
    }
    assert_answers(icefold, answers, setup)


# Spark's legacy calendar, which is Julian before 1582.

OLD_DAY, NEW_DAY = date(1500, 6, 15), date(2024, 2, 29)
OLD_TIME, NEW_TIME = datetime(1500, 6, 15, 12, tzinfo=UTC), datetime(2024, 2, 29, 12, tzinfo=UTC)
DAY, TIME = "DATE '{:%Y-%m-%d}'", "TIMESTAMP '{:%Y-%m-%d %H:%M:%S}Z'"
#: A column's type, how Spark spells a value, how it stores timestamps, and the value as it is read.
CALENDAR_COLUMNS = {
    "date": ("DATE", DAY, "INT96", lambda day, time: day),
    "micros": ("TIMESTAMP", TIME, "TIMESTAMP_MICROS", lambda day, time: time),
    "INT96": ("TIMESTAMP", TIME, "INT96", lambda day, time: time),
    "struct": ("STRUCT<d: DATE>", f"named_struct('d', {DAY})", "INT96", lambda day, _: {"d": day}),
    "array": ("ARRAY<DATE>", f"array({DAY})", "INT96", lambda day, time: [day]),
}


@pytest.fixture
def spark_file(spark, tmp_path):
    """Have Spark write a value for each moment, and return the file and its true rows."""

    def write(kind, moments, mode="LEGACY", zone="UTC"):
        _, spelling, stored, value = CALENDAR_COLUMNS[kind]
        session = spark.session.newSession()
        session.conf.set("spark.sql.session.timeZone", zone)
        session.conf.set("spark.sql.parquet.outputTimestampType", stored)
        for setting in ("datetimeRebaseModeInWrite", "int96RebaseModeInWrite"):
            session.conf.set(f"spark.sql.parquet.{setting}", mode)
        values = ", ".join(f"({id}, {spelling.format(at)})" for id, at in enumerate(moments))
        rows = session.sql(f"SELECT * FROM VALUES {values} AS t (id, v)")
        rows.coalesce(1).write.parquet(str(tmp_path / "spark"))
        (path,) = (tmp_path / "spark").glob("*.parquet")
        marked = b"org.apache.spark.legacyDateTime" in pq.read_metadata(path).metadata
        assert marked == (mode == "LEGACY")
        return path, [{"id": id, "v": value(at.date(), at)} for id, at in enumerate(moments)]

    return write


@pytest.mark.parametrize("kind", CALENDAR_COLUMNS)
def test_old_dates_in_the_legacy_calendar(kind, assert_not_imported, spark_file, icefold):
    path, rows = spark_file(kind, [OLD_TIME, NEW_TIME])
    assert_same_rows(icefold.select(f"SELECT * FROM read_parquet('{path}')"), rows)
    assert_not_imported(path, f"id INT, v {CALENDAR_COLUMNS[kind][0]}", path.name)


def test_legacy_bounds_prune_no_converted_date(spark_file, icefold):
    path, _ = spark_file("date", [OLD_TIME])
    assert rows_of(path) == [{"id": 0, "v": date(1500, 6, 25)}]
    table = f"read_parquet('{path}')"
    answers = {
        f"SELECT count(*) FROM {table} WHERE v = DATE '1500-06-15'": 1,
        f"SELECT count(*) FROM {table} WHERE v < DATE '1500-06-20'": 1,
        f"SELECT count(*) FROM {table} WHERE v > DATE '1500-06-20'": 0,
        f"SELECT max(v) FROM {table}": "1500-06-15",
    }
    assert_answers(icefold, answers)


def test_spark_2_wrote_the_legacy_calendar_unmarked(assert_not_imported, spark_file, icefold):
    path, rows = spark_file("date", [OLD_TIME, NEW_TIME])
    file = ParquetBytes(path)
    pairs = file.footer[Footer.KEY_VALUES]
    pairs[:] = [pair for pair in pairs if pair[1] == b"org.apache.spark.version"]
    pairs[0][2] = b"2.4.8"
    file.save()
    assert_same_rows(icefold.select(f"SELECT * FROM read_parquet('{path}')"), rows)
    assert_not_imported(path, "id INT, v DATE", path.name)


def test_legacy_times_before_a_zone_had_standard_time(assert_not_imported, spark_file, icefold):
    """The old calendar knew no local mean time, so these are off by minutes and not by days."""
    path, rows = spark_file("micros", [OLD_TIME.replace(year=1850)], zone="America/Los_Angeles")
    assert rows_of(path) != rows
    query = f"SELECT * FROM read_parquet('{path}')"
    if not attempt(icefold, query).refused:
        assert_same_rows(icefold.select(query), rows)
    assert_not_imported(path, "id INT, v TIMESTAMP", path.name)


@pytest.mark.parametrize(
    ("kind", "mode", "moment"),
    [
        *((kind, "LEGACY", NEW_TIME) for kind in CALENDAR_COLUMNS),
        ("date", "CORRECTED", OLD_TIME),
        ("micros", "CORRECTED", OLD_TIME),
    ],
    ids=lambda value: str(getattr(value, "year", value)),
)
def test_dates_that_do_not_shift_are_imported(kind, mode, moment, spark_file, icefold, warehouse):
    path, rows = spark_file(kind, [moment, NEW_TIME], mode)
    migrated, added = warehouse.new_name(), warehouse.new_name()
    icefold.sql(
        f"{migrate(migrated, path)}; OPTIMIZE {migrated} FULL;"
        f"CREATE TABLE {added} (id INT, v {CALENDAR_COLUMNS[kind][0]}); {add_files(added, path)}"
    )
    assert_same_rows(warehouse.rows(migrated), rows)
    both = f"SELECT * FROM {added} UNION ALL SELECT * FROM read_parquet('{path}')"
    assert_same_rows(icefold.select(both), rows * 2)


# What we write.

STARTS = ("10", "70", "90", "f0")
UUIDS = [UUID(start.ljust(32, "1")) for start in STARTS]
SAME_FIRST_HALF = [UUID("1" * 16 + start.ljust(16, "1")) for start in STARTS]


def kept_by_pyiceberg(warehouse, name, u):
    """Return the files that PyIceberg's two checks of bounds keep for a search for `u`.

    Its scan goes on to compare a UUID partition value with bytes, and so matches none.
    """
    table, where = warehouse.table(name), EqualTo("u", u)
    manifests = table.current_snapshot().manifests(table.io)
    if table.spec().fields:
        manifests = filter(manifest_evaluator(table.spec(), table.schema(), where), manifests)
    files = (entry.data_file for each in manifests for entry in each.fetch_manifest_entry(table.io))
    return list(filter(_InclusiveMetricsEvaluator(table.schema(), where).eval, files))


@pytest.mark.parametrize("partitioning", ["PARTITIONED BY (u)", ""], ids=["summaries", "columns"])
@pytest.mark.parametrize("uuids", [UUIDS, SAME_FIRST_HALF], ids=["first half", "second half"])
def test_no_reader_misreads_our_uuid_bounds(uuids, partitioning, icefold, spark, warehouse):
    """Java orders UUIDs as two signed numbers, and PyIceberg as unsigned bytes.

    Java does so with the bounds in manifest lists, in manifests and in Parquet footers.
    """
    name = warehouse.new_name()
    inserts = [f"INSERT INTO {name} VALUES ({id}, X'{u.hex}')" for id, u in enumerate(uuids)]
    icefold.sql(f"CREATE TABLE {name} (id INT, u UUID) {partitioning}; {'; '.join(inserts)}")
    for sql in [
        f"CALL system.rewrite_manifests('{name}')",
        f"OPTIMIZE {name} FULL",
        f"INSERT OVERWRITE {name} SELECT * FROM {name}",
    ]:
        icefold.sql(sql)
        for id, u in enumerate(uuids):
            assert spark.rows(f"SELECT id FROM {name} WHERE u = '{u}'") == [{"id": id}], sql
            files = kept_by_pyiceberg(warehouse, name, u)
            rows = (row for file in files for row in rows_of(local(file.file_path)))
            assert id in {row["id"] for row in rows}, f"PyIceberg after {sql}"
        ours = {f"SELECT id FROM {name} WHERE u = X'{u.hex}'": id for id, u in enumerate(uuids)}
        assert_answers(icefold, ours)


def test_no_reader_misses_a_delete_in_a_uuid_partition(icefold, spark, warehouse):
    name = warehouse.new_name()
    values = ", ".join(f"({id}, X'{u.hex}')" for u in UUIDS for id in (1, 2))
    icefold.sql(
        f"CREATE TABLE {name} (id INT, u UUID) PARTITIONED BY (u)"
        f" TBLPROPERTIES ({DELETE_MODES['position deletes']});"
        f"INSERT INTO {name} VALUES {values}; DELETE FROM {name} WHERE id = 1"
    )
    for u in UUIDS:
        assert spark.rows(f"SELECT id FROM {name} WHERE u = '{u}'") == [{"id": 2}]
        files = (file for file in kept_by_pyiceberg(warehouse, name, u) if file.partition[0] == u)
        assert sorted(file.content for file in files) == [DATA, POSITION_DELETES]


def leaf_values(value):
    """Return the numbers in a value, leaving out the keys of maps."""
    if isinstance(value, tuple):
        return leaf_values(value[1])
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in leaf_values(item)]
    return [] if value is None else [value]


def nested_rows(lists):
    """Put the same lists into each kind of nested column, each with one leaf of numbers."""
    number = pa.int32()

    def column(kind, make):
        return pa.array([None if each is None else make(each) for each in lists], kind)

    return pa.table(
        {
            "id": pa.array(range(len(lists)), number),
            "list": column(pa.list_(number), list),
            "lists": column(pa.list_(pa.list_(number)), lambda each: [each, None]),
            "structs": column(pa.list_(pa.struct({"x": number})), lambda e: [{"x": x} for x in e]),
            "map": column(pa.map_(number, number), lambda each: list(enumerate(each))),
            "struct": column(pa.struct({"xs": pa.list_(number)}), lambda each: {"xs": each}),
        }
    )


@pytest.mark.parametrize("page_version", ["v1", "v2"])
@pytest.mark.parametrize(
    "lists",
    [
        [[7, None]],
        [[None, None, 7], [8]],
        [[None, None]],
        [[n, None] for n in range(1500)] + [[None] * 3, None, []] * 1000 + [[-1, 5]] * 1500,
    ],
    ids=["as many nulls as rows", "two rows", "all null", "many pages"],
)
def test_our_page_indexes_are_true(lists, page_version, icefold, warehouse):
    properties = {"write.parquet.page-row-limit": 500, "write.parquet.page-version": page_version}
    name = warehouse.create(nested_rows(lists), properties=properties)
    icefold.optimize(name, "FULL SORT BY id")
    (path,) = (local(file.file_path) for file in warehouse.data_files(name))
    file, rows = ParquetBytes(path), rows_of(path)
    assert [row["list"] for row in rows] == lists
    assert len(file.row_groups) == 1
    indexed = [chunk for chunk in file.chunks() if Chunk.COLUMN_INDEX in chunk]
    assert "id" in map(name_of, indexed)

    for chunk in (chunk for chunk in indexed if not name_of(chunk).endswith(".key")):
        column, index = name_of(chunk), file.struct_at(chunk[Chunk.COLUMN_INDEX])
        locations = file.struct_at(chunk[Chunk.OFFSET_INDEX])[OffsetIndex.LOCATIONS]
        starts = [*(location[OffsetIndex.FIRST_ROW] for location in locations), len(rows)]
        pages = [page for page in file.pages_of(chunk) if page.kind != "dictionary"]
        for place, (page, (start, stop)) in enumerate(zip(pages, pairwise(starts), strict=True)):
            values = leaf_values([row[column.partition(".")[0]] for row in rows[start:stop]])
            what = f"page {place} of {column}"
            assert index[ColumnIndex.NULL_PAGES][place] == (not values), what
            if ColumnIndex.NULL_COUNTS in index:
                header = page.header.get(PageHeader.V1) or page.header[PageHeader.V2]
                nulls = header[PageHeader.NUM_VALUES] - len(values)
                assert index[ColumnIndex.NULL_COUNTS][place] == nulls, what
            if values:
                bounds = index[ColumnIndex.MINS][place] + index[ColumnIndex.MAXES][place]
                assert struct.unpack("<ii", bounds) == (min(values), max(values)), what


# Odd tables.


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("kind", "default", "required"),
    [(IntegerType(), 5, False), (StringType(), "none", True)],
    ids=["optional", "required"],
)
def test_a_default_before_version_3(kind, default, required, version, icefold, spark, warehouse):
    name = warehouse.create(TEN, files=2, properties={"format-version": version})
    with warehouse.table(name).update_schema() as update:
        update.add_column("added", kind, required=required, default_value=default)
    rows = [row | {"added": default} for row in ROWS]
    assert_same_rows(warehouse.rows(name), rows, "PyIceberg")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")

    assert_same_rows(icefold.sql(f"SELECT * FROM {name}"), rows)
    schemas = warehouse.metadata(name)["schemas"]
    assert icefold.optimize(name, "FULL")["rewritten_data_files_count"] == 2
    assert_same_rows(held_rows(warehouse, name), rows)
    assert warehouse.metadata(name)["schemas"] == schemas


def each_snapshot(edit):
    return lambda metadata: [edit(snapshot) for snapshot in metadata["snapshots"]]


def drop(*keys):
    return lambda fields: [fields.pop(key, None) for key in keys]


ODD_TABLES = {
    "no operation": each_snapshot(lambda snapshot: snapshot["summary"].pop("operation")),
    "an empty summary": each_snapshot(lambda snapshot: snapshot["summary"].clear()),
    "no summary": each_snapshot(drop("summary")),
    "no schema id": each_snapshot(drop("schema-id")),
    "no refs or logs": drop("refs", "snapshot-log", "metadata-log", "properties"),
}


@pytest.mark.filterwarnings("ignore:Encountered invalid snapshot summary")
@pytest.mark.parametrize("oddity", ODD_TABLES)
def test_a_table_that_java_and_pyiceberg_load(oddity, icefold, spark, warehouse):
    name = warehouse.create(TEN, files=2)
    warehouse.edit_metadata(name, ODD_TABLES[oddity])
    assert_same_rows(warehouse.rows(name), ROWS, "PyIceberg")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), ROWS, "Spark")

    answers = {
        f"SELECT sum(id) FROM {name}": 45,
        f"SELECT count(*) FROM {name}.snapshots": 2,
        f"DELETE FROM {name} WHERE id = 3": 1,
    }
    assert_answers(icefold, answers)
    icefold.sql(f"OPTIMIZE {name} FULL; VACUUM {name} RETAIN 0 MINUTES")
    assert_same_rows(warehouse.rows(name), without(3), "PyIceberg")


def renumber_snapshot(id):
    def edit(metadata):
        metadata["current-snapshot-id"] = id
        for holder in (metadata["snapshots"][0], metadata["snapshot-log"][0]):
            holder["snapshot-id"] = id
        metadata["refs"]["main"]["snapshot-id"] = id

    return edit


@pytest.mark.parametrize(
    ("version", "edit", "cause"),
    [
        (2, renumber_snapshot(2**63), "snapshot id"),
        (2, renumber_snapshot(2**64 + 5), "snapshot id"),
        (3, drop("next-row-id"), "next-row-id"),
    ],
    ids=["a snapshot id of 64 bits", "a snapshot id beyond 64 bits", "no next-row-id"],
)
def test_a_table_that_java_does_not_load(version, edit, cause, icefold, warehouse):
    name, other = warehouse.new_name(), warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('format-version' = '{version}')"
        " AS SELECT value AS id FROM range(3)"
    )
    warehouse.edit_metadata(name, edit)
    register = f"CALL system.register_table('{other}', '{warehouse.metadata_location(name)}')"
    select = f"SELECT * FROM {name} ORDER BY id"
    for sql in (select, register, f"OPTIMIZE {name} FULL"):
        outcome = attempt_write(icefold, warehouse, name, sql)
        if outcome.refused:
            assert cause in outcome.message, sql
        else:
            assert icefold.sql(select) == [{"id": id} for id in range(3)], sql


# Odd Parquet files.

SIX = TEN.slice(0, 6)


def claim_rows(count):
    return lambda file: file.footer.update({Footer.NUM_ROWS: count})


def claim_a_dictionary_at_zero(file):
    for chunk in file.chunks():
        column = chunk[Chunk.METADATA]
        start = column.get(Column.DICTIONARY_PAGE_OFFSET, column[Column.DATA_PAGE_OFFSET])
        column.update({Column.DATA_PAGE_OFFSET: start, Column.DICTIONARY_PAGE_OFFSET: 0})


def claim_no_dictionary(file):
    for chunk in file.chunks():
        column = chunk[Chunk.METADATA]
        column[Column.DATA_PAGE_OFFSET] = column.pop(Column.DICTIONARY_PAGE_OFFSET)


#: The patch, and how the file is written before it.
ODD_FILES = {
    "a footer with no rows": (claim_rows(0), {}),
    "a footer with too few rows": (claim_rows(4), {"row_group_size": 4}),
    "a footer with too many rows": (claim_rows(9), {}),
    "offset 0 for no dictionary": (claim_a_dictionary_at_zero, {"use_dictionary": False}),
    "offset 0 for a dictionary": (claim_a_dictionary_at_zero, {}),
    "no offset for a dictionary": (claim_no_dictionary, {}),
}


def make_odd(path, oddity):
    file = ParquetBytes(path)
    ODD_FILES[oddity][0](file)
    file.save()
    assert rows_of(path) == ROWS[:6]


@pytest.mark.parametrize("way", ["read_parquet", "migrate", "a table's own"])
@pytest.mark.parametrize("oddity", ODD_FILES)
def test_a_file_that_pyarrow_reads(oddity, way, icefold, warehouse, tmp_path):
    options = ODD_FILES[oddity][1]
    if way == "a table's own":
        setup, table = [], warehouse.create(SIX, files=0)
        path = write_file(warehouse, table, SIX, **options)
        make_odd(path, oddity)
        commit_file(warehouse, table, path, 6)
    else:
        path = tmp_path / "odd.parquet"
        pq.write_table(SIX, path, **options)
        make_odd(path, oddity)
        setup, table = source(way, path, warehouse)

    answers = {
        f"SELECT count(*) FROM {table}": 6,
        f"SELECT sum(id) FROM {table}": 15,
        f"SELECT note FROM {table} WHERE id = 5": "row 5",
    }
    assert_answers(icefold, answers, setup)
    if way != "read_parquet":
        assert [file.record_count for file in warehouse.data_files(table)] == [6]
        assert icefold.optimize(table, "FULL")["rewritten_data_files_count"] == 1
        assert_same_rows(warehouse.rows(table), ROWS[:6])


class NoVault(encryption.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)

    def unwrap_key(self, wrapped, master):
        return base64.b64decode(wrapped)


@pytest.mark.parametrize("plaintext_footer", [True, False], ids=["columns", "footer"])
def test_a_locked_file_is_refused_by_name(
    plaintext_footer, assert_not_imported, icefold, warehouse
):
    settings = encryption.EncryptionConfiguration(
        footer_key="footer", column_keys={"column": ["note"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: NoVault())
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    name = warehouse.create(SIX, files=0)
    path = write_file(warehouse, name, SIX, encryption_properties=keys)
    assert "encrypted" in icefold.error(f"SELECT * FROM read_parquet('{path}')")
    assert_not_imported(path, "id BIGINT, note STRING", "encrypted")

    commit_file(warehouse, name, path, 6)
    for sql in (f"SELECT * FROM {name}", f"OPTIMIZE {name} FULL", f"DELETE FROM {name} WHERE id=1"):
        outcome = attempt_write(icefold, warehouse, name, sql)
        assert outcome.refused, sql
        assert "encrypted" in outcome.message, sql
