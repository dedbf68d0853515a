"""Calls to the request service, with gRPC's errors put into words."""

import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from server_app.service.profile import MAX_MESSAGE_BYTES, Profile, is_loopback
from server_app.service.v1.requests_pb2_grpc import RequestsStub
from unlearning.errors import InputError, WorkError

Code = grpc.StatusCode
_CALLERS_FAULT = (
    Code.INVALID_ARGUMENT,
    Code.UNAUTHENTICATED,
    Code.PERMISSION_DENIED,
    Code.RESOURCE_EXHAUSTED,
)
_CALL_SECONDS = 660  # a dry run may wait ten minutes for a round to end
_CONNECT_SECONDS = 3
# Proxies and NAT drop a silent connection, often after a minute. The server must allow this rate.
_PING_MILLISECONDS = 30_000


def open_channel(address: str, authority: bytes) -> grpc.Channel:
    """It follows `https_proxy` and `no_proxy`, as a node does, except to this machine."""
    options = {
        "grpc.enable_http_proxy": int(not is_loopback(address.rpartition(":")[0].strip("[]"))),
        "grpc.max_receive_message_length": -1,
        "grpc.use_local_subchannel_pool": 1,
        "grpc.keepalive_time_ms": _PING_MILLISECONDS,
        "grpc.keepalive_timeout_ms": _PING_MILLISECONDS,
        "grpc.http2.ping_timeout_ms": _PING_MILLISECONDS,
        "grpc.http2.max_pings_without_data": 0,  # no limit
    }
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), [*options.items()])


class Channel:
    """It reads the profile anew after a failure: a restarted server may have another port."""

    def __init__(self, profile: Path) -> None:
        self._path = profile
        self._channel: grpc.Channel | None = None

    def call(
        self, name: str, message: Message, may_wait: Callable[[], bool], repeatable: bool = True
    ) -> dict[str, Any]:
        """While `may_wait()`, wait for the server. A `repeatable` call is also sent again."""
        return self._call(
            name, message, may_wait, repeatable, lambda one: dict(json.loads(one.json))
        )

    def files(self, name: str, message: Message, may_wait: Callable[[], bool]) -> dict[str, bytes]:
        return self._call(name, message, may_wait, True, _joined)

    def _call(
        self,
        name: str,
        message: Message,
        may_wait: Callable[[], bool],
        repeatable: bool,
        read: Callable[[Any], dict[str, Any]],
    ) -> dict[str, Any]:
        if message.ByteSize() > MAX_MESSAGE_BYTES:
            raise InputError("The request is larger than 16 MiB. Split it into several.")
        while True:
            sent = False
            try:
                stub, token = self._connected()
                sent = True
                metadata = [("authorization", f"Bearer {token}")]
                reply = getattr(stub, name)(message, timeout=_CALL_SECONDS, metadata=metadata)
                return read(reply)
            except grpc.FutureTimeoutError:
                cause = "it does not answer, or its certificate is not from the profile's authority"
            except FileNotFoundError:
                cause = "it has not started yet"
            except grpc.RpcError as error:
                if not _is_broken_connection(error):
                    kind = InputError if error.code() in _CALLERS_FAULT else WorkError
                    raise kind(error.details()) from None
                cause = "the connection broke"
            self.close()
            if sent and not repeatable:
                raise WorkError(
                    f"The job may or may not be queued: {cause}. See `fedforget status`."
                )
            if not may_wait():
                raise WorkError(
                    f"Cannot reach the server of {self._path}: {cause}. Check that "
                    "the server is running and, behind a proxy, https_proxy and no_proxy."
                )
            time.sleep(0.5)

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
            self._channel = None

    def _connected(self) -> tuple[RequestsStub, str]:
        if self._channel is None:
            if not self._path.exists():
                raise FileNotFoundError
            profile = Profile.read(self._path)
            channel = open_channel(profile.address, profile.ca.encode())
            self._channel = channel
            self._ready = (RequestsStub(channel), profile.token)
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
        return self._ready


def _joined(chunks: Iterable[Any]) -> dict[str, bytes]:
    pieces: dict[str, list[bytes]] = {}
    for chunk in chunks:
        pieces.setdefault(chunk.file, []).append(chunk.data)
    return {name: b"".join(pieces.pop(name)) for name in list(pieces)}


def _is_broken_connection(error: grpc.RpcError) -> bool:
    """gRPC gives a reply that cannot be decrypted the same code as a fault in the server."""
    torn = error.code() == Code.UNKNOWN and str(error.details()).startswith("Stream removed")
    return torn or error.code() == Code.UNAVAILABLE
