"""Z-ordering the SSB table from ORC files into Parquet, by Icefold and by Spark."""

from functools import partial

from harness import files, pruning
from harness.data import ssb
from harness.dataset import Dataset, Recipe
from harness.peers.job import Job
from harness.process import CaseError
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import MB, Settings
from harness.tools import Rewrite, run_peer

WORKLOADS = ("ssb-orc-zorder",)
_TOOLS = ("icefold", "spark")
_TARGET = 32 * MB


def _build(dataset: Dataset) -> None:
    """The ORC has Iceberg's default codec, zlib. The table's own format stays Parquet."""
    settings = dataset.settings
    source = Dataset(settings, ssb.SHUFFLED)
    dataset.create(source.load().schema().as_arrow())
    job = Job(dataset.name, (), 0, [source.name], str(settings.warehouse))
    run_peer(settings, "spark_copy_as_orc", [job])


_AS_ORC = Recipe("ssb_orc", _build, copy_of=ssb.SHUFFLED)


def prepare(settings: Settings) -> None:
    if settings.choose_tools(_TOOLS):
        Dataset(settings, _AS_ORC)


def run(settings: Settings, report: Report) -> None:
    for tool in settings.choose_tools(_TOOLS):
        dataset = Dataset(settings, _AS_ORC)
        inputs = files.of_iceberg(dataset.load())
        rewrite = Rewrite(dataset, ssb.KEYS, settings.scaled(_TARGET))
        with report.case(WORKLOADS[0], tool) as record:
            record.update(input_files=len(inputs), input_bytes=sum(file.size for file in inputs))
            repeat(settings, record, partial(rewrite.run, tool))
            _inspect(rewrite, record)
        dataset.restore()
    report.compare_with_icefold()
    report.print(
        "From ORC to z-ordered Parquet",
        {
            **TIME_COLUMNS,
            "Time / Icefold's": lambda record: f"{record['time_over_icefold']:.2f}",
            "Input MB": lambda record: f"{record['input_bytes'] / MB:.1f}",
            "Output MB": lambda record: f"{record['output_bytes'] / MB:.1f}",
            "Files": lambda record: record["files"],
            "Rows read": lambda record: ", ".join(
                f"{name} {share:.1%}" for name, share in record["rows_read"].items()
            ),
        },
    )


def _inspect(rewrite: Rewrite, record: Record) -> None:
    """Checks what the last run left against the Parquet table that the ORC was made from."""
    columns = sorted({name for each in ssb.FILTERS.values() for name in each})
    output = rewrite.output(record["tool"], columns)
    if others := [file for file in output if not file.path.endswith(".parquet")]:
        raise CaseError(f"{len(others)} files are not Parquet")
    rewrite.dataset.check(output)
    record.update(
        rows=sum(file.rows for file in output),
        target_bytes=rewrite.target,
        output_bytes=sum(file.size for file in output),
        files=len(output),
        rows_read={
            name: round(pruning.share_read(output, each), 4) for name, each in ssb.FILTERS.items()
        },
    )
