"""Choosing where and how to compute, with results that repeat."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch.nn.functional import conv2d

from unlearning.errors import InputError

_RESIDENT_SHARE = 0.25  # of a GPU's free memory, which a client's inputs may take
_OLDEST_DRIVERS = {"11": "R450", "12": "R525", "13": "R580"}  # by CUDA's major version
# CUDA's own words for the errors after which a process must be started again.
_STICKY = (
    "an illegal memory access",
    "an illegal instruction",
    "device-side assert",
    "hardware stack error",
    "invalid program counter",
    "misaligned address",
    "the launch timed out",
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    "unspecified launch failure",
)
_IN_A_CONTAINER = "A container must be given the GPU, as by --gpus all."


def use_device(wanted: str, threads: int, exact: bool = False) -> torch.device:
    """The number of threads is fixed because the CPU's rounding depends on it.

    If the work is `exact`, a GPU kernel that cannot repeat its result is an error.
    """
    torch.set_num_threads(threads)
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if wanted == "auto":
        wanted = next(name for name, available in present.items() if available())
    elif wanted not in present or not present[wanted]():
        needs = f" {_cuda_requirements()} {_IN_A_CONTAINER}" if wanted == "cuda" else ""
        raise InputError(
            f"PyTorch finds no {wanted} device here.{needs} Without one, set device to cpu or auto."
        )
    if wanted == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True, warn_only=not exact)
        # That mode would also fill each new tensor, which only hides reads of unwritten memory.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        _disable_kernels_that_need_a_compiler()
    return torch.device(wanted)


def describe_device(wanted: str) -> str:
    """A sentence on the device, once it has run a step: PyTorch also lists GPUs it cannot use."""
    device = use_device(wanted, threads=1)
    try:
        images = torch.ones(2, 1, 4, 4, device=device)
        kernel = torch.ones(2, 1, 3, 3, device=device, requires_grad=True)
        features = conv2d(images, kernel).flatten(1)
        torch.autograd.grad((features @ features.T).sum(), kernel)[0].cpu()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        needs = f" {_cuda_requirements()}" if device.type == "cuda" else ""
        raise InputError(
            f"The {device.type} device cannot run a kernel: {cause}.{needs} Install a PyTorch and "
            "a driver that suit it, or set device to cpu."
        ) from None
    if device.type != "cuda":
        return f"Clients compute on {device.type}."
    gpu = torch.cuda.get_device_properties(device)
    return (
        f"Clients compute on cuda: {gpu.name}, with compute capability {gpu.major}.{gpu.minor} "
        f"and {gpu.total_memory / 2**30:.0f} GiB."
    )


def is_sticky(error: BaseException) -> bool:
    """Whether the process's CUDA context is unusable after this error."""
    text = str(error)
    if "CUDA" in text and any(words in text for words in _STICKY):
        return True
    if error.__cause__ and is_sticky(error.__cause__):
        return True
    if not torch.cuda.is_initialized():
        return False
    try:  # cuBLAS and cuDNN have words of their own, but a lost context fails every call
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def precision(device: torch.device, setting: str) -> AbstractContextManager[object]:
    """bfloat16 has float32's range, so mixed precision needs no scaling of the loss."""
    return torch.autocast(device.type, torch.bfloat16) if setting == "mixed" else nullcontext()


def has_room(device: torch.device, size: int) -> bool:
    """Whether inputs of this many bytes should be kept on the device, and not on disk."""
    return device.type == "cuda" and size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def is_out_of_memory(error: Exception) -> bool:
    return _lacks_main_memory(error) or _lacks_gpu_memory(error)


def _lacks_main_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def _lacks_gpu_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def trouble(error: Exception) -> str | None:
    """What to tell the user, if the device is the cause of an error."""
    text = str(error)
    if _lacks_main_memory(error):
        return (
            "It ran out of memory. Give its machine or its container more, or stop other work "
            "there. A new federation can use a lower batch-size or image-size."
        )
    if _lacks_gpu_memory(error):
        return (
            "It ran out of memory. Free its GPU of other work, or set its device to cpu; in a "
            "simulation, raise gpu-share. A new federation can use a lower batch-size or "
            "image-size, freeze, or precision=mixed."
        )
    if "does not have a deterministic implementation" in text:
        return (
            f"{text.split()[0]} cannot repeat its results on this GPU, which an exact method "
            "needs. Set its device to cpu, or use another model."
        )
    if is_sticky(error):
        cause = text.partition("\n")[0]
        return (
            f"Its GPU failed ({cause}), and its process must start again. "
            "If that recurs, check the GPU and its driver, or set its device to cpu."
        )
    return None


def _cuda_requirements() -> str:
    """Of the installed PyTorch, which may be another than the pinned one."""
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA."
    driver = _OLDEST_DRIVERS.get(torch.version.cuda.partition(".")[0])
    # torch.cuda.get_arch_list() is empty unless a GPU already works.
    oldest = min(int(n) for n in re.findall(r"\d+", torch._C._cuda_getArchFlags() or "0"))
    return (
        f"PyTorch {torch.__version__} needs an NVIDIA driver "
        f"{f'from {driver} on' if driver else f'for CUDA {torch.version.cuda}'}, and a GPU of "
        f"compute capability {oldest / 10} or more."
    )


def _disable_kernels_that_need_a_compiler() -> None:
    """As TORCH_DISABLE_NATIVE_JIT=1 does, which is read only while PyTorch is imported."""
    if native := getattr(torch.backends, "python_native", None):  # older releases have none
        for language in (getattr(native, name) for name in native.available_dsls):
            if language.enabled:
                language.disable()
