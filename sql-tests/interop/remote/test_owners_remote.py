"""Whose the files on an object store are, where new ones go, and who may delete them."""

import io
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

from harness import files_under, pairs
from remote import faults, gateway
from remote.azurite import CONTAINER
from remote.clients import Lake
from remote.faults import Fault
from remote.minio import BUCKET
from remote.proxy import Response

DATA = pa.table({"id": pa.array([1, 2], pa.int64())})
OPT_IN = "icefold.delete-imported-files"
DELETE_ENABLED = "s3.delete-enabled"
NO_DELETES = {DELETE_ENABLED: "false"}
EXPIRE = "CALL system.expire_snapshots('{0}', older_than => TIMESTAMP '2200-01-01 00:00:00')"
FILL = "INSERT INTO {0} VALUES (1); INSERT INTO {0} VALUES (2);"

drop_table = faults.matching("DELETE", r"/tables/[^/]+$")
delete_one = faults.matching("DELETE")
azure_batch = faults.matching("POST", parameter="comp")


def deletion(request):
    return delete_one(request) or faults.bulk_delete(request)


def new_folder(bucket=BUCKET):
    return f"s3://{bucket}/{uuid.uuid4().hex}"


def write_plain(minio, folder):
    """Write a Parquet file for each row of `DATA`, as a program does that knows no Iceberg."""
    for row in range(len(DATA)):
        pq.write_table(DATA.slice(row, 1), content := io.BytesIO())
        minio.write(f"{folder}/{row}.parquet", content.getvalue(), days_old=10)
    return minio.stored(folder)


def data_files(lake, name):
    return {file.file_path for file in lake.data_files(name)}


