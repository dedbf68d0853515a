"""The scenes of all client steps: those that the methods declare, and the common ones."""

from collections.abc import Callable
from typing import Any

import torch

from unlearning.local.probing import empty_head_sums
from unlearning.local.scene import Scene
from unlearning.local.site import Site, Step
from unlearning.methods.fused import FUSED
from unlearning.protocol.steps import STEPS, function_of
from unlearning.registry import Method
from unlearning.rehearsal.site import FORGOTTEN_CLASS
from unlearning.tensors import Reply


def _audited(canary: str) -> Callable[[Any], Scene]:
    """The original, the unlearned and a retrained model."""
    tests = {"tests": ["membership", "probe", "relearning"]}
    recipe = {"canary": canary, "canary_target": FORGOTTEN_CLASS.to_json()}
    return lambda form: Scene([form.zero()] * 3, arguments=tests, recipe=recipe)


def _rechecked(form: Any) -> Scene:
    probe = torch.eye(*empty_head_sums(form.network)["moments"].shape)
    return Scene([form.zero()] * 2, {"0": probe})


def permuted_batch(site: Site) -> Reply:
    """Forgetting a row moves the others within their batches, which must not alter their bits."""
    if (encoder := site.form.encoder({})) is None:
        return {}
    rows = site.retained()
    whole, shortened = (site.examples(some, encoder) for some in (rows, rows[1:]))
    features = whole.inputs(torch.arange(1, len(rows)))
    if not torch.equal(features, shortened.inputs(torch.arange(len(rows) - 1))):
        raise RuntimeError("A row's features depend on its place in the batch.")
    return {"features": {"all": features}}


_FOR_CLASSIFIERS = (".inspect,", ".recheck", ", first round")  # parts of the scenes' names
COMMON_STEPS: dict[str, Step] = {
    name: function_of(name) for name, step in STEPS.items() if step.place.startswith("unlearning.")
}
COMMON_STEPS["permuted"] = permuted_batch
_COMMON_SCENES = {
    **dict.fromkeys(("evaluate", "progress", "permuted"), lambda form: Scene([form.zero()])),
    "glance": FUSED.scenes["adapt"],
    "inspect, backdoor": _audited("backdoor"),
    "inspect, label flip": _audited("label-flip"),
    "recheck": _rechecked,
    "inspect-tokens": lambda form: Scene([form.zero()] * 3, arguments={"tests": ["membership"]}),
}


def suits(scene: str, task: str) -> bool:
    if scene.endswith(".inspect-tokens"):
        return task == "generate"
    return task == "classify" or not any(part in scene for part in _FOR_CLASSIFIERS)


def scenes_of(method: Method) -> dict[str, Callable[[Any], Scene]]:
    """Each is named after its step, with any remark after a comma. `retrain` has the common."""
    plain = dict.fromkeys(method.steps, lambda form: Scene(received=form.zero()))
    return {**plain, **method.scenes, **(_COMMON_SCENES if method.name == "retrain" else {})}
