"""The Hive Metastore, from Maven, on a Derby in memory."""

from __future__ import annotations

import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyspark
from hive_metastore import ThriftHiveMetastore as calls
from hive_metastore import ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from remote.process import HOST, free_port, install, listening, serve
from remote.proxy import Forward, Request, Response
from remote.thrift_relay import ThriftRelay, decode, encode
from spark_support import require_tool

SOURCES = Path(__file__).with_name("metastore-server")
#: The version of each Metastore's schema.
SCHEMAS = {"3.1.3": "3.1.0", "4.0.1": "4.0.0"}
#: Hadoop, Derby and other libraries that PySpark has already, by how their names begin.
BORROWED = (
    *("hadoop-client-", "derby", "datanucleus-", "javax.jdo-", "transaction-api-", "HikariCP-"),
    *("libthrift-", "libfb303-", "hive-storage-api-", "commons-", "guava-", "failureaccess-"),
    *(
        "log4j-",
        "slf4j-",
        "jcl-over-",
        "metrics-",
        "jackson-",
        "antlr",
        "http",
        "javax.servlet-",
        "javolution-",
    ),
)
PACKAGE = "org.apache.hadoop.hive.metastore"


class Metastore:
    """A running server, and a plain Thrift client's view of it."""

    def __init__(self, port: int, warehouse: Path, old_uri: str) -> None:
        self.port = port
        self.uri = f"thrift://{HOST}:{port}"
        self.warehouse = warehouse
        #: Where Spark and PyIceberg reach it.
        self.old_uri = old_uri

    def call(self, name: str, *arguments: object) -> Any:
        with closing(TBufferedTransport(TSocket(HOST, self.port))) as transport:
            transport.open()
            return getattr(calls.Client(TBinaryProtocol(transport)), name)(*arguments)

    def table(self, name: str) -> Any:
        able = ttypes.ClientCapabilities([ttypes.ClientCapability.INSERT_ONLY_TABLES])
        return self.call("get_table_req", ttypes.GetTableRequest(*name.split("."), able)).table

    def partitions(self, name: str) -> dict[tuple[str, ...], str]:
        """Return the location of each partition of a Hive table, by its values."""
        partitions = self.call("get_partitions", *name.split("."), -1)
        return {tuple(each.values): each.sd.location for each in partitions}

    def create_plain_table(self, name: str) -> None:
        """Make a table of text files, which is not Iceberg's."""
        database, table = name.split(".")
        storage = ttypes.StorageDescriptor(
            cols=[ttypes.FieldSchema("line", "string")],
            inputFormat="org.apache.hadoop.mapred.TextInputFormat",
            outputFormat="org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
            serdeInfo=ttypes.SerDeInfo(
                serializationLib="org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
            ),
        )
        plain = ttypes.Table(table, database, sd=storage, tableType="EXTERNAL_TABLE")
        plain.partitionKeys, plain.parameters = [], {"EXTERNAL": "TRUE"}
        self.call("create_table", plain)

    def lock(self, name: str) -> int:
        """Take the lock that Iceberg's writers take on a table."""
        kind, level = ttypes.LockType.EXCLUSIVE, ttypes.LockLevel.TABLE
        component = ttypes.LockComponent(kind, level, *name.split("."))
        lock = self.call("lock", ttypes.LockRequest([component], user="other", hostname=HOST))
        assert lock.state == ttypes.LockState.ACQUIRED
        return int(lock.lockid)

    def unlock(self, lock: int) -> None:
        self.call("unlock", ttypes.UnlockRequest(lock))

    def locks(self, name: str) -> dict[int, str]:
        """Return the state, such as ACQUIRED or WAITING, of each lock on a table."""
        locks = self.call("show_locks", ttypes.ShowLocksRequest(*name.split("."))).locks
        return {lock.lockid: ttypes.LockState._VALUES_TO_NAMES[lock.state] for lock in locks}


