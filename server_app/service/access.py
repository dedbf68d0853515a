"""Which requests a caller may make, see and change, and how often it may call."""

import threading
import time
from dataclasses import replace

from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.paging import Page
from server_app.ledger.tables import Case, Request
from server_app.service.tokens import Caller, NotAllowed
from unlearning.errors import InputError
from unlearning.protocol.targets import Target


class TooFast(InputError):
    pass


class RateLimit:
    """A bucket for each token, which holds a minute's calls and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def take(self, name: str) -> None:
        with self._lock:
            now = time.monotonic()
            left, then = self._buckets.get(name, (self.per_minute, now))
            left = min(self.per_minute, left + (now - then) * self.per_minute / 60)
            if left < 1:
                raise TooFast(
                    f"This token has made more than {self.per_minute} calls a minute "
                    "(requests-per-minute). Nothing was recorded. Slow down, or put several ids "
                    "in one request."
                )
            self._buckets[name] = left - 1, now


def confined(caller: Caller, target: Target) -> Target:
    if caller.client is None:
        return target
    others = set(target.values) - {caller.client} if target.kind == "client" else set()
    if others or target.at not in (None, caller.client):
        raise NotAllowed(f"This token may ask only about the data of client {caller.client}.")
    return replace(target, at=caller.client)


def require_may_name_people(caller: Caller) -> None:
    if not caller.may_name_people:
        raise NotAllowed(
            "An auditor may not look up a person's id, since the answer would show who has asked "
            "to be forgotten. Use the request's reference or its id."
        )


def searchable(caller: Caller, page: Page) -> Page:
    if page.subject:
        require_may_name_people(caller)
    return replace(page, finds_people=caller.may_name_people)


def visible(session: Session, caller: Caller, request_id: str) -> Request:
    request = lookup.request(session, request_id)
    if caller.client not in (None, request.client):
        raise NotAllowed(f"This token may ask only about the requests of client {caller.client}.")
    return request


def visible_case(session: Session, caller: Caller, name: str) -> Case:
    case = lookup.case(session, name)
    if caller.client not in (None, case.client):
        raise NotAllowed(f"This token may ask only about the cases of client {caller.client}.")
    return case


def may_withdraw(caller: Caller, requester: str) -> bool:
    return caller.role == "operator" or (caller.role == "client" and requester == caller.name)


def require_may_withdraw(caller: Caller, requester: str) -> None:
    caller.require("operator", "client")
    if not may_withdraw(caller, requester):
        raise NotAllowed("A client may take back only what it has asked for. Ask the operator.")


def changeable(session: Session, caller: Caller, request_id: str) -> Request:
    caller.require("operator", "client")
    request = visible(session, caller, request_id)
    require_may_withdraw(caller, request.requester)
    return request
