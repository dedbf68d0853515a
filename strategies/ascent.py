"""Projected gradient ascent (Halimi et al., arXiv 2207.05521)."""

from dataclasses import replace

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.messaging.context import Cost
from strategies.messaging.model import Model
from strategies.queries.locating import LocateResult
from unlearning.methods.ascent import GRADIENT_ASCENT, AscentOptions


class GradientAscent(TaskVectorStrategy):
    """Those who hold the data climb its loss within a ball. The others then repair the model."""

    method = GRADIENT_ASCENT

    @property
    def recovery_rounds(self) -> int:
        return self.settings.options_for(self.method.name, AscentOptions).recovery_rounds

    def forget(self, model: Model, survey: LocateResult) -> Model:
        model = self.repeat("ascend", 1, model, lambda m, _: self._ascending(m, survey))
        return self.repeat("recover", self.recovery_rounds, model, self.plain_round)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        cost = self.estimate_rounds(model, self.recovery_rounds)
        cost.add(self.traffic(1, len(survey.holders), model.tensors()))
        return cost

    def _ascending(self, model: Model, survey: LocateResult) -> Round:
        instruction = self.vector_instruction("gradient-ascent.ascend", model.tensors())
        rows = sum(survey.remaining.values()) + sum(survey.holders.values())
        asks = {
            client: replace(
                instruction,
                arguments={"share": own / rows if client in self.context.leaving else 0},
            )
            for client, own in survey.holders.items()
        }
        return Round(asks, lambda replies: averaged(model, replies), needs=list(asks))
