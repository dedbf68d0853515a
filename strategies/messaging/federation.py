"""The clients as a Strategy sees them: by name, through the codec, with deadlines."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from strategies.messaging import codec
from strategies.messaging.client_manager import IN_FLIGHT, ClientManager, ConnectedClient
from strategies.messaging.codec import (
    ClientHeader,
    ManifestRecord,
    RecoveryRecord,
    RowChoice,
    ServerHeader,
    TensorSpec,
    Undeclared,
)
from strategies.messaging.context import Cost, JobContext
from strategies.messaging.model import Model, Part
from strategies.messaging.replies import Replies, Spool
from unlearning.advice import forget_command
from unlearning.errors import InputError, Unavailable, WorkError, from_client, listing
from unlearning.registry import erasing_method
from unlearning.settings import Settings
from unlearning.targets import Target, natural_order
from unlearning.tensors import Reply, size_in_bytes

_WITHOUT_MODEL = ("remember", "purge", "data", "rebuild", "list-deleted")  # steps
_LISTED_REASONS = 10
_POSTED_SECONDS = 300  # after which a posted message counts as lost


class RuntimeLost(Exception):
    """Flower's simulation engine has lost a worker. Only a new run gets it back."""


@dataclass(frozen=True)
class Instruction:
    """What one client is asked to do, and all that it may answer."""

    step: str
    expects: Mapping[str, TensorSpec] = field(default_factory=dict)
    models: tuple[Model, ...] = ()  # cached by the client, so each part is sent once
    tensors: Part | None = None  # for this round alone
    arguments: Mapping[str, Any] = field(default_factory=dict)
    extra_tensors: Part | None = None  # likewise, of another kind
    round: int = 0
    rows: RowChoice = "current"
    scored: bool = False  # whether `given` on `models` is a whole model, to score for a curve


@dataclass(frozen=True)
class _Payload:
    """A part, ready to be sent."""

    declared: TensorSpec
    record: ArrayRecord
    size: int


class _Posted(NamedTuple):
    client: str
    member: ConnectedClient  # a node that has connected anew will never answer
    expiry: float


