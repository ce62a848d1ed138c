"""Spark: Iceberg's `rewrite_data_files` procedure."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from harness.peers.job import Job, requested, serve
from harness.settings import CORES
from spark_support import start_spark

HEAP = "6g"


def rewrite(spark: SparkSession, job: Job) -> None:
    options = f"'target-file-size-bytes', '{job.target}'"
    strategy = "strategy => 'binpack'"
    if job.keys:
        # Spark would otherwise leave well-sized files alone, however they overlap.
        options += ", 'rewrite-all', 'true'"
        strategy = f"strategy => 'sort', sort_order => 'zorder({', '.join(job.keys)})'"
    spark.sql(
        "CALL system.rewrite_data_files("
        f"table => '{job.table}', {strategy}, options => map({options}))"
    ).collect()


def main(work: Callable[[SparkSession, Job], None]) -> None:
    spark = start_spark(Path(requested()[0].warehouse), cores=CORES, memory=HEAP)
    serve(partial(work, spark))
    gateway = SparkContext._gateway
    spark.stop()
    # The JVM's memory counts toward this process's peak only once it has been waited for.
    assert gateway is not None
    gateway.proc.stdin.close()
    gateway.proc.wait()


if __name__ == "__main__":
    main(rewrite)
