"""What a deployed node remembers, in case the server is restored from an old backup."""

import json
from collections.abc import Sequence
from pathlib import Path

from strategies.codec import Memo
from unlearning.files import write_file
from unlearning.targets import Target

FORMAT = 1


class Memory:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "memory.json"
        stored = json.loads(self._path.read_text()) if self._path.exists() else {}
        self.memo = Memo.model_validate(stored["memo"]) if stored.get("memo") else None
        # These stay out of all training here, whatever a server says later.
        self.purged = [Target.from_json(target) for target in stored.get("purged", ())]

    def learn(self, purged: Sequence[Target], memo: Memo | None) -> None:
        everything = list(dict.fromkeys([*self.purged, *purged]))
        if memo is None and everything == self.purged:
            return
        self.purged, self.memo = everything, memo or self.memo
        stored = {
            "format": FORMAT,
            "memo": self.memo and self.memo.model_dump(),
            "purged": [target.to_json() for target in self.purged],
        }
        write_file(self._path, json.dumps(stored))
