"""The settings of object stores are obeyed, or refused by name before any write."""

import base64
import hashlib
import json
import uuid
from contextlib import closing, suppress
from dataclasses import replace
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import parse_qsl

import pytest

from harness import pairs
from remote import faults
from remote.certificates import Certificates
from remote.minio import ACCESS_KEY, BUCKET, REGION, SECRET_KEY, split
from remote.process import HOST, SECRET
from remote.proxy import Proxy, Response

CREATE = "CREATE TABLE t AS SELECT 1 AS id"
INSERT = "INSERT INTO t VALUES (2)"
SUM = "SELECT sum(id) n FROM t"
# 12 MB in one file, which is two parts of an upload.
LARGE = """CREATE TABLE t TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed')
    AS SELECT value AS id, repeat('x', 10000) || value AS text FROM range(1200)"""
ROLE = "arn:aws:iam::000000000000:role/writer"
KMS_KEY = "arn:aws:kms:eu-west-1:000000000000:key/a"
SSE = "x-amz-server-side-encryption"
STS = f"sts.{REGION}.amazonaws.com"


@pytest.fixture
def keyless(minio, store, tmp_path):
    """A catalog in SQLite, with a folder of its own in MinIO."""
    own = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"s3://{BUCKET}/{uuid.uuid4()}"}
    return own | minio.address(store.url)


@pytest.fixture
def conf(keyless, minio, store):
    return keyless | minio.properties(store.url)


def changes(request):
    return request.method not in ("GET", "HEAD")


def begins_file(request):
    return faults.start_upload(request) or (request.method == "PUT" and not request.query)


def test_tags_and_storage_class(conf, minio, store, connect):
    tags = {"team": "a b+c=d", "Cost.Centre": "7", "empty": ""}
    conf |= {f"s3.write.tags.{key}": value for key, value in tags.items()}

    connect(conf | {"s3.write.storage-class": "reduced_redundancy"}).sql(LARGE)

    assert store.requests(faults.start_upload)
    files = minio.stored(conf["warehouse"])
    assert {file.rpartition(".")[2] for file in files} == {"parquet", "avro", "json"}
    for bucket, key in map(split, files):
        found = minio.s3.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]
        assert {tag["Key"]: tag["Value"] for tag in found} == tags, key
        assert minio.s3.head_object(Bucket=bucket, Key=key)["StorageClass"] == "REDUCED_REDUNDANCY"


def test_checksums(conf, store, connect):
    written = connect(conf | {"s3.checksum-enabled": "true"}).sql(f"{LARGE}; {SUM}")

    assert written == [{"n": sum(range(1200))}]
    assert len(store.requests(faults.upload_part)) > 1
    for request in store.requests(faults.matching("PUT")):
        digest = base64.b64encode(hashlib.sha256(request.body).digest()).decode()
        assert request.headers.get("x-amz-checksum-sha256") == digest, request


@pytest.fixture(scope="module")
def open_bucket(minio):
    minio.s3.create_bucket(Bucket="open")
    resources = ["arn:aws:s3:::open", "arn:aws:s3:::open/*"]
    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
    minio.s3.put_bucket_policy(Bucket="open", Policy=policy)
    return "open"


@pytest.fixture
def encrypting(conf, store, open_bucket):
    """MinIO has no key service here, so it gets the requests unsigned and without those headers."""

    def strip(request, forward):
        dropped = ("authorization", "x-amz-")
        headers = {k: v for k, v in request.headers.items() if not k.startswith(dropped)}
        return forward(replace(request, headers=headers))

    store.layers.append(strip)
    return conf | {"warehouse": f"s3://{open_bucket}/{uuid.uuid4()}"}


