"""Spark: appends one table's rows to another as ORC, a file for each file."""

from pyspark.sql import SparkSession

from harness.peers import spark
from harness.peers.job import Job
from harness.settings import MB


def copy_as_orc(session: SparkSession, job: Job) -> None:
    [source] = job.inputs
    # When opening a file costs a whole split, no task reads two.
    split = {"split-size": str(128 * MB), "file-open-cost": str(128 * MB)}
    rows = session.read.options(**split).table(source)
    rows.writeTo(job.table).option("write-format", "orc").append()


if __name__ == "__main__":
    spark.main(copy_as_orc)
