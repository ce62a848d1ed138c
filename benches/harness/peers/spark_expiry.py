"""Spark: Iceberg's `expire_snapshots` procedure."""

from pyspark.sql import SparkSession

from harness.peers import spark
from harness.peers.job import Job
from harness.suites.expiry import statement


def expire(session: SparkSession, job: Job) -> None:
    session.sql(statement(job.table)).collect()


if __name__ == "__main__":
    spark.main(expire)
