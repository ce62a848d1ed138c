"""The console's pages of tables and runs, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from debezium import append, apply_changes, event
from harness import Icefold, Warehouse, pairs
from samples import points
from serve.browsing import (
    button,
    come_back,
    console,
    editor,
    figure,
    go_to,
    open_table,
    outcome,
    panel,
    run,
    sign_in,
)
from serve.clients import inserts
from serve.server import Server, eventually
from workloads import FILTERS, learn, share_planned

CRUMBS = {"icefold.auto-optimize.min-small-files": 2}
SMALL = {"write.target-file-size-bytes": 16384}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="module")
def server(warehouse):
    with Server(warehouse.path, "--interval", "500ms") as server:
        yield server


@pytest.fixture
def page(browser, server):
    with console(browser, server.url, tolerated=[404]) as page:
        sign_in(page)
        expect(page.get_by_role("heading", level=1)).to_have_text("Tables")
        yield page


@pytest.fixture
def create(server):
    def create(name, properties, files=0):
        columns = f"(id BIGINT NOT NULL, part STRING) TBLPROPERTIES ({pairs(properties)})"
        server.sql(f"CREATE TABLE {name} {columns}; {inserts(name, files)}")

    return create


def optimize(page):
    """Press the button, and return what the page says of the run."""
    button(page, "Optimize").click()
    expect(outcome(page)).not_to_be_empty()
    return outcome(page).inner_text()


def plot(page, across, upwards):
    for label, key in (("Key across", across), ("Key upwards", upwards)):
        page.get_by_label(label).select_option(key)
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.get_by_role("img", name=f"on {across} and {upwards}")).to_be_visible()


def test_optimize_applies_due_deletes_and_the_rows_stay(page, server, create):
    create("db.deletes", {"write.delete.mode": "merge-on-read"})
    server.sql("INSERT INTO db.deletes SELECT value, 'a' FROM range(100)")
    server.sql("DELETE FROM db.deletes WHERE id < 15")
    open_table(page, "db.deletes")
    expect(panel(page, "Due").locator(".badge")).to_have_text(["deletes"])
    expect(figure(page, "Rows")).to_have_text("85")
    expect(figure(page, "Delete files")).to_have_text("1")

    assert optimize(page).startswith("Rewrote 2 files")
    expect(figure(page, "Delete files")).to_have_text("0")
    expect(figure(page, "Rows")).to_have_text("85")
    expect(panel(page, "Due")).to_have_count(0)


def test_rows_that_deletes_by_key_may_have_taken_are_a_bound(page, server, warehouse, create):
    create("db.keyed", {"icefold.auto-optimize.max-delete-files": 1})
    server.sql("INSERT INTO db.keyed SELECT value, 'a' FROM range(100)")
    append(warehouse.path / "changes/1.json", [event("d", before={"id": 7})])
    Icefold(warehouse.path).sql(apply_changes("db.keyed", warehouse.path / "changes"))
    open_table(page, "db.keyed")
    expect(figure(page, "Rows")).to_have_text("≤ 100before some deletes")
    optimize(page)
    expect(figure(page, "Rows")).to_have_text("99")


def test_optimize_merges_due_manifests(page, create):
    create("db.manifests", {"icefold.auto-optimize.max-manifests": 2}, files=3)
    open_table(page, "db.manifests")
    expect(panel(page, "Due").locator(".badge")).to_have_text(["manifests"])
    assert optimize(page).startswith("Rewrote 3 files")
    expect(figure(page, "Manifests")).to_have_text("1")
    expect(figure(page, "Data files")).to_have_text("33 small")
    expect(panel(page, "Due")).to_have_count(0)


def test_the_statement_of_due_work_mends_it(page, warehouse, create):
    create("db.crumbs", CRUMBS, files=2)
    open_table(page, "db.crumbs")
    button(panel(page, "Due"), "SQL").click()
    expect(editor(page)).to_have_value("OPTIMIZE default.db.crumbs OPTIONS ('due' = 'small-files')")
    button(page, "Run").click()
    expect(panel(page, "Result")).to_be_visible()
    assert len(warehouse.data_files("db.crumbs")) == 1


def test_a_dropped_table_leaves_nothing_to_its_namesake(page, server, warehouse, create):
    create("db.reborn", CRUMBS, files=2)
    open_table(page, "db.reborn")
    optimize(page)
    expect(panel(page, "Runs")).to_contain_text("succeeded")

    warehouse.catalog.drop_table("db.reborn")
    come_back(page)
    expect(page.get_by_role("alert")).to_contain_text("reborn")
    for gone in (figure(page, "Rows"), button(page, "Optimize"), page.get_by_role("switch")):
        expect(gone).to_be_hidden()
    assert "reborn" not in [table["table"] for table in server.get("tables")["tables"]]

    server.sql("CREATE TABLE db.reborn AS SELECT value AS id, 'a' AS part FROM range(7)")
    come_back(page)
    expect(figure(page, "Rows")).to_have_text("7")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(panel(page, "Runs")).to_contain_text("No runs yet")
    expect(outcome(page)).to_be_hidden()


def test_optimize_goes_by_the_keys_that_were_plotted(page, server, warehouse):
    name = warehouse.create(points(4000), 2)
    server.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({pairs(SMALL)})")
    open_table(page, name)
    plot(page, "b", "a")
    expect(page.get_by_label("Z-order")).to_be_checked()
    assert optimize(page).startswith("Rewrote 2 files")
    expect(panel(page, "Runs")).to_contain_text("ZORDER BY b, a")
    keys = server.sql(f"SELECT * FROM clustering_info('{name}', 'a, b')")
    assert [key["rows_read_share"] < 0.6 for key in keys] == [True, True]


def test_a_renamed_key_gives_way_to_the_usual_plot(page, server, warehouse):
    name = warehouse.create(points(10))
    open_table(page, name)
    plot(page, "b", "a")
    server.sql(f"ALTER TABLE {name} RENAME COLUMN b TO c")
    button(page, "Refresh").click()
    expect(page.get_by_role("img", name="on id and a")).to_be_visible()
    expect(page.get_by_label("Key across").locator("option")).to_have_text(["id", "a", "c", "text"])
    expect(page.get_by_role("alert")).to_have_count(0)
    assert "x=" not in page.url
    # Nobody chose the keys that are plotted now.
    assert not page.get_by_label("Z-order").is_checked()


def test_the_switch_turns_automatic_care_on_and_off(page, warehouse, create):
    create("db.`my care`", CRUMBS, files=2)
    open_table(page, "db.`my care`")
    switch = page.get_by_role("switch", name="Optimize automatically")
    expect(switch).not_to_be_checked()
    switch.check()
    expect(page.locator(".traits")).to_contain_text("optimized automatically")
    eventually(lambda: len(warehouse.data_files("db.my care")) == 1, "the automatic run")
    come_back(page)
    expect(panel(page, "Runs")).to_contain_text("succeededsmall-files · automatic")
    expect(figure(page, "Data files")).to_have_text("11 small")

    switch.uncheck()
    expect(page.locator(".traits")).to_contain_text("optimized manually")
    assert warehouse.table("db.my care").properties["icefold.auto-optimize"] == "false"


def test_a_layout_that_automatic_care_would_undo_is_warned_of(page, server, warehouse):
    name = warehouse.create(points(10), properties={"icefold.auto-optimize": "true"})
    server.sql(f"ALTER TABLE {name} CLUSTER BY (a, b)")
    open_table(page, name)
    warning = page.get_by_text("may undo this")
    expect(warning).to_have_count(0)
    plot(page, "id", "text")
    expect(warning).to_contain_text("own layout, ZORDER BY a, b")

    # The table's own keys and curve undo nothing.
    plot(page, "a", "b")
    expect(warning).to_have_count(0)

    page.get_by_label("Hilbert curve").check()
    expect(warning).to_be_visible()
    page.get_by_role("switch").uncheck()
    expect(warning).to_have_count(0)


def test_a_tables_page_shows_its_workload_and_what_that_reads(page, server, warehouse):
    name = warehouse.create(points(4000), 2)
    server.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({pairs(SMALL)})")
    open_table(page, name)
    workload = panel(page, "Workload")
    expect(workload).to_contain_text("None yet")

    def assert_share_is_true():
        shown = float(workload.locator(".share b").inner_text().removesuffix("%")) / 100
        conditions = [FILTERS[0], *[FILTERS[1]] * 3]
        assert shown == pytest.approx(share_planned(warehouse.table(name), conditions), abs=0.03)
        return shown

    learn(Icefold(warehouse.path), name, [FILTERS[0], *[FILTERS[1]] * 3])
    button(page, "Refresh").click()
    expect(workload.locator("td")).to_have_text(
        ["75%", "id BETWEEN 3000 AND 3499", "25%", "a <= 19 AND b >= 700000000000"]
    )
    expect(workload).to_contain_text("its 4 queries")
    before, text = assert_share_is_true(), workload.text_content()

    optimize(page)
    expect(workload).not_to_have_text(text)
    assert assert_share_is_true() < before / 2


def test_every_page_fits_a_phone(page, server, warehouse, create):
    name = "db.customer_order_line_items_history_by_region_and_day"
    create(name, CRUMBS, files=2)
    learn(Icefold(warehouse.path), name, ["id BETWEEN 1 AND 1000000000000 AND part > 'a'"])
    page.set_viewport_size({"width": 390, "height": 800})

    def assert_fits(*grids):
        """The page does not scroll sideways, and nor do the lists with these names."""
        lists = [page.get_by_role("table", name=grid, exact=True).locator("..") for grid in grids]
        for box in [page.locator("html"), *lists]:
            assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0, box

    open_table(page, name)
    optimize(page)
    server.sql(inserts(name, 2))
    button(page, "Refresh").click()
    expect(panel(page, "Due")).to_be_visible()
    assert_fits("Runs", "Learned filters", "Schema", "Properties", "Snapshots")

    go_to(page, "Tables")
    expect(page.get_by_role("row", name=name)).to_contain_text("small-files")
    assert_fits("Tables")

    go_to(page, "Runs")
    row = page.get_by_role("row", name=name)
    expect(row.locator("time:visible")).to_have_count(1)
    assert row.locator("td.work").bounding_box()["width"] > 300
    assert_fits("Runs")

    go_to(page, "SQL")
    run(page, f"SELECT * FROM table_health('db'); SELECT {'long_' * 30} FROM {name}")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(panel(page, "Recent queries")).to_contain_text("long_long")
    assert_fits("Recent queries")

    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert_fits()
