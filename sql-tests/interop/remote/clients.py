"""The `icefold` command and PyIceberg, on a catalog that is not a local file."""

from __future__ import annotations

import itertools
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog

from harness import BINARY, Icefold, Warehouse, files_under, local
from remote.minio import Minio
from remote.process import SECRET, loopback_only


def variables(catalog: str, properties: Mapping[str, str]) -> dict[str, str]:
    """Spell a catalog's properties as PyIceberg's environment variables."""

    def spell(text: str) -> str:
        return text.upper().replace(".", "__").replace("-", "_")

    return {
        f"PYICEBERG_CATALOG__{spell(catalog)}__{spell(key)}": value
        for key, value in properties.items()
    }


@contextmanager
def writing(write: Callable[[int], object]) -> Iterator[Callable[[], None]]:
    """Call `write` with 0, 1, 2 and so on in another thread. Yields a wait for a whole call."""
    stop, wrote = threading.Event(), threading.Event()

    def keep_writing() -> None:
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            write(number)
            wrote.set()

    def wait() -> None:
        # The first call to end may have begun earlier.
        for _ in range(2):
            wrote.clear()
            while not wrote.wait(0.1):
                assert not writer.done(), writer.result()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            yield wait
        finally:
            stop.set()
            writer.result()


class RemoteIcefold(Icefold):
    """Has no warehouse, only `conf`. Every run is checked for secrets in its output."""

    def __init__(
        self, folder: Path, closed: int, conf: Mapping[str, object], flags: tuple[object, ...]
    ) -> None:
        super().__init__(folder / "unused")
        settings = (part for key, value in conf.items() for part in ("--conf", f"{key}={value}"))
        self.command = [str(BINARY.resolve()), *settings, *map(str, flags)]
        self.environment = loopback_only(self.home, closed)

    def _finish(self, sql: str, status: int) -> tuple[str, str]:
        output, errors = super()._finish(sql, status)
        assert SECRET not in output + errors
        return output, errors

    def error_line(self, sql: str, status: int = 1) -> str:
        """Run a statement that must fail, and return its message, which must be one short line."""
        output, errors = self._finish(sql, status)
        assert output == ""
        assert len(errors.splitlines()) == 1, errors
        assert len(errors) < 600, errors
        assert "<?xml" not in errors
        return errors


class Lake(Warehouse):
    """The namespace `db` of any PyIceberg catalog, with files in MinIO."""

    def __init__(self, catalog: Catalog, minio: Minio) -> None:
        self.catalog = cast(SqlCatalog, catalog)
        self.minio = minio
        catalog.create_namespace_if_not_exists("db")

    def new_name(self, stem: str = "t") -> str:
        return f"db.{stem}_{uuid.uuid4().hex[:8]}"

    def metadata_location(self, name: str) -> str:
        return self.table(name).metadata_location

    def metadata(self, name: str) -> dict[str, Any]:
        return self.table(name).metadata.model_dump(mode="json")

    def objects(self, name: str) -> set[str]:
        """List every file under the table's location, whether the table knows it or not."""
        return self.minio.stored(self.table(name).location())

    def reachable(self, name: str) -> set[str]:
        """List the files that the table's metadata leads to."""
        table = self.table(name)
        found = {table.metadata_location}
        found |= {entry.metadata_file for entry in table.metadata.metadata_log}
        found |= {snapshot.manifest_list for snapshot in table.snapshots()}
        manifests = {
            each for snapshot in table.snapshots() for each in snapshot.manifests(table.io)
        }
        for manifest in manifests:
            found.add(manifest.manifest_path)
            found |= {each.data_file.file_path for each in manifest.fetch_manifest_entry(table.io)}
        return found

    def operations(self, name: str) -> list[str]:
        snapshots = sorted(self.table(name).snapshots(), key=lambda each: each.sequence_number or 0)
        return [snapshot.summary.operation.value for snapshot in snapshots if snapshot.summary]

    def assert_holds(self, name: str, data: pa.Table) -> None:
        found = self.table(name).scan().to_arrow()
        assert found.sort_by("id").cast(data.schema).equals(data)

    def assert_rewritten(self, name: str, data: pa.Table) -> None:
        """The rows are as they were, after exactly one rewrite that left no stray file."""
        assert self.operations(name).count("replace") == 1
        self.assert_holds(name, data)
        assert self.objects(name) == self.reachable(name)


class LocalLake(Lake):
    """The same with files on local disk, which are named by their paths."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = cast(SqlCatalog, catalog)
        catalog.create_namespace_if_not_exists("db")

    def new_namespace(self) -> str:
        return f"ns_{uuid.uuid4().hex[:8]}"

    def objects(self, name: str) -> set[str]:
        return {str(file) for file in files_under(self.location(name))}

    def reachable(self, name: str) -> set[str]:
        return {str(local(file)) for file in super().reachable(name)}
