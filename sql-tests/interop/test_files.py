"""CSV, JSON Lines and Parquet files in SQL: the right values, or a message with the cause."""

from __future__ import annotations

import gzip
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def cases(names, **by_id):
    return pytest.mark.parametrize(names, by_id.values(), ids=by_id.keys())


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or an Arrow table below the test's folder, and return the file."""

    def save(content, name="file.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save


def query(kind, path, options=""):
    return f"SELECT * FROM read_{kind}('{path}'{', ' if options else ''}{options})"


def assert_same(got, wanted):
    """Compare the columns' order and the values' types too, since 1 == 1.0 == True."""

    def typed(rows):
        return [[(key, type(value), value) for key, value in row.items()] for row in rows]

    assert typed(got) == typed(wanted)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


CLEAN = (
    "id,name,zip,amount,day,paid\n"
    '1,"Müller, Ada",01067,1234.5,2024-01-15,true\n'
    '2,"Bob ""B""",10115,-7.25,2024-02-03,false\n'
    "3,,20095,,,\n"
)
COLUMNS = ("id", "name", "zip", "amount", "day", "paid")
ORDERS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in [
        (1, "Müller, Ada", "01067", 1234.5, date(2024, 1, 15), True),
        (2, 'Bob "B"', "10115", -7.25, date(2024, 2, 3), False),
        (3, None, "20095", None, None, None),
    ]
]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = (
    "id;name;zip;amount;day;paid\r\n"
    "1;Müller, Ada;01067;1.234,50;15.01.2024;TRUE\r\n"
    '2;"Bob ""B""";10115;-7,25;03.02.2024;FALSE\r\n'
    "3;;20095;;;\r\n"
)


def delimited(mark):
    return CLEAN.replace(",", mark).replace(f"{mark} Ada", ", Ada")


@cases(
    "content, options",
    clean=(CLEAN, ""),
    crlf=(CLEAN.replace("\n", "\r\n"), ""),
    cr=(CLEAN.replace("\n", "\r"), ""),
    no_last_newline=(CLEAN.rstrip(), ""),
    bom=(CLEAN.encode("utf-8-sig"), ""),
    utf16_tabs=(delimited("\t").encode("utf-16"), ""),
    utf16_without_bom=(CLEAN.encode("utf-16-be"), "encoding => 'utf-16be'"),
    ctrl_z=(CLEAN + "\x1a", ""),
    pipes=(delimited("|"), ""),
    german=(GERMAN, ""),
    french=(GERMAN.replace("1.234", "1\u202f234"), ""),
    american=(
        CLEAN.replace("1234.5", '"1,234.50"')
        .replace("2024-01-15", "1/15/2024")
        .replace("2024-02-03", "2/3/2024"),
        "",
    ),
    sep_line=("sep=^\r\n" + delimited("^"), ""),
    empty_rows=(f"\n,,,,,\n{HEADER}\n\n{BODY},,,,,\n  \n\n", ""),
    empty_columns=("".join(f",{line},,\n" for line in CLEAN.splitlines()), ""),
    spaces_after_commas=(delimited(", ").replace(",  Ada", ", Ada"), ""),
    gzip=(gzip.compress(CLEAN.encode()), ""),
    joined_gzip=(gzip.compress(f"{HEADER}\n".encode()) + gzip.compress(BODY.encode()), ""),
    zstd=(zstd(CLEAN), ""),
    encoding=(GERMAN.encode("cp1252"), "encoding => 'windows-1252'"),
    title=("Orders\n\n" + CLEAN, ""),
    padded_title=("Orders,,,,,\n" + CLEAN, ""),
    two_titles=(
        "Orders 2024,,,,,\r\nAll shops,,,,,\r\n,,,,,\r\n" + CLEAN.replace("\n", "\r\n"),
        "",
    ),
    skip_rows=('Orders; 5" disks\r\n\r\n' + CLEAN, "skip_rows => 2"),
    delimiter=(delimited(":"), "delimiter => ':'"),
    tab=(delimited("\t"), r"delimiter => '\t'"),
    null_value=(CLEAN.replace("3,,20095,,,", "3,NA,20095,NA,NA,NA"), "null_value => 'NA'"),
    escape=(CLEAN.replace('""B""', r"\"B\""), r"escape => '\'"),
    no_header=(
        BODY,
        "header => false,"
        " types => 'id int, name string, zip string, amount double, day date, paid boolean'",
    ),
)
def test_a_csv_gives_the_same_table_however_it_was_saved(icefold, save, content, options):
    assert_same(icefold.select(query("csv", save(content), options)), ORDERS)


