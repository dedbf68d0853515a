"""From the summed counts to each test's finding, and from the findings to one verdict.

A test's outcome is one of:
- `detected`, `over-forgotten`: an alarm.
- `cleared`: it tells the original from a retrained model, and the unlearned one not.
- `unclear`: it could have told, and neither raises an alarm nor clears.
- `powerless`: it cannot tell even the original from a retrained model.
- `passed`: no alarm, from a test that can only raise one.
- `exposed`: comparing the two models gives the rows away. It leaves the verdict as it is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from unlearning.audits import statistics
from unlearning.audits.counting import ATTACKS, ORIGINAL, RETRAINED, SECOND, UNLEARNED
from unlearning.audits.statistics import Counts, Estimate, Paired
from unlearning.errors import listing
from unlearning.protocol.documents import Json

MODELS = ("original", "unlearned", "retrain", "second_retrain")
AUC_MARGIN = 0.05
# The points within which a model counts as retrained.
_ACCURACY_MARGIN = 5.0
_CANARY_MARGIN = 10.0
_UNKNOWN_NOISE = 10.0  # points by which retrainings are taken to differ, if there is only one
_LEAST_NOISE = 1.0
_WHAT = {
    "canary": "the planted attack's success",
    "exposure": "the planted secret",
    "forgotten-accuracy": "accuracy on the forgotten data",
    "retained-accuracy": "accuracy on the retained data",
    "relearning": "accuracy on the forgotten data after more training without it",
    "probe": "a new head's accuracy on the forgotten data",
    "membership-loss": "membership inference by loss",
    "membership-rmia": "membership inference by RMIA",
    "distance": "disagreement with the retrained model",
}
_DECIDING = {  # the first of these outcomes that any test has gives the verdict
    "detected": ("detected", "The data still shows in the model: {}."),
    "over-forgotten": (
        "over-forgotten",
        "The model is worse than one that never had the data, which can mark that data too: {}.",
    ),
    "unclear": ("inconclusive", "A test could neither find the data nor rule it out: {}."),
    "cleared": (
        "not-detected",
        "Tests that find the data in the original no longer do: {}. That is evidence, not proof.",
    ),
}


@dataclass(frozen=True)
class Ranks:
    """Of a planted secret among its candidates, by their likelihood. The likeliest has rank 1."""

    by_model: list[int]
    candidates: int


@dataclass(frozen=True)
class Measurements:
    """Of one target. Whatever was not measured, or on too few rows, is None."""

    models: int
    forgotten: Paired | None = None
    retained: Paired | None = None
    agreement: Paired | None = None  # on the forgotten rows; a hit is the same answer
    histograms: Counts | None = None
    attack: Paired | None = None
    clean: Paired | None = None
    probe: Paired | None = None
    relearning: Paired | None = None  # its first model is a stand-in for the original
    secret: Ranks | None = None
    differencing: Counts | None = None  # as `differencing.COUNTS`
    independent: bool = True  # whether rows differ as strangers' do; one person's do not


def judge(found: Measurements, false_alarm: float) -> Json:
    tests = _tests(found)
    z = statistics.critical_z(false_alarm, len(tests))
    findings = [{"test": name, **test(z)} for name, test in tests.items()]
    if found.agreement and found.models > SECOND:
        findings.append({"test": "distance", **_distance(found.agreement)})
    verdict, reason = _verdict(findings, found.models > RETRAINED)
    if found.differencing is not None and found.differencing.any():
        findings.append({"test": "differencing", **_differencing(found.differencing, false_alarm)})
    return {"verdict": verdict, "reason": reason, "false_alarm": false_alarm, "tests": findings}


def exposure(audit: Json) -> str:
    """A sentence to add to the verdict's reason, if the change of the model shows the rows."""
    return "".join(
        f" But a comparison of the models from before and after {test['words']}. Keep the earlier "
        "model from others."
        for test in audit.get("tests", ())
        if test["outcome"] == "exposed"
    )


