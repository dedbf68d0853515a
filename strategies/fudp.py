"""FUDP (Wang et al., arXiv 2110.11794)."""

from dataclasses import replace
from functools import cached_property

import torch

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, with_vector
from strategies.messaging.replies import Replies, groups
from strategies.queries.locating import LocateResult
from unlearning.errors import WorkError
from unlearning.methods import fudp

_CHANNELS = "channels"


class Fudp(TaskVectorStrategy):
    """Rank channels by TF-IDF with classes as documents, prune the first, and train the rest."""

    method = fudp.FUDP

    @cached_property
    def options(self) -> fudp.FudpOptions:
        return self.settings.options_for("fudp", fudp.FudpOptions)

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        if not fudp.prunable(self.vector_form):
            return "only the head is trained, so there are no channels to prune"
        return super().lacks(model, survey)

    def forget(self, model: Model, survey: LocateResult) -> Model:
        model = self.repeat("prune", 1, model, self._pruning)
        self.findings = {"pruned_channels": sum(map(len, model.notes[_CHANNELS].values()))}
        return self.repeat("tune", self.options.rounds, model, self._tuning).without(_CHANNELS)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        cost = self.estimate_rounds(model, self.options.rounds)
        cost.rounds += 1
        return cost

    def _pruning(self, model: Model, number: int) -> Round:
        layers, names = fudp.prunable(self.vector_form), self.settings.class_names
        means = torch.zeros(len(names), sum(layers.values()))
        report = {"means": means, "counts": torch.zeros(len(names), dtype=torch.int64)}
        instruction = Instruction(
            "fudp.activations",
            {"activations": TensorSpec.like("prototype", report, True)},
            (model,),
        )

        def prune(replies: Replies) -> Model:
            reports = [report, *groups(replies, "activations")]
            counts = torch.stack([one["counts"] for one in reports]).sum(0)
            sums = torch.stack([one["means"] * one["counts"][:, None] for one in reports]).sum(0)
            seen = [name for name, rows in zip(names, counts, strict=True) if rows]
            labels = [seen.index(n) for t in self.context.targets for n in t.values if n in seen]
            if not labels:
                raise WorkError("No client has min-count rows of the class. Use another method.")
            by_layer = (sums / counts[:, None])[counts > 0].split(list(layers.values()), 1)
            channels = {
                layer: fudp.marking_channels(own, labels, self.options.share)
                for layer, own in zip(layers, by_layer, strict=True)
            }
            return self._pruned(model.with_notes(**{_CHANNELS: channels}))

        return Round(dict.fromkeys(self.clients, instruction), prune)

    def _tuning(self, model: Model, number: int) -> Round:
        instruction = self.vector_instruction("fudp.tune", model.tensors())
        asks = dict.fromkeys(
            self.clients, replace(instruction, arguments={_CHANNELS: model.notes[_CHANNELS]})
        )
        return Round(asks, lambda replies: self._pruned(averaged(model, replies)))

    def _pruned(self, model: Model) -> Model:
        return with_vector(
            model, fudp.pruned(self.vector_form, model.tensors(), model.notes[_CHANNELS])
        )
