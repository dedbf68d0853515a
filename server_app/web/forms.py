"""What people have typed into the console, so that going back or reloading loses nothing.

A form's address has a random key. What belongs to it may hold people's ids, so it stays in memory.
"""

import secrets
import threading
import time
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from server_app.service.sign_ins import SESSION_SECONDS
from unlearning.protocol.documents import MAX_SHEET_BYTES, Json

MAX_FORMS = 200  # of one token
MAX_BYTES = 4 * MAX_SHEET_BYTES


def new_key() -> str:
    return secrets.token_hex(8)


@dataclass
class Filled:
    key: str
    fields: dict[str, str] = field(default_factory=dict)
    file: bytes = b""
    error: str = ""  # why it was last refused
    result: Json = field(default_factory=dict)  # of what it has brought about
    lock: threading.Lock = field(default_factory=threading.Lock)  # a second click waits for it
    used_at: float = 0

    @property
    def size(self) -> int:
        return len(self.file) + sum(map(len, self.fields.values()))


class Forms:
    def __init__(self) -> None:
        self._by_owner = defaultdict[str, OrderedDict[str, Filled]](OrderedDict)
        self._lock = threading.Lock()

    def of(self, owner: str, key: str) -> Filled:
        """An empty one if it is new, or has been dropped."""
        with self._lock:
            self._drop_unused()
            own = self._by_owner[owner]
            filled = own.setdefault(key, Filled(key))
            filled.used_at = time.monotonic()
            own.move_to_end(key)
            while len(own) > MAX_FORMS or sum(one.size for one in own.values()) > MAX_BYTES:
                own.popitem(last=False)
            return filled

    def drop(self, owner: str) -> None:
        with self._lock:
            self._by_owner.pop(owner, None)

    def _drop_unused(self) -> None:
        """One outlasts the session in which it was begun."""
        limit = time.monotonic() - 2 * SESSION_SECONDS
        for own in self._by_owner.values():
            while own and next(iter(own.values())).used_at < limit:
                own.popitem(last=False)
