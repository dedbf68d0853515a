"""What all Strategies share: one resumable round loop on Flower's hooks."""

import math
import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from logging import INFO
from typing import Any, ClassVar, NoReturn, Self

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from strategies import codec, direct, scoring
from strategies.codec import Group, RowChoice
from strategies.federation import Ask, Federation
from strategies.model import Model, Part
from strategies.replies import Replies, groups
from strategies.survey import Survey, locate, waiting_for
from strategies.work import Checkpoint, Cost, History, Journal, Point, Work
from unlearning.errors import InputError, Unavailable, listing
from unlearning.keyed import draw
from unlearning.models.forms import Form
from unlearning.registry import METHODS, Method, load_method
from unlearning.settings import Value
from unlearning.targets import natural_order, parse_target
from unlearning.tensors import Tensors, size_in_bytes, weighted_mean

LOSS = {"loss": Group.counted("metric", {"mean": torch.tensor(0.0)})}


@dataclass(frozen=True)
class Round:
    """One exchange: what each client is asked, and how the replies make the next model."""

    asks: Mapping[str, Ask]
    combine: Callable[[Replies], Model]
    needs: Sequence[str] = ()  # clients that must answer; of the others, a quorum must


Plan = Callable[[Model, int], Round | None]  # a phase: its next round, or None to end early


