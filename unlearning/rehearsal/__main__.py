"""Run every method's client steps on a device and on the CPU. Compare and time them."""

import argparse
import sys
import time
from collections.abc import Sequence

import torch

from unlearning.configuration import complete, parse_settings
from unlearning.data.source import Description
from unlearning.devices import trouble, use_device
from unlearning.errors import FedforgetError
from unlearning.registry import load_method
from unlearning.rehearsal.scenes import SCENES
from unlearning.rehearsal.site import MadeUpSite
from unlearning.settings import Recipe
from unlearning.tensors import COUNT, Reply, digest, moved

_TOLERANCE = 0.1  # of a group's length. Adam's first steps turn rounding errors into whole steps.


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m unlearning.rehearsal", description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as device=mps")
    parser.add_argument("--rows", type=int, default=256)
    options = parser.parse_args(arguments)
    given = {"device": "cuda", "model": "resnet18"} | dict(
        word.partition("=")[::2] for word in options.settings
    )
    print("| Step | CPU, s | Device, s | Difference | Repeats |\n|---|---|---|---|---|")
    failures = 0
    for name in SCENES:
        settings = parse_settings(given | {"method": name.partition(".")[0]})
        recipe = complete(settings, [Description(tuple("0123"), side=0)]).recipe()
        try:
            expected, on_cpu = _run(name, recipe, "cpu", options.rows)
            first, _ = _run(name, recipe, settings.device, options.rows)  # it also warms up
            second, on_device = _run(name, recipe, settings.device, options.rows)
        except RuntimeError as error:
            print(f"| {name} | failed: {trouble(error) or str(error).splitlines()[0]} | | | |")
            failures += 1
            continue
        apart, repeats = difference(expected, second), _digests(first) == _digests(second)
        failures += not apart <= _TOLERANCE or (
            not repeats and load_method(recipe.method).guarantee == "exact"
        )
        print(
            f"| {name} | {on_cpu:.3f} | {on_device:.3f} | {apart:.1e} | "
            f"{'yes' if repeats else 'no'} |"
        )
    print(
        f"{failures} of {len(SCENES)} steps failed, differ by more than {_TOLERANCE}, or should "
        "repeat and do not."
    )
    return int(failures > 0)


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


def _run(name: str, recipe: Recipe, device: str, rows: int) -> tuple[Reply, float]:
    method = load_method(recipe.method)
    form = method.form(recipe)
    site = MadeUpSite(
        form,
        SCENES[name](form),
        rows,
        use_device(device, recipe.threads, method.guarantee == "exact"),
    )
    start = time.perf_counter()
    reply = method.steps[name.partition(".")[2]](site)
    reply = {name: moved(group, "cpu") for name, group in reply.items()}  # it waits for the device
    return reply, time.perf_counter() - start


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except FedforgetError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
