"""A client node: who it is, and which code carries out a message."""

import hashlib
import shutil
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from logging import WARNING
from pathlib import Path
from typing import Any

from filelock import FileLock
from flwr.app import RecordDict
from flwr.common import log

from client_app.analytic import stored_sums, subtracting
from client_app.analytic.stored_sums import StoredSums
from client_app.data import conventions
from client_app.data.data_status import DataCheck
from client_app.data.describing import retained_description
from client_app.data.inputs import stored_feature_files
from client_app.data.local_data import LocalData
from client_app.data.row_cache import purge_row_caches
from client_app.masking import Masker
from client_app.site import NodeSite
from client_app.site_settings import (
    as_configured,
    own_data_settings,
    own_policy,
    require_permitted,
    with_data_settings,
)
from client_app.state.arrays import FORMAT, Damaged, read_json, write_json
from client_app.state.base import PinnedBase
from client_app.state.manifest import FILE as MANIFEST_FILE
from client_app.state.manifest import Manifest
from client_app.state.memory import Memory
from client_app.state.reconciling import Reconciler
from strategies.codec import (
    EXTRA_TENSORS,
    OPEN_SEEDS,
    PROTOCOL,
    READY,
    SUBTRACT,
    TENSORS,
    THOROUGH,
    ClientHeader,
    DataStatus,
    Failure,
    Hello,
    ManifestRecord,
    ServerHeader,
    Taken,
)
from unlearning.audits import counting, language
from unlearning.data.datasets.items import read_items
from unlearning.data.inspection import surprises
from unlearning.data.opening import open_unchecked, source_of
from unlearning.data.reading import Reading
from unlearning.data.source import Description
from unlearning.errors import FedforgetError, InputError, Unavailable, WorkError
from unlearning.export.published import purge_published
from unlearning.io.files import make_private_directory, remove_partial_files, write_file
from unlearning.io.problems import BadData, listed, without_names
from unlearning.io.tensor_files import TensorFiles
from unlearning.local import evaluation
from unlearning.local.site import Step
from unlearning.methods.analytic.steps import RidgeForm
from unlearning.protocol.advice import forget_command
from unlearning.protocol.targets import Target
from unlearning.registry import load_method
from unlearning.rows.partition import client_ids
from unlearning.rows.table import Rows, owners_of, people_of
from unlearning.rows.target_set import TargetSet
from unlearning.settings import Recipe
from unlearning.tensors import Reply, packed_hashes

RECORD, NOTICE, SURPRISES = "node.json", "notice.txt", "warnings.txt"
_WARY = "wary"  # in the record: whether it has admitted rows only because they were protected
_SPARE_PARTS = 8  # cached beside those of the latest message
_COMMON_STEPS = evaluation.STEPS | counting.STEPS | language.STEPS
_COMMON_STEPS[READY] = lambda site: {}  # a site that could not answer has declined by now


