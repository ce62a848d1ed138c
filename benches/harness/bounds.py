"""The share of a table's rows that a WHERE must read, by the bounds in its Parquet footers."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import sqlglot
from sqlglot import exp

from harness.files import File

_MIRRORED = {exp.EQ: exp.EQ, exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}
_TESTS = {
    exp.EQ: "({0}_low <= {1} AND {0}_high >= {1})",
    exp.LT: "{0}_low < {1}",
    exp.LTE: "{0}_low <= {1}",
    exp.GT: "{0}_high > {1}",
    exp.GTE: "{0}_high >= {1}",
}
_BY_FILE = (
    "(SELECT file, min(COLUMNS('_low$')), max(COLUMNS('_high$')), sum(COLUMNS('_nulls$')), "
    "sum(rows) AS rows FROM groups GROUP BY file)"
)


def _compared(kind: Any, column: Any, constant: Any) -> str:
    if isinstance(constant, exp.Column) and not isinstance(column, exp.Column):
        kind, column, constant = _MIRRORED[kind], constant, column
    if not isinstance(column, exp.Column) or constant.find(exp.Column):
        return "true"
    return _TESTS[kind].format(column.name, f"({constant.sql('duckdb')})")


def _may_match(part: Any) -> str:
    """A condition on bounds that holds wherever a row may pass `part`."""
    match part:
        case exp.Paren():
            return _may_match(part.this)
        case exp.And() | exp.Or():
            return f"({_may_match(part.left)} {part.key} {_may_match(part.right)})"
        case exp.Between():
            low = _compared(exp.GTE, part.this, part.args["low"])
            return f"({low} AND {_compared(exp.LTE, part.this, part.args['high'])})"
        case exp.In():
            return f"({' OR '.join(_compared(exp.EQ, part.this, v) for v in part.expressions)})"
        case exp.Is(this=exp.Column(), expression=exp.Null()):
            return f"{part.this.name}_nulls > 0"
        case _ if type(part) in _TESTS:
            return _compared(type(part), part.left, part.right)
    return "true"


def _tests(conditions: Sequence[str]) -> list[str]:
    return [_may_match(sqlglot.parse_one(text, dialect="duckdb")) for text in conditions]


def row_groups(files: Iterable[File]) -> list[dict[str, Any]]:
    """For each, its file and rows, and each column's `_low`, `_high` and `_nulls`."""
    groups = []
    for file in files:
        footer = pq.read_metadata(file.path)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            found: dict[str, Any] = {"file": file.path, "rows": group.num_rows}
            for chunk in map(group.column, range(group.num_columns)):
                name, known = chunk.path_in_schema, chunk.statistics
                found[f"{name}_low"], found[f"{name}_high"] = known.min, known.max
                found[f"{name}_nulls"] = known.null_count
            groups.append(found)
    return groups


def shares_read(files: Sequence[File], conditions: Sequence[str]) -> dict[str, float]:
    """The mean over `conditions`, by the bounds of files and by those of row groups."""
    groups = pa.Table.from_pylist(row_groups(files))
    tests = _tests(conditions)
    sums = ", ".join(f"coalesce(sum(rows) FILTER ({test}), 0) / sum(rows)" for test in tests)
    with duckdb.connect() as database:
        database.register("groups", groups)
        return {
            unit: round(fmean(database.execute(f"SELECT {sums} FROM {source}").fetchall()[0]), 4)
            for unit, source in (("files", _BY_FILE), ("row_groups", "groups"))
        }


def files_read(files: Sequence[File], conditions: Sequence[str]) -> list[list[str]]:
    """For each of `conditions`, the paths that a planner would choose."""
    with duckdb.connect() as database:
        database.register("groups", pa.Table.from_pylist(row_groups(files)))
        queries = (f"SELECT file FROM {_BY_FILE} WHERE {test}" for test in _tests(conditions))
        return [[row[0] for row in database.execute(own).fetchall()] for own in queries]
