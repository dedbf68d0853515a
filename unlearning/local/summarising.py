"""A client's part of the summary."""

import torch

from unlearning.local.site import Site
from unlearning.local.truth import truth_of
from unlearning.summary.totals import ROWS_AT_ONCE, TOTALS, empty_totals, totals_of
from unlearning.tensors import Reply, counted


def summarise(site: Site) -> Reply:
    recipe = site.recipe
    if not recipe.summarised:
        return {}
    rows = site.retained()
    total = empty_totals(recipe)
    cells = site.examples(rows, None) if recipe.summarised_features else None
    truth = truth_of(rows, recipe, site.client)
    for batch in torch.arange(len(rows)).split(ROWS_AT_ONCE) if len(rows) else ():
        total += totals_of(cells.inputs(batch) if cells else None, truth[batch], recipe)
    return {TOTALS: counted({TOTALS: total}, len(rows))}
