"""Choosing where and how to compute, with results that repeat."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from unlearning.errors import InputError

_RESIDENT_SHARE = 0.25  # of a GPU's free memory, which a client's inputs may take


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
        raise InputError(f"PyTorch finds no {wanted} device here. Set device to cpu or auto.")
    if wanted == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True, warn_only=not exact)
    return torch.device(wanted)


def precision(device: torch.device, setting: str) -> AbstractContextManager[object]:
    """bfloat16 has float32's range, so mixed precision needs no scaling of the loss."""
    return torch.autocast(device.type, torch.bfloat16) if setting == "mixed" else nullcontext()


def has_room(device: torch.device, size: int) -> bool:
    """Whether inputs of this many bytes should be kept on the device, and not on disk."""
    return device.type == "cuda" and size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def trouble(error: Exception) -> str | None:
    """What to tell the user, if the device is the cause of an error."""
    text = str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        words in text for words in ("out of memory", "can't allocate memory")
    ):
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
    return None
