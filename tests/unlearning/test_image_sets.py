"""Sets of images as they are published, and as scanners write them."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support import samples
from tests.support.files import (
    as_csv,
    decoded,
    facts,
    picture,
    read,
    scan,
    summary,
    warnings_of,
    workbook,
    write,
)
from unlearning.data.subjects import each_subject
from unlearning.errors import InputError


def folders(root, prefix=lambda n: "", count=12):
    names = [f"{prefix(n)}{('dark', 'light')[n % 2]}/{n}.png" for n in range(count)]
    for number, name in enumerate(names):
        picture(root / name, number)
    return names


def people(names):
    return [{"path": name, "subject": f"P{n % 3}"} for n, name in enumerate(names)]


def test_test_folder_is_held_out_also_with_a_list_of_people(tmp_path):
    names = folders(tmp_path, lambda n: "train/" if n < 8 else "test/")
    write(tmp_path / "people.csv", as_csv(people(names)))
    assert read(tmp_path).in_test.tolist() == [n >= 8 for n in range(12)]


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        "chest/{part}/{kind}/{n}",
        "seg_{part}/{kind}/{n}",
        "{kind}/{part}/{n}",
        "{part}/{kind}/p{n}/x",
    ],
)
def test_parts_and_classes_in_any_usual_layout(layout, listed, tmp_path):
    wanted = [("ab"[n % 2], n >= 6) for n in range(8)]
    names = [
        layout.format(part=("train", "test")[held_out], kind=kind, n=n) + ".png"
        for n, (kind, held_out) in enumerate(wanted)
    ]
    for number, name in enumerate(names):
        picture(tmp_path / name, number)
    if listed:
        write(tmp_path / "people.csv", as_csv(people(names)))
    found = {row[0]: (row[1], row[4]) for row in facts(tmp_path)}
    assert found == dict(zip(names, wanted, strict=True))


def test_competition_layout_with_a_list_of_people(tmp_path):
    for number in range(8):
        picture(tmp_path / f"{('train', 'test')[number // 6]}_images/{number}.png", number)
    for name, span in (("train", range(6)), ("sample_submission", range(6, 8))):
        write(tmp_path / f"{name}.csv", as_csv([{"image": n, "label": n % 2} for n in span]))
    write(tmp_path / "a.csv", as_csv([{"image": n, "subject": n or ""} for n in range(6)]))
    assert [(row[1], row[3]) for row in facts(tmp_path)] == [
        (str(n % 2), str(n or "")) for n in range(6)
    ]


def test_list_of_people_never_puts_a_test_image_into_training(tmp_path):
    rows = people(folders(tmp_path))
    write(tmp_path / "people.csv", as_csv(rows))
    for name, some in (("train", rows[:8]), ("test", rows[8:])):
        write(tmp_path / f"{name}.csv", as_csv([{"path": r["path"], "label": 1} for r in some]))
    found = summary(tmp_path)
    assert (found["rows"], found["test_rows"], found["subjects"]) == (12, 4, 3)


def test_paths_from_another_machine_are_found_and_a_patients_column_is_pointed_out(tmp_path):
    clean = (names := folders(tmp_path), facts(tmp_path))[1]
    rows = [{"path": f"C:/Users/x/{name}".replace("/", "\\"), "PatNr": 1} for name in names]
    assert facts(write(tmp_path / "list.csv", as_csv(rows))) == clean
    assert "set subject-column=patnr" in warnings_of(tmp_path)


def test_train_is_a_class_beside_bus(tmp_path):
    for number in range(6):
        picture(tmp_path / ("bus", "car", "train")[number % 3] / f"{number}.png", number)
    assert read(tmp_path).description.classes == ("bus", "car", "train")


def test_people_may_be_listed_in_a_workbook(tmp_path):
    rows = people(folders(tmp_path))
    workbook(tmp_path / "people.xlsx", People=[rows[0], *(row.values() for row in rows)])
    assert summary(tmp_path)["subjects"] == 3


def test_thumbnails_and_stray_tables_are_no_data(tmp_path):
    clean = (folders(tmp_path), facts(tmp_path))[1]
    picture(tmp_path / "dark/@eaDir/0.png/THUMB.png", 0)
    write(tmp_path / "counts.csv", "class,count\ndark,6\nlight,6\n")
    assert facts(tmp_path) == clean
    assert warnings_of(tmp_path).startswith("counts.csv: This file is left out")


def test_copy_of_an_image_is_pointed_out(tmp_path):
    write(tmp_path / "dark/0 (1).png", (tmp_path / folders(tmp_path)[0]).read_bytes())
    assert "copy of another" in warnings_of(tmp_path)


@pytest.fixture
def lesions(tmp_path):
    """Their table names each image without its folder or its ending."""
    for number in range(12):
        picture(tmp_path / f"part_{number // 6}/IMG_{number}.png", number)
    return [
        {"lesion": f"L{n // 2}", "image_id": f"IMG_{n}", "dx": ("nv", "mel")[n % 2], "age": 30 + n}
        for n in range(12)
    ]


def test_published_table_of_images_needs_only_settings(tmp_path, lesions):
    write(tmp_path / "metadata.csv", as_csv(lesions))
    with pytest.raises(InputError, match="set path-column=image_id and label-column"):
        read(tmp_path)
    with pytest.raises(InputError, match="set path-column=image_id;"):
        read(tmp_path, label_column="dx")
    assert "each image's folder is its class" in warnings_of(tmp_path, path_column="image_id")
    found = summary(tmp_path, path_column="image_id", label_column="dx", subject_column="lesion")
    assert (found["classes"], found["subjects"]) == ({"mel": 6, "nv": 6}, 6)
    assert not found["problems"]


def test_name_that_two_images_have_is_refused(tmp_path, lesions):
    picture(tmp_path / "part_1/IMG_0.png", 99)
    write(tmp_path / "metadata.csv", as_csv(lesions))
    with pytest.raises(InputError, match="Several images have the name in line 2"):
        read(tmp_path, path_column="image_id", label_column="dx")


def test_hugging_face_folders(tmp_path):
    for part, span in (("train", range(8)), ("validation", range(8, 10)), ("test", range(10, 12))):
        rows = [{"file_name": f"{n}.png", "kind": "ab"[n % 2], "subject": n % 3} for n in span]
        write(tmp_path / part / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
        for number in span:
            picture(tmp_path / part / f"{number}.png", number)
    with pytest.raises(InputError, match=r"no column label.*Set label-column.*kind"):
        read(tmp_path)
    found = summary(tmp_path, label_column="kind")
    assert (found["classes"], found["test_rows"], found["subjects"]) == ({"a": 5, "b": 5}, 2, 3)


def test_validation_is_held_out_where_the_test_labels_are_withheld(tmp_path):
    names = {"info": {"features": {"label": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
    images = [{"bytes": row["image"], "path": row["id"]} for row in samples.rows(0, 9)]
    labels = {"train": [0, 1, 0, 1], "validation": [0, 1], "test": [-1] * 3}
    for part, own in labels.items():
        table = pa.table({"image": [images.pop() for _ in own], "label": own})
        metadata = {"huggingface": json.dumps(names)}
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / f"{part}.parquet")
    found = summary(tmp_path)
    assert (found["classes"], found["test_rows"]) == ({"a": 3, "b": 3}, 2)


@pytest.mark.parametrize("task", ["classify", "retrieve"])
def test_image_on_several_lines_is_one_row_with_all_their_subjects(task, tmp_path):
    rows = people(names := folders(tmp_path, count=4))
    rows = [row | {"caption": "noise"} for row in [*rows, {"path": names[0], "subject": "guest"}]]
    source = read(write(tmp_path / "people.csv", as_csv(rows)), task)
    assert [*map(each_subject, source.subjects)] == [["P0", "guest"], ["P1"], ["P2"], ["P0"]]


def test_deep_images_need_their_bit_depth(tmp_path):
    for number, name in enumerate("ab"):
        write(tmp_path / name / "x.png", samples.png(np.full((8, 8), 4095 >> number, np.uint16)))
    assert "nearly black" in warnings_of(tmp_path)
    assert decoded(read(tmp_path, bit_depth=12))[:, 0, 0, 0].tolist() == [255, 127]
    assert read(tmp_path, bit_depth=12).contents != read(tmp_path).contents


def test_deep_images_without_contrast_are_pointed_out(tmp_path):
    units = 32768 + np.arange(64, dtype=np.uint16).reshape(8, 8) * 30
    write(tmp_path / "a/x.png", samples.png(units))
    assert "or flat" in warnings_of(tmp_path)


def test_stack_of_pages_is_pointed_out(tmp_path):
    first, second = (Image.new("L", (8, 8), value) for value in (100, 200))
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    write(tmp_path / "a/x.tif", file.getvalue())
    assert "only the first is read" in warnings_of(tmp_path)


def test_dicom_has_its_patient_rescaling_and_window(tmp_path):
    window = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
    scan(tmp_path / "a/1.dcm", 4095, PatientID="007", RescaleSlope=None, RescaleIntercept=None)
    scan(tmp_path / "a/2.DCM", 4095, "MONOCHROME1", PatientID="7 ")
    scan(tmp_path / "b/IM0003", 582, PatientID="007", **window)  # 140 units, 3/4 up the window
    source = read(tmp_path)
    assert list(source.subjects) == ["007", "7", "007"]
    assert decoded(source)[:, 0, 0, 0].tolist() == pytest.approx([255, 0, 191], abs=1)


def test_medmnist_archive(tmp_path):
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", 6), ("val", 2), ("test", 4)):
        arrays[f"{part}_images"] = random.integers(0, 255, (count, 8, 8, 3), np.uint8)
        arrays[f"{part}_labels"] = np.arange(count)[:, None] % 2
    np.savez(path := tmp_path / "toy.npz", **arrays)
    source = read(path)
    assert (source.description.classes, source.in_test.sum()) == (("0", "1"), 4)
    assert (decoded(source)[:6].transpose(0, 2, 3, 1) == arrays["train_images"]).all()
    with pytest.raises(InputError, match="label-column cannot apply"):
        read(path, label_column="x")
    np.savez(path, **arrays | {"train_labels": np.zeros((6, 14))})
    with pytest.raises(InputError, match="one class for each"):
        read(path)


def test_white_in_a_mask_is_the_object_or_is_pointed_out(tmp_path):
    picture(tmp_path / "images/a.png", 0)
    mask = np.pad(np.full((2, 2), 255, np.uint8), 3)
    write(tmp_path / "masks/a.png", samples.png(mask))
    assert "set masks=binary" in warnings_of(tmp_path, "segment")
    binary = facts(tmp_path, "segment", masks="binary")
    write(tmp_path / "masks/a.png", samples.png(np.dstack([mask] * 3)))
    assert facts(tmp_path, "segment") == binary
    assert read(tmp_path, "segment").annotations[0].load().sum() == 4


def coco(root, images, boxes):
    for number in range(len(images)):
        picture(root / f"{number}.png", number)
    document = {
        "images": [{"id": n, "file_name": f"{n}.png", **own} for n, own in enumerate(images)],
        "annotations": [
            {"image_id": 0, "category_id": 1, "bbox": [1, 1, 4, 4], **b} for b in boxes
        ],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
    }
    return write(root / "boxes.json", json.dumps(document))


def test_coco_has_its_subjects_and_its_crowds(tmp_path):
    images = [{"subject": subject} for subject in (7, 7.0, None, [8, 9])]
    source = read(coco(tmp_path, images, [{}, {"category_id": 2, "iscrowd": 1}]), "detect")
    assert [*map(each_subject, source.subjects)] == [["7"], ["7"], [], ["8", "9"]]
    assert source.annotations[0].shown == ["car", "person"]
    assert source.annotations[0].load().names == ["car"]


@pytest.mark.parametrize(
    ("image", "box", "words"),
    [
        ({"width": 16, "height": 8}, {}, "stated width and height"),
        ({}, {"bbox": [0.2, 0.2, 0.5, 0.5]}, "not as shares"),
    ],
)
def test_doubtful_boxes_are_pointed_out(image, box, words, tmp_path):
    assert words in warnings_of(coco(tmp_path, [image], [box]), "detect")
