"""A rewrite whose rows do not fit in memory, nor perhaps in the temporary folder."""

import resource
import signal
import subprocess

import pytest

from harness import files_under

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
