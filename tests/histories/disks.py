"""What the parties' disks hold, read without any code of the product."""

import json
import re
import sqlite3
from contextlib import closing

import numpy as np

from tests.histories.sites import picture_of


class Ledger:
    """The little that the oracle takes from the server's own books."""

    def __init__(self, state):
        with closing(sqlite3.connect(state / "ledger.db")) as database:
            (history,) = database.execute("SELECT history FROM models").fetchone()
            models = database.execute("SELECT model FROM versions ORDER BY number").fetchall()
            notified = database.execute("SELECT body FROM notifications ORDER BY number").fetchall()
        self.history = json.loads(history)
        current = json.loads(models[-1][0]) if models else {"parts": [], "private": []}
        parts = (*current["parts"], *current["private"])
        self.current_parts = {bare(part[2]): tuple(part[:2]) for part in parts}  # with their names
        self._notified = notified

    def last_notification(self, request):
        bodies = (json.loads(body) for (body,) in reversed(self._notified) if request in body)
        return next((body["type"] for body in bodies if body["data"]["id"] == request), None)


def bare(digest):
    return digest.removeprefix("sha256:")


def rows_in_use(site, number):
    """Those that the site's manifest has for that round."""
    with np.load(site.state / "models/default/manifest.npz") as stored:
        rows = stored["rows"]
    in_use = rows[(rows["first_round"] <= number) & (number <= rows["last_round"])]
    return {site.versions[key] for key in in_use["key"].tolist()}


def models_under(*directories):
    """The digests of the parts and the published models that are there."""
    parts = (path.stem for one in directories for path in one.rglob("*.safetensors"))
    published = (path.name for one in directories for path in one.glob(".models/*"))
    return {name for name in (*parts, *published) if re.fullmatch("[0-9a-f]{64}", name)}


def content_under(directory, but=()):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name not in but)
    return b"".join(path.read_bytes() for path in files)


def traces_of(row):
    """Of its picture, which every version of the record has."""
    return row.content[:32].encode(), picture_of(row.file).transpose(2, 0, 1).tobytes()


def spellings_of(name):
    """As JSON and NumPy store a text."""
    return name.encode(), name.encode("utf-32-le")
