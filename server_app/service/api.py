"""What callers can ask for, and who may. Changes are only queued; the job loop makes them."""

import hmac
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app import adding
from server_app.export import export_files, is_confirmed
from server_app.forgetting import evaluation
from server_app.forgetting.dry_run import NoModelYet, dry_run_of_all
from server_app.forgetting.searching import search
from server_app.jobs.audit import require_auditable
from server_app.jobs.classes import require_nothing_to_undo
from server_app.jobs.undo import require_not_retiring, require_undoable_now
from server_app.jobs.write_off import may_be_owed
from server_app.kit_status import read_kit_status
from server_app.ledger import documents, lookup
from server_app.ledger.cases.changes import take_back
from server_app.ledger.database import Ledger
from server_app.ledger.erasures import erasures_since
from server_app.ledger.models import lifetime
from server_app.ledger.models.listing import model_list
from server_app.ledger.models.parts import parts_of
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.paging import Page
from server_app.ledger.records import (
    AuditJob,
    JobData,
    JobKind,
    PurgeJob,
    RetrainJob,
    TrainJob,
    WriteOffJob,
)
from server_app.ledger.register import register
from server_app.ledger.tables import CaseChange, Request
from server_app.report.page import render
from server_app.server import Models, Server
from server_app.service.access import (
    RateLimit,
    changeable,
    require_may_name_people,
    searchable,
    visible,
)
from server_app.service.cases import CaseApi
from server_app.service.conditions import conditions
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
from unlearning.protocol.documents import DEFAULT_MODEL, LOOKUP, Json, SheetRow, Status
from unlearning.protocol.targets import Target, natural_order, resolve
from unlearning.recipes.configuration import with_classes
from unlearning.registry import DEFAULT_METHOD, load_method, own_method
from unlearning.settings import Settings, Value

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
        self._models = server.models
        with self.ledger.read() as session:
            self._simulated = bool(lookup.facts(session).simulated_clients)
        self._open.set()

    @property
    def is_open(self) -> bool:
        return self._open.is_set()

    @property
    def settings(self) -> Settings:
        """The federation's, with the recipe of its first model."""
        return self._federation.settings

    @property
    def models(self) -> Models:
        if not self._open.wait(_STARTING_SECONDS):
            raise Unavailable("The federation is still waiting for its clients. Try again later.")
        return self._models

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
        model: str = "",
    ) -> Json:
        caller.require("operator", "client")
        load_method(method or DEFAULT_METHOD)
        draft = self._drafts.draft(caller, asked, method, reference, received, model)
        if not dry_run:
            return self._record(caller, draft, key)
        target = Target.from_json(draft.target)
        servers = self._drafts.reached(target, model)
        methods = {one: method or own_method(target, one.settings) for one in servers}
        preview = self._between_rounds(lambda: dry_run_of_all(methods, target))
        return shown_to(caller, {"target": draft.shown} | preview)

    def lookup(
        self, caller: Caller, asked: Target, key: str = "", reference: str = "", received: str = ""
    ) -> Json:
        """A request for access. Returns its case."""
        require_may_name_people(caller)
        if asked.kind != "subject" or len(asked.values) > 1 or asked.near:
            raise InputError("A lookup is of one person. Write subject:ID.")
        draft = self._drafts.draft(caller, asked, LOOKUP, reference, received)
        return self.cases.one(caller, self._record(caller, draft, key)["id"])

    def add_model(self, caller: Caller, name: str, given: Mapping[str, Value]) -> Json:
        """Returns its first training, once the sites have checked their data for it."""
        caller.require("operator")
        adding.checked_settings(self.models, name, given)
        job = self._between_rounds(lambda: adding.add(self.models, name, given, caller.name))
        self.models.events.emit("model-added", name=name, by=caller.name)
        self.wake.set()
        return self.status(caller, job.id)

    def retire_model(self, caller: Caller, name: str) -> Json:
        """Returns the request, which is erased once every site has purged the model."""
        caller.require("operator")
        if not name:
            raise InputError("Say which model is to be retired.")
        server = self.models.named(name, may_be_retired=True)
        with self.ledger.write() as session:
            if (request := lifetime.retirement(session, name)) is None:
                if len(lookup.live_models(session)) == 1:
                    raise InputError(
                        f"{name} is the federation's only model. Add its successor first."
                    )
                request = lifetime.retire(session, lookup.model(session, name), caller.name)
        server.is_retired = True
        self.wake.set()
        return self.status(caller, request.id)

    def list_models(self, caller: Caller) -> Json:
        with self.models.ledger.read() as session:
            document = model_list(session, caller.client)
        for one in (one for one in document["models"] if one["name"] in self.models):
            refused = self.models[one["name"]].clients.snapshot.refused
            one["refused"] = [] if one["retired_at"] or caller.client else list(refused)
        return shown_to(caller, document)

    def import_rows(
        self, caller: Caller, rows: Sequence[SheetRow], method: str = "", dry_run: bool = False
    ) -> Json:
        sheet = Import(self._drafts, caller, rows, method)
        if dry_run:
            return sheet.preview(self._search)
        document = sheet.record()
        self.models.events.emit("imported", requests=document["new"], by=caller.name)
        self.wake.set()
        return document

    def sheet_id(self, rows: Sequence[SheetRow]) -> str:
        return sheet_id(self._secret, rows)

    def status(
        self, caller: Caller, name: str = "", page: Page | None = None, model: str = ""
    ) -> Json:
        """With a `model`, it shows that one and its part of each request."""
        return shown_to(caller, self._status(caller, name, page, self._view(model)))

    def outline(self, caller: Caller, model: str = "") -> Json:
        """The federation's status, without all that grows with the number of requests."""
        with self._view(model).read() as session:
            document = documents.outline(session, True, caller.client)
        return shown_to(caller, document | self._as_it_runs(caller.client))

    def _view(self, model: str) -> Ledger:
        return self.models.named(model, may_be_retired=True).ledger if model else self.ledger

    def _as_it_runs(self, client: str | None) -> Json:
        phase = {"progress": self._models.progress} if self.is_open else _STARTING
        return phase | self._details(client) | {"time": time.time()}

    def _status(self, caller: Caller, name: str, page: Page | None, ledger: Ledger) -> Json:
        progress = {"progress": self._models.progress if self.is_open else None}
        page = page and searchable(caller, page)
        with ledger.read() as session:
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
            settings = lookup.settings(session)
            return documents.request_document(request, settings) | progress

    def cancel(self, caller: Caller, request_id: str) -> Json:
        with self.models.ledger.write() as session:
            request = changeable(session, caller, request_id)
            require_not_retiring(request)
            parts = [part for part in parts_of(request) if not part.result.retired]
            for now in (part.status for part in parts or [request] if part.status not in _UNSERVED):
                fix = " Once it is done, undo it." if now in (Status.RUNNING, Status.DONE) else ""
                fix = " Undo it instead." if now == Status.NOTHING_HELD else fix
                where = " in a model" * (len(parts) > 1)
                raise InputError(f"Request {request.id} is {now}{where}: too late to cancel.{fix}")
            if request.status != Status.CANCELLED:
                _note_taken_back(session, caller, request)
            take_back(session, parts, caller.name)
        self.models.events.emit("request", id=request.id, status=Status.CANCELLED, by=caller.name)
        return self._request(caller, request.id)

    def undo(self, caller: Caller, request_id: str) -> Json:
        with self.models.ledger.write() as session:
            request = changeable(session, caller, request_id)
            parts = [part for part in parts_of(request) if not part.result.retired]
            served = [part for part in parts if part.status in (Status.DONE, Status.NOTHING_HELD)]
            for part in served or [request]:
                require_undoable_now(part, lookup.settings(session, part.model_name))
            job, is_new = take_back(session, parts, caller.name)
            if job is None:
                raise InputError(f"Request {request.id} is of a retired model, and final.")
            if is_new:
                _note_taken_back(session, caller, request)
            document = documents.job_document(job)
        self.wake.set()
        return document

    def audit(self, caller: Caller, request_id: str, model: str = "") -> Json:
        caller.require("operator")
        with self._view(model).read() as session:
            request = lookup.request(session, request_id)
            require_auditable(request)
            parts = [request] if model else parts_of(request)
        names = [one.model_name for one in parts if one.status == Status.DONE]
        live = [name for name in names if not self.models[name].is_retired]
        return self._queue(caller, AuditJob(request=request_id), live or names[:1])

    def retrain(self, caller: Caller, model: str = "") -> Json:
        """Without a `model`: each that has an inexact result, or else the usual one."""
        caller.require("operator")
        owing = []
        for server in () if model else self.models.live:
            with server.ledger.read() as session:
                owing += [server.name] if lookup.inexact(session) else []
        return self._queue(caller, RetrainJob(), owing or [self.models.named(model).name])

    def report(self, caller: Caller, model: str = "") -> Json:
        ledger = self._view(model) if model else self.models.ledger
        html = render(ledger, client=caller.client, shown=partial(shown_to, caller))
        return {"format": 1, "html": html}

    def evaluate(
        self, caller: Caller, threshold: float, positive: str, by: str, model: str = ""
    ) -> Json:
        caller.require("operator")
        server = self.models.named(model)
        question = Question(threshold, positive, column_name(by))
        require_answerable(question, server.settings)
        return self._between_rounds(lambda: evaluation.evaluate(server, question))

    def latest_evaluation(self, caller: Caller, model: str = "") -> Json | None:
        with self.models.named(model).ledger.read() as session:
            return lookup.evaluation(session, caller.client)

    def purge(self, caller: Caller, through: str = "") -> Json:
        """`through` a request, it leaves alone all that was served later, and all that waits."""
        names = [server.name for server in self.models.live]
        return self._queue(caller, PurgeJob(all=not through, through=through), names)

    def train(
        self, caller: Caller, rounds: int, classes: Sequence[str] = (), model: str = ""
    ) -> Json:
        caller.require("operator")
        if not 1 <= rounds <= MAX_ROUNDS:
            raise InputError(f"Give from 1 to {MAX_ROUNDS:,} rounds.")
        server = self.models.named(model)
        if not classes:
            return self._queue(caller, TrainJob(rounds=rounds), [server.name])
        settings = server.settings
        with server.ledger.read() as session:
            purging = any(job.kind == JobKind.PURGE for job in lookup.open_jobs(session))
            if with_classes(settings, classes).class_names != settings.class_names and not purging:
                require_nothing_to_undo(session)
        return self._queue(caller, TrainJob(rounds=rounds, classes=list(classes)), [server.name])

    def write_off(self, caller: Caller, client: str) -> Json:
        caller.require("operator")
        models = self.models
        with self.ledger.read() as session:
            recipients = {site for one in lookup.models(session) for site in one.recipients}
        resolve(Target("client", (client,)), (), natural_order(models.provisioned | recipients))
        owed = [server.name for server in models if may_be_owed(server, client)]
        return self._queue(caller, WriteOffJob(client=client), owed or [models.lead.name])

    def receipt(self, caller: Caller, request_id: str, head: str = "") -> Json:
        receipts = self.models.receipts
        with self.ledger.read() as session:
            return receipts.of(session, visible(session, caller, request_id), head)

    def letter(self, caller: Caller, name: str, subject: str = "") -> Json:
        return self.cases.letter(caller, name, subject)

    def register(self, caller: Caller, page: Page) -> Json:
        secret = self.models.state.secret()
        with self.ledger.read() as session:
            return register(session, searchable(caller, page), caller.client, secret)

    def export(self, caller: Caller, unconfirmed: bool = False, model: str = "") -> Files:
        caller.require("operator", *([] if unconfirmed else ["client"]))
        server = self.models.named(model)
        if caller.client is not None:
            _note_recipient(server, caller.client)
        if self.has_job_loop and self.latest_evaluation(caller, model) is None:
            evaluating = self.models.defer(lambda: evaluation.keep_current(server))
            self.wake.set()
            wait([evaluating], _CARD_SECONDS)  # otherwise its card says that it has none
            evaluating.cancel()
        with self._exporting:  # each holds the whole model in memory
            form = server.model.form
            return export_files(
                server.state, server.ledger, form, caller.client, unconfirmed=unconfirmed
            )

    def erasures(self, caller: Caller, model: str, head: str, name: str = "") -> Json:
        """`model` is the digest of a copy of the model with this `name`."""
        state = self.models.state
        with self._view(name or DEFAULT_MODEL).read() as session:
            if model and not is_confirmed(state, session):
                raise Unavailable(
                    "The sites have yet to confirm that the server's state is the latest. Ask "
                    "again once they have connected."
                )
            return erasures_since(session, model, head) | {"key": state.public_key.read_text()}

    @property
    def _drafts(self) -> Drafts:
        return Drafts(self.models, self._secret, self._simulated)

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
        self.models.events.emit("submitted", quiet=True, id=request.id, kind=kind, by=caller.name)
        self.wake.set()
        if len([*self.models]) > 1:  # the other models' parts are known only to the ledger
            return self._request(caller, request.id)
        return shown_to(caller, documents.request_document(request, self.settings))

    def _request(self, caller: Caller, request_id: str) -> Json:
        with self.ledger.read() as session:
            request = lookup.request(session, request_id)
            return shown_to(caller, documents.request_document(request, lookup.settings(session)))

    def _is_redated(self, request: Request, asked: Asked) -> bool:
        """Whether only its case has given it another reference or date than it was sent with."""
        with self.ledger.read() as session:
            query = select(CaseChange.number).filter_by(case_id=request.case_id, change="corrected")
            is_corrected = session.scalar(query.limit(1)) is not None
        return _asked(request)[:2] == asked[:2] and (is_corrected or request.id != request.case_id)

    def _queue(self, caller: Caller, data: JobData, models: Sequence[str]) -> Json:
        caller.require("operator")
        with self.ledger.write() as session:
            job = lookup.add_job(session, caller.name, data, models)
        self.wake.set()
        return documents.job_document(job)

    def _search(self, targets: Sequence[Target]) -> list[Json]:
        """A sheet can be recorded even if the sites cannot be asked."""
        try:
            return self._between_rounds(lambda: search(self.models.live, targets))
        except (Unavailable, NoModelYet):
            return [{"found": "unknown", "waiting_for": []} for _ in targets]

    def _between_rounds(self, task: Callable[[], T]) -> T:
        future = self.models.defer(task)
        self.wake.set()
        try:
            found: T = future.result(_PREVIEW_SECONDS)
        except TimeoutError:
            future.cancel()
            raise Unavailable("This waits for the current round to end. Try later.") from None
        return found

    def _details(self, client: str | None) -> Json:
        state = State(self._federation.settings.state)
        models = self._models if self.is_open else None
        found = conditions(self._federation, models, read_kit_status(state), client)
        if client is not None:
            return {"console": self.details.get("console"), **found}
        found["server_problems"] += filter(None, (sender.problem for sender in self.webhooks))
        return found | self.details


def _note_recipient(server: Server, client: str) -> None:
    """Before it gets a model, so that every later purge waits for it."""
    if client not in server.provisioned:
        raise NotAllowed(f"Client {client} is no site of this model, and does not get it.")
    with server.ledger.write() as session:
        if client in lookup.departed_clients(session):
            raise NotAllowed(f"Client {client} has left, and gets no further model.")
        model = lookup.model(session)
        if model.retired_at:
            raise InputError(f"The model {model.name} is retired.")
        model.recipients = natural_order({*model.recipients, client})


def _holding_up(session: Session, client: str | None) -> Json:
    query = select(Request.id, Request.waiting_for).filter_by(status=Status.WAITING)
    parts = session.execute(query, execution_options=EVERY_MODEL)
    waits = {(request, name) for request, names in parts for name in names}
    return Counter(name for _, name in sorted(waits) if client in (None, name))


def _note_taken_back(session: Session, caller: Caller, request: Request) -> None:
    details = {"request": request.id}
    change = CaseChange(
        case_id=request.case_id, by=caller.name, change="taken-back", details=details
    )
    session.add(change)


def _asked(request: Request) -> Asked:
    return Target.from_json(request.target), request.method, request.reference, request.received_at
