"""Runs a command, and writes its wall time, peak resident memory and peak temporary disk to a file.

A child inherits its parent's peak across exec, so the harness, which has held whole tables,
cannot measure its own children. This process stays a few megabytes small.
"""

import os
import sys
import threading
import time


def unnamed_bytes(process: int) -> int:
    """The disk space of the files that it has open, and that are in no folder."""
    folder, total = f"/proc/{process}/fd", 0
    try:
        for descriptor in os.listdir(folder):
            status = os.stat(f"{folder}/{descriptor}")
            total += status.st_blocks * 512 * (status.st_nlink == 0)
    except OSError:
        pass
    return total


def main(report: str, command: list[str]) -> int:
    start, temp = time.perf_counter(), [0]
    process = os.posix_spawnp(command[0], command, os.environ)

    def watch() -> None:
        while True:
            temp[0] = max(temp[0], unnamed_bytes(process))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    _, status, usage = os.wait4(process, 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(report, "w", encoding="ascii") as file:
        file.write(f"{seconds} {peak} {temp[0]}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
