"""CLUSTER BY AUTO, and row groups that are boxes, as other engines see them."""

import re
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from file_checks import assert_entries_describe_files, footers
from rows import assert_same_rows
from samples import PRIMITIVES, every_type, points
from workloads import FILTERS, learn, share_planned

DATA = points(30_000)
SMALL_FILES = {"write.target-file-size-bytes": 24_000}


@pytest.fixture(scope="module")
def scattered(warehouse):
    return warehouse.create(DATA, files=4, properties=SMALL_FILES)


def test_it_beats_a_z_order_as_the_dry_run_says(scattered, icefold, warehouse):
    measured = {}
    for how in ("", "ZORDER BY a, b, id"):
        name = warehouse.fork(scattered)
        learn(icefold, name, FILTERS)
        before = share_planned(warehouse.table(name), FILTERS)
        note = icefold.optimize(name, how, {"dry-run": "true"})["note"]
        said = re.search(r"by the workload: ([\d.]+)% -> ([\d.]+)% by files", note).groups()
        icefold.optimize(name, how)
        measured[how] = share_planned(warehouse.table(name), FILTERS)
        assert [float(own) / 100 for own in said] == pytest.approx([before, measured[how]], rel=0.2)
        assert_same_rows(warehouse.rows(name), DATA.to_pylist())
    assert measured[""] < 0.08
    assert measured[""] < 0.4 * measured["ZORDER BY a, b, id"]


def test_it_is_incremental_and_comes_to_rest(scattered, icefold, warehouse):
    name = warehouse.fork(scattered)
    learn(icefold, name, FILTERS)
    icefold.optimize(name)
    clustered = len(warehouse.data_files(name))
    warehouse.append(name, DATA.slice(0, 1000), files=2)
    appended = len(warehouse.data_files(name)) - clustered
    assert icefold.optimize(name)["rewritten_data_files_count"] == appended
    assert icefold.optimize(name)["snapshot_id"] is None
    # As much again is worth merging with.
    warehouse.append(name, DATA)
    icefold.optimize(name)
    assert len({file.file_path.split("-")[-3] for file in warehouse.data_files(name)}) == 1
    assert share_planned(warehouse.table(name), FILTERS) < 0.07
    assert icefold.optimize(name)["snapshot_id"] is None


def test_only_the_partitions_that_gain_are_cut_again(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) "
        "TBLPROPERTIES ('write.target-file-size-bytes' = '8000') AS SELECT value % 12 AS part, "
        "value * 7919 % 1009 AS a, value * 104729 % 997 AS b, md5(CAST(value AS STRING)) AS text "
        "FROM range(36000)"
    )
    learn(icefold, name, ["a < 100"])
    icefold.optimize(name)
    before = {file.file_path for file in warehouse.data_files(name)}

    wanted = ["part >= 10 AND b < 100", "part = 0 AND b < 100"]
    learn(icefold, name, wanted, replace=True)
    icefold.optimize(name)
    new = [file for file in warehouse.data_files(name) if file.file_path not in before]
    assert {file.partition[0] for file in new} == {0, 10, 11}
    assert share_planned(warehouse.table(name), wanted) < 0.03
    assert icefold.optimize(name)["snapshot_id"] is None


@pytest.mark.parametrize("keys", ["AUTO", "(id, a, b)"])
def test_runs_with_a_budget_come_to_rest(keys, scattered, icefold, warehouse):
    name = warehouse.fork(scattered)
    learn(icefold, name, [*FILTERS, "b = ?"])
    icefold.sql(f"ALTER TABLE {name} CLUSTER BY {keys}")
    budget = {"max-bytes-to-rewrite": 250_000}
    assert any(icefold.optimize(name, "", budget)["snapshot_id"] is None for _ in range(25))
    assert all("icefold-" in file.file_path for file in warehouse.data_files(name))


def test_bounds_that_the_table_withholds_promise_no_gain(icefold, warehouse):
    urls = pa.array(f"https://example.com/{text}" for text in DATA["text"].to_pylist())
    properties = SMALL_FILES | {"write.metadata.metrics.default": "truncate(16)"}
    name = warehouse.create(DATA.append_column("url", urls), properties=properties)
    learn(icefold, name, ["url = ?", "a < 10"])
    assert "cuts the bounds of url" in icefold.optimize(name)["note"]
    learn(icefold, name, ["url = 'x'"])
    assert icefold.optimize(name)["snapshot_id"] is None