def encryption(store):
    """List the kinds and keys that new files were given, and forget them."""
    headers = [request.headers for request in store.requests(begins_file)]
    store.log.clear()
    return {(each.get(SSE), each.get(f"{SSE}-aws-kms-key-id")) for each in headers}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"s3.sse.type": "kms", "s3.sse.key": KMS_KEY}, ("aws:kms", KMS_KEY)),
        ({"s3.sse.type": "dsse-kms"}, ("aws:kms:dsse", None)),
        ({"s3.server-side-encryption": "AES256"}, ("AES256", None)),
        ({"s3.sse-kms-key-id": KMS_KEY}, ("aws:kms", KMS_KEY)),
    ],
    ids=["kms", "dsse", "s3", "key-alone"],
)
def test_a_tables_own_encryption(own, expected, encrypting, store, connect):
    icefold = connect(encrypting)

    icefold.sql(f"CREATE TABLE t TBLPROPERTIES ({pairs(own)}) AS SELECT * FROM range(3) r(id)")
    assert encryption(store) == {expected}

    icefold.sql(f"{INSERT}; DELETE FROM t WHERE id = 1; OPTIMIZE t SORT BY id")
    assert encryption(store) == {expected}


def test_encryption_follows_its_table(encrypting, store, connect):
    icefold, own = connect(encrypting), pairs({"s3.sse-kms-key-id": KMS_KEY})
    icefold.sql(LARGE)
    store.log.clear()

    icefold.sql(f"ALTER TABLE t SET TBLPROPERTIES ({own})")
    store.log.clear()
    icefold.sql("INSERT INTO t SELECT * FROM t; CREATE TABLE other AS SELECT id FROM t")

    assert store.requests(faults.start_upload)
    for request in store.requests(begins_file):
        expected = None if "/other/" in request.path else KMS_KEY
        assert request.headers.get(f"{SSE}-aws-kms-key-id") == expected, request


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"owner": "me"}, ("aws:kms", KMS_KEY)),
        ({"s3.sse.type": "none"}, ("aws:kms", KMS_KEY)),
        ({"s3.server-side-encryption": "AES256"}, ("AES256", None)),
    ],
    ids=["silent", "none", "other"],
)
def test_a_table_changes_but_cannot_end_encryption(own, expected, encrypting, store, connect):
    icefold = connect(encrypting | {"s3.sse-kms-key-id": KMS_KEY})
    icefold.sql(f"CREATE TABLE t TBLPROPERTIES ({pairs(own)}) AS SELECT 1 AS id")
    assert encryption(store) == {expected}


@pytest.mark.parametrize(
    "own",
    [
        {"s3.sse.type": "custom", "s3.sse.key": f"{SECRET * 7}A="},
        {"s3.sse.key": SECRET},
        {"s3.access-key-id": "other", "s3.secret-access-key": SECRET},
        {"s3.role-arn": ROLE},
    ],
    ids=lambda own: next(iter(own)),
)
def test_refused_properties_of_a_table(own, conf, minio, store, connect):
    icefold, named = connect(conf), next(iter(own))
    icefold.sql(CREATE)
    store.log.clear()
    create = f"CREATE TABLE u TBLPROPERTIES ({pairs(own)}) AS SELECT 1 AS id"
    assert named in icefold.error_line(create)
    assert named in icefold.error_line(f"ALTER TABLE t SET TBLPROPERTIES ({pairs(own)})")

    # Another engine may have set them.
    file = max(file for file in minio.stored(conf["warehouse"]) if file.endswith(".json"))
    minio.write(file, json.dumps(json.loads(minio.read(file)) | {"properties": own}).encode())
    assert named in icefold.error_line(INSERT)
    assert store.requests(changes) == []
    assert icefold.sql(SUM) == [{"n": 1}]

    unset = f"ALTER TABLE t UNSET TBLPROPERTIES ({', '.join(map(repr, own))})"
    assert icefold.sql(f"{unset}; {INSERT}; {SUM}") == [{"n": 3}]


