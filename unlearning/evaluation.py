"""Counting right answers on a client. Only the counts leave it."""

import numpy as np
import torch

from unlearning.data.rows import Mask, Rows
from unlearning.site import Site
from unlearning.tensors import Reply, Tensors


def answered_right(site: Site, tensors: Tensors, rows: Rows) -> Mask:
    if not len(rows):
        return np.zeros(0, bool)
    examples = site.examples(rows, site.form.encoder(tensors))
    predicted = examples.mapped(lambda inputs: site.form.scores(tensors, inputs).argmax(1))
    return (predicted == examples.labels).cpu().numpy()


def evaluate(site: Site) -> Reply:
    """Counts for all held-out rows, the retained ones, and then each target's own.

    People and samples are scored on the forgotten training rows themselves, clients and
    classes on their held-out rows.
    """
    held_out = site.held_out()
    forgotten = site.forgotten()
    forgotten = forgotten[site.named(forgotten, [t for t in site.targets if t.personal])]
    rows = np.concatenate([held_out, forgotten])
    is_held_out = rows["held_out"]
    groups = np.array(
        [is_held_out, is_held_out & ~site.named(rows, site.targets)]
        + [site.named(rows, [t]) & (is_held_out != t.personal) for t in site.targets]
    )
    right = [
        np.concatenate([answered_right(site, model, part) for part in (held_out, forgotten)])
        for model in site.models
    ]
    return {
        "scores": {
            "right": torch.from_numpy(np.array([(groups & mask).sum(1) for mask in right])),
            "total": torch.from_numpy(groups.sum(1)),
        }
    }
