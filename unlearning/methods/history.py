"""Forgetting from stored updates.

FedEraser: Liu et al., arXiv 2012.13891. FedRecovery: Zhang et al., IEEE TIFS 2023.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from pydantic import Field

from unlearning.local.site import Site
from unlearning.local.training import loss_report
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.settings import TRAINING, Options
from unlearning.tensors import Reply, Tensors, counted


class FedEraserOptions(Options):
    shape_training = ("interval",)
    interval: int = Field(1, ge=1, description="Δt: rounds from one stored update to the next.")
    calibration: float = Field(0.5, gt=0, le=1, description="Share of the usual local steps.")


class FedRecoveryOptions(Options):
    sigma: float = Field(0.001, ge=0, description="Standard deviation of the added noise.")


def calibrated(stored: Tensors, fresh: Tensors, names: Sequence[str]) -> Tensors:
    """Each of these tensors with its stored length and its fresh direction."""
    moved = [name for name in names if fresh[name].any()]
    return fresh | {
        name: fresh[name] * (stored[name].norm() / fresh[name].norm()) for name in moved
    }


def residual(rounds: Iterable[tuple[Tensors, Tensors]], names: Sequence[str]) -> Tensors:
    """Σ w·δ over rounds of (the update applied, the retained clients' own), with w ∝ ‖Δ‖²."""
    total = Tensors()
    weights = 0.0
    for applied, retained in rounds:
        weight = sum(float(applied[name].square().sum()) for name in names)
        weights += weight
        for name in names:
            total[name] = total.get(name, 0) + weight * (
                applied[name] - retained.get(name, torch.zeros(()))
            )
    return {name: tensor / (weights or 1) for name, tensor in total.items()}


def calibrate(site: Site) -> Reply:
    rows = site.retained()
    recipe = site.recipe
    if not len(rows):
        return {}
    usual = recipe.local_epochs * math.ceil(len(rows) / recipe.batch_size)
    steps = math.ceil(usual * recipe.options_for("federaser", FedEraserOptions).calibration)
    examples = site.examples(rows, site.form.encoder({}))
    vector, loss = train_vector(site, site.received, examples, stream="calibrate", max_steps=steps)
    return {"update": counted(vector, len(rows)), **loss_report(site, loss, len(rows))}


FEDERASER = Method(
    name="federaser",
    summary="Rebuild the model from stored updates, each turned by a little training. A baseline.",
    guarantee="approximate",
    form=TaskVectorForm,
    honours=TRAINING,
    targets=("client",),
    preparation="stored updates",
    prepared_by=("federaser", "fedrecovery"),
    averages_plainly=True,
    options=FedEraserOptions,
    steps={"calibrate": calibrate},
)
FEDRECOVERY = Method(
    name="fedrecovery",
    summary="Subtract the client's share of the stored updates, and add noise. A baseline.",
    guarantee="approximate",
    form=TaskVectorForm,
    honours=TRAINING,
    targets=("client",),
    preparation="stored updates",
    prepared_by=("fedrecovery",),
    averages_plainly=True,
    options=FedRecoveryOptions,
)
