"""Telling a connected node that answers nothing from one that is working.

A node answers its messages in order. So a probe, which takes no work, goes before a job's first.
A node whose probe is overdue is not waited for, and any other has `reply-seconds`.
Nor is a node waited for that has fallen silent in the middle of uploading a reply.

With kits, a request allows a probe 6 s, or longer for a slow site or network: 1.5 times that site's
usual delay, or 1.5 times the slowest answer of the other sites. A job that a person has started
allows eight times as long.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median_low

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

_PROBE_TTL_SECONDS = 60
_LATER_SECONDS = 1e-4
_SECONDS_BETWEEN_PROBES = 30  # of a node that has not answered
_REMEMBERED_DELAYS = 8
_LONGEST_DELAY_SECONDS = 30
_LEAST_SECONDS = 6  # for a probe: with Flower's own commands a node sleeps 3 s between polls
_MARGIN = 1.5  # over a node's usual delay, and over the others' to the same probe
_SILENT_UPLOAD_SECONDS = 10  # a kit's node sends a heartbeat every 2 s while it uploads
_SECONDS_BETWEEN_LOOKS = 1  # at the uploads
_PATIENT = 8  # times as long, for work that a false alarm would fail and not just put off


class Liveness:
    def __init__(self, grid: Grid) -> None:
        self.patient = False
        self.behind_superlink = False
        # By node that is uploading a reply: a value that changes with each sign of life.
        self.uploads: Callable[[], Mapping[int, object]] = dict
        self._grid = grid
        self._probes: dict[str, tuple[int, float]] = {}  # by message: its node, and when it left
        self._due: dict[int, Callable[[], RecordDict]] = {}  # by node: what makes its probe
        self._unanswered_since: dict[int, float] = {}
        self._timed_out: set[int] = set()
        self._delays = defaultdict[int, deque[float]](lambda: deque(maxlen=_REMEMBERED_DELAYS))
        self._slowest_of_late = 0.0  # among the answers to the latest probes of all nodes
        self._uploading: dict[int, tuple[object, float]] = {}  # by node: its sign, and since when
        self._looked_at = -math.inf

    def probe(self, nodes: Iterable[int], content: Callable[[], RecordDict]) -> None:
        self.probe_when_asked(nodes := list(nodes), content)
        if nodes:
            self.push([], nodes)
            self.poll()

    def probe_when_asked(self, nodes: Iterable[int], content: Callable[[], RecordDict]) -> None:
        self._due |= dict.fromkeys(nodes, content)

    def push(self, messages: Sequence[Message], nodes: Iterable[int]) -> list[str]:
        """Send them after the probes that are due to `nodes`, in one call. Returns their ids."""
        due = {node: self._due.pop(node) for node in nodes if node in self._due}
        probes = [Message(due[node](), node, "query", ttl=_PROBE_TTL_SECONDS) for node in due]
        for message in messages if probes else ():  # the SuperLink hands out the oldest first
            message.metadata.created_at = probes[-1].metadata.created_at + _LATER_SECONDS
        sent = list(self._grid.push_messages([*probes, *messages]))
        now = time.monotonic()
        for name, node in zip(sent, due, strict=False):
            self._slowest_of_late = 0.0
            if name:
                self._probes[name] = node, now
                self._unanswered_since.setdefault(node, now)
        return sent[len(due) :]

    def poll(self, others: Iterable[str] = ()) -> list[Message]:
        """Take the answers to the probes. Returns those to `others`, which the same call pulls."""
        self._look_at_uploads()
        wanted = [*self._probes, *others]
        replies = []
        for reply in self._grid.pull_messages(wanted) if wanted else ():
            if (probe := self._probes.pop(reply.metadata.reply_to_message_id, None)) is None:
                replies.append(reply)
            elif not reply.has_error():
                self.answered(probe[0], time.monotonic() - probe[1])
        oldest = time.monotonic() - 2 * _PROBE_TTL_SECONDS
        self._probes = {name: one for name, one in self._probes.items() if one[1] > oldest}
        return replies

    def answered(self, node: int, seconds: float | None = None) -> None:
        self._unanswered_since.pop(node, None)
        self._timed_out.discard(node)
        self._uploading.pop(node, None)
        if seconds is not None:
            self._delays[node].append(seconds := min(seconds, _LONGEST_DELAY_SECONDS))
            self._slowest_of_late = max(self._slowest_of_late, seconds)

    def time_out(self, node: int) -> None:
        """It left a message unanswered, so it is not asked again until it has answered a probe."""
        self._timed_out.add(node)

    def to_probe_again(self, nodes: Iterable[int]) -> list[int]:
        since = time.monotonic() - _SECONDS_BETWEEN_PROBES
        probed = {node for node, sent in self._probes.values() if sent > since}
        return [node for node in nodes if node not in probed and self.is_unresponsive(node)]

    def is_overdue(self, node: int) -> bool:
        return self._has_stalled(node) or self._owes_probe(node)

    def is_unresponsive(self, node: int) -> bool:
        return node in self._timed_out or self.is_overdue(node)

    def _look_at_uploads(self) -> None:
        if (now := time.monotonic()) < self._looked_at + _SECONDS_BETWEEN_LOOKS:
            return
        earlier = self._uploading
        self._looked_at = now
        self._uploading = {
            node: earlier[node] if node in earlier and earlier[node][0] == sign else (sign, now)
            for node, sign in self.uploads().items()
        }

    def _has_stalled(self, node: int) -> bool:
        """As of the last look, since the server may have been busy for long after that."""
        if node not in self._uploading:
            return False
        patience = _SILENT_UPLOAD_SECONDS * (_PATIENT if self.patient else 1)
        return self._looked_at - self._uploading[node][1] > patience

    def _owes_probe(self, node: int) -> bool:
        if (since := self._unanswered_since.get(node)) is None:
            return False
        # Not its slowest: a first answer, or one after a pause, says nothing of the next.
        slowest = max(self._slowest_of_late, median_low(self._delays.get(node) or [0.0]))
        least = _LEAST_SECONDS if self.behind_superlink else 0.02
        patience = max(least, _MARGIN * slowest) * (_PATIENT if self.patient else 1)
        return time.monotonic() - since > patience
