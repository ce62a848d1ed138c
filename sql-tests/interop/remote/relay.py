"""A TCP relay that delays and counts HTTP requests, cheap enough to stand in a benchmark."""

from __future__ import annotations

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer

from remote.process import HOST

CHUNK = 1 << 20


@dataclass
class Exchange:
    request_line: str
    reply_bytes: int = 0


class Relay(ThreadingTCPServer):
    """Holds each request to the server on `upstream` for `delay` seconds.

    It parses nothing: on HTTP/1.1, what a client sends first after a reply is a new request.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream: int, delay: float = 0) -> None:
        super().__init__((HOST, 0), _Connection)
        self.upstream = upstream
        self.delay = delay
        self.url = f"http://{HOST}:{self.server_address[1]}"
        self.log: list[Exchange] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Connection(BaseRequestHandler):
    server: Relay
    exchange: Exchange | None = None

    def handle(self) -> None:
        with socket.create_connection((HOST, self.server.upstream)) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self.pass_replies, args=(upstream,), daemon=True)
            replies.start()
            self.pass_requests(upstream)
            replies.join()

    def pass_requests(self, upstream: socket.socket) -> None:
        buffer = memoryview(bytearray(CHUNK))
        with suppress(OSError):
            while size := self.request.recv_into(buffer):
                if self.exchange is None or self.exchange.reply_bytes:
                    line = bytes(buffer[: min(size, 2048)]).partition(b"\r")[0]
                    self.exchange = Exchange(line.decode(errors="replace"))
                    self.server.log.append(self.exchange)
                    time.sleep(self.server.delay)
                upstream.sendall(buffer[:size])
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, upstream: socket.socket) -> None:
        buffer = memoryview(bytearray(CHUNK))
        with suppress(OSError):
            while size := upstream.recv_into(buffer):
                if self.exchange:
                    self.exchange.reply_bytes += size
                self.request.sendall(buffer[:size])
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
