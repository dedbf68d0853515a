"""All the rows that a site can name: those that it has trained on, and those on its disk."""

import numpy as np

from client_app.local_data import LocalData
from unlearning.data.rows import Rows, is_among
from unlearning.local.near import Neighbourhood


def known_rows(local_data: LocalData, trained: Rows, with_purged: bool = False) -> Neighbourhood:
    """The trained rows come first. `with_purged` reads the files for what was purged from here."""
    others, elsewhere = local_data.on_disk, local_data.elsewhere
    if with_purged and local_data.purged and local_data.problem is None:
        others, elsewhere = local_data.with_purged
    new = others.compress(~is_among(others["key"], trained["key"]))
    rows = np.concatenate([trained, new])
    if local_data.recipe.reading == 1:  # its manifest may be older than that column
        near = dict(zip(others["key"].tolist(), others["near"].tolist(), strict=True))
        rows["near"] = list(map(near.get, rows["key"].tolist(), rows["near"].tolist()))
    return Neighbourhood(rows, elsewhere, local_data.client, local_data.recipe.class_names)
