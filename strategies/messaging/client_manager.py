"""Which nodes are connected, and which client each of them is."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from strategies import codec
from strategies.messaging.instruction import Instruction
from strategies.messaging.lists.shared_list import SharedList
from strategies.messaging.liveness import Liveness
from unlearning.protocol.declarations import Undeclared
from unlearning.protocol.headers import (
    EMPTY_LIST,
    RECOVERY,
    ClientHeader,
    DataStatus,
    Failure,
    Hello,
)

# Flower's simulation engine goes through all open messages once for each node, ten times a second.
IN_FLIGHT = 64
_SECONDS_BETWEEN_HANDSHAKES = 30
_HANDSHAKE_SECONDS = 15  # a refresh waits this long, and a later one takes a slower answer


@dataclass
class ConnectedClient:
    """A connected client, as of its last reply."""

    node: int
    hello: Hello
    header: ClientHeader
    record_is_read: bool = False  # until then it is sent no other, which would replace it
    data: DataStatus | None = None  # as it last reported it
    next_check: float | None = None  # of its data; None before the first
    nonce: str = ""  # for its next attempt; empty if that must be asked for
    obstacles: dict[str, str] = field(default_factory=dict)  # to its purge, and to its other work

    @property
    def remembers(self) -> bool:
        return bool(self.hello.recovery_list or self.hello.recovery_record)

    @property
    def problem(self) -> str | None:
        told = [self.data.left_out, self.data.blocking] if self.data else [self.hello.problem]
        return " ".join(dict.fromkeys(filter(None, [*told, *self.obstacles.values()]))) or None

    def note_obstacle(self, asked: Instruction, failure: Failure | None) -> None:
        """It is shown until work of the same kind succeeds. Keeping books takes far less."""
        work = "purge" if asked.step == "purge" else "other"
        if failure and failure.kind == "obstructed":
            self.obstacles[work] = failure.message
        elif not failure and (asked.computes or work == "purge"):
            self.obstacles.pop(work, None)


@dataclass(frozen=True)
class Snapshot:
    """The clients at one moment, for threads other than the job loop."""

    known: frozenset[str]
    online: frozenset[str]
    unresponsive: frozenset[str]
    problems: Mapping[str, str]
    refused: tuple[str, ...]
    applicants: frozenset[str]  # the clients whose nodes were turned away
    declining: frozenset[str]  # those of them that want no part in the model
    kept_out: Mapping[str, int]  # rows that stay out because of requests, as last counted


class Nodes:
    """What holds of the nodes whatever the model."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.liveness = Liveness(grid)
        self.recovery_list: SharedList | None = None  # while clients may be sent it
        self.records: dict[str, str] = {}  # by client: the digest of its copy of that list
        self.overdue: set[str] = set()  # the messages whose replies are no longer awaited


