"""Spark: `MERGE INTO`."""

from pyspark.sql import SparkSession

from harness.peers import spark
from harness.peers.job import Job
from harness.peers.upsert import statement


def merge(session: SparkSession, job: Job) -> None:
    [source] = job.inputs
    session.read.parquet(source).createOrReplaceTempView("upserts")
    session.sql(statement(job.table, "upserts", job.keys)).collect()


if __name__ == "__main__":
    spark.main(merge)
