"""What callers can ask for, and who may. Changes are only queued; the job loop makes them."""

import hmac
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.export import export_files, is_confirmed
from server_app.forgetting import evaluation
from server_app.forgetting.dry_run import NoModelYet, dry_run
from server_app.forgetting.searching import search
from server_app.jobs.audit import require_auditable
from server_app.jobs.classes import require_nothing_to_undo
from server_app.jobs.undo import require_undoable
from server_app.kit_status import read_kit_status
from server_app.ledger import documents, lookup, standing
from server_app.ledger.database import Ledger
from server_app.ledger.erasures import erasures_since
from server_app.ledger.paging import Page
from server_app.ledger.records import (
    AuditJob,
    JobData,
    JobKind,
    PurgeJob,
    RetrainJob,
    TrainJob,
    UndoJob,
    WriteOffJob,
)
from server_app.ledger.register import register
from server_app.ledger.requests import set_status
from server_app.ledger.tables import CaseChange, Request
from server_app.report.page import render
from server_app.server import Server
from server_app.service.access import (
    RateLimit,
    changeable,
    searchable,
    visible,
)
from server_app.service.cases import CaseApi
from server_app.service.confidentiality import shown_to
from server_app.service.drafting import Drafts
from server_app.service.importing import Import, sheet_id
from server_app.service.intake import Intake
from server_app.service.tokens import Caller, NotAllowed
from server_app.service.webhooks import Sender
from server_app.state import State
from strategies.messaging.federation import Federation
from strategies.queries.evaluating import Question, require_answerable
from unlearning.errors import InputError, Unavailable
from unlearning.export.files import Files
from unlearning.io.table import column_name
from unlearning.protocol.documents import Json, SheetRow, Status
from unlearning.protocol.targets import Target, natural_order, resolve
from unlearning.recipes.configuration import with_classes
from unlearning.settings import Settings

T = TypeVar("T")
Asked = tuple[Target, str, str | None, float | None]
MAX_ROUNDS = 10_000
_STARTING_SECONDS = 60
_PREVIEW_SECONDS = 600
_CARD_SECONDS = 10
_STARTING: Json = {"phase": "starting", "progress": None}
_UNSERVED = (Status.QUEUED, Status.WAITING, Status.FAILED, Status.CANCELLED)


