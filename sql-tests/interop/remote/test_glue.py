"""Glue's own API, on moto, with PyIceberg as the witness."""

import re
from decimal import Decimal

import pytest
from pyiceberg.catalog.glue import GlueCatalog

from harness import files_under, stray
from remote import faults
from remote.clients import LocalLake, variables
from remote.faults import IMPATIENT, Fault, answer, applied
from remote.glue import ACCESS_KEY, REGION, action, glue_error, start_glue
from remote.process import SECRET
from rows import assert_same_rows
from samples import points

DATA = points(1_000)
ZORDER = "ZORDER BY a, b"
get_table, update_table = action("GetTable"), action("UpdateTable")


@pytest.fixture(scope="module")
def glue(tmp_path_factory):
    with start_glue(tmp_path_factory.mktemp("glue")) as server:
        yield server


@pytest.fixture(scope="module")
def lake(glue):
    return LocalLake(GlueCatalog("default", glue.client, warehouse=glue.warehouse.as_uri()))


@pytest.fixture
def front(proxy, glue):
    """A proxy that makes moto as strict as Glue. Faults go before that layer."""
    front = proxy(glue.port)
    front.layers.append(glue.check_requests)
    return front


@pytest.fixture
def conf(glue, front):
    return glue.properties(front.url) | {"warehouse": glue.warehouse.as_uri()}


@pytest.fixture
def icefold(connect, conf):
    return connect(conf)


@pytest.fixture
def table(lake):
    return lake.create(DATA, files=2, properties=IMPATIENT)


def column(name, kind, id, optional=True, current=True):
    flags = {"id": id, "optional": optional, "current": current}
    parameters = {f"iceberg.field.{key}": str(value).lower() for key, value in flags.items()}
    return {"Name": name, "Type": kind, "Parameters": parameters}


def assert_in_step(glue, lake, name, columns):
    """Glue's entry says what the metadata file does, in the way that PyIceberg writes it."""
    entry, table = glue.table(name), lake.table(name)
    expected = {**table.properties, "table_type": "ICEBERG"}
    if log := table.metadata.metadata_log:
        expected["previous_metadata_location"] = log[-1].metadata_file
    assert {key: entry["Parameters"].get(key) for key in expected} == expected
    assert entry["TableType"] == "EXTERNAL_TABLE"
    assert entry["StorageDescriptor"]["Location"] == table.location()
    assert entry["StorageDescriptor"]["Columns"] == columns


def test_pyicebergs_variables_are_enough(table, glue, lake, connect):
    kinds = {"id": "bigint", "a": "int", "b": "bigint", "text": "string"}
    columns = [column(*pair, id) for id, pair in enumerate(kinds.items(), 1)]
    # What Icefold is held to is what PyIceberg does.
    assert_in_step(glue, lake, table, columns)
    icefold = connect({})
    icefold.environment |= variables("default", glue.properties())

    icefold.optimize(table, ZORDER)

    lake.assert_rewritten(table, DATA)
    assert_in_step(glue, lake, table, columns)


