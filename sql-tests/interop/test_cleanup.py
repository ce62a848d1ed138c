"""Expiry and orphan removal delete what they should, and nothing else. PyIceberg makes the tables.

Each test has a warehouse of its own, since clean-up looks at a table's neighbours.
"""

import shutil

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import TruncateTransform

from harness import Icefold, Warehouse, age, files_under, local, stray

EVERYTHING = "older_than => TIMESTAMP '2200-01-01 00:00:00'"
DAY_MS = 86_400_000


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path / "warehouse")


@pytest.fixture
def icefold(warehouse):
    return Icefold(warehouse.path)


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def ids(table, **scan):
    return sorted(table.refresh().scan(**scan).to_arrow()["id"].to_pylist())


def create(catalog, name="db.t", appends=(1, 2), **arguments):
    """Make a table with a snapshot, and a file, for each of `appends`."""
    table = catalog.create_table(name, rows().schema, **arguments)
    for id in appends:
        table.append(rows(id))
    return table


def another_catalog(folder):
    catalog = SqlCatalog("other", uri=f"sqlite:///{folder}/other.db", warehouse=folder.as_uri())
    catalog.create_namespace("db")
    return catalog


def home(table):
    return local(table.location())


def file_of(table, id):
    [task] = table.scan(f"id = {id}").plan_files()
    return local(task.file.file_path)


def snapshots(table):
    return [snapshot.snapshot_id for snapshot in table.refresh().snapshots()]


def stage(table, id):
    """Add a snapshot that no ref reaches."""
    table.append(rows(id), branch="staging")
    table.manage_snapshots().remove_branch("staging").commit()


def call(procedure, *arguments, table="db.t"):
    return f"CALL system.{procedure}({', '.join([repr(table), *arguments])})"


@pytest.fixture
def deleted_by(icefold, tmp_path):
    def run(sql):
        """Return the result, and every file that went, wherever it was."""
        before = files_under(tmp_path)
        return icefold.sql(sql), before - files_under(tmp_path)

    return run


@pytest.fixture
def remove_orphans(deleted_by):
    def run(*arguments, table="db.t"):
        """Return the files that went, which must be those reported."""
        result, deleted = deleted_by(call("remove_orphan_files", *arguments, table=table))
        reported = [local(row["orphan_file_location"]).resolve() for row in result]
        assert sorted(reported) == sorted(deleted)
        return deleted

    return run


@pytest.fixture
def expire(deleted_by):
    def run(*arguments):
        """Return the counts of data files, manifests and manifest lists, which must be true."""
        [result], deleted = deleted_by(call("expire_snapshots", *arguments))
        assert sum(result.values()) == len(deleted)
        kinds = ("data_files", "manifest_files", "manifest_lists")
        return tuple(result[f"deleted_{kind}_count"] for kind in kinds)

    return run


@pytest.fixture
def assert_stops(icefold, warehouse, tmp_path):
    def check(sql, reason):
        before = warehouse.metadata_location("db.t"), files_under(tmp_path)
        assert reason in icefold.error(sql)
        assert (warehouse.metadata_location("db.t"), files_under(tmp_path)) == before

    return check


@pytest.fixture
def litter(tmp_path):
    def make(table):
        """Make every file old enough to go, and return a new orphan of `table`."""
        age(*files_under(tmp_path))
        return stray(home(table) / "data/stray.parquet")

    return make


# Which files are orphans


def test_only_old_strays_go(warehouse, deleted_by, remove_orphans, litter, assert_stops):
    table = create(warehouse.catalog)
    old = {litter(table), stray(home(table) / "metadata/é %41.avro", days=3.1)}
    recent = stray(home(table) / "data/recent.parquet", days=2.9)
    stray(home(table) / "data/uncommitted.parquet", days=0)

    result, deleted = deleted_by(call("remove_orphan_files", "dry_run => true"))
    assert ({local(row["orphan_file_location"]) for row in result}, deleted) == (old, set())
    assert_stops(call("remove_orphan_files", "older_than => now() - INTERVAL 23 HOURS"), "24 hours")
    assert remove_orphans() == old
    assert remove_orphans("older_than => now() - INTERVAL 25 HOURS") == {recent}
    assert ids(table) == [1, 2]


