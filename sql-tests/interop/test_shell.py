"""The interactive shell, on a pseudo-terminal."""

import re
import time

import pyarrow as pa
import pytest

from harness import Icefold, Warehouse, files_under
from samples import points
from shell import Shell

UP = "\x1b[A"


@pytest.fixture
def warehouse(tmp_path):
    warehouse = Warehouse(tmp_path / "warehouse")
    data = pa.table({"vessel": ["Fram", "Endurance"], "tonnage": [402, 350]})
    warehouse.catalog.create_table("db.voyages", data.schema).append(data)
    return warehouse


@pytest.fixture
def open_shell(warehouse, tmp_path):
    shells = []

    def start():
        shells.append(Shell(Icefold(warehouse.path), tmp_path / "history"))
        return shells[-1]

    yield start
    for shell in shells:
        shell.terminal.close(force=True)


@pytest.fixture
def shell(open_shell):
    return open_shell()


def test_a_statement_runs_at_its_semicolon_and_until_then_the_prompt_says_so(shell):
    for line in ("SELECT sum(tonnage)", "", "FROM db.voyages -- not yet;", "WHERE vessel <> ';'"):
        assert shell.enter(line).strip() == ""
        assert shell.prompt == "            ...> "
    assert "| 752 " in shell.enter(";")
    assert shell.prompt == "icefold:default> "
    for line in ("", "-- only a comment"):
        shell.enter(line)
        assert shell.prompt == "icefold:default> "


def test_an_error_is_placed_within_the_lines_of_its_statement(shell):
    shell.enter("SELECT vessel,")
    output = shell.enter("  tonage FROM db.voyages;")
    assert "no column tonage; did you mean tonnage? (line 2, column 3)" in output


def test_a_line_is_checked_before_its_first_statement_runs(shell):
    assert "no procedure tidy" in shell.enter("DROP TABLE db.voyages; CALL system.tidy();")
    assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_an_error_does_not_end_the_session(shell):
    assert "nowhere" in shell.enter("SELECT * FROM db.nowhere;")
    assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_the_prompt_names_the_namespace(shell):
    assert shell.prompt == "icefold:default> "
    shell.enter("USE db;")
    assert shell.prompt == "icefold:db> "


def test_completion_of_keywords(shell, warehouse):
    before = warehouse.head("db.voyages")
    assert "rewritten_data_files_count" in shell.enter("OPTIMI\t db.voyages ZORD\t BY tonnage;")
    assert warehouse.head("db.voyages") != before


def test_completion_of_tables(shell):
    assert "Endurance" in shell.enter("SELECT * FROM db.voy\t;")
    shell.enter("USE db;")
    assert "Endurance" in shell.enter("SELECT * FROM voy\t;")


def test_completion_of_columns(shell):
    output = shell.enter("SELECT * FROM db.voyages WHERE tonn\t > 400;")
    assert "Fram" in output
    assert "Endurance" not in output


def test_completion_sees_the_earlier_lines_of_a_statement(shell):
    shell.enter("SELECT * FROM db.voyages")
    assert "Fram" in shell.enter("WHERE tonn\t > 400;")


def test_completion_of_procedures_functions_and_metadata_tables(shell):
    completions = {
        "CALL system.exp": "CALL system.expire_snapshots(",
        "call default.system.rewrite_m": "call default.system.rewrite_manifests(",
        "CALL system.expire_snapshots(ret": "CALL system.expire_snapshots(retain_last => ",
        "CALL system.expire_snapshots('db.voy": "CALL system.expire_snapshots('db.voyages",
        "SELECT date_tru": "SELECT date_trunc(",
        "SELECT approx_dis": "SELECT approx_distinct(",
        "SELECT * FROM table_h": "SELECT * FROM table_health(",
        "SELECT * FROM read_pa": "SELECT * FROM read_parquet(",
        "SELECT * FROM db.voyages.snap": "SELECT * FROM db.voyages.snapshots",
        "DESCRIBE HISTORY db.v": "DESCRIBE HISTORY db.voyages",
        "OPTIMIZE AL": "OPTIMIZE ALL TABLES IN ",
        "VACUUM ALL TABLES IN d": "VACUUM ALL TABLES IN db",
        "\\pa": "\\pager",
    }
    assert {typed: shell.completed(typed) for typed in completions} == completions


