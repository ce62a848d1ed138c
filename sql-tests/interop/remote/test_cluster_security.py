"""The cluster's secret, its TLS, and the addresses that it refuses in clear."""

import http.client
import itertools
import json
import re
import shlex
import stat
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from pyarrow import flight

from harness import BINARY, Icefold
from remote.cluster import CLUSTER_SECRET, MEMBER, Node, private_network, start_cluster
from remote.process import HOST, SECRET
from samples import points

DATA = points(10_000)
OTHER_SECRET = f"another-secret-{SECRET}"
NOT_ACCEPTED = "does not accept this secret"
DEFAULT_FILE = ".local/state/icefold/cluster-secret"
LISTENING = "scheduler listening on"
OPTIMIZE = "OPTIMIZE {} ZORDER BY a, b OPTIONS ('target-file-size' = '16000')"
SUM = "SELECT sum(id) AS total FROM {}"
TOTAL = [{"total": sum(range(len(DATA)))}]

WRONG_CREDENTIALS = pytest.mark.parametrize(
    "credential",
    [
        None,
        "Bearer",
        f"Bearer {OTHER_SECRET}",
        f"Bearer {CLUSTER_SECRET[:-1]}",
        f"Bearer {CLUSTER_SECRET}x",
        CLUSTER_SECRET,
    ],
    ids=["none", "empty", "another", "shorter", "longer", "no scheme"],
)


def assert_discreet(said):
    assert SECRET not in said
    assert "panicked" not in said


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with start_cluster(BINARY, tmp_path_factory.mktemp("plain"), executors=1) as cluster:
        yield cluster
        assert_discreet(cluster.logs())


@pytest.fixture(scope="module")
def secure(tmp_path_factory, certificates):
    with start_cluster(BINARY, tmp_path_factory.mktemp("tls"), tls=certificates) as cluster:
        yield cluster
        assert_discreet(cluster.logs())


@pytest.fixture(scope="module")
def table(warehouse):
    return warehouse.create(DATA, files=4)


@pytest.fixture
def client(warehouse):
    def make(*flags, environment=MEMBER):
        icefold = Icefold(warehouse.path)
        icefold.command += map(str, flags)
        icefold.environment |= environment
        return icefold

    return make


@pytest.fixture
def start(tmp_path, closed):
    """Starts processes that share a HOME and a network, and can neither reach nor serve others."""
    numbers = itertools.count()
    with private_network() as enter, ExitStack() as stack:

        def run(*arguments, **environment):
            command = [*enter, *map(str, [BINARY.resolve(), *arguments])]
            environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), **environment}
            node = Node(command, tmp_path / f"process-{next(numbers)}", closed, environment)
            stack.callback(lambda: assert_discreet(node.log))
            stack.callback(node.kill)
            return node

        yield run


def write_secret(file, text, mode=0o600):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


def identity(certificates):
    return ["--tls-cert", str(certificates.server), "--tls-key", str(certificates.server_key)]


def capacity(cluster):
    overview = json.loads(cluster.page("/icefold/cluster"))
    return overview["executors"], overview["slots"]


