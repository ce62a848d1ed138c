"""AWS Glue's catalog, as moto imitates it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from remote.process import HOST, SECRET, free_port, listening, serve
from remote.proxy import Forward, Match, Request, Response

REGION = "eu-west-1"
ACCESS_KEY = "icefold"
SECRET_KEY = f"glue-{SECRET}"


def action(name: str) -> Match:
    return lambda request: request.headers.get("x-amz-target") == f"AWSGlue.{name}"


def glue_error(status: int, kind: str, message: str = "injected") -> Response:
    body = Response.of_json(status, {"__type": kind, "Message": message}).body
    return Response(status, body, {"content-type": "application/x-amz-json-1.1"})


class Glue:
    def __init__(self, port: int, warehouse: Path) -> None:
        self.port = port
        self.url = f"http://{HOST}:{port}"
        self.warehouse = warehouse
        self.client = boto3.client(
            "glue",
            endpoint_url=self.url,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(proxies={}),
        )

    def properties(self, url: str | None = None) -> dict[str, str]:
        """Return the Iceberg properties that reach the catalog, or a proxy for it at `url`."""
        return {
            "type": "glue",
            "glue.endpoint": url or self.url,
            "glue.region": REGION,
            "glue.access-key-id": ACCESS_KEY,
            "glue.secret-access-key": SECRET_KEY,
        }

    def table(self, name: str) -> dict[str, Any]:
        database, table = name.split(".")
        return dict(self.client.get_table(DatabaseName=database, Name=table)["Table"])

    def check_requests(self, request: Request, forward: Forward) -> Response:
        """A proxy layer that refuses what moto lets through: a stale version, a read-only field."""
        if not (action("CreateTable")(request) or action("UpdateTable")(request)):
            return forward(request)
        body = request.json()
        known = self.client.meta.service_model.shape_for("TableInput").members
        assert set(body["TableInput"]) <= set(known)
        if "VersionId" in body:
            current = self.table(f"{body['DatabaseName']}.{body['TableInput']['Name']}")
            if body["VersionId"] != current["VersionId"]:
                return glue_error(400, "ConcurrentModificationException", "Update table failed")
        return forward(request)


@contextmanager
def start_glue(home: Path) -> Iterator[Glue]:
    """Start an empty catalog."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
    with serve(command, home, lambda: listening(port)):
        yield Glue(port, home / "warehouse")
