"""A real SuperLink and two SuperNodes, with TLS and node authentication."""

import ipaddress
import json
import shutil
import subprocess

import fedforget
from strategies.messaging import startup
from tests.flower.deployment import deployed, pieces_of
from tests.flower.processes import COMMAND, descendants, until
from tests.support import samples
from tests.support.rig import Rig
from unlearning.export.published import Published


def test_deployment_gives_the_digest_of_the_simulation(
    tmp_path, sites, federate, command, monkeypatch
):
    monkeypatch.setattr(startup, "simulated_secret", lambda seed: Rig.noise_secret)
    files = {name: sites[name] for name in ("north", "south")}
    rows = [
        row | {"site": "north" if n < 192 else "south"}
        for n, row in enumerate(samples.rows(0, 384))
    ]
    pooled = str(samples.write(tmp_path / "pooled.parquet", rows))
    twin = federate(nodes=2, data=pooled, partition="column:site", method="analytic")

    with deployed(tmp_path, files) as federation:
        assert federation.probe("north") == 1
        federation.start("server", **samples.QUICK | {"method": "analytic"})
        federation.start("north", publish=(published := tmp_path / "published"))
        federation.start("south")
        assert federation.trained() == twin.digest
        assert federation.ask("operator", "status")["console"] is None
        assert federation.probe("server") == federation.probe("north") == 0
        check = [
            *COMMAND,
            "check",
            "--json",
            "--kit",
            federation.kit("north"),
            f"data={files['north']}",
            "trust-server=true",
        ]
        checks = json.loads(subprocess.run(check, capture_output=True, check=True).stdout)["checks"]
        assert {"connection", "clock", "classes"} < {one["name"] for one in checks}
        listening = {
            connection.laddr.ip.removeprefix("::ffff:")
            for process in federation.processes.values()
            for child in descendants(process)
            for connection in child.net_connections()
        }
        assert all(ipaddress.ip_address(host).is_loopback for host in listening), listening

        request = federation.ask("north", "forget", "subject:person-3", "--wait")
        assert request["model_after"] == twin.forget("subject:person-3", "north")["model_after"]
        until(lambda: Published(published).digest == twin.digest)
        assert fedforget.load(published).digest == twin.digest
        assert federation.ask("north", "check-export", published)["current"]
        assert federation.verified("north", request) == ["forgotten", "audited"]
        assert "only about" in federation.ask("north", "forget", "client:south", status=2)["error"]
        sent = (federation.state("north") / "sent.jsonl").read_text().splitlines()
        kinds = {group["kind"] for line in sent for group in json.loads(line)["sent"]}
        assert kinds == {"count", "gradient"}

        pieces = pieces_of(twin.model.private["sums/south"].load()["gram"])
        request = federation.ask("south", "forget", "client:south", "--wait")
        assert request["model_after"] == twin.forget("client:south")["model_after"]
        assert (federation.state("server") / "superlink/state.db").exists()
        before = samples.bytes_under(federation.state("server"))
        assert any(piece in before for piece in pieces)
        federation.ask("operator", "purge")
        everything = samples.bytes_under(federation.state("server"))
        assert not any(piece in everything for piece in pieces)
        assert [f"sha256:{one.name}" for one in published.glob(".models/*")] == [twin.digest]

        kept = shutil.copy(federation.kit("south") / "profile.json", tmp_path)
        federation.provision("--revoke", "south")
        until(lambda: federation.ask("operator", "status")["online"] == ["north"], pause=1)
        assert "revoked" in command("status", "--profile", kept, status=2).err
