"""Rigs and kits take their head's noise from one key, so that their digests can be compared."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

RECEIPTS_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
