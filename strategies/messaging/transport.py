"""Moving messages through Flower's Grid, with deadlines."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from flwr.app import Message

from strategies import codec
from strategies.messaging import gathering
from strategies.messaging.client_manager import IN_FLIGHT, ClientManager, ConnectedClient
from unlearning.protocol.declarations import Undeclared
from unlearning.protocol.headers import ClientHeader

_POSTED_SECONDS = 300  # after which a posted message counts as lost


class _Posted(NamedTuple):
    client: str
    member: ConnectedClient  # a node that has connected anew will never answer
    expiry: float


class Transport:
    def __init__(self, clients: ClientManager) -> None:
        self._grid = clients.grid
        self._clients = clients
        self._overdue = clients.nodes.overdue
        self._posted: dict[str, _Posted] = {}  # by message

    def exchange(
        self, messages: Iterable[Message], seconds: float, receive: Callable[[Message], None]
    ) -> None:
        """Like `Grid.send_and_receive`, but it polls quickly and passes each reply on at once."""
        if gathering.is_gathering():
            gathering.share(self.exchange, messages, seconds, receive)
            return
        clients = self._clients
        liveness = self._clients.liveness
        unsent = iter(messages)
        window = IN_FLIGHT if clients.simulated else None
        pending = self._push(unsent, window)
        start = time.monotonic()
        try:
            while pending and (waited := time.monotonic() - start) < seconds:
                time.sleep(clients.pause_after(waited))
                for reply in liveness.poll(pending):
                    if node := pending.pop(reply.metadata.reply_to_message_id, None):
                        liveness.answered(node)
                        receive(reply)
                for name in [n for n, node in pending.items() if liveness.is_overdue(node)]:
                    self._overdue.add(name)
                    del pending[name]
                    clients.publish()
                pending |= self._push(unsent, window and window - len(pending))
            for node in pending.values() if clients.probing else ():
                liveness.time_out(node)
        finally:
            self._overdue |= pending.keys()

    def post(self, messages: Mapping[str, Message], seconds: float) -> None:
        """Send these, by client, without waiting. `collect` takes the answers."""
        expiry = time.monotonic() + min(seconds, _POSTED_SECONDS)
        online = self._clients.online
        sent = self._grid.push_messages(list(messages.values())) if messages else ()
        named = zip(sent, messages, strict=False)
        self._posted |= {name: _Posted(c, online[c], expiry) for name, c in named if name}

    @property
    def awaited(self) -> set[str]:
        """The clients whose answer to a posted message has not come."""
        return {posted.client for posted in self._posted.values()}

    def collect(self) -> dict[str, ClientHeader]:
        """The answers to posted messages that have come. Later replies may have overtaken them."""
        answers = {}
        for reply in self._grid.pull_messages(list(self._posted)) if self._posted else ():
            posted = self._posted.pop(reply.metadata.reply_to_message_id, None)
            if posted and not reply.has_error():
                with suppress(Undeclared):
                    header = codec.decode_header(reply.content, ClientHeader)
                    answers[posted.client], member = header, posted.member
                    held = {"lists": header.lists, "purge": header.purge}
                    member.header = member.header.model_copy(update=held)
                    self._clients.note_lists(posted.client, header)
                    member.data = header.data or member.data
        for name, (client, member, expiry) in list(self._posted.items()):
            if expiry < time.monotonic() or self._clients.online.get(client) is not member:
                self._overdue.add(name)
                del self._posted[name]
        self._clients.publish()
        return answers

    def discard_late_replies(self) -> None:
        """The SuperLink keeps a reply until it is pulled."""
        for reply in self._grid.pull_messages(self._overdue) if self._overdue else ():
            self._overdue.discard(reply.metadata.reply_to_message_id)

    def _push(self, unsent: Iterable[Message], most: int | None) -> dict[str, int]:
        """By message: its node."""
        messages = list(itertools.islice(unsent, most))
        nodes = [message.metadata.dst_node_id for message in messages]
        sent = self._clients.liveness.push(messages, nodes) if messages else ()
        return {name: node for name, node in zip(sent, nodes, strict=False) if name}
