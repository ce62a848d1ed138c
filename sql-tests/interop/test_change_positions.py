"""`apply_changes` repeats and misses no change, whatever befalls its files or the history."""

import shutil

import pytest

from debezium import Database, apply_changes, event
from harness import age
from streams import Stream

#: More files than a position knows by name.
MANY = 70


@pytest.fixture
def t(icefold, warehouse, tmp_path):
    stream = Stream(icefold, warehouse, tmp_path / "in")
    stream.create()
    return stream


def row(id, note):
    return {"id": id, "part": 0, "note": note}


def upsert(id, note):
    return [event("u", None, row(id, note))]


def fill(t, files):
    """Apply `files` files, each of which replaces the row 1."""
    for number in range(1, files + 1):
        t.put(upsert(1, f"file {number}"), f"{number}0.json")
    assert t.apply() == files


# Late files


@pytest.mark.parametrize("file", ["15.json", "10.json"], ids=["new", "grown"])
def test_lines_that_come_after_later_files(file, t):
    fill(t, 2)
    t.put(upsert(2, "late"), file)
    message = t.refusal()
    assert f"{file} is new or has grown, though the later 20.json was applied" in message
    assert "accept => 'late-files'" in message
    assert t.apply("accept => 'late-files'") == 1
    t.put(upsert(3, "next"), "30.json")
    assert t.apply() == 1
    t.assert_holds([row(1, "file 2"), row(2, "late"), row(3, "next")])


@pytest.mark.parametrize("deleted", [1, 3])
def test_a_late_file_that_deleted_ones_make_up_for(deleted, t):
    fill(t, MANY)
    for number in range(1, deleted + 1):
        (t.folder / f"{number}0.json").unlink()
    age(late := t.put(upsert(1, "file 0"), "45.json"))
    assert "45.json is new or has grown" in t.refusal()
    late.unlink()
    t.put(upsert(1, "next"), "1000.json")
    assert t.apply() == 1
    t.assert_holds([row(1, "next")])


def of_kafka(partition, offset):
    return f"partition={partition}/shop.orders+{partition}+{offset:010}.json"


@pytest.mark.parametrize("files", [2, MANY])
def test_kafkas_partitions_have_no_order_among_them(files, t):
    for offsets in (range(files), [files + 1], [files + 2]):
        for offset in offsets:
            for partition in (0, 1):
                t.put(upsert(partition + 1, f"offset {offset}"), of_kafka(partition, offset))
        assert t.apply() == 2 * len(offsets)
    t.assert_holds(row(id, f"offset {files + 2}") for id in (1, 2))
    t.put(upsert(1, "late"), of_kafka(0, files))
    assert "is new or has grown" in t.refusal()


def test_an_unfinished_file_that_is_gone(t, icefold):
    file = t.put([*upsert(1, "a"), {"op": "t"}])
    assert "truncates" in icefold.error(apply_changes(t.name, t.folder, "batch_size => 1"))
    file.unlink()
    t.put(upsert(2, "b"), "2.json")
    assert "1.json is gone, and was applied only up to line 2" in t.refusal()
    assert t.apply("accept => 'late-files'") == 1
    t.put(upsert(3, "c"), "3.json")
    assert t.apply() == 1


def test_a_finished_file_may_go_though_its_last_batch_was_a_tombstone(t):
    file = t.put([*upsert(1, "a"), event("d", {"id": 1}), None])
    assert t.apply("batch_size => 2") == 2
    file.unlink()
    t.put(upsert(2, "b"), "2.json")
    assert t.apply() == 1
    t.assert_holds([row(2, "b")])


# Repeated files


@pytest.mark.parametrize("files", [2, MANY])
def test_a_source_that_has_moved(files, t, tmp_path):
    fill(t, files)
    old, t.folder = t.folder, shutil.copytree(t.folder, tmp_path / "new", copy_function=shutil.copy)
    t.put(upsert(2, "next"), "1000.json")
    assert f"moved_from => '{old.as_uri()}" in t.refusal("batch_size => 3")
    assert "has no position in" in t.refusal(f"moved_from => '{tmp_path}'")
    assert t.apply(f"moved_from => '{old}'") == 1
    t.put(upsert(3, "last"), "1001.json")
    assert (t.apply(), t.apply(f"moved_from => '{old}'")) == (1, 0)
    t.assert_holds([row(1, f"file {files}"), row(2, "next"), row(3, "last")])


@pytest.mark.parametrize("path", ["in/*.json", "in/10.json", "link", "."])
def test_the_same_files_under_another_path(path, t, tmp_path):
    fill(t, 2)
    if path == "link":
        (tmp_path / path).symlink_to(t.folder)
    t.folder = tmp_path / path
    assert "10.json was applied already" in t.refusal()


@pytest.mark.parametrize("repeat", [shutil.move, shutil.copy], ids=["renamed", "copied"])
def test_a_file_under_a_new_name(repeat, t):
    fill(t, 2)
    repeat(t.folder / "10.json", t.folder / "30.json")
    assert "30.json was applied already, as 10.json" in t.refusal()
    assert (t.apply("accept => 'repeated-files'"), t.apply()) == (1, 0)
    t.assert_holds([row(1, "file 1")])