def ask(cluster, method, path, credential, body=None, kind="application/json"):
    headers = {"Content-Type": kind} | ({"Authorization": credential} if credential else {})
    with closing(http.client.HTTPConnection(cluster.address, timeout=30)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        assert_discreet(response.read().decode(errors="replace"))
        return response


def assert_fetches_are_refused(executor, credential, authority=None):
    port = executor.wait_for(r"executor listening on \S+:(\d+)")[1]
    headers = [(b"authorization", credential.encode())] if credential else []
    options = flight.FlightCallOptions(timeout=30, headers=headers)
    with flight.FlightClient(
        f"grpc+{'tls' if authority else 'tcp'}://{HOST}:{port}",
        tls_root_certs=authority and authority.read_bytes(),
        generic_options=[("grpc.enable_http_proxy", 0)],
    ) as fetcher:
        with pytest.raises(flight.FlightUnauthenticatedError):
            fetcher.do_get(flight.Ticket(b""), options).read_all()
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(fetcher.do_action(flight.Action("IO_BLOCK_TRANSPORT", b""), options))


# Every call needs the secret


@WRONG_CREDENTIALS
def test_the_schedulers_pages_need_the_secret(credential, plain):
    job = "/icefold/jobs/00000000-0000-4000-8000-000000000000"
    for method, path in [
        ("GET", "/icefold/cluster"),
        ("PUT", job),
        ("DELETE", job),
        ("POST", f"{job}/close"),
        ("PUT", f"{job}/payloads/a"),
        ("GET", f"{job}/payloads/a"),
        ("POST", f"{job}/events"),
        ("GET", f"{job}/events/0"),
    ]:
        assert ask(plain, method, path, credential).status == 401, (method, path)


@WRONG_CREDENTIALS
def test_the_schedulers_grpc_needs_the_secret(credential, plain):
    def is_refused(method, credential):
        path, empty_message = f"/ballista.protobuf.SchedulerGrpc/{method}", bytes(5)
        response = ask(plain, "POST", path, credential, empty_message, "application/grpc")
        # A gRPC client takes either for UNAUTHENTICATED.
        return response.status == 401 or response.getheader("grpc-status") == "16"

    for method in ("ExecuteQuery", "GetJobStatus", "CancelJob", "PollWork", "RegisterExecutor"):
        assert is_refused(method, credential), method
    assert not is_refused("GetJobStatus", f"Bearer {CLUSTER_SECRET}")


@WRONG_CREDENTIALS
def test_an_executors_port_needs_a_token(credential, plain):
    assert_fetches_are_refused(plain.executors[0], credential)


STRANGERS = pytest.mark.parametrize(
    "environment", [{"ICEFOLD_CLUSTER_SECRET": OTHER_SECRET}, {}], ids=["another", "its own"]
)


@STRANGERS
def test_a_client_without_the_secret_is_refused(environment, plain, client, table, warehouse):
    name, before = warehouse.fork(table), plain.tasks(r"\w+")
    errors = client(*plain.flags, environment=environment).error(OPTIMIZE.format(name))
    assert NOT_ACCEPTED in errors
    assert len(errors.splitlines()) == 1
    assert_discreet(errors)
    assert plain.tasks(r"\w+") == before
    assert warehouse.metadata_location(name) == warehouse.metadata_location(table)


@STRANGERS
def test_an_executor_without_the_secret_is_refused(environment, plain):
    flags = [*plain.flags, "--temp-dir", str(plain.temp)]
    said = plain.start("executor", *flags, environment=environment).ending(1)
    assert NOT_ACCEPTED in said
    assert "executor connected" not in said
    assert capacity(plain) == (1, 1)


# Where the secret comes from


def test_the_documented_commands_work_on_a_new_host(start, tmp_path):
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    lines = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    *servers, statement = (shlex.split(line.removesuffix("&"))[1:] for line in lines)
    assert [words[0] for words in servers] == ["scheduler", "executor", "executor"]
    # The catalog is configured, since the commands name none.
    lake, rows = tmp_path / "lake", "SELECT value % 7 AS device, value AS site FROM range(100)"
    icefold = Icefold(lake)
    icefold.sql(f"CREATE NAMESPACE db; CREATE TABLE db.events AS {rows}")
    icefold.sql(f"INSERT INTO db.events {rows}")
    catalog = {
        "PYICEBERG_CATALOG__DEFAULT__URI": f"sqlite:///{lake}/catalog.db",
        "PYICEBERG_CATALOG__DEFAULT__WAREHOUSE": lake.as_uri(),
    }

    nodes = [start(*words) for words in servers]
    nodes.append(start(*statement, **catalog))
    nodes[-1].ending(0)

    assert icefold.sql("SELECT record_count FROM db.events.files") == [{"record_count": 200}]
    for executor in nodes[1:3]:
        executor.wait_for("executor connected to")
    assert sum(executor.files_written() for executor in nodes[1:3]) == 1
    file = tmp_path / DEFAULT_FILE
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    secret = file.read_text().strip()
    assert len(secret) >= 22
    assert not any(secret in node.log for node in nodes)


def test_each_state_folder_gets_a_secret_of_its_own(start, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        start("scheduler", "--bind", f"{HOST}:0", XDG_STATE_HOME=str(folder)).wait_for(LISTENING)
    assert len({(folder / "icefold/cluster-secret").read_text() for folder in folders}) == 2
    assert not (tmp_path / DEFAULT_FILE).exists()


def test_the_flag_wins_over_the_variable_and_that_over_the_file(plain, client, table, tmp_path):
    query = SUM.format(table)
    # As a container's mounted secret may be, this one is readable by all.
    named = write_secret(tmp_path / "secret", f" {CLUSTER_SECRET}\r\n", 0o644)
    variable = {"ICEFOLD_CLUSTER_SECRET": OTHER_SECRET}
    assert client(*plain.flags, "--secret-file", named, environment=variable).sql(query) == TOTAL

    icefold = client(*plain.flags, environment={})
    write_secret(icefold.home / DEFAULT_FILE, f"{CLUSTER_SECRET}\n")
    assert icefold.sql(query) == TOTAL
    icefold.environment |= variable
    assert NOT_ACCEPTED in icefold.error(query)


def test_the_scheduler_and_an_executor_take_a_secret_file(start, tmp_path):
    flags = ("--secret-file", write_secret(tmp_path / "secret", f"{SECRET:x<16}\n"))
    start("scheduler", *flags).wait_for(LISTENING)
    start("executor", "--scheduler", "localhost:50050", *flags).wait_for("executor connected to")
    assert not (tmp_path / DEFAULT_FILE).exists()
    assert NOT_ACCEPTED in start("executor", "--scheduler", "localhost:50050").ending(1)


@pytest.mark.parametrize("mode", [0o640, 0o604], ids=["group", "others"])
def test_a_default_file_that_others_can_read_is_refused(mode, start, tmp_path):
    file = write_secret(tmp_path / DEFAULT_FILE, CLUSTER_SECRET, mode)
    assert str(file) in start("scheduler").ending(1)
    assert file.read_text() == CLUSTER_SECRET


@pytest.mark.parametrize(
    "secret",
    ["", f"{SECRET:x<15}", f"{SECRET:<20}", f"{CLUSTER_SECRET}é", f"{CLUSTER_SECRET}\nmore"],
    ids=["empty", "short", "padded", "not ascii", "two lines"],
)
def test_an_unfit_secret_is_refused(secret, start, tmp_path):
    file = write_secret(tmp_path / "secret", secret)
    assert "16" in start("scheduler", "--secret-file", file).ending(1)
    assert "16" in start("scheduler", ICEFOLD_CLUSTER_SECRET=secret).ending(1)


def test_a_named_file_is_never_made(start, tmp_path):
    missing = tmp_path / "missing"
    assert str(missing) in start("scheduler", "--secret-file", missing, **MEMBER).ending(1)
    assert not missing.exists()


# TLS


def test_rows_are_shuffled_and_fetched_over_tls(secure, client, table, warehouse):
    name, icefold = warehouse.fork(table), client(*secure.flags)
    assert icefold.sql(f"{OPTIMIZE.format(name)}; {SUM.format(name)}") == TOTAL
    assert min(secure.tasks(step) for step in ("Scatter", "Write", "Scan")) > 1
    assert warehouse.table(name).scan().to_arrow().sort_by("id").cast(DATA.schema).equals(DATA)


def test_tls_does_not_replace_the_secret(secure, client, table, certificates):
    assert NOT_ACCEPTED in client(*secure.flags, environment={}).error(SUM.format(table))
    assert_fetches_are_refused(secure.executors[0], None, certificates.authority)


def test_a_scheduler_with_tls_answers_nothing_in_clear(secure):
    address = secure.address.removeprefix("https://")
    with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", "/icefold/cluster")
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            connection.getresponse()


def test_a_client_checks_the_schedulers_certificate(secure, client, table):
    unknown_authority = ["--scheduler", secure.address]
    other_name = [flag.replace(HOST, "localhost") for flag in secure.flags]
    for flags in (unknown_authority, other_name):
        assert "certificate" in client(*flags).error(SUM.format(table)).lower()


def test_a_client_checks_an_executors_certificate(tmp_path, certificates, client, table):
    with start_cluster(BINARY, tmp_path, executors=0, tls=certificates) as cluster:
        # The certificate is for the address, and not for this name.
        cluster.add_executor("--advertise", "localhost")
        errors = client(*cluster.flags).error(f"SELECT id FROM {table} WHERE id = 1")
    assert "certificate" in errors.lower()


def test_an_executor_has_a_certificate_exactly_when_its_scheduler_has(plain, secure, certificates):
    for cluster, flags in ((secure, []), (plain, identity(certificates))):
        before = capacity(cluster)
        assert "--tls-cert" in cluster.start("executor", *cluster.flags, *flags).ending(1)
        assert capacity(cluster) == before


# Beyond loopback


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
@pytest.mark.parametrize("process", ["scheduler", f"executor --scheduler {HOST}:50050"])
def test_nothing_binds_beyond_loopback_in_clear(process, address, start):
    said = start(*process.split(), "--bind", address).ending(1)
    assert "--tls-cert" in said
    assert "--insecure" in said
    assert "listening" not in said


def test_only_insecure_leads_beyond_loopback_in_clear(start, table, warehouse):
    # This is no loopback address, and yet it leads to this network's own scheduler.
    scheduler = ("--scheduler", "0.0.0.0:50050")
    query = ("--warehouse", warehouse.path, "--format", "json", "-c", SUM.format(table))
    start("scheduler", "--bind", "0.0.0.0:50050", "--insecure").wait_for(LISTENING)
    for refused in (("executor", *scheduler), (*scheduler, *query)):
        said = start(*refused).ending(1)
        assert "--insecure" in said
        assert len(said.splitlines()) == 1

    executor = start("executor", *scheduler, "--bind", "0.0.0.0:0", "--insecure")
    executor.wait_for("executor connected to")
    assert json.loads(start(*scheduler, "--insecure", *query).ending(0).splitlines()[-1]) == TOTAL
    assert executor.tasks("Scan") > 0
    stranger = start(*scheduler, "--insecure", *query, ICEFOLD_CLUSTER_SECRET=OTHER_SECRET)
    assert NOT_ACCEPTED in stranger.ending(1)


def test_tls_allows_any_address(start, certificates, table, warehouse):
    scheduler = ("--scheduler", f"https://{HOST}:50050", "--tls-ca", certificates.authority)
    query = ("--warehouse", warehouse.path, "--format", "json", "-c", SUM.format(table))
    start("scheduler", "--bind", "0.0.0.0:50050", *identity(certificates)).wait_for(LISTENING)
    # With no --advertise, it goes by the address that it connects from.
    executor = start("executor", *scheduler, "--bind", "0.0.0.0:0", *identity(certificates))
    executor.wait_for("executor connected to")
    assert json.loads(start(*scheduler, *query).ending(0).splitlines()[-1]) == TOTAL
