"""What each model holds of a case's person now, whichever request brought that about.

This is the one derivation of a case's state. Its letter and every count follow from it. The model
that holds most decides.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.standing import Standing, standing_of
from server_app.ledger.tables import Case, Request, Subject
from unlearning.protocol.documents import OPEN, CaseState, Status, is_final
from unlearning.protocol.targets import MODEL, Target

_ERASABLE = (CaseState.FAILED, CaseState.WAITING, CaseState.INEXACT, CaseState.REMOVED)
DUE = (*_ERASABLE, CaseState.ASKING)
UNERASED = (*_ERASABLE, CaseState.WRITTEN_OFF)
_WORST_FIRST = (
    *(*DUE, CaseState.WRITTEN_OFF, CaseState.ERASED, CaseState.NOTHING_HELD),
    *(CaseState.NO_MATCH, CaseState.ANSWERED, CaseState.WITHDRAWN),
)
_TAKEN_BACK = (Status.CANCELLED, Status.UNDONE)
_UNANSWERED = (*OPEN, Status.FAILED)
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
    """A request's part in one model, whose targets are read only once."""

    request: Request
    parts: Sequence[Request] = ()  # in all models

    @property
    def is_taken_back(self) -> bool:
        """Once one model has the rows again, no other's removal may be taken for an answer."""
        return any(part.status in _TAKEN_BACK for part in (self.request, *self.parts))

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
        """From every model that is not retired."""
        parts = [part for part in self.parts or [self.request] if not part.result.retired]
        standing = [part for part in parts if part.status not in _TAKEN_BACK]
        if self.request.is_lookup:
            return any(part.status in _UNANSWERED for part in parts)
        return bool(standing) and not any(map(_is_final, standing))

    def lies_within(self, other: Target) -> bool:
        """Whether the other asks for the same, near matches aside, at the same sites or more."""
        asked = self.asked
        is_in_scope = asked.kind == other.kind and other.at in (None, asked.at)
        return is_in_scope and {*asked.values} <= {*other.values}


def _is_final(request: Request) -> bool:
    if request.shown.startswith(f"{MODEL}:"):
        return True
    is_final_at_once = is_final(request.result.stored())
    return request.status == Status.DONE and (request.purge is not None or is_final_at_once)


@dataclass(eq=False)
class Holding:
    """In one model."""

    attempts: Sequence[Attempt]  # the case's, oldest first
    named: Sequence[Attempt]  # of any case: the answered ones that name its person or took over
    models: list["Holding"] = field(default_factory=list)  # the case's in each, this one among them
    every_attempt: Sequence[Attempt] = ()  # one part of each, in any model

    @property
    def model(self) -> str:
        return self.attempts[-1].request.model_name

    @cached_property
    def mistaken(self) -> list[Attempt]:
        """Those that ask for something which a correction has replaced, or are half taken back."""
        latest = self.attempts[-1].asked
        return [
            one
            for one in self.every_attempt
            if not one.lies_within(latest) or (one.is_taken_back and one.can_be_taken_back)
        ]

    @cached_property
    def standing(self) -> list[Attempt]:
        """The attempts that count. A case without any is withdrawn."""
        latest = self.attempts[-1].asked
        return [one for one in self.attempts if one.lies_within(latest) and not one.is_taken_back]

    @property
    def current(self) -> Attempt:
        """It says what the case asks for."""
        return (self.standing or self.attempts)[-1]

    @cached_property
    def removals(self) -> list[Attempt]:
        """The served requests that took any of what it asks for, in the order of their serving."""
        current = self.current
        if current.request.is_lookup:
            return []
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
        if self.current.request.is_lookup:
            is_answered = self.current.request.status == Status.ANSWERED
            return CaseState.ANSWERED if is_answered else CaseState.ASKING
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
        """The most in any model."""
        each = [one.own_misses for one in self.models]
        return {name: max(one[name] for one in each) for name in each[0]}

    @property
    def own_misses(self) -> dict[str, int]:
        """The rows that stay although they may be meant, and the ids that matched nothing."""
        result = (self.takers or [self.current])[-1].request.result
        return {
            "near_matches": result.near_matches,
            "without_subject": result.without_subject,
            "unmatched": 0 if self.current.person else result.unmatched,
        }

    def obstacle(self, purges_by_itself: bool) -> tuple[Obstacle, list[str]]:
        """The first in any model, with all the sites that one of its kind lies with."""
        found = [one.own_obstacle(purges_by_itself) for one in _worst_first(self.models)]
        first = next((obstacle for obstacle, _ in found if obstacle), Obstacle.NONE)
        if not first and any(one.can_be_taken_back for one in self.mistaken):
            return Obstacle.MISTAKE, []
        sites = (site for obstacle, some in found if obstacle == first for site in some)
        return first, list(dict.fromkeys(sites))

    def own_obstacle(self, purges_by_itself: bool) -> tuple[Obstacle, list[str]]:
        if self.state not in DUE:
            return Obstacle.NONE, []
        request = (self.basis or self.current).request
        return _of_served(request, purges_by_itself) if self.basis else _of_unserved(request)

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


