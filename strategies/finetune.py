"""Fine-tuning on the retained data: the baseline that an approximate method must beat."""

from strategies.base.fedavg import TaskVectorStrategy
from strategies.messaging.context import Cost
from strategies.messaging.model import Model
from strategies.queries.locating import LocateResult
from unlearning.methods.fedavg import FINETUNE, FinetuneOptions


class Finetune(TaskVectorStrategy):
    method = FINETUNE

    @property
    def rounds(self) -> int:
        return self.settings.options_for("finetune", FinetuneOptions).rounds

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.repeat("finetune", self.rounds, model, self.plain_round)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.estimate_rounds(model, self.rounds)
