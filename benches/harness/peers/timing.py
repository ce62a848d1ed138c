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


def duckdb_seconds(queries: Sequence[tuple[str, Sequence[str]]], rounds: int) -> float:
    """Each query comes with the data files that a planner chose for it."""
    with duckdb.connect(config={"threads": CORES}) as database:
        database.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
        texts = [sql.format(f"read_parquet({list(paths)})") for sql, paths in queries]
        return _seconds(lambda sql: database.sql(sql).fetchall(), texts, rounds)


def spark_seconds(spark: SparkSession, table: str, queries: Sequence[str], rounds: int) -> float:
    return _seconds(lambda sql: spark.sql(sql.format(table)).collect(), queries, rounds)
