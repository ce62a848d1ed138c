"""The manual's Python examples run in the wheel's environment, outside the checkout."""

import re

import pyarrow as pa

from harness import Warehouse
from python.environment import ROOT, configure
from rows import assert_same_rows


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readme_clusters_a_table_of_pyiceberg(environment, tmp_path):
    warehouse, ids = Warehouse(tmp_path / "lake"), range(3000)
    data = pa.table({"id": ids, "device": [n % 97 for n in ids], "site": [n % 11 for n in ids]})
    warehouse.catalog.create_table("db.events", data.schema)
    warehouse.append("db.events", data, files=6)
    configure(tmp_path, "default", warehouse.catalog.properties)

    (example,) = examples("README.md")
    program = environment.program(example + "print(sorted(frame['id']))")
    output, _ = environment.run(*program, cwd=tmp_path)

    assert "db.events" in output
    assert output.splitlines()[-1] == str(list(range(7, 3000, 97)))
    summary = warehouse.table("db.events").current_snapshot().summary
    assert (summary.operation.value, summary["deleted-data-files"]) == ("replace", "6")
    assert_same_rows(warehouse.rows("db.events"), data.to_pylist())


def test_the_examples_of_its_page_run_in_order(environment, tmp_path):
    environment.run(*environment.program("".join(examples("docs/python.md"))), cwd=tmp_path)
    ids = [row["id"] for row in Warehouse(tmp_path / "warehouse").rows("default.events")]
    assert sorted(ids) == [n for n in range(1000) if n % 7 != 3] + [1000, 1001]
