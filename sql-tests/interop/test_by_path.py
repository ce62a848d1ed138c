"""`read_iceberg('path')` and iceberg.`path` read a table that no catalog is asked about."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Icefold, files_under, local
from rows import assert_same_rows
from samples import points
from spark_support import add_catalog
from spark_tables import PLAIN, History

SPELLINGS = ["read_iceberg('{}')", "iceberg.`{}`"]


@dataclass
class Stored:
    folder: Path
    metadata_file: Path
    rows: list
    first_snapshot: int
    first_rows: list


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Icefold, told of no warehouse."""
    icefold = Icefold(tmp_path_factory.mktemp("alone"))
    del icefold.command[1:]
    return icefold


@pytest.fixture(scope="module", params=["jdbc-v3", "hadoop-v2"])
def stored(request, spark, warehouse, tmp_path_factory):
    catalog, version = request.param.split("-")
    name = warehouse.new_name()
    if catalog == "hadoop":
        root = tmp_path_factory.mktemp("hadoop")
        add_catalog(spark.session, "by_path", {"type": "hadoop", "warehouse": root.as_uri()})
        name = f"by_path.{name}"
    t = History(spark, warehouse, name, version)
    t.create(PLAIN, "part")
    t.insert(0, 20)
    first_rows = spark.rows(f"SELECT * FROM {name}")
    (first,) = spark.rows(f"SELECT snapshot_id FROM {name}.snapshots")
    # As text, v9 would come after v10.
    t.alter(*(f"SET TBLPROPERTIES ('step' = '{step}')" for step in range(7)))
    t.insert(20, 30)
    t.delete_by_position([3, 24])
    if catalog == "jdbc":
        t.delete_by_equality(["id"], [{"id": 4, "part": "p0"}], [4])
    rows = spark.rows(f"SELECT * FROM {name}")
    assert sorted(row["id"] for row in rows) == sorted(t.ids)
    log = f"SELECT file FROM {name}.metadata_log_entries ORDER BY timestamp"
    file = local(spark.rows(log)[-1]["file"])
    assert file.name.startswith("v11." if catalog == "hadoop" else "00011-")
    return Stored(file.parents[1], file, rows, first["snapshot_id"], first_rows)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_path_to_a_table(spelling, stored, alone):
    folder, before = stored.folder, files_under(stored.folder)
    for path in (stored.metadata_file, folder, f"{folder}/", folder / "metadata", folder.as_uri()):
        rows = alone.select(f"SELECT * FROM {spelling.format(path)}")
        assert_same_rows(rows, stored.rows, str(path))
    assert files_under(folder) == before


def test_a_filter_and_a_join_with_a_catalogs_table(stored, icefold, warehouse):
    name = warehouse.create(points(10))
    query = (
        f"SELECT p.id FROM read_iceberg('{stored.folder}') p JOIN {name} t ON p.id = t.id"
        " WHERE p.part = 'p1' ORDER BY p.id"
    )
    assert [row["id"] for row in icefold.sql(query)] == [1, 5, 7, 9]


def test_an_earlier_snapshot(stored, alone):
    query = f"SELECT * FROM read_iceberg('{stored.folder}', snapshot_id => {{}})"
    assert_same_rows(alone.select(query.format(stored.first_snapshot)), stored.first_rows)
    assert "12345" in alone.error(query.format(12345))


def test_an_earlier_metadata_file(stored, alone):
    metadata = stored.folder / "metadata"
    (file,) = [*metadata.glob("v2.metadata.json"), *metadata.glob("00001-*.metadata.json")]
    assert_same_rows(alone.select(f"SELECT * FROM read_iceberg('{file}')"), stored.first_rows)


@pytest.mark.parametrize("rival", ["a commit that lost", "another table"])
def test_a_folder_that_leaves_a_choice_is_refused(rival, alone, warehouse):
    data = points(10)
    name = warehouse.create(data, files=2)
    newest = local(warehouse.metadata_location(name))
    if rival == "another table":
        # What a table that was dropped and made again leaves, here with a lower version.
        shutil.copy(local(warehouse.metadata_location(warehouse.create(data))), newest.parent)
    else:
        shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-{uuid.uuid4()}.metadata.json"))

    for spelling in SPELLINGS:
        for folder in (newest.parent, newest.parents[1]):
            message = alone.error(f"SELECT * FROM {spelling.format(folder)}")
            assert "name the metadata file" in message
        assert_same_rows(alone.select(f"SELECT * FROM {spelling.format(newest)}"), data.to_pylist())


def test_a_path_with_no_table(alone, tmp_path):
    for path in (tmp_path, tmp_path / "absent", tmp_path / "absent.metadata.json"):
        assert str(path) in alone.error(f"SELECT * FROM read_iceberg('{path}')")
