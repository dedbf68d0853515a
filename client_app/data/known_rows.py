"""All the rows that a site can name, and how each of them stands."""

import numpy as np

from client_app.data.local_data import LocalData
from client_app.state.manifest import Manifest
from client_app.state.reconciling import Reconciler
from unlearning.local.locating import KnownRows
from unlearning.local.near import Neighbourhood
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Rows


def known_rows(reconciler: Reconciler, manifest: Manifest, as_of: int, *more: Rows) -> KnownRows:
    """The rows that were trained on until that round, then those on disk, and then any `more`."""
    local_data = reconciler.local_data
    trained = manifest.trained_on(as_of)
    rows = _joined(local_data, trained, *more)
    rows["first_round"][: len(trained)] = manifest.first_rounds(as_of)
    is_forgotten = local_data.purged.named(rows) | reconciler.undoable.named(rows)
    is_forgotten |= is_among(rows["key"], reconciler.recognised["key"])
    return KnownRows(
        Neighbourhood(rows, local_data.elsewhere, local_data.client, local_data.recipe.class_names),
        trained=np.arange(len(rows)) < len(trained),
        on_disk=local_data.is_on_disk(rows),
        live=~is_forgotten,
    )


def _joined(local_data: LocalData, trained: Rows, *more: Rows) -> Rows:
    on_disk = local_data.on_disk
    rows = np.concatenate([trained, on_disk[:0]])
    # A manifest has the spellings that were alike by the rules of its day.
    near = dict(zip(on_disk["key"].tolist(), on_disk["near"].tolist(), strict=True))
    rows["near"] = list(map(near.get, rows["key"].tolist(), rows["near"].tolist()))
    for others in (on_disk, *more):
        rows = np.concatenate([rows, others.compress(~is_among(others["key"], rows["key"]))])
    return rows
