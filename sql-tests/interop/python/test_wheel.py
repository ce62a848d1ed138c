"""What the wheel installs: a command, type stubs, and no need of other packages."""

import json
import textwrap

import pytest

USER_PROGRAM = """
    from pathlib import Path

    import icefold
    from polars.dataframe.frame import DataFrame
    from pyiceberg.catalog import load_catalog


    def show(progress: icefold.Progress) -> None:
        print(progress.table.upper(), progress.share * 100)


    icefold.connect(load_catalog("default")).register("a", DataFrame())
    with icefold.connect(Path("lake"), dialect="spark", threads=2, progress=show) as db:
        try:
            rows = db.sql("SELECT ?, ?", [1, "a"], inputs={"b": DataFrame()})
            names: list[str] = db.sql("SELECT $a", {"a": 1}, inputs={"c": rows}).columns
            files: int = db.optimize("t", zorder=["a", "b"]).added_data_files_count
        except icefold.ConflictError as error:
            line: int | None = error.line

        # Strict checking reports each of these comments that is not needed.
        db.optimize("t", z_order="a")  # type: ignore[call-arg]
        db.register("d", [1, 2])  # type: ignore[arg-type]
        snapshot: int = db.optimize("t").snapshot_id  # type: ignore[assignment]
        icefold.connect(dialect="trino")  # type: ignore[arg-type]
"""
# The rest of PyIceberg and Polars would take most of a minute.
MYPY_SETTINGS = """
[mypy]
follow_imports = skip
[mypy-icefold.*,pyiceberg.catalog,pyiceberg.typedef,polars.dataframe.frame]
follow_imports = normal
"""


@pytest.fixture(params=["command", "module"])
def command(request, environment):
    if request.param == "command":
        return [environment.command]
    return [environment.python, "-m", "icefold"]


def test_the_command_runs_statements(command, environment, tmp_path):
    script = "CREATE TABLE t AS SELECT 'é' AS a; SELECT * FROM t"
    flags = ["--warehouse", "lake", "-q", "--format", "json", "-c", script]
    output, errors = environment.run(*command, *flags, cwd=tmp_path)
    assert (json.loads(output.splitlines()[-1]), errors) == ([{"a": "é"}], "")


def test_the_command_exits_with_1_for_a_failed_statement(command, environment, tmp_path):
    output, errors = environment.run(*command, "-c", "OPTIMIZE nope", cwd=tmp_path, status=1)
    assert output == ""
    assert "nope does not exist" in errors
    assert "Traceback" not in errors


def test_the_command_exits_with_2_for_wrong_flags(command, environment, tmp_path):
    _, errors = environment.run(*command, "--nope", cwd=tmp_path, status=2)
    assert "--nope" in errors
    assert "Usage: icefold " in errors


def test_the_command_has_the_version_of_the_package(environment, icefold, tmp_path):
    output, _ = environment.run(environment.command, "--version", cwd=tmp_path)
    assert output.split()[:2] == ["icefold", icefold.__version__]


def test_it_works_without_any_other_package(environment, tmp_path):
    program = f"""
import sys
sys.path.append({str(environment.packages)!r})
import icefold
db = icefold.connect("lake")
db.sql("CREATE TABLE t AS SELECT 1 AS a; INSERT INTO t VALUES (?)", [2])
print(db.optimize("t", sort="a").rewritten_data_files_count, db.sql("SELECT sum(a) AS n FROM t"))
"""
    output, _ = environment.run(environment.python, "-S", "-c", program, cwd=tmp_path)
    assert output.split() == ["2", "+---+", "|", "n", "|", "+---+", "|", "3", "|", "+---+"]


def test_a_program_passes_strict_type_checks(environment, tmp_path):
    (tmp_path / "user.py").write_text(textwrap.dedent(USER_PROGRAM))
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    environment.run(environment.python, "-m", "mypy", "--strict", "user.py", cwd=tmp_path)


def test_the_stubs_match_the_native_module(environment, tmp_path):
    environment.run(environment.python, "-m", "mypy.stubtest", "icefold", cwd=tmp_path)
