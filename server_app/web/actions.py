"""What the console's buttons do. Each is explained and confirmed on a page of its own."""

from collections.abc import Callable
from typing import NamedTuple

from fastapi import APIRouter, Response

from server_app.service.access import may_withdraw
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller
from server_app.web.visit import Form, Ready, field, redirect
from unlearning.errors import NotFound
from unlearning.protocol.documents import Json, Status, is_final


class Action(NamedTuple):
    label: str
    effect: str
    call: Callable[[RequestApi, Caller, str], Json]  # with a request's id, or a site's name
    back: str = "/requests/{of}"
    roles: tuple[str, ...] = ("operator",)


_BOTH = ("operator", "client")
ACTIONS = {
    "cancel": Action(
        "Withdraw the request",
        "It will not be carried out, and the model keeps what it has learnt from this data.",
        RequestApi.cancel,
        roles=_BOTH,
    ),
    "undo": Action(
        "Undo the request",
        "The data goes back into the model. Do this only if the request was a mistake.",
        RequestApi.undo,
        roles=_BOTH,
    ),
    "admit": Action(
        "Allow this id again",
        "Records that arrive under this id will be trained on. Do this only if the request was a "
        "mistake, such as a mistyped id.",
        RequestApi.undo,
        roles=_BOTH,
    ),
    "repeat": Action(
        "Try again",
        "This makes a new request for the same data, with the same reference and deadline.",
        RequestApi.repeat,
        roles=_BOTH,
    ),
    "near": Action(
        "Remove the near matches too",
        "This makes a new request that also takes the records whose id is spelt almost alike, and "
        "copies of the records. They may be another person's, so ask the site if in doubt.",
        lambda api, caller, of: api.repeat(caller, of, near=True),
        roles=_BOTH,
    ),
    "audit": Action(
        "Compare with retraining",
        "The sites train a model without this data, to test the result against. That takes at "
        "least as long as training did, and other requests wait meanwhile.",
        RequestApi.audit,
    ),
    "purge": Action(
        "Delete earlier versions now",
        "The server and the sites delete every earlier version of the model. After that, none of "
        "the requests that have been carried out can be undone.",
        lambda api, caller, of: api.purge(caller),
        "/model",
    ),
    "retrain": Action(
        "Retrain the model",
        "The sites train the model again without all that was forgotten, which makes every removal "
        "exact. That takes as long as training did.",
        lambda api, caller, of: api.retrain(caller),
        "/model",
    ),
    "write-off": Action(
        "Write the site off",
        "Requests stop waiting for this site to delete its copies. Their receipts and letters say "
        "so, and they do not count as erased. Do this only if the site will never return.",
        RequestApi.write_off,
        "/sites",
    ),
}
router = APIRouter()


def offered(caller: Caller, request: Json) -> dict[str, str]:
    """The labels of the actions that suit a request as it stands. The request API decides."""
    if "repeated_as" in request:
        return {}
    status = request["status"]
    is_own = may_withdraw(caller, request["requester"])
    is_kept = status == Status.DONE and not request["purged_at"]
    is_fault = status == Status.FAILED
    suits = {
        "near": request["near_matches"] and status in (Status.DONE, Status.FAILED),
        "repeat": is_fault,
        "retrain": status == Status.DONE and request["guarantee"] != "exact",
        "purge": is_kept,
        "audit": is_kept,
        "cancel": is_own and status in (Status.QUEUED, Status.WAITING, Status.FAILED),
        "undo": is_own and is_kept and not is_final(request),
        "admit": is_own and status == Status.NOTHING_HELD,
    }
    return {
        n: ACTIONS[n].label for n, does in suits.items() if does and caller.role in ACTIONS[n].roles
    }


@router.get("/confirm/{name}")
def confirm(visit: Ready, name: str, of: str = "") -> Response:
    action = _named(name)
    visit.caller.require(*action.roles)
    request = visit.api.status(visit.caller, of) if "{of}" in action.back else None
    if request is not None and "target" not in request:
        raise NotFound("That is no request.")
    back = action.back.format(of=of)
    return visit.page("confirm", name=name, action=action, of=of, request=request, back=back)


@router.post("/confirm/{name}")
def act(visit: Ready, form: Form, name: str) -> Response:
    action = _named(name)
    document = action.call(visit.api, visit.caller, of := field(form, "of"))
    if "kind" not in document:
        return redirect(f"/requests/{document['id']}")
    return redirect(f"{action.back.format(of=of)}?job={document['id']}")


def _named(name: str) -> Action:
    if name not in ACTIONS:
        raise NotFound("There is no such action.")
    return ACTIONS[name]
