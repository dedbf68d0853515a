"""A client node: who it is, and which code carries out a message."""

import hashlib
import shutil
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from client_app.base import PinnedBase
from client_app.data_status import DataCheck
from client_app.local_data import LocalData
from client_app.memory import Memory
from client_app.reconciling import Reconciler
from client_app.row_cache import purge_row_caches
from client_app.site import NodeSite
from client_app.stored import FORMAT, Damaged, read_json, write_json
from strategies.messaging.codec import (
    EXTRA_TENSORS,
    PROTOCOL,
    TENSORS,
    ClientHeader,
    DataStatus,
    Failure,
    Hello,
    ManifestRecord,
    ServerHeader,
)
from unlearning.audits import counting
from unlearning.data.partition import client_ids
from unlearning.data.problems import BadData, without_names
from unlearning.data.sources import open_source, open_unchecked
from unlearning.errors import InputError, Unavailable, WorkError
from unlearning.io.files import remove_partial_files, write_file
from unlearning.io.tensor_files import TensorFiles
from unlearning.local import evaluation
from unlearning.local.site import Step
from unlearning.registry import load_method
from unlearning.settings import Recipe
from unlearning.targets import Target
from unlearning.tensors import Reply

RECORD, NOTICE = "node.json", "notice.txt"
_SPARE_PARTS = 8  # cached beside those of the latest message
_COMMON_STEPS = evaluation.STEPS | counting.STEPS


