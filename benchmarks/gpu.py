"""All that should be tried on a GPU, in a few minutes and without a network or Ray.

The parts are the rehearsal, real federations from kits, and a round's time beside bare PyTorch.
It exits with status 1 if a check fails.
"""

import argparse
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import header, row, scratch
from benchmarks.speed import gpu_round
from tests.flower.deployment import Deployment, deployed
from tests.flower.processes import run
from tests.support import samples
from unlearning.devices import describe_device
from unlearning.registry import ALL_TASKS, OWN_METHODS, load_method
from unlearning.rehearsal.scenes import scenes_of

PERSON = "person-3"
TARGETS = {
    "analytic": f"subject:{PERSON}",
    "fedwiper": f"subject:{PERSON}",
    "retrain": f"subject:{PERSON}",
    "fused": "class:two",
    "fucrt": "class:two",
    "foul": "client:south",
    "sata": "client:south",
}
NETWORK = {"model": "resnet18", "image_size": 32, "rounds": 3, "max_drop": 100}
CORES_OF_A_CHECK = 2
Check = Callable[[], str]  # returns what it has shown, or raises


def rehearsed(device: str, *settings: str) -> str:
    command = [sys.executable, "-m", "unlearning.rehearsal", f"device={device}", *settings]
    finished = subprocess.run([*command, "--rows=96"], capture_output=True, text=True)
    print(finished.stdout, file=sys.stderr)
    if finished.returncode:
        raise RuntimeError(finished.stdout + finished.stderr)
    return finished.stdout.strip().splitlines()[-1].partition(",")[0]


def site_files(directory: Path, without: str = "") -> dict[str, Path]:
    rows = {"north": samples.rows(0, 288), "south": samples.rows(288, 576)}
    return {
        site: samples.write(
            directory / f"{site}.parquet", [one for one in own if one["subject"] != without]
        )
        for site, own in rows.items()
    }


def start(federation: Deployment, device: str, method: str) -> str:
    """Returns the trained model's digest."""
    settings = NETWORK | {"method": method, "classes": samples.CLASS_LIST}
    federation.start("server", **settings | ({"sata__floor": 100} if method == "sata" else {}))
    for site in federation.files:
        federation.start(site, device=device)
    return str(federation.trained())


def forgot(device: str, method: str) -> str:
    target = TARGETS[method]
    with scratch() as directory:
        with deployed(directory / "first", site_files(directory / "all")) as first:
            before = start(first, device, method)
            at = ["--at", "north"] if target.startswith("subject") else []
            request = first.ask("operator", "forget", target, *at, "--wait")
            if request["model_after"] == before or not first.verified("operator", request):
                raise RuntimeError(f"The request changed nothing, or has no receipt: {request}")
        if load_method(method).guarantee != "exact":
            return f"forgot {target}"
        with deployed(directory / "fresh", site_files(directory / "fewer", PERSON)) as fresh:
            if (digest := start(fresh, device, method)) != request["model_after"]:
                raise RuntimeError(f"A fresh federation gave {digest}, and the request: {request}")
    return f"forgot {target}, with a fresh federation's digest"


def simulated(device: str) -> str:
    """The bare command, whose audit compares with a retraining."""
    with scratch() as directory:
        (request,) = run(directory / "state", device=device)["requests"]
    if not (request["erased"] and request["audit"]["verdict"] == "exact"):
        raise RuntimeError(f"It is not erased: {request}")
    return "erased a person, with a retraining's digest"


def checks(device: str, parts: list[str]) -> dict[str, Check]:
    found: dict[str, Check] = {}
    if "kits" in parts:
        found |= {f"Kits, {method}": partial(forgot, device, method) for method in TARGETS}
        found["A simulation"] = partial(simulated, device)
    if "rehearsal" in parts:
        with_steps = [method for method in OWN_METHODS if scenes_of(load_method(method))]
        narrowed: list[tuple[str, ...]] = [(f"method={m}", "task=classify") for m in with_steps]
        narrowed += [(f"task={t}",) for t in ALL_TASKS if t not in ("classify", "generate")]
        found |= {f"Rehearsal, {n[0]}": partial(rehearsed, device, *n) for n in narrowed}
    return found


def passes(name: str, check: Check) -> bool:
    began = time.monotonic()
    try:
        outcome, passed = check(), True
    except Exception:
        print(name, traceback.format_exc(), file=sys.stderr)
        outcome, passed = "FAILED", False
    row(name, outcome, time.monotonic() - began)
    return passed


def main() -> int:
    parts = ["rehearsal", "kits", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path[1:]])
    print(f"{describe_device(options.device)} PyTorch is {torch.__version__}.")
    header("Check", "Outcome", "Seconds")
    chosen = checks(options.device, options.parts)
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_OF_A_CHECK)) as pool:
        passed = all(list(pool.map(passes, chosen, chosen.values())))
    if "speed" in options.parts:
        gpu_round.compare(options.device)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
