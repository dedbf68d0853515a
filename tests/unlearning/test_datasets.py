"""A user's Dataset as the data: what it may give, and that changes to it are seen."""

import io
import itertools
import random
import sys
import types

import numpy as np
import pytest
import torch
from PIL import Image

import fedforget
from tests.support import own_datasets, samples
from tests.support.rig import deployed
from tests.support.suites import slow
from unlearning.data.opening import open_source, open_unchecked
from unlearning.data.reading import Reading
from unlearning.errors import FedforgetError, InputError
from unlearning.io.problems import without_names
from unlearning.registry import METHODS, load_method

OWN = own_datasets.__name__
SOUND = {"model": f"{OWN}:listener", "classes": "", "image_size": "", "nodes": 2, "batch_size": 8}
NUMBERS = itertools.count()


@pytest.fixture
def factory(monkeypatch):
    """Gives the name under which a Dataset can be had."""

    def named(dataset):
        module = types.ModuleType(f"dataset_{next(NUMBERS)}")
        module.make = lambda: dataset
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return f"{module.__name__}:make"

    return named


class Mapped:
    def __init__(self, rows, change):
        self.rows, self.change, self.reads = rows, change, 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.reads += 1
        return self.change(self.rows[index])


def decoded(source, side=8):
    return np.concatenate(list(source.decode(np.arange(len(source.ids)), side)))


@pytest.mark.parametrize(
    "as_input",
    [
        lambda image: image,
        lambda image: np.asarray(image),
        lambda image: np.asarray(image.convert("RGB")),
        lambda image: torch.tensor(np.asarray(image.convert("RGB"))).permute(2, 0, 1),
    ],
)
def test_images_of_every_kind_give_the_rows_of_the_same_files(as_input, factory, tmp_path):
    rows = samples.rows(0, 40)
    items = Mapped(rows, lambda r: r | {"image": as_input(Image.open(io.BytesIO(r["image"])))})
    own = open_source(factory(items))
    files = open_source(str(samples.write(tmp_path / "scans.parquet", rows)))
    assert (own.ids, own.labels, own.subjects) == (files.ids, files.labels, files.subjects)
    assert (decoded(own) == decoded(files)).all()


def test_plain_values_are_a_table_or_texts(factory, tmp_path):
    rows = [
        {"ID": f"r{n}", "age": np.int64(20 + n), "label": n % 2, "note": "ok"} for n in range(30)
    ]
    (file := tmp_path / "rows.csv").write_text(
        "id,age,label,note\n" + "".join(f"r{n},{20 + n},{n % 2},ok\n" for n in range(30))
    )
    for reading in (Reading.checked({}), Reading.checked({"text-column": "note"})):
        own, same = (open_source(data, "classify", reading) for data in (factory(rows), str(file)))
        assert (own.description, own.ids, own.contents) == (
            same.description,
            same.ids,
            same.contents,
        )


def test_roles_splits_and_several_subjects(factory):
    parts = ["train", "val", "test", "train"]
    rows = [
        {"key": f"k{n}", "who": ["a", f"p{n}"], "label": n % 2, "split": part}
        | {"x": torch.full((3,), float(n)), "mask": torch.ones(3)}
        for n, part in enumerate(parts)
    ]
    given = {"id-column": "key", "subject-column": "who", "ignore-columns": "mask"}
    source = open_source(factory(rows), "classify", Reading.checked(given))
    assert (source.ids, source.in_test.tolist()) == (["k0", "k2", "k3"], [False, True, False])
    assert decoded(source)[:, 0].tolist() == [0, 2, 3]
    assert all("a" in one and f"p{n}" in one for n, one in zip("023", source.subjects, strict=True))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: (row["sound"], row["label"]), "is a tuple.*return a dict"),
        (lambda row: {k: v for k, v in row.items() if k != "id"}, "has no column id"),
        (lambda row: row | {"id": row["subject"]}, "Different samples share an id"),
        (lambda row: row | {"label": None}, "label in item 0 .* is empty|no training data"),
        (lambda row: row | {"label": torch.eye(3)[0]}, "several arrays: label, sound"),
        (lambda row: row | {"sound": row["sound"].int()}, "type int32.*as floats"),
        (lambda row: row | {"sound": row["sound"][:, int(row["label"]) :]}, "item 1 .*one shape"),
        (lambda row: row | {"sound": row["sound"] / row["label"]}, "item 0 .* is not finite"),
        (lambda row: row | {"sound": Image.new("I;16", (4, 4))}, "mode I;16"),
        (lambda row: row | {"sound": row["sound"].roll(random.randrange(2))}, "to augment"),
        (lambda row: row | {"id": random.random()}, "differs between two readings"),
        (lambda row: row["pitch"], "Item 0 .* cannot be read.*KeyError"),
    ],
)
def test_faults_are_named(change, words, factory):
    with pytest.raises(InputError, match=words):
        open_source(factory(Mapped(own_datasets.recordings(), change)))


@pytest.mark.parametrize(
    ("dataset", "words"), [(iter([]), "no Dataset with a length"), ([], "has 0 items")]
)
def test_dataset_needs_a_length_and_items(dataset, words, factory):
    with pytest.raises(InputError, match=words):
        open_source(factory(dataset))


