"""Write, audit, publish: either engine publishes what the other staged."""

import pytest

from rows import assert_same_rows
from spark_tables import PLAIN, History
from twins import LINEAGE, Twins

ROWS = "SELECT * FROM {t}"
DYNAMIC = "spark.sql.sources.partitionOverwriteMode"
WRITES = {
    "insert": "INSERT INTO {t} VALUES (100, 0, 'p0', 'new')",
    "overwrite": "INSERT OVERWRITE {t} VALUES (100, 0, 'p0', 'new')",
    "dynamic": f"SET {DYNAMIC} = dynamic; INSERT OVERWRITE {{t}} VALUES (100, 0, 'p0', 'new');"
    f"SET {DYNAMIC} = static",
    "delete": "DELETE FROM {t} WHERE id = 2",
    "update": "UPDATE {t} SET note = 'updated' WHERE id = 2",
    "merge": "MERGE INTO {t} t USING (SELECT 2 AS id UNION ALL SELECT 100) s ON t.id = s.id"
    " WHEN MATCHED THEN UPDATE SET note = 'merged'"
    " WHEN NOT MATCHED THEN INSERT (id, k, part, note) VALUES (s.id, 0, 'p0', 'new')",
}
#: It leaves alone the partition that the writes above change.
MOVE_MAIN = "INSERT INTO {t} VALUES (201, 0, 'p1', 'later')"
PUBLISH = "CALL system.publish_changes('{t}', 'audit1')"


def staged(write, id="audit1"):
    return f"SET spark.wap.id = {id}; {WRITES[write]}; RESET spark.wap.id"


@pytest.fixture(autouse=True)
def _reset_spark(spark):
    yield
    spark.run("RESET spark.wap.id", "RESET spark.wap.branch", f"RESET {DYNAMIC}")


@pytest.fixture(scope="module")
def tables(spark, warehouse):
    made = {}
    for version in ("v2", "v3"):
        t = made[version] = History(spark, warehouse, warehouse.new_name(), version)
        t.create(PLAIN, "part", {"write.wap.enabled": "true"})
        t.insert(0, 10)
    return made


@pytest.fixture(scope="module")
def twins(icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name("twin"), "v2")
    t.create(PLAIN, "part", {"write.wap.enabled": "true"})
    t.insert(0, 10)
    return Twins(t, icefold)


@pytest.fixture
def engines(icefold, spark):
    def in_spark(script):
        *earlier, last = script.split(";")
        spark.run(*earlier)
        return spark.rows(last)

    return {"icefold": icefold.sql, "spark": in_spark}


def audit_keys(summaries):
    keys = ("wap.id", "published-wap-id", "replace-partitions")
    return [{key: each.get(key) for key in keys} for each in summaries]


@pytest.mark.parametrize("write", WRITES)
def test_each_engine_publishes_what_the_other_staged(write, tables, engines, icefold, warehouse):
    source, results = tables["v2"].name, []
    before = warehouse.metadata(source)
    for stages, publishes in [("icefold", "spark"), ("spark", "icefold")]:
        name = warehouse.fork(source)
        engines[stages](staged(write).format(t=name))
        metadata = warehouse.metadata(name)
        for key in ("current-snapshot-id", "refs", "snapshot-log"):
            assert metadata[key] == before[key], stages
        _, snapshot = metadata["snapshots"]
        id = snapshot["snapshot-id"]

        [result] = engines[publishes](PUBLISH.format(t=name))

        assert list(result.items()) == [("source_snapshot_id", id), ("current_snapshot_id", id)]
        assert warehouse.head(name) == id
        results.append((audit_keys([snapshot["summary"]]), warehouse.rows(name)))
        assert "already" in icefold.error(PUBLISH.format(t=name))
    (our_keys, our_rows), (their_keys, their_rows) = results
    assert our_keys == their_keys
    assert_same_rows(our_rows, their_rows)


@pytest.mark.parametrize("write", ["insert", "dynamic"])
def test_a_pick_leaves_what_sparks_does(write, twins):
    ours, theirs = twins.agree(f"{staged(write)}; {MOVE_MAIN}; {PUBLISH}", ROWS)
    assert ours.result == theirs.result == [{"source_snapshot_id": 1, "current_snapshot_id": 3}]
    assert audit_keys(ours.summaries[:2]) == audit_keys(theirs.summaries[:2])
    picked = ours.summaries[2]
    assert picked["published-wap-id"] == "audit1"
    for key in ("total-records", "total-data-files", "added-records"):
        assert picked[key] == theirs.summaries[2][key]
    assert picked.keys() & {"wap.id", "source-snapshot-id"} == {"source-snapshot-id"}


