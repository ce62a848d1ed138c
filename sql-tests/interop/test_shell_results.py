"""How the shell shows a result that is long or wide: the pager, records and the cap on rows."""

import re

import pexpect
import pytest

from harness import Icefold
from shell import COLUMNS, LINES, Shell, plain, start

CUT = "Only the first {} rows are shown"
WIDE = f"SELECT value AS n, repeat('x', {COLUMNS}) AS wide FROM range({{}});"


def numbers(rows):
    return f"SELECT value FROM range({rows}) ORDER BY value;"


def shown(text):
    return [int(number) for number in re.findall(r"^\| (\d+) ", text, re.MULTILINE)]


@pytest.fixture
def icefold(tmp_path):
    return Icefold(tmp_path / "warehouse")


@pytest.fixture
def open_shell(icefold, tmp_path):
    shells = []

    def open_one(**environment):
        shells.append(Shell(icefold, tmp_path / "history", **environment))
        return shells[-1]

    yield open_one
    for shell in shells:
        shell.terminal.close(force=True)


def test_only_what_does_not_fit_goes_to_the_pager(open_shell, icefold):
    shell, paged = open_shell(PAGER="cat > paged"), icefold.home / "paged"
    assert shown(shell.enter(numbers(3))) == [0, 1, 2]
    assert not paged.exists()
    for sql, rows in ((numbers(LINES), LINES), (WIDE.format(11), 11)):
        assert shown(shell.enter(sql)) == []
        assert shown(paged.read_text()) == list(range(rows))
    paged.unlink()

    assert "The pager is off" in shell.enter("\\pager")
    assert shown(shell.enter(numbers(LINES))) == list(range(LINES))
    assert not paged.exists()


@pytest.mark.parametrize(("given", "options"), [({}, "FSX"), ({"LESS": "R"}, "R")])
def test_the_pager_is_less_by_default(open_shell, tmp_path, given, options):
    less = tmp_path / "less"
    less.write_text('#!/bin/sh\necho "less with $LESS."; /bin/cat\n')
    less.chmod(0o755)
    output = open_shell(PATH=str(tmp_path), **given).enter(numbers(LINES))
    assert f"less with {options}." in output
    assert shown(output) == list(range(LINES))


@pytest.mark.parametrize(
    "environment", [{"PAGER": ""}, {"PAGER": "./missing"}, {"PATH": "missing"}], ids=repr
)
def test_without_a_pager_the_result_is_printed(open_shell, environment):
    assert shown(open_shell(**environment).enter(numbers(LINES))) == list(range(LINES))


def test_a_pager_may_leave_before_the_end(open_shell):
    shell = open_shell(PAGER="head -n 5")
    shell.enter("\\rows all")
    output = shell.enter(numbers(20_000))
    assert shown(output) == [0, 1]
    assert "error" not in output


def test_ctrl_c_in_the_pager_leaves_the_session_whole(open_shell):
    shell = open_shell(PAGER="echo paging; exec cat /dev/tty")
    shell.submit(numbers(LINES))
    shell.terminal.expect("paging")
    shell.terminal.sendintr()
    assert shown(shell.output()) == []
    assert shown(shell.enter(numbers(2))) == [0, 1]


def test_a_few_wide_rows_are_shown_as_records(open_shell):
    shell, narrow = open_shell(PAGER=""), "SELECT 1 a, 'x' || chr(10) || 'y' b, NULL longer;"
    assert "RECORD" not in shell.enter(narrow)
    assert re.findall(r"RECORD (\d+)", shell.enter(WIDE.format(2))) == ["1", "2"]
    assert shown(shell.enter(WIDE.format(11))) == list(range(11))

    assert "Expanded display is on" in shell.enter("\\x")
    assert "\na      | 1\nb      | x\n       | y\nlonger | NULL\n" in shell.enter(narrow)
    assert "Expanded display is off" in shell.enter("\\x")
    assert shown(shell.enter(WIDE.format(2))) == [0, 1]
    shell.enter("\\x auto")
    assert "RECORD" in shell.enter(WIDE.format(2))


def test_the_result_of_optimize_fits_the_terminal(open_shell):
    shell = open_shell(PAGER="")
    shell.terminal.setwinsize(24, 80)
    shell.enter("CREATE TABLE t AS SELECT 1 AS a;")
    output = shell.enter("OPTIMIZE t FULL;")
    assert "\nrewritten_data_files_count | 1\n" in output
    assert max(map(len, output[output.index("-[ RECORD") :].splitlines())) <= 80


def test_a_table_stops_at_the_cap_and_says_so(open_shell):
    shell = open_shell(PAGER="")
    whole, endless = shell.enter(numbers(100)), shell.enter(f"SELECT * FROM range({10**15});")
    assert len(shown(whole)) == len(shown(endless)) == 100
    assert "Only" not in whole
    assert CUT.format(100) in endless

    shell.enter("\\rows 2")
    for wrong in ("\\rows", "\\rows 0", "\\rows many"):
        assert "write \\rows and a number, or \\rows all" in shell.enter(wrong)
    output = shell.enter(numbers(3))
    assert shown(output) == [0, 1]
    assert CUT.format(2) in output
    shell.enter("\\rows all")
    assert shown(shell.enter(numbers(150))) == list(range(150))


def test_the_cap_spares_other_formats_and_a_run_over_all_tables(open_shell):
    shell = open_shell(PAGER="")
    shell.enter("CREATE TABLE a (n int); CREATE TABLE b (n int);")
    shell.enter("\\rows 1")
    assert shell.enter("OPTIMIZE ALL TABLES IN default;").count("healthy") == 2
    shell.enter("\\format csv")
    assert "value\n0\n1\n2\n" in shell.enter(numbers(3))


def test_what_a_shell_sends_to_a_file_is_whole(icefold):
    redirected = ["sh", "-c", 'exec "$@" > out', "sh", *icefold.command]
    with start(icefold, redirected, {"PAGER": "cat > paged"}) as terminal:
        terminal.expect("for help")
        terminal.send(f"{numbers(150)} {WIDE.format(1)} \\q\r")
        terminal.expect(pexpect.EOF)
    assert shown((icefold.home / "out").read_text()) == [*range(150), 0]
    assert not (icefold.home / "paged").exists()


def test_a_command_on_a_terminal_is_neither_cut_nor_paged(icefold):
    with start(icefold, [*icefold.command, "-c", numbers(150)], {"PAGER": "true"}) as terminal:
        assert shown(plain(terminal.read())) == list(range(150))
