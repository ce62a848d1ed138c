"""One warehouse, seen through the `icefold` command and through PyIceberg."""

from __future__ import annotations

import itertools
import json
import os
import sqlite3
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntry
from pyiceberg.table import Table

from rows import Row

BINARY = Path(os.environ.get("ICEFOLD", Path(__file__).parents[2] / "target/debug/icefold"))
STRATEGIES = ("BINPACK", "SORT", "ZORDER", "HILBERT")
TIMEOUT_SECONDS = 180


def clause(strategy: str, keys: str) -> str:
    """Spell a strategy as OPTIMIZE takes it."""
    return strategy if strategy == "BINPACK" else f"{strategy} BY {keys}"


def pairs(values: Mapping[str, object]) -> str:
    """Spell the inside of OPTIONS (...) or TBLPROPERTIES (...)."""
    return ", ".join(f"'{key}' = '{value}'" for key, value in values.items())


def local(location: str) -> Path:
    """Return the file at an Iceberg location, which is a literal path and not a URL to decode."""
    return Path("/" + location.removeprefix("file:").lstrip("/"))


class Icefold:
    """Runs the binary on a warehouse, cut off from the user's own catalogs and credentials."""

    def __init__(self, warehouse: Path) -> None:
        if not BINARY.is_file():
            raise FileNotFoundError(f"{BINARY} does not exist: build it, or set ICEFOLD")
        self.home = Path(tempfile.mkdtemp(prefix="home-", dir=warehouse.parent))
        self.command = [str(BINARY.resolve()), "--warehouse", str(warehouse)]
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self, sql: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*self.command, "-q", "--format", "json", "-c", sql],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.home,
            env=self.environment,
        )

    def _finish(self, sql: str, status: int) -> tuple[str, str]:
        with self.start(sql) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert process.returncode == status, f"exit {process.returncode} from {sql}\n{errors}"
        return output, errors

    def sql(self, sql: str) -> list[Row]:
        """Run statements, and return the last result."""
        lines = self._finish(sql, 0)[0].splitlines()
        return list(json.loads(lines[-1])) if lines else []

    def error(self, sql: str) -> str:
        """Run a statement that must fail with exit status 1, and return the message."""
        output, errors = self._finish(sql, 1)
        assert output == ""
        return errors

    def notices(self, sql: str) -> str:
        """Run statements, and return what they said on standard error."""
        return self._finish(sql, 0)[1]

    def select(self, query: str) -> list[Row]:
        """Run a query and return typed values, which JSON could not carry."""
        result = self.home / f"{uuid.uuid4().hex}.parquet"
        self.sql(f"COPY ({query}) TO '{result}'")
        return list(pq.ParquetFile(result).read().to_pylist())

    def optimize(self, table: str, how: str = "", options: Mapping[str, object] = {}) -> Row:
        suffix = f" OPTIONS ({pairs(options)})" if options else ""
        (result,) = self.sql(f"OPTIMIZE {table} {how}{suffix}")
        return result


class Warehouse:
    """A SQLite catalog with the namespace `db`, read and written by PyIceberg."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        uri = f"sqlite:///{path}/catalog.db"
        self.catalog = SqlCatalog("default", uri=uri, warehouse=path.as_uri())
        self.catalog.create_namespace_if_not_exists("db")
        self._numbers = itertools.count()

    def new_name(self, stem: str = "t") -> str:
        return f"db.{stem}_{next(self._numbers)}"

    def create(self, data: pa.Table, files: int = 1, properties: Mapping[str, object] = {}) -> str:
        """Make an unpartitioned table, and deal the rows of `data` out to `files` appends."""
        name = self.new_name()
        strings = {key: str(value) for key, value in properties.items()}
        self.catalog.create_table(name, data.schema, properties=strings)
        self.append(name, data, files)
        return name

    def append(self, name: str, data: pa.Table, files: int = 1) -> None:
        table = self.table(name)
        for first in range(files):
            table.append(data.take(list(range(first, len(data), files))))

    def table(self, name: str) -> Table:
        return self.catalog.load_table(name)

    def rows(self, name: str, **scan: Any) -> list[Row]:
        return list(self.table(name).scan(**scan).to_arrow().to_pylist())

    def head(self, name: str) -> int:
        return int(self.metadata(name)["current-snapshot-id"])

    def entries(self, name: str, deleted: bool = False) -> list[ManifestEntry]:
        table = self.table(name)
        snapshot = table.current_snapshot()
        assert snapshot is not None
        return [
            entry
            for manifest in snapshot.manifests(table.io)
            for entry in manifest.fetch_manifest_entry(table.io, discard_deleted=not deleted)
        ]

    def data_files(self, name: str) -> list[DataFile]:
        files = (entry.data_file for entry in self.entries(name))
        return [file for file in files if file.content == DataFileContent.DATA]

    def delete_files(self, name: str) -> list[DataFile]:
        files = (entry.data_file for entry in self.entries(name))
        return [file for file in files if file.content != DataFileContent.DATA]

    def metadata_location(self, name: str) -> str:
        query = "SELECT metadata_location FROM iceberg_tables WHERE table_name = ?"
        return str(self._execute(query, name.removeprefix("db."))[0][0])

    def metadata(self, name: str) -> dict[str, Any]:
        return dict(json.loads(local(self.metadata_location(name)).read_bytes()))

    def edit_metadata(self, name: str, edit: Callable[[dict[str, Any]], object]) -> None:
        """Commit a change that no engine at hand can make."""
        metadata = self.metadata(name)
        edit(metadata)
        folder, _, file = self.metadata_location(name).rpartition("/")
        location = f"{folder}/{int(file[:5]) + 1:05}-{uuid.uuid4()}.metadata.json"
        local(location).write_text(json.dumps(metadata))
        self.point(name, location)

    def point(self, name: str, location: str) -> None:
        """Make the metadata file at `location` the table's current one."""
        update = "UPDATE iceberg_tables SET metadata_location = ? WHERE table_name = ?"
        self._execute(update, location, name.removeprefix("db."))

    def fork(self, name: str) -> str:
        """Register the table's present state under a new name.

        The two share files, which is safe as long as no file of either is deleted.
        """
        fork = self.new_name("fork")
        self._execute(
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name,"
            " metadata_location) VALUES ('default', 'db', ?, ?)",
            fork.removeprefix("db."),
            self.metadata_location(name),
        )
        return fork

    def location(self, name: str) -> Path:
        return local(self.metadata(name)["location"])

    def stored(self, name: str) -> set[Path]:
        """List every file under the table's location, whether the table knows it or not."""
        return files_under(self.location(name))

    def _execute(self, sql: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.path / "catalog.db", timeout=60)) as database, database:
            return database.execute(sql, values).fetchall()


def files_under(folder: Path) -> set[Path]:
    return {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}


def age(*files: Path, days: float = 10) -> None:
    """Make files look as if they were last written `days` ago."""
    then = time.time() - days * 86400
    for file in files:
        os.utime(file, (then, then), follow_symlinks=False)


def stray(file: Path, days: float = 10) -> Path:
    """Write a file that no table knows."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("stray")
    age(file, days=days)
    return file
