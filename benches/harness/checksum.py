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


def of_undeleted(files: Sequence[File], columns: Sequence[str], deletes: Sequence[str]) -> str:
    """`deletes` are position delete files."""
    if not deletes:
        return of_files(files, columns)
    return of_query(
        f"FROM read_parquet({[file.path for file in files]!r}, filename = true,"
        f" file_row_number = true) t ANTI JOIN read_parquet({list(deletes)!r}) d"
        " ON t.filename = regexp_replace(d.file_path, '^file:(//)?', '')"
        " AND t.file_row_number = d.pos",
        columns,
    )


def of_query(query: str, columns: Sequence[str]) -> str:
    with duckdb.connect() as database:
        return _digest(database, f"({query})", columns)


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
