"""Answering a request for ids from the index, in time that depends on the forgotten rows alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from client_app.analytic.stored_sums import StoredSums, Total
from client_app.state.arrays import Damaged
from client_app.state.memory import ForgottenCopy
from client_app.state.reconciling import Reconciler
from unlearning.data.source import Indices
from unlearning.errors import InputError
from unlearning.local.locating import locate
from unlearning.local.near import Neighbourhood
from unlearning.methods.analytic.steps import as_reply
from unlearning.protocol.targets import Target
from unlearning.rows.table import Rows, without_subject
from unlearning.rows.target_set import values_of
from unlearning.tensors import Reply

_BACKLOG = 32  # targets and rows that are subtracted anew for each request, before a write


class Answer(NamedTuple):
    reply: Reply
    located: list[Rows]  # for each target: the rows that it names


def answer(
    sums: StoredSums, reconciler: Reconciler, forgotten: ForgottenCopy, targets: Sequence[Target]
) -> Answer | None:
    """What `locate` and the method's step would send; None if that takes all of the site's rows."""
    if not all(_is_indexed(target) and not target.near for target in targets):
        return None
    if (added := pending(sums, reconciler, forgotten)) is None or sums.total is None:
        return None
    try:
        _catch_up(sums, sums.total, added)
        return _located(sums, sums.total, targets)
    except Damaged:
        sums.discard()
        return None


def pending(
    sums: StoredSums, reconciler: Reconciler, forgotten: ForgottenCopy
) -> list[Target] | None:
    """The requests that the total has yet to take out; None if it is of no use for that."""
    total, recorded = sums.total, reconciler.recorded
    # The index is a copy of the manifest with that stamp, so an answer from it is reconciled.
    if not (sums.listed and total and recorded and total.facts["stamp"] == recorded.stamp):
        return None
    added = forgotten.added_since(total.facts["listed"])
    is_usable = added is not None and all(map(_is_indexed, added))
    return added if is_usable and _is_fresh(sums, total) else None


def _is_indexed(target: Target) -> bool:
    return target.has_ids and not target.row_keys


def _is_fresh(sums: StoredSums, total: Total) -> bool:
    if not total.facts["watched"]:
        return True
    try:
        return bool(total.facts["disk"] == sums.local_data.stamp)
    except InputError:
        return not total.facts["disk"]


def _places(total: Total, targets: Sequence[Target], client: str) -> Indices:
    values = [value for target in targets for _, value in values_of(target, client)]
    return total.index.places_of(np.array(values, "S32"))


def _catch_up(sums: StoredSums, total: Total, added: Sequence[Target]) -> None:
    """Take out the rows of the requests that were served since the total was written."""
    places = _places(total, added, sums.local_data.client)
    rows = total.index.rows(places)
    leaving = rows["live"] & sums.local_data.named(rows, added) & ~np.isin(places, total.out)
    rows = rows.compress(leaving)
    total.sums = sums.less(total.sums, rows.compress(rows["feature"] >= 0))
    total.out = np.concatenate([total.out, places[leaving]])
    total.facts["listed"] = sums.listed
    total.facts["remaining"] -= int(rows["trained"].sum())
    total.facts["nameless"] -= int(without_subject(rows).sum())
    if len(added) + len(rows) > _BACKLOG:
        total.write()


def _located(sums: StoredSums, total: Total, targets: Sequence[Target]) -> Answer | None:
    local_data, index = sums.local_data, total.index
    client, classes = local_data.client, local_data.recipe.class_names
    places = _places(total, targets, client)
    places = np.union1d(places, index.places_of(index.rows(places)["content"]))
    near: Rows = index.rows(places)
    own = ~near["elsewhere"]
    site = Neighbourhood(rows := near.compress(own), near.compress(~own), client, classes)
    live = rows["live"] & ~np.isin(places[own], total.out)
    trained = rows.compress(rows["trained"] & ~local_data.purged.named(rows))
    missing = not local_data.all_found(trained, targets)
    if missing and local_data.purged.knows(targets):  # only the files show what it once had
        return None
    beyond = (
        total.facts["remaining"] - int((live & rows["trained"]).sum()),
        total.facts["nameless"] - int((live & without_subject(rows)).sum()),
    )
    found, located = locate(site, rows["trained"], rows["on_disk"], live, targets, beyond, missing)
    leaving = rows.compress(live & rows["trained"] & site.named(targets))
    if not len(leaving):
        return Answer({"found": found}, located)
    retained = sums.less(total.sums, leaving.compress(leaving["feature"] >= 0))
    return Answer({"found": found} | as_reply(retained), located)
