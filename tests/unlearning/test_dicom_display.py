"""DICOM files in the shades that the standard gives them."""

import numpy as np
import pytest

from tests.support.files import read, scan
from unlearning.data.images.decoding import upright_rgb
from unlearning.data.v1.rules import SECOND

pydicom = pytest.importorskip("pydicom")


def shade(path, stored, *rules, **tags):
    scan(path / "1.dcm", stored, **tags)
    return int(np.asarray(upright_rgb((path / "1.dcm").read_bytes(), 0, *rules))[0, 0, 0])


def ramp(first, entries, bits, packing):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [entries, first, bits])
    values = np.linspace(0, 2**bits - 1, entries).round().astype(packing or int)
    item.add_new("LUTData", *(("OW", values.tobytes()) if packing else ("US", values.tolist())))
    return [item]


@pytest.mark.parametrize("first", [-1024, 2**16 - 1024])
@pytest.mark.parametrize(("bits", "packing"), [(16, "<u2"), (12, None), (8, "<u2"), (8, "u1")])
def test_table_of_grey_values_may_start_below_zero_and_have_any_depth(
    first, bits, packing, tmp_path
):
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024}
    tags["VOILUTSequence"] = ramp(first, 2048, bits, packing)
    shades = [shade(tmp_path, stored, **tags) for stored in (0, 512, 1536, 4000)]
    assert shades == pytest.approx([0, 64, 191, 255], abs=1)


def test_negative_slope_is_not_inverted_unless_the_federation_began_so(tmp_path):
    tags = {"RescaleSlope": -1, "RescaleIntercept": 1000, "WindowCenter": 500, "WindowWidth": 400}
    assert [shade(tmp_path, stored, **tags) for stored in (100, 900)] == [255, 0]
    assert [shade(tmp_path, stored, SECOND, **tags) for stored in (100, 900)] == [0, 255]
    assert shade(tmp_path, 0, RescaleSlope=-1, RescaleIntercept=1000) == 255


def test_report_beside_the_images_is_left_out(tmp_path):
    for name in ("a/1.dcm", "b/2.dcm", "a/report.dcm"):
        scan(tmp_path / name, len(name) + ord(name[0]), PatientID=name[2:3])
    report = pydicom.dcmread(tmp_path / "a/report.dcm")
    del report.Rows, report.Columns, report.PixelData
    report.Modality = "SR"
    report.save_as(tmp_path / "a/report.dcm")
    source = read(tmp_path)
    assert list(source.subjects) == ["1", "2"]
    assert any("DICOM document" in str(warning) for warning in source.warnings)
