"""The console's SQL page, in headless Chromium."""

import csv
import io
import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from remote.faults import Fault, applied, matching, reset
from remote.proxy import Proxy
from serve.browsing import (
    NO_ANSWER,
    button,
    console,
    editor,
    go_to,
    open_table,
    panel,
    run,
    sign_in,
)
from serve.clients import ENDLESS
from serve.server import Server, eventually

#: A value in SQL, as JSON has it, and as a spreadsheet is given it.
CELLS = [
    ("'=1+1'", "=1+1", "'=1+1"),
    ("'+1'", "+1", "'+1"),
    ("' -A1'", " -A1", "' -A1"),
    ("'@SUM(A1)'", "@SUM(A1)", "'@SUM(A1)"),
    ("'007'", "007", "'007"),
    ("'1e5'", "1e5", "'1e5"),
    ("'1/2'", "1/2", "'1/2"),
    ("'SEPT2'", "SEPT2", "'SEPT2"),
    ("'true'", "true", "'true"),
    ("1234567890123456789", "1234567890123456789", "'1234567890123456789"),
    ("1234567890123456", 1234567890123456, "'1234567890123456"),
    ("123456789012345", 123456789012345, "123456789012345"),
    ("-5", -5, "-5"),
    ("-0.25e0", -0.25, "-0.25"),
    ("CAST(1.5 AS DECIMAL(5, 2))", "1.50", "1.50"),
    ("DATE '2024-02-29'", "2024-02-29", "2024-02-29"),
    ("true", True, "true"),
    ("'é, \"b\"' || chr(9) || chr(10) || '=c'", 'é, "b"\t\n=c', 'é, "b"\t\n=c'),
    ("''", "", ""),
    ("CAST(NULL AS STRING)", None, ""),
]
NAMES = ["=name", *(f"c{n}" for n in range(1, len(CELLS)))]
SELECT = "SELECT " + ", ".join(
    f"{cell[0]} AS `{name}`" for cell, name in zip(CELLS, NAMES, strict=True)
)
SHEET = [["'=name", *NAMES[1:]], [cell[2] for cell in CELLS]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("sql")) as server:
        yield server


@pytest.fixture
def page(browser, server):
    permissions = ["clipboard-read", "clipboard-write"]
    with console(browser, server.url, tolerated=[400, 404, 409], permissions=permissions) as page:
        sign_in(page)
        go_to(page, "SQL")
        yield page


@pytest.fixture
def ids(server):
    """Makes the table t anew, and gives a function that reads it."""
    server.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT)")
    return lambda: [row["id"] for row in server.sql("SELECT id FROM t ORDER BY id")]


def download(page, label):
    """Return the file's name and its text."""
    with page.expect_download() as started:
        button(page, label).click()
    return started.value.suggested_filename, started.value.path().read_bytes().decode()


def parse(text, separator):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


def test_a_download_keeps_text_as_text(page):
    run(page, SELECT)
    name, text = download(page, "Download JSON")
    saved = json.loads(text)
    assert (name, saved["truncated"]) == ("result.json", False)
    assert [column["name"] for column in saved["columns"]] == NAMES
    assert saved["rows"] == [[cell[1] for cell in CELLS]]

    name, text = download(page, "Download CSV")
    assert (name, text[0]) == ("result.csv", "\ufeff")
    assert parse(text[1:], ",") == SHEET
    assert text.endswith(',"",\r\n'), "an empty string differs from a null"


@pytest.mark.parametrize("has_clipboard", [True, False], ids=["secure", "plain-http"])
def test_a_copy_keeps_text_as_text(has_clipboard, page):
    page.evaluate("window.board = navigator.clipboard; board.writeText('')")
    if not has_clipboard:
        page.evaluate("delete Navigator.prototype.clipboard")
    run(page, SELECT)
    button(page, "Copy").click()
    expect(panel(page, "Result").get_by_role("status")).to_have_text("Copied 1 row")
    assert parse(page.evaluate("board.readText()"), "\t") == SHEET


def test_a_cut_result_names_its_limit_wherever_it_shows(page):
    run(page, "SELECT value AS cut FROM range(1500)")
    head = panel(page, "Result").locator(".result-head")
    expect(head).to_contain_text("The first 1,000 rows")
    expect(head).to_contain_text("the limit of 1,000 rows for a result")
    name, text = download(page, "Download CSV")
    assert (name, text[1:].split()) == (
        "result-first-1000-rows.csv",
        ["cut", *map(str, range(1000))],
    )
    expect(panel(page, "Recent queries").locator("tbody tr").first).to_contain_text("first 1,000")

    page.get_by_label("Most rows").select_option("10000")
    run(page, "SELECT value AS whole FROM range(1001)")
    expect(head).to_contain_text("1,001 rows in")
    expect(head.locator(".badge")).to_have_count(0)


