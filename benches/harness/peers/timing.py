"""How long other engines take over some queries, each of which has `{}` for its table."""

import time
from collections.abc import Callable, Sequence
from statistics import median

import duckdb
from pyspark.sql import SparkSession

from harness.settings import CORES


def _seconds(run: Callable[[str], object], queries: Sequence[str], rounds: int) -> float:
    """For all of them together, as the median of the rounds that follow one for warming up."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for query in queries:
            run(query)
        times.append(time.perf_counter() - start)
    return round(median(times[1:]), 3)


def duckdb_seconds(paths: Sequence[str], queries: Sequence[str], rounds: int) -> float:
    """DuckDB is given all the data files, and skips by their footers."""
    with duckdb.connect(config={"threads": CORES}) as database:
        database.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
        source = f"read_parquet({list(paths)})"
        return _seconds(lambda sql: database.sql(sql.format(source)).fetchall(), queries, rounds)


def spark_seconds(spark: SparkSession, table: str, queries: Sequence[str], rounds: int) -> float:
    return _seconds(lambda sql: spark.sql(sql.format(table)).collect(), queries, rounds)
