"""Frequent heartbeats during a slow upload, by which the server tells it from a stalled one."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
from flwr.common.constant import HEARTBEAT_CALL_TIMEOUT, HEARTBEAT_DEFAULT_INTERVAL
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import PushObjectRequest
from flwr.proto.node_pb2 import Node

_BEAT_SECONDS = 2


class UploadHeartbeats(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, connect: Callable[[], grpc.Channel]) -> None:
        """`connect` must give another connection, or the heartbeats would queue behind the data."""
        self._connect = connect

    def intercept_unary_unary(
        self, continuation: Callable[..., Any], client_call_details: Any, request: Any
    ) -> Any:
        if not isinstance(request, PushObjectRequest):
            return continuation(client_call_details, request)
        ended = threading.Event()
        threading.Thread(target=self._beat, args=(request.node, ended), daemon=True).start()
        try:
            return continuation(client_call_details, request)
        finally:
            ended.set()

    def _beat(self, node: Node, ended: threading.Event) -> None:
        if ended.wait(_BEAT_SECONDS):
            return
        beat = SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL)
        with self._connect() as channel:
            while not ended.is_set():
                with suppress(grpc.RpcError):
                    FleetStub(channel).SendNodeHeartbeat(beat, timeout=HEARTBEAT_CALL_TIMEOUT)
                ended.wait(_BEAT_SECONDS)
