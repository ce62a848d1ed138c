"""Spark, and Iceberg's Java library inside it, as the tests use them."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from rows import Row
from spark_support import class_path, require_tool


class Spark:
    def __init__(self, session: SparkSession, classes: Path) -> None:
        """Wrap `session`, and load RowWriter.java into it after compiling that to `classes`."""
        self.session = session
        self.jvm = cast(Any, session._jvm)
        self.iceberg: Any = self.jvm.org.apache.iceberg
        source = Path(__file__).with_name("RowWriter.java")
        javac = [require_tool("javac"), "--release", "17", "-proc:none", "-cp", class_path()]
        subprocess.run([*javac, "-d", str(classes), str(source)], check=True)
        gateway: Any = session.sparkContext._gateway
        urls = gateway.new_array(self.jvm.java.net.URL, 1)
        urls[0] = self.jvm.java.io.File(str(classes)).toURI().toURL()
        self._writer = self.jvm.java.net.URLClassLoader(urls).loadClass("RowWriter").newInstance()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.sql(statement)

    def rows(self, query: str) -> list[Row]:
        return list(self.session.sql(query).toArrow().to_pylist())

    def error(self, statement: str) -> str:
        """Run a statement that must fail, and return the message."""
        try:
            self.session.sql(statement).collect()
        except (PySparkException, Py4JJavaError) as error:
            return str(error)
        raise AssertionError(f"Spark accepted {statement}")

    def table(self, name: str) -> Any:
        """Load the Java `Table`. Other threads do not inherit the session's default catalog."""
        session = self.session._jsparkSession
        self.jvm.org.apache.spark.sql.SparkSession.setActiveSession(session)
        return self.iceberg.spark.Spark3Util.loadIcebergTable(session, f"`default`.{name}")

    def commit(
        self,
        name: str,
        insert: Sequence[Row] = (),
        delete: Sequence[Row] = (),
        keys: Sequence[str] = ("id",),
        spec_id: int | None = None,
    ) -> None:
        """Add rows and equality deletes on `keys` in one commit, as a streaming job does."""
        table = self.table(name)
        spec = table.spec().specId() if spec_id is None else spec_id
        self._writer.commit(table, spec, json.dumps(insert), json.dumps(delete), list(keys))
