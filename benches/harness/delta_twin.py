"""A Delta table over the very files of an Iceberg table, by hard links."""

import json
import os
import shutil
import time
from pathlib import Path

import pyarrow as pa
from deltalake import Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from harness import files
from harness.dataset import Dataset


def directory_of(dataset: Dataset) -> Path:
    return dataset.settings.data / "delta" / dataset.recipe.name


def restore(dataset: Dataset) -> Path:
    """Returns the table's directory, at its first version."""
    directory = directory_of(dataset)
    first_commit = directory / "_delta_log" / f"{0:020}.json"
    if not first_commit.exists():
        shutil.rmtree(directory, ignore_errors=True)
        _create(dataset, directory)
    for path in directory.rglob("*"):
        if not path.name.startswith("input-") and path != first_commit and path.is_file():
            path.unlink()
    return directory


def _create(dataset: Dataset, directory: Path) -> None:
    dataset.restore()
    table = dataset.load()
    partition = [dataset.recipe.partition] if dataset.recipe.partition else []
    actions = []
    for index, file in enumerate(files.of_iceberg(table, partition)):
        values = {name: str(file.bounds[name][0]) for name in partition}
        path = Path(
            *(f"{name}={value}" for name, value in values.items()), f"input-{index}.parquet"
        )
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        os.link(file.path, directory / path)
        statistics = json.dumps({"numRecords": file.rows})
        actions.append(
            AddAction(str(path), file.size, values, int(time.time() * 1000), True, statistics)
        )
    schema = pa.schema([(column.name, column.type) for column in table.schema().as_arrow()])
    create_table_with_add_actions(
        str(directory),
        Schema.from_arrow(schema),
        actions,
        partition_by=partition,
        # By default Delta keeps bounds for 32 columns only, which would hide its skipping on SSB.
        configuration={"delta.dataSkippingNumIndexedCols": "-1"},
    )
