"""The exact methods without a pretrained backbone: on images, tables and texts."""

import numpy as np
import onnxruntime
import pytest
import torch

import fedforget
from tests.support import samples, small_hub
from tests.support.files import as_csv, facts, visits, warnings_of, write
from unlearning import ridge
from unlearning.errors import InputError
from unlearning.tensors import counted

KINDS = ("images", "table", "text")
AUTO = {"model": "auto", "classes": "", "rounds": "auto"}


def texts(span=range(300)):
    return [
        {
            "id": n,
            "subject": f"P{n % 10}",
            "body": f"{colour} and{' grey' * (n % 3)}",
            "label": colour,
        }
        for n in span
        for colour in [("red", "blue")[n // 10 % 2]]
    ]


@pytest.fixture
def set_up(tmp_path):
    """A kind of data: its settings, a subject, and files to predict on with their labels."""

    def make(kind, without=None):
        name = f"{kind}-{without}"
        if kind == "images":
            rows = [row for row in samples.rows() if row["subject"] != without]
            files = [write(tmp_path / f"{n}.png", row["image"]) for n, row in enumerate(rows[-20:])]
            own = {"data": str(samples.write(tmp_path / f"{name}.parquet", rows))}
            return own, "person-3", files, [row["label"] for row in rows[-20:]]
        rows = (
            texts()
            if kind == "text"
            else [r | {"x": r["x"] + 9 * (r["label"] == "b")} for r in visits(range(300))]
        )
        rows = [row for row in rows if row["subject"] != without]
        own = {"data": str(path := write(tmp_path / f"{name}.csv", as_csv(rows)))}
        if kind == "text":
            own |= {
                "text_column": "body",
                "model": f"hf:{small_hub.text_model(tmp_path / 'encoder')}",
            }
        return own, "P3", [path], [row["label"] for row in rows]

    return make


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_forgetting_gives_the_model_of_files_without_the_rows(
    method, kind, set_up, federate, tmp_path
):
    own, subject, files, labels = set_up(kind)
    narrow = {"analytic__width": 256} if method == "analytic" else {"fedwiper__shards": 2}
    common = AUTO | narrow | {"method": method, "partition": "iid", "nodes": 2}
    rig = federate(**common | own)
    assert rig.server.settings.has_random_features
    assert rig.forget(f"subject:{subject}")["samples"] > 0
    assert rig.digest == federate(**common | set_up(kind, subject)[0]).digest
    rig.close()
    fedforget.connect(rig.directory).export(out := tmp_path / "model", onnx=method == "analytic")
    model = fedforget.load(out)
    predicted = [one["class"] for one in model.predict(files)]
    assert np.mean(np.array(predicted) == labels) >= 0.9
    if method == "analytic":
        inputs = model.prepare(files).float()
        session = onnxruntime.InferenceSession(out / "model.onnx")
        (outputs,) = session.run(None, {"inputs": inputs.numpy()})
        assert np.allclose(np.exp(outputs), model(inputs).exp(), atol=0.02)


def test_exported_text_model_needs_no_hub(set_up, federate, tmp_path, command):
    own, *_ = set_up("text")
    rig = federate(**AUTO | own, method="analytic", analytic__width=32)
    (tmp_path / "encoder/model.safetensors").unlink()
    rig.close()
    command("export", out := tmp_path / "model", "--state", rig.directory)
    model = fedforget.load(out)
    assert model(model.embed_text(["red", "blue"])).argmax(1).tolist() == [1, 0]
    new = write(tmp_path / "new.csv", "ticket;Message\n7;blue\n")
    assert "text-column" in command("predict", out, new, status=2).err
    assert "blue" in command("predict", out, new, "--read", "text-column=message").out


def test_texts_are_read_as_people_save_them(tmp_path):
    rows = [row | {"body": f'"{row["body"]}",\nor not; {row["id"]}'} for row in texts(range(20))]
    clean = write(tmp_path / "clean.csv", as_csv(rows))
    windows = write(
        tmp_path / "windows.csv", "\ufeffTickets\n\n" + as_csv(rows, ";").replace("\n", "\r\n")
    )
    assert facts(windows, text_column="Body") == facts(clean, text_column="body")
    odd = write(tmp_path / "odd.csv", as_csv([r | {"age": 3, "body": "so " * 700} for r in rows]))
    assert "20 texts are long" in (warnings := warnings_of(odd, text_column="body"))
    assert "other columns" in warnings
    with pytest.raises(InputError, match=r"text in line 2 .* is empty"):
        facts(write(tmp_path / "gap.csv", "body,label\n,a\nb,b\n"), text_column="body")
    assert (
        len(
            facts(
                write(tmp_path / "two.csv", 'body,label\n"\nHi, all",a\nb,b\n'), text_column="body"
            )
        )
        == 2
    )
    with pytest.raises(InputError, match="not closed"):
        facts(write(tmp_path / "open.csv", 'body,label\n"Hi,a\nb,b\n'), text_column="body")
    with pytest.raises(InputError, match="no column message"):
        facts(clean, text_column="message")
    with pytest.raises(InputError, match="are the same"):
        facts(clean, text_column="label", label_column="label")
    with pytest.raises(InputError, match="label another role"):
        facts(clean, text_column="body", ignore_columns="label")


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("text", {"model": "auto"}, "Set model=hf:"),
        ("text", {"method": "foul"}, "These can: .*fedwiper"),
        ("text", {"method": "fused"}, "image-size are not for a model of tokens"),
        ("images", {"text_column": "body"}, "no column body"),
        ("images", {"model": "random-features", "method": "retrain"}, "cannot take model"),
        ("images", {"model": "mlp", "analytic__width": 64}, "features of its own"),
        ("table", {"analytic__stages": 2}, "no stages"),
        ("table", {"analytic__width": 10**5}, "8192"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(kind, settings, message, set_up, federate):
    with pytest.raises(InputError, match=message):
        federate(**AUTO | {"method": "analytic"} | set_up(kind)[0] | settings)


@pytest.mark.parametrize(("classes", "spread"), [(2, 3), (4, 1.5), (30, 3)])
def test_probabilities_are_calibrated_from_the_sums(classes, spread):
    torch.manual_seed(0)
    labels = torch.randint(classes, (8000,))
    features = (torch.randn(classes, 32)[labels] * spread + torch.randn(8000, 32) * 12).round()
    features = torch.cat([features, torch.full((8000, 1), 40)], 1).to(torch.int8)
    empty = ridge.empty_sums(33, classes, torch.int64)
    sums = counted(ridge.sums_of([(features[:4000], labels[:4000])], empty), 4000)

    def miscalibration(calibrated):
        logits = features[4000:].float() @ ridge.solve(sums, 10.0, calibrated) * ridge.SHARPNESS
        confidence, predicted = logits.softmax(1).max(1)
        return abs(confidence.mean() - (predicted == labels[4000:]).float().mean())

    assert miscalibration(True) < 0.06 < miscalibration(False)


def test_sums_travel_in_64_bits_only_if_they_must(federate, monkeypatch):
    sums = {"gram": torch.tensor([2**31, 0, 1]), "moments": torch.zeros(2, 2, dtype=torch.int64)}
    assert ridge.narrowed(sums)["gram"].dtype == torch.int64
    assert ridge.narrowed(sums | {"gram": sums["gram"] - 1})["gram"].dtype == torch.int32
    narrow = federate(method="analytic").forget("subject:person-3")
    monkeypatch.setattr(ridge, "narrowed", lambda sums: sums)
    wide = federate(method="analytic").forget("subject:person-3")
    assert wide["model_after"] == narrow["model_after"]
    assert wide["bytes_up"] > 1.9 * narrow["bytes_up"]


def test_method_that_does_not_erase_says_so_at_the_start(federate):
    assert "fused does not erase" in federate(rounds=1).state.events.read_text()
    assert "does not erase" not in federate(method="analytic").state.events.read_text()
