"""A relay for unframed binary Thrift, which takes the same layers as the HTTP proxy.

A call is a `Request` whose method is the call's name, and whose body is the whole message.
"""

from __future__ import annotations

import socket
import struct
import threading
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any

from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TMessageType, TType
from thrift.transport.TTransport import TMemoryBuffer

from remote.process import HOST
from remote.proxy import Forward, Layer, Request, Reset, Response


class _Recorder:
    """A Thrift transport that keeps what is read through it."""

    def __init__(self, stream: BufferedIOBase) -> None:
        self.stream = stream
        self.seen = bytearray()

    def readAll(self, size: int) -> bytes:
        data = self.stream.read(size)
        if len(data) < size:
            raise EOFError
        self.seen += data
        return data


def _read_message(stream: BufferedIOBase) -> tuple[str, bytes]:
    """Return the name and the bytes. Without frames, only parsing finds a message's end."""
    recorder = _Recorder(stream)
    protocol = TBinaryProtocol(recorder)
    name, _, _ = protocol.readMessageBegin()
    protocol.skip(TType.STRUCT)
    return name, bytes(recorder.seen)


def decode(message: bytes, into: Any) -> int:
    """Fill a call's generated `_args` or `_result`, and return the sequence number."""
    protocol = TBinaryProtocol(TMemoryBuffer(message))
    name, kind, sequence = protocol.readMessageBegin()
    assert kind != TMessageType.EXCEPTION, f"the server does not take {name}: {message!r}"
    into.read(protocol)
    return int(sequence)


def encode(content: Any, sequence: int) -> bytes:
    """Return the message for a call's generated `_args` or `_result`."""
    name, _, part = type(content).__name__.rpartition("_")
    kind = TMessageType.CALL if part == "args" else TMessageType.REPLY
    protocol = TBinaryProtocol(buffer := TMemoryBuffer())
    protocol.writeMessageBegin(name, kind, sequence)
    content.write(protocol)
    return bytes(buffer.getvalue())


def _exchange(server: socket.socket, request: Request) -> Response:
    server.sendall(request.body)
    with server.makefile("rb") as stream:
        return Response(200, _read_message(stream)[1])


class ThriftRelay(ThreadingTCPServer):
    """Passes each call through `layers`, first to last, and then to the server on `upstream`."""

    daemon_threads = True

    def __init__(self, upstream: int, *layers: Layer) -> None:
        super().__init__((HOST, 0), _Connection)
        self.upstream = upstream
        self.layers = list(layers)
        #: Every call, in order of arrival.
        self.log: list[Request] = []
        self.uri = f"thrift://{HOST}:{self.server_address[1]}"
        self._errors: list[Exception] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        """Stop, and raise what went wrong in any layer."""
        self.shutdown()
        super().server_close()
        if self._errors:
            raise self._errors[0]

    def calls(self, *names: str) -> list[str]:
        """List the calls of these names, in order."""
        return [request.method for request in self.log if request.method in names]

    def deliver(self, request: Request) -> None:
        """Send a call straight to the server, as a network does that held it up."""
        with socket.create_connection((HOST, self.upstream)) as server:
            _exchange(server, request)

    def answer(self, request: Request, server: socket.socket) -> Response:
        self.log.append(request)
        forward: Forward = partial(_exchange, server)
        for layer in reversed(self.layers):
            forward = partial(_through, layer, forward)
        try:
            return forward(request)
        except Reset:
            raise
        except Exception as error:
            self._errors.append(error)
            raise Reset from error


def _through(layer: Layer, forward: Forward, request: Request) -> Response:
    return layer(request, forward)


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True
    server: ThriftRelay

    def handle(self) -> None:
        address = (HOST, self.server.upstream)
        with socket.create_connection(address) as upstream, suppress(EOFError, OSError):
            try:
                while True:
                    name, message = _read_message(self.rfile)
                    request = Request(name, "", {}, message, self.client_address[1])
                    self.wfile.write(self.server.answer(request, upstream).body)
            except Reset:
                # Closing without lingering sends RST in place of FIN.
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.connection.close()
