"""DuckDB: a plain ORDER BY into Parquet files, with no curve and no table to commit to."""

import duckdb

from harness.peers.job import Job, serve
from harness.settings import CODEC, CORES, LEVEL


def rewrite(job: Job) -> None:
    with duckdb.connect(config={"threads": CORES}) as database:
        database.execute(
            f"COPY (FROM read_parquet({list(job.inputs)!r}) ORDER BY {', '.join(job.keys)}) "
            f"TO {job.table!r} (FORMAT parquet, COMPRESSION {CODEC}, COMPRESSION_LEVEL {LEVEL}, "
            f"FILE_SIZE_BYTES {job.target})"
        )


if __name__ == "__main__":
    serve(rewrite)
