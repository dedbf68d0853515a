"""The Dockerfile's default way to PyTorch, against a mock of that project's own index."""

import json
import os
import re
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest

from tests.containers.images import PIP, ROOT

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
INDEX = "https://download.pytorch.org/whl/cpu"
OLDER_THERE = {"setuptools": "70.2.0", "markupsafe": "3.0.2"}
OF_CUDA = ("nvidia", "cuda", "triton")


def write_wheel(index, name, version, needs=()):
    """It has only its metadata."""
    (index / name).mkdir(parents=True)
    file, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(index / name / file, "w") as wheel:
        lines = [*fields, *(f"Requires-Dist: {one}" for one in needs)]
        wheel.writestr(f"{info}/METADATA", "\n".join(lines))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    (index / name / "index.html").write_text(f'<!DOCTYPE html><a href="{file}">{file}</a>')


@pytest.fixture
def index(tmp_path):
    pinned = dict(re.findall(r"(?m)^(.*)==(.*)", (ROOT / "constraints.txt").read_text()))
    for name in ("torch", "torchvision"):
        needs = [one for one in metadata.requires(name) if not one.startswith(OF_CUDA)]
        write_wheel(tmp_path / "index", name, f"{pinned[name]}+cpu", needs)
    for name, version in OLDER_THERE.items():
        write_wheel(tmp_path / "index", name, version)
    return tmp_path / "index"


def pip(*arguments, **environment):
    command = [*PIP, *map(str, arguments)]
    given = os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=given, capture_output=True, text=True)


def chosen_for(role, directory, *options, python=sys.executable):
    """What the image's second installation would take, as name and version."""
    extras = re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1]
    listing = [sys.executable, "docker/requirements.py", role, extras]
    (directory / "needed.txt").write_bytes(subprocess.check_output(listing, cwd=ROOT))
    files = ["--constraint=constraints.txt", "--requirement", directory / "needed.txt"]
    done = pip(
        "--python", python, "install", "--dry-run", "--quiet", "--report=-", *files, *options
    )
    assert done.returncode == 0, done.stderr
    found = (one["metadata"] for one in json.loads(done.stdout)["install"])
    return {one["name"].lower(): one["version"] for one in found}


def test_pytorch_comes_from_its_index_and_its_dependencies_from_pypi(index, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    default, line = re.search(r'ARG TORCH="(.*)"\nRUN pip (.*)', DOCKERFILE).groups()
    assert INDEX in default
    words = line.replace("${TORCH}", default).replace(INDEX, index.as_uri()).split()
    done = pip("--isolated", "--python", python, *words, PIP_CONFIG_FILE=os.devnull)
    assert done.returncode == 0, done.stderr

    chosen = chosen_for("client", tmp_path, python=python)
    assert all(chosen[name] != version for name, version in OLDER_THERE.items())
    assert not [name for name in chosen if name.startswith(("torch", *OF_CUDA))]


@pytest.mark.parametrize("role", ["server", "client"])
def test_every_package_has_a_wheel_for_arm64(role, index, tmp_path):
    glibcs = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]  # Debian 12
    options = [f"--platform={glibc}_aarch64" for glibc in glibcs]
    options += ["--python-version=3.11", "--only-binary=:all:", f"--target={tmp_path / 'unused'}"]
    options += [f"--find-links={index / name}" for name in ("torch", "torchvision")]
    assert {"flwr", "opendp", "torch"} <= chosen_for(role, tmp_path, *options).keys()
