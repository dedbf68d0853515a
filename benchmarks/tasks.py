"""FedWiper on detection, segmentation and retrieval: its score, and whether forgetting is exact."""

from benchmarks.common import RESNET, arguments, header, row, run, scratch
from unlearning.data.opening import open_source

data = arguments(__doc__).data
header(
    "Task", "Score", "TA", "TA after", "Forget, s", "Training, s", "Digest of exclude", "Details"
)
for task, name in (("detect", "bccd"), ("segment", "pets"), ("retrieve", "ucm_captions")):
    source = open_source(str(data / name), task)
    settings = {"data": data / name, "task": task, "method": "fedwiper", "model": RESNET}
    with scratch() as directory:
        (directory / "ids.txt").write_text("\n".join(source.ids[:2]))
        target = f"samples:{directory / 'ids.txt'}"
        summary = run(3, forget=target, compare=False, **settings)
        never = run(3, exclude=target, **settings)
    (request,), training = summary["requests"], summary["training"]
    after = request["metrics"]["unlearned"]["ta"]
    seconds = request["seconds"], training["seconds"]
    same = request["model_after"] == never["model"]
    row(task, summary["score"], training["ta"], after, *seconds, same, training["details"])
