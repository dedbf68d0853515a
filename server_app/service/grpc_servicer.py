"""The gRPC adapter of the request API: tokens, rate limits and status codes."""

import json
import threading
import time
from collections.abc import Callable

import grpc

from server_app.ledger.database import DISK_ERRORS
from server_app.ledger.tables import Json
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller, NotAllowed, NotAuthenticated, authenticate
from server_app.service.v1 import requests_pb2 as pb
from server_app.service.v1.requests_pb2_grpc import RequestsServicer
from unlearning.errors import FedforgetError, InputError, Unavailable
from unlearning.targets import Target

Code = grpc.StatusCode


class TooFast(InputError):
    pass


_CODES = (
    (NotAuthenticated, Code.UNAUTHENTICATED),
    (NotAllowed, Code.PERMISSION_DENIED),
    (TooFast, Code.RESOURCE_EXHAUSTED),
    (InputError, Code.INVALID_ARGUMENT),
    (Unavailable, Code.FAILED_PRECONDITION),
    (FedforgetError, Code.INTERNAL),
)
_MAX_DETAILS = 2000  # characters: gRPC drops a status that outgrows its metadata limit


class RateLimit:
    """A bucket for each token, which holds a minute's calls and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def take(self, name: str) -> None:
        with self._lock:
            now = time.monotonic()
            left, then = self._buckets.get(name, (self.per_minute, now))
            left = min(self.per_minute, left + (now - then) * self.per_minute / 60)
            if left < 1:
                raise TooFast(
                    f"This token has made more than {self.per_minute} calls a minute "
                    "(requests-per-minute). Nothing was recorded. Slow down, or put several ids "
                    "in one request."
                )
            self._buckets[name] = left - 1, now


class Servicer(RequestsServicer):
    def __init__(self, api: RequestApi, per_minute: int) -> None:
        self.api = api
        self.limit = RateLimit(per_minute)

    def Forget(self, request: pb.ForgetCall, context: grpc.ServicerContext) -> pb.Document:
        def forget(caller: Caller) -> Json:
            target = Target(request.kind, tuple(dict.fromkeys(request.values)), request.at or None)
            return self.api.forget(caller, target, request.method, request.key, request.dry_run)

        return self._answer(context, forget)

    def Status(self, request: pb.IdCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.status(caller, request.id))

    def Cancel(self, request: pb.IdCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.cancel(caller, request.id))

    def Undo(self, request: pb.IdCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.undo(caller, request.id))

    def Purge(self, request: pb.PurgeCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, self.api.purge)

    def Train(self, request: pb.TrainCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.train(caller, request.rounds))

    def Receipt(self, request: pb.IdCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.receipt(caller, request.id))

    def Audit(self, request: pb.IdCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.audit(caller, request.id))

    def Retrain(self, request: pb.RetrainCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, self.api.retrain)

    def Report(self, request: pb.ReportCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, self.api.report)

    def WriteOff(self, request: pb.WriteOffCall, context: grpc.ServicerContext) -> pb.Document:
        return self._answer(context, lambda caller: self.api.write_off(caller, request.client))

    def _answer(self, context: grpc.ServicerContext, act: Callable[[Caller], Json]) -> pb.Document:
        header = str(dict(context.invocation_metadata()).get("authorization", ""))
        try:
            caller = authenticate(self.api.ledger, header.removeprefix("Bearer ").strip())
            self.limit.take(caller.name)
            document = act(caller)
        except FedforgetError as error:
            code = next(code for kind, code in _CODES if isinstance(error, kind))
            context.abort(code, str(error)[:_MAX_DETAILS])
        except DISK_ERRORS as error:
            cause = getattr(error, "orig", error)
            context.abort(
                Code.INTERNAL,
                f"The server cannot write its ledger ({cause}), so nothing was recorded. "
                "Free some disk space there, then ask again.",
            )
        status = document.get("status") or document.get("phase")
        return pb.Document(id=document.get("id"), status=status, json=json.dumps(document))