def test_files_of_every_snapshot_stay(warehouse, remove_orphans, litter):
    table = create(warehouse.catalog)
    table.overwrite(rows(3))
    table.append(rows(4), branch="side")
    stage(table, 5)
    orphan = litter(table)
    assert remove_orphans() == {orphan}
    assert ids(table, snapshot_id=snapshots(table)[-1]) == [5]


def test_a_hidden_folder_is_searched_only_if_it_is_a_partition(warehouse, remove_orphans):
    table = warehouse.catalog.create_table("db.t", pa.schema({"c2": pa.string()}))
    with table.update_spec() as spec:
        spec.add_field("c2", TruncateTransform(2), "_c2_trunc")
    table.append(pa.table({"c2": ["AAAA"]}))
    age(*files_under(home(table)))
    orphan = stray(home(table) / "data/_c2_trunc=AA/stray.parquet")
    for hidden in ("_c2_trunc/a.parquet", "_other=AA/a.parquet", "_c2_trunc=AA/.a.parquet"):
        stray(home(table) / "data" / hidden)
    assert remove_orphans() == {orphan}


def test_a_metadata_file_goes_once_the_log_has_forgotten_it(warehouse, remove_orphans):
    location = (warehouse.path / "db/t").as_uri()
    properties = {"write.metadata.previous-versions-max": "1", "write.data.path": location}
    table = create(warehouse.catalog, location=location, properties=properties)
    age(*files_under(home(table)))
    [first] = home(table).glob("metadata/00000-*")
    assert remove_orphans() == {first}
    assert ids(table) == [1, 2]


def register_statistics(warehouse, of_columns, of_partitions=None):
    def edit(metadata):
        file = {"snapshot-id": metadata["current-snapshot-id"], "file-size-in-bytes": 5}
        footer = {"file-footer-size-in-bytes": 4, "blob-metadata": []}
        metadata["statistics"] = [file | footer | {"statistics-path": of_columns}]
        if of_partitions:
            metadata["partition-statistics"] = [file | {"statistics-path": of_partitions}]

    logged_edit(warehouse, edit)


def logged_edit(warehouse, edit):
    """As a real commit would, keep the replaced metadata file in the log."""

    def with_log(metadata):
        entry = {"metadata-file": warehouse.metadata_location("db.t")}
        metadata["metadata-log"].append(entry | {"timestamp-ms": metadata["last-updated-ms"]})
        edit(metadata)

    warehouse.edit_metadata("db.t", with_log)


def test_statistics_stay_while_they_are_registered(warehouse, remove_orphans):
    table = create(warehouse.catalog)
    files = [stray(home(table) / "metadata" / name) for name in ("a.stats", "b.parquet")]
    register_statistics(warehouse, *(file.as_uri() for file in files))
    assert remove_orphans() == set()
    logged_edit(warehouse, lambda m: m.update({"statistics": [], "partition-statistics": []}))
    assert remove_orphans() == set(files)


def test_location_narrows_the_search(warehouse, remove_orphans, litter, assert_stops, tmp_path):
    outside = tmp_path / "elsewhere"
    table = create(warehouse.catalog, properties={"write.data.path": outside.as_uri()})
    in_data, far = litter(table), stray(outside / "stray.parquet")
    stray(home(table) / "data_old/stray.parquet")
    assert remove_orphans(f"location => '{home(table)}/data'") == {in_data}
    assert remove_orphans(f"location => '{outside.as_uri()}/'") == {far}
    for location in (warehouse.path, f"{home(table)}/..", f"{home(table)}2"):
        assert_stops(call("remove_orphan_files", f"location => '{location}'"), "outside")
    assert ids(table) == [1, 2]


# Spellings of a path


@pytest.mark.parametrize("spelling", ["{}", "file:{}", "file://{}//", "file://{}/../t/."])
def test_other_spellings_of_a_local_path(spelling, warehouse, remove_orphans, litter):
    data = spelling.format(warehouse.path / "db/t") + "/data"
    table = create(warehouse.catalog, properties={"write.data.path": data})
    orphan = litter(table)
    assert remove_orphans() == {orphan}