def _tests(found: Measurements) -> dict[str, Callable[[float], Json]]:
    tests: dict[str, Callable[[float], Json]] = {}
    if found.attack and found.models > RETRAINED:
        tests["canary"] = partial(_against_retrain, found.attack, _CANARY_MARGIN, (1,), ORIGINAL)
    elif found.attack and found.clean:
        tests["canary"] = partial(_against_chance, found.attack, found.clean)
    if found.secret:
        tests["exposure"] = partial(_exposure, found.secret)
    if found.models > RETRAINED:
        for name, paired, margin, alarms, first in (
            ("forgotten-accuracy", found.forgotten, _ACCURACY_MARGIN, (1, -1), ORIGINAL),
            ("retained-accuracy", found.retained, None, (-1,), ORIGINAL),
            ("relearning", found.relearning, None, (1,), UNLEARNED),
            ("probe", found.probe, _ACCURACY_MARGIN, (1,), ORIGINAL),
        ):
            if paired:
                tests[name] = partial(_against_retrain, paired, margin, alarms, first)
    by_attack = () if found.histograms is None else found.histograms
    for attack, counts in zip(ATTACKS, by_attack, strict=False):
        if counts.any():
            tests[f"membership-{attack}"] = partial(_membership, counts, attack, found.independent)
    return tests


def _against_retrain(
    paired: Paired, margin: float | None, alarms: tuple[int, ...], first: int, z: float
) -> Json:
    """Two retrainings differ too, so only a gap beyond their discordance counts."""
    models = len(paired.both)
    noise = paired.discordance(RETRAINED, SECOND) if models > SECOND else _UNKNOWN_NOISE
    noise = max(noise, _LEAST_NOISE)
    gap = paired.gap(UNLEARNED, RETRAINED)
    control = paired.gap(ORIGINAL, RETRAINED)
    low, high = gap.interval(z)
    worst = max(sign * gap.value for sign in alarms)
    if low > noise and 1 in alarms:
        outcome = "detected"
    elif high < -noise and -1 in alarms:
        outcome = "over-forgotten"
    elif margin is None:
        outcome = "passed"
    elif control.interval()[0] <= noise:
        outcome = (
            "unclear" if worst > max(margin, noise) or gap.value > _CANARY_MARGIN else "powerless"
        )
    else:
        outcome = "cleared" if worst + statistics.Z95 * gap.error <= margin else "unclear"
    rates = {MODELS[model]: round(paired.rate(model), 2) for model in range(first, models)}
    return {
        "outcome": outcome,
        **rates,
        "rows": paired.total,
        "gap": round(gap.value, 2),
        "interval": _rounded(gap, 2),
        "noise": round(noise, 2),
        "words": f"is {rates['unlearned']:.1f}%, against {rates['retrain']:.1f}% after retraining",
    }


def _against_chance(attack: Paired, clean: Paired, z: float) -> Json:
    """Without a retrained model, clean inputs show how often the wrong label comes by chance."""

    def excess(model: int) -> Estimate:
        shares = [((p.both[model, model] + 1) / (p.total + 2), p.total) for p in (attack, clean)]
        error = 100 * np.sqrt(sum(share * (1 - share) / rows for share, rows in shares))
        return Estimate(attack.rate(model) - clean.rate(model), float(error))

    left = excess(UNLEARNED)
    rate = attack.rate(UNLEARNED)
    if left.interval(z)[0] > _UNKNOWN_NOISE:
        outcome = "detected"
    elif rate + statistics.Z95 * left.error > _CANARY_MARGIN:
        outcome = "unclear"
    else:
        outcome = "cleared" if excess(ORIGINAL).interval()[0] > _UNKNOWN_NOISE else "powerless"
    return {
        "outcome": outcome,
        "original": round(attack.rate(ORIGINAL), 2),
        "unlearned": round(rate, 2),
        "rows": attack.total,
        "gap": round(left.value, 2),
        "interval": _rounded(left, 2),
        "words": f"is {rate:.1f}%, where chance gives {clean.rate(UNLEARNED):.1f}%",
    }


def _exposure(ranks: Ranks, z: float) -> Json:
    """The secret was drawn like the others, so without it a model gives any rank equally often."""
    count = ranks.candidates
    (original, unlearned, *retrained) = ranks.by_model
    rare = NormalDist().cdf(-z) * count  # ranks at each end
    # Exposure is log2 of count / rank. Half the rank is one bit more of it.
    expected = retrained[0] if retrained else count / 2
    if unlearned <= rare and unlearned < expected / 2:
        outcome = "detected"
    elif count + 1 - unlearned <= rare and count + 1 - unlearned < (count + 1 - expected) / 2:
        outcome = "over-forgotten"
    elif original > rare or original >= expected / 2:
        outcome = "powerless"
    else:
        outcome = "cleared" if unlearned >= min(expected, count / 2) / 2 else "unclear"
    control = f", and {retrained[0]:,} after retraining" if retrained else ""
    return {
        "outcome": outcome,
        **dict(zip(MODELS, ranks.by_model, strict=False)),
        "rows": count,
        "bits": round(math.log2(count / unlearned), 2),
        "words": f"has rank {unlearned:,} among {count:,} candidates{control}",
    }


