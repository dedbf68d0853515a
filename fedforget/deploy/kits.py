"""A kit: the directory of files that one party needs, and no other party's secrets."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from server_app.service.profile import joined
from unlearning.errors import InputError
from unlearning.io.files import write_file

FORMAT = 1
_FILES = {
    "server": ("ca.crt", "server.crt", "server.key", "receipts.key", "parties.json"),
    "client": ("ca.crt", "node.key", "profile.json", "receipts.pub"),
}


@dataclass(frozen=True)
class Kit:
    directory: Path
    role: str
    hosts: list[str]  # the server's names; the first is dialled
    fleet_port: int
    requests_port: int
    client: str | None = None
    app: str | None = None  # the digest of the code that a site has approved
    issued_key: str | None = None  # the public half of the masking key that came with the kit

    @classmethod
    def read(cls, directory: Path) -> Self:
        directory = directory.expanduser().absolute()
        kit = cls(directory, **_read_json(directory / "kit.json", "role", "hosts"))
        for name in _FILES[kit.role]:
            try:
                (directory / name).open("rb").close()
            except OSError as error:
                raise InputError(
                    f"Cannot read {directory / name}: {error.strerror}. Copy the whole kit, and "
                    "let the user who starts it own it."
                ) from None
        return kit

    def write(self) -> None:
        _write_json(self.directory / "kit.json", asdict(self), "directory")

    @property
    def fleet_address(self) -> str:
        return joined(self.hosts[0], self.fleet_port)

    @property
    def requests_address(self) -> str:
        return joined(self.hosts[0], self.requests_port)


@dataclass
class Parties:
    """Whom the server lets in. It holds only public keys and hashes."""

    nodes: dict[str, str] = field(default_factory=dict)  # by client: its key, as OpenSSH writes it
    tokens: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name: hash, role, client
    revoked: list[str] = field(default_factory=list)  # names of tokens

    @classmethod
    def read(cls, kit: Path) -> Self:
        stored = _read_json(kit / "parties.json", "nodes", "tokens")
        try:
            revoked = [str(name) for name in stored.get("revoked", [])]
            return cls(dict(stored["nodes"]), dict(stored["tokens"]), revoked)
        except (ValueError, TypeError):
            raise InputError(f"{kit / 'parties.json'} is damaged. Copy it again.") from None

    @property
    def revoked_clients(self) -> list[str]:
        return sorted(name.removeprefix("client-") for name in self.revoked)

    def write(self, kit: Path) -> None:
        _write_json(kit / "parties.json", asdict(self))


def _read_json(path: Path, *required: str) -> dict[str, Any]:
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored.pop("format") > FORMAT:
            raise InputError(f"{path} was written by a newer fedforget. Upgrade to use it.")
        return stored | {name: stored[name] for name in required}
    except PermissionError:
        raise InputError(
            f"Cannot read {path}: it is another user's. Let the user who starts the kit own it."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a kit that `fedforget provision` made: "
            "DIR/server or DIR/clients/NAME."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged. Copy the kit again.") from None


def _write_json(path: Path, content: dict[str, Any], *without: str) -> None:
    kept = {name: value for name, value in content.items() if name not in without}
    write_file(path, json.dumps({"format": FORMAT, **kept}, indent=2) + "\n")
