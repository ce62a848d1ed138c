"""A catalog's settings are obeyed, or refused by name before any write."""

from dataclasses import replace

import pytest

from harness import files_under
from remote import faults, gateway
from remote.certificates import Certificates
from remote.gateway import OAuth2
from remote.postgres import PASSWORD, USER, start_postgres
from remote.process import HOST, SECRET
from remote.proxy import Response
from samples import points

DATA = points(10)
COUNT = [{"n": len(DATA)}]
BASIC = {"auth.type": "basic", "auth.basic.username": "me", "auth.basic.password": SECRET}


@pytest.fixture(scope="module")
def table(rest):
    return rest.create(DATA)


@pytest.fixture(scope="module")
def count(table):
    return f"SELECT count(id) n FROM {table}"


def with_table(name, config):
    """A layer that adds `config` to the answer when the table is loaded."""

    def layer(request, forward):
        response = forward(request)
        if not (faults.load_table(request) and request.path.endswith(name.removeprefix("db."))):
            return response
        result = response.json()
        return Response.of_json(200, result | {"config": result.get("config", {}) | config})

    return layer


def authorizations(requests):
    return {request.headers.get("authorization") for request in requests}


@pytest.mark.parametrize(
    ("conf", "sent"),
    [
        ({"auth.type": "noop"}, None),
        ({"rest.auth.type": "none"}, None),
        (BASIC, gateway.basic("me", SECRET)),
        ({"auth.type": "noop", "header.Authorization": "Own 1"}, "Own 1"),
    ],
    ids=["noop", "none", "basic", "header"],
)
def test_other_kinds_of_authentication_send_no_token(
    conf, sent, table, count, front, proxied, connect
):
    front.layers.append(with_table(table, {"token": f"table-{SECRET}"}))
    unused = {"token": f"token-{SECRET}", "credential": OAuth2.CREDENTIAL}

    assert connect(proxied | unused | conf).sql(count) == COUNT

    assert authorizations(front.log) == {sent}
    assert front.requests(faults.report)
    assert front.requests(gateway.get_token) == []


def test_a_tables_token_serves_that_table_alone(rest, front, store, proxied, connect):
    own, other = rest.create(DATA), rest.create(DATA)
    front.layers.append(with_table(own, {"token": f"table-{SECRET}"}))

    connect(proxied | {"token": f"catalog-{SECRET}"}).sql(
        f"INSERT INTO {own} SELECT * FROM {other}; INSERT INTO {other} SELECT * FROM {own}"
    )

    for name, whose in {own: "table", other: "catalog"}.items():
        posts = front.requests(faults.matching("POST", name.removeprefix("db.")))
        assert any(map(faults.commit, posts))
        assert authorizations(posts) == {f"Bearer {whose}-{SECRET}"}
    assert authorizations(front.requests(faults.load_table)) == {f"Bearer catalog-{SECRET}"}
    assert not any(SECRET in str(request.headers) for request in store.log)


def test_a_tables_token_is_not_shown_when_it_is_refused(rest, front, proxied, connect):
    name, token = rest.create(DATA), f"table-{SECRET}"
    refusal = faults.rest_error(401, "NotAuthorizedException", f"{token} is not valid")
    front.layers.append(with_table(name, {"token": token}))
    front.layers.append(faults.Fault(faults.commit, faults.answer(refusal)))

    assert "401" in connect(proxied).error_line(f"INSERT INTO {name} SELECT * FROM {name}")
    assert rest.objects(name) == rest.reachable(name)


def test_the_servers_settings_for_authentication(count, front, proxied, connect):
    front.layers += [oauth := OAuth2(), gateway.configure(overrides={"scope": "ROLE:ALL"})]
    assert connect(proxied | {"credential": OAuth2.CREDENTIAL}).sql(count) == COUNT
    assert oauth.scopes == ["catalog", "ROLE:ALL"]


@pytest.mark.parametrize("source", ["user", "server", "table"])
def test_planning_on_the_server_is_refused(source, table, count, front, store, proxied, connect):
    mode = {"scan-planning-mode": "SERVER" if source == "table" else "server"}
    layers = {"server": [gateway.configure(overrides=mode)], "table": [with_table(table, mode)]}
    front.layers += layers.get(source, [])
    icefold = connect(proxied | mode if source == "user" else proxied)

    for statement in (count, f"OPTIMIZE {table}"):
        assert "scan-planning-mode" in icefold.error_line(statement)
    assert store.log == []


def test_a_table_may_leave_planning_to_the_client(table, count, front, proxied, connect):
    front.layers.append(with_table(table, {"scan-planning-mode": "client"}))
    assert connect(proxied | {"scan-planning-mode": "server"}).sql(count) == COUNT


