"""What a deployed node remembers, in case the server is restored from an old backup."""

from collections.abc import Sequence
from pathlib import Path

from client_app.stored import Damaged, read_json, write_json
from strategies.messaging.codec import RecoveryRecord
from unlearning.errors import InputError
from unlearning.targets import Target

FILE = "memory.json"


class Memory:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE
        self.recovery_record: RecoveryRecord | None = None
        # These stay out of all training here, whatever a server says later.
        self.purged: list[Target] = []
        self.damaged = False  # then it starts empty, and the server's next message fills it

    def read(self) -> None:
        """Raises `Damaged`."""
        stored = read_json(self._path, "memo", "purged") or {"memo": None, "purged": ()}
        try:
            record = stored["memo"] and RecoveryRecord.model_validate(stored["memo"])
            self.recovery_record, self.purged = record, [*map(Target.from_json, stored["purged"])]
        except (ValueError, KeyError, TypeError, InputError):
            raise Damaged(self._path) from None

    def learn(self, purged: Sequence[Target], recovery_record: RecoveryRecord | None) -> None:
        everything = list(dict.fromkeys([*self.purged, *purged]))
        if recovery_record is None and everything == self.purged and not self.damaged:
            return
        self.purged, self.recovery_record = everything, recovery_record or self.recovery_record
        stored = {
            "memo": self.recovery_record and self.recovery_record.model_dump(),
            "purged": [target.to_json() for target in self.purged],
        }
        write_json(self._path, stored)
