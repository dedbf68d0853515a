"""Checking the replies of one exchange against what was declared and recorded."""

from collections.abc import Mapping

from flwr.app import Message

from strategies import codec
from strategies.messaging.aggregation import Replies
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.context import Cost, JobContext
from strategies.messaging.instruction import Instructions
from strategies.messaging.meter import CostMeter
from strategies.messaging.spool import Spool
from unlearning.errors import InputError, WorkError, from_client
from unlearning.protocol.declarations import NOT_FINITE, Undeclared, as_sent
from unlearning.protocol.headers import ClientHeader, Failure, ManifestRecord
from unlearning.protocol.steps import READY
from unlearning.protocol.targets import natural_order
from unlearning.tensors import Reply, Tensors

_DECLINING = ("unavailable", "obstructed", "declined")


class RuntimeLost(Exception):
    """Flower's simulation engine has lost a worker. Only a new run gets it back."""


class Inbox:
    def __init__(
        self,
        asks: Instructions,
        context: JobContext,
        clients: ClientManager,
        meter: CostMeter,
        directory: str,
    ) -> None:
        self.asks = asks
        self.context = context
        self._clients = clients
        self._meter = meter
        self._senders = {member.node: c for c, member in clients.online.items() if c in asks}
        self._spool = Spool(directory)
        self._received: dict[str, Mapping[str, Tensors]] = {}
        self._refusals: dict[str, Undeclared] = {}

    def receive(self, message: Message) -> None:
        if message.has_error():
            if self._clients.simulated:
                raise RuntimeLost(message.error.reason)
        elif client := self._senders.pop(message.metadata.src_node_id, None):
            try:
                self._received[client] = self._spool.held(self._opened(client, message))
            except Undeclared as error:  # the others are awaited, or they would pile up
                self._refusals[client] = error

    def close(self, may_resend: bool) -> tuple[Replies, list[str]]:
        """The usable replies, and the clients that have lost something and need it again."""
        online = self._clients.online
        replies = self._received
        self._clients.publish()
        for client in natural_order(self._refusals):
            raise WorkError(f"The reply of client {client} was refused: {self._refusals[client]}.")
        failures = {c: f for c in natural_order(replies) if (f := online[c].header.failure)}
        declining = (*_DECLINING, *([] if may_resend else ["resend"]))
        for client in [c for c, failure in failures.items() if failure.kind in declining]:
            self._clients.decline_reasons[client] = failures.pop(client).message
            del replies[client]
        for client in [c for c, failure in failures.items() if failure.kind == "stale"]:
            del replies[client], failures[client]
        lasting = {c: f for c, f in failures.items() if f.kind != "resend"}
        _raise_for(lasting, bool(self.context.history) and len(lasting) == len(replies) > 1)
        usable = {client: reply for client, reply in replies.items() if client not in failures}
        return Replies(self.asks, usable), list(failures)

    def _opened(self, client: str, message: Message) -> Reply:
        header = codec.decode_header(message.content, ClientHeader)
        instruction = self.asks[client]
        member = self._clients.online[client]
        if header.hello is not None or header.client not in (client, None):
            raise Undeclared("its header is not that of this client's reply")
        expects = as_sent(instruction.expects, is_masked=bool(instruction.attempt))
        reply = codec.decode_groups(message.content, {} if header.failure else expects)
        if not header.failure and instruction.computes:
            known = self.context.manifests.get(client)
            _require_recorded(instruction.rows == "new", header.manifest, known)
        member.header = header
        self._clients.note_lists(client, header)
        member.data = header.data or member.data
        member.note_obstacle(instruction, header.failure)
        # One that declines is asked whether it is ready before the others work with it again.
        declines = header.failure and header.failure.kind in _DECLINING
        if declines or instruction.attempt or instruction.step == READY:
            member.nonce = "" if declines else header.nonce
        if header.data and header.data.blocking:  # it may have left out a part of its answer
            self._clients.decline_reasons[client] = header.data.blocking
        if header.rows is not None:
            self._clients.rows[client] = header.rows
        size = codec.payload_bytes(reply)
        self._meter.charge(Cost(bytes_up=size, largest_message=size, flops=header.flops))
        return reply


def _require_recorded(new: bool, used: ManifestRecord | None, known: ManifestRecord | None) -> None:
    """An answer counts only if it comes from the manifest that the model was trained from."""
    if new or (known and not known.stamp):  # the server has yet to learn its stamp
        if used is None:
            raise Undeclared("it does not say which rows it was computed from")
    elif known and (used is None or used.stamp != known.stamp):
        raise Undeclared("it comes from another manifest than the one that the server recorded")


def _raise_for(failures: dict[str, Failure], everyone: bool) -> None:
    for client, failure in failures.items():
        text = from_client(client, failure.message)
        if failure.kind == "input":
            raise InputError(text)
        if everyone and NOT_FINITE in text:
            text = (
                "Every client's update holds NaN or infinity, so the cause is the model or the "
                "learning rate, and no single client. If an earlier training has spoilt the "
                "model, train it again from the start: fedforget retrain"
            )
        raise WorkError(text)
