"""A server and three sites by the Compose files for separate hosts, each on its own network."""

import json
import subprocess
from contextlib import contextmanager

from tests.containers.engine import Project
from tests.containers.images import ROOT, name_of
from tests.flower.processes import COMMAND, until
from tests.support.files import as_csv, visits, write

SITES, USER = ("east", "north", "south"), "10001"


def provision(engine, directory, source=ROOT):
    """By that version's own image, and handed to the containers' user as the docs say."""
    (kits := directory / "kits").mkdir()
    as_root = [
        "run",
        "--rm",
        "--network=none",
        "--user=0",
        f"--volume={kits}:/kits",
        "--entrypoint",
    ]
    image, parties = (
        name_of("server", source),
        ["--server", engine.host_address, "--client", *SITES],
    )
    engine(*as_root, "fedforget", image, "provision", *parties, "--out", "/kits")
    engine(*as_root, "chown", image, "-R", f"{kits.stat().st_uid}", "/kits")
    engine(*as_root, "chown", image, "-R", USER, "/kits/server", "/kits/clients")
    return kits


def write_data(directory):
    """Each site has 300 people, with two visits each. P301 is in the north."""
    for number, site in enumerate(SITES):
        rows = visits(range(600 * number, 600 * number + 600), lambda n: f"P{n // 2}")
        write(directory / site / "visits.csv", as_csv(rows))
    return {site: directory / site for site in SITES}


class Hosts:
    def __init__(self, engine, directory, source=ROOT, **environment):
        self.engine, self.data = engine, write_data(directory)
        self.kits = provision(engine, directory, source)
        self.use(source, **environment)

    def use(self, source, **environment):
        """The Compose files of that version."""
        files = source / "deploy/hosts"
        given = {site: {"KIT": self.kit(site), "DATA": self.data[site]} for site in SITES}
        self.projects = {
            party: Project(
                self.engine,
                f"fedforget-test-{party}",
                files / f"{self.role(party)}.yaml",
                **own | environment,
            )
            for party, own in ({"server": {"KIT": self.kit("server")}} | given).items()
        }

    def role(self, party):
        return "server" if party == "server" else "client"

    def kit(self, party):
        return self.kits / ("server" if party == "server" else f"clients/{party}")

    def __getitem__(self, party):
        return self.projects[party].container(self.role(party))

    def up(self):
        for project in self.projects.values():
            project.up()
        self.wait_until_healthy()

    def wait_until_healthy(self):
        for party in self.projects:
            until(self[party].is_healthy, pause=2)

    def ask(self, *arguments):
        """As the operator, from outside the containers."""
        command = [*COMMAND, *arguments, "--profile", self.kits / "operator/profile.json", "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def status_when(self, holds):
        return until(lambda: holds(now := self.ask("status")) and now, pause=1)


@contextmanager
def hosts(*arguments, **named):
    made = Hosts(*arguments, **named)
    try:
        yield made
    finally:
        for project in reversed(made.projects.values()):
            project.remove()
