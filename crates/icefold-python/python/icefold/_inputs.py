"""Makes a user's data ready to be read as a table."""

from __future__ import annotations

import sys
from typing import Any

from icefold.errors import InvalidError


def prepared(name: str, data: Any) -> object:
    """`data`, in a form whose Arrow stream has the columns that its user sees."""
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidError(f"the input {name} is a {type(data).__name__}, and no Arrow stream")
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        # Left to PyArrow, whether an index becomes a column would depend on its values.
        is_row_number = data.index.names == [None] and data.index.dtype.kind in "iu"
        return data.reset_index(drop=is_row_number or not len(data.columns))
    if polars and isinstance(data, polars.DataFrame):
        # Polars gives a column of no type a buffer that Arrow does not allow it.
        return data.with_columns(polars.col(polars.Null).cast(polars.String))
    return data
