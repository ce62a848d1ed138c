"""Icefold's exceptions, grouped by what the caller does next."""

from __future__ import annotations

from icefold._result import Result


class Error(Exception):
    """The base of them all."""

    line: int | None = None
    """Where in the SQL the fault is, if that is known. Lines and columns count from 1."""
    column: int | None = None
    result: Result | None = None
    """The rows that came before it. For `OPTIMIZE ALL TABLES`, that is one for each table."""

    def __reduce__(self) -> tuple[object, ...]:
        # A pool of processes sends exceptions back, and a result cannot leave its process.
        return type(self), self.args, {"line": self.line, "column": self.column}


class InvalidError(Error):
    """The statement, an option or a value is wrong."""


class NotFoundError(Error):
    """A catalog, namespace, table, column or ref does not exist."""


class AlreadyExistsError(Error):
    """The thing to be created exists."""


class UnsupportedError(Error):
    """The table or statement uses something that Icefold refuses. Nothing was changed."""


class ConflictError(Error):
    """Another writer got in the way, and this commit did not land. Running again is safe."""


class CommitUnknownError(Error):
    """A commit may or may not have landed. Look at the table before running again."""


class StorageError(Error):
    """Reading or writing a file failed."""


class CorruptError(Error):
    """A file does not hold what the table's metadata says."""


class CatalogError(Error):
    """The catalog failed or refused a request."""


class DeniedError(Error):
    """The catalog does not accept the credentials, or does not allow them this."""


class ClusterError(Error):
    """The cluster cannot be reached, or failed."""


class ResourcesError(Error):
    """Memory or temporary space ran out."""


class CancelledError(Error):
    """The statement was cancelled. Ctrl-C raises `KeyboardInterrupt` instead."""


class InternalError(Error):
    """A fault in Icefold."""


def _of_kind(kind: str, message: str, place: tuple[int, int] | None) -> Error:
    classes = {own.__name__: own for own in Error.__subclasses__() if own.__module__ == __name__}
    error = classes.get(f"{kind}Error", Error)(message)
    error.line, error.column = place or (None, None)
    return error