@cases(
    "cells, options, wanted",
    markers_among_text=(["NA", "-", "DE", "null"], "", ["NA", "-", "DE", "null"]),
    markers_alone=(["-", "N/A"], "", ["-", "N/A"]),
    markers_among_codes=(["1", "-", "B2"], "", ["1", "-", "B2"]),
    leading_zeros=(["12", "007"], "", ["12", "007"]),
    phone_numbers=(["+4930123", "4930124"], "", ["+4930123", "4930124"]),
    codes_like_exponents=(["12E3", "45"], "", ["12E3", "45"]),
    versions=(["1.2.10", "1.2.3"], "", ["1.2.10", "1.2.3"]),
    beyond_64_bits=(["1", "9" * 20], "", ["1", "9" * 20]),
    beyond_a_double=(["0.5", "9007199254740993"], "", ["0.5", "9007199254740993"]),
    largest_long=(["0", str(2**63 - 1)], "", [0, 2**63 - 1]),
    late_fraction=(["1"] * 3000 + ["1.5e-1"], "", [1.0] * 3000 + [0.15]),
    three_decimals=(["1.234", "5.678"], "", [1.234, 5.678]),
    thousands=(['"1,234"', "5"], "", [1234, 5]),
    decimal_comma=(["1.234", '"5,5"'], "decimal => ','", [1234.0, 5.5]),
    decimal_point=(["1 234", "5"], "decimal => '.'", [1234, 5]),
    no_break_spaces=(["1\u00a0200", "3"], "", [1200, 3]),
    all_digits_of_a_double=(["0.30000000000000004"], "", [0.1 + 0.2]),
    nothing=(["", '""'], "", [None, ""]),
    spaces_in_text=([" a ", "b"], "", [" a ", "b"]),
    quote_in_text=(['5" disk', "b"], "", ['5" disk', "b"]),
    not_quoted=(['"Hi" she said', '"b'], "quoted => false", ['"Hi" she said', '"b']),
    line_breaks=(['"a\r\n\r\nb"', "c"], "", ["a\r\n\r\nb", "c"]),
    month_names=(["5-Jan-2024"], "", [date(2024, 1, 5)]),
    date_format=(["01/02/24"], "date_format => '%d/%m/%y'", [date(2024, 2, 1)]),
    format_with_time=(
        ["01/02/2024 10:30"],
        "date_format => '%d/%m/%Y %H:%M'",
        [datetime(2024, 2, 1, 10, 30)],
    ),
    format_with_offset=(
        ["202402011030+0100"],
        "date_format => '%Y%m%d%H%M%z'",
        [datetime(2024, 2, 1, 9, 30, tzinfo=UTC)],
    ),
    times=(
        ["1/15/2024 1:05 PM", "1/16/2024"],
        "",
        [datetime(2024, 1, 15, 13, 5), datetime(2024, 1, 16)],
    ),
    all_text=(["1", "2.50", ""], "all_text => true", ["1", "2.50", None]),
    decimals=(
        ['"1,234.50"', "-.5"],
        "types => 'V decimal(6, 2)'",
        [Decimal("1234.5"), Decimal("-0.5")],
    ),
    declared_int=(["007", "2.0"], "types => 'v int'", [7, 2]),
    declared_time=(["10:30:00"], "types => 'v time'", [time(10, 30)]),
)
def test_a_column_gets_the_type_that_keeps_its_values(icefold, save, cells, options, wanted):
    file = save("k,v\n" + "".join(f"x,{cell}\n" for cell in ["", *cells]))
    rows = icefold.select(query("csv", file, options).replace("*", "v"))
    assert_same(rows, [{"v": value} for value in [None, *wanted]])


