"""How the server answers beside queries that never end, how soon they stop, and long conditions."""

import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import icefold
from harness.process import CaseError
from harness.report import Record, Report
from harness.server import serving
from harness.settings import Settings

_BOTH = "range(1000000) x JOIN range(1000000) y"
ENDLESS = {
    "cross-join": f"SELECT sum(x.value * y.value % 7) FROM {_BOTH} ON true",
    "no-pair-matches": f"SELECT count(*) FROM {_BOTH} ON x.value + y.value < 0",
}
CONDITIONS: dict[str, tuple[int, Callable[[range], str]]] = {
    "in-list": (300, lambda terms: f"id + 1 IN ({', '.join(map(str, terms))})"),
    "or-chain": (95, lambda terms: " OR ".join(f"(id = {n} AND s = '{n}')" for n in terms)),
}
WORKLOADS = (*ENDLESS, *CONDITIONS)
QUERIES_AT_ONCE, PROBES = 4, 20
MOST_ANSWER_SECONDS, MOST_STOP_SECONDS = 1, 2


class _Apart(Settings):
    """Has a warehouse of its own, since the server looks at every table."""

    @property
    def warehouse(self) -> Path:
        return self.data / "stopping" / "warehouse"


def prepare(settings: Settings) -> None:
    """Its one table is small, and made by each run."""


def run(settings: Settings, report: Report) -> None:
    if not settings.choose_tools(["icefold"]):
        return
    settings = _Apart(**vars(settings))
    shutil.rmtree(settings.warehouse.parent, ignore_errors=True)
    rows = "SELECT value AS id, CAST(value AS STRING) AS s FROM range(10000)"
    icefold.run(settings, f"CREATE TABLE t AS {rows}")
    for name in filter(settings.wants, ENDLESS):
        with report.case(name, "icefold") as record:
            _beside(settings, ENDLESS[name], record)
    for name in filter(settings.wants, CONDITIONS):
        with report.case(name, "icefold") as record:
            short, condition = CONDITIONS[name]
            record["terms"] = [short, 10 * short]
            queries = (
                f"SELECT count(*) FROM t WHERE {condition(range(n))}" for n in record["terms"]
            )
            record["seconds"] = [round(icefold.run(settings, sql).seconds, 3) for sql in queries]
    keys = ("healthz", "select_1", "cancel", "sigterm", "terms", "seconds")
    report.print("Stopping, in seconds", {key: partial(_figure, key) for key in keys})


def _figure(key: str, record: Record) -> object:
    return record[key]


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return round(time.monotonic() - start, 3)


def _beside(settings: Settings, sql: str, record: Record) -> None:
    shutil.rmtree(settings.warehouse.with_name("server"), ignore_errors=True)
    with ThreadPoolExecutor() as pool, serving(settings) as server:
        ids = [f"endless-{number}" for number in range(QUERIES_AT_ONCE)]
        running = [pool.submit(server.ask, "sql", {"sql": sql, "id": id}) for id in ids]
        time.sleep(2)
        select = partial(server.ask, "sql", {"sql": "SELECT 1"})
        record["healthz"] = max(_seconds(server.check_health) for _ in range(PROBES))
        record["select_1"] = max(_seconds(select) for _ in range(PROBES))
        if any(query.done() for query in running):
            raise CaseError("a query that should never end has ended")

        def cancel() -> None:
            server.ask("cancel", {"id": ids[0]})
            running[0].exception()

        record["cancel"] = _seconds(cancel)
    command = [icefold.binary(), "--warehouse", str(settings.warehouse), "-c", sql]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        time.sleep(2)
        process.terminate()
        record["sigterm"] = _seconds(process.wait)
    if max(record["healthz"], record["select_1"]) > MOST_ANSWER_SECONDS:
        raise CaseError("the server was slow to answer")
    if max(record["cancel"], record["sigterm"]) > MOST_STOP_SECONDS:
        raise CaseError("a statement was slow to stop")
