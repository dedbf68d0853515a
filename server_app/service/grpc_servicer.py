"""The gRPC adapter of the request API: tokens, rate limits and status codes."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc

from server_app.ledger.cases.listing import CasePage
from server_app.ledger.database import DISK_ERRORS, Ledger, unwritable
from server_app.ledger.paging import Page
from server_app.service.access import TooFast
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller, NotAllowed, NotAuthenticated, authenticate
from server_app.service.v1 import requests_pb2 as pb
from server_app.service.v1.requests_pb2_grpc import RequestsServicer
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.export.files import Files
from unlearning.protocol.documents import PAGE, Json, SheetRow
from unlearning.protocol.targets import Target

Code = grpc.StatusCode
SERVICE = pb.DESCRIPTOR.services_by_name["Requests"].full_name


_CODES = (
    (NotAuthenticated, Code.UNAUTHENTICATED),
    (NotAllowed, Code.PERMISSION_DENIED),
    (TooFast, Code.RESOURCE_EXHAUSTED),
    (InputError, Code.INVALID_ARGUMENT),
    (Unavailable, Code.FAILED_PRECONDITION),
    (FedforgetError, Code.INTERNAL),
)
_MAX_DETAILS = 2000  # characters: gRPC drops a status that outgrows its metadata limit


_CHUNK_BYTES = 2**20


def _forget(api: RequestApi, caller: Caller, call: pb.ForgetCall) -> Json:
    target = Target(call.kind, tuple(dict.fromkeys(call.values)), call.at or None, call.near)
    tracking = call.reference, call.received
    return api.forget(caller, target, call.method, call.key, call.dry_run, *tracking, call.model)


def _lookup(api: RequestApi, caller: Caller, call: pb.LookupCall) -> Json:
    target = Target("subject", (call.subject,), call.at or None)
    return api.lookup(caller, target, call.key, call.reference, call.received)


def _evaluate(api: RequestApi, caller: Caller, call: pb.EvaluateCall) -> Json:
    threshold = call.threshold if call.HasField("threshold") else 0.5
    return api.evaluate(caller, threshold, call.positive, call.by, call.model)


def _id_of(call: pb.IdCall) -> str:
    if call.model:
        raise InputError("This call is for all models. Leave out the model.")
    return call.id


def _page(call: pb.PageCall) -> Page:
    filters = call.only, call.client, call.reference, call.subject
    return Page(call.limit or PAGE, call.before, *filters)


def _status(api: RequestApi, caller: Caller, call: pb.StatusCall) -> Json:
    if call.id and call.HasField("page"):
        raise InputError("A page is of the whole federation. Leave out the id, or the page.")
    page = _page(call.page) if call.HasField("page") else None
    return api.status(caller, call.id, page, call.model)


def _cases(call: pb.CasesCall) -> CasePage:
    filters = call.only, call.client, call.held_by, call.sheet, call.search
    return CasePage(call.limit or PAGE, call.after, *filters)


def _correct(api: RequestApi, caller: Caller, call: pb.CorrectCall) -> Json:
    return api.cases.correct(caller, call.id, call.subject, call.at, call.received, call.reference)


def _chunks(files: Files) -> Iterator[pb.Chunk]:
    for name, content in files.items():
        for start in range(0, len(content) or 1, _CHUNK_BYTES):
            yield pb.Chunk(file=name, data=content[start : start + _CHUNK_BYTES])


def _import(api: RequestApi, caller: Caller, call: pb.ImportCall) -> Json:
    rows = [SheetRow(*(getattr(row, name) for name in SheetRow._fields)) for row in call.rows]
    return api.import_rows(caller, rows, call.method, call.dry_run)


_RPCS: dict[str, Callable[[RequestApi, Caller, Any], Json]] = {
    "Forget": _forget,
    "Status": _status,
    "Cancel": lambda api, caller, call: api.cancel(caller, _id_of(call)),
    "Undo": lambda api, caller, call: api.undo(caller, _id_of(call)),
    "Purge": lambda api, caller, call: api.purge(caller),
    "Train": lambda api, caller, call: api.train(caller, call.rounds, call.classes, call.model),
    "Receipt": lambda api, caller, call: api.receipt(caller, call.id, call.head),
    "Register": lambda api, caller, call: api.register(caller, _page(call)),
    "Import": _import,
    "Letter": lambda api, caller, call: api.letter(caller, call.id, call.subject),
    "Erasures": lambda api, caller, c: api.erasures(caller, c.model, c.receipt_head, c.model_name),
    "Audit": lambda api, caller, call: api.audit(caller, call.id, call.model),
    "Retrain": lambda api, caller, call: api.retrain(caller, call.model),
    "Evaluate": _evaluate,
    "Lookup": _lookup,
    "AddModel": lambda api, caller, call: api.add_model(caller, call.name, dict(call.settings)),
    "Models": lambda api, caller, call: api.list_models(caller),
    "RetireModel": lambda api, caller, call: api.retire_model(caller, call.name),
    "Report": lambda api, caller, call: api.report(caller, call.model),
    "WriteOff": lambda api, caller, call: api.write_off(caller, call.client),
    "Cases": lambda api, caller, call: api.cases.listed(caller, _cases(call)),
    "CaseRegister": lambda api, caller, call: api.cases.register(caller, _cases(call)),
    "Case": lambda api, caller, call: api.cases.one(caller, _id_of(call)),
    "CorrectCase": _correct,
    "RetryCase": lambda api, caller, call: api.cases.retry(caller, call.id, call.near, call.method),
    "WithdrawCase": lambda api, caller, call: api.cases.withdraw(caller, _id_of(call)),
    "ExtendCase": lambda api, caller, c: api.cases.extend(caller, c.id, c.until, c.reason),
    "MarkSent": lambda api, caller, call: api.cases.mark_sent(caller, call.id, call.state),
}


class TokenFirst(grpc.ServerInterceptor):
    """It refuses a call without a token at once. gRPC would read its whole message first."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def intercept_service(self, continuation: Callable[..., Any], handler_call_details: Any) -> Any:
        if handler_call_details.method.startswith(f"/{SERVICE}/"):
            try:
                with suppress(*DISK_ERRORS):  # the call itself reports those
                    authenticate(self._ledger, _token_in(handler_call_details.invocation_metadata))
            except NotAuthenticated as error:
                why = str(error)
                return grpc.stream_unary_rpc_method_handler(
                    lambda _, context: context.abort(Code.UNAUTHENTICATED, why)
                )
        return continuation(handler_call_details)


