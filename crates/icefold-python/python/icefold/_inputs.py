"""Makes a user's data ready to be read as a table."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from icefold.errors import InvalidError

# The readers that a statement has begun. Asked again, one would seem to have no more rows.
_begun: weakref.WeakSet[Any] = weakref.WeakSet()


def _batches(reader: Any) -> Iterator[Any]:
    if reader in _begun:
        raise InvalidError("it is a stream, and has been read already")
    _begun.add(reader)
    for batch in reader:
        # Only the stream has a schema, so a batch of other types would be misread.
        yield batch if batch.schema.equals(reader.schema) else batch.cast(reader.schema)


def prepared(name: str, data: Any) -> object:
    """`data`, in a form whose Arrow stream has the columns that its user sees."""
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidError(f"the input {name} is a {type(data).__name__}, and no Arrow stream")
    pandas, polars, pyarrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pyarrow and isinstance(data, pyarrow.RecordBatchReader):
        if data in _begun:
            raise InvalidError(f"the input {name} is a stream, and has been read already")
        return pyarrow.RecordBatchReader.from_batches(data.schema, _batches(data))
    if pandas and isinstance(data, pandas.DataFrame):
        # Left to PyArrow, whether an index becomes a column would depend on its values.
        is_row_number = data.index.names == [None] and data.index.dtype.kind in "iu"
        return data.reset_index(drop=is_row_number or not len(data.columns))
    if polars and isinstance(data, polars.DataFrame):
        # Polars gives a column of no type a buffer that Arrow does not allow it.
        return data.with_columns(polars.col(polars.Null).cast(polars.String))
    return data