def _update_old_calls(request: Request, forward: Forward) -> Response:
    """Spell the two reads that 4.0.1 dropped, and Spark and PyIceberg still make, the new way."""

    def ask(arguments: Any, result: Any) -> Any:
        decode(forward(replace(request, body=encode(arguments, 0))).body, result)
        return result

    if request.method == "get_table":
        sequence = decode(request.body, old := calls.get_table_args())
        wanted = ttypes.GetTableRequest(old.dbname, old.tbl_name)
        got = ask(calls.get_table_req_args(wanted), calls.get_table_req_result())
        result = calls.get_table_result(got.success and got.success.table, got.o1, got.o2)
    elif request.method == "get_table_objects_by_name":
        sequence = decode(request.body, old := calls.get_table_objects_by_name_args())
        wanted = ttypes.GetTablesRequest(old.dbname, old.tbl_names)
        got = ask(
            calls.get_table_objects_by_name_req_args(wanted),
            calls.get_table_objects_by_name_req_result(),
        )
        result = calls.get_table_objects_by_name_result(got.success.tables)
    else:
        return forward(request)
    return Response(200, encode(result, sequence))


def install_metastores() -> Path:
    """Return the folder that has Hive's sources, and a folder of jars for each version."""
    pom = SOURCES / "pom.xml"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), "dependency:copy"]
    name = f"metastore-{zlib.crc32(pom.read_bytes()):08x}"
    return install(name, lambda to: [*maven, f"-Dto={to}"])


def _schema(installed: Path, version: str) -> bytes:
    (sources,) = installed.glob("*-src.tar.gz")
    name = f"/main/sql/derby/hive-schema-{SCHEMAS[version]}.derby.sql"
    with tarfile.open(sources) as archive:
        file = archive.extractfile(next(each for each in archive if each.name.endswith(name)))
        assert file is not None
        return file.read()


def _class_path(installed: Path, version: str) -> str:
    """Put the version's own jars first, and leave out PySpark's copies of them."""
    own = sorted((installed / version).glob("*.jar"))
    replaced = tuple(jar.name.rpartition("-")[0] + "-" for jar in own)
    spark = sorted(Path(pyspark.__file__).with_name("jars").glob("*.jar"))
    borrowed = [jar for jar in spark if jar.name.startswith(BORROWED)]
    jars = [*own, *(jar for jar in borrowed if not jar.name.startswith(replaced))]
    return os.pathsep.join(map(str, jars))


@contextmanager
def start_metastore(home: Path, version: str, hadoop: Path | None = None) -> Iterator[Metastore]:
    """Start an empty Metastore whose databases go under `home`, with a Hadoop conf folder."""
    installed, port, warehouse = install_metastores(), free_port(), home / "warehouse"
    (schema := home / "schema.sql").write_bytes(_schema(installed, version))
    settings = {
        "user.home": home,
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "javax.jdo.option.ConnectionDriverName": "org.apache.derby.iapi.jdbc.AutoloadedDriver",
        "metastore.warehouse.dir": warehouse.as_uri(),
        # The defaults of these two are classes of Hive's query engine.
        "metastore.expression.proxy": f"{PACKAGE}.DefaultPartitionExpressionProxy",
        "metastore.task.threads.always": f"{PACKAGE}.events.EventCleanerTask",
    }
    command = [require_tool("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
    command += [f"-D{key}={value}" for key, value in settings.items()]
    class_path = f"{hadoop or home}{os.pathsep}{_class_path(installed, version)}"
    command += ["-cp", class_path, str(SOURCES / "Launcher.java")]
    command += [HOST, str(port), version, str(schema)]
    with serve(command, home, lambda: listening(port)):
        if version.startswith("3."):
            yield Metastore(port, warehouse, f"thrift://{HOST}:{port}")
        else:
            with ThriftRelay(port, _update_old_calls) as relay:
                yield Metastore(port, warehouse, relay.uri)
