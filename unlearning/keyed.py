"""Randomness that depends on the seed and on stable names, and on nothing else.

Stored models rely on these exact values (a sparse adapter keeps only its mask's seed),
so they must never change.
"""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Draws = NDArray[np.uint64]


def draw(*keys: str | int) -> int:
    """A 63-bit number that these keys decide."""
    return int.from_bytes(hashlib.sha256(json.dumps(keys).encode()).digest()[:8]) >> 1


def id_draws(seed: int, ids: Iterable[str]) -> Draws:
    """One number per id. Every choice about a row is derived from it."""
    hashed = b"".join(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8] for name in ids)
    return np.frombuffer(hashed, "<u8").astype(np.uint64)


def scrambled(draws: Draws, *purpose: str | int) -> Draws:
    """Independent numbers for one purpose, by the SplitMix64 mixing function."""
    mixed: Draws = draws * np.uint64(0x9E3779B97F4A7C15) + np.uint64(draw(*purpose))
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(draws: Draws, *purpose: str | int) -> NDArray[np.float64]:
    """Independent numbers in [0, 1) for one purpose."""
    return (scrambled(draws, *purpose) >> np.uint64(11)).astype(np.float64) / 2.0**53
