"""An audit's two exchanges, and what their counts come to for each target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation, Instruction
from strategies.messaging.model import Model, Part, with_vector
from strategies.messaging.replies import Replies, groups
from unlearning import ridge
from unlearning.audits import counting, statistics
from unlearning.audits.counting import ATTACKS, RETRAINED, UNLEARNED
from unlearning.audits.statistics import Counts, Paired
from unlearning.audits.verdict import MODELS, Measurements, judge
from unlearning.models.forms import Form, TaskVectorForm
from unlearning.tensors import Tensors, weighted_mean

Json = dict[str, Any]
_PROBE_PENALTY = 0.1
_BY_GROUP, _BY_TARGET = ("both", "total", "agree"), ("histograms",)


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
        context, classes = self.context, len(self.form.recipe.class_names)
        clients = self.federation.known - context.gone
        replies = self.federation.ask({c: self._inspection(c) for c in clients}, context)
        counts = self._summed(
            replies,
            "counts",
            counting.empty_counts(len(self.models), len(context.targets), classes),
            2,
        )
        canary = self._summed(replies, "canary", counting.empty_pairs(2, len(self.models)), 2, 0)
        rechecked = self._rechecked(replies)
        shared = self._by_class_and_client(counts, replies)
        return [
            self._audited(place, counts, canary, rechecked, shared)
            for place in range(len(context.targets))
        ]

    def _reached(self, client: str) -> list[int]:
        return [
            place for place, target in enumerate(self.context.targets) if target.reaches(client)
        ]

    def _inspection(self, client: str) -> Instruction:
        recipe, models = self.form.recipe, len(self.models)
        counts = counting.empty_counts(models, len(self._reached(client)), len(recipe.class_names))
        expects = {"counts": TensorSpec.like("histogram", counts)}
        if self.federation.settings.canary_target:
            expects["canary"] = TensorSpec.like("count", counting.empty_pairs(2, models))
        if "probe" in self.tests:
            sums = TensorSpec.counted(
                "gradient", counting.empty_probe(cast(TaskVectorForm, self.form))
            )
            expects |= {f"probe-{model}": sums for model in range(models)}
        if "relearning" in self.tests:
            vector = TensorSpec.counted("task-vector", cast(TaskVectorForm, self.form).zero())
            expects |= {f"relearnt-{model}": vector for model in range(UNLEARNED, models)}
        return Instruction("inspect", expects, tuple(self.models), arguments={"tests": self.tests})

    def _rechecked(self, replies: Replies) -> dict[str, dict[str, Counts]]:
        numbers = range(len(self.models))
        probes = {
            str(n): ridge.solve_scaled(sums, _PROBE_PENALTY)
            for n in numbers
            if (sums := groups(replies, f"probe-{n}"))
        }
        relearnt = [
            with_vector(Model(), model.tensors() | weighted_mean(updates))
            for number, model in enumerate(self.models)
            if (updates := groups(replies, f"relearnt-{number}"))
        ]
        sizes = {
            name: size
            for name, size in (("probe", len(probes)), ("relearning", len(relearnt)))
            if size
        }
        models, tensors = (*self.models[: len(probes)], *relearnt), Part.of("adapter", probes)

        def instruction(targets: int) -> Instruction:
            expects = {
                name: TensorSpec.like("count", counting.empty_pairs(targets, size))
                for name, size in sizes.items()
            }
            return Instruction("recheck", expects, models, tensors)

        asks = {
            c: instruction(len(self._reached(c))) for c in replies if self._reached(c) and sizes
        }
        second = self.federation.ask(asks, self.context)
        targets = len(self.context.targets)
        return {
            name: self._summed(second, name, counting.empty_pairs(targets, size), 0)
            for name, size in sizes.items()
        }

    def _summed(
        self, replies: Replies, name: str, empty: Tensors, common: int, own: int = 1
    ) -> dict[str, Counts]:
        """A client counts the `common` groups and then, if `own`, the targets that reach it."""
        for client, reply in replies.items():
            reached = torch.tensor(self._reached(client) * own, dtype=torch.int64)
            places = dict.fromkeys(_BY_GROUP, torch.cat([torch.arange(common), common + reached]))
            places |= dict.fromkeys(_BY_TARGET, reached)
            for field, tensor in reply.get(name, {}).items():
                empty[field].index_add_(0, places.get(field, torch.arange(len(tensor))), tensor)
        return {field: tensor.numpy() for field, tensor in empty.items()}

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
        settings, target = self.federation.settings, self.context.targets[place]
        # Only the request that names the canary's rows is expected to remove its effect.
        planted = settings.canary_target or {}
        concerned = planted.get("kind") == target.kind and not set(planted["values"]).isdisjoint(
            target.values
        )
        relearning = self._paired(rechecked.get("relearning"), place)
        found = Measurements(
            models=len(self.models),
            forgotten=self._paired(counts, 2 + place),
            retained=self._paired(counts, 1),
            agreement=self._paired(counts, 2 + place, "agree"),
            histograms=counts["histograms"][place],
            attack=self._paired(canary, 0) if concerned else None,
            clean=self._paired(canary, 1),
            probe=self._paired(rechecked.get("probe"), place),
            relearning=relearning and replace(relearning, both=np.pad(relearning.both, (1, 0))),
            independent=target.kind != "subject",
        )
        scores = {"fa": found.forgotten, "ra": found.retained, "ta": self._paired(counts, 0)}
        scores |= {"asr": self._paired(canary, 0)} if planted else {}
        metrics = {
            name: {
                score: paired and round(paired.rate(model), 2) for score, paired in scores.items()
            }
            for model, name in enumerate(MODELS[: len(self.models)])
        }
        evidence = shared | {"roc": _roc_curves(counts["histograms"][place])}
        return Audited(metrics, judge(found, settings.false_alarm), evidence)

    def _by_class_and_client(self, counts: dict[str, Counts], replies: Replies) -> Json:
        fewest = self.federation.settings.min_count

        def shares(right: Sequence[int], total: int) -> Json:
            return {
                name: _percent(int(some), int(total), fewest)
                for name, some in zip(MODELS, right, strict=False)
            }

        by_class = zip(
            self.form.recipe.class_names,
            counts["class_right"].T,
            counts["class_total"],
            strict=True,
        )
        own = {client: reply["counts"] for client, reply in replies.items()}
        return {
            "by_class": {name: shares(right, total) for name, right, total in by_class},
            "by_client": {
                c: shares(n["both"][0].diagonal().tolist(), int(n["total"][0]))
                for c, n in own.items()
            },
        }


def _percent(some: int, of: int, min_count: int) -> float | None:
    return round(100 * some / of, 2) if of >= min_count else None


def _roc_curves(histograms: Counts) -> Json:
    curves: Json = {}
    for attack, by_model in zip(ATTACKS, histograms, strict=True):
        for model, sides in enumerate(by_model[: RETRAINED + (attack == "loss")]):
            if sides.any():
                points = np.unique(np.column_stack(statistics.roc(*sides)).round(4), axis=0)
                curves.setdefault(attack, {})[MODELS[model]] = points.T.tolist()
    return curves
