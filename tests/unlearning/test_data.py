import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support import samples
from unlearning.data.datasets import named
from unlearning.data.images.decoding import decode_image
from unlearning.data.opening import open_source
from unlearning.errors import InputError
from unlearning.rows.partition import client_ids, partition_rows
from unlearning.settings import Recipe


def write_idx(directory, part, images, labels, compress=True):
    directory.mkdir(exist_ok=True)
    for content, array in (("images", images), ("labels", labels)):
        raw = (
            bytes([0, 0, 8, array.ndim])
            + struct.pack(f">{array.ndim}I", *array.shape)
            + array.tobytes()
        )
        name = f"{part}-{content}-idx{array.ndim}-ubyte"
        (directory / (name + ".gz" * compress)).write_bytes(gzip.compress(raw) if compress else raw)


def arrays(start, stop):
    rows = samples.rows(start, stop)
    labels = np.array([samples.CLASSES.index(row["label"]) for row in rows], np.uint8)
    return np.stack([samples.pixels_of(row) for row in rows]), labels


def test_idx_in_any_order_and_packing_gives_one_model(federate, tmp_path):
    images, labels = arrays(0, 300)
    for name, order in (("a", slice(None)), ("b", slice(None, None, -1))):
        write_idx(tmp_path / name, "train", images[order], labels[order], compress=name == "a")
        write_idx(tmp_path / name, "t10k", *arrays(300, 400))
    first = federate(data=str(tmp_path / "a"), classes="")
    assert (
        first.digest
        == federate(data=str(tmp_path / "b/train-images-idx3-ubyte"), classes="").digest
    )
    assert sum(first.server.model.current().rows.values()) == 300


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b"<html>", lambda b: b[:40] + b[60:]]
)
@pytest.mark.parametrize("kind", ["idx", "parquet"])
def test_corrupt_file_is_named(kind, damage, tmp_path):
    if kind == "idx":
        write_idx(tmp_path, "train", *arrays(0, 50))
        path = tmp_path / "train-images-idx3-ubyte.gz"
    else:
        path = samples.write(tmp_path / "train.parquet", samples.rows(0, 50))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"Cannot read {path}"):
        open_source(str(tmp_path))


def test_fashion_mnist_comes_from_debian_or_else_from_torchvision(tmp_path, monkeypatch):
    import torchvision

    class Download:
        def __init__(self, root, download):
            self.raw_folder = tmp_path / "downloaded"
            write_idx(self.raw_folder, "train", *arrays(0, 30))

    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", Download)
    monkeypatch.setattr(named, "DEBIAN_FASHION", tmp_path / "debian")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    read = named.NAMED["fashion-mnist"]
    assert len(read().ids) == 30
    write_idx(tmp_path / "debian", "train", *arrays(0, 20))
    assert read().labels[:2] == ["T-shirt/top", "Trouser"]
    assert len(read().ids) == 20


def test_hugging_face_layout(tmp_path):
    rows = [
        {"Image": {"bytes": r["image"], "path": f"a/{n}.png"}, "Label": n % 2}
        for n, r in enumerate(samples.rows(0, 6))
    ]
    features = {"info": {"features": {"Label": {"names": ["cat", "ant", "bee"]}}}}
    (tmp_path / "data").mkdir()
    for name, part in (
        ("train-00000-of-00002", rows[:2]),
        ("train-00001-of-00002", rows[2:4]),
        ("test", rows[4:]),
    ):
        table = pa.Table.from_pylist(part).replace_schema_metadata(
            {"huggingface": json.dumps(features)}
        )
        pq.write_table(table, tmp_path / f"data/{name}.parquet")
    source = open_source(str(tmp_path))
    assert source.description.classes == ("cat", "ant", "bee")
    assert (source.ids[3], source.labels[3], source.in_test.sum()) == ("a/3.png", "ant", 2)


