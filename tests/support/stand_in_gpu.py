"""A device named cuda that computes on the CPU, and refuses what CUDA refuses.

It finds mixed devices, NumPy on the device, products of integers, and some gradients that CUDA
cannot repeat. It shows nothing of drivers, rounding, real kernels, speed or memory.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "mv", "dot", "linear", "einsum"}
_JOINS = {"cat", "stack"}  # other functions take a CPU tensor of no dimensions as a number
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
_UNREPEATABLE = ("UpsampleBicubic", "AdaptiveAvgPool", "AdaptiveMaxPool", "GridSampler", "NllLoss2")


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _storage(tensor):
    """It bears the mark, so that views and forward derivatives are where their tensor is."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _on_gpu(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def _placed(result, on_gpu):
    for tensor in _tensors([result]) if on_gpu else ():
        _storage(tensor).on_gpu = True
    return result


def _operations(loss):
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return {node.name() for node in seen}


class StandInGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.strict = False  # whether a kernel that cannot repeat its result is an error
        self.unrepeatable = set()  # those that ran all the same
        self.calls = 0  # of functions on the device
        self.uploaded = 0  # bytes

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            facts = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            return facts[func.__self__.__name__] if _on_gpu(args[0]) else func(*args)
        if name in _ACROSS_DEVICES or func is torch.device:
            return func(*args, **kwargs)
        if func is torch.autograd.grad:
            return self._gradients(args, kwargs)
        if name in ("cpu", "cuda"):
            return self._transferred(Tensor.to, args, {}, torch.device(name))
        if name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
            if isinstance(other := args[1], Tensor):
                place, args = CUDA if _on_gpu(other) else CPU, (args[0], CPU, other.dtype)
            else:
                place, args = other, (args[0], CPU, *args[2:])
            return self._transferred(func, args, kwargs, place)
        if kwargs.get("device") not in (None, "meta", torch.device("meta")):
            return self._transferred(func, args, kwargs | {"device": CPU}, kwargs["device"])
        given = list(_tensors([*args, *kwargs.values()]))
        on_gpu = any(map(_on_gpu, given))
        if on_gpu:
            self._check(name, args, given)
        return _placed(func(*args, **kwargs), on_gpu)

    def _check(self, name, args, given):
        self.calls += 1
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _PRODUCTS and not given[0].is_floating_point():
            raise RuntimeError(f"{name} on cuda is not implemented for {given[0].dtype}")
        if name in ("__getitem__", "__setitem__") and _on_gpu(args[0]):
            given = list(_tensors(args[2:]))  # the indices may be anywhere
        if any(not _on_gpu(t) and (t.dim() or name in _JOINS) for t in given):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if name == "scaled_dot_product_attention" and torch.backends.cuda.flash_sdp_enabled():
            self.unrepeatable |= set() if self.strict else {"fused attention"}

    def _transferred(self, func, args, kwargs, place):
        on_gpu, result = torch.device(place).type == "cuda", func(*args, **kwargs)
        if _on_gpu(result) == on_gpu:
            return result
        is_made_there = not (args and hasattr(args[0], "dtype"))
        self.uploaded += result.nbytes if on_gpu and not is_made_there else 0
        return _placed(result if is_made_there else result.clone(), on_gpu)

    def _gradients(self, args, kwargs):
        (loss,), variables = _tensors(args[:1]), list(_tensors(args[1:2]))
        names = _operations(loss) if _on_gpu(loss) else ()
        refused = {name for name in names if name.startswith(_UNREPEATABLE)}
        if refused and self.strict:
            raise RuntimeError(f"{min(refused)} does not have a deterministic implementation")
        self.unrepeatable |= refused
        grads = torch.autograd.grad(*args, **kwargs)
        return tuple(_placed(s, _on_gpu(v)) for s, v in zip(grads, variables, strict=True))


@contextmanager
def stand_in_gpu():
    gpu = StandInGpu()

    def set_deterministic(enabled, warn_only=False):
        gpu.strict = enabled and not warn_only

    properties = SimpleNamespace(name="a stand-in", major=7, minor=5, total_memory=2**34)
    with pytest.MonkeyPatch.context() as patch, gpu:
        patch.setattr(torch, "use_deterministic_algorithms", set_deterministic)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (2**34, 2**34))
        patch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        yield gpu
