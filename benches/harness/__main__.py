"""The command line of `benches/run`."""

import argparse
import sys

from harness.report import Report
from harness.settings import DEFAULT_RUNS, REPEAT_SECONDS, Settings
from harness.suites import (
    auto,
    cluster,
    expiry,
    health,
    ingest,
    memory,
    merge,
    orc,
    planning,
    remote,
    rewrite,
    row_groups,
    scale,
    serve,
    skipping,
    stopping,
)
from harness.tools import TOOLS

SUITES = {
    "rewrite": rewrite,
    "memory": memory,
    "scale": scale,
    "planning": planning,
    "health": health,
    "skipping": skipping,
    "row-groups": row_groups,
    "auto": auto,
    "expiry": expiry,
    "remote": remote,
    "cluster": cluster,
    "ingest": ingest,
    "merge": merge,
    "orc": orc,
    "serve": serve,
    "stopping": stopping,
}
DESCRIPTION = """\
Benchmarks Icefold. Inputs are cached in target/bench-data, results go to benches/results.
ICEFOLD names the binary; without it a release build is made.
`benches/run chart` draws the pictures in docs/images."""


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description=DESCRIPTION,
        epilog="workloads:\n"
        + "\n".join(f"  {name}: {', '.join(suite.WORKLOADS)}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add(
        "--runs",
        type=count,
        help=f"runs per case (default: {DEFAULT_RUNS}, or fewer after {REPEAT_SECONDS} s)",
    )
    add("--spark-runs", type=count, default=1, help="runs per case for Spark (default: 1)")
    add(
        "--tools",
        type=names,
        default=(),
        help=f"some of {','.join(TOOLS)}; with --workloads, even cases left out for time",
    )
    add("--workloads", type=names, default=(), help="some of those below, separated by commas")
    add("--prepare-only", action="store_true", help="build the inputs and stop")
    add(
        "--shrink",
        type=float,
        default=1.0,
        help="scale rows and targets, to try the harness; results stay in target/",
    )
    arguments = parser.parse_intermixed_args()

    chosen = arguments.suites or list(SUITES)
    workloads = [
        workload for name in chosen if name in SUITES for workload in SUITES[name].WORKLOADS
    ]
    for kind, given, known in (
        ("suite", chosen, list(SUITES)),
        ("tool", arguments.tools, list(TOOLS)),
        ("workload", arguments.workloads, workloads),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]!r}: choose from {', '.join(known)}")
    if arguments.shrink <= 0:
        parser.error("--shrink must be positive")

    settings = Settings(
        arguments.shrink, arguments.runs, arguments.spark_runs, arguments.tools, arguments.workloads
    )
    failed = False
    for name in chosen:
        suite = SUITES[name]
        if not any(map(settings.wants, suite.WORKLOADS)):
            continue
        suite.prepare(settings)
        if not arguments.prepare_only:
            report = Report(settings, name)
            suite.run(settings, report)
            failed |= report.failed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
