"""The one loop of rounds that every method runs. It resumes after a crash."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from strategies.base.screening import require_proportionate, solving
from strategies.messaging.aggregation import Replies
from strategies.messaging.context import Checkpoint, Checkpointer, Cost, JobContext, Point
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instructions
from strategies.messaging.model import Model
from strategies.queries import scoring
from unlearning.errors import listing
from unlearning.models.forms import Form
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import ManifestRecord, RowChoice
from unlearning.protocol.targets import natural_order
from unlearning.summary.rounded import Summary
from unlearning.summary.rounding import summary_of
from unlearning.summary.totals import TOTALS, empty_totals


@dataclass(frozen=True)
class Round:
    """One exchange with the clients.

    Args:
        asks: By client, what it is to do, as `vector_instruction` makes it.
        combine: Makes the next model from the replies. They are a mapping from each client that
            answered to its groups of tensors, in client order.
        needs: The clients that must answer. Besides, a quorum of all who are asked must.
    """

    asks: Instructions
    combine: Callable[[Replies], Model]
    needs: Sequence[str] = ()


Plan = Callable[[Model, int], Round | None]  # a phase: its next round, or None to end early
StopTest = Callable[[Model], bool]  # it may have an exchange of its own


class RoundLoop:
    def __init__(
        self,
        federation: Federation,
        form: Form,
        context: JobContext | None = None,
        checkpointer: Checkpointer | None = None,
    ) -> None:
        self.federation = federation
        self.settings = federation.settings
        self.form = form
        self.context = context or JobContext()
        self.checkpointer = checkpointer or Checkpointer()
        self.findings: dict[str, object] = {}  # what `forget` adds to its requests' results
        self.curve: list[Point] = []  # of all its phases so far
        self.changed: dict[str, ManifestRecord] = {}  # the manifests that new rounds have changed
        self.missed: dict[str, str] = {}  # by client: why it was left out of a new round

    @property
    def clients(self) -> list[str]:
        """The clients that are neither forgotten nor being forgotten, in client order."""
        known = self.federation.clients.known
        return natural_order(known - self.context.gone - self.context.leaving)

    def repeat(self, phase: str, rounds: int, model: Model, plan: Plan) -> Model:
        """Run a phase of rounds. Each is metered and checkpointed, so a crash loses at most one.

        Args:
            phase: A name that no other phase of this request has.
            rounds: How many rounds to run at most.
            model: The model to start from.
            plan: Makes a `Round` from the current model and the round's number, which starts at
                1. It returns None to end the phase early.

        Returns:
            The model after the last round.

        Raises:
            WorkError: A client failed, or too few answered. Let it pass, and the server makes
                the request wait or fail.
        """
        return self.run_phase(phase, rounds, model, plan).model

    def run_phase(
        self, phase: str, rounds: int, model: Model, plan: Plan, stop: StopTest | None = None
    ) -> Checkpoint:
        """`repeat`, with a test before each round but the first, and with the whole checkpoint."""
        federation = self.federation
        done = self.checkpointer.resume(phase) or Checkpoint(model)
        federation.meter.charge(done.cost)
        self._learn(done.manifests)
        for number in range(len(done.answered) + 1, rounds + 1):
            with federation.meter.metered() as cost:
                federation.refresh()
                self.context = replace(self.context, summary=done.model.summary)
                if number > 1 and stop and stop(done.model):
                    break
                if (planned := plan(done.model, number)) is None:
                    break
                planned = self._prepare_round(planned, number)
                replies = federation.ask(
                    planned.asks, self.context, partial(self._require, planned)
                )
                model = self._combine_round(planned, replies)
            cost.add(done.cost)
            curve = [*done.curve, *self._curve_points(done.model, replies)]
            done = Checkpoint(model, [*done.answered, [*replies]], cost, curve, dict(self.changed))
            done = self.checkpointer.record(phase, done, rounds, loss_of(replies))
            del planned, replies, model  # or the next exchange would double the memory
            self.checkpointer.between_rounds()
        self.curve += done.curve
        return done

    def summary_from(
        self, asks: Instructions, needs: Sequence[str]
    ) -> tuple[Summary | None, list[str]]:
        """The summary of the asked clients' rows, and who has answered. It counts as no round."""
        empty = {TOTALS: empty_totals(self.settings)}
        expects = {TOTALS: TensorSpec.counted("totals", empty, "sum")}
        asks = {client: replace(one, expects=expects) for client, one in asks.items()}
        planned = Round(asks, lambda _: Model(), needs)
        self._require(planned, self.federation.clients.available)
        replies = self.federation.ask(asks, self.context, partial(self._require, planned))
        self._require(planned, replies)
        self._note_attendance(planned, replies)
        return summary_of(replies.total(TOTALS), self.settings), list(replies)

    def _prepare_round(self, planned: Round, number: int) -> Round:
        """Scoring travels with the training, since an exchange of its own would cost far more."""
        self._require(planned, self.federation.clients.available)
        curve = scoring.curve_group(self.settings)
        asks = {
            client: replace(one, expects={**one.expects, **curve}) if one.scored else one
            for client, one in numbered(planned, number).asks.items()
        }
        return replace(planned, asks={c: replace(a, continues=number > 1) for c, a in asks.items()})

    def _combine_round(self, planned: Round, replies: Replies) -> Model:
        self._require(planned, replies)
        self._note_attendance(planned, replies)
        require_proportionate(planned.asks, replies, self.context, self.settings.max_update_ratio)
        with solving(replies):
            model = planned.combine(replies)
        self.federation.meter.charge(Cost(rounds=int(bool(planned.asks))))
        return model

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

    def _note_attendance(self, planned: Round, replies: Replies) -> None:
        clients = self.federation.clients
        known = self.context.manifests
        changed = {}
        for client in (c for c, instruction in planned.asks.items() if instruction.rows == "new"):
            if client not in replies:
                self.missed[client] = clients.why_absent(client)
            elif (reported := clients.online[client].header.manifest) and (
                client not in known or known[client].stamp != reported.stamp
            ):
                changed[client] = reported
        self._learn(changed)

    def _learn(self, manifests: Mapping[str, ManifestRecord]) -> None:
        """From now on these clients are held to these manifests."""
        if manifests:
            self.changed |= manifests
            self.context = replace(self.context, manifests={**self.context.manifests, **manifests})

    def _curve_points(self, began_with: Model, replies: Replies) -> list[Point]:
        """The round's point, if it scored. A comparison needs an exchange with leaving clients."""
        if not (counts := replies.total("curve")):
            return []
        if (unasked := self.context.leaving - replies.keys()) and self.settings.compares:
            asks = dict.fromkeys(unasked, scoring.sampled_scores(began_with, self.settings))
            with self.federation.meter.unmetered():
                counts = self.federation.ask(asks, self.context).total("curve", start=counts)
        return [scoring.curve_point(counts, self.settings)]


def loss_of(replies: Replies) -> float | None:
    return float(loss["mean"]) if (loss := replies.total("loss")) else None


def numbered(planned: Round, number: int, rows: RowChoice = "current") -> Round:
    """Give each instruction its round, unless it already has one."""
    new = {c: replace(a, round=number, rows=rows) for c, a in planned.asks.items() if not a.round}
    return replace(planned, asks={**planned.asks, **new})
