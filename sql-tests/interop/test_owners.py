"""Clean-up leaves the files that are another's, and a table's files go where its properties say.

Each test has a warehouse of its own, since clean-up looks at a table's neighbours.
"""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import Icefold, Warehouse, age, files_under, local, pairs, stray

OPT_IN = "icefold.delete-imported-files"
IGNORED = "cleanup.ignore-unreadable-tables"
EVERYTHING = "older_than => TIMESTAMP '2200-01-01 00:00:00'"
#: Statements after which `db.t` needs none of the files that it had.
CLEAN_UPS = {
    "expiry": f"OPTIMIZE db.t FULL; CALL system.expire_snapshots('db.t', {EVERYTHING})",
    "vacuum": "OPTIMIZE db.t FULL; VACUUM db.t RETAIN 0 HOURS",
    "purge": "DROP TABLE db.t PURGE",
}


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path / "warehouse")


@pytest.fixture
def icefold(warehouse):
    return Icefold(warehouse.path)


@pytest.fixture(params=CLEAN_UPS)
def clean_up(request, icefold, warehouse, tmp_path):
    def run():
        """Return the notices. No file is spared for being new, and a table keeps its rows."""
        age(*files_under(tmp_path))
        before = ids(warehouse, "db.t")
        notices = icefold.notices(CLEAN_UPS[request.param])
        if request.param == "purge":
            assert not warehouse.catalog.table_exists("db.t")
        else:
            assert len(warehouse.table("db.t").snapshots()) == 1
            assert ids(warehouse, "db.t") == before
        return notices

    return run


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def ids(warehouse, name):
    return sorted(row["id"] for row in warehouse.rows(name))


def data_files(warehouse, name):
    return {local(file.file_path) for file in warehouse.data_files(name)}


def create(warehouse, name, *appends, **arguments):
    table = warehouse.catalog.create_table(name, rows().schema, **arguments)
    for id in appends:
        table.append(rows(id))
    return table


def plain_files(folder, *ids):
    """Write a Parquet file for each id, as a program does that knows no Iceberg."""
    folder.mkdir(parents=True, exist_ok=True)
    for id in ids:
        pq.write_table(rows(id), folder / f"{id}.parquet")
    return {folder / f"{id}.parquet" for id in ids}


def migrate(name, folder):
    return f"CALL system.migrate('{name}', '{folder}');"


def add_files(name, path):
    return f"CALL system.add_files('{name}', '{path}');"


def alter(properties, name="db.t"):
    return f"ALTER TABLE {name} SET TBLPROPERTIES ({pairs(properties)});"


# Imported files


def test_a_migrated_folder_stays(icefold, warehouse, clean_up, tmp_path):
    imported = plain_files(tmp_path / "hive", 1, 2)
    checksum = stray(tmp_path / "hive/.1.parquet.crc")
    icefold.sql(migrate("db.t", tmp_path / "hive") + "INSERT INTO db.t VALUES (3)")
    [own] = data_files(warehouse, "db.t") - imported

    notices = clean_up()

    assert files_under(tmp_path / "hive") == {*imported, checksum}
    assert not own.exists()
    assert all(part in notices for part in ("2 files stay", f"{tmp_path}/hive/1.parquet", OPT_IN))


def test_a_single_file_that_stays_is_named(icefold, clean_up, tmp_path):
    [imported] = plain_files(tmp_path / "hive", 1)
    icefold.sql(migrate("db.t", tmp_path / "hive") + "INSERT INTO db.t VALUES (3)")

    assert f"1 file stays, namely {imported.as_uri()}, since" in clean_up()
    assert imported.exists()


def test_a_table_may_ask_for_them_to_go(icefold, clean_up, tmp_path):
    plain_files(tmp_path / "hive", 1, 2)
    icefold.sql(migrate("db.t", tmp_path / "hive") + alter({OPT_IN: "true"}))
    never_imported = plain_files(tmp_path / "hive", 3)

    assert "stay" not in clean_up()
    assert files_under(tmp_path / "hive") == never_imported


@pytest.mark.parametrize("place", ["db/t2", "db/t/../beside", "db/t/link"])
def test_a_folder_that_only_looks_like_the_tables(place, warehouse, icefold, tmp_path):
    table = create(warehouse, "db.t", 1)
    (tmp_path / "hive").mkdir()
    (warehouse.path / "db/t/link").symlink_to(tmp_path / "hive")
    [file] = plain_files(warehouse.path / place, 2)
    table.add_files([str(file)])
    real = file.resolve()

    assert OPT_IN in icefold.notices("DROP TABLE db.t PURGE")
    assert real.exists()


