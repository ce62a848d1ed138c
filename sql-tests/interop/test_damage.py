"""Damage is found, and never written on as if it were data.

ICEFOLD_DAMAGE_CASES sets the number of seeds of the last test.
"""

import os
import random
import shutil
import zlib
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import Icefold, Warehouse, age, files_under, local
from parquet_bytes import ParquetBytes
from rows import assert_same_rows
from samples import every_type, points
from tampering import (
    DATA,
    POSITION_DELETES,
    attempt,
    attempt_write,
    commit_file,
    flip,
    held_rows,
    live,
    live_files,
    manifest_list,
    manifests,
    save_manifest,
    vector_place,
    write_file,
)

MERGE_ON_READ = {"write.delete.mode": "merge-on-read"}
POINTS = points(600)


def table_of(warehouse, parts, properties, **parquet):
    """Make a table of one file from pyarrow for each part, and return its name and the files."""
    name = warehouse.create(parts[0], files=0, properties=properties)
    paths = [write_file(warehouse, name, part, **parquet) for part in parts]
    for part, path in zip(parts, paths, strict=True):
        commit_file(warehouse, name, path, len(part))
    return name, paths


def flip_in_page(path, column, kind=None):
    """Flip a bit near the end of a column's last page, where the values are."""
    page = [page for page in ParquetBytes(path).pages(column) if kind in (None, page.kind)][-1]
    flip(path, page.body[-min(8, len(page.body))])


def assert_found(icefold, warehouse, name, path, *statements):
    for sql in statements:
        outcome = attempt_write(icefold, warehouse, name, sql)
        assert outcome.refused, f"{sql} did not notice"
        assert "checksum" in outcome.message.lower(), sql
        assert path.name in outcome.message, sql


def assert_pages_are_checked(path):
    file = ParquetBytes(path)
    assert file.pages()
    for page in file.pages():
        assert page.crc == zlib.crc32(file.body(page)), f"a {page.kind} page of {page.column}"
    verified = pq.ParquetFile(path, page_checksum_verification=True)
    assert len(verified.read()) == verified.metadata.num_rows


def live_paths(warehouse, name, content=DATA):
    files = live_files(warehouse, name)
    paths = [local(file["file_path"]) for file in files if file.get("content", DATA) == content]
    assert paths
    return paths


# Checksums that a file has are verified.


@pytest.mark.parametrize(
    ("kind", "parquet"),
    [
        ("v1", {"compression": "none", "use_dictionary": False}),
        ("v1", {"compression": "zstd"}),
        ("dictionary", {"compression": "none"}),
        ("v2", {"compression": "snappy", "use_dictionary": False, "data_page_version": "2.0"}),
    ],
    ids=["plain", "codes", "dictionary", "v2"],
)
def test_a_flipped_bit_in_a_page_is_refused(kind, parquet, icefold, warehouse):
    parts = [POINTS.slice(0, 300), POINTS.slice(300)]
    name, (_, path) = table_of(warehouse, parts, {}, write_page_checksum=True, **parquet)
    flip_in_page(path, "b", kind)
    assert_found(
        icefold,
        warehouse,
        name,
        path,
        f"SELECT sum(b) FROM {name}",
        f"SELECT b FROM {name} WHERE id = 599",
        f"SELECT sum(b) FROM read_parquet('{path}')",
        f"OPTIMIZE {name} OPTIONS ('min-input-files' = '2')",
        f"OPTIMIZE {name} FULL ZORDER BY a, b",
        f"OPTIMIZE {name} FULL SORT BY a",
        f"DELETE FROM {name} WHERE id = 400",
        f"INSERT INTO {name} SELECT * FROM {name}",
    )


def test_a_flipped_bit_in_a_nested_column_is_refused(icefold, warehouse):
    data = pa.table({"id": range(50), "tags": [[n, None, 7 * n] for n in range(50)]})
    plain = {"compression": "none", "use_dictionary": False}
    name, (path,) = table_of(warehouse, [data], {}, write_page_checksum=True, **plain)
    flip_in_page(path, "tags.list.element")
    statements = f"SELECT * FROM {name}", f"OPTIMIZE {name} FULL", f"DELETE FROM {name} WHERE id=1"
    assert_found(icefold, warehouse, name, path, *statements)


def test_a_delete_on_read_does_not_choose_rows_by_a_damaged_page(icefold, warehouse):
    plain = {"compression": "none", "use_dictionary": False}
    name, (path,) = table_of(warehouse, [POINTS], MERGE_ON_READ, write_page_checksum=True, **plain)
    flip_in_page(path, "id")
    assert_found(icefold, warehouse, name, path, f"DELETE FROM {name} WHERE id = 598")