class Federation(ClientManager):
    def __init__(self, grid: Grid, settings: Settings, secret: bytes) -> None:
        super().__init__(grid)
        self.settings = settings
        self.base = ""  # the base's digest, once it is known
        self.text_base = ""  # that of retrieval's text model
        self.recovery_record: RecoveryRecord | None = (
            None  # it goes along to each client that lacks it
        )
        self.rows: dict[str, int] = {}  # by client: rows trained on, as of its last count
        self.total = Cost()
        self._secret = secret
        self._meters = [self.total]
        self._overdue: set[str] = set()
        self._excuses: dict[str, str] = {}  # by client: why it declined its latest message
        self._posted: dict[str, _Posted] = {}  # by message

    @contextmanager
    def metered(self) -> Iterator[Cost]:
        """Yield the cost of the block, which is complete when it ends."""
        cost, start = Cost(), time.monotonic()
        self._meters.append(cost)
        try:
            yield cost
        finally:
            self._meters.pop()
            cost.seconds += time.monotonic() - start

    @contextmanager
    def unmetered(self) -> Iterator[None]:
        """Keep the block's time and traffic out of the cost of the work that it interrupts."""
        meters, self._meters, start = self._meters, [self.total], time.monotonic()
        try:
            yield
        finally:
            self._meters = meters
            for meter in meters[1:]:
                meter.seconds -= time.monotonic() - start

    def charge(self, cost: Cost) -> None:
        for meter in self._meters:
            meter.add(cost)

    def refresh(self) -> None:
        """Bring `online` up to date."""
        self.handshake(
            lambda: codec.encode(self._header(step="hello"), {}, {}), self.settings.reply_seconds
        )
        if self._probes:
            self.liveness.poll()
            nodes = [member.node for member in self.online.values()]
            self.liveness.probe(self.liveness.to_probe_again(nodes), self._ping)

    def probe(self, clients: Iterable[str] | None = None) -> None:
        """Call it before work that should not wait for a client that answers nothing."""
        if self._probes:
            names = self.online if clients is None else clients
            self.liveness.probe([self.online[client].node for client in names], self._ping)

    def why_absent(self, client: str) -> str:
        if client in self._excuses and client in self.available:
            return self._excuses[client]
        return (
            "It is connected, but does not answer." if client in self.online else "It is offline."
        )

    def waiting_for(self, clients: Iterable[str], lead: str = "") -> Unavailable:
        """The error for work that needs these clients, with a line and a remedy for each."""
        names = natural_order(clients)
        declined = natural_order(self._excuses.keys() & self.available & {*names})
        lines = [from_client(client, self._excuses[client]) for client in declined]
        for client in (name for name in names if name not in declined):
            leaving = Target("client", (client,))
            command = forget_command(leaving, erasing_method(leaving, self.settings))
            advice = f"Bring it back or, if it has left for good, forget it too: {command}"
            lines.append(from_client(client, f"{self.why_absent(client)} {advice}"))
        lead = lead or f"No answer from client {listing(names)} can be used."
        return Unavailable("\n".join([lead, *lines[:_LISTED_REASONS]]), names)

    def pseudonymised(self, target: Target) -> Target:
        return target.pseudonymised(self._secret)

    def lacks_record(self, member: ConnectedClient) -> bool:
        return bool(
            self.recovery_record
            and member.record_is_read
            and member.header.head != self.recovery_record.head["hash"]
        )

    def ask(self, asks: Mapping[str, Instruction], context: JobContext) -> Replies:
        """One exchange. A client that is offline, silent or unable is missing from the result."""
        return self.read(asks, context, self.send(self.messages(asks, context)))

    def post(self, asks: Mapping[str, Instruction], context: JobContext) -> None:
        """Send messages without tensors that nothing waits for, one at a time to each client."""
        clients = natural_order(asks.keys() & self.available - self.awaited)
        messages = [self._message(c, asks[c], context, "query", _payload) for c in clients]
        expiry = time.monotonic() + min(self.settings.reply_seconds, _POSTED_SECONDS)
        sent = self.grid.push_messages(messages) if messages else ()
        named = zip(sent, clients, strict=False)
        self._posted |= {name: _Posted(c, self.online[c], expiry) for name, c in named if name}

    @property
    def awaited(self) -> set[str]:
        """The clients whose answer to a posted message has not come."""
        return {posted.client for posted in self._posted.values()}

    def collect(self) -> dict[str, ClientHeader]:
        """The answers to posted messages that have come. Later replies may have overtaken them."""
        answers = {}
        for reply in self.grid.pull_messages(list(self._posted)) if self._posted else ():
            posted = self._posted.pop(reply.metadata.reply_to_message_id, None)
            if posted and not reply.has_error():
                with suppress(Undeclared):
                    answers[posted.client] = header = codec.decode_header(
                        reply.content, ClientHeader
                    )
                    member = posted.member
                    member.header = member.header.model_copy(update={"head": header.head})
                    member.data = header.data or member.data
        for name, posted in list(self._posted.items()):
            if (
                posted.expiry < time.monotonic()
                or self.online.get(posted.client) is not posted.member
            ):
                self._overdue.add(name)
                del self._posted[name]
        return answers

    def messages(
        self, asks: Mapping[str, Instruction], context: JobContext, kind: str = "train"
    ) -> list[Message]:
        """The largest clients come first, so that a simulation's workers finish together."""
        payload = functools.cache(_payload)
        self._excuses = {c: why for c, why in self._excuses.items() if c not in asks}
        clients = sorted(asks.keys() & self.available, key=lambda c: (-self.rows.get(c, 0), c))
        try:
            return [self._message(c, asks[c], context, kind, payload) for c in clients]
        except Undeclared as error:
            raise WorkError(f"The server's own message was refused: {error}.") from None

    def send(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Like `Grid.send_and_receive`, but it polls quickly and yields each reply as it comes."""
        unsent, window = iter(messages), IN_FLIGHT if self.simulated else None
        pending, start = self._push(unsent, window), time.monotonic()
        try:
            while pending and (waited := time.monotonic() - start) < self.settings.reply_seconds:
                time.sleep(min(max(waited / 100, self.poll_seconds), 4 * self.poll_seconds))
                self.liveness.poll()
                for reply in self.grid.pull_messages(list(pending)):
                    if node := pending.pop(reply.metadata.reply_to_message_id, None):
                        self.liveness.answered(node)
                        yield reply
                for name in [n for n, node in pending.items() if self.liveness.is_overdue(node)]:
                    self._overdue.add(name)
                    del pending[name]
                pending |= self._push(unsent, window and window - len(pending))
            for node in pending.values() if self._probes else ():
                self.liveness.time_out(node)
        finally:
            self._overdue |= pending.keys()

    def discard_late_replies(self) -> None:
        """The SuperLink keeps a reply until it is pulled."""
        for reply in self.grid.pull_messages(self._overdue) if self._overdue else ():
            self._overdue.discard(reply.metadata.reply_to_message_id)

    def read(
        self,
        asks: Mapping[str, Instruction],
        context: JobContext,
        messages: Iterable[Message],
        resend: bool = True,
    ) -> Replies:
        """Check the replies against what was declared, and put them in client order."""
        clients = {member.node: client for client, member in self.online.items() if client in asks}
        received, spool = Replies(), Spool(self.settings.state)
        refusals: dict[str, Undeclared] = {}
        for message in messages:
            if message.has_error() and self.simulated:
                raise RuntimeLost(message.error.reason)
            if not message.has_error() and (c := clients.pop(message.metadata.src_node_id, None)):
                try:
                    received[c] = spool.held(self._open(c, asks[c], context, message))
                except Undeclared as error:  # the others are awaited, or they would pile up
                    refusals[c] = error
        for client in natural_order(refusals):
            raise WorkError(f"The reply of client {client} was refused: {refusals[client]}.")
        replies = {client: received[client] for client in natural_order(received)}
        failures = {c: f for c in replies if (f := self.online[c].header.failure) is not None}
        for client in [c for c, failure in failures.items() if failure.kind == "unavailable"]:
            self._excuses[client] = failures.pop(client).message
            del replies[client]
        lasting = {c: f for c, f in failures.items() if f.kind != "resend" or not resend}
        _raise_for(lasting, everyone=bool(context.history) and len(lasting) == len(replies) > 1)
        if again := {client: asks[client] for client in failures}:  # they lost cached parts
            second = self.read(
                again, context, self.send(self.messages(again, context)), resend=False
            )
            replies = {
                c: second.get(c, r) for c, r in replies.items() if c in second or c not in again
            }
        return replies

    def _push(self, unsent: Iterator[Message], most: int | None) -> dict[str, int]:
        """By message: its node."""
        messages = list(itertools.islice(unsent, most))
        sent = zip(self.grid.push_messages(messages) if messages else (), messages, strict=False)
        return {name: message.metadata.dst_node_id for name, message in sent if name}

    @property
    def _probes(self) -> bool:
        """Only a served deployment can put work off. Simulated clients queue for a worker."""
        return self.settings.serve and self.initialised and not self.simulated

    def _ping(self) -> RecordDict:
        return codec.encode(self._header(step="ping"), {}, {})

    def _header(self, **fields: Any) -> ServerHeader:
        recipe = self.settings.recipe().model_dump(
            by_alias=True, exclude_defaults=not self.base, exclude={"exclude"}
        )
        return ServerHeader(
            recipe=recipe,
            base=self.base,
            text_base=self.text_base,
            secret=self._secret.hex(),
            deleted_rows=self.settings.deleted_rows,
            max_deleted_share=self.settings.max_deleted_share,
            min_count=self.settings.min_count,
            device=self.settings.device,
            simulation_state=self.settings.state,
            **fields,
        )

    def _message(
        self,
        client: str,
        instruction: Instruction,
        context: JobContext,
        kind: str,
        payload: Callable[[str, Part], _Payload],
    ) -> Message:
        member = self.online[client]
        if instruction.step not in _WITHOUT_MODEL:
            self.untouched.discard(client)
        parts = {part.digest: part for model in instruction.models for part in model.parts.values()}
        sent = {name: part for name, part in parts.items() if name not in member.header.holds}
        per_round = {
            codec.TENSORS: instruction.tensors,
            codec.EXTRA_TENSORS: instruction.extra_tensors,
        }
        sent |= {name: part for name, part in per_round.items() if part is not None}
        payloads = {name: payload(name, part) for name, part in sent.items()}
        header = self._header(
            step=instruction.step,
            arguments=instruction.arguments,
            round=instruction.round,
            rows=instruction.rows,
            recorded_round=context.last_rounds.get(client, 0),
            manifest=context.manifests.get(client),
            # A client hears only of the targets that concern it.
            purged=[t.to_json() for t in context.purged if t.reaches(client)],
            undoable=[t.to_json() for t in context.undoable if t.reaches(client)],
            targets=[t.to_json() for t in context.targets if t.reaches(client)],
            scratch=context.scratch,
            variant=context.variant,
            recovery_record=self.recovery_record if self.lacks_record(member) else None,
            models=[[part.digest for part in model.parts.values()] for model in instruction.models],
            carries={name: one.declared for name, one in payloads.items()},
            expects=instruction.expects,
        )
        content = codec.encode(header, {}, {})
        content.update({name: one.record for name, one in payloads.items()})
        size = sum(one.size for one in payloads.values())
        self.charge(Cost(bytes_down=size, largest_message=size))
        return Message(content, member.node, kind, ttl=self.settings.reply_seconds)

    def _open(
        self, client: str, instruction: Instruction, context: JobContext, message: Message
    ) -> Reply:
        header = codec.decode_header(message.content, ClientHeader)
        if header.hello is not None or header.client not in (client, None):
            raise Undeclared("its header is not that of this client's reply")
        reply = codec.decode_groups(message.content, {} if header.failure else instruction.expects)
        if not header.failure and instruction.step not in _WITHOUT_MODEL:
            _require_recorded(instruction, header.manifest, context.manifests.get(client))
        member = self.online[client]
        member.header, member.data = header, header.data or member.data
        if header.data and header.data.blocking:  # it may have left out a part of its answer
            self._excuses[client] = header.data.blocking
        if header.rows is not None:
            self.rows[client] = header.rows
        size = codec.payload_bytes(reply)
        self.charge(Cost(bytes_up=size, largest_message=size, flops=header.flops))
        return reply


def _payload(name: str, part: Part) -> _Payload:
    tensors = part.load()
    declared = TensorSpec.like(part.kind, tensors)
    return _Payload(declared, codec.encode_group(name, tensors, declared), size_in_bytes(tensors))


def _require_recorded(
    instruction: Instruction, used: ManifestRecord | None, known: ManifestRecord | None
) -> None:
    """An answer counts only if it comes from the manifest that the model was trained from."""
    if instruction.rows == "new" or (
        known and not known.stamp
    ):  # the server has yet to learn its stamp
        if used is None:
            raise Undeclared("it does not say which rows it was computed from")
    elif known and (used is None or used.stamp != known.stamp):
        raise Undeclared("it comes from another manifest than the one that the server recorded")


def _raise_for(failures: Mapping[str, codec.Failure], everyone: bool) -> None:
    for client, failure in failures.items():
        text = from_client(client, failure.message)
        if failure.kind == "input":
            raise InputError(text)
        if everyone and codec.NOT_FINITE in text:
            text = (
                "Every client's update holds NaN or infinity, so the cause is the model or the "
                "learning rate, and no single client. If an earlier training has spoilt the "
                "model, train it again from the start: fedforget retrain"
            )
        raise WorkError(text)