def test_an_exceptions_text_stays_at_the_site(factory):
    with pytest.raises(InputError, match="take-0") as caught:
        open_source(factory(Mapped(own_datasets.recordings(), lambda row: {}[row["id"]])))
    assert "take-0" not in without_names(caught.value)


def test_ids_that_count_the_items_are_pointed_out(factory):
    rows = own_datasets.recordings(9)
    assert not open_source(factory(rows)).warnings
    (warning,) = open_source(factory([r | {"id": n} for n, r in enumerate(rows)])).warnings
    assert "positions" in warning.text


def test_input_that_changes_after_the_pass_is_not_trained_on_as_the_old_one(factory):
    source = open_unchecked(factory(rows := own_datasets.recordings(9)), "classify")
    rows[4]["sound"] = rows[5]["sound"]
    with pytest.raises(InputError, match=r"Item 4 .* differs"):
        decoded(source)


@pytest.mark.parametrize("method", ["fedwiper", *slow("retrain", "analytic")])
def test_floats_are_forgotten_exactly_and_the_export_predicts(method, federate, factory, tmp_path):
    rows, own = own_datasets.recordings(), SOUND | {"method": method, "partition": "iid"}
    own |= {"fedwiper__shards": 2, "fedwiper__shard_by": "subject"}
    rig = federate(**own, data=factory(rows))
    before, request = rig.digest, rig.forget("subject:voice-3")
    rest = [row for row in reversed(rows) if row["subject"] != "voice-3"]
    assert before != request["model_after"] == federate(**own, data=factory(rest)).digest

    fedforget.connect(rig.directory).export(tmp_path / "out", allow=[SOUND["model"]])
    model = fedforget.load(tmp_path / "out", allow=[SOUND["model"]])
    np.save(tmp_path / "some.npy", torch.stack([row["sound"] for row in rows[:6]]))
    assert [one["class"] for one in model.predict([tmp_path / "some.npy"])] == [*"012012"]
    np.save(tmp_path / "turned.npy", rows[0]["sound"].T)
    with pytest.raises(InputError, match=r"shape \(40, 2\)"):
        model.predict([tmp_path / "turned.npy"])


@pytest.mark.parametrize("method", slow(*(name for name in METHODS if name != "fudp")))
def test_every_method_takes_floats(method, federate):
    target = "client:1" if "client" in load_method(method).targets else "class:2"
    own = SOUND | {"nodes": 3, "partition": "iid", "sata__lambda": 1}
    request = federate(**own, method=method, data=f"{OWN}:recordings").forget(target)
    assert request["model_after"] not in (None, request["model_before"]), request["error"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "lenet"}, "Dataset gives floats"),
        ({"image_size": 8}, "not resized"),
        ({"augment": "flip-crop"}, "is for images"),
        ({"canary": "backdoor", "forget": "class:1"}, "stamped on images"),
        ({"encoding": "utf-8"}, "are for files"),
        ({"task": "detect"}, "cannot serve task=detect"),
    ],
)
def test_settings_that_do_not_suit_floats_are_refused(settings, words, federate):
    with pytest.raises(FedforgetError, match=words):
        federate(**SOUND | settings, data=f"{OWN}:recordings", serve=False)


def test_site_sees_changes_and_replays_without_reading_again(federate, factory, tmp_path):
    rows = own_datasets.recordings()
    north, south = Mapped(rows[:60], dict), rows[60:108]
    nodes = deployed(tmp_path, {"north": factory(north), "south": factory(south)})
    nodes = [node | {"allow": SOUND["model"]} for node in nodes]
    rig = federate(**SOUND | {"nodes": nodes}, method="retrain", rounds=12)
    north.reads = 0
    assert rig.forget("subject:voice-1", "north")["guarantee"] == "exact"
    assert 0 < north.reads < 6 * 2 * len(north)  # a pass reads so few items twice

    south += rows[108:]
    assert rig.preview("subject:voice-19", "south")["error"] is None
    assert rig.train()["admitted"]["south"] > 6
    del south[:6]
    request = rig.forget("subject:voice-2", "north")
    assert (request["status"], request["waiting_for"]) == ("waiting", ["south"])


@pytest.mark.parametrize(("apart", "passes"), [(0, range(8, 12)), (10**9, range(1, 4))])
def test_training_reads_at_its_start_and_then_only_as_time_allows(
    apart, passes, federate, factory, tmp_path, monkeypatch
):
    monkeypatch.setattr("client_app.data.local_data._PASSES_APART", apart)
    rows = own_datasets.recordings()
    north = Mapped(rows[:60], dict)
    nodes = deployed(tmp_path, {"north": factory(north), "south": factory(rows[60:108])})
    nodes = [node | {"allow": SOUND["model"]} for node in nodes]
    rig = federate(**SOUND | {"nodes": nodes}, method="retrain", rounds=1)
    north.rows, north.reads = rows[:60] + rows[108:], 0
    assert rig.train(8)["admitted"]["north"] > 6
    assert north.reads // (len(north) + 36) in passes  # a pass reads every other item twice
