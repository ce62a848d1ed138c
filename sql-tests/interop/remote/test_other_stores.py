"""Azure against Azurite, and Google Cloud Storage against a stand-in."""

import base64
import io
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from remote import faults
from remote.azurite import ACCOUNT, CONTAINER
from remote.clients import Lake
from remote.process import SECRET
from samples import points

DATA = points(1_000)
CYCLE = """
    CREATE TABLE {0} AS SELECT value AS id, value % 7 AS k FROM range(100);
    INSERT INTO {0} SELECT value, value % 7 FROM range(100, 200);
    OPTIMIZE {0} ZORDER BY k, id;
    CALL system.expire_snapshots('{0}', older_than => now());
    CALL system.remove_orphan_files('{0}');
    SELECT sum(id) n FROM {0}"""
SUM = [{"n": sum(range(200))}]


def test_azure_shared_with_pyiceberg(azurite, sql_conf, minio, connect):
    conf = {"uri": sql_conf["uri"], "warehouse": f"abfs://{CONTAINER}/py", **azurite.properties()}
    with SqlCatalog(
        "default", **conf, **{"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    ) as catalog:
        lake = Lake(catalog, minio)
        name = lake.create(DATA, files=2)
        try:
            # Expiry looks at the catalog's other tables, which are in MinIO.
            connect(conf | minio.properties()).sql(
                f"OPTIMIZE {name} ZORDER BY a, b;"
                f"CALL system.expire_snapshots('{name}', older_than => now())"
            )

            assert lake.operations(name) == ["replace"]
            lake.assert_holds(name, DATA)
            assert {f"abfs://{file}" for file in azurite.stored("py")} == lake.reachable(name)
        finally:
            catalog.drop_table(name)


@pytest.fixture
def own_catalog(tmp_path):
    return {"uri": f"sqlite:///{tmp_path}/catalog.db"}


@pytest.mark.parametrize(("scheme", "service"), [("abfss", "dfs"), ("wasbs", "blob")])
def test_azure_by_connection_string(scheme, service, azurite, own_catalog, connect):
    warehouse = f"{scheme}://{CONTAINER}@{ACCOUNT}.{service}.core.windows.net/{scheme}"
    conf = {"warehouse": warehouse, "adls.connection-string": azurite.connection_string()}

    assert connect(own_catalog | conf).sql(CYCLE.format("t")) == SUM

    (file,) = (file for file in azurite.stored(scheme) if file.endswith(".parquet"))
    assert sorted(pq.read_table(file, filesystem=azurite.files)["id"].to_pylist()) == [*range(200)]


def test_a_wrong_azure_key(azurite, own_catalog, connect):
    key = base64.b64encode(b"wrong" * 10).decode()
    conf = azurite.properties() | {"warehouse": f"abfs://{CONTAINER}/no", "adls.account-key": key}
    message = connect(own_catalog | conf).error_line("CREATE TABLE t AS SELECT 1 AS id")
    assert "AuthorizationFailure" in message
    assert key not in message


def test_gcs_requests(minio, store, own_catalog, connect):
    """Google's XML API is close to S3's, so an open MinIO bucket behind a token check stands in."""
    minio.s3.create_bucket(Bucket="google")
    resources = ["arn:aws:s3:::google", "arn:aws:s3:::google/*"]
    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
    minio.s3.put_bucket_policy(Bucket="google", Policy=policy)

    def check_token(request, forward):
        headers = dict(request.headers)
        if headers.pop("authorization", None) != f"Bearer {SECRET}":
            return faults.s3_error(401, "AuthenticationRequired")
        return forward(replace(request, headers=headers))

    store.layers.append(check_token)
    conf = {"warehouse": "gs://google/w", "gcs.service.host": store.url, "gcs.oauth2.token": SECRET}

    assert connect(own_catalog | conf).sql(CYCLE.format("t")) == SUM

    (file,) = (file for file in minio.stored("gs://google/w") if file.endswith(".parquet"))
    ids = pq.read_table(io.BytesIO(minio.read(file)))["id"]
    assert ids.sort().equals(pa.chunked_array([range(200)]))
    assert store.requests(faults.list_files)
