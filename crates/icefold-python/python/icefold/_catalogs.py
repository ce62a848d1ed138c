"""Reaches the same tables as a catalog object of PyIceberg's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from icefold.errors import InvalidError, UnsupportedError

_TYPES = {"RestCatalog": "rest", "SqlCatalog": "sql", "HiveCatalog": "hive", "GlueCatalog": "glue"}


class PyIcebergCatalog(Protocol):
    """What is read of one. Icefold makes its own connections, and never calls the object."""

    name: str
    properties: dict[str, Any]


def flattened(properties: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """As the command takes them: nested keys joined by dots, and every value as text."""
    for key, value in properties.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)


def settings_of(catalog: PyIcebergCatalog) -> tuple[str, dict[str, str]]:
    """Its name and properties."""
    if not hasattr(catalog, "properties"):
        raise InvalidError("catalog must be a name or a PyIceberg catalog")
    properties = dict(flattened(catalog.properties))
    classes = [own.__name__ for own in type(catalog).__mro__]
    kind = next((_TYPES[name] for name in classes if name in _TYPES), None)
    if kind is None:
        raise UnsupportedError(f"{classes[0]} is not supported; use REST, SQL, Hive or Glue")
    if kind == "sql" and ":memory:" in properties.get("uri", ""):
        raise UnsupportedError("a catalog in memory cannot be shared; give its uri a file")
    # The object has chosen its class already.
    properties.pop("py-catalog-impl", None)
    return catalog.name, properties | {"type": kind}