@pytest.mark.parametrize(
    "folder", [None, "write.data.path", "write.folder-storage.path", "write.metadata.path"]
)
def test_a_file_imported_from_the_tables_own_folder_goes(folder, warehouse, icefold, tmp_path):
    place = tmp_path / "chosen" if folder else warehouse.path / "db/t/landed"
    create(warehouse, "db.t", properties={folder: place.as_uri()} if folder else {})
    [file] = plain_files(place, 1)

    assert icefold.notices(add_files("db.t", file) + "DROP TABLE db.t PURGE") == ""
    assert files_under(place) | files_under(warehouse.path / "db") == set()


def test_a_dry_run_counts_no_file_that_stays(icefold, tmp_path):
    imported = plain_files(tmp_path / "hive", 1, 2)
    icefold.sql(
        migrate("db.t", tmp_path / "hive") + "INSERT INTO db.t VALUES (3); OPTIMIZE db.t FULL"
    )

    assert "2 files stay" in icefold.notices("VACUUM db.t RETAIN 0 HOURS DRY RUN")
    [planned] = icefold.sql("VACUUM db.t RETAIN 0 HOURS DRY RUN")
    assert icefold.sql("VACUUM db.t RETAIN 0 HOURS") == [planned]
    assert planned["deleted_data_files_count"] == 1
    assert files_under(tmp_path / "hive") == imported


def test_the_property_must_be_true_or_false(icefold, warehouse, tmp_path):
    plain_files(tmp_path / "hive", 1)
    icefold.sql(migrate("db.t", tmp_path / "hive"))
    assert OPT_IN in icefold.error(alter({OPT_IN: "perhaps"}))

    warehouse.table("db.t").transaction().set_properties({OPT_IN: "perhaps"}).commit_transaction()
    before = files_under(tmp_path)
    assert OPT_IN in icefold.error("DROP TABLE db.t PURGE")
    assert (ids(warehouse, "db.t"), files_under(tmp_path)) == ([1], before)


# Files that two tables have


def test_a_file_that_a_second_table_imported_stays_even_so(icefold, warehouse, clean_up, tmp_path):
    shared, _ = sorted(plain_files(tmp_path / "hive", 1, 2))
    icefold.sql(migrate("db.t", tmp_path / "hive") + alter({OPT_IN: "true"}))
    warehouse.catalog.create_namespace("far")
    create(warehouse, "far.other").add_files([shared.as_uri()])

    assert "1 file stays, since table far.other has it" in clean_up()
    assert files_under(tmp_path / "hive") == {shared}
    assert ids(warehouse, "far.other") == [1]


def test_a_file_that_another_table_wrote_stays_even_so(icefold, warehouse, clean_up):
    create(warehouse, "db.other", 1, 2)
    create(warehouse, "db.t", properties={OPT_IN: "true"})
    icefold.sql(add_files("db.t", warehouse.location("db.other") / "data"))
    theirs = warehouse.stored("db.other")

    notices = clean_up()

    assert warehouse.stored("db.other") == theirs
    assert "db.other" in notices


@pytest.mark.parametrize("importer", ["add_files", "migrate", "PyIceberg"])
def test_an_own_file_that_another_table_imported_stays(importer, icefold, warehouse, clean_up):
    table = create(warehouse, "db.t", 1)
    [shared] = data_files(warehouse, "db.t")
    if importer == "migrate":
        icefold.sql(migrate("db.other", shared.parent))
    elif importer == "add_files":
        icefold.sql("CREATE TABLE db.other (id bigint);" + add_files("db.other", shared))
    else:
        create(warehouse, "db.other").add_files([shared.as_uri()])
    table.append(rows(2))
    [unshared] = data_files(warehouse, "db.t") - {shared}

    notices = clean_up()

    assert (shared.exists(), unshared.exists()) == (True, False)
    assert ids(warehouse, "db.other") == [1]
    assert "db.other" in notices


