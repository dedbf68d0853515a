"""A site's own record of what has left it: one JSON object for each reply."""

import json
from datetime import UTC, datetime
from pathlib import Path

from unlearning.protocol.documents import Json
from unlearning.protocol.headers import ServerHeader
from unlearning.tensors import Reply, digest, size_in_bytes

_ROTATED_AT_BYTES = 32 * 2**20


def record_sent(directory: Path, header: ServerHeader, reply: Reply) -> None:
    """Called before the reply leaves, so that nothing is sent that could not be recorded."""
    now = datetime.now(UTC)
    path = directory / "sent.jsonl"
    if path.exists() and path.stat().st_size > _ROTATED_AT_BYTES:
        path.rename(directory / f"sent-{now:%Y%m%d-%H%M%S}.jsonl")
    groups = [
        {
            "name": name,
            "kind": header.expects[name].kind,
            "tensors": len(tensors),
            "bytes": size_in_bytes(tensors),
            "digest": digest(tensors),
        }
        for name, tensors in reply.items()
    ]
    entry: Json = {"format": 1, "time": f"{now:%Y-%m-%dT%H:%M:%SZ}", "step": header.step}
    entry["model"] = header.model
    if header.attempt and groups:  # then its updates were masked, for a total of these
        entry |= {"summed_with": list(header.attempt.nonces), "label": header.attempt.label.hex()}
    with path.open("a") as file:
        print(json.dumps(entry | {"round": header.round, "sent": groups}), file=file)
