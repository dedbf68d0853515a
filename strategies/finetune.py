"""Fine-tuning on the retained data: the baseline that an approximate method must beat."""

from strategies.extending import Cost, LocateResult, Model, TaskVectorStrategy
from unlearning.methods.fedavg import FINETUNE, FinetuneOptions


class Finetune(TaskVectorStrategy):
    method = FINETUNE
    options: FinetuneOptions

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.repeat("finetune", self.options.rounds, model, self.plain_round)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.estimate_rounds(model, self.options.rounds)
