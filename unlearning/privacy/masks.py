"""The masks of secure aggregation. All ciphers are those of `cryptography`.

Each two members share a mask, which one adds and the other subtracts, so it vanishes in the total.
Each member also adds a mask of its own, so that a total with a late reply in it stays hidden. It
seals that mask's seed for every member, and any one of them can open all the seeds.
"""

import json
import secrets
from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap, aes_key_wrap
from numpy.typing import NDArray

FEWEST_MEMBERS = 3  # of two, each could subtract its own from the total
TOO_FEW_SITES = (
    f"Secure aggregation needs {FEWEST_MEMBERS} sites. With fewer, the model has learnt nothing "
    "until another site joins and is trained on."
)
MOST_MEMBERS = 256  # a member's work grows with their number
Words = NDArray[np.uint64]  # they add up modulo 2^64


class Member:
    """One site in one attempt. No other attempt may ever have the same `label`."""

    def __init__(
        self, name: str, key: X25519PrivateKey, members: Mapping[str, str], label: bytes
    ) -> None:
        """`members` has each one's public key in hex, its own too."""
        self._name = name
        self._seed = secrets.token_bytes(32)
        self._shared = {
            other: _derived(key.exchange(public_key(public)), "attempt", label.hex())
            for other, public in members.items()
        }

    def masked(self, group: str, values: Words) -> Words:
        masked = values + _mask(self._seed, group, len(values))
        for other in self._shared.keys() - {self._name}:
            combine = np.add if self._name < other else np.subtract
            combine(masked, _mask(self._shared[other], group, len(values)), out=masked)
        return masked

    def sealed_seeds(self) -> dict[str, str]:
        """Its own seed, for each member."""
        return {
            other: aes_key_wrap(_derived(shared, "seed", self._name), self._seed).hex()
            for other, shared in self._shared.items()
        }

    def opened_seeds(self, sealed: Mapping[str, str]) -> dict[str, str]:
        """Every member's seed. Having all the sealed ones shows that all the replies have come."""
        return {
            other: aes_key_unwrap(
                _derived(shared, "seed", other), bytes.fromhex(sealed[other])
            ).hex()
            for other, shared in self._shared.items()
        }


def unmasked(group: str, total: Words, seeds: Iterable[str]) -> Words:
    """For the total of all members' masked values."""
    for seed in seeds:
        total = total - _mask(bytes.fromhex(seed), group, len(total))
    return total


def public_key(text: str) -> X25519PublicKey:
    return X25519PublicKey.from_public_bytes(bytes.fromhex(text))


def public_text(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def _mask(secret: bytes, group: str, size: int) -> Words:
    """Its key is for this mask alone, so the counter may start at zero."""
    cipher = Cipher(algorithms.AES(_derived(secret, "mask", group)), modes.CTR(bytes(16)))
    return np.frombuffer(cipher.encryptor().update(bytes(8 * size)), "<u8")


def _derived(secret: bytes, *purpose: str) -> bytes:
    info = json.dumps(["fedforget secure aggregation", *purpose]).encode()
    return HKDF(hashes.SHA256(), 32, None, info).derive(secret)
