"""A site as its engineer sees it: images, a CSV manifest, a state and a directory of models."""

import functools
import hashlib
import io
import re
import shutil
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from torch import nn

MODEL = "tests.histories.sites:tiny"
CLASSES = ("a", "b", "c", "kept")
LATE = "b2"  # a class that may be added
RARE = "b-rare"  # a class that one person alone may have
PEOPLE = 5  # of a site; one more has only a held-out row, and another only one for validation
PLACEHOLDER = "ANONYMISED"


def tiny(num_classes):
    hidden = nn.Sequential(nn.Linear(48, 8), nn.Tanh())
    return nn.Sequential(nn.Flatten(), hidden, nn.Linear(8, num_classes))


def folded(name):
    return re.sub(r"\W", "", name).lower()


@dataclass(frozen=True, order=True)
class Row:
    """One version of a record. Its picture is the record's, whatever its id and subject are."""

    site: str
    id: str
    subject: str
    label: str
    file: str
    split: str = "train"

    @functools.cached_property
    def people(self):
        return set(self.subject.split(";")) - {"", PLACEHOLDER}

    @functools.cached_property
    def content(self):
        return hashlib.sha256(png_of(self.file)).hexdigest()

    @functools.cached_property
    def key(self):
        """As a site's files name this version."""
        subjects = "\0".join(sorted({self.subject, *self.subject.split(";")} - {""}))
        facts = self.id, subjects, self.label, self.content, self.split == "test"
        return hashlib.sha256(ascii((facts, 1)).encode()).hexdigest()[:32].encode()


def lasting_rows(site):
    """No request or deletion names these, so a site's data is never empty."""
    return [
        Row(site, f"{site}-{split}", f"{site}-staff", "kept", f"{site}-{split}.png", split)
        for split in ("train", "test")
    ]


def write_files(directory, rows, without_image=()):
    directory.mkdir(parents=True, exist_ok=True)
    lines = [f"{r.file},{r.id},{r.subject},{r.label},{r.split}\n" for r in sorted(rows)]
    (directory / "rows.csv").write_text("".join(["path,id,subject,label,split\n", *lines]))
    wanted = {row.file for row in rows} - {*without_image}
    present = {path.name for path in directory.glob("*.png")}
    for name in present - wanted:
        (directory / name).unlink()
    for name in wanted - present:
        (directory / name).write_bytes(png_of(name))


@functools.cache
def picture_of(file):
    return np.random.default_rng(list(file.encode())).integers(256, size=(4, 4, 3), dtype=np.uint8)


@functools.cache
def png_of(file):
    Image.fromarray(picture_of(file)).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


