"""The ways to a catalog, and a connection's settings and life."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.catalog.sql import SqlCatalog

from python.environment import configure


@pytest.fixture(scope="module")
def prod(tmp_path_factory):
    """A catalog whose name and file are not those of an embedded one."""
    folder = tmp_path_factory.mktemp("prod")
    catalog = SqlCatalog("Prod", uri=f"sqlite:///{folder}/own.db", warehouse=folder.as_uri())
    catalog.create_namespace("db")
    data = pa.table({"a": [1, 2, 3]})
    catalog.create_table("db.t", data.schema).append(data)
    return catalog


def total(db, table="db.t"):
    return db.sql(f"SELECT sum(a) AS n FROM {table}").to_pylist()[0]["n"]


@pytest.mark.parametrize("spell", [str, lambda path: path], ids=["text", "path"])
def test_a_warehouse(spell, icefold, warehouse):
    name = warehouse.create(pa.table({"a": [4, 5]}))
    assert total(icefold.connect(spell(warehouse.path)), name) == 9


def test_a_relative_warehouse_stays_when_the_directory_changes(icefold, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    named, default = icefold.connect("lake"), icefold.connect()
    monkeypatch.chdir(tmp_path / "other")
    for db, folder in (named, "lake"), (default, "warehouse"):
        db.sql("CREATE TABLE t AS SELECT 1 AS a")
        assert total(icefold.connect(tmp_path / folder), "t") == 1
    assert list((tmp_path / "other").iterdir()) == []


def test_a_name_in_the_configuration_file(icefold, prod, tmp_path, monkeypatch):
    configure(tmp_path, "Prod", prod.properties)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert total(icefold.connect(catalog="Prod")) == 6


def test_a_name_in_variables_that_python_has_set(icefold, prod, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__PROD__URI", prod.properties["uri"])
    assert total(icefold.connect(catalog="Prod")) == 6


def test_a_name_with_properties(icefold, prod):
    assert total(icefold.connect(catalog="Prod", properties=prod.properties)) == 6


def test_a_catalog_of_pyiceberg_is_shared_both_ways(icefold, prod):
    assert total(icefold.connect(catalog=prod)) == 6
    icefold.connect(prod).sql("CREATE TABLE db.doubled AS SELECT a * 2 AS a FROM db.t")
    table = prod.load_table("db.doubled")
    assert table.location().startswith(prod.properties["warehouse"])
    assert sorted(table.scan().to_arrow()["a"].to_pylist()) == [2, 4, 6]


def test_catalogs_that_cannot_be_shared_are_refused(icefold, tmp_path):
    with pytest.raises(icefold.UnsupportedError, match="in memory"):
        icefold.connect(InMemoryCatalog("own", warehouse=tmp_path.as_uri()))
    with pytest.raises(icefold.UnsupportedError, match="NoopCatalog"):
        icefold.connect(NoopCatalog("own"))


def test_wrong_arguments_are_named(icefold, prod, tmp_path):
    for arguments, words in [
        ({"warehouse": prod, "catalog": "other"}, "one catalog"),
        ({"warehouse": tmp_path, "catalog": prod}, "warehouse of its own"),
        ({"warehouse": "s3://bucket/lake"}, "local folder"),
        ({"catalog": 3}, "a name or a PyIceberg catalog"),
        ({"warehouse": tmp_path, "dialect": "trino"}, "trino"),
        ({"warehouse": tmp_path, "memory_limit": "lots"}, "lots"),
    ]:
        with pytest.raises(icefold.InvalidError, match=words):
            icefold.connect(**arguments)
    with pytest.raises(icefold.Error, match="there is no catalog nope"):
        icefold.connect(catalog="nope")


def test_the_dialect_and_spark_settings_apply(icefold, prod):
    half = "SELECT 1 / 2 AS a"
    assert icefold.connect(prod).sql(half).to_pylist() == [{"a": 0}]
    assert icefold.connect(prod, dialect="spark").sql(half).to_pylist() == [{"a": 0.5}]
    db = icefold.connect(prod, properties={"spark.sql.session.timeZone": "Asia/Tokyo"})
    assert db.sql("SELECT hour(CAST(0 AS TIMESTAMP)) AS a").to_pylist() == [{"a": 9}]


def test_results_outlive_a_closed_connection(icefold, prod):
    with icefold.connect(prod) as db:
        result = db.sql("SELECT max(a) AS a FROM db.t")
    with pytest.raises(icefold.InvalidError, match="closed"):
        db.sql("SELECT 1")
    assert result.to_pylist() == [{"a": 3}]
