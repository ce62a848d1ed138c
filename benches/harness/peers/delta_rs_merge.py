"""delta-rs: `merge`, which is copy-on-write."""

import pyarrow.parquet as pq
from deltalake import DeltaTable, WriterProperties

from harness.peers.job import Job, serve
from harness.peers.upsert import condition
from harness.settings import LEVEL


def merge(job: Job) -> None:
    [source] = job.inputs
    merger = DeltaTable(job.table).merge(
        pq.read_table(source),
        condition(job.keys),
        source_alias="s",
        target_alias="t",
        writer_properties=WriterProperties(compression="ZSTD", compression_level=LEVEL),
        # The source is small. In memory its size is known, so the join can be built on it.
        streamed_exec=False,
    )
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


if __name__ == "__main__":
    serve(merge)