class Site:
    def __init__(self, directory, name, rare=False):
        self.name = name
        self.data, self.state, self.backup, self.models, self.models_away = (
            directory / name / n for n in ("data", "state", "bak", "models", "away")
        )
        self.lines, self.without_image, self.deleted = set(), set(), set()
        self.put_back_once = set()
        self.versions = {}  # by key: every row that its files have ever had
        self.mounted, self.full, self.left, self.joined = True, False, False, False
        self.was_let_in = False  # a newcomer is refused if it has a class that the model lacks
        self.records = self.numbered = 0
        self.tampered = False  # whether its manifest was ever lost, replaced or damaged
        self.spoilt = False  # the same, for any of its files
        self.is_from_backup = False  # until its next purge
        self.classes = CLASSES  # the federation's
        aside = ((0, "test"), (PEOPLE, "test"), (PEOPLE + 1, "val"))
        others = [
            Row(name, f"{name}-t{n}", self.person(n), "a", f"{name}-t{n}.png", split)
            for n, split in aside
        ]
        self.change(come=[*lasting_rows(name), *others])
        self.add(2 * PEOPLE)
        if rare:
            self.add(1, RARE, self.person(1))

    @property
    def config(self):
        paths = {"data": str(self.data / "rows.csv"), "state": str(self.state)}
        return {"client-id": self.name, "allow": MODEL, **paths}

    @property
    def training_lines(self):
        return {row for row in self.lines if row.split == "train"}

    @property
    def rows(self):
        """The training rows that can be read now."""
        return {
            row
            for row in (self.training_lines if self.mounted else ())
            if row.file not in self.without_image and row.label in self.classes
        }

    @property
    def has_faults(self):
        lines = (row for row in self.lines if row.split != "val")
        return any(r.file in self.without_image or r.label not in self.classes for r in lines)

    def person(self, number):
        return f"{self.name}-p{number}"

    def pick(self, number):
        rows = sorted(self.rows - set(lasting_rows(self.name)))
        return [rows[number % len(rows)]] if rows else []

    def rows_of(self, *people):
        return sorted(row for row in self.rows if row.people & {*map(self.person, people)})

    def add(self, count, label=None, subject=None):
        rows = []
        for _ in range(count):
            own = self.person(self.records % PEOPLE) if subject is None else subject
            file, kind = f"{self.name}-{self.records}.png", label or CLASSES[self.records % 3]
            rows.append(Row(self.name, self._new_id(), own, kind, file))
            self.records += 1
        self.change(come=rows)

    def edit(self, rows, **fields):
        self.change(go=rows, come=[replace(row, **fields) for row in rows], keep_copy=False)

    def renumber(self):
        """Every id moves on to another row."""
        rows, self.numbered = sorted(self.training_lines - set(lasting_rows(self.name))), 0
        come = [replace(row, id=self._new_id()) for row in rows[1:] + rows[:1]]
        self.change(go=rows, come=come, keep_copy=False)

    def replace_export(self, count, from_one):
        """The next month's, which may number its rows from the start again."""
        self.change(go=self.training_lines - set(lasting_rows(self.name)))
        if from_one:
            self.numbered = 0
            self.records += 2  # so that an id falls to another person
        self.add(count)

    def change(self, go=(), come=(), keep_copy=True):
        self.lines = (self.lines - set(go)) | set(come)
        self.deleted |= set(go) if keep_copy else set()
        self.put_back_once |= {row for row in come if row.key in self.versions}
        self.versions |= {row.key: row for row in come}
        self._write()

    def lose_images(self, rows):
        self.without_image |= {row.file for row in rows}
        self._write()

    def put_back(self):
        for row in sorted(self.deleted):
            if not any(row.id == other.id or row.file == other.file for other in self.lines):
                self.lines.add(row)
                self.numbered = max(self.numbered, int(row.id.rpartition("-")[2]) + 1)
        self.put_back_once |= self.lines
        self.deleted, self.without_image = set(), set()
        self._write()

    def mount(self, mounted):
        self.mounted = mounted
        self._write()

    def mount_models(self, mounted):
        now, then = (self.models_away, self.models) if mounted else (self.models, self.models_away)
        if now.exists():
            now.rename(then)

    def back_up(self):
        if self.state.exists():
            shutil.rmtree(self.backup, ignore_errors=True)
            shutil.copytree(self.state, self.backup)

    def lose_state(self, restore):
        self.tampered = self.spoilt = True
        shutil.rmtree(self.state, ignore_errors=True)
        if restore and self.backup.exists():
            shutil.copytree(self.backup, self.state)
            self.is_from_backup = True

    def damage(self, number, truncate):
        files = sorted(p for p in self.state.rglob("*") if p.is_file() and p.stat().st_size)
        spared = ("sent", "published")
        if files := [path for path in files if path.suffix != ".txt" and path.stem not in spared]:
            path = files[number % len(files)]
            content = path.read_bytes()
            self.tampered |= path.stem in ("manifest", "release")
            half, self.spoilt = len(content) // 2, True
            path.write_bytes(
                content[:half] + (b"" if truncate else bytes(40) + content[half + 40 :])
            )

    def _new_id(self):
        self.numbered += 1
        return f"{self.name}-{self.numbered - 1}"

    def _write(self):
        if self.mounted:
            write_files(self.data, self.lines, self.without_image)
        else:
            shutil.rmtree(self.data, ignore_errors=True)
