"""For each client step, a message like the one that its Strategy would send."""

from collections.abc import Callable
from typing import Any

import torch

from unlearning.methods import fudp, fused
from unlearning.rehearsal.site import Scene
from unlearning.tensors import Tensors, with_prefix

_STANDALONE: dict[str, Any] = {"handle": None, "keep": [], "upload": True}


def _given(form: Any, **arguments: Any) -> Scene:
    return Scene(given=form.zero(), arguments=arguments)


def _cached(form: Any, **arguments: Any) -> Scene:
    return Scene([form.zero()], arguments=arguments)


def _adapter(form: Any) -> Tensors:
    shapes = {name: form.network.weights[name].shape for name in fused.candidates(form)[-2:]}
    return fused.new_adapter(shapes, fused.FusedOptions.checked({}), seed=0)


def _prototypes(form: Any) -> Tensors:
    return {"prototypes": torch.eye(*form.network.weights[f"{form.network.head}.weight"].shape)}


SCENES: dict[str, Callable[[Any], Scene]] = {  # each takes its method's form
    "fused.score": _cached,
    "fused.adapt": lambda f: Scene([f.zero()], _adapter(f), arguments={"lr": 1e-3}),
    "fedwiper.train": lambda f: Scene(
        given=with_prefix(f.new_sub_model("shard-0"), "shard-0/"), arguments={"shards": [0, 1]}
    ),
    "fedwiper.touched": lambda f: Scene(),
    "analytic.sums": lambda f: Scene(),
    "analytic.replace": lambda f: Scene(),
    "sata.train": lambda f: _given(f, **_STANDALONE),
    "sata.hand-over": lambda f: _given(f, handle=""),
    "sata.try": lambda f: Scene([f.zero()], f.zero()),
    "safa.train": lambda f: _given(f, **_STANDALONE),
    "foul.learn": _given,
    "foul.unlearn": lambda f: Scene(
        [f.zero()],
        {n: t for n, t in f.zero().items() if n in f.non_causal},
        arguments={"probe": True},
    ),
    "fucrt.vote": lambda f: _cached(f, forgotten=[0], barred=[0]),
    "fucrt.transform": lambda f: Scene((), f.zero(), _prototypes(f), {"into": {"0": [1, 2]}}),
    "gradient-ascent.ascend": lambda f: _given(f, share=0.2),
    "federaser.calibrate": _given,
    "fats.train": _given,
    "fats.first-use": lambda f: Scene(arguments={"rounds": [1, 2]}),
    "fudp.activations": _cached,
    "fudp.tune": lambda f: _given(f, channels={layer: [0] for layer in fudp.prunable(f)}),
    "fumd.guide": lambda f: Scene((), f.zero(), f.zero()),
    "retrain.train": _given,
}
