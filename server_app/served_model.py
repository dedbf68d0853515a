"""A model of the federation: its form, its versions, its checkpoints and their stored parts."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Protocol

from sqlalchemy import delete, false, select
from sqlalchemy.orm import Session

from server_app.events import Events
from server_app.ledger import lookup, tables
from server_app.ledger.database import Ledger
from server_app.ledger.privacy import releases_of
from server_app.ledger.store import ModelStore
from server_app.ledger.tables import Version, VersionPart
from server_app.lists import ForgottenOfModel
from server_app.receipts.chain import hash_of
from server_app.report.tracking import Scores
from strategies.base.method import ServerMethod, load_strategy
from strategies.messaging.context import Checkpoint, Checkpointer, Cost, JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.model import Model
from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.protocol.documents import Json
from unlearning.protocol.headers import ManifestRecord
from unlearning.protocol.targets import Target
from unlearning.summary.rounded import summary_in

_REFERENCE = "reference/"
_RECENT = 20_000  # parts, which fit into one query


class Host(Protocol):
    """What a model needs of the server that it runs on."""

    name: str
    ledger: Ledger
    events: Events
    federation: Federation
    forgotten: ForgottenOfModel

    def refresh_record(self, session: Session) -> None: ...

    def note_round(self, facts: Json) -> None: ...

    def between_rounds(self) -> None: ...


class ServedModel:
    def __init__(self, host: Host, form: Form | None, store: ModelStore) -> None:
        self.name = host.name
        self.host = host
        self.ledger = host.ledger
        self._form = form
        self.store = store
        self.resumed_at: Json = {}

    @property
    def form(self) -> Form:
        if self._form is None:
            raise InputError(f"The model {self.name} is retired.")
        return self._form

    @form.setter
    def form(self, form: Form | None) -> None:
        self._form = form

    def context(self, targets: Sequence[Target] = (), without: Collection[str] = ()) -> JobContext:
        """For work on the current version, as if the requests `without` had not been served."""
        with self.ledger.read() as session:
            facts = lookup.model(session)
            self.host.refresh_record(session)
            version = lookup.current_version(session)
            return JobContext(
                forgotten=self.host.forgotten.refreshed(session),
                lifted=frozenset(without),
                targets=targets,
                history=facts.history,
                manifests=_manifests(facts, version),
                summary=summary_in(version.model["notes"]) if version else None,
                stored=self._stored,
            )

    def compacted(self, earlier: Version, later: Version) -> Json:
        """The model of a version that requests have superseded, as it is to be stored."""
        trainer = self.strategy(self.host.federation.settings.method, JobContext())
        models = self.store.load(earlier.model), self.store.load(later.model)
        return self.store.save(trainer.compacted(*models))

    def strategy(
        self, method: str, context: JobContext, label: str = "", key: str = ""
    ) -> ServerMethod:
        """With a `key` its rounds are checkpointed, and resumed by any work with the same key."""
        checkpointer = LedgerCheckpointer(self, label, key, len(context.history)) if key else None
        return load_strategy(method)(self.host.federation, self.form, context, checkpointer)

    def current(self) -> Version | None:
        with self.ledger.read() as session:
            return lookup.current_version(session)

    def hold(self, name: str, version: Version) -> None:
        """Keep the parts of a version that is not yet published, as a checkpoint's are."""
        with self.ledger.write() as session:
            held = {"model_name": self.name, "model": version.model, "answered": [], "cost": {}}
            session.merge(tables.Checkpoint(name=name, **held))

    def drop_checkpoints(self, session: Session, references: bool = False) -> None:
        kept = tables.Checkpoint.name.startswith(_REFERENCE) if not references else false()
        session.execute(delete(tables.Checkpoint).where(~kept))

    def keep_only_reference(self, name: str) -> str:
        """Drop the retrained models of other comparisons. Returns the key for this one's."""
        stored = tables.Checkpoint.name
        key = _REFERENCE + name
        with self.ledger.write() as session:
            others = stored.startswith(_REFERENCE) & ~stored.startswith(key)
            session.execute(delete(tables.Checkpoint).where(others))
        return key

    def remove_unused_parts(self, recent: bool = False) -> None:
        """With `recent`, only among those that have been used since the last time."""
        with self.ledger.read() as session:
            checkpoints = list(session.scalars(select(tables.Checkpoint.model)))
            own = VersionPart.version.in_(select(Version.number))
            query = select(VersionPart.digest).where(own).distinct()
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
            self.host.events.emit("damaged", error=str(self.store.damage(damaged[0])))

    def _stored(self) -> list[Model]:
        query = select(Version.model).union_all(select(tables.Checkpoint.model))
        with self.ledger.read() as session:
            return list(map(self.store.load, session.scalars(query)))


