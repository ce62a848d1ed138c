"""What hosted REST catalogs ask of a client, put in front of the reference server."""

import pytest

from remote import faults, gateway
from remote.faults import Fault
from remote.gateway import OAuth2, Vendor
from remote.minio import REGION
from remote.process import SECRET
from samples import points

DATA = points(1_000)
ZORDER = "ZORDER BY a, b"
COUNT = [{"n": len(DATA)}]


@pytest.fixture
def table(rest):
    return rest.create(DATA, files=2)


def test_https_with_a_private_authority(
    table, rest, rest_conf, rest_port, certificates, proxy, connect
):
    front = proxy(rest_port, certificates.context())
    conf = rest_conf | {"uri": front.url}

    assert "certificate" in connect(conf).error_line(f"OPTIMIZE {table}")
    assert front.log == []

    connect(conf | {"ssl.cabundle": certificates.authority}).optimize(table, ZORDER)
    rest.assert_rewritten(table, DATA)


def test_a_client_certificate(table, rest_conf, rest_port, certificates, proxy, connect):
    front = proxy(rest_port, certificates.context(ask_for_client=True))
    conf = rest_conf | {"uri": front.url, "ssl.cabundle": certificates.authority}
    conf |= {"ssl.client.cert": certificates.client, "ssl.client.key": certificates.client_key}
    assert connect(conf).sql(f"SELECT count(*) n FROM {table}") == COUNT


@pytest.mark.parametrize(
    ("conf", "headers"),
    [
        ({"token": SECRET}, {"authorization": f"Bearer {SECRET}"}),
        (
            {"auth.type": "basic", "auth.basic.username": "me", "auth.basic.password": SECRET},
            {"authorization": gateway.basic("me", SECRET)},
        ),
        (
            {"header.X-Api-Key": SECRET, "header.X-Realm": "a"},
            {"x-api-key": SECRET, "x-realm": "a"},
        ),
    ],
    ids=["token", "basic", "headers"],
)
def test_fixed_credentials(conf, headers, table, rest, front, store, proxied, connect):
    front.layers.append(gateway.require_headers(headers))

    connect(proxied | conf).optimize(table, ZORDER)

    rest.assert_rewritten(table, DATA)
    assert 401 not in front.statuses()
    assert not any(SECRET in str(request.headers) for request in store.log)


@pytest.mark.parametrize("spelling", ["credential", "auth.type"])
def test_oauth2_with_its_own_server(spelling, table, rest_port, front, proxy, proxied, connect):
    oauth, issuer = OAuth2(), proxy(rest_port)
    front.layers.append(oauth)
    issuer.layers.append(oauth)
    url = f"{issuer.url}/realm/token"
    conf = {"credential": OAuth2.CREDENTIAL, "oauth2-server-uri": url, "scope": "ROLE:ALL"}
    if spelling == "auth.type":
        conf = {
            "auth.type": "oauth2",
            "auth.oauth2.client_id": OAuth2.CLIENT,
            "auth.oauth2.client_secret": OAuth2.CLIENT_SECRET,
            "auth.oauth2.token_url": url,
            "auth.oauth2.scope": "ROLE:ALL",
        }

    assert connect(proxied | conf).sql(f"SELECT count(*) n FROM {table}") == COUNT

    assert set(oauth.scopes) == {"ROLE:ALL"}
    assert {request.path for request in issuer.log} == {"/realm/token"}
    assert front.requests(gateway.get_token) == []


def test_a_token_is_renewed_before_it_expires(table, rest, front, store, proxied, connect):
    front.layers.append(oauth := OAuth2(lifetime=2))
    for step in (oauth.outlive, front.answers.clear):
        store.layers.append(Fault(faults.write_data, faults.after(step), times=1))

    connect(proxied | {"credential": OAuth2.CREDENTIAL}).optimize(table, ZORDER)

    rest.assert_rewritten(table, DATA)
    assert len(oauth.scopes) > 1
    assert set(oauth.scopes) == {"catalog"}
    assert front.statuses(faults.commit) == [200]
    assert 401 not in front.statuses()


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_is_renewed_when_it_is_refused(status, table, rest, front, proxied, connect):
    oauth = OAuth2(expired_status=status)
    front.layers += [Fault(faults.commit, faults.after(oauth.revoke), times=1), oauth]

    connect(proxied | {"credential": OAuth2.CREDENTIAL}).optimize(table, ZORDER)

    assert front.statuses(faults.commit) == [status, 200]
    rest.assert_rewritten(table, DATA)


