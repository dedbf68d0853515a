"""A list of which each client keeps a copy, and is sent only the changes."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from unlearning.protocol.headers import ListChanges, entry_hash

Audience = Collection[str] | None  # the clients that may see an entry; None for all
_REMEMBERED = 4  # states that were sent to a client, since its replies may be lost or late


class _Entry(NamedTuple):
    value: Any
    audience: Audience
    hash: int


class SharedList:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._log: list[tuple[str, Audience]] = []
        self._whole = 0
        self._digests: defaultdict[str | None, int] = defaultdict(int)
        self._sent: defaultdict[str, dict[str, int]] = defaultdict(dict)  # digest: place in the log

    def put(self, name: str, value: Any, audience: Audience = None) -> None:
        """A value of None removes the entry."""
        old = self._entries.pop(name, None)
        new = None if value is None else _Entry(value, audience, entry_hash(name, value))
        if new:
            self._entries[name] = new
        for entry in filter(None, (old, new)) if old != new else ():
            self._log.append((name, entry.audience))
            self._whole ^= entry.hash
            for client in (None,) if entry.audience is None else {*entry.audience}:
                self._digests[client] ^= entry.hash

    @property
    def whole_digest(self) -> str:
        return f"{self._whole:064x}"

    def digest(self, client: str) -> str:
        return f"{self._digests[None] ^ self._digests[client]:064x}"

    def changes(self, client: str, held: str) -> ListChanges:
        """What takes a client from the digest that it last reported to the present list."""
        is_current = self.is_current(client, held)
        since = len(self._log) if is_current else self._sent[client].get(held)
        names = self._entries.keys() if since is None else self._changed(client, since)
        entries = {name: self._value(name, client) for name in names}
        if since is None:
            entries = {name: value for name, value in entries.items() if value is not None}
        return ListChanges(entries=entries, whole=since is None, digest=self.digest(client))

    def is_current(self, client: str, held: str) -> bool:
        """It notes the present state as one that the client may come to report."""
        digest = self.digest(client)
        sent = self._sent[client]
        sent.pop(digest, None)
        sent[digest] = len(self._log)
        for earlier in [one for one in list(sent)[:-_REMEMBERED] if one != held]:
            del sent[earlier]
        return held == digest

    def shows(self, name: str, client: str) -> bool:
        return self._value(name, client) is not None

    def _changed(self, client: str, since: int) -> list[str]:
        return [name for name, audience in self._log[since:] if _includes(audience, client)]

    def _value(self, name: str, client: str) -> Any:
        entry = self._entries.get(name)
        return entry.value if entry and _includes(entry.audience, client) else None


def _includes(audience: Audience, client: str) -> bool:
    return audience is None or client in audience
