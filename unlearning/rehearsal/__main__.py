"""Run every client step on a device and on the CPU. Compare and time them.

It needs neither Flower nor Ray, and makes up its own data. Giving `method`, `task` or `freeze`
narrows it, and a language model is rehearsed only if one is named, with `task=generate`.

It exits with 1 if a step raises or changes the base, if its reply without TF32 differs from the
CPU's by more than a tenth of its norm, if an exact method's step gives other bits the second time,
or if a row's frozen features depend on its place in the batch.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch

from unlearning.devices import describe_device, trouble
from unlearning.errors import FedforgetError, InputError
from unlearning.recipes.configuration import parse_settings
from unlearning.rehearsal.cases import Case, cases
from unlearning.tensors import COUNT, Reply, digest

_TOLERANCE = 0.1  # of a group's length. Adam's first steps turn rounding errors into whole steps.
Outcome = Literal["passed", "failed", "not run"]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m unlearning.rehearsal", description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as device=mps")
    parser.add_argument("--rows", type=int, default=256)
    options = parser.parse_intermixed_args(arguments)
    given = {"device": "cuda"} | dict(word.partition("=")[::2] for word in options.settings)
    device = parse_settings(given).device
    print(describe_device(device), end="\n\n")
    print("| Step | Task | Model | Frozen | CPU, s | Device, s | Difference | Repeats |")
    print("|---" * 8 + "|")
    outcomes = Counter[Outcome]()
    for case in cases(given):
        outcome, cells = _compared(case, device, options.rows)
        outcomes[outcome] += 1
        print(f"| {case} | {cells} |", flush=True)
    print(
        f"\n{outcomes['passed']} passed, and {outcomes['not run']} could not be run. "
        f"{outcomes['failed']} failed, differ by more than {_TOLERANCE}, or should repeat and do "
        "not."
    )
    return int(outcomes["failed"] > 0 or not outcomes["passed"])


def _compared(case: Case, device: str, rows: int) -> tuple[Outcome, str]:
    try:
        expected, on_cpu = case.run("cpu", rows)
        with _without_tf32():
            precise, _ = case.run(device, rows)
        first, _ = case.run(device, rows)  # it also warms up
        second, on_device = case.run(device, rows)
    except InputError as error:  # the model does not suit it, or a library is missing
        return "not run", f"not run: {error} | | |"
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        cause = trouble(error) or str(error).partition("\n")[0]
        return "failed", f"failed: {cause} | | |"
    apart = difference(expected, precise)
    repeats = _digests(first) == _digests(second)
    cells = f"{on_cpu:.3f} | {on_device:.3f} | {apart:.1e} | {'yes' if repeats else 'no'}"
    return "passed" if apart <= _TOLERANCE and (repeats or not case.exact) else "failed", cells


@contextmanager
def _without_tf32() -> Iterator[None]:
    """A few steps of a deep network turn its rounding into differences that would hide a fault."""
    was = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was


def difference(expected: Reply, found: Reply) -> float:
    """The largest distance between two groups of the same name, relative to their length."""
    if expected.keys() != found.keys():
        return float("inf")
    distances = [0.0]
    for name, group in expected.items():
        fields = [field for field in group if field != COUNT] or [COUNT]
        one, other = (
            torch.cat([g[f].double().flatten() for f in fields]) for g in (group, found[name])
        )
        distances.append(
            float(((one - other).norm() / one.norm().clamp(min=1e-12)).nan_to_num(torch.inf))
        )
    return max(distances)


def _digests(reply: Reply) -> dict[str, str]:
    return {name: digest(group) for name, group in reply.items()}


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except FedforgetError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
