"""Federated averaging of a task vector: the training of every method that prepares nothing."""

from collections.abc import Mapping, Sequence
from typing import cast

from strategies.base.rounds import Round
from strategies.base.strategy import LOSS, UnlearningStrategy
from strategies.messaging.codec import Group
from strategies.messaging.context import Cost
from strategies.messaging.federation import Ask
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
        ask = self.vector_ask("retrain.train", model.tensors())
        return Round(dict.fromkeys(clients, ask), lambda replies: averaged(model, replies))

    def plain_round(self, model: Model, number: int) -> Round:
        """A round of FedAvg on the retained data, whatever this method's training adds to one."""
        return TaskVectorStrategy.training_round(self, model, self.clients)

    def estimate_rounds(self, model: Model, rounds: int) -> Cost:
        return self.traffic(rounds, len(self.clients), model.tensors())

    def merged(self, model: Model) -> Mapping[str, Part]:
        return with_vector(model, model.tensors()).parts

    def vector_ask(self, step: str, tensors: Tensors) -> Ask:
        """Send the tensors, and get back the task vector among them, trained further."""
        form = self.vector_form
        update = {name: tensors[name] for name in form.parameters + form.statistics}
        expects = {"update": Group.counted("task-vector", update), **LOSS}
        return Ask(step, expects, given=Part.of("task-vector", tensors), scored=True)


def averaged(model: Model, replies: Replies) -> Model:
    return with_vector(model, model.tensors() | weighted_mean(groups(replies, "update")))
