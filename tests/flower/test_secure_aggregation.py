"""Four sites with real kits, and a search of all that the server has for their updates."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from client_app import answering
from tests.flower.deployment import deployed, pieces_of
from tests.flower.processes import COMMAND, descendants, until
from tests.privacy.conftest import NOISY, files, with_kits  # noqa: F401
from tests.support import samples
from unlearning.privacy import fixed_point
from unlearning.protocol.steps import OPEN_SEEDS

pytestmark = pytest.mark.slow
SETTINGS = {"method": "retrain", "rounds": 1}


def memory_of(process):
    """Its writable pages, and those of its descendants."""
    for child in (psutil.Process(process.pid), *descendants(process)):
        with suppress(OSError), Path(f"/proc/{child.pid}/mem").open("rb", buffering=0) as memory:
            for line in Path(f"/proc/{child.pid}/maps").read_text().splitlines():
                start, end = (int(one, 16) for one in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    with suppress(OSError, OverflowError):
                        memory.seek(start)
                        # Most pages were never used, and would make the search slow.
                        yield memory.read(end - start).replace(bytes(4096), bytes(256))


def found_at_server(federation, pieces):
    places = {"memory": memory_of(federation.processes["server"])}
    places["disk"] = [samples.bytes_under(federation.state("server"))]
    return {name for name, blocks in places.items() for b in blocks if any(p in b for p in pieces)}


@pytest.fixture
def updates(monkeypatch):
    """Pieces of each update that a site of the rig makes, as floats and in fixed point."""
    pieces, run = [], answering.run_step

    def noted(call, carried):
        received = b"".join(one.numpy().tobytes() for one in carried.get("tensors", {}).values())
        if update := (reply := run(call, carried)).get("update"):
            fields = call.header.expects["update"].fields
            words = fixed_point.encoded(update, fields, True, 4).view("int64")
            largest = max(update.values(), key=torch.numel)
            # The weights of a unit that never fired are still those that the server sent.
            own = [piece for piece in pieces_of(largest) if piece not in received]
            pieces.extend([*own[:2], *pieces_of(torch.from_numpy(words))[3:5]])
        return reply

    monkeypatch.setattr(answering, "run_step", noted)
    return pieces


def labels_of(federation, party):
    lines = (federation.state(party) / "sent.jsonl").read_text().splitlines()
    return [entry["label"] for entry in map(json.loads, lines) if "label" in entry]


def privacy_check(federation, *policy):
    command = [*COMMAND, "check", "--json", "--kit", federation.kit("north"), *policy]
    printed = subprocess.run([*command, f"data={federation.files['north']}"], capture_output=True)
    return next(one for one in json.loads(printed.stdout)["checks"] if one["name"] == "privacy")


def test_search_finds_the_updates_without_secure_aggregation(tmp_path, files, with_kits, updates):  # noqa: F811
    twin = with_kits(**SETTINGS, names=("north", "south"))
    with deployed(tmp_path, {name: files[name] for name in twin.nodes}) as federation:
        federation.start_all(**SETTINGS)
        assert federation.trained() == twin.digest
        assert found_at_server(federation, updates) == {"memory", "disk"}


@pytest.mark.timeout(1200)
def test_server_never_has_a_sites_update(tmp_path, files, with_kits, updates):  # noqa: F811
    twin = with_kits(**SETTINGS, secure_aggregation=True)
    with deployed(tmp_path, files) as federation:
        federation.enrol()
        federation.start_all(**SETTINGS, secure_aggregation=True)
        assert federation.trained() == twin.digest
        assert not found_at_server(federation, updates)
        shutil.copytree(federation.state("north"), tmp_path / "backup")

        # A late reply, and the round again without its site.
        twin.drain()  # or a regular check could find the site silent before it is asked
        executor, twin.grid.silent = federation.process("north", "executor"), {"north"}
        left_out = twin.train()["left_out"]
        executor.suspend()
        try:
            job = federation.ask("operator", "train", "--rounds", "1", "--wait")
        finally:
            executor.resume()
        assert job["left_out"].keys() == left_out.keys() == {"north"}
        until(lambda: len(labels_of(federation, "north")) == 2)
        until(lambda: not federation.ask("operator", "status")["unresponsive"], pause=1)
        assert labels_of(federation, "south")[:2] == (used := labels_of(federation, "north"))
        assert len(labels_of(federation, "south")) == 3
        assert federation.ask("operator", "status")["model"] == twin.digest
        assert len(updates) == 4 * (4 + 4 + 3)  # with the late update
        assert not found_at_server(federation, updates)

        # The site is killed and restored. It has the same key, and replays the same round.
        north = federation.processes.pop("north")
        for process in (*descendants(north), north):
            with suppress(psutil.Error):
                process.kill()
        north.wait()
        shutil.rmtree(federation.state("north"))
        shutil.copytree(tmp_path / "backup", federation.state("north"))
        federation.start("north")
        request = federation.ask("north", "forget", "subject:person-13", "--wait")
        twin.grid.silent.clear()
        assert request["model_after"] == twin.forget("subject:person-13", "north")["model_after"]
        assert labels_of(federation, "north")[0] == used[0]
        assert labels_of(federation, "north")[1] not in used
        assert not found_at_server(federation, updates)
        assert OPEN_SEEDS in (federation.state("east") / "sent.jsonl").read_text()


def test_sites_with_a_policy_train_and_forget_with_both(tmp_path, files):  # noqa: F811
    with deployed(tmp_path, dict([*files.items()][:3])) as federation:
        federation.enrol()
        federation.start("server", **samples.QUICK | NOISY, epsilon=4, secure_aggregation=True)
        for party in federation.files:
            federation.start(party, max_epsilon=4, require_secure_aggregation=True, min_count=5)
        federation.trained()
        assert privacy_check(federation, "max-epsilon=4", "require-secure-aggregation=true")["ok"]
        assert "max-epsilon" in privacy_check(federation, "max-epsilon=1")["detail"]
        request = federation.ask("north", "forget", "subject:person-13", "--wait")
        assert request["privacy"].items() > {"epsilon": 4, "draws": 4}.items()
        assert (
            federation.ask("operator", "audit", request["id"], "--wait")["audit"]["verdict"]
            == "exact"
        )
        assert federation.verified("north", request) == ["forgotten", "audited", "audited"]
