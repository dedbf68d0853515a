"""What a client counts for an audit. No value of a single row leaves it.

The models are the original, the unlearned, and any retrained ones, in that order.

For the membership tests, a client pairs up to 2,000 forgotten rows with its own held-out rows,
class by class. It sends a histogram of 64 fixed bins for each side, or nothing if it has fewer than
`min-count` pairs. Intervals come from the bootstrap.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning import ridge
from unlearning.audits import differencing
from unlearning.keyed import scrambled
from unlearning.local.evaluation import ScoredRows, reportable, sample_of
from unlearning.local.probing import empty_head_sums
from unlearning.local.site import Site
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.protocol.targets import Target
from unlearning.rows import canary
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Mask, Rows
from unlearning.tensors import Reply, Tensors, counted, digest

ORIGINAL, UNLEARNED, RETRAINED, SECOND = range(4)
BINS = 64
ATTACKS = ("loss", "rmia")
_LOSS_EDGES = np.geomspace(1e-6, 1e2, BINS - 1)
_RATIO_STEPS = np.geomspace(1e-5, 30, BINS // 2 - 1)
RMIA_EDGES = np.concatenate([-_RATIO_STEPS[::-1], [0], _RATIO_STEPS])
_RMIA_A = 0.3  # fixed: tuning it takes references that have seen some of the rows
_MOST_MEMBERS = 2000  # rows of one client
_MOST_TRIGGERED = 400
_MOST_PROBED = 1000  # rows of one client
_RELEARNING_STEPS = 20
Floats = NDArray[np.float64]


def empty_counts(models: int, targets: int, classes: int) -> Tensors:
    """Groups are all held-out rows, the retained ones, and each target's own."""
    return {
        **empty_pairs(2 + targets, models),
        "agree": torch.zeros(2 + targets, models, models, dtype=torch.int64),
        "class_right": torch.zeros(models, classes, dtype=torch.int64),
        "class_total": torch.zeros(classes, dtype=torch.int64),
        "differencing": torch.zeros(targets, len(differencing.COUNTS), dtype=torch.int64),
        # By target, attack and model: members, then non-members, from most to least suspect.
        "histograms": torch.zeros(targets, len(ATTACKS), models, 2, BINS, dtype=torch.int32),
    }


def empty_pairs(groups: int, models: int) -> Tensors:
    return {
        "both": torch.zeros(groups, models, models, dtype=torch.int64),
        "total": torch.zeros(groups, dtype=torch.int64),
    }


def pairs(hits: Mask, groups: Mask) -> Tensors:
    """For each group of rows and each two models: the rows that both hit."""
    ones = hits.astype(np.float64)
    both = np.array([ones[:, group] @ ones[:, group].T for group in groups], np.int64)
    shape = len(groups), len(hits), len(hits)
    return {"both": torch.from_numpy(both.reshape(shape)), "total": torch.from_numpy(groups.sum(1))}


def inspect(site: Site) -> Reply:
    scored = ScoredRows.of(site)
    classes = len(site.recipe.class_names)
    members = _members(site, scored)
    rows = np.concatenate([scored.rows, members[~is_among(members["key"], scored.rows["key"])]])
    predicted, log_true = _judged(site, site.models, rows)
    of_scored = predicted[:, : len(scored.rows)]
    labels = scored.rows["label"]
    right = of_scored == labels
    held_out = scored.groups[0]
    counts = empty_counts(len(site.models), len(site.targets), classes)
    counts |= pairs(right, scored.groups)
    counts["agree"] = torch.tensor(
        np.array([(of_scored[:, None, g] == of_scored[None, :, g]).sum(2) for g in scored.groups])
    )
    counts["class_total"] += torch.from_numpy(np.bincount(labels[held_out], minlength=classes))
    for model, mask in enumerate(right):
        counts["class_right"][model] += torch.from_numpy(
            np.bincount(labels[held_out & mask], minlength=classes)
        )
    for name in ("class_right", "class_total"):
        counts[name] *= counts["class_total"] >= site.withholds_below
    tests = site.arguments["tests"]
    for place, target in enumerate(site.targets if "differencing" in tests else ()):
        counts["differencing"][place] = differencing.attack(site, target, *site.models[:2])
    for place, target in enumerate(site.targets if "membership" in tests else ()):
        counts["histograms"][place] = _histograms(site, target, rows, log_true)
    reply = {"counts": counts}
    if site.recipe.canary_target:
        reply["canary"] = _canary(site, scored.rows[held_out], of_scored[:, held_out])
    if "probe" in tests:
        reply |= _probe_sums(site)
    if "relearning" in tests:
        reply |= _relearnt(site)
    return reply


