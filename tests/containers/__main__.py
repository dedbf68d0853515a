"""Build the images, and run the tests of this folder with them. Arguments go to pytest."""

import subprocess
import sys

from tests.containers import images, programs
from tests.containers.engine import HOST_ADDRESS, Engine

programs.find_or_install()
engine = Engine()
print(engine.versions(), flush=True)
images.build_all(engine)

chosen = sys.argv[1:] or sorted(map(str, images.ROOT.glob("tests/containers/test_*.py")))
pytest = [sys.executable, "-m", "pytest", "--timeout", "900", "-rsP", "--show-capture=stdout"]
if engine.is_podman:  # so that its bridges and firewall rules are the test's own
    network = f'ip link set lo up && ip address add {HOST_ADDRESS}/32 dev lo && exec "$@"'
    pytest = ["unshare", "--net", "--mount", "sh", "-c", network, "sh", *pytest]
sys.exit(subprocess.call([*pytest, *chosen]))
