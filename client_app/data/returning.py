"""Telling a forgotten row that is back under another id or subject from a stranger's row.

A mark stands for one row. While that row is on the disk under a name that a request knows, the mark
is spent, and takes no other. Otherwise it takes the one new row that is most surely the same. A row
that the model has been trained on is never taken, since only a request removes such a row.

An equal content counts where the site's rows seldom share theirs, as with images and measurements.
An equal id counts where the site's ids seldom change hands.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from client_app.state.marks import Mark, Marker
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Mask, Rows, without_subject

# Up to this share of a column's values may be several people's, and it still identifies a row.
_SELDOM = 0.05


class Returning(NamedTuple):
    mask: Mask  # of the rows that are forgotten ones
    spent: set[str]  # the `version` of each mark that has found its row


def returning(
    marker: Marker,
    stored: Collection[str],
    rows: Rows,
    named: Rows,
    trained: Rows,
    spent: Collection[str] = (),
) -> Returning:
    """Which of `rows` are forgotten ones.

    `named` are the rows on disk that requests still name, `rows` the others, and `trained` the
    entries of the manifest. Marks that are already `spent` are passed over.
    """
    marks, lost = marker.sort(stored)
    new = np.flatnonzero(~is_among(rows["key"], trained["key"]))
    new = new[np.argsort(rows["held_out"][new], kind="stable")]  # training rows are taken first
    matching = _Matching(marker, marks, {*spent}, _Evidence(rows, named, trained))
    matching.spend_on(named)
    mask = np.zeros(len(rows), bool)
    mask[new] = matching.taken(rows[new])
    if any(mark.people for mark in lost):  # any row without a subject may be one of those
        mask[new] |= without_subject(rows[new])
    return Returning(mask, matching.spent)


@dataclass
class _Evidence:
    """What the site's other rows show about how much an equal content or id means there."""

    rows: Rows
    named: Rows
    trained: Rows

    def is_distinctive(self, content: bytes) -> bool:
        """Images and measurements differ from person to person. A few categories do not."""
        return self._contents_identify and content not in self._trained_contents

    @cached_property
    def ids_identify(self) -> bool:
        """They do not if exports number their rows anew, or if an id is only a hash of values."""
        known = self._known.compress(~without_subject(self._known))
        return _seldom_shared(known["samples"].tolist(), known["subject"].tolist())

    @cached_property
    def trained_subjects(self) -> set[bytes]:
        return {*self.trained["subject"].tolist()}

    @cached_property
    def _contents_identify(self) -> bool:
        """Rows are compared only with those that came with them, or renaming would look alike."""
        known = self._known
        whose = np.where(without_subject(known), known["samples"], known["subject"])
        return _seldom_shared(known[["content", "first_round"]].tolist(), whose.tolist())

    @cached_property
    def _trained_contents(self) -> set[bytes]:
        still_there = self.trained.compress(is_among(self.trained["key"], self.rows["key"]))
        return {*still_there["content"].tolist()}

    @cached_property
    def _known(self) -> Rows:
        return np.concatenate([self.rows, self.named, self.trained])


def _seldom_shared(values: Iterable[object], people: Iterable[bytes]) -> bool:
    owners = Counter(value for value, _ in {*zip(values, people, strict=True)})
    return sum(count > 1 for count in owners.values()) <= _SELDOM * len(owners)


class _Candidate(NamedTuple):
    place: int
    mark: Mark  # the row's own
    is_distinctive: bool


Rule = Callable[[_Candidate, Mark], bool]


