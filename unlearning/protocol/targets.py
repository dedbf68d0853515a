"""What a request names: clients, classes, subjects or samples."""

import csv
import hmac
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

from unlearning.errors import InputError, listing
from unlearning.io.id_list import MAX_IDS, read_id_list
from unlearning.spelling import class_key, folds, looks_like_several, plain, spellings

KINDS = ("client", "class", "subject", "samples")
# `deleted` asks for the trained rows that a site no longer holds. The site then names them, and
# they become a target of kind `rows`, whose values are KEY@ROUND: that version of a row, as it was
# admitted up to that round. So a row that is corrected or put back can be admitted again.
DELETED = "deleted"
ROWS = "rows"
MODEL = "model"  # all that a model holds, as when it is retired
ALL_DELETED = "all"
DELETED_WITHIN_SHARE = "auto"
# Among `Target.names_at`.
OWNED = "owned"
OWNERS = "owners"
MAX_ID_LENGTH = 1024
PSEUDONYM_PREFIX = "pseudonym-"
_PSEUDONYM = re.compile(PSEUDONYM_PREFIX + "[0-9a-f]{32}")
# A pseudonym with those of its folded spellings, as the launcher hands it to the server.
_WITH_FOLDED = re.compile(rf"({_PSEUDONYM.pattern})~((?:[0-9a-f]{{32}}){{1,2}})(~several)?")
_FORMS = "client:ID, class:NAME, subject:ID, subjects:FILE, samples:FILE or deleted:COUNT"
ID_LISTS = {"samples": ("samples", ("id",)), "subjects": ("subject", ("subject", "id"))}


