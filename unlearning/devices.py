"""Choosing where to compute, with results that repeat."""

import os
from collections.abc import Callable

import torch

from unlearning.errors import InputError


def use_device(wanted: str, threads: int) -> torch.device:
    """The number of threads is fixed because the CPU's rounding depends on it."""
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
        torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device(wanted)