def test_a_result_without_room_does_not_pass_for_empty(page):
    page.get_by_label("Most rows").select_option("10000")
    run(page, "SELECT * FROM range(10000); SELECT 1; SELECT 1 WHERE false")
    heads = page.locator(".result-head")
    expect(heads).to_contain_text(["10,000 rows in", "It has rows, and none is shown", "0 rows in"])
    expect(heads.locator(".badge")).to_have_text(
        ["more rows were left out by the limit of 10,000 rows for all results of a run"]
    )


def test_a_failed_script_says_what_committed(page, ids):
    run(page, "INSERT INTO t VALUES (1);\nSELECT nothing;\nINSERT INTO t VALUES (2); SELECT 1")
    expect(page.get_by_role("alert")).to_contain_text("Line 2, column 8")
    expect(page.locator(".banner.warn")).to_have_text(
        "Statement 1 ran, and any changes stay committed. "
        "Statement 2 failed, and the 2 statements after it did not run."
    )
    assert ids() == [1]

    run(page, "INSERT INTO t VALUES (3);\nCALL system.nothing()")
    expect(page.get_by_text("None of the 2 statements was run.")).to_be_visible()
    assert ids() == [1]


def test_a_cancelled_script_says_what_committed(page, server, ids):
    run(page, f"INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); SELECT 'third'; {ENDLESS}")
    eventually(lambda: server.get("queries", search="SELECT 'third'")["queries"], "the third")
    button(page, "Cancel").click()
    expect(page.locator(".banner.warn")).to_have_text(
        "Statements 1 to 3 ran, and any changes stay committed. Statement 4 was cancelled."
    )
    assert ids() == [1, 2]


@pytest.mark.parametrize("times", [1, None], ids=["once", "always"])
def test_a_lost_answer_says_that_the_statement_may_have_run(times, browser, server, ids):
    with (
        closing(Proxy(server.http_port)) as proxy,
        console(browser, proxy.url, tolerated=[NO_ANSWER, 409]) as page,
    ):
        sign_in(page)
        go_to(page, "SQL")
        proxy.layers.append(Fault(matching("POST", "/sql$"), applied(reset), times))
        run(page, "INSERT INTO t VALUES (1)")
        expect(page.locator(".banner.warn")).to_contain_text("may have run and committed")
    # Chromium sends a request again by itself when a connection that it has used before is reset.
    assert ids() == [1]


def test_an_outage_is_shown_only_while_it_lasts(browser, server):
    with (
        closing(Proxy(server.http_port)) as proxy,
        console(browser, proxy.url, tolerated=[NO_ANSWER]) as page,
    ):
        sign_in(page)
        go_to(page, "SQL")
        proxy.layers.append(reset)
        run(page, "SELECT 1")
        expect(page.get_by_role("alert")).to_have_text(["The server cannot be reached."] * 2)
        proxy.layers.clear()
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(".banner.warn")).to_contain_text("No answer came")


@pytest.mark.parametrize("draft", ["INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (1) -- soon;"])
def test_query_keeps_the_draft_and_does_not_run_it(draft, page, ids):
    editor(page).fill(draft)
    open_table(page, "t")
    button(page, "Query").click()
    expect(editor(page)).to_be_focused()
    text = editor(page).input_value()
    assert text.startswith(draft)
    assert text.endswith(";\n\nSELECT * FROM t LIMIT 100")
    button(page, "Run selection").click()
    expect(panel(page, "Result")).to_contain_text("0 rows")
    assert ids() == []


def test_only_the_selection_is_run(page, ids):
    editor(page).fill("INSERT INTO t VALUES (1);\nSELECT '🧊'; SELECT nothing; SELECT 42")
    editor(page).press("Control+End")
    for _ in "SELECT 42":
        editor(page).press("Shift+ArrowLeft")
    expect(button(page, "Run selection")).to_be_visible()
    editor(page).press("Control+Enter")
    expect(panel(page, "Result").locator("td")).to_have_text(["42"])

    for _ in " SELECT nothing;":
        editor(page).press("Shift+ArrowLeft")
    editor(page).press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("Line 2, column 20")
    assert ids() == []


def test_recent_queries_are_searched_beyond_those_shown(page, server):
    server.sql("SELECT '100% Needle'; SELECT '100 needles'" + "; SELECT 'hay'" * 30)
    recent = panel(page, "Recent queries")
    search, found = recent.get_by_role("searchbox"), recent.locator(".recall")
    search.fill("needle")
    expect(found).to_have_text(["SELECT '100 needles'", "SELECT '100% Needle'"])
    search.fill("100% ")
    expect(found).to_have_text(["SELECT '100% Needle'"])
    search.fill("thimble")
    expect(recent).to_contain_text("No query has this text")
    search.fill("")
    expect(found).to_have_text(["SELECT 'hay'"] * 30)


def test_a_null_differs_from_its_name(page):
    run(page, "SELECT ['NULL', NULL, 'a, b', ''], named_struct('a', 'NULL'), 'NULL', NULL")
    cells = panel(page, "Result").locator("td")
    expect(cells).to_have_text(['["NULL", NULL, "a, b", ""]', '{a: "NULL"}', "NULL", "NULL"])
    assert [cell.locator("i").count() for cell in cells.all()] == [0, 0, 0, 1]
