"""An HTTP proxy on loopback that logs every request and lets a test interfere with it."""

from __future__ import annotations

import json
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from remote.process import HOST

HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding", "expect")


@dataclass(frozen=True)
class Request:
    method: str
    #: The path and the query, as sent.
    target: str
    #: With names in lower case.
    headers: dict[str, str]
    body: bytes
    #: The client's port, which tells its connections apart.
    connection: int

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def json(self) -> Any:
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"{self.method} {self.target}"


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = field(default=b"", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    #: Reset the connection after half of the body.
    cut: bool = False

    @classmethod
    def of_json(cls, status: int, value: object) -> Response:
        return cls(status, json.dumps(value).encode(), {"content-type": "application/json"})

    def json(self) -> Any:
        return json.loads(self.body)


class Reset(Exception):
    """Raised by a layer to reset the connection instead of answering."""


class Hang(Exception):
    """Raised by a layer to say nothing until the client gives up."""


Forward = Callable[[Request], Response]
Layer = Callable[[Request, Forward], Response]
Match = Callable[[Request], bool]


class Proxy:
    """Passes each request through `layers`, first to last, and then to the server on `upstream`."""

    def __init__(self, upstream: int, tls: ssl.SSLContext | None = None) -> None:
        self.layers: list[Layer] = []
        #: Every request, in order of arrival.
        self.log: list[Request] = []
        #: Those that were answered, with the answer.
        self.answers: list[tuple[Request, Response]] = []
        self.closed = threading.Event()
        self._upstream = upstream
        self._errors: list[Exception] = []
        self._server = _Server(self, tls)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        """Stop, and raise what went wrong in any layer."""
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def requests(self, match: Match) -> list[Request]:
        return [request for request in self.log if match(request)]

    def statuses(self, match: Match = lambda _: True) -> list[int]:
        return [response.status for request, response in self.answers if match(request)]

    def answer(self, request: Request) -> Response:
        self.log.append(request)
        try:
            response = self._through(tuple(self.layers), request)
        except (Reset, Hang):
            raise
        except Exception as error:
            self._errors.append(error)
            raise Reset from error
        self.answers.append((request, response))
        return response

    def _through(self, layers: tuple[Layer, ...], request: Request) -> Response:
        if layers:
            return layers[0](request, partial(self._through, layers[1:]))
        # The Host header stays as the client signed it.
        headers = {key: value for key, value in request.headers.items() if key not in HOP_BY_HOP}
        with closing(HTTPConnection(HOST, self._upstream, timeout=60)) as server:
            server.request(request.method, request.target, request.body or None, headers)
            reply = server.getresponse()
            headers = {key.lower(): value for key, value in reply.getheaders()}
            return Response(reply.status, reply.read(), headers)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, proxy: Proxy, tls: ssl.SSLContext | None) -> None:
        super().__init__((HOST, 0), _Connection)
        self.proxy = proxy
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        # Clients drop connections and refuse certificates, as they should.
        with suppress(OSError):
            super().handle()

    def relay(self) -> None:
        headers = {key.lower(): value for key, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return self.reset()
        request = Request(self.command, self.path, headers, body, self.client_address[1])
        try:
            self.reply(self.server.proxy.answer(request))
        except Hang:
            while not self.server.proxy.closed.is_set():
                if select.select([self.connection], [], [], 0.05)[0]:
                    break
            self.reset()
        except Reset:
            self.reset()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def reply(self, response: Response) -> None:
        headers = {**response.headers, "content-length": str(len(response.body))}
        if self.command == "HEAD":
            headers |= response.headers
            response = replace(response, body=b"")
        self.send_response_only(response.status)
        for key, value in headers.items():
            if key not in HOP_BY_HOP:
                self.send_header(key, value)
        self.end_headers()
        if response.cut:
            self.wfile.write(response.body[: len(response.body) // 2])
            raise Reset
        self.wfile.write(response.body)

    def reset(self) -> None:
        self.close_connection = True
        # Closing without lingering sends RST in place of FIN.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass
