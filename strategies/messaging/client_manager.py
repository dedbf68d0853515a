"""Which nodes are connected, and which client each of them is."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from strategies.messaging import codec
from strategies.messaging.codec import ClientHeader, DataStatus, Hello, Undeclared
from strategies.messaging.liveness import Liveness

# Flower's simulation engine goes through all open messages once for each node, ten times a second.
IN_FLIGHT = 64
_SECONDS_BETWEEN_GREETINGS = 30
_GREETING_SECONDS = 15  # a refresh waits this long, and a later one takes a slower answer
_SLOWEST_PROBE_SECONDS = 6  # a healthy node behind a SuperLink may sleep 3 s between polls


@dataclass
class ConnectedClient:
    """A connected client, as of its last reply."""

    node: int
    hello: Hello
    header: ClientHeader
    record_is_read: bool = False  # until then it is sent no other, which would replace it
    data: DataStatus | None = None  # as it last reported it
    next_check: float | None = None  # of its data; None before the first

    @property
    def problem(self) -> str | None:
        if self.data is None:
            return self.hello.problem
        return " ".join(filter(None, [self.data.left_out, self.data.blocking])) or None


class ClientManager:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.liveness = Liveness(grid)
        self.untouched: set[str] = set()  # newcomers that have been sent no model and no work
        self.known: set[str] = set()  # every client that ever joined
        self.initialised = False
        self.online: dict[str, ConnectedClient] = {}
        self.refused: dict[int, str] = {}  # by node: why it was turned away
        self._sessions: dict[int, str] = {}  # by node: when it last connected
        self._names: dict[int, str] = {}  # by node: the client that its key is registered for
        self._greeted: dict[int, float] = {}
        self._awaited: dict[str, int] = {}  # by handshake: its node
        self._asked_at: dict[int, float] = {}  # by node: when its handshake left

    @property
    def simulated(self) -> int | None:
        """The number of clients, if this is a simulation."""
        return next((member.hello.simulated_clients for member in self.online.values()), None)

    @property
    def poll_seconds(self) -> float:
        """A registered node is behind a SuperLink, where each poll costs database queries."""
        return 0.1 if any(self._names.values()) else 0.005

    @property
    def problems(self) -> dict[str, str]:
        """By client: how its data differs from what is expected."""
        return {c: problem for c, m in self.online.copy().items() if (problem := m.problem)}

    @property
    def unresponsive(self) -> set[str]:
        """Clients that are connected, but do not answer."""
        return {c for c, m in self.online.copy().items() if self.liveness.is_unresponsive(m.node)}

    @property
    def available(self) -> set[str]:
        return self.online.keys() - self.unresponsive

    def handshake(self, greeting: Callable[[], RecordDict], patience: float) -> None:
        """Ask new nodes who they are, and drop those that left."""
        self._notice_changes()
        settled = {m.node for m in self.online.values() if self.initialised or not m.hello.problem}
        start = time.monotonic()
        due = [
            node
            for node in self._sessions.keys() - settled - set(self._awaited.values())
            if start - self._greeted.get(node, -1e9) > _SECONDS_BETWEEN_GREETINGS
        ][:IN_FLIGHT]
        if due:
            sent = self.grid.push_messages([Message(greeting(), node, "query") for node in due])
            self._awaited |= {name: node for name, node in zip(sent, due, strict=False) if name}
            self._asked_at |= dict.fromkeys(due, start)
        deadline = start + min(patience, _GREETING_SECONDS)
        while self._awaited:
            for reply in self.grid.pull_messages(list(self._awaited)):
                if node := self._awaited.pop(reply.metadata.reply_to_message_id, None):
                    self._greeted[node] = time.monotonic()
                    if not reply.has_error():
                        self.liveness.answered(node, self._greeted[node] - self._asked_at[node])
                        self._admit(node, reply)
            if set(due).isdisjoint(self._awaited.values()) or time.monotonic() > deadline:
                break
            time.sleep(4 * self.poll_seconds)
        newcomers = ((client, self.online[client]) for client in self.online.keys() - self.known)
        self.untouched |= {
            c for c, m in newcomers if not m.header.holds and not m.hello.recovery_record
        }
        self.known |= set(self.online)

    def turn_away(self, reasons: dict[str, str]) -> None:
        """Initialise the federation without these clients, and without those that left again."""
        for client, why in reasons.items():
            self.refused[self.online.pop(client).node] = f"Client {client}: {why}"
        if not self.initialised:
            self.known = set(self.online)

    def _notice_changes(self) -> None:
        """A node that has reconnected may have other data or code, so it counts as new."""
        nodes = list(self.grid.get_nodes())
        sessions = {node.node_id: node.last_activated_at for node in nodes}
        same = {node for node, since in sessions.items() if self._sessions.get(node) == since}
        self._sessions, self._names = sessions, {node.node_id: node.name for node in nodes}
        self.liveness.least_seconds = _SLOWEST_PROBE_SECONDS if any(self._names.values()) else 0.02
        self.online = {c: member for c, member in self.online.items() if member.node in same}
        self.refused = {node: why for node, why in self.refused.items() if node in same}
        self._greeted = {node: at for node, at in self._greeted.items() if node in same}
        self._awaited = {name: node for name, node in self._awaited.items() if node in same}

    def _admit(self, node: int, reply: Message) -> None:
        client = self._names[node] or None
        try:
            header = codec.decode_header(reply.content, ClientHeader)
            codec.decode_groups(reply.content, {})
            client, why = client or header.client, self._objection(node, header)
        except Undeclared as error:
            why = f"Its handshake was refused: {error}. Install the server's version of fedforget."
        if why:
            self.online = {c: member for c, member in self.online.items() if member.node != node}
            self.refused[node] = f"Client {client}: {why}" if client else why
            return
        assert client is not None and header.hello is not None
        self.refused.pop(node, None)
        self.online[client] = ConnectedClient(node, header.hello, header)

    def _objection(self, node: int, header: ClientHeader) -> str | None:
        if header.hello is None or header.client is None:
            return header.failure.message if header.failure else "It gave no name."
        if self._names[node] not in ("", header.client):
            return f"Its key is not that of {header.client}, as which it answers."
        if header.client in self.online and self.online[header.client].node != node:
            return f"Another node is already client {header.client}."
        if self._names[node] and header.hello.simulated_clients:
            return "It answers as a simulated client."
        if header.client not in self.known and not header.client.isprintable():
            return "Its name holds a control character. Give it another."
        is_newcomer = self.initialised and header.client not in self.known
        # A newcomer's unusable data would fail every round. An earlier client must still be heard.
        return header.hello.problem if is_newcomer else None
