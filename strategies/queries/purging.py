"""Telling a client to delete its caches of purged rows, and every model but some."""

from collections.abc import Collection, Sequence

from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model
from unlearning.protocol.documents import DEFAULT_MODEL


def purge_instruction(
    purge: str,
    models: Sequence[Model],
    handles: Sequence[str],
    digests: Sequence[str],
    live: Collection[str] = (DEFAULT_MODEL,),
) -> Instruction:
    """The client confirms by repeating the random id `purge` in its header from then on.

    It keeps the parts of `models`, what it stores under `handles`, and published `digests`. It
    deletes all that it has of any model whose name is not among the `live` ones.
    """
    parts = [part.digest for model in models for part in model.parts.values()]
    arguments = {"id": purge, "parts": parts, "handles": list(handles), "models": list(digests)}
    return Instruction("purge", arguments=arguments | {"live": sorted(live)})
