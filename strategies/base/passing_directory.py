"""A temporary directory that outlasts neither its owner nor this process.

Flower ends a ServerApp without running any clean-up code. So a second process removes the
directory, when it gets a line or its standard input closes.
"""

import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

_SWEEP = "import shutil, sys; sys.stdin.readline(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class PassingDirectory:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="fedforget-")).absolute()
        self._sweeper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SWEEP, self.path],
            stdin=subprocess.PIPE,
            start_new_session=True,  # so that it outlives a signal to this process's group
        )

    def end_with(self, owner: object) -> None:
        weakref.finalize(owner, self._sweeper.communicate, b"\n")
