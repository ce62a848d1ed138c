"""Proxy layers that make the reference server sign S3 requests, in place of vending keys."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from remote.faults import matching, rest_error
from remote.minio import ACCESS_KEY, SECRET_KEY
from remote.proxy import Forward, Layer, Request, Response

sign = matching("POST", r"/sign$")


class _Auth(S3SigV4Auth):  # type: ignore[misc]
    def payload(self, request: Any) -> str:
        """A signer sees no body but that of a bulk delete."""
        return hashlib.sha256(request.body).hexdigest() if request.body else "UNSIGNED-PAYLOAD"


def signer(request: Request, forward: Forward) -> Response:
    """Sign with MinIO's own key, at any path that ends in /sign."""
    if not sign(request):
        return forward(request)
    asked = request.json()
    if asked["uri"].endswith("?delete") != ("body" in asked):
        return rest_error(400, "BadRequestException", "Only a bulk delete has a body, and needs it")
    headers = {name: ",".join(values) for name, values in asked["headers"].items()}
    copy = AWSRequest(asked["method"], asked["uri"], headers, asked.get("body", "").encode())
    _Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", asked["region"]).add_auth(copy)
    signed = {name: [value] for name, value in copy.headers.items()}
    # Java's signer says here whether its answer may be cached.
    signed["Cache-Control"] = ["no-cache"]
    return Response.of_json(200, {"uri": asked["uri"], "headers": signed})


def with_tables(config: Mapping[str, str], fields: Mapping[str, object] = {}) -> Layer:
    """Send `config`, and more `fields` beside it, with every table."""

    def layer(request: Request, forward: Forward) -> Response:
        response = forward(request)
        loads = re.search(r"/(tables|register)$", request.path) or request.method == "GET"
        if not (loads and response.status == 200 and "metadata" in response.json()):
            return response
        return Response.of_json(200, {**response.json(), "config": dict(config), **fields})

    return layer
