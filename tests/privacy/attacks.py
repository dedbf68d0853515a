"""Attacks on a site's releases of the digits, for the tests and for the published figures."""

import functools
import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import torch

from unlearning import ridge
from unlearning.audits.differencing import ridge_suspicion
from unlearning.data.opening import open_source
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.methods.analytic.release import Release
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.rows.table import ROW
from unlearning.tensors import counted, summed

DELTA = 1e-5


@functools.cache
def digits(epsilon="", width=""):
    """The form, and all rows' features and labels."""
    source = open_source("digits")
    given = parse_settings({"method": "analytic", "epsilon": epsilon, "analytic.width": width})
    form = RidgeForm(complete(given, [source.description]).recipe())
    pixels = np.concatenate(list(source.decode(np.arange(len(source.ids)), 8)))
    with torch.no_grad():
        features = form.features(torch.from_numpy(pixels))
    return form, features, torch.tensor([int(label) for label in source.labels])


def table(count, subjects=None):
    """Rows whose `draw` is their number."""
    rows = np.zeros(count, ROW)
    rows["key"], rows["draw"] = [f"{n:032}" for n in range(count)], np.arange(count)
    rows["subject"] = subjects or b""
    return rows


def following(release, rows, features, labels):
    def encode(new):
        return features.numpy()[new["draw"]], labels.numpy()[new["draw"]]

    return release.following(rows, rows, encode)


def empty_release(form):
    return Release.empty(form.noise, form.width, form.recipe.class_names)


def picked_out(trials, epsilon="", width="", noisy=True):
    """In how many trials the two models give away the one forgotten row, among all the digits."""
    form, features, labels = digits(epsilon, width)
    rows, hits = table(len(labels)), 0
    if epsilon and noisy:
        first = following(empty_release(form), rows, features, labels)
        before = form.noisy_head(first.sums(), 1)["head"]
    else:
        whole = counted(ridge.sums_of([(features, labels)], form.empty_sums()), len(labels))
        before = ridge.solve(whole, form.penalty, calibrated=True)
    for row in np.random.default_rng(0).choice(len(rows), trials, replace=False).tolist():
        if epsilon and noisy:
            second = following(first, np.delete(rows, row), features, labels)
            after = form.noisy_head(second.sums(), 2)["head"]
        else:
            own = ridge.sums_of([(features[[row]], labels[[row]])], form.empty_sums())
            after = ridge.solve(summed([], whole, [counted(own, 1)]), form.penalty, calibrated=True)
        hits += int(ridge_suspicion(features, labels, before, after, form.penalty).argmax()) == row
    return hits


def observed(form, features, labels):
    """What the server sees of row 0: the release that it enters in, and the change as it leaves.

    Returns both, without the known row 1, and what row 0 adds to each. All are flat.
    """
    rows, empty = table(2), empty_release(form)
    first = following(empty, rows, features, labels)
    second = following(first, rows[1:], features, labels)
    alone, both = (flat(replace(one, noise=empty.noise).sums()) for one in (second, first))
    seen = flat(first.sums()) - alone, flat(first.sums()) - flat(second.sums())
    return *seen, both - alone


def flat(sums):
    return torch.cat([sums["gram"], sums["moments"].flatten()]).double()


def best_test(form, features, labels, trials):
    """The statistic of the likelihood ratio test for row 0, in trials with it and without it.

    The attacker knows all other rows, and measures the noise from what it has seen.
    """
    seen = torch.stack([torch.stack(observed(form, features, labels)) for _ in range(trials)])
    signal = seen[0, 2]
    noise, kinds = seen[:, :2] - signal, torch.zeros(len(signal), dtype=torch.long)
    kinds[ridge.diagonal_places(form.width)], kinds[-form.width * 10 :] = 1, 2
    weights = torch.zeros(2, len(signal), dtype=torch.float64)
    for kind in (kinds == n for n in range(3)):  # the two noises may be related
        covariance = noise[..., kind].transpose(0, 1).flatten(1).cov(correction=0)
        covariance += 1e-9 * covariance.trace() * torch.eye(2)
        weights[:, kind] = covariance.inverse().sum(1, keepdim=True) * signal[kind]
    chance, shift = (noise * weights).sum((1, 2)), float((weights * signal).sum())
    return chance + shift, chance, math.sqrt(shift)


def epsilon_at(separation):
    """Of two normal distributions that lie so many deviations apart (Balle and Wang, 2018)."""
    cdf = NormalDist().cdf
    for epsilon in np.arange(0, 100, 0.01):
        low, high = (sign * separation / 2 - epsilon / separation for sign in (-1, 1))
        if cdf(high) - math.exp(epsilon) * cdf(low) <= DELTA:
            return float(epsilon)
    return math.inf


def lower_bound(with_row, without_row, doubt):
    """On ε, from how often a fixed threshold tells the two apart. Hoeffding gives the margins."""
    threshold = float(with_row.mean() + without_row.mean()) / 2
    margin = math.sqrt(math.log(2 / doubt) / (2 * len(with_row)))
    true, false = (float((one > threshold).double().mean()) for one in (with_row, without_row))
    return max(math.log(max(true - margin - DELTA, 1e-9) / (false + margin)), 0)
