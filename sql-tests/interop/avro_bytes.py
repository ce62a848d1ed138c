"""Reads and writes manifests and manifest lists as plain Avro, with no idea of what they mean."""

from __future__ import annotations

import io
import json
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

HEADER = {"type": "map", "values": "bytes"}
FLOATS = {"float": struct.Struct("<f"), "double": struct.Struct("<d")}


def read_varint(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def read_long(data: io.BytesIO) -> int:
    value = read_varint(data)
    return value >> 1 ^ -(value & 1)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def zigzag(value: int) -> bytes:
    return varint(value << 1 ^ value >> 63)


def decode(data: io.BytesIO, schema: Any) -> Any:
    if isinstance(schema, list):
        return decode(data, schema[read_long(data)])
    match kind := schema if isinstance(schema, str) else schema["type"]:
        case "null":
            return None
        case "boolean":
            return data.read(1) == b"\1"
        case "int" | "long":
            return read_long(data)
        case "float" | "double":
            return FLOATS[kind].unpack(data.read(FLOATS[kind].size))[0]
        case "bytes":
            return data.read(read_long(data))
        case "string":
            return data.read(read_long(data)).decode()
        case "fixed":
            return data.read(schema["size"])
        case "record":
            return {field["name"]: decode(data, field["type"]) for field in schema["fields"]}
    items: list[Any] = []
    while count := read_long(data):
        if count < 0:
            read_long(data)
        for _ in range(abs(count)):
            if kind == "map":
                items.append((decode(data, "string"), decode(data, schema["values"])))
            else:
                items.append(decode(data, schema["items"]))
    # Iceberg stores a map whose keys are field ids as an array of pairs.
    if schema.get("logicalType") == "map":
        return {item["key"]: item["value"] for item in items}
    return dict(items) if kind == "map" else items


def encode(value: Any, schema: Any) -> bytes:
    if isinstance(schema, list):
        branch = next(n for n, each in enumerate(schema) if (each == "null") == (value is None))
        return zigzag(branch) + encode(value, schema[branch])
    match kind := schema if isinstance(schema, str) else schema["type"]:
        case "null":
            return b""
        case "boolean":
            return bytes([value])
        case "int" | "long":
            return zigzag(value)
        case "float" | "double":
            return FLOATS[kind].pack(value)
        case "bytes":
            return zigzag(len(value)) + bytes(value)
        case "string":
            return encode(value.encode(), "bytes")
        case "fixed":
            return bytes(value)
        case "record":
            return b"".join(encode(value[each["name"]], each["type"]) for each in schema["fields"])
        case "map":
            items = [encode(k, "string") + encode(v, schema["values"]) for k, v in value.items()]
        case _ if schema.get("logicalType") == "map":
            items = [encode({"key": k, "value": v}, schema["items"]) for k, v in value.items()]
        case _:
            items = [encode(item, schema["items"]) for item in value]
    return (zigzag(len(items)) + b"".join(items) if items else b"") + b"\0"


def decompress(codec: str, data: bytes) -> bytes:
    if codec == "deflate":
        return zlib.decompress(data, wbits=-15)
    if codec == "zstandard":
        return bytes(pa.CompressedInputStream(pa.BufferReader(data), "zstd").read())
    if codec == "snappy":
        size = read_varint(io.BytesIO(data))
        return bytes(pa.decompress(data[:-4], size, "snappy", asbytes=True))
    assert codec == "null", codec
    return data


def write_avro(path: Path, schema: Any, records: list[dict[str, Any]]) -> None:
    """Write a new file of one uncompressed block."""
    header, marker = encode({"avro.schema": json.dumps(schema).encode()}, HEADER), bytes(range(16))
    block = encode(b"".join(encode(record, schema) for record in records), "bytes")
    path.write_bytes(b"Obj\1" + header + marker + zigzag(len(records)) + block + marker)


@dataclass(frozen=True)
class Block:
    #: Where it lies, from its count of records to the end of its frame.
    place: range
    #: The records, as the codec left them.
    frame: bytes


class AvroBytes:
    """A file in memory. `save` writes it back with whatever has been changed in `records`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = io.BytesIO(path.read_bytes())
        assert data.read(4) == b"Obj\1", path
        self._header = decode(data, HEADER)
        self._schema = json.loads(self._header["avro.schema"])
        self._marker = data.read(16)
        self.codec: str = self._header.get("avro.codec", b"null").decode()
        self.blocks: list[Block] = []
        self.records: list[dict[str, Any]] = []
        while (start := data.tell()) < len(data.getbuffer()):
            count, frame = read_long(data), decode(data, "bytes")
            self.blocks.append(Block(range(start, data.tell()), frame))
            assert data.read(16) == self._marker, path
            block = io.BytesIO(decompress(self.codec, frame))
            self.records += [decode(block, self._schema) for _ in range(count)]
            assert not block.read(), f"{path} has more records than its block says"

    def save(self) -> None:
        header = b"Obj\1" + encode(self._header | {"avro.codec": b"deflate"}, HEADER)
        records = b"".join(encode(record, self._schema) for record in self.records)
        block = zigzag(len(self.records)) + encode(zlib.compress(records, wbits=-15), "bytes")
        self.path.write_bytes(header + self._marker + block + self._marker)