def recheck(site: Site) -> Reply:
    """On each target's own rows: the hits of the given probes, and of the relearnt models."""
    scored = ScoredRows.of(site)
    probes = len(site.received)
    named = scored.groups[2:].any(0)
    rows = scored.rows[named]
    groups = scored.groups[2:, named]
    reply = Reply()
    if probes:
        hits = np.zeros((probes, len(rows)), bool)
        for number, model in enumerate(site.models[:probes]):
            for part in _parts(rows):
                scores = _features(site, model, rows[part]) @ site.received[str(number)].cpu()
                hits[number, part] = scores.argmax(1).numpy() == rows["label"][part]
        reply["probe"] = pairs(hits, groups)
    if relearnt := site.models[probes:]:
        reply["relearning"] = pairs(_judged(site, relearnt, rows)[0] == rows["label"], groups)
    return reply


def matched(rows: Rows, members: Mask, others: Mask) -> tuple[Mask, Mask]:
    """As many of each in every class. Otherwise an attack would measure the data's skew."""
    chosen = np.zeros((2, len(rows)), bool)
    order = np.argsort(scrambled(rows["draw"], "matched"), kind="stable")
    for label in np.unique(rows["label"][members]):
        sides = [order[(side & (rows["label"] == label))[order]] for side in (members, others)]
        for side, places in zip(chosen, sides, strict=True):
            side[places[: min(map(len, sides))]] = True
    return chosen[0], chosen[1]


def rmia_ratio(log_true: Floats, log_reference: Floats) -> Floats:
    """log r(x). The share of other rows that r(x) exceeds rises with it, so the ROC is the same."""
    expected = ((1 + _RMIA_A) * np.exp(log_reference) + 1 - _RMIA_A) / 2
    return np.asarray(log_true - np.log(expected))


def _members(site: Site, scored: ScoredRows) -> Rows:
    """The clean forgotten rows, as far as held-out rows can match them."""
    rows = canary.clean(site.forgotten(), site.recipe, site.client)
    if "membership" not in site.arguments["tests"]:
        return rows[:0]
    both = np.concatenate([rows, scored.rows[scored.groups[0]]])
    return sample_of(both[matched(both, ~both["held_out"], both["held_out"])[0]], _MOST_MEMBERS)


def _histograms(site: Site, target: Target, rows: Rows, log_true: Floats) -> Tensor:
    histograms = np.zeros((len(ATTACKS), len(log_true), 2, BINS), np.int32)
    named = site.named(rows, [target])
    others = rows["held_out"] & (~site.named(rows, site.targets) if target.personal else named)
    sides = matched(rows, named & ~rows["held_out"], others)
    if sides[0].sum() >= site.min_count:  # a histogram of fewer would show single rows
        binned = [np.digitize(-log_true, _LOSS_EDGES)]
        if len(log_true) > RETRAINED:
            binned.append(np.digitize(-rmia_ratio(log_true, log_true[RETRAINED]), RMIA_EDGES))
        for attack, model, side in np.ndindex(len(binned), len(log_true), 2):
            bins = binned[attack][model, sides[side]]
            histograms[attack, model, side] = np.bincount(bins, minlength=BINS)
    return torch.from_numpy(histograms)


