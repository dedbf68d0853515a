"""What the model holds of a case's person now, whichever request brought that about.

This is the one derivation of a case's state. Its letter and every count follow from it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.standing import Standing, standing_of
from server_app.ledger.tables import Case, Request, Subject
from unlearning.protocol.documents import OPEN, CaseState, Status
from unlearning.protocol.targets import Target

DUE = (CaseState.WAITING, CaseState.FAILED, CaseState.INEXACT, CaseState.REMOVED)
UNERASED = (*DUE, CaseState.WRITTEN_OFF)
_WORST_FIRST = (CaseState.INEXACT, CaseState.REMOVED, CaseState.WRITTEN_OFF, CaseState.ERASED)
_TAKEN_BACK = (Status.CANCELLED, Status.UNDONE)
_ANSWERED = (Status.DONE, Status.NOTHING_HELD)


class Obstacle(StrEnum):
    """Why time alone will not finish a case."""

    NONE = ""
    ANSWER = "answer"  # a site has to answer
    PURGE = "purge"  # a site has to confirm its purge
    SERVER = "server"  # a fault of the server, or another request, is in the way
    NEAR = "near"  # only near matches were found
    FAULT = "fault"  # the attempt has failed otherwise
    RETRAIN = "retrain"  # no retraining follows by itself
    KEPT = "kept"  # no purge follows by itself
    MISTAKE = "mistake"  # an attempt from before a correction has yet to be taken back


@dataclass(eq=False)
class Attempt:
    """A request, whose targets are read only once."""

    request: Request

    @cached_property
    def asked(self) -> Target:
        return Target.from_json(self.request.target)

    @cached_property
    def taken(self) -> Target:
        return self.request.taken

    @cached_property
    def people(self) -> frozenset[str]:
        """Those whose rows it took, in every spelling."""
        return frozenset((*self.taken.values, *self.taken.spellings))

    @property
    def person(self) -> str | None:
        is_one = self.asked.kind == "subject" and len(self.asked.values) == 1
        return self.asked.values[0] if is_one else None

    @property
    def state(self) -> CaseState:
        """Of one that is done."""
        standing = standing_of(self.request)
        if standing == Standing.ERASED:
            return CaseState.ERASED
        if self.request.result.guarantee != "exact":
            return CaseState.INEXACT
        return CaseState.WRITTEN_OFF if standing == Standing.WRITTEN_OFF else CaseState.REMOVED

    @property
    def can_be_taken_back(self) -> bool:
        request = self.request
        if request.status != Status.DONE:
            return request.status not in _TAKEN_BACK
        has_noise = (request.result.privacy or {}).get("epsilon")
        return request.purge is None and not (request.result.rebuilt or has_noise)

    def lies_within(self, other: Target) -> bool:
        """Whether the other asks for the same, near matches aside, at the same sites or more."""
        asked = self.asked
        is_in_scope = asked.kind == other.kind and other.at in (None, asked.at)
        return is_in_scope and {*asked.values} <= {*other.values}


@dataclass
class Holding:
    attempts: Sequence[Attempt]  # the case's, oldest first
    named: Sequence[Attempt]  # of any case: the answered ones that name its person or took over

    @cached_property
    def mistaken(self) -> list[Attempt]:
        """Those that ask for something which a correction has replaced."""
        latest = self.attempts[-1].asked
        return [one for one in self.attempts[:-1] if not one.lies_within(latest)]

    @cached_property
    def standing(self) -> list[Attempt]:
        """The attempts that count. A case without any is withdrawn."""
        meant = (one for one in self.attempts if one not in self.mistaken)
        return [one for one in meant if one.request.status not in _TAKEN_BACK]

    @property
    def current(self) -> Attempt:
        """It says what the case asks for."""
        return (self.standing or self.attempts)[-1]

    @cached_property
    def removals(self) -> list[Attempt]:
        """The served requests that took any of what it asks for, in the order of their serving."""
        current = self.current
        if person := current.person:
            at = current.asked.at
            naming = (one for one in self.named if person in one.people)
            found = [one for one in naming if not at or one.asked.at in (None, at)]
        else:
            found = [*self.standing, *self._successors]
        done = (one for one in found if one.request.status == Status.DONE)
        return sorted(done, key=lambda one: (one.request.done_at or 0, one.request.number))

    @cached_property
    def covering(self) -> list[Attempt]:
        """Those of them that took all of it."""
        return list(filter(self._covers, self.removals))

    @cached_property
    def takers(self) -> list[Attempt]:
        """The first that covers it, and later ones that may have found more of its rows."""
        at = self.current.asked.at

        def took_more(one: Attempt) -> bool:
            is_alike = one.person and one.asked.at == at
            has_rows = bool(one.request.result.samples)
            return bool((one.asked.near and (is_alike or has_rows)) or (is_alike and has_rows))

        return [*self.covering[:1], *filter(took_more, self.covering[1:])]

    @cached_property
    def basis(self) -> Attempt | None:
        """The request on which its answer rests. For a withdrawn case it is another case's."""
        if self.takers:
            return min(reversed(self.takers), key=lambda one: _WORST_FIRST.index(one.state))
        answers = [self.current, *self._successors]
        return next((one for one in answers if one.request.status == Status.NOTHING_HELD), None)

    @cached_property
    def state(self) -> CaseState:
        if not self.standing:
            return CaseState.WITHDRAWN
        if self.basis:
            return self.basis.state if self.takers else CaseState.NOTHING_HELD
        request = self.current.request
        if request.status in OPEN:
            return CaseState.WAITING
        is_owed = request.outstanding or request.result.repeated_as
        return CaseState.FAILED if is_owed else CaseState.NO_MATCH

    @property
    def records(self) -> tuple[int, int] | None:
        """How many rows went that were trained on, and how many others.

        None if some were counted together with other people's, or with other sites'.
        """
        at = self.current.asked.at
        counted = [one for one in self.removals if one in self.takers or one not in self.covering]
        for one in counted if self.current.person else ():
            if not one.person or (at and one.asked.at != at):
                return None
        results = [one.request.result for one in counted]
        return sum(one.samples for one in results), sum(one.untrained for one in results)

    @property
    def misses(self) -> dict[str, int]:
        """The rows that stay although they may be meant, and the ids that matched nothing."""
        result = (self.takers or [self.current])[-1].request.result
        return {
            "near_matches": result.near_matches,
            "without_subject": result.without_subject,
            "unmatched": 0 if self.current.person else result.unmatched,
        }

    def obstacle(self, purges_by_itself: bool) -> tuple[Obstacle, list[str]]:
        """With the sites that it lies with."""
        found = Obstacle.NONE, list[str]()
        if self.state in DUE:
            request = (self.basis or self.current).request
            found = _of_served(request, purges_by_itself) if self.basis else _of_unserved(request)
        if not found[0] and any(one.can_be_taken_back for one in self.mistaken):
            return Obstacle.MISTAKE, []
        return found

    def _covers(self, one: Attempt) -> bool:
        asked = self.current.asked
        if not (person := self.current.person):
            return one is self.current or one.asked.covers(asked)
        lacks_near = asked.near and not (one.asked.near and person in one.taken.values)
        return one.asked.at in (None, asked.at) and not (lacks_near and self.standing)

    @property
    def _successors(self) -> list[Attempt]:
        """Another case's request that has taken over from its failed one."""
        request = self.current.request
        successor = request.result.repeated_as if request.status == Status.FAILED else ""
        others = (one for one in self.named if one not in self.attempts)
        return [one for one in others if one.request.id == successor]