@cases(
    "content, options, wanted",
    years_as_names=("land,2023,2024\nNO,1,2\n", "", [{"land": "NO", "2023": 1, "2024": 2}]),
    numbers_as_names=("1,2\n3,4\n", "header => true", [{"1": 3, "2": 4}]),
    no_header=("1,a\n", "header => false", [{"c1": 1, "c2": "a"}]),
    header_only=("a,b\n", "", []),
    empty_last_column=("a,b\n1,\n", "", [{"a": 1, "b": None}]),
    one_column=("a\nx y\np;q\nr|s\n", "", [{"a": "x y"}, {"a": "p;q"}, {"a": "r|s"}]),
    lists_in_a_field=("a,b\n1,x;y;z\n", "", [{"a": 1, "b": "x;y;z"}]),
    total_as_a_name=(
        "a,b\nx,y\nx,y\nTotal,FR\n",
        "",
        [{"a": "x", "b": "y"}] * 2 + [{"a": "Total", "b": "FR"}],
    ),
    total_that_is_wanted=(
        "a,b\nx,1\nx,1\nSum,2\n",
        "types => 'a string'",
        [{"a": "x", "b": 1}] * 2 + [{"a": "Sum", "b": 2}],
    ),
    pandas_index=(",a\n0,x\n1,y\n", "", [{"c1": 0, "a": "x"}, {"c1": 1, "a": "y"}]),
)
def test_ordinary_files_are_not_refused(icefold, save, content, options, wanted):
    assert_same(icefold.sql(query("csv", save(content), options)), wanted)


def test_times_without_an_offset_are_in_the_sessions_zone(icefold, warehouse, save):
    file, name = save("id,at\n1,2024-07-01 12:00\n2,2024-07-01T12:00:00Z\n"), warehouse.new_name()
    icefold.sql(f"SET TIME ZONE 'Europe/Paris'; CREATE TABLE {name} AS {query('csv', file)}")
    wanted = [datetime(2024, 7, 1, hour, tzinfo=UTC) for hour in (10, 12)]
    assert [row["at"] for row in by_id(warehouse.rows(name))] == wanted


