"""What a server's supervisor knows of its kit, for the ServerApp and the command line to show."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from server_app.state import State
from unlearning.io.files import write_file


@dataclass(frozen=True)
class KitStatus:
    problem: str | None = None  # why the kit's list of parties is not applied
    revoked: list[str] = field(default_factory=list)  # clients that the list no longer admits
    admitted: list[str] | None = None  # None without a kit


def read_kit_status(state: State) -> KitStatus:
    try:
        return KitStatus(**json.loads(_path(state).read_bytes()))
    except (OSError, ValueError, TypeError):  # each start of a kit writes it anew
        return KitStatus()


def write_kit_status(state: State, status: KitStatus) -> None:
    write_file(_path(state), json.dumps(asdict(status)))


def _path(state: State) -> Path:
    return state.directory / "kit-status.json"
