"""Runs a command, and ends it with all its descendants when standard input closes.

The launcher holds the other end of that pipe, so nothing outlives it, even after `kill -9`.
Usage: keeper.py DIRECTORY_TO_REMOVE_AFTERWARDS SECONDS_OF_GRACE COMMAND...
"""

import ctypes
import select
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def main(directory: str, grace: str, *command: str) -> int:
    if sys.platform == "linux":  # orphans become this process's children instead of init's
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    keeper = psutil.Process()
    seen = set[psutil.Process]()
    while child.poll() is None and not select.select([sys.stdin], [], [], 0.5)[0]:
        if sys.platform != "linux":
            seen.update(keeper.children(recursive=True))
    if float(grace):  # a server needs none: it is built to die at any moment
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(float(grace))
    while alive := [p for p in {*seen, *keeper.children(recursive=True)} if p.is_running()]:
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(alive, timeout=0.1)
        seen.clear()
    if directory and select.select([sys.stdin], [], [], 0)[0]:  # else its logs are still wanted
        shutil.rmtree(directory, ignore_errors=True)
    return child.returncode or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