@cases(
    "content, options, line, cause",
    windows_1252=(CLEAN.encode("cp1252"), "", 2, "encoding => 'windows-1252'"),
    utf16_without_bom=(CLEAN.encode("utf-16-le"), "", 1, "encoding => 'utf-16le'"),
    title_or_one_column=("name\nDoe, Jane\nRoe, Richard\nPoe, Ed\n", "", 2, "skip_rows"),
    title_or_unnamed_columns=("name,,\nal,oslo,TBD\nbo,lima,3\ncy,rome,4\n", "", 2, "no name"),
    title_or_rows_above_a_note=("id,\n1,\n,\nA3,check\n4,\n5,\n6,\n", "", 4, "no name"),
    utf16_without_bom_or_ascii=("名前\n田中\n".encode("utf-16-le"), "", 1, "zero bytes"),
    title_above_no_header=("Orders\n\n" + BODY, "", 3, "skip_rows"),
    title_above_semicolons=("Orders, 2024\n" + GERMAN, "", 2, "skip_rows"),
    no_header=(BODY, "", 1, "header => false"),
    same_name_twice=("a,A\n1,2\n", "", 1, "twice"),
    repeated_header=(CLEAN + CLEAN, "", 5, "repeats the header"),
    joined_with_boms=(CLEAN.encode("utf-8-sig") * 2, "", 5, "repeats the header"),
    total=(CLEAN + "Total,,,1227.25,,\n", "", 5, "total"),
    units=("a,b\n,kg\nx,1\ny,2\n", "", 2, "row of units"),
    many_titles=("Orders\nof today\nby shop\na;b\n1;2\n", "", 4, "skip_rows"),
    short_row=("a,b\n1,2\n3", "", 3, "1 fields"),
    long_row=("a,b\n1,2,3\n", "", 2, "3 fields"),
    after_blank_lines=("\n\na,b\n\n1,2\n\n\n3\n", "", 8, "line 3 has 2"),
    after_crlf=("a,b\r\n\r\n1,2\r\n3\r\n", "", 4, "1 fields"),
    after_line_breaks=('a,b\r\n"x\r\n\r\ny",2\r\n"z\r\nz"\r\n', "", 5, "1 fields"),
    after_skipped_rows=("title\r\n\r\na,b\r\n1,2\r\n3\r\n", "skip_rows => 2", 5, "line 3 has 2"),
    after_sep_line=("sep=;\na;b\n3\n", "", 3, "1 fields"),
    far_down=("a,b\n" + "1,a long enough text\n" * 15_000 + "3\n", "", 15_002, "1 fields"),
    open_quote=('a,b\n1,2\n\n3,"x\n4,y\n', "", 4, "never closed"),
    quote_closed_by_a_later_row=('a,b\n1,x\n2,"y\n3,"z"\n', "", 3, "closing quote"),
    backslashes=('a,b\n1,"say \\"hi\\""\n', "", 2, "escape =>"),
    marker=("a,b\nx,1\ny,#N/A\n", "", 3, "null_value => '#N/A'"),
    decimal_mark=("a;b\nx;1.234\n", "", 2, "decimal =>"),
    both_decimal_marks=("a;b\nx;1.5\ny;2,5\n", "", 3, "not spelled like"),
    day_or_month=("a,b\nx,01/02/2024\n", "", 2, "date_format =>"),
    century=("a,b\nx,31/01/24\n", "", 2, "century"),
    currency=("a,b\nx,$12.50\n", "", 2, "sign or unit"),
    no_int=("a,b\nx,1\n\ny,z\n", "types => 'b int'", 4, "'z' in column b is no int"),
    too_large=("a,b\nx,1\ny,3000000000\n", "types => 'b int'", 3, "is no int"),
    fraction=("a,b\nx,1.5\n", "types => 'b bigint'", 2, "is no long"),
    overflow=("a,b\nx,1e+39\n", "types => 'b float'", 2, "is no float"),
    rounded=("a,b\nx,1.005\n", "types => 'b decimal(5, 2)'", 2, "is no decimal"),
    time_in_a_date=("a,b\nx,2024-01-15 10:30\n", "types => 'b date'", 2, "is no date"),
    nanoseconds=("a,b\nx,2024-01-15 10:30:00.000000001\n", "types => 'b timestamp'", 2, "is no"),
)
def test_a_csv_in_doubt_names_the_line_and_the_cause(icefold, save, content, options, line, cause):
    message = icefold.error(query("csv", save(content), options))
    assert f"file.csv, line {line}: " in message
    assert cause in message


@cases(
    "content, options, cause",
    empty=("", "", "is empty"),
    blank=("\n\n", "", "no rows"),
    workbook=(b"PK\x03\x04rest", "", "workbook"),
    parquet=(pa.table({"a": [1]}), "", "use read_parquet"),
    cut_gzip=(gzip.compress(CLEAN.encode())[:-20], "", "cannot read"),
    option=(CLEAN, "delimeter => ';'", "delimiter"),
    delimiter=(CLEAN, "delimiter => ';;'", "one ASCII character"),
    encoding=(CLEAN, "encoding => 'klingon'", "no encoding klingon"),
    decimal=(CLEAN, "decimal => ';'", "'.' or ','"),
    java_format=(CLEAN, "date_format => 'dd/MM/yyyy'", "%d/%m/%Y"),
    column=(CLEAN, "types => 'amuont double'", "no column amuont"),
)
def test_what_is_no_csv_and_wrong_options_are_refused(icefold, save, content, options, cause):
    assert cause in icefold.error(query("csv", save(content), options))


