"""Holds a manifest entry against what its Parquet file really contains."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.types import (
    BinaryType,
    DoubleType,
    FloatType,
    NestedField,
    PrimitiveType,
    StringType,
    StructType,
    UUIDType,
)

from harness import Warehouse, local

#: The length to which Iceberg cuts string and binary bounds by default.
TRUNCATION = 16


def stored_values(column: pa.Array) -> list[Any]:
    """Return values as manifests keep them: dates and times as integers, UUIDs as bytes."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if pa.types.is_date32(column.type) else pa.int64())
    return list(column.to_pylist())


def leaves(struct: StructType, data: pa.StructArray) -> Iterator[tuple[NestedField, list[Any]]]:
    """Yield each primitive field outside lists and maps, with its values."""
    for field, stored, column in zip(struct.fields, data.type, data.flatten(), strict=False):
        assert int(stored.metadata[b"PARQUET:field_id"]) == field.field_id
        assert (stored.name, stored.nullable) == (field.name, field.optional)
        if isinstance(field.field_type, StructType):
            yield from leaves(field.field_type, column)
        elif field.field_type.is_primitive:
            yield field, stored_values(column)


def as_bytes(value: Any) -> Any:
    return value.bytes if isinstance(value, UUID) else value


def order(value: Any) -> Any:
    """Iceberg's order of values, in which -0.0 comes before 0.0."""
    return (value, math.copysign(1, value)) if isinstance(value, float) else as_bytes(value)


def check_uuid_bounds(values: list[bytes], lower: bytes | None, upper: bytes | None) -> None:
    """Java compares a UUID's halves as signed numbers, and bounds must hold in its order too."""
    first, last = (struct.unpack(">Q", own[:8])[0] for own in (min(values), max(values)))
    if lower is None or upper is None:
        assert (lower, upper) == (None, None)
        # No bounds can hold across the sign, or be moved outwards from the end of one side.
        assert first >> 63 != last >> 63 or first % 2**63 == 0 or (last + 1) % 2**63 == 0
        return
    for value in values:
        assert lower <= value <= upper
        assert struct.unpack(">qq", lower) <= struct.unpack(">qq", value)
        assert struct.unpack(">qq", value) <= struct.unpack(">qq", upper)
    assert first - struct.unpack(">Q", lower[:8])[0] <= 1
    assert struct.unpack(">Q", upper[:8])[0] - last <= 1


def check_column(file: DataFile, field: NestedField, values: list[Any], in_struct: bool) -> None:
    id, kind = field.field_id, field.field_type
    assert isinstance(kind, PrimitiveType)
    assert file.value_counts[id] == len(values), field
    assert file.null_value_counts[id] == values.count(None), field
    values = [value for value in values if value is not None]
    if isinstance(kind, FloatType | DoubleType):
        assert file.nan_value_counts[id] == sum(map(math.isnan, values)), field
        values = [value for value in values if not math.isnan(value)]
    lower: Any = (file.lower_bounds or {}).get(id)
    upper: Any = (file.upper_bounds or {}).get(id)
    if not values:
        assert (lower, upper) == (None, None), field
        return

    least, greatest = min(values, key=order), max(values, key=order)
    if isinstance(kind, UUIDType):
        check_uuid_bounds([as_bytes(value) for value in values], lower, upper)
        return
    if in_struct and isinstance(kind, FloatType | DoubleType):
        # These come from Parquet's statistics, where a bound of zero covers both zeros.
        least, greatest = least or -0.0, greatest or 0.0
    assert lower is not None, field
    lower = from_bytes(kind, lower)
    upper = None if upper is None else from_bytes(kind, upper)
    may_be_cut = isinstance(kind, StringType | BinaryType)
    if may_be_cut and len(least) > TRUNCATION:
        assert least.startswith(lower), field
        assert len(lower) >= TRUNCATION, field
    else:
        assert order(lower) == order(least), field
    if not may_be_cut or len(greatest) <= TRUNCATION:
        assert order(upper) == order(greatest), field
    elif upper is None:
        # Only a prefix made of the highest unit cannot be rounded up.
        assert set(greatest[:TRUNCATION]) in ({"\U0010ffff"}, {0xFF}), field
    else:
        assert upper >= greatest, field
        assert greatest.startswith(upper[:-1]), field


#: Rewritten v3 files store these two columns, which the table's schema does not list.
LINEAGE_FIELD_IDS = {2147483539, 2147483540}


def assert_entries_describe_files(warehouse: Warehouse, name: str) -> None:
    """Check the sizes, counts, bounds and partition of each file, under default metrics modes."""
    table = warehouse.table(name)
    for file in warehouse.data_files(name):
        path = local(file.file_path)
        parquet = pq.ParquetFile(path)
        assert file.file_size_in_bytes == path.stat().st_size
        assert file.record_count == parquet.metadata.num_rows > 0
        groups = [parquet.metadata.row_group(n).column(0) for n in range(parquet.num_row_groups)]
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in groups]
        assert file.split_offsets == starts

        data = parquet.read().to_struct_array().combine_chunks()
        columns = {}
        for field, values in leaves(table.schema().as_struct(), data):
            check_column(file, field, values, field not in table.schema().fields)
            columns[field.field_id] = values
        bounded = set(file.lower_bounds or {}) - LINEAGE_FIELD_IDS
        assert bounded <= set(columns), "lists and maps have no bounds"

        for place, part in enumerate(table.specs()[file.spec_id].fields):
            transform = part.transform.transform(table.schema().find_type(part.source_id))
            derived = {as_bytes(transform(value)) for value in columns[part.source_id]}
            assert derived == {as_bytes(file.partition[place])}, part


def footers(warehouse: Warehouse, name: str) -> list[pq.FileMetaData]:
    return [pq.read_metadata(local(file.file_path)) for file in warehouse.data_files(name)]


def chunks(warehouse: Warehouse, name: str, column: str) -> list[pq.ColumnChunkMetaData]:
    """Return one column's chunk from each row group of each file."""
    return [
        footer.row_group(group).column(footer.schema.names.index(column))
        for footer in footers(warehouse, name)
        for group in range(footer.num_row_groups)
    ]
