"""A ridge head on frozen features, from integer sums (after Quan et al., arXiv 2603.12977)."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, pad

from unlearning import ridge
from unlearning.errors import InputError, Unavailable, WorkError
from unlearning.keyed import uniform
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.methods.analytic.noise import Noise
from unlearning.models.features.random import width_for
from unlearning.models.forms import Encoder, Form
from unlearning.models.network import Network
from unlearning.privacy.head_noise import least_penalty, noised_head
from unlearning.registry import Method
from unlearning.settings import AUTO, Options, Recipe
from unlearning.tensors import COUNT, Reply, Tensors, counted

SUMS = "sums"  # in 32 bits
WIDE_SUMS = "wide-sums"  # in 64
RELEASE = "release"  # the group that says which noise the sums hold
RELEASE_FIELDS = ("stamp", "draws", "restarts", "withheld")
SUBTRACT = "subtract"  # an argument of a search: the site may answer from its index
RUNNING = "running"  # an argument of a replay: the site may go on from its last sums
_NOISY_WIDTH = 256  # more features take more noise, and gained nothing on validation rows
_MOST_NOISY_WIDTH = 2048  # a draw takes a minute then
MAX_WIDTH = 8192  # whose sums take 128 MiB
_PENALTY = 0.01
_TYPICAL_VALUE = 12.125  # of a rounded feature, which leaves room for ten times that in int8


class AnalyticOptions(Options):
    shape_training = ("stages", "penalty", "width")
    stages: int = Field(3, ge=1, description="How many of the last stages give features.")
    penalty: float = Field(AUTO, ge=1e-6, description="The least λ, by a row's squared length.")
    width: int = Field(AUTO, ge=0, le=MAX_WIDTH, description="The number of random features.")

    def suited_to(self, recipe: Recipe) -> Self:
        width = self.width or (_NOISY_WIDTH if recipe.epsilon else AUTO)
        if recipe.epsilon and width > _MOST_NOISY_WIDTH:
            raise InputError(f"With epsilon, give an analytic.width of up to {_MOST_NOISY_WIDTH}.")
        if not recipe.has_random_features:
            if self.width and not recipe.epsilon:
                raise InputError(
                    f"analytic.width is for random features, and {recipe.model} has features of "
                    "its own. Leave out one of the two."
                )
            return self.model_copy(update={"penalty": self.penalty or _PENALTY, "width": width})
        if "stages" in self.model_fields_set:
            raise InputError("Random features have no stages. Leave out analytic.stages.")
        # A table often has few rows for so many features.
        penalty = self.penalty or (0.5 if recipe.features else _PENALTY)
        return self.model_copy(update={"penalty": penalty, "width": width or width_for(recipe)})


class RidgeForm(Form):
    """Nothing but the head is fitted: the backbone, the scale and λ are fixed in advance."""

    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        super().__init__(recipe, network)
        options = recipe.options_for("analytic", AnalyticOptions)
        self.stages = self.network.stages[-options.stages :]
        if not self.stages:
            raise InputError(
                f"Features come from stages, and the model has none before its head "
                f"{self.network.head}. Choose another model, or method=fused."
            )
        self.width = unfolded = sum(stage.width for stage in self.stages)
        if recipe.epsilon:
            self.width = min(unfolded, options.width or _NOISY_WIDTH)
            chances = uniform(np.arange(unfolded, dtype=np.uint64), "fold", recipe.seed)
            self._signs = torch.from_numpy(np.where(chances < 0.5, -1, 1)).float()
        self.length = _TYPICAL_VALUE * math.sqrt(self.width)
        self.penalty = self.ridge_penalty = (options.penalty or _PENALTY) * self.length**2

    @cached_property
    def noise(self) -> Noise | None:
        epsilon = self.recipe.epsilon
        longest = self.length + 1  # rounding seldom adds more
        return Noise.calibrated(epsilon, self.recipe.delta, longest) if epsilon else None

    def head(self, sums: Tensors, secret: bytes | None) -> Tensor:
        """Without a secret it has no noise, for the audit of a stored head that has none."""
        solution = ridge.Solution(sums, self.penalty_for(sums) if secret else self.penalty)
        head = noised_head(solution, secret) if secret else solution.head
        return (head * (solution.calibration if self.recipe.calibrated else 1)).float().contiguous()

    def penalty_for(self, sums: Tensors) -> float:
        return max(self.penalty, least_penalty(sums) * self.length**2)

    def empty_sums(self, kind: torch.dtype = torch.int64) -> Tensors:
        return ridge.empty_sums(self.width, len(self.recipe.class_names), kind)

    def could_be_sums(self, sums: Tensors) -> bool:
        """Rows of a fixed length bound the sums. Rounding adds at most ½ to each feature."""
        most = int(sums[COUNT]) * (self.length + math.sqrt(self.width) / 2) ** 2
        squares = ridge.diagonal(sums)
        ends = (end for name in ("gram", "moments") for end in sums[name].aminmax())
        largest = max(abs(int(end)) for end in ends)
        return bool(squares.min() >= 0 and max(float(squares.double().sum()), largest) <= most)

    def features(self, pixels: Tensor) -> Tensor:
        outputs = self.network.outputs({}, pixels, [stage.name for stage in self.stages])
        pooled = [normalize(s.pooled(out)) for s, out in zip(self.stages, outputs, strict=True)]
        joined = self._folded(pooled) if self.recipe.epsilon else torch.cat(pooled, 1)
        return (normalize(joined) * self.length).round().clamp(-127, 127).to(torch.int8)

    def _folded(self, pooled: list[Tensor]) -> Tensor:
        """Noise grows with a row's length and the width, so neither is spent on what rows share.

        Each stage loses its mean, and the features are added into fewer, with random signs.
        """
        centred = torch.cat([one - one.mean(1, keepdim=True) for one in pooled], 1)
        signed = pad(centred * self._signs.to(centred.device), (0, -len(self._signs) % self.width))
        return torch.unflatten(signed, 1, (-1, self.width)).sum(1)

    def encoder(self, tensors: Tensors) -> Encoder:
        key = f"ridge:{[stage.name for stage in self.stages]}"
        return Encoder(key, self.features, stored=True)

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        return inputs.float() @ tensors["head"]

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return (ridge.SHARPNESS * scores).log_softmax(1)


class KeepsSums(ABC):
    """A site that keeps its sums from message to message."""

    @abstractmethod
    def retained_sums(self) -> Tensors:
        """The ridge sums of the retained rows' integer features, with their count."""

    @abstractmethod
    def released_sums(self) -> tuple[Tensors, Tensors]:
        """The same sums with noise, weighted by person, and the facts of that release."""


