"""A scheduler and executors on loopback, which know no catalog, no store and no credentials."""

from __future__ import annotations

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.request import ProxyHandler, build_opener

from remote.process import HOST, START_SECONDS, closed_port, loopback_only

T = TypeVar("T")


def eventually(find: Callable[[], T | None], explain: Callable[[], object] = lambda: "") -> T:
    """Return what `find` gives, as soon as that is true."""
    deadline = time.monotonic() + START_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain: {explain()}")
        time.sleep(0.02)
    return found


class Node:
    """One process, and everything that it prints."""

    def __init__(self, command: Sequence[str], home: Path, closed: int) -> None:
        home.mkdir()
        self._log = home / "output.log"
        with self._log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=home,
                env=loopback_only(home, closed),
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
    def __init__(self, binary: str | Path, home: Path, closed: int) -> None:
        self._binary, self._home, self._closed = str(Path(binary).resolve()), home, closed
        #: The `--temp-dir` of every executor.
        self.temp = home / "temp"
        self.nodes: list[Node] = []
        self.executors: list[Node] = []
        self.address = ""
        self.scheduler = self.start("scheduler", "--bind", f"{HOST}:0")

    def start(self, *arguments: str, core: int | None = None) -> Node:
        """Run the binary until the cluster ends, on one `core` if that is given."""
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        home = self._home / f"{arguments[0]}-{len(self.nodes)}"
        self.nodes.append(Node([*pinned, self._binary, *arguments], home, self._closed))
        return self.nodes[-1]

    def add_executor(self, *flags: str, core: int | None = None) -> Node:
        """Start an executor with one slot, and return once the scheduler counts on it."""
        own = ["--scheduler", self.address, "--threads", "1", "--temp-dir", str(self.temp)]
        before = self._registered()
        executor = self.start("executor", *own, *flags, core=core)
        self.executors.append(executor)
        executor.wait_for("executor connected to")
        eventually(lambda: self._registered() > before, lambda: executor.log)
        return executor

    def page(self, path: str) -> str:
        with build_opener(ProxyHandler({})).open(f"http://{self.address}{path}") as response:
            return str(response.read().decode())

    def _registered(self) -> int:
        return int(json.loads(self.page("/icefold/cluster"))["executors"])

    def tasks(self, step: str) -> int:
        return sum(executor.tasks(step) for executor in self.executors)

    def logs(self) -> str:
        return "\n".join(node.log for node in self.nodes)


@contextmanager
def start_cluster(binary: str | Path, home: Path, executors: int = 2) -> Iterator[Cluster]:
    with closed_port() as closed:
        cluster = Cluster(binary, home, closed)
        try:
            cluster.address = cluster.scheduler.wait_for(r"scheduler listening on (\S+)\n")[1]
            for _ in range(executors):
                cluster.add_executor()
            yield cluster
        finally:
            for node in cluster.nodes:
                node.kill()
