"""FOUL: learning to unlearn, then gradient matching (Nguyen et al., arXiv 2603.13795)."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from unlearning import ridge
from unlearning.errors import InputError
from unlearning.local.evaluation import answered_right
from unlearning.local.objective import Criterion, criterion
from unlearning.local.probing import feature_sums
from unlearning.local.scene import Scene
from unlearning.local.site import Examples, Site
from unlearning.local.training import fit, loss_report, variables_from
from unlearning.methods.fedavg import train_vector
from unlearning.models.network import Network
from unlearning.models.optimisers import Choice
from unlearning.models.two_encoders import TwoEncoderForm
from unlearning.registry import Method
from unlearning.rows.table import Rows
from unlearning.settings import WITHOUT_LORA, Options, Recipe
from unlearning.tensors import Reply, Tensors, counted, moved, seeded

ON_EXTRACTOR = "probe"  # stored checkpoints have this name
ON_BASE = "base-probe"
_EPSILON = 1e-4
_STATISTICS_BATCHES = _STATISTICS_ROWS = 32  # at the usual momentum, 3% of the start is then left


class FoulOptions(Options):
    shape_training = ("l2u", "width", "prototype-weight", "variance-weight")
    l2u: bool = Field(True, description="Stage 1. If false, the encoders learn by cross-entropy.")
    width: int = Field(128, ge=1, description="Outputs of each encoder.")
    prototype_weight: float = Field(0.1, ge=0, description="Weight of the prototype loss.")
    variance_weight: float = Field(0.1, ge=0, description="Weight of the variance loss.")
    kappa: float = Field(2.0, ge=0, description="κ: how far the update may leave the average.")
    step: float | None = Field(None, gt=0, description="η: the server's step size.")
    rounds: int | None = Field(None, ge=1, description="The most rounds of unlearning.")
    stop_early: bool = Field(True, description="Stop at the level of a probe that never saw them.")
    probe: Literal["extractor", "midway"] | None = Field(
        None, description="A probe on the `extractor`, or `midway` to one on the base."
    )
    refit_statistics: bool | None = Field(
        None, description="First take the normalisation statistics from the retained clients."
    )


class FoulForm(TwoEncoderForm):
    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        self.options = recipe.options_for("foul", FoulOptions)
        super().__init__(recipe, network, self.options.width)
        options = self.options
        is_fine_tuned = self.trains_extractor and not recipe.starts_at_random
        # Its scores fall steeply, and a whole step would pass the probe's.
        step, rounds = (0.25, 50) if is_fine_tuned else (1.0, 10)
        self.step = options.step or step
        self.rounds = options.rounds or rounds
        self.refits = bool(self.statistics) and options.refit_statistics is not False
        # A probe on random features is too weak to be a bound.
        is_midway = options.probe == "midway" if options.probe else is_fine_tuned
        self.probes = (ON_EXTRACTOR, ON_BASE) if is_midway else (ON_EXTRACTOR,)

    def require_usable(self) -> None:
        super().require_usable()
        if self.options.refit_statistics and not self.statistics:
            raise InputError(
                "This model learns no normalisation statistics. Leave out foul.refit-statistics."
            )

    def empty_sums(self) -> Tensors:
        classes = len(self.recipe.class_names)
        return ridge.empty_sums(self.extracted_width + 1, classes, torch.float32)


def _class_means(codes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Which class of the batch each row is in (one-hot), and those classes' means."""
    members = one_hot(labels.unique(return_inverse=True)[1]).to(codes.dtype)
    return members, members.T @ codes / members.sum(0)[:, None]


def prototype_loss(causal: Tensor, labels: Tensor) -> Tensor:
    """Draws each causal code to its own class's mean."""
    members, means = _class_means(causal, labels)
    return cross_entropy(-(causal[:, None] - means).square().sum(2), members)


def variance_loss(non_causal: Tensor, labels: Tensor) -> Tensor:
    """Spreads the non-causal codes within each class that has two rows or more."""
    members, means = _class_means(non_causal, labels)
    sizes = members.sum(0)
    squares = members.T @ (non_causal - members @ means).square()
    spread = (squares[sizes > 1] / (sizes[sizes > 1, None] - 1) + _EPSILON).sqrt()
    return (1 - spread).relu().mean() if len(spread) else non_causal.sum() * 0


def learning_loss(
    form: FoulForm,
    tensors: Tensors,
    inputs: Tensor,
    labels: Tensor,
    loss_of: Criterion = cross_entropy,
) -> Tensor:
    outputs = form.all_outputs(tensors, inputs)
    options = form.options
    loss = loss_of(outputs["scores"], labels)
    if not options.l2u:
        return loss
    causal, non_causal = outputs["codes"].chunk(2, dim=1)
    return (
        loss
        + options.prototype_weight * prototype_loss(causal, labels)
        + options.variance_weight * variance_loss(non_causal, labels)
        + mse_loss(outputs["decoded"], outputs["extracted"].detach())
    )


