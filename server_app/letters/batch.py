"""Many letters at once, named by their outcomes, with an index."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from server_app.ledger.cases.listing import CasePage, Selection
from server_app.ledger.tables import Case
from server_app.letters.page import Letters
from server_app.state import State
from unlearning.io.csv_out import csv_text

INDEX = "index.csv"
_COLUMNS = ("Row", "Person's id", "Reference", "Site", "Case", "Outcome", "File")


class Addressee(NamedTuple):
    case: Case | None  # None for a sheet's row that has no case
    row: int | None
    subject: str = ""  # the person's id, if the reader has given it


def batch_of_page(state: State, selection: Selection, page: CasePage) -> dict[str, bytes]:
    cases, _, _ = selection.page(page)
    ordered = sorted(cases, key=lambda case: case.number)
    return batch(Letters(state, selection), (Addressee(one, one.sheet_row) for one in ordered))


def batch(letters: Letters, addressees: Iterable[Addressee]) -> dict[str, bytes]:
    """The files by name. A case has one letter, even if several rows name it."""
    files: dict[str, bytes] = {}
    listed: dict[str, list[object]] = {}
    index: list[Iterable[object]] = [_COLUMNS]
    for case, row, subject in addressees:
        if case is None:
            index.append([row, subject, "", "", "", "Not recorded", ""])
            continue
        if case.id not in listed:
            written = letters.letter(case, subject)
            parts = written["outcome"].lower(), f"row-{row}" if row else "", case.reference, case.id
            name = "_".join(re.sub(r"\W+", "-", part)[:60] for part in parts if part) + ".html"
            files[name] = written["html"].encode()
            listed[case.id] = [case.reference, case.client, case.id, written["outcome"], name]
        index.append([row, subject, *listed[case.id]])
    return {INDEX: csv_text(index).encode("utf-8-sig"), **files}