def test_filters_on_partitions_alone_rewrite_nothing(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (p) AS SELECT value % 2 AS p, value FROM range(99)"
    )
    learn(icefold, name, ["p = 1"])
    result = icefold.optimize(name)
    assert result["snapshot_id"] is None
    assert "more than partitions" in result["note"]


def test_the_dry_run_knows_that_a_lookup_reads_one_bucket(icefold, warehouse):
    name, wanted = warehouse.new_name(), ["id = 20005", "id = 37777", "id = 59999", "a < 100"]
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (bucket(16, id)) "
        "TBLPROPERTIES ('write.target-file-size-bytes' = '12000') AS SELECT value AS id, "
        "value * 7919 % 1009 AS a, md5(CAST(value AS STRING)) AS text FROM range(80000)"
    )
    learn(icefold, name, wanted)
    for how in ("", "SORT BY a"):
        before = share_planned(warehouse.table(name), wanted)
        note = icefold.optimize(name, how, {"dry-run": "true"})["note"]
        said = re.search(r"by the workload: ([\d.]+)% -> ([\d.]+)% by files", note).groups()
        icefold.optimize(name, how)
        after = share_planned(warehouse.table(name), wanted)
        assert [float(own) / 100 for own in said] == pytest.approx([before, after], rel=0.2)
        assert after < 0.1
        assert "filters use them" not in note


def test_applying_deletes_leaves_clustered_files_apart(icefold, warehouse):
    name = warehouse.create(DATA, properties={"write.delete.mode": "merge-on-read"})
    made = icefold.optimize(name, "ZORDER BY a, b", {"target-file-size": 64_000})
    icefold.sql(f"DELETE FROM {name} WHERE id % 2 = 0")
    assert icefold.optimize(name)["added_data_files_count"] == made["added_data_files_count"]
    assert icefold.optimize(name)["snapshot_id"] is None
    assert_same_rows(warehouse.rows(name), DATA.to_pylist()[1::2])


def test_every_type_can_be_cut_by(icefold, warehouse):
    data = every_type(2400)
    name, small = warehouse.create(data, files=3), {"target-file-size": 16_000}
    columns = [*PRIMITIVES, "c_struct.x", "c_struct.inner.label"]
    constants = [
        "c_boolean AND c_int > 1e30 AND c_long <= -9223372036854775808",
        "c_float < 0.1 AND c_double = 0 OR c_decimal9 > 0.005 OR c_decimal38 < -1",
        "c_date < '1970-01-01' AND c_time = TIME '12:00:00' AND year(c_timestamptz) = 2024",
        "c_string LIKE 'é%' OR c_binary = X'7f' OR c_fixed > X'800000' OR c_struct.x > 1",
        "c_uuid = '00000000-0000-0000-0000-000000000001' AND c_timestamp < now()",
    ]
    learn(icefold, name, [*constants, *(f"{own} = ? OR {own} IS NULL" for own in columns)])
    assert "by the workload" in icefold.optimize(name, "", small | {"dry-run": "true"})["note"]
    assert icefold.optimize(name, "", small)["added_data_files_count"] > 2
    assert_same_rows(warehouse.rows(name), data.to_pylist())
    assert_entries_describe_files(warehouse, name)


def test_a_value_that_most_rows_have_is_set_apart(icefold, warehouse):
    skewed = pc.if_else(pc.less(DATA["a"], 80), pa.scalar(0, pa.int32()), DATA["a"])
    name = warehouse.create(DATA.set_column(1, "a", skewed), properties=SMALL_FILES)
    wanted = [f"a = {value}" for value in range(80, 100)] + ["a = 0 AND id < 1000"]
    learn(icefold, name, wanted)
    icefold.optimize(name)
    assert share_planned(warehouse.table(name), wanted) < 0.05
    assert all(16_000 < file.file_size_in_bytes < 36_000 for file in warehouse.data_files(name))


def test_under_a_memory_limit(icefold, warehouse):
    name, wanted = warehouse.new_name(), ["a < 10 AND b >= 50", "b < 10"]
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('write.target-file-size-bytes' = '64000') AS SELECT "
        "value * 7919 % 100 AS a, value * 104729 % 97 AS b, "
        "repeat(md5(CAST(value AS STRING)), 60) AS text FROM range(40000)"
    )
    check = f"SELECT count(*), sum(a * b), count(DISTINCT substr(text, 1, 32)) FROM {name}"
    before = icefold.sql(check)
    learn(icefold, name, wanted)
    limited = type(icefold)(warehouse.path)
    limited.command += ["--memory-limit", "64M"]
    plan = str(limited.sql(f"EXPLAIN ANALYZE OPTIMIZE {name}"))
    assert re.search(r"bytes_spilled=[1-9]", plan), plan
    assert icefold.sql(check) == before
    assert share_planned(warehouse.table(name), wanted) < 0.15


