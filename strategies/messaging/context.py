"""The setting of one piece of work: what is left out, what went before, and what it costs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from strategies.messaging.lists.forgotten import ForgottenList
from strategies.messaging.model import Model
from unlearning.protocol.documents import Json
from unlearning.protocol.headers import ManifestRecord
from unlearning.protocol.targets import Target
from unlearning.summary.rounded import Summary

History = Sequence[Sequence[str]]  # the clients that took part in each round of training
Point = dict[str, float | None]  # the scores of the model that a round began with


@dataclass(frozen=True)
class JobContext:
    forgotten: ForgottenList = field(default_factory=ForgottenList)
    lifted: Collection[str] = frozenset()  # of its entries, those that do not hold for this work
    purged: Sequence[Target] = ()  # beyond that list
    undoable: Sequence[Target] = ()  # the same, for what can still be undone
    targets: Sequence[Target] = ()  # being forgotten now
    history: History = ()
    manifests: Mapping[str, ManifestRecord] = field(default_factory=dict)  # after that history
    rebuilt: Collection[str] = ()  # clients with a new manifest, which the model must be brought to
    stored: Callable[[], Sequence[Model]] = tuple  # all that the server may return to
    scratch: str = ""  # if set, clients start with empty caches under this name
    variant: int = 0  # above 0, clients draw other batches, as in another run of the same training
    summary: Summary | None = None  # of the model that the work goes on from
    unnoised: Collection[str] = ()  # parts to be made as an earlier release did, to audit its model

    @cached_property
    def last_rounds(self) -> dict[str, int]:
        return {client: n for n, clients in enumerate(self.history, 1) for client in clients}

    @cached_property
    def first_rounds(self) -> dict[str, int]:
        numbered = reversed(list(enumerate(self.history, 1)))
        return {client: n for n, clients in numbered for client in clients}

    @cached_property
    def earlier_wholes(self) -> list[Target]:
        """The clients and classes that were forgotten before."""
        listed = [one for name, one in self.forgotten.wholes.items() if name not in self.lifted]
        return [one for one in (*listed, *self.purged, *self.undoable) if not one.personal]

    @cached_property
    def gone(self) -> set[str]:
        """The clients that were forgotten before."""
        return _clients(self.earlier_wholes)

    @cached_property
    def leaving(self) -> set[str]:
        return _clients(self.targets) - self.gone

    @property
    def staying(self) -> set[str]:
        """The clients that have trained, and are neither forgotten nor being forgotten."""
        return self.last_rounds.keys() - self.gone - self.leaving

    def reaching(self, client: str) -> list[int]:
        """The places of the targets that concern a client, which hears of no other."""
        return [place for place, target in enumerate(self.targets) if target.reaches(client)]

    def replaying(self, target: Target) -> list[str]:
        """The clients in a target's scope that a retraining holds to their recorded manifests."""
        return [c for c in self.last_rounds if target.reaches(c) and c not in self.gone]

    @property
    def left_out(self) -> Json:
        """It differs whenever something else is left out."""
        others = [target.to_json() for target in (*self.purged, *self.undoable, *self.targets)]
        return {
            "listed": self.forgotten.shared.whole_digest,
            "lifted": sorted(self.lifted),
            "others": others,
        }

    @property
    def partial_exclusions(self) -> int:
        """How many targets other than whole clients are left out."""
        lifted = sum(self.forgotten.kinds.get(name, "client") != "client" for name in self.lifted)
        others = (*self.purged, *self.undoable, *self.targets)
        return self.forgotten.partial - lifted + sum(one.kind != "client" for one in others)


def _clients(targets: Sequence[Target]) -> set[str]:
    return {client for target in targets if target.kind == "client" for client in target.values}


@dataclass
class Cost:
    """What a piece of work costs.

    Args:
        rounds: Exchanges with the clients.
        bytes_up: Bytes of tensors from the clients to the server, in all.
        bytes_down: The same, from the server to the clients.
    """

    rounds: int = 0
    seconds: float = 0.0
    bytes_up: int = 0
    bytes_down: int = 0
    largest_message: int = 0
    flops: int = 0  # the clients' own

    def fields(self) -> Json:
        return vars(self) | {"seconds": round(self.seconds, 3)}

    def add(self, other: "Cost") -> None:
        self.rounds += other.rounds
        self.seconds += other.seconds
        self.flops += other.flops
        self.bytes_up += other.bytes_up
        self.bytes_down += other.bytes_down
        self.largest_message = max(self.largest_message, other.largest_message)


@dataclass(frozen=True)
class Checkpoint:
    """A phase after some of its rounds."""

    model: Model
    answered: list[list[str]] = field(default_factory=list)  # per finished round
    cost: Cost = field(default_factory=Cost)
    curve: list[Point] = field(default_factory=list)
    manifests: Mapping[str, ManifestRecord] = field(default_factory=dict)  # that its rounds changed


class Checkpointer:
    """Where a Strategy records its rounds. This one keeps nothing."""

    def resume(self, phase: str) -> Checkpoint | None:
        return None

    def record(
        self, phase: str, checkpoint: Checkpoint, rounds: int, loss: float | None
    ) -> Checkpoint:
        """Called after each round, with the phase's planned number. Returns what to go on from."""
        return checkpoint

    def between_rounds(self) -> None:
        """A chance for short work that must talk to the clients too, such as a dry run."""
