"""Each guard of the server refuses. Whatever is out of bounds is in a folder that a test made."""

import http.client
import json
import os
import shutil
import socket
import ssl
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import BINARY, Icefold, Warehouse, age, files_under, pairs, stray
from remote.certificates import Certificates
from remote.cluster import CLUSTER_SECRET, Node, private_network, start_cluster
from remote.process import HOST, SECRET, closed_port
from serve.clients import ENDLESS, command, connect, endless, inserts, once, psql
from serve.server import ANY_PORTS, TOKEN, Server, eventually

OUTSIDE = "outside the warehouses"
NOT_OVER_THE_NETWORK = "not allowed over the network"
COLUMNS = "(id BIGINT, part STRING)"
#: What the files outside hold, which no answer may.
PRIVATE = f"private-{SECRET}"
ROUTES = [
    ("GET", "/metrics", None),
    ("GET", "/api/v1/status", None),
    ("GET", "/api/v1/tables", None),
    ("GET", "/api/v1/table?name=db.t", None),
    ("GET", "/api/v1/runs", None),
    ("GET", "/api/v1/queries", None),
    ("POST", "/api/v1/sql", {"sql": "DROP TABLE db.t"}),
    ("POST", "/api/v1/optimize", {"table": "db.t", "keys": ["id"]}),
    ("POST", "/api/v1/cancel", {"id": "1"}),
]


def contents(folder):
    return {file: file.read_bytes() for file in files_under(folder)}


def write_sources(folder):
    folder.mkdir(parents=True)
    row = {"id": 1, "part": PRIVATE}
    (folder / "rows.csv").write_text(f"id,part\n1,{PRIVATE}\n")
    (folder / "rows.json").write_text(json.dumps(row) + "\n")
    (folder / "hive").mkdir()
    pq.write_table(pa.Table.from_pylist([row]), folder / "hive/rows.parquet")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("guards")


@pytest.fixture(scope="module")
def warehouse(root):
    return Warehouse(root / "lake")


@pytest.fixture(scope="module")
def outside(root):
    """Its name begins with the warehouse's, so that comparing text would not do."""
    write_sources(root / "lake-private")
    return root / "lake-private"


@pytest.fixture(scope="module")
def icefold(warehouse, outside):
    """The operator's own command, which has no fence. It makes tables that reach outside."""
    icefold = Icefold(warehouse.path)
    tables = {
        "t": "",
        "far": f"LOCATION '{outside}/far'",
        "far_data": f"TBLPROPERTIES ('write.data.path' = '{outside}/far_data')",
        "far_metadata": f"TBLPROPERTIES ('write.metadata.path' = '{outside}/far_metadata')",
    }
    for name, clause in tables.items():
        rows = inserts(f"db.{name}", 2, part="a" if name == "t" else PRIVATE)
        icefold.sql(f"CREATE TABLE db.{name} {COLUMNS} {clause}; {rows}")
    stray(outside / "far/data/orphan.parquet")
    stray(outside / "far_data/orphan.parquet")
    (warehouse.path / "link").symlink_to(outside)
    (warehouse.path / "link.csv").symlink_to(outside / "rows.csv")
    (warehouse.path / "dangling").symlink_to(outside / "not-yet")
    age(*files_under(outside))
    return icefold


@pytest.fixture(scope="module")
def server(root, warehouse, icefold):
    write_sources(root / "allowed")
    flags = ["--allow-host", "lake.example", "--allow-location", root / "allowed"]
    # Or else the tables outside would stop every clean-up before it met the fence.
    flags += ["--conf", "cleanup.ignore-unreadable-tables=db.far,db.far_data,db.far_metadata"]
    with Server(warehouse.path, *flags, "--max-queries", 2, "--interval", "1h") as server:
        yield server


@pytest.fixture
def untouched(warehouse, icefold, outside):
    """Fails the test if it changes anything outside, or the table db.t."""

    def state():
        return contents(outside), set(outside.rglob("*")), warehouse.metadata_location("db.t")

    before = state()
    yield
    assert state() == before


def refusal(server, sql, status=403):
    """Run `sql` on both ports, which must refuse it alike. Return the message and the SQLSTATE."""
    reply = server.request("POST", "/api/v1/sql", {"sql": sql})
    message = reply.error(status)
    assert PRIVATE not in reply.text
    with connect(server) as connection, pytest.raises(psycopg.Error) as failure:
        connection.execute(sql)
    assert failure.value.diag.message_primary.split()[-3:] == message.split()[-3:]
    return message, failure.value.sqlstate


# The token


@pytest.mark.parametrize(
    "credential",
    [None, "", "Bearer", "Bearer wrong", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN],
    ids=["none", "empty", "no token", "wrong", "shorter", "longer", "no scheme"],
)
def test_http_needs_the_token(credential, server, untouched):
    for method, path, body in ROUTES:
        server.request(method, path, body, {"Authorization": credential}).error(401)


def test_the_token_counts_only_in_its_header(server):
    headers = {"Authorization": None, "Cookie": f"token={TOKEN}"}
    server.request("GET", f"/api/v1/tables?token={TOKEN}", None, headers).error(401)


