"""The `icefold` command as scripts use it: inputs, output formats, errors and exit codes."""

import csv
import io
import json
import os
import re
import subprocess

import pytest

from command import Command
from harness import TIMEOUT_SECONDS, Warehouse, files_under

SSB_VIEWS = """
CREATE VIEW lineorder AS SELECT * FROM ssb_lineorder(0.002);
CREATE VIEW dates AS SELECT * FROM ssb_dates();
CREATE VIEW customer AS SELECT * FROM ssb_customer(0.002);
CREATE VIEW supplier AS SELECT * FROM ssb_supplier(0.002);
CREATE VIEW part AS SELECT * FROM ssb_part(0.002);
"""
FLAT_SSB = """
CREATE TABLE lo_iceberg_10000 USING iceberg AS SELECT * FROM lineorder
  JOIN dates ON lo_orderdate = d_datekey JOIN customer ON lo_custkey = c_custkey
  JOIN supplier ON lo_suppkey = s_suppkey JOIN part ON lo_partkey = p_partkey
  DISTRIBUTE BY random();
"""
AWKWARD_VALUES = """
SELECT * FROM (VALUES (9007199254740993, 'a,"b"|c'), (NULL, ''), (-1, NULL)) AS t (n, s)
"""
AWKWARD_ROWS = [{"n": 9007199254740993, "s": 'a,"b"|c'}, {"n": None, "s": ""}, {"n": -1, "s": None}]


@pytest.fixture
def run(tmp_path):
    return Command(tmp_path)


def test_statements_and_scripts_run_in_order_in_one_session(run):
    second = run.script("second.sql", "SELECT n + 1 AS b FROM v;")
    fourth = run.script("fourth.sql", "SELECT 4 AS d")
    first = "CREATE VIEW v AS SELECT 1 AS n; SELECT n AS a FROM v"
    output = run.csv("-c", first, "-f", second, "-c", "SELECT 3 AS c", "-f", fourth)
    assert output.out == "a\n1\nb\n2\nc\n3\nd\n4\n"


@pytest.mark.parametrize("arguments", [(), ("-f", "-")])
def test_a_script_on_standard_input(run, arguments):
    script = b"-- one; two\nSELECT ';' AS a; /* ; */ ;;\nSELECT 2 AS b -- no semicolon"
    assert run.csv(*arguments, stdin=script).out == 'a\n";"\nb\n2\n'


def test_variables(run):
    sql = "SELECT ${n} + 1 AS n, '${text}' AS s -- ${unset}"
    assert run.csv("--var", "n=41", "--var", "text=it's a=b", "-c", sql).out == "n,s\n42,it's a=b\n"


def test_an_unset_variable_stops_a_script_before_it_begins(run):
    script = run.script("job.sql", "CREATE TABLE t (a int);\nSELECT ${day};")
    assert "job.sql:2:8: the variable day is not set" in run("-f", script, status=1).err
    assert not (run.folder / "warehouse").exists()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
def test_however_a_script_was_saved(run, encoding, mark, line_end):
    text = mark + line_end.join(["-- café", "SELECT 'żółw' AS a;", "  SELECT 'é', nowhere"])
    output = run.csv("-f", run.script("saved.sql", text, encoding), status=1)
    assert output.out == "a\nżółw\n"
    assert "saved.sql:3:15:" in output.err


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_refused_by_name(run, encoding):
    output = run("-f", run.script("bare.sql", "SELECT 1", encoding), status=1)
    assert "UTF-16 without a byte order mark" in output.err


def test_broken_utf16_is_refused_rather_than_mended(run):
    script = run.folder / "cut.sql"
    script.write_bytes("\ufeffSELECT 1;\nSELECT '\ud83d'".encode("utf-16-le", "surrogatepass"))
    assert "line 2 is not UTF-8 or UTF-16" in run("-f", script, status=1).err


def test_a_legacy_encoding_is_refused_rather_than_misread(run):
    output = run("-f", run.script("old.sql", "SELECT 1;\nSELECT 'café'", "cp1252"), status=1)
    assert output.out == ""
    assert "line 2 is not UTF-8" in output.err


