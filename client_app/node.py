"""A client node: who it is, and which code carries out a message."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from flwr.app import RecordDict

from client_app.answering import answer
from client_app.call import Call, federation_of, kit_of
from client_app.data.local_data import Place
from client_app.hook import hook_of
from client_app.masking import Masker
from client_app.site_settings import as_configured, own_policy
from client_app.state import migration
from client_app.state.database import Facts, SiteDatabase
from client_app.state.files import Damaged, ModelFiles
from client_app.state.memory import Memory
from unlearning.data.datasets.items import read_items
from unlearning.data.opening import open_unchecked
from unlearning.data.reading import Reading
from unlearning.errors import Declined, InputError, Unavailable
from unlearning.io.files import make_private_directory
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.headers import PROTOCOL, ClientHeader, Failure, ServerHeader
from unlearning.protocol.steps import CHECK, HELLO, StepKind, function_of, kind_of
from unlearning.rows.partition import client_ids
from unlearning.settings import Recipe
from unlearning.tensors import Reply


def carry_out(call: Call, carried: Reply) -> Reply:
    """`carried` has the tensors that came with the header."""
    step = call.header.step
    if step not in (HELLO, CHECK):  # until then no federation has been initialised
        call.join()
    if kind_of(step) == StepKind.BOOKKEEPING:
        return function_of(step)(call)
    return answer(call, carried)


def reply_header(call: Call, failure: Failure | None = None) -> ClientHeader:
    masker = call.masker
    return ClientHeader(
        client=call.place.client,
        holds=call.files.parts.digests(),
        purge=call.database.facts.purge,
        lists=call.memory.digests,
        nonce=masker.nonce if masker else "",
        seeds=masker.seeds if masker and not failure else {},
        failure=failure,
        **vars(call.report),
    )


class Node:
    def __init__(self, header: ServerHeader, config: Mapping[str, Any]) -> None:
        if header.protocol != PROTOCOL:
            raise InputError("It runs another version of fedforget. Install the server's.")
        self._header = header
        self._config = config
        self._recipe = Recipe.model_validate(header.recipe)
        self._simulated: int | None = None
        self._position = 0
        if "client-id" not in config and "partition-id" in config:
            self._simulated = int(config["num-partitions"])
            self._position = int(config["partition-id"])
            self._state = _shared(header.simulation_state) / "clients" / str(self._position)
        elif all(str(config.get(key, "")) for key in ("client-id", "state")):
            self._state = Path(str(config["state"]))
            self._recipe = self._recipe if header.retired else self._configured()
            read_items.cache_clear()  # simulated clients share one pass, as they share a process
        else:
            raise InputError(
                'A node needs --node-config \'client-id="NAME" data="PATH" state="DIRECTORY"\'.'
            )

    def _configured(self) -> Recipe:
        try:
            return as_configured(self._recipe, self._config, self._files)
        except InputError as error:
            is_outside = self._header.model != DEFAULT_MODEL or not self._config.get("data")
            if is_outside and not self._files.manifest.exists():
                raise Declined(str(error)) from None
            raise

    @contextmanager
    def opened(self, flower_state: RecordDict) -> Iterator[Call]:
        """Flower's state lasts from message to message, until the node is restarted."""
        make_private_directory(self._state)
        # A message that the server gave up on may still be running in another process.
        database = SiteDatabase(self._state, self._header.model)
        with FileLock(self._state / "lock"), closing(database):
            repaired = []
            try:
                database.open()
                client, memory = self._read_state(database)
            except Damaged as damage:  # the manifest's stamps show whose state this is
                repaired.append(str(damage))
                database.begin_again(database.facts)
                client, memory = self._read_state(database)
            keys = self._state if self._simulated else kit_of(self._config)
            has_masks = self._recipe.secure_aggregation and not self._header.retired
            call = Call(
                self._header,
                self._config,
                Place(client, self._position, self._simulated),
                own_policy({"trust-server": True} if self._simulated else self._config),
                self._recipe,
                self._files,
                database,
                memory,
                Masker(client, database, keys, flower_state) if has_masks else None,
                hook_of(self._recipe).record,
                repaired,
            )
            _ = call.recipe  # which refuses settings of its own that cannot hold
            yield call

    @property
    def _files(self) -> ModelFiles:
        return ModelFiles.named(self._state, self._header.model)

    def _read_state(self, database: SiteDatabase) -> tuple[str, Memory]:
        if migration.is_due(database):
            if self._header.model != DEFAULT_MODEL:
                raise Unavailable("Its state has yet to be upgraded, by the first model's recipe.")
            self._client(migration.earlier_facts(self._state))
            of_the_method = hook_of(self._recipe).migrated_files
            migration.migrate(database, self._files, self._recipe, of_the_method)
        client = self._client(database.facts)
        return client, Memory(database, client, deployed=not self._simulated)

    def _client(self, facts: Facts) -> str:
        """Its name. Raises if the state is another's."""
        if not facts.federation:
            return self._name()
        if facts.federation != federation_of(self._header):
            raise InputError(
                f"{self._state} belongs to another federation. Give the state of this one, or "
                "a new one if this site has never taken part."
            )
        if not self._simulated and facts.client != self._name():
            raise InputError(
                f"{self._state} belongs to client {facts.client}. Set client-id to that, "
                "or use a new state."
            )
        return facts.client

    def _name(self) -> str:
        recipe = self._recipe
        if self._simulated is None:
            return str(self._config["client-id"])
        if not recipe.partition.startswith("column:"):
            return str(self._position)
        source = open_unchecked(recipe.data, recipe.task, Reading.of(recipe))
        return client_ids(source, recipe.partition, self._simulated)[self._position]


def _shared(state: str) -> Path:
    """A simulated client may run on any worker, and must find its own files on each."""
    if not Path(state).is_dir():
        raise InputError(
            f"A worker on {socket.gethostname()} cannot see {state}. Put the state on a file "
            "system that all nodes of the Ray cluster share."
        )
    return Path(state)
