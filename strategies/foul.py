"""FOUL (Nguyen et al., CVPR 2026, arXiv 2603.13795)."""

from collections.abc import Sequence
from typing import cast

import torch

from strategies.base.fedavg import TaskVectorStrategy, averaged
from strategies.base.rounds import Round
from strategies.base.strategy import LOSS
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, Part, with_vector
from strategies.messaging.replies import Replies, groups
from strategies.queries import scoring
from strategies.queries.locating import LocateResult
from unlearning import ridge
from unlearning.audits.statistics import time_to_forget
from unlearning.methods import foul
from unlearning.methods.gradient_matching import matched_update
from unlearning.targets import natural_order
from unlearning.tensors import COUNT, Tensors

_ENCODER, _PROBE = "non-causal", "probe"
_PROBE_PENALTY = 0.3
_COUNTS = dict.fromkeys(("model", "probe", "held_out_right", "held_out"), torch.tensor(0))


class Foul(TaskVectorStrategy):
    """Train two encoders. To forget, move the non-causal one against the leaving clients.

    Nothing in the method stops at Retrain's level. So the retained clients fit a linear probe in
    the first round, and it stops once the model does no better on the leaving clients' training
    rows than that probe, which never saw them.
    """

    method = foul.FOUL

    @property
    def encoders(self) -> foul.FoulForm:
        return cast(foul.FoulForm, self.form)

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        instruction = self.vector_instruction("foul.learn", model.tensors())
        return Round(dict.fromkeys(clients, instruction), lambda replies: averaged(model, replies))

    def forget(self, model: Model, survey: LocateResult) -> Model:
        start = model.with_parts({_ENCODER: self._encoder(model)}).with_notes(curve=[], stop=False)
        end = self.repeat("unlearn", self.encoders.options.rounds, start, self._unlearning)
        curve, result = end.notes["curve"], with_vector(model, end.tensors())
        if not end.notes["stop"]:  # the last update has not been measured
            asks = scoring.evaluation_instructions(
                self.federation, self.context.leaving, self.context, [end]
            )
            replies = self.federation.ask(asks, self.context)
            curve = [
                *curve,
                scoring.accuracies(replies, self.context, 1, self.settings)[0].ta,
            ]
        measured = None not in curve
        self.findings = {
            "time_to_forget": round(time_to_forget(curve), 2) if measured else None,
            "fa_by_round": curve,
            "stopped_by": "probe" if end.notes["stop"] else "rounds",
        }
        return result

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        clients = len(self.clients) + len(self.context.leaving)
        return self.traffic(self.encoders.options.rounds, clients, self._encoder(model).load())

    def _encoder(self, model: Model) -> Part:
        tensors = model.tensors()
        return Part.of("task-vector", {name: tensors[name] for name in self.encoders.non_causal})

    def _unlearning(self, model: Model, number: int) -> Round | None:
        if model.notes["stop"]:
            return None
        encoder, probing = model.parts[_ENCODER], number == 1 and self.encoders.options.stop_early
        expects = {
            "change": TensorSpec.counted("gradient", encoder.load()),
            "right": TensorSpec.counted("count", _COUNTS),
            **(
                {"sums": TensorSpec.counted("gradient", self.encoders.empty_sums())}
                if probing
                else {}
            ),
            **LOSS,
        }
        frozen, probe = (model.without(_ENCODER),), model.private.get(_PROBE)
        leaving = natural_order(self.context.leaving)
        asks = {
            c: Instruction(
                "foul.unlearn",
                expects,
                frozen,
                encoder,
                {"probe": probing},
                probe if c in leaving else None,
                scored=True,
            )
            for c in [*self.clients, *leaving]
        }
        return Round(asks, lambda replies: self._stepped(model, replies), needs=leaving)

    def _stepped(self, model: Model, replies: Replies) -> Model:
        right = {name: sum(int(g[name]) for g in groups(replies, "right")) for name in _COUNTS}
        enough = right["held_out"] >= self.settings.min_count
        fa = round(100 * right["held_out_right"] / right["held_out"], 2) if enough else None
        model = model.with_notes(curve=[*model.notes["curve"], fa])
        if _PROBE in model.private and right["model"] <= right["probe"]:
            return model.with_notes(stop=True)
        if sums := groups(replies, "sums"):
            probe = {"probe": ridge.solve_scaled(sums, _PROBE_PENALTY)}
            model = model.with_private({_PROBE: Part.of("adapter", probe)})
        update, step = self._update(replies), self.encoders.options.step
        encoder = {
            name: t + step * update[name] for name, t in model.parts[_ENCODER].load().items()
        }
        return model.with_parts({_ENCODER: Part.of("task-vector", encoder)})

    def _update(self, replies: Replies) -> Tensors:
        changes = {
            client: reply["change"] for client, reply in replies.items() if "change" in reply
        }
        forgotten = torch.tensor([client in self.context.leaving for client in changes])
        if forgotten.all() or not forgotten.any():
            self.nothing_to_train_on()
        options, names = self.encoders.options, self.encoders.non_causal
        rows = [
            torch.cat([change[name].flatten() for name in names]) for change in changes.values()
        ]
        counts = torch.stack([change[COUNT] for change in changes.values()])
        update = matched_update(torch.stack(rows), counts, forgotten, options.kappa)
        shapes = [self.form.network.weights[name].shape for name in names]
        pieces = update.split([shape.numel() for shape in shapes])
        return {
            name: piece.view(shape)
            for name, piece, shape in zip(names, pieces, shapes, strict=True)
        }
