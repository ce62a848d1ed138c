"""TPC-DS's store_sales with its dimensions as one flat table, and what the 99 queries ask of it.

The rows and the queries come from DuckDB's tpcds extension, which needs its own version of DuckDB.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq
import sqlglot
from sqlglot import exp

from harness.dataset import Dataset, Recipe
from harness.settings import Settings

_PACKAGES = ("duckdb==2.0.0", "duckdb-extension-tpcds==2.0.0")
# Each dimension, with its foreign key and its own.
_DIMENSIONS = {
    "date_dim": ("ss_sold_date_sk", "d_date_sk"),
    "time_dim": ("ss_sold_time_sk", "t_time_sk"),
    "item": ("ss_item_sk", "i_item_sk"),
    "store": ("ss_store_sk", "s_store_sk"),
    "customer_demographics": ("ss_cdemo_sk", "cd_demo_sk"),
    "household_demographics": ("ss_hdemo_sk", "hd_demo_sk"),
    "customer_address": ("ss_addr_sk", "ca_address_sk"),
    "promotion": ("ss_promo_sk", "p_promo_sk"),
}
_GENERATE = """
import duckdb, glob, json, sys
tools, folder, scale, tables = sys.argv[1:]
database = duckdb.connect()
database.load_extension(glob.glob(f"{tools}/**/tpcds.duckdb_extension", recursive=True)[0])
database.execute(f"SET enable_progress_bar = false; CALL dsdgen(sf = {scale})")
for table in tables.split(","):
    database.execute(f"COPY {table} TO '{folder}/{table}.parquet'")
queries = [row[0] for row in database.execute("SELECT query FROM tpcds_queries()").fetchall()]
json.dump(queries, open(f"{folder}/queries.json", "w"))
"""


def _generated(settings: Settings) -> Path:
    folder = settings.data / "tpcds"
    if not (folder / "queries.json").exists():
        tools, tables = str(folder / "tools"), ",".join(["store_sales", *_DIMENSIONS])
        install = ["install", "--quiet", "--disable-pip-version-check", "--target", tools]
        subprocess.run([sys.executable, "-m", "pip", *install, *_PACKAGES], check=True)
        command = [sys.executable, "-c", _GENERATE, tools, folder, str(settings.shrink), tables]
        subprocess.run(list(map(str, command)), check=True, env={**os.environ, "PYTHONPATH": tools})
    return folder


def _conjuncts(condition: Any) -> Iterator[Any]:
    condition = condition.unnest()
    yield from condition.flatten() if isinstance(condition, exp.And) else [condition]


def conditions(settings: Settings) -> list[str]:
    """For each SELECT that filters store_sales or the dimensions that it joins, that filter."""
    folder = _generated(settings)
    tables = ["store_sales", *_DIMENSIONS]
    owners = {name: t for t in tables for name in pq.read_schema(folder / f"{t}.parquet").names}
    found = []
    for query in json.loads((folder / "queries.json").read_text()):
        for select in sqlglot.parse_one(query, dialect="duckdb").find_all(exp.Select):
            joins = select.args.get("joins") or []
            sources = [part.this for part in (select.args.get("from_"), *joins) if part]
            if not any(source.name == "store_sales" for source in sources):
                continue
            where = select.args.get("where")
            whole = [
                own for own in (where and where.this, *(j.args.get("on") for j in joins)) if own
            ]
            # By its table, the qualifier that each joined dimension's columns have.
            joined = {}
            for equal in (equal for own in whole for equal in own.find_all(exp.EQ)):
                sides = {side.name.lower(): side for side in equal.find_all(exp.Column)}
                for table, (foreign, primary) in _DIMENSIONS.items():
                    if set(sides) == {foreign, primary}:
                        joined[table] = sides[primary].table
            parts = []
            for part in (part for own in whole for part in _conjuncts(own)):
                columns = [(owners.get(c.name.lower()), c.table) for c in part.find_all(exp.Column)]
                is_join = isinstance(part, exp.EQ) and len(columns) > 1
                is_ours = all(
                    table == "store_sales" or (table in joined and joined[table] in (alias, ""))
                    for table, alias in columns
                )
                if columns and is_ours and not is_join and not part.find(exp.Select):
                    bare = part.transform(
                        lambda c: exp.column(c.name.lower()) if isinstance(c, exp.Column) else c
                    )
                    parts.append(f"({bare.sql('duckdb')})")
            if parts:
                found.append(" AND ".join(parts))
    return found


def _build(dataset: Dataset) -> None:
    """With the fact's own columns, and those of the dimensions that some query filters by."""
    folder = _generated(dataset.settings)
    filters = map(sqlglot.parse_one, conditions(dataset.settings))
    used = {column.name for own in filters for column in own.find_all(exp.Column)}
    columns = ", ".join(["store_sales.*", *sorted(c for c in used if not c.startswith("ss_"))])
    joins = " ".join(
        f"LEFT JOIN '{folder}/{table}.parquet' ON {foreign} = {primary}"
        for table, (foreign, primary) in _DIMENSIONS.items()
    )
    rows = duckdb.sql(
        f"SELECT {columns} FROM '{folder}/store_sales.parquet' AS store_sales {joins} "
        "ORDER BY hash(ss_ticket_number, ss_item_sk)"
    )
    assert rows is not None
    flat = rows.to_arrow_table()
    with dataset.create(flat.schema).transaction() as transaction:
        each = len(flat) // 20 + 1
        for start in range(0, len(flat), each):
            transaction.append(flat.slice(start, each))


STORE_SALES = Recipe("store_sales", _build)
