"""Retraining: the exact answer that every federation supports, and the yardstick for the rest."""

from strategies.extending import Cost, LocateResult, Model, TaskVectorStrategy
from unlearning.methods.fedavg import RETRAIN


class Retrain(TaskVectorStrategy):
    """Replay the federation's own training from the start, without the data."""

    method = RETRAIN
    starts_afresh = True

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.retrain()

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.estimate_rounds(model, len(self.context.history))
