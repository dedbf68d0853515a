"""What a result may claim: its guarantee, what was reconciled, and what could not be confirmed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sqlalchemy import select

from server_app.keys import PSEUDONYMS
from server_app.ledger import lookup
from server_app.ledger.records import Audit, Result
from server_app.ledger.tables import Request
from server_app.server import Server
from strategies.queries.locating import LocateResult, TargetMatches
from strategies.queries.near_matches import misses_in_words
from unlearning.errors import listing
from unlearning.local.locating import Match
from unlearning.protocol.documents import Guarantee, Json, Status
from unlearning.protocol.targets import DELETED, Target, natural_order

_LISTED_UNMATCHED = 1000
_WEAKEST_FIRST = ("reversible", "approximate", "exact")


def weakest(guarantees: Iterable[Guarantee]) -> Guarantee:
    return min(guarantees, key=_WEAKEST_FIRST.index, default="exact")


def with_caveat(reason: str, result: Result) -> str:
    """A verdict's reason, with the rows that the request may have meant and that stay."""
    counts = {"near matches": result.near_matches, "rows without a subject": result.without_subject}
    staying = [f"{name} ({count:,})" for name, count in counts.items() if count]
    caveat = f" This does not cover the {' and '.join(staying)}, which stay."
    return reason + caveat if staying and caveat not in reason else reason


def untested(result: Result, why: str) -> Audit:
    """The audit of a result that no test has judged. An exact one does not rest on tests."""
    if result.guarantee != "exact" or result.reconciled is None:
        return Audit(verdict="inconclusive", reason=with_caveat(why, result))
    if result.reconciled:
        reconciled = (
            f"What client {listing(result.reconciled)} reported was reconciled with the server's "
            "record of what it trained on."
        )
    else:
        reconciled = "It rests on the server's own record of who trained."
    reason = with_caveat(f"The result is exact by construction. {reconciled} {why}", result)
    return Audit(verdict="inconclusive", reason=reason, by_construction=True)


class _Inexact(NamedTuple):
    target: Target | None  # None if any row may have shaped its result
    guarantee: Guarantee


@dataclass
class Claims:
    """Of the requests in one batch, given the ledger's earlier ones."""

    server: Server
    batch: Collection[str]
    rebuilding: Collection[str]  # clients whose manifest this batch replaces
    removed: Mapping[str, Target]  # by request: those that name rows which are in the model
    guarantee: Guarantee  # of the method that removes them

    def earlier_guarantee(self, target: Target) -> Guarantee:
        """For a target with no training row left: how its data stands already.

        A row counts only for the first request that names it, which may be in the same batch.
        """
        inexact = list(self._earlier_inexact)
        if self.guarantee != "exact":
            inexact += [_Inexact(other, self.guarantee) for other in self.removed.values()]
        clients = self.server.clients.known
        task = self.server.settings.task
        return weakest(
            one.guarantee
            for one in inexact
            if one.target is None or target.may_overlap(one.target, clients, task)
        )

    def lost_manifests(self, request: str, target: Target) -> list[str]:
        """The clients in scope that have rebuilt their manifest since the request came.

        They can no longer tell whether they had trained on its rows.
        """
        submitted_at = self._submitted.get(request, np.inf)
        clients = set(self.rebuilding)
        for deletion in self._deletions:
            if deletion.result.rebuilt and (deletion.done_at or 0) > submitted_at:
                clients.add(str(deletion.client))
        return natural_order(client for client in clients if target.reaches(client))

    def has_removed_deleted(self, target: Target) -> bool:
        """Whether rows in scope may have left the model, and every record of them too."""
        return any(target.reaches(str(one.client)) for one in self._deletions)

    def fields(
        self, request: str, target: Target, found: TargetMatches, survey: LocateResult
    ) -> Json:
        """The fields of a request's result that say what was found, and on what that rests."""
        lost = self.lost_manifests(request, target)
        unmatched = np.flatnonzero(found.matches == Match.NOTHING)
        has_matches = found.matches.any()
        is_plain_removal = request in self.removed and target.kind != DELETED
        notes = []
        if has_matches and not is_plain_removal:
            notes.append(self._note(target, found, lost))
        if len(unmatched):
            values = len(found.matches)
            notes.append(f"Not forgotten: {len(unmatched)} of {values} values matched nothing.")
        if has_matches:
            notes += misses_in_words(**found.misses)
        return {
            **found.misses,
            "samples": found.samples,
            "untrained": found.untrained,
            "unmatched": len(unmatched),
            "unmatched_positions": unmatched[:_LISTED_UNMATCHED].tolist(),
            "note": " ".join(notes) or None,
            "reconciled": [client for client in survey.replies if target.reaches(client)],
            "unconfirmed": self._unconfirmed(found, lost),
        }

    def _note(self, target: Target, found: TargetMatches, lost: Sequence[str]) -> str:
        """How the data stands, where the request itself has not simply removed it."""
        if target.kind == DELETED:
            return "The model was trained again with only the rows that this client holds now."
        if lost:
            return "The model holds no training row of this data, and now never will."
        if not (found.matches == Match.PRESENT).any():
            return "This data had already been forgotten."
        if self.earlier_guarantee(target) != "exact":
            return (
                "No training row of this data was left to remove, and none will be admitted. An "
                "earlier request that was not exact may have covered some."
            )
        if self.has_removed_deleted(target):
            return "The model holds no training row of this data, and now never will."
        return "The model was never trained on this data, and now never will be."

    def _unconfirmed(self, found: TargetMatches, lost: Sequence[str]) -> list[str]:
        sentences = []
        if found.silent:
            silent = listing(natural_order(found.silent))
            sentences.append(f"No answer came from client {silent}, so its rows are not counted.")
        if lost:
            sentences.append(
                f"The manifest of client {listing(lost)} was lost, so the rows that it had trained "
                "on and no longer holds could not be named or counted. The model was trained again "
                "without them."
            )
            with self.server.ledger.read() as session:
                if PSEUDONYMS not in lookup.facts(session).fingerprints:
                    sentences.append(
                        "No client has confirmed the key of the pseudonyms, by which the ids of "
                        "earlier requests are kept out."
                    )
        return sentences

    @cached_property
    def _earlier_inexact(self) -> list[_Inexact]:
        query = select(Request.matched, Request.result).filter_by(status=Status.DONE)
        query = query.where(lookup.IS_INEXACT, Request.id.not_in(self.batch))
        with self.server.ledger.read() as session:
            rows = session.execute(query).all()
        return [
            _Inexact(None if result.was_tuned else Target.from_json(matched), result.guarantee)
            for matched, result in rows
            if matched and result.guarantee
        ]

    @cached_property
    def _deletions(self) -> Sequence[Request]:
        with self.server.ledger.read() as session:
            return [r for r in lookup.deletions(session) if r.status == Status.DONE]

    @cached_property
    def _submitted(self) -> dict[str, float]:
        query = select(Request.id, Request.submitted_at).where(Request.id.in_(list(self.batch)))
        with self.server.ledger.read() as session:
            return {row.id: row.submitted_at for row in session.execute(query)}
