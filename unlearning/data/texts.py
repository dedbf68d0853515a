"""Texts to classify: one column of a table, which a frozen encoder turns into vectors."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from unlearning.data.identity import RowChecks, with_subjects_joined
from unlearning.data.records import Records
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.errors import InputError, listing
from unlearning.spelling import composed
from unlearning.targets import natural_order

LONGEST_TEXT = 512  # tokens
_LONG = 350  # words, which make about that many tokens
_DECODED_TOGETHER = 256


def tidied(texts: Sequence[str]) -> list[str]:
    """Saving a file again may change its line breaks, and must not change its rows."""
    return [" ".join(composed(text).split()) for text in texts]


def from_texts(records: Records) -> Source:
    plan, texts = records.plan, tidied(records.texts("text"))
    if records.reading.feature_columns:
        raise InputError("Give either text-column or feature-columns, not both.")

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for start in range(0, len(rows), _DECODED_TOGETHER):
            yield np.array([texts[row] for row in rows[start : start + _DECODED_TOGETHER]], object)

    if others := [name for name in records.names if name not in records.roles]:
        plan.warn("Only the text is learnt from, and not the other columns.", listing(others))
    records.leave_others("only the text is learnt from")
    if long := sum(text.count(" ") >= _LONG for text in texts):
        plan.warn(f"{long:,} texts are long. Only the first {LONGEST_TEXT} tokens are read.")
    columns = {name: records.texts(name) for name in records.names if name != "text"}
    contents = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    checks = RowChecks(records.place, [""] * len(records), np.zeros(len(records), bool))
    checks.require_filled("text", texts)
    checks.require_filled("label", labels := columns.get("label", []))
    source = Source(
        Description(tuple(natural_order({*labels} - {""})), side=0, text=True),
        checks.ids(columns.get("id"), contents, records.in_test),
        labels,
        contents,
        records.in_test,
        decode,
        columns,
        plan=plan,
        problems=checks.problems,
        unusable=checks.unusable,
    )
    return with_subjects_joined(source) if "id" in records.names else source
