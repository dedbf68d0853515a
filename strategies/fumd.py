"""FUMD, or MoDe (Zhao et al., doi 10.1109/JIOT.2023.3321594)."""

from dataclasses import replace
from functools import cached_property

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.messaging.context import Cost
from strategies.messaging.model import Model, Part, with_vector
from strategies.messaging.replies import Replies, groups
from strategies.queries.locating import LocateResult
from unlearning.methods import fumd
from unlearning.targets import natural_order
from unlearning.tensors import weighted_mean

_DEGRADATION = "degradation"


class Fumd(TaskVectorStrategy):
    """Train a second model from the base without the data, and draw the first towards it."""

    method = fumd.FUMD

    @cached_property
    def options(self) -> fumd.FumdOptions:
        return self.settings.options_for("fumd", fumd.FumdOptions)

    @property
    def exchanges(self) -> int:
        return 2 * self.options.rounds + self.options.guided_rounds

    def forget(self, model: Model, survey: LocateResult) -> Model:
        def planned(current: Model, number: int) -> Round:
            degrading = number % 2 and number < 2 * self.options.rounds
            return self._degrading(current) if degrading else self._guiding(current, survey)

        model = model.with_private({_DEGRADATION: Part.of("task-vector", self.vector_form.zero())})
        return self.repeat("guide", self.exchanges, model, planned).without(_DEGRADATION)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.traffic(
            self.exchanges, len(self.clients) + len(self.context.leaving), model.tensors()
        )

    def _degrading(self, model: Model) -> Round:
        def combine(replies: Replies) -> Model:
            other = weighted_mean(groups(replies, "update")) or self.nothing_to_train_on()
            blended = with_vector(
                model, fumd.degraded(model.tensors(), other, self.options.momentum)
            )
            return blended.with_private({_DEGRADATION: Part.of("task-vector", other)})

        instruction = self.vector_instruction("retrain.train", model.private[_DEGRADATION].load())
        return Round(dict.fromkeys(self.clients, replace(instruction, scored=False)), combine)

    def _guiding(self, model: Model, survey: LocateResult) -> Round:
        instruction, other = (
            self.vector_instruction("fumd.guide", model.tensors()),
            model.private[_DEGRADATION],
        )
        leaving = natural_order(self.context.leaving)
        asks = {
            c: replace(instruction, extra_tensors=other if c in survey.holders else None)
            for c in [*self.clients, *leaving]
        }
        return Round(asks, lambda replies: averaged(model, replies), needs=leaving)
