"""Users' own files, as they really are."""

import codecs
import io
import json
import struct
import unicodedata
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support import samples
from tests.support.files import facts, write
from unlearning.data.datasets import named
from unlearning.data.images.decoding import decode_image, image_size
from unlearning.data.inspection import inspect_data
from unlearning.data.opening import open_source
from unlearning.errors import InputError
from unlearning.protocol.targets import pseudonym


@pytest.fixture
def photos(tmp_path):
    for number, row in enumerate(samples.rows(0, 6)):
        write(tmp_path / "photos" / ("cat", "dög")[number % 2] / f"{number:03}.png", row["image"])
    return tmp_path / "photos"


def test_folders_manifest_and_parquet_give_one_digest(tmp_path, federate):
    parts = {"train": samples.rows(0, 150), "test": samples.rows(150, 200)}
    lines = ["id;file;label;split"]
    for part, rows in parts.items():
        for row in rows:
            del row["subject"]
            write(tmp_path / "loose" / f"{row['id']}.PNG", row["image"])
            lines.append(
                f"{part}/{row['label']}/{row['id']}.png;{row['id']}.PNG;{row['label']};{part}"
            )
            row["id"] = lines[-1].split(";")[0]
            write(tmp_path / "folders" / row["id"], row["image"])
        samples.write(tmp_path / "parquet" / f"{part}.parquet", rows[::-1])
    manifest = write(tmp_path / "loose/list.csv", "\r\n".join(lines))
    rigs = [
        federate(data=str(data), classes="")
        for data in (tmp_path / "folders", manifest, tmp_path / "parquet")
    ]
    assert len({rig.digest for rig in rigs}) == 1
    target = samples.id_list(tmp_path / "ids.txt", [parts["train"][0]["id"]])
    assert len({rig.forget(target, method="retrain")["model_after"] for rig in rigs}) == 1


def test_litter_in_folders_changes_nothing(photos):
    clean = facts(photos)
    for name in (
        ".DS_Store",
        "cat/._000.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/a.png",
        ".git/x/a.png",
        "README.md",
    ):
        write(photos / name, b"junk")
    (photos / "empty").mkdir()
    write(photos / "cat/notes.txt", b"junk")
    (photos / "dög").rename(photos / unicodedata.normalize("NFD", "dög"))
    assert facts(photos) == clean
    assert open_source(str(photos)).description.classes == ("cat", "dög")
    first, second = inspect_data(str(photos), "classify")["warnings"]
    assert (first.split(":")[0], second.split(":")[0]) == ("empty", "cat/notes.txt")


CLEAN = "path,label,id,subject\ncat/000.png,cat,007,Zoë\ndög/001.png,dög,7,0012\n"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Our scans, 2026,,\n,,,\n" + CLEAN.replace("\n", ",\n") + ",,,\n\n",
        CLEAN.replace("path,label,id", " Path ,LABEL, Id").replace("/", "\\"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("cat/", "./cat/").replace("007", '"007"'),
        CLEAN.replace("label,", "").replace("png,cat", "png").replace("png,dög", "png"),
    ],
)
def test_manifest_as_people_save_it(saved, photos):
    clean = facts(write(photos / "list.csv", CLEAN))
    assert [(row[0], row[1], row[3]) for row in clean] == [
        ("007", "cat", "Zoë"),
        ("7", "dög", "0012"),
    ]
    assert facts(write(photos / "list.csv", saved)) == facts(photos) == clean


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.replace("007", "1.23457E+15"), "spreadsheet has rounded"),
        (CLEAN.replace("Zoë", "Doe, Zoë"), "Line 2 .* more values"),
        (CLEAN.replace("subject", "ID"), "same name"),
        (CLEAN.partition("\n")[2], "no header row"),
        ("path,split\ncat/000.png,dev\n", "none of train, test and val"),
    ],
)
def test_ambiguous_manifest_is_named(saved, words, photos):
    with pytest.raises(InputError, match=words):
        facts(write(photos / "list.csv", saved))


def test_two_spellings_of_a_name_are_pointed_out(photos):
    write(photos / "list.csv", CLEAN.replace(",dög,", ",CAT.,").replace("0012", "zoë"))
    warnings = inspect_data(str(photos), "classify")["warnings"]
    assert [warning.split(":")[0] for warning in warnings[1:]] == [
        "'CAT.' and 'cat'",
        "'Zoë' and 'zoë'",
    ]
    assert pseudonym(b"", "subject", "Zoë") == pseudonym(
        b"", "subject", unicodedata.normalize("NFD", "Zoë")
    )


