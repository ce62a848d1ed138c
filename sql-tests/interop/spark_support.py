"""A local Spark session on the SQLite catalog that Icefold and PyIceberg use."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pyspark.sql import SparkSession

from installing import TARGET, in_turn

JARS = TARGET / "jars"
ARTIFACTS = (
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",
    "org.apache.iceberg:iceberg-aws-bundle:1.11.0",
    "org.postgresql:postgresql:42.7.7",
    "org.xerial:sqlite-jdbc:3.50.3.0",
)


def require_tool(name: str) -> str:
    """Return the path of a program on PATH, or fail with its name."""
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"`{name}` is not on PATH: install a JDK (17 or 21) and Maven")
    return path


def fetch_jar(artifact: str) -> Path:
    """Return the jar for `group:name:version`, asking Maven for it the first time."""
    _, name, version = artifact.split(":")
    jar = JARS / f"{name}-{version}.jar"
    if not jar.exists():
        JARS.mkdir(parents=True, exist_ok=True)
        # Renaming the finished copy keeps an interrupted download from passing for a jar.
        with in_turn(), tempfile.TemporaryDirectory(dir=JARS) as staging:
            command = [require_tool("mvn"), "--batch-mode", "--quiet", "dependency:copy"]
            command += [f"-Dartifact={artifact}", f"-DoutputDirectory={staging}"]
            subprocess.run(command, cwd=staging, check=True, stdout=sys.stderr)
            (Path(staging) / jar.name).replace(jar)
    return jar


def class_path() -> str:
    """Return the Java class path that holds Iceberg, its S3 client and the JDBC drivers."""
    return os.pathsep.join(str(fetch_jar(artifact)) for artifact in ARTIFACTS)


def start_spark(
    warehouse: Path, cores: int = 2, memory: str = "2g", more: Mapping[str, str] = {}
) -> SparkSession:
    """Start Spark on loopback, with `warehouse/catalog.db` as its default catalog, `default`."""
    require_tool("java")
    warehouse = warehouse.resolve()
    warehouse.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
        AWS_EC2_METADATA_DISABLED="true",
        NO_GCE_CHECK="true",
    )
    catalog = "spark.sql.catalog.default"
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "icefold-interop",
        "spark.driver.memory": memory,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": class_path(),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(warehouse / ".spark"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "default",
        catalog: "org.apache.iceberg.spark.SparkCatalog",
        f"{catalog}.type": "jdbc",
        f"{catalog}.uri": f"jdbc:sqlite:{warehouse / 'catalog.db'}",
        f"{catalog}.warehouse": warehouse.as_uri(),
        f"{catalog}.jdbc.schema-version": "V1",
        f"{catalog}.jdbc.busy_timeout": "60000",
        # Other processes commit behind Spark's back, so every statement loads the table afresh.
        f"{catalog}.cache-enabled": "false",
        # Plain local files: no cloud client is loaded, so none goes looking for credentials.
        f"{catalog}.io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
        **more,
    }
    builder = SparkSession.Builder()
    for key, value in settings.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


def add_catalog(session: SparkSession, name: str, properties: Mapping[str, str]) -> None:
    """Attach another Iceberg catalog to a running session."""
    catalog = f"spark.sql.catalog.{name}"
    session.conf.set(catalog, "org.apache.iceberg.spark.SparkCatalog")
    for key, value in {**properties, "cache-enabled": "false"}.items():
        session.conf.set(f"{catalog}.{key}", value)