@pytest.mark.parametrize(
    ("failing", "place"),
    [
        ("OPTIMIZE t\n  ZORDER BY b", "3:13"),
        ("SELECT 'é'; OPTIMIZE t ZORDER BY b", "2:34"),
        ("\n  OPTIMIZE missing", "3:12"),
        ("\n  SELECT a / 0 FROM t", "3:3"),
    ],
)
def test_a_script_stops_at_its_first_failure_and_names_the_place(run, failing, place):
    text = f"CREATE TABLE t AS SELECT 1 AS a;\n{failing};\nINSERT INTO t VALUES (2);"
    output = run("-f", run.script("job.sql", text), "-c", "DROP TABLE t", status=1)
    (message,) = output.err.splitlines()
    assert message.startswith(f"error: job.sql:{place}: ")
    assert run.results("SELECT * FROM t") == [[{"a": 1}]]


def test_a_missing_script_stops_everything(run):
    output = run("-c", "SELECT 1", "-f", "missing.sql", status=1)
    assert output.out == ""
    assert "cannot read missing.sql" in output.err


@pytest.mark.parametrize(
    "arguments",
    [
        "--no-such-flag",
        "--format xml",
        "--memory-limit lots",
        "--threads 0",
        "--var novalue",
        "-c",
        "demo --scale 0",
        "-f job.sql demo",
    ],
)
def test_wrong_usage_exits_with_2(run, arguments):
    output = run(*arguments.split(), status=2)
    assert output.out == ""
    assert output.err.startswith("error: ")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("csv", ["n,s", '9007199254740993,"a,""b""|c"', ',""', "-1,"]),
        ("tsv", ["n\ts", '9007199254740993\t"a,""b""|c"', '\t""', "-1\t"]),
        (
            "markdown",
            [
                "| n | s |",
                "| --- | --- |",
                r'| 9007199254740993 | a,"b"\|c |',
                "| NULL |  |",
                "| -1 | NULL |",
            ],
        ),
        (
            "table",
            [
                "+------------------+---------+",
                "| n                | s       |",
                "+------------------+---------+",
                '| 9007199254740993 | a,"b"|c |',
                "| NULL             |         |",
                "| -1               | NULL    |",
                "+------------------+---------+",
            ],
        ),
    ],
)
def test_text_formats(run, name, lines):
    assert run("--format", name, "-c", AWKWARD_VALUES).out.splitlines() == lines


def test_json_formats(run):
    assert json.loads(run("--format", "json", "-c", AWKWARD_VALUES).out) == AWKWARD_ROWS
    lines = run("--format", "ndjson", "-c", AWKWARD_VALUES).out.splitlines()
    assert [json.loads(line) for line in lines] == AWKWARD_ROWS


@pytest.mark.parametrize(("name", "expected"), [("csv", "a\n"), ("json", "[]\n"), ("ndjson", "")])
def test_a_result_without_rows(run, name, expected):
    assert run("--format", name, "-c", "SELECT 1 AS a WHERE false").out == expected


def test_a_result_of_many_batches_is_one_document(run):
    sql = "SELECT value, 'two' || chr(10) || 'lines' AS s FROM range(20000) ORDER BY value"
    assert run.results(sql) == [[{"value": n, "s": "two\nlines"} for n in range(20000)]]
    rows = list(csv.reader(io.StringIO(run.csv("-c", sql).out)))
    assert rows == [["value", "s"], *([str(n), "two\nlines"] for n in range(20000))]


def test_only_results_go_to_standard_output(run):
    sql = """SET spark.sql.shuffle.partitions = 8; CREATE NAMESPACE db; USE db;
        CREATE TABLE t AS SELECT 1 AS a; ALTER TABLE t CLUSTER BY (a);
        \\timing on
        SELECT a FROM t; DROP TABLE t; SELECT 1 / 0"""
    output = run.csv("-c", sql, status=1)
    assert output.out == "a\n1\n"
    assert "spark.sql.shuffle.partitions" in output.err
    assert "1 row in" in output.err


