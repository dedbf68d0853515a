"""FATS (Tao et al., arXiv 2401.11018)."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy, averaged
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import VECTOR, with_vector
from unlearning.methods.fats import FATS, times_drawn
from unlearning.protocol.declarations import TensorSpec


class Fats(TaskVectorStrategy):
    """The private part `round/N` is the model after round N."""

    method = FATS

    def initial(self) -> Model:
        return self._checkpointed(super().initial(), 0)

    def sampled(self, number: int) -> list[str]:
        return [c for c in super().sampled(number) if times_drawn(self.settings, c, number)]

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        def combine(replies: Replies) -> Model:
            return self._checkpointed(averaged(model, replies), model.notes["rounds"] + 1)

        return Round(self.averaging("fats.train", model, clients).asks, combine)

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction:
        expects = {"used": TensorSpec.like("count", {"first": torch.tensor(0)})}
        rounds = self._rounds_of({client})
        return Instruction("fats.first-use", expects, arguments={"rounds": rounds})

    def forget(self, model: Model, survey: LocateResult) -> Model:
        clean = self._clean_rounds(survey)
        last = len(self.context.history)
        self.findings = {"rounds_kept": clean}
        earlier = model.without(*(f"round/{number}" for number in range(clean + 1, last + 1)))
        earlier = with_vector(earlier, model.private[f"round/{clean}"].load())
        return self.replay(earlier.with_notes(rounds=clean), after=clean)

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        later = self.context.history[0 if self.checks_summary else self._clean_rounds(survey) :]
        return {client for present in later for client in present} & set(self.clients)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        later = self.context.history[self._clean_rounds(survey) :]
        return replace(self.traffic(1, sum(map(len, later)), model.tensors()), rounds=len(later))

    def _rounds_of(self, clients: set[str]) -> list[int]:
        return [n for n, present in enumerate(self.context.history, 1) if clients & set(present)]

    def _clean_rounds(self, survey: LocateResult) -> int:
        firsts = [int(group["first"]) for _, group in survey.replies.each("used")]
        used = [*filter(None, firsts), *self._rounds_of(self.context.leaving)]
        return min(used, default=len(self.context.history) + 1) - 1

    def _checkpointed(self, model: Model, number: int) -> Model:
        kept = {} if self.context.scratch else {f"round/{number}": model.parts[VECTOR]}
        return model.with_private(kept).with_notes(rounds=number)
