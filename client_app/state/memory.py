"""What a site remembers of the requests: all that is forgotten, and the server's recovery list."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from client_app.state.database import SiteDatabase
from client_app.state.list_copy import Differences, ListCopy
from unlearning.protocol.documents import Json
from unlearning.protocol.headers import FORGOTTEN, RECOVERY, ServerHeader
from unlearning.protocol.targets import Target
from unlearning.rows.target_set import TargetCounts, TargetSet

_KEPT_COPIES = 256  # in a process, which may serve many simulated clients


class ForgottenCopy(ListCopy):
    def __init__(self, client: str) -> None:
        super().__init__(FORGOTTEN)
        self.client = client
        self.purged = TargetCounts(client)
        self.undoable = TargetCounts(client)
        self.barred = TargetCounts(client)
        self._added: list[Target] = []
        self._places = {self.digest: 0}  # in `_added`, of each state since the list last shrank

    def added_since(self, digest: str) -> list[Target] | None:
        """The targets that came after the list had this digest; None unless it has only grown."""
        return self._added[self._places[digest] :] if digest in self._places else None

    def _take(self, differences: Differences) -> None:
        super()._take(differences)
        for old, new in differences.values():
            if old:
                self._counts_for(old).add(_target_of(old), -1)
            if new:
                self._counts_for(new).add(_target_of(new), 1)
            if (old or new).get("barred"):  # it changes no row that is in use
                continue
            if not old:
                self._added.append(_target_of(new))
            elif not new or new["target"] != old["target"]:
                self._added = []
                self._places = {}
        self._places[self.digest] = len(self._added)

    def _counts_for(self, entry: Json) -> TargetCounts:
        if entry.get("barred"):
            return self.barred
        return self.purged if entry["purged"] else self.undoable


class _Copies(NamedTuple):
    forgotten: ForgottenCopy
    recovery: ListCopy


_copies: dict[tuple[Path, str], _Copies] = {}  # by database and model, the latest used last


class Excluded(NamedTuple):
    purged: TargetSet
    undoable: TargetSet  # forgotten, but not for good


class Memory:
    def __init__(self, database: SiteDatabase, client: str, deployed: bool) -> None:
        self._database = database
        self._deployed = deployed
        self.forgotten, self.recovery = _copies_of(database, client)

    @property
    def digests(self) -> dict[str, str]:
        return {FORGOTTEN: self.forgotten.digest, RECOVERY: self.recovery.digest}

    @property
    def unlisted(self) -> list[Target]:
        return [Target.from_json(target) for target in self._database.facts.unlisted]

    def learn(self, header: ServerHeader) -> None:
        """Take the header's changes to both lists. Raises `OutOfStep`."""
        differences = self.forgotten.differences(header.lists[FORGOTTEN])
        changes = header.lists.get(RECOVERY)
        of_recovery = self.recovery.differences(changes) if changes else {}
        is_damaged = self.forgotten.is_damaged or self.recovery.is_damaged
        if not (differences or of_recovery or is_damaged):
            return
        with self._changing():
            self.forgotten.apply(differences, self._database)
            self.recovery.apply(of_recovery, self._database)
            if self._deployed:  # a simulation's backup holds the clients' states too
                were_purged = _purged(difference.old for difference in differences.values())
                are_purged = _purged(difference.new for difference in differences.values())
                self._keep_unlisted([*self.unlisted, *were_purged], listed=are_purged)
            if self.recovery.entries:
                self._database.update(recovery_record=None)

    def compact(self) -> None:
        """Delete what has been undone or replaced."""
        with self._changing():
            self.forgotten.compact(self._database)
            self.recovery.compact(self._database)
            if self.unlisted:
                self._keep_unlisted(self.unlisted, _purged(self.forgotten.entries.values()))

    def excluded(self, header: ServerHeader, classes: Sequence[str]) -> Excluded:
        """What this message must leave out."""
        entries = self.forgotten.entries
        lifted = [entries[name] for name in header.lifted if name in entries]
        not_yet_served = [_target_of(entry) for entry in lifted if not entry["purged"]]
        also_purged = [*map(Target.from_json, header.purged), *self.unlisted]
        also_undoable = [*map(Target.from_json, header.undoable)]
        return Excluded(
            TargetSet(self.forgotten.purged, classes, also_purged),
            TargetSet(self.forgotten.undoable, classes, also_undoable, not_yet_served),
        )

    def barred(self, classes: Sequence[str]) -> TargetSet:
        return TargetSet(self.forgotten.barred, classes)

    def purged_for_good(self, classes: Sequence[str]) -> TargetSet:
        return TargetSet(self.forgotten.purged, classes, self.unlisted)

    def _keep_unlisted(self, targets: Iterable[Target], listed: dict[Target, None]) -> None:
        unlisted = [target for target in dict.fromkeys(targets) if target not in listed]
        self._database.update(unlisted=[target.to_json() for target in unlisted])

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with self._database.transaction():
                yield
        except BaseException:  # the copies may now have what the database lacks
            _copies.pop((self._database.path, self._database.model), None)
            raise


def _target_of(entry: Json) -> Target:
    return Target.from_json(entry["target"])


def _purged(entries: Iterable[Json | None]) -> dict[Target, None]:
    """As a set that keeps its order."""
    return dict.fromkeys(_target_of(entry) for entry in entries if entry and entry["purged"])


def _copies_of(database: SiteDatabase, client: str) -> _Copies:
    """A process serves many messages, and reads the whole lists for the first alone."""
    copies = _copies.pop((database.path, database.model), None)
    is_usable = copies and copies.forgotten.client == client
    if not (copies and is_usable and all(copy.follow(database) for copy in copies)):
        copies = _Copies(ForgottenCopy(client), ListCopy(RECOVERY))
        for copy in copies:
            copy.follow(database)
    _copies[database.path, database.model] = copies
    for oldest in list(_copies)[:-_KEPT_COPIES]:
        del _copies[oldest]
    return copies
