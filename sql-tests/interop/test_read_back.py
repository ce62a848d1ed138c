"""What the command prints reads back the same."""

import json
import subprocess

import pyarrow as pa
import pytest

from rows import assert_same_rows
from samples import PRIMITIVES, every_type

TEXTS = [
    "",
    " ",
    None,
    "a\nb",
    "a\r\nb",
    "a\rb",
    'say "hi"',
    " a ",
    "a,b;c\td|e",
    "\ufeffx",
    "NULL",
]
READERS = {"csv": "read_csv", "tsv": "read_csv", "ndjson": "read_json"}


def run(icefold, *arguments):
    command = [*icefold.command, "-q", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env=icefold.environment, check=False)


def read_back(icefold, warehouse, tmp_path, name, format, before=""):
    printed, file = (
        run(icefold, "--format", format, "-c", f"{before}SELECT * FROM {name}"),
        tmp_path / "out",
    )
    assert printed.returncode == 0, printed.stderr
    file.write_bytes(printed.stdout)
    copy = warehouse.fork(name)
    icefold.sql(f"{before}INSERT OVERWRITE {copy} SELECT * FROM {READERS[format]}('{file}')")
    assert_same_rows(warehouse.rows(copy), warehouse.rows(name))


@pytest.mark.parametrize("format", READERS)
def test_awkward_strings(icefold, warehouse, tmp_path, format):
    name = warehouse.create(pa.table({"id": range(len(TEXTS)), "s": TEXTS}))
    read_back(icefold, warehouse, tmp_path, name, format)
    alone = warehouse.create(pa.table({"s": ["a;b", "c;d", "e;f", "", " "]}))
    read_back(icefold, warehouse, tmp_path, alone, format)


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_every_type(icefold, warehouse, tmp_path, format, zone):
    rows = every_type() if format == "ndjson" else every_type().select(["id", *PRIMITIVES])
    name = warehouse.create(rows)
    read_back(icefold, warehouse, tmp_path, name, format, f"SET TIME ZONE '{zone}';")


def test_json_has_every_float_and_any_key(icefold, warehouse):
    floats = "CAST('NaN' AS DOUBLE) AS a, [CAST('-inf' AS FLOAT), 1.5] AS b, MAP {1: X'00ff'} AS c"
    assert icefold.sql(f"SELECT {floats}") == [
        {"a": "NaN", "b": ["-Infinity", 1.5], "c": {"1": "AP8="}}
    ]
    name = warehouse.create(pa.table({"id": [7]}))
    assert [file["value_counts"] for file in icefold.sql(f"SELECT * FROM {name}.files")] == [
        {"1": 1}
    ]


@pytest.mark.parametrize("format", ["table", "csv", "json", "ndjson", "markdown"])
@pytest.mark.parametrize("value", ["{}", "[{}]"])
def test_a_value_that_cannot_be_shown_is_an_error(icefold, format, value):
    done = run(
        icefold, "--format", format, "-c", "SELECT " + value.format("CAST(2000000000 AS DATE)")
    )
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"a value cannot be shown" in done.stderr


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_scripts_strings_are_not_altered(icefold, tmp_path, end):
    script = tmp_path / "script.sql"
    script.write_bytes(f"-- note{end}SELECT -- more{end}'a{end}b' AS v;{end}".encode())
    assert json.loads(run(icefold, "--format", "json", "-f", script).stdout) == [{"v": f"a{end}b"}]


def test_a_full_standard_error_stops_no_script(icefold):
    with open("/dev/full", "w") as full:
        command = [*icefold.command, "--format", "csv", "-c", "SET spark.a = 1; SELECT 1 AS v"]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=full, env=icefold.environment, check=False
        )
    assert (done.returncode, done.stdout) == (0, b"v\n1\n")