@pytest.mark.parametrize("version", [2, 3])
def test_a_flipped_bit_in_our_deletes_is_refused(version, icefold, warehouse):
    # The default, gzip, has a checksum of its own.
    codec = {"write.parquet.compression-codec": "uncompressed"}
    name = warehouse.create(POINTS, properties=MERGE_ON_READ | codec)
    icefold.sql(
        f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = '{version}');"
        f"DELETE FROM {name} WHERE a < 30"
    )
    (file,) = (file for file in live_files(warehouse, name) if file["content"] == POSITION_DELETES)
    path = local(file["file_path"])
    if version == 2:
        flip_in_page(path, "pos")
    else:
        flip(path, vector_place(file)[-6])
    statements = f"SELECT * FROM {name}", f"OPTIMIZE {name} FULL", f"DELETE FROM {name} WHERE a<50"
    assert_found(icefold, warehouse, name, path, *statements)


def copyable(warehouse, **parquet):
    """Make a table of two files whose row groups are large enough for BINPACK to copy them."""
    generator, rows = random.Random(3), 1200
    blobs = [generator.randbytes(1000) for _ in range(2 * rows)]
    data = pa.table({"id": range(2 * rows), "blob": blobs})
    properties = {
        "write.parquet.row-group-size-bytes": 4 << 20,
        "write.parquet.compression-codec": "zstd",
    }
    parts = [data.slice(0, rows), data.slice(rows)]
    parquet |= {"compression": "zstd", "use_dictionary": ["id"], "write_page_index": True}
    name, paths = table_of(warehouse, parts, properties, max_rows_per_page=250, **parquet)
    return name, paths, data.to_pylist()


def bodies(*paths):
    files = map(ParquetBytes, paths)
    return sorted(zlib.crc32(file.body(page)) for file in files for page in file.pages())


def test_copied_pages_keep_their_checksums(icefold, warehouse):
    name, inputs, rows = copyable(warehouse, write_page_checksum=True)
    icefold.optimize(name, options={"min-input-files": 2})
    (output,) = live_paths(warehouse, name)
    assert bodies(output) == bodies(*inputs), "the row groups were not copied"
    assert_pages_are_checked(output)
    assert_same_rows(warehouse.rows(name), rows)


@pytest.mark.parametrize(("column", "kind"), [("blob", "v1"), ("id", "dictionary")])
def test_a_flipped_bit_is_not_copied(column, kind, icefold, warehouse):
    name, (_, path), _ = copyable(warehouse, write_page_checksum=True)
    flip_in_page(path, column, kind)
    assert_found(icefold, warehouse, name, path, f"OPTIMIZE {name} OPTIONS ('min-input-files'='2')")


# What we write has checksums.


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_copied_pages_gain_checksums(page_version, icefold, spark, warehouse):
    name, inputs, rows = copyable(warehouse, data_page_version=page_version)
    assert {page.crc for page in ParquetBytes(inputs[0]).pages()} == {None}
    icefold.optimize(name, options={"min-input-files": 2})
    (output,) = live_paths(warehouse, name)
    assert_pages_are_checked(output)
    assert_same_rows(warehouse.rows(name), rows)
    # Longer headers move the pages, and these two readers find them by the offset index.
    condition, sought = "id IN (700, 2399)", [rows[700], rows[2399]]
    assert_same_rows(icefold.select(f"SELECT * FROM {name} WHERE {condition}"), sought)
    found = spark.session.read.parquet(str(output)).where(condition)
    assert_same_rows(found.toArrow().to_pylist(), sought, "Spark")


@pytest.fixture(scope="module")
def all_types(warehouse):
    return warehouse.create(every_type(), files=2)


@pytest.mark.parametrize(
    ("codec", "page_version"),
    [
        *((codec, "v1") for codec in ("zstd", "gzip", "snappy", "lz4", "brotli", "uncompressed")),
        ("zstd", "v2"),
        ("uncompressed", "v2"),
    ],
)
def test_every_page_that_we_write_has_a_crc(codec, page_version, all_types, icefold, warehouse):
    name = warehouse.fork(all_types)
    properties = MERGE_ON_READ | {
        "write.parquet.compression-codec": codec,
        "write.parquet.page-version": page_version,
        "write.parquet.page-row-limit": "100",
    }
    warehouse.table(name).transaction().set_properties(properties).commit_transaction()
    icefold.sql(
        f"OPTIMIZE {name} FULL ZORDER BY id, c_int;"
        f"INSERT INTO {name} SELECT * FROM {name} WHERE id < 20;"
        f"DELETE FROM {name} WHERE id % 7 = 0"
    )
    data, deletes = live_paths(warehouse, name), live_paths(warehouse, name, POSITION_DELETES)
    kinds = {page.kind for path in data for page in ParquetBytes(path).pages()}
    assert kinds == {"dictionary", page_version}
    for path in data + deletes:
        assert_pages_are_checked(path)


