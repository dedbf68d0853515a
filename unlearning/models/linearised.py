"""A network that is linear in its task vector: f(x; θa) + J(x; θa)·(θ - θa)."""

import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from unlearning.errors import InputError
from unlearning.models.forms import TaskVectorForm
from unlearning.tensors import Tensors, under_prefix

ANCHOR = "anchor/"  # prefixes the tensors of θa - θ0, where the anchor is not the base

# PyTorch warns of its own code when it first takes a forward derivative.
warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")


class LinearisedForm(TaskVectorForm):
    """The same tensors in the plain network are another function, so it is served this way too."""

    linear = True
    scores_are_cached = True  # a pass costs three plain ones, and forgetting is little else

    def require_usable(self) -> None:
        super().require_usable()
        entered: list[str] = []
        with ExitStack() as hooks:
            for name, layer in self.network.module.named_modules():
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda *_, name=name: entered.append(name))
                )
                hooks.enter_context(layer.register_forward_hook(lambda *_: entered.__delitem__(-1)))
            encoder = self.encoder({})
            inputs = self.network.probe
            inputs = encoder.encode(inputs) if encoder else inputs
            entered.clear()
            try:
                self.scores(self.zero(), inputs)
            except (NotImplementedError, RuntimeError) as error:
                raise InputError(
                    f"The layer {entered[-1] or 'at the top'} cannot be linearised "
                    f"({str(error).splitlines()[0]}). Set {self.recipe.method}.ntk=false, or "
                    "freeze the model up to a later stage."
                ) from None

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        if not self.linear:
            return super().scores(tensors, inputs)
        (scores,) = self._expanded(tensors, lambda w: (self.network.run(w, inputs, self.cut),))
        return scores

    def scores_and_features(self, tensors: Tensors, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not self.linear:
            return super().scores_and_features(tensors, inputs)
        run = self.network.run_with_features
        scores, features = self._expanded(tensors, lambda w: run(w, inputs, self.cut))
        return scores, features

    def narrowed(self, changing: Collection[str]) -> Self:
        """A later cut would lose the derivatives that flow through it."""
        return self if self.linear else super().narrowed(changing)

    def _expanded(self, tensors: Tensors, run: Callable[[Tensors], Any]) -> list[Tensor]:
        base = self.network.weights
        offset = under_prefix(tensors, ANCHOR)
        anchor = {n: base[n] + offset[n] if offset else base[n] for n in self.parameters}
        step = {n: tensors[n] - offset[n] if offset else tensors[n] for n in self.parameters}
        fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        flops = self.network.flops
        try:
            with sdpa_kernel(SDPBackend.MATH):  # fused kernels have no forward derivatives
                values, tangents = torch.func.jvp(run, (anchor,), (step,))[:2]
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
        self.network.flops += 2 * (self.network.flops - flops)  # a derivative takes two products
        return [value + tangent for value, tangent in zip(values, tangents, strict=True)]