def test_folders_and_patterns(icefold, save, tmp_path):
    save("id,v\n10,1\n", "in/10.csv")
    save("V;ID\n2.5;9\n", "in/9.csv")
    save(gzip.compress(b"id,v\n11,3\n"), "in/more/11.csv.gz")
    for skipped in ("_SUCCESS", ".9.csv.crc", "12.csv.tmp", "_temporary/1.csv"):
        save("not,these,columns\n", f"in/{skipped}")
    save("", "in/empty.csv")
    rows = [{"V": 2.5, "ID": 9}, {"V": 1.0, "ID": 10}, {"V": 3.0, "ID": 11}]
    assert_same(icefold.sql(query("csv", tmp_path / "in")), rows)
    assert_same(icefold.sql(query("csv", tmp_path / "in/*.csv")), rows[:2])
    assert "no file or folder" in icefold.error(query("csv", tmp_path / "out"))
    assert "no files" in icefold.error(query("csv", tmp_path / "in/*.tsv"))

    save("id,w\n1,2\n", "in/13.csv")
    assert "13.csv, line 1: its columns are (id, w)" in icefold.error(query("csv", tmp_path / "in"))


LINES = (
    '{"id": 1, "n": 1, "at": {"x": 1}, "tags": ["é"], "day": "2024-01-15"}\n'
    '{"n": 2.5, "id": 2, "at": {"y": true}, "tags": [], "late": null}\n'
)
EVENTS = [
    {
        "id": 1,
        "n": 1.0,
        "at": {"x": 1, "y": None},
        "tags": ["é"],
        "day": "2024-01-15",
        "late": None,
    },
    {"id": 2, "n": 2.5, "at": {"x": None, "y": True}, "tags": [], "day": None, "late": None},
]


@cases(
    "content",
    clean=LINES,
    windows=LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    powershell=LINES.replace("\n", "\r\n").encode("utf-16"),
    joined_with_boms=b"".join(line.encode("utf-8-sig") for line in io.StringIO(LINES)),
    no_last_newline=LINES.rstrip(),
    gzip=gzip.compress(LINES.encode()),
    zstd=zstd(LINES),
)
def test_json_lines_give_the_same_table_however_they_were_saved(icefold, save, content):
    assert_same(icefold.select(query("json", save(content, "file.json"))), EVENTS)


def test_json_values_keep_their_digits_and_take_declared_types(icefold, save):
    file = save(
        f'{{"big": {10**20}, "mixed": 1, "day": "2024-01-15", "d": 0.10, "m": {{"a": 1}},'
        ' "o": [1]}\n'
        '{"big": 1, "mixed": "x", "day": 1, "d": 2, "m": {}, "o": {"a": 2}}\n',
        "file.json",
    )
    types = "types => 'day date, d decimal(3, 2), m map<string, int>, o string'"
    assert [list(row.values()) for row in icefold.select(query("json", file, types))] == [
        [str(10**20), "1", date(2024, 1, 15), Decimal("0.10"), [("a", 1)], "[1]"],
        ["1", "x", date(1970, 1, 2), Decimal("2.00"), [], '{"a": 2}'],
    ]


@cases(
    "content, options, line, cause",
    array=('[{"a": 1}]', "", 1, "JSON Lines"),
    pretty=('{\n  "a": 1\n}\n', "", 1, "JSON Lines"),
    cut=('{"a": 1}\r\n\r\n{"a": ', "", 3, "no JSON object"),
    nan=('{"a": NaN}', "", 1, "where it has 'NaN}'"),
    cr=('{"a": 1}\r{"a": 2}\r', "", 1, "end in CR"),
    windows_1252=('{"a": 1}\n{"a": "é"}'.encode("cp1252"), "", 2, "not UTF-8"),
    clash=('{"a": 1}\n{"a": {"b": 1}}\n', "", 2, "a is a struct here"),
    same_key_twice=('{"a": 1}\n{"a": 1, "a": 2}\n', "", 2, "twice"),
    rounded=('{"a": 1}\n\n{"a": 1.5}\n', "types => 'a int'", 3, "'1.5' in column a is no int"),
    deep=('{"a": ' + "[" * 100 + "]" * 100 + "}", "", 1, "32 deep"),
)
def test_bad_json_names_the_line_and_the_cause(icefold, save, content, options, line, cause):
    message = icefold.error(query("json", save(content, "file.json"), options))
    assert f"file.json, line {line}: " in message
    assert cause in message


def test_a_json_column_in_types_must_exist(icefold, save):
    assert "no column dya" in icefold.error(query("json", save(LINES), "types => 'dya date'"))