def test_a_table_from_create_to_drop(glue, lake, icefold):
    namespace = lake.new_namespace()
    name, copy, renamed = (f"{namespace}.{table}" for table in ("t", "copy", "renamed"))
    columns = [
        column("id", "bigint", 1, optional=False),
        column("price", "decimal(9,2)", 2) | {"Comment": "net"},
        column("point", "struct<x:int>", 3),
    ]

    def check(name, rows):
        assert_same_rows(lake.rows(name), rows, "PyIceberg")
        assert_in_step(glue, lake, name, columns)

    def check_listed(*tables):
        listed = [row["tableName"] for row in icefold.sql(f"SHOW TABLES IN {namespace}")]
        assert sorted(listed) == list(tables)
        assert sorted(table for _, table in lake.catalog.list_tables(namespace)) == list(tables)

    icefold.sql(f"CREATE NAMESPACE {namespace}")
    listed = [(row["namespace"],) for row in icefold.sql("SHOW NAMESPACES")]
    assert (namespace,) in listed
    assert sorted(listed) == sorted(lake.catalog.list_namespaces())

    icefold.sql(
        f"CREATE TABLE {name}"
        " (id BIGINT NOT NULL, price DECIMAL(9, 2) COMMENT 'net', point STRUCT<x: INT>)"
        " PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('kept' = 'a')"
    )
    check(name, [])
    folder = lake.location(name)
    assert folder == glue.warehouse / f"{namespace}.db" / "t"

    icefold.sql(f"INSERT INTO {name} VALUES (1, 1.5, named_struct('x', 7))")
    check(name, [{"id": 1, "price": Decimal("1.50"), "point": {"x": 7}}])

    icefold.sql(
        f"""ALTER TABLE {name} ADD COLUMN note STRING;
            ALTER TABLE {name} DROP COLUMN point;
            ALTER TABLE {name} SET TBLPROPERTIES ('set' = 'c')"""
    )
    # A column of an earlier schema stays, after the current ones.
    columns[2:] = [column("note", "string", 5), column("point", "struct<x:int>", 3, current=False)]
    rows = [{"id": 1, "price": Decimal("1.50"), "note": None}]
    check(name, rows)
    assert [glue.table(name)["Parameters"][key] for key in ("kept", "set")] == ["a", "c"]

    icefold.sql(f"CREATE TABLE {copy} AS SELECT note, price FROM {name}")
    assert lake.rows(copy) == [{"note": None, "price": Decimal("1.50")}]
    copied = glue.table(copy)["StorageDescriptor"]["Columns"]
    assert [each["Name"] for each in copied] == ["note", "price"]
    assert "exists" in icefold.error_line(f"CREATE TABLE {copy} (id BIGINT)")
    assert "exists" in icefold.error_line(f"ALTER TABLE {name} RENAME TO {copy}")

    files = files_under(folder)
    icefold.sql(f"ALTER TABLE {name} RENAME TO {renamed}")
    check(renamed, rows)
    check_listed("copy", "renamed")

    icefold.sql(f"DROP TABLE {renamed}")
    check_listed("copy")
    assert files_under(folder) == files
    assert "does not exist" in icefold.error_line(f"OPTIMIZE {renamed}")


def test_what_others_wrote_in_glue_is_kept(table, glue, lake, icefold):
    entry = glue.table(table)
    edited = {key: entry[key] for key in ("Name", "TableType", "StorageDescriptor")}
    edited |= {"Description": "Points", "Parameters": entry["Parameters"] | {"steward": "sales"}}
    glue.client.update_table(DatabaseName="db", TableInput=edited)
    renamed = lake.new_name()

    icefold.sql(f"OPTIMIZE {table} {ZORDER}; ALTER TABLE {table} RENAME TO {renamed}")

    entry = glue.table(renamed)
    assert (entry["Description"], entry["Parameters"]["steward"]) == ("Points", "sales")
    lake.assert_rewritten(renamed, DATA)


@pytest.mark.parametrize("account", [None, "123456789012"])
def test_updates_name_their_version_and_catalog(account, table, conf, front, connect):
    icefold = connect(conf | ({"glue.id": account} if account else {}))

    icefold.sql(
        f"""OPTIMIZE {table} {ZORDER};
            INSERT INTO {table} (id) VALUES (-1);
            ALTER TABLE {table} ADD COLUMN note STRING"""
    )

    assert front.statuses(update_table) == [200] * 3
    given = None
    for request, response in front.answers:
        assert request.json().get("CatalogId") == account
        assert request.headers["content-type"] == "application/x-amz-json-1.1"
        scope = rf"Credential={ACCESS_KEY}/\d{{8}}/{REGION}/glue/aws4_request"
        assert re.search(scope, request.headers["authorization"])
        if get_table(request) and f"db.{request.json()['Name']}" == table:
            given = response.json()["Table"]["VersionId"]
        elif update_table(request):
            assert request.json()["VersionId"] == given


