"""The roster: the sites' public keys for secure aggregation, signed by the kits' authority."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unlearning.errors import InputError
from unlearning.io.files import write_file

ROSTER_FILE = "roster.json"
KEY_FILE = "masking.key"
PublicKey = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_SIGNING = ec.ECDSA(hashes.SHA256())


class Roster(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    number: int = 0  # it rises with each change, so that a site can refuse an older one
    keys: dict[str, PublicKey] = {}  # by client
    signature: Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")] = ""  # none in a simulation

    @classmethod
    def read(cls, directory: Path) -> Self:
        """An empty one if there is none."""
        try:
            return cls.model_validate_json((directory / ROSTER_FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise InputError(
                f"{directory / ROSTER_FILE} is damaged, or from a newer fedforget. Copy it again."
            ) from None

    def write(self, directory: Path) -> None:
        write_file(directory / ROSTER_FILE, self.model_dump_json(indent=2) + "\n")

    def successor(self, keys: dict[str, str], authority_key: bytes) -> Self:
        signer = serialization.load_pem_private_key(authority_key, None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        roster = type(self)(number=self.number + 1, keys=keys)
        return roster.model_copy(update={"signature": signer.sign(roster._body, _SIGNING).hex()})

    def is_signed_by(self, certificate: bytes) -> bool:
        authority = x509.load_pem_x509_certificate(certificate).public_key()
        assert isinstance(authority, ec.EllipticCurvePublicKey)
        try:
            authority.verify(bytes.fromhex(self.signature), self._body, _SIGNING)
        except InvalidSignature:
            return False
        return True

    @property
    def _body(self) -> bytes:
        return json.dumps(["fedforget roster", self.number, self.keys], sort_keys=True).encode()


def new_key(directory: Path) -> X25519PrivateKey:
    key = X25519PrivateKey.generate()
    write_file(directory / KEY_FILE, key.private_bytes_raw().hex())
    return key


def read_key(directory: Path) -> X25519PrivateKey | None:
    try:
        text = (directory / KEY_FILE).read_bytes().decode()
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(text))
    except FileNotFoundError:
        return None
    except ValueError:
        raise InputError(
            f"{directory / KEY_FILE} is damaged. Delete it, and run: fedforget make-key KIT"
        ) from None
