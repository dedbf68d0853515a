"""The steps in which a site looks for a request's targets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from client_app.call import Call
from client_app.data.known_rows import known_rows
from client_app.data.searching import provided
from client_app.site import NodeSite
from unlearning.local import locating
from unlearning.local.locating import KnownRows
from unlearning.local.near import Neighbourhood
from unlearning.protocol.headers import Taken
from unlearning.protocol.steps import THOROUGH
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import ROW, Rows, owners_of, people_of
from unlearning.tensors import Reply


class _Search(NamedTuple):
    known: KnownRows
    hasty: bool  # whether its files might show more


def check(site: NodeSite) -> Reply:
    """Before any training: read everything once, and locate the targets in it."""
    site.require_trainable()
    rows, _ = site.local_data.scan
    known = KnownRows(
        Neighbourhood(rows, np.zeros(0, ROW), site.client, site.recipe.class_names),
        trained=~rows["held_out"],
        on_disk=site.local_data.is_on_disk(rows),
        live=np.ones(len(rows), bool),
    )
    return {"found": locating.locate(known, site.targets).found}


def locate(site: NodeSite) -> Reply:
    known, hasty = _search(site)
    found, located = locating.locate(known, site.targets, hasty)
    note_taken(site.call, located)
    return {"found": found}


def list_near(site: NodeSite) -> Reply:
    """The near matches. Nothing, if their number has changed since the server was told it."""
    neighbourhood = _search(site).known.site
    by_target = [neighbourhood.listed(target) for target in site.targets]
    fields = site.call.header.expects["near"].fields
    listed = {name: torch.cat([one[name] for one in by_target]) for name in fields}
    is_as_told = all(listed[name].shape == shape for name, (_, shape) in fields.items())
    return {"near": listed} if is_as_told else {}


def note_taken(call: Call, located: list[Rows]) -> None:
    """Tell the server what keeps each target's rows out for good, whatever they are called."""
    for target, named in zip(call.targets, located, strict=True):
        rows = named.compress((named["content"] != b"") & target.has_ids)
        is_by_id = target.kind == "samples" and not target.near
        taken = Taken(
            marks=[str(mark) for mark in call.local_data.marker.of(rows)],
            owners=owners_of(rows) if is_by_id else [],
            shared=any(len(people_of(row)) > 1 for row in rows),
        )
        call.report.taken.append(taken)


def _search(site: NodeSite) -> _Search:
    """The manifest and the table of the disk answer most requests. Others need the files."""
    call = site.call
    local_data = site.local_data
    targets = site.targets
    lacks_some = not local_data.all_found(site.manifest.trained_on(site.as_of), targets)
    is_asked = site.arguments.get(THOROUGH) or local_data.purged.knows(targets)
    wants_near = any(target.near for target in targets)
    if not (wants_near or (lacks_some and is_asked)):
        return _Search(known_rows(call.reconciler, site.manifest, site.as_of), hasty=lacks_some)

    # Purged rows that are still in the user's files were forgotten, and are not unknown.
    in_files = local_data.on_disk
    elsewhere = local_data.elsewhere
    if local_data.purged and local_data.problem is None:
        in_files, elsewhere = local_data.with_purged
    more = [call.reconciler.all_entries, in_files]
    if lacks_some and any(target.has_ids for target in targets):
        names, call.report.unsearched = provided(local_data)
        more.append(names)
    known = known_rows(call.reconciler, site.manifest, site.as_of, *more)
    kept_out = in_files["key"][~local_data.is_on_disk(in_files)]
    live = known.live & ~is_among(known.site.rows["key"], kept_out)
    return _Search(replace(known, site=replace(known.site, elsewhere=elsewhere), live=live), False)