def _manifests(facts: tables.ModelFacts, version: Version | None) -> dict[str, ManifestRecord]:
    """What each client that has trained must still have. One without a stamp has only its count."""
    rows = version.rows if version else {}
    releases = releases_of(version)
    records = {}
    for client in {client for present in facts.history for client in present}:
        fields = facts.manifests.get(client, {}) | {"rows": rows.get(client, 0)}
        if release := releases.get(client):
            fields |= {"release": release["stamp"], "restarts": release["restarts"]}
        records[client] = ManifestRecord(**fields)
    return records


@dataclass
class LedgerCheckpointer(Checkpointer):
    served: ServedModel
    label: str
    key: str
    rounds_before: int = 0  # of training

    def resume(self, phase: str) -> Checkpoint | None:
        with self.served.ledger.read() as session:
            row = session.get(tables.Checkpoint, (f"{self.key}/{phase}", self.served.name))
        if row is None:
            return None
        place: Json = {"work": self.label, "phase": phase, "round": len(row.answered)}
        if place != self.served.resumed_at:  # work that waits for a site resumes at each try
            self.served.resumed_at = place
            self.served.host.events.emit("resumed", **place)
        manifests = {client: ManifestRecord(**one) for client, one in row.manifests.items()}
        model = self.served.store.load(row.model)
        return Checkpoint(model, row.answered, Cost(**row.cost), row.curve, manifests)

    def record(
        self, phase: str, checkpoint: Checkpoint, rounds: int, loss: float | None
    ) -> Checkpoint:
        served = self.served
        row = tables.Checkpoint(
            name=f"{self.key}/{phase}",
            model_name=served.name,
            model=served.store.save(checkpoint.model),
            answered=checkpoint.answered,
            cost=asdict(checkpoint.cost),
            curve=checkpoint.curve,
            manifests={client: one.model_dump() for client, one in checkpoint.manifests.items()},
        )
        with served.ledger.write() as session:
            earlier = session.get(tables.Checkpoint, (row.name, served.name))
            seconds = row.cost["seconds"] - (earlier.cost["seconds"] if earlier else 0)
            session.merge(row)
        served.remove_unused_parts(recent=True)
        last_round = {
            "work": self.label,
            "phase": phase,
            "round": len(row.answered),
            "rounds": rounds,
            "clients": len(row.answered[-1]),
            "seconds": round(seconds, 3),
            "loss": loss and round(loss, 4),
        }
        served.host.note_round(last_round)
        self._track(phase, checkpoint, {"loss": loss, "seconds": seconds})
        # What a method keeps besides the model may be large, so it stays on disk from here on.
        private = served.store.load(row.model).private
        return replace(checkpoint, model=replace(checkpoint.model, private=private))

    def _track(self, phase: str, checkpoint: Checkpoint, scores: Scores) -> None:
        """All trainings of a model make one run, and each phase of any other work its own."""
        served = self.served
        step = len(checkpoint.answered)
        run = f"{served.name}/{self.label}-{hash_of(self.key)[-6:]}-{phase}"
        if self.label == "train":
            run = f"{served.name}/train"
            step += self.rounds_before
        served.host.events.track(run, step, scores)
        if len(checkpoint.curve) == len(checkpoint.answered):  # a round scores what it began with
            served.host.events.track(run, step - 1, checkpoint.curve[-1])

    def between_rounds(self) -> None:
        self.served.host.between_rounds()
