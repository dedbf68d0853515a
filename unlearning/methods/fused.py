"""FUSED: overwrite knowledge with a sparse adapter (Zhong et al., arXiv 2502.20709)."""

import math
from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from unlearning.local.objective import criterion
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import fit, loss_report, variables_from
from unlearning.methods.fedavg import train_vector
from unlearning.models import adapters
from unlearning.models.forms import TaskVectorForm
from unlearning.models.lora import is_lora
from unlearning.models.optimisers import Choice
from unlearning.registry import ALL_TASKS, Method
from unlearning.settings import AUTO, TRAINING, Options, Recipe
from unlearning.tensors import Reply, Tensors, counted

MOST_VALUES = 250_000  # keeps a default adapter within the paper's 0.98 MiB


class FusedOptions(Options):
    variant: Literal["sparse", "low-rank"] = Field(
        "sparse", description="`sparse` as in the paper, or `low-rank` (LoRA)."
    )
    layers: int = Field(
        AUTO, ge=1, description="Layers to adapt: 2 of 4 to 6, else 4; for a class also the head."
    )
    density: float = Field(
        AUTO, gt=0, le=1, description="Share of their weights: 0.1, up to 250,000 values."
    )
    rank: int = Field(16, ge=1, description="Rank of the low-rank variant.")
    rounds: int = Field(5, ge=1, description="The most rounds of adapter training.")
    stop_early: bool = Field(True, description="Stop once a class is gone and the rest is as good.")
    lr: float = Field(AUTO, gt=0, description="Learning rate of the adapter.")
    score_steps: int = Field(10, ge=1, description="Local steps from which layers are scored.")


def candidates(form: TaskVectorForm) -> list[str]:
    return [name for name in form.network.layer_weights() if name in form.parameters]


def layer_scores(before: Tensors, after: Tensors, names: list[str]) -> Tensor:
    """How far each layer moved. A sum: a mean favours small layers that forget little."""
    return torch.stack([(after[name] - before[name]).abs().sum() for name in names])


def highest(scores: Mapping[str, float], options: FusedOptions) -> list[str]:
    """A few of LoRA's small matrices could overwrite nothing, so by default all are taken."""
    usual = len(scores) if any(map(is_lora, scores)) else 2 if 3 < len(scores) <= 6 else 4
    count = options.layers or usual
    return sorted(scores, key=lambda name: (-scores[name], name))[:count]


def new_adapter(shapes: dict[str, torch.Size], options: FusedOptions, seed: int) -> Tensors:
    if options.variant == "low-rank":
        return adapters.low_rank_adapter(shapes, options.rank, 2 * options.rank, seed)
    size = sum(shape.numel() for shape in shapes.values())
    return adapters.sparse_adapter(shapes, options.density or min(0.1, MOST_VALUES / size), seed)


def learning_rate(options: FusedOptions, recipe: Recipe, rows_per_client: float) -> float:
    """Unless given, the fewer steps a round has, the larger each is."""
    if recipe.optimizer not in ("auto", "adamw"):  # the rates below are Adam's
        return options.lr or recipe.lr
    steps = recipe.local_epochs * math.ceil(max(rows_per_client, 1) / recipe.batch_size)
    largest = 0.1 if recipe.model in ("mlp", "lenet") else 0.01
    largest = largest if recipe.task == "classify" else recipe.lr  # those train by Adam too
    damping = 0.1 if options.variant == "low-rank" else 1  # it moves every weight of its layers
    return options.lr or damping * min(largest, 1.5 / steps)


def score_layers(site: Site) -> Reply:
    rows = site.retained()
    if not len(rows):
        return {}
    form = site.form_as(TaskVectorForm)
    (model,) = site.models
    steps = site.recipe.options_for("fused", FusedOptions).score_steps
    examples = site.examples(rows, form.encoder(model))
    trained, _ = train_vector(site, model, examples, stream="fused-score", max_steps=steps)
    layers = layer_scores(model, trained, candidates(form))
    return {"scores": counted({"layers": layers}, len(rows))}


def train_adapter(site: Site) -> Reply:
    rows = site.retained()
    if not len(rows):
        return {}
    form = site.form_as(TaskVectorForm).narrowed(adapters.adapted_weights(site.received))
    examples = site.examples(rows, form.encoder(site.models[0]))
    frozen = form.past_cut(site.models[0])
    variables = variables_from(adapters.learnt(site.received))
    loss_of = criterion(site, examples)

    def loss(batch: Tensor) -> Tensor:
        adapted = adapters.applied(frozen, site.received | variables)
        return loss_of(form.scores(adapted, examples.inputs(batch)), examples.truth(batch))

    # Adam, because a model that fits its data well has gradients too small for SGD to overwrite it.
    mean_loss = fit(
        site, "fused", len(rows), loss, variables, Choice("adamw", site.arguments["lr"])
    )
    return {"update": counted(variables, len(rows)), **loss_report(site, mean_loss, len(rows))}


def _adapting(form: TaskVectorForm) -> Scene:
    shapes = {name: form.network.weights[name].shape for name in candidates(form)[-2:]}
    adapter = new_adapter(shapes, FusedOptions.checked({}), seed=0)
    return Scene([form.zero()], adapter, arguments={"lr": 1e-3})


FUSED = Method(
    name="fused",
    summary="Suppress the data with a sparse adapter trained on the rest.",
    guarantee="reversible",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    tasks=ALL_TASKS,
    options=FusedOptions,
    steps={"score": score_layers, "adapt": train_adapter},
    scenes={"score": lambda form: Scene([form.zero()]), "adapt": _adapting},
)
