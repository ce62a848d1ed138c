"""What CLUSTER BY AUTO lets a workload skip, beside the best z-order, and what learning costs.

The z-orders tried are on the keys that `suggest_cluster_keys` gives, on the two, three and four
most used columns, and for SSB on the keys of the other suites.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import sqlglot
from pyspark.sql import SparkSession
from sqlglot import exp

from harness import bounds, files, icefold
from harness.data import ssb, ssb_queries, tpcds
from harness.dataset import Dataset
from harness.peers.timing import duckdb_seconds, spark_seconds
from harness.process import CaseError, Measurement
from harness.report import TIME_COLUMNS, Columns, Record, Report, repeat
from harness.settings import CORES, MB, Settings
from spark_support import start_spark

WORKLOADS = ("ssb", "ssb-templates", "tpcds", "learning")
FILES = 128
LEARNED_QUERIES = 100_000

_COLUMNS: Columns = {
    "Keys": lambda record: ", ".join(record["keys"]),
    "Files": lambda record: record["files"],
    "Read": lambda record: f"{record['share_read']['files']:.1%}",
    "Predicted": lambda record: f"{record['predicted']:.1%}",
    "Read of the learned": lambda record: f"{record['share_read_learned']['files']:.1%}",
    **TIME_COLUMNS,
    "DuckDB, s": lambda record: record["query_seconds"]["duckdb"],
    "Spark, s": lambda record: record["query_seconds"]["spark"],
}


@dataclass(frozen=True)
class _Workload:
    dataset: Dataset
    learned: Sequence[str]
    judged: Sequence[str]
    # What each query selects.
    result: str
    more_keys: Sequence[tuple[str, ...]] = ()


def prepare(settings: Settings) -> None:
    Dataset(settings, ssb.SHUFFLED)
    if settings.wants("tpcds"):
        Dataset(settings, tpcds.STORE_SALES)


def run(settings: Settings, report: Report) -> None:
    for name in filter(settings.wants, WORKLOADS[:-1]):
        workload = _workload(settings, name)
        _compare(workload, name, report)
        workload.dataset.restore()
    if settings.wants("learning"):
        _learning(settings, report)
    report.print("CLUSTER BY AUTO", _COLUMNS, only=lambda own: own["workload"] != "learning")
    report.print("Learning", TIME_COLUMNS, only=lambda own: own["workload"] == "learning")


def _templates(settings: Settings, rounds: int, seed: int) -> list[str]:
    sql = "SELECT DISTINCT c_nation, c_region FROM ssb_customer(0.1) ORDER BY 1"
    places = [(row["c_nation"], row["c_region"]) for row in icefold.query(settings, sql)]
    return ssb_queries.with_other_constants(places, rounds, seed)


def _workload(settings: Settings, name: str) -> _Workload:
    if name == "tpcds":
        filters = tpcds.conditions(settings)
        dataset = Dataset(settings, tpcds.STORE_SALES)
        return _Workload(dataset, filters, filters, "sum(ss_net_profit), sum(ss_ext_sales_price)")
    learned = judged = list(ssb_queries.PUBLISHED)
    if name == "ssb-templates":
        learned, judged = _templates(settings, 20, seed=1), _templates(settings, 20, seed=2)
    dataset, result = Dataset(settings, ssb.SHUFFLED), "sum(lo_revenue), sum(lo_supplycost)"
    return _Workload(dataset, learned, judged, result, [ssb.KEYS])


def _learn(dataset: Dataset, log: Path) -> Measurement:
    call = f"CALL system.learn_workload(table => '{dataset.name}', source => '{log}')"
    done = icefold.run(dataset.settings, call)
    [row] = icefold.rows(done)
    if row["understood_queries_count"] != row["found_queries_count"]:
        raise CaseError(row["note"])
    return done


def _start_again(workload: _Workload, target: int) -> None:
    dataset, log = workload.dataset, workload.dataset.settings.data / "queries.sql"
    dataset.restore()
    log.write_text("".join(f"SELECT * FROM {dataset.name} WHERE {w};\n" for w in workload.learned))
    _learn(dataset, log)
    icefold.run(
        dataset.settings,
        f"ALTER TABLE {dataset.name} CLUSTER BY AUTO; ALTER TABLE {dataset.name} "
        f"SET TBLPROPERTIES ('write.target-file-size-bytes' = '{target}')",
    )


def _rewrite(workload: _Workload, clause: str, target: int) -> Measurement:
    _start_again(workload, target)
    return icefold.run(workload.dataset.settings, f"OPTIMIZE {workload.dataset.name} {clause}")


def _compare(workload: _Workload, name: str, report: Report) -> None:
    dataset, settings = workload.dataset, workload.dataset.settings
    guess = sum(file.size for file in files.of_iceberg(dataset.load())) // FILES
    target = icefold.rows(_rewrite(workload, "", guess))[0]["added_bytes_count"] // FILES

    _start_again(workload, target)
    suggested = icefold.query(settings, f"SELECT keys FROM suggest_cluster_keys('{dataset.name}')")
    parsed = map(sqlglot.parse_one, workload.learned)
    uses = Counter(n for own in parsed for n in sorted({c.name for c in own.find_all(exp.Column)}))
    tried = [tuple(row["keys"].split(", ")) for row in suggested]
    tried += [tuple(name for name, _ in uses.most_common(count)) for count in (2, 3, 4)]

    def share_read(keys: tuple[str, ...]) -> float:
        _rewrite(workload, icefold.strategy(keys), target)
        return bounds.shares_read(files.of_iceberg(dataset.load()), workload.judged)["files"]

    distinct = {frozenset(keys): keys for keys in reversed([*tried, *workload.more_keys])}
    best = min(distinct.values(), key=share_read)
    if name == "ssb":
        # This comes first, since it also warms the JVM up.
        with report.case(name, "icefold", "as loaded") as record:
            dataset.restore()
            record["query_seconds"] = _query_seconds(workload)
    for variant, keys in (("AUTO", ()), ("best z-order", best)):
        with report.case(name, "icefold", variant) as record:
            record.update(keys=keys, **({"suggested": tried[0]} if keys else {}))
            _measure(workload, icefold.strategy(keys) if keys else "", target, record)
            if name == "ssb":
                record["query_seconds"] = _query_seconds(workload)


def _measure(workload: _Workload, clause: str, target: int, record: Record) -> None:
    dataset, settings = workload.dataset, workload.dataset.settings
    _start_again(workload, target)
    [dry_run] = icefold.query(
        settings, icefold.optimize(dataset.name, clause, target, dry_run=True)
    )
    predicted = re.search(r"by the workload: [\d.]+% -> ([\d.]+)% by files", dry_run["note"])
    if not predicted:
        raise CaseError(f"the dry run has no prediction: {dry_run['note']}")
    repeat(settings, record, lambda: _rewrite(workload, clause, target))
    output = files.of_iceberg(dataset.load())
    dataset.check(output)
    record.update(
        files=len(output),
        megabytes=round(sum(file.size for file in output) / MB, 1),
        predicted=round(float(predicted[1]) / 100, 4),
        share_read=bounds.shares_read(output, workload.judged),
        share_read_learned=bounds.shares_read(output, workload.learned),
    )


@cache
def _spark(settings: Settings) -> SparkSession:
    return start_spark(settings.warehouse, cores=CORES, memory="4g")


def _query_seconds(workload: _Workload) -> dict[str, float]:
    dataset, settings = workload.dataset, workload.dataset.settings
    queries = [f"SELECT {workload.result} FROM {{}} WHERE {own}" for own in workload.judged]
    chosen, seconds = bounds.files_read(files.of_iceberg(dataset.load()), workload.judged), {}
    if settings.choose_tools(["duckdb"]):
        seconds["duckdb"] = duckdb_seconds(list(zip(queries, chosen, strict=True)), rounds=9)
    if settings.choose_tools(["spark"]):
        seconds["spark"] = spark_seconds(_spark(settings), dataset.name, queries, rounds=7)
    return seconds


def _learning(settings: Settings, report: Report) -> None:
    """Each query is another, and joins and groups a common table as a dashboard's would."""
    dataset, count = Dataset(settings, ssb.SHUFFLED), settings.scaled(LEARNED_QUERIES)
    log, now = settings.data / "history.jsonl", datetime.now(UTC)
    with log.open("w") as out:
        for number, own in enumerate(_templates(settings, count // 13 + 1, seed=3)[:count]):
            query = (
                f"WITH sales AS (SELECT * FROM {dataset.name} WHERE {own}) "
                "SELECT s.c_nation, s.d_year, sum(s.lo_revenue - s.lo_supplycost) AS profit "
                "FROM sales s JOIN other.targets t ON s.c_nation = t.nation "
                f"WHERE s.lo_orderkey >= {number} GROUP BY 1, 2 ORDER BY profit DESC LIMIT 100"
            )
            started = now - timedelta(seconds=20 * number)
            print(json.dumps({"query_text": query, "start_time": started.isoformat()}), file=out)

    def learn() -> Measurement:
        dataset.restore()
        return _learn(dataset, log)

    with report.case("learning", "icefold") as record:
        repeat(settings, record, learn)
        record["stored_bytes"] = len(dataset.load().properties["icefold.workload"])
    dataset.restore()
