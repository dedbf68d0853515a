"""What FedEraser and FedRecovery share: FedAvg that keeps the clients' updates.

The private part `update/ROUND/CLIENT` is one update, with its count.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model, Part
from strategies.queries.locating import LocateResult
from unlearning.tensors import COUNT, Tensors, uncounted


def entry(number: int, client: str) -> str:
    return f"update/{number}/{client}"


def change(before: Tensors, reply: Mapping[str, Tensors]) -> Tensors:
    after = reply["update"]
    moved = {name: tensor - before[name] for name, tensor in uncounted(after).items()}
    return moved | {COUNT: after[COUNT]}


class HistoryStrategy(TaskVectorStrategy):
    @property
    def interval(self) -> int:
        return 1

    def initial(self) -> Model:
        without = self.context.partial_exclusions
        return super().initial().with_notes(rounds=0, trained_without=without)

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        number = model.notes["rounds"] + 1
        # A reference is only scored, and never has to forget.
        keeps = not (self.context.scratch or (number - 1) % self.interval) and self._is_whole(model)

        def combine(replies: Replies) -> Model:
            before = model.tensors()
            updates = {
                entry(number, client): Part.lazy("task-vector", partial(change, before, reply))
                for client, reply in replies.items()
                if keeps and "update" in reply
            }
            return averaged(model, replies).with_private(updates).with_notes(rounds=number)

        return Round(dict.fromkeys(clients, self.own_updates("retrain.train", model)), combine)

    def own_updates(self, step: str, model: Model) -> Instruction:
        """An instruction whose updates the server reads client by client."""
        instruction = self.vector_instruction(step, model.tensors())
        update = instruction.expects["update"].model_copy(update={"reduce": "each"})
        return replace(instruction, expects={**instruction.expects, "update": update})

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        if not self._is_whole(model):
            return "the stored updates held data that another method forgot, and were dropped"
        return None

    def released(self, model: Model) -> Model:
        whole = self._is_whole(model)
        stored = self.stored(model)
        gone = [
            entry(n, c) for n in stored for c in stored[n] if c in self.context.leaving or not whole
        ]
        return model.without(*gone)

    def stored(self, model: Model) -> dict[int, dict[str, Part]]:
        """By round and client, in their order."""
        rounds: dict[int, dict[str, Part]] = {}
        for name, part in model.private.items():
            if name.startswith("update/"):
                _, number, client = name.split("/", 2)
                rounds.setdefault(int(number), {})[client] = part
        return dict(sorted(rounds.items()))

    def _is_whole(self, model: Model) -> bool:
        return bool(self.context.partial_exclusions <= model.notes["trained_without"])
