"""MinIO, from conda-forge."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from remote.process import HOST, SECRET, free_port, install, serve, status_of

VERSION = "2025.01.20.14.49.07"
BUCKET = "lake"
REGION = "eu-west-1"
ACCESS_KEY = "icefold"
SECRET_KEY = f"minio-{SECRET}"


def split(location: str) -> tuple[str, str]:
    """Return the bucket and the key."""
    bucket, _, key = location.partition("://")[2].partition("/")
    return bucket, key


def _backdate(request: Any, **_: object) -> None:
    """Turn the metadata `mtime` into the header by which MinIO's replication sets a file's time."""
    if changed := request.headers.get("x-amz-meta-mtime"):
        request.headers["x-minio-source-mtime"] = changed


class Minio:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://{HOST}:{port}"
        self.s3 = self._client("s3")
        self.s3.meta.events.register("before-sign.s3.PutObject", _backdate)
        self._sts = self._client("sts")

    def _client(self, service: str) -> Any:
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(proxies={}, request_checksum_calculation="when_required"),
        )

    def address(self, url: str | None = None) -> dict[str, str]:
        """Return the Iceberg properties that locate the store, or a proxy for it at `url`."""
        return {"s3.endpoint": url or self.url, "s3.region": REGION}

    def properties(self, url: str | None = None) -> dict[str, str]:
        keys = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
        return self.address(url) | keys

    def java_properties(self) -> dict[str, str]:
        return self.properties() | {
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "client.region": REGION,
            "s3.path-style-access": "true",
        }

    def temporary_keys(self, location: str) -> dict[str, str]:
        """Return STS credentials that reach only the files under `location`."""
        bucket, key = split(location)
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/{key}/*"]
        allow = {"Effect": "Allow", "Action": ["s3:*"], "Resource": resources}
        keys = self._sts.assume_role(
            RoleArn="arn:aws:iam::000000000000:role/table",
            RoleSessionName="table",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [allow]}),
        )["Credentials"]
        return {
            "s3.access-key-id": keys["AccessKeyId"],
            "s3.secret-access-key": keys["SecretAccessKey"],
            "s3.session-token": keys["SessionToken"],
        }

    def stored(self, location: str) -> set[str]:
        """List the files under a folder."""
        bucket, key = split(location)
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{key}/")
        root = location.removesuffix(key)
        return {root + file["Key"] for page in pages for file in page.get("Contents", [])}

    def unfinished_uploads(self) -> set[str]:
        uploads = self.s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return {upload["UploadId"] for upload in uploads}

    def read(self, location: str) -> bytes:
        bucket, key = split(location)
        return bytes(self.s3.get_object(Bucket=bucket, Key=key)["Body"].read())

    def write(self, location: str, content: bytes, days_old: int = 0) -> None:
        bucket, key = split(location)
        changed = datetime.now(UTC) - timedelta(days=days_old)
        metadata = {"mtime": changed.strftime("%Y-%m-%dT%H:%M:%SZ")} if days_old else {}
        self.s3.put_object(Bucket=bucket, Key=key, Body=content, Metadata=metadata)

    def delete(self, location: str) -> None:
        bucket, key = split(location)
        self.s3.delete_object(Bucket=bucket, Key=key)


def install_minio() -> Path:
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]
    folder = install(f"minio-{VERSION}", lambda to: [*create, str(to), f"minio-server={VERSION}"])
    return folder / "bin" / "minio"


@contextmanager
def start_minio(home: Path) -> Iterator[Minio]:
    """Start a server with one empty bucket."""
    minio = Minio(free_port())
    command = [str(install_minio()), "server", "--quiet", "--address", f"{HOST}:{minio.port}"]
    environment = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_SITE_REGION": REGION,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_API_ODIRECT": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }

    def ready() -> bool:
        return status_of(f"{minio.url}/minio/health/cluster") == 200

    with serve([*command, "data"], home, ready, environment):
        minio.s3.create_bucket(Bucket=BUCKET)
        yield minio