def test_suggested_keys_are_the_workloads(scattered, icefold, warehouse):
    name = warehouse.fork(scattered)
    # One corner alone reads four files or six, as the cuts happen to fall.
    wanted = [f"a < {a} AND b >= {b * 10**11}" for a in (10, 20, 30, 40) for b in (6, 7, 8, 9)]
    learn(icefold, name, wanted)
    (row,) = icefold.sql(f"SELECT * FROM suggest_cluster_keys('{name}')")
    assert sorted(row["keys"].split(", ")) == ["a", "b"]
    icefold.sql(f"{row['statement']}; OPTIMIZE {name}")
    measured = share_planned(warehouse.table(name), wanted)
    assert row["predicted_rows_read_share"] == pytest.approx(measured, rel=0.2)


def boxes(warehouse, name, keys):
    """For each row group, its rows and its bounds on each of `keys`."""
    found = []
    for footer in footers(warehouse, name):
        for group in map(footer.row_group, range(footer.num_row_groups)):
            known = [group.column(footer.schema.names.index(key)).statistics for key in keys]
            found.append((group.num_rows, [(own.min, own.max) for own in known]))
    return found


def assert_tiles(found, rows):
    """Lookups of `rows` read one box, and on one key as few as a square grid would."""

    def hits(row, keys):
        return sum(all(b[k][0] <= row[k] <= b[k][1] for k in keys) for _, b in found)

    assert fmean(hits(row, (0, 1)) for row in rows) <= 1.1
    assert fmean(hits(row, (key,)) for row in rows for key in (0, 1)) <= 1.1 * len(found) ** 0.5


def test_row_groups_are_boxes_within_the_tables_limit(icefold, warehouse):
    name = warehouse.create(DATA, properties={"write.parquet.row-group-limit": 2100})
    assert icefold.optimize(name, "ZORDER BY id, b")["added_data_files_count"] == 1
    found = boxes(warehouse, name, ["id", "b"])
    assert 15 <= len(found) <= 17
    assert all(rows <= 2100 for rows, _ in found)
    assert_tiles(found, [(row["id"], row["b"]) for row in DATA.to_pylist()[::97]])
    assert_same_rows(warehouse.rows(name), DATA.to_pylist())


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_deleting_keeps_the_boxes_of_a_table_without_keys(mode, icefold, warehouse):
    properties = {"write.parquet.row-group-limit": 2100, "write.delete.mode": mode}
    name = warehouse.create(DATA, properties=properties)
    files = icefold.optimize(name, "ZORDER BY id, b", {"target-file-size": 250_000})
    before = boxes(warehouse, name, ["id", "b"])
    assert len(before) > files["added_data_files_count"] > 1
    icefold.sql(f"DELETE FROM {name} WHERE id % 2 = 0; OPTIMIZE {name}")

    left, found = DATA.to_pylist()[1::2], boxes(warehouse, name, ["id", "b"])
    assert (len(found), len(warehouse.data_files(name))) == (
        len(before),
        files["added_data_files_count"],
    )
    for _, sides in found:
        assert any(
            all(old[0] <= new[0] and new[1] <= old[1] for old, new in zip(was, sides, strict=True))
            for _, was in before
        )
    assert_same_rows(warehouse.rows(name), left)
    assert_entries_describe_files(warehouse, name)


@pytest.mark.parametrize(("words", "wanted"), [(10, range(5, 8)), (60_000, range(1, 3))])
def test_row_groups_are_as_small_as_dictionaries_allow(words, wanted, icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} AS SELECT value * value % 1000003 AS a, value * 7919 % 999983 AS b,"
        f"random() AS x, substr(md5(CAST(value * 31 % {words} AS STRING)), 1, 24) AS word "
        "FROM range(800000)"
    )
    result = icefold.optimize(name, "ZORDER BY a, b")
    found = boxes(warehouse, name, "ab")
    assert len(found) in wanted
    assert result["added_bytes_count"] < 1.05 * result["rewritten_bytes_count"]
    if len(found) > 2:
        assert_tiles(found, [(n * n % 1000003, n * 7919 % 999983) for n in range(0, 800000, 1999)])
        # Such a file is as little to be packed as several that were cut apart.
        icefold.sql(f"INSERT INTO {name} VALUES (1, 1, 1, '');" * 5)
        assert icefold.optimize(name)["rewritten_data_files_count"] == 5
