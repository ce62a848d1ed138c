"""The interactive shell, on a pseudo-terminal."""

import re
import time

import pexpect
import pyarrow as pa
import pytest

from harness import Icefold, Warehouse, files_under
from samples import points

PROMPT = r"icefold:\w+> "
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
#: The line editor switches bracketed paste on when it starts to read a line, and off at the end.
READING, DONE_READING = "\x1b[?2004h", "\x1b[?2004l"
UP = "\x1b[A"


class Shell:
    def __init__(self, icefold, history):
        environment = icefold.environment | {"TERM": "xterm", "ICEFOLD_HISTORY": str(history)}
        self.terminal = pexpect.spawn(
            icefold.command[0],
            icefold.command[1:],
            env=environment,
            cwd=icefold.home,
            dimensions=(50, 200),
            encoding="utf-8",
            timeout=60,
        )
        self.output()

    def output(self):
        """Wait for the next prompt, and return what was printed before it."""
        self.terminal.expect_exact(READING)
        text = ESCAPE.sub("", self.terminal.before).replace("\r", "")
        self.terminal.expect(PROMPT)
        self.prompt = self.terminal.after
        return text

    def submit(self, keys):
        self.terminal.send(keys + "\r")
        self.terminal.expect_exact(DONE_READING)

    def enter(self, keys):
        self.submit(keys)
        return self.output()

    def exit_status(self):
        self.terminal.expect(pexpect.EOF)
        return self.terminal.wait()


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


def test_a_statement_runs_at_its_semicolon(shell):
    for line in ("SELECT sum(tonnage)", "FROM db.voyages -- not yet;", "WHERE vessel <> ';'"):
        shell.terminal.send(line + "\r")
    shell.terminal.send(";\r")
    shell.terminal.expect(r"\b752\b")
    assert "error" not in shell.terminal.before.lower()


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


def test_history_outlasts_the_session(open_shell):
    first = open_shell()
    assert "56088" in first.enter("SELECT 123 * 456;")
    assert "56088" in first.enter(UP)
    first.terminal.sendeof()
    assert first.exit_status() == 0
    assert "56088" in open_shell().enter(UP)


def test_help_lists_the_commands(shell):
    output = shell.enter("\\?")
    for command in ("\\q", "\\d", "\\i", "\\timing", "\\format"):
        assert command in output
    assert "\\nonsense" in shell.enter("\\nonsense")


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


def test_quit(shell):
    shell.terminal.send("\\q\r")
    assert shell.exit_status() == 0


def test_ctrl_c_drops_what_was_typed(shell):
    shell.terminal.send("DROP TABLE db.voyages")
    shell.terminal.expect("voyages")
    shell.terminal.sendintr()
    shell.output()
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
    shell.terminal.delaybeforesend = None
    shell.submit(f"OPTIMIZE {name} ZORDER BY a, b OPTIONS ('target-file-size' = '8KB');")
    deadline = time.monotonic() + 120
    while files_under(location) == before:
        assert time.monotonic() < deadline
    shell.terminal.sendintr()
    assert "cancel" in shell.output().lower()
    assert warehouse.stored(name) == before
    assert "100000" in shell.enter(f"SELECT count(*) FROM {name};")
