"""Retraining: the exact answer that every federation supports, and the yardstick for the rest."""

from strategies.base.fedavg import TaskVectorStrategy
from strategies.messaging.context import Cost
from strategies.messaging.model import Model
from strategies.queries.locating import LocateResult
from unlearning.methods.fedavg import RETRAIN


class Retrain(TaskVectorStrategy):
    """Replay the federation's own training from the start, without the data."""

    method = RETRAIN
    starts_afresh = True

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.retrain()

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.estimate_rounds(model, len(self.context.history))
