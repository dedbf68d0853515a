"""Turning an instruction into a message: its header, and the tensors that the client lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from flwr.app import Message, RecordDict

from strategies import codec
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.context import JobContext
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.headers import (
    EMPTY_LIST,
    EXTRA_TENSORS,
    FORGOTTEN,
    RECOVERY,
    TENSORS,
    ServerHeader,
)
from unlearning.settings import Settings
from unlearning.tensors import size_in_bytes


class Encoded(NamedTuple):
    """A part, ready to be sent. Messages that carry the same one share it."""

    declared: TensorSpec
    packed: codec.Packed
    size: int


def encoded(name: str, part: Part) -> Encoded:
    tensors = part.load()
    declared = TensorSpec.like(part.kind, tensors)
    return Encoded(declared, codec.encode_group(name, tensors, declared), size_in_bytes(tensors))


@dataclass(frozen=True)
class MessageBuilder:
    settings: Settings
    secret: bytes
    model: str = DEFAULT_MODEL  # its name
    retired: bool = False
    base: str = ""  # the base's digest, once it is known
    text_base: str = ""  # that of retrieval's text model

    def content(self, step: str, **fields: Any) -> RecordDict:
        """A header alone."""
        settings = self.settings
        header = ServerHeader(
            step=step,
            model=self.model,
            retired=self.retired,
            recipe=settings.recipe().model_dump(
                by_alias=True, exclude_defaults=not self.base, exclude={"exclude"}
            ),
            base=self.base,
            text_base=self.text_base,
            secret=self.secret.hex(),
            deleted_rows=settings.deleted_rows,
            max_deleted_share=settings.max_deleted_share,
            min_count=settings.min_count,
            device=settings.device,
            simulation_state=settings.state,
            **fields,
        )
        return codec.encode(header, {}, {})

    def message(
        self,
        clients: ClientManager,
        client: str,
        instruction: Instruction,
        context: JobContext,
        kind: str,
        encode: Callable[[str, Part], Encoded] = encoded,
    ) -> tuple[Message, int]:
        """Returns also the bytes of its tensors."""
        member = clients.online[client]
        models = instruction.models
        parts = {part.digest: part for model in models for part in model.parts.values()}
        sent = {name: part for name, part in parts.items() if name not in member.header.holds}
        of_this_round = {TENSORS: instruction.tensors, EXTRA_TENSORS: instruction.extra_tensors}
        payloads = {
            name: encode(name, part) for name, part in (sent | of_this_round).items() if part
        }
        lists = {FORGOTTEN: context.forgotten.shared}
        if clients.nodes.recovery_list and clients.lacks_record(client):
            lists[RECOVERY] = clients.nodes.recovery_list
        held = clients.held_lists(client)
        content = self.content(
            instruction.step,
            arguments=instruction.arguments,
            round=instruction.round,
            continues=instruction.continues,
            rows=instruction.rows,
            recorded_round=context.last_rounds.get(client, 0),
            manifest=context.manifests.get(client),
            lists={n: one.changes(client, held.get(n, EMPTY_LIST)) for n, one in lists.items()},
            lifted=sorted(n for n in context.lifted if context.forgotten.shared.shows(n, client)),
            # A client hears only of the targets that concern it.
            purged=[t.to_json() for t in context.purged if t.reaches(client)],
            undoable=[t.to_json() for t in context.undoable if t.reaches(client)],
            targets=[t.to_json() for t in context.targets if t.reaches(client)],
            scratch=context.scratch,
            variant=context.variant,
            models=[[part.digest for part in model.parts.values()] for model in models],
            summaries=[model.summary for model in models],
            summary=context.summary,
            carries={name: one.declared for name, one in payloads.items()},
            expects=instruction.expects,
            attempt=instruction.attempt,
        )
        codec.attach(content, {name: one.packed for name, one in payloads.items()})
        message = Message(content, member.node, kind, ttl=self.settings.reply_seconds)
        return message, sum(one.size for one in payloads.values())
