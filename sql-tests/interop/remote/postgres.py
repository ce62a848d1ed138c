"""The system's PostgreSQL, in a cluster of its own."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg2

from remote.certificates import Certificates
from remote.process import HOST, SECRET, free_port, serve

USER = "icefold"
PASSWORD = f"postgres-{SECRET}"


class Postgres:
    def __init__(self, port: int) -> None:
        self.port = port

    def uri(self, database: str, scheme: str = "postgresql+psycopg2") -> str:
        return f"{scheme}://{USER}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def java_properties(self, database: str) -> dict[str, str]:
        return {
            "uri": f"jdbc:postgresql://{HOST}:{self.port}/{database}",
            "jdbc.user": USER,
            "jdbc.password": PASSWORD,
        }

    def execute(self, database: str, sql: str) -> list[Any]:
        with closing(psycopg2.connect(self.uri(database, "postgresql"))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def create_database(self, name: str) -> str:
        self.execute("postgres", f"CREATE DATABASE {name}")
        return name


def programs() -> Path:
    """Return the folder of the server's programs, which Debian keeps off PATH."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        raise RuntimeError("`initdb` is not on PATH: install PostgreSQL")
    return Path(found[0]).resolve().parent


@contextmanager
def start_postgres(certificates: Certificates, tls: bool = True) -> Iterator[Postgres]:
    """Start a server that asks for a password, and offers TLS unless told not to."""
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="icefold-postgres-") as folder:
        home = Path(folder)
        (home / "password").write_text(PASSWORD)
        for file in (certificates.server, certificates.server_key):
            shutil.copy(file, home)
        for path in (home, *home.iterdir()):
            path.chmod(0o700)
            if user:
                shutil.chown(path, user)
        initdb = [str(programs() / "initdb"), "--no-sync", "--no-locale", "--encoding=UTF8"]
        initdb += [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256", "data"]
        subprocess.run(initdb, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        postgres = Postgres(free_port())
        settings = {
            "listen_addresses": HOST,
            "port": postgres.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "ssl": "on" if tls else "off",
            "ssl_cert_file": home / certificates.server.name,
            "ssl_key_file": home / certificates.server_key.name,
        }
        command = [str(programs() / "postgres"), "-D", "data"]
        command += [f"--{key}={value}" for key, value in settings.items()]

        def ready() -> bool:
            try:
                return bool(postgres.execute("postgres", "SELECT 1"))
            except psycopg2.OperationalError:
                return False

        with serve(command, home, ready, user=user):
            yield postgres
