"""How Icefold finds its way into S3, and the requests that it makes there."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from remote import faults
from remote.faults import Fault, answer, s3_error
from remote.minio import ACCESS_KEY, BUCKET, REGION, SECRET_KEY
from samples import points

DATA = points(1_000)
SUM = [{"n": sum(range(len(DATA)))}]


@pytest.fixture(scope="module")
def query(rest):
    return f"SELECT sum(id) n FROM {rest.create(DATA)}"


@pytest.fixture(scope="module")
def large_rows():
    """40 MB that do not compress, which is several parts of an upload."""
    generator = random.Random(4)
    return pa.table(
        {"id": range(4_000), "blob": [generator.randbytes(10_000) for _ in range(4_000)]}
    )


@pytest.fixture
def large(rest, large_rows):
    properties = {"write.parquet.compression-codec": "uncompressed"}
    return rest.create(large_rows, files=2, properties=properties)


@pytest.mark.parametrize("temp_limit", ["1G", "1K"])
def test_row_groups_that_are_large_for_the_memory(
    temp_limit, large, large_rows, rest, rest_conf, connect
):
    connect(rest_conf, "-m", "64M", "--temp-limit", temp_limit).optimize(large, "SORT BY id")
    rest.assert_rewritten(large, large_rows)


@pytest.mark.parametrize("scheme", ["s3a", "s3n"])
def test_hadoops_schemes(scheme, sql, sql_conf, connect):
    name = sql.new_name()
    location = f"{scheme}://{BUCKET}/{scheme}/t"
    sql.catalog.create_table(name, DATA.schema, location=location)
    sql.append(name, DATA, files=2)

    connect(sql_conf).optimize(name, "SORT BY b")

    sql.assert_rewritten(name, DATA)
    assert sql.data_files(name)[0].file_path.startswith(location)


def test_client_properties(query, rest_conf, minio, connect):
    conf = {"uri": rest_conf["uri"], "s3.endpoint": minio.url, "client.region": REGION}
    conf |= {"client.access-key-id": ACCESS_KEY, "client.secret-access-key": SECRET_KEY}
    icefold = connect(conf)
    icefold.environment |= {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}
    assert icefold.sql(query) == SUM


def test_aws_variables(query, rest_conf, minio, connect):
    keys = minio.temporary_keys(f"s3://{BUCKET}/rest")
    icefold = connect({"uri": rest_conf["uri"]})
    icefold.environment |= {
        "AWS_ENDPOINT_URL": minio.url,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": keys["s3.access-key-id"],
        "AWS_SECRET_ACCESS_KEY": keys["s3.secret-access-key"],
        "AWS_SESSION_TOKEN": keys["s3.session-token"],
    }
    assert icefold.sql(query) == SUM


@pytest.mark.parametrize("profile", ["default", "lake"])
def test_aws_profiles(profile, query, rest_conf, minio, connect):
    icefold = connect({"uri": rest_conf["uri"], **minio.address()})
    (icefold.home / ".aws").mkdir()
    (icefold.home / ".aws" / "credentials").write_text(
        "".join(
            f"[{name}]\naws_access_key_id = {ACCESS_KEY}\n"
            f"aws_secret_access_key = {SECRET_KEY if name == profile else 'wrong'}\n"
            for name in ("default", "lake")
        )
    )
    if profile != "default":
        icefold.environment["AWS_PROFILE"] = profile
    assert icefold.sql(query) == SUM


def test_https(query, rest_conf, minio, certificates, proxy, connect):
    store = proxy(minio.port, certificates.context())
    icefold = connect(rest_conf | minio.address(store.url))
    icefold.environment["SSL_CERT_FILE"] = str(certificates.authority)
    assert icefold.sql(query) == SUM


def test_a_large_file_goes_up_in_parts(large, large_rows, rest, minio, store, proxied, connect):
    store.layers.append(Fault(faults.upload_part, faults.reset, times=1, each=True))

    connect(proxied).optimize(large, "SORT BY id")

    rest.assert_rewritten(large, large_rows)
    assert len(store.statuses(faults.upload_part)) > 1
    assert minio.unfinished_uploads() == set()


@pytest.mark.parametrize("step", ["upload_part", "finish_upload"])
def test_a_failed_upload_is_aborted(step, large, rest, minio, store, proxied, connect):
    before = minio.unfinished_uploads()
    store.layers.append(Fault(getattr(faults, step), answer(s3_error(403, "AccessDenied"))))

    assert "AccessDenied" in connect(proxied).error_line(f"OPTIMIZE {large} SORT BY id")

    assert store.requests(faults.start_upload)
    assert minio.unfinished_uploads() == before
    assert rest.objects(large) == rest.reachable(large)


def test_a_cancelled_upload_is_aborted(large, rest, minio, store, proxied, connect):
    before, uploading = minio.unfinished_uploads(), threading.Event()
    store.layers += [Fault(faults.upload_part, faults.after(uploading.set))]
    store.layers += [Fault(faults.upload_part, faults.hang)]

    with connect(proxied).start(f"OPTIMIZE {large} SORT BY id") as process:
        try:
            while not uploading.wait(0.1):
                assert process.poll() is None, process.communicate()
            process.send_signal(signal.SIGTERM)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()

    assert process.returncode == 1
    assert "cancel" in errors
    assert minio.unfinished_uploads() == before
    assert rest.objects(large) == rest.reachable(large)


def test_reads_are_merged_concurrent_and_share_connections(rest, store, proxied, connect):
    files, columns = 12, 12
    data = pa.table({"id": range(2400)} | {f"c{n}": range(n, n + 2400) for n in range(columns)})
    name = rest.create(data, files=files)
    together = threading.Barrier(4, timeout=30)
    store.layers.append(Fault(faults.read_data, faults.after(together.wait), times=4))

    connect(proxied, "--threads", 2).optimize(name, "ZORDER BY c1, c2")

    rest.assert_rewritten(name, data)
    # A footer and the keys, and then the rows: never a request for each column.
    assert len(store.requests(faults.read_data)) <= 4 * files
    assert len({request.connection for request in store.log}) <= len(store.log) * 2 / 3


def test_a_query_fetches_only_its_columns(large, store, proxied, connect):
    assert connect(proxied).sql(f"SELECT sum(id) n FROM {large}") == [{"n": sum(range(4_000))}]
    fetched = sum(len(reply.body) for request, reply in store.answers if faults.read_data(request))
    assert 0 < fetched < 4_000_000


def test_listings_are_paged_and_deletes_are_in_bulk(rest, minio, store, proxied, connect):
    name = rest.create(DATA)
    folder, live = rest.table(name).location(), rest.objects(name)
    # More than one page of a listing, and more than one bulk delete takes.
    strays = {f"{folder}/data/a b&c+%41/{number}.parquet" for number in range(1_010)}
    neighbour = f"{folder}_2/data/other.parquet"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: minio.write(file, b"", days_old=10), (*strays, neighbour)))

    removed = connect(proxied).sql(f"CALL system.remove_orphan_files('{name}')")

    assert {row["orphan_file_location"] for row in removed} == strays
    assert rest.objects(name) == live
    assert minio.stored(f"{folder}_2") == {neighbour}
    assert any("continuation-token" in each.query for each in store.requests(faults.list_files))
    assert 2 <= len(store.requests(faults.bulk_delete)) <= 10
    assert store.requests(faults.matching("DELETE")) == []
