"""The rows that a target does not name, although its sender may well have meant them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unlearning.protocol.targets import Target, near_classes
from unlearning.rows.id_columns import every_token, has_any, has_several, is_among
from unlearning.rows.table import Mask, Rows, named_by, spelled_like, without_subject
from unlearning.tensors import Tensors, packed_hashes

LISTED = ("spellings", "row_keys")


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
        meant = np.concatenate([self.rows[self.named(by_id) | alike], self.elsewhere[others]])
        of_samples = any(target.kind == "samples" for target in by_id)
        return alike | self.named(similar), self._copies(meant, of_samples)

    def _copies(self, meant: Rows, of_samples: bool) -> Mask:
        """A row that names another person is no copy: different people can have the same values."""
        meant = meant.compress(meant["content"] != b"")
        mask = is_among(self.rows["content"], meant["content"])
        same = self.rows.compress(mask)
        may_be_theirs = without_subject(same)
        if of_samples:
            nameless = without_subject(meant)
            may_be_theirs |= is_among(same["content"], meant["content"][nameless])
            may_be_theirs |= has_any(same["subject"], every_token(meant["subject"][~nameless])[0])
        mask[mask] = may_be_theirs
        return mask

    def listed(self, target: Target) -> Tensors:
        """The near matches that a target must also name, so that they stay out.

        Another spelling is named by its pseudonym, and any other near match by its row's key.
        """
        if not (target.has_ids and target.near):
            return dict.fromkeys(LISTED, packed_hashes(np.zeros(0, "S32")))
        rows = self.rows
        named = self.named([replace(target, near=False)])
        alike, copies = self.near([target])
        ids = rows[target.kind]
        by_spelling = alike & ~named & (ids != b"") & ~has_several(ids)
        by_key = (alike | copies) & ~named & ~by_spelling
        found = np.unique(ids[by_spelling].astype("S32")), np.unique(rows["key"][by_key])
        return dict(zip(LISTED, map(packed_hashes, found), strict=True))
