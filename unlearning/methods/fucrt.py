"""FUCRT: merge a class into its neighbours (Guo et al., arXiv 2410.06848)."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from unlearning.local.objective import criterion
from unlearning.local.scene import Scene
from unlearning.local.site import Examples, Site
from unlearning.local.training import loss_report
from unlearning.methods.class_sums import class_sums
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.rows.table import fixed_order
from unlearning.settings import TRAINING, Options
from unlearning.tensors import Reply, Tensors, counted

_PROTOTYPE_ROWS = 32
_FAR_APART = -1e9  # not infinite, so that its product with 0 is 0


class FucrtOptions(Options):
    rounds: int = Field(3, ge=1, description="The most rounds of transformation.")
    steps: int = Field(50, ge=1, description="The most local steps in a round.")
    stop_early: bool = Field(
        True, description="Stop once the class is gone and the rest is as good."
    )
    threshold: float = Field(
        0.5, gt=0, le=1, description="ρ: share of the top vote that a class needs to be proposed."
    )
    temperature: float = Field(0.5, gt=0, description="τ of both contrastive losses.")
    local_weight: float = Field(0.5, ge=0, description="Weight of the local contrastive loss.")
    global_weight: float = Field(0.5, ge=0, description="Weight of the prototype loss.")
    if_no_votes: Literal["fail", "all"] = Field(
        "fail", description="If every client abstains: `fail`, or allow `all` retained classes."
    )


def local_choice(
    probabilities: Tensor, label: int, barred: Collection[int], threshold: float, min_count: int
) -> Tensor:
    """A mask of the classes that one class's rows nearly fall into. Empty to abstain."""
    recognised = probabilities[probabilities.argmax(1) == label].double()
    votes = torch.zeros(probabilities.shape[1], dtype=torch.float64)
    if len(recognised) < min_count:
        return votes.bool()
    recognised[:, list(barred)] = -1
    weight, runner_up = recognised.max(1)
    votes.index_add_(0, runner_up, weight.clamp(min=1e-300))  # a sure model rounds them to 0
    return votes >= threshold * votes.max()


def global_choice(proposals: Sequence[Collection[int]]) -> list[int]:
    """As many classes as most clients propose, and of them the most often proposed."""
    sizes = Counter(len(proposal) for proposal in proposals if proposal)
    if not sizes:
        return []
    size = min(sizes, key=lambda size: (-sizes[size], size))
    named = Counter(label for proposal in proposals for label in proposal)
    return sorted(sorted(named, key=lambda label: (-named[label], label))[:size])


def relabelled(scores: Tensor, labels: Tensor, destinations: dict[int, list[int]]) -> Tensor:
    """A copy of the labels in which each forgotten row has its likeliest destination."""
    result = labels.clone()
    for label, allowed in destinations.items():
        choices = torch.tensor(allowed, device=labels.device)
        result[labels == label] = choices[scores[labels == label][:, choices].argmax(1)]
    return result


