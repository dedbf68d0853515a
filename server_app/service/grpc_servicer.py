"""The gRPC adapter of the request API: tokens, rate limits and status codes."""

import functools
import json
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from server_app.ledger.database import DISK_ERRORS
from server_app.service.api import RequestApi
from server_app.service.tokens import Caller, NotAllowed, NotAuthenticated, authenticate
from server_app.service.v1 import requests_pb2 as pb
from server_app.service.v1.requests_pb2_grpc import RequestsServicer
from unlearning.documents import Json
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


def _forget(api: RequestApi, caller: Caller, call: pb.ForgetCall) -> Json:
    target = Target(call.kind, tuple(dict.fromkeys(call.values)), call.at or None)
    return api.forget(caller, target, call.method, call.key, call.dry_run)


_RPCS: dict[str, Callable[[RequestApi, Caller, Any], Json]] = {
    "Forget": _forget,
    "Status": lambda api, caller, call: api.status(caller, call.id),
    "Cancel": lambda api, caller, call: api.cancel(caller, call.id),
    "Undo": lambda api, caller, call: api.undo(caller, call.id),
    "Purge": lambda api, caller, call: api.purge(caller),
    "Train": lambda api, caller, call: api.train(caller, call.rounds),
    "Receipt": lambda api, caller, call: api.receipt(caller, call.id),
    "Audit": lambda api, caller, call: api.audit(caller, call.id),
    "Retrain": lambda api, caller, call: api.retrain(caller),
    "Report": lambda api, caller, call: api.report(caller),
    "WriteOff": lambda api, caller, call: api.write_off(caller, call.client),
}


class Servicer(RequestsServicer):
    def __init__(self, api: RequestApi, per_minute: int) -> None:
        self.api, self.limit = api, RateLimit(per_minute)
        for name in _RPCS:
            setattr(self, name, functools.partial(self._answer, name))

    def _answer(self, rpc: str, call: Any, context: grpc.ServicerContext) -> pb.Document:
        header = str(dict(context.invocation_metadata()).get("authorization", ""))
        try:
            caller = authenticate(self.api.ledger, header.removeprefix("Bearer ").strip())
            self.limit.take(caller.name)
            document = _RPCS[rpc](self.api, caller, call)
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
