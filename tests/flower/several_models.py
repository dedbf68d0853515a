"""Hospitals with real kits hold several models, and one request erases a patient from all."""

import shutil
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import httpx

import fedforget
from tests.flower.deployment import deployed
from tests.flower.hospitals import delete, rows_of
from tests.flower.processes import COMMAND, lasting_port, until
from tests.support.rig import Rig
from tests.support.rig import deployed as node_configs

RECIPES = {
    "default": {},
    "wiper": {"method": "fedwiper", "rounds": 2},
    "fused": {"method": "fused", "rounds": 2, "max-drop": 100},
    "later": {"analytic.width": 512},
}


@contextmanager
def hosted(published, directory):
    """Yields a caller of `fedforget host`."""
    address, token = f"127.0.0.1:{lasting_port()}", directory / "token"
    command = [*COMMAND, "host", published, "--listen", address, "--secrets", directory]
    with subprocess.Popen(command) as process:
        try:
            until(token.exists)
            headers = {"authorization": f"Bearer {token.read_text()}"}
            options = {"headers": headers, "trust_env": False, "timeout": 120}
            limits = httpx.Limits(max_keepalive_connections=100)
            with httpx.Client(base_url=f"http://{address}", limits=limits, **options) as caller:
                until(lambda: status_of(caller) == 200, seconds=60, pause=0.2)
                yield caller
        finally:
            process.terminate()
    assert process.returncode == 0


def status_of(caller):
    try:
        return caller.get("/v1/model").status_code
    except httpx.TransportError:
        return None


@contextmanager
def calling(caller, row, count, pause=0.0):
    """Yields the answers so far, by status, by digest, and by whether `purged` was set before."""
    answers, purged, stop, lock = Counter(), threading.Event(), threading.Event(), threading.Lock()

    def call():
        while not stop.wait(pause):
            was_purged = purged.is_set()
            try:
                answer = caller.post("/v1/predict", json={"rows": [row]})
                found = answer.status_code, answer.json().get("model")
            except httpx.HTTPError as error:
                found = repr(error), None
            with lock:
                answers[*found, was_purged] += 1

    threads = [threading.Thread(target=call) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield answers, purged
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def live_through(directory, files, person, tell=print):
    """`files` are CSV tables with a subject column. The `person` is at the first site."""
    site = next(iter(files))
    with deployed(directory, files) as federation:
        federation.start("server", min_clients=len(files))
        for name in files:
            federation.start(name, **({"publish": directory / "published"} if name == site else {}))
        before = federation.trained()
        with fedforget.connect(profile=federation.kits / "operator/profile.json") as operator:
            for name in ("wiper", "fused"):
                operator.add_model(name, RECIPES[name], wait=True)
            found = federation.ask(site, "lookup", f"subject:{person}")["models"]
            assert len(found) == 3 and all(one["holders"].keys() == {site} for one in found)
            row = rows_of(files[site])[0]
            with (
                hosted(directory / "published", directory / "host") as caller,
                calling(caller, row, 50, pause=0.5) as (answers, purged),
            ):
                until(lambda: answers)
                request = operator.forget(f"subject:{person}", at=site, wait=True)
                operator.purge()
                purged.set()
                until(lambda: operator.case(request["id"])["state"] == "erased", pause=0.5)
                until(lambda: any(was_purged for *_, was_purged in [*answers]))
            operator.add_model("later", RECIPES["later"], wait=True)
            digests = {one["name"]: one["model"] for one in operator.models()["models"]}
            after = digests["default"]
            assert {*answers} <= {(200, before, False), (200, after, False), (200, after, True)}
            assert (200, before, False) in answers
            tell(f"The host gave {answers.total():,} answers, and none from the purged model.")
            receipt = fedforget.verify(
                operator.receipt(request["id"]), federation.kit(site) / "receipts.pub"
            )
            assert receipt["erased"] and len(receipt["models"]) == 3
            assert operator.retire_model("wiper")["erased"]
            assert not list(directory.glob("state-*/models/wiper"))

    others = {
        name: shutil.copy(path, directory / f"fresh-{name}.csv") for name, path in files.items()
    }
    delete(others[site], [person])
    for name, recipe in RECIPES.items():
        fresh = Rig(directory / name / "server", node_configs(directory / name, others), **recipe)
        assert fresh.digest == digests[name], name
        fresh.close()
    tell("All four models have the digests of federations that never had the patient.")
