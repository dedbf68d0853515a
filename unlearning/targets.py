"""What a request names: clients, classes, subjects or samples."""

import csv
import hmac
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from unlearning.errors import InputError, listing
from unlearning.io.id_list import MAX_IDS, read_id_list

KINDS = ("client", "class", "subject", "samples")
# `deleted` asks for the trained rows that a site no longer holds. The site then names them, and
# they become a target of kind `rows`, whose values are KEY@ROUND: that version of a row, as it was
# admitted up to that round. So a row that is corrected or put back can be admitted again.
DELETED, ROWS = "deleted", "rows"
ALL_DELETED, DELETED_WITHIN_SHARE = "all", "auto"
MAX_ID_LENGTH = 1024
PSEUDONYM_PREFIX = "pseudonym-"
_PSEUDONYM = re.compile(PSEUDONYM_PREFIX + "[0-9a-f]{32}")
_FORMS = "client:ID, class:NAME, subject:ID, samples:FILE or deleted:COUNT"


@dataclass(frozen=True)
class Target:
    kind: str
    values: tuple[str, ...]
    at: str | None = None  # the one client that the target is confined to

    def __post_init__(self) -> None:
        if self.kind not in (*KINDS, DELETED, ROWS):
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

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["kind"], tuple(stored["values"]), stored["at"])

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "values": list(self.values), "at": self.at}

    @property
    def personal(self) -> bool:
        """Whether it names single rows, and not a whole client or class."""
        return self.kind not in ("client", "class")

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

    def pseudonymised(self, secret: bytes) -> Self:
        if not self.has_ids:
            return self
        return replace(self, values=tuple(pseudonym(secret, self.kind, v) for v in self.values))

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


def pseudonym(secret: bytes, kind: str, raw_id: str) -> str:
    """The name under which an id is stored and sent. A pseudonym stands for itself."""
    if _PSEUDONYM.fullmatch(raw_id):
        return raw_id
    named = unicodedata.normalize("NFC", f"{kind}:{raw_id}")  # an accent may be typed in two ways
    return PSEUDONYM_PREFIX + hmac.digest(secret, named.encode(), "sha256")[:16].hex()


def parse_target(text: str, at: str | None = None) -> Target:
    kind, colon, rest = text.partition(":")
    kind = kind.strip().lower()
    if not colon:
        raise InputError(f"A target starts with its kind. Write {_FORMS}.")
    if kind == "samples" and rest.strip():
        return Target(kind, tuple(read_id_list(Path(rest.strip()).expanduser())), at)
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
    if target.kind == DELETED and target.at is None:
        raise InputError("Say whose deleted rows are meant, with --at CLIENT.")
    for client in (target.at, *(target.values if target.kind == "client" else ())):
        if client is not None and client not in known:
            raise InputError(f"Unknown client {client!r}. The clients are: {listing(known)}.")
    if target.kind != "class":
        return target
    names = dict.fromkeys(_class_name(value, classes) for value in target.values)
    return replace(target, values=tuple(names))


def _class_name(value: str, classes: Sequence[str]) -> str:
    if value in classes:
        return value
    alike = [name for name in classes if name.casefold() == value.casefold()]
    if len(alike) == 1:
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
