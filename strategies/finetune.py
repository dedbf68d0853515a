"""Fine-tuning on the retained data: the baseline that an approximate method must beat."""

from strategies.fedavg import TaskVectorStrategy
from strategies.model import Model
from strategies.survey import Survey
from strategies.work import Cost
from unlearning.methods.fedavg import FINETUNE, FinetuneOptions


class Finetune(TaskVectorStrategy):
    method = FINETUNE

    @property
    def rounds(self) -> int:
        return self.settings.options_for("finetune", FinetuneOptions).rounds

    def forget(self, model: Model, survey: Survey) -> Model:
        return self.repeat("finetune", self.rounds, model, self.plain_round)

    def estimate(self, model: Model, survey: Survey) -> Cost:
        return self.estimate_rounds(model, self.rounds)
