"""Remote signing, Google's and Entra's sign-in, declared endpoints, and the limits of AWS.

The catalog and the store are real. Signers, token servers and AWS's refusals are mocks.
"""

import base64
import json
import random
import subprocess
import time
from urllib.parse import parse_qsl

import pyarrow as pa
import pytest

from harness import BINARY
from remote import faults, gateway
from remote.cluster import MEMBER, start_cluster
from remote.faults import Fault, matching, rest_error
from remote.gateway import OAuth2
from remote.process import HOST, SECRET
from remote.proxy import Response
from remote.signer import sign, signer, with_tables
from samples import points

DATA = points(1_000)
ZORDER = "ZORDER BY a, b"
COUNT = [{"n": len(DATA)}]
SIGNING = {"s3.remote-signing-enabled": "true"}
TOKEN = f"token-{SECRET}"
TABLE = "/v1/{prefix}/namespaces/{namespace}/tables/{table}"


@pytest.fixture
def table(rest):
    return rest.create(DATA, files=2)


@pytest.fixture(scope="module")
def unchanged(rest):
    """A table that no test may change."""
    return rest.create(DATA, files=2)


@pytest.fixture
def query(unchanged):
    return f"SELECT count(text) n FROM {unchanged} WHERE a >= 0"


def changes(proxy):
    """List the requests that may have changed something."""
    return proxy.requests(
        lambda each: each.method not in ("GET", "HEAD") and not faults.report(each)
    )


def declare(edit):
    """Replace the endpoints that the server declares."""

    def layer(request, forward):
        response = forward(request)
        if not gateway.get_config(request):
            return response
        config = response.json()
        return Response.of_json(200, config | {"endpoints": edit(config["endpoints"])})

    return layer


def without(endpoint):
    def edit(endpoints):
        assert endpoint in endpoints
        return [each for each in endpoints if each != endpoint]

    return declare(edit)


@pytest.fixture
def keyless(front, store, minio):
    """Properties that reach the catalog and the store, and hold no key."""
    return {"uri": front.url, **minio.address(store.url)}


def test_a_table_lives_and_dies_by_remote_signing(rest, minio, front, store, keyless, connect):
    front.layers += [oauth := OAuth2(), signer, with_tables(SIGNING)]
    store.layers.append(Fault(faults.write_data, faults.after(oauth.revoke), times=1))
    icefold, name = connect(keyless | {"credential": OAuth2.CREDENTIAL}), rest.new_name()

    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (k) AS SELECT 1 AS id, 'a b+c/é' AS k;"
        f"INSERT INTO {name} VALUES (2, 'a b+c/é'); OPTIMIZE {name} SORT BY id;"
        f"CALL system.remove_orphan_files('{name}')"
    )
    assert sorted(row["id"] for row in rest.rows(name)) == [1, 2]
    location = rest.table(name).location()
    icefold.sql(f"DROP TABLE {name} PURGE")

    assert minio.stored(location) == set()
    assert store.requests(faults.list_files)
    assert store.requests(faults.bulk_delete)
    assert 403 not in store.statuses()
    assert 401 in front.statuses(sign)
    assert {request.path for request in front.requests(sign)} == {"/v1/aws/s3/sign"}
    assert not any(SECRET in str(request.headers) for request in store.log)
    assert not any("cache-control" in request.headers for request in store.log)


def test_the_parts_of_an_upload_are_signed(rest, front, store, keyless, connect):
    generator = random.Random(4)
    rows = pa.table({"id": range(2_000), "b": [generator.randbytes(10_000) for _ in range(2_000)]})
    name = rest.create(rows, files=2)
    front.layers += [signer, with_tables(SIGNING)]

    connect(keyless).optimize(name, "SORT BY id")

    rest.assert_rewritten(name, rows)
    assert len(store.statuses(faults.upload_part)) > 1


@pytest.mark.parametrize(
    ("config", "path"),
    [
        ({"s3.signer": "S3V4RestSigner", "s3.signer.uri": "{}/base/"}, "/base/v1/aws/s3/sign"),
        (SIGNING | {"s3.signer.uri": "{}", "s3.signer.endpoint": "old/sign"}, "/old/sign"),
        (SIGNING | {"signer.uri": "{}", "signer.endpoint": "/new/sign"}, "/new/sign"),
        (SIGNING | {"signer.endpoint": "{}/whole/sign"}, "/whole/sign"),
    ],
    ids=["pyiceberg", "older", "newer", "absolute"],
)
def test_the_catalog_names_its_signer(config, path, query, front, proxy, closed, keyless, connect):
    other = proxy(closed)
    other.layers += [gateway.require_headers({"authorization": f"Bearer {TOKEN}"}), signer]
    config = {key: value.format(other.url) for key, value in config.items()}
    front.layers.append(with_tables(config | {"token": TOKEN}))
    own = {"token": f"own-{SECRET}", "s3.signer.uri": f"http://{HOST}:{closed}"}

    assert connect(keyless | own).sql(query) == COUNT
    assert {request.path for request in other.log} == {path}


