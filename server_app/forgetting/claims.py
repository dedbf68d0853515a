"""What a result may claim: its guarantee, what was reconciled, and what could not be confirmed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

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
    """A verdict speaks only of the rows that the request named, and must not seem to say more."""
    counts = {"near matches": result.near_matches, "rows without a subject": result.without_subject}
    staying = " and ".join(f"{name} ({count:,})" for name, count in counts.items() if count)
    caveat = f" This does not cover the {staying}, which stay." if staying else ""
    return reason if caveat in reason else reason + caveat


def untested(result: Result, why: str) -> Audit:
    """The audit of a result that no test has judged. An exact one does not rest on tests."""
    if result.guarantee != "exact" or result.reconciled is None:
        return Audit(verdict="inconclusive", reason=with_caveat(why, result))
    reconciled = (
        f"What client {listing(result.reconciled)} reported was reconciled with the server's "
        "record of what it trained on."
        if result.reconciled
        else "It rests on the server's own record of who trained."
    )
    reason = with_caveat(f"The result is exact by construction. {reconciled} {why}", result)
    return Audit(verdict="inconclusive", reason=reason, by_construction=True)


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
        own = [(one, self.guarantee) for one in self.removed.values() if self.guarantee != "exact"]
        task = self.server.settings.task
        return weakest(
            guarantee
            for other, guarantee in (*self._weak, *own)
            if other is None or target.may_overlap(other, self.server.clients.known, task)
        )

    def lost_manifests(self, request: str, target: Target) -> list[str]:
        """The clients in scope that had forgotten their rows when they were asked about this."""
        asked = self._submitted.get(request, np.inf)
        since = {
            str(r.client) for r in self._deletions if r.result.rebuilt and (r.done_at or 0) > asked
        }
        return natural_order(c for c in {*since, *self.rebuilding} if target.reaches(c))

    def has_removed_deleted(self, target: Target) -> bool:
        """Whether rows in scope may have left the model, and every record of them too."""
        return any(target.reaches(str(one.client)) for one in self._deletions)

    def fields(
        self, request: str, target: Target, found: TargetMatches, survey: LocateResult
    ) -> Json:
        lost = self.lost_manifests(request, target)
        unmatched = np.flatnonzero(found.matches == Match.NOTHING)
        plain = (request in self.removed and target.kind != DELETED) or not found.matches.any()
        notes = [] if plain else [self._note(target, found, lost)]
        if len(unmatched):
            values = len(found.matches)
            notes.append(f"Not forgotten: {len(unmatched)} of {values} values matched nothing.")
        notes += misses_in_words(**found.misses) if found.matches.any() else []
        return {
            **found.misses,
            "samples": found.samples,
            "unmatched": len(unmatched),
            "unmatched_positions": unmatched[:_LISTED_UNMATCHED].tolist(),
            "note": " ".join(notes) or None,
            "reconciled": [client for client in survey.replies if target.reaches(client)],
            "unconfirmed": self._unconfirmed(found, lost),
        }

    def _note(self, target: Target, found: TargetMatches, lost: Sequence[str]) -> str:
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
    def _weak(self) -> list[tuple[Target | None, Guarantee]]:
        """The inexact requests. One without a target may have involved any row."""
        query = select(Request.matched, Request.result).filter_by(status=Status.DONE)
        with self.server.ledger.read() as session:
            rows = session.execute(query.where(lookup.IS_INEXACT, Request.id.not_in(self.batch)))
            return [
                (None if r.result.was_tuned else Target.from_json(r.matched), r.result.guarantee)
                for r in rows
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
