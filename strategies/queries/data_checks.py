"""Asking clients how their data stands to what they have trained on."""

from collections.abc import Iterable

import torch

from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from unlearning.errors import InputError, Unavailable, from_client
from unlearning.protocol.advice import forget_command
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import DataStatus, ManifestRecord
from unlearning.protocol.targets import ALL_DELETED, DELETED_WITHIN_SHARE, ROWS, Target
from unlearning.registry import erasing_method, load_method
from unlearning.tensors import unpacked_hashes

DATA_CHECK = Instruction("data")


class NothingDeleted(InputError):
    """A request for deleted rows finds none that it may take."""


def check_data(
    federation: Federation, context: JobContext, clients: Iterable[str]
) -> dict[str, DataStatus]:
    replies = federation.ask(dict.fromkeys(clients, DATA_CHECK), context)
    return {c: data for c in replies if (data := federation.clients.online[c].data) is not None}


def resolve_deleted(
    federation: Federation, context: JobContext, target: Target, method: str
) -> tuple[Target, ManifestRecord | None]:
    """The rows that a `deleted` target stands for.

    A client that has lost its manifest cannot name them. It then makes a new one from its disk,
    whose record is returned too. The model must be trained again on nothing else.
    """
    client = str(target.at)
    (most,) = target.values
    if client in context.gone:
        raise NothingDeleted(f"Client {client} has been forgotten as a whole.")
    if (data := check_data(federation, context, [client]).get(client)) is None:
        raise federation.waiting_for([client])
    if not data.readable or not (data.reconciled or most == ALL_DELETED):
        raise Unavailable(from_client(client, str(data.blocking)), [client])
    if not data.reconciled:
        return target, _rebuilt(federation, context, target, method)
    if not data.missing:
        raise NothingDeleted(f"Client {client} still holds every row that it has trained on.")
    if most == DELETED_WITHIN_SHARE:
        if data.missing > federation.settings.max_deleted_share * data.trained:
            raise NothingDeleted(from_client(client, str(data.blocking)))
    elif most != ALL_DELETED and data.missing > int(most):
        more = f"More than {most} rows are gone by now, so none was forgotten. {data.blocking}"
        raise InputError(from_client(client, more))

    keys = {"keys": torch.zeros(data.missing, 16, dtype=torch.uint8)}
    expects = {"deleted": TensorSpec.like("handle", keys, optional=True)}
    instruction = Instruction("list-deleted", expects)
    if not (listed := federation.ask({client: instruction}, context).get(client)):
        changing = "Its data changed while its deleted rows were listed. It is asked again."
        raise Unavailable(from_client(client, changing), [client])
    last = context.last_rounds[client]
    versions = (f"{key}@{last}" for key in unpacked_hashes(listed["deleted"]["keys"]))
    return Target(ROWS, tuple(versions), client), None


def _rebuilt(
    federation: Federation, context: JobContext, target: Target, method: str
) -> ManifestRecord:
    client = str(target.at)
    if load_method(method).guarantee != "exact":
        command = forget_command(target, erasing_method(target, federation.settings))
        why = f"It has lost its manifest, which only an exact method can make up for: {command}"
        raise InputError(from_client(client, why))
    if client not in federation.ask({client: Instruction("rebuild")}, context):
        raise federation.waiting_for([client])
    record = federation.clients.online[client].header.manifest
    assert record is not None
    return record
