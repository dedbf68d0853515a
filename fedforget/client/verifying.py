"""Checking a receipt, with nothing but the federation's public key."""

import base64
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unlearning.errors import InputError, WorkError
from unlearning.io.text_files import read_bytes

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MAX_RECEIPT_BYTES = 256 * 2**20
_IN_LETTER = re.compile(rb'href="data:application/json;base64,([^"]*)"')


def verify(
    receipt: dict[str, Any] | str | Path,
    public_key: str | Path,
    head: str | None = None,
    *,
    subject: str | None = None,
) -> dict[str, Any]:
    """Check a receipt offline.

    Args:
        receipt: The receipt, a file that holds it as JSON, or a letter's file.
        public_key: The federation's `receipts.pub`.
        head: A `tree_head` or `receipt_head` from the status, which the receipt's log must
            contain. For an earlier one, fetch the receipt with the same `head`.
        subject: A person's id, which a letter's receipt must be about.

    Returns:
        `valid`, which is true, the `request`'s id, the chain's `head`, and the request's `events`.
        If it reaches several `models`, it also says how it stood in each.

    Raises:
        InputError: A file cannot be read, or is no receipt or no key.
        WorkError: The receipt was changed, was signed with another key, lacks `head`, or is about
            another person.
    """
    from server_app.receipts import chain  # slow to import

    pem = read_bytes(Path(public_key), MAX_RECEIPT_BYTES, "Is it a key?")
    key = public_key_in(pem, public_key)
    document = receipt if isinstance(receipt, dict) else _parsed(Path(receipt))
    events = chain.verify(document, key, head)
    result = {"valid": True, "request": document["request"], "head": document["head"]}
    if subject is not None:
        if not (proof := document.get("subject")):
            raise InputError(
                "This receipt does not say whose it is. Use the one in the request's letter, or "
                "ask for a letter that names the id."
            )
        exact, *folded = chain.subject_hashes(proof["salt"], str(subject))
        if exact != proof["hash"] and {*folded}.isdisjoint(proof.get("near", ())):
            raise WorkError("The receipt is valid, but not about that id. Check how it is written.")
        result["about_subject"] = True
    stands = {name: document[name] for name in ("erased", "models") if name in document}
    return result | stands | {"events": events}


def public_key_in(pem: bytes, name: str | Path) -> "Ed25519PublicKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        key = load_pem_public_key(pem)
    except ValueError:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{name} is no Ed25519 public key. Use the state's receipts.pub.")
    return key


def _parsed(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A repeated key would show a reader one value and the check another.
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return dict(pairs)

    content = read_bytes(path, MAX_RECEIPT_BYTES, "Is it a receipt?")
    try:
        if path.suffix.lower() in (".html", ".htm") and (found := _IN_LETTER.search(content)):
            content = base64.b64decode(found[1])
        return json.loads(content, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is no receipt ({error}). Save one with: fedforget receipt ID > receipt.json"
        ) from None
