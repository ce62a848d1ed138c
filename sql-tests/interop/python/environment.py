"""A virtual environment outside the checkout, with the wheel installed in it."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import textwrap
import time
import venv
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import TIMEOUT_SECONDS

ROOT = Path(__file__).resolve().parents[3]

# A shell starts its background jobs with SIGINT ignored, and Python would leave it so.
PRELUDE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"


def find_wheel(folder: Path) -> Path:
    """Return ICEFOLD_WHEEL, or else build one into `folder` as .ci/run does."""
    if given := os.environ.get("ICEFOLD_WHEEL"):
        return Path(given).resolve()
    maturin = Path(sysconfig.get_path("scripts"), "maturin")
    flags = "--manifest-path crates/icefold-python/Cargo.toml --profile dev --strip"
    command = [str(maturin), "build", *flags.split(), "--compatibility", "linux"]
    subprocess.run([*command, "--out", str(folder)], cwd=ROOT, check=True)
    (wheel,) = folder.glob("icefold-*.whl")
    return wheel


class Environment:
    """It also sees the suite's own packages, and none of the user's catalogs or credentials."""

    def __init__(self, path: Path, wheel: Path) -> None:
        assert not path.resolve().is_relative_to(ROOT)
        venv.create(path, symlinks=True)
        self.python, self.command = path / "bin/python", path / "bin/icefold"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(path)}))
        (self.packages / "suite.pth").write_text(sysconfig.get_path("purelib") + "\n")
        pip = [sys.executable, "-m", "pip", "--python", str(self.python), "install", "--quiet"]
        flags = ["--no-deps", "--no-index", "--ignore-installed", "--disable-pip-version-check"]
        subprocess.run([*pip, *flags, str(wheel)], check=True, timeout=TIMEOUT_SECONDS)

    @contextmanager
    def start(self, *command: object, cwd: Path) -> Iterator[subprocess.Popen[str]]:
        """`cwd` is its home too."""
        with subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=cwd,
            env={"PATH": os.environ["PATH"], "HOME": str(cwd), "AWS_EC2_METADATA_DISABLED": "true"},
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command: object, cwd: Path, status: int = 0) -> tuple[str, str]:
        """Return its output and its errors."""
        with self.start(*command, cwd=cwd) as process:
            return finish(process, status)

    def program(self, source: str) -> list[object]:
        """The command that runs `source`."""
        return [self.python, "-u", "-c", PRELUDE + textwrap.dedent(source)]


def configure(home: Path, name: str, properties: Mapping[str, object]) -> None:
    """Write a .pyiceberg.yaml with one catalog."""
    lines = ["catalog:", f"  {name}:", *(f"    {key}: {own}" for key, own in properties.items())]
    (home / ".pyiceberg.yaml").write_text("\n".join(lines) + "\n")


def finish(process: subprocess.Popen[str], status: int = 0) -> tuple[str, str]:
    output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == status, f"exit {process.returncode}\n{output}\n{errors}"
    return output, errors


def wait_until(
    condition: Callable[[], object], process: subprocess.Popen[str] | None = None
) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)
