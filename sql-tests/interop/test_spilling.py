"""A rewrite whose rows do not fit in memory, nor perhaps in the temporary folder."""

import random
import resource
import signal
import subprocess

import pyarrow as pa
import pytest

from harness import Icefold, files_under
from samples import points

ROWS = """SELECT value AS id, value * 7919 % 100 AS a, repeat(md5(CAST(value AS STRING)), 60)
    || encode(sha512(CAST(value AS STRING)), 'hex') AS text FROM range(30000)"""
CHECK = "SELECT count(*) AS n, sum(id * a + length(text)) AS total FROM {}"


def fill_the_disk():
    """Make every write past a file's first 256 KB fail, as on a disk that is full."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (256 << 10, 256 << 10))


@pytest.mark.parametrize("is_full", [False, True])
def test_spill_leaves_nothing_behind(is_full, icefold, warehouse, tmp_path):
    name, table, temp = f"db.spilled_{is_full}".lower(), tmp_path / "table", tmp_path / "temp"
    icefold.sql(f"CREATE TABLE {name} USING iceberg LOCATION '{table}' AS {ROWS}")
    head, files, rows = warehouse.head(name), files_under(table), icefold.sql(CHECK.format(name))

    sql = f"OPTIMIZE {name} ZORDER BY a, id"
    done = subprocess.run(
        [*icefold.command, "-q", "-m", "64M", "--temp-dir", str(temp), "-c", sql],
        capture_output=True,
        text=True,
        env=icefold.environment,
        preexec_fn=fill_the_disk if is_full else None,
        check=False,
    )

    assert done.returncode == int(is_full), done.stderr
    assert (f"cannot spill to {temp}" in done.stderr) == is_full
    assert (warehouse.head(name) == head and files_under(table) == files) == is_full
    assert list(temp.iterdir()) == []
    assert icefold.sql(CHECK.format(name)) == rows
    # Without its folder, it would stop the clean-up in later tests.
    icefold.sql(f"DROP TABLE {name}")


@pytest.mark.parametrize("how", ["ZORDER BY a, b", "SORT BY b", "FULL"])
def test_a_few_huge_rows_among_small_ones(how, warehouse):
    generator, data = random.Random(6), points(20_000)
    sizes = [400_000 if 9000 <= row < 9100 else 8 for row in range(len(data))]
    bodies = pa.array(generator.randbytes(size) for size in sizes)
    lists = pa.array([body.as_py()[: len(body.as_py()) // 4]] for body in bodies)
    data = data.append_column("body", bodies).append_column("list", lists)
    data = data.append_column("flag", pa.array(size > 8 for size in sizes))
    name, icefold = warehouse.create(data, files=2), Icefold(warehouse.path)
    icefold.command += ["-m", "64M"]
    icefold.optimize(name, how)
    found = warehouse.table(name).scan().to_arrow()
    assert found.sort_by("id").cast(data.schema).equals(data)
