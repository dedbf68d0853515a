"""What the ledger adds to a batch: deleted rows, checkpoints, and what earlier requests did."""

from dataclasses import replace

from server_app.forgetting.absence import Absence
from server_app.forgetting.claims import Claims, weakest
from server_app.ledger.tables import Version
from server_app.receipts.chain import hash_of
from server_app.served_model import LedgerCheckpointer
from server_app.server import Server
from strategies.base.forgetting import Batch
from strategies.messaging.context import JobContext
from strategies.queries.data_checks import resolve_deleted
from strategies.queries.preconditions import NoMatch
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.local.locating import Match
from unlearning.protocol.documents import Guarantee
from unlearning.protocol.headers import ManifestRecord
from unlearning.protocol.targets import DELETED, Target
from unlearning.registry import load_method


class LedgerBatch(Batch):
    always_work = False
    claims: Claims

    def __init__(
        self,
        server: Server,
        method: str,
        before: Version,
        context: JobContext,
        targets: dict[str, Target],
    ) -> None:
        model = server.model.store.load(before.model)
        if server.model.strategy(
            method, replace(context, targets=[*targets.values()])
        ).is_too_small:
            method = method if load_method(method).guarantee == "exact" else "retrain"
        super().__init__(server.model.strategy(method, context), model, before.rows, dict(targets))
        self.may_empty = True
        self._server = server
        self._before = before
        self._context = context
        self._rebuilt: dict[str, ManifestRecord] = {}  # by request

    def resolve(self) -> None:
        """Have the sites name their deleted rows.

        Those go last, so that a row counts for the person who asked about it, if one did.
        """
        for request, target in [one for one in self.targets.items() if one[1].kind == DELETED]:
            del self.targets[request]
            try:
                self.targets[request], record = resolve_deleted(
                    self._server.federation, self._context, target, self.strategy.method.name
                )
            except (InputError, Unavailable) as error:
                self.errors[request] = error
            else:
                self._rebuilt |= {request: record} if record else {}

    @property
    def rebuilt(self) -> dict[str, ManifestRecord]:
        """By client: the new manifests of those that had lost theirs."""
        targets = self.targets
        return {str(targets[r].at): record for r, record in self._rebuilt.items() if r in targets}

    def locate(self) -> None:
        strategy = self.strategy
        before = self._before
        targets = self.targets
        rebuilt = self.rebuilt
        manifests = {**self._context.manifests, **rebuilt}
        strategy.context = replace(self._context, manifests=manifests, rebuilt=set(rebuilt))
        named = [[request, target.to_json()] for request, target in targets.items()]
        digests = [record.digest for record in rebuilt.values()]
        key = hash_of([before.digest, before.rounds, named, digests, strategy.method.name])
        strategy.checkpointer = LedgerCheckpointer(self._server.model, "forget", key)
        super().locate()
        removed = {request: targets[request] for request in self.removing}
        self.claims = Claims(self._server, [*targets], rebuilt, removed, strategy.method.guarantee)
        self._absence = Absence(self._server, self.strategy.context, self.survey)
        for request, found in self.found.items():
            # Such an id may have been among the rows that the client can no longer name.
            if self.claims.lost_manifests(request, targets[request]) and not found.silent:
                found.matches[found.matches == Match.NOTHING] = Match.FORGOTTEN

    def error(self, request: str) -> FedforgetError | None:
        error = super().error(request)
        target = self.targets[request]
        if not isinstance(error, NoMatch):
            return error
        text = str(error)
        if self.claims.has_removed_deleted(target):
            text += (
                " It is also possible that its rows were deleted at the site, and have already "
                "been forgotten as deleted rows."
            )
        if not target.has_ids or target.several:
            return NoMatch(text, error.misses)
        if any(error.misses.values()):
            return self._absence.for_newcomers(target) or NoMatch(text, error.misses)
        return self._absence.answer(request, target, text)

    def has_work(self) -> bool:
        """A method that starts afresh also works for data that an earlier request did not erase."""
        if self.always_work or super().has_work():
            return True
        earlier = map(self.claims.earlier_guarantee, self.targets.values())
        return self.strategy.starts_afresh and weakest(earlier) != "exact"

    def guarantee(self, request: str, working: bool) -> Guarantee:
        """Rows that another request took stay as it left them, unless the model is made afresh."""
        of_method = self.strategy.method.guarantee
        afresh = working and self.strategy.starts_afresh
        if afresh or (request in self.removing and of_method != "exact"):
            return of_method
        return self.claims.earlier_guarantee(self.targets[request])
