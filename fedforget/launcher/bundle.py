"""A Flower app made from the installed packages, so that no checkout is needed."""

import importlib.metadata
import importlib.resources
import shutil
from collections.abc import Mapping
from pathlib import Path

import tomli_w

PACKAGES = ("unlearning", "strategies", "client_app", "server_app")
COMPONENTS = {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"}


def write_app(directory: Path, config: Mapping[str, object]) -> None:
    for package in PACKAGES:
        source = str(importlib.resources.files(package))
        shutil.copytree(source, directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    project = {
        "name": "fedforget",
        "version": importlib.metadata.version("fedforget"),
        "description": "Federated unlearning",
        "license": "Apache-2.0",
    }
    app = {"publisher": "fedforget", "components": COMPONENTS, "config": dict(config)}
    manifest = {"project": project, "tool": {"flwr": {"app": app}}}
    (directory / "pyproject.toml").write_text(tomli_w.dumps(manifest), encoding="utf-8")
