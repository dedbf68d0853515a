"""A site's description of its retained rows: those in the model, and those on its disk."""

from dataclasses import replace

import numpy as np

from client_app.state.reconciling import Reconciler
from unlearning.data.describing import described_without
from unlearning.data.source import Description
from unlearning.rows.id_columns import is_among
from unlearning.rows.partition import partition_rows
from unlearning.rows.table import Rows, classes_of, tabulate

_OF_NO_ROWS = Description((), side=0, grey=True)  # it speaks for nothing in the recipe


def retained_description(reconciler: Reconciler) -> Description:
    """Rows count until they are purged, since an undo could bring them back."""
    local_data = reconciler.local_data
    recipe = reconciler.local_data.recipe
    trained = reconciler.all_entries
    on_disk = reconciler.barred.without(local_data.on_disk)
    rows = np.concatenate([trained, on_disk])
    fixed = local_data.fixed_description if len(rows) else None
    described = fixed or _OF_NO_ROWS
    if fixed and (recipe.limit or fixed.features != recipe.features):
        described = _from_the_files(reconciler, on_disk)
        if not local_data.is_on_disk(trained).all():  # those may have had any column
            described = replace(described, features=recipe.features)
    # The server hears of no label that it does not know.
    names = {*described.classes, *classes_of(rows, recipe.class_names)}
    return replace(described, classes=tuple(name for name in recipe.class_names if name in names))


def _from_the_files(reconciler: Reconciler, on_disk: Rows) -> Description:
    """Only they show which row has which column, and what lies beyond the `limit`."""
    local_data = reconciler.local_data
    recipe = reconciler.local_data.recipe
    source = local_data.source
    (rows, places) = local_data.scan
    kept = np.zeros(len(source.ids), bool)
    kept[places] = is_among(rows["key"], on_disk["key"])
    partition = partition_rows(source, recipe, local_data.place.simulated)
    beyond = np.flatnonzero(partition.owners < 0)
    rows, places = tabulate(source, partition, beyond, recipe, local_data.secret)
    kept[places] = ~local_data.purged.named(rows)
    return described_without(source, kept)
