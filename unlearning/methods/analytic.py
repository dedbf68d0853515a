"""A ridge head on frozen features, from integer sums (after Quan et al., arXiv 2603.12977)."""

import math
from contextlib import suppress

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from unlearning import ridge
from unlearning.errors import InputError, Unavailable
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.models.forms import Encoder, Form
from unlearning.models.network import Network
from unlearning.registry import Method
from unlearning.settings import Options, Recipe
from unlearning.tensors import COUNT, Reply, Tensors, counted

_SUMMED_TOGETHER = 8192  # rows
_TYPICAL_VALUE = 12.125  # of a rounded feature, which leaves room for ten times that in int8


class AnalyticOptions(Options):
    shape_training = ("stages", "penalty")
    stages: int = Field(3, ge=1, description="How many of the last stages give features.")
    penalty: float = Field(0.01, ge=1e-6, description="λ, relative to a feature's squared length.")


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
        self.width = sum(stage.width for stage in self.stages)
        self.length = _TYPICAL_VALUE * math.sqrt(self.width)
        self.penalty = options.penalty * self.length**2

    def empty_sums(self) -> Tensors:
        return ridge.empty_sums(self.width, len(self.recipe.class_names), torch.int64)

    def could_be_sums(self, sums: Tensors) -> bool:
        """Rows of a fixed length bound the sums. Rounding adds at most ½ to each feature."""
        most = int(sums[COUNT]) * (self.length + math.sqrt(self.width) / 2) ** 2
        squares = ridge.diagonal(sums)
        largest = max(float(sums[name].double().abs().max()) for name in ("gram", "moments"))
        return bool(squares.min() >= 0 and max(float(squares.double().sum()), largest) <= most)

    def features(self, pixels: Tensor) -> Tensor:
        outputs = self.network.outputs({}, pixels, [stage.name for stage in self.stages])
        pooled = [normalize(s.pooled(out)) for s, out in zip(self.stages, outputs, strict=True)]
        scaled = normalize(torch.cat(pooled, 1)) * self.length
        return scaled.round().clamp(-127, 127).to(torch.int8)

    def encoder(self, tensors: Tensors) -> Encoder:
        return Encoder(f"ridge:{[stage.name for stage in self.stages]}", self.features)

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        return inputs.float() @ tensors["head"]

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return (ridge.SHARPNESS * scores).log_softmax(1)


def sums(site: Site) -> Reply:
    """The total over all that the client retains, never a difference.

    A total is safe to send twice. A difference would also leave a trace of the rows if their
    features had since been computed again on other hardware.
    """
    form, rows = site.form_as(RidgeForm), site.retained()
    chunks = site.examples(rows, form.encoder({})).chunks(_SUMMED_TOGETHER)
    return {"sums": counted(ridge.sums_of(chunks, form.empty_sums()), len(rows))}


def sums_if_concerned(site: Site) -> Reply:
    """A client that lacks retained rows sends nothing, and still answers for the other targets."""
    with suppress(Unavailable):
        if len(site.forgotten(on_disk=False)):
            return sums(site)
    return {}


ANALYTIC = Method(
    name="analytic",
    summary="Solve a linear head on frozen features again, from exact sums.",
    guarantee="exact",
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
    defaults=lambda recipe: {"rounds": 1},
)
