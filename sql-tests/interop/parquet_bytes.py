"""Reads and patches a Parquet file's Thrift: its footer, page indexes and page headers."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avro_bytes import read_long, read_varint, varint, zigzag

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)


# The field numbers of parquet.thrift.
class Footer:
    NUM_ROWS, ROW_GROUPS, KEY_VALUES = 3, 4, 5


class RowGroup:
    COLUMNS, NUM_ROWS = 1, 3


class Chunk:
    METADATA, OFFSET_INDEX, COLUMN_INDEX, COLUMN_INDEX_LENGTH = 3, 4, 6, 7


class Column:
    PATH, NUM_VALUES, COMPRESSED_SIZE = 3, 5, 7
    DATA_PAGE_OFFSET, DICTIONARY_PAGE_OFFSET, STATISTICS = 9, 11, 12


class Statistics:
    OLD_MAX, OLD_MIN, NULL_COUNT, MAX, MIN, MAX_IS_EXACT, MIN_IS_EXACT = 1, 2, 3, 5, 6, 7, 8


class ColumnIndex:
    NULL_PAGES, MINS, MAXES, NULL_COUNTS = 1, 2, 3, 5


class OffsetIndex:
    LOCATIONS, FIRST_ROW = 1, 3


class PageHeader:
    TYPE, COMPRESSED_SIZE, CRC, V1, V2, NUM_VALUES = 1, 3, 4, 5, 8, 1


class Struct(dict[int, Any]):
    """Fields by number. A field keeps the type that it was read with, and a new one is an i64."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[int, int] = {}


class Items(list[Any]):
    """A list, to be changed in place so that it keeps the type of its items."""

    item_type: int


def decode(data: io.BytesIO, kind: int = STRUCT) -> Any:
    """Read one value of Thrift's compact protocol."""
    if kind in (TRUE, FALSE):
        return data.read(1)[0] == TRUE
    if kind in (I16, I32, I64):
        return read_long(data)
    if kind in (BYTE, DOUBLE):
        return data.read(1 if kind == BYTE else 8)
    if kind == BINARY:
        return data.read(read_varint(data))
    if kind == LIST:
        items = Items()
        size, items.item_type = divmod(data.read(1)[0], 16)
        size = read_varint(data) if size == 15 else size
        items.extend(decode(data, items.item_type) for _ in range(size))
        return items
    assert kind == STRUCT, f"Parquet has no use for the Thrift type {kind}"
    fields, number = Struct(), 0
    while head := data.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else read_long(data)
        fields.types[number] = kind
        fields[number] = kind == TRUE if kind in (TRUE, FALSE) else decode(data, kind)
    return fields


def encode(value: Any, kind: int = STRUCT) -> bytes:
    if kind in (TRUE, FALSE):
        return bytes([TRUE if value else FALSE])
    if kind in (I16, I32, I64):
        return zigzag(value)
    if kind in (BYTE, DOUBLE):
        return bytes(value)
    if kind == BINARY:
        return varint(len(value)) + bytes(value)
    if kind == LIST:
        head = bytes([min(len(value), 15) << 4 | value.item_type])
        head += varint(len(value)) if len(value) >= 15 else b""
        return head + b"".join(encode(item, value.item_type) for item in value)
    encoded, last = b"", 0
    for number, field in sorted(value.items()):
        kind = value.types.get(number, I64)
        is_flag = kind in (TRUE, FALSE)
        kind = (TRUE if field else FALSE) if is_flag else kind
        step, last = number - last, number
        encoded += bytes([step << 4 | kind]) if step < 16 else bytes([kind]) + zigzag(number)
        encoded += b"" if is_flag else encode(field, kind)
    return encoded + b"\0"


def name_of(chunk: Struct) -> str:
    return b".".join(chunk[Chunk.METADATA][Column.PATH]).decode()


@dataclass(frozen=True)
class Page:
    column: str
    header: Struct
    #: Where the bytes after the header lie, which are what a CRC covers.
    body: range

    @property
    def crc(self) -> int | None:
        crc = self.header.get(PageHeader.CRC)
        return None if crc is None else int(crc) % 2**32

    @property
    def kind(self) -> str:
        return ("v1", "index", "dictionary", "v2")[int(self.header[PageHeader.TYPE])]


class ParquetBytes:
    """A file in memory. `save` writes it back with whatever has been changed in `footer`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        whole = path.read_bytes()
        start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
        self.data = whole[:start]
        self.footer: Struct = decode(io.BytesIO(whole[start:]))

    def save(self) -> None:
        footer = encode(self.footer)
        self.path.write_bytes(self.data + footer + len(footer).to_bytes(4, "little") + b"PAR1")

    @property
    def row_groups(self) -> list[Struct]:
        return list(self.footer[Footer.ROW_GROUPS])

    def chunks(self, *columns: str) -> list[Struct]:
        """Return the chunks of some columns, or of all, from each row group."""
        chunks = (chunk for group in self.row_groups for chunk in group[RowGroup.COLUMNS])
        return [chunk for chunk in chunks if not columns or name_of(chunk) in columns]

    def struct_at(self, offset: int) -> Struct:
        struct: Struct = decode(io.BytesIO(self.data[offset:]))
        return struct

    def edit_column_index(self, chunk: Struct, edit: Callable[[Struct], object]) -> None:
        """Put a changed copy of the chunk's index before the footer, and point to it."""
        index = self.struct_at(chunk[Chunk.COLUMN_INDEX])
        edit(index)
        encoded = encode(index)
        chunk[Chunk.COLUMN_INDEX], chunk[Chunk.COLUMN_INDEX_LENGTH] = len(self.data), len(encoded)
        self.data += encoded

    def pages_of(self, chunk: Struct) -> Iterator[Page]:
        column = chunk[Chunk.METADATA]
        start = column.get(Column.DICTIONARY_PAGE_OFFSET) or column[Column.DATA_PAGE_OFFSET]
        data = io.BytesIO(self.data)
        data.seek(start)
        while data.tell() < start + column[Column.COMPRESSED_SIZE]:
            header = decode(data)
            body = range(data.tell(), data.tell() + header[PageHeader.COMPRESSED_SIZE])
            data.seek(body.stop)
            yield Page(name_of(chunk), header, body)

    def pages(self, *columns: str) -> list[Page]:
        return [page for chunk in self.chunks(*columns) for page in self.pages_of(chunk)]

    def body(self, page: Page) -> bytes:
        return self.data[page.body.start : page.body.stop]
