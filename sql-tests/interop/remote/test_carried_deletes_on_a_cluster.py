"""Deletes that land while executors rewrite their files move to the new files."""

import pyarrow.compute as pc

from harness import BINARY, Icefold
from overtaking import assert_carried, optimize_overtaken
from remote.cluster import MEMBER, start_cluster
from samples import points

DATA = points(10_000)


def test_deletes_are_carried_onto_the_executors_files(icefold, warehouse, tmp_path):
    name = warehouse.create(DATA, files=6, properties={"write.delete.mode": "merge-on-read"})
    icefold.sql(f"DELETE FROM {name} WHERE id < 100")
    ahead = warehouse.fork(name)
    icefold.sql(f"DELETE FROM {ahead} WHERE a < 10; DELETE FROM {ahead} WHERE id >= 9900")
    how = "ZORDER BY a, b OPTIONS ('target-file-size' = '16000')"

    with start_cluster(BINARY, tmp_path) as cluster:
        remote = Icefold(warehouse.path)
        remote.command += cluster.flags
        remote.environment |= MEMBER
        plan = optimize_overtaken(remote, warehouse, name, how, ahead)
        written = sum(executor.files_written() for executor in cluster.executors)

    assert_carried(warehouse, name, plan)
    assert written == len(warehouse.data_files(name)) > 10, "each file was written once, there"
    id = pc.field("id")
    left = DATA.filter((id >= 100) & (id < 9900) & (pc.field("a") >= 10))
    assert warehouse.table(name).scan().to_arrow().sort_by("id").cast(DATA.schema).equals(left)
