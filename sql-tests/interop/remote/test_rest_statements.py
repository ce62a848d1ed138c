"""Renaming, replacing, statistics and publishing, as the reference REST catalog takes them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import points

DATA = points(300)


@pytest.fixture
def icefold(connect, rest_conf):
    return connect(rest_conf)


def ids(rest, name, **scan):
    return sorted(row["id"] for row in rest.rows(name, **scan))


def test_rename(icefold, rest):
    name, taken, renamed = rest.create(DATA), rest.create(DATA, files=0), rest.new_name()
    location, stored = rest.metadata_location(name), rest.objects(name)
    assert "already exists" in icefold.error_line(f"ALTER TABLE {name} RENAME TO {taken}")

    icefold.sql(f"ALTER TABLE {name} RENAME TO {renamed.removeprefix('db.')}")

    assert not rest.catalog.table_exists(name)
    assert rest.metadata_location(renamed) == location
    for file in stored:
        rest.minio.write(file, rest.minio.read(file), days_old=10)
    icefold.sql(
        f"CREATE TABLE {name} AS SELECT 1 AS id; VACUUM {name} RETAIN 0 HOURS;"
        f"DROP TABLE {name} PURGE"
    )
    assert rest.objects(renamed) >= stored
    rest.assert_holds(renamed, DATA)


def test_replace(icefold, rest):
    name = rest.create(DATA, properties={"kept": "old"})
    before = rest.table(name)

    icefold.sql(
        f"CREATE OR REPLACE TABLE {name} PARTITIONED BY (odd)"
        f" AS SELECT id, id % 2 AS odd FROM {name} WHERE id < 4"
    )

    table = rest.table(name)
    assert table.metadata.metadata_log[-1].metadata_file == before.metadata_location, "one commit"
    assert table.metadata.table_uuid == before.metadata.table_uuid
    assert table.properties["kept"] == "old"
    assert [field.name for field in table.spec().fields] == ["odd"]
    table.append(pa.Table.from_pylist([{"id": 5, "odd": 1}], table.schema().as_arrow()))
    assert ids(rest, name, row_filter="odd = 1") == [1, 3, 5]

    icefold.sql(f"REPLACE TABLE {name} (id bigint, odd bigint, note string)")

    assert rest.rows(name) == []
    assert rest.table(name).spec().is_unpartitioned()
    icefold.sql(f"INSERT INTO {name} VALUES (7, 1, 'new')")
    assert rest.rows(name) == [{"id": 7, "odd": 1, "note": "new"}]
    old = before.current_snapshot().snapshot_id
    assert icefold.sql(f"SELECT * FROM {name} VERSION AS OF {old} ORDER BY id") == DATA.to_pylist()


def test_statistics(icefold, rest):
    name = rest.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) AS"
        " SELECT value AS id, value % 2 AS part FROM range(20);"
        f"INSERT INTO {name} VALUES (20, 0)"
    )

    [result] = icefold.sql(f"ANALYZE TABLE {name}")

    metadata = rest.table(name).metadata
    assert [
        each.statistics_path for each in metadata.statistics + metadata.partition_statistics
    ] == [
        result["statistics_file"],
        result["partition_statistics_file"],
    ]

    icefold.sql(f"OPTIMIZE {name} FULL; VACUUM {name} RETAIN 0 HOURS")

    metadata = rest.table(name).metadata
    [columns], [partitions] = metadata.statistics, metadata.partition_statistics
    assert columns.snapshot_id == partitions.snapshot_id == metadata.current_snapshot_id
    assert [blob.properties["ndv"] for blob in columns.blob_metadata] == ["21", "2"]
    assert len(rest.minio.read(columns.statistics_path)) == columns.file_size_in_bytes
    rows = pq.read_table(pa.BufferReader(rest.minio.read(partitions.statistics_path))).to_pydict()
    assert (rows["data_record_count"], rows["data_file_count"]) == ([11, 10], [1, 1])


def test_publishing(icefold, rest):
    name = rest.create(pa.table({"id": [0]}), properties={"write.wap.enabled": "true"})
    icefold.sql(
        f"SET spark.wap.id = first; INSERT INTO {name} VALUES (1);"
        f"SET spark.wap.id = second; INSERT INTO {name} VALUES (2); RESET spark.wap.id;"
        f"SET spark.wap.branch = audit; INSERT INTO {name} VALUES (3)"
    )
    assert ids(rest, name) == [0]
    audited = rest.table(name).snapshot_by_name("audit").snapshot_id
    assert ids(rest, name, snapshot_id=audited) == [0, 3]

    for id, is_fast_forward, rows in [("first", True, [0, 1]), ("second", False, [0, 1, 2])]:
        publish = f"CALL system.publish_changes('{name}', '{id}')"
        [result] = icefold.sql(publish)
        assert result["current_snapshot_id"] == rest.head(name)
        assert (result["source_snapshot_id"] == rest.head(name)) == is_fast_forward
        assert "already" in icefold.error_line(publish)
        assert ids(rest, name) == rows
