"""FUCRT (Guo et al., ICCV 2025, arXiv 2410.06848)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Plan, Round
from strategies.base.stopping import until_forgotten
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, Part
from strategies.messaging.replies import Replies, groups
from strategies.queries.locating import LocateResult
from unlearning.errors import WorkError
from unlearning.methods import fucrt
from unlearning.targets import Target

_PROTOTYPES, _INTO = "prototypes", "into"


class Fucrt(TaskVectorStrategy):
    """Vote on where each forgotten class belongs, then train it there and align the features."""

    method = fucrt.FUCRT

    @cached_property
    def options(self) -> fucrt.FucrtOptions:
        return self.settings.options_for("fucrt", fucrt.FucrtOptions)

    def forget(self, model: Model, survey: LocateResult) -> Model:
        names = self.settings.class_names
        network = self.form.network
        none_yet = torch.zeros(network.weights[f"{network.head}.weight"].shape[:2])
        model = self.repeat("vote", 1, _with_prototypes(model, none_yet), self._voting)
        into = {names[int(f)]: [names[c] for c in to] for f, to in model.notes[_INTO].items()}
        self.findings = {"merged_into": into}
        plan: Plan = self._transforming
        plan = until_forgotten(self, model, plan) if self.options.stop_early else plan
        model = self.repeat("transform", self.options.rounds, model, plan)
        return model.without(_PROTOTYPES, _INTO)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        cost = self.estimate_rounds(model, self.options.rounds)
        cost.rounds += 1
        return cost

    def _labels(self, targets: Sequence[Target]) -> set[int]:
        whole = [target for target in targets if target.kind == "class" and target.at is None]
        return {self.settings.class_names.index(name) for t in whole for name in t.values}

    def _voting(self, model: Model, number: int) -> Round:
        names = self.settings.class_names
        earlier = self._labels([*self.context.purged, *self.context.undoable])
        forgotten = sorted(self._labels(self.context.targets) - earlier)
        barred = sorted({*forgotten, *earlier})
        example = {"proposed": torch.zeros(len(forgotten), len(names), dtype=torch.bool)}
        expects = {
            "votes": TensorSpec.like("class-vote", example, optional=True),
            **_reported(model),
        }
        instruction = Instruction(
            "fucrt.vote", expects, (model,), arguments={"forgotten": forgotten, "barred": barred}
        )

        def choose(replies: Replies) -> Model:
            into, retained = {}, [label for label in range(len(names)) if label not in barred]
            for place, label in enumerate(forgotten):
                masks = [group["proposed"][place] for group in groups(replies, "votes")]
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
        instruction = replace(
            instruction,
            expects={**instruction.expects, **_reported(model)},
            extra_tensors=model.private[_PROTOTYPES],
            arguments={_INTO: model.notes[_INTO]},
        )
        asks = dict.fromkeys(self.clients, instruction)
        return Round(asks, lambda replies: _pooled(averaged(model, replies), replies))


def _with_prototypes(model: Model, prototypes: Tensor) -> Model:
    return model.with_private({_PROTOTYPES: Part.of("prototype", {_PROTOTYPES: prototypes})})


def _reported(model: Model) -> dict[str, TensorSpec]:
    means = model.private[_PROTOTYPES].load()[_PROTOTYPES]
    report = {"means": means, "counts": torch.zeros(len(means), dtype=torch.int64)}
    return {_PROTOTYPES: TensorSpec.like("prototype", report, optional=True)}


def _pooled(model: Model, replies: Replies) -> Model:
    previous = model.private[_PROTOTYPES].load()[_PROTOTYPES]
    return _with_prototypes(model, fucrt.pooled_prototypes(previous, groups(replies, _PROTOTYPES)))
