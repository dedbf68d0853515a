"""Which cases of a test run in the quick suite. The others are marked as slow."""

import pytest

from unlearning.registry import METHODS

MAIN = ("fused", "fedwiper", "analytic", "sata")


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def main_methods_quick(names=METHODS):
    """For a test of what the methods share. The contract itself is always tested for all."""
    return [*(n for n in names if n in MAIN), *slow(*(n for n in names if n not in MAIN))]
