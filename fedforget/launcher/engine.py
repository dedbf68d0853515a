"""Flower's simulation engine with forked workers, in the place of Flower's SuperExec and Ray.

Starting Ray, and importing PyTorch again in each of its workers, takes longer than a small run.
Here the app is imported once, while the SuperLink starts, and the workers inherit it. So it is the
installed code that runs, of which the bundle is a copy.

It uses Flower's internals, as far as the pin of flwr's version allows.

Usage: python -m fedforget.launcher.engine SUPERLINK_ADDRESS WORKERS
"""

import gc
import importlib
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from queue import Empty, Queue, SimpleQueue
from types import SimpleNamespace

import httpx
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.fleet.vce.backend import Backend
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkState, linkstate_factory
from flwr.simulation.app import flwr_simulation
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import RuntimeVersionHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from client_app.app import app

_addressees = SimpleQueue[int]()  # a node for each message that is stored


def _answer(message: Message, context: Context) -> tuple[Message, Context]:
    return app(message, context), context


class ForkedWorkers(Backend):
    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"))
        self._pool.submit(int).result()  # they are forked now, before there is a thread or a lock

    def build(self, app_fn: Callable[[], ClientApp]) -> None:
        """They have the app already."""

    @property
    def num_workers(self) -> int:
        """Flower has a thread for each. One more keeps a message ready for the next worker."""
        return self._count + 1

    def is_worker_idle(self) -> bool:
        return True

    def terminate(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def process_message(self, message: Message, context: Context) -> tuple[Message, Context]:
        return self._pool.submit(_answer, message, context).result()


class AnnouncingLinkState(InMemoryLinkState):
    def store_message_ins(self, message: Message) -> str | None:
        stored = super().store_message_ins(message)
        _addressees.put(message.metadata.dst_node_id)
        return stored


def _hand_out(state: LinkState, queue: Queue[Message], _: object, stop: threading.Event) -> None:
    """Flower would go through all open messages once for each node, ten times a second."""
    while not stop.is_set():
        with suppress(Empty):
            for message in state.get_message_ins(_addressees.get(timeout=1), limit=1):
                queue.put(message)


def _await_run(address: str) -> str:
    """Returns the token of its task."""
    wanted = AcquireTaskRequest(supported_task_types=[TaskType.SIMULATION])
    version = RuntimeVersionHttpInterceptor(component_name="SuperExec")
    with closing(RuntimeHttpClient.from_server_address(address, True, None, [version])) as link:
        while True:
            with suppress(httpx.TransportError):  # Flower offers a lost task again
                if token := link.AcquireTask(wanted).token:
                    return str(token)
            time.sleep(0.1)


def main(address: str, count: str) -> None:
    gc.freeze()  # or each worker's collector would copy the pages that they share
    workers = ForkedWorkers(int(count))
    importlib.import_module("server_app.app")
    gc.freeze()
    # Flower imports its backend when it needs it, and so finds this one without importing Ray.
    backend = SimpleNamespace(RayBackend=lambda config: workers)
    sys.modules[f"{Backend.__module__.rpartition('.')[0]}.raybackend"] = backend  # type: ignore[assignment]
    vars(linkstate_factory)["InMemoryLinkState"] = AnnouncingLinkState
    vars(vce_api)["add_messages_to_queue"] = _hand_out
    sys.argv[1:] = ["--insecure", "--runtime-api-address", address, "--token", _await_run(address)]
    flwr_simulation()


if __name__ == "__main__":
    main(*sys.argv[1:])
