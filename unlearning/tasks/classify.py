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
        names = self.recipe.class_names
        # By digits and not by places, so that a small risk is not shown as none.
        shares = [float(f"{share:.4g}") for share in output.double().softmax(0).tolist()]
        label = int(output.argmax())
        probabilities = dict(zip(names, shares, strict=True))
        return {"class": names[label], "probability": shares[label], "probabilities": probabilities}

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return (outputs.argmax(1) == truth).long()[:, None]

    def score(self, tally: Tensor, rows: int) -> float:
        return 100 * int(tally[0]) / rows
