"""Random weights that are the same on every processor, since each party builds the base itself.

PyTorch's own last bit depends on the vector instructions, so an Arm node and an x86 server would
disagree on the base's digest.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from unlearning.tensors import seeded


@contextmanager
def building(*keys: str | int) -> Iterator[None]:
    with seeded(*keys), _Drawing(_IN_DOUBLE_PRECISION):
        yield


@contextmanager
def undrawn() -> Iterator[None]:
    """For a large model whose weights are loaded next: drawing them would take seconds."""
    with _Drawing(dict.fromkeys(_IN_DOUBLE_PRECISION, lambda tensor, *_, **__: tensor.zero_())):
        yield


def _uniform(tensor: Tensor, low: float = 0, high: float = 1, **options: Any) -> Tensor:
    start, end = torch.tensor([low, high])
    shares = torch.rand(tensor.shape, **options).double()
    return tensor.copy_(shares * float(end - start) + float(start))  # the product is exact


def _normal(tensor: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return tensor.copy_(torch.randn(tensor.shape, dtype=torch.float64, **options) * std + mean)


_IN_DOUBLE_PRECISION: dict[Any, Any] = {
    torch.ops.aten.uniform_.default: _uniform,
    torch.ops.aten.normal_.default: _normal,
}


class _Drawing(TorchDispatchMode):
    def __init__(self, draws: dict[Any, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draws = draws

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_draw = func in self._draws and args[0].is_cpu
        return (self._draws[func] if is_draw else func)(*args, **kwargs or {})