@pytest.fixture
def own_conf(tmp_path):
    return {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": new_folder()}


@pytest.fixture
def own(own_conf, minio):
    """A SQL catalog for one test, with its files in MinIO."""
    with SqlCatalog("default", **own_conf, **minio.properties()) as catalog:
        yield Lake(catalog, minio)


@pytest.fixture
def on_own(own, own_conf, minio, store, connect):
    """Makes an `icefold` command for that catalog, which reaches MinIO through the proxy."""
    return lambda more={}: connect(own_conf | minio.properties(store.url) | more)


@pytest.fixture
def on_rest(rest, proxied, connect):
    """The same for the REST catalog, where later tests must not meet this one's tables."""
    before = set(rest.catalog.list_tables("db"))
    yield lambda more={}: connect(proxied | more)
    for name in set(rest.catalog.list_tables("db")) - before:
        rest.catalog.drop_table(name)


@pytest.fixture(params=["own", "rest"])
def either(request):
    """A catalog as PyIceberg sees it, and the `icefold` command for it."""
    return request.getfixturevalue(request.param), request.getfixturevalue(f"on_{request.param}")()


# Imported files


def import_all(lake, name, location):
    """Make a table at `location` that imports the files of the table `name`."""
    other = lake.catalog.create_table(other_name := lake.new_name(), DATA.schema, location=location)
    other.add_files(sorted(data_files(lake, name)))
    return other_name


@pytest.mark.parametrize("code", ["AccessDenied", "ExpiredToken"])
def test_an_importer_in_a_store_that_refuses_us(code, own, on_own, store):
    name, folder = own.create(DATA, files=2), new_folder()
    other, icefold = import_all(own, name, folder), on_own()
    refusal = faults.answer(faults.s3_error(403 if code == "AccessDenied" else 400, code))
    store.layers.append(Fault(lambda request: folder.split("/")[-1] in request.target, refusal))

    message = icefold.error(f"DROP TABLE {name} PURGE")

    assert other in message
    assert code in message
    own.assert_holds(other, DATA)


@pytest.mark.parametrize("status", [400, 403])
def test_an_importer_that_the_catalog_lists_but_does_not_load(status, rest, on_rest, front):
    name = rest.create(DATA, files=2)
    other, icefold = import_all(rest, name, new_folder()), on_rest()
    load = faults.matching("GET", f"/tables/{other.removeprefix('db.')}$")
    front.layers.append(Fault(load, faults.answer(faults.rest_error(status))))

    assert other in icefold.error(f"DROP TABLE {name} PURGE")
    rest.assert_holds(other, DATA)

    on_rest({"cleanup.ignore-unreadable-tables": other}).sql(f"DROP TABLE {name} PURGE")
    assert not rest.catalog.table_exists(name)


def test_imported_objects_stay(own, on_own, minio):
    name, hive, icefold = own.new_name(), new_folder(), on_own()
    imported = write_plain(minio, hive)
    icefold.sql(f"CALL system.migrate('{name}', '{hive}'); OPTIMIZE {name} FULL")
    home = own.table(name).location()

    assert OPT_IN in icefold.notices(f"VACUUM {name} RETAIN 0 HOURS")
    assert own.operations(name) == ["replace"]
    own.assert_rewritten(name, DATA)
    assert minio.stored(hive) == imported

    icefold.sql(f"CALL system.add_files('{name}', '{hive}', check_duplicate_files => false)")
    assert OPT_IN in icefold.notices(f"DROP TABLE {name} PURGE")
    assert (minio.stored(hive), minio.stored(home)) == (imported, set())


def test_shared_objects_go_with_the_last_table(either, minio):
    lake, icefold = either
    first, second, hive = lake.new_name(), lake.new_name(), new_folder()
    imported = write_plain(minio, hive)
    for name, folder in [(first, hive), (second, hive.replace("s3:", "s3a:"))]:
        icefold.sql(f"CALL system.migrate('{name}', '{folder}', map('{OPT_IN}', 'true'))")

    assert second in icefold.notices(f"DROP TABLE {first} PURGE")
    assert minio.stored(hive) == imported
    lake.assert_holds(second, DATA)

    icefold.sql(f"DROP TABLE {second} PURGE")
    assert minio.stored(hive) == set()


def test_the_tables_path_in_another_bucket_is_not_its_own(own, on_own, minio):
    minio.s3.create_bucket(Bucket="neighbour")
    name = own.create(DATA, files=0)
    twin = own.table(name).location().replace(f"//{BUCKET}/", "//neighbour/") + "/data"
    imported = write_plain(minio, twin)

    sql = f"CALL system.add_files('{name}', '{twin}'); DROP TABLE {name} PURGE"
    assert OPT_IN in on_own().notices(sql)
    assert minio.stored(twin) == imported


# Where files go


@pytest.mark.parametrize(
    ("either", "path", "folder"),
    [("rest", "data2", "/data2"), ("own", "./a/b/", "/a/b"), ("own", ".", "")],
    indirect=["either"],
)
def test_a_relative_data_path(path, folder, either):
    lake, icefold = either
    name = lake.create(DATA, files=0, properties={"write.data.path": path})

    notices = icefold.notices(f"{FILL} OPTIMIZE {{0}} FULL; {EXPIRE}".format(name))

    [file] = data_files(lake, name)
    assert file.rpartition("/")[0] == lake.table(name).location() + folder
    lake.assert_rewritten(name, DATA)
    assert "stay" not in notices
    assert files_under(icefold.home) == set()


def test_a_relative_metadata_path(either):
    lake, icefold = either
    name, path = lake.new_name(), pairs({"write.metadata.path": "meta"})
    if isinstance(lake.catalog, RestCatalog):
        # The server writes the metadata file, and cannot make sense of the path.
        message = icefold.error(f"CREATE TABLE {name} (id bigint) TBLPROPERTIES ({path})")
        assert "write.metadata.path is relative" in message
        assert not lake.catalog.table_exists(name)
        return

    icefold.sql(f"CREATE TABLE {name} (id bigint) TBLPROPERTIES ({path});" + FILL.format(name))

    home = lake.table(name).location()
    lake.assert_holds(name, DATA)
    assert {file.rpartition("/")[0] for file in lake.objects(name)} == {
        f"{home}/data",
        f"{home}/meta",
    }
    assert lake.objects(name) == lake.reachable(name)
    assert files_under(icefold.home) == set()


@pytest.mark.parametrize("key", ["write.data.path", "write.metadata.path"])
def test_a_bare_local_folder_is_refused(key, own, on_own, tmp_path):
    name, new, icefold = own.create(DATA, files=2), own.new_name(), on_own()
    folder = tmp_path / "local"
    path = {key: str(folder)}
    own.table(name).transaction().set_properties(path).commit_transaction()
    before = own.metadata_location(name), own.objects(name), files_under(folder)

    for sql in (
        f"INSERT INTO {name} VALUES (3)",
        f"OPTIMIZE {name} FULL",
        f"CREATE TABLE {new} TBLPROPERTIES ({pairs(path)}) AS SELECT 1 AS id",
    ):
        message = icefold.error(sql)
        assert key in message
        assert "file://" in message

    assert (own.metadata_location(name), own.objects(name), files_under(folder)) == before
    assert not own.catalog.table_exists(new)


@pytest.mark.parametrize("key", ["write.data.path", "write.metadata.path"])
def test_a_bare_local_folder_can_be_taken_back(key, own, on_own, tmp_path):
    name, folder = own.create(DATA, files=0), tmp_path / "local"
    own.table(name).transaction().set_properties({key: str(folder)}).commit_transaction()
    before = files_under(folder)

    on_own().sql(f"ALTER TABLE {name} UNSET TBLPROPERTIES ('{key}');" + FILL.format(name))

    own.assert_holds(name, DATA)
    assert {own.metadata_location(name), *data_files(own, name)} <= own.objects(name)
    assert files_under(folder) == before


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE db.new (id bigint) TBLPROPERTIES ({path})",
        "ALTER TABLE {name} SET TBLPROPERTIES ({path}); ALTER TABLE {name} ADD COLUMN n int",
    ],
    ids=["create", "alter"],
)
def test_no_metadata_file_goes_to_a_bare_local_folder(sql, own, on_own, tmp_path):
    name, folder = own.create(DATA, files=0), tmp_path / "local"
    path = pairs({"write.metadata.path": folder})

    assert "write.metadata.path" in on_own().error(sql.format(name=name, path=path))

    assert files_under(folder) == set()


