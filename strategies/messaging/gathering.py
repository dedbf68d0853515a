"""Letting the work of several models share its exchanges, on the job loop's one thread.

Each piece of work runs until it has messages to send. Those for one node then travel as a bundle,
and all go on once the replies have come.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from flwr.app import Message, RecordDict
from greenlet import getcurrent, greenlet

from strategies import codec
from unlearning.protocol.declarations import Undeclared

Receive = Callable[[Message], None]
Send = Callable[[Iterable[Message], float, Receive], None]


class _Exchange(NamedTuple):
    send: Send
    messages: list[Message]
    seconds: float
    receive: Receive


class _Call(NamedTuple):
    function: Callable[..., object]
    arguments: tuple[Hashable, ...]


class _Worker(greenlet):
    pass


def is_gathering() -> bool:
    """Whether the caller is one of several pieces of work that share their exchanges."""
    return isinstance(getcurrent(), _Worker)


def share(send: Send, messages: Iterable[Message], seconds: float, receive: Receive) -> None:
    """It returns once the shared exchange has ended."""
    _await(_Exchange(send, list(messages), seconds, receive))


def once(function: Callable[..., object], *arguments: Hashable) -> None:
    """One call does for all pieces of work that are waiting to make the same."""
    _await(_Call(function, arguments)) if is_gathering() else function(*arguments)


def together(works: Sequence[Callable[[], object]]) -> None:
    waiting = {worker: worker.switch() for worker in map(_Worker, works)}
    while waiting := {worker: one for worker, one in waiting.items() if not worker.dead}:
        # Exchanges go first, so that work which is behind can catch up with a call.
        due = [worker for worker, one in waiting.items() if isinstance(one, _Exchange)]
        first = waiting[due[0] if due else next(iter(waiting))]
        due = due or [worker for worker, one in waiting.items() if one == first]
        try:
            if isinstance(first, _Call):
                first.function(*first.arguments)
            else:
                _exchange([waiting[worker] for worker in due])
        except Exception as error:  # it is each one's own failure
            waiting |= {worker: worker.throw(error) for worker in due}
        else:
            waiting |= {worker: worker.switch() for worker in due}


def _await(shared: _Exchange | _Call) -> None:
    gatherer = getcurrent().parent
    assert gatherer is not None
    gatherer.switch(shared)


def _exchange(exchanges: Sequence[_Exchange]) -> None:
    by_node = defaultdict[int, list[tuple[Message, Receive]]](list)
    for exchange in exchanges:
        for message in exchange.messages:
            by_node[message.metadata.dst_node_id].append((message, exchange.receive))
    seconds = max(exchange.seconds for exchange in exchanges)

    def bundle(node: int) -> Message:
        contents = [message.content for message, _ in by_node[node]]
        return Message(codec.bundled(contents), node, "train", ttl=seconds)

    def receive(reply: Message) -> None:
        receivers = [receiver for _, receiver in by_node.get(reply.metadata.src_node_id, ())]
        for receiver, part in zip(receivers, _parts(reply, len(receivers)), strict=True):
            receiver(part)

    exchanges[0].send(map(bundle, by_node), seconds, receive)


def _parts(reply: Message, count: int) -> list[Message]:
    """A reply that does not fit goes whole to each receiver, which refuses it."""
    contents: list[RecordDict] | None = None
    with suppress(Undeclared):
        contents = None if reply.has_error() else codec.unbundled(reply.content)
    if contents is None or len(contents) != count:
        return [reply] * count
    parts = [copy.copy(reply) for _ in contents]
    for part, content in zip(parts, contents, strict=True):
        part.content = content
    return parts