def test_a_live_path_under_another_scheme(warehouse, remove_orphans, litter, assert_stops):
    table = create(warehouse.catalog)
    doubtful = stray(home(table) / "metadata/a.stats")
    register_statistics(warehouse, f"mounted://{doubtful}")

    orphan = litter(table)
    assert_stops(call("remove_orphan_files"), "equal_schemes")
    assert remove_orphans("equal_schemes => map('mounted,other', 'file')") == {orphan}
    orphan = litter(table)
    assert remove_orphans("prefix_mismatch_mode => 'IGNORE'") == {orphan}
    assert remove_orphans("prefix_mismatch_mode => 'DELETE'") == {doubtful}


@pytest.mark.parametrize(
    ("recorded", "listed", "arguments", "verdict"),
    [
        ("s3://bucket", "s3a://bucket", "", "live"),
        ("s3n://bucket", "S3://BUCKET/", "", "live"),
        ("store://", "store://one", "", "live"),
        ("store://one", "store://two", "", "doubtful"),
        ("store://one", "other://one", "", "doubtful"),
        ("store://one", "store://two", ", equal_authorities => map('one,two', 'one')", "live"),
        ("store://one", "store://two", ", prefix_mismatch_mode => 'DELETE'", "orphan"),
    ],
)
def test_a_given_list_of_files(recorded, listed, arguments, verdict, warehouse, icefold):
    """Statistics are never opened, and these are dry runs, so none of the stores is contacted."""
    folder = home(create(warehouse.catalog))
    register_statistics(warehouse, f"{recorded}{folder}/a.stats")
    stray(folder / "unlisted")
    live, of_another_store = (f"{listed}{folder}/{name}" for name in ("a.stats", "theirs"))
    old, fresh = (f"file://{folder}/{name}" for name in ("old", "fresh"))
    then = "TIMESTAMP '2020-01-01 00:00:00'"
    sql = (
        f"CREATE VIEW listing AS SELECT '{live}' AS file_path, {then} AS last_modified"
        f" UNION ALL SELECT '{of_another_store}', {then}"
        f" UNION ALL SELECT '{old}', {then} UNION ALL SELECT '{fresh}', now();"
    ) + call("remove_orphan_files", f"dry_run => true, file_list_view => 'listing'{arguments}")

    if verdict == "doubtful":
        assert "equal_authorities" in icefold.error(sql)
    else:
        found = {row["orphan_file_location"] for row in icefold.sql(sql)}
        assert found == ({old} if verdict == "live" else {old, live})


# Links


def test_no_link_is_followed_out_of_the_table(warehouse, remove_orphans, litter, tmp_path):
    table = create(warehouse.catalog)
    outside = stray(tmp_path / "outside/precious.parquet")
    (home(table) / "data/folder").symlink_to(outside.parent)
    (home(table) / "data/file.parquet").symlink_to(outside)
    (home(table) / "data/loop").symlink_to(home(table))
    (home(table) / "data/dangling").symlink_to(tmp_path / "nothing")
    orphan = litter(table)
    assert remove_orphans() == {orphan}


def test_a_location_that_is_a_link_out_is_refused(warehouse, assert_stops, tmp_path):
    link = home(create(warehouse.catalog)) / "link"
    link.symlink_to(stray(tmp_path / "outside/precious.parquet").parent)
    assert_stops(call("remove_orphan_files", f"location => '{link}'"), "outside")


@pytest.mark.parametrize("linked", ["folder", "file"])
def test_live_files_behind_a_link_within_the_table(linked, warehouse, remove_orphans, litter):
    table = create(warehouse.catalog)
    old = home(table) / "data" if linked == "folder" else file_of(table, 1)
    old.symlink_to(old.rename(home(table) / "moved"))
    orphan = litter(table).resolve()
    assert remove_orphans() == {orphan}
    assert ids(table) == [1, 2]