def test_the_result_of_optimize(run):
    warehouse = Warehouse(run.folder / "warehouse")
    run("-c", "CREATE TABLE db.t AS SELECT 1 AS a, 2 AS b; INSERT INTO db.t VALUES (3, 4)")
    previous, old_files = warehouse.head("db.t"), warehouse.data_files("db.t")
    [done], [idle] = run.results("OPTIMIZE db.t ZORDER BY a, b; OPTIMIZE db.t ZORDER BY a, b")
    assert list(done.items()) == [
        ("rewritten_data_files_count", 2),
        ("added_data_files_count", 1),
        ("rewritten_bytes_count", sum(file.file_size_in_bytes for file in old_files)),
        ("failed_data_files_count", 0),
        ("removed_delete_files_count", 0),
        ("added_bytes_count", warehouse.data_files("db.t")[0].file_size_in_bytes),
        ("previous_snapshot_id", previous),
        ("snapshot_id", warehouse.head("db.t")),
        ("elapsed_ms", done["elapsed_ms"]),
        ("note", None),
    ]
    assert idle["snapshot_id"] is None
    assert "already clustered" in idle["note"]


@pytest.mark.parametrize("flags", [(), ("--warehouse", "warehouse")])
def test_the_warehouse_is_made_at_the_first_write(run, flags):
    run(*flags, "-c", "SELECT 1; SHOW NAMESPACES; SHOW TABLES; DROP TABLE IF EXISTS t")
    run(*flags, "-c", "SELECT * FROM t", status=1)
    run(*flags, "-c", "OPTIMIZE t", status=1)
    assert list(run.folder.iterdir()) == []
    run(*flags, "-c", "CREATE TABLE t (a int)")
    assert (run.folder / "warehouse/catalog.db").is_file()
    assert (run.folder / "warehouse/default/t/metadata").is_dir()


def test_show_create_table_makes_the_same_table(run):
    run.results("""
        CREATE TABLE t (id bigint NOT NULL COMMENT 'it''s', `a b` struct<c: date>, ts timestamp)
        PARTITIONED BY (bucket(4, id), day(ts)) CLUSTER BY (`a b`.c, id) TBLPROPERTIES ('k' = 'v')
    """)
    [[shown]] = run.results("SHOW CREATE TABLE t")
    statement = shown["createtab_stmt"]
    for part in ("NOT NULL", "bucket(4, id), day(ts)", "CLUSTER BY", "'k' = 'v'"):
        assert part in statement
    assert run.results(f"DROP TABLE t PURGE; {statement}; SHOW CREATE TABLE t") == [[shown]]


def test_the_flat_star_schema_table(run):
    totals = "SELECT count(*) AS lines, sum(lo_revenue) AS revenue FROM"
    [generated], [stored] = run.results(
        f"{SSB_VIEWS} {FLAT_SSB} {totals} lineorder; {totals} lo_iceberg_10000"
    )
    assert generated["lines"] == pytest.approx(12000, rel=0.05)
    assert stored == generated


def test_the_demo(run):
    # At a smaller scale the files are mostly footer, and how many there are is chance.
    rows = json.loads(run("demo", "--scale", "0.02", "--format", "json", "-q").out)
    assert len(rows) == 16
    for query in ("Q3.1", "Q3.2", "Q3.3", "Q3.4"):
        read = {r["layout"]: r["files_read"] / r["files"] for r in rows if r["query"] == query}
        assert list(read) == ["as loaded", "BINPACK", "ZORDER", "AUTO"]
        assert read["ZORDER"] < 0.5
        assert read["AUTO"] < 0.1
    assert list(run.folder.iterdir()) == []


def test_boxes(run):
    run.results("CREATE TABLE t (x bigint, y bigint)")
    for x, y in [(0, 0), (0, 1000), (1000, 0), (1000, 1000)]:
        run.results(f"INSERT INTO t SELECT value + {x} AS x, value + {y} FROM range(1000)")
    *picture, caption = run("-c", r"\boxes t x, y").out.splitlines()
    assert caption.startswith("4 files; x across and y up")
    assert re.sub("[─│ ]", "", "".join(picture)) == "┌┬┐├┼┤└┴┘"
    assert r"write \boxes TABLE A, B" in run("-c", r"\boxes t x", status=1).err


