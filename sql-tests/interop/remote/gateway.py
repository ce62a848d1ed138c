"""Proxy layers that add what hosted REST catalogs have and the reference server lacks."""

from __future__ import annotations

import base64
import hashlib
import re
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import parse_qsl, unquote_plus, urlencode

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from remote.faults import matching, rest_error, s3_error
from remote.minio import Minio
from remote.process import SECRET
from remote.proxy import Forward, Layer, Request, Response

get_config = matching("GET", r"/v1/config$")
get_token = matching("POST", r"/tokens?$")
list_catalog = matching("GET", r"/(namespaces|tables)$")


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def require_headers(headers: Mapping[str, str]) -> Layer:
    def layer(request: Request, forward: Forward) -> Response:
        if any(request.headers.get(name) != value for name, value in headers.items()):
            return rest_error(401, "NotAuthorizedException", "Not authorized")
        return forward(request)

    return layer


def configure(defaults: Mapping[str, str] = {}, overrides: Mapping[str, str] = {}) -> Layer:
    """Add properties to the server's configuration."""

    def layer(request: Request, forward: Forward) -> Response:
        response = forward(request)
        if not get_config(request):
            return response
        config = response.json()
        config["defaults"] |= defaults
        config["overrides"] |= overrides
        return Response.of_json(200, config)

    return layer


def under_prefix(prefix: str) -> Layer:
    """Serve the catalog at /v1/`prefix` only."""

    def layer(request: Request, forward: Forward) -> Response:
        if get_config(request):
            return forward(request)
        if not request.target.startswith(f"/v1/{prefix}/"):
            return rest_error(400, "BadRequestException", f"No route for {request.path}")
        return forward(replace(request, target=request.target.replace(f"/{prefix}/", "/", 1)))

    return layer


def unit_separator(request: Request, forward: Forward) -> Response:
    """Join the levels of a namespace with %1F, as a server does that names no separator."""
    if get_config(request):
        return Response.of_json(200, {"defaults": {}, "overrides": {}})
    if "%2E" in request.target.upper():
        return rest_error(400, "BadRequestException", "This server has no other separator")
    return forward(replace(request, target=re.sub("%1[Ff]", "%2E", request.target)))


def small_pages(request: Request, forward: Forward) -> Response:
    """Have the server list two entries a page, whatever the client asks for."""
    if list_catalog(request):
        query = urlencode({"pageToken": "", **request.query, "pageSize": "2"})
        request = replace(request, target=f"{request.target.partition('?')[0]}?{query}")
    return forward(request)


class OAuth2:
    """Issues tokens to one client, and lets no request pass without a live one."""

    CLIENT = "icefold"
    CLIENT_SECRET = f"client-{SECRET}"
    CREDENTIAL = f"{CLIENT}:{CLIENT_SECRET}"

    def __init__(self, lifetime: int = 3600, expired_status: int = 401) -> None:
        self.lifetime = lifetime
        self.scopes: list[str | None] = []
        self._expired_status = expired_status
        self._expiry: dict[str, float] = {}

    def revoke(self) -> None:
        self._expiry = dict.fromkeys(self._expiry, 0)

    def outlive(self) -> None:
        """Wait until every token so far has expired. Later ones last."""
        self.lifetime, lifetime = 3600, self.lifetime
        time.sleep(lifetime)

    def __call__(self, request: Request, forward: Forward) -> Response:
        if get_token(request):
            return self._issue(request)
        expiry = self._expiry.get(request.headers.get("authorization", ""))
        if expiry is None:
            return rest_error(401, "NotAuthorizedException", "Unknown token")
        if expiry < time.monotonic():
            return rest_error(self._expired_status, "NotAuthorizedException", "Token expired")
        return forward(request)

    def _issue(self, request: Request) -> Response:
        form = dict(parse_qsl(request.body.decode()))
        credential = f"{form.get('client_id')}:{form.get('client_secret')}"
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            credential = unquote_plus(base64.b64decode(encoded).decode())
        if form.get("grant_type") != "client_credentials":
            return Response.of_json(400, {"error": "unsupported_grant_type"})
        if credential != self.CREDENTIAL:
            return Response.of_json(401, {"error": "invalid_client"})
        self.scopes.append(form.get("scope"))
        token, lifetime = f"token-{SECRET}-{uuid.uuid4()}", self.lifetime
        self._expiry[f"Bearer {token}"] = time.monotonic() + lifetime
        issued = {"access_token": token, "token_type": "bearer", "expires_in": lifetime}
        return Response.of_json(200, issued)


