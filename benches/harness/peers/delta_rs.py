"""delta-rs: `z_order` or `compact`."""

from deltalake import DeltaTable, WriterProperties

from harness.peers.job import Job, serve
from harness.settings import CORES, LEVEL


def rewrite(job: Job) -> None:
    writer = WriterProperties(compression="ZSTD", compression_level=LEVEL)
    optimize = DeltaTable(job.table).optimize
    if job.keys:
        optimize.z_order(
            job.keys, target_size=job.target, max_concurrent_tasks=CORES, writer_properties=writer
        )
    else:
        optimize.compact(
            target_size=job.target, max_concurrent_tasks=CORES, writer_properties=writer
        )


if __name__ == "__main__":
    serve(rewrite)
