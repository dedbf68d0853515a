"""For each client step, a message like the one that its Strategy would send."""

from collections.abc import Callable
from typing import Any

import torch

from unlearning.audits import counting
from unlearning.local import evaluation
from unlearning.local.site import Site, Step
from unlearning.methods import fudp, fused
from unlearning.rehearsal.site import FORGOTTEN_CLASS, Scene
from unlearning.tensors import Reply, Tensors, with_prefix

_STANDALONE: dict[str, Any] = {"handle": None, "keep": [], "upload": True}


def _received(form: Any, **arguments: Any) -> Scene:
    return Scene(received=form.zero(), arguments=arguments)


def _cached(form: Any, **arguments: Any) -> Scene:
    return Scene([form.zero()], arguments=arguments)


def _adapter(form: Any) -> Tensors:
    shapes = {name: form.network.weights[name].shape for name in fused.candidates(form)[-2:]}
    return fused.new_adapter(shapes, fused.FusedOptions.checked({}), seed=0)


def _prototypes(form: Any) -> Tensors:
    return {"prototypes": torch.eye(*form.network.weights[f"{form.network.head}.weight"].shape)}


def _sub_model(form: Any) -> Tensors:
    return with_prefix(form.new_sub_model("shard-0"), "shard-0/")


def _ridge_head(form: Any) -> Tensors:
    return {"head": torch.eye(form.width, len(form.recipe.class_names))}


def _audited(form: Any, canary: str) -> Scene:
    """The original, the unlearned and a retrained model."""
    return Scene(
        [form.zero()] * 3,
        arguments={"tests": ["membership", "probe", "relearning"]},
        recipe={"canary": canary, "canary_target": FORGOTTEN_CLASS.to_json()},
    )


def _rechecked(form: Any) -> Scene:
    return Scene([form.zero()] * 2, {"0": torch.eye(*counting.empty_probe(form)["moments"].shape)})


def permuted_batch(site: Site) -> Reply:
    """Forgetting a row moves the others within their batches, which must not alter their bits."""
    if (encoder := site.form.encoder({})) is None:
        return {}
    examples = site.examples(site.retained(), None)
    batch = torch.arange(site.form.network.rows_at_once) % len(examples)
    features, moved_on = (encoder.encode(examples.inputs(b)) for b in (batch, batch.roll(1)))
    if not torch.equal(features.roll(1, 0), moved_on):
        raise RuntimeError("A row's features depend on its place in the batch.")
    return {"features": {"all": features}}


FOR_CLASSIFIERS = (".inspect", ".recheck", ", first round")  # parts of the scenes' names
COMMON_STEPS: dict[str, Step] = evaluation.STEPS | counting.STEPS | {"permuted": permuted_batch}

# Each is named METHOD.STEP, with any remark after a comma, and takes that method's form.
SCENES: dict[str, Callable[[Any], Scene]] = {
    "fused.score": _cached,
    "fused.adapt": lambda f: Scene([f.zero()], _adapter(f), arguments={"lr": 1e-3}),
    "fedwiper.train": lambda f: Scene(received=_sub_model(f), arguments={"shards": [0]}),
    "fedwiper.train, first round": lambda f: Scene(arguments={"shards": [0]}),
    "fedwiper.touched": lambda f: Scene(),
    "analytic.sums": lambda f: Scene(),
    "analytic.replace": lambda f: Scene(),
    "sata.train": lambda f: _received(f, **_STANDALONE),
    "sata.hand-over": lambda f: _received(f, handle=""),
    "sata.try": lambda f: Scene([f.zero()], f.zero()),
    "safa.train": lambda f: _received(f, **_STANDALONE),
    "foul.learn": _received,
    "foul.unlearn": lambda f: Scene(
        [f.zero()],
        {n: t for n, t in f.zero().items() if n in f.non_causal},
        arguments={"probe": True},
    ),
    "fucrt.vote": lambda f: _cached(f, forgotten=[0], barred=[0]),
    "fucrt.transform": lambda f: Scene((), f.zero(), _prototypes(f), {"into": {"0": [1, 2]}}),
    "gradient-ascent.ascend": lambda f: _received(f, share=0.2),
    "federaser.calibrate": _received,
    "fats.train": _received,
    "fats.first-use": lambda f: Scene(arguments={"rounds": [1, 2]}),
    "fudp.activations": _cached,
    "fudp.tune": lambda f: _received(f, channels={layer: [0] for layer in fudp.prunable(f)}),
    "fumd.guide": lambda f: Scene((), f.zero(), f.zero()),
    "retrain.train": _received,
    "retrain.evaluate": _cached,
    "retrain.progress": _cached,
    "retrain.inspect, backdoor": lambda f: _audited(f, "backdoor"),
    "retrain.inspect, label flip": lambda f: _audited(f, "label-flip"),
    "retrain.recheck": _rechecked,
    "retrain.permuted": _cached,
    "fused.glance": lambda f: Scene([f.zero()], _adapter(f)),
    "fedwiper.evaluate": lambda f: Scene([_sub_model(f)]),
    "fedwiper.permuted": lambda f: Scene(),
    "analytic.evaluate": lambda f: Scene([_ridge_head(f)]),
    "analytic.permuted": lambda f: Scene(),
    "sata.evaluate": _cached,
}
