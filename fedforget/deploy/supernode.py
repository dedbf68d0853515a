"""Flower's SuperNode, which here polls quickly and shows that it is connected.

It has no setting for its pauses, so its module's clock is replaced: 3 s stands for "no message",
and anything shorter for "waiting for the ClientApp".

Each answer of the SuperLink touches a file. Heartbeats go on during a transfer or a long step.

Usage: python -m fedforget.deploy.supernode FILE_TO_TOUCH SUPERNODE_ARGUMENTS...
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from flwr.client.grpc_rere_client import connection
from flwr.supercore.grpc import create_channel
from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from fedforget.deploy.pace import Pace, hasten

_IDLE_SECONDS = 3


class TouchOnAnswer(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, path: Path) -> None:
        self._path = path

    def intercept_unary_unary(
        self, continuation: Callable[..., Any], client_call_details: Any, request: Any
    ) -> Any:
        outcome = continuation(client_call_details, request)
        if outcome.exception() is None:
            self._path.touch()
        return outcome


def main() -> None:
    touch, pace = TouchOnAnswer(Path(sys.argv.pop(1))), Pace(slowest=_IDLE_SECONDS)

    def watched_channel(**arguments: Any) -> grpc.Channel:
        return grpc.intercept_channel(create_channel(**arguments), touch)

    def sleep(seconds: float) -> None:
        if seconds < _IDLE_SECONDS:
            pace.hurry()
        time.sleep(pace.pause())

    vars(connection)["create_channel"] = watched_channel
    vars(start_client_internal)["time"] = SimpleNamespace(sleep=sleep)
    hasten(start_client_internal, "pull_objects")
    flower_supernode()


if __name__ == "__main__":
    main()
