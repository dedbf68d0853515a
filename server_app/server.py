"""What every job works with: the ledger, the store, the clients and the base."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from queue import Queue
from typing import Any

from sqlalchemy import delete, false, select
from sqlalchemy.orm import Session

from server_app.events import Events
from server_app.kit_status import read_kit_status
from server_app.ledger import lookup, tables
from server_app.ledger.database import Ledger
from server_app.ledger.documents import round_in_words
from server_app.ledger.privacy import releases_of
from server_app.ledger.store import ModelStore
from server_app.ledger.tables import Version, VersionPart
from server_app.lists import LedgerLists
from server_app.receipts.issuing import Receipts
from server_app.state import State
from strategies.base.method import ServerMethod, load_strategy
from strategies.codec import ManifestRecord
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.context import Checkpoint, Checkpointer, Cost, JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.model import Model
from unlearning.models.forms import Form
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target
from unlearning.settings import Settings

_REFERENCE = "reference/"
_RECENT = 20_000  # parts, which fit into one query


@dataclass
class Server:
    state: State
    ledger: Ledger
    events: Events
    federation: Federation
    form: Form
    store: ModelStore
    receipts: Receipts
    last_round: Json = field(default_factory=dict)
    progress: str | None = None  # of the job that is running
    stalled: str = ""  # why the job loop can begin no work, if so
    _deferred: Queue[tuple[Callable[[], Any], Future[Any]]] = field(default_factory=Queue)

    @property
    def settings(self) -> Settings:
        return self.federation.settings

    @property
    def clients(self) -> ClientManager:
        return self.federation.clients

    @property
    def provisioned(self) -> set[str]:
        """The sites that have joined, that have a kit, or that have tried to join."""
        now = self.clients.snapshot
        return {*now.known, *now.applicants, *(read_kit_status(self.state).admitted or ())}

    def context(self, targets: Sequence[Target] = (), without: Collection[str] = ()) -> JobContext:
        """For work on the current model, as if the requests `without` had not been served."""
        with self.ledger.read() as session:
            facts = lookup.facts(session)
            self.lists.refresh(session)
            version, known = lookup.current_version(session), facts.manifests
            # A client that trained under format 1 has no stamp yet, and is held to its count.
            rows = version.rows if version else {}
            noise = {
                client: {"release": one["stamp"], "restarts": one["restarts"]}
                for client, one in releases_of(version).items()
            }
            manifests = {
                client: ManifestRecord(
                    **known.get(client, {}) | {"rows": rows.get(client, 0)} | noise.get(client, {})
                )
                for client in {client for present in facts.history for client in present}
            }
            return JobContext(
                forgotten=self.lists.forgotten,
                lifted=frozenset(without),
                targets=targets,
                history=facts.history,
                manifests=manifests,
                stored=self._stored,
            )

    @cached_property
    def lists(self) -> LedgerLists:
        with self.ledger.read() as session:
            deployed = not lookup.facts(session).simulated_clients
        return LedgerLists(self.receipts.derived_key(b"recovery list"), deployed)

    def compacted(self, earlier: Version, later: Version) -> Json:
        """The model of a version that requests have superseded, as it is to be stored."""
        trainer = self.strategy(self.settings.method, JobContext())
        models = self.store.load(earlier.model), self.store.load(later.model)
        return self.store.save(trainer.compacted(*models))

    def strategy(
        self, method: str, context: JobContext, label: str = "", key: str = ""
    ) -> ServerMethod:
        """With a `key` its rounds are checkpointed, and resumed by any work with the same key."""
        checkpointer = LedgerCheckpointer(self, label, key) if key else None
        return load_strategy(method)(self.federation, self.form, context, checkpointer)

    def current(self) -> Version | None:
        with self.ledger.read() as session:
            return lookup.current_version(session)

    def hold(self, name: str, version: Version) -> None:
        """Keep the parts of a version that is not yet published, as a checkpoint's are."""
        with self.ledger.write() as session:
            session.merge(tables.Checkpoint(name=name, model=version.model, answered=[], cost={}))

    def drop_checkpoints(self, session: Session, references: bool = False) -> None:
        kept = tables.Checkpoint.name.startswith(_REFERENCE) if not references else false()
        session.execute(delete(tables.Checkpoint).where(~kept))

    def keep_only_reference(self, name: str) -> str:
        """Drop the retrained models of other comparisons. Returns the key for this one's."""
        stored, key = tables.Checkpoint.name, _REFERENCE + name
        with self.ledger.write() as session:
            others = stored.startswith(_REFERENCE) & ~stored.startswith(key)
            session.execute(delete(tables.Checkpoint).where(others))
        return key

    def remove_unused_parts(self, recent: bool = False) -> None:
        """With `recent`, only among those that have been used since the last time."""
        with self.ledger.read() as session:
            checkpoints = list(session.scalars(select(tables.Checkpoint.model)))
            query = select(VersionPart.digest).distinct()
            candidates = self.store.recent if recent and len(self.store.recent) <= _RECENT else None
            query = query if candidates is None else query.where(VersionPart.digest.in_(candidates))
            self.store.keep_only(checkpoints, session.scalars(query), candidates)

    def check_store(self) -> None:
        """Drop the checkpoints that have a damaged part, and note those of the versions."""
        with self.ledger.read() as session:
            versions = list(session.scalars(select(Version.model)))
            checkpoints = list(session.scalars(select(tables.Checkpoint)))
        if spoilt := [one.name for one in checkpoints if self.store.damaged([one.model])]:
            with self.ledger.write() as session:
                session.execute(delete(tables.Checkpoint).where(tables.Checkpoint.name.in_(spoilt)))
        if damaged := self.store.damaged(versions):
            self.events.emit("damaged", error=str(self.store.damage(damaged[0])))

    def defer(self, task: Callable[[], Any]) -> Future[Any]:
        """Have the job loop, which alone may talk to clients, run a task between rounds."""
        future: Future[Any] = Future()
        self._deferred.put((task, future))
        return future

    def run_deferred(self) -> None:
        while not self._deferred.empty():
            task, future = self._deferred.get()
            if future.set_running_or_notify_cancel():
                try:
                    with self.federation.meter.unmetered():
                        future.set_result(task())
                except Exception as error:  # it is raised again in the caller's thread
                    future.set_exception(error)

    def _stored(self) -> list[Model]:
        query = select(Version.model).union_all(select(tables.Checkpoint.model))
        with self.ledger.read() as session:
            return list(map(self.store.load, session.scalars(query)))


