"""A state's base model outlasts its hub, its file of weights and PyTorch's initialisers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import timm
import torch

from tests.support import own_models, small_hub
from unlearning.data.source import Description
from unlearning.errors import FedforgetError, InputError
from unlearning.export import model as exported
from unlearning.export.files import write_files
from unlearning.models import seeding
from unlearning.models.base_files import write_base
from unlearning.models.pinned import BaseDigests, pinned_form, verify_base
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.registry import load_method

BACKBONE = "tests.support.own_models:backbone"
TEXTS = ["red on grey", "blue and red"]


def recipe(**given):
    given = {key.replace("_", "-"): value for key, value in ({"image_size": 16} | given).items()}
    return complete(parse_settings(given), [Description(("a", "b", "c"), 0)]).recipe()


def outputs(form):
    return form.network.run({}, form.network.probe)


def change_initialisers(monkeypatch):
    for draw in seeding._IN_DOUBLE_PRECISION:
        monkeypatch.setitem(
            seeding._IN_DOUBLE_PRECISION, draw, lambda tensor, *_, **__: tensor.fill_(0.01)
        )


@pytest.fixture
def base(tmp_path):
    return tmp_path / "state/base"


@pytest.fixture
def retrieval(tmp_path):
    text_model = small_hub.text_model(tmp_path / "hub")
    return recipe(task="retrieve", method="fused", model=BACKBONE, text_model=text_model)


@pytest.mark.parametrize(
    "given",
    [
        {"model": "lenet"},
        {"model": "lenet", "method": "foul", "freeze": "conv2"},
        {"model": "lenet", "method": "analytic"},
        {"model": BACKBONE, "task": "detect", "method": "fedwiper"},
        {"model": BACKBONE, "task": "segment"},
        {"model": "tests.support.own_models:unsaved_buffers", "image_size": 8},
    ],
    ids=str,
)
def test_stored_base_outlasts_a_change_of_the_initialisers(given, base, monkeypatch):
    own = recipe(**given)
    plain = load_method(own.method).form(own)
    _, digests = pinned_form(own, base)
    assert digests == BaseDigests(plain.network.digest, "")
    assert verify_base(base) == digests.network
    change_initialisers(monkeypatch)
    form, again = pinned_form(own, base, digests)
    assert again == digests
    assert torch.equal(outputs(form), outputs(plain))
    if own.method == "fedwiper":
        torch.testing.assert_close(form.new_sub_model("x"), plain.new_sub_model("x"))
    with pytest.raises(InputError, match=r"base model differs.*version of PyTorch.*copy"):
        pinned_form(own, base.parent / "empty", digests)
    assert not (base.parent / "empty").exists()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_hub_model_is_needed_once_and_by_one_party(dtype, base, tmp_path):
    own = recipe(model=small_hub.vision_model(tmp_path / "hub", dtype=dtype))
    first, digests = pinned_form(own, base)
    small_hub.vision_model(tmp_path / "hub", seed=1)
    with pytest.raises(InputError, match=r"base model differs.*hub has other weights"):
        pinned_form(own, tmp_path / "site", digests)
    for path in (tmp_path / "hub").iterdir():
        path.unlink()
    with pytest.raises(InputError, match=r"Cannot load.*Or copy the directory `base`"):
        pinned_form(own, tmp_path / "site", digests)
    pinned_form(own, tmp_path / "site", digests, source=base)
    shutil.rmtree(base)
    form, _ = pinned_form(own, tmp_path / "site", digests)
    torch.testing.assert_close(outputs(form), outputs(first))


def test_base_outlasts_a_copy_over_the_file_that_it_came_from(base, tmp_path):
    form, _ = pinned_form(recipe(model=small_hub.vision_model(tmp_path / "hub")), base)
    before = outputs(form)
    small_hub.vision_model(tmp_path / "other", seed=1)
    shutil.copytree(tmp_path / "other", tmp_path / "hub", dirs_exist_ok=True)
    assert torch.equal(outputs(form), before)


def test_timm_is_asked_for_neither_weights_nor_scaling_again(base, monkeypatch):
    create, downloads = timm.create_model, []

    def without_a_hub(name, pretrained, **options):
        downloads.append(pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_a_hub)
    own = recipe(model="timm:test_resnet")
    _, digests = pinned_form(own, base)
    other = {"mean": (0.1,) * 3, "std": (0.9,) * 3}
    monkeypatch.setattr(timm.data, "resolve_model_data_config", lambda _: other)
    assert pinned_form(own, base, digests)[1] == digests
    assert downloads == [True, False]


def test_file_of_weights_is_needed_once(base, tmp_path):
    safetensors.torch.save_model(own_models.backbone(9), path := tmp_path / "own.safetensors")
    own = recipe(model=BACKBONE, weights=str(path))
    _, digests = pinned_form(own, base)
    path.unlink()
    assert pinned_form(own, base, digests)[1] == digests


def test_new_federation_takes_nothing_from_the_directory(base):
    _, earlier = pinned_form(recipe(seed=1), base)
    _, digests = pinned_form(recipe(), base, source=base)
    assert verify_base(base) == digests.network != earlier.network


def test_nothing_is_written_unless_it_is_to_be_stored(base, retrieval):
    form, digests = pinned_form(retrieval, base, store=False)
    assert pinned_form(retrieval, base, digests, store=False)[1] == digests
    assert form.task.embedded(TEXTS).shape == (2, 16)
    assert not base.exists()


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "a bit": lambda path: path.write_bytes(
        (raw := path.read_bytes())[:-4] + bytes([raw[-4] ^ 1]) + raw[-3:]
    ),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["base.json", "base.safetensors", "text-model/vocab.txt"])
def test_damaged_file_is_named_and_built_again(name, damage, base, retrieval, monkeypatch):
    _, digests = pinned_form(retrieval, base)
    DAMAGE[damage](base / name)
    with pytest.raises(FedforgetError, match=f"{base / name} is (damaged|missing)"):
        verify_base(base)
    with monkeypatch.context() as patch:
        change_initialisers(patch)
        with pytest.raises(InputError, match=f"base model differs.*{base / name} is"):
            pinned_form(retrieval, base, digests)
    assert pinned_form(retrieval, base, digests)[1] == digests
    assert verify_base(base) == digests.network


def test_source_of_another_federation_is_passed_over(base, tmp_path, monkeypatch):
    pinned_form(recipe(seed=1), tmp_path / "other")
    _, digests = pinned_form(recipe(), base, store=False)
    assert (
        pinned_form(recipe(), base, digests, source=tmp_path / "other", store=False)[1] == digests
    )
    change_initialisers(monkeypatch)
    with pytest.raises(InputError, match="other holds another base model"):
        pinned_form(recipe(), base, digests, source=tmp_path / "other")


def test_changed_code_of_a_factory_is_named(base, monkeypatch):
    _, digests = pinned_form(recipe(model=BACKBONE, image_size=8), base)
    monkeypatch.setattr(own_models, "backbone", own_models.plain)
    with pytest.raises(InputError, match=r"base model differs.*needs its earlier version"):
        pinned_form(recipe(model=BACKBONE, image_size=8), base, digests)


def test_newer_format_is_left_alone(base):
    _, digests = pinned_form(recipe(), base)
    (base / "base.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer fedforget"):
        pinned_form(recipe(), base, digests)
    assert json.loads((base / "base.json").read_text()) == {"format": 2}


def test_workers_may_store_and_read_one_directory_at_once(base, retrieval):
    form, digests = pinned_form(retrieval, base, store=False)

    def work(_):
        write_base(base, form.network, form.task.text_model)
        return verify_base(base)

    with ThreadPoolExecutor(4) as workers:
        assert set(workers.map(work, range(12))) == {digests.network}


def test_text_model_is_pinned_with_its_tokenizer(base, retrieval, tmp_path):
    form, digests = pinned_form(retrieval, base)
    expected, words = form.task.embedded(TEXTS), tmp_path / "hub/vocab.txt"
    words.write_text(words.read_text().replace("red\nblue", "blue\nred"))
    with pytest.raises(InputError, match=r"base model differs.*hub has other files"):
        pinned_form(retrieval, tmp_path / "site", digests)
    changed, found = pinned_form(retrieval, tmp_path / "site", BaseDigests(digests.network))
    assert found.text not in ("", digests.text)
    assert not torch.equal(changed.task.embedded(TEXTS), expected)

    (tmp_path / "site/text-model/added_tokens.json").write_text('{"on": 9}')
    shutil.rmtree(tmp_path / "hub")
    form, _ = pinned_form(retrieval, tmp_path / "site", digests, source=base)
    shutil.rmtree(base)
    assert torch.equal(form.task.embedded(TEXTS), expected)
    assert pinned_form(retrieval, tmp_path / "site", BaseDigests(digests.network))[1] == digests


def test_export_holds_its_text_model(base, retrieval, tmp_path):
    form, out = pinned_form(retrieval, base)[0], tmp_path / "out"
    expected = form.task.embedded(TEXTS)
    small_hub.text_model(tmp_path / "hub", seed=1)
    write_files(out, exported.model_files(form, form.zero(), {}))
    description = json.loads((out / "model.json").read_text())
    shutil.rmtree(base)
    assert torch.equal(exported.read_model(out, [BACKBONE]).embed_text(TEXTS), expected)
    shutil.rmtree(out / "text-model")
    with pytest.raises(InputError, match="text-model does not have the digest"):
        exported.read_model(out, [BACKBONE])

    del description["text_model"]  # as 0.1.0 wrote it
    (out / "model.json").write_text(json.dumps(description))
    of_the_hub = load_method("fused").form(retrieval).task.embedded(TEXTS)
    assert torch.equal(exported.read_model(out, [BACKBONE]).embed_text(TEXTS), of_the_hub)