def test_a_local_folder_given_as_a_url(own, on_own, tmp_path):
    folder = tmp_path / "local"
    name = own.create(DATA, files=0, properties={"write.data.path": folder.as_uri()})

    on_own().sql(f"{FILL} OPTIMIZE {{0}} FULL; {EXPIRE}".format(name))

    assert data_files(own, name) == {file.as_uri() for file in files_under(folder)}
    own.assert_holds(name, DATA)


def test_local_files_are_imported_only_by_url(either):
    lake, icefold = either
    name, new, folder = lake.create(DATA, files=0), lake.new_name(), icefold.home / "hive"
    folder.mkdir()
    pq.write_table(DATA, folder / "a.parquet")

    for path in (folder, "hive"):
        assert "file://" in icefold.error(f"CALL system.add_files('{name}', '{path}')")
        assert "file://" in icefold.error(f"CALL system.migrate('{new}', '{path}')")
    assert lake.operations(name) == []
    assert not lake.catalog.table_exists(new)

    for call in (f"add_files('{name}', '{{}}')", f"migrate('{new}', '{{}}')"):
        icefold.sql(f"CALL system.{call.format(folder.as_uri())}")
    lake.assert_holds(name, DATA)
    lake.assert_holds(new, DATA)


@pytest.mark.parametrize("location", ["bucket/t", "{}/t"], ids=["relative", "absolute"])
def test_a_bare_local_location_is_refused(location, either):
    lake, icefold = either
    name, location = lake.new_name(), location.format(icefold.home)

    message = icefold.error(f"CREATE TABLE {name} LOCATION '{location}' AS SELECT 1 AS id")

    assert location in message
    assert "URL" in message
    assert not lake.catalog.table_exists(name)
    assert files_under(icefold.home) == set()


def test_a_local_location_given_as_a_url(own, on_own, tmp_path):
    location = (tmp_path / "t").as_uri()
    on_own().sql(f"CREATE TABLE db.t (id bigint) LOCATION '{location}';" + FILL.format("db.t"))
    assert own.table("db.t").location() == location
    own.assert_holds("db.t", DATA)


# A catalog that deletes softly


def with_each_table(fields):
    """Add what `fields` makes of a table's location to every answer that has the table."""

    def layer(request, forward):
        response = forward(request)
        if not (faults.load_table(request) and response.status == 200):
            return response
        result = response.json()
        return Response.of_json(200, result | fields(result["metadata"]["location"]))

    return layer