def test_numeric_ids_read_as_they_were_typed(tmp_path):
    rows = [row | {"id": n, "subject": [7.0, None][n]} for n, row in enumerate(samples.rows(0, 2))]
    source = open_source(str(samples.write(tmp_path / "d.parquet", rows)))
    assert (source.ids, source.subjects) == (["0", "1"], ["7", ""])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "scan-0000"}, "share an id: row 1 of .* and row 4 of"),
        ({"label": None}, "label in row 4 of .* is empty"),
        ({"image": None}, "no image in row 4"),
        ({"image": b"text"}, "Cannot read the image in row 4 of"),
        ({"label": "nine"}, "labels outside the class list"),
    ],
)
def test_bad_row_is_named_before_training(change, message, federate, tmp_path):
    rows = samples.rows(0, 50)
    rows[3] |= change
    with pytest.raises(InputError, match=message):
        federate(data=str(samples.write(tmp_path / "bad.parquet", rows)), start=False).open()


def test_identical_rows_share_an_id_and_go_together(federate, tmp_path):
    rows = [{"image": row["image"], "label": row["label"]} for row in samples.rows(0, 200)]
    path = samples.write(tmp_path / "twice.parquet", rows + rows[:20])
    twins = samples.id_list(tmp_path / "ids.txt", open_source(str(path)).ids[:20])
    rig = federate(data=str(path), method="retrain")
    rig.forget(twins)
    assert (
        rig.digest == federate(data=str(samples.write(tmp_path / "rest.parquet", rows[20:]))).digest
    )


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16"])
def test_images_of_any_mode_give_the_same_pixels(mode):
    grey, file = samples.pixels_of(samples.rows(0, 1)[0]), io.BytesIO()
    wide = mode == "I;16"
    (
        Image.fromarray(grey.astype(np.uint16) * 257)
        if wide
        else Image.fromarray(grey).convert(mode)
    ).save(file, "PNG")
    assert (decode_image(file.getvalue(), 8) == grey).all()


@pytest.mark.parametrize("partition", ["iid", "dirichlet:0.3", "column:label"])
def test_removing_rows_moves_no_other(partition, data, tmp_path):
    def placed(path):
        source = open_source(str(path))
        parts = partition_rows(source, Recipe(partition=partition), 7)
        return dict(zip(source.ids, zip(parts.owners, parts.held_out, strict=True), strict=True))

    everything = placed(data)
    assert (
        placed(samples.write(tmp_path / "some.parquet", samples.rows()[::-3])).items()
        <= everything.items()
    )
    assert {owner for owner, _ in everything.values()} == set(range(7))


def test_column_partition_names_clients_by_its_values(data):
    source = open_source(str(data))
    assert client_ids(source, "column:label", 5) == sorted(samples.CLASSES)
    assert client_ids(source, "column:label", 6)[:3] == ["four-0", "four-1", "one-0"]
    with pytest.raises(InputError, match="--clients 5 or more"):
        client_ids(source, "column:label", 3)
    with pytest.raises(InputError, match=r"no column 'site'.*id, label, subject"):
        client_ids(source, "column:site", 3)


def test_limit_counts_training_rows(federate):
    assert sum(federate(limit=100).server.model.current().rows.values()) == 100


@pytest.mark.slow
def test_very_uneven_split_works(federate):
    rig = federate(data="digits", classes="", partition="dirichlet:0.01", nodes=50)
    assert 0 in rig.server.model.current().rows.values()
    assert rig.forget("class:3")["status"] == "done"


def test_client_that_lacks_a_class_keeps_correct_labels(deploy, sites):
    for name, labels in (
        ("north", {"zero", "two"}),
        ("south", {"two", "four"}),
        ("west", {"one", "three", "four"}),
    ):
        samples.write(sites[name], [row for row in samples.rows(0, 900) if row["label"] in labels])
    status = deploy(method="analytic", classes="").status()
    assert status["classes"] == sorted(samples.CLASSES)
    assert status["training"]["ta"] > 95
