"""SAFA, the variant of SATA whose model is the mean of the standalone vectors."""

from collections.abc import Sequence

from strategies.base.standalone import StandaloneStrategy, entry
from strategies.extending import Cost, LocateResult, Model, Round
from strategies.messaging.aggregation import ByClient
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import with_vector
from unlearning.errors import WorkError
from unlearning.methods.sata import SAFA
from unlearning.tensors import Tensors, counted, size_in_bytes, weighted_mean


class Safa(StandaloneStrategy):
    """No client's vector has seen another's data, so leaving one out forgets it exactly.

    It is a way to train too. A federation that was trained by SATA can switch to this model.
    """

    method = SAFA
    starts_afresh = True  # `lacks` refuses it if other data was forgotten since the training

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        instruction = Instruction("safa.train")
        asks = {c: self.with_standalone(instruction, model, c, upload=True) for c in clients}
        return Round(asks, lambda replies: self._mean(self.noting_standalones(model, replies), {}))

    def reference_training(self) -> str:
        """The model to compare with is SAFA's own, also where SATA did the training."""
        return self.method.name

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        if self.context.partial_exclusions > model.notes["trained_without"]:
            return "the standalone vectors still hold data that was forgotten by another method"
        return None

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.repeat("collect", 1, model, self._collecting)

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        return set(self._collecting(model, 1).asks)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        senders = len(self._collecting(model, 1).asks)
        size = size_in_bytes(self.form.zero())
        return Cost(rounds=int(bool(senders)), bytes_up=senders * size)

    def _collecting(self, model: Model, number: int) -> Round:
        senders = [c for c in self.rows_of(model, self.clients) if entry(c) not in model.private]
        asks = {client: self.hand_over(model, client) for client in senders}
        return Round(asks, lambda replies: self._mean(model, replies), needs=senders)

    def _mean(self, model: Model, replies: ByClient) -> Model:
        def vector(client: str) -> Tensors:
            if (standalone := self.vector_of(model, client, replies)) is None:
                raise WorkError(f"Client {client} has lost its standalone vector. Use retrain.")
            return standalone

        rows = self.rows_of(model, self.clients)
        mean = weighted_mean(counted(vector(client), count) for client, count in rows.items())
        return with_vector(model, mean or self.form.zero())