def test_a_signer_below_the_table(unchanged, query, front, keyless, connect):
    extras = {"properties": {"tenant": "a"}, "headers": {"X-Grant": ["one", "two"]}}
    front.layers += [signer, with_tables({}, {"remote-signing-config": extras})]

    assert connect(keyless).sql(query) == COUNT

    request = front.requests(sign)[0]
    assert request.path == f"/v1/namespaces/db/tables/{unchanged.removeprefix('db.')}/sign"
    assert request.json()["properties"] == {"tenant": "a"}
    assert request.headers["x-grant"] == "one, two"


def test_a_tables_own_properties_name_no_signer(rest, front, proxy, closed, keyless, connect):
    other = proxy(closed)
    name = rest.create(DATA, properties={"s3.signer.uri": other.url, "signer.uri": other.url})
    front.layers += [signer, with_tables({})]

    found = connect(keyless | SIGNING).sql(f"SELECT count(text) n FROM {name} WHERE a >= 0")

    assert found == COUNT
    assert other.log == []


def test_a_key_goes_before_the_signer(query, front, proxied, connect):
    front.layers += [signer, with_tables(SIGNING)]
    assert connect(proxied).sql(query) == COUNT
    assert front.requests(sign) == []
    assert front.log[-1].headers["x-iceberg-access-delegation"] == "vended-credentials"


def test_a_signer_that_is_briefly_down(query, front, keyless, connect):
    down = Fault(sign, faults.answer(rest_error(503)), times=2)
    front.layers += [down, signer, with_tables(SIGNING)]
    assert connect(keyless).sql(query) == COUNT
    assert down.hits == 2


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (rest_error(403, message=f"{TOKEN} may not read"), "may not read"),
        (rest_error(404), "HTTP 404"),
        (Response(200, b"<html>"), "not that of a signer"),
        (Response.of_json(200, {"uri": "nowhere", "headers": {}}), "not an HTTP URL"),
    ],
    ids=["forbidden", "missing", "page", "uri"],
)
def test_nothing_is_sent_unsigned(answer, words, query, front, store, keyless, connect):
    front.layers += [Fault(sign, faults.answer(answer)), with_tables(SIGNING)]
    message = connect(keyless | {"token": TOKEN}).error_line(query)
    assert "remote signing failed" in message
    assert words in message
    assert store.log == []


def test_an_unknown_kind_of_signer(query, keyless, connect):
    assert "S3V4RestSigner" in connect(keyless | {"s3.signer": "Own"}).error_line(query)


def test_executors_cannot_sign(table, rest, front, store, keyless, connect, tmp_path_factory):
    front.layers += [signer, with_tables(SIGNING)]
    with start_cluster(BINARY, tmp_path_factory.mktemp("cluster"), 1) as cluster:
        icefold = connect(keyless, "--scheduler", cluster.address)
        icefold.environment |= MEMBER
        message = icefold.error(f"OPTIMIZE {table} {ZORDER}")
    assert "remote signing" in message
    assert "executors" in message
    assert "replace" not in rest.operations(table)
    assert store.requests(faults.write_data) == []


@pytest.fixture
def issuer(proxy, closed):
    """A token server of every kind."""
    server = proxy(closed)
    expiry = {"expires_in": 3600, "expires_on": str(int(time.time()) + 3600)}
    server.layers.append(faults.answer(Response.of_json(200, {"access_token": TOKEN, **expiry})))
    return server


@pytest.fixture
def sign_in(proxied, connect, closed, tmp_path):
    """Makes a command that finds no identity but those in `variables`, and no real `az`."""

    def make(conf, **variables):
        icefold = connect(proxied | conf)
        nowhere = f"http://{HOST}:{closed}"
        icefold.environment |= {"IDENTITY_ENDPOINT": nowhere, "AZURE_AUTHORITY_HOST": nowhere}
        icefold.environment |= {"PATH": str(tmp_path), **variables}
        return icefold

    return make


def bearers(front):
    return {request.headers.get("authorization") for request in front.log}


@pytest.fixture(scope="module")
def service_account(tmp_path_factory):
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True, check=True)
    account = {"type": "service_account", "private_key": key.stdout, "private_key_id": "1"}
    file = tmp_path_factory.mktemp("google") / "key.json"
    file.write_text(json.dumps(account | {"client_email": "me@example.invalid"}))
    return file