def test_the_health_check_and_the_console_need_no_token(server):
    assert server.request("GET", "/healthz", None, {"Authorization": None}).text.strip() == "ok"
    page = server.request("GET", "/", None, {"Authorization": None})
    assert (page.status, page.headers.get_content_type()) == (200, "text/html")
    assert TOKEN not in page.text


@pytest.mark.parametrize("path", ["/../Cargo.toml", "/%2e%2e/Cargo.toml", "/..%2fCargo.toml"])
def test_only_the_console_is_served(path, server):
    assert server.request("GET", path).status == 404


def test_every_answer_forbids_foreign_scripts_and_frames(server):
    for path in ("/", "/api/v1/status", "/api/v1/nothing"):
        for headers in ({}, {"Authorization": None}, {"Host": "other.example"}):
            reply = server.request("GET", path, None, headers)
            policy = reply.headers["Content-Security-Policy"]
            assert "default-src 'self'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "Set-Cookie" not in reply.headers
            assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    "password", ["wrong", TOKEN[:-1], f"{TOKEN}x"], ids=["wrong", "shorter", "longer"]
)
def test_postgres_needs_the_token(password, server):
    with pytest.raises(psycopg.OperationalError, match=r"(?i)password"):
        connect(server, password=password)


def test_the_token_does_not_travel_to_the_postgres_port(server):
    connect(server, require_auth="scram-sha-256").close()
    assert "no password supplied" in psql(server, "-c", "SELECT 1", PGPASSWORD="").stderr