@pytest.fixture(params=["properties", "server's defaults", "table's config", "table's credentials"])
def soft(request, front, on_rest, minio):
    """The command for a REST catalog whose clients may not delete, as each source can say."""

    def credentials(location):
        config = minio.properties() | NO_DELETES
        del config["s3.endpoint"]
        return {"storage-credentials": [{"prefix": location, "config": config}]}

    layers = {
        "server's defaults": gateway.configure(defaults=NO_DELETES),
        "table's config": with_each_table(lambda _: {"config": NO_DELETES}),
        "table's credentials": with_each_table(credentials),
    }
    if request.param == "properties":
        return on_rest(NO_DELETES)
    front.layers.append(layers[request.param])
    return on_rest()


def assert_expires_and_deletes_nothing(lake, icefold, store):
    name = lake.create(DATA, files=2)
    orphan = f"{lake.table(name).location()}/data/stray.parquet"
    lake.minio.write(orphan, b"stray", days_old=10)
    before = lake.objects(name)

    [result] = icefold.sql(f"OPTIMIZE {name} FULL; {EXPIRE.format(name)}")
    assert set(result.values()) == {0}
    assert lake.operations(name) == ["replace"]

    assert DELETE_ENABLED in icefold.error_line(f"CALL system.remove_orphan_files('{name}')")
    listed = icefold.sql(f"CALL system.remove_orphan_files('{name}', dry_run => true)")
    assert listed == [{"orphan_file_location": orphan}]

    notices = icefold.notices(f"OPTIMIZE {name} FULL; VACUUM {name} RETAIN 0 HOURS")
    assert f"files stay, since the catalog or table sets {DELETE_ENABLED}" in notices
    assert "orphans were not looked for" in notices
    assert lake.operations(name) == ["replace"]

    lake.assert_holds(name, DATA)
    assert lake.objects(name) > before
    assert store.log
    assert store.requests(deletion) == []


@pytest.mark.parametrize("soft", ["table's config"], indirect=True)
def test_soft_expiry_on_rest(soft, rest, store):
    assert_expires_and_deletes_nothing(rest, soft, store)


def test_soft_expiry_on_a_sql_catalog(own, on_own, store):
    assert_expires_and_deletes_nothing(own, on_own(NO_DELETES), store)


def test_the_catalog_is_asked_to_purge(soft, rest, front, store):
    name = rest.create(DATA)

    assert DELETE_ENABLED in soft.notices(f"DROP TABLE {name} PURGE")

    assert [request.query for request in front.requests(drop_table)] == [{"purgeRequested": "true"}]
    assert not rest.catalog.table_exists(name)
    assert store.requests(deletion) == []


@pytest.mark.parametrize(("conf", "purge"), [(NO_DELETES, ""), ({}, "PURGE")])
def test_otherwise_it_is_not(conf, purge, on_rest, rest, front, minio):
    name = rest.create(DATA)
    home, files = rest.table(name).location(), rest.objects(name)

    on_rest(conf).sql(f"DROP TABLE {name} {purge}")

    [request] = front.requests(drop_table)
    assert request.query == {"purgeRequested": "false"}
    assert minio.stored(home) == (set() if purge else files)


def test_the_catalog_is_not_asked_to_purge_imported_files(on_rest, rest, front, minio):
    name, hive, icefold = rest.new_name(), new_folder(), on_rest(NO_DELETES)
    write_plain(minio, hive)
    icefold.sql(f"CALL system.migrate('{name}', '{hive}')")

    assert "without PURGE" in icefold.error_line(f"DROP TABLE {name} PURGE")

    assert front.requests(drop_table) == []
    rest.assert_holds(name, DATA)


def test_a_catalog_that_refuses_to_purge(on_rest, rest, front, store):
    name, refusal = rest.create(DATA), faults.rest_error(403, "ForbiddenException", "No purging")
    front.layers.append(Fault(drop_table, faults.answer(refusal)))

    assert "No purging" in on_rest(NO_DELETES).error_line(f"DROP TABLE {name} PURGE")

    assert store.requests(deletion) == []
    rest.assert_holds(name, DATA)


