"""An audit's two exchanges, and what their counts come to for each target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from strategies.messaging.aggregation import Replies, total
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model, Part, with_vector
from unlearning import ridge
from unlearning.audits import counting, statistics
from unlearning.audits.counting import ATTACKS, RETRAINED, UNLEARNED
from unlearning.audits.statistics import Counts, Paired
from unlearning.audits.verdict import MODELS, Measurements, judge
from unlearning.local.probing import empty_head_sums
from unlearning.models.forms import Form, TaskVectorForm
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target
from unlearning.settings import Settings
from unlearning.tensors import Tensors

_PROBE_PENALTY = 0.1
_BY_GROUP = ("both", "total", "agree")
_BY_TARGET = ("histograms", "differencing")


@dataclass(frozen=True)
class Audited:
    """Of one target."""

    metrics: Json  # by model
    audit: Json
    evidence: Json  # for the report


def audit(
    federation: Federation,
    form: Form,
    context: JobContext,
    models: Sequence[Model],
    tests: Collection[str],
) -> list[Audited]:
    """`models` are the original, the unlearned, and up to two retrained ones."""
    if len(models) <= RETRAINED or not isinstance(form, TaskVectorForm):
        tests = set(tests) - {"probe", "relearning"}
    return _Audit(federation, form, context, models, sorted(tests)).run()


@dataclass
class _Audit:
    federation: Federation
    form: Form
    context: JobContext
    models: Sequence[Model]
    tests: list[str]

    def run(self) -> list[Audited]:
        context = self.context
        classes = len(self.form.recipe.class_names)
        clients = self.federation.clients.known - context.gone
        replies = self.federation.ask({c: self._inspection(c) for c in clients}, context)
        empty = counting.empty_counts(len(self.models), len(context.targets), classes)
        counts = self._summed(replies, "counts", empty, 2)
        canary = self._summed(replies, "canary", counting.empty_pairs(2, len(self.models)), 2, 0)
        rechecked = self._rechecked(replies)
        shared = self._by_class_and_client(counts, replies)
        return [
            self._audited(place, counts, canary, rechecked, shared)
            for place in range(len(context.targets))
        ]

    def _inspection(self, client: str) -> Instruction:
        recipe = self.form.recipe
        models = len(self.models)
        targets = len(self.context.reaching(client))
        counts = counting.empty_counts(models, targets, len(recipe.class_names))
        expects = {"counts": TensorSpec.like("histogram", counts)}
        if self.federation.settings.canary_target:
            expects["canary"] = TensorSpec.like("count", counting.empty_pairs(2, models), "sum")
        form = cast(TaskVectorForm, self.form)  # or neither of these tests was chosen
        if "probe" in self.tests:
            sums = TensorSpec.counted("gradient", empty_head_sums(form.network), "sum")
            expects |= {f"probe-{model}": sums for model in range(models)}
        if "relearning" in self.tests:
            vector = TensorSpec.counted("task-vector", form.zero())
            expects |= {f"relearnt-{model}": vector for model in range(UNLEARNED, models)}
        return Instruction("inspect", expects, tuple(self.models), arguments={"tests": self.tests})

    def _rechecked(self, replies: Replies) -> dict[str, dict[str, Counts]]:
        sums = {str(n): replies.total(f"probe-{n}") for n in range(len(self.models))}
        probes = {n: ridge.solve_scaled(one, _PROBE_PENALTY) for n, one in sums.items() if one}
        relearnt = [
            with_vector(model, model.tensors() | replies.total(f"relearnt-{n}"))
            for n, model in enumerate(self.models)
            if replies.senders(f"relearnt-{n}")
        ]
        sizes = {test: len(on) for test, on in (("probe", probes), ("relearning", relearnt)) if on}
        models = (*self.models[: len(probes)], *relearnt)
        tensors = Part.of("adapter", probes)

        def instruction(targets: int) -> Instruction:
            expects = {
                name: TensorSpec.like("count", counting.empty_pairs(targets, size), "sum")
                for name, size in sizes.items()
            }
            return Instruction("recheck", expects, models, tensors)

        reached = {client: len(self.context.reaching(client)) for client in replies}
        asks = {c: instruction(targets) for c, targets in reached.items() if targets and sizes}
        second = self.federation.ask(asks, self.context)
        targets = len(self.context.targets)
        return {
            name: self._summed(second, name, counting.empty_pairs(targets, size), 0)
            for name, size in sizes.items()
        }

    def _summed(
        self, replies: Replies, name: str, empty: Tensors, common: int, per_target: int = 1
    ) -> dict[str, Counts]:
        """A client counts the `common` groups and then, if `own`, the targets that reach it."""

        def places(client: str, field: str) -> object:
            reached = self.context.reaching(client) * per_target
            if field in _BY_GROUP:
                return [*range(common), *(common + place for place in reached)]
            return reached if field in _BY_TARGET else ...

        sums = total(replies, name, "sum", empty, places)
        return {field: tensor.numpy() for field, tensor in sums.items()}

    def _paired(
        self, counts: dict[str, Counts] | None, group: int, field: str = "both"
    ) -> Paired | None:
        if counts is None or counts["total"][group] < self.federation.settings.min_count:
            return None
        return Paired(counts[field][group], int(counts["total"][group]))

    def _audited(
        self,
        place: int,
        counts: dict[str, Counts],
        canary: dict[str, Counts],
        rechecked: dict[str, dict[str, Counts]],
        shared: Json,
    ) -> Audited:
        settings = self.federation.settings
        target = self.context.targets[place]
        relearning = self._paired(rechecked.get("relearning"), place)
        found = Measurements(
            models=len(self.models),
            forgotten=self._paired(counts, 2 + place),
            retained=self._paired(counts, 1),
            agreement=self._paired(counts, 2 + place, "agree"),
            histograms=counts["histograms"][place],
            attack=self._paired(canary, 0) if names_canary(settings, target) else None,
            clean=self._paired(canary, 1),
            probe=self._paired(rechecked.get("probe"), place),
            relearning=relearning and replace(relearning, both=np.pad(relearning.both, (1, 0))),
            differencing=counts["differencing"][place],
            independent=target.kind != "subject",
        )
        scores = {"fa": found.forgotten, "ra": found.retained, "ta": self._paired(counts, 0)}
        scores |= {"asr": self._paired(canary, 0)} if settings.canary_target else {}
        metrics = {
            name: {score: one and round(one.rate(model), 2) for score, one in scores.items()}
            for model, name in enumerate(MODELS[: len(self.models)])
        }
        evidence = shared | {"roc": roc_curves(counts["histograms"][place])}
        return Audited(metrics, judge(found, settings.false_alarm), evidence)

    def _by_class_and_client(self, counts: dict[str, Counts], replies: Replies) -> Json:
        fewest = self.federation.settings.min_count

        def shares(right: Sequence[int], rows: int) -> Json:
            return {
                name: _percent(int(some), int(rows), fewest)
                for name, some in zip(MODELS, right, strict=False)
            }

        names = self.form.recipe.class_names
        by_class = zip(names, counts["class_right"].T, counts["class_total"], strict=True)
        return {
            "by_class": {name: shares(right, rows) for name, right, rows in by_class},
            "by_client": {
                c: shares(n["both"][0].diagonal().tolist(), int(n["total"][0]))
                for c, n in replies.each("counts")
            },
        }


def names_canary(settings: Settings, target: Target) -> bool:
    """Only the request that names the canary's rows is expected to remove its effect."""
    planted = settings.canary_target or {}
    return planted.get("kind") == target.kind and bool({*planted["values"]} & {*target.values})


def _percent(some: int, of: int, min_count: int) -> float | None:
    return round(100 * some / of, 2) if of >= min_count else None


def roc_curves(histograms: Counts) -> Json:
    curves: Json = {}
    for attack, by_model in zip(ATTACKS, histograms, strict=True):
        for model, sides in enumerate(by_model[: RETRAINED + (attack == "loss")]):
            if sides.any():
                points = np.unique(np.column_stack(statistics.roc(*sides)).round(4), axis=0)
                curves.setdefault(attack, {})[MODELS[model]] = points.T.tolist()
    return curves
