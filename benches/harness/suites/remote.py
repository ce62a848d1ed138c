"""SSB on MinIO: what a slow store costs a z-order, and what the cache saves a repeated query."""

import copy
import re
import shutil
import tempfile
from pathlib import Path

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from harness import checksum, icefold
from harness.data import ssb
from harness.dataset import NAMESPACE, PROPERTIES, Dataset
from harness.process import CaseError, Measurement, measure
from harness.report import TIME_COLUMNS, Columns, Record, Report, repeat
from harness.settings import CORES, MB, Settings
from remote.minio import BUCKET, Minio, start_minio
from remote.process import closed_port, loopback_only
from remote.relay import Relay

WORKLOADS = ("s3_zorder", "s3_query")
DELAY_MS = 30
TARGET = 32 * MB
Q3_1 = (
    "SELECT c_nation, s_nation, d_year, sum(lo_revenue) AS revenue FROM {} "
    "WHERE c_region = 'ASIA' AND s_region = 'ASIA' AND d_year BETWEEN 1992 AND 1997 "
    "GROUP BY c_nation, s_nation, d_year ORDER BY d_year, c_nation, s_nation"
)

COLUMNS: Columns = {
    **TIME_COLUMNS,
    "Requests": lambda record: record["requests"],
    "Data bytes fetched": lambda record: f"{record['data_bytes_fetched']:,}",
    "Over no delay": lambda record: f"{record['over_no_delay']:.2f}",
}


class RemoteCopy:
    """A data set's files in MinIO, under a SQLite catalog of its own."""

    def __init__(self, dataset: Dataset, minio: Minio, relay: Relay, home: Path) -> None:
        self.dataset, self.minio, self.relay, self.home = dataset, minio, relay, home
        self._uri = f"sqlite:///{home}/catalog.db"
        self._folder = f"s3://{BUCKET}/{dataset.recipe.name}"
        self._catalog = SqlCatalog("default", uri=self._uri, **minio.properties())
        self._catalog.create_namespace(NAMESPACE)
        source = dataset.load()
        table = self._catalog.create_table(
            dataset.name, source.schema(), self._folder, properties=PROPERTIES
        )
        with table.transaction() as transaction:
            for task in source.scan().plan_files():
                file, path = copy.deepcopy(task.file), task.file.file_path.removeprefix("file://")
                # The second field is file_path, which has no setter.
                file[1] = f"{self._folder}/data/{Path(path).name}"
                minio.write(file.file_path, Path(path).read_bytes())
                # One manifest for each file, as in the original: each costs a request.
                with transaction.update_snapshot().fast_append() as append:
                    append.append_data_file(file)
        self._metadata_location = self.load().metadata_location
        self._files = minio.stored(self._folder)

    def load(self) -> Table:
        return self._catalog.load_table(self.dataset.name)

    def restore(self) -> None:
        self._catalog.drop_table(self.dataset.name)
        self._catalog.register_table(self.dataset.name, self._metadata_location)
        for file in self.minio.stored(self._folder) - self._files:
            self.minio.delete(file)

    def check_rewritten(self) -> None:
        scan = self.load().scan()
        if any(task.file.file_path in self._files for task in scan.plan_files()):
            raise CaseError("some files were not rewritten")
        found = checksum.of_batches(scan.to_arrow_batch_reader(), self.dataset.checked_columns())
        checksum.require(found, self.dataset.checksum)

    def run(self, sql: str, delay_ms: int, record: Record, *flags: str) -> Measurement:
        """Runs `sql` through the relay, and puts what that counted in `record`."""
        relay = self.relay
        relay.delay = delay_ms / 1000
        relay.log.clear()
        with closed_port() as closed:
            environment = loopback_only(self.home, closed)
            properties = {"uri": self._uri, **self.minio.properties(relay.url)}
            command = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
            command += [icefold.binary(), "-q", "--format", "json", "--threads", str(CORES)]
            command += ["--temp-dir", str(self.home), *flags]
            command += [f"--conf={key}={value}" for key, value in properties.items()]
            measurement = measure([*command, "-c", sql])
        record["requests"] = len(relay.log)
        # With the replies' headers, so zero means that no data file was asked for.
        record["data_bytes_fetched"] = sum(
            each.reply_bytes
            for each in relay.log
            if re.match(r"GET \S+\.parquet", each.request_line)
        )
        return measurement


def prepare(settings: Settings) -> None:
    Dataset(settings, ssb.SHUFFLED)


def run(settings: Settings, report: Report) -> None:
    if not settings.choose_tools(["icefold"]):
        return
    dataset = Dataset(settings, ssb.SHUFFLED)
    settings.temp.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=settings.temp) as home,
        start_minio(Path(home)) as minio,
        # One for all runs, since the cache tells stores apart by their address.
        Relay(minio.port) as relay,
    ):
        table = RemoteCopy(dataset, minio, relay, Path(home))
        if settings.wants("s3_query"):
            _query(settings, report, table)
        if settings.wants("s3_zorder"):
            _zorder(settings, report, table)
    report.print("SSB on MinIO", COLUMNS)


def _zorder(settings: Settings, report: Report, table: RemoteCopy) -> None:
    sql = icefold.optimize(table.dataset.name, icefold.strategy(ssb.KEYS), settings.scaled(TARGET))

    def case(delay_ms: int, baseline: Record) -> Record:
        with report.case("s3_zorder", "icefold", f"{delay_ms} ms") as record:

            def once() -> Measurement:
                table.restore()
                return table.run(sql, delay_ms, record)

            repeat(settings, record, once)
            table.check_rewritten()
            if "median_seconds" in baseline:
                ratio = record["median_seconds"] / baseline["median_seconds"]
                record["over_no_delay"] = round(ratio, 3)
        return record

    case(DELAY_MS, baseline=case(0, {}))


def _query(settings: Settings, report: Report, table: RemoteCopy) -> None:
    sql, cache = Q3_1.format(table.dataset.name), table.home / "cache"

    def case(variant: str, cold: bool) -> None:
        with report.case("s3_query", "icefold", f"{DELAY_MS} ms, {variant}") as record:

            def once() -> Measurement:
                if cold:
                    shutil.rmtree(cache, ignore_errors=True)
                return table.run(sql, DELAY_MS, record, "--cache-dir", str(cache))

            if icefold.rows(repeat(settings, record, once)) != icefold.query(settings, sql):
                raise CaseError("the answer differs from that on local disk")

    case("first", cold=True)
    case("repeated", cold=False)