class Node:
    def __init__(self, header: ServerHeader, config: Mapping[str, Any]) -> None:
        if header.protocol != PROTOCOL:
            raise InputError("It runs another version of fedforget. Install the server's.")
        self.header = header
        self.config = config
        self.recipe = Recipe.model_validate(header.recipe)
        self.simulated: int | None = None
        self.position = 0
        if "client-id" not in config and "partition-id" in config:
            self.simulated = int(config["num-partitions"])
            self.position = int(config["partition-id"])
            self.directory = _shared(header.simulation_state) / "clients" / str(self.position)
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
        self._repaired: list[str] = []  # files that were damaged, and are written anew
        self.record = self._read_record()
        self.client: str = self.record["client"]
        self.memory = Memory(self.directory)
        try:
            self.memory.read()
        except Damaged as damage:
            self.memory.damaged = True
            self._repaired.append(str(damage))
        self._hello: Hello | None = None
        self._rows: int | None = None
        self._flops = 0
        self._manifest: ManifestRecord | None = None
        self._data: DataStatus | None = None

    @cached_property
    def local_data(self) -> LocalData:
        purged = list(dict.fromkeys([*self.memory.purged, *self._purged()]))
        secret = bytes.fromhex(self.header.secret)
        return LocalData(
            self.directory, self.client, self.recipe, secret, purged, self.position, self.simulated
        )

    @cached_property
    def reconciler(self) -> Reconciler:
        header, undoable = self.header, list(map(Target.from_json, self.header.undoable))
        return Reconciler(self.local_data, header.manifest, header.recorded_round, undoable)

    @cached_property
    def base(self) -> PinnedBase:
        """Simulated clients share the server's copy."""
        state = Path(self.header.simulation_state) if self.simulated else self.directory
        return PinnedBase(self.recipe, self.header, state, str(self.config.get("base", "")))

    def reply_header(self, failure: Failure | None = None) -> ClientHeader:
        return ClientHeader(
            client=self.client,
            holds=self.parts.digests(),
            rows=self._rows,
            flops=self._flops,
            purges=self.record["purges"],
            head=str(kept.head["hash"]) if (kept := self.memory.recovery_record) else None,
            manifest=self._manifest,
            data=self._data,
            hello=self._hello,
            failure=failure,
        )

    def carry_out(self, carried: Reply) -> Reply:
        header = self.header
        if header.step == "hello":
            return self._handshake()
        if header.step != "check":  # until then no federation has been initialised
            if self.record.get("format") != FORMAT:
                self._write_record()
            if not self.simulated:
                self.memory.learn(self._purged(), header.recovery_record)
        if header.step == "remember":
            return {}
        if header.step == "purge":
            return self._purge()
        if header.step in ("data", "rebuild", "list-deleted"):
            return self._check_data()
        try:
            return self._run_step(carried)
        except BadData as error:
            if header.step == "check":
                raise
            raise Unavailable(f"Its data cannot be read. {without_names(error)}") from None
        except Unavailable:
            self._report_data()
            raise

    def _run_step(self, carried: Reply) -> Reply:
        header = self.header
        per_round = {name: carried.pop(name, {}) for name in (TENSORS, EXTRA_TENSORS)}
        needed = [digest for model in header.models for digest in model]
        for digest, tensors in carried.items():
            if self.parts.put(tensors) != digest:
                raise WorkError("A part of the model was damaged on its way. Try again.")
        if needed:
            self.parts.keep(needed, spare=_SPARE_PARTS)
        for scratch in self.directory.glob("scratch-*"):
            if scratch.name != f"scratch-{header.scratch}":
                shutil.rmtree(scratch)

        device = str(self.config.get("device", header.device))
        site = NodeSite(header, self.reconciler, self.base, self.parts, per_round, device)
        if header.step == "check":
            return site.check()
        reply = site.locate() if header.step == "locate" else _step(header.step)(site)
        if "extra_step" in header.arguments:
            reply |= _step(header.arguments["extra_step"])(site)
        self._flops = site.flops  # the curve is no part of the work
        if "curve" in header.expects and header.step != "glance":
            reply |= evaluation.sampled_scores(site)
        if not header.targets and not header.scratch:
            self._rows = site.rows_trained_on()
        if header.rows == "new" or site.lacks_rows or self._repaired:
            self._report_data()
        elif header.manifest is not None:  # or the site would have refused
            self._manifest = header.manifest if header.manifest.stamp else self.reconciler.record()
        return reply

    def _check_data(self) -> Reply:
        """Compare the disk with the manifest. The server may also want the missing rows' keys."""
        check = self._report_data()
        missing = check.missing
        # What it has reported holds until the server has trained on the new manifest.
        if self.header.step == "rebuild" and self.reconciler.manifest is None:
            if self.local_data.problem is not None:
                raise Unavailable(str(check.blocking()))
            self.reconciler.rebuild()
            self._manifest = self.reconciler.record()
        if "deleted" not in self.header.expects:
            return {}
        packed = np.frombuffer(bytes.fromhex(missing["key"].tobytes().decode()), np.uint8)
        keys = torch.from_numpy(packed.reshape(-1, 16).copy())
        wanted = self.header.expects["deleted"].fields["keys"][1]
        return {"deleted": {"keys": keys}} if keys.shape == wanted else {}

    def _report_data(self) -> DataCheck:
        """The server is told, and through a file this site's own log."""
        check = DataCheck(self.reconciler, self.header)
        self._data, self._manifest = check.status(), self.reconciler.record()
        repaired = [*self._repaired, *(self.local_data.damaged if self._data.reconciled else ())]
        lines = [f"{damage} It has been rebuilt." for damage in repaired]
        text = "\n".join(filter(None, [*lines, self._data.left_out, self._data.blocking]))
        path = self.directory / NOTICE
        with suppress(OSError):  # the server has been told in any case
            if not text:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != text.encode():
                write_file(path, text)
        return check

    def _handshake(self) -> Reply:
        try:
            description, problem = open_source(self.recipe.data, self.recipe.task).description, None
        except InputError as error:  # it can still answer requests, from its manifest
            description, problem = None, without_names(error)
        if self.header.base and not self.simulated:
            self.base.form()
            try:
                self.local_data.require_faultless()
            except InputError as error:
                problem = problem or without_names(error)
        self._hello = Hello(
            simulated_clients=self.simulated,
            data=description,
            problem=problem and problem[:4000],
            recovery_record=self.memory.recovery_record,
        )
        return {}

    def _purged(self) -> list[Target]:
        return [Target.from_json(target) for target in self.header.purged]

    def _purge(self) -> Reply:
        """Delete all that was derived from purged rows, and every superseded model."""
        remove_partial_files(self.directory)
        self.parts.keep(self.header.arguments["parts"])
        TensorFiles(self.directory / "kept").keep(self.header.arguments["handles"])
        for scratch in self.directory.glob("scratch-*"):
            shutil.rmtree(scratch)
        (self.directory / "missing.csv").unlink(missing_ok=True)  # format 1 listed rows there
        self.reconciler.purge()
        remaining = self.local_data.purge()
        purge_row_caches(self.directory / "cache", np.unique(remaining["key"]))
        self.record["purges"] = self.header.arguments["number"]
        self._write_record()
        if self.header.manifest is not None:  # the server's digest of it covers the purged rows
            self._manifest = self.reconciler.record()
        return {}

    def _read_record(self) -> dict[str, Any]:
        federation = hashlib.sha256(self.header.secret.encode()).hexdigest()[:32]
        try:
            record = read_json(self.directory / RECORD, "federation", "client", "purges")
        except Damaged as damage:  # the manifest's stamps show whose state this is
            record = None
            self._repaired.append(str(damage))
        if record is None:
            return {"federation": federation, "client": self._name(), "purges": 0}
        if record["federation"] != federation:
            raise InputError(
                f"{self.directory} belongs to another federation. Give the state of this one, or "
                "a new one if this site has never taken part."
            )
        if not self.simulated and record["client"] != self._name():
            raise InputError(
                f"{self.directory} belongs to client {record['client']}. Set client-id to that, "
                "or use a new state."
            )
        return record

    def _write_record(self) -> None:
        write_json(self.directory / RECORD, self.record)

    def _name(self) -> str:
        if self.simulated is None:
            return str(self.config["client-id"])
        if not self.recipe.partition.startswith("column:"):
            return str(self.position)
        source = open_unchecked(self.recipe.data, self.recipe.task)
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
    weights = recipe.weights and str(config.get("weights", ""))
    if recipe.weights and not weights:
        if not config.get("base") and not (Path(str(config["state"])) / "base").exists():
            raise InputError(
                "The model starts from a file of weights. Start it with weights=ITS_COPY"
            )
        weights = "the server's file of weights"  # the pinned base stands in for it
    return recipe.model_copy(update={"data": str(config["data"]), "weights": weights})


def _step(name: str) -> Step:
    if name in _COMMON_STEPS:
        return _COMMON_STEPS[name]
    method, _, step = name.partition(".")
    return load_method(method).steps[step]
