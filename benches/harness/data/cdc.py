"""A table fed by change capture: six million rows, of which equality deletes remove one in six."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.typedef import Record, TableVersion
from pyiceberg.types import LongType

from harness.data import snapshots, synthetic
from harness.dataset import Dataset, Recipe
from harness.settings import CODEC, LEVEL

KEYS = ("customer", "product")
DATA_FILES = 20
DELETE_COMMITS = 10
DELETE_FILES_PER_COMMIT = 10


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}

    def _with_partition(self, format_version: TableVersion) -> Schema:
        # PyIceberg declares equality ids as longs. The specification says ints, and Java insists.
        schema = super()._with_partition(format_version).model_dump_json()
        ids = '"element-id":136,"element":'
        return Schema.model_validate_json(schema.replace(f'{ids}"long"', f'{ids}"int"'))


def _write_deletes(table: Table, path: Path, ids: NDArray[np.int64]) -> DataFile:
    key = table.schema().find_field("id")
    rows = pa.table([ids], schema=table.schema().select("id").as_arrow())
    pq.write_table(rows, path, compression=CODEC, compression_level=LEVEL)
    return DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES,
        file_path=f"file://{path}",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(ids),
        file_size_in_bytes=path.stat().st_size,
        value_counts={key.field_id: len(ids)},
        null_value_counts={key.field_id: 0},
        lower_bounds={key.field_id: to_bytes(LongType(), int(ids.min()))},
        upper_bounds={key.field_id: to_bytes(LongType(), int(ids.max()))},
        equality_ids=[key.field_id],
    )


def _write_manifest(
    table: Table, directory: Path, ids: NDArray[np.int64], snapshot_id: int
) -> list[ManifestFile]:
    output = snapshots.metadata_file(table, f"deletes-{snapshot_id}.avro")
    with _DeleteManifestWriter(
        table.spec(), table.schema(), output, snapshot_id, "deflate"
    ) as writer:
        for number, some in enumerate(np.array_split(ids, DELETE_FILES_PER_COMMIT)):
            file = _write_deletes(table, directory / f"{snapshot_id}-{number}.parquet", some)
            writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
    return [writer.to_manifest_file()]


def _build(dataset: Dataset, *, deletes: bool) -> None:
    random, rows = np.random.default_rng(7), dataset.settings.scaled(6_000_000)

    def append(ids: NDArray[np.int64]) -> pa.Table:
        return pa.table(
            {
                "id": ids,
                "customer": random.integers(1_000_000, size=len(ids)),
                "product": random.integers(50_000, size=len(ids)),
                "quantity": random.integers(1, 50, size=len(ids)),
                "price": random.integers(100_000, size=len(ids)) / 100,
                "updated_ms": 1_700_000_000_000 + random.integers(30_000_000_000, size=len(ids)),
                "status": synthetic.words(random, "status", 6, len(ids)),
                "city": synthetic.words(random, "city", 2_000, len(ids)),
            }
        )

    # Ids are scattered, so that bounds rule out no delete file for any data file.
    table = synthetic.write(
        dataset, map(append, np.array_split(random.permutation(rows), DATA_FILES))
    )
    if deletes:
        directory = dataset.directory / "deletes"
        directory.mkdir()
        for ids in np.array_split(random.permutation(rows)[: rows // 6], DELETE_COMMITS):
            snapshots.commit(
                table, Operation.DELETE, partial(_write_manifest, table, directory, ids)
            )


WITH_DELETES = Recipe("cdc", partial(_build, deletes=True))
WITHOUT_DELETES = Recipe("cdc_no_deletes", partial(_build, deletes=False))
