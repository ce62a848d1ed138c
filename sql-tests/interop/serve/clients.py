"""psql and psycopg on the PostgreSQL port, and `icefold serve --once`."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField

from harness import Icefold
from remote.process import HOST
from rows import Row
from serve.server import WAIT_SECONDS, Server, eventually

#: A query that runs until it is cancelled, in no memory.
ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"


def connect(server: Server, **settings: Any) -> psycopg.Connection[Any]:
    defaults = {"user": "me", "dbname": "any", "password": server.token, "autocommit": True}
    # Otherwise libpq would look for a Kerberos ticket.
    settings = {**defaults, "gssencmode": "disable", **settings}
    return psycopg.connect(host=HOST, port=server.pg_port, **settings)


@contextmanager
def endless(
    server: Server, connection: psycopg.Connection[Any], is_extended: bool = False
) -> Iterator[None]:
    """Keep a query running for the length of the block. A cancel request must then end it."""
    raw, before = connection.pgconn, server.metrics()["icefold_queries_running"]
    if is_extended:
        raw.send_query_params(ENDLESS.encode(), [])
    else:
        raw.send_query(ENDLESS.encode())

    def has_answer() -> bool:
        raw.consume_input()
        return not raw.is_busy()

    try:
        eventually(lambda: server.metrics()["icefold_queries_running"] > before, "the query")
        yield
        connection.cancel_safe()
        eventually(has_answer, "the query's end")
    except BaseException:
        connection.close()
        raise
    results = iter(raw.get_result, None)
    assert [each.error_field(DiagnosticField.SQLSTATE) for each in results] == [b"57014"]


def psql(server: Server, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run psql with unaligned output. `variables` are those of its environment."""
    program = shutil.which("psql")
    if program is None:
        raise RuntimeError("`psql` is not on PATH: install PostgreSQL's client")
    address = ["-h", HOST, "-p", str(server.pg_port), "-U", "me", "-d", "any"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(server.home), "LC_ALL": "C.UTF-8"}
    environment |= {"PGPASSWORD": server.token, "PGGSSENCMODE": "disable", **variables}
    return subprocess.run(
        [program, "--no-psqlrc", "--no-password", "--no-align", *address, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment,
        timeout=WAIT_SECONDS,
        check=False,
    )


def command(icefold: Icefold, *flags: object, status: int = 0) -> tuple[str, str]:
    """Run `icefold serve` where it must end by itself, and return its output and errors."""
    done = subprocess.run(
        [*icefold.command, "--format", "json", "serve", *map(str, flags)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=icefold.home,
        env=icefold.environment,
        timeout=WAIT_SECONDS,
        check=False,
    )
    assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout, done.stderr


def once(icefold: Icefold, *flags: object, status: int = 0) -> list[Row]:
    """Do one round, and return its runs, or with `--dry-run` what is due."""
    return list(json.loads(command(icefold, "--once", *flags, status=status)[0]))


def inserts(table: str, files: int, first: int = 0, part: str = "a") -> str:
    """Spell a commit of one row for each of `files`, into a table of (id, part)."""
    ids = range(first, first + files)
    return "; ".join(f"INSERT INTO {table} VALUES ({id}, '{part}')" for id in ids)
