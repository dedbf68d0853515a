"""What the console's buttons do. Each is confirmed on a page that names all it will affect."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Response

from server_app.ledger.cases.holding import DUE
from server_app.ledger.cases.listing import CasePage
from server_app.service.access import may_withdraw
from server_app.service.tokens import Caller
from server_app.web.visit import Form, Kept, Ready, Visit, field, redirect
from unlearning.errors import NotFound
from unlearning.protocol.documents import CaseState, Json


class Action(NamedTuple):
    label: str
    # With a case's id or a site's name, and with what the confirmation has `pinned`.
    call: Callable[[Visit, str, str], Json]
    back: str = "/requests/{of}"  # the page of a case, whenever it is `of` one
    roles: tuple[str, ...] = ("operator", "client")


def _purge(visit: Visit, _: str, through: str) -> Json:
    if not through:
        raise NotFound("The confirmation did not say which cases are meant. Open it again.")
    return visit.api.purge(visit.caller, through)


_OPERATOR = ("operator",)
ACTIONS = {
    "near": Action(
        "Remove the near matches too", lambda v, of, _: v.api.cases.retry(v.caller, of, near=True)
    ),
    "retry": Action("Ask again", lambda v, of, _: v.api.cases.retry(v.caller, of)),
    "take-back": Action(
        "Take the mistake back",
        lambda v, of, _: v.api.cases.withdraw(v.caller, of, only_mistaken=True),
    ),
    "withdraw": Action("Withdraw the case", lambda v, of, _: v.api.cases.withdraw(v.caller, of)),
    "sent": Action(
        "Mark the letter as sent", lambda v, of, state: v.api.cases.mark_sent(v.caller, of, state)
    ),
    "audit": Action(
        "Compare with retraining", lambda v, _, basis: v.api.audit(v.caller, basis), roles=_OPERATOR
    ),
    "purge": Action("Delete earlier versions now", _purge, "/model", _OPERATOR),
    "retrain": Action(
        "Retrain the model", lambda v, *_: v.api.retrain(v.caller), "/model", _OPERATOR
    ),
    "write-off": Action(
        "Write the site off", lambda v, of, _: v.api.write_off(v.caller, of), "/sites", _OPERATOR
    ),
}
router = APIRouter()


def offered(caller: Caller, case: Json) -> dict[str, tuple[str, str]]:
    """The label and the address of what suits a case as it stands. The request API decides."""
    state = case["state"]
    is_own = may_withdraw(caller, case["requester"])
    is_withdrawn = state == CaseState.WITHDRAWN
    meant = [one for one in case["requests"] if not one["mistaken"]]
    standing = [one for one in meant if one["status"] not in ("cancelled", "undone")]
    is_final = not all(one["can_be_taken_back"] for one in standing)
    is_kept = case["basis"] and case["guarantee"] and not (case["purged"] or is_withdrawn)
    suits = {
        "near": case["near_matches"] and not (is_withdrawn or case["lookup"]),
        "retry": state in (CaseState.FAILED, CaseState.NO_MATCH, CaseState.WITHDRAWN)
        or case["obstacle"] == "fault",
        "take-back": is_own and case["obstacle"] == "mistake",
        "retrain": state == CaseState.INEXACT,
        "purge": is_kept,
        "audit": is_kept,
        "withdraw": is_own and not (is_withdrawn or is_final),
        "sent": case["letter"] != "sent",
    }
    found = {
        name: (ACTIONS[name].label, f"/confirm/{name}?of={case['id']}")
        for name, does in suits.items()
        if does and caller.role in ACTIONS[name].roles
    }
    if state in DUE and caller.role != "auditor":
        found = {"extend": ("Extend the deadline", f"/requests/{case['id']}/extend")} | found
    if is_own:
        found = {"correct": ("Correct the case", f"/requests/{case['id']}/correct")} | found
    return found


@router.get("/confirm/{name}")
def confirm(visit: Ready, filled: Kept, name: str, of: str = "") -> Response:
    action = _named(visit, name)
    case = visit.api.cases.one(visit.caller, of) if _is_of_a_case(name, of) else None
    values: Json = {"name": name, "action": action, "of": of, "case": case, "back": _back(name, of)}
    return visit.page("confirm", filled=filled, **values, **_consequences(visit, name, of, case))


@router.post("/confirm/{name}")
def act(visit: Ready, form: Form, filled: Kept, name: str) -> Response:
    action = _named(visit, name)
    of = field(form, "of")
    with filled.lock:
        if not filled.result:  # or else this is a second click
            document = action.call(visit, of, field(form, "pinned"))
            jobs = [document] if "kind" in document else document.get("jobs", ())
            filled.result = {"job": next((job["id"] for job in jobs), "")}
    return redirect(_back(name, of), job=filled.result.get("job"))


def _consequences(visit: Visit, name: str, of: str, case: Json | None) -> Json:
    """The cases that it has `affected`, and what is `pinned` so that it can affect no others."""
    cases = visit.api.cases
    if name == "purge":
        affected = cases.undoable(visit.caller, (case and case["basis"]) or "")
        return {"affected": affected, "pinned": (case and case["basis"]) or affected["last"]}
    if name == "retrain":
        return {
            "affected": cases.listed(visit.caller, CasePage(only=CaseState.INEXACT)),
            "pinned": "",
        }
    if name == "write-off":
        return {"affected": cases.listed(visit.caller, CasePage(held_by=of)), "pinned": ""}
    assert case is not None
    return {"affected": None, "pinned": case["basis"] if name == "audit" else case["state"]}


def _is_of_a_case(name: str, of: str) -> bool:
    return "{of}" in ACTIONS[name].back or (bool(of) and name != "write-off")


def _back(name: str, of: str) -> str:
    return f"/requests/{quote(of, safe='')}" if _is_of_a_case(name, of) else ACTIONS[name].back


def _named(visit: Visit, name: str) -> Action:
    if name not in ACTIONS:
        raise NotFound("There is no such action.")
    visit.caller.require(*ACTIONS[name].roles)
    return ACTIONS[name]