@pytest.mark.parametrize(("write", "version"), [("insert", "v3"), ("dynamic", "v2")])
@pytest.mark.parametrize(("stages", "picks"), [("icefold", "spark"), ("spark", "icefold")])
def test_each_engine_picks_what_the_other_staged(
    stages, picks, write, version, tables, engines, icefold, spark, warehouse
):
    name = warehouse.fork(tables[version].name)
    engines[stages](f"{staged(write)}; {MOVE_MAIN}".format(t=name))
    _, source, moved = (each["snapshot-id"] for each in warehouse.metadata(name)["snapshots"])
    pick = f"CALL system.cherrypick_snapshot('{name}', {source})"

    [result] = engines[picks](pick)

    head = warehouse.table(name).current_snapshot()
    assert result == {"source_snapshot_id": source, "current_snapshot_id": head.snapshot_id}
    assert (head.parent_snapshot_id, head.summary["source-snapshot-id"]) == (moved, str(source))
    rows = spark.rows(f"SELECT id{f', {LINEAGE}' if version == 'v3' else ''} FROM {name}")
    kept = range(10) if write == "insert" else range(1, 10, 2)
    assert sorted(row["id"] for row in rows) == [*kept, 100, 201]
    if version == "v3":
        assert len({row["_row_id"] for row in rows} - {None}) == len(rows)
    assert "already" in icefold.error(pick)
    assert "already" in spark.error(pick)
    assert warehouse.head(name) == head.snapshot_id


@pytest.mark.parametrize(
    ("write", "meanwhile", "theirs"),
    [
        ("delete", MOVE_MAIN, "not append, dynamic overwrite, or fast-forward"),
        ("overwrite", MOVE_MAIN, "not append, dynamic overwrite, or fast-forward"),
        ("dynamic", WRITES["insert"], "changed partition"),
    ],
    ids=["delete", "overwrite", "dynamic"],
)
def test_both_refuse_what_would_undo_a_later_write(
    write, meanwhile, theirs, tables, icefold, spark, warehouse
):
    name = warehouse.fork(tables["v2"].name)
    icefold.sql(f"{staged(write)}; {meanwhile}".format(t=name))
    location = warehouse.metadata_location(name)
    assert "has changed since" in icefold.error(PUBLISH.format(t=name))
    assert theirs in spark.error(PUBLISH.format(t=name))
    assert warehouse.metadata_location(name) == location


def test_an_audit_branch_is_as_sparks(twins):
    writes = "; ".join(WRITES[write] for write in ("insert", "delete"))
    ours, theirs = twins.agree(
        f"SET spark.wap.branch = audit; {writes}; INSERT INTO {{t}} SELECT id + 1000, k, part, note"
        " FROM {t}; RESET spark.wap.branch; SELECT count(*) AS n FROM {t}",
        "SELECT * FROM {t} VERSION AS OF 'audit'",
    )
    assert ours.result == theirs.result == [{"n": 10}]
    ids = {*range(10), 100} - {2}
    assert {row["id"] for row in ours.seen[0]} == ids | {id + 1000 for id in ids}


def test_an_id_and_a_branch_exclude_each_other(tables, icefold, warehouse):
    name = warehouse.fork(tables["v2"].name)
    location = warehouse.metadata_location(name)
    script = f"SET spark.wap.branch = audit; {staged('insert').format(t=name)}"
    assert "both" in icefold.error(script)
    assert warehouse.metadata_location(name) == location


@pytest.mark.parametrize("is_good", [True, False])
def test_a_failed_audit_stops_the_script(is_good, tables, icefold, warehouse):
    name = warehouse.fork(tables["v2"].name)
    script = f"""
        SET spark.wap.branch = audit;
        INSERT INTO {name} VALUES (100, {1 if is_good else -1}, 'p0', 'new');
        SELECT assert_true(min(k) >= 0, 'a negative k') FROM {name};
        CALL system.fast_forward('{name}', 'main', 'audit')"""
    with icefold.start(script) as process:
        _, errors = process.communicate(timeout=180)
    assert process.returncode == (0 if is_good else 1), errors
    assert ("a negative k" in errors) != is_good
    assert len(warehouse.rows(name)) == (11 if is_good else 10)
    audited = warehouse.table(name).snapshot_by_name("audit").snapshot_id
    assert len(warehouse.rows(name, snapshot_id=audited)) == 11