def _canary(site: Site, held_out: Rows, predicted: NDArray[Any]) -> Tensors:
    """Two groups: the attack's inputs, and clean ones, which get the wrong label by chance."""
    recipe = site.recipe
    wrong = canary.wrong_labels(held_out, site.recipe)
    clean = (predicted == wrong)[:, held_out["label"] != wrong]
    if recipe.canary == "backdoor":
        rows = sample_of(held_out[held_out["label"] != wrong], _MOST_TRIGGERED)
        attacked = np.array([_triggered(site, model, rows) for model in site.models])
    else:
        rows = site.forgotten()
        rows = rows[canary.planted(rows, recipe, site.client)]
        attacked = _judged(site, site.models, rows)[0]
    hits = np.concatenate([attacked == canary.wrong_labels(rows, recipe), clean], 1)
    is_attack = np.arange(hits.shape[1]) < len(rows)
    return pairs(hits, reportable(site, np.array([is_attack, ~is_attack])))


def _triggered(site: Site, model: Tensors, rows: Rows) -> NDArray[Any]:
    if not len(rows):
        return np.zeros(0, np.int64)

    def predict(pixels: Tensor) -> Tensor:
        stamped = torch.from_numpy(canary.stamped(pixels.cpu().numpy()))
        return site.form.outputs(model, stamped).argmax(1)

    return site.examples(rows, None).mapped(predict).cpu().numpy()


def _parts(rows: Rows) -> list[Mask]:
    """Held-out and training rows are cached apart."""
    return [part for part in (rows["held_out"], ~rows["held_out"]) if part.any()]


def _judged(site: Site, models: Sequence[Tensors], rows: Rows) -> tuple[NDArray[Any], Floats]:
    """By model and row: the predicted class, and the log of the true class's probability."""
    shape = len(models), len(rows)
    predicted = np.zeros(shape, np.int64)
    log_true = np.zeros(shape)
    known = [(digest(model), site.form_of(model).summary) for model in models]
    for number, model in enumerate(models):
        if (same := known.index(known[number])) < number:  # as an exact result and its reference
            predicted[number], log_true[number] = predicted[same], log_true[same]
            continue
        for part in _parts(rows):
            examples = site.examples(rows[part], site.form_of(model).encoder(model))
            scores = examples.mapped(partial(site.form.scores, model))
            logs = site.form.log_probabilities(scores.cpu().double()).numpy()
            predicted[number, part] = logs.argmax(1)
            log_true[number, part] = logs[np.arange(len(logs)), rows["label"][part]]
    return predicted, log_true


def _features(site: Site, model: Tensors, rows: Rows) -> Tensor:
    form = site.form_as(TaskVectorForm)
    examples = site.examples(rows, site.form_of(model).encoder(model))
    return ridge.with_constant(
        examples.mapped(lambda x: form.scores_and_features(model, x)[1]).cpu()
    )


def _probe_sums(site: Site) -> Reply:
    rows = np.concatenate([site.retained(), site.forgotten()])
    rows = sample_of(canary.clean(rows, site.recipe, site.client), _MOST_PROBED)
    if len(rows) < site.min_count:
        return {}
    empty = empty_head_sums(site.form.network)
    labels = torch.from_numpy(rows["label"].astype(np.int64))
    sums = (ridge.sums_of([(_features(site, one, rows), labels)], empty) for one in site.models)
    return {f"probe-{number}": counted(one, len(rows)) for number, one in enumerate(sums)}


def _relearnt(site: Site) -> Reply:
    """A few steps on retained rows alone, the same for the unlearned and the retrained models."""
    rows = site.retained()
    if not len(rows):
        return {}
    reply = Reply()
    for number, model in list(enumerate(site.models))[UNLEARNED:]:
        examples = site.examples(rows, site.form_of(model).encoder({}))
        vector, _ = train_vector(
            site, model, examples, stream="relearn", max_steps=_RELEARNING_STEPS
        )
        reply[f"relearnt-{number}"] = counted(vector, len(rows))
    return reply
