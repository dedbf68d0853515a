"""A profile: the one file that a caller needs to reach a federation."""

import ipaddress
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from unlearning.errors import InputError
from unlearning.io.files import write_file

FORMAT = 1
MAX_MESSAGE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Profile:
    address: str
    ca: str  # the authority's certificate, in PEM
    token: str

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer fedforget. Upgrade to use it.")
            return cls(*(stored[name].strip() for name in ("address", "ca", "token")))
        except OSError as error:
            raise InputError(f"Cannot read the profile {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{path} is no profile. The operator makes one with `fedforget token create`."
            ) from None

    def write(self, path: Path) -> None:
        write_file(path, json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n")


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
