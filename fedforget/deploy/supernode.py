"""Flower's SuperNode, which here polls quickly and shows that it is connected.

It has no setting for its pauses, so its module's clock is replaced: 3 s stands for "no message",
and anything shorter for "waiting for the ClientApp".

Usage: python -m fedforget.deploy.supernode FILE_TO_TOUCH SUPERNODE_ARGUMENTS...
"""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from fedforget.deploy.pace import Pace, hasten

_IDLE_SECONDS = 3


def main() -> None:
    connected, pace = Path(sys.argv.pop(1)), Pace(slowest=_IDLE_SECONDS)

    def sleep(seconds: float) -> None:
        connected.touch()
        if seconds < _IDLE_SECONDS:
            pace.hurry()
        time.sleep(pace.pause())

    vars(start_client_internal)["time"] = SimpleNamespace(sleep=sleep)
    hasten(start_client_internal, "pull_objects")
    flower_supernode()


if __name__ == "__main__":
    main()
