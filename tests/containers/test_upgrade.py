"""The changelog's steps, for a federation that the last release's images began."""

import json

import fedforget
from tests.containers.hosts import SITES, hosts
from tests.containers.images import RELEASE, ROOT, name_of, take_into_use
from tests.flower.processes import until


def as_north(federation, *arguments):
    """With the command of the image that runs there."""
    profile = ("--profile", "/kit/profile.json", "--json")
    return json.loads(federation["north"].run("fedforget", *arguments, *profile))


def test_federation_of_the_last_release_goes_on(engine, tmp_path):
    take_into_use(engine, RELEASE)
    with hosts(engine, tmp_path, RELEASE) as federation:
        federation.up()
        until(lambda: as_north(federation, "status")["model"], pause=2)
        earlier = as_north(federation, "forget", "subject:P301", "--wait")
        for project in reversed(federation.projects.values()):
            project("down")

        take_into_use(engine, ROOT)
        for site in SITES:
            writable = f"--volume={federation.kit(site)}:/kit"
            approving = ["--entrypoint", "fedforget", name_of("client"), "approve", "/kit"]
            engine("run", "--rm", "--network=none", writable, *approving)
        federation.use(ROOT, TRUST_SERVER="true")
        federation.up()

        assert federation.ask("status")["model"] == earlier["model_after"]
        later = federation.ask("forget", "subject:P302", "--at", "north", "--wait")
        assert (later["guarantee"], later["samples"]) == ("exact", 2)
        federation.ask("purge")
        for request in (earlier, later):
            assert federation.ask("status", request["id"])["erased"]
            receipt = federation.ask("receipt", request["id"])
            assert fedforget.verify(receipt, federation.kits / "operator/receipts.pub")["valid"]
