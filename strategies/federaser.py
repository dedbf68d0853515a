"""FedEraser (Liu et al., arXiv 2012.13891)."""

from collections.abc import Iterable
from functools import partial

from strategies.base.history import HistoryStrategy, change, entry
from strategies.extending import Cost, LocateResult, Model, Round
from strategies.messaging.aggregation import Replies
from strategies.messaging.model import Part, with_vector
from unlearning.methods.history import FEDERASER, FedEraserOptions, calibrated
from unlearning.tensors import Tensors, weighted_mean


class FedEraser(HistoryStrategy):
    """Start again, and take each stored step's length in the direction that is right now."""

    method = FEDERASER
    options: FedEraserOptions

    @property
    def interval(self) -> int:
        return self.options.interval

    def forget(self, model: Model, survey: LocateResult) -> Model:
        model, numbers = self.released(model), self._rounds(model)
        stored = self.stored(model)
        unused = [entry(n, client) for n in stored if n not in numbers for client in stored[n]]
        model = with_vector(model.without(*unused), self.form.zero())
        if numbers[:1] == [1]:  # these began from the base, so they need no calibration
            first = self.stored(model)[numbers.pop(0)]
            model = self._stepped(model, first.values())
        return self.repeat(
            "calibrate", len(numbers), model, lambda m, n: self._calibrating(m, numbers[n - 1])
        )

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.estimate_rounds(model, sum(number > 1 for number in self._rounds(model)))

    def _rounds(self, model: Model) -> list[int]:
        return [n for n in self.stored(self.released(model)) if (n - 1) % self.interval == 0]

    def _calibrating(self, model: Model, number: int) -> Round:
        stored = self.stored(model)[number]
        before = model.tensors()

        def update(client: str, replies: Replies) -> Tensors:
            fresh = change(before, replies[client])
            return calibrated(stored[client].load(), fresh, self.form.parameters)

        def combine(replies: Replies) -> Model:
            parts = {
                entry(number, client): Part.lazy("task-vector", partial(update, client, replies))
                for client, reply in replies.items()
                if "update" in reply
            }
            # The old directions were taken from a model that held the data, so they go.
            rebuilt = model.without(*(entry(number, client) for client in stored))
            return self._stepped(rebuilt.with_private(parts), parts.values())

        return Round(dict.fromkeys(stored, self.own_updates("federaser.calibrate", model)), combine)

    def _stepped(self, model: Model, updates: Iterable[Part]) -> Model:
        tensors = model.tensors()
        mean = weighted_mean(part.load() for part in updates)
        return with_vector(model, tensors | {n: tensors[n] + step for n, step in mean.items()})
