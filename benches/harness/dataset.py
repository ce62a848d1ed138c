"""Input tables: built once, cached on disk, and put back after each rewrite."""

import json
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from harness import checksum, files
from harness.process import CaseError
from harness.settings import CODEC, LEVEL, Settings

NAMESPACE = "bench"
PROPERTIES = {
    "write.parquet.compression-codec": CODEC,
    "write.parquet.compression-level": str(LEVEL),
}


@dataclass(frozen=True)
class Recipe:
    name: str
    build: Callable[["Dataset"], None]
    # The columns that the checksum covers: all by default, and none for a table without real files.
    checked: tuple[str, ...] | None = None
    # An identity partition column.
    partition: str | None = None
    # The table whose rows this one holds. The checksum is then taken from there.
    copy_of: "Recipe | None" = None


@dataclass
class _Pristine:
    """The table as it was built."""

    metadata_location: str = ""
    paths: list[str] = field(default_factory=list)
    checksum: str = ""


@cache
def _catalog(warehouse: Path) -> SqlCatalog:
    warehouse.mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog(
        "default", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}"
    )
    catalog.create_namespace_if_not_exists(NAMESPACE)
    return catalog


class Dataset:
    """An Iceberg table in the benchmarks' warehouse. Opening it builds or restores it."""

    def __init__(self, settings: Settings, recipe: Recipe) -> None:
        self.settings = settings
        self.recipe = recipe
        self.name = f"{NAMESPACE}.{recipe.name}"
        self.directory = settings.warehouse / NAMESPACE / recipe.name
        # Written last, so an interrupted build starts again.
        record = settings.data / f"{recipe.name}.json"
        if not record.exists():
            record.write_text(json.dumps(vars(self._build())))
        self._pristine = _Pristine(**json.loads(record.read_text()))
        self.restore()

    @property
    def checksum(self) -> str:
        return self._pristine.checksum

    def create(self, schema: pa.Schema) -> Table:
        catalog = _catalog(self.settings.warehouse)
        table = catalog.create_table(
            self.name, schema, f"file://{self.directory}", properties=PROPERTIES
        )
        if self.recipe.partition:
            with table.update_spec() as spec:
                spec.add_identity(self.recipe.partition)
        return table

    def load(self) -> Table:
        return _catalog(self.settings.warehouse).load_table(self.name)

    def checked_columns(self) -> tuple[str, ...]:
        checked = self.recipe.checked
        return (
            tuple(column.name for column in self.load().schema().fields)
            if checked is None
            else checked
        )

    @cached_property
    def _inodes(self) -> set[int]:
        return {os.stat(path).st_ino for path in self._pristine.paths}

    def is_input(self, file: files.File) -> bool:
        """Whether the table was built with `file`, which may be a hard link."""
        return os.stat(file.path).st_ino in self._inodes

    def check(self, found: list[files.File]) -> None:
        """Fails unless `found` is a rewrite of the table: the same rows, in new files."""
        # Doing nothing would be fast. A bin-packer may fairly leave a last file alone, though.
        kept = sum(file.rows for file in found if self.is_input(file))
        if kept > sum(file.rows for file in found) / 20:
            raise CaseError(f"{kept} rows were not rewritten")
        checksum.require(checksum.of_files(found, self.checked_columns()), self.checksum)

    def restore(self) -> None:
        """A rewrite only adds files, so the old pointer brings the old table back."""
        with closing(sqlite3.connect(self.settings.warehouse / "catalog.db")) as database, database:
            database.execute(
                "UPDATE iceberg_tables SET metadata_location = ? "
                "WHERE table_namespace = ? AND table_name = ?",
                (self._pristine.metadata_location, NAMESPACE, self.recipe.name),
            )
        for path in set(self._paths()).difference(self._pristine.paths):
            os.unlink(path)

    def _paths(self) -> list[str]:
        return [
            f"{parent}/{name}" for parent, _, names in os.walk(self.directory) for name in names
        ]

    def _build(self) -> _Pristine:
        start = time.perf_counter()
        catalog = _catalog(self.settings.warehouse)
        if catalog.table_exists(self.name):
            catalog.drop_table(self.name)
        shutil.rmtree(self.directory, ignore_errors=True)
        shutil.rmtree(self.settings.data / "delta" / self.recipe.name, ignore_errors=True)
        self.recipe.build(self)
        table = self.load()
        pristine = _Pristine(table.metadata_location, self._paths())
        if self.recipe.copy_of:
            pristine.checksum = Dataset(self.settings, self.recipe.copy_of).checksum
        elif columns := self.checked_columns():
            deletes = [str(path) for path in self.directory.glob("deletes/*.parquet")]
            pristine.checksum = checksum.of_files(files.of_iceberg(table), columns, deletes)
        print(f"built {self.name} in {time.perf_counter() - start:.1f} s", file=sys.stderr)
        return pristine
