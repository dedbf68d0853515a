"""Build the images, and run the tests of this folder with them."""

import subprocess
import sys

from tests.containers import images, programs
from tests.containers.engine import HOST_ADDRESS, Engine

FOLDER = images.ROOT / "tests/containers"

programs.find_or_install()
engine = Engine()
print(engine.versions(), flush=True)
images.build_all(engine)

pytest = [sys.executable, "-m", "pytest", "--timeout=900", "-rsP", "--show-capture=stdout"]
resolving = subprocess.call([*pytest, FOLDER / "test_wheels.py"])  # it needs pip's index
if engine.is_podman:  # so that its bridges and firewall rules are the test's own
    network = f'ip link set lo up && ip address add {HOST_ADDRESS}/32 dev lo && exec "$@"'
    pytest = ["unshare", "--net", "--mount", "sh", "-c", network, "sh", *pytest]
running = subprocess.call([*pytest, FOLDER, f"--ignore={FOLDER / 'test_wheels.py'}"])
sys.exit(resolving or running)
