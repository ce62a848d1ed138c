"""The installed wheel, given each kind of PyIceberg catalog that is reached over a network."""

import json
import subprocess

import pytest
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.hive import HiveCatalog

from harness import TIMEOUT_SECONDS
from remote.clients import LocalLake
from remote.glue import start_glue
from remote.process import loopback_only
from samples import points

DATA = points(1_000)
PROGRAM = """
    import json, sys
    import icefold
    from pyiceberg.catalog import load_catalog

    lake = icefold.connect(load_catalog("default", **json.loads(sys.argv[1])))
    lake.optimize(sys.argv[2], zorder=["a", "b"])
    print(lake.sql(f"SELECT count(*) AS n FROM {sys.argv[2]}").to_pylist()[0]["n"])
"""


@pytest.fixture
def on_rest(rest, rest_conf):
    return rest, rest_conf


@pytest.fixture
def on_postgres(sql, sql_conf):
    return sql, sql_conf


@pytest.fixture
def on_hive(metastore):
    conf = {"uri": metastore.old_uri}
    return LocalLake(HiveCatalog("default", **conf)), conf


@pytest.fixture
def on_glue(tmp_path_factory):
    with start_glue(tmp_path_factory.mktemp("glue")) as glue:
        warehouse = glue.warehouse.as_uri()
        conf = glue.properties() | {"warehouse": warehouse}
        yield LocalLake(GlueCatalog("default", glue.client, warehouse=warehouse)), conf


@pytest.mark.parametrize("kind", ["rest", "postgres", "hive", "glue"])
def test_it_optimizes_a_table_of_the_catalog(kind, environment, closed, request, tmp_path):
    lake, conf = request.getfixturevalue(f"on_{kind}")
    name = lake.create(DATA, files=2)

    done = subprocess.run(
        [*environment.program(PROGRAM), json.dumps(conf), name],
        env=loopback_only(tmp_path, closed),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )

    assert (done.returncode, done.stdout) == (0, f"{len(DATA)}\n"), done.stderr
    lake.assert_rewritten(name, DATA)
