"""Installs server programs under target/, and runs them on loopback."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from installing import TARGET, in_turn

HOST = "127.0.0.1"
SERVERS = TARGET / "servers"
START_SECONDS = 120

#: Part of every password, key and token that the suite chooses, so that one search finds any leak.
SECRET = "hush7x"


def install(name: str, command: Callable[[Path], Sequence[str]]) -> Path:
    """Return the folder `name`, which `command(folder)` fills the first time."""
    folder = SERVERS / name
    done = folder / ".installed"
    with in_turn():
        if done.exists():
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        SERVERS.mkdir(parents=True, exist_ok=True)
        arguments = command(folder)
        if shutil.which(arguments[0]) is None:
            raise RuntimeError(f"`{arguments[0]}` is not on PATH, and is needed to install {name}")
        subprocess.run(arguments, cwd=SERVERS, check=True, stdout=sys.stderr)
        done.touch()
    return folder


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def closed_port() -> Iterator[int]:
    """Hold a port without listening, so that connections to it are refused."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def loopback_only(home: Path, closed: int) -> dict[str, str]:
    """Return an environment in which a program finds no credentials and calls no other host.

    Even if it ignores the endpoint it was given, its requests end at the port `closed`.
    """
    nowhere = f"http://{HOST}:{closed}"
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": nowhere,
        "AWS_METADATA_ENDPOINT": nowhere,
        "GCE_METADATA_HOST": f"{HOST}:{closed}",
        "GCE_METADATA_IP": f"{HOST}:{closed}",
        "HTTP_PROXY": nowhere,
        "HTTPS_PROXY": nowhere,
        "NO_PROXY": f"{HOST},localhost",
    }


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def status_of(url: str) -> int | None:
    """Return the status of a GET, or None if nothing answers."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
            return int(response.status)
    except HTTPError as error:
        return error.code
    except OSError:
        return None


@contextmanager
def serve(
    command: Sequence[str | Path],
    home: Path,
    ready: Callable[[], bool],
    environment: Mapping[str, str] = {},
    user: str | None = None,
) -> Iterator[None]:
    """Run a server in `home` for the length of the block, which starts once it is `ready`."""
    log = home / "server.log"
    with (
        closed_port() as closed,
        log.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=home,
            env={**loopback_only(home, closed), **environment},
            user=user,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
                time.sleep(0.1)
            yield
        finally:
            # On SIGTERM, PostgreSQL would wait for its clients to leave.
            process.send_signal(signal.SIGINT)
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                process.kill()