def test_a_warehouse_reached_by_two_paths(warehouse, icefold, remove_orphans, litter, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(warehouse.path)
    Icefold(link).sql("CREATE TABLE db.t AS SELECT 1 AS id")
    real = warehouse.path / "db/t"
    for id, folder in enumerate([real, link / "db/t"], 2):
        icefold.sql(
            f"ALTER TABLE db.t SET TBLPROPERTIES ('write.data.path' = '{folder}/data');"
            f"INSERT INTO db.t VALUES ({id})"
        )
    table = warehouse.table("db.t")
    for folder in (real, link / "db/t"):
        orphan = litter(table).resolve()
        assert remove_orphans(f"location => '{folder}'") == {orphan}
    assert ids(table) == [1, 2, 3]


def test_expiry_knows_a_file_under_another_path(warehouse, expire, tmp_path):
    table = create(warehouse.catalog, appends=[1])
    file = file_of(table, 1)
    (tmp_path / "link").symlink_to(file.parent)
    table.delete()
    table.add_files([str(tmp_path / "link" / file.name)])
    assert expire(EVERYTHING)[0] == 0
    assert ids(table) == [1]


# Other tables


@pytest.mark.parametrize("catalog", ["same", "another", "dropped"])
@pytest.mark.parametrize("place", ["t2", "t/inner", "t/data", "t", ""])
def test_another_tables_files_stay(place, catalog, warehouse, remove_orphans, tmp_path):
    table = create(warehouse.catalog)
    other_catalog = another_catalog(tmp_path) if catalog == "another" else warehouse.catalog
    location = (warehouse.path / "db" / place).as_uri()
    other = create(other_catalog, "db.other", appends=[7, 8], location=location)
    other.overwrite(rows(9))
    if catalog == "dropped":
        other_catalog.drop_table("db.other")
    age(*files_under(tmp_path))
    orphan = stray(home(table) / "stray.parquet")
    assert remove_orphans() == {orphan}


def test_a_narrowed_search_still_sees_another_catalogs_table(
    warehouse, remove_orphans, litter, tmp_path
):
    table = create(warehouse.catalog)
    create(another_catalog(tmp_path), "db.other", location=table.location())
    orphan = litter(table)
    assert remove_orphans(f"location => '{home(table)}/data'") == {orphan}


def test_a_table_that_only_keeps_its_data_here(warehouse, remove_orphans, litter):
    table = create(warehouse.catalog)
    create(
        warehouse.catalog, "db.other", properties={"write.data.path": f"{table.location()}/data"}
    )
    orphan = litter(table)
    assert remove_orphans() == {orphan}


def test_a_file_that_another_table_imported(warehouse, remove_orphans, litter):
    table = create(warehouse.catalog)
    imported = shutil.copy(file_of(table, 1), home(table) / "data/imported.parquet")
    create(warehouse.catalog, "db.other", appends=[]).add_files([str(imported)])
    orphan = litter(table)
    assert remove_orphans() == {orphan}


def test_a_table_at_the_root_of_the_warehouse(warehouse, remove_orphans, litter):
    table = create(warehouse.catalog, location=warehouse.path.as_uri())
    other = create(warehouse.catalog, "db.other")
    stray(home(other) / "data/its-own-business.parquet")
    orphan = litter(table)
    assert remove_orphans() == {orphan}


@pytest.mark.parametrize("catalog", ["same", "another"])
@pytest.mark.parametrize("commits", [1, 2])
def test_a_registered_twin_that_went_on(
    commits, catalog, warehouse, remove_orphans, litter, tmp_path
):
    table = create(warehouse.catalog)
    other_catalog = another_catalog(tmp_path) if catalog == "another" else warehouse.catalog
    twin = other_catalog.register_table("db.twin", table.metadata_location)
    for id in range(commits):
        twin.append(rows(10 + id))
    orphan = litter(table)
    assert remove_orphans() == {orphan}
    assert ids(twin) == [1, 2, *range(10, 10 + commits)]


def test_expiry_spares_what_a_registered_twin_reads(warehouse, icefold, expire):
    table = create(warehouse.catalog)
    icefold.sql(call("register_table", repr(table.metadata_location), table="db.twin"))
    table.overwrite(rows(3))
    table.overwrite(rows(4))
    assert expire(EVERYTHING)[0] == 1
    twin = warehouse.table("db.twin")
    assert [ids(twin, snapshot_id=id) for id in snapshots(twin)] == [[1], [1, 2]]
    assert ids(table) == [4]


# Doubt


def damage(file, how):
    if how == "missing":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:-20] if how == "cut short" else b"")