def test_a_table_cannot_send_requests_elsewhere(conf, minio, proxy, connect):
    elsewhere = proxy(minio.port)
    own = pairs({"s3.endpoint": elsewhere.url, "s3.proxy-uri": elsewhere.url})
    icefold = connect(conf)
    icefold.sql(f"CREATE TABLE t TBLPROPERTIES ({own}) AS SELECT 1 AS id")

    assert icefold.sql(f"{INSERT}; OPTIMIZE t SORT BY id; {SUM}") == [{"n": 3}]
    assert elsewhere.log == []


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"client.credentials-provider": "com.example.Vault"}, None),
        ({"client.factory": "com.example.LakeFormationAwsClientFactory"}, None),
        ({"s3.access-grants.enabled": "true"}, None),
        ({f"s3.access-points.{BUCKET}": "arn:aws:s3::0:accesspoint/a"}, None),
        ({"hadoop.fs.s3a.secret.key": SECRET}, None),
        ({"s3.acl": "bucket-owner-full-control"}, None),
        ({"io-impl": "com.example.EncryptingFileIO"}, None),
        ({"s3.sse.key": SECRET}, "s3.sse.type"),
        ({"s3.sse.type": "s3", "s3.sse.key": SECRET}, "s3.sse.type"),
        ({"s3.sse.key": SECRET, "s3.sse.type": "custom"}, None),
        ({"client.assume-role.external-id": SECRET}, "client.assume-role.arn"),
        ({"client.assume-role.timeout-sec": "soon", "client.assume-role.arn": ROLE}, None),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_refused_for_s3(more, named, conf, store, connect):
    assert (named or next(iter(more))) in connect(conf | more).error_line(CREATE)
    assert store.requests(changes) == []


def test_what_asks_for_nothing_else_is_accepted(conf, connect):
    usual = {
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.credentials-provider": "software.amazon.awssdk.DefaultCredentialsProvider",
        "s3.access-grants.enabled": "false",
        "s3.access-points.another-bucket": "arn:aws:s3::0:accesspoint/a",
        "s3.acl": "private",
        "s3.multipart.part-size-bytes": "5242880",
        "gcs.impersonate.service-account": "unused",
        "adls.credential": SECRET,
    }
    assert connect(conf | usual).sql(f"{CREATE}; {SUM}") == [{"n": 1}]


def test_a_refusal_stops_only_the_work_that_it_bears_on(conf, store, connect):
    connect(conf).sql(f"{CREATE}; INSERT OVERWRITE t VALUES (5)")
    tagging = connect(conf | {"s3.delete.tags.state": "gone"})
    store.log.clear()

    assert connect(conf | {"s3.acl": "public-read"}).sql(SUM) == [{"n": 5}]
    for statement in ("VACUUM t RETAIN 0 HOURS", "DROP TABLE t PURGE"):
        assert "s3.delete.tags.state" in tagging.error_line(statement)
    assert store.requests(changes) == []
    assert tagging.sql(f"{INSERT}; SELECT count(*) n FROM t.snapshots") == [{"n": 3}]


@pytest.mark.parametrize("statement", ["ALTER TABLE t ADD COLUMN n int", "CREATE TABLE u (id int)"])
def test_a_refused_commit_is_not_in_doubt(statement, conf, connect):
    connect(conf).sql(CREATE)
    message = connect(conf | {"s3.acl": "public-read"}).error_line(statement)
    assert "s3.acl" in message
    assert "unknown" not in message


def test_deleting_can_be_switched_off(conf, minio, connect):
    icefold = connect(conf | {"s3.delete-enabled": "false"})
    icefold.sql(f"{CREATE}; INSERT OVERWRITE t VALUES (5)")
    before = minio.stored(conf["warehouse"])

    assert icefold.sql("VACUUM t RETAIN 0 HOURS; SELECT count(*) n FROM t.snapshots") == [{"n": 1}]
    assert "s3.delete-enabled" in icefold.error_line("DROP TABLE t PURGE")
    assert minio.stored(conf["warehouse"]) > before


MACHINES_KEY = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}