@pytest.mark.parametrize("evolved", [False, True])
def test_an_own_file_that_another_table_appended_stays(evolved, icefold, warehouse, clean_up):
    """An engine's API leaves no name mapping: the file's columns are found by their IDs."""
    own = warehouse.catalog.create_table("db.t", pa.schema([("id", pa.int32())]))
    for id in (1, 2):
        own.append(rows(id).cast(own.schema().as_arrow()))
    copy = warehouse.catalog.create_table("db.copy", pa.schema([("key", pa.int64())]))
    with copy.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for file in warehouse.data_files("db.t"):
            append.append_data_file(file)
    if evolved:
        icefold.sql("ALTER TABLE db.t ADD COLUMN a STRING; ALTER TABLE db.copy ADD COLUMN b DOUBLE")
    assert "schema.name-mapping.default" not in warehouse.table("db.copy").properties

    notices = clean_up()

    assert sorted(row["key"] for row in warehouse.rows("db.copy")) == [1, 2]
    assert "2 files stay, since table db.copy has them" in notices


@pytest.mark.parametrize(("type", "is_read"), [(pa.int32(), True), (pa.string(), False)])
def test_only_tables_that_could_read_the_files_are_read(type, is_read, icefold, warehouse):
    create(warehouse, "db.t", 1)
    [own] = data_files(warehouse, "db.t")
    other = rows(2).cast(pa.schema([("id", type)]))
    warehouse.catalog.create_table("db.other", other.schema).append(other)
    next((warehouse.location("db.other") / "metadata").glob("*-m0.avro")).unlink()

    if is_read:
        assert "db.other" in icefold.error(CLEAN_UPS["purge"])
    else:
        icefold.sql(CLEAN_UPS["purge"])
    assert own.exists() == is_read


def test_a_shared_file_goes_with_the_last_snapshot_that_has_it(icefold, warehouse, tmp_path):
    imported = plain_files(tmp_path / "hive", 1, 2)
    for name in ("db.t", "db.other"):
        icefold.sql(migrate(name, tmp_path / "hive") + alter({OPT_IN: "true"}, name))
    first = warehouse.head("db.other")

    icefold.sql("OPTIMIZE db.other FULL; DROP TABLE db.t PURGE")
    assert files_under(tmp_path / "hive") == imported
    assert len(warehouse.rows("db.other", snapshot_id=first)) == 2

    icefold.sql("VACUUM db.other RETAIN 0 HOURS")
    assert files_under(tmp_path / "hive") == set()
    assert ids(warehouse, "db.other") == [1, 2]


def test_an_importer_that_cannot_be_read_stops_the_purge(icefold, warehouse, tmp_path):
    create(warehouse, "db.t", 1)
    other = create(warehouse, "db.other")
    other.add_files([file.as_uri() for file in data_files(warehouse, "db.t")])
    manifest_list = local(other.current_snapshot().manifest_list)
    manifest_list.write_bytes(manifest_list.read_bytes()[:-20])
    before = files_under(tmp_path)

    assert "db.other" in icefold.error("DROP TABLE db.t PURGE")
    assert (ids(warehouse, "db.t"), files_under(tmp_path)) == ([1], before)


@pytest.mark.parametrize("what", ["metadata", "manifest list", "manifest"])
def test_an_importer_that_cannot_be_read_keeps_its_files(what, icefold, warehouse, tmp_path):
    create(warehouse, "db.t", 1)
    other, lent = create(warehouse, "db.other"), data_files(warehouse, "db.t")
    other.add_files([file.as_uri() for file in lent])
    icefold.sql("OPTIMIZE db.t FULL")
    snapshot = other.current_snapshot()
    locations = {
        "metadata": other.metadata_location,
        "manifest list": snapshot.manifest_list,
        "manifest": snapshot.manifests(other.io)[0].manifest_path,
    }
    file = local(locations[what])
    content = file.read_bytes()
    expiry = f"CALL system.expire_snapshots('db.t', {EVERYTHING})"
    for sql in (expiry, "CALL system.remove_orphan_files('db.t')"):
        age(*files_under(tmp_path))
        file.unlink()
        if what == "metadata":
            file.write_bytes(content[:-20])
        assert "db.other" in icefold.error(sql)
        file.write_bytes(content)
        # After this, the files that it lent are orphans of db.t.
        icefold.sql(expiry)
    assert ids(warehouse, "db.other") == [1]


@pytest.fixture
def importer(warehouse):
    """`db.other`, which has imported the one file of `db.t`."""
    create(warehouse, "db.t", 1)
    other = create(warehouse, "db.other")
    other.add_files([file.as_uri() for file in data_files(warehouse, "db.t")])
    return other


@pytest.mark.parametrize("left", [None, b"", b'{"location":'], ids=["gone", "empty", "cut short"])
def test_an_importer_that_has_lost_its_metadata_file(left, importer, clean_up, warehouse):
    file = local(importer.metadata_location)
    content = file.read_bytes()
    file.unlink()
    if left is not None:
        file.write_bytes(left)
    assert "db.other" in clean_up()
    file.write_bytes(content)
    assert ids(warehouse, "db.other") == [1]


