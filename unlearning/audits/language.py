"""What a client counts for the audit of a language model. The models are as in `counting.py`."""

import numpy as np
import torch
from torch import Tensor

from unlearning.audits.counting import ATTACKS, BINS, RETRAINED, RMIA_EDGES, Floats
from unlearning.local.evaluation import sample_of
from unlearning.local.site import Site
from unlearning.rows import canary
from unlearning.rows.table import Rows
from unlearning.tensors import Reply, Tensors, digest

_LOSS_EDGES = np.linspace(0.1, 6.3, BINS - 1)  # nats a token
_MOST_MEMBERS = 500  # rows of one client


def empty_counts(models: int, targets: int) -> Tensors:
    return {
        # By target, attack and model: members, then non-members, from most to least suspect.
        "histograms": torch.zeros(targets, len(ATTACKS), models, 2, BINS, dtype=torch.int32),
        "outranking": torch.zeros(models, dtype=torch.int64),  # candidates, by model
        "candidates": torch.zeros(1, dtype=torch.int64),
    }


def inspect_tokens(site: Site) -> Reply:
    """The clients share the secret's candidates: each takes every `step`th, from its `start`."""
    counts = empty_counts(len(site.models), len(site.targets))
    if "membership" in site.arguments["tests"] and site.targets:
        counts["histograms"] = _histograms(site)
    if share := site.arguments.get("candidates"):
        texts = canary.candidates(site.recipe)
        rivals = texts[1 + share["start"] :: share["step"]]
        inputs = torch.from_numpy(site.form.task.tokenizer.rows([texts[0], *rivals]))
        likelihoods = _log_likelihoods(site, inputs)
        counts["outranking"] = torch.stack(
            [(of_model[1:] >= of_model[0]).sum() for of_model in likelihoods]
        )
        counts["candidates"] += len(rivals)
    return {"counts": counts}


@torch.no_grad()
def _log_likelihoods(site: Site, inputs: Tensor) -> list[Tensor]:
    """By model. Sharded models have most of their adapters in common, so each runs only once."""
    form = site.form
    adapters = [[(digest(one), one) for one in form.voters(m).values()] for m in site.models]
    distinct = {name: one for stack in adapters for name, one in stack}
    outputs = {name: form.network.run(one, inputs).cpu() for name, one in distinct.items()}
    return [form.task.vote([outputs[name] for name, _ in stack]).sum(1) for stack in adapters]


def _histograms(site: Site) -> Tensor:
    """A side with fewer than `min-count` rows stays empty: its histogram would show single rows."""
    forgotten = site.forgotten()
    held_out = site.held_out()
    forgotten = canary.clean(forgotten, site.recipe, site.client)
    held_out = held_out[~site.named(held_out, [one for one in site.targets if one.personal])]
    histograms = empty_counts(len(site.models), len(site.targets))["histograms"].numpy()
    if len(held_out) >= site.min_count:
        histograms[..., 1, :] = _binned(site, held_out)
    for place, target in enumerate(site.targets):
        if len(members := forgotten[site.named(forgotten, [target])]) >= site.min_count:
            most = max(_MOST_MEMBERS, site.min_count)
            histograms[place, ..., 0, :] = _binned(site, sample_of(members, most))
    return torch.from_numpy(histograms)


def _binned(site: Site, rows: Rows) -> Floats:
    """By attack and model. RMIA takes off the retrained model's loss: some texts are easy."""
    losses = np.array([_mean_losses(site, model, rows) for model in site.models])
    binned = [np.digitize(losses, _LOSS_EDGES)]
    if len(losses) > RETRAINED:
        binned.append(np.digitize(losses - losses[RETRAINED], RMIA_EDGES))
    counts = np.zeros((len(ATTACKS), len(losses), BINS))
    for attack, model in np.ndindex(len(binned), len(losses)):
        counts[attack, model] = np.bincount(binned[attack][model], minlength=BINS)
    return counts


def _mean_losses(site: Site, model: Tensors, rows: Rows) -> Floats:
    chunks = site.scored(rows, model)
    return torch.cat([-logs.sum(1) / scored.sum(1) for logs, scored in chunks]).cpu().numpy()
