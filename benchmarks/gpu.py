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
from tests import samples
from tests.flower.deployment import deployed
from tests.flower.processes import until
from unlearning.devices import describe_device
from unlearning.registry import ALL_TASKS, OWN_METHODS, load_method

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


def federated(device: str, method: str, target: str | None, without: str = "") -> str:
    """The digest of a federation from kits, after the request if there is one."""
    settings = NETWORK | {"method": method, "classes": samples.CLASS_LIST}
    settings |= {"sata__floor": 100} if method == "sata" else {}
    with scratch() as directory, deployed(directory, site_files(directory, without)) as federation:
        federation.start("server", **settings)
        for site in federation.files:
            federation.start(site, device=device)
        model: str = federation.trained()
        if target is None:
            return model
        at = ["--at", "north"] if target.startswith("subject") else []
        request = federation.ask("operator", "forget", target, *at, "--wait")
        until(lambda: federation.ask("operator", "status")["phase"] == "idle", pause=1)
        if request["model_after"] == model or not federation.verified("operator", request):
            raise RuntimeError(f"The request changed nothing, or has no receipt: {request}")
        return str(request["model_after"])


def forgot(device: str, method: str) -> str:
    target = TARGETS[method]
    after = federated(device, method, target)
    if load_method(method).guarantee != "exact":
        return f"forgot {target}"
    if after != (fresh := federated(device, method, None, without=PERSON)):
        raise RuntimeError(f"It gave {after}, and a fresh federation {fresh}.")
    return f"forgot {target}, with a fresh federation's digest"


def checks(device: str, parts: list[str]) -> dict[str, Check]:
    found: dict[str, Check] = {}
    if "kits" in parts:
        found |= {f"Kits, {method}": partial(forgot, device, method) for method in TARGETS}
    if "rehearsal" in parts:
        narrowed = [(f"method={method}", "task=classify") for method in OWN_METHODS]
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
