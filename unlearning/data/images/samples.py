"""From the images that a format lists to a `Source`."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from unlearning.data.identity import RowChecks, with_subjects_joined
from unlearning.data.images import dicom
from unlearning.data.images.decoding import (
    MAX_FILE_BYTES,
    Header,
    decode_image,
    read_header,
    upright_rgb,
)
from unlearning.data.plan import Plan, Use
from unlearning.data.reading import Reading
from unlearning.data.source import Annotation, Description, Indices, Pixels, Source
from unlearning.data.subjects import joined, names_nobody
from unlearning.errors import listing
from unlearning.io.problems import BadData, Problem, with_count
from unlearning.protocol.targets import natural_order
from unlearning.spelling import composed, plain

Annotator = Callable[[tuple[int, int]], Annotation]  # given the image's width and height
Reader = Callable[[Indices], Iterator[bytes]]  # the image files of ascending rows
_UNREAD = Annotation("", (), "", lambda: None)  # in the place of one that could not be read
_LOOKED_AT = 16  # images, for their brightness
_NEARLY_BLACK = 64  # 14 bits in 16 stay below this
_FLAT = 32  # grey levels, between the 1st and the 99th percentile
NAMED_SINGLY = 5  # rows with the same fault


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
    header: Header | None = None
    fault: str = ""  # what keeps it out of training; {} stands for its place

    def unreadable(self, cause: object) -> None:
        self.fault = f"Cannot read the image in {{}}: {cause}. Replace or remove it."

    def problem(self) -> Problem:
        name = self.name or self.columns.get("id", "")
        return Problem(self.fault.replace("{}", self.place, 1), name)

    def examine(self, encoded: bytes, reading: Reading, wholly: bool = True) -> None:
        """Without `wholly`, the header is read only if the row needs it."""
        self.content = hashlib.sha256(encoded).hexdigest()
        is_dicom = reading.rules.reads_dicom and dicom.is_dicom(encoded)
        if not (wholly or self.annotator or is_dicom or reading.bit_depth):
            return None
        try:
            self.header = header = read_header(encoded, reading.rules)
        except ValueError as cause:
            return self.unreadable(cause)
        if header.subject is not None:
            patient = header.subject
            if reading.dicom_issuers == "apart" and header.issuer and not names_nobody(patient):
                patient = dicom.with_issuer(patient, header.issuer)
            self.columns["subject"] = joined([self.columns.get("subject", ""), composed(patient)])
        try:
            self.annotation = self.annotator and self.annotator(header.size)
        except (ValueError, OSError) as cause:
            why = cause.strerror if isinstance(cause, OSError) else cause
            self.fault = f"The annotation in {{}} is unusable: {why}. Correct it."


@dataclass
class Listing:
    reading: Reading
    plan: Plan
    samples: list[Sample] = field(default_factory=list)
    classes: Sequence[str] = ()  # if the format states them
    masks: list[Path] = field(default_factory=list)
    searched: list[Path] = field(default_factory=list)  # folders where a missing file may turn up
    problems: list[Problem] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        return [*filter(None, (sample.file for sample in self.samples)), *self.masks]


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
            sample.unreadable(getattr(cause, "strerror", cause))
            raise BadData(sample.problem()) from None

    for sample in found.samples:
        with suppress(BadData):
            sample.examine(encoded(sample), found.reading)
    for role, in_test in (("test", True), ("training", False)):
        found.plan.use((s.file for s in found.samples if s.file and s.in_test == in_test), role)
    found.plan.use(found.masks, "masks")
    return assembled(found, lambda rows: (encoded(found.samples[row]) for row in rows))


def assembled(found: Listing, read: Reader) -> Source:
    """The samples must have been examined. Problems come with what could be read of the rest."""
    samples = found.samples
    reading = found.reading
    if reading.dicom_issuers == "auto":
        _require_one_issuer_each(samples)

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for row, encoded in zip(rows.tolist(), read(rows), strict=True):
            try:
                if hashlib.sha256(encoded).hexdigest() != samples[row].content:
                    raise ValueError("it changed while it was read")
                yield decode_image(encoded, side, reading.bit_depth, reading.rules)[None]
            except ValueError as cause:
                samples[row].unreadable(cause)
                raise BadData(samples[row].problem()) from None

    names = {name for sample in samples for name in sample.columns}
    columns = {name: [sample.columns.get(name, "") for sample in samples] for name in names}
    annotated = any(sample.annotator for sample in samples)
    annotations = [sample.annotation or _UNREAD for sample in samples] if annotated else []
    labels = [s.annotation.label if s.annotation else s.columns.get("label", "") for s in samples]
    in_test = np.array([sample.in_test for sample in samples], bool)
    checks = _checks(found)
    if not annotated:
        checks.require_filled("label", labels)
    present = {name for one in annotations for name in one.shown} | set(labels) - {""}
    _point_out(found, read)
    source = Source(
        Description(tuple(found.classes or natural_order(present)), side=0),
        checks.ids(columns.get("id"), [sample.content for sample in samples], in_test),
        labels,
        [_content(sample, reading) for sample in samples],
        in_test,
        decode,
        columns,
        annotations,
        found.plan,
        checks.problems,
        checks.unusable,
        stated_classes=bool(found.classes),
    )
    return with_subjects_joined(source) if reading.rules.joins_spellings else source


def _require_one_issuer_each(samples: Sequence[Sample]) -> None:
    """Two hospitals may have given one number to two people."""
    issuers: dict[str, set[str]] = {}
    for header in (sample.header for sample in samples):
        if header and header.subject and header.issuer:
            issuers.setdefault(composed(header.subject), set()).add(plain(header.issuer))
    if shared := sorted(
        one
        for one, found_issuers in issuers.items()
        if len(found_issuers) > 1 and not names_nobody(one)
    ):
        text = (
            "A PatientID comes from several issuers (IssuerOfPatientID), so it may be several "
            "people's. If it is one person's, set dicom-issuers=join. To name each person "
            "ISSUER/ID, set dicom-issuers=apart."
        )
        raise BadData(Problem(text, listing(shared, NAMED_SINGLY)))


def _content(sample: Sample, reading: Reading) -> str:
    """It covers all that decides what the network sees of the row."""
    deep = sample.header and sample.header.deep and reading.bit_depth
    more = (sample.annotation.digest if sample.annotation else "") + (f"/{deep}" if deep else "")
    whole = (
        hashlib.sha256(f"{sample.content}{more}".encode()).hexdigest() if more else sample.content
    )
    if not reading.rules.copies_ignore_annotations:
        return whole
    return sample.content[:32] + whole[32:]  # copies are told by the first half


def _checks(found: Listing) -> RowChecks:
    samples = found.samples
    by_fault = dict[str, list[int]]()
    names = [sample.name for sample in samples]
    unusable = np.zeros(len(samples), bool)
    checks = RowChecks(lambda row: samples[row].place, names, unusable, [*found.problems])
    for row, sample in enumerate(samples):
        if sample.fault:
            by_fault.setdefault(sample.fault, []).append(row)
    for rows in by_fault.values():
        for some in [rows] if len(rows) > NAMED_SINGLY else [[row] for row in rows]:
            first = samples[some[0]].problem()
            checks.refuse(some, first.text, first.name if len(some) == 1 else "")
    return checks


def _point_out(found: Listing, read: Reader) -> None:
    samples = found.samples
    plan = found.plan
    by_text = dict[str, list[Sample]]()
    originals: dict[str, str] = {}
    for sample in samples:
        texts = [*(sample.annotation.warnings if sample.annotation else ())]
        if sample.header and sample.header.frames > 1:
            texts.append("The image has several pages or frames, and only the first is read.")
        if sample.content and originals.setdefault(sample.content, sample.name) != sample.name:
            texts.append("The image is a copy of another. Forgetting one leaves the other.")
        for text in texts:
            by_text.setdefault(text, []).append(sample)
    for text, some in by_text.items():
        names = listing(filter(None, (sample.name for sample in some)), 3)
        plan.warnings.append(Problem(with_count(text, len(some)), names))
    if any(sample.header and sample.header.subject is not None for sample in samples):
        plan.columns["PatientID"] = Use("subject", "of the DICOM files")
    masks = [sample.annotation for sample in samples if sample.annotation]
    if any(mask.has_white for mask in masks) and all({*mask.shown} <= {"0"} for mask in masks):
        plan.warn(
            "The masks hold only 0 and 255, and 255 marks pixels to ignore. If white is the "
            "object, set masks=binary."
        )
    if surprise := _brightness(found, read):
        plan.warn(surprise)


def _brightness(found: Listing, read: Reader) -> str | None:
    """Deep images are scaled by a constant, since one fitted on them would outlive a person."""
    headers = [(row, s.header) for row, s in enumerate(found.samples) if s.header and not s.fault]
    rows = [row for row, header in headers if header.deep]
    deep = bool(rows)
    rows = rows or [row for row, _ in headers][:2]
    brightest = 0
    saturated = []
    flat = []
    with suppress(BadData, ValueError):  # decoding names such a file
        for encoded in read(np.array(rows[:: len(rows) // _LOOKED_AT + 1], np.intp)):
            pixels = np.asarray(upright_rgb(encoded, found.reading.bit_depth, found.reading.rules))
            brightest = max(brightest, int(pixels.max()))
            flat.append(np.ptp(np.percentile(pixels, (1, 99))) < _FLAT)
            saturated.append((pixels == 255).mean())
        if saturated and brightest < (_NEARLY_BLACK if deep else _NEARLY_BLACK / 4):
            fix = "If they use 12 of their 16 bits, for example, set bit-depth=12."
            other = "If they are in colour with 16 bits, save them with 8."
            return f"The images come out nearly black. {fix if deep else other}"
        if deep and found.reading.bit_depth and saturated and np.mean(saturated) > 0.25:
            return "The images come out largely white. Is bit-depth too low?"
        if deep and flat and np.mean(flat) > 0.25:
            return (
                f"Many images come out nearly black or flat, within {_FLAT} of 256 grey levels. "
                "Set bit-depth to the bits that they use, or save them with a window."
            )
    return None
