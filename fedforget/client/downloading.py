"""Checking an export that has come from a server, and reading what an export says of itself."""

import json
import re
from pathlib import Path

from fedforget.client.verifying import public_key_in
from server_app.receipts import chain
from unlearning.errors import InputError, WorkError
from unlearning.export import files as names
from unlearning.export.files import Files
from unlearning.protocol.documents import DEFAULT_MODEL, Json

_IN_FOLDERS = re.compile(rf"({names.TEXT_MODEL}|{names.ADAPTERS}/\w[\w-]*)/\w[\w.-]*")


def verified(files: Files, pinned_key: Path) -> str:
    """The model's digest. Without a file at `pinned_key`, the key is taken on the word of TLS."""
    try:
        sent = files[names.PUBLIC_KEY]
        key = public_key_in(pinned_key.read_bytes() if pinned_key.exists() else sent, pinned_key)
        statement = json.loads(files[names.SIGNATURE])
        chain.require_signed(statement, key, f"The export, as checked with {pinned_key},")
        signed = {name: content for name, content in files.items() if name != names.SIGNATURE}
        is_whole = names.checksums(signed) == statement["files"]
        digest: str = json.loads(files[names.DESCRIPTION])["digest"]
        is_signed = digest == statement["model"] and re.fullmatch(r"sha256:[0-9a-f]{64}", digest)
    except (KeyError, ValueError, TypeError):
        is_whole = is_signed = False
    is_export = all(name in names.NAMES or _IN_FOLDERS.fullmatch(name) for name in files)
    if not (is_whole and is_signed and is_export):
        raise WorkError("The export is not what the server has signed, so it was not kept.")
    return digest


def identity_of(directory: Path) -> tuple[Json, str]:
    """What an export's holder asks the server, and the public key of its federation."""
    try:
        with names.opened(directory) as folder:
            description = json.loads((folder / names.DESCRIPTION).read_bytes())
            key_file = folder / names.PUBLIC_KEY
            key = key_file.read_text() if key_file.exists() else ""
        asked = {"model": description["digest"], "receipt_head": description["receipt_head"] or ""}
        asked["model_name"] = description.get("model_name", DEFAULT_MODEL)
        return {name: str(value) for name, value in asked.items()}, key
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{directory} is no export: it has no whole {names.DESCRIPTION}."
        ) from None