class Node:
    def __init__(self, header: ServerHeader, config: Mapping[str, Any], state: RecordDict) -> None:
        """`state` is Flower's. It lasts from message to message, until the node is restarted."""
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
            self.recipe = as_configured(self.recipe, config)
            self.directory = Path(str(config["state"]))
            read_items.cache_clear()  # simulated clients share one pass, as they share a process
        else:
            raise InputError(
                'A node needs --node-config \'client-id="NAME" data="PATH" state="DIRECTORY"\'.'
            )
        make_private_directory(self.directory)
        # A message that the server gave up on may still be running in another process.
        self.lock = FileLock(self.directory / "lock")
        self.parts = TensorFiles(self.directory / "parts")
        self._repaired: list[str] = []  # files that were damaged, and are written anew
        self.record = self._read_record()
        self.client: str = self.record["client"]
        if not self.simulated:
            own = own_data_settings(config, self.record.get("data-settings", {}))
            self.recipe = with_data_settings(self.recipe, own)
            if own != self.record.get("data-settings", {}):
                self.record |= {"data-settings": own, "format": None}  # so that it is written anew
        self.recipe = conventions.with_remembered(self.recipe, self.directory)
        self.memory = Memory(self.directory, self.client, deployed=not self.simulated)
        try:
            self.memory.read()
        except Damaged as damage:
            self.memory.damaged = True
            self._repaired.append(str(damage))
        self.policy = own_policy({"trust-server": True} if self.simulated else config)
        self.kit = Path(config["kit"]) if config.get("kit") else None
        keys, secure = (
            self.directory if self.simulated else self.kit,
            self.recipe.secure_aggregation,
        )
        self.masker = Masker(self.client, self.directory, keys, state) if secure else None
        self._taken: list[Taken] = []
        self._unsearched: str | None = None
        self._described: Description | None = None
        self._hello: Hello | None = None
        self._rows: int | None = None
        self._flops = 0
        self._manifest: ManifestRecord | None = None
        self._data: DataStatus | None = None

    @cached_property
    def local_data(self) -> LocalData:
        purged, secret = self._excluded[0], bytes.fromhex(self.header.secret)
        place, as_last_read = (self.position, self.simulated), _only_computes(self.header)
        stamp = self.header.manifest.stamp if self.header.manifest else ""
        return LocalData(
            self.directory,
            self.client,
            self.recipe,
            secret,
            purged,
            *place,
            as_last_read,
            self.kit,
            stamp,
        )

    @cached_property
    def reconciler(self) -> Reconciler:
        header, undoable = self.header, self._excluded[1]
        barred = self.memory.barred(self.recipe.class_names)
        return Reconciler(self.local_data, header.manifest, header.recorded_round, undoable, barred)

    @cached_property
    def _excluded(self) -> tuple[TargetSet, TargetSet]:
        return self.memory.excluded(self.header, self.recipe.class_names)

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
            purge=self.record.get("purge", ""),
            lists=self.memory.digests,
            manifest=self._manifest,
            data=self._data,
            taken=self._taken,
            unsearched=self._unsearched,
            described=self._described,
            hello=self._hello,
            nonce=self.masker.nonce if self.masker else "",
            seeds=self.masker.seeds if self.masker and not failure else {},
            failure=failure,
        )

    def carry_out(self, carried: Reply) -> Reply:
        header = self.header
        if header.step == "hello":
            return self._handshake()
        if header.step != "check":  # until then no federation has been initialised
            if self.record.get("format") != FORMAT:
                self._write_record()
            self.memory.learn(header)
        if header.step == "remember":
            return {}
        if header.step == "purge":
            return self._purge()
        if header.step == OPEN_SEEDS and self.masker and header.attempt:
            self.masker.open_seeds(header.attempt, header.arguments["sealed"])
            return {}
        if header.step == "describe":
            self._report_data()
            self._described = retained_description(self.reconciler)
            return {}
        if header.step in ("data", "rebuild", "list-deleted"):
            return self._check_data()
        # Its policy holds up no purge and no check of its data.
        require_permitted(header, self.recipe, self.policy, self.reconciler.restarts)
        self._require_trusted(admits=header.rows == "new" or header.step == "check")
        step = partial(self._run_step, carried)
        try:
            return self.masker.answer(header, step) if self.masker else step()
        except BadData as error:
            if header.step == "check":
                raise
            raise Unavailable(
                f"Its data cannot be read. {without_names(error, self.recipe.data)}"
            ) from None
        except Unavailable:
            self._report_data()
            raise

    def _require_trusted(self, admits: bool) -> None:
        """Rows that came in unprotected can leave that way, but no others come or go."""
        is_wary = self.record.get(_WARY, False)
        if (admits or is_wary) and (why := self.policy.distrust(self.recipe)):
            raise Unavailable(why)
        if self.header.rows == "new" and is_wary == self.policy.trust_server:
            self.record[_WARY] = not is_wary
            self._write_record()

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

        if answer := self._subtracted():
            self._manifest = header.manifest
            self._note_taken(answer.located)
            return answer.reply
        device = str(self.config.get("device", header.device))
        site = NodeSite(
            header, self.reconciler, self.base, self.parts, per_round, device, self._sums
        )
        site.min_count = max(site.min_count, self.policy.min_count or 0)
        is_guarded = self.recipe.epsilon or not self.policy.trust_server
        site.withholds_below = site.min_count if is_guarded else self.policy.min_count or 0
        site.reports_ranks = not self.policy.min_count
        if header.step == "check":
            return site.check()
        finding = {"locate": site.locate, "list-near": site.list_near}.get(header.step)
        reply = finding() if finding else _step(header.step)(site)
        self._note_taken(site.located)
        self._unsearched = site.unsearched
        if "extra_step" in header.arguments:
            reply |= _step(header.arguments["extra_step"])(site)
        if header.arguments.get(SUBTRACT) and len(reply) == 1 and self._is_worth_indexing():
            with suppress(Unavailable):
                site.retained_sums()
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

    def _note_taken(self, located: list[Rows]) -> None:
        targets = map(Target.from_json, self.header.targets)
        for target, named in zip(targets, located, strict=False):
            rows = named.compress((named["content"] != b"") & target.has_ids)
            is_by_id = target.kind == "samples" and not target.near
            taken = Taken(
                marks=list(map(str, self.local_data.marker.of(rows))),
                owners=owners_of(rows) if is_by_id else [],
                shared=any(len(people_of(row)) > 1 for row in rows),
            )
            self._taken.append(taken)

    def _sums(self, cache: Path | None = None) -> StoredSums:
        header, form = self.header, self.base.form()
        assert isinstance(form, RidgeForm)
        is_plain = not (header.lifted or header.purged or header.undoable or self.memory.unlisted)
        listed = self.memory.forgotten.digest if is_plain else ""
        return StoredSums(self.reconciler, form, cache or self.directory / "cache", listed)

    def _subtracted(self) -> subtracting.Answer | None:
        header = self.header
        if self.recipe.epsilon:  # these sums have no noise
            return None
        if not header.arguments.get(SUBTRACT) or header.arguments.get(THOROUGH) or self._repaired:
            return None
        targets = list(map(Target.from_json, header.targets))
        return subtracting.answer(self._sums(), self.reconciler, self.memory.forgotten, targets)

    def _is_worth_indexing(self) -> bool:
        """For a site that holds nothing of this request, so that it answers the next quickly."""
        sums = self._sums()
        is_stale = subtracting.pending(sums, self.reconciler, self.memory.forgotten) is None
        return bool(sums.listed and is_stale and stored_feature_files(self.directory / "cache"))

    def _check_data(self) -> Reply:
        """Compare the disk with the manifest. The server may also want the missing rows' keys."""
        check = self._report_data()
        missing = check.missing
        # What it has reported holds until the server has trained on the new manifest.
        if self.header.step == "rebuild" and self.reconciler.manifest is None:
            if self.local_data.problem is not None or check.other_naming():
                raise Unavailable(str(check.blocking()))
            objection = self.policy.objection(self.recipe, self.reconciler.restarts)
            if objection := objection or self.policy.distrust(self.recipe):
                site = forget_command(Target("client", (self.client,)), None)
                raise Unavailable(f"{objection} Or else forget the site: {site}")
            self.reconciler.rebuild()
            self._manifest = self.reconciler.record()
        if "deleted" not in self.header.expects:
            return {}
        keys = packed_hashes(missing["key"])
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
            description, problem = source_of(self.recipe).description, None
        except InputError as error:  # it can still answer requests, from its manifest
            description, problem = None, without_names(error, self.recipe.data)
        objection = self._objection_to_joining() if self.header.base else None
        problem, key = objection or problem, None
        try:
            key = self.masker.public_key if self.masker else None
        except InputError as error:
            problem = str(error)
        if not self.position:  # simulated clients all read the same files
            self._tell_surprises()
        if description:
            _ = self.local_data.source  # which remembers how its files were read
        if self.header.base and not self.simulated:
            self.base.form()
            try:
                self.local_data.require_faultless()
            except InputError as error:
                problem = problem or without_names(error, self.recipe.data)
        self._hello = Hello(
            simulated_clients=self.simulated,
            data=None if objection else description,
            policy=self.policy,
            public_key=key,
            problem=problem and problem[:4000],
            recovery_record=self.memory.recovery_record,
            recovery_list=self.memory.recovery.entries,
        )
        return {}

    def _objection_to_joining(self) -> str | None:
        """Until a federation has begun, its server fits the recipe to the policy."""
        is_newcomer = not (self.directory / MANIFEST_FILE).exists()
        distrust = self.policy.distrust(self.recipe) if is_newcomer else None
        return self.policy.objection(self.recipe) or distrust

    def _tell_surprises(self) -> None:
        """Through Flower's log, and through a file that a kit's supervisor shows."""
        recipe, path = self.recipe, self.directory / SURPRISES
        try:
            texts = [one.text for one in surprises(recipe.data, recipe.task, Reading.of(recipe))]
            lines = [f"Warning: {text}" for text in dict.fromkeys(texts)]
            lines += ["`fedforget check` on the data says more."] * bool(lines)
        except InputError as error:
            lines = [] if self.simulated else [str(error)]
        if lines:
            log(WARNING, "%s", listed(lines))
        with suppress(OSError):
            path.unlink(missing_ok=True)
            if lines and not self.simulated:  # whose state lies within the server's
                write_file(path, listed(lines))

    def _purge(self) -> Reply:
        """Delete all that was derived from purged rows, and every superseded model."""
        remove_partial_files(self.directory)
        self.parts.keep(self.header.arguments["parts"])
        TensorFiles(self.directory / "kept").keep(self.header.arguments["handles"])
        for scratch in self.directory.glob("scratch-*"):
            shutil.rmtree(scratch)
        (self.directory / "missing.csv").unlink(missing_ok=True)  # format 1 listed rows there
        self.reconciler.purge()
        # A message's own word is not enough, since the rows could be released again after it.
        classes = self.recipe.class_names
        self.reconciler.releases.purge(self.memory.purged_for_good(classes), classes)
        self._purge_caches(self.local_data.purge())
        self.memory.compact()
        if self.header.manifest is not None:  # the server's digest of it covers the purged rows
            self._manifest = self.reconciler.record()
        current = Path(self.config["publish"]) if self.config.get("publish") else None
        purge_published(self.directory, current, self.header.arguments["models"])
        self.record["purge"] = self.header.arguments["id"]
        self._write_record()
        return {}

    def _purge_caches(self, on_disk: Rows) -> None:
        manifest = self.reconciler.manifest
        in_use = (manifest or Manifest()).in_use(self.header.recorded_round)
        with ExitStack() as stack:
            with suppress(FedforgetError):  # a purge must work even without the base model
                if manifest and (self.directory / stored_sums.FOLDER).exists():
                    live = self.reconciler.undoable.without(in_use)
                    stack.enter_context(self._sums().purging(manifest, live))
            stored_sums.discard_sums(self.directory)
            purge_row_caches(self.directory / "cache", on_disk["key"], in_use["key"])

    def _read_record(self) -> dict[str, Any]:
        federation = hashlib.sha256(self.header.secret.encode()).hexdigest()[:32]
        try:
            record = read_json(self.directory / RECORD, "federation", "client")
        except Damaged as damage:  # the manifest's stamps show whose state this is
            record = None
            self._repaired.append(str(damage))
        if record is None:
            return {"federation": federation, "client": self._name()}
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
        source = open_unchecked(self.recipe.data, self.recipe.task, Reading.of(self.recipe))
        return client_ids(source, self.recipe.partition, self.simulated)[self.position]


def _only_computes(header: ServerHeader) -> bool:
    """Whatever looks for rows, admits them or begins to train must see the data as it is now."""
    begins = header.round in (1, header.manifest and header.manifest.first_round)
    is_plain_step = header.step in _COMMON_STEPS or "." in header.step
    return is_plain_step and not (begins or header.rows == "new" or SUBTRACT in header.arguments)


def _shared(state: str) -> Path:
    """A simulated client may run on any worker, and must find its own files on each."""
    if not Path(state).is_dir():
        raise InputError(
            f"A worker on {socket.gethostname()} cannot see {state}. Put the state on a file "
            "system that all nodes of the Ray cluster share."
        )
    return Path(state)


def _step(name: str) -> Step:
    if name in _COMMON_STEPS:
        return _COMMON_STEPS[name]
    method, _, step = name.partition(".")
    return load_method(method).steps[step]