class RequestApi:
    def __init__(self, ledger: Ledger, federation: Federation) -> None:
        self.ledger = ledger
        self._federation = federation
        self.wake = threading.Event()  # set when the job loop has something to do
        self.details: Json = {}  # added to the federation's status
        self.has_job_loop = False  # which runs by itself
        self._intake = Intake(ledger)
        self._open = threading.Event()
        self._exporting = threading.Lock()
        self._limit = RateLimit(federation.settings.requests_per_minute)
        self._secret = State(federation.settings.state).secret()
        self.webhooks: Sequence[Sender] = ()

    def open(self, server: Server) -> None:
        """Until now only `status` could be answered: the classes and clients were not known."""
        self._server = server
        with self.ledger.read() as session:
            self._simulated = bool(lookup.facts(session).simulated_clients)
        self._open.set()

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

    @property
    def settings(self) -> Settings:
        return self._federation.settings

    @property
    def server(self) -> Server:
        if not self._open.wait(_STARTING_SECONDS):
            raise Unavailable("The federation is still waiting for its clients. Try again later.")
        return self._server

    @property
    def cases(self) -> CaseApi:
        return CaseApi(self._drafts, self.wake.set)

    def admit(self, caller: Caller) -> Caller:
        """Count a call against its token's limit, whichever way it came."""
        self._limit.take(caller.name)
        return caller

    def forget(
        self,
        caller: Caller,
        asked: Target,
        method: str = "",
        key: str = "",
        dry_run: bool = False,
        reference: str = "",
        received: str = "",
    ) -> Json:
        caller.require("operator", "client")
        draft = self._drafts.draft(caller, asked, method, reference, received)
        if dry_run:
            preview = self._preview(Target.from_json(draft.target), draft.method)
            return shown_to(caller, {"target": draft.shown} | preview)
        return self._record(caller, draft, key)

    def import_rows(
        self, caller: Caller, rows: Sequence[SheetRow], method: str = "", dry_run: bool = False
    ) -> Json:
        sheet = Import(self._drafts, caller, rows, method)
        if dry_run:
            return sheet.preview(self._search)
        document = sheet.record()
        self.server.events.emit("imported", requests=document["new"], by=caller.name)
        self.wake.set()
        return document

    def sheet_id(self, rows: Sequence[SheetRow]) -> str:
        return sheet_id(self._secret, rows)

    def status(self, caller: Caller, name: str = "", page: Page | None = None) -> Json:
        return shown_to(caller, self._status(caller, name, page))

    def outline(self, caller: Caller) -> Json:
        """The federation's status, without all that grows with the number of requests."""
        with self.ledger.read() as session:
            document = documents.outline(session, True, caller.client)
        return shown_to(caller, document | self._as_it_runs(caller.client))

    def _as_it_runs(self, client: str | None) -> Json:
        phase = {"progress": self._server.progress} if self.is_open else _STARTING
        return phase | self._details(client) | {"time": time.time()}

    def _status(self, caller: Caller, name: str, page: Page | None) -> Json:
        progress = {"progress": self._server.progress if self.is_open else None}
        page = page and searchable(caller, page)
        with self.ledger.read() as session:
            if not name:
                if page and page.before:
                    visible(session, caller, page.before)
                document = documents.summary(session, True, caller.client, page, self._secret)
                holding_up = {"holding_up": _holding_up(session, caller.client)}
                return document | holding_up | self._as_it_runs(caller.client)
            job = lookup.job(session, name)
            if job and (caller.client is None or job.requester == caller.name):
                return documents.job_document(job) | progress
            request = visible(session, caller, name)
            settings = documents.stored_settings(session)
            return documents.request_document(request, settings) | progress

    def cancel(self, caller: Caller, request_id: str) -> Json:
        settings = self.server.settings
        with self.ledger.write() as session:
            request = changeable(session, caller, request_id)
            if (now := request.status) not in _UNSERVED:
                fix = " Once it is done, undo it." if now in (Status.RUNNING, Status.DONE) else ""
                fix = " Undo it instead." if now == Status.NOTHING_HELD else fix
                raise InputError(f"Request {request.id} is {now}: too late to cancel.{fix}")
            if now != Status.CANCELLED:
                _note_taken_back(session, caller, request)
            set_status(request, Status.CANCELLED)
        self.server.events.emit("request", id=request.id, status=Status.CANCELLED, by=caller.name)
        return documents.request_document(request, settings)

    def undo(self, caller: Caller, request_id: str) -> Json:
        settings = self.server.settings
        with self.ledger.write() as session:
            request = changeable(session, caller, request_id)
            require_undoable(request, settings)
            until = documents.undo_until(request, settings)
            if until is not None and until <= time.time():
                raise InputError(
                    f"Request {request.id} could be undone until {standing.timestamp(until)} "
                    "(undo-hours), and is about to be purged."
                )
            if (job := lookup.open_undo(session, request.id)) is None:
                job = lookup.add_job(session, caller.name, UndoJob(request=request.id))
                _note_taken_back(session, caller, request)
        self.wake.set()
        return documents.job_document(job)

    def audit(self, caller: Caller, request_id: str) -> Json:
        caller.require("operator")
        with self.ledger.read() as session:
            require_auditable(lookup.request(session, request_id))
        return self._queue(caller, AuditJob(request=request_id))

    def retrain(self, caller: Caller) -> Json:
        return self._queue(caller, RetrainJob())

    def report(self, caller: Caller) -> Json:
        html = render(self.server.ledger, client=caller.client, shown=partial(shown_to, caller))
        return {"format": 1, "html": html}

    def evaluate(self, caller: Caller, threshold: float, positive: str, by: str) -> Json:
        caller.require("operator")
        question = Question(threshold, positive, column_name(by))
        require_answerable(question, self.server.settings)
        return self._between_rounds(lambda: evaluation.evaluate(self.server, question))

    def latest_evaluation(self, caller: Caller) -> Json | None:
        with self.server.ledger.read() as session:
            return lookup.evaluation(session, caller.client)

    def purge(self, caller: Caller, through: str = "") -> Json:
        """`through` a request, it leaves alone all that was served later, and all that waits."""
        return self._queue(caller, PurgeJob(all=not through, through=through))

    def train(self, caller: Caller, rounds: int, classes: Sequence[str] = ()) -> Json:
        caller.require("operator")
        if not 1 <= rounds <= MAX_ROUNDS:
            raise InputError(f"Give from 1 to {MAX_ROUNDS:,} rounds.")
        if not classes:
            return self._queue(caller, TrainJob(rounds=rounds))
        settings = self.server.settings
        with self.ledger.read() as session:
            purging = any(job.kind == JobKind.PURGE for job in lookup.open_jobs(session))
            if with_classes(settings, classes).class_names != settings.class_names and not purging:
                require_nothing_to_undo(session)
        return self._queue(caller, TrainJob(rounds=rounds, classes=list(classes)))

    def write_off(self, caller: Caller, client: str) -> Json:
        caller.require("operator")
        with self.server.ledger.read() as session:
            sites = {*self.server.provisioned, *lookup.facts(session).recipients}
        resolve(Target("client", (client,)), (), natural_order(sites))
        return self._queue(caller, WriteOffJob(client=client))

    def receipt(self, caller: Caller, request_id: str, head: str = "") -> Json:
        receipts = self.server.receipts
        with self.ledger.read() as session:
            return receipts.of(session, visible(session, caller, request_id), head)

    def letter(self, caller: Caller, name: str, subject: str = "") -> Json:
        return self.cases.letter(caller, name, subject)

    def register(self, caller: Caller, page: Page) -> Json:
        secret = self.server.state.secret()
        with self.ledger.read() as session:
            return register(session, searchable(caller, page), caller.client, secret)

    def export(self, caller: Caller, unconfirmed: bool = False) -> Files:
        caller.require("operator", *([] if unconfirmed else ["client"]))
        server = self.server
        if caller.client is not None:
            self._note_recipient(caller.client)
        if self.has_job_loop and self.latest_evaluation(caller) is None:
            evaluating = server.defer(lambda: evaluation.keep_current(server))
            self.wake.set()
            wait([evaluating], _CARD_SECONDS)  # otherwise its card says that it has none
            evaluating.cancel()
        with self._exporting:  # each holds the whole model in memory
            return export_files(
                server.state, self.ledger, server.model.form, caller.client, unconfirmed=unconfirmed
            )

    def erasures(self, caller: Caller, model: str, head: str) -> Json:
        state = self.server.state
        with self.ledger.read() as session:
            if model and not is_confirmed(state, session):
                raise Unavailable(
                    "The sites have yet to confirm that the server's state is the latest. Ask "
                    "again once they have connected."
                )
            return erasures_since(session, model, head) | {"key": state.public_key.read_text()}

    def _note_recipient(self, client: str) -> None:
        """Before it gets a model, so that every later purge waits for it."""
        if client not in self.server.provisioned:
            raise NotAllowed(f"Client {client} is no site of this federation, and gets no model.")
        with self.ledger.write() as session:
            if client in lookup.departed_clients(session):
                raise NotAllowed(f"Client {client} has left, and gets no further model.")
            facts = lookup.facts(session)
            facts.recipients = natural_order({*facts.recipients, client})

    @property
    def _drafts(self) -> Drafts:
        return Drafts(self.server, self._secret, self._simulated)

    def _record(self, caller: Caller, draft: Request, key: str) -> Json:
        if key:  # callers may build keys from personal ids, so keys are stored hashed too
            draft.key = hmac.digest(self._secret, f"key:{key}".encode(), "sha256").hex()
        asked = _asked(draft)
        request = self._intake.record(draft)
        if _asked(request) != asked and not self._is_redated(request, asked):
            raise InputError(
                f"That key already belongs to request {request.id}, which asks for something "
                "else. Use a new key."
            )
        kind = asked[0].kind
        self.server.events.emit("submitted", quiet=True, id=request.id, kind=kind, by=caller.name)
        self.wake.set()
        return shown_to(caller, documents.request_document(request, self.server.settings))

    def _is_redated(self, request: Request, asked: Asked) -> bool:
        """Whether only its case has given it another reference or date than it was sent with."""
        with self.ledger.read() as session:
            query = select(CaseChange.number).filter_by(case_id=request.case_id, change="corrected")
            is_corrected = session.scalar(query.limit(1)) is not None
        return _asked(request)[:2] == asked[:2] and (is_corrected or request.id != request.case_id)

    def _queue(self, caller: Caller, data: JobData) -> Json:
        caller.require("operator")
        with self.server.ledger.write() as session:
            job = lookup.add_job(session, caller.name, data)
        self.wake.set()
        return documents.job_document(job)

    def _preview(self, target: Target, method: str) -> Json:
        return self._between_rounds(lambda: dry_run(self.server, target, method))

    def _search(self, targets: Sequence[Target]) -> list[Json]:
        """A sheet can be recorded even if the sites cannot be asked."""
        try:
            return self._between_rounds(lambda: search(self.server, targets))
        except (Unavailable, NoModelYet):
            return [{"found": "unknown", "waiting_for": []} for _ in targets]

    def _between_rounds(self, task: Callable[[], T]) -> T:
        future = self.server.defer(task)
        self.wake.set()
        try:
            found: T = future.result(_PREVIEW_SECONDS)
        except TimeoutError:
            future.cancel()
            raise Unavailable("A dry run waits for the current round to end. Try later.") from None
        return found

    def _details(self, client: str | None) -> Json:
        """A client learns only what concerns itself."""
        federation = self._federation
        kit = read_kit_status(State(self._federation.settings.state))
        now = federation.clients.snapshot
        about_clients: Json = {
            "unresponsive": natural_order(now.unresponsive),
            "client_problems": dict(now.problems),
            "kept_out": dict(now.kept_out),
        }
        if client is not None:
            return {
                "console": self.details.get("console"),
                "online": [client] if client in now.online else [],
                "unresponsive": [client] if client in about_clients.pop("unresponsive") else [],
                **{k: {client: v[client]} if client in v else {} for k, v in about_clients.items()},
            }
        revoked = frozenset() if kit.admitted is None else now.known - {*kit.admitted}
        undelivered = [sender.problem for sender in self.webhooks]
        stalled = self._server.stalled if self.is_open else ""
        store = self._server.model.store if self.is_open else None
        damaged = [str(store.damage(part)) for part in sorted(store.known_damaged)] if store else []
        return {
            "online": natural_order(now.online),
            "offline": natural_order(now.known - now.online - revoked),
            "revoked": natural_order(revoked),
            "refused_nodes": list(now.refused),
            "server_problems": [*filter(None, [stalled, kit.problem, *undelivered]), *damaged[:1]],
            **about_clients,
            **self.details,
        }


def _holding_up(session: Session, client: str | None) -> Json:
    waiting = session.scalars(select(Request.waiting_for).filter_by(status=Status.WAITING))
    return Counter(name for names in waiting for name in names if client in (None, name))


def _note_taken_back(session: Session, caller: Caller, request: Request) -> None:
    details = {"request": request.id}
    change = CaseChange(
        case_id=request.case_id, by=caller.name, change="taken-back", details=details
    )
    session.add(change)


def _asked(request: Request) -> Asked:
    return Target.from_json(request.target), request.method, request.reference, request.received_at