def _worst_first(models: Iterable[Holding]) -> list[Holding]:
    def place(one: Holding) -> tuple[object, ...]:
        result = (one.basis or one.current).request.result
        return _WORST_FIRST.index(one.state), not one.takers, result.retired, not result.samples

    return sorted(models, key=place)


def holdings(session: Session, cases: Iterable[Case]) -> dict[str, Holding]:
    """By case, for up to some thousands of them: the holding of the model that decides."""
    known: dict[int, Attempt] = {}  # by number
    parts = defaultdict[str, list[Request]](list)  # by id

    def attempts_where(condition: ColumnElement[bool]) -> list[Attempt]:
        query = select(Request).options(undefer(Request.target), undefer(Request.matched))
        # A restored server does not get its lost requests back in their order.
        query = query.where(condition).order_by(Request.submitted_at, Request.number)
        found = session.scalars(query, execution_options=EVERY_MODEL).all()
        for request in (one for one in found if one.number not in known):
            parts[request.id].append(request)
            known[request.number] = Attempt(request, parts[request.id])
        return [known[request.number] for request in found]

    by_case = defaultdict[str, list[Attempt]](list)
    for attempt in attempts_where(Request.case_id.in_([case.id for case in cases])):
        by_case[str(attempt.request.case_id)].append(attempt)

    people = {attempts[-1].person for attempts in by_case.values()} - {None}
    naming = select(Subject.pseudonym, Subject.request).where(Subject.pseudonym.in_(people))
    pairs = session.execute(naming).all()
    successors = {one.request.result.repeated_as for one in known.values()} - {"", *parts}
    if (lacking := {number for _, number in pairs} - known.keys()) or successors:
        attempts_where(Request.number.in_(lacking) | Request.id.in_(successors))
    by_person = defaultdict[str | None, list[Attempt]](list)
    for person, number in pairs:
        by_person[person].append(known[number])

    def of_case(attempts: list[Attempt]) -> Holding:
        latest = attempts[-1]
        later = (p for one in attempts for p in parts.get(one.request.result.repeated_as, ()))
        found = dict.fromkeys([*by_person[latest.person], *(known[p.number] for p in later)])
        named = [one for one in found if one.request.status in _ANSWERED]
        every = list({one.request.id: one for one in reversed(attempts)}.values())[::-1]
        models = list[Holding]()
        for name in (part.model_name for part in latest.parts):
            own = (_in_model(attempts, name), _in_model(named, name))
            models.append(Holding(*own, models, every))
        # A model that was added later lacks the earlier attempts, but has never had their rows.
        models[:] = [one for one in models if one.standing] or models
        return _worst_first(models)[0]

    return {case: of_case(attempts) for case, attempts in by_case.items()}


def _in_model(attempts: Iterable[Attempt], model: str) -> list[Attempt]:
    return [one for one in attempts if one.request.model_name == model]


def holding_of(session: Session, case: Case) -> Holding:
    return holdings(session, [case])[case.id]
