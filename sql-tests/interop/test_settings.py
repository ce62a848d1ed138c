"""The settings of a session, a local catalog or a table are obeyed, or refused before any write."""

import re
import subprocess

import pytest

from harness import TIMEOUT_SECONDS, Icefold, Warehouse, age, files_under, local, stray
from samples import points
from serve.server import Server

DATA = points(10)
SECRET = "hush7x"
DYNAMIC = "spark.sql.sources.partitionOverwriteMode=dynamic"
OVERWRITE = """
    CREATE TABLE t PARTITIONED BY (part) AS SELECT * FROM (VALUES (0, 0), (1, 1)) v (id, part);
    INSERT OVERWRITE t VALUES (7, 1);
    SELECT id FROM t ORDER BY id"""
FIRST_KEPT = [{"id": 0}, {"id": 7}]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "warehouse"


def configured(folder, *settings):
    icefold = Icefold(folder)
    icefold.command += [part for setting in settings for part in ("--conf", setting)]
    return icefold


def by_uri(folder, uri, *settings):
    icefold = configured(folder, f"uri={uri}", f"warehouse={folder}", *settings)
    del icefold.command[1:3]
    return icefold


def serve_once(icefold, *flags):
    return subprocess.run(
        [*icefold.command, "serve", *flags],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=icefold.home,
        env=icefold.environment,
        timeout=TIMEOUT_SECONDS,
    )


def test_conf_acts_as_set(folder):
    icefold = configured(folder, DYNAMIC, "spark.sql.session.timeZone=Asia/Tokyo")

    assert icefold.sql(OVERWRITE) == FIRST_KEPT
    icefold.sql("CREATE TABLE ts (at timestamp); INSERT INTO ts VALUES ('2024-01-01 09:00:00')")

    assert Icefold(folder).sql("SELECT hour(at) h FROM ts") == [{"h": 0}]


def test_set_goes_before_conf(folder):
    static = DYNAMIC.replace("dynamic", "static")
    assert configured(folder, DYNAMIC).sql(f"SET {static}; {OVERWRITE}") == [{"id": 7}]


def test_conf_holds_for_every_session_of_a_server(folder):
    with Server(folder, "--conf", DYNAMIC) as server:
        for _ in range(2):
            assert server.sql(f"DROP TABLE IF EXISTS t; {OVERWRITE}") == FIRST_KEPT


def test_tuning_for_spark_is_passed_over_with_a_notice(folder):
    icefold = configured(folder, "spark.sql.shuffle.partitions=200")
    said = subprocess.run(
        [*icefold.command, "-c", "SELECT 1"],
        capture_output=True,
        text=True,
        env=icefold.environment,
        check=True,
    )
    assert "spark.sql.shuffle.partitions" in said.stderr
    assert "ignored" in said.stderr


@pytest.mark.parametrize(
    "key",
    [
        "spark.wap.name",
        "spark.sql.iceberg.snapshot-property.run",
        "spark.sql.catalog.prod.token",
        "spark.sql.defaultCatalog",
        "spark.hadoop.fs.s3a.secret.key",
        "spark.datasource.iceberg.branch",
    ],
)
def test_refused_settings_of_spark(key, folder):
    message = configured(folder, f"{key}={SECRET}").error(OVERWRITE)
    assert key in message
    assert SECRET not in message
    assert not folder.exists()


def test_a_slip_in_the_overwrite_mode_replaces_nothing(folder):
    message = configured(folder, DYNAMIC.replace("dynamic", "dinamic")).error(OVERWRITE)
    assert "partitionOverwriteMode" in message
    assert not folder.exists()


def test_a_server_does_not_start_with_a_refused_setting(folder):
    with (
        pytest.raises(AssertionError, match=r"did not start(.|\n)*spark\.sql\.defaultCatalog"),
        Server(folder, "--conf", "spark.sql.defaultCatalog=prod"),
    ):
        pass


@pytest.mark.parametrize("flag", ["--once", "--dry-run"])
def test_one_round_needs_a_warehouse(flag, folder):
    icefold = Icefold(folder)

    result = serve_once(icefold, flag)

    assert result.returncode == 1
    assert str(folder) in result.stderr
    assert not folder.exists()
    assert list(icefold.home.iterdir()) == []


def test_a_slip_in_a_catalogs_property(folder):
    message = configured(folder, "unique-table-locaton=true").error(OVERWRITE)
    assert "did you mean unique-table-location?" in message
    assert not folder.exists()


def test_unique_locations(folder):
    warehouse, icefold = Warehouse(folder), configured(folder, "unique-table-location=true")
    locations = []
    for create in ("CREATE TABLE db.t (id INT)", "CREATE TABLE db.t AS SELECT 1 AS id"):
        icefold.sql(f"DROP TABLE IF EXISTS db.t; {create}")
        locations.append(warehouse.location("db.t"))

    assert locations[0] != locations[1]
    assert {location.parent for location in locations} == {folder / "db"}
    assert all(re.fullmatch("t-[0-9a-f]{32}", location.name) for location in locations)
    assert warehouse.rows("db.t") == [{"id": 1}]


def test_an_override_says_where_data_goes(folder, tmp_path):
    warehouse, ours, theirs = Warehouse(folder), tmp_path / "ours", tmp_path / "theirs"

    configured(folder, f"table-override.write.data.path={ours}").sql(
        f"CREATE TABLE db.t TBLPROPERTIES ('write.data.path' = '{theirs}') AS SELECT 1 AS id"
    )

    assert {local(file.file_path) for file in warehouse.data_files("db.t")} == files_under(ours)
    assert not theirs.exists()