def message(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


@pytest.mark.parametrize("started", [False, True], ids=["at once", "in place of the password"])
def test_postgres_runs_nothing_before_the_password(started, server, untouched):
    with socket.create_connection((HOST, server.pg_port), timeout=30) as client:
        if started:
            client.sendall(message(b"", b"\0\3\0\0user\0me\0\0"))
            assert client.recv(1000).startswith(b"R")
        client.sendall(message(b"Q", b"DROP TABLE db.t\0"))
        try:
            answer = client.recv(1000)
        except ConnectionResetError:
            answer = b""
    assert answer[:1] in (b"", b"E")


def listening(process):
    """The addresses of a process's listening sockets, as the kernel has them."""
    own = {os.readlink(each) for each in Path(f"/proc/{process.pid}/fd").iterdir()}
    found = set()
    for table in Path(f"/proc/{process.pid}/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in own:
                address, port = fields[1].split(":")
                found.add((".".join(map(str, bytes.fromhex(address)[::-1])), int(port, 16)))
    return found


def test_by_default_it_binds_loopback_and_makes_up_a_token(tmp_path):
    with Server(tmp_path, token=None, ports=()) as server:
        assert listening(server.process) == {("127.0.0.1", 8420), ("127.0.0.1", 5433)}
        assert server.stderr.splitlines() == [
            "console: http://127.0.0.1:8420/",
            "postgres: 127.0.0.1:5433",
            f"token: {server.token}",
            "ready",
        ]
        assert server.sql("SELECT 1 AS n") == [{"n": 1}]
        connect(server).close()
    with Server(tmp_path, token=None, ports=ANY_PORTS[:2]) as second:
        assert listening(second.process) == {(HOST, second.http_port)}
    assert second.token != server.token
    assert len(second.token) >= 22


def test_an_empty_token_is_refused(tmp_path):
    icefold = Icefold(tmp_path / "lake")
    icefold.environment["ICEFOLD_TOKEN"] = ""
    assert "ICEFOLD_TOKEN" in command(icefold, *ANY_PORTS, status=1)[1]


# TLS


def test_with_a_certificate_both_ports_need_tls(tmp_path):
    keys = Certificates(tmp_path)
    flags = ("--tls-cert", keys.server, "--tls-key", keys.server_key)
    with Server(tmp_path / "lake", *flags, authority=keys.authority) as server:
        assert server.url.startswith("https://")
        assert server.sql("SELECT 1 AS n") == [{"n": 1}]
        with connect(server, sslmode="verify-full", sslrootcert=keys.authority) as connection:
            assert connection.pgconn.ssl_in_use
            assert connection.execute("SELECT 1").fetchall() == [(1,)]
        verified = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": str(keys.authority)}
        assert psql(server, "-t", "-c", "SELECT 1", **verified).stdout == "1\n"

        with pytest.raises(psycopg.OperationalError, match=r"TLS|SSL"):
            connect(server, sslmode="disable")
        with pytest.raises(psycopg.OperationalError, match=r"(?i)password"):
            connect(server, sslmode="require", password="wrong")
        with closing(http.client.HTTPConnection(HOST, server.http_port, timeout=30)) as plain:
            plain.request("GET", "/healthz")
            with pytest.raises((http.client.HTTPException, ConnectionError)):
                plain.getresponse()
        distrustful = http.client.HTTPSConnection(HOST, server.http_port, timeout=30)
        with pytest.raises(ssl.SSLCertVerificationError):
            distrustful.connect()

    icefold = Icefold(tmp_path / "lake")
    command(icefold, *ANY_PORTS, *flags[:2], status=2)
    for key in (keys.client_key, keys.server, tmp_path / "missing.key"):
        assert "ready" not in command(icefold, *ANY_PORTS, *flags[:3], key, status=1)[1].split()


@pytest.fixture
def isolated(tmp_path):
    """Starts servers in a network of their own, where no address is open to anyone."""
    with private_network() as enter, closed_port() as closed, ExitStack() as stack:

        def start(*flags):
            serve = [*enter, BINARY.resolve(), "--warehouse", tmp_path / "lake", "serve", *flags]
            node = Node(list(map(str, serve)), tmp_path / "home", closed)
            stack.callback(node.kill)
            return node

        (tmp_path / "lake").mkdir()
        yield start


@pytest.mark.parametrize(
    "ports",
    [
        "--http 0.0.0.0:0",
        "--pg 0.0.0.0:0",
        "--http [::]:0",
        f"--http {HOST}:0 --pg 0.0.0.0:0",
        f"--http 0.0.0.0:0 --pg {HOST}:0 --read-only",
    ],
)
def test_no_port_is_bound_beyond_loopback_in_clear(ports, isolated):
    said = isolated(*ports.split()).ending(1)
    assert "--tls-cert" in said
    assert "--insecure" in said
    assert len(said.splitlines()) == 1


@pytest.mark.parametrize("how", ["tls", "insecure"])
def test_tls_or_insecure_allows_any_address(how, isolated, tmp_path):
    keys = Certificates(tmp_path)
    tls = ["--tls-cert", keys.server, "--tls-key", keys.server_key]
    flags = tls if how == "tls" else ["--insecure"]
    node = isolated("--http", "0.0.0.0:8420", "--pg", "0.0.0.0:5433", *flags)
    node.wait_for(r"\nready\n")
    assert listening(node.process) == {("0.0.0.0", 8420), ("0.0.0.0", 5433)}


def test_localhost_counts_as_loopback(isolated):
    node = isolated("--http", "localhost:8420")
    node.wait_for(r"\nready\n")
    assert [port for _, port in listening(node.process)] == [8420]


# Host and Origin


@pytest.mark.parametrize(
    "host",
    ["other.example", "localhost.other.example", "127.0.0.1.other.example", "xlake.example", ""],
)
def test_a_foreign_host_is_refused(host, server, untouched):
    for method, path, body in [("GET", "/", None), *ROUTES]:
        for header in (host, f"{host}:{server.http_port}"):
            assert "Host" in server.request(method, path, body, {"Host": header}).error(403)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", "lake.example", "LOCALHOST"])
def test_its_own_names_are_accepted(host, server):
    for name in (host, f"{host}:{server.http_port}"):
        headers = {"Host": name, "Origin": f"http://{name}"}
        assert server.request("GET", "/api/v1/status", None, headers).status == 200


@pytest.mark.parametrize(
    "origin",
    ["http://other.example", "null", "", "http://127.0.0.1:1", "{own}.other.example", "{own}0"],
)
def test_a_foreign_origin_is_refused(origin, server, untouched):
    headers = {"Origin": origin.format(own=server.url)}
    for method, path, body in [("OPTIONS", "/api/v1/sql", None), *ROUTES]:
        assert "Origin" in server.request(method, path, body, headers).error(403)


def test_a_proxy_may_pass_on_an_allowed_origin(server):
    headers = {"Origin": "https://lake.example"}
    assert server.request("POST", "/api/v1/sql", {"sql": "SELECT 1"}, headers).status == 200


# Read-only mode

WRITES = [
    "INSERT INTO db.t VALUES (9, 'a')",
    "INSERT OVERWRITE db.t VALUES (9, 'a')",
    "INSERT INTO db.t.branch_side VALUES (9, 'a')",
    "/* SELECT */ insert into db.t SELECT * FROM db.t",
    "INSERT INTO db.t WITH old AS (SELECT * FROM db.t) SELECT * FROM old",
    "EXPLAIN ANALYZE INSERT INTO db.t VALUES (9, 'a')",
    "SELECT 1; DELETE FROM db.t",
    "DELETE FROM db.t WHERE id = 1",
    "EXPLAIN ANALYZE DELETE FROM db.t WHERE id = 1",
    "TRUNCATE TABLE db.t",
    "OPTIMIZE db.t FULL",
    "EXPLAIN ANALYZE OPTIMIZE db.t FULL",
    "VACUUM db.t RETAIN 0 HOURS",
    "CREATE TABLE db.new (id INT)",
    "CREATE TABLE db.new AS SELECT 1 AS id",
    "DROP TABLE db.t",
    "DROP TABLE db.t PURGE",
    "CREATE NAMESPACE new",
    "CREATE SCHEMA new",
    "DROP NAMESPACE db CASCADE",
    "ALTER TABLE db.t ADD COLUMN extra INT",
    "ALTER TABLE db.t ADD PARTITION FIELD part",
    "ALTER TABLE db.t WRITE ORDERED BY id",
    "ALTER TABLE db.t CLUSTER BY (id)",
    "ALTER TABLE db.t SET TBLPROPERTIES ('k' = 'v')",
    "ALTER TABLE db.t UNSET TBLPROPERTIES ('icefold.auto-optimize')",
    "ALTER TABLE db.t CREATE TAG new",
    "ALTER TABLE db.t DROP BRANCH side",
    "CALL system.rewrite_data_files('db.t', options => map('rewrite-all', 'true'))",
    "CALL system.rewrite_position_delete_files('db.t')",
    "CALL system.rewrite_manifests('db.t')",
    "CALL system.expire_snapshots('db.t', now())",
    "CALL system.remove_orphan_files('db.t')",
    "CALL system.rollback_to_snapshot('db.t', {first})",
    "CALL system.rollback_to_timestamp('db.t', now())",
    "CALL system.set_current_snapshot('db.t', {first})",
    "CALL system.fast_forward('db.t', 'side', 'main')",
    "CALL system.register_table('db.new', '{metadata}')",
    "CALL system.migrate('db.new', '{lake}/in/hive')",
    "CALL system.add_files('db.t', '{lake}/in/hive')",
    "CALL system.apply_changes('db.t', '{lake}/in/rows.json', key => 'id')",
]


class TestReadOnly:
    @pytest.fixture(scope="class")
    @classmethod
    def lake(cls, tmp_path_factory):
        """Has a table that is due, and must be the same in the end."""
        lake = Warehouse(tmp_path_factory.mktemp("read-only"))
        due = {"icefold.auto-optimize": "true", "icefold.auto-optimize.min-small-files": 2}
        Icefold(lake.path).sql(
            f"CREATE TABLE db.t {COLUMNS} TBLPROPERTIES ({pairs(due)}); {inserts('db.t', 2)};"
            f"ALTER TABLE db.t CREATE BRANCH side; {inserts('db.t', 1, 2)}"
        )
        write_sources(lake.path / "in")
        stray(lake.location("db.t") / "data/orphan.parquet")
        before = contents(lake.path)
        yield lake
        assert contents(lake.path) == before

    @pytest.fixture(scope="class")
    @classmethod
    def reader(cls, lake, tmp_path_factory):
        history = ("--history", tmp_path_factory.mktemp("history") / "history.db")
        with Server(lake.path, "--read-only", "--interval", "500ms", *history) as server:
            yield server

    @pytest.mark.parametrize("sql", WRITES)
    def test_a_write_is_refused(self, sql, reader, lake):
        first, metadata = lake.table("db.t").snapshots()[0], lake.metadata_location("db.t")
        sql = sql.format(lake=lake.path, first=first.snapshot_id, metadata=metadata)
        message, state = refusal(reader, sql)
        assert "read-only" in message
        assert state == "25006"

    def test_a_prepared_write_is_refused(self, reader):
        with connect(reader) as connection, pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute("INSERT INTO db.t VALUES (%s, %s)", [9, "a"], prepare=True)

    def test_no_setting_of_a_client_allows_writes(self, reader):
        with connect(reader, options="-c default_transaction_read_only=off") as connection:
            for setting in (
                "SET default_transaction_read_only = off",
                "SET transaction_read_only = off",
                "BEGIN READ WRITE",
            ):
                with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
                    connection.execute(f"{setting}; DELETE FROM db.t")

    def test_nothing_is_optimized(self, reader):
        reply = reader.request("POST", "/api/v1/optimize", {"table": "db.t"})
        assert "read-only" in reply.error(403)
        reader.wait_for_rounds()
        assert reader.get("status")["read_only"] is True
        assert reader.get("tables")["tables"][0]["due"]
        assert reader.get("runs") == {"runs": [], "table_uuid": None}

    @pytest.mark.parametrize(
        "sql",
        [
            "SELECT * FROM db.t",
            "SELECT * FROM db.t.files",
            "SELECT * FROM clustering_info('db.t', 'id')",
            "EXPLAIN ANALYZE SELECT * FROM db.t",
            "EXPLAIN OPTIMIZE db.t FULL",
            "DESCRIBE db.t",
            "SHOW CREATE TABLE db.t",
            "USE db; SET TIME ZONE 'Asia/Tokyo'; SHOW TABLES",
        ],
    )
    def test_reading_works(self, sql, reader):
        assert reader.sql(sql)


# The fence

SPELLINGS = [
    "{outside}",
    "file://{outside}",
    "file:{outside}",
    "{lake}/../lake-private",
    "{lake}/db/../../lake-private",
    "{lake}/link",
    "{lake}/link/hive/..",
    "{relative}",
]
READS = [
    "SELECT * FROM read_csv('{0}/rows.csv')",
    "SELECT * FROM read_csv('{0}/*.csv')",
    "SELECT * FROM read_json('{0}/rows.json')",
    "SELECT * FROM read_parquet('{0}/hive')",
    "SELECT * FROM csv.`{0}/rows.csv`",
    "SELECT * FROM json.`{0}/rows.json`",
    "SELECT * FROM parquet.`{0}/hive`",
    "SELECT * FROM '{0}/rows.csv'",
    "SELECT (SELECT max(part) FROM '{0}/hive/rows.parquet')",
    "EXPLAIN SELECT * FROM read_csv('{0}/rows.csv')",
    "CREATE VIEW v AS SELECT * FROM read_csv('{0}/rows.csv'); SELECT * FROM v",
    "CREATE TABLE db.copied AS SELECT * FROM read_csv('{0}/rows.csv')",
    "INSERT INTO db.t SELECT * FROM '{0}/rows.csv'",
    "DELETE FROM db.t WHERE id IN (SELECT id FROM read_json('{0}/rows.json'))",
    "CALL system.migrate('db.migrated', '{0}/hive')",
    "CALL system.add_files('db.t', '{0}/hive')",
    "CALL system.add_files('db.t', '`parquet`.`{0}/hive`')",
    "CALL system.apply_changes('db.t', '{0}/rows.json', key => 'id')",
]
PATH_PROPERTIES = [
    "'write.data.path' = '{0}'",
    "'write.metadata.path' = '{0}'",
    "'write.folder-storage.path' = '{0}'",
    "'write.object-storage.enabled' = 'true', 'write.object-storage.path' = '{0}'",
]


@pytest.fixture(params=SPELLINGS)
def spelled(request, server, warehouse, outside):
    relative = os.path.relpath(outside, server.home)
    return request.param.format(outside=outside, lake=warehouse.path, relative=relative)


@pytest.mark.parametrize("sql", READS)
def test_no_statement_reads_outside(sql, server, outside, untouched):
    message, state = refusal(server, sql.format(outside))
    assert OUTSIDE in message
    assert "--allow-location" in message
    assert state == "42501"


def test_no_spelling_reaches_outside(spelled, server, warehouse, untouched):
    assert OUTSIDE in server.error(READS[0].format(spelled), 403)
    assert OUTSIDE in server.error(READS[3].format(spelled), 403)
    name = warehouse.new_name()
    create = f"CREATE TABLE {name} LOCATION '{spelled}/new' AS SELECT 1 AS id"
    assert OUTSIDE in server.error(create, 403)
    assert not warehouse.catalog.table_exists(name)


def test_no_link_reaches_outside(server, warehouse, untouched):
    for path in ("link.csv", "link*.csv"):
        reply = server.request("POST", "/api/v1/sql", {"sql": f"FROM '{warehouse.path}/{path}'"})
        assert OUTSIDE in reply.error(403)
    # A link to nowhere cannot be resolved, and no folder can be made through it.
    create = f"CREATE TABLE db.new LOCATION '{warehouse.path}/dangling' AS SELECT 1 AS id"
    assert server.request("POST", "/api/v1/sql", {"sql": create}).status in (403, 500)


def test_a_refusal_does_not_tell_what_exists(server, outside):
    said = {
        server.error(f"SELECT * FROM read_csv('{outside}/{name}')", 403).replace(name, "")
        for name in ("rows.csv", "none.csv")
    }
    assert len(said) == 1


@pytest.mark.parametrize("name", ["catalog.db", "icefold-history.db", "icefold-history.db-wal"])
def test_the_databases_in_the_warehouse_are_off_limits(name, server, warehouse):
    for path in (f"{warehouse.path}/{name}", f"{warehouse.path}/db/../{name}"):
        server.error(f"SELECT * FROM read_csv('{path}', encoding => 'latin1')", 403)
        server.error(f"CALL system.register_table('db.new', '{path}')", 403)


def test_a_configured_catalog_and_the_tls_key_are_off_limits(tmp_path):
    keys, database = Certificates(tmp_path), tmp_path / "other.sqlite"
    flags = ["--tls-cert", keys.server, "--tls-key", keys.server_key]
    flags += ["--conf", f"uri=sqlite:///{database}", "--conf", f"warehouse={tmp_path}"]
    with Server(None, *flags, authority=keys.authority) as server:
        server.sql("CREATE TABLE t (id INT)")
        read = "SELECT * FROM read_csv('{}', header => false)"
        assert server.sql(read.format(keys.server))
        for file in (keys.server_key, database):
            assert file.exists()
            assert OUTSIDE in server.error(read.format(file), 403)


def test_a_cluster_is_sent_no_file_outside(warehouse, icefold, outside, tmp_path, untouched):
    imported, diverted = warehouse.new_name(), warehouse.new_name()
    icefold.sql(
        f"CALL system.migrate('{imported}', '{outside}/hive');"
        f"CREATE TABLE {diverted} AS SELECT 1 AS id;"
        f"ALTER TABLE {diverted} SET TBLPROPERTIES ('write.data.path' = '{outside}/diverted')"
    )
    (tmp_path / "secret").write_text(CLUSTER_SECRET)
    flags = ("--secret-file", tmp_path / "secret", "--interval", "1h")
    with (
        start_cluster(BINARY, tmp_path, executors=1) as cluster,
        Server(warehouse.path, *cluster.flags, *flags) as server,
    ):
        assert server.sql("SELECT max(id) AS id FROM db.t") == [{"id": 1}]
        for sql in (
            f"SELECT * FROM {imported}",
            f"SELECT * FROM read_parquet('{outside}/hive')",
            f"OPTIMIZE {imported} FULL ZORDER BY id",
            f"OPTIMIZE {diverted} FULL ZORDER BY id",
        ):
            assert OUTSIDE in server.error(sql, 403), sql


def test_an_allowed_location_is_reached(server, root, warehouse):
    name, allowed = warehouse.new_name(), root / "allowed"
    server.sql(f"CREATE TABLE {name} LOCATION '{allowed}/t' AS SELECT * FROM '{allowed}/rows.csv'")
    assert warehouse.rows(name) == [{"id": 1, "part": PRIVATE}]
    server.sql(f"DROP TABLE {name} PURGE")
    assert not files_under(allowed / "t")


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT 1 AS id) TO '{outside}/new.csv'",
        "COPY db.t TO '{outside}/rows.csv'",
        "COPY db.t TO '{lake}/catalog.db' STORED AS CSV",
        "EXPLAIN ANALYZE COPY db.t TO '{outside}/new.csv'",
        "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{outside}/rows.csv'",
        "CREATE EXTERNAL TABLE e (id BIGINT) STORED AS PARQUET LOCATION '{outside}/hive/'",
        "CREATE UNBOUNDED EXTERNAL TABLE e (a TEXT) STORED AS CSV LOCATION '{outside}/rows.csv'",
        "SELECT 1 AS id INTO in_memory",
        "PREPARE p AS INSERT INTO db.t VALUES (9, 'a')",
        "SET datafusion.runtime.temp_directory = '{outside}/spill'",
        "SET DataFusion.Runtime.temp_directory TO '{outside}/spill'",
        "SET datafusion.runtime.memory_limit = '1000G'",
        "RESET datafusion.runtime.memory_limit",
    ],
)
def test_what_the_fence_cannot_see_is_refused(sql, server, warehouse, outside, untouched):
    message, _ = refusal(server, sql.format(outside=outside, lake=warehouse.path))
    assert NOT_OVER_THE_NETWORK in message