@pytest.mark.parametrize("source", ["ssl.cabundle", "REQUESTS_CA_BUNDLE"])
def test_a_bundle_replaces_the_roots_for_the_catalog(
    source, count, rest_conf, rest_port, certificates, proxy, connect, tmp_path
):
    front, stranger = proxy(rest_port, certificates.context()), Certificates(tmp_path)
    conf, bundle = rest_conf | {"uri": front.url}, {source: str(stranger.authority)}
    usual, narrow = connect(conf), connect(conf | bundle if source.islower() else conf)
    for icefold in (usual, narrow):
        icefold.environment["SSL_CERT_FILE"] = str(certificates.authority)
    narrow.environment |= bundle if source.isupper() else {}

    assert "certificate" in narrow.error_line(count)
    assert front.log == []
    assert usual.sql(count) == COUNT


def test_a_bundle_adds_to_the_roots_for_a_store(
    count, rest_port, minio, certificates, proxy, connect, tmp_path
):
    private = Certificates(tmp_path)
    front, store = proxy(rest_port, private.context()), proxy(minio.port, certificates.context())
    conf = {"uri": front.url, "ssl.cabundle": private.authority, **minio.properties(store.url)}
    icefold = connect(conf)
    icefold.environment["SSL_CERT_FILE"] = str(certificates.authority)
    assert icefold.sql(count) == COUNT


@pytest.mark.parametrize("login", [{}, {"username": "me", "password": SECRET}], ids=len)
def test_a_proxy_for_the_catalog(login, count, front, store, proxied, closed, connect):
    """Nothing listens at the catalog's own address."""
    uri = f"http://{HOST}:{closed}"
    front.layers.append(
        lambda request, forward: forward(replace(request, target=request.target.removeprefix(uri)))
    )
    parts = {"hostname": HOST, "port": front.url.rpartition(":")[2], **login}
    conf = proxied | {f"rest.client.proxy.{key}": value for key, value in parts.items()}

    assert connect(conf | {"uri": uri}).sql(count) == COUNT

    assert all(request.target.startswith(f"{uri}/v1/") for request in front.log)
    sent = {request.headers.get("proxy-authorization") for request in front.log}
    assert sent == {gateway.basic("me", SECRET) if login else None}
    assert not any("proxy-authorization" in request.headers for request in store.log)


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("rest.client.tls.configurer-impl", "rest.client.tls.configurer-impl"),
        ("auth.impl", "auth.impl"),
        ("rest.auth.sigv4.delegate-auth-type", "rest.auth.sigv4.delegate-auth-type"),
        ("rest.client.proxy.hostname", "rest.client.proxy.port"),
        ("rest.client.proxy.password", "rest.client.proxy.username"),
        ("auth.oauth2.client_secret", "auth.oauth2.client_id"),
        ("auth.basic.username", "auth.type"),
        ("ssl.client.key", "ssl.client.cert"),
        ("credentail", "did you mean credential?"),
        ("s3.secret-acess-key", "did you mean s3.secret-access-key?"),
        ("s3.sse.typ", "did you mean s3.sse.type?"),
        ("s3.write.storage_class", "did you mean s3.write.storage-class?"),
        ("s3.write.tag.team", "did you mean s3.write.tags."),
        ("table-defaults.write.data.path", "did you mean table-default."),
        ("icefold.auto-optimize", "icefold.auto-optimize"),
    ],
)
def test_refused_before_the_catalog_is_asked(key, named, count, front, proxied, connect):
    message = connect(proxied | {key: SECRET}).error(count).splitlines()[-1]
    assert named in message
    assert front.log == []


def test_a_server_may_send_what_nobody_knows(count, front, proxied, connect):
    theirs = {"s3.sse.typ": "x", "vendor.feature": "on", "s3.delete-enabled": "false"}
    front.layers.append(gateway.configure(theirs, {"cache-enabled": "false"}))
    assert connect(proxied).sql(count) == COUNT


@pytest.mark.parametrize("source", ["sql", "rest", "server"])
def test_defaults_and_overrides_for_new_tables(source, request, connect):
    conf = {"table-default.a": "default", "table-default.b": "default"}
    conf |= {"table-override.c": "override", "table-default.format-version": "1"}
    conf["table-default.write.parquet.compression-codec"] = "gzip"
    lake = request.getfixturevalue("sql" if source == "sql" else "rest")
    if source == "server":
        request.getfixturevalue("front").layers.append(gateway.configure(conf))
        icefold = connect(request.getfixturevalue("proxied"))
    else:
        icefold = connect(request.getfixturevalue(f"{source}_conf") | conf)
    empty, filled, own = lake.new_name(), lake.new_name(), "TBLPROPERTIES ('b'='own', 'c'='own')"

    icefold.sql(f"CREATE TABLE {empty} (id INT) {own}; CREATE TABLE {filled} {own} AS SELECT 1 id")

    for made in map(lake.table, (empty, filled)):
        found = [made.properties[key] for key in ("a", "b", "c", "write.parquet.compression-codec")]
        assert found == ["default", "own", "override", "gzip"]
        assert made.format_version == 1


