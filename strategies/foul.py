"""FOUL (Nguyen et al., CVPR 2026, arXiv 2603.13795)."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from strategies.base.method import LOSS
from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part, with_vector
from strategies.queries import scoring
from unlearning import ridge
from unlearning.audits.statistics import time_to_forget
from unlearning.methods import foul
from unlearning.methods.gradient_matching import matched_update
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import natural_order
from unlearning.tensors import COUNT, Tensors

_ENCODER = "non-causal"
_PROBE = "probe"
_PROBE_PENALTY = 0.3
_COUNTS = dict.fromkeys(("model", "probe", "held_out_right", "held_out"), torch.tensor(0))


class Foul(TaskVectorStrategy):
    """Train two encoders. To forget, move the non-causal one against the leaving clients.

    Nothing in the method stops at Retrain's level. So the retained clients fit a linear probe in
    the first round, and it stops once the model does no better on the leaving clients' training
    rows than that probe, which never saw them.
    """

    method = foul.FOUL
    form: foul.FoulForm

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        return self.averaging("foul.learn", model, clients)

    def forget(self, model: Model, survey: LocateResult) -> Model:
        if self.form.refits:
            model = self.repeat("statistics", 1, model, self._refitting)
        start = model.with_parts({_ENCODER: self._encoder(model)}).with_notes(curve=[], stop=False)
        end = self.repeat("unlearn", self.form.rounds, start, self._unlearning)
        curve = end.notes["curve"]
        result = with_vector(model, end.tensors())
        if not end.notes["stop"]:  # the last update has not been measured
            (last,) = scoring.evaluate(self.federation, self.context, end, at=self.context.leaving)
            curve = [*curve, last.ta]
        measured = None not in curve
        self.findings = {
            "time_to_forget": round(time_to_forget(curve), 2) if measured else None,
            "fa_by_round": curve,
            "stopped_by": "probe" if end.notes["stop"] else "rounds",
        }
        return result

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        clients = len(self.clients) + len(self.context.leaving)
        cost = self.traffic(self.form.rounds, clients, self._encoder(model).load())
        if self.form.refits:
            cost.add(self.traffic(1, len(self.clients), self._statistics(model)))
        return cost

    def _statistics(self, model: Model) -> Tensors:
        tensors = model.tensors()
        return {name: tensors[name] for name in self.form.statistics}

    def _refitting(self, model: Model, number: int) -> Round:
        """They are averages over all clients' rows, and no change of an encoder reaches them."""
        expects = {"statistics": TensorSpec.counted("task-vector", self._statistics(model))}

        def replaced(replies: Replies) -> Model:
            statistics = replies.total("statistics") or self.nothing_to_train_on()
            return with_vector(model, model.tensors() | statistics)

        instruction = Instruction("foul.statistics", expects, (model,))
        return Round(dict.fromkeys(self.clients, instruction), replaced)

    def _encoder(self, model: Model) -> Part:
        tensors = model.tensors()
        return Part.of("task-vector", {name: tensors[name] for name in self.form.non_causal})

    def _unlearning(self, model: Model, number: int) -> Round | None:
        if model.notes["stop"]:
            return None
        encoder = model.parts[_ENCODER]
        probing = number == 1 and self.form.options.stop_early
        expects = LOSS | {"right": TensorSpec.counted("count", _COUNTS, "sum")}
        expects["change"] = TensorSpec.counted("gradient", encoder.load(), "each")
        if probing:
            sums = TensorSpec.counted("gradient", self.form.empty_sums(), "sum")
            expects |= {f"{name}-sums": sums for name in self.form.probes}
        frozen = (model.without(_ENCODER),)
        leaving = natural_order(self.context.leaving)
        arguments = {"probe": probing}
        stay = Instruction("foul.unlearn", expects, frozen, encoder, arguments, scored=True)
        leave = replace(stay, extra_tensors=model.private.get(_PROBE))
        asks = dict.fromkeys(self.clients, stay) | dict.fromkeys(leaving, leave)
        return Round(asks, lambda replies: self._stepped(model, replies), needs=leaving)

    def _stepped(self, model: Model, replies: Replies) -> Model:
        right = {name: int(count) for name, count in replies.total("right", start=_COUNTS).items()}
        enough = right["held_out"] >= self.settings.min_count
        fa = round(100 * right["held_out_right"] / right["held_out"], 2) if enough else None
        model = model.with_notes(curve=[*model.notes["curve"], fa])
        if _PROBE in model.private and right["model"] <= right["probe"]:
            return model.with_notes(stop=True)
        sums = {name: replies.total(f"{name}-sums") for name in self.form.probes}
        if all(sums.values()):
            probes = {
                name: ridge.solve_scaled(of_probe, _PROBE_PENALTY)
                for name, of_probe in sums.items()
            }
            model = model.with_private({_PROBE: Part.of("adapter", probes)})
        update = self._update(replies)
        step = self.form.step
        encoder = {n: t + step * update[n] for n, t in model.parts[_ENCODER].load().items()}
        return model.with_parts({_ENCODER: Part.of("task-vector", encoder)})

    def _update(self, replies: Replies) -> Tensors:
        changes = dict(replies.each("change"))
        forgotten = torch.tensor([client in self.context.leaving for client in changes])
        if forgotten.all() or not forgotten.any():
            self.nothing_to_train_on()
        options = self.form.options
        names = self.form.non_causal
        rows = [torch.cat([one[name].flatten() for name in names]) for one in changes.values()]
        counts = torch.stack([change[COUNT] for change in changes.values()])
        update = matched_update(torch.stack(rows), counts, forgotten, options.kappa)
        shapes = [self.form.network.weights[name].shape for name in names]
        pieces = update.split([shape.numel() for shape in shapes])
        return {n: piece.view(shape) for n, piece, shape in zip(names, pieces, shapes, strict=True)}