@dataclass(frozen=True)
class Target:
    kind: str
    values: tuple[str, ...]
    at: str | None = None  # the one client that the target is confined to
    near: bool = False  # whether its near matches are to be taken too
    # For each id, the joined pseudonyms of its folded spellings, by which near matches are found.
    folded: tuple[str, ...] = field(default=(), compare=False)
    spellings: tuple[str, ...] = ()  # the pseudonyms of the other spellings that it has taken
    several: bool = False  # whether one of its ids looks like a list of ids
    # What the sites said of the rows that it took, so that those stay out, and no others.
    row_keys: tuple[str, ...] = ()  # of near matches that no spelling names
    owners: tuple[str, ...] = ()  # a sample's pseudonym, joined to that of one of its subjects
    marks: tuple[str, ...] = field(default=(), compare=False)  # see `client_app/state/marks.py`
    shared: bool = False  # whether one of them names several people
    # A stored request may have these in the place of `row_keys`: pseudonyms of ids, with `@CLIENT`
    # where ids are a site's own.
    sample_ids: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in (*KINDS, DELETED, ROWS, MODEL):
            raise InputError(f"Unknown kind of target {self.kind[:40]!r}. Write {_FORMS}.")
        if not self.values or not all(self.values):
            raise InputError(f"The {self.kind} target has an empty value. Write {_FORMS}.")
        if self.kind == DELETED and not re.fullmatch(
            rf"[1-9][0-9]{{0,11}}|{ALL_DELETED}|{DELETED_WITHIN_SHARE}", ",".join(self.values)
        ):
            raise InputError(
                "Write deleted:COUNT with the most rows that may go, deleted:all, or deleted:auto "
                "for up to max-deleted-share."
            )
        if len(self.values) > MAX_IDS and self.kind != ROWS:
            raise InputError(
                f"The target has {len(self.values):,} values, and the limit is {MAX_IDS:,}. "
                "Split it into several requests."
            )
        if max(map(len, self.values)) > MAX_ID_LENGTH:
            raise InputError(f"An id is longer than {MAX_ID_LENGTH} characters. Check the list.")
        if self.kind == "client" and self.at is not None and set(self.values) != {self.at}:
            raise InputError(f"{self} lies outside client {self.at}. Leave out --at.")
        if self.near and not self.has_ids and self.kind != "class":
            raise InputError("--near is for subjects, samples and classes. Leave it out.")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        as_tuples: Any = {
            name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()
        }
        return cls(**as_tuples)

    def to_json(self) -> dict[str, Any]:
        stated = {name: v for name, v in vars(self).items() if v or name == "at"}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in stated.items()}

    @property
    def personal(self) -> bool:
        """Whether it names single rows, and not a whole client or class."""
        return self.kind not in ("client", "class", MODEL)

    @property
    def concerns_all_models(self) -> bool:
        return self.kind in ("subject", "client")

    @property
    def has_ids(self) -> bool:
        """Whether the values are ids, which are stored and sent only as pseudonyms."""
        return self.kind in ("subject", "samples")

    @property
    def served_as(self) -> str:
        """The one of `KINDS` that a method must be able to forget."""
        return self.kind if self.kind in KINDS else "samples"

    def reaches(self, client: str) -> bool:
        return client in self.values if self.kind == "client" else self.at in (None, client)

    def covers(self, other: "Target") -> bool:
        """Whether it asks for all that the other asks for."""
        is_as_wide = self.at in (None, other.at) and (self.near or not other.near)
        return self.kind == other.kind and is_as_wide and {*other.values} <= {*self.values}

    def may_overlap(self, other: "Target", clients: Iterable[str], task: str) -> bool:
        """Whether both may name one row."""
        if not any(self.reaches(client) and other.reaches(client) for client in clients):
            return False
        if any(one.near or one.shared or one.sample_ids for one in (self, other)):
            return True
        # Any other row has one id and one subject, and a classifier's has one class.
        is_exclusive = self.has_ids or (self.kind == "class" and task == "classify")
        common = {*self.values, *self.spellings} & {*other.values, *other.spellings}
        return not (self.kind == other.kind and is_exclusive and not common)

    def pseudonymised(self, secret: bytes) -> Self:
        if not self.has_ids or self.folded:
            return self
        values, folded = zip(
            *(_with_folded(secret, self.kind, v) for v in self.values), strict=True
        )
        several = any(v.endswith("~several") or looks_like_several(v) for v in self.values)
        return replace(self, values=values, folded=folded, several=several)

    def names_at(self, client: str) -> Iterator[tuple[str, str]]:
        """All by which it names a client's rows, each with its kind.

        A site may give an id to another person's row later. So an id whose owners are known is
        `OWNED`, and names only rows of those owners or of nobody.
        """
        owned = {PSEUDONYM_PREFIX + pair[:32] for pair in self.owners}
        for value in (*self.values, *self.spellings):
            yield OWNED if value in owned else self.kind, value
        yield from ((OWNERS, pair) for pair in self.owners)
        yield from (("key", key) for key in self.row_keys)
        for name, _, holder in (one.partition("@") for one in self.sample_ids):
            if holder in ("", client):
                yield "samples", name

    def with_findings_of(self, other: "Target") -> Self:
        """With all that the sites said of the other's rows, too."""
        names = "spellings", "row_keys", "owners", "marks", "sample_ids"
        joined: Any = {n: tuple(sorted({*getattr(self, n), *getattr(other, n)})) for n in names}
        return replace(self, shared=self.shared or other.shared, **joined)

    def narrowed(self, kept: Sequence[bool]) -> Self:
        """With only these of its values. Folds that equal their values go without saying."""
        values, folded = (tuple(compress(names, kept)) for names in (self.values, self.folded))
        same = all(map(str.endswith, values, folded))
        return replace(self, values=values, folded=() if same else folded)

    def handed_over(self) -> Self:
        """A pseudonymised target whose values alone give it back, near matches and all."""
        pairs = zip(self.values, self.folded, strict=False)
        flag = "~several" * self.several
        return replace(self, values=tuple("~".join(pair) + flag for pair in pairs) or self.values)

    def written(self) -> str:
        """The target with all its values, quoted as on the command line."""
        line = io.StringIO()
        # The writer quotes what holds a character of the terminator, and `;` separates targets.
        csv.writer(line, lineterminator=";\n").writerow(self.values)
        return f"{self.kind}:{line.getvalue()[:-2]}"

    def __str__(self) -> str:
        if self.personal and len(self.values) > 1:
            return f"{self.kind}:{len(self.values)} ids"
        return self.written()