@pytest.mark.parametrize(
    "sql",
    [
        f"CREATE TABLE {{name}} {COLUMNS} LOCATION '{{0}}'",
        "CALL system.register_table('{name}', '{metadata}')",
        *(f"CREATE TABLE {{name}} TBLPROPERTIES ({each}) AS FROM db.t" for each in PATH_PROPERTIES),
        "CALL system.migrate('{name}', '{allowed}/hive', map('write.metadata.path', '{0}'))",
    ],
)
def test_no_table_is_made_outside(sql, server, root, warehouse, outside, untouched):
    name, metadata = warehouse.new_name(), warehouse.metadata_location("db.far")
    sql = sql.format(outside / "new", name=name, metadata=metadata, allowed=root / "allowed")
    assert OUTSIDE in refusal(server, sql)[0]
    assert not warehouse.catalog.table_exists(name)


@pytest.mark.parametrize("name", ["db.`../../lake-private`", "db.`{outside}/new`", "`..`.`new`"])
def test_no_name_leads_outside(name, server, root, outside, untouched):
    name = name.format(outside=outside)
    for sql in ("CREATE NAMESPACE `..`", f"CREATE TABLE {name} AS SELECT 1 AS id"):
        server.request("POST", "/api/v1/sql", {"sql": sql})
    assert not (root / "new").exists()


