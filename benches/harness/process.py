"""Measured child processes."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


class CaseError(Exception):
    """A tool failed or gave wrong rows. The case is recorded as failed, and the rest go on."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    output: str
    temp_bytes: int = 0


def _reason(stderr: str) -> str:
    """The last line that names an error: stack frames and hints may follow it."""
    lines = [line for line in stderr.splitlines() if line and not line[0].isspace()] or [""]
    return next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])[:300]


def measure(command: list[str], cwd: Path | None = None) -> Measurement:
    launcher = Path(__file__).with_name("launcher.py")
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(
            [sys.executable, "-I", "-S", str(launcher), report.name, *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            cwd=cwd,
        )
        if done.returncode != 0:
            print(done.stderr[-4000:], file=sys.stderr)
            raise CaseError(f"exit {done.returncode}: {_reason(done.stderr)}")
        seconds, peak, temp = report.read().split()
    return Measurement(float(seconds), int(peak), done.stdout, int(temp))
