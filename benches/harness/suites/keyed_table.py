"""The small tables of the skipping suite, with points to filter them by."""

from functools import cached_property
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import files, icefold, pruning
from harness.data import synthetic
from harness.dataset import Dataset
from harness.settings import Settings

POINTS = 10_000


class KeyedTable:
    def __init__(self, settings: Settings, dimensions: int, distribution: str) -> None:
        self.keys = ("a", "b", "c")[:dimensions]
        self.distribution = distribution
        self.dataset = Dataset(settings, synthetic.keyed(self.keys, distribution))
        self.inputs = self.current()
        rows = pa.concat_tables(
            pq.read_table(file.path, columns=list(self.keys)) for file in self.inputs
        )
        sample = rows.take(np.random.default_rng(8).integers(len(rows), size=POINTS))
        self.points: pruning.Points = {key: sample[key].to_numpy() for key in self.keys}

    def current(self) -> list[files.File]:
        return files.of_iceberg(self.dataset.load(), self.keys)

    def target_for(self, count: int) -> int:
        return sum(file.size for file in self.inputs) // count

    def icefold_target_for(self, count: int) -> int:
        """Icefold's files are smaller than the input, so its target goes by a trial rewrite."""
        return self._clustered_bytes // count

    @cached_property
    def _clustered_bytes(self) -> int:
        self.dataset.restore()
        sql = icefold.optimize(self.dataset.name, icefold.strategy(self.keys), self.target_for(100))
        return int(icefold.query(self.dataset.settings, sql)[0]["added_bytes_count"])

    def shares(self, found: list[files.File]) -> dict[str, float]:
        return pruning.point_shares(found, self.points)

    def mean_share(self, found: list[files.File]) -> float:
        return fmean(self.shares(found).values())
