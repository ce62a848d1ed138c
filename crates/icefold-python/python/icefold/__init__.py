"""OPTIMIZE ... ZORDER BY, and the rest of an Apache Iceberg table's care, without Spark.

Start at `connect`.
"""

from icefold._connection import ArrowStream, Connection, OptimizeResult, connect
from icefold._native import __version__
from icefold._progress import Progress
from icefold._result import Result
from icefold.errors import (
    AlreadyExistsError,
    CancelledError,
    CatalogError,
    ClusterError,
    CommitUnknownError,
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    InternalError,
    InvalidError,
    NotFoundError,
    ResourcesError,
    StorageError,
    UnsupportedError,
)

__all__ = [
    "AlreadyExistsError",
    "ArrowStream",
    "CancelledError",
    "CatalogError",
    "ClusterError",
    "CommitUnknownError",
    "ConflictError",
    "Connection",
    "CorruptError",
    "DeniedError",
    "Error",
    "InternalError",
    "InvalidError",
    "NotFoundError",
    "OptimizeResult",
    "Progress",
    "ResourcesError",
    "Result",
    "StorageError",
    "UnsupportedError",
    "__version__",
    "connect",
]
