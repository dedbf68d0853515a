"""The clients as a Strategy sees them: by name, through the codec, with deadlines."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from flwr.app import ArrayRecord, Message
from flwr.serverapp import Grid

from strategies import codec
from strategies.codec import Envelope, Group, Memo, Order, RowChoice, Undeclared
from strategies.model import Model, Part
from strategies.replies import Replies, Spool
from strategies.roster import IN_FLIGHT, Member, Roster
from strategies.work import Cost, Work
from unlearning.errors import InputError, Unavailable, WorkError
from unlearning.settings import Settings
from unlearning.targets import Target, natural_order
from unlearning.tensors import Reply, size_in_bytes


class RuntimeLost(Exception):
    """Flower's simulation engine has lost a worker. Only a new run gets it back."""


@dataclass(frozen=True)
class Ask:
    """What one client is asked to do, and all that it may answer."""

    step: str
    expects: Mapping[str, Group] = field(default_factory=dict)
    models: tuple[Model, ...] = ()  # cached by the client, so each part is sent once
    given: Part | None = None  # for this round alone
    arguments: Mapping[str, Any] = field(default_factory=dict)
    aside: Part | None = None  # likewise, of another kind
    round: int = 0
    rows: RowChoice = "current"
    scored: bool = False  # whether `given` on `models` is a whole model, to score for a curve


@dataclass(frozen=True)
class _Payload:
    """A part, ready to be sent."""

    declared: Group
    record: ArrayRecord
    size: int


