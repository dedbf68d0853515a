"""A Flower app made from the installed packages, so that no checkout is needed."""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import io
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

import tomli_w

PACKAGES = ("unlearning", "strategies", "client_app", "server_app")
COMPONENTS = {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"}
_MOST_CODE_BYTES = 10 * 2**20  # Flower's own limit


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


@functools.cache
def installed_digest() -> str:
    """The digest of the app's code as it is installed here."""
    roots = [Path(str(importlib.resources.files(package))) for package in PACKAGES]
    files = {p.relative_to(root.parent).as_posix(): p for root in roots for p in root.rglob("*.py")}
    return _digest({name: path.read_bytes() for name, path in files.items()})


@functools.lru_cache(maxsize=1)  # it comes with every message
def bundle_digest(bundle: bytes) -> str | None:
    """The same digest, of a Flower app bundle. Nothing in it is unpacked to disk or run."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            code = [entry for entry in archive.infolist() if entry.filename.endswith(".py")]
            if sum(entry.file_size for entry in code) > _MOST_CODE_BYTES:
                return None
            return _digest({entry.filename: archive.read(entry) for entry in code})
    except zipfile.BadZipFile:
        return None


def _digest(code: Mapping[str, bytes]) -> str:
    lines = (f"{hashlib.sha256(code[name]).hexdigest()}  {name}\n" for name in sorted(code))
    return f"sha256:{hashlib.sha256(''.join(lines).encode()).hexdigest()}"