def test_orphans_that_an_importer_without_metadata_has(importer, icefold, warehouse, tmp_path):
    icefold.sql(CLEAN_UPS["expiry"])
    orphan = stray(warehouse.location("db.t") / "data/old.parquet")
    age(*files_under(tmp_path))
    file = local(importer.metadata_location)
    aside = file.rename(tmp_path / "aside")
    assert "db.other" in icefold.notices("CALL system.remove_orphan_files('db.t')")
    aside.rename(file)
    assert ids(warehouse, "db.other") == [1]
    assert not orphan.exists()


@pytest.mark.parametrize("sql", CLEAN_UPS.values(), ids=list(CLEAN_UPS))
@pytest.mark.parametrize("how", ["folder moved", "manifest gone", "manifest cut after its header"])
def test_a_table_of_which_nothing_can_be_told(how, sql, importer, icefold, warehouse, tmp_path):
    lent = data_files(warehouse, "db.t")
    manifest = local(importer.current_snapshot().manifests(importer.io)[0].manifest_path)
    age(*files_under(tmp_path))
    local(importer.metadata_location).unlink()
    if how == "folder moved":
        manifest.parent.rename(tmp_path / "aside")
    elif how == "manifest gone":
        manifest.unlink()
    else:
        content = manifest.read_bytes()
        manifest.write_bytes(content[: content.index(content[-16:]) + 16])

    *rewrite, deletion = sql.split(";")
    for statement in rewrite:
        icefold.sql(statement)
    assert f"add db.other to the catalog's {IGNORED}" in icefold.error(deletion)
    assert all(file.exists() for file in lent)


@pytest.mark.parametrize("ignored", ["db.other", "db.*", "*", "db.another, db.other"])
def test_an_unreadable_table_that_the_user_vouches_for(ignored, icefold, warehouse):
    create(warehouse, "db.t", 1)
    other = create(warehouse, "db.other", 2)
    local(other.current_snapshot().manifest_list).write_bytes(b"Obj")
    orphan, command = stray(warehouse.location("db.t") / "data/old.parquet"), icefold.command

    icefold.command = [*command, "--conf", f"{IGNORED}=db.othe,d.*"]
    assert "db.other" in icefold.error("VACUUM db.t")
    assert orphan.exists()

    icefold.command = [*command, "--conf", f"{IGNORED}={ignored}"]
    assert "db.other cannot be read, and was passed over" in icefold.notices("VACUUM db.t")
    assert not orphan.exists()


@pytest.mark.parametrize("lost", ["snap-*.avro", "*-m0.avro"])
def test_a_table_that_once_wrote_here_and_lacks_a_manifest(lost, icefold, warehouse, tmp_path):
    here = {"write.data.path": f"{create(warehouse, 'db.t', 1).location()}/data"}
    other = create(warehouse, "db.other", 2, properties=here)
    other.transaction().remove_properties(*here).commit_transaction()
    (own,) = data_files(warehouse, "db.other")
    next((warehouse.location("db.other") / "metadata").glob(lost)).unlink()
    age(*files_under(tmp_path))

    assert "db.other" in icefold.error("CALL system.remove_orphan_files('db.t')")
    assert own.exists()


def test_a_known_importer_cannot_be_ignored(importer, icefold):
    file = local(importer.metadata_location)
    file.write_bytes(file.read_bytes()[:-20])
    icefold.command += ["--conf", f"{IGNORED}=*"]
    assert "db.other" in icefold.error(CLEAN_UPS["purge"])


def test_vacuum_keeps_the_history_of_a_table_that_has_lost_a_file(icefold, warehouse, tmp_path):
    create(warehouse, "db.t", 1, 2)
    icefold.sql("OPTIMIZE db.t FULL")
    (current,) = data_files(warehouse, "db.t")
    current.unlink()
    before = files_under(tmp_path)

    assert "no file was deleted" in icefold.error("VACUUM db.t RETAIN 0 HOURS")
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("sql", ["CALL system.remove_orphan_files('db.t')", "VACUUM db.t"])
def test_a_table_that_once_kept_its_data_here(sql, icefold, warehouse, tmp_path):
    table = create(warehouse, "db.t", 1)
    path = {"write.data.path": f"{table.location()}/data"}
    other = create(warehouse, "db.other", 7, 8, properties=path)
    other.transaction().remove_properties(*path).commit_transaction()
    # One of its files is then in an earlier snapshot only.
    other.delete("id = 8")
    before = files_under(tmp_path)
    age(*before)
    stray(warehouse.location("db.t") / "data/stray.parquet")

    notices = icefold.notices(sql)

    assert files_under(tmp_path) == before
    assert "2 files stay, since they belong to table db.other" in notices


