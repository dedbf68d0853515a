import os
import secrets
import subprocess

import pytest

HOSTS = ("server", "north", "south", "west", "operator")


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Network:
    """Hosts on a switch that is in a namespace too, so nothing touches the machine's network."""

    server_address = "10.99.0.1"

    def __init__(self):
        self.prefix = f"ff{secrets.token_hex(3)}"
        self.switch = f"{self.prefix}-switch"

    def build(self):
        ip(f"netns add {self.switch}")
        ip(f"-n {self.switch} link add name switch up type bridge")
        for number, host in enumerate(HOSTS, 1):
            own = f"{self.prefix}-{host}"
            ip(f"netns add {own}")
            ip(f"-n {self.switch} link add name {host} type veth peer name eth0 netns {own}")
            ip(f"-n {self.switch} link set dev {host} master switch up")
            ip(f"-n {own} address add 10.99.0.{number}/24 dev eth0")
            ip(f"-n {own} link set dev eth0 up")
            ip(f"-n {own} link set dev lo up")

    def place(self, host):
        return ["ip", "netns", "exec", f"{self.prefix}-{host}"]

    def plug(self, host, connected):
        """Its link stays up and its packets vanish, as in a real partition."""
        ip(f"-n {self.switch} link set dev {host} {'master switch' if connected else 'nomaster'}")

    def remove(self):
        for name in (*HOSTS, "switch"):
            subprocess.run(["ip", "netns", "delete", f"{self.prefix}-{name}"], check=False)


@pytest.fixture
def network():
    assert os.geteuid() == 0, "Network namespaces need root, and iproute2."
    built = Network()
    try:
        built.build()
        yield built
    finally:
        built.remove()
