"""What FedEraser and FedRecovery share: FedAvg that keeps the clients' updates.

The private part `update/ROUND/CLIENT` is one update, with its count.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from strategies.base.fedavg import TaskVectorStrategy
from strategies.base.rounds import Round
from strategies.messaging.model import Model, Part
from strategies.messaging.replies import Replies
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
        return (
            super().initial().with_notes(rounds=0, trained_without=self.context.partial_exclusions)
        )

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        planned, number = super().training_round(model, clients), model.notes["rounds"] + 1
        # A reference is only scored, and never has to forget.
        keeps = (
            (number - 1) % self.interval == 0 and self._is_whole(model) and not self.context.scratch
        )

        def combine(replies: Replies) -> Model:
            before = model.tensors()
            updates = {
                entry(number, client): Part.lazy("task-vector", partial(change, before, reply))
                for client, reply in replies.items()
                if keeps and "update" in reply
            }
            return planned.combine(replies).with_private(updates).with_notes(rounds=number)

        return replace(planned, combine=combine)

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        if not self._is_whole(model):
            return "the stored updates held data that another method forgot, and were dropped"
        return None

    def released(self, model: Model) -> Model:
        gone = [
            entry(number, client)
            for number, updates in self.stored(model).items()
            for client in updates
            if client in self.context.leaving or not self._is_whole(model)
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
