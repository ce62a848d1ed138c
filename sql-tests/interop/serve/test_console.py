"""The web console, in headless Chromium."""

import re

from playwright.sync_api import expect

from harness import Icefold
from remote.certificates import Certificates
from serve.browsing import button, console, go_to, open_table, outcome, panel, run, sign_in
from serve.clients import ENDLESS, inserts
from serve.server import Server

MARKUP = "<img src=x onerror=alert(1)>"


def plotted_area(page):
    """Return the area of the boxes over that of the plot: 1 for tiles, more for a pile."""

    def area(selector):
        return page.locator(selector).evaluate_all(
            "all => all.reduce((sum, r) => sum + r.getBBox().width * r.getBBox().height, 0)"
        )

    return area(".box-plot .boxes rect") / area(".box-plot .backdrop")


def test_a_user_signs_in_optimizes_and_queries(browser, tmp_path):
    rows = "SELECT value AS id, value % 97 AS device, value % 101 AS site FROM range({}, {})"
    inserts = [f"INSERT INTO events {rows.format(i * 5000, (i + 1) * 5000)}" for i in range(8)]
    Icefold(tmp_path / "warehouse").sql(
        f"""CREATE TABLE other (id BIGINT);
        CREATE TABLE events (id BIGINT, device BIGINT, site BIGINT);
        {";".join(inserts)};
        ALTER TABLE events SET TBLPROPERTIES ('write.target-file-size-bytes' = '16384')"""
    )
    with (
        Server(tmp_path / "warehouse") as server,
        console(browser, server.url, refusals=[401, 400, 409]) as page,
    ):
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
        sign_in(page, server.token)

        tables = page.get_by_role("table", name="Tables").get_by_role("link")
        expect(tables).to_have_count(2)
        page.get_by_label("Filter by name").fill("even")
        expect(tables).to_have_count(1)
        tables.click()

        page.get_by_label("Key across").select_option("device")
        page.get_by_label("Key upwards").select_option("site")
        expect(page.get_by_role("img", name="8 files on device and site")).to_be_visible()
        assert plotted_area(page) > 7
        page.get_by_label("Z-order").check()
        page.get_by_role("button", name="Optimize").click()
        layout = panel(page, "Layout")
        expect(layout.get_by_role("status")).to_contain_text("Rewrote 8 files")
        expect(layout).to_contain_text(re.compile(r"device100% → \d\d%site100% → \d\d%"))
        assert plotted_area(page) < 1.5
        (after,) = server.sql("SELECT files FROM clustering_info('events', 'device')")
        expect(page.locator(".box-plot .boxes rect")).to_have_count(after["files"])

        go_to(page, "Runs")
        expect(page.get_by_role("row", name="events")).to_contain_text("succeeded")

        go_to(page, "SQL")
        run(page, "SELECT count(*) FROM events WHERE device = 3 AND site = 3")
        result = panel(page, "Result")
        expect(result.locator("td")).to_have_text(["5"])
        expect(result).to_contain_text(f"1 file read, {after['files'] - 1} skipped")

        run(page, "SELECT 1\nFROM events WHERE )")
        expect(page.get_by_role("alert")).to_contain_text("Line 2, column 19")

        run(page, ENDLESS)
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("The query was cancelled.")).to_be_visible()
        recent = panel(page, "Recent queries").get_by_role("row", name=ENDLESS)
        expect(recent).to_contain_text("cancelled")

        page.reload()
        expect(page.get_by_role("textbox", name="SQL")).to_have_value(ENDLESS)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("sessionStorage.length") == 0


