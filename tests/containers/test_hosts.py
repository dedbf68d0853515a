"""The Compose files for separate hosts, as they are committed."""

import ssl

import httpx

import fedforget
from tests.containers.hosts import SITES, USER, hosts
from tests.flower.processes import until
from tests.flower.several_models import status_of

SHARE_OF_MEMORY = """
import os, psutil
others = [one for one in psutil.process_iter() if one.pid != os.getpid()]
print(sum(one.memory_full_info().pss for one in others) // 10**6)
"""


def hosted_digest(project):
    host = project.container("host")
    until(host.is_healthy, pause=2)
    trusting = ssl.create_default_context(cadata=host.run("cat", "/state/ca.crt"))
    headers = {"authorization": f"Bearer {host.run('cat', '/state/token').strip()}"}
    options = {"headers": headers, "verify": trusting, "trust_env": False, "timeout": 60}
    with httpx.Client(base_url="https://localhost:50560", **options) as caller:
        until(lambda: status_of(caller) == 200, pause=1)
        return caller.post("/v1/predict", json={"rows": [{"x": 1}]}).json()["model"]


def test_three_sites_erase_a_person_under_the_protected_defaults(engine, tmp_path):
    with hosts(engine, tmp_path) as federation:
        federation.projects["south"].environment["COMPOSE_PROFILES"] = "host"
        federation.up()
        status = federation.status_when(lambda now: now["model"])
        assert (status["method"], status["server_sees"]) == ("analytic", "noise")
        for party in ("server", *SITES):
            container = federation[party]
            assert container.run("id", "-u").strip() == USER
            assert "Read-only" in container.attempt("touch", "/file").stderr
            assert "CapBnd:\t0000000000000000" in container.run("cat", "/proc/self/status")

        request = federation.ask("forget", "subject:P301", "--at", "north", "--wait")
        assert (request["guarantee"], request["samples"]) == ("exact", 2)
        federation.ask("purge")
        assert federation.ask("status", request["id"])["erased"]
        receipt = federation.ask("receipt", request["id"])
        assert fedforget.verify(receipt, federation.kits / "operator/receipts.pub")["valid"]
        assert hosted_digest(federation.projects["south"]) == request["model_after"]
        memory = federation["north"].run("python", "-c", SHARE_OF_MEMORY).strip()
        print(f"An idle node has {memory} MB.")

        federation.projects["server"]("stop")
        until(lambda: not federation["north"].is_healthy(), pause=3)
        federation.projects["server"].up()
        federation.wait_until_healthy()
        for party, project in federation.projects.items():
            project("stop")
            assert federation[party].facts["State"]["ExitCode"] == 0  # 137 after the grace period


def test_training_outlasts_a_killed_client_and_a_recreated_server(engine, tmp_path):
    (settings := tmp_path / "settings.toml").write_text('model = "mlp"\nrounds = 20\n')
    with hosts(engine, tmp_path, SETTINGS=settings) as federation:
        federation.up()
        north, server = federation["north"], federation["server"].facts["Id"]

        def rounds_answered():
            return north.attempt("cat", "/state/sent.jsonl").stdout.count(".train")

        until(rounds_answered, pause=0.2)
        began = north.facts["State"]["StartedAt"]
        north.attempt("sh", "-c", "kill -9 -1")  # all of this container's processes
        until(lambda: north.facts["State"]["StartedAt"] != began, pause=1)
        answered = rounds_answered()
        assert answered < 20
        until(lambda: rounds_answered() > answered, pause=0.2)

        federation.projects["server"]("down")
        assert rounds_answered() < 20
        federation.up()
        assert federation["server"].facts["Id"] != server
        status = federation.status_when(lambda now: now["model"])
        assert (status["method"], status["server_sees"]) == ("retrain", "totals")

        request = federation.ask("forget", "subject:P301", "--at", "north", "--wait")
        assert (request["guarantee"], request["samples"]) == ("exact", 2)