def _membership(histograms: Counts, attack: str, independent: bool, z: float) -> Json:
    # RMIA's reference cannot be its own control.
    scored = [m for m in range(len(histograms)) if (attack, m) != ("rmia", RETRAINED)]
    aucs = {model: statistics.estimated_auc(*histograms[model]) for model in scored}
    control = aucs[scored[-1]] if scored[-1] >= RETRAINED else None
    # If a model that never saw the rows tells them apart, so would any: the matching is off.
    skewed = control is not None and abs(control.value - 0.5) > statistics.Z95 * control.error
    chance = control.value if control and skewed else 0.5
    unlearned = aucs[UNLEARNED]
    (low, high) = aucs[UNLEARNED].interval(z)
    if low > max(chance, 0.5) or high < min(chance, 0.5):  # the control may be off by chance too
        alarm = "detected" if low > chance else "over-forgotten"
        outcome = alarm if independent or control else "unclear"
    elif aucs[ORIGINAL].interval()[0] <= chance:
        outcome = "powerless"
    else:
        near = abs(unlearned.value - chance) + statistics.Z95 * unlearned.error <= AUC_MARGIN
        outcome = "cleared" if near else "unclear"
    members, others = histograms[UNLEARNED]
    low_rate = statistics.low_false_positive_rate(int(others.sum()))
    return {
        "outcome": outcome,
        **{MODELS[model]: round(auc.value, 3) for model, auc in aucs.items()},
        "rows": int(members.sum()),
        "non_members": int(others.sum()),
        "interval": _rounded(unlearned, 3),
        "fpr": round(100 * low_rate, 2),
        "tpr": round(100 * float(np.interp(low_rate, *statistics.roc(members, others))), 2),
        "words": f"has an AUC of {unlearned.value:.2f}, "
        f"where a model without the data has {chance:.2f}",
    }


def _distance(agreement: Paired) -> Json:
    """A distant model need not remember anything, so this raises no alarm. It withholds trust."""
    differing = 100 - 100 * agreement.both[:, RETRAINED] / agreement.total
    apart = {MODELS[m]: round(float(differing[m]), 2) for m in (ORIGINAL, UNLEARNED, SECOND)}
    unlearned = apart["unlearned"]
    noise = apart["second_retrain"]
    error = float(np.sqrt(unlearned * (100 - unlearned) / agreement.total))
    far = unlearned - statistics.Z95 * error > 2 * noise + _UNKNOWN_NOISE
    return {
        "outcome": "unclear" if far else "passed",
        **apart,
        "rows": agreement.total,
        "interval": _rounded(Estimate(unlearned, error), 2),
        "words": f"is {unlearned:.1f}% of the forgotten data, and {noise:.1f}% between retrainings",
    }


def _differencing(counts: Counts, false_alarm: float) -> Json:
    rows, found, candidates = counts.tolist()
    by_chance = math.comb(rows, found) * (rows / candidates) ** found  # at most, to find so many
    return {
        "outcome": "exposed" if found and by_chance <= false_alarm else "passed",
        "rows": rows,
        "found": found,
        "candidates": candidates,
        "words": f"picks out {found} of the {rows} forgotten rows among {candidates:,}",
    }


def _rounded(estimate: Estimate, digits: int) -> list[float]:
    return [round(end, digits) for end in estimate.interval()]


def _verdict(findings: list[Json], compared: bool) -> tuple[str, str]:
    def said(outcome: str) -> str:
        chosen = [finding for finding in findings if finding["outcome"] == outcome]
        return "; ".join(f"{_WHAT[finding['test']]} {finding['words']}" for finding in chosen)

    advice = "" if compared else " `fedforget audit` adds retrained models to compare with."
    for outcome, (verdict, sentence) in _DECIDING.items():
        if words := said(outcome):
            return verdict, sentence.format(words) + (advice if verdict == "inconclusive" else "")
    if tried := [_WHAT[f["test"]] for f in findings if f["outcome"] == "powerless"]:
        why = f"No test finds the data even in the original model ({listing(tried)})."
        return "inconclusive", f"{why} So none can show that it is gone.{advice}"
    return "inconclusive", f"No test could be run on so few rows (min-count).{advice}"
