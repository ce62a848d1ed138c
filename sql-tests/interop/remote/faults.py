"""Proxy layers that break requests, and the kinds of request to break."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from remote.proxy import Forward, Hang, Layer, Match, Request, Reset, Response

#: Table properties with which a commit of unknown outcome is given up at once.
IMPATIENT = {
    "commit.status-check.num-retries": 1,
    "commit.status-check.min-wait-ms": 10,
    "commit.status-check.max-wait-ms": 10,
}


def matching(method: str, path: str = "", parameter: str | None = None) -> Match:
    return lambda request: (
        request.method == method
        and re.search(path, request.path) is not None
        and (parameter is None or parameter in request.query)
    )


def anything(request: Request) -> bool:
    return True


load_table = matching("GET", r"/tables/[^/]+$")
commit = matching("POST", r"/namespaces/[^/]+/tables/[^/]+$")
report = matching("POST", r"/metrics$")
read_data = matching("GET", r"\.parquet$")
write_data = matching("PUT", r"\.parquet$")
write_manifest_list = matching("PUT", r"/snap-[^/]+\.avro$")
start_upload = matching("POST", parameter="uploads")
upload_part = matching("PUT", parameter="partNumber")
finish_upload = matching("POST", parameter="uploadId")
abort_upload = matching("DELETE", parameter="uploadId")
list_files = matching("GET", parameter="list-type")
bulk_delete = matching("POST", parameter="delete")


def rest_error(status: int, kind: str = "RuntimeException", message: str = "injected") -> Response:
    return Response.of_json(status, {"error": {"message": message, "type": kind, "code": status}})


def s3_error(status: int, code: str) -> Response:
    body = f"<Error><Code>{code}</Code><Message>injected</Message></Error>"
    return Response(status, body.encode(), {"content-type": "application/xml"})


def answer(response: Response) -> Layer:
    """The server never sees the request."""
    return lambda request, forward: response


def reset(request: Request, forward: Forward) -> Response:
    raise Reset


def hang(request: Request, forward: Forward) -> Response:
    raise Hang


def cut(request: Request, forward: Forward) -> Response:
    return replace(forward(request), cut=True)


def applied(then: Layer) -> Layer:
    """The server acts on the request, and the client meets the fault `then`."""

    def layer(request: Request, forward: Forward) -> Response:
        response = forward(request)
        return then(request, lambda _: response)

    return layer


def after(action: Callable[[], object]) -> Layer:
    """The request waits for `action`, which puts that at a known point of a run."""

    def layer(request: Request, forward: Forward) -> Response:
        action()
        return forward(request)

    return layer


class Fault:
    """Applies `fault` to the first `times` requests that match, or to all of them.

    With `each`, every method and URL has a count of its own.
    """

    def __init__(
        self, match: Match, fault: Layer, times: int | None = None, each: bool = False
    ) -> None:
        self.hits = 0
        self._match, self._fault, self._times, self._each = match, fault, times, each
        self._seen: Counter[object] = Counter()
        self._lock = threading.Lock()

    def __call__(self, request: Request, forward: Forward) -> Response:
        if not self._match(request):
            return forward(request)
        key = (request.method, request.target) if self._each else None
        with self._lock:
            self._seen[key] += 1
            hit = self._times is None or self._seen[key] <= self._times
            self.hits += hit
        return self._fault(request, forward) if hit else forward(request)
