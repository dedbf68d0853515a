"""Detection, segmentation and retrieval, on small scenes and a small random backbone."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics.detection import MeanAveragePrecision
from torchmetrics.functional.classification import multiclass_confusion_matrix

import fedforget
from tests.support import samples, small_hub
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.settings import Recipe
from unlearning.tasks.detect import Detect
from unlearning.tasks.retrieve import Retrieve
from unlearning.tasks.segment import Segment

TASKS = ("detect", "segment", "retrieve")
MODEL = "tests.support.own_models:backbone"


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return small_hub.text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture
def task_rig(federate, tmp_path, text_model):
    def make(task, rows=None, **settings):
        rows = rows or samples.scenes()
        folder = tmp_path / f"scenes-{len(rows)}"
        samples.write(folder / "train.parquet", [row for row in rows if row["id"] < "060"])
        samples.write(folder / "test.parquet", samples.scenes()[60:])
        own = {
            "task": task,
            "data": str(folder),
            "model": MODEL,
            "text_model": text_model,
            "nodes": 2,
        }
        own |= {
            "classes": "nothing,red,blue" if task == "segment" else "",
            "partition": "iid",
            "image_size": 48,
        }
        own |= {"rounds": 1, "local_epochs": 1, "batch_size": 8, "lr": 0.01, "fedwiper__shards": 2}
        return federate(
            **own | {"min_count": 5, "fused__rounds": 1, "finetune__rounds": 1} | settings
        )

    return make


@pytest.mark.parametrize("task", TASKS)
def test_fedwiper_learns_and_its_export_predicts(task, task_rig, tmp_path, command):
    rig = task_rig(task, method="fedwiper", nodes=1, rounds=4, local_epochs=4, lr=0.003)
    assert rig.status()["training"]["ta"] > 70
    fedforget.connect(rig.directory).export(tmp_path / "out")
    row = samples.scenes()[61]  # a red square alone
    Image.fromarray(samples.pixels_of(row)).resize((96, 144)).save(file := tmp_path / "new.png")
    more = (
        ["--text", "blue on grey", "--text", "red on grey"]
        if task == "retrieve"
        else ["--draw", tmp_path / "drawn"]
    )
    (found,) = command("predict", tmp_path / "out", file, "--allow", MODEL, *more, "--json").json[
        "predictions"
    ]
    if task == "retrieve":
        assert list(found["similarities"]) == ["red on grey", "blue on grey"]
        return
    if task == "detect":
        expected = np.array(row["objects"][0]["bbox"]) * [2, 3, 2, 3]
        assert found["boxes"][0]["class"] == "red"
        assert np.abs(found["boxes"][0]["bbox"] - expected).max() < 12
    else:
        assert found["shares"]["red"] == pytest.approx(1 / 9, abs=0.04)
    drawing = Image.open(found["drawing"])
    assert drawing.size == (96, 144)
    assert np.any(np.asarray(drawing) != np.asarray(Image.open(file)))


@pytest.mark.parametrize("task", TASKS)
def test_forgetting_is_exact_for_every_task(task, task_rig, tmp_path):
    ids = samples.id_list(tmp_path / "ids.txt", ["003.png", "010.png"])
    rig = task_rig(task, method="fedwiper", compare=True)
    for target in (ids, "client:1"):
        assert rig.forget(target)["audit"]["verdict"] == "exact"
    assert rig.digest == task_rig(task, method="fedwiper", exclude=f"{ids};client:1").digest
    assert f"Its {rig.status()['score']}" in rig.api.report(OPERATOR)["html"]


@pytest.mark.parametrize("task", TASKS)
def test_other_methods_serve_it_or_refuse(task, task_rig):
    rig = task_rig(task)
    for method in ("fused", "finetune"):
        request = rig.forget("class:red", method=method)
        assert request["model_after"] != request["model_before"], request["error"]
        assert request["metrics"]["unlearned"]["fa"] is not None
        rig.undo(request)
    with pytest.raises(
        InputError, match=f"cannot do task={task}.*These methods can: fused, finetune, retrain"
    ):
        rig.submit("class:red", method="fucrt")
    with pytest.raises(
        InputError, match=f"analytic cannot do task={task}. These can: fused, fedwiper"
    ):
        task_rig(task, method="analytic")

    # Every image that shows the class goes. In retrieval a class is a label.
    gone = ("red",) if task == "retrieve" else ("red", "red and blue")
    rest = [row for row in samples.scenes() if row["label"] not in gone]
    assert rig.forget("class:red", method="retrain")["model_after"] == task_rig(task, rest).digest


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_text_model_may_be_in_half_precision(dtype, task_rig, tmp_path):
    rig = task_rig("retrieve", text_model=small_hub.text_model(tmp_path / "half", dtype))
    assert rig.status()["training"]["ta"] > 0
    assert rig.server.model.form.task.embedded(["red"]).dtype == torch.float32


def recipe(task, classes):
    return Recipe.model_construct(task=task, class_names=tuple(classes))


def test_map_from_summed_bins_is_that_of_torchmetrics():
    task, reference = Detect(recipe("detect", "ab")), MeanAveragePrecision(iou_thresholds=[0.5])
    torch.manual_seed(0)
    outputs = torch.cat([2 * torch.randn(12, 2, 6, 6) - 3, 0.3 * torch.randn(12, 4, 6, 6)], 1)
    truth = torch.full((12, 8, 5), -1.0)
    for own, output in zip(truth, outputs, strict=True):
        boxes, scores, labels = task.detections(output)
        chosen = torch.randperm(10)[:6]
        own[:6] = torch.cat([boxes[chosen] + 0.03 * torch.randn(6, 4), labels[chosen, None]], 1)
        true = {"boxes": 100 * own[:6, :4], "labels": own[:6, 4].long()}
        reference.update([{"boxes": 100 * boxes, "scores": scores, "labels": labels}], [true])
    expected = 100 * float(reference.compute()["map"])
    assert 20 < expected < 80
    assert task.score(task.tallies(outputs, truth).sum(0), 12) == pytest.approx(expected, abs=0.5)


def test_boxes_are_fused_by_confidence():
    sure, unsure = (
        torch.tensor([logit, *[np.log(reach)] * 4]).view(1, 5, 1, 1)
        for logit, reach in ((np.log(3), 1), (-np.log(3), 5))
    )
    fused = Detect(recipe("detect", "a")).vote([sure, unsure]).flatten()
    assert (fused[0].sigmoid(), fused[1].exp()) == pytest.approx((0.5, 0.75 * 1 + 0.25 * 5))


def test_mean_iou_ignores_what_has_no_class():
    task, truth = Segment(recipe("segment", "abc")), torch.tensor([[[0, 0, 1, 255]]])
    outputs = torch.nn.functional.one_hot(torch.tensor([[[0, 1, 1, 2]]]), 3).movedim(-1, 1).float()
    assert task.score(task.tallies(outputs, truth).sum(0), 1) == 50


def test_iou_is_that_of_torchmetrics_in_no_more_memory_than_the_outputs(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            self.size = max(self.size, getattr(result, "nbytes", 0))
            return result

    torch.manual_seed(0)
    outputs, truth = torch.randn(2, 20, 16, 16), torch.randint(20, (2, 16, 16), dtype=torch.uint8)
    truth[0, :3] = 255
    matrix = multiclass_confusion_matrix(outputs.argmax(1), truth.long(), 20, ignore_index=255)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)  # as on a GPU
    with Largest() as largest:
        tallies = Segment(recipe("segment", map(str, range(20)))).tallies(outputs, truth)
    both, either = tallies.sum(0).view(2, -1)
    assert torch.equal(both, matrix.diagonal())
    assert torch.equal(either, matrix.sum(0) + matrix.sum(1) - both)
    assert 0 < largest.size <= outputs.nbytes


@pytest.mark.parametrize(("labels", "recall"), [((-2, -2, -2), 100 / 3), ((0, 0, 1), 100)])
def test_recall_goes_by_label_where_there_is_one(labels, recall):
    texts = torch.eye(3)
    truth = torch.cat([texts, torch.tensor(labels)[:, None]], 1)[:, None].expand(-1, 5, -1)
    task = Retrieve(recipe("retrieve", "ab"))
    details = task.details(task.tallies(texts[[1, 0, 2]], truth).sum(0), 3)
    assert (
        details["recall@1, image to text"]
        == details["recall@1, text to image"]
        == pytest.approx(recall)
    )
    assert details["recall@5, text to image"] == 100
