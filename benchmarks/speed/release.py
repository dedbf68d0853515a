"""This checkout against release 0.1.0, which is taken from the git history."""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import header, row, run, scratch, two_sites
from benchmarks.speed.timing import round_endings
from tests.flower.deployment import Deployment, deployed
from tests.flower.processes import descendants, serving

RELEASE = "33304b91a81f1b552339cfa3a990426f4aecec97"
CHECKOUT = Path(__file__).parents[2]
IDLE_SECONDS = 15
# In a process of its own, so that each server is asked by the client of its own version.
ASKING = """
import pathlib, sys, time, fedforget
kit, verify = pathlib.Path(sys.argv[1]), fedforget.verify
with fedforget.connect(profile=kit / "profile.json") as site:
    site.status()
    start = time.monotonic()
    name = site.forget(sys.argv[2])["id"]
    while site.status(name)["status"] != "done":
        time.sleep(0.1)
    verify(site.receipt(name), kit / "receipts.pub")
    print(time.monotonic() - start)
"""
Figures = dict[str, float]


def start_up() -> Figures:
    def once() -> float:
        start = time.monotonic()
        run(5, forget="class:3")
        return time.monotonic() - start

    return {"`fedforget run` on the digits, s": statistics.median(once() for _ in range(3))}


def cpu_seconds(federation: Deployment, site: str) -> float:
    times = [process.cpu_times() for process in descendants(federation.processes[site])]
    return sum(one.user + one.system for one in times)


def request() -> Figures:
    seconds, idle = [], []
    with scratch() as directory, deployed(directory, two_sites(directory)) as federation:
        federation.start_all(method="analytic")
        federation.trained()
        kit = federation.kit("north")
        for person in range(5):
            # Unevenly, so that the requests meet a node that polls at any point of its pause.
            time.sleep(20 + 0.6 * person)
            before = cpu_seconds(federation, "north")
            time.sleep(IDLE_SECONDS)
            idle.append(100 * (cpu_seconds(federation, "north") - before) / IDLE_SECONDS)
            asking = [sys.executable, "-P", "-c", ASKING, kit, f"subject:person-{person}"]
            seconds.append(float(subprocess.check_output(asking)))
    return {
        "With kits, from a request to its verified receipt, s": statistics.median(seconds),
        "With kits, an idle node, % of a core": statistics.median(idle),
    }


def exchange() -> Figures:
    with scratch() as directory, deployed(directory, two_sites(directory)) as federation:
        federation.start_all(rounds=20)
        rounds = np.diff(round_endings(federation.state("server"), 20))
    return {"With kits, a round of a small model, s": statistics.median(rounds)}


def many_clients() -> Figures:
    settings = {"data": "fashion-mnist", "partition": "iid", "model": "lenet", "rounds": 4}
    with scratch() as directory, serving(directory / "state", 1000, **settings):
        rounds = np.diff(round_endings(directory / "state", 4))
    return {"A round with 1,000 simulated clients, s": statistics.median(rounds)}


def measured(work: Callable[[], Figures], code: Path) -> Figures:
    with patch.dict(os.environ, PYTHONPATH=str(code)):
        return work()


WORKS = {work.__name__: work for work in (start_up, request, exchange, many_clients)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=WORKS, default=WORKS)
chosen = parser.parse_args().only
header("Work", "0.1.0", "Now", "Ratio")
with scratch() as release:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
    compileall.compile_dir(release, quiet=1)  # as an installation does
    for work in map(WORKS.get, chosen):
        then, now = measured(work, release), measured(work, CHECKOUT)
        for name in now:
            row(name, f"{then[name]:.2f}", f"{now[name]:.2f}", f"{now[name] / then[name]:.2f}")