@pytest.mark.parametrize("scope", ["s3", "client"])
@pytest.mark.parametrize("given", ["access-key-id", "secret-access-key"])
def test_half_a_key(scope, given, keyless, store, connect):
    icefold = connect(keyless | {f"{scope}.{given}": SECRET})
    icefold.environment |= MACHINES_KEY

    message = icefold.error_line(CREATE)

    assert f"{scope}.access-key-id" in message
    assert f"{scope}.secret-access-key" in message
    assert store.log == []


def test_a_misspelt_profile_is_not_replaced(keyless, store, connect):
    right, wrong = (connect(keyless | {"s3.profile-name": name}) for name in ("lake", "laek"))
    key = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    for icefold in (right, wrong):
        (icefold.home / ".aws").mkdir()
        (icefold.home / ".aws" / "credentials").write_text(f"[default]\n{key}[lake]\n{key}")
    wrong.environment |= MACHINES_KEY | {"AWS_PROFILE": "lake"}
    right.environment |= dict.fromkeys([*MACHINES_KEY, "AWS_PROFILE"], "wrong")

    message = wrong.error_line(CREATE)

    assert "laek" in message
    assert "s3.profile-name" in message
    assert store.log == []
    assert right.sql(f"{CREATE}; {SUM}") == [{"n": 1}]


class StandIn(StreamRequestHandler):
    """Takes a CONNECT, and answers as STS itself. It connects to nothing."""

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as tls:
            stream, headers = tls.makefile("rb"), {}
            query = stream.readline().decode().split()[1].partition("?")[2]
            while line := stream.readline().decode().strip():
                name, _, value = line.partition(": ")
                headers[name.lower()] = value
            form = stream.read(int(headers.get("content-length", 0))).decode()
            self.server.log.append((target, headers, dict(parse_qsl(f"{query}&{form}"))))
            status, body = self.server.answer
            head = f"HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len(body)}"
            tls.sendall(f"{head}\r\n\r\n{body}".encode())


class StsCertificates(Certificates):
    def __init__(self, folder):
        super().__init__(folder)
        signer = ("-CA", str(self.authority), "-CAkey", str(self.authority.with_suffix(".key")))
        self.server, self.server_key = self._issue(
            "sts", "basicConstraints=CA:false", f"subjectAltName=DNS:{STS}", signer=signer
        )


@pytest.fixture
def sts(minio, keyless, tmp_path):
    """STS has a fixed address, so a stand-in on loopback poses as the proxy that leads there."""
    keys, issued = minio.temporary_keys(keyless["warehouse"]), StsCertificates(tmp_path)
    granted = f"""<AssumeRoleResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
        <AssumeRoleResult><Credentials>
          <AccessKeyId>{keys["s3.access-key-id"]}</AccessKeyId>
          <SecretAccessKey>{keys["s3.secret-access-key"]}</SecretAccessKey>
          <SessionToken>{keys["s3.session-token"]}</SessionToken>
          <Expiration>2200-01-01T00:00:00Z</Expiration>
        </Credentials></AssumeRoleResult></AssumeRoleResponse>"""
    with ThreadingTCPServer((HOST, 0), StandIn) as server:
        server.tls, server.log, server.answer = issued.context(), [], (200, granted)
        server.token = keys["s3.session-token"]
        server.environment = {
            "HTTPS_PROXY": f"http://{HOST}:{server.server_address[1]}",
            "SSL_CERT_FILE": str(issued.authority),
        }
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("source", ["variables", "properties"])
def test_a_role_is_assumed(source, sts, keyless, store, connect):
    role = {"arn": ROLE, "region": REGION, "external-id": "a+b=c", "session-name": "nightly"}
    role |= {"timeout-sec": 900, "tags.team": "data lake"}
    conf = keyless | {f"client.assume-role.{key}": value for key, value in role.items()}
    conf["client.factory"] = "org.apache.iceberg.aws.AssumeRoleAwsClientFactory"
    del conf["s3.region"]
    key = {"access-key-id": "AKIDFIRST", "secret-access-key": SECRET, "session-token": "first"}
    if source == "properties":
        icefold = connect(conf | {f"s3.{name}": value for name, value in key.items()})
    else:
        icefold = connect(conf)
        icefold.environment |= {f"AWS_{k.upper().replace('-', '_')}": v for k, v in key.items()}
    icefold.environment |= sts.environment

    assert icefold.sql(f"{CREATE}; {INSERT}; {SUM}") == [{"n": 3}]

    ((target, headers, asked),) = sts.log
    assert target == f"{STS}:443"
    assert "Credential=AKIDFIRST/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "first"
    assert asked == {
        "Action": "AssumeRole",
        "Version": "2011-06-15",
        "RoleArn": ROLE,
        "RoleSessionName": "nightly",
        "ExternalId": "a+b=c",
        "DurationSeconds": "900",
        "Tags.member.1.Key": "team",
        "Tags.member.1.Value": "data lake",
    }
    assert {request.headers.get("x-amz-security-token") for request in store.log} == {sts.token}


