"""The MERGE that every tool runs. It imports nothing that would add to a peer's memory."""

from collections.abc import Sequence


def condition(keys: Sequence[str]) -> str:
    return " AND ".join(f"t.{key} = s.{key}" for key in keys)


def statement(table: str, source: str, keys: Sequence[str]) -> str:
    return (
        f"MERGE INTO {table} t USING {source} s ON {condition(keys)} "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
