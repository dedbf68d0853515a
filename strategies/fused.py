"""FUSED (Zhong et al., CVPR 2025, arXiv 2502.20709)."""

from functools import partial
from itertools import count

import torch

from strategies.base.method import LOSS
from strategies.base.stopping import class_is_gone
from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part
from unlearning.keyed import draw
from unlearning.methods import fused
from unlearning.models import adapters
from unlearning.protocol.declarations import TensorSpec
from unlearning.tensors import Tensors


class Fused(TaskVectorStrategy):
    """Choose the most sensitive layers, then train a sparse adapter on the retained data.

    The model underneath stays as it is, so dropping the adapter brings the data back.
    """

    method = fused.FUSED
    options: fused.FusedOptions

    def forget(self, model: Model, survey: LocateResult) -> Model:
        adapter = next(name for n in count(1) if (name := f"adapter-{n}") not in model.parts)
        original = model
        model = self.repeat("score", 1, model, lambda m, _: self._scoring(m, adapter))
        self.findings = {"layers": sorted(adapters.adapted_weights(model.parts[adapter].load()))}
        sizes = [rows for rows in survey.remaining.values() if rows]
        lr = fused.learning_rate(self.options, self.settings, sum(sizes) / len(sizes))
        plan = partial(self._adapting, adapter, lr)
        stop = class_is_gone(self, original) if self.options.stop_early else None
        return self.run_phase("adapt", self.options.rounds, model, plan, stop).model

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        weights = self.form.network.weights
        sizes = {name: float(weights[name].numel()) for name in fused.candidates(self.form)}
        adapter = self._new_adapter(model, sizes)
        return self.traffic(self.options.rounds, len(self.clients), adapter, light_rounds=1)

    def _scoring(self, model: Model, adapter: str) -> Round:
        names = fused.candidates(self.form)
        expects = {"scores": TensorSpec.counted("layer-score", {"layers": torch.zeros(len(names))})}

        def choose(replies: Replies) -> Model:
            mean = replies.total("scores") or self.nothing_to_train_on()
            scores = dict(zip(names, mean["layers"].tolist(), strict=True))
            return model.with_parts({adapter: Part.of("adapter", self._new_adapter(model, scores))})

        instruction = Instruction("fused.score", expects, (model,))
        return Round(dict.fromkeys(self.clients, instruction), choose)

    def _new_adapter(self, model: Model, scores: dict[str, float]) -> Tensors:
        network = self.form.network
        layers = fused.highest(scores, self.options)
        # A class that resembles no other outlasts changes to the features alone.
        if not self.options.layers and any(t.kind == "class" for t in self.context.targets):
            layers += {f"{network.head}.weight"} & scores.keys()
        shapes = {name: network.weights[name].shape for name in layers}
        # Keyed by the model's content, so each adapter gets a mask of its own.
        seed = draw(self.settings.seed, "fused", model.digest(self.federation.base))
        return fused.new_adapter(shapes, self.options, seed)

    def _adapting(self, adapter: str, lr: float, model: Model, number: int) -> Round:
        part = model.parts[adapter]
        frozen = (model.without(adapter),)
        expects = {"update": TensorSpec.counted("adapter", adapters.learnt(part.load())), **LOSS}
        instruction = Instruction("fused.adapt", expects, frozen, part, {"lr": lr}, scored=True)

        def average(replies: Replies) -> Model:
            mean = replies.total("update") or self.nothing_to_train_on()
            return model.with_parts({adapter: Part.of("adapter", part.load() | mean)})

        return Round(dict.fromkeys(self.clients, instruction), average)