@pytest.mark.parametrize(
    ("content", "sql"),
    [
        (DATA, "OPTIMIZE {0} FULL BINPACK"),
        (DATA, "OPTIMIZE {0} FULL SORT BY b"),
        (DATA, "DELETE FROM {0} WHERE a < 50"),
        (
            POSITION_DELETES,
            "ALTER TABLE {0} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read');"
            "DELETE FROM {0} WHERE a < 10; DELETE FROM {0} WHERE a > 90;"
            "CALL system.rewrite_position_delete_files('{0}', map('rewrite-all', 'true'))",
        ),
    ],
    ids=["packed", "sorted", "copy-on-write", "packed deletes"],
)
def test_every_way_of_writing_gives_crcs_that_java_accepts(content, sql, icefold, spark, warehouse):
    name = warehouse.create(POINTS, files=2)
    icefold.sql(sql.format(name))
    for path in live_paths(warehouse, name, content):
        assert_pages_are_checked(path)
        verifying = spark.session.read.option("parquet.page.verify-checksum.enabled", "true")
        assert len(verifying.parquet(str(path)).collect()) == pq.read_metadata(path).num_rows


def has_checked_frames(file):
    """Avro's snappy always ends in a CRC, and a zstd frame has a flag for its checksum."""
    if file.codec == "deflate":
        sums = [zlib.adler32(zlib.decompress(each.frame, wbits=-15)) for each in file.blocks]
        return sums == [int.from_bytes(each.frame[-4:], "big") for each in file.blocks]
    if file.codec == "zstandard":
        return all(block.frame[4] & 0b100 for block in file.blocks)
    return file.codec == "snappy"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_our_manifests_have_checksums_and_others_read_them(version, icefold, spark, warehouse):
    name = warehouse.new_name()
    mode = "copy-on-write" if version == 1 else "merge-on-read"
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ('format-version' = '{version}',"
        f" 'write.delete.mode' = '{mode}') AS SELECT value AS id FROM range(10);"
        f"INSERT INTO {name} SELECT value FROM range(10, 20);"
        f"CALL system.rewrite_manifests('{name}');"
        f"DELETE FROM {name} WHERE id = 3"
    )
    for file in [manifest_list(warehouse, name), *manifests(warehouse, name)]:
        assert file.blocks
        assert has_checked_frames(file), f"{file.path.name} is {file.codec} without a checksum"
    rows = [{"id": id} for id in range(20) if id != 3]
    assert_same_rows(warehouse.rows(name), rows, "PyIceberg")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")


# One random piece of damage, and then every kind of statement.

