"""Spark: Iceberg's `add_files` procedure."""

from pyspark.sql import SparkSession

from harness.peers import spark
from harness.peers.job import Job
from harness.suites.ingest import add_files


def add(session: SparkSession, job: Job) -> None:
    [folder] = job.inputs
    session.sql(add_files(job.table, folder)).collect()


if __name__ == "__main__":
    spark.main(add)
