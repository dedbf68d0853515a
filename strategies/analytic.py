"""The analytic method: closed-form training, and so closed-form forgetting."""

from collections.abc import Iterable, Sequence
from functools import partial

from strategies.base.screening import require_sums, solving
from strategies.base.strategy import UnlearningStrategy
from strategies.extending import Cost, LocateResult, Model, Round
from strategies.messaging.aggregation import ByClient, total
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import History
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part
from unlearning import ridge
from unlearning.errors import listing
from unlearning.methods.analytic import ANALYTIC, RidgeForm
from unlearning.tensors import size_in_bytes, summed

_TOTAL = "total"


class Analytic(UnlearningStrategy):
    """Keep each client's integer sums. To forget, replace or drop them and solve again."""

    method = ANALYTIC
    form: RidgeForm

    def initial(self) -> Model:
        return self._solved(Model(), {})

    def train(self, model: Model, rounds: int) -> tuple[Model, History]:
        return super().train(model, 1)  # a second round would send the same sums

    def sampled(self, number: int) -> list[str]:
        return self.clients  # there is only one round

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        asks = dict.fromkeys(clients, Instruction("analytic.sums", self._expected()))
        return Round(asks, partial(self._solved, model))

    def replayed(self, model: Model, number: int) -> Round:
        """Only a client's last sums count."""
        clients = [c for c in self.clients if self.context.last_rounds.get(c) == number]
        return self.as_replay(self.training_round(model, clients), number)

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction | None:
        if dry_run or client not in self.context.last_rounds:
            return None
        last = self.context.last_rounds[client]
        step = "analytic.sums" if client in self.context.rebuilt else "analytic.replace"
        return Instruction(step, self._expected(), round=last, rows="replay")

    def forget(self, model: Model, survey: LocateResult) -> Model:
        owing = {*self._senders(survey), *self.context.rebuilt}
        if lacking := [client for client in owing if "sums" not in survey.replies.get(client, ())]:
            raise self.federation.waiting_for(lacking)
        self.federation.meter.charge(Cost(rounds=int(bool(survey.replies))))
        with solving(survey.replies):
            return self._solved(model, survey.replies, self.context.leaving)

    def with_rebuilt(self, model: Model, survey: LocateResult) -> Model:
        return self.forget(model, survey)

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        return survey.found[place].holders.keys() & self.clients

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        holders = self._senders(survey)
        size = size_in_bytes(self.form.empty_sums())
        return Cost(rounds=int(bool(holders)), bytes_up=size * len(holders))

    def warnings(self, survey: LocateResult) -> list[str]:
        if not (holders := self._senders(survey)):
            return []
        return [
            f"The server sees how the sums of client {listing(holders)} change. From that it can "
            "infer the features and the label of a sample that is alone in its class. Forget "
            "several together if that matters."
        ]

    def _senders(self, survey: LocateResult) -> list[str]:
        return [c for c in self.clients if c in survey.holders]

    def _expected(self) -> dict[str, TensorSpec]:
        return {"sums": TensorSpec.counted("gradient", self.form.empty_sums(), "each")}

    def _solved(self, model: Model, replies: ByClient, leaving: Iterable[str] = ()) -> Model:
        require_sums(replies, self.form.could_be_sums)
        sent = {
            _sums_of(client): Part.lazy("gradient", partial(reply.__getitem__, "sums"))
            for client, reply in replies.items()
            if "sums" in reply
        }
        outdated = [name for name in (*sent, *map(_sums_of, leaving)) if name in model.private]
        kept = model.without(_TOTAL, *outdated)
        if len(outdated) < len(kept.private):  # integers subtract exactly, so read the fewer
            taken = (model.private[name].load() for name in outdated)
            sums = summed((), model.private[_TOTAL].load(), taken)
        else:
            sums = summed((p.load() for p in kept.private.values()), self.form.empty_sums())
        sums = total(replies, "sums", "sum", start=sums)
        head = ridge.solve(sums, self.form.penalty)
        model = kept.with_private(sent | {_TOTAL: Part.of("gradient", sums)})
        return model.with_parts({"head": Part.of("adapter", {"head": head})})


def _sums_of(client: str) -> str:
    return f"sums/{client}"