def test_no_partition_value_leads_outside(server, warehouse, outside, untouched):
    name = warehouse.new_name()
    rows = inserts(name, 1, part="/../../../../../lake-private")
    server.sql(f"CREATE TABLE {name} {COLUMNS} PARTITIONED BY (part); {rows}")


@pytest.mark.parametrize("properties", PATH_PROPERTIES)
def test_no_property_sends_files_outside(properties, server, icefold, warehouse, root, outside):
    name, properties = warehouse.new_name(), properties.format(outside / f"by-{len(properties)}")
    rows = f"INSERT INTO {name} VALUES (1, 'a'), (2, 'a')"
    server.sql(f"CREATE TABLE {name} {COLUMNS}; {rows}")
    before = contents(outside)
    alter = f"ALTER TABLE {name} SET TBLPROPERTIES ({properties})"
    assert OUTSIDE in server.error(f"{alter}; {rows}", 403)
    assert contents(outside) == before

    icefold.sql(alter)
    before = contents(outside)
    for sql in (
        rows,
        f"INSERT OVERWRITE {name} VALUES (3, 'a')",
        f"DELETE FROM {name} WHERE id = 1",
        f"OPTIMIZE {name} FULL",
        f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))",
        f"CALL system.apply_changes('{name}', '{root}/allowed/rows.json', key => 'id')",
    ):
        assert OUTSIDE in server.error(sql, 403), sql
    assert contents(outside) == before
    assert len(warehouse.rows(name)) == 2


