"""The manual's examples run, and its links lead somewhere.

A page's `sql` blocks run in order on one warehouse, each in a session of its own. A `csv` block
that follows one is what its last statement must return.
"""

import csv
import re
from pathlib import Path

import pytest

from harness import Icefold

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```sql\n(.*?)^```\n(?:\n```csv\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def run_the_readme(icefold):
    (script,) = re.findall(r"<<'SQL'\n(.*?)\nSQL\n", PAGES[0].read_text(), re.DOTALL)
    return icefold.sql(script)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_clusters_its_table(tmp_path):
    keys = run_the_readme(Icefold(tmp_path / "warehouse"))
    assert [key["key"] for key in keys] == ["device", "site"]
    assert all(key["rows_read_share"] < 0.5 for key in keys)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```sql" in page.read_text()], ids=lambda page: page.name
)
def test_examples_give_what_the_page_shows(page, tmp_path):
    icefold, text = Icefold(tmp_path / "warehouse"), page.read_text()
    if page.name == "choosing.md":
        run_the_readme(icefold)
    examples = EXAMPLE.findall(text)
    assert len(examples) == text.count("```sql")
    assert sum(bool(shown) for _, shown in examples) == text.count("```csv")
    for script, shown in examples:
        rows = icefold.sql(script)
        if shown:
            got = [[(k, "" if v is None else str(v)) for k, v in row.items()] for row in rows]
            assert got == [list(row.items()) for row in csv.DictReader(shown.splitlines())], script


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
