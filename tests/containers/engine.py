"""Docker, or Podman behind Docker's API, and the Compose projects that run on it."""

import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager

from tests.containers.programs import CACHE, has_docker
from tests.flower.processes import until

HOST_ADDRESS = "10.99.1.1"  # in the network namespace that Podman runs in
SOCKET = CACHE / "api.sock"
# crun refuses version 1 of cgroups beside version 2, and the default limits may be above ours.
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile={0}:{0}", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def output(*command, **environment):
    given = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(list(map(str, command)), env=given, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return done.stdout


class Engine:
    def __init__(self):
        self.is_podman = not has_docker()
        self.program, self.compose = ["docker"], ["docker", "compose"]
        if self.is_podman:
            CACHE.mkdir(parents=True, exist_ok=True)
            _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
            (CACHE / "containers.conf").write_text(PODMAN_SETTINGS.format(min(most_files, 65_536)))
            os.environ["CONTAINERS_CONF"] = str(CACHE / "containers.conf")
            os.environ["DOCKER_HOST"] = f"unix://{SOCKET}"
            places = ("root", "runroot", "tmpdir", "network-config-dir")
            self.program = ["podman", *(f"--{name}={CACHE / name}" for name in places)]
            self.compose = ["docker-compose"]

    def __call__(self, *arguments):
        return output(*self.program, *arguments)

    def attempt(self, *arguments):
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    def versions(self):
        return f"{self('--version').strip()}; {output(*self.compose, 'version').strip()}"

    @property
    def host_address(self):
        """At which a container reaches a published port."""
        if self.is_podman:
            return HOST_ADDRESS
        return json.loads(self("network", "inspect", "bridge"))[0]["IPAM"]["Config"][0]["Gateway"]

    def open_published_ports(self):
        """Podman keeps its networks apart even there, which separate hosts would not."""
        if self.is_podman:
            output("iptables", "-I", "FORWARD", "-m", "conntrack", "--ctstate=DNAT", "-j", "ACCEPT")

    @contextmanager
    def serving(self):
        if not self.is_podman:
            yield self
            return
        SOCKET.unlink(missing_ok=True)
        service = [*self.program, "system", "service", "--time=0", f"unix://{SOCKET}"]
        with subprocess.Popen(service) as process:
            try:
                until(SOCKET.exists, 30)
                yield self
            finally:
                process.terminate()


class Container:
    def __init__(self, engine, name):
        self.engine, self.name = engine, name

    @property
    def facts(self):
        return json.loads(self.engine("container", "inspect", self.name))[0]

    @property
    def log(self):
        done = self.engine.attempt("logs", self.name)
        return done.stdout + done.stderr

    def run(self, *command):
        return self.engine("exec", self.name, *command)

    def attempt(self, *command):
        return self.engine.attempt("exec", self.name, *command)

    def is_healthy(self):
        """By the container's own check, which Podman would not start without systemd."""
        _, *command = self.facts["Config"]["Healthcheck"]["Test"]
        return self.attempt(*command).returncode == 0


class Project:
    def __init__(self, engine, name, file, **environment):
        self.engine, self.name, self.file, self.environment = engine, name, file, environment

    def __call__(self, *arguments):
        compose = [*self.engine.compose, "--project-name", self.name, "--file", self.file]
        return output(*compose, *arguments, **self.environment)

    def up(self):
        self("up", "--detach", "--no-build")
        self.engine.open_published_ports()

    def container(self, service):
        return Container(self.engine, f"{self.name}-{service}-1")

    def remove(self):
        """With its log, which pytest shows if a test has failed."""
        print(self("logs", "--tail", "40"), file=sys.stderr)
        self("down", "--volumes")
