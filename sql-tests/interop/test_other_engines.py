"""Trino's and Dremio's removal of orphans, which needs old files and so is not in the .slt file."""

from datetime import UTC, datetime, timedelta

from harness import stray


def test_each_spelling_removes_the_orphans_that_its_engine_would(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} AS SELECT 1 AS a")
    folder = warehouse.location(name) / "data"
    files = {days: stray(folder / f"{days}.parquet", days) for days in (2, 4, 6, 8)}

    def left_by(sql):
        icefold.sql(sql)
        return [days for days, file in files.items() if file.exists()]

    assert left_by(f"ALTER TABLE {name} EXECUTE remove_orphan_files") == [2, 4, 6]
    trino = f"ALTER TABLE {name} EXECUTE remove_orphan_files(retention_threshold => '120h')"
    assert left_by(trino) == [2, 4]
    # Read in Tokyo's zone, this time would be before the file's.
    time = datetime.now(UTC) - timedelta(days=4) + timedelta(hours=1)
    dremio = f"VACUUM TABLE {name} REMOVE ORPHAN FILES older_than '{time:%Y-%m-%d %H:%M:%S}'"
    assert left_by(f"SET TIME ZONE 'Asia/Tokyo'; {dremio}") == [2]
    assert warehouse.rows(name) == [{"a": 1}]