class UnlearningStrategy(Strategy):
    """A method's server half.

    A subclass says how a round of training goes and how to forget. Both are *phases*: rounds
    that `repeat` runs through `configure_train` and `aggregate_train`, and checkpoints.
    Flower's own `start` runs new rounds of training.
    """

    method: ClassVar[Method]

    def __init__(
        self,
        federation: Federation,
        form: Form,
        work: Work | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.federation = federation
        self.form = form
        self.work = work or Work()
        self.journal = journal or Journal()
        self.settings = federation.settings
        self.findings: dict[str, Any] = {}  # what `forget` adds to its requests' results
        self.curve: list[Point] = []  # of all its phases so far
        self._glances: list[Tensors] = []
        self._model: Model | None = None
        self._plan: Plan = self._new_round
        self._round: Round | None = None
        self._answered: list[str] = []
        self._started: list[list[str]] = []  # who answered each round of the last `start`

    # For a ServerApp of one's own, which has no ledger, receipts or audits.

    @classmethod
    def for_grid(cls, grid: Grid, settings: Mapping[str, Value]) -> Self:
        """Meet the clients and build the base. `state` is where simulated clients keep their files.

        A client's state belongs to one such Strategy, so each needs new directories.
        """
        return cls(*direct.founded(cls.method, grid, settings))

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **named: Any
    ) -> Result:
        """Flower's own loop. It goes on from the last call of this or of `unlearn`."""
        if len(initial_arrays):
            raise InputError(
                "Each party builds the base itself, so pass an empty ArrayRecord. To start from "
                "your own weights, give the setting weights."
            )
        self._started = []
        try:
            return super().start(grid, initial_arrays, num_rounds, *more, **named)
        finally:
            self.work = replace(self.work, history=[*self.work.history, *self._started])

    def unlearn(self, target: str, at: str | None = None) -> dict[str, Any]:
        """Forget `client:ID`, `class:NAME`, `subject:ID` or `samples:FILE`, after `start`."""
        if self._model is None:
            raise InputError("There is no model yet. Call start first.")
        self._model, self.work, result = direct.unlearned(
            self, self._model, parse_target(target, at)
        )
        return result

    # What a method defines.

    @abstractmethod
    def initial(self) -> Model:
        """The model before any training."""

    @abstractmethod
    def training_round(self, model: Model, clients: Sequence[str]) -> Round: ...

    @abstractmethod
    def forget(self, model: Model, survey: Survey) -> Model:
        """The model without `self.work.targets`."""

    @abstractmethod
    def estimate(self, model: Model, survey: Survey) -> Cost:
        """The rounds and bytes that `forget` is expected to take."""

    def rider(self, model: Model, client: str, dry_run: bool) -> Ask | None:
        """A step that travels with the question of who holds the targets."""
        return None

    def lacks(self, model: Model, survey: Survey) -> str | None:
        """Why the surveyed targets cannot be served, if so."""
        if self.method.needs_data and any(f.samples and not f.on_disk for f in survey.found):
            return "it trains on the data that it forgets, which has already been deleted"
        return None

    def warnings(self, survey: Survey) -> list[str]:
        """What a dry run should point out."""
        return []

    def needs_leaving_client(self, model: Model, client: str) -> bool:
        return self.method.needs_data

    def merged(self, model: Model) -> Mapping[str, Part]:
        """The same published tensors, in parts from which no earlier model can be had."""
        return model.parts

    def released(self, model: Model) -> Model:
        """The model without what its training keeps of the leaving clients, whoever forgot them."""
        return model

    def kept_by(self, model: Model, client: str) -> list[str]:
        """The handles of what a client stores for this model."""
        return []

    # Phases.

    @property
    def clients(self) -> list[str]:
        """Those that are neither forgotten nor being forgotten."""
        return natural_order(self.federation.known - self.work.gone - self.work.leaving)

    def sampled(self, number: int) -> list[str]:
        """The clients of a new round. Each is drawn alone, so one's leaving moves no other."""
        seed, bound = self.settings.seed, self.settings.fraction * 2**63
        return [client for client in self.clients if draw(seed, "sampled", number, client) < bound]

    def survey(self, model: Model, rows: Mapping[str, int], dry_run: bool = False) -> Survey:
        """Ask each client that a target concerns. One that is forgotten whole need not answer."""
        work = self.work
        asked = [c for c in self.clients if any(target.reaches(c) for target in work.targets)]
        asked += [c for c in natural_order(work.leaving) if self.needs_leaving_client(model, c)]
        return locate(self.federation, work, rows, asked, lambda c: self.rider(model, c, dry_run))

    def trainer(self) -> "UnlearningStrategy":
        """The Strategy that this federation trains with, for the same work."""
        return self._as(self.settings.method)

    def _as(self, method: str) -> "UnlearningStrategy":
        return load_strategy(method)(self.federation, self.form, self.work, self.journal)

    def train(self, model: Model, rounds: int) -> tuple[Model, History]:
        """New rounds with whoever answers. Returns also who did, in each."""
        done = self._run("train", rounds, model, self._new_round)
        return done.model, done.answered

    def replay(self, model: Model, after: int = 0) -> Model:
        """The recorded rounds that came after round `after`, with the same clients."""
        rounds = len(self.work.history) - after
        return self.repeat("replay", rounds, model, lambda m, n: self.replayed(m, after + n))

    def reference_training(self) -> str:
        """The method whose training `retrain` replays."""
        return self.settings.method

    def retrain(self) -> Model:
        trainer = self._as(self.reference_training())
        model = trainer.replay(trainer.initial())
        self.curve += trainer.curve
        return model

    def replayed(self, model: Model, number: int) -> Round:
        clients = [client for client in self.clients if client in self.work.history[number - 1]]
        return self.strictly(self.training_round(model, clients), number)

    def strictly(self, planned: Round, number: int) -> Round:
        """A round as the replay of a recorded one: all its clients, with all their rows."""
        return replace(_numbered(planned, number, "replay"), needs=list(planned.asks))

    def repeat(self, phase: str, rounds: int, model: Model, plan: Plan) -> Model:
        def numbered(current: Model, number: int) -> Round | None:
            planned = plan(current, number)
            return planned and _numbered(planned, number)

        return self._run(phase, rounds, model, numbered).model

    def traffic(self, rounds: int, clients: int, part: Mapping[str, torch.Tensor]) -> Cost:
        """The cost of sending a part to and fro."""
        size = size_in_bytes(part)
        return Cost(rounds, 0.0, rounds * clients * size, rounds * clients * size, size)

    def nothing_to_train_on(self) -> NoReturn:
        raise Unavailable(
            "None of the clients that answered has retained data on its disk. Restore the data.",
            self.clients,
        )

    def _new_round(self, model: Model, number: int) -> Round | None:
        number += len(self.work.history)
        return _numbered(self.training_round(model, self.sampled(number)), number, "new")

    def _run(self, phase: str, rounds: int, model: Model, plan: Plan) -> Checkpoint:
        done = self.journal.resume(phase) or Checkpoint(model)
        self.federation.charge(done.cost)
        self._plan, grid = plan, self.federation.grid
        try:
            for number in range(len(done.answered) + 1, rounds + 1):
                self._model = done.model
                with self.federation.metered() as cost:
                    messages = self.configure_train(number, ArrayRecord(), ConfigRecord(), grid)
                    if self._round is None:
                        break
                    _, metrics = self.aggregate_train(number, self.federation.send(messages))
                cost.add(done.cost)
                curve = [*done.curve, *self._points(done.model)]
                done = Checkpoint(self._model, [*done.answered, self._answered], cost, curve)
                loss = metrics.get("loss") if metrics else None
                done = self.journal.record(
                    phase, done, rounds, loss if isinstance(loss, float) else None
                )
        finally:  # the last round's replies need not be kept
            self._plan, self._round, self._model = self._new_round, None, done.model
        self.curve += done.curve
        return done

    def _points(self, began_with: Model) -> list[Point]:
        """The round's point on the curve. For a comparison, leaving clients are asked too."""
        if not self._glances:
            return []
        if (unasked := self.work.leaving - set(self._answered)) and self.settings.compares:
            ask = Ask("glance", scoring.curve_group(self.settings), (began_with,))
            with self.federation.unmetered():
                replies = self.federation.ask(dict.fromkeys(unasked, ask), self.work)
            self._glances += groups(replies, "curve")
        return [scoring.curve_point(self._glances, self.settings)]

    def _with_curve(self, planned: Round) -> Round:
        """Scoring travels with the training, since an exchange of its own would cost far more."""
        curve = scoring.curve_group(self.settings)
        asks = {
            client: replace(ask, expects={**ask.expects, **curve}) if ask.scored else ask
            for client, ask in planned.asks.items()
        }
        return replace(planned, asks=asks)

    # Flower's hooks.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Plan a round. The model is this Strategy's own: it holds more than `arrays` can."""
        self.federation.roll_call()
        self._model = self._model or self.initial()
        planned = self._plan(self._model, server_round)
        self._round = planned and self._with_curve(planned)
        if self._round is None:
            return []
        self._require(self._round, self.federation.online)
        return self.federation.messages(self._round.asks, self.work)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._round is None:
            return None, None
        checked = self.federation.read(self._round.asks, self.work, replies)
        self._require(self._round, checked)
        self._model, self._answered = self._round.combine(checked), list(checked)
        self._glances = list(groups(checked, "curve"))
        self._started.append(self._answered)
        self.federation.charge(Cost(rounds=int(bool(self._round.asks))))
        loss = weighted_mean(groups(checked, "loss"))
        metrics = MetricRecord({"loss": float(loss["mean"])} if loss else {})
        return codec.to_record(self._model.tensors()), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.federation.messages(self._evaluation(), self.work, "evaluate")

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        checked = self.federation.read(self._evaluation(), self.work, replies)
        (scores,) = scoring.accuracies(checked, self.work, 1, self.settings)
        return None if scores.ta is None else MetricRecord({"ta": scores.ta})

    def summary(self) -> None:
        log(
            INFO, "\t└──> %s (%s): %s", self.method.name, self.method.guarantee, self.method.summary
        )

    def _evaluation(self) -> dict[str, Ask]:
        return scoring.evaluation_asks(
            self.federation, self.clients, self.work, [self._model or self.initial()]
        )

    def _require(self, planned: Round, present: Iterable[str]) -> None:
        silent = set(planned.asks) - set(present)
        if needed := silent & set(planned.needs):
            raise waiting_for(needed)
        quorum = math.ceil(self.settings.quorum * len(planned.asks))
        if len(planned.asks) - len(silent) < quorum:
            raise Unavailable(
                f"A round needs {quorum} of {len(planned.asks)} clients, and these are silent: "
                f"{listing(natural_order(silent))}. Bring them back, or lower quorum.",
                silent,
            )


def _numbered(planned: Round, number: int, rows: RowChoice = "current") -> Round:
    """Give each ask its round, unless it already has one."""
    asks = {
        c: a if a.round else replace(a, round=number, rows=rows) for c, a in planned.asks.items()
    }
    return replace(planned, asks=asks)


def load_strategy(method: str) -> type[UnlearningStrategy]:
    kind: type[UnlearningStrategy] = pkgutil.resolve_name(
        METHODS[load_method(method).name].strategy
    )
    return kind
