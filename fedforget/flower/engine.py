"""Flower's simulation engine with forked workers, in the place of Ray.

Starting Ray, and importing PyTorch again in each of its workers, takes longer than a small run.
Here the app is imported once, while the SuperLink starts, and the workers inherit it. So it is the
installed code that runs, of which the bundle is a copy.

It uses Flower's internals, as far as the pin of flwr's version allows.

Usage: python -m fedforget.flower.engine FILE

The launcher writes the numbers of workers and GPUs into the file once it knows them.
"""

import importlib
import importlib.util
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from queue import Empty, Queue, SimpleQueue
from types import SimpleNamespace

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.fleet.vce.backend import Backend
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkState, linkstate_factory
from flwr.supercore.constant import TaskType

from fedforget.flower.importing import uncollected
from fedforget.flower.patching import patch
from fedforget.flower.server_executor import carry_out
from unlearning.errors import WorkError

_addressees = SimpleQueue[int]()  # a node for each message that is stored


def _answer(message: Message, context: Context) -> tuple[Message, Context]:
    from client_app.app import app

    return app(message, context), context


def _take_gpu(waiting: "multiprocessing.SimpleQueue[str]") -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = waiting.get()


class ForkedWorkers(Backend):
    def __init__(self, count: int, gpus: int) -> None:
        context = multiprocessing.get_context("fork")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else range(gpus)
        waiting = context.SimpleQueue()
        for worker in range(count):
            waiting.put(str(names[worker % gpus]) if gpus else "")
        self._count = count
        self._pool = ProcessPoolExecutor(count, context, _take_gpu, (waiting,))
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


def main(file: str) -> None:
    with uncollected():
        importlib.import_module("client_app.app")
    while not Path(file).exists():
        time.sleep(0.02)
    workers = ForkedWorkers(*map(int, Path(file).read_text().split()))
    with uncollected():
        importlib.import_module("server_app.app")
    # Flower imports its backend when it needs it, and so finds this one without importing Ray.
    backend = SimpleNamespace(RayBackend=lambda config: workers)
    with_ray = f"{Backend.__module__.rpartition('.')[0]}.raybackend"
    if importlib.util.find_spec(with_ray) is None:
        raise WorkError(f"There is no {with_ray}. Install the pinned version of Flower.")
    sys.modules[with_ray] = backend  # type: ignore[assignment]
    if importlib.util.find_spec("ray") is None:  # Flower only looks whether it is there
        sys.modules["ray"] = importlib.util.module_from_spec(ModuleSpec("ray", None))
    patch(linkstate_factory, "InMemoryLinkState", AnnouncingLinkState)
    patch(vce_api, "add_messages_to_queue", _hand_out)
    carry_out(TaskType.SIMULATION)


if __name__ == "__main__":
    main(*sys.argv[1:])