def test_a_long_json_number_is_not_rounded_for_a_fraction_beside_it(icefold, save):
    file = save('{"a": 9007199254740993}\n{"a": 0.5}\n', "file.json")
    assert icefold.sql(query("json", file)) == [{"a": "9007199254740993"}, {"a": "0.5"}]


def test_parquet_files_are_merged_by_name(icefold, save, tmp_path):
    save(pa.table({"id": pa.array([1], pa.int32()), "a": pa.nulls(1), "s": [{"x": 1}]}), "p/1")
    save(pa.table({"s": [{"y": "z"}], "a": ["x"], "ID": [2**40], "b": [True]}), "p/2")
    assert by_id(icefold.select(query("parquet", tmp_path / "p"))) == [
        {"id": 1, "a": None, "s": {"x": 1, "y": None}, "b": None},
        {"id": 2**40, "a": "x", "s": {"x": None, "y": "z"}, "b": True},
    ]
    save(pa.table({"id": ["three"]}), "p/3")
    assert "column id is a string in" in icefold.error(query("parquet", tmp_path / "p"))


def test_hive_folders_give_columns(icefold, save, tmp_path):
    save(pa.table({"id": [1]}), "p/day=2024-01-15/n=1/code=a%2Fb%20c/part.parquet")
    save(pa.table({"id": [2]}), "p/day=__HIVE_DEFAULT_PARTITION__/n=20/code=007/part.parquet")
    save("marker", "p/_SUCCESS")
    rows = [
        {"id": 1, "day": date(2024, 1, 15), "n": 1, "code": "a/b c"},
        {"id": 2, "day": None, "n": 20, "code": "007"},
    ]
    everything = query("parquet", tmp_path / "p")
    assert_same(by_id(icefold.select(everything)), rows)
    assert icefold.select(f"{everything} WHERE day IS NULL AND n > 3") == rows[1:]

    save("{}", "p/_delta_log/0.json")
    assert "Delta Lake" in icefold.error(everything)


def test_parquet_types_that_iceberg_lacks_are_converted(icefold, warehouse, save):
    data = {
        "u8": pa.array([255], pa.uint8()),
        "u32": pa.array([2**32 - 1], pa.uint32()),
        "u64": pa.array([2**64 - 1], pa.uint64()),
        "nothing": pa.nulls(1),
        "category": pa.array(["a"]).dictionary_encode(),
        "clock": pa.array([time(10, 30)], pa.time32("ms")),
        "millis": pa.array([datetime(2024, 1, 15, 1, 2, 3, 4000)], pa.timestamp("ms")),
        "large": pa.array([["x"]], pa.large_list(pa.large_string())),
    }
    name, everything = warehouse.new_name(), query("parquet", save(pa.table(data), "file.parquet"))
    condition = "u32 > 4000000000 AND u8 > 200 AND millis > '2024-01-01'"
    icefold.sql(f"CREATE TABLE {name} AS {everything} WHERE {condition}")
    assert warehouse.rows(name) == pa.table(data).to_pylist()


