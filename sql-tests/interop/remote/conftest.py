import os
from contextlib import ExitStack, closing
from functools import cache

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

pytest.register_assert_rewrite("remote.clients")

from remote.azurite import start_azurite  # noqa: E402
from remote.certificates import Certificates  # noqa: E402
from remote.clients import Lake, RemoteIcefold  # noqa: E402
from remote.hdfs import USER, start_hdfs  # noqa: E402
from remote.metastore import start_metastore  # noqa: E402
from remote.minio import BUCKET, start_minio  # noqa: E402
from remote.postgres import start_postgres  # noqa: E402
from remote.process import HOST, closed_port  # noqa: E402
from remote.proxy import Proxy  # noqa: E402
from remote.rest_server import start_rest_server  # noqa: E402
from remote.spark_hive import SparkHive  # noqa: E402

# PyIceberg, boto3 and Spark are given their keys, and must not find the user's.
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
os.environ.pop("AWS_PROFILE", None)


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def minio(tmp_path_factory):
    with start_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="package")
def postgres(certificates):
    with start_postgres(certificates) as server:
        yield server


@pytest.fixture(scope="package")
def azurite(tmp_path_factory):
    with start_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="package")
def hdfs(tmp_path_factory):
    with start_hdfs(tmp_path_factory.mktemp("hdfs")) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def metastores(hdfs, tmp_path_factory):
    """Starts each version once, when a test first asks for it."""
    with ExitStack() as stack:
        yield cache(
            lambda version: stack.enter_context(
                start_metastore(tmp_path_factory.mktemp("metastore"), version, hdfs.conf_dir)
            )
        )


@pytest.fixture(scope="package")
def metastore(metastores):
    return metastores("3.1.3")


@pytest.fixture(scope="package")
def spark_hive(spark, metastore, hdfs, tmp_path_factory):
    return SparkHive(spark.session, metastore, hdfs, tmp_path_factory.mktemp("hive"))


@pytest.fixture(scope="package")
def rest_port(minio, postgres, tmp_path_factory):
    properties = minio.java_properties() | {"warehouse": f"s3://{BUCKET}/rest"}
    properties |= postgres.java_properties(postgres.create_database("rest"))
    with start_rest_server(tmp_path_factory.mktemp("rest"), properties) as port:
        yield port


@pytest.fixture(scope="package")
def rest_conf(minio, rest_port):
    return {"uri": f"http://{HOST}:{rest_port}", **minio.properties()}


@pytest.fixture(scope="package")
def sql_conf(minio, postgres):
    uri = postgres.uri(postgres.create_database("lake"))
    return {"uri": uri, "warehouse": f"s3://{BUCKET}/sql", **minio.properties()}


@pytest.fixture(scope="package")
def rest(rest_conf, minio):
    """The REST catalog, as PyIceberg sees it without any proxy."""
    return Lake(RestCatalog("default", **rest_conf), minio)


@pytest.fixture(scope="package")
def sql(sql_conf, minio):
    """The catalog in PostgreSQL, as PyIceberg sees it."""
    with SqlCatalog("default", **sql_conf) as catalog:
        yield Lake(catalog, minio)


@pytest.fixture(scope="package")
def closed():
    with closed_port() as port:
        yield port


@pytest.fixture
def connect(tmp_path, closed):
    """Makes an `icefold` command from catalog properties and flags."""
    return lambda conf, *flags: RemoteIcefold(tmp_path, closed, conf, flags)


@pytest.fixture
def on_hadoop(connect, metastore, hdfs):
    """Makes an `icefold` command that knows HDFS's name service, on the Metastore at `uri`."""

    def make(uri=metastore.uri):
        icefold = connect({"type": "hive", "uri": uri})
        icefold.environment |= {"HADOOP_CONF_DIR": str(hdfs.conf_dir), "HADOOP_USER_NAME": USER}
        return icefold

    return make


@pytest.fixture
def proxy():
    """Starts proxies that last for one test."""
    with ExitStack() as stack:
        yield lambda port, tls=None: stack.enter_context(closing(Proxy(port, tls)))


@pytest.fixture
def front(proxy, rest_port):
    """A proxy in front of the REST catalog."""
    return proxy(rest_port)


@pytest.fixture
def store(proxy, minio):
    """A proxy in front of MinIO."""
    return proxy(minio.port)


@pytest.fixture
def proxied(front, store, minio):
    """The properties that reach the REST catalog and MinIO through those two."""
    return {"uri": front.url, **minio.properties(store.url)}
