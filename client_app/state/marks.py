"""Marks: keyed hashes by which a site knows a forgotten row again, whatever it is called later.

The server keeps a request's marks with its target, so they outlast the loss of a site's state. A
site with a kit has their key alone, and the server cannot test a guess of a row against them.
"""

import hashlib
import hmac
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from client_app.state.database import SiteDatabase
from unlearning.rows.table import Rows, people_of
from unlearning.settings import Recipe

_DIGITS = 16  # of each hash
_SIMULATED = ""  # as a holder: a row with another id may fall to another simulated client


class Mark(NamedTuple):
    holder: str
    key: str  # the fingerprint of the key
    version: str  # of the whole row, as it was then
    content: str
    labelled: str  # of the content and the label
    id: str
    people: tuple[str, ...]

    @classmethod
    def parsed(cls, text: str) -> Self:
        hashes = [text[start : start + _DIGITS] for start in range(0, len(text), _DIGITS)]
        holder, key, version, content, labelled, row_id, *people = hashes
        return cls(holder, key, version, content, labelled, row_id, tuple(people))

    def __str__(self) -> str:
        return "".join([*self[:-1], *self.people])


@dataclass(frozen=True)
class Marker:
    database: SiteDatabase
    client: str
    recipe: Recipe
    secret: bytes  # the federation's
    kit: Path | None
    simulated: bool

    def of(self, rows: Rows) -> list[Mark]:
        return [self._mark(row) for row in rows]

    def hashed(self, column: str, rows: Rows) -> list[str]:
        """A column as marks have it: `content` or `samples`."""
        return [self._hash(column, cell) for cell in rows[column].tolist()]

    def sort(self, stored: Iterable[str]) -> tuple[list[Mark], list[Mark]]:
        """This site's marks: those under its present key, and those whose key it has lost."""
        marks = [Mark.parsed(text) for text in sorted(stored) if text.startswith(self._holder)]
        usable = [mark for mark in marks if mark.key == self._fingerprint]
        return usable, [mark for mark in marks if mark.key != self._fingerprint]

    def _mark(self, row: np.void) -> Mark:
        classes: Sequence[str] = self.recipe.class_names
        label = classes[row["label"]] if 0 <= row["label"] < len(classes) else ""
        return Mark(
            holder=self._holder,
            key=self._fingerprint,
            version=self._hash("key", row["key"]),
            content=self._hash("content", row["content"]),
            labelled=self._hash("label", row["content"] + label.encode()),
            id=self._hash("samples", row["samples"]),
            people=tuple(self._hash("subject", person) for person in people_of(row)),
        )

    def _hash(self, kind: str, value: bytes) -> str:
        return hmac.digest(self._key, kind.encode() + b":" + value, "sha256").hex()[:_DIGITS]

    @cached_property
    def _holder(self) -> str:
        name = _SIMULATED if self.simulated else self.client
        return hashlib.sha256(name.encode()).hexdigest()[:_DIGITS]

    @cached_property
    def _fingerprint(self) -> str:
        return self._hash("fingerprint", b"")

    @cached_property
    def _key(self) -> bytes:
        """The state keeps it, so that it outlasts a rotation of the kit."""
        if not self.database.facts.marks_key:
            self.database.update(marks_key=hmac.digest(self._origin(), b"marks", "sha256").hex())
        return bytes.fromhex(self.database.facts.marks_key)

    def _origin(self) -> bytes:
        """A secret that outlasts the state. A site without a kit trusts the server with its rows,
        unless noise is to hide them."""
        if self.kit and not self.simulated:
            return (self.kit / "node.key").read_bytes()
        return (
            secrets.token_bytes(32) if self.recipe.epsilon and not self.simulated else self.secret
        )