CASES = int(os.environ.get("ICEFOLD_DAMAGE_CASES", "60"))
ROWS = [
    {"id": id, "part": id // 40 % 2, "n": None if id % 5 == 0 else id * 37 % 101, "s": f"s{id**3}"}
    for id in range(240)
]
TAGGED = ROWS[:80]
LIVE = [row for row in ROWS if row["id"] % 7 != 3]
CONDITIONS = {
    "id % 9 = 0": lambda row: row["id"] % 9 == 0,
    "id >= 100": lambda row: row["id"] >= 100,
    "id < 60": lambda row: row["id"] < 60,
    "id % 40 < 25": lambda row: row["id"] % 40 < 25,
    "part = 1": lambda row: row["part"] == 1,
    "n IS NULL": lambda row: row["n"] is None,
    "n IS NOT NULL": lambda row: row["n"] is not None,
    "n <= 50": lambda row: row["n"] is not None and row["n"] <= 50,
}
REWRITES = [
    "FULL",
    "FULL WHERE part = 0",
    "FULL WHERE id >= 160",
    "ZORDER BY id, n",
    "OPTIONS ('min-input-files' = '2', 'remove-dangling-deletes' = 'true')",
]


class Victim:
    """A warehouse with the tables db.v2 and db.v3, which can be put back as it was."""

    def __init__(self, folder):
        self.warehouse = Warehouse(folder / "warehouse")
        self.icefold = Icefold(self.warehouse.path)
        self._copy = folder / "copy"
        source = folder / "rows.parquet"
        pq.write_table(pa.Table.from_pylist(ROWS), source)
        for version in (2, 3):
            name = f"db.v{version}"
            insert = f"INSERT INTO {name} SELECT * FROM read_parquet('{source}') WHERE"
            self.icefold.sql(
                f"CREATE TABLE {name} (id BIGINT NOT NULL, part BIGINT, n BIGINT, s STRING)"
                f" PARTITIONED BY (part) TBLPROPERTIES ('format-version' = '{version}',"
                " 'write.delete.mode' = 'merge-on-read');"
                f"{insert} id < 80; ALTER TABLE {name} CREATE TAG early;"
                f"{insert} id >= 80 AND id < 160; CALL system.rewrite_manifests('{name}');"
                f"{insert} id >= 160; DELETE FROM {name} WHERE id % 7 = 3"
            )
        shutil.copytree(self.warehouse.path, self._copy)

    def restore(self):
        shutil.rmtree(self.warehouse.path)
        shutil.copytree(self._copy, self.warehouse.path)

    def write(self, name, generator):
        """Run DELETE, OPTIMIZE and VACUUM in some order, and return the rows that must be left."""
        # Old files are within the reach of orphan removal.
        age(*self.warehouse.stored(name))
        condition = generator.choice(list(CONDITIONS))
        if generator.random() < 0.5:
            self.icefold.sql(f"ALTER TABLE {name} UNSET TBLPROPERTIES ('write.delete.mode')")
        delete = f"DELETE FROM {name} WHERE {condition}"
        optimize = f"OPTIMIZE {name} {generator.choice(REWRITES)}"
        vacuum = f"VACUUM {name} RETAIN 0 MINUTES"
        rows = LIVE
        for sql in generator.sample([delete, optimize, vacuum], 3):
            # Expiry commits before it deletes, so a VACUUM that fails may have committed.
            if sql == vacuum:
                outcome = attempt(self.icefold, sql)
            else:
                outcome = attempt_write(self.icefold, self.warehouse, name, sql)
            print(sql, "->", outcome.results, outcome.message)
            if sql == delete and not outcome.refused:
                rows = [row for row in rows if not CONDITIONS[condition](row)]
        return rows


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    return Victim(tmp_path_factory.mktemp("victim"))


def in_order(files):
    """Sort files by something that, unlike their names, is the same on every run."""
    return sorted(files, key=lambda file: (file["partition"]["part"], file["record_count"]))


def pick_file(warehouse, name, content, generator):
    files = [file for file in live_files(warehouse, name) if file["content"] == content]
    return generator.choice(in_order(files))


def pick_bytes(target, warehouse, name, generator):
    """Return a file, and where one of its pages or blocks lies."""
    if target == "manifest list":
        listing = manifest_list(warehouse, name)
        return listing.path, generator.choice(listing.blocks).place
    if target == "manifest":
        manifest = generator.choice(manifests(warehouse, name))
        return manifest.path, generator.choice(manifest.blocks).place
    content = DATA if target == "data file" else POSITION_DELETES
    file = pick_file(warehouse, name, content, generator)
    path = local(file["file_path"])
    if target == "deletion vector":
        return path, vector_place(file)
    return path, generator.choice(ParquetBytes(path).pages()).body


def other_number(true, generator, *likely):
    if true and generator.random() < 0.4:
        return 0
    numbers = {0, 1, -1, true - 1, true + 1, true // 2, true * 2, true + 10**6, *likely}
    return generator.choice(sorted(numbers - {true}))


def other_bound(true, generator):
    if len(true) == 8:
        numbers = {-1000, 0, 1, 50, 100, 1000} - {int.from_bytes(true, "little", signed=True)}
        return generator.choice(sorted(numbers)).to_bytes(8, "little", signed=True)
    return generator.choice([b"", b"a", b"zzz", true[:-1] + bytes([true[-1] ^ 1])])


ENDS = ("lower_bound", "upper_bound")


def falsify(target, warehouse, name, generator):
    """Change one field of one record, and say which."""
    if target.startswith("listed"):
        file = manifest_list(warehouse, name)
        record = generator.choice(file.records)
    else:
        file = generator.choice([each for each in manifests(warehouse, name) if live(each)])
        record = generator.choice(in_order(live(file)))

    def entries(*maps):
        return [(map, record[map], id) for map in maps for id in sorted(record[map] or ())]

    def fields(*endings):
        keys = (key for key in record if key.endswith(endings) and record[key] is not None)
        return [(key, record, key) for key in keys]

    if target == "listed bound":
        places = [("partitions", record["partitions"][0], end) for end in ENDS]
    elif target == "listed files":
        places = [place for place in fields("_files_count") if record[place[2]]]
    elif target == "listed count":
        places = fields("_files_count", "_rows_count", "manifest_length")
    elif target == "bound":
        places = entries("lower_bounds", "upper_bounds")
    elif target == "column count":
        places = entries("value_counts", "null_value_counts", "column_sizes")
    else:
        places = fields("size_in_bytes") if target == "size" else []
    # A deletion vector has no statistics of columns.
    what, holder, key = generator.choice(places or fields("record_count"))
    true = holder[key]
    if isinstance(true, bytes):
        holder[key] = other_bound(true, generator)
    else:
        # A data file has 40 rows, of which 5 or 6 are deleted.
        holder[key] = other_number(true, generator, 5, 6, 40)

    if target.startswith("listed"):
        file.save()
    else:
        save_manifest(warehouse, name, file)
    path = record.get("file_path") or record["manifest_path"]
    return f"{what}, at {key}, of {path} was {true!r}, and is {holder[key]!r}"


FLIPPED = ["data file", "position delete file", "deletion vector", "manifest", "manifest list"]
#: Those that are "listed" are in the manifest list, and the others in a manifest.
FALSIFIED = ["row count", "column count", "size", "bound"]
FALSIFIED += ["listed files", "listed count", "listed bound"]


def seeds(targets):
    return [(targets[seed % len(targets)], seed) for seed in range(CASES // 2)]


def pick_table(target, generator):
    either = generator.choice(["db.v2", "db.v3"])
    return {"position delete file": "db.v2", "deletion vector": "db.v3"}.get(target, either)


@pytest.mark.parametrize("name", ["db.v2", "db.v3"])
def test_without_damage_the_statements_do_their_work(name, victim):
    victim.restore()
    icefold, warehouse = victim.icefold, victim.warehouse
    assert_same_rows(held_rows(warehouse, name), LIVE)
    rows = victim.write(name, random.Random(0))
    assert len(rows) < len(LIVE)
    icefold.optimize(name, "FULL")
    before = files_under(warehouse.location(name) / "data")
    icefold.sql(f"VACUUM {name} RETAIN 0 MINUTES")
    assert files_under(warehouse.location(name) / "data") < before
    assert_same_rows(held_rows(warehouse, name), rows)
    assert_same_rows(held_rows(warehouse, name, "early"), TAGGED)


@pytest.mark.parametrize(("target", "seed"), seeds(FLIPPED))
def test_a_flipped_bit_gives_the_true_rows_or_a_refusal(target, seed, victim):
    victim.restore()
    generator, icefold, warehouse = random.Random(seed), victim.icefold, victim.warehouse
    name = pick_table(target, generator)
    path, place = pick_bytes(target, warehouse, name, generator)
    healthy = path.read_bytes()
    byte, bit = generator.choice(place), generator.randrange(8)
    flip(path, byte, bit)
    print(f"flipped bit {bit} of byte {byte}, in {place} of {path}")

    read = attempt(icefold, f"SELECT * FROM {name}")
    if not read.refused:
        assert_same_rows(read.results[0], LIVE, "SELECT")
    rows = victim.write(name, generator)

    if path.exists():
        path.write_bytes(healthy)
    assert_same_rows(held_rows(warehouse, name), rows, "the table")
    assert_same_rows(held_rows(warehouse, name, "early"), TAGGED, "the tag")


@pytest.mark.parametrize(("target", "seed"), seeds(FALSIFIED))
def test_a_falsified_field_loses_no_row(target, seed, victim):
    victim.restore()
    generator, icefold, warehouse = random.Random(seed), victim.icefold, victim.warehouse
    name = pick_table(target, generator)
    print(falsify(target, warehouse, name, generator))

    # A false bound that looks sound may hide rows from a query or a DELETE, and may hide a delete
    # from its rows. It may not make up a row, repeat one, or remove one.
    def counted(rows):
        return Counter(tuple(row.values()) for row in rows)

    read = attempt(icefold, f"SELECT * FROM {name}")
    if not read.refused:
        assert not counted(read.results[0]) - counted(ROWS), "SELECT made up rows"
    rows = victim.write(name, generator)

    held = counted(held_rows(warehouse, name))
    assert not counted(rows) - held, "rows were lost"
    assert not held - counted(ROWS), "rows were made up"
    assert_same_rows(held_rows(warehouse, name, "early"), TAGGED, "the tag")
