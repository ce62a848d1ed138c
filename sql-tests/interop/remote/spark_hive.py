"""A second Spark session in the same JVM, with Hive support, on a Metastore and HDFS."""

from __future__ import annotations

import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple, cast

from pyspark.sql import SparkSession

from remote.hdfs import Hdfs, client_settings
from remote.metastore import Metastore
from rows import Row
from spark_support import add_catalog


class File(NamedTuple):
    size: int
    owner: str
    modified: int


class SparkHive:
    """Names plain Hive tables as `db.t`, and the Metastore's Iceberg tables as `ice.db.t`."""

    def __init__(self, first: SparkSession, metastore: Metastore, hdfs: Hdfs, home: Path) -> None:
        self._jvm = jvm = cast(Any, first._jvm)
        self._hdfs = hdfs
        settings = {
            "spark.sql.catalogImplementation": "hive",
            "spark.sql.defaultCatalog": "spark_catalog",
            "spark.sql.codegen.wholeStage": "false",
            "spark.sql.adaptive.enabled": "false",
            # Hive's own writer, unlike Spark's, puts CHAR and VARCHAR in the files.
            "spark.sql.hive.convertMetastoreOrc": "false",
            "hive.metastore.uris": metastore.old_uri,
            "hive.exec.dynamic.partition.mode": "nonstrict",
            "hive.exec.scratchdir": str(home / "scratch"),
            "hive.exec.local.scratchdir": str(home / "local"),
            "hive.downloaded.resources.dir": str(home / "resources"),
            **client_settings(hdfs.ports),
        }
        # The builder would return the first session, whose catalog cannot be changed.
        context, classic = first.sparkContext, jvm.org.apache.spark.sql.classic
        self.session = SparkSession(context, classic.SparkSession(context._jsc.sc(), settings))
        # Wrapping a session makes it the default one, so this puts the first back.
        SparkSession(context, first._jsparkSession)
        files = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
        add_catalog(self.session, "ice", {"type": "hive", "uri": metastore.old_uri, **files})
        self._conf = self.session._jsparkSession.sessionState().newHadoopConf()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.sql(statement)

    def rows(self, query: str) -> list[Row]:
        return list(self.session.sql(query).toArrow().to_pylist())

    def new_database(self, store: str | None = None) -> str:
        """Make a database in the folder `NAME.db` of `store`, by default the name service."""
        name = f"ns_{uuid.uuid4().hex[:8]}"
        self.run(f"CREATE DATABASE {name} LOCATION '{store or self._hdfs.uri}/{name}.db'")
        return name

    def files(self, folder: str) -> dict[str, File]:
        """List every file under a folder, which need not exist."""
        system, path = self._open(folder)
        found = {}
        if system.exists(path):
            listing = system.listFiles(path, True)
            while listing.hasNext():
                each = listing.next()
                file = File(each.getLen(), each.getOwner(), each.getModificationTime())
                found[each.getPath().toString()] = file
        return found

    def stray(self, file: str, days: float = 10) -> str:
        """Write a file that no table knows, as of `days` ago."""
        system, path = self._open(file)
        stream = system.create(path)
        stream.writeBytes("stray")
        stream.close()
        system.setTimes(path, int((time.time() - days * 86400) * 1000), -1)
        return file

    def _open(self, location: str) -> tuple[Any, Any]:
        path = self._jvm.org.apache.hadoop.fs.Path(location)
        return path.getFileSystem(self._conf), path
