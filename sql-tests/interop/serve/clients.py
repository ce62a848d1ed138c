"""psql, psycopg and JDBC on the PostgreSQL port, and `icefold serve --once`."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
import secrets
import shutil
import socket
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField

from harness import Icefold
from remote.process import HOST
from rows import Row
from serve.server import WAIT_SECONDS, Server, eventually
from spark_support import ARTIFACTS, fetch_jar, require_tool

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


def first_error(server: Server, settings: Mapping[str, str], sql: str) -> dict[str, str]:
    """Sign in with `settings` as start-up parameters, which libpq cannot send, and run `sql`.

    Return the first error's fields by their letters, or nothing.
    """
    with (
        socket.create_connection((HOST, server.pg_port), WAIT_SECONDS) as client,
        client.makefile("rb") as answers,
    ):

        def send(kind: bytes, body: bytes) -> None:
            client.sendall(kind + (len(body) + 4).to_bytes(4) + body)

        pairs = {"user": "me", "database": "postgres", **settings}.items()
        send(b"", b"\0\3\0\0" + "".join(f"{k}\0{v}\0" for k, v in pairs).encode() + b"\0")
        hello, has_asked = f"n=,r={secrets.token_hex(12)}", False
        while kind := answers.read(1):
            body = answers.read(int.from_bytes(answers.read(4)) - 4)
            if kind == b"E":
                return {field[0]: field[1:] for field in body.decode().split("\0") if field}
            if kind == b"R" and int.from_bytes(body[:4]) == 10:
                first = f"n,,{hello}".encode()
                send(b"p", b"SCRAM-SHA-256\0" + len(first).to_bytes(4) + first)
            elif kind == b"R" and int.from_bytes(body[:4]) == 11:
                send(b"p", _scram_proof(server.token, hello, body[4:].decode()))
            elif kind == b"Z" and has_asked:
                return {}
            elif kind == b"Z":
                send(b"Q", sql.encode() + b"\0")
                has_asked = True
    raise ConnectionError("the server closed the connection without an error")


def _scram_proof(password: str, hello: str, challenge: str) -> bytes:
    """Return the client's last message of SCRAM-SHA-256."""
    nonce, salt, rounds = (part[2:] for part in challenge.split(","))
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(salt), int(rounds))
    key, last = hmac.digest(salted, b"Client Key", "sha256"), f"c=biws,r={nonce}"
    said = f"{hello},{challenge},{last}".encode()
    signature = hmac.digest(hashlib.sha256(key).digest(), said, "sha256")
    proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    return f"{last},p=".encode() + base64.b64encode(proof)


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


def java(server: Server, source: str, *arguments: str) -> dict[str, list[str]]:
    """Run a JDBC program in this directory. Each line of its output is a name, a tab and a text.

    Return the texts by name.
    """
    (driver,) = (fetch_jar(each) for each in ARTIFACTS if each.startswith("org.postgresql:"))
    jvm = [require_tool("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", str(driver)]
    jvm += ["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-Duser.timezone=Europe/Paris"]
    url = f"jdbc:postgresql://{HOST}:{server.pg_port}/icefold?socketTimeout=20"
    done = subprocess.run(
        [*jvm, Path(__file__).with_name(source), url, server.token, *arguments],
        capture_output=True,
        encoding="utf-8",
        timeout=WAIT_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    seen = defaultdict(list)
    for line in done.stdout.splitlines():
        name, _, text = line.partition("\t")
        seen[name].append(text)
    return seen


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
