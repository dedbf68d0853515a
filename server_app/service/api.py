"""What callers can ask for, and who may. Changes are only queued; the job loop makes them."""

import hmac
import threading
import time
from collections import Counter
from dataclasses import replace

from sqlalchemy.orm import Session

from server_app.jobs.audit import require_auditable
from server_app.jobs.dry_run import dry_run
from server_app.jobs.undo import require_undoable
from server_app.kit_status import read_kit_status
from server_app.ledger import documents, lookup
from server_app.ledger.database import Ledger
from server_app.ledger.records import (
    AuditJob,
    JobData,
    PurgeJob,
    RetrainJob,
    TrainJob,
    UndoJob,
    WriteOffJob,
)
from server_app.ledger.requests import new_request, set_status
from server_app.ledger.tables import Request
from server_app.report.page import render
from server_app.server import Server
from server_app.service.confidentiality import shown_to
from server_app.service.intake import Intake
from server_app.service.tokens import Caller, NotAllowed
from server_app.state import State
from strategies.messaging.federation import Federation
from strategies.queries.preconditions import require_unambiguous
from unlearning.documents import Json, Status
from unlearning.errors import InputError, Unavailable
from unlearning.registry import require_able
from unlearning.targets import Target, natural_order, resolve

MAX_ROUNDS = 10_000
_STARTING_SECONDS = 60
_PREVIEW_SECONDS = 600


