"""The receipts' format: a signed hash chain, and how to check a piece of it offline.

An entry's hash covers its number, its request, the previous entry's hash and its content's
hash. So a receipt can show other requests' entries as bare links, without their content.
"""

import hashlib
import json
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unlearning.documents import Json
from unlearning.errors import InputError, WorkError

FORMAT = 1
START = "sha256:" + "0" * 64
_LINKED = ("format", "number", "request", "previous", "content_hash")


def hash_of(value: Any) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def next_entry(previous: Json | None, request: str, content: Json, key: Ed25519PrivateKey) -> Json:
    link = {
        "format": FORMAT,
        "number": previous["number"] + 1 if previous else 1,
        "request": request,
        "previous": previous["hash"] if previous else START,
        "content_hash": hash_of(content),
    }
    signature = key.sign(hash_of(link).encode()).hex()
    return {**link, "hash": hash_of(link), "signature": signature, "content": content}


def receipt(request: str | None, entries: list[Json], key: Ed25519PrivateKey) -> Json:
    """The chain from a request's first entry to the head. Signed whole, so it cannot be cut.

    Without a request, every entry keeps its content.
    """
    shown = [e if request in (None, e["request"]) else _without(e, "content") for e in entries]
    body = {"format": FORMAT, "request": request, "head": entries[-1]["hash"], "entries": shown}
    return {**body, "signature": key.sign(hash_of(body).encode()).hex()}


def verify(document: Any, key: Ed25519PublicKey, head: str | None = None) -> list[Json]:
    """The contents of the request's entries. Raises WorkError if anything was changed."""
    if not isinstance(document, dict) or not {"format", "entries"} <= document.keys():
        raise InputError("This is no receipt. Save one with: fedforget receipt ID > receipt.json")
    try:
        _check_signature(key, document, hash_of(_without(document, "signature")), "The receipt")
        if document["format"] != FORMAT:
            raise InputError("This receipt was written by a newer fedforget. Upgrade to check it.")
        entries = document["entries"]
        for before, entry in zip([None, *entries], entries, strict=False):
            _check_entry(entry, before, document["request"], key)
        if document["head"] != entries[-1]["hash"]:
            raise WorkError("The receipt does not end at the head that it names.")
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise WorkError("The receipt has been changed: a field is missing or malformed.") from None
    known = {entries[0]["previous"], *(entry["hash"] for entry in entries)}
    if head is not None and f"sha256:{head.strip().lower().removeprefix('sha256:')}" not in known:
        raise WorkError(
            f"The receipt's chain does not contain {head}. Either the receipt is older than that "
            "head, so fetch it again, or the chain has been rewritten."
        )
    return [one["content"] for one in entries if document["request"] in (None, one["request"])]


def verify_chain(entries: list[Json], key: Ed25519PublicKey) -> None:
    """A whole chain, as the ledger has it. Raises WorkError if anything was changed."""
    if entries and entries[0]["previous"] != START:
        raise WorkError("The chain's first entries are missing.")
    for before, entry in zip([None, *entries], entries, strict=False):
        _check_entry(entry, before, None, key)


def _check_entry(
    entry: Json, before: Json | None, request: str | None, key: Ed25519PublicKey
) -> None:
    name = f"Entry {entry['number']}"
    if before and (entry["previous"], entry["number"]) != (before["hash"], before["number"] + 1):
        raise WorkError(
            f"The chain has a gap between entries {before['number']} and {entry['number']}."
        )
    if entry["hash"] != hash_of({field: entry[field] for field in _LINKED}):
        raise WorkError(f"{name} has been changed.")
    if request in (None, entry["request"]) and hash_of(entry["content"]) != entry["content_hash"]:
        raise WorkError(f"The content of entry {entry['number']} has been changed.")
    _check_signature(key, entry, entry["hash"], name)


def _check_signature(key: Ed25519PublicKey, signed: Json, digest: str, name: str) -> None:
    try:
        key.verify(bytes.fromhex(signed["signature"]), digest.encode())
    except InvalidSignature:
        raise WorkError(f"{name} has been changed, or was not signed with this key.") from None


def _without(document: Json, field: str) -> Json:
    return {name: value for name, value in document.items() if name != field}