@pytest.mark.parametrize("how", ["missing", "cut short", "empty"])
@pytest.mark.parametrize("what", ["manifest", "manifest list"])
@pytest.mark.parametrize("snapshot", [0, -1], ids=["expiring", "kept"])
def test_unreadable_metadata_stops_both(snapshot, what, how, warehouse, litter, assert_stops):
    table = create(warehouse.catalog, appends=[1])
    table.overwrite(rows(2))
    chosen = table.snapshots()[snapshot]
    location = chosen.manifests(table.io)[0].manifest_path
    file = local(location if what == "manifest" else chosen.manifest_list)
    damage(file, how)
    litter(table)
    assert_stops(call("remove_orphan_files"), file.name)
    assert_stops(call("expire_snapshots", EVERYTHING), file.name)


def test_a_manifest_that_lost_its_entries_stops_both(warehouse, litter, assert_stops):
    """Cut at the end of a block, an Avro file is still well formed."""
    table = create(warehouse.catalog, appends=[1])
    table.overwrite(rows(2))
    file = local(table.current_snapshot().manifests(table.io)[0].manifest_path)
    content = file.read_bytes()
    file.write_bytes(content[: content.index(content[-16:]) + 16])
    litter(table)
    assert_stops(call("remove_orphan_files"), file.name)
    assert_stops(call("expire_snapshots", EVERYTHING), file.name)


def test_a_manifest_list_that_lost_its_entries_stops_both(warehouse, litter, assert_stops):
    table = create(warehouse.catalog)
    table.append(rows(3))
    table.manage_snapshots().create_tag(snapshots(table)[-1], "audited").commit()
    file = local(table.current_snapshot().manifest_list)
    content = file.read_bytes()
    file.write_bytes(content[: content.index(content[-16:]) + 16])
    litter(table)
    assert_stops(call("remove_orphan_files"), file.name)
    assert_stops(call("expire_snapshots", EVERYTHING), file.name)


@pytest.mark.parametrize("what", ["metadata", "manifest list"])
def test_an_unreadable_neighbour_stops_orphan_removal(what, warehouse, litter, assert_stops):
    table = create(warehouse.catalog)
    other = create(warehouse.catalog, "db.other", location=table.location())
    file = other.metadata_location if what == "metadata" else other.current_snapshot().manifest_list
    damage(local(file), "cut short")
    litter(table)
    assert_stops(call("remove_orphan_files"), "db.other")


def test_a_table_from_the_future_with_data_here_stops_it(warehouse, litter, assert_stops):
    table = create(warehouse.catalog)
    create(
        warehouse.catalog, "db.other", properties={"write.data.path": f"{table.location()}/data"}
    )
    warehouse.edit_metadata("db.other", lambda metadata: metadata.update({"format-version": 4}))
    litter(table)
    assert_stops(call("remove_orphan_files"), "db.other")


def test_an_unreadable_table_elsewhere_does_not(warehouse, remove_orphans, litter):
    table = create(warehouse.catalog)
    damage(local(create(warehouse.catalog, "db.other").metadata_location), "cut short")
    orphan = litter(table)
    assert remove_orphans() == {orphan}


def test_a_live_file_that_is_not_there_stops_orphan_removal(warehouse, litter, assert_stops):
    table = create(warehouse.catalog)
    file = file_of(table, 1)
    file.rename(file.with_name("renamed.parquet"))
    litter(table)
    assert_stops(call("remove_orphan_files"), file.name)


def test_gc_disabled(warehouse, litter, assert_stops):
    table = create(warehouse.catalog, properties={"gc.enabled": "false"})
    table.overwrite(rows(3))
    litter(table)
    assert_stops(call("expire_snapshots", EVERYTHING), "gc.enabled")
    assert_stops(call("remove_orphan_files"), "gc.enabled")
    assert_stops("VACUUM db.t RETAIN 0 HOURS", "gc.enabled")


# Expiry


