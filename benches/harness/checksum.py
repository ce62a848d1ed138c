"""A digest of a table's rows that ignores their order and their split into files."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from harness.files import File
from harness.process import CaseError


def of_files(files: Sequence[File], columns: Sequence[str], deletes: Sequence[str] = ()) -> str:
    """`deletes` are equality delete files on `id` that apply to every one of `files`."""
    # Delta keeps a partition's value only in the directory's name, so DuckDB takes it from there.
    source = f"read_parquet({[file.path for file in files]!r})"
    if deletes:
        source += f" WHERE id NOT IN (SELECT id FROM read_parquet({list(deletes)!r}))"
    with duckdb.connect() as database:
        return _digest(database, source, columns)


def of_batches(batches: pa.RecordBatchReader, columns: Sequence[str]) -> str:
    with duckdb.connect() as database:
        database.register("batches", batches)
        return _digest(database, "batches", columns)


def require(found: str, expected: str) -> None:
    if found != expected:
        raise CaseError(f"wrong rows: count and hash are {found}, and should be {expected}")


def _digest(database: duckdb.DuckDBPyConnection, source: str, columns: Sequence[str]) -> str:
    database.execute("SET enable_progress_bar = false")
    names = ", ".join(f'"{column}"' for column in columns)
    [(count, total)] = database.execute(
        f"SELECT count(*), sum(hash({names})) FROM {source}"
    ).fetchall()
    return f"{count}:{total}"
