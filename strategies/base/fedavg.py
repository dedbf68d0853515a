"""Federated averaging of a task vector: the training of every method that prepares nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from strategies.base.method import LOSS
from strategies.base.rounds import Round
from strategies.base.strategy import UnlearningStrategy
from strategies.messaging.aggregation import ByClient, total
from strategies.messaging.context import Cost
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model, Part, with_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.protocol.declarations import TensorSpec
from unlearning.tensors import Tensors


class TaskVectorStrategy(UnlearningStrategy):
    """The base class of a method that edits the task vector which plain FedAvg has trained.

    A subclass sets `method`, and defines `forget` and `estimate`.
    """

    form: TaskVectorForm

    def initial(self) -> Model:
        return with_vector(Model(), self.form.zero())

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        return TaskVectorStrategy.averaging(self, "retrain.train", model, clients)

    def averaging(self, step: str, model: Model, clients: Sequence[str], **fields: Any) -> Round:
        """A round in which each client runs the step, and the results are averaged."""
        instruction = replace(self.vector_instruction(step, model.tensors()), **fields)
        return Round(dict.fromkeys(clients, instruction), lambda replies: averaged(model, replies))

    def plain_round(self, model: Model, number: int) -> Round:
        """Plan a round of FedAvg on the retained data. Give it to `repeat` as the plan.

        Args:
            model: The model that the round starts from.
            number: Not used. `repeat` passes it to every plan.

        Returns:
            The round, without anything that this method's own training adds to one.
        """
        return TaskVectorStrategy.averaging(self, "retrain.train", model, self.clients)

    def estimate_rounds(self, model: Model, rounds: int) -> Cost:
        """Estimate rounds in which every retained client receives and returns the task vector.

        Args:
            model: The model whose size counts.
            rounds: How many rounds there will be.

        Returns:
            Their cost, for `estimate` to return.
        """
        return self.traffic(rounds, len(self.clients), model.tensors())

    def merged(self, model: Model) -> Mapping[str, Part]:
        return with_vector(model, model.tensors()).parts

    def vector_instruction(self, step: str, tensors: Tensors) -> Instruction:
        """Make the instruction for a step that trains a task vector further.

        Args:
            step: `METHOD.STEP`, where STEP is a key of that method's `steps`.
            tensors: What the client's step finds in `site.received`.

        Returns:
            An instruction for `Round.asks`. It lets the client reply with a counted task vector
            under the name `update`.
        """
        update = {name: tensors[name] for name in self.form.parameters + self.form.statistics}
        expects = {"update": TensorSpec.counted("task-vector", update), **LOSS}
        return Instruction(step, expects, tensors=Part.of("task-vector", tensors), scored=True)


def averaged(model: Model, replies: ByClient) -> Model:
    """Average the clients' task vectors, each weighted by its count of rows.

    Args:
        model: The model that the round began with.
        replies: The round's replies, or some of them. Those without an `update` are left out.

    Returns:
        The model with the average as its task vector. If no client sent one, it predicts as before.
    """
    return with_vector(model, model.tensors() | total(replies, "update", "mean"))
