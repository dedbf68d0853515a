"""Federated averaging of a task vector: the training of every method that prepares nothing."""

from collections.abc import Mapping, Sequence
from typing import cast

from strategies.base.rounds import Round
from strategies.base.strategy import LOSS, UnlearningStrategy
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, Part, with_vector
from strategies.messaging.replies import Replies, groups
from unlearning.models.forms import TaskVectorForm
from unlearning.tensors import Tensors, weighted_mean


class TaskVectorStrategy(UnlearningStrategy):
    @property
    def vector_form(self) -> TaskVectorForm:
        return cast(TaskVectorForm, self.form)

    def initial(self) -> Model:
        return with_vector(Model(), self.vector_form.zero())

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        instruction = self.vector_instruction("retrain.train", model.tensors())
        return Round(dict.fromkeys(clients, instruction), lambda replies: averaged(model, replies))

    def plain_round(self, model: Model, number: int) -> Round:
        """A round of FedAvg on the retained data, whatever this method's training adds to one."""
        return TaskVectorStrategy.training_round(self, model, self.clients)

    def estimate_rounds(self, model: Model, rounds: int) -> Cost:
        return self.traffic(rounds, len(self.clients), model.tensors())

    def merged(self, model: Model) -> Mapping[str, Part]:
        return with_vector(model, model.tensors()).parts

    def vector_instruction(self, step: str, tensors: Tensors) -> Instruction:
        """Send the tensors, and get back the task vector among them, trained further."""
        form = self.vector_form
        update = {name: tensors[name] for name in form.parameters + form.statistics}
        expects = {"update": TensorSpec.counted("task-vector", update), **LOSS}
        return Instruction(step, expects, tensors=Part.of("task-vector", tensors), scored=True)

    vector_ask = vector_instruction  # its name in 0.1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "vector_ask" in vars(cls):  # an override under the old name must still be called
            cls.vector_instruction = cls.vector_ask  # type: ignore[method-assign]


def averaged(model: Model, replies: Replies) -> Model:
    return with_vector(model, model.tensors() | weighted_mean(groups(replies, "update")))
