"""SATA (Santi, Salami and Calderara, arXiv 2510.13606)."""

import math
from collections.abc import Sequence

import torch

from strategies.base.rounds import numbered
from strategies.base.standalone import StandaloneStrategy, entry
from strategies.extending import Cost, LocateResult, Model, Round, averaged
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part, with_vector
from strategies.queries import scoring
from unlearning import ridge
from unlearning.errors import WorkError, listing
from unlearning.local.probing import empty_head_sums
from unlearning.methods import sata
from unlearning.models.linearised import ANCHOR
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import natural_order
from unlearning.tensors import COUNT, Tensors, counted, size_in_bytes, weighted_mean, with_prefix

_PROBE = "probe"
_PROBE_PENALTY = 0.03


class Sata(StandaloneStrategy):
    """Each client also trains a vector alone. To forget it: θ ← θ - λ·τ, with no training."""

    method = sata.SATA
    form: sata.SataForm
    options: sata.SataOptions

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        if self.context.scratch:  # a reference is only scored, and never has to forget
            return self._main_round(model, clients)
        model = self._anchored(model)
        both = self.vector_instruction("sata.train", model.tensors())
        asks = {c: self.with_standalone(both, model, c, self.options.escrow) for c in clients}
        return Round(asks, lambda got: self.noting_standalones(averaged(model, got), got))

    def needs_leaving_client(self, model: Model, client: str) -> bool:
        escrowed = entry(client) in model.private and self.options.strength != "probe"
        return entry(client) in model.notes and not escrowed

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction | None:
        return self.hand_over(model, client)

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        lost = [c for c in self._leaving(model) if self.vector_of(model, c, survey.replies) is None]
        if lost or not self._leaving(model):
            clients = listing(lost or self.context.leaving)
            return f"client {clients} no longer has its standalone vector"
        return None

    def forget(self, model: Model, survey: LocateResult) -> Model:
        leaving = self._leaving(model)
        standalone = {c: self.vector_of(model, c, survey.replies) or {} for c in leaving}
        vectors = [counted(standalone[client], rows) for client, rows in leaving.items()]
        vector = weighted_mean(vectors)
        self.federation.meter.charge(Cost(rounds=int(bool(survey.replies))))
        strength = self.options.strength
        if not isinstance(strength, float):
            everyone = self.rows_of(model, self.federation.clients.known)
            strength = self._chosen(model, vector, sum(leaving.values()) / sum(everyone.values()))
        self.findings = {"lambda": round(strength, 4)}
        model = with_vector(model, sata.subtracted(model.tensors(), vector, strength))
        if rounds := self._recovery_rounds:
            (scores,) = scoring.evaluate(self.federation, self.context, model)
            self.findings["before_recovery"] = {"fa": scores.fa, "ra": scores.ra}
            model = self.repeat("recover", rounds, model, self._recovering)
        return model

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        size = size_in_bytes(self.form.zero())
        cost = self.estimate_rounds(model, self._recovery_rounds)
        cost.add(Cost(rounds=int(bool(survey.replies)), bytes_up=size * len(survey.replies)))
        if self.options.strength in (None, "floor"):
            cost.add(Cost(rounds=1, bytes_down=size * len(self.clients)))
        if self._probes:
            sums = empty_head_sums(self.form.network)
            leaving = len(self._leaving(model))
            down = (size + sums["moments"].nbytes) * leaving
            cost.add(
                Cost(rounds=2, bytes_down=down, bytes_up=size_in_bytes(sums) * len(self.clients))
            )
        return cost

    @property
    def _recovery_rounds(self) -> int:
        given = self.options.recovery_rounds
        return math.ceil(len(self.context.history) / 3) if given is None else given

    @property
    def _probes(self) -> bool:
        """A probe on random features is too weak, and escrow is for clients that may be gone."""
        if self.options.strength is None:
            return not (self.options.escrow or self.settings.starts_at_random)
        return self.options.strength == "probe"

    def _chosen(self, model: Model, vector: Tensors, share: float) -> float:
        scaled = Part.of("task-vector", {name: share * delta for name, delta in vector.items()})
        if self._probes:
            model = self.repeat("probe", 1, model, self._probing)
            model = self.repeat("match", 1, model, lambda m, _: self._matching(m, scaled, share))
        if "lambda" not in model.notes:
            model = self.repeat("choose", 1, model, lambda m, _: self._flooring(m, scaled, share))
        return float(model.notes["lambda"])

    def _leaving(self, model: Model) -> dict[str, int]:
        return self.rows_of(model, natural_order(self.context.leaving))

    def _anchored(self, model: Model) -> Model:
        if self.options.anchor == "fixed" or not self.options.ntk:
            return model
        tensors = model.tensors()
        anchor = {name: tensors[name] for name in self.form.parameters}
        return with_vector(model, tensors | with_prefix(anchor, ANCHOR))

    def _main_round(self, model: Model, clients: Sequence[str]) -> Round:
        return super().training_round(self._anchored(model), clients)

    def _recovering(self, model: Model, number: int) -> Round:
        """They span the training's schedule: its first rates forget, and its last ones settle."""
        last = max(min(self.settings.rounds, len(self.context.history)), self._recovery_rounds)
        share = (number - 1) / (self._recovery_rounds - 1) if self._recovery_rounds > 1 else 1
        return numbered(self._main_round(model, self.clients), 1 + round(share * (last - 1)))

    def _probing(self, model: Model, _: int) -> Round:
        """A classifier that never saw the leaving clients shows how a retrained model would do."""
        empty = empty_head_sums(self.form.network)
        expects = {"sums": TensorSpec.counted("gradient", empty, "sum")}

        def solve(replies: Replies) -> Model:
            sums = replies.total("sums") or self.nothing_to_train_on()
            probe = {_PROBE: ridge.solve_scaled(sums, _PROBE_PENALTY)}
            return model.with_private({_PROBE: Part.of("adapter", probe)})

        return Round(dict.fromkeys(self.clients, Instruction("sata.probe", expects)), solve)

    def _matching(self, model: Model, scaled: Part, share: float) -> Round:
        right = torch.zeros(len(sata.PROBED_MULTIPLES), dtype=torch.int64)
        counts = {"right": right, "probe": torch.tensor(0)}
        expects = {"tried": TensorSpec.counted("count", counts, "sum")}
        instruction = Instruction(
            "sata.try-probe", expects, (model,), scaled, extra_tensors=model.private[_PROBE]
        )

        def choose(replies: Replies) -> Model:
            tried = replies.total("tried")
            if int(tried.get(COUNT, 0)) < self.settings.min_count:
                if self.options.strength is None:
                    return model
                raise WorkError(
                    "The leaving clients have too few rows left to choose λ by a probe. Set "
                    "sata.lambda to auto or to a number."
                )
            multiple = sata.nearest_multiple(tried["right"].tolist(), int(tried["probe"]))
            return model.with_notes(**{"lambda": multiple * share})

        leaving = list(self._leaving(model))
        return Round(dict.fromkeys(leaving, instruction), choose, needs=leaving)

    def _flooring(self, model: Model, scaled: Part, share: float) -> Round:
        counts = {"right": torch.zeros(len(sata.MULTIPLES), dtype=torch.int64)}
        expects = {"tried": TensorSpec.counted("count", counts, "sum")}
        instruction = Instruction("sata.try", expects, (model,), scaled)

        def choose(replies: Replies) -> Model:
            tried = replies.total("tried")
            if (rows := int(tried.get(COUNT, 0))) < self.settings.min_count:
                raise WorkError("There are too few held-out rows to choose λ. Set sata.lambda.")
            accuracies = tried["right"] * 100 / rows
            multiple = sata.choose_multiple(accuracies.tolist(), self.options.floor)
            if not multiple:
                raise WorkError(
                    f"Every λ costs more than {self.options.floor:g} points of retained accuracy, "
                    "so nothing was subtracted. Raise sata.floor, or use --method safa or retrain."
                )
            return model.with_notes(**{"lambda": multiple * share})

        return Round(dict.fromkeys(self.clients, instruction), choose)
