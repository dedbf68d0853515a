"""What a site remembers of the requests: all that is forgotten, and the server's recovery list."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast

from client_app.state.arrays import Damaged, read_json, write_json
from client_app.state.list_copy import Changed, ListCopy
from strategies.codec import FORGOTTEN, RECOVERY, RecoveryRecord, ServerHeader
from unlearning.errors import InputError
from unlearning.protocol.targets import Target
from unlearning.rows.target_set import TargetCounts, TargetSet

FILE = "memory.json"
_KEPT_COPIES = 256  # in a process, which may serve many simulated clients
_copies: dict[Path, ListCopy] = {}
CopyT = TypeVar("CopyT", bound=ListCopy)


class ForgottenCopy(ListCopy):
    def __init__(self, path: Path, client: str) -> None:
        super().__init__(path)
        self.purged, self.undoable = TargetCounts(client), TargetCounts(client)
        self.barred = TargetCounts(client)
        self._added: list[Target] = []
        self._places = {self.digest: 0}  # in `_added`, of each state since the list last shrank

    def added_since(self, digest: str) -> list[Target] | None:
        """None if the list has not merely grown since it had this digest."""
        return self._added[self._places[digest] :] if digest in self._places else None

    def _take(self, changed: Changed) -> None:
        super()._take(changed)
        for old, new in changed.values():
            for times, entry in ((-1, old), (1, new)):
                if entry:
                    target = Target.from_json(entry["target"])
                    self._counts_for(entry).add(target, times)
            if (old or new).get("barred"):  # it changes no row that is in use
                continue
            if not old:
                self._added.append(target)
            elif not new or new["target"] != old["target"]:
                self._added, self._places = [], {}
        self._places[self.digest] = len(self._added)

    def _counts_for(self, entry: dict[str, object]) -> TargetCounts:
        if entry.get("barred"):
            return self.barred
        return self.purged if entry["purged"] else self.undoable


class Memory:
    def __init__(self, directory: Path, client: str, deployed: bool) -> None:
        self._path, self._deployed = directory / FILE, deployed
        self.forgotten = _copy(directory / "forgotten.jsonl", lambda p: ForgottenCopy(p, client))
        self.recovery = _copy(directory / "recovery.jsonl", ListCopy)
        self.recovery_record: RecoveryRecord | None = None  # of format 1, until a list replaces it
        # These were purged and stay out of all training here, although the server's list has lost
        # them: it may have been restored from a backup.
        self.unlisted: list[Target] = []
        self.damaged = False  # then it starts empty

    @property
    def digests(self) -> dict[str, str]:
        return {FORGOTTEN: self.forgotten.digest, RECOVERY: self.recovery.digest}

    def read(self) -> None:
        """Raises `Damaged`."""
        stored = read_json(self._path, "memo", "purged") or {"memo": None, "purged": ()}
        try:
            record = stored["memo"] and RecoveryRecord.model_validate(stored["memo"])
            self.recovery_record, self.unlisted = record, [*map(Target.from_json, stored["purged"])]
        except (ValueError, KeyError, TypeError, InputError):
            raise Damaged(self._path) from None

    def learn(self, header: ServerHeader) -> None:
        """Raises `OutOfStep`. Nothing is dropped from one file before the other has it."""
        changed = self.forgotten.planned(header.lists[FORGOTTEN])
        was, now = (_purged([pair[side] for pair in changed.values()]) for side in (0, 1))
        if self._deployed:
            self._write([*self.unlisted, *(target for target in was if target not in now)])
        self.forgotten.apply(changed)
        if RECOVERY in header.lists:
            self.recovery.apply(self.recovery.planned(header.lists[RECOVERY]))
        if self._deployed:
            self._write([target for target in self.unlisted if target not in now])

    def compact(self) -> None:
        """The files lose what has been undone or replaced."""
        self.forgotten.rewrite()
        self.recovery.rewrite()
        if self.unlisted:
            listed = _purged(list(self.forgotten.entries.values()))
            self._write([target for target in self.unlisted if target not in listed])

    def excluded(self, header: ServerHeader, classes: Sequence[str]) -> tuple[TargetSet, TargetSet]:
        """For this message: what is purged, and what is forgotten but can still be undone."""
        forgotten = self.forgotten
        lifted = [forgotten.entries[name] for name in header.lifted if name in forgotten.entries]
        purged, undoable = (
            [*map(Target.from_json, own)] for own in (header.purged, header.undoable)
        )
        not_yet = [Target.from_json(entry["target"]) for entry in lifted if not entry["purged"]]
        return (
            TargetSet(forgotten.purged, classes, [*purged, *self.unlisted]),
            TargetSet(forgotten.undoable, classes, undoable, not_yet),
        )

    def barred(self, classes: Sequence[str]) -> TargetSet:
        return TargetSet(self.forgotten.barred, classes)

    def purged_for_good(self, classes: Sequence[str]) -> TargetSet:
        return TargetSet(self.forgotten.purged, classes, self.unlisted)

    def _write(self, unlisted: list[Target]) -> None:
        unlisted = list(dict.fromkeys(unlisted))
        record = None if self.recovery.entries else self.recovery_record
        if (unlisted, record) != (self.unlisted, self.recovery_record) or self.damaged:
            purged = [target.to_json() for target in unlisted]
            write_json(self._path, {"memo": record and record.model_dump(), "purged": purged})
            self.unlisted, self.recovery_record, self.damaged = unlisted, record, False


def _purged(entries: Sequence[dict[str, object] | None]) -> dict[Target, None]:
    stored = (cast(dict[str, object], one["target"]) for one in entries if one and one["purged"])
    return dict.fromkeys(map(Target.from_json, stored))


def _copy(path: Path, make: Callable[[Path], CopyT]) -> CopyT:
    """A process serves many messages, and reads the whole file for the first alone."""
    copy = cast(CopyT | None, _copies.pop(path, None))
    if copy is None or not copy.follow_file():
        (copy := make(path)).follow_file()
    _copies[path] = copy
    for oldest in list(_copies)[:-_KEPT_COPIES]:
        del _copies[oldest]
    return copy