def is_pseudonym(value: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(value))


def pseudonym(secret: bytes, kind: str, raw_id: str) -> str:
    """The name under which an id is stored and sent. A pseudonym stands for itself."""
    if is_pseudonym(raw_id):
        return raw_id
    named = unicodedata.normalize("NFC", f"{kind}:{raw_id}")  # an accent may be typed in two ways
    return PSEUDONYM_PREFIX + hmac.digest(secret, named.encode(), "sha256")[:16].hex()


def bare_pseudonyms(secret: bytes, kind: str, raw_ids: Iterable[str]) -> str:
    return "".join(pseudonym(secret, kind, one).removeprefix(PSEUDONYM_PREFIX) for one in raw_ids)


def _with_folded(secret: bytes, kind: str, value: str) -> tuple[str, str]:
    if handed := _WITH_FOLDED.fullmatch(value):
        return handed[1], handed[2]
    folded = [value] if is_pseudonym(value) else folds(value)
    return pseudonym(secret, kind, value), bare_pseudonyms(secret, kind, folded)


def parse_target(text: str, at: str | None = None) -> Target:
    kind, colon, rest = text.partition(":")
    kind = kind.strip().lower()
    if not colon:
        raise InputError(f"A target starts with its kind. Write {_FORMS}.")
    if kind in ID_LISTS and rest.strip():
        kind, columns = ID_LISTS[kind]
        return Target(kind, tuple(read_id_list(Path(rest.strip()).expanduser(), columns)), at)
    try:
        values = next(csv.reader([rest], skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(
            f"The target's values cannot be read ({error}). Separate them by commas, and put "
            'a value that holds a comma in "double quotes".'
        ) from None
    return Target(kind, tuple(dict.fromkeys(value.strip() for value in values)), at)


def split_targets(text: str) -> list[str]:
    """The targets of a setting that joins them with `;`."""
    if text.strip().lower() in ("", "none"):
        return []
    return [part.strip() for part in re.findall(r'(?:"[^"]*"|[^;])+', text) if part.strip()]


def resolve(target: Target, classes: Sequence[str], clients: Iterable[str]) -> Target:
    """Check a target's clients and classes, and give each class its proper name."""
    known = list(clients)
    if target.kind == ROWS:
        raise InputError(f"Unknown kind of target {ROWS!r}. Write {_FORMS}.")
    if target.kind == MODEL:
        raise InputError("A model is not forgotten, but retired: fedforget model retire NAME")
    if target.kind == DELETED and target.at is None:
        raise InputError("Say whose deleted rows are meant, with --at CLIENT.")
    for client in (target.at, *(target.values if target.kind == "client" else ())):
        if client is not None and client not in known:
            raise InputError(f"Unknown client {client!r}. The clients are: {listing(known)}.")
    if target.kind != "class":
        return target
    names = tuple(dict.fromkeys(_class_name(value, classes) for value in target.values))
    similar = near_classes(names, classes) if target.near else ()
    return replace(target, values=(*names, *similar), near=False)


def near_classes(names: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """The other classes that are spelt like one of these."""
    folded = {one for name in names for one in spellings(name)}
    return tuple(c for c in classes if c not in names and not folded.isdisjoint(spellings(c)))


def _class_name(value: str, classes: Sequence[str]) -> str:
    if value in classes:
        return value
    for key in (class_key, plain):
        if len(alike := [name for name in classes if key(name) == key(value)]) == 1:
            return alike[0]
    # Where numbers are names, a number that is no name is more likely a slip than an index.
    if any(name.isdecimal() for name in classes):
        raise InputError(f"Unknown class {value!r}. The classes are: {listing(classes, 100)}.")
    if value.isdecimal() and int(value) < len(classes):
        return classes[int(value)]
    indexed = (f"{name} ({index})" for index, name in enumerate(classes))
    raise InputError(f"Unknown class {value!r}. The classes are: {listing(indexed, 100)}.")


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names so that 2 comes before 10."""

    def key(name: str) -> tuple[list[str | int], str]:
        pieces = re.split(r"([0-9]{1,18})", name)
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name

    return sorted(names, key=key)
