"""`icefold serve` on free loopback ports, and a client of its JSON API."""

from __future__ import annotations

import http.client
import json
import signal
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlencode, urlsplit

from harness import BINARY
from remote.process import HOST, SECRET, closed_port, loopback_only
from rows import Row

TOKEN = f"token-{SECRET}"
ANY_PORTS = ("--http", f"{HOST}:0", "--pg", f"{HOST}:0")
WAIT_SECONDS = 60

T = TypeVar("T")


def eventually(find: Callable[[], T | None], what: str, pause: float = 0.05) -> T:
    """Return the first true value that `find` gives."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    def error(self, status: int) -> str:
        """Return the message of an answer that must be an error with `status`."""
        assert self.status == status, f"{self.status}: {self.text[:2000]}"
        return str(self.json()["error"]["message"])


class Server:
    """Serves a warehouse for the length of a `with` block, and must then stop on SIGTERM.

    Without a `warehouse`, the flags name the catalog. Without a `token`, the server makes one up.
    `authority` is the certificate that signed the one in `--tls-cert`.
    """

    #: The console's address, with no slash at its end.
    url: str
    http_port: int
    pg_port: int

    def __init__(
        self,
        warehouse: Path | None,
        *flags: object,
        token: str | None = TOKEN,
        ports: tuple[str, ...] = ANY_PORTS,
        authority: Path | None = None,
    ) -> None:
        self.command = [str(BINARY.resolve())]
        self.command += ["--warehouse", str(warehouse)] if warehouse else []
        self.command += ["serve", *ports, *map(str, flags)]
        self.token = token or ""
        self._tls = ssl.create_default_context(cafile=authority) if authority else None
        self._lines: list[str] = []
        self._expected_status = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="home-")))
            environment = loopback_only(self.home, stack.enter_context(closed_port()))
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                cwd=self.home,
                env=environment | ({"ICEFOLD_TOKEN": self.token} if self.token else {}),
            )
            stack.enter_context(self.process)
            self._reader = threading.Thread(target=self._read_stderr, daemon=True)
            self._reader.start()
            stack.callback(self._reader.join)
            stack.callback(self.process.kill)
            self._wait_until_ready()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            status = self.stop()
        if failure is None:
            assert status == self._expected_status, f"exit {status}\n{self.stderr}"
            assert "panicked" not in self.stderr, self.stderr

    def _read_stderr(self) -> None:
        for line in self.process.stderr or ():
            self._lines.append(line.rstrip("\n"))

    def _wait_until_ready(self) -> None:
        eventually(lambda: not self._reader.is_alive() or "ready" in self._lines, "`ready`", 0.01)
        assert "ready" in self._lines, f"the server did not start:\n{self.stderr}"
        said = {key: value for key, _, value in (line.partition(": ") for line in self._lines)}
        self.token = said.get("token", self.token)
        if "console" in said:
            self.url = said["console"].removesuffix("/")
            self.http_port = int(urlsplit(self.url).port or 0)
        if "postgres" in said:
            self.pg_port = int(said["postgres"].rpartition(":")[2])

    @property
    def stderr(self) -> str:
        return "\n".join(self._lines)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signal the server, unless it has ended, and return its exit status."""
        self.process.send_signal(how)
        status = self.process.wait(WAIT_SECONDS)
        self._reader.join()
        return status

    def kill(self) -> None:
        """End the server as a crash would."""
        self._expected_status = -signal.SIGKILL
        self.stop(signal.SIGKILL)

    def connection(self) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(
                HOST, self.http_port, timeout=WAIT_SECONDS, context=self._tls
            )
        return http.client.HTTPConnection(HOST, self.http_port, timeout=WAIT_SECONDS)

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str | None] = {}
    ) -> Reply:
        """Send `body` as JSON, unless it is bytes. A header that is None is left out."""
        sent = {k: v for k, v in {**self.headers(), **headers}.items() if v is not None}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(self.connection()) as connection:
            connection.request(method, path, data, sent)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, route: str, **query: object) -> Any:
        """GET /api/v1/`route`, which must succeed."""
        reply = self.request("GET", f"/api/v1/{route}" + (f"?{urlencode(query)}" if query else ""))
        assert reply.status == 200, f"{reply.status} from {route}: {reply.text}"
        return reply.json()

    def post(self, route: str, **body: object) -> Any:
        """POST to /api/v1/`route`, which must succeed."""
        reply = self.request("POST", f"/api/v1/{route}", body)
        assert reply.status in (200, 202), f"{reply.status} from {body}: {reply.text}"
        return reply.json()

    def sql(self, sql: str) -> list[Row]:
        """Run statements, and return the last result."""
        result = self.post("sql", sql=sql, max_rows=10_000)["results"][-1]
        names = [column["name"] for column in result["columns"]]
        return [dict(zip(names, row, strict=True)) for row in result["rows"]]

    def error(self, sql: str, status: int = 400) -> str:
        """Run a statement that must fail with `status`, and return the message."""
        return self.request("POST", "/api/v1/sql", {"sql": sql}).error(status)

    def metrics(self) -> dict[str, float]:
        """Return each series of /metrics, named as it is there, with its labels."""
        reply = self.request("GET", "/metrics")
        assert reply.status == 200, reply.text
        lines = (line.rpartition(" ") for line in reply.text.splitlines() if line[:1] not in "#")
        return {series: float(value) for series, _, value in lines}

    def wait_for_rounds(self, count: int = 1) -> None:
        """Wait until the auto-optimizer has begun and ended `count` more rounds."""
        last = self.get("status")["rounds"] + count
        eventually(lambda: self.get("status")["rounds"] > last, f"{count} rounds")
