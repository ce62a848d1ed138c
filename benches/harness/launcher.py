"""Runs a command, and writes its wall time and peak resident memory to a file.

A child inherits its parent's peak across exec, so the harness, which has held whole tables,
cannot measure its own children. This process stays a few megabytes small.
"""

import os
import sys
import time


def main(report: str, command: list[str]) -> int:
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    with open(report, "w", encoding="ascii") as file:
        file.write(f"{seconds} {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
