"""A scheduler and executors on loopback, which know no catalog, no store and no credentials."""

from __future__ import annotations

import json
import re
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from remote.certificates import Certificates
from remote.process import HOST, SECRET, START_SECONDS, closed_port, loopback_only

CLUSTER_SECRET = f"cluster-secret-{SECRET}"
#: What the environment of a cluster's processes and clients must hold.
MEMBER = {"ICEFOLD_CLUSTER_SECRET": CLUSTER_SECRET}

#: `ip link set lo up`, without iproute2. It then stays until its input ends.
HOLD_NETWORK = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
print("up", flush=True)
sys.stdin.read()
"""

T = TypeVar("T")


def eventually(find: Callable[[], T | None], explain: Callable[[], object] = lambda: "") -> T:
    """Return what `find` gives, as soon as that is true."""
    deadline = time.monotonic() + START_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain: {explain()}")
        time.sleep(0.02)
    return found


@contextmanager
def private_network() -> Iterator[list[str]]:
    """Yield the words that run a command in a network which has only its own loopback.

    Every port is free there, and `0.0.0.0` is open to no other process.
    """
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", HOLD_NETWORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout is None or holder.stdout.readline() != b"up\n":
            raise RuntimeError("`unshare` could not make a network namespace")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


class Node:
    """One process, and everything that it prints."""

    def __init__(
        self, command: Sequence[str], home: Path, closed: int, environment: Mapping[str, str] = {}
    ) -> None:
        home.mkdir()
        self._log = home / "output.log"
        with self._log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=home,
                env={**loopback_only(home, closed), **environment},
            )

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait_for(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            has_ended, log = self.process.poll() is not None, self.log
            found = re.search(pattern, log)
            if has_ended and not found:
                raise RuntimeError(f"it ended without saying {pattern!r}:\n{log[-4000:]}")
            return found

        return eventually(find, lambda: f"{pattern!r} in\n{self.log[-4000:]}")

    def ending(self, status: int) -> str:
        """Wait until it ends by itself, which must be with `status`, and return what it said."""
        if (found := self.process.wait(START_SECONDS)) != status:
            raise RuntimeError(f"it ended with {found}, not {status}:\n{self.log[-4000:]}")
        return self.log

    def tasks(self, step: str) -> int:
        """Count the tasks of one step that it has completed."""
        return len(re.findall(rf"^{step} task \d+ (?:finished|wrote)", self.log, re.MULTILINE))

    def files_written(self) -> int:
        return sum(map(int, re.findall(r"task \d+ wrote (\d+) files", self.log)))

    def peak_bytes(self) -> int:
        """Return its greatest resident memory so far, on Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """With `tls`, every process shows the server's certificate of that authority."""

    def __init__(
        self, binary: str | Path, home: Path, closed: int, tls: Certificates | None = None
    ) -> None:
        self._binary, self._home, self._closed = str(Path(binary).resolve()), home, closed
        #: The `--temp-dir` of every executor.
        self.temp = home / "temp"
        self.nodes: list[Node] = []
        self.executors: list[Node] = []
        self.address = ""
        self._tls = tls
        self._identity = [f"--tls-cert={tls.server}", f"--tls-key={tls.server_key}"] if tls else []
        self.scheduler = self.start("scheduler", "--bind", f"{HOST}:0", *self._identity)

    @property
    def flags(self) -> list[str]:
        """What leads a client or an executor to the scheduler."""
        trust = ["--tls-ca", str(self._tls.authority)] if self._tls else []
        return ["--scheduler", self.address, *trust]

    def start(
        self, *arguments: str, core: int | None = None, environment: Mapping[str, str] = MEMBER
    ) -> Node:
        """Run the binary until the cluster ends, on one `core` if that is given."""
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        home = self._home / f"{arguments[0]}-{len(self.nodes)}"
        self.nodes.append(
            Node([*pinned, self._binary, *arguments], home, self._closed, environment)
        )
        return self.nodes[-1]

    def add_executor(self, *flags: str, core: int | None = None) -> Node:
        """Start an executor with one slot, and return once the scheduler counts on it."""
        own = [*self.flags, *self._identity, "--threads", "1", "--temp-dir", str(self.temp)]
        before = self._registered()
        executor = self.start("executor", *own, *flags, core=core)
        self.executors.append(executor)
        executor.wait_for("executor connected to")
        eventually(lambda: self._registered() > before, lambda: executor.log)
        return executor

    def page(self, path: str) -> str:
        url = self.address if self._tls else f"http://{self.address}"
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._tls:
            trust.load_verify_locations(self._tls.authority)
        request = Request(url + path, headers={"Authorization": f"Bearer {CLUSTER_SECRET}"})
        with build_opener(ProxyHandler({}), HTTPSHandler(context=trust)).open(request) as response:
            return str(response.read().decode())

    def _registered(self) -> int:
        return int(json.loads(self.page("/icefold/cluster"))["executors"])

    def tasks(self, step: str) -> int:
        return sum(executor.tasks(step) for executor in self.executors)

    def logs(self) -> str:
        return "\n".join(node.log for node in self.nodes)


@contextmanager
def start_cluster(
    binary: str | Path, home: Path, executors: int = 2, tls: Certificates | None = None
) -> Iterator[Cluster]:
    with closed_port() as closed:
        cluster = Cluster(binary, home, closed, tls)
        try:
            port = cluster.scheduler.wait_for(r"scheduler listening on \S+:(\d+)\D")[1]
            cluster.address = f"https://{HOST}:{port}" if tls else f"{HOST}:{port}"
            for _ in range(executors):
                cluster.add_executor()
            yield cluster
        finally:
            for node in cluster.nodes:
                node.kill()
