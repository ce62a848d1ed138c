"""A Flink mini-cluster on loopback, which runs flink-job/UpsertJob.java."""

from __future__ import annotations

import os
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyspark

from harness import TIMEOUT_SECONDS
from remote.process import closed_port, install, loopback_only
from spark_support import require_tool

SOURCES = Path(__file__).with_name("flink-job")


def class_path() -> str:
    """Return Flink and Iceberg from Maven, and the Hadoop client that comes with Spark."""
    pom = SOURCES / "pom.xml"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), "dependency:copy-dependencies"]
    name = f"flink-job-{zlib.crc32(pom.read_bytes()):08x}"
    flink = install(name, lambda to: [*maven, f"-DoutputDirectory={to}"])
    hadoop = Path(pyspark.__file__).with_name("jars").glob("hadoop-client-*.jar")
    return os.pathsep.join(map(str, [flink / "*", *hadoop]))


@dataclass
class UpsertJob:
    process: subprocess.Popen[str]
    log: Path

    def assert_running(self) -> None:
        assert self.process.poll() is None, f"Flink has stopped:\n{self.log.read_text()[-6000:]}"

    def finish(self) -> int:
        """Let the job commit what it holds, and return how many steps it has made."""
        output, _ = self.process.communicate(timeout=TIMEOUT_SECONDS)
        assert self.process.returncode == 0, f"Flink failed:\n{self.log.read_text()[-6000:]}"
        return int(output)


@contextmanager
def start_upserts(home: Path, warehouse: Path, table: str, keys: int) -> Iterator[UpsertJob]:
    jars, log = class_path(), home / "flink.log"
    quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    javac = [require_tool("javac"), *(f"-J{flag}" for flag in quick), "-proc:none", "-cp", jars]
    subprocess.run([*javac, "-d", str(home), str(SOURCES / "UpsertJob.java")], check=True)
    command = [require_tool("java"), *quick, "-Xmx1g"]
    # The launcher of a Flink distribution opens these to Kryo too.
    for package in ("lang", "nio", "util"):
        command.append(f"--add-opens=java.base/java.{package}=ALL-UNNAMED")
    command += [f"-Duser.home={home}", f"-Djava.io.tmpdir={home}"]
    command += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    command += ["-cp", f"{home}{os.pathsep}{jars}", "UpsertJob"]
    command += [str(warehouse), table, str(keys), (home / "savepoints").as_uri()]
    with (
        closed_port() as closed,
        log.open("wb") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            cwd=home,
            env=loopback_only(home, closed),
        ) as process,
    ):
        try:
            yield UpsertJob(process, log)
        finally:
            process.kill()