def test_a_second_source_with_the_same_names_and_sizes(t, tmp_path):
    fill(t, 1)
    t.folder = tmp_path / "other"
    t.put(upsert(2, "file 1"), "10.json")
    assert t.apply() == 1
    t.assert_holds([row(1, "file 1"), row(2, "file 1")])


def test_files_of_only_a_tombstone_are_no_repeats(t):
    for id in (1, 2):
        files = [
            t.put([*upsert(id, "a"), event("d", {"id": id})], f"{id}0.json"),
            t.put([None], f"{id}1.json"),
        ]
        assert t.apply() == 2
        for file in files:
            file.unlink()
    t.assert_holds([])


# Rollback and expiry by other engines


class ByPyIceberg:
    """Its expiry leaves the oldest snapshot without a parent."""

    def __init__(self, t, _request):
        self.load = lambda: t.warehouse.table(t.name)

    def roll_back(self, snapshot_id):
        self.load().manage_snapshots().rollback_to_snapshot(snapshot_id).commit()

    def expire(self):
        table = self.load()
        old = {own.snapshot_id for own in table.snapshots()} - {table.metadata.current_snapshot_id}
        table.maintenance.expire_snapshots().by_ids(list(old)).commit()
        assert len(self.load().snapshots()) == 1


class BySpark:
    def __init__(self, t, request):
        spark = request.getfixturevalue("spark")
        self.load = lambda: spark.table(t.name)

    def roll_back(self, snapshot_id):
        self.load().manageSnapshots().rollbackTo(snapshot_id).commit()

    def expire(self):
        self.load().expireSnapshots().expireOlderThan(1 << 62).commit()
        assert len(self.load().history()) == 1


@pytest.fixture(params=[ByPyIceberg, BySpark])
def other(request, t):
    return request.param(t, request)


OWN = row(100, "own")
INSERT = "INSERT INTO {0} VALUES (100, 0, 'own');"
#: After it, no file has the sequence number of an earlier commit.
REWRITE = "INSERT OVERWRITE {0} SELECT * FROM {0};"
#: Iceberg keeps at least one earlier metadata file in its log.
NO_LOG = "ALTER TABLE {0} SET TBLPROPERTIES ('write.metadata.previous-versions-max' = '1');"
SHIFT_LOG = "ALTER TABLE {0} SET TBLPROPERTIES ('owner' = 'ada');"
EXPIRE = "CALL system.expire_snapshots('{0}', older_than => TIMESTAMP '2200-01-01 00:00:00');"


def two_runs(t):
    """Return the source, and the snapshot of the first run."""
    database = Database()
    t.put(database.change(10))
    t.apply()
    first = t.warehouse.head(t.name)
    t.put(database.change(10))
    t.apply()
    return database, first


#: What happens between the last run and the expiry, by what is left to prove the position.
PROOFS = {
    "manifests": NO_LOG + INSERT + "DELETE FROM {0} WHERE id = 100;" + INSERT,
    "earlier_metadata": INSERT + REWRITE + REWRITE,
    "own_expiry": NO_LOG + INSERT + REWRITE + EXPIRE + REWRITE,
}


@pytest.mark.parametrize("proof", PROOFS)
def test_expiry_without_a_rollback(proof, t, other, icefold):
    database, _ = two_runs(t)
    icefold.sql(PROOFS[proof].format(t.name))
    other.expire()
    assert t.apply() == 0
    t.put(database.change(5))
    assert t.apply() == 5
    t.assert_holds([*database.rows, OWN])


@pytest.mark.parametrize("then", ["", REWRITE + EXPIRE], ids=["at_once", "after_own_expiry"])
def test_a_rollback_and_expiry(then, t, other, icefold):
    database, first = two_runs(t)
    other.roll_back(first)
    icefold.sql(INSERT.format(t.name))
    other.expire()
    if then:
        icefold.sql(then.format(t.name))
    message = t.refusal("accept => 'position'")
    assert "was rolled back past its position" in message
    icefold.sql(f"ALTER TABLE {t.name} {message[message.index('UNSET') :].splitlines()[0]}")
    assert t.apply() == 20
    t.assert_holds([*database.rows, OWN])


def test_a_rollback_whose_snapshot_outlasts_the_expiry(t, other):
    database, first = two_runs(t)
    other.roll_back(first)
    other.expire()
    assert t.apply() == 10
    t.assert_holds(database.rows)


def test_a_position_that_nothing_proves(t, other, icefold):
    database, _ = two_runs(t)
    icefold.sql((NO_LOG + INSERT + REWRITE + REWRITE).format(t.name))
    other.expire()
    icefold.sql(SHIFT_LOG.format(t.name))
    t.put(database.change(5))
    assert "accept => 'position'" in t.refusal()
    assert (t.apply("accept => 'position'"), t.apply()) == (5, 0)
    t.assert_holds([*database.rows, OWN])