@pytest.mark.parametrize(("service", "source"), [("glue", "properties"), ("s3tables", "variables")])
def test_sigv4(service, source, rest, front, proxied, connect):
    """The prefix, the namespace and the warehouse all need escaping, which signers get wrong."""
    arn, prefix = "arn:aws:s3tables:eu-west-1:0:bucket/a b", "arn%3Aaws%3As3tables%3Abucket%2Fa"
    key, secret, token = "AKIDSIGNER", f"signer-{SECRET}", f"session/{SECRET}+="
    front.layers += [
        gateway.require_sigv4(service, "us-east-2", key, secret, token),
        gateway.configure(overrides={"prefix": prefix}),
        gateway.under_prefix(prefix),
        gateway.unit_separator,
    ]
    rest.catalog.create_namespace(f"db.{service}")
    rest.catalog.create_table(name := f"db.{service}.t", DATA.schema).append(DATA)
    conf = proxied | {"warehouse": arn, "rest.sigv4-enabled": "true"}
    conf |= {"rest.signing-region": "us-east-2", "rest.signing-name": service}
    keys = {"access-key-id": key, "secret-access-key": secret, "session-token": token}
    if source == "properties":
        icefold = connect(conf | {f"client.{name}": value for name, value in keys.items()})
    else:
        icefold = connect(conf)
        for variable, value in keys.items():
            icefold.environment[f"AWS_{variable.upper().replace('-', '_')}"] = value
    icefold.environment["AWS_REGION"] = REGION

    icefold.sql(f"SHOW TABLES IN db.{service}; OPTIMIZE {name} {ZORDER}")

    rest.assert_rewritten(name, DATA)
    assert 403 not in front.statuses()
    assert front.log[0].query == {"warehouse": arn}


def test_the_server_configures_the_client(table, front, store, minio, connect):
    """Its overrides beat the client's properties, which beat its defaults."""
    defaults = minio.properties(store.url) | {"s3.access-key-id": "wrong"}
    front.layers += [
        gateway.configure(defaults, overrides={"prefix": "catalogs/main"}),
        gateway.under_prefix("catalogs/main"),
    ]
    conf = {"uri": f"{front.url}/", "prefix": "mine"}
    conf["s3.access-key-id"] = minio.properties()["s3.access-key-id"]

    assert connect(conf).sql(f"SELECT count(DISTINCT id) n FROM {table}") == COUNT
    assert store.requests(faults.read_data)


def test_a_prefix_of_the_clients_own(table, front, proxied, connect):
    front.layers.append(gateway.under_prefix("mine"))
    assert connect(proxied | {"prefix": "mine"}).sql(f"SELECT count(*) n FROM {table}") == COUNT


def test_paged_listings(rest, front, proxied, connect):
    names = [f"paged_{number}" for number in range(5)]
    for name in names:
        rest.catalog.create_namespace(name)
        rest.catalog.create_table(f"paged_0.{name}", DATA.schema)
    front.layers.append(gateway.small_pages)
    icefold = connect(proxied)

    assert [row["tableName"] for row in icefold.sql("SHOW TABLES IN paged_0")] == names
    assert len(front.requests(faults.matching("GET", "/paged_0/tables$"))) == 3
    assert [row["namespace"] for row in icefold.sql("SHOW NAMESPACES LIKE 'paged*'")] == names
    assert front.requests(faults.load_table) == []


@pytest.mark.parametrize("style", ["config", "storage-credentials"])
def test_vended_credentials_belong_to_their_table(style, table, rest, minio, front, store, connect):
    front.layers.append(Vendor(minio, store.url, style))
    other, copy = rest.create(DATA), rest.new_name()

    connect({"uri": front.url, **minio.address(store.url)}).sql(
        f"OPTIMIZE {table} {ZORDER};"
        f"CREATE TABLE {copy} AS SELECT a.* FROM {table} a JOIN {other} b ON a.text = b.text"
    )

    rest.assert_rewritten(table, DATA)
    rest.assert_holds(copy, DATA)
    assert 403 not in store.statuses()


@pytest.mark.parametrize("style", ["config", "storage-credentials"])
def test_vended_credentials_are_renewed(style, table, rest, minio, front, store, connect):
    front.layers.append(vendor := Vendor(minio, store.url, style, lifetime=2))
    store.layers += [Fault(faults.read_data, faults.after(vendor.outlive), 1), vendor.guard_writes]

    connect({"uri": front.url, **minio.address(store.url)}).optimize(table, ZORDER)

    rest.assert_rewritten(table, DATA)
    assert 400 not in store.statuses()


def test_scans_and_commits_are_reported(table, rest, front, proxied, connect):
    icefold, before = connect(proxied), rest.head(table)

    icefold.sql(f"SELECT b FROM {table} WHERE id = 0")
    (scan,) = (request.json() for request in front.requests(faults.report))
    result = icefold.optimize(table, ZORDER)
    reports = [request.json() for request in front.requests(faults.report)]
    (commit,) = (report for report in reports if report["report-type"] == "commit-report")

    assert (scan["report-type"], scan["snapshot-id"]) == ("scan-report", before)
    assert "b" in scan["projected-field-names"]
    assert scan["metrics"]["result-data-files"] == {"unit": "count", "value": 1}
    assert (commit["operation"], commit["snapshot-id"]) == ("replace", result["snapshot_id"])
    assert commit["metrics"]["removed-data-files"] == {"unit": "count", "value": 2}
    # Java's parser accepts them.
    assert set(front.statuses(faults.report)) == {204}


@pytest.mark.parametrize("fault", [faults.answer(faults.rest_error(500)), faults.hang])
def test_a_lost_report_fails_nothing(fault, table, rest, front, proxied, connect):
    front.layers.append(lost := Fault(faults.report, fault))
    connect(proxied).optimize(table, ZORDER)
    assert lost.hits
    rest.assert_rewritten(table, DATA)
