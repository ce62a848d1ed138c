"""Polars: `rewrite_data_files`, which packs files and follows the table's sort order."""

from functools import partial

import polars as pl
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import IdentityTransform

from harness.peers.job import Job, requested, serve


def rewrite(context: pl.SQLContext[pl.LazyFrame], job: Job) -> None:
    options = f"'target-file-size-bytes', '{job.target}', 'rewrite-all', 'true'"
    call = f"CALL c.system.rewrite_data_files(table => '{job.table}', options => map({options}))"
    context.execute(call).collect()


def main() -> None:
    [job] = requested()
    catalog = SqlCatalog("default", uri=f"sqlite:///{job.warehouse}/catalog.db")
    if job.keys:
        with catalog.load_table(job.table).update_sort_order() as order:
            for key in job.keys:
                order.asc(key, IdentityTransform())
    context = pl.SQLContext()
    context.register_catalog("c", catalog)
    serve(partial(rewrite, context))


if __name__ == "__main__":
    main()