def test_parquet_nanoseconds_are_kept(icefold, save):
    file = save(pa.table({"at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))}), "f")
    assert icefold.sql(query("parquet", file)) == [{"at": "2023-11-14T22:13:20.123456789"}]


def test_field_ids_of_other_tables_are_ignored(icefold, save, tmp_path):
    def with_ids(values, **ids):
        fields = [pa.field(n, pa.int64(), metadata={"PARQUET:field_id": str(ids[n])}) for n in ids]
        return pa.table(values, pa.schema(fields))

    save(with_ids({"id": [1], "v": [10]}, id=2, v=1), "p/1.parquet")
    save(with_ids({"id": [2], "v": [20]}, v=7, id=1), "p/2.parquet")
    everything = query("parquet", tmp_path / "p")
    assert by_id(icefold.sql(everything)) == [{"id": 1, "v": 10}, {"id": 2, "v": 20}]
    assert icefold.sql(f"{everything} WHERE v = 10") == [{"id": 1, "v": 10}]


def test_a_file_that_is_not_parquet_is_named(icefold, save):
    assert "file.csv" in icefold.error(query("parquet", save(CLEAN)))


@cases(
    "sql",
    spark_csv="SELECT * FROM csv.`{0}/f.csv`",
    spark_json="SELECT * FROM json.`{0}/f.jsonl`",
    spark_parquet="SELECT * FROM parquet.`{0}/f.parquet`",
    quoted_csv="SELECT f.* FROM '{0}/f.csv' AS f",
    quoted_gzip="SELECT * FROM '{0}/f.tsv.gz'",
    quoted_json="SELECT * FROM '{0}/f.jsonl'",
    quoted_parquet="SELECT * FROM '{0}/*.parquet'",
    joined="SELECT id, j.v FROM '{0}/f.csv' JOIN read_json('{0}/f.jsonl') j USING (id)",
    view="CREATE VIEW w AS SELECT * FROM read_csv('{0}/f.csv'); SELECT * FROM w",
    external="CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{0}/f.csv'; SELECT * FROM e",
    external_with_columns="CREATE EXTERNAL TABLE e (id INT, v VARCHAR) STORED AS CSV"
    " LOCATION '{0}/f.csv' OPTIONS ('format.has_header' 'true', 'format.delimiter' ';');"
    " SELECT * FROM e",
    external_parquet="CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '{0}/f.parquet';"
    " SELECT * FROM e",
)
def test_other_spellings(icefold, save, tmp_path, sql):
    save("id;v\r\n1;007\r\n".encode("utf-8-sig"), "f.csv")
    save(gzip.compress(b"id\tv\n1\t007\n"), "f.tsv.gz")
    save('{"id": 1, "v": "007"}', "f.jsonl")
    save(pa.table({"id": [1], "v": ["007"]}), "f.parquet")
    assert_same(icefold.sql(sql.format(tmp_path)), [{"id": 1, "v": "007"}])


@cases(
    "kind, content, wanted",
    csv=("csv", GERMAN, ORDERS),
    json=("json", LINES, EVENTS),
    parquet=("parquet", pa.Table.from_pylist(ORDERS), ORDERS),
)
def test_create_table_as_and_insert(icefold, warehouse, save, kind, content, wanted):
    name, everything = warehouse.new_name(), query(kind, save(content, "file"))
    icefold.sql(f"CREATE TABLE {name} AS {everything}; INSERT INTO {name} {everything}")
    assert_same(by_id(warehouse.rows(name)), by_id(wanted * 2))


@cases(
    "kind, content",
    csv=("csv", "Price,code,id,at\n12345678901234567.89,1.50,007,2024-01-15\n"),
    json=("json", '{"Price": 12345678901234567.89, "code": 1.50, "id": 7, "at": "2024-01-15"}'),
)
def test_insert_goes_by_name_and_takes_the_tables_types(icefold, warehouse, save, kind, content):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} (id INT NOT NULL, code STRING, price DECIMAL(20, 2), at TIMESTAMP,"
        f" note STRING); INSERT INTO {name} {query(kind, save(content))}"
    )
    at, price = datetime(2024, 1, 15, tzinfo=UTC), Decimal("12345678901234567.89")
    wanted = {"id": 7, "code": "1.50", "price": price, "at": at, "note": None}
    assert warehouse.rows(name) == [wanted]


def test_insert_goes_by_position_only_where_that_is_safe(icefold, warehouse, save):
    name = warehouse.new_name()
    insert = f"INSERT INTO {name} " + query("csv", save("key,label\n1,x\n"))
    icefold.sql(f"CREATE TABLE {name} (id INT, code STRING); {insert}")
    save("code,key\n2,3\n")
    assert "the table has no column key" in icefold.error(insert)
    save("id,code\n4,y\n5.5,z\n")
    assert "line 3" in icefold.error(insert)
    assert warehouse.rows(name) == [{"id": 1, "code": "x"}]


def test_insert_without_a_header_takes_the_tables_types(icefold, warehouse, save):
    name, everything = warehouse.new_name(), query("csv", save("1,1.50\n"), "header => false")
    icefold.sql(f"CREATE TABLE {name} (id INT, code STRING); INSERT INTO {name} {everything}")
    assert warehouse.rows(name) == [{"id": 1, "code": "1.50"}]
