"""Builds the images of this checkout and of the last release, each by its own Dockerfile.

BASE, TORCH and TORCH_CUDA go from the environment to the Dockerfile. Docker otherwise takes its
defaults. For Podman they come from this machine's own apt and pip, so no registry is needed.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

from tests.containers.engine import output
from tests.containers.programs import CACHE

ROOT, RELEASE = Path(__file__).parents[2], CACHE / "release"
RELEASE_COMMIT = "2489515ebc6ec2fdf7bbf0030ac60b2005efb19a"
TARGETS = {ROOT: ("server", "client", "client-cuda"), RELEASE: ("server", "client")}
DEBIAN, WHEELS = "localhost/fedforget-test/base", CACHE / "wheels"
PIP = [sys.executable, "-m", "pip"]


def name_of(target, source=ROOT):
    return f"localhost/fedforget-test/{target}:{'current' if source == ROOT else 'release'}"


def take_into_use(engine, source):
    """Give its images the names that its Compose files have, as `up --build` would."""
    version = tomllib.loads((source / "pyproject.toml").read_text())["project"]["version"]
    for target in TARGETS[source]:
        engine("tag", name_of(target, source), f"docker.io/library/fedforget-{target}:{version}")


def build_all(engine):
    shutil.rmtree(RELEASE, ignore_errors=True)
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(RELEASE, filter="data")
    given = {n: os.environ[n] for n in ("BASE", "TORCH", "TORCH_CUDA") if n in os.environ}
    options = []
    if engine.is_podman:
        given["BASE"] = given.get("BASE") or debian(engine)
        given["TORCH"] = given.get("TORCH") or torch_for_the_cpu()
        options = ["--format=docker", "--layers", "--network=host", *pips_settings()]
    options += [f"--build-arg={name}={value}" for name, value in given.items()]
    for source, targets in TARGETS.items():
        for target in targets:
            name = name_of(target, source)
            print(f"Building {name}", flush=True)
            chosen = ["--file", source / "docker/Dockerfile", "--target", target, "--tag", name]
            engine("build", *options, *chosen, source)
            size = int(engine("image", "inspect", "--format", "{{.Size}}", name))
            print(f"It has {size / 1e9:.2f} GB.", flush=True)


def debian(engine):
    if engine.attempt("image", "exists", DEBIAN).returncode:
        print(f"Building {DEBIAN}", flush=True)
        shutil.rmtree(tree := CACHE / "debian", ignore_errors=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        output("debootstrap", "--variant=minbase", packages, "bookworm", tree)
        for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(tree / unused)  # as in a slim image
            (tree / unused).mkdir()
        output("tar", "--create", "--directory", tree, "--file", packed := CACHE / "base.tar", ".")
        engine("import", "--change", "ENV PATH=/usr/sbin:/usr/bin", packed, DEBIAN)
        shutil.rmtree(tree)
        packed.unlink()
    return DEBIAN


def torch_for_the_cpu():
    """The newest such build that pip offers, or else the pinned one, which also runs on a CPU."""
    builds = re.findall(r"[\d.]+\+cpu", output(*PIP, "index", "versions", "torch"))
    if not builds:
        return "--constraint constraints.txt torch torchvision"
    report = ["--dry-run", "--ignore-installed", "--quiet", "--report", "-"]
    resolved = json.loads(output(*PIP, "install", *report, f"torch=={builds[0]}", "torchvision"))
    chosen = [one["metadata"] for one in resolved["install"] if one["requested"]]
    pins = [f"{one['name']}=={one['version']}" for one in chosen]
    fetch("--no-deps", *pins)
    return " ".join(pins)


def fetch(*requirements):
    """pip may have wheels on this machine, which a build cannot see."""
    output(*PIP, "download", "--dest", WHEELS, *requirements)


def pips_settings():
    """Mounts that let a build's pip find what this machine's does. No image keeps them."""
    fetch("--constraint", ROOT / "constraints.txt", "torch", "torchvision")
    own = dict(re.findall(r"\.(cert|index-url)='(.*)'", output(*PIP, "config", "list")))
    lines = [f"{name} = {value}" for name, value in (own | {"find-links": WHEELS}).items()]
    (CACHE / "pip.conf").write_text("\n".join(["[global]", *lines, ""]))
    mounts = {CACHE / "pip.conf": "/etc/pip.conf", WHEELS: WHEELS}
    mounts |= {own["cert"]: own["cert"]} if "cert" in own else {}
    return [f"--volume={here}:{there}:ro" for here, there in mounts.items()]
