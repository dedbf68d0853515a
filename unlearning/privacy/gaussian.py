"""The discrete Gaussian mechanism. Its sampler and its accountant are OpenDP's."""

import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RATIOS = (1e-4, 20.0)  # that any allowed ε and δ need


def sample(scale: float, count: int) -> NDArray[np.int64]:
    """From the operating system's secret randomness, so no seed can repeat it."""
    domains = _opendp("domains")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    distance = _opendp("metrics").l2_distance(T=float)
    mechanism = _opendp("measurements").make_gaussian(integers, distance, scale=scale)
    return np.array(mechanism(np.zeros(count, np.int64)), np.int64)


@functools.cache
def ratio_for(epsilon: float, delta: float) -> float:
    """The largest ratio of sensitivity to noise that keeps to ε and δ."""
    search = _opendp("mod").binary_search
    return float(search(lambda ratio: epsilon_of(ratio, delta) <= epsilon, bounds=_RATIOS))


def epsilon_of(ratio: float, delta: float) -> float:
    """By zero-concentrated privacy, under which the squares of several releases' ratios add up."""
    return float(_accountant(delta).map(ratio)[0])


def repeated(epsilon: float, delta: float, times: int) -> float:
    """The ε of a budget that is spent several times, rounded up."""
    if times == 1:
        return epsilon
    return math.ceil(100 * epsilon_of(ratio_for(epsilon, delta) * math.sqrt(times), delta)) / 100


@functools.cache
def _accountant(delta: float) -> Any:
    integer = _opendp("domains").atom_domain(T="i64")
    distance = _opendp("metrics").absolute_distance(T=float)
    combinators = _opendp("combinators")
    mechanism = _opendp("measurements").make_gaussian(integer, distance, scale=1.0)
    return combinators.make_fix_delta(combinators.make_zCDP_to_approxDP(mechanism), delta)


def _opendp(module: str) -> Any:
    """It is slow to import."""
    importlib.import_module("opendp.mod").enable_features("contrib")
    return importlib.import_module(f"opendp.{module}")
