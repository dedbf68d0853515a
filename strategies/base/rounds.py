"""One resumable loop of rounds, on Flower's hooks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from strategies.base.screening import require_proportionate, solving
from strategies.messaging import codec
from strategies.messaging.codec import ManifestRecord, RowChoice
from strategies.messaging.context import Checkpoint, Checkpointer, Cost, JobContext, Point
from strategies.messaging.federation import Federation, Instruction
from strategies.messaging.model import Model
from strategies.messaging.replies import Replies, groups
from strategies.queries import scoring
from unlearning.errors import listing
from unlearning.models.forms import Form
from unlearning.targets import natural_order
from unlearning.tensors import Tensors, weighted_mean


@dataclass(frozen=True)
class Round:
    """One exchange: what each client is asked, and how the replies make the next model."""

    asks: Mapping[str, Instruction]
    combine: Callable[[Replies], Model]
    needs: Sequence[str] = ()  # clients that must answer; of the others, a quorum must


Plan = Callable[[Model, int], Round | None]  # a phase: its next round, or None to end early


class RoundLoop(Strategy):
    """A *phase* is rounds that `repeat` runs through Flower's hooks, and checkpoints.

    Outside a phase, as under Flower's own `start`, the hooks run new rounds of training.
    """

    def __init__(
        self,
        federation: Federation,
        form: Form,
        context: JobContext | None = None,
        checkpointer: Checkpointer | None = None,
    ) -> None:
        self.federation = federation
        self.form = form
        self.context = context or JobContext()
        self.checkpointer = checkpointer or Checkpointer()
        self.settings = federation.settings
        self.findings: dict[str, Any] = {}  # what `forget` adds to its requests' results
        self.curve: list[Point] = []  # of all its phases so far
        self.changed: dict[str, ManifestRecord] = {}  # the manifests that new rounds have changed
        self.missed: dict[str, str] = {}  # by client: why it was left out of a new round
        self._samples: list[Tensors] = []
        self._model: Model | None = None
        self._plan: Plan = self._new_round
        self._round: Round | None = None
        self._answered: list[str] = []
        self._started: list[list[str]] = []  # who answered each round of the last `start`

    @abstractmethod
    def initial(self) -> Model:
        """The model before any training."""

    @abstractmethod
    def _new_round(self, model: Model, number: int) -> Round | None: ...

    @property
    def clients(self) -> list[str]:
        """Those that are neither forgotten nor being forgotten."""
        return natural_order(self.federation.known - self.context.gone - self.context.leaving)

    def repeat(self, phase: str, rounds: int, model: Model, plan: Plan) -> Model:
        def in_turn(current: Model, number: int) -> Round | None:
            planned = plan(current, number)
            return planned and numbered(planned, number)

        return self._run(phase, rounds, model, in_turn).model

    def _run(self, phase: str, rounds: int, model: Model, plan: Plan) -> Checkpoint:
        done = self.checkpointer.resume(phase) or Checkpoint(model)
        self.federation.charge(done.cost)
        self._learn(done.manifests)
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
                answered = [*done.answered, self._answered]
                done = Checkpoint(self._model, answered, cost, curve, dict(self.changed))
                loss = metrics.get("loss") if metrics else None
                done = self.checkpointer.record(
                    phase, done, rounds, loss if isinstance(loss, float) else None
                )
        finally:  # the last round's replies need not be kept
            self._plan, self._round, self._model = self._new_round, None, done.model
        self.curve += done.curve
        return done

    def _learn(self, manifests: Mapping[str, ManifestRecord]) -> None:
        """From now on these clients are held to these manifests."""
        if manifests:
            self.changed |= manifests
            self.context = replace(self.context, manifests={**self.context.manifests, **manifests})

    def _note_attendance(self, planned: Round, replies: Replies) -> None:
        federation, known, changed = self.federation, self.context.manifests, {}
        for client in (c for c, instruction in planned.asks.items() if instruction.rows == "new"):
            if client not in replies:
                self.missed[client] = federation.why_absent(client)
            elif (own := federation.online[client].header.manifest) and (
                client not in known or known[client].stamp != own.stamp
            ):
                changed[client] = own
        self._learn(changed)

    def _points(self, began_with: Model) -> list[Point]:
        """The round's point on the curve. For a comparison, leaving clients are asked too."""
        if not self._samples:
            return []
        if (unasked := self.context.leaving - set(self._answered)) and self.settings.compares:
            instruction = Instruction("glance", scoring.curve_group(self.settings), (began_with,))
            with self.federation.unmetered():
                replies = self.federation.ask(dict.fromkeys(unasked, instruction), self.context)
            self._samples += groups(replies, "curve")
        return [scoring.curve_point(self._samples, self.settings)]

    def _with_curve(self, planned: Round) -> Round:
        """Scoring travels with the training, since an exchange of its own would cost far more."""
        curve = scoring.curve_group(self.settings)
        asks = {
            client: replace(instruction, expects={**instruction.expects, **curve})
            if instruction.scored
            else instruction
            for client, instruction in planned.asks.items()
        }
        return replace(planned, asks=asks)

    # Flower's hooks.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Plan a round. The model is this Strategy's own: it holds more than `arrays` can."""
        self.federation.refresh()
        self._model = self._model or self.initial()
        planned = self._plan(self._model, server_round)
        self._round = planned and self._with_curve(planned)
        if self._round is None:
            return []
        self._require(self._round, self.federation.available)
        return self.federation.messages(self._round.asks, self.context)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._round is None:
            return None, None
        checked = self.federation.read(self._round.asks, self.context, replies)
        self._require(self._round, checked)
        self._note_attendance(self._round, checked)
        require_proportionate(
            self._round.asks, checked, self.context, self.settings.max_update_ratio
        )
        with solving(checked):
            self._model, self._answered = self._round.combine(checked), list(checked)
        self._samples = list(groups(checked, "curve"))
        self._started.append(self._answered)
        self.federation.charge(Cost(rounds=int(bool(self._round.asks))))
        loss = weighted_mean(groups(checked, "loss"))
        metrics = MetricRecord({"loss": float(loss["mean"])} if loss else {})
        return codec.to_record(self._model.tensors()), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.federation.messages(self._evaluation(), self.context, "evaluate")

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        checked = self.federation.read(self._evaluation(), self.context, replies)
        (scores,) = scoring.accuracies(checked, self.context, 1, self.settings)
        return None if scores.ta is None else MetricRecord({"ta": scores.ta})

    def _evaluation(self) -> dict[str, Instruction]:
        return scoring.evaluation_instructions(
            self.federation, self.clients, self.context, [self._model or self.initial()]
        )

    def _require(self, planned: Round, present: Iterable[str]) -> None:
        silent = set(planned.asks) - set(present)
        if needed := silent & set(planned.needs):
            raise self.federation.waiting_for(needed)
        quorum = math.ceil(self.settings.quorum * len(planned.asks))
        if len(planned.asks) - len(silent) < quorum:
            lead = (
                f"A round needs {quorum} of {len(planned.asks)} clients (quorum), and these did "
                f"not take part: {listing(natural_order(silent))}."
            )
            raise self.federation.waiting_for(silent, lead)


def numbered(planned: Round, number: int, rows: RowChoice = "current") -> Round:
    """Give each instruction its round, unless it already has one."""
    asks = {
        c: a if a.round else replace(a, round=number, rows=rows) for c, a in planned.asks.items()
    }
    return replace(planned, asks=asks)