def _token_in(metadata: Any) -> str:
    return str(dict(metadata).get("authorization", "")).removeprefix("Bearer ").strip()


class Servicer(RequestsServicer):
    def __init__(self, api: RequestApi) -> None:
        self.api = api
        for name in _RPCS:
            setattr(self, name, functools.partial(self._answer, name))

    def Export(self, request: pb.ExportCall, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._calling(context) as caller:
            files = self.api.export(caller, request.unconfirmed, request.model)
        yield from _chunks(files)

    def Letters(self, request: pb.CasesCall, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._calling(context) as caller:
            files = self.api.cases.letters(caller, _cases(request))
        yield from _chunks(files)

    def _answer(self, rpc: str, call: Any, context: grpc.ServicerContext) -> pb.Document:
        with self._calling(context) as caller:
            document = _RPCS[rpc](self.api, caller, call)
        status = document.get("status") or document.get("state") or document.get("phase")
        return pb.Document(id=document.get("id"), status=status, json=json.dumps(document))

    @contextmanager
    def _calling(self, context: grpc.ServicerContext) -> Iterator[Caller]:
        token = _token_in(context.invocation_metadata())
        try:
            yield self.api.admit(authenticate(self.api.ledger, token))
        except FedforgetError as error:
            code = next(code for kind, code in _CODES if isinstance(error, kind))
            context.abort(code, str(error)[:_MAX_DETAILS])
        except DISK_ERRORS as error:
            context.abort(Code.INTERNAL, unwritable(error))
