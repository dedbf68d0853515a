"""From the samples that a format lists to a `Source`, with the checks that all formats share."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unlearning.data.images import MAX_FILE_BYTES, decode_image, image_size
from unlearning.data.layout import composed
from unlearning.data.problems import BadData, Problem
from unlearning.data.source import Annotation, Description, Indices, Pixels, Source
from unlearning.errors import listing
from unlearning.targets import natural_order

Annotator = Callable[[tuple[int, int]], Annotation]  # given the image's width and height
Reader = Callable[[Indices], Iterator[bytes]]  # the image files of ascending rows
_UNREAD = Annotation("", (), "", lambda: None)  # in the place of one that could not be read


@dataclass(slots=True)
class Sample:
    place: str  # where it is, in words that hold no id
    name: str  # its path, if it has one
    in_test: bool
    columns: dict[str, str]  # `label`, `id`, `subject` and any others
    file: Path | None = None
    annotator: Annotator | None = None
    content: str = ""
    annotation: Annotation | None = None
    unusable: bool = False

    def __post_init__(self) -> None:
        self.columns = {name: composed(text) for name, text in self.columns.items()}

    def problem(self, text: str, name: str | None = None) -> Problem:
        """Something that keeps this row out of training."""
        self.unusable = True
        return self.warning(text) if name is None else Problem(text, name)

    def warning(self, text: str) -> Problem:
        return Problem(text, self.name or self.columns.get("id", ""))

    def unreadable(self, cause: object) -> Problem:
        return self.problem(
            f"Cannot read the image in {self.place}: {cause}. Replace or remove it."
        )

    def examine(self, encoded: bytes) -> Problem | None:
        self.content = hashlib.sha256(encoded).hexdigest()
        if self.annotator is None and self.file is None:
            return None
        try:
            size = image_size(encoded)
        except ValueError as cause:
            return self.unreadable(cause)
        try:
            self.annotation = self.annotator and self.annotator(size)
        except (ValueError, OSError) as cause:
            why = cause.strerror if isinstance(cause, OSError) else cause
            return self.problem(f"The annotation in {self.place} is unusable: {why}. Correct it.")
        return None


@dataclass
class Listing:
    samples: list[Sample]
    classes: Sequence[str] = ()  # if the format states them
    masks: list[Path] = field(default_factory=list)  # files that a manifest points to
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    return path.read_bytes()


def from_files(found: Listing) -> Source:
    def encoded(sample: Sample) -> bytes:
        try:
            assert sample.file is not None
            return read_file(sample.file)
        except (OSError, ValueError) as cause:
            raise BadData(sample.unreadable(getattr(cause, "strerror", cause))) from None

    for sample in found.samples:
        try:
            found.problems += filter(None, [sample.examine(encoded(sample))])
        except BadData as error:
            found.problems += error.problems
    return assembled(found, lambda rows: (encoded(found.samples[row]) for row in rows))


def assembled(found: Listing, read: Reader) -> Source:
    """The samples must have been examined. Problems come with what could be read of the rest."""
    samples = found.samples
    columns = gathered([sample.columns for sample in samples])
    annotated = any(sample.annotator for sample in samples)
    annotations = [sample.annotation or _UNREAD for sample in samples] if annotated else []
    labels = [s.annotation.label if s.annotation else s.columns.get("label", "") for s in samples]

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for row, encoded in zip(rows.tolist(), read(rows), strict=True):
            if hashlib.sha256(encoded).hexdigest() != samples[row].content:
                raise BadData(samples[row].unreadable("it changed while it was read"))
            try:
                yield decode_image(encoded, side)[None]
            except ValueError as cause:
                raise BadData(samples[row].unreadable(cause)) from None

    contents = [
        hashlib.sha256(f"{s.content}{s.annotation.digest}".encode()).hexdigest()
        if s.annotation
        else s.content
        for s in samples
    ]
    ids, clashes = checked_ids(samples, columns, required=() if annotated else ("label",))
    present = {name for one in annotations for name in one.shown} | set(labels) - {""}
    warnings = [s.warning(text) for s in samples if s.annotation for text in s.annotation.warnings]
    return Source(
        Description(tuple(found.classes or natural_order(present)), side=0),
        ids,
        labels,
        contents,
        np.array([sample.in_test for sample in samples], bool),
        decode,
        columns,
        annotations,
        [*found.warnings, *warnings, *similar_names(present, columns.get("subject", ()))],
        [*found.problems, *clashes],
        np.array([sample.unusable for sample in samples], bool),
    )


def gathered(rows: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    return {name: [row.get(name, "") for row in rows] for name in {n for row in rows for n in row}}


def checked_ids(
    samples: Sequence[Sample], columns: Mapping[str, Sequence[str]], required: Iterable[str]
) -> tuple[list[str], list[Problem]]:
    """Each sample's id column, else its path, else the hash of its content."""
    problems = [
        sample.problem(f"The {name} in {sample.place} is empty. Fill it in or remove the row.")
        for name in (*required, *({"id"} & set(columns)))
        for sample in samples
        if not sample.columns.get(name)
    ]
    ids = columns.get("id") or [sample.name for sample in samples]
    first: dict[tuple[str, bool], Sample] = {}
    clashes = [
        (sample.problem if "id" in columns else Problem)(
            f"Different samples share an id: {other.place} and {sample.place}. Give each an id of "
            "its own; a subject column can group them.",
            name,
        )
        for name, sample in zip(ids, samples, strict=True)
        if name
        and (other := first.setdefault((name, sample.in_test), sample)).content != sample.content
    ]
    if (
        clashes and "id" not in columns
    ):  # bare file names often repeat, and then they identify nothing
        return [sample.content for sample in samples], problems
    return [
        name or sample.content for name, sample in zip(ids, samples, strict=True)
    ], problems + clashes


def similar_names(classes: Iterable[str], subjects: Iterable[str]) -> list[Problem]:
    """Two spellings of one subject matter most: a request would miss the other's rows."""
    found = []
    for kind, names in (("classes", classes), ("subjects", subjects)):
        alike: dict[str, list[str]] = {}
        for name in sorted(set(names) - {""}):
            alike.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(
                name
            )
        text = f"These {kind} differ only in letter case, width or a full stop, and are kept apart."
        found += [Problem(text, listing(group)) for group in alike.values() if len(group) > 1]
    return found
