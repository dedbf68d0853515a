"""A site's first answer: what data it has, what it demands, and what it remembers."""

from contextlib import suppress
from logging import WARNING
from typing import Any

import numpy as np
from flwr.common import log

from client_app import consent
from client_app.call import Call
from client_app.state.files import WARNINGS
from unlearning.data.inspection import surprises
from unlearning.data.labels import require_classes
from unlearning.data.opening import source_of
from unlearning.data.reading import Reading
from unlearning.data.source import Description
from unlearning.data.tables.agreement import Sketch, sketches_of
from unlearning.errors import Declined, InputError
from unlearning.io.files import write_file
from unlearning.io.problems import listed, without_names
from unlearning.protocol.headers import Hello
from unlearning.tensors import Reply


def introduce(call: Call) -> Reply:
    """A site with a problem can still answer requests, from its manifest."""
    if call.header.retired:
        call.report.hello = _hello(call)
        return {}
    is_newcomer = not call.files.manifest.exists()
    if is_newcomer and (why := consent.refusal(call)):
        raise Declined(why)
    has_begun = bool(call.header.base)
    description = public_key = None
    unreadable = keyless = faulty = None
    sketches: tuple[Sketch, ...] = ()
    try:
        source = source_of(call.recipe)
        if not has_begun:
            require_classes(source.description, call.recipe)
        description = source.description
        if description.features and not call.place.simulated:
            sketches = sketches_of(next(source.decode(np.arange(len(source.ids)), 0)))
    except InputError as error:
        unreadable = without_names(error, call.recipe.data)
    objection = _objection_to_joining(call) if has_begun else None
    try:
        public_key = call.masker.public_key if call.masker else None
    except InputError as error:
        keyless = str(error)
    if not call.place.position:  # simulated clients all read the same files
        _tell_surprises(call)
    if description:
        _ = call.local_data.source  # which remembers how its files were read
    if has_begun and not call.place.simulated:
        call.base.form()
        try:
            call.local_data.require_faultless()
        except InputError as error:
            faulty = without_names(error, call.recipe.data)
    problem = keyless or objection or unreadable or faulty
    if is_newcomer:  # it has not been told who is forgotten, and no purge would wait for it
        call.files.on_disk.unlink(missing_ok=True)
    call.report.hello = _hello(
        call,
        data=None if objection else description,
        sketches=() if objection else sketches,
        public_key=public_key,
        problem=problem and problem[:4000],
    )
    return {}


def _hello(call: Call, data: Description | None = None, **more: Any) -> Hello:
    return Hello(
        simulated_clients=call.place.simulated,
        data=data,
        policy=call.stated_policy if consent.refusal(call) else call.policy,
        recovery_record=call.database.facts.recovery_record,
        recovery_list=call.memory.recovery.entries,
        **more,
    )


def _objection_to_joining(call: Call) -> str | None:
    """Until a federation has begun, its server fits the recipe to the policy."""
    is_newcomer = not call.files.manifest.exists()
    distrust = call.policy.distrust(call.recipe) if is_newcomer else None
    return call.policy.objection(call.recipe) or distrust


def _tell_surprises(call: Call) -> None:
    """Through Flower's log, and through a file that a kit's supervisor shows."""
    recipe = call.recipe
    path = call.files.home / WARNINGS
    try:
        texts = [one.text for one in surprises(recipe.data, recipe.task, Reading.of(recipe))]
        lines = [f"Warning: {text}" for text in dict.fromkeys(texts)]
        if lines:
            lines.append("`fedforget check` on the data says more.")
    except InputError as error:
        lines = [] if call.place.simulated else [str(error)]
    if lines:
        log(WARNING, "%s", listed(lines))
    with suppress(OSError):
        path.unlink(missing_ok=True)
        if lines and not call.place.simulated:  # whose state lies within the server's
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(path, listed(lines))