def test_a_neighbours_relative_path_that_leads_here(icefold, warehouse, tmp_path):
    create(warehouse, "db.t", 1)
    create(warehouse, "db.other", properties={"write.data.path": "../t/data"})
    icefold.sql("INSERT INTO db.other VALUES (7)")
    [theirs] = data_files(warehouse, "db.other")
    assert theirs.resolve().parent == warehouse.location("db.t") / "data"
    before = files_under(tmp_path)
    age(*before)
    stray(theirs.parent / "stray.parquet")

    icefold.sql("VACUUM db.t")

    assert files_under(tmp_path) == before
    assert ids(warehouse, "db.other") == [7]


# Relative paths


@pytest.mark.parametrize(
    ("key", "value", "folder"),
    [
        ("write.data.path", "data2", "data2"),
        ("write.data.path", "./a/b/", "a/b"),
        ("write.data.path", ".", ""),
        ("write.folder-storage.path", "data2", "data2"),
    ],
)
def test_a_relative_data_path(key, value, folder, icefold, warehouse):
    create(warehouse, "db.t", properties={key: value})
    home, elsewhere = warehouse.location("db.t"), Icefold(warehouse.path)

    icefold.sql("INSERT INTO db.t VALUES (1)")
    elsewhere.sql("INSERT INTO db.t VALUES (2)")
    assert ids(warehouse, "db.t") == [1, 2]
    assert {file.parent for file in data_files(warehouse, "db.t")} == {home / folder}

    assert "stay" not in elsewhere.notices(CLEAN_UPS["vacuum"])
    assert ids(warehouse, "db.t") == [1, 2]
    assert set(home.rglob("*.parquet")) == data_files(warehouse, "db.t")
    assert files_under(icefold.home) | files_under(elsewhere.home) == set()


def test_a_relative_path_for_hashed_folders(icefold, warehouse):
    properties = {"write.object-storage.enabled": "true", "write.object-storage.path": "spread"}
    icefold.sql(f"CREATE TABLE db.t TBLPROPERTIES ({pairs(properties)}) AS SELECT 1 AS id")

    [file] = data_files(warehouse, "db.t")
    assert file.is_relative_to(warehouse.location("db.t") / "spread")
    assert ids(warehouse, "db.t") == [1]


def test_a_relative_metadata_path(icefold, warehouse):
    path = pairs({"write.metadata.path": "meta"})
    icefold.sql(f"CREATE TABLE db.t TBLPROPERTIES ({path}) AS SELECT 1 AS id")
    home, elsewhere = warehouse.location("db.t"), Icefold(warehouse.path)

    elsewhere.sql("INSERT INTO db.t VALUES (2);" + CLEAN_UPS["vacuum"])

    assert ids(warehouse, "db.t") == [1, 2]
    assert {file.parent for file in files_under(home)} == {home / "data", home / "meta"}
    assert files_under(icefold.home) | files_under(elsewhere.home) == set()
    assert icefold.notices("DROP TABLE db.t PURGE") == ""
    assert files_under(home) == set()


def test_clean_up_leaves_the_working_directory(icefold, warehouse):
    create(warehouse, "db.t", properties={"write.data.path": "data2"})
    icefold.sql("INSERT INTO db.t VALUES (1)")
    mine = stray(icefold.home / "data2/mine.parquet")
    orphan = stray(warehouse.location("db.t") / "data2/stray.parquet")

    orphans_in = f"CALL system.remove_orphan_files('db.t', location => '{mine.parent}')"
    assert "outside" in icefold.error(orphans_in)
    icefold.sql("VACUUM db.t")

    assert (mine.exists(), orphan.exists()) == (True, False)


@pytest.mark.parametrize("key", ["write.data.path", "write.metadata.path"])
def test_a_url_that_lacks_a_slash_is_no_relative_path(key, icefold, warehouse, tmp_path):
    path = pairs({key: "s3:/bucket/t"})
    before = files_under(tmp_path)

    message = icefold.error(f"CREATE TABLE db.t TBLPROPERTIES ({path}) AS SELECT 1 AS id")

    assert key in message
    assert "two slashes" in message
    assert not warehouse.catalog.table_exists("db.t")
    assert files_under(tmp_path) == before