class _Matching:
    def __init__(
        self, marker: Marker, marks: list[Mark], spent: set[str], evidence: _Evidence
    ) -> None:
        self.spent = spent
        self._marker = marker
        self._marks = marks
        self._evidence = evidence
        self._by_hash = defaultdict[str, list[Mark]](list)  # of the content, and of the id
        for mark in marks:
            self._by_hash[mark.content].append(mark)
            self._by_hash[mark.id].append(mark)

    def spend_on(self, named: Rows) -> None:
        candidates = list(self._candidates(named, judged=False))
        self._matched(candidates, [_is_same_version, _has_content_and_id, _has_content_and_person])

    def taken(self, new: Rows) -> Mask:
        mask = np.zeros(len(new), bool)
        candidates = list(self._candidates(new))
        if not candidates:
            return mask
        by_id = self._evidence.ids_identify
        rules: list[Rule] = [
            *([_has_content_and_id] if by_id else []),
            _has_content_and_person,
            _has_values_and_no_person,
            _has_distinctive_content,
            *([_has_id_and_no_stranger] if by_id else []),
        ]
        mask[self._matched(candidates, rules)] = True
        others = [one for one in candidates if not mask[one.place]]
        mask[self._renamed_people(new, others)] = True
        for one in others:  # a copy without a subject is no stranger's, however many there are
            is_copy = one.is_distinctive and one.mark.content in self._by_hash
            mask[one.place] |= is_copy and not one.mark.people
        return mask

    def _candidates(self, rows: Rows, judged: bool = True) -> Iterator[_Candidate]:
        """The rows that have the content or the id of a mark."""
        if not self._marks:
            return
        hashes = (self._marker.hashed(column, rows) for column in ("content", "samples"))
        for place, row_hashes in enumerate(zip(*hashes, strict=True)):
            if any(one in self._by_hash for one in row_hashes):
                (mark,) = self._marker.of(rows[place : place + 1])
                is_distinctive = judged and self._evidence.is_distinctive(rows["content"][place])
                yield _Candidate(place, mark, is_distinctive)

    def _matched(self, candidates: list[_Candidate], rules: list[Rule]) -> list[int]:
        """The places of those that a mark takes, by the surest rule first."""
        matched: dict[int, None] = {}
        for rule in rules:
            for one in (one for one in candidates if one.place not in matched):
                if mark := next((m for m in self._unspent(one) if rule(one, m)), None):
                    self.spent.add(mark.version)
                    matched[one.place] = None
        return list(matched)

    def _unspent(self, one: _Candidate) -> Iterator[Mark]:
        for hashed in (one.mark.content, one.mark.id):
            yield from (m for m in self._by_hash.get(hashed, ()) if m.version not in self.spent)

    def _renamed_people(self, new: Rows, candidates: list[_Candidate]) -> list[int]:
        """The rows of a new subject that has just the rows of a forgotten one, and several."""
        vanished = defaultdict[tuple[str, ...], list[Mark]](list)
        for mark in self._marks:
            if mark.people and mark.version not in self.spent:
                vanished[mark.people].append(mark)
        by_values = {_values_of(marks): marks for marks in vanished.values() if len(marks) > 1}
        by_subject = defaultdict[bytes, list[_Candidate]](list)
        for one in candidates:
            by_subject[new["subject"][one.place]].append(one)
        sizes = Counter(new["subject"].tolist())
        places = []
        for subject, its_rows in by_subject.items():
            is_whole = (
                len(its_rows) == sizes[subject] and subject not in self._evidence.trained_subjects
            )
            if is_whole and (
                marks := by_values.pop(_values_of(one.mark for one in its_rows), None)
            ):
                self.spent.update(mark.version for mark in marks)
                places += [one.place for one in its_rows]
        return places


def _values_of(marks: Iterable[Mark]) -> tuple[str, ...]:
    return tuple(sorted(mark.labelled for mark in marks))


def _shares_a_person(row: _Candidate, mark: Mark) -> bool:
    return not {*row.mark.people}.isdisjoint(mark.people)


def _is_same_version(row: _Candidate, mark: Mark) -> bool:
    return row.mark.version == mark.version


def _has_content_and_id(row: _Candidate, mark: Mark) -> bool:
    return row.mark.content == mark.content and row.mark.id == mark.id


def _has_content_and_person(row: _Candidate, mark: Mark) -> bool:
    return row.mark.content == mark.content and _shares_a_person(row, mark)


def _has_values_and_no_person(row: _Candidate, mark: Mark) -> bool:
    return row.mark.labelled == mark.labelled and not row.mark.people


def _has_distinctive_content(row: _Candidate, mark: Mark) -> bool:
    return row.mark.content == mark.content and row.is_distinctive


def _has_id_and_no_stranger(row: _Candidate, mark: Mark) -> bool:
    return row.mark.id == mark.id and (not row.mark.people or _shares_a_person(row, mark))