@dataclass
class LedgerCheckpointer(Checkpointer):
    server: Server
    label: str
    key: str

    def resume(self, phase: str) -> Checkpoint | None:
        with self.server.ledger.read() as session:
            row = session.get(tables.Checkpoint, f"{self.key}/{phase}")
        if row is None:
            return None
        self.server.events.emit("resumed", work=self.label, phase=phase, round=len(row.answered))
        manifests = {client: ManifestRecord(**one) for client, one in row.manifests.items()}
        model = self.server.store.load(row.model)
        return Checkpoint(model, row.answered, Cost(**row.cost), row.curve, manifests)

    def record(
        self, phase: str, checkpoint: Checkpoint, rounds: int, loss: float | None
    ) -> Checkpoint:
        server = self.server
        row = tables.Checkpoint(
            name=f"{self.key}/{phase}",
            model=server.store.save(checkpoint.model),
            answered=checkpoint.answered,
            cost=asdict(checkpoint.cost),
            curve=checkpoint.curve,
            manifests={client: one.model_dump() for client, one in checkpoint.manifests.items()},
        )
        with server.ledger.write() as session:
            earlier = session.get(tables.Checkpoint, row.name)
            seconds = row.cost["seconds"] - (earlier.cost["seconds"] if earlier else 0)
            session.merge(row)
        server.remove_unused_parts(recent=True)
        server.last_round = {
            "work": self.label,
            "phase": phase,
            "round": len(row.answered),
            "rounds": rounds,
            "clients": len(row.answered[-1]),
            "seconds": round(seconds, 3),
            "loss": loss and round(loss, 4),
        }
        server.progress = round_in_words(server.last_round)
        server.events.emit("round", **server.last_round)
        # What a method keeps besides the model may be large, so it stays on disk from here on.
        private = server.store.load(row.model).private
        return replace(checkpoint, model=replace(checkpoint.model, private=private))

    def between_rounds(self) -> None:
        self.server.run_deferred()
