"""What it costs to keep a table clustered while another engine appends to it."""

import numpy as np

from harness import icefold
from harness.data import synthetic
from harness.report import Columns, Record
from harness.suites.keyed_table import KeyedTable

FILES = 64
APPENDS = 20
APPEND_SHARE = 0.02

COLUMNS: Columns = {
    "Files": lambda record: f"{record['initial_files']} to {record['files']}",
    "Rewritten / appended": lambda record: f"{record['rewritten_over_appended']:.2f}",
    "Rows read": lambda record: f"{record['share_read']:.1%}",
    "After FULL": lambda record: f"{record['share_read_after_full']:.1%}",
    "Ratio": lambda record: f"{record['share_over_full']:.2f}",
    "One more run commits": lambda record: "YES" if record["extra_run_commits"] else "no",
}


def measure(table: KeyedTable, record: Record) -> None:
    dataset, target = table.dataset, table.icefold_target_for(FILES)

    def optimize(prefix: str = "") -> bool:
        """Returns whether it committed."""
        sql = icefold.optimize(dataset.name, prefix + icefold.strategy(table.keys), target)
        return icefold.query(dataset.settings, sql)[0].get("snapshot_id") is not None

    dataset.restore()
    optimize()
    current = table.current()
    record["initial_files"] = len(current)
    random, rows = (
        np.random.default_rng(9),
        round(APPEND_SHARE * sum(file.rows for file in current)),
    )
    rewritten = []
    for _ in range(APPENDS):
        dataset.load().append(synthetic.keyed_rows(random, rows, table.keys, table.distribution))
        before = {file.path for file in table.current()}
        optimize()
        current = table.current()
        rewritten.append(sum(file.rows for file in current if file.path not in before))
    extra_run_commits = optimize()
    optimize("FULL ")
    share, share_after_full = table.mean_share(current), table.mean_share(table.current())
    record.update(
        files=len(current),
        rows_per_append=rows,
        rows_rewritten=rewritten,
        rewritten_over_appended=round(sum(rewritten) / (APPENDS * rows), 3),
        share_read=round(share, 4),
        share_read_after_full=round(share_after_full, 4),
        share_over_full=round(share / share_after_full, 3),
        extra_run_commits=extra_run_commits,
    )
