"""Many rows, little temporary disk, a partition of several groups, and a long history."""

from statistics import fmean

from harness import files, icefold, pruning
from harness.data import ssb
from harness.dataset import NAMESPACE, Dataset, Recipe
from harness.process import Measurement
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import MB, Settings
from harness.suites.keyed_table import KeyedTable

WORKLOADS = ("ten-copies", "scale-10", "600-million", "eight-groups", "commit")
# The default.
TARGET = 512 * MB
# Temporary disk, over the input's size.
ALLOWED_DISK = 1.3
GROUPS = 8
SNAPSHOTS = (200, 2000)


# A table, and one of ten times its rows. That of the generator has ten times the customers too.
_TENFOLD = {
    "ten-copies": (ssb.SHUFFLED, ssb.linked(10)),
    "scale-10": (ssb.at_scale(1), ssb.at_scale(10)),
}


def _recipes(settings: Settings) -> list[Recipe]:
    by_workload = {**_TENFOLD, "600-million": (ssb.linked(100),)}
    return [recipe for name, own in by_workload.items() if settings.wants(name) for recipe in own]


def prepare(settings: Settings) -> None:
    for recipe in _recipes(settings):
        Dataset(settings, recipe)


def _zorder(dataset: Dataset, limit_mb: int, disk: float | None, record: Record) -> None:
    """`disk` is the temporary space over the input's size, unless that is the default."""
    dataset.restore()
    settings, inputs = dataset.settings, files.of_iceberg(dataset.load())
    input_bytes = sum(file.size for file in inputs)
    sql = icefold.optimize(dataset.name, icefold.strategy(ssb.KEYS), settings.scaled(TARGET))
    temp_limit = None if disk is None else int(disk * input_bytes)

    def once() -> Measurement:
        dataset.restore()
        return icefold.run(settings, sql, limit_mb, temp_limit=temp_limit)

    repeat(settings, record, once)
    columns = sorted({name for each in ssb.FILTERS.values() for name in each})
    output = files.of_iceberg(dataset.load(), columns)
    dataset.check(output)
    dataset.restore()
    record.update(
        rows=sum(file.rows for file in output),
        input_files=len(inputs),
        input_bytes=input_bytes,
        files=len(output),
        output_bytes=sum(file.size for file in output),
        temp_over_input=round(record.get("peak_temp_mb", 0) * MB / input_bytes, 2),
        rows_read={
            name: round(pruning.share_read(output, each), 4) for name, each in ssb.FILTERS.items()
        },
    )


def _ten_times(settings: Settings, report: Report, name: str) -> None:
    (small, large), before = _TENFOLD[name], Record()
    for variant, recipe, disk in (
        ("once", small, None),
        ("ten times", large, None),
        ("ten times, a quarter of the disk", large, ALLOWED_DISK / 4),
    ):
        with report.case(name, "icefold", variant) as record:
            _zorder(Dataset(settings, recipe), 1024, disk, record)
            _compare(record, before)
        before = record


def _compare(record: Record, before: Record) -> None:
    if "median_seconds" in before:
        record["time_over_last"] = round(record["median_seconds"] / before["median_seconds"], 2)


def _groups(settings: Settings, report: Report) -> None:
    for keys, partial_progress in ((2, False), (2, True), (3, False), (3, True)):
        table = KeyedTable(settings, keys, "uniform")
        options = {
            "target-file-size": table.icefold_target_for(128),
            "max-file-group-size-bytes": table.target_for(GROUPS),
            "partial-progress.enabled": str(partial_progress).lower(),
        }
        listed = ", ".join(f"'{name}' = '{value}'" for name, value in options.items())
        sql = f"OPTIMIZE {table.dataset.name} {icefold.strategy(table.keys)} OPTIONS ({listed})"
        variant = f"{keys} keys" + (", partial progress" if partial_progress else "")
        with report.case("eight-groups", "icefold", variant) as record:
            table.dataset.restore()
            runs = 0
            while icefold.query(settings, sql)[0]["rewritten_data_files_count"] and runs < 5:
                runs += 1
            output = table.current()
            table.dataset.check(output)
            limit = len(output) ** (-1 / keys)
            record.update(
                runs_until_rest=runs,
                files=len(output),
                share_over_limit=round(fmean(table.shares(output).values()) / limit, 3),
            )
        table.dataset.restore()


def _history(snapshots: int) -> Recipe:
    def build(dataset: Dataset) -> None:
        name = f"{NAMESPACE}.history_{snapshots}"
        icefold.run(dataset.settings, f"CREATE TABLE {name} (id BIGINT) USING iceberg")
        # Each leaves one file, so the two tables differ in their history alone.
        for _ in range(snapshots // 100):
            icefold.run(dataset.settings, f"INSERT OVERWRITE {name} VALUES (1);" * 100)

    return Recipe(f"history_{snapshots}", build, checked=())


def _commit(settings: Settings, report: Report) -> None:
    before: Record = {}
    for snapshots in SNAPSHOTS:
        dataset = Dataset(settings, _history(snapshots))

        def once(dataset: Dataset = dataset) -> Measurement:
            dataset.restore()
            return icefold.run(settings, f"INSERT INTO {dataset.name} VALUES (2)")

        with report.case("commit", "icefold", f"{snapshots} snapshots") as record:
            repeat(settings, record, once)
            _compare(record, before)
        before = record


def run(settings: Settings, report: Report) -> None:
    for name in filter(settings.wants, _TENFOLD):
        _ten_times(settings, report, name)
    if settings.wants("600-million"):
        with report.case("600-million", "icefold") as record:
            _zorder(Dataset(settings, ssb.linked(100)), 2048, None, record)
    if settings.wants("eight-groups"):
        _groups(settings, report)
    if settings.wants("commit"):
        _commit(settings, report)
    report.print(
        "Scale",
        {
            **TIME_COLUMNS,
            "Time / the case before": lambda record: record["time_over_last"],
            "Temporary disk / input": lambda record: record["temp_over_input"],
            "Files": lambda record: record["files"],
            "Over limit": lambda record: record["share_over_limit"],
            "Runs until at rest": lambda record: record["runs_until_rest"],
            "Rows read": lambda record: ", ".join(
                f"{name} {share:.1%}" for name, share in record["rows_read"].items()
            ),
        },
    )
