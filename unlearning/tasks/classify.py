"""Classification. Outputs are logits by row and class."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import cross_entropy

from unlearning.protocol.documents import Json
from unlearning.tasks.base import Size, Task, mean_probabilities


class Classify(Task):
    tally_width = 1

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return cross_entropy(outputs, truth)

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        return mean_probabilities(outputs)

    def prediction(self, output: Tensor, size: Size) -> Json:
        probability, label = output.softmax(0).max(0)
        name = self.recipe.class_names[int(label)]
        return {"class": name, "probability": round(float(probability), 4)}

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return (outputs.argmax(1) == truth).long()[:, None]

    def score(self, tally: Tensor, rows: int) -> float:
        return 100 * int(tally[0]) / rows
