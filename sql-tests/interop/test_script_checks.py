"""What is found wrong with a script before it starts, and where in it an error is placed."""

import pytest

from command import Command

FIRST = "CREATE TABLE t (a int);\n"
SPARK = "SET icefold.dialect = 'spark';\n"
#: One string to Spark, and otherwise a string and the start of another.
ESCAPED = "SELECT 'it\\'s; fine' AS s;\n"


@pytest.fixture
def run(tmp_path):
    return Command(tmp_path)


def refusal(run, *arguments):
    """Return the error of a command that must have run nothing."""
    output = run(*arguments, status=1)
    assert output.out == ""
    assert not (run.folder / "warehouse").exists()
    return output.err.removeprefix("error: ").rstrip()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("OPTIMIZE t\n  ZORDER a", "3:10: expected BY"),
        ("SELECT 'é'; OPTIMIZE t ZORDER a", "2:31: expected BY"),
        ("SELECT a\nFROM t WHERE )", "3:14: expected an expression"),
        ("ALTER TABLE t EXECUTE optimise", "2:23: expected optimize, "),
        (
            "CALL system.expire_snapshot('t')",
            "2:6: there is no procedure expire_snapshot; did you mean expire_snapshots?",
        ),
        (
            "CALL system.tidy_up_snapshots('t')",
            "2:6: there is no procedure tidy_up_snapshots; there are",
        ),
        ("CALL system.ancestors_of('t')", "2:6: there is no procedure ancestors_of; Spark has it"),
        (
            "CALL system.expire_snapshots(tabel => 't')",
            "2:30: expire_snapshots has no argument tabel",
        ),
        ("OPTIMIZE t OPTIONS ('dry-rn' = 'true')", "2:21: OPTIMIZE has no option 'dry-rn'"),
        ("\\timeing on\n", "2:1: \\timeing on is not a command"),
        ("\\i missing.sql\n", "2:1: cannot read missing.sql"),
    ],
)
def test_a_slip_stops_a_script_before_its_first_statement(run, wrong, message):
    assert refusal(run, "-f", run.script("job.sql", FIRST + wrong)).startswith(f"job.sql:{message}")


def test_every_input_is_checked_before_the_first_runs(run):
    good, bad = run.script("good.sql", "SELECT 1"), run.script("bad.sql", "\nCALL system.tidy()")
    outer = run.script("outer.sql", f"\\i {good}\n\\i '{bad}'\n")
    assert refusal(run, "-c", FIRST, "-f", good, "-f", bad).startswith("bad.sql:2:6: ")
    assert refusal(run, "-c", FIRST, "-f", outer).startswith("bad.sql:2:6: ")
    assert refusal(run, "-f", good, "-c", FIRST, "-c", "SELEC 1").startswith("<command>:1:1: ")


def test_a_script_that_includes_itself_does_not_start(run):
    script = run.script("loop.sql", FIRST + "\\i loop.sql\n")
    assert "16 deep at most" in refusal(run, "-f", script)


def test_variables_are_filled_in_before_the_check(run):
    script = run.script("job.sql", FIRST + "CALL system.${what}('t')")
    assert "no procedure tidy" in refusal(run, "--var", "what=tidy", "-f", script)
    run("--var", "what=expire_snapshots", "-f", script)


def test_the_check_follows_a_change_of_dialect(run):
    spark = run.script("spark.sql", SPARK)
    for change in (["-c", SPARK], ["-f", spark], ["-c", f"\\i {spark}"]):
        assert run.csv(*change, "-c", ESCAPED).out == 's\n"it\'s; fine"\n'
    script = run.script("job.sql", FIRST + SPARK + ESCAPED + "CALL system.tidy()")
    assert refusal(run, "-f", script).startswith("job.sql:4:6: there is no procedure tidy")
    script = run.script("job.sql", FIRST + ESCAPED + SPARK)
    assert refusal(run, "-f", script).endswith("unterminated string literal")


def test_what_follows_quit_is_not_checked(run):
    assert run.csv("-c", "SELECT 1 AS a;\n\\q\nnotes to self", "-c", "more of them").out == "a\n1\n"


@pytest.mark.parametrize(
    "marked",
    [
        "SELECT a,\n  ^nope FROM db.t",
        "SELECT x.a FROM db.t x JOIN db.t y ON x.a = ^y.nope",
        "SELECT 'nope' /* nope */, ^nope FROM db.t",
        "SELECT 1 AS nope FROM db.t WHERE ^nope > 0",
        "SELECT a FROM ^db.nope",
        "SELECT nope FROM ^db.nope",
        "SELECT a FROM ^dbb.t",
        "SELECT * FROM ^db.t.snapshot",
        "SELECT a, ^lenght('a') FROM db.t",
        "SELECT a AS nope FROM db.t WHERE ^nope(a)",
        "SELECT * FROM ^rang(3)",
        "SELECT * FROM table_health(^'db.nope')",
        "UPDATE db.t SET ^nope = 1",
        "INSERT INTO db.t (^nope) VALUES (1)",
        "ALTER TABLE db.t DROP COLUMN ^nope",
        "OPTIMIZE db.t ZORDER BY a, ^nope",
        "OPTIMIZE ALL TABLES IN ^nope",
    ],
)
def test_an_error_is_placed_at_the_mistyped_name(tables, marked):
    lines = marked.partition("^")[0].split("\n")
    output = tables("-c", marked.replace("^", ""), status=1)
    assert output.err.startswith(f"error: <command>:{len(lines)}:{len(lines[-1]) + 1}: ")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    run = Command(tmp_path_factory.mktemp("places"))
    run("-c", "CREATE NAMESPACE db; CREATE TABLE db.t (a int, b int)")
    return run
