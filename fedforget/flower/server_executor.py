"""The server's executor, in the place of Flower's SuperExec.

SuperExec would start the app with its token on the command line, where every user can read it.
This takes the one run that the launcher submits, and carries it out in its own process.

Usage: python -m fedforget.flower.server_executor flwr-serverapp|flwr-simulation
"""

import sys
import time
from contextlib import closing, suppress
from importlib.metadata import entry_points

import httpx
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.interceptors import RuntimeVersionHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from fedforget.flower.private_socket import ADDRESS, call_through_socket


def carry_out(task_type: str) -> None:
    """A type of task has the name of Flower's command for it."""
    call_through_socket()
    command = entry_points(group="console_scripts")[task_type].load()
    token = _await_task(task_type)
    sys.argv[1:] = ["--insecure", "--runtime-api-address", ADDRESS, "--token", token]
    command()


def _await_task(task_type: str) -> str:
    """Returns its token."""
    wanted = AcquireTaskRequest(supported_task_types=[task_type])
    version = RuntimeVersionHttpInterceptor(component_name="SuperExec")
    with closing(RuntimeHttpClient.from_server_address(ADDRESS, True, None, [version])) as link:
        while True:
            with suppress(httpx.TransportError):  # Flower offers a lost task again
                if token := link.AcquireTask(wanted).token:
                    return str(token)
            time.sleep(0.1)


if __name__ == "__main__":
    carry_out(sys.argv[1])
