"""The rows of a statement."""

from __future__ import annotations

import importlib
from typing import Any

from icefold import _native

_ROWS_SHOWN = 20


class Result:
    """Rows, as an Arrow stream that pandas, Polars, DuckDB and PyArrow take as it is.

    Up to 64 MB are read before `sql` returns, and such a result can be read any number of times.
    A larger one streams, and so can be read only once, unless that is by one of the `to_` methods.
    """

    def __init__(self, rows: _native.Rows) -> None:
        self._rows = rows

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._rows.names()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._rows.stream_capsule()

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema_capsule()

    def to_arrow(self) -> Any:
        """All rows, as a `pyarrow.Table`."""
        pyarrow = importlib.import_module("pyarrow")
        self._rows.load()
        return pyarrow.table(self)

    def to_pandas(self) -> Any:
        """All rows, as a `pandas.DataFrame`.

        Its columns have Arrow's types, since NumPy's would round whole numbers beside a null.
        """
        return self.to_arrow().to_pandas(types_mapper=importlib.import_module("pandas").ArrowDtype)

    def to_polars(self) -> Any:
        """All rows, as a `polars.DataFrame`."""
        polars = importlib.import_module("polars")
        self._rows.load()
        return polars.DataFrame(self)

    def to_pylist(self) -> list[dict[str, Any]]:
        """All rows, each as a dictionary. It needs PyArrow."""
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("some columns share a name; give each its own with AS")
        rows: list[dict[str, Any]] = self.to_arrow().to_pylist()
        return rows

    def __repr__(self) -> str:
        text, has_more = self._rows.text(_ROWS_SHOWN)
        return text.rstrip("\n") + ("\n(more rows)" if has_more else "") if text else "(no result)"
