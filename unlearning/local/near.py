"""The rows that a target does not name, although its sender may well have meant them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unlearning.data.rows import Mask, Rows, is_among, named_by, spelled_like, tokens_of
from unlearning.targets import Target, near_classes
from unlearning.tensors import Tensors, packed_hashes

LISTED = ("spellings", "sample_ids")


@dataclass(frozen=True)
class Neighbourhood:
    """A client's rows, and in a simulation the other clients' rows that have the same contents."""

    rows: Rows
    elsewhere: Rows
    client: str
    classes: Sequence[str]

    def named(self, targets: Sequence[Target]) -> Mask:
        return named_by(self.rows, targets, self.client, self.classes)

    def near(self, targets: Sequence[Target]) -> tuple[Mask, Mask]:
        """The rows whose id or class is spelt alike, and the copies of those that are meant."""
        by_id = [target for target in targets if target.has_ids]
        similar = [
            replace(target, values=names)
            for target in targets
            if target.kind == "class" and (names := near_classes(target.values, self.classes))
        ]
        alike = spelled_like(self.rows, by_id)
        everywhere = [target for target in by_id if target.at is None]
        others = named_by(self.elsewhere, everywhere, self.client, self.classes)
        others |= spelled_like(self.elsewhere, everywhere)
        meant = self.rows["content"][self.named(by_id) | alike], self.elsewhere["content"][others]
        contents = np.concatenate(meant)
        copies = is_among(self.rows["content"], contents[contents != b""])
        return alike | self.named(similar), copies

    def listed(self, target: Target) -> Tensors:
        """What a target must also name, so that its rows stay out whatever is edited later.

        Another spelling is named by its pseudonym. A near match, or a row that has other subjects
        too, is named by its id.
        """
        if not target.has_ids:
            return dict.fromkeys(LISTED, packed_hashes(np.zeros(0, "S32")))
        rows, exactly = self.rows, replace(target, near=False)
        named, shared = self.named([exactly]), (tokens_of(rows[target.kind])[:, 1:2] != b"").any(1)
        alike, copies = self.near([target]) if target.near else (named, named)
        by_spelling = alike & ~named & ~shared
        by_id = (named & shared) | ((alike | copies) & ~named)
        by_id &= ~is_among(rows["samples"], np.array(target.sample_ids_at(self.client), "S32"))
        spellings = tokens_of(rows[target.kind])[by_spelling, 0]
        found = np.unique(spellings), np.unique(rows["samples"][by_id])
        return dict(zip(LISTED, map(packed_hashes, found), strict=True))
