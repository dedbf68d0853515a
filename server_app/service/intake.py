"""Putting new requests on disk. Those that arrive together share one commit."""

import queue
import threading
from concurrent.futures import Future

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.cases.holding import Attempt
from server_app.ledger.cases.keeping import attach, opened_by
from server_app.ledger.database import Ledger
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.tables import Case, Request


class Intake:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._arrived: queue.SimpleQueue[tuple[Request, Future[Request]]] = queue.SimpleQueue()
        self._committing = threading.Lock()

    def record(self, request: Request) -> Request:
        """Returns once it is on disk; or returns the earlier request that has its key."""
        recorded: Future[Request] = Future()
        self._arrived.put((request, recorded))
        with self._committing:
            if not recorded.done():
                self._commit([self._arrived.get() for _ in range(self._arrived.qsize())])
        return recorded.result()

    def _commit(self, arrivals: list[tuple[Request, Future[Request]]]) -> None:
        try:
            stored = self._stored([request for request, _ in arrivals])
        except Exception as error:  # each caller raises it in its own thread
            for _, recorded in arrivals:
                recorded.set_exception(error)
            return
        for (_, recorded), request in zip(arrivals, stored, strict=True):
            recorded.set_result(request)

    def _stored(self, requests: list[Request]) -> list[Request]:
        query = select(Request).options(undefer(Request.target))
        query = query.where(
            Request.requester.in_({request.requester for request in requests}),
            Request.key.in_({request.key for request in requests}),
        )
        with self._ledger.write() as session:
            keyed = session.scalars(query, execution_options=EVERY_MODEL)
            by_key = {(one.requester, one.key): one for one in keyed}
            stored = [by_key.setdefault((r.requester, r.key), r) if r.key else r for r in requests]
            new = dict.fromkeys(request for request in stored if request.number is None)
            _join_cases(session, list(new))
            session.add_all(new)
        return stored


def _join_cases(session: Session, requests: list[Request]) -> None:
    """One more request for a person, under the same reference, is an attempt of the same case."""
    people = {r: Attempt(r).person for r in requests if r.reference and not r.is_lookup}
    query = select(Case).where(Case.person.in_(people.values()), Case.reference.is_not(None))
    found = session.scalars(query.order_by(Case.number.desc())) if people else ()
    cases = {(one.person, one.client, str(one.reference).casefold()): one for one in found}
    for request in requests:
        identity = people.get(request), request.client or "", str(request.reference).casefold()
        if people.get(request) and identity in cases:
            attach(request, cases[identity])
        else:
            cases[identity] = opened_by(request)
            session.add(cases[identity])
