"""A wrong setting gives one clear line. `error_line` also checks that it holds no secret."""

import pytest

from remote import faults, gateway
from remote.gateway import OAuth2
from remote.minio import BUCKET
from remote.postgres import PASSWORD
from remote.process import HOST, SECRET
from remote.proxy import Response
from samples import points

WRONG = f"wrong-{SECRET}"


@pytest.fixture(scope="module")
def optimize(rest):
    return f"OPTIMIZE {rest.create(points(100))} SORT BY a"


@pytest.mark.parametrize(
    ("key", "code"),
    [("s3.secret-access-key", "SignatureDoesNotMatch"), ("s3.access-key-id", "InvalidAccessKeyId")],
)
def test_wrong_store_keys(key, code, optimize, proxied, store, connect):
    message = connect(proxied | {key: WRONG if "secret" in key else "nobody"}).error_line(optimize)
    assert code in message
    assert f"s3://{BUCKET}/" in message
    assert len(store.log) <= 2, "a refusal is not retried"


def test_a_store_that_echoes_the_request(optimize, proxied, store, connect):
    """S3 quotes the canonical request, session token and all, when a signature is wrong."""

    def refuse(request, forward):
        body = (
            '<?xml version="1.0"?>\n<Error><Code>SignatureDoesNotMatch</Code><Message>No.</Message>'
            f"<CanonicalRequest>GET\n{request.headers['x-amz-security-token']}\n</CanonicalRequest>"
            "</Error>"
        )
        return Response(403, body.encode())

    store.layers.append(refuse)
    icefold = connect(proxied | {"s3.session-token": f"session-{SECRET}"})
    assert "SignatureDoesNotMatch" in icefold.error_line(optimize)


def test_no_store_keys(optimize, front, store, minio, connect):
    message = connect({"uri": front.url, **minio.address(store.url)}).error_line(optimize)
    assert "credentials" in message


def test_a_missing_bucket(sql, sql_conf, connect):
    name, icefold = sql.new_name(), connect(sql_conf | {"warehouse": "s3://absent/tables"})
    message = icefold.error_line(f"CREATE TABLE {name} AS SELECT 1 AS id")
    assert "absent" in message
    assert "bucket" in message.lower()
    assert not sql.catalog.table_exists(name)


def test_a_table_in_a_missing_bucket(sql, sql_conf, postgres, connect):
    name = sql.create(points(10))
    postgres.execute(
        "lake",
        "UPDATE iceberg_tables SET metadata_location = 's3://absent/t/metadata/v1.metadata.json'"
        f" WHERE 'db.' || table_name = '{name}'",
    )
    icefold = connect(sql_conf)
    try:
        message = icefold.error_line(f"OPTIMIZE {name}")
    finally:
        icefold.sql(f"DROP TABLE {name}")
    assert not sql.catalog.table_exists(name)
    assert "absent" in message
    assert "bucket" in message.lower()


def test_an_unreachable_store(optimize, rest_conf, closed, connect):
    icefold = connect(rest_conf | {"s3.endpoint": f"http://{HOST}:{closed}"})
    assert f"{HOST}:{closed}" in icefold.error_line(optimize)


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:{secret}@{address}/api",
        "postgresql://me:{secret}@{address}/db",
        "jdbc:postgresql://{address}/db?user=me&password={secret}",
    ],
    ids=["rest", "postgresql", "jdbc"],
)
def test_an_unreachable_catalog(uri, optimize, closed, connect):
    address = f"{HOST}:{closed}"
    message = connect({"uri": uri.format(secret=WRONG, address=address)}).error_line(optimize)
    assert address in message
    assert "refused" in message.lower()


def test_a_wrong_postgres_password(optimize, sql_conf, connect):
    icefold = connect(sql_conf | {"uri": sql_conf["uri"].replace(PASSWORD, WRONG)})
    assert "password authentication failed" in icefold.error_line(optimize)


def test_a_missing_postgres_database(optimize, postgres, connect):
    assert '"absent" does not exist' in connect({"uri": postgres.uri("absent")}).error_line(
        optimize
    )


@pytest.mark.parametrize(
    ("conf", "reason"),
    [
        ({}, "401"),
        ({"token": WRONG}, "401"),
        ({"credential": f"{OAuth2.CLIENT}:{WRONG}"}, "invalid_client"),
    ],
    ids=["none", "token", "credential"],
)
def test_wrong_catalog_credentials(conf, reason, optimize, front, proxied, connect):
    front.layers.append(OAuth2())
    assert reason in connect(proxied | conf).error_line(optimize)
    assert len(front.log) <= 2, "a refusal is not retried"


def test_a_catalog_that_echoes_the_token(optimize, front, proxied, connect):
    def refuse(request, forward):
        return faults.rest_error(401, message=f"Cannot parse\n{request.headers['authorization']}")

    front.layers.append(refuse)
    assert "Cannot parse" in connect(proxied | {"token": WRONG}).error_line(optimize)


def test_a_wrong_signature(optimize, front, proxied, connect):
    front.layers.append(gateway.require_sigv4("glue", "us-east-2", "key", "right", "token"))
    conf = {"rest.sigv4-enabled": "true", "rest.signing-region": "us-east-2"}
    conf |= {"client.access-key-id": "key", "client.secret-access-key": WRONG}
    assert "signature does not match" in connect(proxied | conf).error_line(optimize)


@pytest.mark.parametrize("status", [200, 404])
def test_a_server_that_is_no_catalog(status, optimize, front, proxied, connect):
    front.layers.append(faults.answer(Response(status, b"<html>\n<p>Welcome</p>\n" * 200)))
    message = connect(proxied).error_line(optimize)
    assert "catalog default" in message
    assert "uri" in message
