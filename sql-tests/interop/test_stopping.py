"""Statements that would never end can be stopped. `benches/run stopping` says how fast."""

import json
import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from harness import Icefold
from serve.clients import connect
from serve.server import WAIT_SECONDS, Server, eventually

MILLION = "range(1000000)"
ENDLESS = {
    "cross join": f"SELECT sum(x.value * y.value % 7) FROM {MILLION} x CROSS JOIN {MILLION} y",
    "no pair matches": f"SELECT 1 FROM {MILLION} x JOIN {MILLION} y ON x.value + y.value < 0",
    "one key": f"""SELECT count(*) FROM range(300000) x JOIN {MILLION} y
        ON x.value / 2000000 = y.value / 2000000 AND x.value + y.value < 0""",
    "recursion": """WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r)
        SELECT count(*) FROM r""",
}
QUERIES = pytest.mark.parametrize("query", ENDLESS.values(), ids=list(ENDLESS))


def wait_until_busy(process):
    def seconds():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = seconds()
    eventually(lambda: seconds() > before + 0.7, "the statement to be at work")


@QUERIES
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_stops_the_command(icefold, query, how):
    with icefold.start(query) as process:
        try:
            wait_until_busy(process)
            process.send_signal(how)
            _, errors = process.communicate(timeout=WAIT_SECONDS)
        finally:
            process.kill()
    assert process.returncode == 1
    assert "cancelled" in errors


def test_a_signal_stops_a_command_whose_output_nobody_reads(icefold):
    with icefold.start("SELECT * FROM range(1000000000000)") as process:
        try:
            process.stdout.read(1)
            process.terminate()
            assert process.wait(WAIT_SECONDS) == 1
        finally:
            process.kill()


def test_a_write_that_is_stopped_changes_nothing(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT 1 AS n")
    with icefold.start(f"INSERT OVERWRITE {name} {ENDLESS['cross join']}") as process:
        try:
            wait_until_busy(process)
            process.terminate()
            assert process.wait(WAIT_SECONDS) == 1
        finally:
            process.kill()
    assert warehouse.rows(name) == [{"n": 1}]


@QUERIES
def test_the_server_answers_beside_it_and_stops_it_for_a_lost_client(tmp_path, query):
    with Server(tmp_path, "--threads", 2) as server:
        with closing(server.connection()) as client:
            client.request("POST", "/api/v1/sql", json.dumps({"sql": query}), server.headers())
            wait_until_busy(server.process)
            assert server.request("GET", "/healthz").status == 200
            assert server.sql("SELECT 1 AS one") == [{"one": 1}]
        eventually(lambda: '"cancelled"' in json.dumps(server.get("queries")), "the query to stop")


def test_the_server_stops_while_it_runs(tmp_path):
    with Server(tmp_path) as server, closing(server.connection()) as client:
        body = json.dumps({"sql": ENDLESS["cross join"]})
        client.request("POST", "/api/v1/sql", body, server.headers())
        wait_until_busy(server.process)
        assert server.stop() == 0


def test_a_query_has_a_time_limit_and_a_write_has_none(tmp_path):
    with Server(tmp_path, "--query-timeout", "10ms") as server, connect(server) as connection:
        assert "--query-timeout" in server.error(ENDLESS["cross join"], 422)
        with pytest.raises(psycopg.errors.QueryCanceled, match="--query-timeout"):
            connection.execute("SELECT * FROM range(1000000000000)")
        connection.execute("CREATE TABLE t (n BIGINT)")
        assert connection.execute("INSERT INTO t SELECT * FROM range(200000)").rowcount == 200000


@pytest.mark.parametrize(
    "query",
    [
        "SELECT range(100000000000)",
        "SELECT range(30000000)",
        "SELECT repeat('x', 100000), value FROM range(8192)",
        "WITH RECURSIVE r AS (SELECT 'x' AS s UNION ALL SELECT s || s FROM r) SELECT max(s) FROM r",
    ],
)
def test_values_stay_within_the_memory_limit(tmp_path, query):
    icefold = Icefold(tmp_path / "warehouse")
    icefold.command += ["-m", "256M"]
    assert "would make" in icefold.error(query)


def test_long_lists_and_chains_run(icefold, warehouse, tmp_path):
    name = warehouse.new_name()
    listed = ", ".join(map(str, range(3000)))
    chain = " OR ".join(f"(id = {n} AND s = '{n}')" for n in range(950))
    script = tmp_path / "long.sql"
    script.write_text(
        f"""CREATE TABLE {name} AS SELECT value AS id, CAST(value AS STRING) AS s FROM range(5000);
        SELECT count(*) AS n FROM {name} WHERE id + 1 IN ({listed});
        DELETE FROM {name} WHERE {chain}"""
    )
    command = [*icefold.command, "--format", "csv", "-f", script]
    done = subprocess.run(
        command, capture_output=True, text=True, env=icefold.environment, check=True
    )
    assert done.stdout.split() == ["n", "2999", "count", "950"]