class ClientManager:
    """The clients of one model."""

    def __init__(self, nodes: Nodes, serving: bool, header: Callable[[str], RecordDict]) -> None:
        """`header` makes the content of a message that names only a step."""
        self.nodes = nodes
        self.grid = nodes.grid
        self._serving = serving
        self._header = header
        self.liveness = nodes.liveness
        self.rows: dict[str, int] = {}  # by client: rows trained on, as of its last count
        self.decline_reasons: dict[str, str] = {}  # by client: why it declined its latest message
        self.untouched: set[str] = set()  # newcomers that have been sent no model and no work
        self.known: set[str] = set()  # every client that ever joined
        self.initialised = False
        self.online: dict[str, ConnectedClient] = {}
        self.refused: dict[int, str] = {}  # by node: why it was turned away
        self._applicants: dict[int, str] = {}  # by node that was turned away: its client
        self._declining: set[int] = set()  # those of these nodes that want no part in the model
        self._sessions: dict[int, str] = {}  # by node: when it last connected
        self._names: dict[int, str] = {}  # by node: the client that its key is registered for
        self._answered_at: dict[int, float] = {}
        self._awaited: dict[str, int] = {}  # by handshake: its node
        self._asked_at: dict[int, float] = {}  # by node: when its handshake left
        self.publish()

    @property
    def simulated(self) -> int | None:
        """The number of clients, if this is a simulation."""
        return next((member.hello.simulated_clients for member in self.online.values()), None)

    def pause_after(self, waited: float) -> float:
        """Before the next poll, in seconds. Behind a SuperLink each costs database queries."""
        if self.liveness.behind_superlink:
            return min(max(math.sqrt(waited) / 20, 0.02), 0.4)
        return min(max(waited / 100, 0.005), 0.02)

    @property
    def problems(self) -> dict[str, str]:
        """By client: how its data differs from what is expected."""
        return {c: problem for c, m in self.online.items() if (problem := m.problem)}

    @property
    def unresponsive(self) -> set[str]:
        """Clients that are connected, but do not answer."""
        return {c for c, m in self.online.items() if self.liveness.is_unresponsive(m.node)}

    @property
    def available(self) -> set[str]:
        return self.online.keys() - self.unresponsive

    @property
    def probing(self) -> bool:
        """Only a served deployment can put work off. Simulated clients queue for a worker."""
        return self._serving and self.initialised and not self.simulated

    def publish(self) -> None:
        known, online, silent = map(frozenset, (self.known, self.online, self.unresponsive))
        refused = tuple(self.refused.values())
        applicants = frozenset(c for node, c in self._applicants.items() if node in self.refused)
        kept_out = {
            c: m.data.kept_out for c, m in self.online.items() if m.data and m.data.kept_out
        }
        unwilling = self._declining & self.refused.keys() & self._applicants.keys()
        declining = frozenset(self._applicants[node] for node in unwilling) - known
        self.snapshot = Snapshot(
            known, online, silent, self.problems, refused, applicants, declining, kept_out
        )

    def initialise(self, earlier: Iterable[str] = ()) -> None:
        """From now on, a client that is not known is a newcomer to an existing federation."""
        self.known = self.known | {*earlier}
        self.initialised = True
        self.publish()

    def refresh(self, patience: float) -> None:
        """Bring `online` up to date, and probe again those that did not answer."""
        self._handshake(patience)
        if self.probing:
            self.liveness.poll()
            nodes = self.liveness.to_probe_again(member.node for member in self.online.values())
            self.liveness.probe(nodes, lambda: self._header("ping"))
        self.publish()

    def probe(self, clients: Iterable[str] | None = None) -> None:
        """Call it before work that should not wait for a client that answers nothing."""
        if self.probing:
            nodes = [self.online[c].node for c in (self.online if clients is None else clients)]
            self.liveness.probe(nodes, lambda: self._header("ping"))

    def probe_when_asked(self) -> None:
        """`probe` for a job, which may have no work for most clients."""
        if self.probing:
            nodes = (member.node for member in self.online.values())
            self.liveness.probe_when_asked(nodes, lambda: self._header("ping"))
            self.probe(self.unresponsive)  # they would never be asked

    def why_absent(self, client: str) -> str:
        if client not in self.online:
            return "It is offline." if client in self.known else "It has not joined yet."
        reason = self.decline_reasons.get(client) if client in self.available else None
        return "It is connected, but does not answer." if reason is None else reason

    def note_lists(self, client: str, header: ClientHeader) -> None:
        self.nodes.records[client] = header.lists.get(RECOVERY, EMPTY_LIST)

    def held_lists(self, client: str) -> dict[str, str]:
        """The digests of its copies."""
        return self.online[client].header.lists | {RECOVERY: self.nodes.records[client]}

    def lacks_record(self, client: str) -> bool:
        shared = self.nodes.recovery_list
        is_read = self.online[client].record_is_read
        held = self.nodes.records[client]
        return bool(shared and is_read and not shared.is_current(client, held))

    @property
    def is_greeting(self) -> bool:
        """Whether a node has yet to be asked who it is, or to answer that."""
        return bool(self._awaited or self._sessions.keys() - self._answered_at.keys())

    def _handshake(self, patience: float) -> None:
        """Ask new nodes who they are, and drop those that left."""
        self._notice_changes()
        settled = {m.node for m in self.online.values() if self.initialised or not m.hello.problem}
        start = time.monotonic()
        due = [
            node
            for node in self._sessions.keys() - settled - set(self._awaited.values())
            if start - self._answered_at.get(node, -1e9) > _SECONDS_BETWEEN_HANDSHAKES
        ][:IN_FLIGHT]
        if due:
            hellos = [Message(self._header("hello"), node, "query") for node in due]
            sent = self.grid.push_messages(hellos)
            self._awaited |= {name: node for name, node in zip(sent, due, strict=False) if name}
            self._asked_at |= dict.fromkeys(due, start)
        deadline = start + min(patience, _HANDSHAKE_SECONDS)
        while self._awaited:
            for reply in self.grid.pull_messages(list(self._awaited)):
                if node := self._awaited.pop(reply.metadata.reply_to_message_id, None):
                    self._answered_at[node] = time.monotonic()
                    if not reply.has_error():
                        self.liveness.answered(node, self._answered_at[node] - self._asked_at[node])
                        self._admit(node, reply)
            if set(due).isdisjoint(self._awaited.values()) or time.monotonic() > deadline:
                break
            time.sleep(self.pause_after(time.monotonic() - start))
        newcomers = ((client, self.online[client]) for client in self.online.keys() - self.known)
        blank = (c for c, m in newcomers if not (m.header.holds or m.remembers))
        self.untouched.update(blank)
        self.known |= set(self.online)

    def turn_away(self, reasons: dict[str, str]) -> None:
        """Initialise the federation without these clients, and without those that left again."""
        for client, why in reasons.items():
            node = self.online.pop(client).node
            self.refused[node] = f"Client {client}: {why}"
            self._applicants[node] = client
        if not self.initialised:
            self.known = set(self.online)
        self.publish()

    def _notice_changes(self) -> None:
        """A node that has reconnected may have other data or code, so it counts as new."""
        nodes = list(self.grid.get_nodes())
        sessions = {node.node_id: node.last_activated_at for node in nodes}
        same = {node for node, since in sessions.items() if self._sessions.get(node) == since}
        self._sessions = sessions
        self._names = {node.node_id: node.name for node in nodes}
        self.liveness.behind_superlink = any(self._names.values())
        self.online = {c: member for c, member in self.online.items() if member.node in same}
        self.refused = {node: why for node, why in self.refused.items() if node in same}
        self._answered_at = {node: at for node, at in self._answered_at.items() if node in same}
        self._awaited = {name: node for name, node in self._awaited.items() if node in same}

    def _admit(self, node: int, reply: Message) -> None:
        client = self._names[node] or None
        self._declining.discard(node)
        try:
            header = codec.decode_header(reply.content, ClientHeader)
            if header.failure and header.failure.kind == "declined":
                self._declining.add(node)
            codec.decode_groups(reply.content, {})
            client = client or header.client
            why = self._objection(node, header)
        except Undeclared as error:
            why = f"Its handshake was refused: {error}. Install the server's version of fedforget."
        if why:
            self.online = {c: member for c, member in self.online.items() if member.node != node}
            self.refused[node] = f"Client {client}: {why}" if client else why
            self._applicants |= {node: client} if client else {}
            return
        assert client is not None and header.hello is not None
        self.refused.pop(node, None)
        self.online[client] = ConnectedClient(node, header.hello, header)
        self.note_lists(client, header)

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
