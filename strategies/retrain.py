"""Retraining: the exact answer that every federation supports, and the yardstick for the rest."""

from strategies.extending import Cost, LocateResult, Model, TaskVectorStrategy
from unlearning.methods.fedavg import RETRAIN


class Retrain(TaskVectorStrategy):
    """Replay the federation's own training without the data, from before it first came."""

    method = RETRAIN
    starts_afresh = True
    keeps_restarts = True

    def forget(self, model: Model, survey: LocateResult) -> Model:
        kept = self.rounds_kept(model, survey)
        self.findings = {"rounds_kept": kept} if kept else {}
        return self.retrain(model, kept)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        rounds = len(self.context.history) - self.rounds_kept(model, survey)
        return self.estimate_rounds(model, rounds)