def test_expiry_frees_an_overwritten_file(warehouse, icefold, expire):
    table = create(warehouse.catalog, appends=[1])
    replaced = file_of(table, 1)
    icefold.sql("INSERT OVERWRITE db.t VALUES (2); INSERT INTO db.t VALUES (3)")
    # The overwrite's manifest that only records the deletion goes too.
    assert expire(EVERYTHING) == (1, 2, 2)
    assert not replaced.exists()
    assert (len(snapshots(table)), ids(table)) == (1, [2, 3])
    assert expire(EVERYTHING) == (0, 0, 0)


def test_a_snapshot_named_by_id_goes_despite_retain_last(warehouse, expire, assert_stops):
    table = create(warehouse.catalog, appends=[1, 2, 3])
    first, *rest = snapshots(table)
    assert_stops(call("expire_snapshots", "retain_last => 0"), "retain")
    assert expire("retain_last => 3", f"snapshot_ids => array({first})") == (0, 0, 1)
    assert (snapshots(table), ids(table)) == (rest, [1, 2, 3])


def test_a_file_stays_whose_removal_was_rolled_back(warehouse, icefold, expire):
    table = create(warehouse.catalog)
    kept = snapshots(table)[-1]
    table.delete("id = 2")
    icefold.sql(call("rollback_to_snapshot", str(kept)))
    assert expire(EVERYTHING, "retain_last => 2") == (0, 1, 1)
    assert ids(table) == [1, 2]


def test_a_staged_append_goes_with_its_file_once_it_is_old(warehouse, expire):
    table = create(warehouse.catalog, appends=[1])
    stage(table, 2)
    assert expire() == (0, 0, 0)
    assert expire(EVERYTHING) == (1, 1, 1)
    assert ids(table) == [1]


def test_a_tag_keeps_a_file_that_an_expired_snapshot_removed(warehouse, icefold, expire):
    table = create(warehouse.catalog, appends=[1])
    [tagged] = snapshots(table)
    table.manage_snapshots().create_tag(tagged, "audited").commit()
    table.delete()
    table.append(rows(2))
    assert expire(EVERYTHING) == (0, 1, 1)
    assert ids(table, snapshot_id=tagged) == [1]
    icefold.sql("ALTER TABLE db.t DROP TAG audited")
    assert expire(EVERYTHING) == (1, 1, 1)


def test_a_flink_checkpoint_stays_within_reach_for_a_time(warehouse, icefold, expire):
    table = create(warehouse.catalog, appends=[1])
    for checkpoint in ("6", "7"):
        marks = {"job-id": "job", "operator-id": "sink", "max-committed-checkpoint-id": checkpoint}
        table.append(rows(2), {f"flink.{key}": value for key, value in marks.items()})
    icefold.sql("INSERT INTO db.t VALUES (3);" * 20)
    line = snapshots(table)

    assert "Flink" in icefold.notices(call("expire_snapshots", EVERYTHING))
    assert snapshots(table) == line[2:]

    def eight_days_pass(metadata):
        for entry in metadata["snapshots"] + metadata["snapshot-log"]:
            entry["timestamp-ms"] -= 8 * DAY_MS

    logged_edit(warehouse, eight_days_pass)
    assert expire() == (0, 0, 20)


def test_vacuum_does_both_and_reports_the_bytes(warehouse, deleted_by, litter):
    table = create(warehouse.catalog)
    table.overwrite(rows(3))
    litter(table)
    stray(home(table) / "data/uncommitted.parquet", days=2)
    sizes = {file: file.stat().st_size for file in files_under(home(table))}

    [default], deleted = deleted_by("VACUUM db.t DRY RUN")
    assert (default["expired_snapshots_count"], deleted) == (0, set())
    [planned], deleted = deleted_by("VACUUM db.t RETAIN 0 HOURS DRY RUN")
    assert (len(snapshots(table)), deleted) == (4, set())
    [done], deleted = deleted_by("VACUUM db.t RETAIN 0 HOURS")

    assert done == planned
    counted = ("expired_snapshots_count", "deleted_data_files_count", "deleted_orphan_files_count")
    assert [done[key] for key in counted] == [3, 2, 1]
    # Metadata does not record the size of a manifest list.
    freed = sum(sizes[file] for file in deleted if not file.name.startswith("snap-"))
    assert done["deleted_bytes_count"] == freed
    assert ids(table) == [3]