def _of_unserved(request: Request) -> tuple[Obstacle, list[str]]:
    if request.status == Status.WAITING:
        return Obstacle.ANSWER if request.waiting_for else Obstacle.SERVER, request.waiting_for
    if request.status == Status.FAILED:
        return Obstacle.NEAR if request.result.near_matches else Obstacle.FAULT, []
    return Obstacle.NONE, []


def _of_served(request: Request, purges_by_itself: bool) -> tuple[Obstacle, list[str]]:
    is_exact = request.result.guarantee == "exact"
    if request.waiting_for:  # its retraining does
        return Obstacle.ANSWER, request.waiting_for
    if request.purge is None:
        return Obstacle.NONE if purges_by_itself else Obstacle.KEPT, []
    if request.purged_at is None:  # its purge is under way
        return Obstacle.NONE, []
    if not is_exact and request.result.fallback != "pending":
        return Obstacle.RETRAIN, []
    if request.purge_pending:
        return Obstacle.PURGE, request.purge_pending
    return Obstacle.SERVER if request.unfollowed else Obstacle.NONE, []


def holdings(session: Session, cases: Iterable[Case]) -> dict[str, Holding]:
    """By case, for up to some thousands of them."""
    known: dict[str, Attempt] = {}

    def attempt(request: Request) -> Attempt:
        return known.setdefault(request.id, Attempt(request))

    def whole(query: Select[Request]) -> Select[Request]:
        return query.options(undefer(Request.target), undefer(Request.matched))

    by_case = defaultdict[str, list[Attempt]](list)
    own = select(Request).where(Request.case_id.in_([case.id for case in cases]))
    # A restored server does not get its lost requests back in their order.
    for request in session.scalars(whole(own).order_by(Request.submitted_at, Request.number)):
        by_case[str(request.case_id)].append(attempt(request))

    people = {attempts[-1].person for attempts in by_case.values()} - {None}
    naming = select(Subject.pseudonym, Subject.request).where(Subject.pseudonym.in_(people))
    pairs = session.execute(naming).all()
    by_number = {one.request.number: one for one in known.values()}
    successors = {one.request.result.repeated_as for one in known.values()} - {"", *known}
    if (lacking := {number for _, number in pairs} - by_number.keys()) or successors:
        more = select(Request).where(Request.number.in_(lacking) | Request.id.in_(successors))
        by_number |= {request.number: attempt(request) for request in session.scalars(whole(more))}
    by_person = defaultdict[str | None, list[Attempt]](list)
    for person, number in pairs:
        by_person[person].append(by_number[number])

    def named(attempts: list[Attempt]) -> list[Attempt]:
        taking_over = (known.get(one.request.result.repeated_as) for one in attempts)
        found = dict.fromkeys([*by_person[attempts[-1].person], *filter(None, taking_over)])
        return [one for one in found if one.request.status in _ANSWERED]

    return {case: Holding(attempts, named(attempts)) for case, attempts in by_case.items()}


def holding_of(session: Session, case: Case) -> Holding:
    return holdings(session, [case])[case.id]
