"""A client's histograms of a model's predictions on its held-out rows, for an evaluation."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from unlearning.local.evaluation import blurred
from unlearning.local.site import Site
from unlearning.rows.table import Mask, Rows, without_subject
from unlearning.settings import Recipe
from unlearning.tasks.base import log_odds
from unlearning.tensors import Reply, Tensors

BINS = 512
MOST_GROUPS = 20  # of a column, at one site
Floats = NDArray[np.float64]


def edges(recipe: Recipe, threshold: float) -> Floats:
    """Of the bins, in log-odds or in a numeric label's spreads. The threshold is one of them."""
    if recipe.task == "regress":
        return 0.02 * np.sinh(np.linspace(-9, 9, BINS + 1))
    found = 2 * np.sinh(np.linspace(-3.7, 3.7, BINS + 1))
    odds = math.log(threshold / (1 - threshold))
    found[abs(found - odds).argmin()] = odds
    return found


def empty_histograms(recipe: Recipe, groups: int) -> Tensors:
    """By group and class: the bins of the other rows and of its own. Or of errors and labels."""
    outputs = max(len(recipe.class_names), 1)
    return {
        "bins": torch.zeros(groups, outputs, 2, BINS, dtype=torch.int32),
        "chosen": torch.zeros(groups, outputs, 2, dtype=torch.int32),  # wrongly, and rightly
        "rows": torch.zeros(groups, 2, dtype=torch.int32),  # and the people that they are of
    }


def histograms(site: Site) -> Reply:
    """`models` has a group for each model, and `groups` one for each value of a column."""
    rows = site.held_out()
    rows = rows.compress(blurred(site, rows, np.ones(len(rows), bool)))
    if len(rows) < max(site.withholds_below, 1):
        return {}
    predictions = [_predictions(site, rows, model) for model in site.models]
    everything = np.ones(len(rows), bool)
    reply = {"models": _histograms(site, rows, [(one, everything) for one in predictions], 0)}
    if column := site.arguments["by"]:
        groups = [(predictions[0], mask) for mask in site.grouped(rows, column, MOST_GROUPS)]
        reply["groups"] = _histograms(site, rows, groups, MOST_GROUPS)
    trained = site.trained_on_any_of(rows)
    return reply | {"overlap": {"rows": torch.tensor(trained * (trained >= site.withholds_below))}}


def _predictions(site: Site, rows: Rows, model: Tensors) -> Mapping[str, NDArray[np.intp]]:
    """By row and output: the bin and the side that it counts in, and whether it is chosen."""
    form = site.form_of(model)
    outputs, truth = (torch.cat(one).cpu() for one in zip(*site.scored(rows, model), strict=True))
    inner = edges(site.recipe, site.arguments["threshold"])[1:-1]
    if site.recipe.task == "regress":
        assert form.summary is not None
        scaled = (truth - form.summary.centre) / form.summary.spread
        errors, labels = (inner.searchsorted(one.numpy()) for one in (outputs - scaled, scaled))
        return {"errors": errors, "labels": labels}
    if site.recipe.task == "multilabel":
        odds, sides, chosen = outputs, truth.long(), outputs > 0
    else:
        logs = form.log_probabilities(outputs.double())
        odds = log_odds(logs)
        classes = torch.arange(logs.shape[1])
        sides, chosen = (truth[:, None] == classes).long(), logs.argmax(1, keepdim=True) == classes
    bins = inner.searchsorted(odds.numpy(), "right")
    return {"bins": bins, "sides": sides.numpy(), "chosen": chosen.numpy()}


def _histograms(
    site: Site, rows: Rows, groups: list[tuple[Mapping[str, NDArray[np.intp]], Mask]], room: int
) -> Tensors:
    found = empty_histograms(site.recipe, room or len(groups))
    bins, chosen = found["bins"].numpy(), found["chosen"].numpy()
    for group, (predicted, mask) in enumerate(groups):
        own = {name: one[mask] for name, one in predicted.items()}
        if site.recipe.task == "regress":
            for side, name in enumerate(("errors", "labels")):
                bins[group, 0, side] = np.bincount(own[name][:, 0], minlength=BINS)
        else:
            outputs = np.arange(bins.shape[1])
            np.add.at(bins[group], (outputs, own["sides"], own["bins"]), 1)
            np.add.at(chosen[group], (outputs, own["sides"]), own["chosen"])
        nameless = without_subject(some := rows.compress(mask))
        people = len(np.unique(some["subject"][~nameless])) + int(nameless.sum())
        found["rows"][group] = torch.tensor([len(some), people])
    return found