class RequestApi:
    def __init__(self, ledger: Ledger, federation: Federation) -> None:
        self.ledger = ledger
        self._federation = federation
        self.wake = threading.Event()  # set when the job loop has something to do
        self.details: Json = {}  # added to the federation's status
        self._intake = Intake(ledger)
        self._open = threading.Event()

    def open(self, server: Server) -> None:
        """Until now only `status` could be answered: the classes and clients were not known."""
        self._server = server
        self._secret = server.state.secret()
        with self.ledger.read() as session:
            self._simulated = bool(lookup.facts(session).simulated_clients)
        self._open.set()

    @property
    def server(self) -> Server:
        if not self._open.wait(_STARTING_SECONDS):
            raise Unavailable("The federation is still waiting for its clients. Try again later.")
        return self._server

    def forget(
        self, caller: Caller, asked: Target, method: str = "", key: str = "", dry_run: bool = False
    ) -> Json:
        caller.require("operator", "client")
        server, settings = self.server, self.server.settings
        asked = _confined(caller, asked).pseudonymised(self._secret)
        target = resolve(asked, settings.class_names, natural_order(server.clients.snapshot.known))
        method = method or settings.method
        require_able(method, target, settings)
        require_unambiguous(target, settings, self._simulated)
        if dry_run:
            return shown_to(caller, {"target": str(asked)} | self._preview(target, method))
        # Callers may build keys from personal ids, so keys are stored hashed too.
        hashed = hmac.digest(self._secret, f"key:{key}".encode(), "sha256").hex() if key else None
        request = self._intake.record(new_request(target, str(asked), method, caller.name, hashed))
        if (Target.from_json(request.target), request.method) != (target, method):
            raise InputError(
                f"That key already belongs to request {request.id}, which asks for something "
                "else. Use a new key."
            )
        server.events.emit("submitted", quiet=True, id=request.id, kind=target.kind, by=caller.name)
        self.wake.set()
        return shown_to(caller, documents.request_document(request, settings))

    def status(self, caller: Caller, name: str = "") -> Json:
        return shown_to(caller, self._status(caller, name))

    def _status(self, caller: Caller, name: str) -> Json:
        progress = {"progress": self._server.progress if self._open.is_set() else None}
        with self.ledger.read() as session:
            if not name:
                document = documents.summary(session, running=True, client=caller.client)
                starting = {} if self._open.is_set() else {"phase": "starting"}
                details = self._details(session, caller.client)
                return document | starting | progress | details | {"time": time.time()}
            job = lookup.job(session, name)
            if job and (caller.client is None or job.requester == caller.name):
                return documents.job_document(job) | progress
            request, settings = _visible(session, caller, name), documents.stored_settings(session)
            return documents.request_document(request, settings) | progress

    def cancel(self, caller: Caller, request_id: str) -> Json:
        settings = self.server.settings
        with self.ledger.write() as session:
            request = _changeable(session, caller, request_id)
            if (now := request.status) not in (Status.QUEUED, Status.WAITING, Status.CANCELLED):
                fix = " Once it is done, undo it." if now in (Status.RUNNING, Status.DONE) else ""
                raise InputError(f"Request {request.id} is {now}: too late to cancel.{fix}")
            set_status(request, Status.CANCELLED)
        self.server.events.emit("request", id=request.id, status=Status.CANCELLED, by=caller.name)
        return documents.request_document(request, settings)

    def undo(self, caller: Caller, request_id: str) -> Json:
        settings = self.server.settings
        with self.ledger.write() as session:
            request = _changeable(session, caller, request_id)
            require_undoable(request)
            until = documents.undo_until(request, settings)
            if until is not None and until <= time.time():
                raise InputError(
                    f"Request {request.id} could be undone until {documents.timestamp(until)} "
                    "(undo-hours), and is about to be purged."
                )
            job = lookup.add_job(session, caller.name, UndoJob(request=request.id))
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
        caller.require("operator", "auditor")
        return {"format": 1, "html": render(self.server.ledger)}

    def purge(self, caller: Caller) -> Json:
        return self._queue(caller, PurgeJob(all=True))

    def train(self, caller: Caller, rounds: int) -> Json:
        if not 1 <= rounds <= MAX_ROUNDS:
            raise InputError(f"Give from 1 to {MAX_ROUNDS:,} rounds.")
        return self._queue(caller, TrainJob(rounds=rounds))

    def write_off(self, caller: Caller, client: str) -> Json:
        caller.require("operator")
        resolve(Target("client", (client,)), (), natural_order(self.server.clients.snapshot.known))
        return self._queue(caller, WriteOffJob(client=client))

    def receipt(self, caller: Caller, request_id: str) -> Json:
        receipts = self.server.receipts
        with self.ledger.read() as session:
            return receipts.of(session, _visible(session, caller, request_id))

    def _queue(self, caller: Caller, data: JobData) -> Json:
        caller.require("operator")
        with self.server.ledger.write() as session:
            job = lookup.add_job(session, caller.name, data)
        self.wake.set()
        return documents.job_document(job)

    def _preview(self, target: Target, method: str) -> Json:
        future = self.server.defer(lambda: dry_run(self.server, target, method))
        self.wake.set()
        try:
            document: Json = future.result(_PREVIEW_SECONDS)
        except TimeoutError:
            future.cancel()
            raise Unavailable("A dry run waits for the current round to end. Try later.") from None
        return document

    def _details(self, session: Session, client: str | None) -> Json:
        """A client learns only what concerns itself."""
        federation, kit = self._federation, read_kit_status(State(self._federation.settings.state))
        now = federation.clients.snapshot
        waiting = lookup.requests_with(session, Status.WAITING)
        about_clients: Json = {
            "unresponsive": natural_order(now.unresponsive),
            "client_problems": dict(now.problems),
            "holding_up": Counter(name for request in waiting for name in request.waiting_for),
        }
        if client is not None:
            return {
                "unresponsive": [client] if client in about_clients.pop("unresponsive") else [],
                **{k: {client: v[client]} if client in v else {} for k, v in about_clients.items()},
            }
        revoked = frozenset() if kit.admitted is None else now.known - {*kit.admitted}
        store = self._server.store if self._open.is_set() else None
        damaged = [str(store.damage(part)) for part in sorted(store.known_damaged)] if store else []
        return {
            "online": natural_order(now.online),
            "offline": natural_order(now.known - now.online - revoked),
            "revoked": natural_order(revoked),
            "refused_nodes": list(now.refused),
            "server_problems": [*filter(None, [kit.problem]), *damaged[:1]],
            **about_clients,
            **self.details,
        }


def _confined(caller: Caller, target: Target) -> Target:
    if caller.client is None:
        return target
    others = set(target.values) - {caller.client} if target.kind == "client" else set()
    if others or target.at not in (None, caller.client):
        raise NotAllowed(f"This token may ask only about the data of client {caller.client}.")
    return replace(target, at=caller.client)


def _visible(session: Session, caller: Caller, request_id: str) -> Request:
    request = lookup.request(session, request_id)
    if caller.client not in (None, request.client):
        raise NotAllowed(f"This token may ask only about the requests of client {caller.client}.")
    return request


def _changeable(session: Session, caller: Caller, request_id: str) -> Request:
    caller.require("operator", "client")
    request = _visible(session, caller, request_id)
    if caller.role == "client" and request.requester != caller.name:
        raise NotAllowed("A client may withdraw only the requests that it made. Ask the operator.")
    return request