def test_edited_image_of_a_manifest_is_noticed(photos):
    manifest = write(photos.parent / "lists/a.csv", "path\n../photos/cat/000.png\n")
    before = facts(manifest)
    write(photos / "cat/000.png", samples.rows(9, 10)[0]["image"])
    assert facts(manifest) != before


def huge_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def test_check_names_all_problems_at_once(photos, command):
    write(photos / "cat/cut.png", samples.scenes()[0]["image"][:2000])
    write(photos / "cat/text.jpg", b"<html>")
    write(photos / "cat/large.png", huge_png(8000))
    write(photos / "cat/bomb.png", huge_png(60_000))
    names = ["cut.png", "text.jpg", "large.png", "bomb.png", "gone.png", "000.png", "002.png"]
    rows = (f"cat/{name},{min(number, 5)}" for number, name in enumerate(names))
    write(photos / "list.csv", "\n".join(["path,id", *rows]))
    problems = command("check", f"data={photos}", "--json", status=2).json["data"]["problems"]
    by_name = dict(problem.split(": ", 1) for problem in problems)
    assert len(problems) == len(by_name) == 6
    for name, words in {
        "cut.png": "truncated",
        "text.jpg": "no image",
        "large.png": "50,000,000 pixels",
        "bomb.png": "50,000,000 pixels",
        "gone.png": "No such file",
    }.items():
        assert words in by_name[f"cat/{name}"]
    assert "share an id: line 7" in by_name["5"]


def test_names_of_bad_files_stay_with_the_client(photos, deploy, sites):
    write(photos / "cat/jane-doe.png", b"junk")
    with pytest.raises(
        InputError, match=r"Client north: Cannot read the image.*names each"
    ) as raised:
        deploy({"north": photos}, serve=False)
    assert "jane" not in str(raised.value)


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_rotated_cmyk_and_transparent_images_look_as_in_a_viewer():
    upright = Image.new("RGB", (32, 16), "white")
    upright.paste((0, 0, 0), (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(upright.rotate(90, expand=True), "JPEG", exif=exif)
    clear = Image.new("RGBA", (32, 16), (0, 0, 0, 0))
    clear.paste((0, 0, 0, 255), (0, 0, 16, 16))
    expected = decode_image(encoded(upright, "PNG"), 8).astype(int)
    for other in (
        turned,
        encoded(upright.convert("CMYK"), "JPEG"),
        encoded(clear, "PNG"),
        encoded(clear.convert("P"), "PNG"),
    ):
        assert image_size(other) == (32, 16)
        assert np.abs(decode_image(other, 8) - expected).max() < 4


def coco(tmp_path, rows):
    for row in rows:
        write(tmp_path / "coco/train2017" / row["id"], row["image"])
    images = [{"id": n, "file_name": row["id"]} for n, row in enumerate(rows)]
    boxes = [
        {"image_id": n, "bbox": one["bbox"], "category_id": 7 + (one["category"] == "red")}
        for n, row in enumerate(rows)
        for one in row["objects"]
    ]
    captions = [
        {"image_id": n, "caption": text} for n, row in enumerate(rows) for text in row["captions"]
    ]
    common = {"images": images, "categories": [{"id": 7, "name": "blue"}, {"id": 8, "name": "red"}]}
    for name, notes in (("instances", boxes), ("captions", captions)):
        write(
            tmp_path / f"coco/annotations/{name}_train2017.json",
            json.dumps(common | {"annotations": notes}),
        )
    return tmp_path / "coco"


@pytest.mark.parametrize("task", ["detect", "segment", "retrieve"])
def test_every_format_of_a_task_gives_the_same_rows(task, tmp_path):
    rows = samples.scenes()[:6]
    others = [] if task == "segment" else [coco(tmp_path, rows)]
    if task != "detect":
        for row in rows:
            write(tmp_path / "folders/images" / row["id"], row["image"])
            write(tmp_path / "folders/masks" / row["id"], row["mask"])
        lines = [
            f"../folders/images/{row['id']},../folders/masks/{row['id']},{text}"
            for row in rows
            for text in row["captions"][: 2 if task == "retrieve" else 1]
        ]
        others.append(write(tmp_path / "list/a.csv", "\n".join(["path,mask,caption", *lines])))
    others += [tmp_path / "folders"] * (task == "segment")
    expected = facts(samples.write(tmp_path / "a.parquet", rows), task)
    for other in others:
        assert [row[2] for row in facts(other, task)] == [row[2] for row in expected]


def test_degenerate_boxes_are_named_and_left_out(tmp_path):
    rows = [dict(row) for row in samples.scenes()[:3]]
    clean = facts(coco(tmp_path, rows), "detect")
    bad = ([5, 5, 0, 9], [60, 5, 9, 9], [9, 9, -3, 4], [float("nan")] * 4)
    rows[1]["objects"] = rows[1]["objects"] + [{"bbox": box, "category": "red"} for box in bad]
    assert facts(coco(tmp_path, rows), "detect") == clean
    warnings = inspect_data(str(tmp_path / "coco"), "detect")["warnings"]
    assert len(warnings) == 4
    assert warnings[0].startswith("train2017/001.png: The box [5, 5, 0, 9] has no area")


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (np.full((48, 48, 3), (9, 0, 0), np.uint8), "grey or palette"),
        (np.zeros((9, 48), np.uint8), "48x9"),
    ],
)
def test_unusable_mask_is_named(mask, words, tmp_path):
    write(tmp_path / "images/a.png", samples.scenes()[0]["image"])
    write(tmp_path / "masks/a.png", samples.png(mask))
    with pytest.raises(InputError, match=f"images/a.png: .*{words}"):
        facts(tmp_path, "segment")