class Federation(Roster):
    def __init__(self, grid: Grid, settings: Settings, secret: bytes) -> None:
        super().__init__(grid)
        self.settings = settings
        self.base = ""  # the base's digest, once it is known
        self.memo: Memo | None = None  # it goes along to each client that lacks it
        self.rows: dict[str, int] = {}  # by client: rows trained on, as of its last count
        self.total = Cost()
        self._secret = secret
        self._meters = [self.total]
        self._overdue: set[str] = set()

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

    def roll_call(self) -> None:
        """Bring `online` up to date."""
        self.greet(
            lambda: codec.encode(self._order(step="hello"), {}, {}), self.settings.reply_seconds
        )

    def concealed(self, target: Target) -> Target:
        return target.concealed(self._secret)

    def lacks_memo(self, member: Member) -> bool:
        return bool(
            self.memo and member.memo_is_read and member.envelope.head != self.memo.head["hash"]
        )

    def ask(self, asks: Mapping[str, Ask], work: Work) -> Replies:
        """One exchange. A client that is offline or silent is missing from the result."""
        return self.read(asks, work, self.send(self.messages(asks, work)))

    def messages(self, asks: Mapping[str, Ask], work: Work, kind: str = "train") -> list[Message]:
        """The largest clients come first, so that a simulation's workers finish together."""
        payload = functools.cache(_payload)
        clients = sorted(asks.keys() & self.online.keys(), key=lambda c: (-self.rows.get(c, 0), c))
        try:
            return [self._message(c, asks[c], work, kind, payload) for c in clients]
        except Undeclared as error:
            raise WorkError(f"The server's own message was refused: {error}.") from None

    def send(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Like `Grid.send_and_receive`, but it polls quickly and yields each reply as it comes."""
        unsent, window = iter(messages), IN_FLIGHT if self.simulated else None
        pending, start = self._push(unsent, window), time.monotonic()
        try:
            while pending and (waited := time.monotonic() - start) < self.settings.reply_seconds:
                time.sleep(min(max(waited / 100, self.poll_seconds), 4 * self.poll_seconds))
                for reply in self.grid.pull_messages(pending):
                    if reply.metadata.reply_to_message_id in pending:
                        pending.remove(reply.metadata.reply_to_message_id)
                        yield reply
                pending |= self._push(unsent, window and window - len(pending))
        finally:
            self._overdue |= pending

    def discard_late_replies(self) -> None:
        """The SuperLink keeps a reply until it is pulled."""
        for reply in self.grid.pull_messages(self._overdue) if self._overdue else ():
            self._overdue.discard(reply.metadata.reply_to_message_id)

    def read(
        self, asks: Mapping[str, Ask], work: Work, messages: Iterable[Message], resend: bool = True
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
                    received[c] = spool.held(self._open(c, asks[c], message))
                except Undeclared as error:  # the others are awaited, or they would pile up
                    refusals[c] = error
        for client in natural_order(refusals):
            raise WorkError(f"The reply of client {client} was refused: {refusals[client]}.")
        replies = {client: received[client] for client in natural_order(received)}
        failures = {c: f for c in replies if (f := self.online[c].envelope.failure) is not None}
        _raise_for({c: f for c, f in failures.items() if f.kind != "resend" or not resend})
        if again := {client: asks[client] for client in failures}:  # they lost cached parts
            second = self.read(again, work, self.send(self.messages(again, work)), resend=False)
            replies = {
                c: second.get(c, r) for c, r in replies.items() if c in second or c not in again
            }
        return replies

    def _push(self, unsent: Iterator[Message], most: int | None) -> set[str]:
        messages = list(itertools.islice(unsent, most))
        return set(filter(None, self.grid.push_messages(messages) if messages else ()))

    def _order(self, **fields: Any) -> Order:
        recipe = self.settings.recipe().model_dump(
            by_alias=True, exclude_defaults=not self.base, exclude={"exclude"}
        )
        return Order(
            recipe=recipe,
            base=self.base,
            secret=self._secret.hex(),
            min_count=self.settings.min_count,
            device=self.settings.device,
            simulation_state=self.settings.state,
            **fields,
        )

    def _message(
        self, client: str, ask: Ask, work: Work, kind: str, payload: Callable[[str, Part], _Payload]
    ) -> Message:
        member = self.online[client]
        parts = {part.digest: part for model in ask.models for part in model.parts.values()}
        sent = {name: part for name, part in parts.items() if name not in member.envelope.holds}
        fleeting = {codec.GIVEN: ask.given, codec.ASIDE: ask.aside}
        sent |= {name: part for name, part in fleeting.items() if part is not None}
        payloads = {name: payload(name, part) for name, part in sent.items()}
        order = self._order(
            step=ask.step,
            arguments=ask.arguments,
            round=ask.round,
            rows=ask.rows,
            recorded_round=work.last_rounds.get(client, 0),
            # A client hears only of the targets that concern it.
            purged=[t.to_json() for t in work.purged if t.reaches(client)],
            standing=[t.to_json() for t in work.standing if t.reaches(client)],
            targets=[t.to_json() for t in work.targets if t.reaches(client)],
            scratch=work.scratch,
            variant=work.variant,
            memo=self.memo if self.lacks_memo(member) else None,
            models=[[part.digest for part in model.parts.values()] for model in ask.models],
            carries={name: one.declared for name, one in payloads.items()},
            expects=ask.expects,
        )
        content = codec.encode(order, {}, {})
        content.update({name: one.record for name, one in payloads.items()})
        size = sum(one.size for one in payloads.values())
        self.charge(Cost(bytes_down=size, largest_message=size))
        return Message(content, member.node, kind, ttl=self.settings.reply_seconds)

    def _open(self, client: str, ask: Ask, message: Message) -> Reply:
        envelope = codec.decode_header(message.content, Envelope)
        if envelope.hello is not None or envelope.client not in (client, None):
            raise Undeclared("its header is not that of this client's reply")
        reply = codec.decode_groups(message.content, {} if envelope.failure else ask.expects)
        self.online[client].envelope = envelope
        if envelope.rows is not None:
            self.rows[client] = envelope.rows
        size = codec.payload_bytes(reply)
        self.charge(Cost(bytes_up=size, largest_message=size, flops=envelope.flops))
        return reply


def _payload(name: str, part: Part) -> _Payload:
    tensors = part.load()
    declared = Group.like(part.kind, tensors)
    return _Payload(declared, codec.encode_group(name, tensors, declared), size_in_bytes(tensors))


def _raise_for(failures: Mapping[str, codec.Failure]) -> None:
    for client, failure in failures.items():
        if failure.kind != "unavailable":
            error = InputError if failure.kind == "input" else WorkError
            raise error(f"Client {client}: {failure.message}")
    if failures:
        reasons = [f"Client {client}: {failure.message}" for client, failure in failures.items()]
        raise Unavailable(" ".join(reasons[:3]), failures)
