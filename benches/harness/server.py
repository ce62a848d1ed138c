"""`icefold serve` on a free loopback port, and a client of its JSON API."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from harness import icefold
from harness.process import CaseError
from harness.settings import MB, Settings
from remote.cluster import Node
from remote.process import HOST, closed_port


class Server:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._url = node.wait_for(r"console: (\S+)\n")[1]
        self._token = node.wait_for(r"token: (\S+)\nready")[1]

    def ask(self, route: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self._url}api/v1/{route}", data, headers)
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                return json.load(response)
        except OSError as error:
            raise CaseError(f"the server failed on {body or route}: {error}") from error

    def check_health(self) -> None:
        build_opener(ProxyHandler({})).open(f"{self._url}healthz", timeout=60).close()

    def resident_mb(self) -> float:
        pages = Path(f"/proc/{self.node.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") / MB

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.node.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(settings: Settings, *flags: str) -> Iterator[Server]:
    command = [icefold.binary(), "--warehouse", str(settings.warehouse), "serve"]
    command += ["--http", f"{HOST}:0", *flags]
    with closed_port() as closed:
        node = Node(command, settings.warehouse.with_name("server"), closed)
        try:
            yield Server(node)
            node.process.terminate()
            if status := node.process.wait(60):
                raise CaseError(f"the server exited with {status}: {node.log[-300:]}")
        finally:
            node.kill()
