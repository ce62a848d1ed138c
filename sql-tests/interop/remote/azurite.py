"""Azurite, Microsoft's emulator of Azure Blob Storage, from npm."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow.fs import AzureFileSystem, FileSelector

from remote.process import HOST, SECRET, free_port, install, serve, status_of

# The last release that runs on Node.js before 22.
VERSION = "3.35.0"
ACCOUNT = "icefold"
ACCOUNT_KEY = base64.b64encode(f"azurite-{SECRET}".encode() * 4).decode()
CONTAINER = "lake"


class Azurite:
    def __init__(self, port: int) -> None:
        self.authority = f"{HOST}:{port}"
        self.files = AzureFileSystem(
            ACCOUNT,
            account_key=ACCOUNT_KEY,
            blob_storage_authority=self.authority,
            dfs_storage_authority=self.authority,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )

    def properties(self) -> dict[str, str]:
        return {
            "adls.account-name": ACCOUNT,
            "adls.account-key": ACCOUNT_KEY,
            "adls.blob-storage-authority": self.authority,
            "adls.dfs-storage-authority": self.authority,
            "adls.blob-storage-scheme": "http",
            "adls.dfs-storage-scheme": "http",
        }

    def connection_string(self, key: str = ACCOUNT_KEY) -> str:
        return (
            f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={key};"
            f"BlobEndpoint=http://{self.authority}/{ACCOUNT};"
        )

    def stored(self, folder: str) -> set[str]:
        """List the files under a folder of the container, as `container/path`."""
        everything = FileSelector(f"{CONTAINER}/{folder}", allow_not_found=True, recursive=True)
        return {file.path for file in self.files.get_file_info(everything) if file.is_file}


def install_azurite() -> Path:
    npm = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
    folder = install(
        f"azurite-{VERSION}", lambda to: [*npm, "--prefix", str(to), f"azurite@{VERSION}"]
    )
    return folder / "node_modules" / ".bin" / "azurite-blob"


@contextmanager
def start_azurite(home: Path) -> Iterator[Azurite]:
    """Start a server with one empty container."""
    azurite = Azurite(port := free_port())
    command = [str(install_azurite()), "--blobHost", HOST, "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]

    def ready() -> bool:
        return status_of(f"http://{azurite.authority}/") is not None

    with serve(command, home, ready, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}):
        azurite.files.create_dir(CONTAINER)
        yield azurite