@pytest.mark.parametrize("table", ["db.far", "db.far_data", "db.far_metadata"])
def test_a_table_outside_is_neither_read_nor_rewritten(table, server, untouched):
    for sql in (
        f"SELECT * FROM {table}",
        f"SELECT * FROM table_changes('{table}', NULL)",
        f"INSERT INTO {table} VALUES (9, 'a')",
        f"OPTIMIZE {table} FULL",
    ):
        assert OUTSIDE in refusal(server, sql)[0], sql


def test_metadata_outside_is_not_shown(server, untouched):
    for sql in ("DESCRIBE db.far", "SELECT * FROM db.far.files", "SHOW TBLPROPERTIES db.far"):
        assert OUTSIDE in server.error(sql, 403)
    assert OUTSIDE in server.request("GET", "/api/v1/table?name=db.far").error(403)


def attempt(server, sql):
    """Run a clean-up that may be refused or may pass over what is outside, but must say so."""
    reply = server.request("POST", "/api/v1/sql", {"sql": sql})
    assert OUTSIDE in reply.text, f"{sql}: {reply.text}"


@pytest.mark.parametrize("table", ["db.far", "db.far_data"])
def test_no_orphan_is_removed_outside(table, server, outside, untouched):
    folder = outside / table.removeprefix("db.")
    for more in ("", ", dry_run => true"):
        attempt(server, f"CALL system.remove_orphan_files('{table}', location => '{folder}'{more})")