def require_sigv4(service: str, region: str, key: str, secret: str, token: str) -> Layer:
    """Sign each request again with botocore, and refuse it if the signatures differ."""
    signer = SigV4Auth(Credentials(key, secret, token), service, region)

    def is_signed(request: Request) -> bool:
        fields = dict(re.findall(r"(\w+)=([^, ]+)", request.headers.get("authorization", "")))
        names = fields.get("SignedHeaders", "").split(";")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        digest = hashlib.sha256(request.body).hexdigest()
        if "host" not in headers or headers.get("x-amz-content-sha256", digest) != digest:
            return False
        if request.headers.get("x-amz-security-token") != token:
            return False
        url = f"http://{headers['host']}{request.target}"
        copy = AWSRequest(request.method, url, headers, request.body)
        copy.context["timestamp"] = request.headers["x-amz-date"]
        signature = signer.signature(
            signer.string_to_sign(copy, signer.canonical_request(copy)), copy
        )
        return (fields["Credential"], fields["Signature"]) == (signer.scope(copy), signature)

    def layer(request: Request, forward: Forward) -> Response:
        if not is_signed(request):
            return Response.of_json(403, {"message": "The request signature does not match"})
        return forward(request)

    return layer


class Vendor:
    """Sends STS credentials for a table's own folder with the table, in the field `style`."""

    def __init__(self, minio: Minio, store: str, style: str, lifetime: int = 900) -> None:
        self._minio, self._store, self._style, self._lifetime = minio, store, style, lifetime
        self._expiry: dict[str, float] = {}

    def outlive(self) -> None:
        """Wait until all credentials so far have expired. Later ones last."""
        self._lifetime, lifetime = 900, self._lifetime
        time.sleep(lifetime)

    def guard_writes(self, request: Request, forward: Forward) -> Response:
        """A layer for the store, since MinIO's own credentials last at least 15 minutes."""
        expiry = self._expiry.get(request.headers.get("x-amz-security-token", ""), 0)
        if request.method != "GET" and request.method != "HEAD" and expiry < time.time():
            return s3_error(400, "ExpiredToken")
        return forward(request)

    def __call__(self, request: Request, forward: Forward) -> Response:
        response = forward(request)
        asked = "vended-credentials" in request.headers.get("x-iceberg-access-delegation", "")
        # The answer to a commit has no place for credentials.
        loads = re.search(r"/(tables|register)$", request.path) or request.method == "GET"
        if not (asked and loads and response.status == 200 and "metadata" in response.json()):
            return response
        result = response.json()
        location, expiry = result["metadata"]["location"], time.time() + self._lifetime
        keys = self._minio.temporary_keys(location)
        self._expiry[keys["s3.session-token"]] = expiry
        keys["s3.session-token-expires-at-ms"] = str(int(expiry * 1000))
        result["config"] = self._minio.address(self._store)
        if self._style == "config":
            result["config"] |= keys
        else:
            # The longest prefix that matches must win.
            wrong = dict.fromkeys(("s3.access-key-id", "s3.secret-access-key"), "wrong")
            result["storage-credentials"] = [
                {"prefix": "s3://", "config": wrong},
                {"prefix": location, "config": keys},
                {"prefix": f"s3://other/{location}", "config": wrong},
            ]
        return Response.of_json(200, result)
