"""The interactive shell, driven through a pseudo-terminal."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pexpect  # type: ignore[import-untyped]

from harness import Icefold

PROMPT = r"(icefold:\w+| +\.\.\.)> "
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
#: The line editor switches bracketed paste on when it starts to read a line, and off at the end.
READING, DONE_READING = "\x1b[?2004h", "\x1b[?2004l"
REDRAW = "\x0c"
LINES, COLUMNS = 50, 200


def start(
    icefold: Icefold, command: Sequence[str], environment: Mapping[str, str]
) -> "pexpect.spawn[str]":
    """Run `command` on a terminal of its own."""
    terminal = pexpect.spawn(
        command[0],
        list(command[1:]),
        env={**icefold.environment, "TERM": "xterm", **environment},
        cwd=icefold.home,
        dimensions=(LINES, COLUMNS),
        encoding="utf-8",
        timeout=60,
    )
    terminal.delaybeforesend = None
    return terminal


def plain(text: object) -> str:
    return ESCAPE.sub("", str(text)).replace("\r", "")


class Shell:
    def __init__(self, icefold: Icefold, history: Path, **environment: str) -> None:
        environment["ICEFOLD_HISTORY"] = str(history)
        self.terminal = start(icefold, icefold.command, environment)
        self.output()

    def output(self) -> str:
        """Wait for the next prompt, and return what was printed before it."""
        self.terminal.expect_exact(READING)
        text = plain(self.terminal.before)
        self.terminal.expect(PROMPT)
        self.prompt = self.terminal.after
        return text

    def submit(self, keys: str) -> None:
        self.terminal.send(keys + "\r")
        self.terminal.expect_exact(DONE_READING)

    def enter(self, keys: str) -> str:
        self.submit(keys)
        return self.output()

    def completed(self, keys: str) -> str:
        """Return the line as Tab leaves it, and then drop it."""
        self.terminal.send(f"{keys}\t§{REDRAW}")
        self.terminal.expect(r"\x1b\[H\x1b\[2?J.*?> (.*?)§")
        line = plain(self.terminal.after).partition("> ")[2].removesuffix("§")
        self.terminal.sendintr()
        self.output()
        return line

    def exit_status(self) -> int | None:
        self.terminal.expect(pexpect.EOF)
        status: int | None = self.terminal.wait()
        return status
