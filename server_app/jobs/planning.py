"""Finding out which of a batch's requests can be served, and what each of them names."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from server_app.jobs.claims import Claims
from server_app.ledger.tables import Version
from server_app.receipts.chain import hash_of
from server_app.server import Server
from strategies.base.strategy import UnlearningStrategy
from strategies.messaging.codec import ManifestRecord
from strategies.messaging.context import JobContext
from strategies.messaging.model import Model
from strategies.queries.data_checks import resolve_deleted
from strategies.queries.locating import LocateResult, TargetMatches
from strategies.queries.preconditions import NoMatch, target_error
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.local.locating import Match
from unlearning.targets import DELETED, Target


@dataclass(frozen=True)
class Plan:
    """Requests that nothing is known to stand in the way of."""

    strategy: UnlearningStrategy
    survey: LocateResult
    targets: dict[str, Target]  # by request
    claims: Claims
    removing: Collection[str]  # the requests that name rows which are still in the model

    @cached_property
    def found(self) -> dict[str, TargetMatches]:
        return dict(zip(self.targets, self.survey.found, strict=True))

    def needs(self, model: Model) -> dict[str, set[str]]:
        """By request: the clients that must train again for it."""
        strategy = self.strategy
        return {
            request: strategy.needs(model, self.survey, place) if found.samples else set()
            for place, (request, found) in enumerate(self.found.items())
        }


@dataclass
class Planner:
    server: Server
    method: str
    before: Version
    context: JobContext
    targets: dict[str, Target]  # those that are still in the batch
    dry_run: bool = False
    errors: dict[str, FedforgetError] = field(default_factory=dict)
    rebuilt: dict[str, ManifestRecord] = field(default_factory=dict)  # by request

    def resolve_deletions(self) -> None:
        """They go last, so that a row counts for the person who asked about it, if one did."""
        for request, target in [one for one in self.targets.items() if one[1].kind == DELETED]:
            del self.targets[request]
            try:
                self.targets[request], record = resolve_deleted(
                    self.server.federation, self.context, target, self.method
                )
            except (InputError, Unavailable) as error:
                self.errors[request] = error
            else:
                self.rebuilt |= {request: record} if record else {}

    def set_aside(self, errors: dict[str, FedforgetError]) -> None:
        self.errors |= errors
        self.targets = {r: target for r, target in self.targets.items() if r not in errors}

    def plan(self, model: Model) -> Plan | None:
        """Ask the clients again, until none of the remaining requests meets an obstacle."""
        while self.targets:
            plan = self.locate(model)
            blocked = {r: error for r in plan.targets if (error := self.target_error(plan, r))}
            if not blocked:
                return plan
            self.set_aside(blocked)
        return None

    def locate(self, model: Model) -> Plan:
        before, targets = self.before, self.targets
        rebuilt = {str(targets[r].at): one for r, one in self.rebuilt.items() if r in targets}
        context = replace(
            self.context,
            targets=list(targets.values()),
            manifests={**self.context.manifests, **rebuilt},
            rebuilt=set(rebuilt),
        )
        named = [[request, target.to_json()] for request, target in targets.items()]
        digests = [record.digest for record in rebuilt.values()]
        key = hash_of([before.digest, before.rounds, named, digests, self.method])
        strategy = self.server.strategy(self.method, context, "forget", "" if self.dry_run else key)
        survey = strategy.locate(model, before.rows, self.dry_run)
        # The server's count of a client's rows may be unknown, but not that it has trained.
        uncounted = (context.leaving & context.last_rounds.keys()) - before.rows.keys()
        removing = {
            request
            for (request, target), found in zip(targets.items(), survey.found, strict=True)
            if found.samples or (target.kind == "client" and uncounted & {*target.values})
        }
        own = strategy.method.guarantee
        weak = [(targets[request], own) for request in removing if own != "exact"]
        claims = Claims(self.server, list(targets), rebuilt, weak)
        plan = Plan(strategy, survey, dict(targets), claims, removing)
        for request, found in plan.found.items():
            # Such an id may have been among the rows that the client can no longer name.
            if plan.claims.lost_manifests(request, targets[request]) and not found.silent:
                found.matches[found.matches == Match.NOTHING] = Match.FORGOTTEN
        return plan

    def target_error(self, plan: Plan, request: str) -> FedforgetError | None:
        target = plan.targets[request]
        error = target_error(plan.strategy, target, plan.found[request])
        if isinstance(error, NoMatch) and plan.claims.has_removed_deleted(target):
            return NoMatch(
                f"{error} It is also possible that its rows were deleted at the site, and have "
                "already been forgotten as deleted rows."
            )
        return error
