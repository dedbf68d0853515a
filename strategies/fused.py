"""FUSED (Zhong et al., CVPR 2025, arXiv 2502.20709)."""

from functools import cached_property, partial
from itertools import count

import torch

from strategies.base.fedavg import TaskVectorStrategy
from strategies.base.rounds import Plan, Round
from strategies.base.stopping import until_forgotten
from strategies.base.strategy import LOSS
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, Part
from strategies.messaging.replies import Replies, groups
from strategies.queries.locating import LocateResult
from unlearning.keyed import draw
from unlearning.methods import fused
from unlearning.models import adapters
from unlearning.tensors import Tensors, weighted_mean


class Fused(TaskVectorStrategy):
    """Choose the most sensitive layers, then train a sparse adapter on the retained data.

    The model underneath stays as it is, so dropping the adapter brings the data back.
    """

    method = fused.FUSED

    @cached_property
    def options(self) -> fused.FusedOptions:
        return self.settings.options_for("fused", fused.FusedOptions)

    def forget(self, model: Model, survey: LocateResult) -> Model:
        adapter = next(name for n in count(1) if (name := f"adapter-{n}") not in model.parts)
        original = model
        model = self.repeat("score", 1, model, lambda m, _: self._scoring(m, adapter))
        self.findings = {"layers": sorted(adapters.adapted_weights(model.parts[adapter].load()))}
        sizes = [rows for rows in survey.remaining.values() if rows]
        lr = fused.learning_rate(self.options, self.settings, sum(sizes) / len(sizes))
        plan: Plan = partial(self._adapting, adapter, lr)
        plan = until_forgotten(self, original, plan) if self.options.stop_early else plan
        return self.repeat("adapt", self.options.rounds, model, plan)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        weights = self.form.network.weights
        sizes = {name: float(weights[name].numel()) for name in fused.candidates(self.vector_form)}
        cost = self.traffic(self.options.rounds, len(self.clients), self._new_adapter(model, sizes))
        cost.rounds += 1
        return cost

    def _scoring(self, model: Model, adapter: str) -> Round:
        names = fused.candidates(self.vector_form)
        expects = {"scores": TensorSpec.counted("layer-score", {"layers": torch.zeros(len(names))})}

        def choose(replies: Replies) -> Model:
            mean = weighted_mean(groups(replies, "scores")) or self.nothing_to_train_on()
            scores = dict(zip(names, mean["layers"].tolist(), strict=True))
            return model.with_parts({adapter: Part.of("adapter", self._new_adapter(model, scores))})

        return Round(
            dict.fromkeys(self.clients, Instruction("fused.score", expects, (model,))), choose
        )

    def _new_adapter(self, model: Model, scores: dict[str, float]) -> Tensors:
        network, layers = self.form.network, fused.highest(scores, self.options)
        # A class that resembles no other outlasts changes to the features alone.
        if not self.options.layers and any(
            target.kind == "class" for target in self.context.targets
        ):
            layers += {f"{network.head}.weight"} & scores.keys()
        shapes = {name: network.weights[name].shape for name in layers}
        # Keyed by the model's content, so each adapter gets a mask of its own.
        seed = draw(self.settings.seed, "fused", model.digest(self.federation.base))
        return fused.new_adapter(shapes, self.options, seed)

    def _adapting(self, adapter: str, lr: float, model: Model, number: int) -> Round:
        part = model.parts[adapter]
        expects = {"update": TensorSpec.counted("adapter", adapters.learnt(part.load())), **LOSS}
        instruction = Instruction(
            "fused.adapt", expects, (model.without(adapter),), part, {"lr": lr}, scored=True
        )

        def average(replies: Replies) -> Model:
            mean = weighted_mean(groups(replies, "update")) or self.nothing_to_train_on()
            return model.with_parts({adapter: Part.of("adapter", part.load() | mean)})

        return Round(dict.fromkeys(self.clients, instruction), average)
