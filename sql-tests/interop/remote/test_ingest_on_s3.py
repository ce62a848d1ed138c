"""A Hive folder and change events in S3, into a table of the REST catalog."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from debezium import Database, apply_changes, lines
from remote.minio import BUCKET
from rows import assert_same_rows
from spark_support import add_catalog


def test_migrate_and_apply_changes(rest, rest_conf, minio, connect, spark):
    add_catalog(spark.session, "rest", {"type": "rest", **rest_conf, **minio.java_properties()})
    icefold, name, database = connect(rest_conf), rest.new_name(), Database()
    hive, changes = f"s3://{BUCKET}/hive/orders", f"s3://{BUCKET}/changes/orders"
    # The folders' names are escaped, and an object's key is not to be escaped again.
    parts = {0: ("a/b c", "a%2Fb c"), 1: ("50%", "50%25"), 2: (None, "__HIVE_DEFAULT_PARTITION__")}

    def named(row):
        return row and {"id": row["id"], "note": row["note"], "part": parts[row["part"]][0]}

    database.change(60)
    sources = {f"{hive}/_SUCCESS": b"", f"{hive}_old/part=x/0.parquet": b"of another table"}
    for part, (_, folder) in parts.items():
        rows = pa.Table.from_pylist([row for row in database.rows if row["part"] == part])
        pq.write_table(rows.drop_columns("part"), content := io.BytesIO())
        sources[f"{hive}/part={folder}/0.parquet"] = content.getvalue()
    for location, content in sources.items():
        minio.write(location, content)

    def assert_read_by_all():
        expected = [named(row) for row in database.rows]
        assert_same_rows(spark.rows(f"SELECT * FROM rest.{name}"), expected, "Spark")
        assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")

    migrate = f"CALL system.migrate(table => '{name}', location => '{hive}')"
    assert icefold.sql(migrate) == [{"migrated_files_count": 3}]
    assert_read_by_all()
    again = f"CALL system.add_files('{name}', '`parquet`.`{hive.replace('s3:', 's3a:')}/`')"
    assert "already has 3 of these files" in icefold.error_line(again)

    def more_changes():
        events = database.change(30)
        return lines(own | {at: named(own[at]) for at in ("before", "after")} for own in events)

    def applied():
        [result] = icefold.sql(apply_changes(name, changes, "batch_size => 20"))
        return result["applied_changes_count"]

    first = more_changes()
    minio.write(f"{changes}/0.json", first.encode())
    assert (applied(), applied()) == (30, 0)
    minio.write(f"{changes}/0.json", (first + more_changes()).encode())
    minio.write(f"{changes}/1.json", more_changes().encode())
    assert (applied(), applied()) == (60, 0)
    assert_read_by_all()

    icefold.optimize(name, "FULL ZORDER BY id, note")
    assert_read_by_all()
    assert {location: minio.read(location) for location in sources} == sources