@pytest.mark.parametrize("spelling", ["pyiceberg", "java", "json", "variable"])
def test_a_google_service_account(spelling, service_account, query, front, sign_in):
    conf = {
        "pyiceberg": {"auth.type": "google", "auth.google.credentials_path": service_account},
        "java": {
            "rest.auth.type": "org.apache.iceberg.gcp.auth.GoogleAuthManager",
            "gcp.auth.credentials-path": service_account,
        },
        "json": {"auth.type": "google", "gcp.auth.credentials-json": service_account.read_text()},
        "variable": {"auth.type": "google"},
    }[spelling]
    icefold = sign_in(conf)
    if spelling == "variable":
        icefold.environment["GOOGLE_APPLICATION_CREDENTIALS"] = str(service_account)

    assert icefold.sql(query) == COUNT

    (bearer,) = bearers(front)
    claims = json.loads(base64.urlsafe_b64decode(bearer.split(".")[1] + "=="))
    assert claims["iss"] == "me@example.invalid"
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"


def test_a_google_machine(query, front, issuer, sign_in):
    icefold = sign_in({"auth.type": "google"}, GCE_METADATA_HOST=issuer.url.removeprefix("http://"))
    assert icefold.sql(query) == COUNT
    assert bearers(front) == {f"Bearer {TOKEN}"}
    assert len(issuer.log) == 1


APPLICATION = {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "me"}


@pytest.mark.parametrize("proof", ["client_secret", "client_assertion"])
def test_an_entra_application(proof, query, front, issuer, sign_in, tmp_path):
    (file := tmp_path / "assertion").write_text(SECRET)
    variables = {"AZURE_FEDERATED_TOKEN_FILE": str(file)}
    if proof == "client_secret":
        variables = {"AZURE_CLIENT_SECRET": SECRET}
    # A store's key is not the catalog's.
    variables |= {"AZURE_STORAGE_ACCOUNT_KEY": "a2V5", "AZURE_AUTHORITY_HOST": f"{issuer.url}/"}

    assert sign_in({"auth.type": "entra"}, **APPLICATION, **variables).sql(query) == COUNT

    assert bearers(front) == {f"Bearer {TOKEN}"}
    (request,) = issuer.log
    form = dict(parse_qsl(request.body.decode()))
    assert request.path == "/tenant/oauth2/v2.0/token"
    assert (form[proof], form["scope"]) == (SECRET, "https://storage.azure.com/.default")


def test_an_entra_machine(query, front, issuer, sign_in):
    conf = {"auth.type": "entra", "auth.entra.managed_identity_client_id": "mine"}
    assert sign_in(conf, IDENTITY_ENDPOINT=f"{issuer.url}/identity").sql(query) == COUNT
    assert bearers(front) == {f"Bearer {TOKEN}"}
    assert issuer.log[0].query["client_id"] == "mine"


def test_the_login_of_az(query, front, sign_in, tmp_path):
    login = {"accessToken": TOKEN, "tokenType": "Bearer", "expiresOn": "2099-01-01 00:00:00.000000"}
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{json.dumps(login)}'\n")
    (tmp_path / "az").chmod(0o700)
    assert sign_in({"auth.type": "entra"}).sql(query) == COUNT
    assert bearers(front) == {f"Bearer {TOKEN}"}


def test_entra_refuses_the_secret(query, front, issuer, sign_in):
    issuer.layers[0] = faults.answer(Response.of_json(401, {"error": f"{SECRET} is wrong"}))
    variables = {"AZURE_CLIENT_SECRET": SECRET, "AZURE_AUTHORITY_HOST": issuer.url}
    message = sign_in({"auth.type": "entra"}, **APPLICATION, **variables).error_line(query)
    assert "cannot get a token from Entra" in message
    assert front.log == []


@pytest.mark.parametrize(
    ("kind", "conf", "variables", "named"),
    [
        ("google", {"gcp.auth.scopes": "openid"}, {}, "gcp.auth.scopes"),
        ("google", {"gcp.auth.credentials-json": f'"{SECRET}"'}, {}, "gcp.auth.credentials-json"),
        ("google", {"auth.google.credentials_path": SECRET}, {}, "credentials file"),
        ("entra", {"auth.entra.scopes": "api://own/.default"}, {}, "auth.entra.scopes"),
        ("entra", {"auth.entra.authority": "x"}, {}, "auth.entra.authority"),
        ("entra", {}, {"AZURE_CLIENT_SECRET": SECRET}, "AZURE_TENANT_ID"),
        ("entra", {}, {"AZURE_CLIENT_CERTIFICATE_PATH": "x"}, "AZURE_CLIENT_CERTIFICATE_PATH"),
    ],
)
def test_a_sign_in_that_cannot_be_obeyed(kind, conf, variables, named, query, front, sign_in):
    assert named in sign_in({"auth.type": kind} | conf, **variables).error(query)
    assert front.log == []


