"""The receipts' format: a signed hash chain, and how to check a piece of it offline.

An entry's hash covers its number, its request, the previous entry's hash and its content's
hash. So a receipt can show other requests' entries as bare links, without their content. Where
those are many it leaves them out, and a Merkle tree proves the place of its own.
"""

import hashlib
import json
import re
import unicodedata
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from server_app.ledger import merkle
from unlearning.errors import InputError, WorkError
from unlearning.protocol.documents import Json
from unlearning.spelling import folds

FORMAT = 1  # of an entry, and of a receipt that has every link since its first
WITH_GAPS = 2
_TREE_HEAD = re.compile(r"([1-9][0-9]{0,17}):([0-9a-f]{64})")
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


def parsed_tree_head(head: str) -> tuple[int, bytes] | None:
    """The tree's size and root; None for any other text, such as a hash of the chain."""
    found = _TREE_HEAD.fullmatch(head.strip().lower())
    return (int(found[1]), bytes.fromhex(found[2])) if found else None


def proofs(entries: list[Json], nodes: merkle.Nodes, size: int, earlier: int | None = None) -> Json:
    """That the tree has these entries, and that it begins with the tree of the `earlier` size."""
    paths = {
        str(e["number"]): merkle.inclusion_proof(nodes, e["number"] - 1, size) for e in entries
    }
    found = {
        "tree_head": merkle.head(nodes, size),
        "inclusion": {n: _hex(path) for n, path in paths.items()},
    }
    if earlier is None:
        return found
    path = _hex(merkle.consistency_proof(nodes, earlier, size))
    return found | {"consistency": {"tree_head": merkle.head(nodes, earlier), "proof": path}}


def receipt(
    request: str | None,
    entries: list[Json],
    key: Ed25519PrivateKey,
    in_tree: Json,
    version: int = FORMAT,
) -> Json:
    """Entries up to the head, with their `proofs`. Signed whole, so it cannot be cut.

    Without a request, every entry keeps its content.
    """
    shown = [e if request in (None, e["request"]) else _without(e, "content") for e in entries]
    body = {"format": version, "request": request, "head": entries[-1]["hash"], "entries": shown}
    return signed(body | in_tree, key)


def signed(document: Json, key: Ed25519PrivateKey) -> Json:
    body = _without(document, "signature")
    return {**body, "signature": key.sign(hash_of(body).encode()).hex()}


def require_signed(document: Json, key: Ed25519PublicKey, name: str) -> None:
    _check_signature(key, document, hash_of(_without(document, "signature")), name)


def subject_hash(salt: str, raw_id: str) -> str:
    return hash_of([salt, unicodedata.normalize("NFC", raw_id.strip())])


def subject_hashes(salt: str, raw_id: str) -> list[str]:
    """That of the id, and then those that its near matches share."""
    near = (hash_of([salt, "near", one]) for one in folds(raw_id.strip()))
    return [subject_hash(salt, raw_id), *near]


def verify(document: Any, key: Ed25519PublicKey, head: str | None = None) -> list[Json]:
    """The contents of the request's entries. Raises WorkError if anything was changed."""
    if not isinstance(document, dict) or not {"format", "entries"} <= document.keys():
        raise InputError("This is no receipt. Save one with: fedforget receipt ID > receipt.json")
    try:
        require_signed(document, key, "The receipt")
        if document["format"] not in (FORMAT, WITH_GAPS):
            raise InputError("This receipt was written by a newer fedforget. Upgrade to check it.")
        entries = document["entries"]
        request = document["request"]
        linked = document["format"] == FORMAT
        for before, entry in zip([None, *entries], entries, strict=False):
            _check_entry(entry, before if linked else None, request, key)
        if document["head"] != entries[-1]["hash"]:
            raise WorkError("The receipt does not end at the head that it names.")
        known = {entries[0]["previous"], *(entry["hash"] for entry in entries)}
        known = known if linked else {document["head"]}
        if not linked or "tree_head" in document:  # format 1 may lack it
            known |= _check_tree(document)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise WorkError("The receipt has been changed: a field is missing or malformed.") from None
    saved = (head or "").strip().lower().removeprefix("sha256:")
    if head is not None and known.isdisjoint({saved, f"sha256:{saved}"}):
        raise WorkError(
            f"The receipt's chain does not contain {head}. Fetch it again with --head and that "
            "value. If that does not help, the chain has been rewritten."
        )
    return [one["content"] for one in entries if request in (None, one["request"])]


def _check_tree(document: Json) -> set[str]:
    """Returns the heads of the trees that it has shown to be this log's."""
    (size, root) = _required_tree_head(document["tree_head"])
    entries = document["entries"]
    if size != entries[-1]["number"]:
        raise WorkError("The receipt does not end at the head of its tree.")
    for entry in entries:
        if entry is entries[-1] or entry["request"] == document["request"]:
            path = list(map(bytes.fromhex, document["inclusion"][str(entry["number"])]))
            if not merkle.is_included(
                entry["hash"].encode(), entry["number"] - 1, size, path, root
            ):
                raise WorkError(
                    f"Entry {entry['number']} is not in the tree that the receipt names."
                )
    if not (claim := document.get("consistency")):
        return {document["tree_head"]}
    path = list(map(bytes.fromhex, claim["proof"]))
    if not merkle.is_consistent(*_required_tree_head(claim["tree_head"]), size, root, path):
        raise WorkError(f"The log has been rewritten since it had the head {claim['tree_head']}.")
    return {document["tree_head"], claim["tree_head"]}


def _required_tree_head(head: str) -> tuple[int, bytes]:
    if (parsed := parsed_tree_head(head)) is None:
        raise ValueError(head)
    return parsed


def _hex(hashes: list[bytes]) -> list[str]:
    return [one.hex() for one in hashes]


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


def _check_signature(key: Ed25519PublicKey, document: Json, digest: str, name: str) -> None:
    try:
        key.verify(bytes.fromhex(document["signature"]), digest.encode())
    except InvalidSignature:
        raise WorkError(f"{name} has been changed, or was not signed with this key.") from None


def _without(document: Json, field: str) -> Json:
    return {name: value for name, value in document.items() if name != field}