def sums(site: Site) -> Reply:
    """The total over all that the client retains. Unlike a difference, it is safe to send twice."""
    if not isinstance(site, KeepsSums):
        return as_reply(_sums_from_nothing(site))
    if site.recipe.epsilon:
        noisy, facts = site.released_sums()
        return {WIDE_SUMS: counted(noisy, 0), RELEASE: facts}  # the count would need noise too
    total = site.retained_sums()
    return {WIDE_SUMS: total} if site.recipe.secure_aggregation else as_reply(total)


def _sums_from_nothing(site: Site) -> Tensors:
    if site.recipe.epsilon:
        raise WorkError("With epsilon, it sends no sums without noise.")
    form = site.form_as(RidgeForm)
    examples = site.examples(site.retained(), form.encoder({}))
    total = ridge.sums_of(examples.chunks(ridge.SUMMED_TOGETHER), form.empty_sums())
    return counted(total, len(examples))


def as_reply(total: Tensors) -> Reply:
    total = ridge.narrowed(total)
    return {SUMS if total["gram"].dtype == torch.int32 else WIDE_SUMS: total}


def sums_if_concerned(site: Site) -> Reply:
    """A client that lacks some features sends nothing, and still answers for the other targets."""
    with suppress(Unavailable):
        if len(site.forgotten(on_disk=False)):
            return sums(site)
    return {}


def _defaults(recipe: Recipe) -> dict[str, Any]:
    width = recipe.options_for("analytic", AnalyticOptions).suited_to(recipe).width
    width *= recipe.has_random_features
    return {"rounds": 1, "feature_width": width}


ANALYTIC = Method(
    name="analytic",
    summary="Solve a linear head on frozen features again, from exact sums.",
    guarantee="exact",
    only_totals=True,
    takes_noise=True,
    form=RidgeForm,
    preparation="frozen features",
    prepared_by=("analytic",),
    edits_weights=False,
    editable=False,
    cumulative=False,
    options=AnalyticOptions,
    steps={"sums": sums, "replace": sums_if_concerned},
    scenes={
        **dict.fromkeys(("sums", "replace", "permuted"), lambda form: Scene()),
        "evaluate": lambda f: Scene([{"head": torch.eye(f.width, len(f.recipe.class_names))}]),
    },
    defaults=_defaults,
    random_features=True,
    protection={"epsilon": 8},  # two totals would still differ by just the forgotten rows
    hides_rows=lambda recipe: bool(recipe.epsilon),
)