def measurements():
    random = np.random.default_rng(0)
    kinds = random.integers(2, size=300)
    return [
        {
            "id": f"{n:04}",
            "site": "ab"[n % 2],
            "Income": round(0.5 * 3**kind * random.lognormal(0, 0.2), 2),  # in units near 1
            "ratio": round(kind + random.normal(0, 0.2), 4),
            "label": "ny"[kind],
        }
        for n, kind in enumerate(kinds.tolist())
    ]


def test_tables_of_numbers_train_forget_and_predict(tmp_path, federate, command):
    rows = measurements()
    lines = [
        ";".join(rows[0]),
        *(";".join(str(v).replace(".", ",") for v in row.values()) for row in rows),
    ]
    files = write(tmp_path / "a.csv", "\n".join(lines)), samples.write(tmp_path / "a.parquet", rows)
    settings = {
        "classes": "",
        "model": "auto",
        "partition": "column:site",
        "nodes": 2,
        "rounds": 8,
        "lr": 0.01,
    }
    rigs = [federate(data=str(file), **settings) for file in files]
    assert rigs[0].digest == rigs[1].digest
    assert rigs[0].status()["training"]["ta"] > 90
    assert rigs[0].forget(samples.id_list(tmp_path / "ids.txt", ["0007", "0008"]))["samples"] == 2
    command("export", tmp_path / "out", "--state", rigs[0].directory)
    found = command("predict", tmp_path / "out", files[0], "--json").json["predictions"]
    assert (
        np.mean([one["class"] == row["label"] for one, row in zip(found, rows, strict=True)]) > 0.9
    )


def test_named_sets_come_through_torchvision(tmp_path, monkeypatch, photos):
    def cifar(root, download, train):
        pixels = np.full((3 if train else 2, 32, 32, 3), (10, 20, 30), np.uint8)
        return SimpleNamespace(
            data=pixels, targets=[1, 0, 1][: len(pixels)], classes=["plane", "car"]
        )

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.CIFAR100", cifar)
    source = named.NAMED["cifar100"]()
    assert (source.labels[:2], source.in_test.sum(), source.description.grey) == (
        ["car", "plane"],
        2,
        False,
    )
    assert next(source.decode(np.array([0]), 32))[0, :, 0, 0].tolist() == [10, 20, 30]
    listed = SimpleNamespace(samples=[(str(photos / "cat/000.png"), 0)])
    monkeypatch.setattr("torchvision.datasets.EuroSAT", lambda root, download: listed)
    assert named.NAMED["eurosat"]().description.classes == ("cat", "dög")
