"""The `icefold` command, run as a script would run it."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import TIMEOUT_SECONDS, Icefold
from rows import Row


@dataclass
class Output:
    out: str
    err: str


class Command:
    """Runs the binary with no flags of its own, in an empty folder."""

    def __init__(self, root: Path) -> None:
        icefold = Icefold(root / "unused")
        self.binary, self.folder = icefold.command[0], icefold.home
        self.environment = icefold.environment

    def __call__(self, *arguments: str, stdin: bytes = b"", status: int = 0) -> Output:
        done = subprocess.run(
            [self.binary, *arguments],
            input=stdin,
            capture_output=True,
            cwd=self.folder,
            env=self.environment,
            timeout=TIMEOUT_SECONDS,
        )
        output = Output(done.stdout.decode(), done.stderr.decode())
        assert done.returncode == status, output.err
        return output

    def csv(self, *arguments: str, stdin: bytes = b"", status: int = 0) -> Output:
        return self("--format", "csv", *arguments, stdin=stdin, status=status)

    def results(self, sql: str) -> list[list[Row]]:
        """Run statements, and return the rows of each that has a result."""
        return [json.loads(line) for line in self("--format", "json", "-c", sql).out.splitlines()]

    def script(self, name: str, text: str, encoding: str = "utf-8") -> str:
        (self.folder / name).write_bytes(text.encode(encoding))
        return name
