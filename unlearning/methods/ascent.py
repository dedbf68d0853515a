"""Projected gradient ascent (Halimi et al., arXiv 2207.05521)."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

from unlearning.local.evaluation import ScoredRows, answered_right, sample_of, score_of
from unlearning.local.objective import criterion
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import training, variables_from
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.models.optimisers import gradients
from unlearning.registry import Method
from unlearning.rows.canary import clean
from unlearning.rows.table import Rows
from unlearning.settings import AUTO, TRAINING, Options
from unlearning.tensors import Reply, Tensors, counted, seeded

_LONGEST_GRADIENT = 5.0
_MOMENTUM = 0.9
_RANDOM_MODELS = 10
_VALIDATION_ROWS = 128
_VALIDATION_TEXTS = 32


class AscentOptions(Options):
    lr: float = Field(0.01, gt=0, description="Step size of the ascent.")
    steps: int = Field(100, ge=1, description="The most steps of ascent.")
    until: float = Field(
        AUTO,
        gt=0,
        le=100,
        description="Score at which it stops: 1.2 times chance, or as if unseen.",
    )
    recovery_rounds: int = Field(2, ge=0, description="Rounds of training after the ascent.")


def length(tensors: list[Tensor]) -> float:
    return float(torch.stack([tensor.norm() for tensor in tensors]).norm())


def projected(vector: Tensors, centre: Tensors, radius: float) -> Tensors:
    """The nearest point of the ball."""
    offsets = {name: tensor - centre[name] for name, tensor in vector.items()}
    scale = min(1.0, radius / max(length(list(offsets.values())), 1e-30))
    return {name: centre[name] + scale * offset for name, offset in offsets.items()}


def _radius(weights: Tensors, base: Tensors) -> float:
    """A third of the mean distance to random models, which have the base's scale."""
    scales = {name: base[name].square().mean().sqrt() for name in weights}

    def distance() -> float:
        return length(
            [w - scales[n] * torch.randn(w.shape).to(w.device) for n, w in weights.items()]
        )

    distances = [distance() for _ in range(_RANDOM_MODELS)]
    return sum(distances) / _RANDOM_MODELS / 3


def _perplexity_if_unseen(site: Site, rows: Rows) -> float:
    """The base's, less the share that training gained on held-out text.

    Held-out text's own perplexity would not do: harder texts are above it even once learnt.
    """
    if not len(held_out := sample_of(site.held_out(), _VALIDATION_TEXTS)):
        return score_of(site, {}, rows)
    gain = score_of(site, {}, held_out) / score_of(site, site.received, held_out)
    return score_of(site, {}, rows) / gain


def _stopping_rule(site: Site, rows: Rows, until: float) -> Callable[[Tensors], bool]:
    """Whether a model has lost the rows."""
    if site.recipe.task == "generate":
        genuine = clean(rows, site.recipe, site.client)  # as in the scores
        rows = sample_of(genuine if len(genuine) else rows, _VALIDATION_TEXTS)
        perplexity = until or _perplexity_if_unseen(site, rows)
        return lambda model: score_of(site, model, rows) >= perplexity
    is_personal = all(target.personal for target in site.targets)
    if is_personal and not until and len(unseen := sample_of(site.held_out(), _VALIDATION_ROWS)):
        # Such rows are like the others, so driving them down to chance would take those along.
        level = answered_right(site, site.received, unseen).mean()
        own = sample_of(rows, _VALIDATION_ROWS)
        return lambda model: bool(answered_right(site, model, own).mean() <= level)
    scored = ScoredRows.of(site)
    validation = scored.rows[scored.groups[2:].any(0) & scored.groups[0]]
    validation = sample_of(validation if len(validation) else rows, _VALIDATION_ROWS)
    accuracy = (until or 120 / len(site.recipe.class_names)) / 100
    return lambda model: bool(answered_right(site, model, validation).mean() <= accuracy)


def ascend(site: Site) -> Reply:
    form = site.form_as(TaskVectorForm)
    rows = site.forgotten()
    model = site.received
    if not len(rows):
        return {}
    options = site.recipe.options_for("gradient-ascent", AscentOptions)
    examples = site.examples(rows, form.encoder({}))
    centre = {name: model[name] for name in form.parameters}
    if share := site.arguments["share"]:  # the mean of the others' models, if this one leaves
        local, _ = train_vector(site, model, examples, stream="ascent")
        centre = {
            name: (central - share * local[name].detach()) / (1 - share)
            for name, central in centre.items()
        }
    loss_of = criterion(site, examples)
    is_lost = _stopping_rule(site, rows, options.until)
    vector = centre
    velocity = {name: torch.zeros_like(t) for name, t in centre.items()}
    with seeded(site.recipe.seed, "ascent", site.client):
        radius = _radius(form.weights(centre), form.network.weights)
        for _ in range(options.steps):
            if is_lost(model | vector):
                break
            batch = torch.randperm(len(rows))[: site.recipe.batch_size]
            variables = variables_from(vector)
            with training(site):
                scores = form.scores(model | variables, examples.inputs(batch))
            grads = gradients(loss_of(scores, examples.truth(batch)), list(variables.values()))
            clip = min(1.0, _LONGEST_GRADIENT / max(length(grads), 1e-30))
            for name, grad in zip(vector, grads, strict=True):
                velocity[name] = _MOMENTUM * velocity[name] + clip * grad
            stepped = {name: t + options.lr * velocity[name] for name, t in vector.items()}
            vector = projected(stepped, centre, radius)
    return {"update": counted({name: model[name] for name in form.statistics} | vector, len(rows))}


GRADIENT_ASCENT = Method(
    name="gradient-ascent",
    summary="Climb the loss of the data, then train on. A baseline: it can wreck a model.",
    guarantee="approximate",
    form=TaskVectorForm,
    honours=TRAINING,
    tasks=("classify", "generate"),
    needs_data=True,
    options=AscentOptions,
    steps={"ascend": ascend},
    scenes={"ascend": lambda form: Scene((), form.zero(), arguments={"share": 0.2})},
)