def test_a_memory_limit_below_the_floor_changes_nothing(run):
    run.results("CREATE TABLE t AS SELECT value AS a, -value AS b FROM range(1000)")
    before = files_under(run.folder)
    output = run("--memory-limit", "1M", "-c", "OPTIMIZE t ZORDER BY a, b", status=1)
    assert re.search(r"needs [\d.]+ MB of free memory, and the memory limit is 1.0 MB", output.err)
    assert files_under(run.folder) == before


def test_a_read_only_temp_dir_is_named_before_any_work(run):
    (run.folder / "spill").mkdir(mode=0o555)
    # Root writes anywhere, unless it gives that up.
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*as_a_user, run.binary, "--temp-dir", "spill", "-c", "SELECT 1"],
        capture_output=True,
        text=True,
        cwd=run.folder,
        env=run.environment,
        timeout=TIMEOUT_SECONDS,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: cannot use --temp-dir spill: Permission denied")


def test_a_view_is_said_to_end_with_the_session(run):
    sql = """CREATE NAMESPACE db; CREATE VIEW db.v AS SELECT 1 AS a;
        CREATE TEMPORARY VIEW meant AS SELECT 2 AS a; SELECT * FROM db.v"""
    output = run.csv("-c", sql)
    assert output.out == "a\n1\n"
    (notice,) = output.err.splitlines()
    assert notice.startswith("notice: view v lasts only as long as this session")


def test_nothing_to_do_mentions_the_delete_files_that_remain(run):
    *_, [dry], [idle], [done], [after] = run.results("""
        CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')
          AS SELECT value AS a, value % 3 AS p FROM range(300);
        DELETE FROM t WHERE a < 3;
        OPTIMIZE t OPTIONS ('dry-run' = 'true'); OPTIMIZE t;
        OPTIMIZE t OPTIONS ('delete-file-threshold' = '1'); OPTIMIZE t
    """)
    for result in (dry, idle):
        assert re.match(
            "nothing to do: .*; 3 delete files remain; .*threshold' = '1'", result["note"]
        )
    assert done["removed_delete_files_count"] == 3
    assert after["note"].startswith("nothing to do")
    assert "delete file" not in after["note"]


def test_a_bare_optimize_keeps_clustered_files_and_says_so(run):
    *_, [clustered], [bare] = run.results("""
        CREATE TABLE t AS SELECT value AS a, value * 7919 % 20011 AS b FROM range(20011);
        OPTIMIZE t ZORDER BY a, b OPTIONS ('target-file-size' = '8KB'); OPTIMIZE t
    """)
    assert clustered["added_data_files_count"] >= 5
    assert bare["rewritten_data_files_count"] == 0
    assert "CLUSTER BY keeps a table clustered, and BINPACK packs any files" in bare["note"]


def test_a_nested_string_cannot_pass_for_a_null_or_for_two(run):
    sql = """SELECT ['NULL', NULL, '', 'a, b', 'x'] AS list, named_struct('s', ['null']) AS nested,
        MAP {'k': 'NULL'} AS map, 'a, b' AS plain"""
    row = run("--format", "markdown", "-c", sql).out.splitlines()[2]
    assert row == '| ["NULL", NULL, "", "a, b", x] | {s: ["null"]} | {k: "NULL"} | a, b |'
    assert run.results(sql)[0][0]["list"] == ["NULL", None, "", "a, b", "x"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (
            "SELECT 'a' RLIKE 'b'",
            "RLIKE and REGEXP are Spark's; write regexp_like(text, pattern), "
            "or SET icefold.dialect = 'spark'",
        ),
        ("SELECT 'a' IS NORMALIZED", "IS NORMALIZED is not supported here"),
        ("SELECT 'a' COLLATE x", "COLLATE is not supported here"),
        (
            "SELECT * FROM range(1) PIVOT (sum(value) FOR value IN (1))",
            "PIVOT is not supported here",
        ),
    ],
)
def test_unsupported_syntax_is_named_without_its_tree(run, sql, message):
    assert run("-c", sql, status=1).err == f"error: <command>:1:1: {message}\n"
