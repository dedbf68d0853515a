"""Holding a state's keys to the fingerprints in its ledger.

With another key of the pseudonyms, nothing that was forgotten would be recognised any more.
"""

import hashlib
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.tables import Facts
from server_app.state import State
from server_app.tls import public_pem
from unlearning.errors import InputError

PSEUDONYMS = "pseudonyms"
RECEIPTS = "receipts"


def signing_key(state: State) -> Ed25519PrivateKey:
    if not isinstance(key := _private_key(state.signing_key), Ed25519PrivateKey):
        raise _foreign(state.signing_key)
    return key


def fingerprint(state: State, key: str) -> str:
    if key == PSEUDONYMS:
        return hashlib.sha256(b"fingerprint:" + state.secret()).hexdigest()
    return hashlib.sha256(public_pem(signing_key(state).public_key())).hexdigest()


def record_fingerprint(state: State, facts: Facts, key: str) -> None:
    if key not in facts.fingerprints:
        facts.fingerprints = facts.fingerprints | {key: fingerprint(state, key)}


def require_own_keys(state: State, session: Session) -> None:
    if (facts := session.get(Facts, 1)) is None:
        return
    for key, path in ((PSEUDONYMS, state.pseudonym_key), (RECEIPTS, state.signing_key)):
        if facts.fingerprints.get(key, found := fingerprint(state, key)) != found:
            raise _foreign(path)
    signing = signing_key(state)
    if head := lookup.receipt_head(session):  # all that a ledger of format 1 knows of its key
        try:
            signing.public_key().verify(bytes.fromhex(head["signature"]), head["hash"].encode())
        except InvalidSignature:
            raise _foreign(state.signing_key) from None
    if state.public_key.exists() and state.public_key.read_bytes() != public_pem(
        signing.public_key()
    ):
        raise InputError(
            f"{state.public_key} is not this federation's. Delete it, and the next start writes it."
        )
    if state.authority.exists() and not state.certificate.exists():  # a kit installs its own
        _require_authority(state)


def _require_authority(state: State) -> None:
    try:
        certified = x509.load_pem_x509_certificate(state.authority.read_bytes()).public_key()
        fits = _private_key(state.authority_key).public_key() == certified
    except (ValueError, InputError):
        fits = False
    if not fits:
        raise InputError(
            f"{state.authority_key} is not the key of {state.authority}. Restore both, or delete "
            "the latter and give every caller a new profile."
        )


def _private_key(path: Path) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(path.read_bytes(), None)
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it from a backup.") from None
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a backup.") from None


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path} is not the key that this federation was made with. Restore it from a backup."
    )