def test_no_list_of_files_deletes_outside(server, warehouse, outside, untouched):
    name = warehouse.new_name()
    server.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    (warehouse.location(name) / "data/link").symlink_to(outside)
    server.sql(f"VACUUM {name}")
    ways = (outside, f"{warehouse.location(name)}/../../../lake-private")
    for folder in (*ways, warehouse.location(name) / "data/link"):
        view = f"SELECT '{folder}/rows.csv' AS file_path, to_timestamp(0) AS last_modified"
        for how in ("file_list_view => 'v'", f"location => '{folder}'"):
            sql = f"CREATE VIEW v AS {view}; CALL system.remove_orphan_files('{name}', {how})"
            assert server.request("POST", "/api/v1/sql", {"sql": sql}).status in (200, 400, 403)


@pytest.mark.parametrize("around", ["outside", "lake"])
def test_no_table_adopts_a_folder_to_clean_it(around, server, warehouse, outside, untouched):
    """Not even the warehouse's own databases count as its orphans."""
    name, folder = warehouse.new_name(), outside if around == "outside" else warehouse.path
    server.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    databases = set(warehouse.path.glob("*.db*"))
    age(*databases)
    sql = f"ALTER TABLE {name} SET TBLPROPERTIES ('write.data.path' = '{folder}');"
    sql += f"CALL system.remove_orphan_files('{name}', location => '{folder}')"
    server.request("POST", "/api/v1/sql", {"sql": sql})
    server.sql(f"DROP TABLE {name}")
    assert all(file.exists() for file in databases)


@pytest.mark.parametrize(
    "sql",
    [
        "TRUNCATE TABLE {0}; CALL system.expire_snapshots('{0}', now())",
        "TRUNCATE TABLE {0}; VACUUM {0} RETAIN 0 HOURS",
        "DROP TABLE {0} PURGE",
    ],
)
def test_no_imported_file_is_deleted_outside(sql, server, icefold, warehouse, outside, tmp_path):
    """The folder is this table's alone, so that nothing but the fence keeps its files."""
    name, folder = warehouse.new_name(), shutil.copytree(outside / "hive", tmp_path / "hive")
    before, asks = files_under(folder), "map('icefold.delete-imported-files', 'true')"
    icefold.sql(f"CALL system.migrate('{name}', '{folder}', {asks})")
    attempt(server, sql.format(name))
    assert files_under(folder) == before


