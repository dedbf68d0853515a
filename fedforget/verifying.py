"""Checking a receipt, with nothing but the federation's public key."""

import json
from pathlib import Path
from typing import Any

from unlearning.errors import InputError

MAX_RECEIPT_BYTES = 256 * 2**20


def verify(
    receipt: dict[str, Any] | str | Path, public_key: str | Path, head: str | None = None
) -> dict[str, Any]:
    """Check a receipt offline.

    Args:
        receipt: The receipt, or a file that holds it as JSON.
        public_key: The federation's `receipts.pub`.
        head: A hash of the chain that is known from elsewhere, such as `receipt_head` in the
            status. The receipt's chain must contain it.

    Returns:
        `valid`, which is true, the `request`'s id, the chain's `head`, and the request's `events`.

    Raises:
        InputError: A file cannot be read, or is no receipt or no key.
        WorkError: The receipt was changed, was signed with another key, or lacks `head`.
    """
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    from server_app.receipts import chain

    try:
        key = load_pem_public_key(_read(Path(public_key)))
    except ValueError:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{public_key} is no Ed25519 public key. Use the state's receipts.pub.")
    document = receipt if isinstance(receipt, dict) else _parsed(Path(receipt))
    events = chain.verify(document, key, head)
    request, reached = document["request"], document["head"]
    return {"valid": True, "request": request, "head": reached, "events": events}


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_RECEIPT_BYTES:
            raise InputError(f"{path} is larger than the limit of 256 MiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _parsed(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A repeated key would show a reader one value and the check another.
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return dict(pairs)

    try:
        return json.loads(_read(path), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is no receipt ({error}). Save one with: fedforget receipt ID > receipt.json"
        ) from None