def test_a_stale_version_is_retried(table, lake, front, icefold):
    more = points(len(DATA) + 10).slice(len(DATA))
    append = faults.after(lambda: lake.append(table, more))
    front.layers.insert(0, Fault(update_table, append, times=1))

    icefold.optimize(table, ZORDER)

    assert front.statuses(update_table) == [400, 200]
    assert lake.operations(table) == ["append", "append", "append", "replace"]
    assert_same_rows(lake.rows(table), DATA.to_pylist() + more.to_pylist())
    assert lake.objects(table) == lake.reachable(table)


@pytest.mark.parametrize(
    "fault",
    [faults.reset, answer(glue_error(500, "InternalServiceException"))],
    ids=["reset", "500"],
)
def test_a_commit_lands_and_its_answer_is_lost(fault, table, lake, front, icefold):
    front.layers.insert(0, lost := Fault(update_table, applied(fault), times=1))

    icefold.sql(f"INSERT INTO {table} (id) VALUES (-1)")

    assert lost.hits == 1
    assert sorted(row["id"] for row in lake.rows(table)) == list(range(-1, len(DATA)))
    assert lake.objects(table) == lake.reachable(table)


def test_a_commit_that_never_arrives_deletes_nothing(table, lake, front, icefold):
    before = lake.metadata_location(table)
    front.layers.insert(0, Fault(update_table, faults.reset))

    assert "unknown" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}", status=4)

    assert lake.metadata_location(table) == before
    del front.layers[0]
    assert front.answer(front.requests(update_table)[0]).status == 200
    lake.assert_rewritten(table, DATA)


def test_a_plain_table_beside_an_iceberg_table(glue, lake, icefold):
    lake.catalog.create_namespace(namespace := lake.new_namespace())
    name, plain = f"{namespace}.t", f"{namespace}.plain"
    lake.catalog.create_table(name, DATA.schema).append(DATA)
    theirs = stray(lake.location(name).with_name("plain") / "000000_0")
    orphan = stray(lake.location(name) / "data" / "orphan.parquet")
    # Glue leaves `Parameters` out of a table that has none.
    storage = {"Location": theirs.parent.as_uri(), "Columns": [{"Name": "line", "Type": "string"}]}
    glue.client.create_table(
        DatabaseName=namespace, TableInput={"Name": "plain", "StorageDescriptor": storage}
    )
    entry = glue.table(plain)

    assert [row["tableName"] for row in icefold.sql(f"SHOW TABLES IN {namespace}")] == ["t"]
    for statement in ("SELECT * FROM", "OPTIMIZE", "DROP TABLE"):
        message = icefold.error_line(f"{statement} {plain}")
        assert plain in message
        assert "not an Iceberg table" in message
    (result,) = icefold.sql(f"VACUUM {name}")

    assert result["deleted_orphan_files_count"] == 1
    assert (orphan.exists(), theirs.exists()) == (False, True)
    assert glue.table(plain) == entry
    lake.assert_holds(name, DATA)


@pytest.mark.parametrize("match", [get_table, update_table], ids=["read", "commit"])
def test_a_refusal_shows_no_secret(match, table, lake, conf, front, connect):
    token = f"token-{SECRET}"
    # AWS answers a wrong signature with the request as it should have been signed.
    quoted = f"The Canonical String should have been 'POST\n/\n\nx-amz-security-token:{token}\n'"
    refusal = glue_error(400, "InvalidSignatureException", quoted)
    front.layers.insert(0, Fault(match, answer(refusal)))

    icefold = connect(conf | {"glue.session-token": token})
    message = icefold.error_line(f"OPTIMIZE {table} {ZORDER}")

    assert "InvalidSignatureException" in message
    assert SECRET not in message
    assert {request.headers["x-amz-security-token"] for request in front.log} == {token}
    assert lake.operations(table) == ["append", "append"]
    assert lake.objects(table) == lake.reachable(table)
