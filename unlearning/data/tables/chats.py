"""Conversations: in each row, a list of messages with a role and a content."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from unlearning.data.reading import MESSAGES
from unlearning.errors import InputError
from unlearning.io.table import Cell, Table

CHAT = "<conversation>"  # as a row's prompt, if its completion has the turns as JSON
ASSISTANT = "assistant"
_ROLES = ("system", "user", ASSISTANT)
Turn = tuple[str, str]  # its role and its text


def as_pairs(table: Table) -> Table:
    cells = table.columns.get(MESSAGES, [None] * len(table))
    turns: list[Cell] = [json.dumps(_turns(c, table.place(row))) for row, c in enumerate(cells)]
    others = {name: column for name, column in table.columns.items() if name != MESSAGES}
    return replace(table, columns=others | {"prompt": [CHAT] * len(table), "completion": turns})


def _turns(cell: Cell, place: str) -> list[Turn]:
    with suppress(TypeError, ValueError, RecursionError):  # a CSV file has them as text
        cell = json.loads(cell)
    turns = []
    for message in cell if isinstance(cell, list) else ():
        fields = message if isinstance(message, dict) else {}
        role, content = str(fields.get("role")).lower(), fields.get("content")
        if role not in _ROLES or not isinstance(content, str):
            raise InputError(
                f"A message in {place} is not of a system, a user or an assistant, or its content "
                'is no text. Write each as {"role": "user", "content": "..."}.'
            )
        turns.append((role, re.sub(r"\r\n?", "\n", content)))
    if not any(role == ASSISTANT for role, _ in turns):
        raise InputError(f"The messages in {place} have no answer to learn. Remove the row.")
    return turns
