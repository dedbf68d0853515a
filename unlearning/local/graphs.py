"""Replaying a small network's passes as CUDA graphs, since it spends its time launching kernels."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from unlearning.local.site import Site
from unlearning.models.forms import TaskVectorForm
from unlearning.settings import OWN_MODELS
from unlearning.tensors import Tensors

Forward = Callable[[Tensor, Tensors], Tensor]  # the scores, from inputs and the trained variables
_FEWEST_STEPS = 50  # recording takes about as long as twenty
_MOST_FLOPS = 5 * 10**10  # of a batch; beyond that a graph would only take memory


def graphed_if_faster(site: Site, rows: int, forward: Forward) -> Forward:
    """A graph leaves out the Python of a pass, so it is only for networks that are known."""
    recipe, form = site.recipe, site.form_as(TaskVectorForm)
    is_known = recipe.model in OWN_MODELS and recipe.task == "classify"
    is_long = rows * recipe.local_epochs >= _FEWEST_STEPS * recipe.batch_size
    is_small = form.network.flops_of_a_row * recipe.batch_size <= _MOST_FLOPS
    if site.device.type == "cuda" and is_known and is_long and is_small:
        return _Graphs(form, forward)
    return forward


class _Graphs:
    """One for each size of batch, of which a training has at most two."""

    def __init__(self, form: TaskVectorForm, forward: Forward) -> None:
        self._form, self._forward = form, forward
        self._by_size: dict[int, tuple[Callable[..., Tensor], int]] = {}

    def __call__(self, inputs: Tensor, variables: Tensors) -> Tensor:
        network, before = self._form.network, self._form.network.flops
        if len(inputs) not in self._by_size:
            self._by_size[len(inputs)] = self._recorded(inputs, variables)
        graph, flops = self._by_size[len(inputs)]
        scores = graph(inputs, *variables.values())
        network.flops = before + flops
        return scores

    def _recorded(self, inputs: Tensor, variables: Tensors) -> tuple[Callable[..., Tensor], int]:
        """The graph, and the work of one pass."""
        network, flops = self._form.network, []

        def flat(given: Tensor, *tensors: Tensor) -> Tensor:
            before = network.flops
            scores = self._forward(given, dict(zip(variables, tensors, strict=True)))
            flops.append(network.flops - before)
            return scores

        # They share the variables' memory, so that no step has to copy those.
        samples = (inputs.clone(), *(v.detach().requires_grad_() for v in variables.values()))
        with self._form.statistics_kept():  # PyTorch first runs a few passes to warm up
            graph = torch.cuda.make_graphed_callables(flat, samples)
        return cast(Callable[..., Tensor], graph), flops[-1]
