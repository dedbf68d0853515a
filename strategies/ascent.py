"""Projected gradient ascent (Halimi et al., arXiv 2207.05521)."""

from dataclasses import replace

from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy, averaged
from unlearning.methods.ascent import GRADIENT_ASCENT, AscentOptions


class GradientAscent(TaskVectorStrategy):
    """Those who hold the data climb its loss within a ball. The others then repair the model."""

    method = GRADIENT_ASCENT
    options: AscentOptions

    def forget(self, model: Model, survey: LocateResult) -> Model:
        model = self.repeat("ascend", 1, model, lambda m, _: self._ascending(m, survey))
        return self.repeat("recover", self.options.recovery_rounds, model, self.plain_round)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        cost = self.estimate_rounds(model, self.options.recovery_rounds)
        cost.add(self.traffic(1, len(survey.holders), model.tensors()))
        return cost

    def _ascending(self, model: Model, survey: LocateResult) -> Round:
        instruction = self.vector_instruction("gradient-ascent.ascend", model.tensors())
        rows = sum(survey.remaining.values()) + sum(survey.holders.values())
        leaving = self.context.leaving
        shares = {c: held / rows if c in leaving else 0 for c, held in survey.holders.items()}
        asks = {c: replace(instruction, arguments={"share": share}) for c, share in shares.items()}
        return Round(asks, lambda replies: averaged(model, replies), needs=list(asks))
