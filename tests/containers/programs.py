"""The programs that these tests need."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "fedforget-containers"
FROM_DEBIAN = "podman runc netavark aardvark-dns catatonit iptables iproute2 debootstrap chromium"
FROM_CONDA = "docker-compose kubernetes-client"


@cache
def has_docker():
    is_there = shutil.which("docker")
    return bool(is_there) and not subprocess.run(["docker", "info"], capture_output=True).returncode


def find_or_install():
    if has_docker():
        return
    if os.geteuid():
        sys.exit("These tests need Docker with Compose, or else root, to run Podman.")
    os.environ["PATH"] += f":{CACHE}/conda/bin"
    apt = "apt-get update && apt-get install --yes --no-install-recommends"
    _require("podman runc iptables ip debootstrap chromium", f"{apt} {FROM_DEBIAN}")
    conda = f"micromamba create --yes --prefix '{CACHE}/conda' --channel conda-forge"
    _require("docker-compose kubectl", f"{conda} {FROM_CONDA}")


def _require(names, installing):
    missing = [name for name in names.split() if not shutil.which(name)]
    if missing and subprocess.call(installing, shell=True):
        sys.exit(f"Install {', '.join(missing)}. This command could not: {installing}")
