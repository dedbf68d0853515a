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
    with seeded(*keys), _InDoublePrecision():  # type: ignore[no-untyped-call]
        yield


def _uniform(tensor: Tensor, low: float = 0, high: float = 1, **options: Any) -> Tensor:
    start, end = torch.tensor([low, high])
    shares = torch.rand(tensor.shape, **options).double()
    return tensor.copy_(shares * float(end - start) + float(start))  # the product is exact


def _normal(tensor: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return tensor.copy_(torch.randn(tensor.shape, dtype=torch.float64, **options) * std + mean)


_DRAWS: dict[Any, Any] = {
    torch.ops.aten.uniform_.default: _uniform,
    torch.ops.aten.normal_.default: _normal,
}


class _InDoublePrecision(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_draw = func in _DRAWS and args[0].is_cpu
        return (_DRAWS[func] if is_draw else func)(*args, **kwargs or {})