@pytest.mark.parametrize("layer", ["table-default", "table-override"])
def test_a_slip_among_the_properties_for_new_tables(layer, folder):
    message = configured(folder, f"{layer}.icefold.auto-optimise=true").error(OVERWRITE)
    assert "did you mean icefold.auto-optimize?" in message


@pytest.mark.parametrize("key", ["init_catalog_tables", "jdbc.init-catalog-tables"])
def test_a_catalog_is_not_made_against_the_users_will(key, folder):
    careful = by_uri(folder, f"sqlite:///{folder}/catalog.db", f"{key}=false")

    for statement in ("SHOW TABLES", OVERWRITE):
        assert "catalog.db" in careful.error(statement)
    assert not folder.exists()

    Warehouse(folder)
    assert careful.sql(OVERWRITE) == [{"id": 7}]


@pytest.mark.parametrize(
    "uri",
    [
        "sqlite:///{}?mode=ro",
        "sqlite:///file:{}?mode=ro&uri=true",
        "jdbc:sqlite:file:{}?mode=ro",
        "jdbc:sqlite:{}?open_mode=1",
    ],
)
def test_a_read_only_catalog(uri, folder):
    name = Warehouse(folder).create(DATA, files=2)
    reader = by_uri(folder, uri.format(folder / "catalog.db"))
    before = {file: file.read_bytes() for file in files_under(folder)}

    assert reader.sql(f"SELECT count(id) n FROM {name}") == [{"n": len(DATA)}]
    for statement in (
        f"OPTIMIZE {name} SORT BY id",
        f"DROP TABLE {name} PURGE",
        "CREATE TABLE db.new AS SELECT 1 AS id",
    ):
        assert re.search("read.?only", reader.error(statement))
    assert {file: file.read_bytes() for file in files_under(folder)} == before


def test_an_encrypted_catalog_is_refused(folder):
    message = by_uri(folder, f"jdbc:sqlite:{folder}/catalog.db?key={SECRET}").error(OVERWRITE)
    assert "parameter key" in message
    assert SECRET not in message
    assert not folder.exists()


@pytest.mark.parametrize(
    ("key", "value", "statements"),
    [
        ("write.location-provider.impl", "com.example.Hashed", "INSERT OPTIMIZE DELETE"),
        ("write.py-location-provider.impl", "example.Hashed", "INSERT OPTIMIZE DELETE"),
        ("parquet.encryption.footer.key", SECRET, "INSERT OPTIMIZE DELETE"),
        ("write.delete.format.default", "avro", "DELETE"),
    ],
)
def test_a_property_that_new_files_would_not_obey(key, value, statements, icefold, warehouse):
    name = warehouse.create(DATA, files=2, properties={"write.delete.mode": "merge-on-read"})
    warehouse.edit_metadata(name, lambda metadata: metadata["properties"].update({key: value}))
    before = warehouse.stored(name)
    writes = {
        "INSERT": f"INSERT INTO {name} SELECT * FROM {name}",
        "OPTIMIZE": f"OPTIMIZE {name} SORT BY id",
        "DELETE": f"DELETE FROM {name} WHERE id = 4",
    }

    for statement in statements.split():
        message = icefold.error(writes[statement])
        assert key in message
        assert SECRET not in message

    assert warehouse.stored(name) == before
    count = f"SELECT count(id) n FROM {name}"
    assert icefold.sql(f"VACUUM {name} RETAIN 0 HOURS; {count}") == [{"n": len(DATA)}]
    unset = f"ALTER TABLE {name} UNSET TBLPROPERTIES ('{key}')"
    assert icefold.sql(f"{unset}; {writes['DELETE']}; {count}") == [{"n": len(DATA) - 1}]


def test_athenas_age_holds_for_snapshots_and_orphans(icefold, warehouse):
    month = {"vacuum_max_snapshot_age_seconds": 30 * 86400}
    name = warehouse.create(DATA, files=3, properties=month)

    def backdate(metadata):
        days = dict(
            zip((s["snapshot-id"] for s in metadata["snapshots"]), (40, 20, 0), strict=True)
        )
        for entry in metadata["snapshots"] + metadata["snapshot-log"]:
            entry["timestamp-ms"] -= days[entry["snapshot-id"]] * 86_400_000

    warehouse.edit_metadata(name, backdate)
    old, young = (stray(warehouse.location(name) / f"data/{n}.parquet", n) for n in (40, 20))

    icefold.sql(f"VACUUM {name}")

    assert len(warehouse.metadata(name)["snapshots"]) == 2
    assert (old.exists(), young.exists()) == (False, True)


def test_athenas_count_of_metadata_files(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"""CREATE TABLE {name} (id INT) TBLPROPERTIES ('vacuum_max_metadata_files_to_keep' = '10',
              'write.metadata.previous-versions-max' = '1',
              'write.metadata.delete-after-commit.enabled' = 'true');"""
        + f"INSERT INTO {name} VALUES (1);" * 3
    )
    versions = {file for file in warehouse.stored(name) if file.suffix == ".json"}
    assert len(versions) == 4

    age(*warehouse.stored(name))
    icefold.sql(f"VACUUM {name}")

    assert versions <= warehouse.stored(name)


def test_another_engines_slip_can_be_unset(icefold, warehouse):
    name = warehouse.create(DATA, properties={"icefold.auto-optimise": "true"})

    icefold.sql(
        f"INSERT INTO {name} SELECT * FROM {name};"
        f"ALTER TABLE {name} SET TBLPROPERTIES ('team' = 'a');"
        f"ALTER TABLE {name} UNSET TBLPROPERTIES ('icefold.auto-optimise')"
    )

    assert warehouse.table(name).properties == {"team": "a"}
