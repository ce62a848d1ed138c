"""Writes warehouse.tar.xz with the binary that ICEFOLD names. See README.md."""

from __future__ import annotations

import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from debezium import append, apply_changes
from harness import Icefold, pairs
from released import APPLIED, ARCHIVE, EVENTS, ROOT, SMALL_FILES, TARGET, locked, rows
from serve.server import Server

COLUMNS = "id BIGINT NOT NULL, a INT, b INT, note STRING"
MERGE_ON_READ = {"write.delete.mode": "merge-on-read"}


def create(name: str, layout: str = "", properties: dict[str, str] | None = None) -> str:
    suffix = f"TBLPROPERTIES ({pairs(properties)})" if properties else ""
    return f"CREATE TABLE {name} ({COLUMNS}) {layout} {suffix}"


def insert(name: str, start: int, stop: int) -> str:
    values = "value, value * 7 % 31, value * 13 % 101, concat('row ', value)"
    return f"INSERT INTO {name} SELECT {values} FROM range({start}, {stop})"


def versions() -> list[str]:
    statements = []
    for version in (1, 2, 3):
        name = f"db.v{version}"
        properties = {"format-version": str(version)} | (MERGE_ON_READ if version > 1 else {})
        statements += [
            create(name, "PARTITIONED BY (truncate(20, id))", properties),
            insert(name, 0, 30),
            f"ALTER TABLE {name} CREATE TAG launch",
            insert(name, 30, 60),
            f"DELETE FROM {name} WHERE id % 7 = 0",
            f"ALTER TABLE {name} CREATE BRANCH audit",
            insert(f"{name}.branch_audit", 100, 110),
            f"OPTIMIZE {name} FULL WHERE id < 20",
            f"DELETE FROM {name} WHERE id % 11 = 0",
        ]
    return statements


def clustered() -> list[str]:
    statements = []
    for name, layout, curve in [
        ("db.zorder", "CLUSTER BY (a, b)", {}),
        ("db.hilbert", "CLUSTER BY (b, a)", {"icefold.cluster-by.curve": "hilbert"}),
        ("db.sorted", "WRITE ORDERED BY b DESC", {}),
    ]:
        statements += [
            create(name, "", {"write.target-file-size-bytes": str(TARGET)} | curve),
            insert(name, 0, 2000),
            insert(name, 2000, 4000),
            f"ALTER TABLE {name} {layout}",
            f"OPTIMIZE {name}",
        ]
    return statements


def migrated() -> list[str]:
    for site, ids in [("oslo", range(5)), ("lima", range(5, 10))]:
        folder = ROOT / "hive" / f"site={site}"
        folder.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows(ids)), folder / "part-0.parquet")
    return [f"CALL system.migrate(table => 'db.migrated', location => '{ROOT / 'hive'}')"]


def apply_part_of_a_source(icefold: Icefold) -> None:
    """Stop in the middle of a file, at a bad line that is mended afterwards."""
    source = ROOT / "changes"
    for number, event in enumerate(EVENTS[:SMALL_FILES]):
        append(source / f"{number}.json", [event])
    long_file = source / f"{SMALL_FILES}.json"
    for name in ("db.changed", "db.changed_and_expired"):
        icefold.sql(f"CREATE TABLE {name} (id BIGINT NOT NULL, part INT, note STRING)")
        icefold.sql(apply_changes(name, source))
    append(long_file, [*EVENTS[SMALL_FILES:APPLIED], {"op": "t"}])
    for name in ("db.changed", "db.changed_and_expired"):
        icefold.error(apply_changes(name, source, f"batch_size => {APPLIED - SMALL_FILES}"))
    long_file.unlink()
    append(long_file, EVENTS[SMALL_FILES:-10])
    append(source / f"{SMALL_FILES + 1}.json", EVENTS[-10:])
    # This leaves the position in the table's property alone.
    icefold.sql("OPTIMIZE db.changed_and_expired FULL")
    icefold.sql("CALL system.expire_snapshots('db.changed_and_expired', older_than => now())")


def serve(icefold: Icefold) -> None:
    """Record an automatic run and two statements, and leave the table due for another run."""
    properties = {
        "icefold.auto-optimize": "true",
        "icefold.auto-optimize.min-small-files": "3",
        "icefold.auto-optimize.small-file-size": "1000000",
        "icefold.auto-optimize.delete-ratio": "0.2",
        "icefold.auto-optimize.max-delete-files": "10",
        "icefold.auto-optimize.min-clustering-gain": "0.2",
        "icefold.auto-optimize.max-manifests": "40",
        "icefold.auto-optimize.max-bytes-per-run": "1000000000",
        "icefold.auto-expire": "false",
        "icefold.auto-expire.interval-ms": "60000",
        "icefold.auto-remove-orphans": "false",
        "icefold.auto-remove-orphans.interval-ms": "60000",
        "icefold.expire.max-checkpoint-age-ms": "60000",
    }
    inserts = [insert("db.auto", start, start + 5) for start in range(0, 25, 5)]
    icefold.sql("; ".join([create("db.auto", "", properties), *inserts[:3]]))
    with Server(ROOT / "warehouse", "--interval", "200ms") as server:
        server.wait_for_rounds(2)
        server.sql("SELECT id FROM db.zorder WHERE a = 3 AND b < 50")
        server.error("SELECT missing FROM db.zorder", 404)
    icefold.sql("; ".join(inserts[3:]))


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    with locked():
        icefold = Icefold(ROOT / "warehouse")
        for sql in ["CREATE NAMESPACE db", *versions(), *clustered(), *migrated()]:
            icefold.sql(sql)
        apply_part_of_a_source(icefold)
        serve(icefold)
        shutil.rmtree(icefold.home)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(ROOT, ".", filter=without_owner)


if __name__ == "__main__":
    main()