@pytest.fixture(scope="module")
def plain(certificates):
    with start_postgres(certificates, tls=False) as server:
        yield server


@pytest.fixture
def jdbc(connect, tmp_path):
    """Makes an `icefold` command for a database, from a query string and more properties."""

    def make(server, query, conf, database="postgres"):
        own = server.java_properties(database) | {"warehouse": tmp_path / "warehouse"}
        return connect(own | {"uri": own["uri"] + query} | conf)

    return make


VERIFYING = [
    ("?ssl=true", {}),
    ("?ssl", {}),
    ("", {"jdbc.ssl": "true"}),
    ("", {"jdbc.sslmode": "verify-full"}),
    ("?sslmode=verify-ca", {"jdbc.sslmode": "disable"}),
]
ENCRYPTING = [
    ("", {"jdbc.sslmode": "require"}),
    ("", {"jdbc.useSSL": "true"}),
    ("?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", {}),
]
ONE = "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS id; SELECT id FROM t"


@pytest.mark.parametrize(("query", "conf"), VERIFYING + ENCRYPTING, ids=str)
def test_no_login_to_a_server_without_tls(query, conf, plain, jdbc, tmp_path):
    assert "TLS" in jdbc(plain, query, conf).error_line(ONE)
    assert files_under(tmp_path / "warehouse") == set()


def test_tls_is_not_needed_unless_asked_for(plain, jdbc):
    database = plain.create_database("unasked")
    for query in ("", "?ssl=false"):
        assert jdbc(plain, query, {}, database).sql(ONE) == [{"id": 1}]


@pytest.mark.parametrize(("query", "conf"), VERIFYING, ids=str)
def test_the_servers_certificate_is_checked(query, conf, sql, postgres, certificates, jdbc):
    doubting = jdbc(postgres, query, conf, "lake")
    trusting = jdbc(postgres, query, conf | {"jdbc.sslrootcert": certificates.authority}, "lake")

    assert "certificate" in doubting.error_line("SHOW NAMESPACES")
    assert {"namespace": "db"} in trusting.sql("SHOW NAMESPACES")


@pytest.mark.parametrize(("query", "conf"), ENCRYPTING, ids=str)
def test_tls_without_a_check(query, conf, sql, postgres, jdbc):
    assert {"namespace": "db"} in jdbc(postgres, query, conf, "lake").sql("SHOW NAMESPACES")


def test_the_drivers_usual_root_certificate(sql, postgres, certificates, jdbc):
    icefold = jdbc(postgres, "?ssl=true", {}, "lake")
    (icefold.home / ".postgresql").mkdir()
    (icefold.home / ".postgresql" / "root.crt").write_bytes(certificates.authority.read_bytes())
    assert {"namespace": "db"} in icefold.sql("SHOW NAMESPACES")


@pytest.mark.parametrize(
    ("query", "conf", "named"),
    [
        (f"?sslpassword={SECRET}", {}, "sslpassword"),
        ("", {"jdbc.sslpassword": SECRET}, "sslpassword"),
        ("?channelBinding=require", {}, "channelBinding"),
        ("?readOnly=true", {}, "readOnly"),
        ("", {"jdbc.sslmode": "verify_full"}, "sslmode"),
        ("?ssl_mode=verify-full", {}, "did you mean sslmode"),
        ("", {"jdbc.sslmod": "verify-full"}, "sslmod"),
    ],
    ids=str,
)
def test_refused_parameters_of_a_connection(query, conf, named, plain, jdbc, tmp_path):
    assert named in jdbc(plain, query, conf).error_line(ONE)
    assert files_under(tmp_path / "warehouse") == set()


def test_libpqs_spelling_of_ssl(plain, connect):
    uri = f"postgresql://{USER}:{PASSWORD}@{HOST}:{plain.port}/postgres?ssl=true"
    assert "TLS" in connect({"uri": uri}).error_line("SHOW NAMESPACES")


@pytest.mark.parametrize("key", ["init_catalog_tables", "jdbc.init-catalog-tables"])
def test_a_catalog_is_not_made_against_the_users_will(key, plain, jdbc, tmp_path):
    database = plain.create_database(f"made_{len(key)}")
    careful = jdbc(plain, "", {key: "false"}, database)

    assert "iceberg_" in careful.error_line(ONE)
    assert plain.execute(database, "SELECT to_regclass('iceberg_tables')") == [(None,)]
    assert files_under(tmp_path / "warehouse") == set()

    jdbc(plain, "", {}, database).sql(ONE)
    assert careful.sql(ONE) == [{"id": 1}]
