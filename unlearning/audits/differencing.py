"""The attack that compares two models: which of a site's rows does their difference point at?"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unlearning.local.evaluation import sample_of
from unlearning.local.site import Site
from unlearning.protocol.targets import Target
from unlearning.rows.table import Rows
from unlearning.tensors import Tensors

FEW_ROWS = 10  # of a request at one site. More of them blur one another.
COUNTS = ("rows", "found", "candidates")
_MOST_OTHERS = 5000
_PENALTY = 0.1  # an attacker's guess, by a row's squared length


def attack(site: Site, target: Target, before: Tensors, after: Tensors) -> Tensor:
    """`COUNTS`: the attacker names as many rows as were forgotten, and some are found."""
    forgotten = site.forgotten()
    forgotten = forgotten.compress(site.named(forgotten, [target]))
    if not (site.reports_ranks and target.personal and 0 < len(forgotten) <= FEW_ROWS):
        return torch.zeros(len(COUNTS), dtype=torch.int64)
    rows = np.concatenate([sample_of(site.retained(), _MOST_OTHERS), forgotten])
    # The sort is stable and the forgotten rows come last, so a tie finds none.
    named = _suspicion(site, rows, before, after).argsort(descending=True, stable=True)
    found = int((named[: len(forgotten)] >= len(rows) - len(forgotten)).sum())
    return torch.tensor([len(forgotten), found, len(rows)])


def _suspicion(site: Site, rows: Rows, before: Tensors, after: Tensors) -> Tensor:
    form = site.form
    labels = torch.from_numpy(rows["label"].astype(np.int64))
    if form.has_noised_head and not site.recipe.summarised:  # both have the same features then
        features = site.examples(rows, form.encoder({})).mapped(lambda inputs: inputs).cpu()
        heads = before["head"].cpu(), after["head"].cpu()
        penalty = _PENALTY * float(features.double().square().sum(1).mean())
        return ridge_suspicion(features, labels, *heads, penalty)

    def log_odds(model: Tensors) -> Tensor:
        examples = site.examples(rows, site.form_of(model).encoder(model))
        scores = examples.mapped(lambda inputs: form.scores(model, inputs))
        logs = form.log_probabilities(scores.cpu().double())
        is_true = one_hot(labels, logs.shape[1]).bool()
        return logs[is_true] - logs.masked_fill(is_true, -torch.inf).logsumexp(1)

    return log_odds(before) - log_odds(after)


def ridge_suspicion(
    features: Tensor, labels: Tensor, before: Tensor, after: Tensor, penalty: float
) -> Tensor:
    """After Bertran et al. (arXiv 2405.20272). Each row's match with the change of a ridge head.

    Without a row, (G + λI) W changes by its features times its residual. G is estimated from these
    rows. Calibration has scaled each head, so any change along the head itself is left out.
    """
    features = features.double()
    before = before.double()
    after = after.double()
    outputs = features @ after
    truth = one_hot(labels, after.shape[1]).double()
    residuals = truth - outputs * (outputs * truth).sum() / outputs.square().sum().clamp(min=1e-30)
    change, along = (features.T @ (features @ w) + penalty * w for w in (before - after, after))
    change -= along * (change * along).sum() / along.square().sum().clamp(min=1e-30)
    matches: Tensor = ((features @ change) * residuals).sum(1)
    return matches.div((features.norm(dim=1) * residuals.norm(dim=1)).clamp(min=1e-30))
