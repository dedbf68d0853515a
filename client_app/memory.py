"""What a deployed node remembers, in case the server is restored from an old backup."""

from collections.abc import Sequence
from pathlib import Path

from client_app.stored import Damaged, read_json, write_json
from strategies.messaging.codec import Memo
from unlearning.errors import InputError
from unlearning.targets import Target

FILE = "memory.json"


class Memory:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE
        self.memo: Memo | None = None
        # These stay out of all training here, whatever a server says later.
        self.purged: list[Target] = []
        self.damaged = False  # then it starts empty, and the server's next message fills it

    def read(self) -> None:
        """Raises `Damaged`."""
        stored = read_json(self._path, "memo", "purged") or {"memo": None, "purged": ()}
        try:
            self.memo, self.purged = (
                stored["memo"] and Memo.model_validate(stored["memo"]),
                [Target.from_json(target) for target in stored["purged"]],
            )
        except (ValueError, KeyError, TypeError, InputError):
            raise Damaged(self._path) from None

    def learn(self, purged: Sequence[Target], memo: Memo | None) -> None:
        everything = list(dict.fromkeys([*self.purged, *purged]))
        if memo is None and everything == self.purged and not self.damaged:
            return
        self.purged, self.memo = everything, memo or self.memo
        stored = {
            "memo": self.memo and self.memo.model_dump(),
            "purged": [target.to_json() for target in self.purged],
        }
        write_json(self._path, stored)
