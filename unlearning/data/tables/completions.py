"""What a language model learns from: prompts with their completions, or plain texts."""

import hashlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from unlearning.data.identity import RowChecks, with_subjects_joined
from unlearning.data.plan import Plan, Use
from unlearning.data.reading import MESSAGES, Reading
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.data.tables.chats import as_pairs
from unlearning.data.tables.records import Records, Splits, missing_column, no_such_column
from unlearning.data.tables.texts import DECODED_TOGETHER, point_out_long
from unlearning.errors import InputError, listing
from unlearning.io.table import Table

_PAIR = ("prompt", "completion")
_FIX = "Name the right ones with prompt-column and completion-column, or with text-column."


def with_plain_breaks(texts: Sequence[str]) -> list[str]:
    """Saving a file again may change its line breaks, and must not change its rows."""
    return [re.sub(r"\r\n?", "\n", text) for text in texts]


def pair_contents(prompts: Sequence[str], completions: Sequence[str]) -> list[str]:
    pairs = zip(prompts, completions, strict=True)
    return [hashlib.sha256(ascii([*pair]).encode()).hexdigest() for pair in pairs]


def from_completions(
    tables: Sequence[Table], splits: Splits, reading: Reading, plan: Plan
) -> Source:
    if chats := _are_chats(tables, reading):
        tables = [as_pairs(table) for table in tables]
    learnt = _learnt_roles(tables, reading)
    records = Records(tables, splits, reading, plan, roles=(*learnt, "id", "subject", "split"))
    for given, table in zip(tables, records.tables, strict=False):
        for role in (role for role in learnt if role not in table.columns):
            raise missing_column(given, role, reading)
    completions = with_plain_breaks(records.texts(learnt[-1]))
    prompts = with_plain_breaks(records.texts("prompt")) if learnt == _PAIR else [""] * len(records)
    pairs = np.array([prompts, completions], object).T

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for start in range(0, len(rows), DECODED_TOGETHER):
            yield pairs[rows[start : start + DECODED_TOGETHER]]

    others = {*records.names} - {*records.roles, reading.partition_column}
    if others:
        plan.warn(
            "Only the text is learnt from, and not the other columns.", listing(sorted(others))
        )
    records.leave_others("only the text is learnt from")
    if chats:
        plan.columns = {MESSAGES: Use("conversation")} | {
            name: use for name, use in plan.columns.items() if name not in _PAIR
        }
    point_out_long([prompt + completion for prompt, completion in pairs], reading, plan)
    columns = {name: records.texts(name) for name in records.names if name not in learnt}
    contents = pair_contents(prompts, completions)
    checks = RowChecks.without_paths(records.place, len(records))
    checks.require_filled(learnt[-1], completions)
    description = Description((), side=0, text=True, chats=chats)
    source = records.source(description, [""] * len(records), contents, decode, columns, checks)
    return with_subjects_joined(source) if "id" in records.names else source


def _are_chats(tables: Sequence[Table], reading: Reading) -> bool:
    present = {name for table in tables for name in table.columns} - {*reading.ignored}
    is_stated = reading.text_column or reading.prompt_column or reading.completion_column
    return MESSAGES in present and present.isdisjoint({"text", "completion"}) and not is_stated


def _learnt_roles(tables: Sequence[Table], reading: Reading) -> tuple[str, ...]:
    stated = [key for key in reading.column_settings if key.startswith((*_PAIR, "text"))]
    if useless := {*reading.column_settings} & {"label-column", "path-column", "feature-columns"}:
        raise InputError(f"{listing(sorted(useless))} cannot apply to task=generate. Leave it out.")
    if reading.text_column and len(stated) > 1:
        raise InputError(f"Give either text-column, or {stated[-1]}, not both.")
    if stated:
        return ("text",) if reading.text_column else _PAIR
    present = {name for table in tables for name in table.columns} - {*reading.ignored}
    if "text" in present and not present.isdisjoint(_PAIR):
        raise InputError(
            f"{tables[0]} has a column text, and a prompt or a completion too. Say which to learn "
            "from, with text-column=text or completion-column=completion."
        )
    if present.isdisjoint({"text", *_PAIR}):
        raise no_such_column(tables[0], "completion or text", _FIX)
    return ("text",) if "text" in present else _PAIR