def test_a_denied_role_is_not_replaced_by_the_key(sts, conf, store, connect):
    denial = "<Error><Code>AccessDenied</Code><Message>not allowed</Message></Error>"
    sts.answer = (403, f"<ErrorResponse>{denial}</ErrorResponse>")
    icefold = connect(conf | {"client.assume-role.arn": ROLE})
    icefold.environment |= sts.environment

    assert "credentials" in icefold.error_line(CREATE)
    assert sts.log
    assert store.log == []


@pytest.fixture
def denying(closed):
    """A store that takes note of requests, and denies them."""
    with closing(Proxy(closed)) as server:
        server.layers.append(faults.answer(faults.s3_error(403, "AccessDenied")))
        yield server


@pytest.fixture
def azure(denying, tmp_path):
    return {
        "uri": f"sqlite:///{tmp_path}/catalog.db",
        "warehouse": "abfs://lake/w",
        "adls.account-name": "icefold",
        "adls.blob-storage-authority": denying.url.removeprefix("http://"),
        "adls.blob-storage-scheme": "http",
    }


AZURE_KEY = {"AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(SECRET.encode() * 8).decode()}


def test_azures_principal_beats_a_key_in_the_environment(azure, denying, closed, proxy, connect):
    authority = proxy(closed)
    granted = {"access_token": "of-principal", "expires_in": 3600}
    authority.layers.append(faults.answer(Response.of_json(200, granted)))
    principal = {"adls.client-id": "app", "adls.client-secret": SECRET, "adls.tenant-id": "corp"}
    icefold = connect(azure | principal)
    icefold.environment |= AZURE_KEY | {"AZURE_AUTHORITY_HOST": authority.url}

    icefold.error_line(CREATE)

    assert {request.headers["authorization"] for request in denying.log} == {"Bearer of-principal"}
    form = dict(parse_qsl(authority.log[0].body.decode()))
    assert authority.log[0].path == "/corp/oauth2/v2.0/token"
    assert (form["client_id"], form["client_secret"]) == ("app", SECRET)


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("adls.credential", "adls.credential"),
        ("adls.token-credential-provider", "adls.token-credential-provider"),
        ("adlfs.account-key", "adlfs.account-key"),
        ("adls.client-secret", "adls.client-id"),
    ],
)
def test_refused_for_azure(key, named, azure, denying, connect):
    icefold = connect(azure | {key: SECRET})
    icefold.environment |= AZURE_KEY
    assert named in icefold.error_line(CREATE)
    assert denying.log == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("gcs.impersonate.service-account", "writer@example.com"),
        ("gcs.encryption-key", SECRET),
        ("gcs.decryption-key", SECRET),
        ("gcs.requester-pays", "true"),
        ("gcs.user-project", "billed"),
    ],
)
def test_refused_for_gcs(key, value, denying, connect, tmp_path):
    conf = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": "gs://lake/w", key: value}
    conf |= {"gcs.service.host": denying.url, "gcs.oauth2.token": SECRET}
    assert key in connect(conf).error_line(CREATE)
    assert denying.requests(changes) == []
