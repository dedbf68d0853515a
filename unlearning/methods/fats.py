"""FATS: draw little for each round, so that few saw the data (Tao et al., arXiv 2401.11018)."""

import numpy as np
import torch
from pydantic import Field

from unlearning.keyed import draw, uniform
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import loss_report
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.rows.table import Mask, Rows
from unlearning.settings import TRAINING, Options, Recipe
from unlearning.tensors import Reply, counted


class FatsOptions(Options):
    shape_training = ("draws", "share")
    draws: float = Field(
        0.8, gt=0, le=100, description="How often a client is drawn in a round, on average."
    )
    share: float = Field(0.25, gt=0, le=1, description="Share of its rows that it then trains on.")


def times_drawn(recipe: Recipe, client: str, number: int) -> int:
    """Drawing with replacement, in a form that does not depend on who else there is."""
    random = np.random.default_rng(draw(recipe.seed, "fats", number, client))
    return int(random.poisson(recipe.options_for("fats", FatsOptions).draws))


def drawn(rows: Rows, recipe: Recipe, number: int) -> Mask:
    return uniform(rows["draw"], "fats", number) < recipe.options_for("fats", FatsOptions).share


def train(site: Site) -> Reply:
    rows = site.retained()
    rows = rows[drawn(rows, site.recipe, site.round)]
    if not len(rows):
        return {}
    vector, loss = train_vector(site, site.received, site.examples(rows, site.form.encoder({})))
    weight = len(rows) * times_drawn(site.recipe, site.client, site.round)
    return {"update": counted(vector, weight), **loss_report(site, loss, len(rows))}


def first_use(site: Site) -> Reply:
    """The first of this client's rounds that drew a forgotten row, or 0."""
    rows = site.forgotten(on_disk=False)
    asked = site.arguments["rounds"]
    first = rows["first_round"]
    used = (n for n in asked if (drawn(rows, site.recipe, n) & (first <= n)).any())
    return {"used": {"first": torch.tensor(next(used, 0))}}


FATS = Method(
    name="fats",
    summary="Go back to before the first round that drew the data, and train on. A baseline.",
    guarantee="exact",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    preparation="sampled rounds, checkpoints",
    prepared_by=("fats",),
    edits_weights=False,
    editable=False,
    options=FatsOptions,
    steps={"train": train, "first-use": first_use},
    scenes={"first-use": lambda form: Scene(arguments={"rounds": [1, 2]})},
    defaults=lambda recipe: {"rounds": 60},
)
