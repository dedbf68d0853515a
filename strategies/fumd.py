"""FUMD, or MoDe (Zhao et al., doi 10.1109/JIOT.2023.3321594)."""

from dataclasses import replace

from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy, averaged
from strategies.messaging.aggregation import Replies
from strategies.messaging.model import Part, with_vector
from unlearning.methods import fumd
from unlearning.protocol.targets import natural_order

_DEGRADATION = "degradation"


class Fumd(TaskVectorStrategy):
    """Train a second model from the base without the data, and draw the first towards it."""

    method = fumd.FUMD
    options: fumd.FumdOptions

    @property
    def exchanges(self) -> int:
        return 2 * self.options.rounds + self.options.guided_rounds

    def forget(self, model: Model, survey: LocateResult) -> Model:
        def planned(current: Model, number: int) -> Round:
            degrading = number % 2 and number < 2 * self.options.rounds
            return self._degrading(current) if degrading else self._guiding(current, survey)

        model = model.with_private({_DEGRADATION: Part.of("task-vector", self.form.zero())})
        return self.repeat("guide", self.exchanges, model, planned).without(_DEGRADATION)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        clients = len(self.clients) + len(self.context.leaving)
        return self.traffic(self.exchanges, clients, model.tensors())

    def _degrading(self, model: Model) -> Round:
        def combine(replies: Replies) -> Model:
            other = replies.total("update") or self.nothing_to_train_on()
            kept = model.with_private({_DEGRADATION: Part.of("task-vector", other)})
            return with_vector(kept, fumd.degraded(model.tensors(), other, self.options.momentum))

        instruction = self.vector_instruction("retrain.train", model.private[_DEGRADATION].load())
        return Round(dict.fromkeys(self.clients, replace(instruction, scored=False)), combine)

    def _guiding(self, model: Model, survey: LocateResult) -> Round:
        instruction = self.vector_instruction("fumd.guide", model.tensors())
        other = model.private[_DEGRADATION]
        leaving = natural_order(self.context.leaving)
        asks = {
            c: replace(instruction, extra_tensors=other if c in survey.holders else None)
            for c in [*self.clients, *leaving]
        }
        return Round(asks, lambda replies: averaged(model, replies), needs=leaving)