def test_a_table_outside_may_need_the_files_of_one_inside(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    with Server(warehouse.path, "--interval", "1h") as server:
        assert "db.far" in server.error(f"DROP TABLE {name} PURGE", 403)
    assert warehouse.rows(name) == [{"id": 1}]


def test_a_table_outside_is_not_purged(server, warehouse, untouched):
    assert OUTSIDE in server.error(f"DROP TABLE {warehouse.fork('db.far')} PURGE", 403)


def test_the_auto_optimizer_stays_inside(tmp_path):
    icefold, far = Icefold(tmp_path / "lake"), tmp_path / "far"
    due = {"icefold.auto-optimize": "true", "icefold.auto-optimize.min-small-files": 2}
    icefold.sql(
        f"CREATE TABLE t {COLUMNS} TBLPROPERTIES ({pairs(due)}); {inserts('t', 2)};"
        f"ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{far}')"
    )
    (run,) = once(icefold, status=1)
    assert OUTSIDE in run["note"]
    assert not far.exists()

    far.mkdir()
    (run,) = once(icefold, "--allow-location", far)
    assert run["state"] == "succeeded"
    assert len(files_under(far)) == 1


# Limits

MIB = 1 << 20


def padded(size):
    return "SELECT 1 AS n --".ljust(size, "x")


def test_a_request_has_at_most_a_mebibyte(server):
    assert server.sql(padded(MIB - 100)) == [{"n": 1}]
    body = json.dumps({"sql": padded(MIB)}).encode()
    with closing(server.connection()) as connection:
        connection.request("POST", "/api/v1/sql", body, server.headers())
        assert connection.getresponse().status == 413
    with closing(server.connection()) as connection:
        connection.request("POST", "/api/v1/sql", iter([body]), server.headers())
        assert connection.getresponse().status == 413


def test_a_message_has_at_most_a_mebibyte(server):
    with connect(server) as connection:
        assert connection.execute(padded(MIB - 100)).fetchall() == [(1,)]
        with pytest.raises(psycopg.Error):
            connection.execute(padded(MIB + 100))
    connect(server).close()


@pytest.mark.parametrize(
    ("rows", "asked", "given"),
    [(1000, None, 1000), (1001, None, 1000), (3, 2, 2), (10**15, 10**6, 10_000)],
)
def test_rows_are_limited(rows, asked, given, server):
    limit = {"max_rows": asked} if asked else {}
    (result,) = server.post("sql", sql=f"SELECT * FROM range({rows})", **limit)["results"]
    assert result["rows"] == [[n] for n in range(given)]
    assert result["truncated"] == (given < rows)


def test_the_results_of_a_request_have_at_most_16_mebibytes(server):
    sql = "SELECT repeat('x', 500000 + value) FROM range(20)"
    reply = server.request("POST", "/api/v1/sql", {"sql": f"{sql}; {sql}"})
    assert [result["truncated"] for result in reply.json()["results"]] == [False, True]
    assert 15 * MIB < len(reply.body) <= 16 * MIB + 10_000


def test_statements_at_once_are_limited_over_both_ports(server):
    with (
        connect(server) as first,
        endless(server, first),
        closing(server.connection()) as second,
        connect(server) as third,
    ):
        body = json.dumps({"sql": ENDLESS, "id": "second"})
        second.request("POST", "/api/v1/sql", body, server.headers())
        eventually(lambda: server.metrics()["icefold_queries_running"] == 2, "both queries")
        server.error("SELECT 1", 429)
        server.request("POST", "/api/v1/optimize", {"table": "db.t"}).error(429)
        with pytest.raises(psycopg.OperationalError, match="max-queries"):
            third.execute("SELECT 1")

        server.post("cancel", id="second")
        assert second.getresponse().status == 409
        assert third.execute("SELECT 1").fetchall() == [(1,)]


def test_the_history_keeps_the_start_of_a_long_statement(server):
    server.sql(padded(5000))
    assert server.get("queries", limit=1)["queries"][0]["sql"] == padded(4000) + " ..."


def test_prepared_statements_are_limited(server):
    with connect(server) as connection:
        errors = [
            connection.pgconn.prepare(f"s{n}".encode(), b"SELECT 1").error_message
            for n in range(1001)
        ]
    assert not any(errors[:1000])
    assert b"1000" in errors[1000]


def test_connections_are_limited_and_silent_ones_are_closed(tmp_path):
    def is_closed(client, seconds):
        client.settimeout(seconds)
        try:
            while client.recv(1000):
                pass
        except ConnectionResetError:
            pass
        except TimeoutError:
            return False
        return True

    with Server(tmp_path) as server, ExitStack() as stack:

        def dial(port):
            return stack.enter_context(socket.create_connection((HOST, port)))

        signed_in = stack.enter_context(connect(server))
        silent = [dial(server.http_port) for _ in range(256)]
        silent += [dial(server.pg_port) for _ in range(255)]
        for port, hello in (
            (server.http_port, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
            (server.pg_port, message(b"", b"\0\3\0\0user\0me\0\0")),
        ):
            surplus = dial(port)
            surplus.settimeout(1)
            try:
                surplus.sendall(hello)
                answer = surplus.recv(1000)
            except (TimeoutError, ConnectionError):
                answer = b""
            assert not answer.startswith((b"HTTP/1.1 200", b"R"))
        assert not is_closed(silent[0], 0.01)
        assert all(is_closed(client, 30) for client in silent)
        assert signed_in.execute("SELECT 1").fetchall() == [(1,)]
        assert server.request("GET", "/healthz").status == 200
        connect(server).close()


# Secrets


def test_no_secret_is_kept_or_shown(tmp_path):
    key, shown = f"key-{SECRET}", []
    with Server(tmp_path) as server, connect(server) as connection:
        server.sql(f"CREATE TABLE t (id INT) TBLPROPERTIES ('s3.secret-access-key' = '{key}')")
        connection.execute(f"ALTER TABLE t SET TBLPROPERTIES ('jdbc.password'='{key}', 'a' = 'b')")
        connection.execute("ALTER TABLE t SET TBLPROPERTIES ('token' = %s)", [key])
        server.sql(f'ALTER TABLE t SET TBLPROPERTIES ("credential" = "it\'s {key}")')
        server.sql(f"SET spark.authenticate.secret = {key}")
        for sql in (
            f"SET spark.hadoop.fs.s3a.secret.key = {key}",
            f"ALTER TABLE missing SET TBLPROPERTIES ('token' = '{key}')",
            f"CALL system.migrate('m', '{tmp_path}/none', map('adls.account-key', '{key}'))",
            f"COPY t TO 'x.csv' OPTIONS ('aws.secret_access_key' '{key}')",
            f"ALTER TABLE t SET TBLPROPERTIES ('token' = '{key}'",
            f"ALTER TABLE t SET TBLPROPERTIES ('token' = '{key}",
            rf"ALTER TABLE missing SET TBLPROPERTIES ('a' = 'it\'s', 'token' = '{key}\'')",
        ):
            assert server.request("POST", "/api/v1/sql", {"sql": sql}).status >= 400
        eventually(lambda: len(server.get("queries")["queries"]) == 12, "the history")
        shown += [server.get("queries"), server.get("table", name="t"), server.metrics()]
        shown += [server.sql("SELECT * FROM icefold_queries()"), server.sql("SHOW TBLPROPERTIES t")]
    assert "'a' = 'b'" in str([query["sql"] for query in shown[0]["queries"]])
    assert [query for query in shown[0]["queries"] if SECRET in str(query)] == []
    assert SECRET not in str(shown) + server.stderr
    for file in tmp_path.glob("icefold-history.db*"):
        assert SECRET.encode() not in file.read_bytes()
