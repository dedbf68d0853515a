"""The clients as a Strategy sees them: by name, with one call for an exchange."""

import functools
import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from strategies.messaging.aggregation import Replies
from strategies.messaging.client_manager import ClientManager, Nodes
from strategies.messaging.context import Cost, JobContext
from strategies.messaging.inbox import Inbox
from strategies.messaging.instruction import Instructions
from strategies.messaging.messages import MessageBuilder, encoded
from strategies.messaging.meter import CostMeter
from strategies.messaging.secure_sum import Require, SecureSum, current_roster, unlisted, updates_of
from strategies.messaging.transport import Transport
from unlearning.errors import Unavailable, WorkError, from_client, listing
from unlearning.privacy.masks import FEWEST_MEMBERS, TOO_FEW_SITES
from unlearning.protocol.advice import forget_command
from unlearning.protocol.declarations import Undeclared
from unlearning.protocol.targets import Target, natural_order
from unlearning.registry import erasing_method
from unlearning.settings import Settings

_LISTED_REASONS = 10


class Federation:
    """As one model sees it."""

    def __init__(self, grid: Grid | Nodes, settings: Settings, secret: bytes) -> None:
        self._builder = MessageBuilder(settings, secret)
        nodes = grid if isinstance(grid, Nodes) else Nodes(grid)
        self.clients = ClientManager(
            nodes, bool(settings.serve), lambda step: self._builder.content(step)
        )
        self.transport = Transport(self.clients)
        self.meter = CostMeter()
        self.noise_secret = secrets.token_bytes(32)  # unlike `secret`, no client may learn it

    @property
    def settings(self) -> Settings:
        return self._builder.settings

    @property
    def base(self) -> str:
        """The base's digest, once it is known."""
        return self._builder.base

    def for_model(self, name: str, settings: Settings) -> "Federation":
        """Another model's, on the same nodes."""
        other = Federation(self.clients.nodes, settings, self._builder.secret)
        other.configure(model=name)
        other.noise_secret = self.noise_secret
        return other

    def configure(self, **changes: Any) -> None:
        """Change the fields of the `MessageBuilder`, which every later message states."""
        self._builder = replace(self._builder, **changes)

    def refresh(self) -> None:
        self.clients.refresh(self.settings.reply_seconds)

    def ask(
        self, asks: Instructions, context: JobContext, require: Require = lambda clients: None
    ) -> Replies:
        """One exchange. A client that is offline, silent or unable is missing from the result."""
        if (secure := self.secure_sum(asks, context, require)) is None:
            return self._as_sent(asks, context)
        return secure.completed(sent := secure.attempt(asks), secure.exchange(sent))

    def secure_sum(
        self, asks: Instructions, context: JobContext, require: Require
    ) -> SecureSum | None:
        """None unless the replies are to be masked."""
        if not (self.settings.secure_aggregation and updates_of(asks)):
            return None
        roster = current_roster(self.clients, self.settings.state)
        exchange = functools.partial(self._as_sent, context=context)
        return SecureSum(asks, require, self.clients, roster, exchange, self.waiting_for)

    def unlisted(self) -> dict[str, str]:
        """By client: why secure aggregation cannot take it in."""
        if not self.settings.secure_aggregation:
            return {}
        return unlisted(self.clients, current_roster(self.clients, self.settings.state))

    def inbox(self, asks: Instructions, context: JobContext) -> Inbox:
        return Inbox(asks, context, self.clients, self.meter, self.settings.state)

    def completed(self, inbox: Inbox) -> Replies:
        """The inbox's replies, after asking again those that had lost a list or a cached part."""
        asks = inbox.asks
        (replies, again) = inbox.close(may_resend=True)
        for may_resend in (True, False):
            if again:
                inbox = self._exchange({client: asks[client] for client in again}, inbox.context)
                more, again = inbox.close(may_resend)
                replies = Replies(asks, replies | more)
        return replies

    def post(self, asks: Instructions, context: JobContext) -> None:
        """Send messages without tensors that nothing waits for, one at a time to each client."""
        idle = natural_order(asks.keys() & self.clients.available - self.transport.awaited)
        built = {c: self._builder.message(self.clients, c, asks[c], context, "query") for c in idle}
        self.transport.post({c: one for c, (one, _) in built.items()}, self.settings.reply_seconds)

    def messages(self, asks: Instructions, context: JobContext, kind: str) -> list[Message]:
        """The largest clients come first, so that a simulation's workers finish together."""
        clients = self.clients
        shared = functools.cache(encoded)
        messages = []
        for client in asks:
            clients.decline_reasons.pop(client, None)
        asked = sorted(asks.keys() & clients.available, key=lambda c: (-clients.rows.get(c, 0), c))
        clients.untouched -= {client for client in asked if asks[client].computes}
        for c in asked:
            try:
                message, size = self._builder.message(clients, c, asks[c], context, kind, shared)
            except Undeclared as error:
                raise WorkError(f"The server's own message was refused: {error}.") from None
            self.meter.charge(Cost(bytes_down=size, largest_message=size))
            messages.append(message)
        return messages

    def waiting_for(self, clients: Iterable[str], lead: str = "") -> Unavailable:
        """The error for work that needs these clients, with a line and a remedy for each."""
        names = natural_order(clients)
        reasons = self.clients.decline_reasons
        declined = natural_order(reasons.keys() & self.clients.available & {*names})
        lines = [from_client(client, reasons[client]) for client in declined]
        for client in (name for name in names if name not in declined):
            leaving = Target("client", (client,))
            command = forget_command(leaving, erasing_method(leaving, self.settings))
            advice = f"Bring it back or, if it has left for good, forget it too: {command}"
            if self.settings.secure_aggregation and len(self.clients.available) < FEWEST_MEMBERS:
                advice = f"{TOO_FEW_SITES} {advice}"
            lines.append(from_client(client, f"{self.clients.why_absent(client)} {advice}"))
        lead = lead or f"No answer from client {listing(names)} can be used."
        return Unavailable("\n".join([lead, *lines[:_LISTED_REASONS]]), names)

    def pseudonymised(self, target: Target) -> Target:
        return target.pseudonymised(self._builder.secret)

    def _as_sent(self, asks: Instructions, context: JobContext) -> Replies:
        return self.completed(self._exchange(asks, context))

    def _exchange(self, asks: Instructions, context: JobContext) -> Inbox:
        messages = self.messages(asks, context, "train")
        inbox = self.inbox(asks, context)
        self.transport.exchange(messages, self.settings.reply_seconds, inbox.receive)
        return inbox