def test_a_read_only_console_shows_markup_as_text(browser, tmp_path):
    table, column, value = (f"{what}{MARKUP}" for what in ("table", "column", "value"))
    Icefold(tmp_path / "warehouse").sql(
        f"""CREATE TABLE `{table}` (`{column}` STRING, id BIGINT);
        INSERT INTO `{table}` VALUES ('{value}', 1);
        ALTER TABLE `{table}` SET TBLPROPERTIES ('comment' = '{value}')"""
    )
    with (
        Server(tmp_path / "warehouse", "--read-only") as server,
        console(browser, server.url, refusals=[403]) as page,
    ):

        def shows(place, text):
            expect(place).to_contain_text(text)
            assert page.locator("main img").count() == 0

        sign_in(page, server.token)
        shows(page.get_by_role("table", name="Tables"), table)
        page.get_by_role("link", name=table).click()
        shows(panel(page, "Schema"), column)
        shows(page.get_by_role("heading", level=1), table)
        shows(panel(page, "Layout"), column)
        shows(panel(page, "Properties"), value)
        expect(page.get_by_role("button", name="Optimize")).to_be_disabled()

        page.get_by_role("button", name="Query").click()
        page.get_by_role("button", name="Run", exact=True).click()
        shows(panel(page, "Result").locator("thead"), column)
        shows(panel(page, "Result").locator("tbody"), value)
        shows(panel(page, "Recent queries"), table)

        run(page, f"DELETE FROM `{table}`")
        shows(page.get_by_role("alert"), "read-only")


def test_only_what_would_run_the_same_is_recalled(browser, tmp_path):
    Icefold(tmp_path / "warehouse").sql(
        """CREATE NAMESPACE db;
        CREATE TABLE coins AS SELECT 'default' AS token;
        CREATE TABLE db.coins AS SELECT 'ETH' AS token UNION ALL SELECT 'BTC'"""
    )
    with Server(tmp_path / "warehouse") as server, console(browser, server.url) as page:
        server.sql("USE db; DELETE FROM coins WHERE token <> 'ETH'; SELECT * FROM coins")
        server.sql("SELECT 'long' --".ljust(5000, "x"))
        sign_in(page, server.token)
        go_to(page, "SQL")
        recent, editor = panel(page, "Recent queries"), page.get_by_role("textbox", name="SQL")

        expect(recent.locator(".recall-off")).to_contain_text(["SELECT 'long'", "token <> '***'"])
        expect(recent.get_by_role("button")).to_have_text(["SELECT * FROM coins", "USE db"])
        recent.get_by_text("token <> '***'").click()
        expect(editor).to_have_value("")

        recent.locator("button.recall").first.click()
        expect(editor).to_have_value("USE db;\nSELECT * FROM coins")
        page.get_by_role("button", name="Run", exact=True).click()
        expect(page.get_by_role("region", name="Result").locator("td")).to_have_text(["ETH"])


def test_a_double_click_runs_once(browser, tmp_path):
    Icefold(tmp_path / "warehouse").sql("CREATE TABLE t (id INT)")
    with Server(tmp_path / "warehouse") as server, console(browser, server.url) as page:
        sign_in(page, server.token)
        go_to(page, "SQL")
        # The page's clock stands still, so each run ends before the next click however slow it is.
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        start = button(page, "Run")
        editor = page.get_by_role("textbox", name="SQL")

        def ids_after_it():
            expect(start).to_be_enabled()
            return [row["id"] for row in server.sql("SELECT id FROM t ORDER BY id")]

        editor.fill("INSERT INTO t VALUES (1)")
        start.click()
        assert ids_after_it() == [1]
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        assert ids_after_it() == [1]
        editor.press("Control+Enter")
        assert ids_after_it() == [1]

        page.clock.run_for(600)
        start.click()
        assert ids_after_it() == [1, 1]
        run(page, "INSERT INTO t VALUES (2)")
        assert ids_after_it() == [1, 1, 2]


def test_the_console_works_over_tls(browser, tmp_path):
    keys = Certificates(tmp_path)
    flags = ("--tls-cert", keys.server, "--tls-key", keys.server_key)
    # Chromium cannot be given an authority, so `server.sql` is what verifies the certificate.
    settings = {"ignore_https_errors": True, "permissions": ["clipboard-read", "clipboard-write"]}
    with (
        Server(tmp_path / "lake", *flags, authority=keys.authority) as server,
        console(browser, server.url, **settings) as page,
    ):
        server.sql(f"CREATE TABLE t (id BIGINT, part STRING); {inserts('t', 5)}")
        assert page.reload().security_details()["issuer"] == "authority"
        sign_in(page)
        go_to(page, "SQL")
        run(page, "SELECT sum(id) AS total FROM t")
        button(page, "Copy").click()
        expect(panel(page, "Result")).to_contain_text("Copied 1 row")
        assert page.evaluate("navigator.clipboard.readText()").split() == ["total", "10"]

        open_table(page, "t")
        button(page, "Optimize").click()
        expect(outcome(page)).to_contain_text("Rewrote 5 files")
