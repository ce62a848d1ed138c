"""Hadoop's mini-cluster, from Maven, with two name nodes."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pyspark

from remote.process import HOST, free_port, install, listening, serve, status_of
from spark_support import require_tool

SOURCES = Path(__file__).with_name("hdfs-server")
#: Libraries that PySpark has already, by how their names begin.
BORROWED = ("hadoop-client-", "jcl-over-", "log4j-", "slf4j-", "snappy-java-")
NAME_SERVICE = "lakeside"
#: May write anywhere, as may whoever runs the suite. Other users may only read.
USER = "etl"
BLOCK_BYTES = 4 << 20


def client_settings(ports: Sequence[int]) -> dict[str, str]:
    """Describe the name service as one whose name nodes are at `ports`."""
    nodes = {f"nn{number}": f"{HOST}:{port}" for number, port in enumerate(ports)}
    provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
    return {
        "dfs.nameservices": NAME_SERVICE,
        f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(nodes),
        **{f"dfs.namenode.rpc-address.{NAME_SERVICE}.{id}": at for id, at in nodes.items()},
        f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": provider,
        "dfs.replication": "1",
    }


def write_site(file: Path, settings: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.indent(root)
    file.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)


def write_conf_dir(folder: Path, ports: Sequence[int]) -> Path:
    """Fill a folder for HADOOP_CONF_DIR."""
    write_site(folder / "core-site.xml", {"fs.defaultFS": f"hdfs://{NAME_SERVICE}"})
    write_site(folder / "hdfs-site.xml", client_settings(ports))
    return folder


class Hdfs:
    """A running cluster, whose first name node is the active one."""

    def __init__(self, home: Path, control: int, ports: Sequence[int]) -> None:
        self._control = control
        self.ports = ports
        self.conf_dir = write_conf_dir(home / "client", ports)
        self.uri = f"hdfs://{NAME_SERVICE}"
        #: Needs no configuration.
        self.direct_uri = f"hdfs://{HOST}:{ports[0]}"

    @contextmanager
    def failed_over(self) -> Iterator[None]:
        """Make the second name node the active one for the length of the block."""
        self._activate(1)
        try:
            yield
        finally:
            self._activate(0)

    def _activate(self, node: int) -> None:
        assert status_of(f"http://{HOST}:{self._control}/{node}") == 204


def install_hdfs() -> Path:
    """Return the folder of jars."""
    pom = SOURCES / "pom.xml"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), "dependency:copy"]
    return install(f"hdfs-{zlib.crc32(pom.read_bytes()):08x}", lambda to: [*maven, f"-Dto={to}"])


@contextmanager
def start_hdfs(home: Path) -> Iterator[Hdfs]:
    """Start an empty cluster that keeps its blocks under `home`."""
    spark = sorted(Path(pyspark.__file__).with_name("jars").glob("*.jar"))
    jars = [*install_hdfs().glob("*.jar"), *(jar for jar in spark if jar.name.startswith(BORROWED))]
    control, *ports = (free_port() for _ in range(3))
    settings = {
        "dfs.blocksize": BLOCK_BYTES,
        "hadoop.user.group.static.mapping.overrides": f"{USER}=supergroup",
        "hadoop.tmp.dir": home / "tmp",
    }
    write_site(home / "server" / "hdfs-site.xml", settings)
    command = [require_tool("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
    command += [f"-Djava.io.tmpdir={home}"]
    command += ["-cp", os.pathsep.join(map(str, [home / "server", *jars]))]
    command += [str(SOURCES / "Launcher.java"), NAME_SERVICE, *map(str, [control, *ports])]
    with serve(command, home, lambda: listening(control)):
        yield Hdfs(home, control, ports)
