"""Answering a step that needs rows: within the site's policy, and from the recorded manifest."""

import shutil
from functools import partial

from client_app import consent
from client_app.bookkeeping import report_data
from client_app.call import Call
from client_app.finding import note_taken
from client_app.hook import hook_of
from client_app.site_settings import require_permitted
from unlearning.errors import Unavailable, WorkError
from unlearning.io.problems import BadData, without_names
from unlearning.local.evaluation import sampled_scores
from unlearning.protocol.headers import EXTRA_TENSORS, TENSORS
from unlearning.protocol.steps import CHECK, EXTRA_STEP, function_of
from unlearning.tensors import Reply

_SPARE_PARTS = 8  # cached beside those of the latest message


def answer(call: Call, carried: Reply) -> Reply:
    header = call.header
    require_permitted(header, call.recipe, call.policy, call.reconciler.method_record.restarts)
    _require_trusted(call)
    step = partial(run_step, call, carried)
    try:
        return call.masker.answer(header, step) if call.masker else step()
    except BadData as error:
        if header.step == CHECK:
            raise
        cause = without_names(error, call.recipe.data)
        raise Unavailable(f"Its data cannot be read. {cause}") from None
    except Unavailable:
        report_data(call)
        raise


def _require_trusted(call: Call) -> None:
    """Rows that came in unprotected can leave that way, but no others come or go."""
    admits = call.header.rows == "new"
    is_judged = admits or call.header.step == CHECK or call.database.facts.wary
    if is_judged and (objection := call.policy.distrust(call.recipe)):
        raise Unavailable(objection)
    if admits and (objection := consent.refusal(call)):
        raise Unavailable(objection)
    if admits:
        call.note_spending(call.reconciler.method_record.restarts)
        call.database.update(wary=not call.policy.trust_server)


def run_step(call: Call, carried: Reply) -> Reply:
    header = call.header
    of_this_round = {name: carried.pop(name, {}) for name in (TENSORS, EXTRA_TENSORS)}
    _store_parts(call, carried)
    hook = hook_of(call.recipe)(call)

    quick = hook.quick_answer()
    if quick and call.reconciler.is_recorded(quick.stamp):
        note_taken(call, quick.located)
        call.report.manifest = header.manifest
        return quick.reply

    site = hook.site(call, of_this_round)  # which refuses unless it has the recorded manifest
    reply = function_of(header.step)(site)
    if header.step == CHECK:
        return reply
    if EXTRA_STEP in header.arguments:
        reply |= function_of(header.arguments[EXTRA_STEP])(site)
    hook.after_step(site, reply)
    call.report.flops = site.flops  # before the curve, which is no part of the work
    if "curve" in header.expects and header.step != "glance":
        reply |= sampled_scores(site)
    if not header.targets and not header.scratch:
        call.report.rows = len(site.trained_on)
    if header.rows == "new" or site.lacks_rows or call.repaired:
        report_data(call)
    elif header.manifest is not None:
        has_stamp = bool(header.manifest.stamp)
        call.report.manifest = header.manifest if has_stamp else call.reconciler.record()
    return reply


def _store_parts(call: Call, carried: Reply) -> None:
    """Cache the parts of the model that have come, and drop what earlier work has left."""
    header = call.header
    parts = call.files.parts
    for digest, tensors in carried.items():
        if parts.put(tensors) != digest:
            raise WorkError("A part of the model was damaged on its way. Try again.")
    if needed := [digest for model in header.models for digest in model]:
        parts.keep(needed, spare=_SPARE_PARTS)
    for scratch in call.files.scratches():
        if scratch != call.cache:
            shutil.rmtree(scratch)
