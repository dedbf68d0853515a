"""FUCRT (Guo et al., ICCV 2025, arXiv 2410.06848)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from strategies.base.stopping import class_is_gone
from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy, averaged
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part
from unlearning.errors import WorkError
from unlearning.methods import fucrt
from unlearning.methods.class_sums import empty_class_sums
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import Target
from unlearning.tensors import Tensors

_PROTOTYPES = "prototypes"
_INTO = "into"


class Fucrt(TaskVectorStrategy):
    """Vote on where each forgotten class belongs, then train it there and align the features."""

    method = fucrt.FUCRT
    options: fucrt.FucrtOptions

    def forget(self, model: Model, survey: LocateResult) -> Model:
        names = self.settings.class_names
        network = self.form.network
        none_yet = torch.zeros(network.weights[f"{network.head}.weight"].shape[:2])
        model = self.repeat("vote", 1, _with_prototypes(model, none_yet), self._voting)
        into = {names[int(f)]: [names[c] for c in to] for f, to in model.notes[_INTO].items()}
        self.findings = {"merged_into": into}
        stop = class_is_gone(self, model) if self.options.stop_early else None
        done = self.run_phase("transform", self.options.rounds, model, self._transforming, stop)
        return done.model.without(_PROTOTYPES, _INTO)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.traffic(self.options.rounds, len(self.clients), model.tensors(), light_rounds=1)

    def _labels(self, targets: Sequence[Target]) -> set[int]:
        whole = [target for target in targets if target.kind == "class" and target.at is None]
        named = {name for target in whole for name in target.values}
        return {label for label, name in enumerate(self.settings.class_names) if name in named}

    def _voting(self, model: Model, number: int) -> Round:
        names = self.settings.class_names
        earlier = self._labels(self.context.earlier_wholes)
        forgotten = sorted(self._labels(self.context.targets) - earlier)
        barred = sorted({*forgotten, *earlier})
        example = {"proposed": torch.zeros(len(forgotten), len(names), dtype=torch.bool)}
        votes = TensorSpec.like("class-vote", example, optional=True)
        expects = {"votes": votes, **_reported(model)}
        arguments = {"forgotten": forgotten, "barred": barred}
        instruction = Instruction("fucrt.vote", expects, (model,), arguments=arguments)

        def choose(replies: Replies) -> Model:
            into = {}
            retained = [label for label in range(len(names)) if label not in barred]
            for place, label in enumerate(forgotten):
                masks = [group["proposed"][place] for _, group in replies.each("votes")]
                chosen = fucrt.global_choice([[c for c in retained if mask[c]] for mask in masks])
                if not chosen and self.options.if_no_votes == "fail":
                    raise WorkError(
                        f"No client has {self.settings.min_count} samples of class {names[label]} "
                        "that the model recognises, so none could vote. Set fucrt.if-no-votes=all, "
                        "or use --method fused or retrain."
                    )
                into[str(label)] = chosen or retained
            return _pooled(model, replies).with_notes(**{_INTO: into})

        return Round(dict.fromkeys(self.clients, instruction), choose)

    def _transforming(self, model: Model, number: int) -> Round:
        instruction = self.vector_instruction("fucrt.transform", model.tensors())
        expects = {**instruction.expects, **_reported(model)}
        into = {_INTO: model.notes[_INTO]}
        means = model.private[_PROTOTYPES]
        instruction = replace(instruction, expects=expects, arguments=into, extra_tensors=means)
        asks = dict.fromkeys(self.clients, instruction)
        return Round(asks, lambda replies: _pooled(averaged(model, replies), replies))


def _with_prototypes(model: Model, prototypes: Tensor) -> Model:
    return model.with_private({_PROTOTYPES: Part.of("prototype", {_PROTOTYPES: prototypes})})


def _empty_sums(model: Model) -> Tensors:
    return empty_class_sums(*model.private[_PROTOTYPES].load()[_PROTOTYPES].shape)


def _reported(model: Model) -> dict[str, TensorSpec]:
    return {_PROTOTYPES: TensorSpec.like("prototype", _empty_sums(model), "sum", optional=True)}


def _pooled(model: Model, replies: Replies) -> Model:
    previous = model.private[_PROTOTYPES].load()[_PROTOTYPES]
    sums = replies.total(_PROTOTYPES, start=_empty_sums(model))["sums"]
    return _with_prototypes(model, fucrt.pooled_prototypes(previous, sums))