def test_a_sql_catalog_cannot_purge_for_us(own, on_own):
    name = own.create(DATA)
    before = own.objects(name)

    message = on_own(NO_DELETES).error_line(f"DROP TABLE {name} PURGE")

    assert DELETE_ENABLED in message
    assert "without PURGE" in message
    assert own.objects(name) == before
    own.assert_holds(name, DATA)


def test_no_commit_deletes_an_old_metadata_file_either(own, on_own, store):
    properties = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": 1,
    }
    name = own.create(DATA, files=0, properties=properties)
    first = own.metadata_location(name)

    on_own(NO_DELETES).sql(FILL.format(name))

    assert first in own.objects(name) - own.reachable(name)
    assert store.requests(deletion) == []


# Older servers, and narrower tokens


def test_each_update_removes_one_snapshot(on_rest, rest, front):
    name = rest.create(DATA, files=2)
    expired = sorted([snapshot.snapshot_id] for snapshot in rest.table(name).snapshots())

    on_rest().sql(f"OPTIMIZE {name} FULL; {EXPIRE.format(name)}")

    _, expiry = front.requests(faults.commit)
    updates = [each for each in expiry.json()["updates"] if each["action"] == "remove-snapshots"]
    assert sorted(update["snapshot-ids"] for update in updates) == expired
    assert rest.operations(name) == ["replace"]
    rest.assert_rewritten(name, DATA)


@pytest.fixture
def blobs(azurite, proxy):
    """A proxy in front of Azurite that refuses batches, as Azure does a token for one folder."""
    blobs = proxy(int(azurite.authority.rpartition(":")[2]))
    refusal = faults.s3_error(403, "AuthorizationPermissionMismatch")
    blobs.layers.append(Fault(azure_batch, faults.answer(refusal)))
    return blobs


@pytest.fixture
def on_azure(azurite, blobs, own_conf, connect):
    """The command, and a way to list the files of `t`, whose names need escaping in a URL."""
    folder, authority = uuid.uuid4().hex, blobs.url.removeprefix("http://")
    conf = own_conf | azurite.properties() | {"warehouse": f"abfs://{CONTAINER}/{folder}"}
    conf |= dict.fromkeys(("adls.blob-storage-authority", "adls.dfs-storage-authority"), authority)
    icefold = connect(conf)
    insert = "INSERT INTO t VALUES (1, 'a b'), (2, '50%/é?#');"
    icefold.sql(
        f"CREATE TABLE t (id int, p string) PARTITIONED BY (p); {insert * 2} OPTIMIZE t FULL"
    )
    return icefold, lambda: azurite.stored(folder)


def test_azure_files_go_one_by_one(on_azure, blobs):
    icefold, stored = on_azure
    before = stored()

    [result] = icefold.sql(EXPIRE.format("t"))

    assert result["deleted_data_files_count"] == 4
    assert len(before - stored()) == sum(result.values())
    assert blobs.statuses(delete_one) == [202] * sum(result.values())
    assert icefold.sql("SELECT sum(id) n FROM t") == [{"n": 6}]

    icefold.sql("DROP TABLE t PURGE")
    assert stored() == set()
    assert blobs.requests(azure_batch) == []


@pytest.mark.parametrize(
    "fault",
    [faults.answer(faults.s3_error(503, "ServerBusy")), faults.applied(faults.reset)],
    ids=["busy", "answer lost"],
)
def test_an_azure_deletion_is_tried_again(fault, on_azure, blobs):
    icefold, stored = on_azure
    files = stored()
    blobs.layers.append(once := Fault(delete_one, fault, times=1, each=True))

    icefold.sql("DROP TABLE t PURGE")

    assert (once.hits, stored()) == (len(files), set())


def test_a_refused_azure_deletion_is_reported_and_stops_no_other(on_azure, blobs):
    icefold, stored = on_azure
    refusal = faults.answer(faults.s3_error(403, "AuthorizationPermissionMismatch"))
    blobs.layers.append(Fault(delete_one, refusal, times=1))

    message = icefold.error_line("DROP TABLE t PURGE")

    assert "some of its files remain" in message
    assert "403" in message
    assert len(stored()) == 1
