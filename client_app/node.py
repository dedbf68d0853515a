"""A client node: who it is, and which code carries out an order."""

import hashlib
import json
import shutil
import socket
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from client_app.holdings import Holdings
from client_app.memory import Memory
from client_app.row_cache import purge_row_caches
from client_app.site import NodeSite, form_with_base
from strategies.codec import ASIDE, GIVEN, PROTOCOL, Envelope, Failure, Hello, Order
from unlearning import evaluation
from unlearning.audits import counting
from unlearning.data.partition import client_ids
from unlearning.data.problems import without_names
from unlearning.data.sources import open_source
from unlearning.errors import InputError, WorkError
from unlearning.files import remove_partial_files, write_file
from unlearning.registry import load_method
from unlearning.settings import Recipe
from unlearning.site import Step
from unlearning.targets import Target
from unlearning.tensor_files import TensorFiles
from unlearning.tensors import Reply

FORMAT = 1
_SPARE_PARTS = 8  # cached beside those of the latest order
_COMMON_STEPS = evaluation.STEPS | counting.STEPS


class Node:
    def __init__(self, order: Order, config: Mapping[str, Any]) -> None:
        if order.protocol != PROTOCOL:
            raise InputError("It runs another version of fedforget. Install the server's.")
        self.order = order
        self.config = config
        self.recipe = Recipe.model_validate(order.recipe)
        self.simulated: int | None = None
        self.position = 0
        if "client-id" not in config and "partition-id" in config:
            self.simulated, self.position = (
                int(config["num-partitions"]),
                int(config["partition-id"]),
            )
            self.directory = _shared(order.simulation_state) / "clients" / str(self.position)
        elif all(str(config.get(key, "")) for key in ("client-id", "data", "state")):
            self.recipe = _as_configured(self.recipe, config)
            self.directory = Path(str(config["state"]))
        else:
            raise InputError(
                'A node needs --node-config \'client-id="NAME" data="PATH" state="DIRECTORY"\'.'
            )
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A message that the server gave up on may still be running in another process.
        self.lock = FileLock(self.directory / "lock")
        self.parts = TensorFiles(self.directory / "parts")
        self.record = self._read_record()
        self.client: str = self.record["client"]
        self.memory = Memory(self.directory)
        self._hello: Hello | None = None
        self._rows: int | None = None
        self._flops = 0

    @cached_property
    def holdings(self) -> Holdings:
        purged = list(dict.fromkeys([*self.memory.purged, *self._purged()]))
        secret = bytes.fromhex(self.order.secret)
        return Holdings(
            self.directory, self.client, self.recipe, secret, purged, self.position, self.simulated
        )

    def envelope(self, failure: Failure | None = None) -> Envelope:
        return Envelope(
            client=self.client,
            holds=self.parts.digests(),
            rows=self._rows,
            flops=self._flops,
            purges=self.record["purges"],
            head=str(self.memory.memo.head["hash"]) if self.memory.memo else None,
            hello=self._hello,
            failure=failure,
        )

    def carry_out(self, carried: Reply) -> Reply:
        order = self.order
        if order.step == "hello":
            return self._greet()
        if order.step != "check":  # until then no federation has been founded
            if not (self.directory / "node.json").exists():
                self._write_record()
            if not self.simulated:
                self.memory.learn(self._purged(), order.memo)
        if order.step == "remember":
            return {}
        if order.step == "purge":
            return self._purge()
        fleeting = {name: carried.pop(name, {}) for name in (GIVEN, ASIDE)}
        needed = [digest for model in order.models for digest in model]
        for digest, tensors in carried.items():
            if self.parts.put(tensors) != digest:
                raise WorkError("A part of the model was damaged on its way. Try again.")
        if needed:
            self.parts.keep(needed, spare=_SPARE_PARTS)
        for scratch in self.directory.glob("scratch-*"):
            if scratch.name != f"scratch-{order.scratch}":
                shutil.rmtree(scratch)

        device = str(self.config.get("device", order.device))
        site = NodeSite(order, self.holdings, self.parts, fleeting, device)
        if order.step == "check":
            return site.check()
        reply = site.locate() if order.step == "locate" else _step(order.step)(site)
        if "rider" in order.arguments:
            reply |= _step(order.arguments["rider"])(site)
        self._flops = site.flops  # the curve is no part of the work
        if "curve" in order.expects and order.step != "glance":
            reply |= evaluation.glance(site)
        if not order.targets and not order.scratch:
            self._rows = site.rows_trained_on()
        return reply

    def _greet(self) -> Reply:
        try:
            description, problem = open_source(self.recipe.data, self.recipe.task).description, None
        except InputError as error:  # it can still answer requests, from its manifest
            description, problem = None, without_names(error)
        if self.order.base and not self.simulated:
            form_with_base(self.recipe, self.order.base)
            problem = problem or self.holdings.discrepancy()
        self._hello = Hello(
            simulated_clients=self.simulated,
            data=description,
            problem=problem and problem[:4000],
            memo=self.memory.memo,
        )
        return {}

    def _purged(self) -> list[Target]:
        return [Target.from_json(target) for target in self.order.purged]

    def _purge(self) -> Reply:
        """Delete all that was derived from purged rows, and every superseded model."""
        remove_partial_files(self.directory)
        self.parts.keep(self.order.arguments["parts"])
        TensorFiles(self.directory / "kept").keep(self.order.arguments["handles"])
        for scratch in self.directory.glob("scratch-*"):
            shutil.rmtree(scratch)
        remaining = self.holdings.purge()
        purge_row_caches(self.directory / "cache", np.unique(remaining["key"]))
        self.record["purges"] = self.order.arguments["number"]
        self._write_record()
        return {}

    def _read_record(self) -> dict[str, Any]:
        federation = hashlib.sha256(self.order.secret.encode()).hexdigest()[:32]
        path = self.directory / "node.json"
        if not path.exists():
            return {"format": FORMAT, "federation": federation, "client": self._name(), "purges": 0}
        record: dict[str, Any] = json.loads(path.read_text())
        if record["format"] > FORMAT:
            raise InputError(f"{self.directory} was written by a newer fedforget. Upgrade.")
        if record["federation"] != federation:
            raise InputError(f"{self.directory} belongs to another federation. Use a new state.")
        if not self.simulated and record["client"] != self._name():
            raise InputError(
                f"{self.directory} belongs to client {record['client']}. Set client-id to that, "
                "or use a new state."
            )
        return record

    def _write_record(self) -> None:
        write_file(self.directory / "node.json", json.dumps(self.record))

    def _name(self) -> str:
        if self.simulated is None:
            return str(self.config["client-id"])
        if not self.recipe.partition.startswith("column:"):
            return str(self.position)
        source = open_source(self.recipe.data, self.recipe.task)
        return client_ids(source, self.recipe.partition, self.simulated)[self.position]


def _shared(state: str) -> Path:
    """A simulated client may run on any worker, and must find its own files on each."""
    if not Path(state).is_dir():
        raise InputError(
            f"A worker on {socket.gethostname()} cannot see {state}. Put the state on a file "
            "system that all nodes of the Ray cluster share."
        )
    return Path(state)


def _as_configured(recipe: Recipe, config: Mapping[str, Any]) -> Recipe:
    """A deployed node reads and imports only what its own configuration names."""
    allowed = [name.strip() for name in str(config.get("allow", "")).split(",")]
    if recipe.factory and recipe.factory not in allowed:
        raise InputError(
            f"It may not import {recipe.factory}. Once its site has read that code, start it with "
            f"allow={recipe.factory}"
        )
    if recipe.weights and not config.get("weights"):
        raise InputError("The model starts from a file of weights. Start it with weights=ITS_COPY")
    weights = recipe.weights and str(config["weights"])
    return recipe.model_copy(update={"data": str(config["data"]), "weights": weights})


def _step(name: str) -> Step:
    if name in _COMMON_STEPS:
        return _COMMON_STEPS[name]
    method, _, step = name.partition(".")
    return load_method(method).steps[step]