def learn(site: Site) -> Reply:
    form = site.form_as(FoulForm)
    rows = site.retained()
    if not len(rows):
        return {}
    examples = site.examples(rows, form.encoder({}))
    loss_of = criterion(site, examples)

    def loss(vector: Tensors, batch: Tensor) -> Tensor:
        return learning_loss(form, vector, examples.inputs(batch), examples.labels[batch], loss_of)

    vector, mean_loss = train_vector(site, site.received, examples, loss)
    return {"update": counted(vector, len(rows)), **loss_report(site, mean_loss, len(rows))}


def refit_statistics(site: Site) -> Reply:
    """They start from the base's, so that nothing is left of the leaving clients' share."""
    form = site.form_as(FoulForm)
    rows = site.retained()
    (model,) = site.models
    if len(rows) < max(site.min_count, 2):
        return {}
    examples = site.examples(rows, form.encoder(model))
    start = model | {name: torch.zeros_like(model[name]) for name in form.statistics}
    with (
        seeded(site.recipe.seed, "foul-statistics", site.client),
        torch.no_grad(),
        form.tracking_statistics(start, enabled=True) as statistics,
    ):
        for _ in range(_STATISTICS_BATCHES):
            form.scores(start, examples.inputs(torch.randperm(len(rows))[:_STATISTICS_ROWS]))
    return {"statistics": counted(statistics, len(rows))}


def unlearn(site: Site) -> Reply:
    """Measure the model as it comes, then train its non-causal encoder and send the change."""
    leaving = bool(site.targets)
    rows = site.forgotten() if leaving else site.retained()
    if not len(rows):
        return {}
    form = site.form_as(FoulForm).narrowed(list(site.received))
    examples = site.examples(rows, form.encoder(site.models[0]))
    model = form.past_cut(site.models[0] | site.received)

    def right(scores: Tensor) -> int:
        return int((scores.argmax(1) == examples.labels).sum())

    reply = Reply()
    if site.arguments["probe"] and not leaving and len(rows) >= site.min_count:
        for name in form.probes:
            reply[f"{name}-sums"] = feature_sums(
                *_probed(site, form, rows, name), form.empty_sums()
            )
    if leaving and len(rows) >= site.withholds_below:
        held_out = answered_right(site, site.models[0] | site.received, site.held_out())
        held_out = held_out if len(held_out) >= site.withholds_below else held_out[:0]
        by_probes = 0
        for name, probe in site.extra_tensors.items():
            probed, features = _probed(site, form, rows, name)
            by_probes += right(probed.mapped(features) @ probe)
        counts = {
            "model": right(examples.mapped(lambda inputs: form.scores(model, inputs))),
            "probe": by_probes // max(len(site.extra_tensors), 1),
            "held_out_right": int(held_out.sum()),
            "held_out": len(held_out),
        }
        reply["right"] = counted({name: torch.tensor(n) for name, n in counts.items()}, len(rows))

    variables = variables_from(site.received)
    loss_of = criterion(site, examples)

    def loss(batch: Tensor) -> Tensor:
        scores = form.scores(model | variables, examples.inputs(batch))
        return loss_of(scores, examples.labels[batch])

    mean_loss = fit(site, "foul", len(rows), loss, variables, Choice("sgd", site.recipe.lr))
    change = {name: variables[name] - site.received[name] for name in variables}
    return reply | {"change": counted(change, len(rows))} | loss_report(site, mean_loss, len(rows))


def _probed(
    site: Site, form: FoulForm, rows: Rows, probe: str
) -> tuple[Examples, Callable[[Tensor], Tensor]]:
    """The rows' inputs, and what makes the probe's features of them."""
    model = moved(form.zero(), site.device) if probe == ON_BASE else site.models[0]
    examples = site.examples(rows, form.encoder(model))
    later = form.past_cut(model)
    return examples, lambda x: ridge.with_constant(form.all_outputs(later, x)["extracted"])


def _defaults(recipe: Recipe) -> dict[str, Any]:
    return {"lr": 0.01, "batch_size": 32, "local_epochs": 2}


def _unlearning(form: FoulForm) -> Scene:
    encoder = {name: zero for name, zero in form.zero().items() if name in form.non_causal}
    return Scene([form.zero()], encoder, arguments={"probe": True})


FOUL = Method(
    name="foul",
    summary="Steer one of two encoders against the forgotten clients' updates.",
    guarantee="approximate",
    form=FoulForm,
    honours=WITHOUT_LORA,
    targets=("client",),
    preparation="two encoders",
    prepared_by=("foul",),
    needs_data=True,
    options=FoulOptions,
    steps={"learn": learn, "statistics": refit_statistics, "unlearn": unlearn},
    scenes={"statistics": lambda form: Scene([form.zero()]), "unlearn": _unlearning},
    defaults=_defaults,
)
