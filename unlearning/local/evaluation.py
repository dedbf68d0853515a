"""Scoring models on a client. Only sums over groups of rows leave it."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unlearning.keyed import scrambled, uniform
from unlearning.local.site import Site
from unlearning.models.adapters import applied
from unlearning.rows.canary import clean
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Mask, Rows
from unlearning.tensors import Reply, Tensors

_BLURRED = 0.1
_FEWEST_SAMPLED = 32
_MOST_SAMPLED = 256  # rows of each group


@dataclass(frozen=True)
class ScoredRows:
    """Held-out rows and then forgotten ones, in groups: all held out, retained, each target's.

    People and samples are scored on the forgotten training rows themselves, clients and
    classes on their held-out rows.
    """

    rows: Rows
    groups: Mask

    @classmethod
    def of(cls, site: Site) -> Self:
        rows = site.held_out()
        if personal := [target for target in site.targets if target.personal]:
            forgotten = clean(site.forgotten(), site.recipe, site.client)
            rows = np.concatenate([rows, forgotten[site.named(forgotten, personal)]])
        held_out = rows["held_out"]
        by_target = [site.named(rows, [t]) & (held_out != t.personal) for t in site.targets]
        groups = np.array([held_out, held_out & ~site.named(rows, site.targets), *by_target])
        if site.recipe.has_outcomes:  # their tallies hold totals of the labels
            groups[:2] = [blurred(site, rows, group) for group in groups[:2]]
        return cls(rows, reportable(site, groups))


def blurred(site: Site, rows: Rows, group: Mask) -> Mask:
    """A site that hides its rows leaves a tenth of the group out, and another if any row changes.

    Otherwise two exact totals would differ by just the labels of a person who has left.
    """
    if not site.is_guarded:
        return group
    secret = hashlib.sha256(np.sort(rows["key"][group]).tobytes()).hexdigest()
    return np.asarray(group & (uniform(rows["draw"], "blur", secret) >= _BLURRED))


def reportable(site: Site, groups: Mask) -> Mask:
    """With no rows in those groups that have too few for this site to report on."""
    return np.asarray(groups & (groups.sum(1, keepdims=True) >= site.withholds_below))


def sample_of(rows: Rows, most: int) -> Rows:
    """The same few rows each time, in their order."""
    return rows.take(np.sort(np.argsort(scrambled(rows["draw"], "sample"), kind="stable")[:most]))


def answered_right(site: Site, tensors: Tensors, rows: Rows) -> Mask:
    if not len(rows):
        return np.zeros(0, bool)
    examples = site.examples(rows, site.form_of(tensors).encoder(tensors))
    predicted = examples.mapped(lambda inputs: site.form.scores(tensors, inputs).argmax(1))
    return (predicted == examples.labels).cpu().numpy()


def tallies(site: Site, tensors: Tensors, scored: ScoredRows, once: bool = False) -> Tensor:
    """The task's tally for each group."""
    form = site.form_of(tensors)
    held_out = scored.rows["held_out"]
    score = site.scored_anew if once else site.scored
    chunks = (one for part in (held_out, ~held_out) for one in score(scored.rows[part], tensors))
    total = torch.zeros(len(scored.groups), form.task.tally_width, dtype=torch.float64)
    done = 0
    with torch.no_grad():
        for outputs, truth in form.task.regrouped(chunks):
            groups = torch.from_numpy(scored.groups[:, done : done + len(outputs)])
            total += groups.double() @ form.task.tallies(outputs, truth).cpu().double()
            done += len(outputs)
    return total.long()


def score_of(site: Site, tensors: Tensors, rows: Rows) -> float:
    """For the client's own use. There must be some rows."""
    (tally,) = tallies(site, tensors, ScoredRows(rows, np.ones((1, len(rows)), bool)), once=True)
    return site.form.task.score(tally, len(rows))


def evaluate(site: Site) -> Reply:
    return _scores(site, ScoredRows.of(site))


def progress(site: Site) -> Reply:
    """Score the models on samples of the retained and the forgotten training rows."""
    most = max(_MOST_SAMPLED, site.withholds_below)
    retained, forgotten = (sample_of(r, most) for r in (site.retained(), site.forgotten()))
    stays = np.arange(len(retained) + len(forgotten)) < len(retained)
    sample = ScoredRows(
        np.concatenate([retained, forgotten]), reportable(site, np.array([stays, ~stays]))
    )
    return _scores(site, sample)


def sampled_scores(site: Site) -> Reply:
    """Score the model that a round brings, on a sample of the retained and the forgotten rows."""
    scored = ScoredRows.of(site)
    groups = np.array([scored.groups[1], scored.groups[2:].any(0)])
    trained = len(site.retained()) + len(site.forgotten())
    most = max(min(max(trained // 8, _FEWEST_SAMPLED), _MOST_SAMPLED), site.withholds_below)
    taken = np.concatenate([sample_of(scored.rows[group], most)["key"] for group in groups])
    chosen = is_among(scored.rows["key"], taken)
    sample = ScoredRows(scored.rows[chosen], groups[:, chosen])
    model = applied(site.models[0] if site.models else {}, site.received)
    total = torch.from_numpy(sample.groups.sum(1))
    return {"curve": {"right": tallies(site, model, sample, once=True), "total": total}}


def _scores(site: Site, scored: ScoredRows) -> Reply:
    right = torch.stack([tallies(site, model, scored) for model in site.models])
    return {"scores": {"right": right, "total": torch.from_numpy(scored.groups.sum(1))}}
