"""The floor: PyArrow decodes and encodes every row on all cores, and reorders nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.peers.job import Job, serve
from harness.settings import CODEC, CORES, LEVEL

# Tiny inputs are gathered up to this. Larger ones pass through singly, which touches least memory.
MIN_ROW_GROUP = 50_000


def bins(job: Job) -> Iterator[list[Path]]:
    """Inputs of one partition that add up to the target size."""
    for _, paths in groupby(map(Path, job.inputs), key=lambda path: path.parent):
        members: list[Path] = []
        filled = 0
        for path in paths:
            size = path.stat().st_size
            if members and filled + size > job.target:
                yield members
                members, filled = [], 0
            members.append(path)
            filled += size
        yield members


def copy(inputs: list[Path], output: Path) -> None:
    with pq.ParquetWriter(
        output, pq.read_schema(inputs[0]), compression=CODEC, compression_level=LEVEL
    ) as writer:
        pending = []
        for path in inputs:
            pending.append(pq.ParquetFile(path).read(use_threads=False))
            if sum(map(len, pending)) >= MIN_ROW_GROUP or path == inputs[-1]:
                writer.write_table(pa.concat_tables(pending))
                pending.clear()


def rewrite(job: Job) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        copies = [
            pool.submit(copy, paths, Path(job.table, f"{n}.parquet"))
            for n, paths in enumerate(bins(job))
        ]
        for each in copies:
            each.result()


if __name__ == "__main__":
    serve(rewrite)