def local_contrast(features: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss of a batch of unit vectors; 0 if no two share a label."""
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positive = (labels[:, None] == labels) & others
    anchors = positive.any(1)
    if not anchors.any():
        return features.sum() * 0
    similarity = (features @ features.T / temperature).masked_fill(~others, _FAR_APART)
    weights = positive / positive.sum(1, keepdim=True).clamp(min=1)
    return -(similarity.log_softmax(1) * weights).sum() / anchors.sum()


def global_contrast(
    features: Tensor, labels: Tensor, prototypes: Tensor, temperature: float
) -> Tensor:
    """InfoNCE against the prototypes. A class whose prototype is zero takes no part."""
    known = prototypes.any(1)
    usable = known[labels]
    if not usable.any():
        return features.sum() * 0
    similarity = (features[usable] @ prototypes.T / temperature).masked_fill(~known, -torch.inf)
    return cross_entropy(similarity, labels[usable])


def pooled_prototypes(previous: Tensor, sums: Tensor) -> Tensor:
    return torch.where(sums.any(1, keepdim=True), normalize(sums), previous)


def vote(site: Site) -> Reply:
    """Propose destinations, and report the first prototypes."""
    rows = site.forgotten()
    (model,) = site.models
    retained = site.retained()
    reply = _prototypes(site, model, site.examples(retained, site.form.encoder({})))
    if not len(rows):
        return reply
    examples = site.examples(rows, site.form.encoder(model))
    probabilities = examples.mapped(lambda x: site.form.scores(model, x)).cpu().double().softmax(1)
    threshold = site.recipe.options_for("fucrt", FucrtOptions).threshold
    barred = site.arguments["barred"]
    labels = examples.labels.cpu()
    proposals = [
        local_choice(probabilities[labels == label], label, barred, threshold, site.min_count)
        for label in site.arguments["forgotten"]
    ]
    return reply | {"votes": {"proposed": torch.stack(proposals)}}


def transform(site: Site) -> Reply:
    form = site.form_as(TaskVectorForm)
    options = site.recipe.options_for("fucrt", FucrtOptions)
    rows = np.concatenate([site.retained(), site.forgotten()])
    if not len(rows):
        return {}
    rows = rows[fixed_order(rows)]
    examples = site.examples(rows, form.encoder({}))
    destinations = {int(label): allowed for label, allowed in site.arguments["into"].items()}
    if (moving := np.isin(rows["label"], list(destinations))).any():
        to_move = examples.subset(moving)
        labels = examples.labels.clone()
        scores = to_move.mapped(lambda inputs: form.scores(site.received, inputs))
        labels[torch.from_numpy(moving)] = relabelled(scores, to_move.labels, destinations)
        examples = replace(examples, labels=labels)
    loss_of = criterion(site, examples)

    def loss(vector: Tensors, batch: Tensor) -> Tensor:
        scores, features = form.scores_and_features(vector, examples.inputs(batch))
        unit = normalize(features)
        labels = examples.labels[batch]
        tau = options.temperature
        return (
            loss_of(scores, labels)
            + options.local_weight * local_contrast(unit, labels, tau)
            + options.global_weight
            * global_contrast(unit, labels, site.extra_tensors["prototypes"], tau)
        )

    vector, mean_loss = train_vector(
        site, site.received, examples, loss, stream="fucrt", max_steps=options.steps
    )
    reply = {"update": counted(vector, len(rows)), **loss_report(site, mean_loss, len(rows))}
    is_last = site.round == options.rounds
    return reply if is_last else reply | _prototypes(site, site.received | vector, examples)


def _prototypes(site: Site, model: Tensors, examples: Examples) -> Reply:
    """From the first few rows of each class, in an order that is a random one."""
    if not len(examples):
        return {}
    form = site.form_as(TaskVectorForm)
    labels = examples.labels.cpu().numpy()
    chosen = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        chosen[np.flatnonzero(labels == label)[: max(_PROTOTYPE_ROWS, site.min_count)]] = True
    some = examples.subset(chosen)
    classes = len(site.recipe.class_names)
    unit = some.mapped(lambda x: normalize(form.scores_and_features(model, x)[1])).cpu()
    return {"prototypes": class_sums(unit, some.labels.cpu(), classes, site.min_count)}


def _transforming(form: TaskVectorForm) -> Scene:
    prototypes = torch.eye(*form.network.weights[f"{form.network.head}.weight"].shape)
    return Scene((), form.zero(), {"prototypes": prototypes}, {"into": {"0": [1, 2]}})


FUCRT = Method(
    name="fucrt",
    summary="Train a class's samples into the classes that they most resemble.",
    guarantee="approximate",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    targets=("class",),
    needs_data=True,
    confinable=False,
    options=FucrtOptions,
    steps={"vote": vote, "transform": transform},
    scenes={
        "vote": lambda form: Scene([form.zero()], arguments={"forgotten": [0], "barred": [0]}),
        "transform": _transforming,
    },
)
