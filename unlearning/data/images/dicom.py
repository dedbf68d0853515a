"""DICOM files, as a viewer shows them. Each function raises ValueError, with the cause."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.v1.rules import Rules
from unlearning.extras import optional

SUFFIXES = (".dcm", ".dicom", ".ima")
_DOCUMENTS = ("SR", "KO", "PR", "DOC", "REG", "ECG", "RTSTRUCT", "RTPLAN", "RTRECORD")
_PREAMBLE = 128
_MAGIC = b"DICM"


def is_dicom(encoded: bytes) -> bool:
    return encoded[_PREAMBLE : _PREAMBLE + len(_MAGIC)] == _MAGIC


def may_be_dicom(path: Path) -> bool:
    """Scanners name their files by a number or a UID, without an ending."""
    return not path.suffix or path.suffix[1:].isdecimal() or path.suffix.lower() in SUFFIXES


def is_dicom_file(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if not (may_be_dicom(path) and path.is_file()):
        return False
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(_PREAMBLE + len(_MAGIC)))
    except OSError:
        return False


def is_document(path: Path) -> bool:
    """Whether it is a report or the like, which an archive exports beside the images."""
    if not is_dicom_file(path):
        return False
    pydicom = optional("pydicom", "dicom")
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # reading it says why
        found = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["Modality", "Rows"])
        return "Rows" not in found and found.get("Modality") in _DOCUMENTS
    return False


@contextmanager
def _opened(encoded: bytes, header_only: bool, needs_image: bool = True) -> Iterator[Any]:
    pydicom = optional("pydicom", "dicom")
    try:
        with warnings.catch_warnings(action="ignore"):
            scan = pydicom.dcmread(io.BytesIO(encoded), stop_before_pixels=header_only)
            if needs_image and "Rows" not in scan:
                raise ValueError("it is a DICOM file without an image")
            yield scan
    except Exception as error:  # pydicom and its decoders raise many kinds
        raise ValueError(" ".join(str(error).split())[:300].rstrip(".")) from None


def described(encoded: bytes) -> tuple[tuple[int, int], int, bool, str, str]:
    """Its size, its frames, whether it has more than 8 bits, its PatientID and the issuer."""
    with _opened(encoded, header_only=True) as scan:
        size = (int(scan.Columns), int(scan.Rows))
        frames = int(scan.get("NumberOfFrames") or 1)
        return size, frames, scan.BitsAllocated > 8, *_patient(scan)


def patient_names(encoded: bytes) -> list[str]:
    """Its PatientID, alone and after any issuer. A report without an image has one too."""
    with _opened(encoded, header_only=True, needs_image=False) as scan:
        patient, issuer = _patient(scan)
        return [patient, *([with_issuer(patient, issuer)] if patient and issuer else [])]


def with_issuer(patient: str, issuer: str) -> str:
    return f"{issuer}/{patient}"


def _patient(scan: Any) -> tuple[str, str]:
    """An issuer has a local name, or else a universal one."""
    qualifiers: Any = next(iter(scan.get("IssuerOfPatientIDQualifiersSequence") or ()), {})
    issuer = scan.get("IssuerOfPatientID") or qualifiers.get("UniversalEntityID")
    return str(scan.get("PatientID") or "").strip(), str(issuer or "").strip()


def displayed(encoded: bytes, bit_depth: int, rules: Rules) -> NDArray[np.uint8]:
    """Its first frame, rescaled and in its first window, or else over its bits' whole range."""
    pixels = optional("pydicom.pixels", "dicom")
    with _opened(encoded, header_only=False) as scan:
        stored = pixels.pixel_array(scan, index=0)
        kind = scan.PhotometricInterpretation
        bits = bit_depth if bit_depth and scan.BitsAllocated > 8 else int(scan.BitsStored)
        if kind == "PALETTE COLOR":
            values = pixels.apply_color_lut(stored, scan)
            ends = np.array([0, np.iinfo(values.dtype).max])
        else:
            lowest = -(2 ** (bits - 1)) if scan.PixelRepresentation else 0
            values = stored
            ends = np.array([lowest, lowest + 2**bits - 1])
        if kind.startswith("MONOCHROME"):
            _lift_functional_groups(scan)
            for name in ("RescaleSlope", "RescaleIntercept"):
                if name in scan and scan[name].is_empty:
                    del scan[name]
            values, ends = (pixels.apply_modality_lut(one, scan) for one in (values, ends))
            ends = np.sort(ends)
            if rules.follows_dicom_display and (table := _grey_table(scan)) is not None:
                values = _looked_up(values, table, scan.VOILUTSequence[0], ends[0] < 0)
                ends = np.array([table.min(), table.max()])
            elif scan.get("VOILUTSequence") or scan.get("WindowWidth"):
                beyond = np.array([-(2**31), 2**31 - 1])  # they show the range of the result
                values, ends = (pixels.apply_voi_lut(one, scan) for one in (values, beyond))
        # With a negative slope, pydicom's result falls towards the window's bright end.
        low, high = map(float, ends if rules.follows_dicom_display else np.sort(ends))
        shares = ((values.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    return np.asarray(np.rint(255 * (1 - shares if kind == "MONOCHROME1" else shares)), np.uint8)


def _grey_table(scan: Any) -> NDArray[Any] | None:
    """The first VOI table. pydicom's own look-up overflows the type of its entries."""
    item: Any = next(iter(scan.get("VOILUTSequence") or ()), {})
    if item.get("LUTDescriptor") is None or (data := item.get("LUTData")) is None:
        return None
    entries = item.LUTDescriptor[0] or 2**16
    if isinstance(data, bytes):
        is_little = scan.file_meta.TransferSyntaxUID.is_little_endian
        kind = "u1" if len(data) < 2 * entries else "<u2" if is_little else ">u2"
        data = np.frombuffer(data, kind)
    if len(table := np.atleast_1d(data)) < entries:
        raise ValueError("its table of grey values is shorter than it says")
    return table[:entries]


def _looked_up(
    values: NDArray[Any], table: NDArray[Any], item: Any, is_signed: bool
) -> NDArray[Any]:
    first = int(item.LUTDescriptor[1])
    if is_signed and first >= 2**15:  # a file may store it without its sign
        first -= 2**16
    found: NDArray[Any] = table[(np.rint(values).astype(np.int64) - first).clip(0, len(table) - 1)]
    return found


def _lift_functional_groups(scan: Any) -> None:
    """An enhanced file keeps its rescaling and window where pydicom does not look for them."""
    for place in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (scan.get(place) or ())[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(name) or ())[:1]:
                    scan.update(item)
