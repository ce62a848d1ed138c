"""Damage to a footer, and folders and names that were something else's before."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import age, files_under, local

ROWS = pa.table({"id": [0, 1, 2], "v": [100, 101, 102]})
# In the footer's schema, the column's name and then its field id; and its type and repetition.
FIELD_ID, REPETITION = (b"\x18\x01vU\x04", 4), (b"\x15\x04%\x02\x18\x01v", 3)


def flip(warehouse, name, place, bit=2):
    (file,) = (local(own.file_path) for own in warehouse.data_files(name))
    content = bytearray(file.read_bytes())
    content[content.index(place[0]) + place[1]] ^= bit
    file.write_bytes(content)


def assert_refused(icefold, warehouse, name, cause):
    head = warehouse.head(name)
    for sql in ("SELECT * FROM {}", "OPTIMIZE {} FULL SORT BY id", "DELETE FROM {} WHERE id = 0"):
        assert cause in icefold.error(sql.format(name))
    assert warehouse.head(name) == head


@pytest.mark.parametrize("place", [FIELD_ID, REPETITION], ids=["field id", "repetition"])
def test_our_footers_have_a_checksum(icefold, warehouse, place):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT value AS id, value + 100 AS v FROM range(3)")
    flip(warehouse, name, place)
    assert_refused(icefold, warehouse, name, "its footer is damaged")


@pytest.mark.parametrize("bit", [2, 4, 6])
def test_another_writers_field_id_is_checked(icefold, warehouse, bit):
    name = warehouse.create(ROWS)
    flip(warehouse, name, FIELD_ID, bit)
    assert_refused(icefold, warehouse, name, "field id")


def test_a_copy_by_another_program_is_not_taken_for_damaged(icefold, tmp_path, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT 7 AS id")
    (file,) = warehouse.data_files(name)
    pq.write_table(pq.read_table(local(file.file_path)), tmp_path / "copy.parquet")
    assert icefold.sql(f"SELECT * FROM read_parquet('{tmp_path}/copy.parquet')") == [{"id": 7}]


def test_a_file_is_not_imported_under_a_columns_former_name(icefold, warehouse, tmp_path):
    name = warehouse.new_name()
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
        pq.write_table(ROWS, tmp_path / folder / "rows.parquet")
    icefold.sql(
        f"""CALL system.migrate('{name}', '{tmp_path}/first');
        ALTER TABLE {name} RENAME COLUMN v TO old; ALTER TABLE {name} ADD COLUMN v BIGINT"""
    )
    message = icefold.error(f"CALL system.add_files('{name}', '{tmp_path}/second')")
    assert "its column v would be read as old" in message


@pytest.mark.parametrize(
    "make", ["CALL system.migrate('{0}', '{1}/s=a')", "CREATE TABLE {0} AS SELECT 1 AS id"]
)
def test_a_hive_table_at_the_usual_location_keeps_its_files(icefold, warehouse, make):
    name = warehouse.new_name()
    hive = warehouse.path / name.replace(".", "/")
    for partition in ("s=a", "s=b"):
        (hive / partition).mkdir(parents=True)
        pq.write_table(ROWS, hive / partition / "rows.parquet")
    files = files_under(hive)
    age(*files)
    icefold.sql(f"{make.format(name, hive)}; OPTIMIZE {name} FULL; VACUUM {name} RETAIN 0 HOURS")
    icefold.sql(f"DROP TABLE {name} PURGE")
    assert files_under(hive) == files


def test_a_setting_of_hives_gets_its_notice_as_a_flag(icefold, monkeypatch):
    monkeypatch.setattr(icefold, "command", [*icefold.command, "--conf", "hive.exec.parallel=true"])
    assert "hive.exec.parallel is a setting of Spark's, and is ignored" in icefold.notices(
        "SELECT 1"
    )