def test_history_recalls_a_statement_of_several_lines_whole(open_shell):
    first = open_shell()
    first.enter("SELECT 123 -- times")
    assert "56088" in first.enter("* 456;")
    assert "56088" in first.enter(UP)
    assert "56088" in open_shell().enter(UP)


def test_history_outlasts_the_session(open_shell):
    first = open_shell()
    assert "56088" in first.enter("SELECT 123 * 456;")
    assert "56088" in first.enter(UP)
    first.terminal.sendeof()
    assert first.exit_status() == 0
    assert "56088" in open_shell().enter(UP)


def test_help_lists_the_commands(shell):
    output = shell.enter("\\?")
    for command in ("\\q", "\\d", "\\i", "\\timing", "\\format", "\\x", "\\rows", "\\pager"):
        assert command in output
    assert "\\nonsense" in shell.enter("\\nonsense")


def test_the_word_help_is_answered_and_swallows_nothing(shell):
    for word in ("help", "HELP;", "help optimize"):
        assert "OPTIMIZE ALL TABLES" in shell.enter(word)
        assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_within_a_statement_help_and_quit_are_names(shell):
    for line in ("SELECT 1 AS", "help", ", 2 AS", "quit"):
        shell.enter(line)
    assert "| help | quit |" in shell.enter(";")


def test_describe(shell):
    shell.enter("USE db;")
    assert "voyages" in shell.enter("\\d")
    assert re.search(r"vessel.*\n.*tonnage", shell.enter("\\d voyages"))


def test_include_and_format(shell, tmp_path):
    script = tmp_path / "script.sql"
    script.write_text("SELECT * FROM db.voyages ORDER BY tonnage")
    shell.enter("\\format csv")
    assert "vessel,tonnage\nEndurance,350\nFram,402\n" in shell.enter(f"\\i {script}")


def test_timing_toggles(shell):
    def is_timed():
        return bool(re.search(r"\d ?m?s\b", shell.enter("SELECT 1;")))

    at_first = is_timed()
    shell.enter("\\timing")
    assert is_timed() != at_first


@pytest.mark.parametrize("lines", [["\\q"], ["exit;"], ["SELECT 'never closed", "\\q"]], ids=repr)
def test_quit(shell, lines):
    for line in lines[:-1]:
        shell.enter(line)
    shell.submit(lines[-1])
    assert shell.exit_status() == 0


def test_ctrl_c_drops_what_was_typed(shell):
    shell.terminal.send("DROP TABLE db.voyages")
    shell.terminal.expect("voyages")
    shell.terminal.sendintr()
    shell.output()
    assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_ctrl_c_drops_the_earlier_lines_too(shell):
    shell.enter("DROP TABLE db.voyages")
    shell.terminal.sendintr()
    shell.output()
    assert shell.prompt == "icefold:default> "
    shell.enter(";")
    assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_ctrl_c_cancels_a_query(shell):
    shell.submit("SELECT max(value % 7) FROM generate_series(1, 1000000000000000);")
    time.sleep(1)
    shell.terminal.sendintr()
    assert "cancel" in shell.output().lower()
    assert "Endurance" in shell.enter("SELECT * FROM db.voyages;")


def test_ctrl_c_cancels_a_rewrite_and_cleans_up(shell, warehouse):
    name = warehouse.create(points(100_000), files=2)
    location, before = warehouse.location(name), warehouse.stored(name)
    shell.submit(f"OPTIMIZE {name} ZORDER BY a, b OPTIONS ('target-file-size' = '8KB');")
    deadline = time.monotonic() + 120
    while files_under(location) == before:
        assert time.monotonic() < deadline
    shell.terminal.sendintr()
    assert "cancel" in shell.output().lower()
    assert warehouse.stored(name) == before
    assert "100000" in shell.enter(f"SELECT count(*) FROM {name};")
