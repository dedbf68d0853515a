"""All the rows that a site can name: those that it has trained on, and those that it provides."""

import numpy as np

from client_app.data.local_data import LocalData
from unlearning.local.near import Neighbourhood
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Rows


def known_rows(local_data: LocalData, trained: Rows, *more: Rows) -> Neighbourhood:
    """The trained rows come first. Then come those on disk, and then any `more`."""
    on_disk = local_data.on_disk
    rows = np.concatenate([trained, on_disk[:0]])
    # A manifest has the spellings that were alike by the rules of its day.
    near = dict(zip(on_disk["key"].tolist(), on_disk["near"].tolist(), strict=True))
    rows["near"] = list(map(near.get, rows["key"].tolist(), rows["near"].tolist()))
    for others in (on_disk, *more):
        rows = np.concatenate([rows, others.compress(~is_among(others["key"], rows["key"]))])
    return Neighbourhood(
        rows, local_data.elsewhere, local_data.client, local_data.recipe.class_names
    )
