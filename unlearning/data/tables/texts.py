"""Texts to classify: one column of a table."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from unlearning.data.identity import RowChecks, with_subjects_joined
from unlearning.data.plan import Plan
from unlearning.data.reading import Reading
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.data.tables.records import Records
from unlearning.errors import InputError, listing
from unlearning.protocol.targets import natural_order
from unlearning.spelling import composed

LONGEST_TEXT = 512  # tokens
_BYTES_PER_TOKEN = 4  # about, in English
DECODED_TOGETHER = 256


def tidied(texts: Sequence[str]) -> list[str]:
    """Saving a file again may change its line breaks, and must not change its rows."""
    return [" ".join(composed(text).split()) for text in texts]


def text_contents(texts: Sequence[str]) -> list[str]:
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]


def point_out_long(texts: Sequence[str], reading: Reading, plan: Plan) -> None:
    most = reading.max_tokens or LONGEST_TEXT
    if long := sum(len(text.encode()) > _BYTES_PER_TOKEN * most for text in texts):
        setting = " (max-tokens)" if reading.max_tokens else ""
        plan.warn(f"{long:,} texts are long. Only {most} tokens of each are read{setting}.")


def from_texts(records: Records) -> Source:
    plan = records.plan
    texts = tidied(records.texts("text"))
    if records.reading.feature_columns:
        raise InputError("Give either text-column or feature-columns, not both.")

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for start in range(0, len(rows), DECODED_TOGETHER):
            yield np.array([texts[row] for row in rows[start : start + DECODED_TOGETHER]], object)

    if others := [name for name in records.names if name not in records.roles]:
        plan.warn("Only the text is learnt from, and not the other columns.", listing(others))
    records.leave_others("only the text is learnt from")
    point_out_long(texts, records.reading, plan)
    columns = {name: records.texts(name) for name in records.names if name != "text"}
    contents = text_contents(texts)
    checks = RowChecks.without_paths(records.place, len(records))
    checks.require_filled("text", texts)
    checks.require_filled("label", labels := columns.get("label", []))
    description = Description(tuple(natural_order({*labels} - {""})), side=0, text=True)
    source = records.source(description, labels, contents, decode, columns, checks)
    return with_subjects_joined(source) if "id" in records.names else source
