"""The local cache of object-store reads. Every run here is a new process."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from harness import files_under
from remote import faults
from samples import points

DATA = points(5_000)
QUERY = "SELECT sum(b) b, max(text) text FROM {}"
ANSWER = [{"b": pc.sum(DATA["b"]).as_py(), "text": pc.max(DATA["text"]).as_py()}]
MB = 1 << 20


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def icefold(connect, proxied, cache):
    return connect(proxied, "--cache-dir", cache, "--cache-size", "64M")


@pytest.fixture(scope="module")
def query(rest):
    return QUERY.format(rest.create(DATA, files=3))


def blobs(rest, megabytes):
    generator, rows = random.Random(5), megabytes * 100
    data = pa.table({"id": range(rows), "blob": [generator.randbytes(10_000) for _ in range(rows)]})
    return rest.create(
        data, files=4, properties={"write.parquet.compression-codec": "uncompressed"}
    )


def counters(icefold, query):
    """Say which of the cache's counters are above zero."""
    plan = icefold.sql(f"EXPLAIN ANALYZE {query}")[0]["plan"]
    found = re.findall(r"(cache_hits|cache_misses|bytes_from_cache|bytes_fetched)=([\d.]+)", plan)
    assert len(found) == 4, plan
    return {name for name, value in found if float(value) > 0}


def test_a_repeated_query_fetches_nothing(icefold, query, store):
    assert {"cache_misses", "bytes_fetched"} <= counters(icefold, query)
    assert store.requests(faults.read_data)
    store.log.clear()

    assert counters(icefold, query) == {"cache_hits", "bytes_from_cache"}
    assert icefold.sql(query) == ANSWER
    assert store.log == []


def test_other_users_cannot_read_it(icefold, query, cache):
    icefold.sql(query)
    assert [folder.stat().st_mode & 0o777 for folder in cache.iterdir()] == [0o700]


def test_new_commits_are_seen(sql, sql_conf, minio, store, cache, connect):
    icefold = connect(sql_conf | minio.properties(store.url), "--cache-dir", cache)
    name = sql.create(DATA.slice(0, 100))
    (old,) = sql.data_files(name)
    assert icefold.sql(QUERY.format(name)) != ANSWER
    sql.append(name, DATA.slice(100))
    store.log.clear()

    assert icefold.sql(QUERY.format(name)) == ANSWER
    assert not any(old.file_path.endswith(request.path) for request in store.log)


def test_a_rewrite_neither_fills_nor_flushes_it(rest, query, store, proxied, cache, connect):
    icefold = connect(proxied, "--cache-dir", cache, "--cache-size", "32M")
    large = blobs(rest, 40)
    before = rest.head(large)
    icefold.sql(query)

    icefold.optimize(large, "SORT BY id")
    store.log.clear()

    assert icefold.sql(query) == ANSWER
    assert store.log == []
    icefold.sql(f"SELECT sum(id) FROM {large} VERSION AS OF {before}")
    assert len({request.path for request in store.requests(faults.read_data)}) == 4


def test_it_keeps_to_its_size(rest, proxied, cache, connect):
    icefold = connect(proxied, "--cache-dir", cache, "--cache-size", "32M")
    query = f"SELECT count(DISTINCT blob) n FROM {blobs(rest, 60)}"

    for _ in range(2):
        assert icefold.sql(query) == [{"n": 6_000}]
        assert MB < sum(file.stat().st_blocks * 512 for file in files_under(cache)) <= 33 * MB


def flip_bits(content):
    damaged = bytearray(content)
    # Past the start, so that an entry's header survives and its checksum has to tell.
    for position in range(3_000, len(content.rstrip(b"\0")), 5_003):
        damaged[position] ^= 0x10
    return bytes(damaged)


@pytest.mark.parametrize(
    "damage",
    [flip_bits, lambda content: content[:9_000], lambda content: b"\xa5" * len(content)],
    ids=["flipped", "truncated", "overwritten"],
)
def test_damage_gives_right_answers(damage, icefold, query, store, cache):
    icefold.sql(query)
    for file in files_under(cache):
        file.write_bytes(damage(file.read_bytes()))
    store.log.clear()

    assert icefold.sql(query) == ANSWER
    assert store.requests(faults.read_data)


def test_processes_can_share_it(icefold, query):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(icefold.sql, [query] * 6)) == [ANSWER] * 6


def test_two_stores_with_one_key_are_kept_apart(query, minio, proxy, rest_conf, cache, connect):
    first, second = proxy(minio.port), proxy(minio.port)
    for store in (first, second):
        icefold = connect(rest_conf | minio.address(store.url), "--cache-dir", cache)
        assert icefold.sql(query) == ANSWER
        assert store.requests(faults.read_data)
