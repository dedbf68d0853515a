"""A case's outcome and its next step, in an officer's words.

A step never removes more than the case asks for.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from server_app.ledger.cases.holding import DUE, Holding, Obstacle
from server_app.ledger.cases.keeping import Letter
from server_app.ledger.documents import undo_until
from server_app.ledger.schemas import NextStep
from server_app.ledger.tables import Case
from unlearning.errors import listing
from unlearning.protocol.documents import CaseState, Status
from unlearning.settings import Settings

OUTCOMES = {
    CaseState.WAITING: "Waiting",
    CaseState.FAILED: "Failed",
    CaseState.INEXACT: "Not removed yet",
    CaseState.REMOVED: "Removed, copies remain",
    CaseState.WRITTEN_OFF: "Removed, a site may keep a copy",
    CaseState.ERASED: "Erased",
    CaseState.NOTHING_HELD: "Nothing held",
    CaseState.NO_MATCH: "Nothing matched",
    CaseState.WITHDRAWN: "Withdrawn",
    CaseState.ASKING: "Asking the sites",
    CaseState.ANSWERED: "Answered",
}
_RETRAIN = NextStep(who="operator", what="Retrain the model.", action="retrain")
_PURGE = NextStep(who="operator", what="Delete the earlier versions of the model.", action="purge")
_SEND = NextStep(who="officer", what="Send the letter, and mark it as sent.", action="send")
_NAMELESS = NextStep(
    who="officer",
    what="Nothing was found under this id, but some records name no person. Check the id, and ask "
    "the site which records are this person's.",
    action="correct",
)
_BY_OBSTACLE: dict[str, NextStep] = {
    Obstacle.SERVER: NextStep(
        who="operator",
        what="Ask the server's engineer what it waits for. That may be the erasure of an earlier "
        "case, or a fault of the server.",
        action=None,
    ),
    Obstacle.NEAR: NextStep(
        who="officer",
        what="Nothing was found under this id, but there are records under a similar one. Include "
        "them if they are this person's, or else correct the id.",
        action="near",
    ),
    Obstacle.FAULT: NextStep(
        who="officer",
        what="The attempt changed nothing. Check the case, then correct it or ask again.",
        action="retry",
    ),
    Obstacle.RETRAIN: _RETRAIN,
    Obstacle.MISTAKE: NextStep(
        who="officer",
        what="Take back what was asked before the case was corrected.",
        action="take-back",
    ),
}
_OF_A_SITE: dict[str, str] = {
    Obstacle.ANSWER: "Ask {} to reconnect, or to mend the fault that it reports.",
    Obstacle.PURGE: "Ask {} to reconnect, so that it deletes its earlier versions of the model.",
}


def outcome(state: CaseState, misses: Mapping[str, int]) -> str:
    if state == CaseState.ERASED and any(misses.values()):
        return "Erased, others may remain"
    return OUTCOMES[state]


def next_step(case: Case, holding: Holding, settings: Settings, is_late: bool) -> NextStep | None:
    if case.obstacle in _OF_A_SITE:
        what = _OF_A_SITE[case.obstacle].format(listing(case.held_by, 5))
        return NextStep(who="site", what=what, action=None)
    if case.obstacle == Obstacle.FAULT and holding.misses["without_subject"]:
        return _NAMELESS
    if case.obstacle in _BY_OBSTACLE:
        return _BY_OBSTACLE[case.obstacle]
    step = _unobstructed(case, holding, settings, is_late) if case.state in DUE else None
    has_to_send = case.letter == Letter.TO_SEND and (step is None or step.who == "nobody")
    return _SEND if has_to_send else step


def _unobstructed(case: Case, holding: Holding, settings: Settings, is_late: bool) -> NextStep:
    request = (holding.basis or holding.current).request
    is_inexact = case.state == CaseState.INEXACT
    if request.status != Status.DONE:
        is_running = request.status == Status.RUNNING
        return _by_itself("It is being carried out." if is_running else "It waits for its turn.")
    if is_inexact and request.result.fallback == "pending":
        return _by_itself("The model is about to be retrained.")
    if request.purge is not None:
        return _by_itself("The earlier versions of the model are being deleted.")
    until = undo_until(request, settings)
    if until is None or is_late or (is_inexact and not settings.falls_back):
        return _RETRAIN if is_inexact else _PURGE
    moment = datetime.fromtimestamp(until, UTC)
    work = "model is retrained" if is_inexact else "earlier versions of the model are deleted"
    return _by_itself(f"The {work} on {moment.day} {moment:%B, after %H:%M} UTC.")


def _by_itself(what: str) -> NextStep:
    return NextStep(who="nobody", what=what, action=None)
