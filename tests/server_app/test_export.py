import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import fedforget
from tests.support import samples
from tests.support.suites import main_methods_quick, slow
from unlearning.errors import InputError, WorkError
from unlearning.registry import load_method


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("split")
    samples.write(directory / "train.parquet", samples.rows(0, 300))
    samples.write(directory / "test.parquet", rows := samples.rows(300, 500))
    files = [directory / f"{row['id']}.png" for row in rows]
    for path, row in zip(files, rows, strict=True):
        path.write_bytes(row["image"])
    return str(directory), files, [row["label"] for row in rows]


def test_loaded_model_outlasts_a_copy_over_its_files(federate, split, tmp_path):
    rig = federate(data=split[0], audits="none")
    fedforget.connect(rig.directory).export(tmp_path / "old")
    model = fedforget.load(tmp_path / "old")
    before = model(inputs := model.prepare(split[1][:3]))
    rig.train()
    fedforget.connect(rig.directory).export(tmp_path / "new")
    shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
    assert torch.equal(model(inputs), before)


@pytest.mark.parametrize("method", main_methods_quick())
def test_exported_model_predicts_as_the_audited_one_did(method, federate, split, tmp_path):
    data, files, labels = split
    rig = federate(
        method=method,
        data=data,
        partition="iid",
        sata__floor=50,
        sata__anchor="round",
        audits="none",
    )
    request = rig.forget("client:1" if "client" in load_method(method).targets else "class:one")
    fedforget.connect(rig.directory).export(tmp_path / "out")
    rig.close()
    shutil.rmtree(rig.directory)
    model = fedforget.load(tmp_path / "out")
    assert isinstance(model, torch.nn.Module)
    assert model.digest == request["model_after"]
    right = [one["class"] == label for one, label in zip(model.predict(files), labels, strict=True)]
    # Its batches have another size and so other rounding, which may turn one near tie.
    assert abs(sum(right) - round(request["metrics"]["unlearned"]["ta"] * len(right) / 100)) <= 1


@pytest.mark.parametrize("method", ["fused", "fedwiper", "analytic", *slow("sata")])
def test_onnx_gives_the_same_outputs(method, federate, split, tmp_path):
    rig = federate(
        method=method,
        model="lenet",
        image_size=16,
        rounds=2,
        nodes=1,
        limit=100,
        fedwiper__shards=2,
    )
    fedforget.connect(rig.directory).export(tmp_path / "out", onnx=True)
    model, session = (
        fedforget.load(tmp_path / "out"),
        onnxruntime.InferenceSession(tmp_path / "out/model.onnx"),
    )
    for count in (1, 7):
        pixels = model.prepare(split[1][:count])
        (found,) = session.run(["log_probabilities"], {"inputs": pixels.float().numpy()})
        # A feature of the analytic method may be rounded the other way.
        assert np.allclose(found, model(pixels), atol=0.1 if method == "analytic" else 1e-4)


def test_export_has_receipts_and_says_what_is_not_erased(federate, tmp_path, command):
    rig, out = federate(), tmp_path / "out"
    done, queued = rig.forget("subject:person-3"), rig.submit("class:one")
    printed = command("export", out, "--state", rig.directory).out
    assert f"not erased from it: {done['id']}" in printed
    assert f"open requests: {queued}" in printed
    events = command(
        "verify", out / "receipts.json", "--public-key", out / "receipts.pub", "--json"
    ).json["events"]
    assert events[0]["model_after"] == json.loads((out / "model.json").read_text())["digest"]
    assert not any(
        text in samples.bytes_under(out) for text in (b"person-3", bytes(tmp_path.parent))
    )
    (out / "mine.txt").touch()
    assert "holds other files" in command("export", out, "--state", rig.directory, status=2).err


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("model.safetensors", lambda raw: raw[:-1] + b"\x01", "digest"),
        ("model.safetensors", lambda raw: raw[:99], "no whole export"),
        ("model.json", lambda raw: raw[:99], "no whole export"),
        ("model.json", lambda raw: raw.replace(b"0.5", b"0.6"), "digest"),
        ("model.json", lambda raw: raw.replace(b'"format": 3', b'"format": 4'), "newer"),
    ],
)
def test_damaged_export_is_refused(name, damage, words, federate, tmp_path):
    fedforget.connect(federate(rounds=1).directory).export(tmp_path / "out")
    path = tmp_path / "out" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=words):
        fedforget.load(tmp_path / "out")


def test_backup_of_a_deployment_is_not_exported_until_it_has_caught_up(deploy, tmp_path):
    rig = deploy()
    rig.close()
    backup = fedforget.connect(shutil.copytree(rig.directory, tmp_path / "backup"))
    rig.open().forget("class:one")
    with pytest.raises(WorkError, match="may be from an old backup"):
        backup.export(tmp_path / "out")
    rig.config["state"], rig.grid.offline = str(tmp_path / "backup"), {"west"}
    rig.open().drain()
    with pytest.raises(WorkError, match="holds data that has been forgotten since"):
        backup.export(tmp_path / "out", unconfirmed=True)
    rig.grid.offline = set()
    rig.drain()
    assert backup.export(tmp_path / "out")["model"] == deploy(exclude="class:one").digest
