"""The Iceberg project's reference REST catalog, from Maven."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from remote.process import HOST, free_port, install, serve, status_of
from spark_support import require_tool

SOURCES = Path(__file__).with_name("rest-server")


def install_rest_server() -> Path:
    """Return the folder of its jars."""
    pom = SOURCES / "pom.xml"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), "dependency:copy-dependencies"]
    name = f"rest-server-{zlib.crc32(pom.read_bytes()):08x}"
    return install(name, lambda to: [*maven, f"-DoutputDirectory={to}"])


@contextmanager
def start_rest_server(home: Path, properties: Mapping[str, str]) -> Iterator[int]:
    """Serve a JdbcCatalog that has `properties`, and yield the port."""
    port = free_port()
    command = [require_tool("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
    command += [f"-Duser.home={home}", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    command += ["-cp", f"{install_rest_server()}{os.sep}*", str(SOURCES / "Launcher.java")]
    command += [HOST, str(port), *(f"{key}={value}" for key, value in properties.items())]
    with serve(command, home, lambda: status_of(f"http://{HOST}:{port}/v1/config") == 200):
        yield port