def test_only_the_user_chooses_a_sign_in(query, front, issuer, sign_in):
    front.layers.append(gateway.configure(overrides={"auth.type": "entra"}))
    assert "auth.type" in sign_in({}, IDENTITY_ENDPOINT=issuer.url).error_line(query)
    assert issuer.log == []


@pytest.mark.parametrize(
    ("endpoint", "sql"),
    [
        (f"POST {TABLE}", "INSERT INTO {0} SELECT * FROM {0}"),
        (f"POST {TABLE}", f"OPTIMIZE {{0}} {ZORDER}"),
        (f"POST {TABLE}", "CREATE TABLE {0}_new AS SELECT 1 AS id"),
        (f"DELETE {TABLE}", "DROP TABLE {0} PURGE"),
        ("POST /v1/{prefix}/tables/rename", "ALTER TABLE {0} RENAME TO {0}_new"),
        ("POST /v1/{prefix}/namespaces", "CREATE NAMESPACE undeclared"),
        ("POST /v1/{prefix}/namespaces/{namespace}/tables", "CREATE TABLE {0}_new (id INT)"),
        (
            "POST /v1/{prefix}/namespaces/{namespace}/register",
            "CALL system.register_table('{0}_new', '{1}')",
        ),
    ],
    ids=["insert", "optimize", "as select", "drop", "rename", "namespace", "create", "register"],
)
def test_an_undeclared_operation(endpoint, sql, unchanged, rest, front, store, proxied, connect):
    front.layers.append(without(endpoint))
    message = connect(proxied).error(sql.format(unchanged, rest.metadata_location(unchanged)))
    assert f"does not declare the endpoint {endpoint}" in message
    assert changes(front) + changes(store) == []


@pytest.mark.parametrize(
    ("layer", "reports"),
    [
        (without(f"POST {TABLE}/metrics"), False),
        (declare(lambda _: None), True),
        (declare(lambda _: []), True),
    ],
    ids=["no reports", "absent", "empty"],
)
def test_what_is_declared_or_assumed_works(layer, reports, table, rest, front, proxied, connect):
    front.layers.append(layer)
    connect(proxied).optimize(table, ZORDER)
    rest.assert_rewritten(table, DATA)
    assert bool(front.requests(faults.report)) == reports


def as_aws(service):
    """Refuse what AWS's manuals say that `service` refuses."""

    def layer(request, forward):
        refused = [
            matching("POST", "/tables$")(request) and request.json()["stage-create"],
            matching("POST", "/namespaces$")(request) and len(request.json()["namespace"]) > 1,
            request.query.get("purgeRequested") == ("true" if service == "glue" else "false"),
            service == "glue" and request.path.endswith("/tables/rename"),
        ]
        return rest_error(400, "BadRequestException") if any(refused) else forward(request)

    return layer


@pytest.fixture
def aws(front, proxied, connect):
    def make(service, conf=None):
        front.layers.append(as_aws(service))
        warehouse = "0" if service == "glue" else "arn:aws:s3tables:eu-west-1:0:bucket/b"
        signing = {"rest.sigv4-enabled": "true", "rest.signing-name": service}
        signing |= {"rest.signing-region": "eu-west-1", "warehouse": warehouse}
        signing |= {"rest.access-key-id": "AKID", "rest.secret-access-key": SECRET}
        return connect(proxied | signing | (conf or {}))

    return make


@pytest.mark.parametrize(
    ("service", "sql", "advice"),
    [
        ("glue", "CREATE TABLE {0}_new AS SELECT 1 AS id", "CREATE TABLE and then INSERT INTO"),
        ("s3tables", "CREATE TABLE {0}_new AS SELECT 1 AS id", "CREATE TABLE and then INSERT INTO"),
        ("s3tables", "CREATE NAMESPACE db.nested_on_aws", "one level"),
        ("s3tables", "DROP TABLE {0}", "PURGE"),
        ("glue", "ALTER TABLE {0} RENAME TO {0}_new", "Glue does not rename"),
        ("glue", "DROP TABLE {0} PURGE", "without PURGE"),
    ],
)
def test_a_refusal_of_aws_is_explained(service, sql, advice, unchanged, rest, store, aws):
    icefold = aws(service, {"s3.delete-enabled": "false"})
    assert advice in icefold.error(sql.format(unchanged))
    assert changes(store) == []
    rest.assert_holds(unchanged, DATA)


@pytest.mark.parametrize(("service", "purges"), [("s3tables", "true"), ("glue", "false")])
def test_who_purges_on_aws(service, purges, table, rest, front, store, aws):
    aws(service).sql(f"DROP TABLE {table} PURGE")

    (request,) = front.requests(matching("DELETE"))
    assert request.query == {"purgeRequested": purges}
    assert bool(store.requests(faults.bulk_delete)) == (service == "glue")
    assert not rest.catalog.table_exists(table)
