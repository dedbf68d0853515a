"""A site as its engineer sees it: image files, a CSV manifest, and a state directory."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from tests.samples import png

MODEL = "tests.histories.sites:tiny"
CLASSES = ("a", "b", "c", "kept")
LATE = "b2"  # a class that may be added
PEOPLE = 5  # of a site; one more has only a held-out row


def tiny(num_classes):
    hidden = nn.Sequential(nn.Linear(48, 8), nn.Tanh())
    return nn.Sequential(nn.Flatten(), hidden, nn.Linear(8, num_classes))


@dataclass(frozen=True, order=True)
class Row:
    site: str
    id: str
    subject: str
    label: str
    picture: int
    split: str = "train"

    @property
    def file(self):
        return f"{self.id}-{self.picture}.png"


def lasting_rows(site):
    """No request or deletion names these, so a site's data is never empty."""
    return [
        Row(site, f"{site}-{split}", f"{site}-staff", "kept", n, split)
        for n, split in enumerate(("train", "test"))
    ]


def write_files(directory, rows, without_image=()):
    directory.mkdir(parents=True, exist_ok=True)
    lines = [f"{r.file},{r.id},{r.subject},{r.label},{r.split}\n" for r in sorted(rows)]
    (directory / "rows.csv").write_text("".join(["path,id,subject,label,split\n", *lines]))
    wanted = {row.file: row for row in rows if row not in without_image}
    present = {path.name for path in directory.glob("*.png")}
    for name in present - wanted.keys():
        (directory / name).unlink()
    for name in wanted.keys() - present:
        (directory / name).write_bytes(png(picture_of(name)))


def picture_of(file):
    return np.random.default_rng(list(file.encode())).integers(256, size=(4, 4, 3), dtype=np.uint8)


class Site:
    def __init__(self, directory, name):
        self.name = name
        self.data, self.state, self.backup = (
            directory / name / n for n in ("data", "state", "bak")
        )
        self.lines, self.without_image, self.deleted = set(lasting_rows(name)), set(), set()
        self.mounted, self.left, self.added = True, False, 0
        self.tampered = False  # whether its state was ever lost, replaced or damaged
        self.spoilt = False  # the same, for any of its files and not just its manifest
        self.classes = CLASSES  # the federation's
        self.add(2 * PEOPLE)
        held_out = (Row(name, f"{name}-t{n}", self.person(n), "a", 0, "test") for n in (0, PEOPLE))
        self.change(come=held_out)

    @property
    def config(self):
        paths = {"data": str(self.data / "rows.csv"), "state": str(self.state)}
        return {"client-id": self.name, "allow": MODEL, **paths}

    @property
    def rows(self):
        """The training rows that can be read now."""
        readable = self.lines - self.without_image if self.mounted else ()
        return {row for row in readable if row.split == "train" and row.label in self.classes}

    def person(self, number):
        return f"{self.name}-p{number}"

    def pick(self, number):
        rows = sorted(self.rows - set(lasting_rows(self.name)))
        return [rows[number % len(rows)]] if rows else []

    def rows_of(self, *people):
        return [row for row in self.rows if row.subject in map(self.person, people)]

    def add(self, count, label=None):
        numbers, self.added = range(self.added, self.added + count), self.added + count
        self.change(
            come=[
                Row(
                    self.name,
                    f"{self.name}-{n}",
                    self.person(n % PEOPLE),
                    label or CLASSES[n % 3],
                    0,
                )
                for n in numbers
            ]
        )

    def edit(self, row, field):
        value = {
            "label": {"a": "b", "b": "c"}.get(row.label, "a"),
            "picture": 1 - row.picture,
            "subject": self.person((int(row.subject[-1]) + 1) % PEOPLE),
        }
        self.change(go=[row], come=[replace(row, **{field: value[field]})], keep_copy=False)

    def change(self, go=(), come=(), keep_copy=True):
        self.lines = (self.lines - set(go)) | set(come)
        self.deleted |= set(go) if keep_copy else set()
        self._write()

    def lose_images(self, rows):
        self.without_image |= set(rows)
        self._write()

    def put_back(self):
        self.lines, self.deleted, self.without_image = self.lines | self.deleted, set(), set()
        self._write()

    def mount(self, mounted):
        self.mounted = mounted
        self._write()

    def back_up(self):
        if self.state.exists():
            shutil.rmtree(self.backup, ignore_errors=True)
            shutil.copytree(self.state, self.backup)

    def lose_state(self, restore):
        self.tampered = self.spoilt = True
        shutil.rmtree(self.state, ignore_errors=True)
        if restore and self.backup.exists():
            shutil.copytree(self.backup, self.state)

    def damage(self, number, truncate):
        files = sorted(p for p in self.state.rglob("*") if p.is_file() and p.stat().st_size)
        if files := [path for path in files if path.suffix != ".txt" and path.stem != "sent"]:
            path = files[number % len(files)]
            content = path.read_bytes()
            self.tampered |= path.stem in ("manifest", "release")
            half, self.spoilt = len(content) // 2, True
            path.write_bytes(
                content[:half] + (b"" if truncate else bytes(40) + content[half + 40 :])
            )

    def _write(self):
        if self.mounted:
            write_files(self.data, self.lines, self.without_image)
        else:
            shutil.rmtree(self.data, ignore_errors=True)
