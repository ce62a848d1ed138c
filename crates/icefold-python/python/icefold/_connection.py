"""A session, and the statements that are run in it."""

from __future__ import annotations

import dataclasses
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from typing import Literal, Protocol

from icefold import _native
from icefold._catalogs import PyIcebergCatalog, flattened, settings_of
from icefold._inputs import prepared
from icefold._parameters import Parameters, fill, place_before_filling
from icefold._progress import Progress, Watcher
from icefold._result import Result
from icefold.errors import AlreadyExistsError, Error, InvalidError, NotFoundError


class ArrowStream(Protocol):
    """Anything with Arrow's stream interface, such as a data frame of pandas or Polars."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


@dataclasses.dataclass(frozen=True)
class OptimizeResult:
    """What an OPTIMIZE did, or for a dry run what it would do. The fields are its columns."""

    rewritten_data_files_count: int
    added_data_files_count: int
    rewritten_bytes_count: int
    failed_data_files_count: int
    removed_delete_files_count: int
    added_bytes_count: int
    previous_snapshot_id: int | None
    snapshot_id: int | None
    elapsed_ms: int
    note: str | None


def connect(
    warehouse: str | os.PathLike[str] | PyIcebergCatalog | None = None,
    *,
    catalog: str | PyIcebergCatalog | None = None,
    properties: Mapping[str, object] | None = None,
    dialect: Literal["spark", "datafusion"] | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
    temp_limit: int | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    scheduler: str | None = None,
    progress: bool | Callable[[Progress], object] | None = None,
) -> Connection:
    """Opens a session. Without arguments, it has the catalogs that the command would have.

    `warehouse` is the folder of an embedded catalog. `catalog` is the name of one in
    `.pyiceberg.yaml` or the `PYICEBERG_*` variables. A PyIceberg catalog may stand for either.
    `properties` are as the command's `--conf`, and the others as its flags of the same names.

    `progress` is a function that hears of a rewrite's progress, or whether to draw a bar. By
    default there is one on a terminal and in a notebook.
    """
    if warehouse is not None and not isinstance(warehouse, str | os.PathLike):
        if catalog is not None:
            raise InvalidError("give one catalog, and not two")
        warehouse, catalog = None, warehouse
    given, own = dict(flattened(properties or {})), None
    if catalog is not None and not isinstance(catalog, str):
        if warehouse is not None:
            raise InvalidError("a PyIceberg catalog has a warehouse of its own; leave that out")
        (name, settings), catalog = settings_of(catalog), None
        of_session = {key for key in given if key.startswith(("spark.", "hive."))}
        own = name, settings | {key: given.pop(key) for key in given.keys() - of_session}
    if isinstance(warehouse, str) and "://" in warehouse:
        raise InvalidError("a warehouse is a local folder; for a URL, give a catalog")
    flags = {
        # A later change of the working directory must not move it.
        "warehouse": warehouse and os.path.abspath(os.path.expanduser(warehouse)),
        "catalog": catalog,
        "dialect": dialect,
        "memory-limit": memory_limit,
        "threads": threads,
        "temp-dir": temp_dir and os.path.abspath(temp_dir),
        "temp-limit": temp_limit,
        "cache-dir": cache_dir and os.path.abspath(cache_dir),
        "cache-size": cache_size,
        "scheduler": scheduler,
    }
    arguments = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    arguments += [f"--conf={key}={value}" for key, value in given.items()]
    watcher = Watcher(progress)
    return Connection(_native.Session(arguments, own, watcher), watcher)


class Connection:
    """A session, from `connect`. Threads may share one, and their statements then take turns."""

    def __init__(self, session: _native.Session, watcher: Watcher) -> None:
        self._session: _native.Session | None = session
        self._watcher = watcher
        self._turn = threading.RLock()
        self._registered: set[str] = set()

    @contextmanager
    def _working(self) -> Iterator[_native.Session]:
        with self._turn:
            if self._session is None:
                raise InvalidError("the connection is closed")
            try:
                yield self._session
            finally:
                self._watcher.clear()

    def sql(
        self,
        sql: str,
        parameters: Parameters | None = None,
        *,
        inputs: Mapping[str, ArrowStream] | None = None,
    ) -> Result:
        """Runs a statement, or several, and gives the rows of the last. Each commits by itself.

        `parameters` is a list for `?` or `$1`, or a mapping for `$name`. `inputs` are tables that
        exist for this call alone, by their names.
        """
        with self._working() as session, ExitStack() as undo:
            pieces = session.split(sql)
            filled = fill([(is_spark, parts) for _, _, is_spark, parts in pieces], parameters)
            statements = ["".join(parts) for parts in filled]

            def placed(error: Error, place: int) -> Error:
                line, column, _, parts = pieces[place]
                if error.line and error.column:
                    own = place_before_filling(parts, filled[place], error.line, error.column)
                    error.line, error.column = own
                return _in_script(error, line, column)

            if not statements:
                raise InvalidError("the SQL holds no statement")
            if len(statements) > 1 and (wrong := session.check(statements)):
                raise placed(wrong[1], wrong[0])
            for name, data in (inputs or {}).items():
                if name in self._registered:
                    raise AlreadyExistsError(f"an input {name} is registered already")
                self.register(name, data)
                undo.callback(self.unregister, name)

            def run(place: int) -> _native.Rows:
                rows, error = session.run(statements[place])
                if error is not None:
                    error.result = Result(rows) if rows is not None else None
                    raise placed(error, place)
                assert rows is not None
                return rows

            for place in range(len(statements) - 1):
                run(place).drain()
            return Result(run(-1))

    def optimize(
        self,
        table: str,
        *,
        zorder: str | Sequence[str] | None = None,
        hilbert: str | Sequence[str] | None = None,
        sort: str | Sequence[str] | None = None,
        binpack: bool = False,
        where: str | None = None,
        parameters: Parameters | None = None,
        full: bool = False,
        dry_run: bool = False,
        options: Mapping[str, object] | None = None,
    ) -> OptimizeResult:
        """Runs OPTIMIZE on `table`. Without a strategy, it does what the table asks for.

        Names are written as in SQL. `where` is a condition in SQL, and may have `parameters`.
        """
        strategies = ["BINPACK"] if binpack else []
        for words, keys, quote in (
            ("ZORDER BY", zorder, _native.quote_name),
            ("HILBERT BY", hilbert, _native.quote_name),
            ("SORT BY", sort, _native.quote_sort_column),
        ):
            if keys is not None:
                columns = [keys] if isinstance(keys, str) else keys
                strategies.append(f"{words} ({', '.join(map(quote, columns))})")
        if len(strategies) > 1:
            raise InvalidError("give only one of zorder, hilbert, sort and binpack")
        given = [*flattened(options or {}), *([("dry-run", "true")] if dry_run else [])]
        pairs = ", ".join(" = ".join(map(_native.quote_text, pair)) for pair in given)
        clauses = [
            f"OPTIMIZE TABLE {_native.quote_name(table)}{' FULL' if full else ''}",
            # On lines of its own, since it may end in a comment.
            *([f"WHERE (\n{where}\n)"] if where is not None else []),
            *strategies,
            f"OPTIONS ({pairs})",
        ]
        sql = " ".join(clauses)
        with self._working() as session:
            if len(session.split(sql)) > 1:
                raise InvalidError("where must be one condition")
            try:
                result = self.sql(sql, parameters)
            except Error as error:
                # The caller has never seen that SQL.
                error.line = error.column = None
                raise
            return OptimizeResult(**json.loads(result._rows.first_as_json()))

    def register(self, name: str, data: ArrowStream) -> None:
        """Lets statements read `data` as the table `name` of the current namespace.

        A table or data frame is copied as it is now. A stream, such as a `RecordBatchReader`, is
        read when a statement needs it, without being held in memory, and so only once.
        """
        with self._working() as session:
            try:
                session.register(name, prepared(name, data), isinstance(data, Sized))
            except (ValueError, TypeError, OverflowError, NotImplementedError) as cause:
                raise InvalidError(
                    f"the input {name} cannot be read as a table: {cause}"
                ) from cause
            self._registered.add(name)

    def unregister(self, name: str) -> None:
        """Takes back what `register` did."""
        with self._working() as session:
            self._registered.discard(name)
            if not session.unregister(name):
                raise NotFoundError(f"there is no input {name}")

    def close(self) -> None:
        """Ends the session. Results that it has given can still be read."""
        with self._turn:
            self._session = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


def _in_script(error: Error, line: int, column: int) -> Error:
    """Moves its place from its statement, which begins at `line` and `column`, to the whole."""
    own_line, own_column = error.line or 1, error.column or 1
    error.line = line + own_line - 1
    error.column = column + own_column - 1 if own_line == 1 else own_column
    return error
