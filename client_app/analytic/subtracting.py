"""Answering a request for ids from the index, in time that depends on the forgotten rows alone."""

from collections.abc import Sequence

import numpy as np

from client_app.analytic.stored_sums import StoredSums, Total
from client_app.call import Call
from client_app.hook import QuickAnswer
from client_app.state.files import Damaged
from unlearning.data.source import Indices
from unlearning.errors import InputError
from unlearning.local.locating import KnownRows, locate
from unlearning.local.near import Neighbourhood
from unlearning.methods.analytic.steps import as_reply
from unlearning.protocol.targets import Target
from unlearning.rows.table import without_subject
from unlearning.rows.target_set import values_of

_BACKLOG = 32  # targets and rows that are subtracted anew for each request, before a write


def answer(call: Call, sums: StoredSums) -> QuickAnswer | None:
    """What `locate` and the method's step would send; None if that takes all of the site's rows."""
    if any(target.near or not _is_indexed(target) for target in call.targets):
        return None
    served = served_since(call, sums)
    if served is None or sums.total is None:
        return None
    try:
        _catch_up(sums, sums.total, served)
        return _answer_from(sums, sums.total, call.targets)
    except Damaged:
        sums.discard()
        return None


def served_since(call: Call, sums: StoredSums) -> list[Target] | None:
    """The requests that the stored total has yet to take out; None if it is of no use for that."""
    total = sums.total
    if not (sums.listed and total and call.reconciler.is_recorded(total.facts["stamp"])):
        return None
    served = call.memory.forgotten.added_since(total.facts["listed"])
    if served is None or not all(map(_is_indexed, served)):
        return None
    return served if _data_is_unchanged(sums, total) else None


def _is_indexed(target: Target) -> bool:
    return target.has_ids and not target.row_keys


def _data_is_unchanged(sums: StoredSums, total: Total) -> bool:
    """A site with very many files leaves this to the regular check of its data."""
    if not total.facts["watched"]:
        return True
    try:
        return bool(total.facts["disk"] == sums.local_data.stamp)
    except InputError:  # then it must have been unreadable before too
        return not total.facts["disk"]


def _places(total: Total, targets: Sequence[Target], client: str) -> Indices:
    values = [value for target in targets for _, value in values_of(target, client)]
    return total.index.places_of(np.array(values, "S32"))


def _catch_up(sums: StoredSums, total: Total, served: Sequence[Target]) -> None:
    """Take out the rows of the requests that were served since the total was written."""
    places = _places(total, served, sums.local_data.client)
    rows = total.index.rows(places)
    is_still_in = rows["live"] & ~np.isin(places, total.out)
    is_leaving = is_still_in & sums.local_data.named(rows, served)
    leaving = rows.compress(is_leaving)
    total.sums = sums.less(total.sums, leaving.compress(leaving["feature"] >= 0))
    total.out = np.concatenate([total.out, places[is_leaving]])
    total.facts["listed"] = sums.listed
    total.facts["remaining"] -= int(leaving["trained"].sum())
    total.facts["nameless"] -= int(without_subject(leaving).sum())
    if len(served) + len(leaving) > _BACKLOG:
        total.write()


def _answer_from(sums: StoredSums, total: Total, targets: Sequence[Target]) -> QuickAnswer | None:
    local_data = sums.local_data
    known = _concerned_rows(sums, total, targets)
    rows = known.site.rows
    trained = rows.compress(known.trained & ~local_data.purged.named(rows))
    lacks_some = not local_data.all_found(trained, targets)
    if lacks_some and local_data.purged.knows(targets):  # only the files show what it once had
        return None
    found, located = locate(known, targets, hasty=lacks_some)
    reply = {"found": found}
    leaving = rows.compress(known.live & known.trained & known.site.named(targets))
    if len(leaving):
        in_the_sums = leaving.compress(leaving["feature"] >= 0)
        reply |= as_reply(sums.less(total.sums, in_the_sums))
    return QuickAnswer(reply, located, total.facts["stamp"])


def _concerned_rows(sums: StoredSums, total: Total, targets: Sequence[Target]) -> KnownRows:
    """Those that the targets name or almost name, and those with the same content."""
    local_data = sums.local_data
    index = total.index
    places = _places(total, targets, local_data.client)
    places = np.union1d(places, index.places_of(index.rows(places)["content"]))
    found = index.rows(places)
    is_here = ~found["elsewhere"]
    rows = found.compress(is_here)
    live = rows["live"] & ~np.isin(places[is_here], total.out)
    classes = local_data.recipe.class_names
    return KnownRows(
        Neighbourhood(rows, found.compress(~is_here), local_data.client, classes),
        trained=rows["trained"],
        on_disk=rows["on_disk"],
        live=live,
        other_trained=total.facts["remaining"] - int((live & rows["trained"]).sum()),
        other_nameless=total.facts["nameless"] - int((live & without_subject(rows)).sum()),
    )
