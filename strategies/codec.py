"""The only way in and out of a Flower message. What was not declared does not pass.

A message is one header and some groups of tensors. The server's header declares the groups
that it carries and those that the reply may carry. Both ends check both directions.

A group travels as one array of bytes, its tensors in the order of their names. Flower would make
several calls for each tensor, and this leaves no room for anything but what was declared. Small
groups even share one record, since each array costs three calls on each leg of its way.
"""

import hashlib
import json
import math
import secrets
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unlearning.data.source import Description
from unlearning.errors import WorkError
from unlearning.privacy import fixed_point
from unlearning.privacy.roster import PublicKey, Roster
from unlearning.protocol.policy import SitePolicy
from unlearning.tensors import COUNT, Reply, Tensors, size_in_bytes

PROTOCOL = 6
Payload = Literal["adapter", "task-vector", "gradient"]
Aggregate = Literal[
    "count", "metric", "layer-score", "class-vote", "prototype", "histogram", "handle"
]
Kind = Payload | Aggregate
Reduce = Literal["sum", "mean", "each"]  # `each`: the server needs every client's own
RowChoice = Literal["new", "replay", "current"]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Name = Annotated[str, Field(min_length=1, max_length=1024)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){0,40}$")]
TENSORS, EXTRA_TENSORS = "tensors", "extra-tensors"
FORGOTTEN, RECOVERY = "forgotten", "recovery"  # the lists that clients keep copies of
EMPTY_LIST = "0" * 64  # its digest
THOROUGH, SUBTRACT = "thorough", "subtract"  # arguments of `locate`
RUNNING = "running"  # an argument of a replay that may go on from the site's last sums
READY, OPEN_SEEDS = "ready", "open-seeds"  # the steps before and after a masked one
MASKED = "masked"  # the one tensor of such a group
NOT_FINITE = "holds NaN or infinity"
_HEADER = "header"
_PACKED, _SMALL = "packed", "@small"
_SMALL_BYTES = 2**20
Packed = bytes | ArrayRecord
_ARRAY_HEADER_BYTES = 128  # of the NumPy format, for an array of one dimension


class Undeclared(WorkError):
    """A message differs from its declaration."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TensorSpec(_Strict):
    """Tensors that come all together or, if optional, not at all."""

    kind: Kind
    fields: dict[str, tuple[str, tuple[int, ...]]]  # by name: type and shape
    reduce: Reduce = "each"
    optional: bool = False

    @classmethod
    def like(
        cls, kind: Kind, example: Tensors, reduce: Reduce = "each", optional: bool = False
    ) -> Self:
        fields = {name: _type_and_shape(tensor) for name, tensor in example.items()}
        return cls(kind=kind, fields=fields, reduce=reduce, optional=optional)

    @classmethod
    def counted(cls, kind: Kind, example: Tensors, reduce: Reduce = "mean") -> Self:
        """A group with its sample count. A client without such samples leaves it out."""
        return cls.like(kind, {**example, COUNT: torch.tensor(0)}, reduce, optional=True)


def updates_among(declared: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The groups that secure aggregation masks: all but plain counts.

    It goes by their tensors, and not by their kind, which is only the server's word.
    """
    return {
        name: spec
        for name, spec in declared.items()
        if COUNT in spec.fields or any("float" in kind for kind, _ in spec.fields.values())
    }


def as_sent(
    declared: Mapping[str, TensorSpec], attempt: "Attempt | None"
) -> Mapping[str, TensorSpec]:
    """As a reply's groups travel. Masked, one that a client leaves out looks like any other."""
    if attempt is None:
        return declared
    sizes = {n: (s.kind, fixed_point.length(s.fields)) for n, s in updates_among(declared).items()}
    return dict(declared) | {
        name: TensorSpec(kind=kind, fields={MASKED: ("int64", (size,))}, reduce="sum")
        for name, (kind, size) in sizes.items()
    }


class Attempt(_Strict):
    """One try at a secure sum, with the members that must all answer."""

    roster: Roster
    nonces: dict[Name, Hex]  # by member

    @property
    def label(self) -> bytes:
        return hashlib.sha256(self.model_dump_json().encode()).digest()


def not_on_roster(client: str) -> str:
    return (
        "Its key for secure aggregation is not on the roster. `fedforget make-key KIT` at the "
        f"site prints it. Then run `fedforget provision --key {client}=KEY` where the kits were "
        "made, and give the server its kit again."
    )


class ListChanges(_Strict):
    entries: dict[str, Any] = {}  # by name; None removes one
    whole: bool = False  # whether all other entries are removed too
    digest: str = EMPTY_LIST  # of the list afterwards


def entry_hash(name: str, value: Any) -> int:
    """A list's digest is the XOR of these. It shows accidents, and is no defence against lies."""
    return int.from_bytes(
        hashlib.sha256(json.dumps([name, value], sort_keys=True).encode()).digest()
    )


class RecoveryRecord(_Strict):
    """What a client of release 0.1.0 kept in the place of the recovery list."""

    head: dict[str, str | int]  # the latest link of the receipt chain, with its signature
    sealed: str  # all that has been forgotten, which only the server can read or write


class ManifestRecord(_Strict):
    """What the server knows of a client's manifest, which lists the rows it has trained on."""

    # Drawn whenever a round changes the rows. Empty in a state of format 1, which has only `rows`.
    stamp: Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")] = ""
    round: Annotated[int, Field(ge=0)] = 0  # of that change
    first_round: Annotated[int, Field(ge=0)] = 0
    digest: Digest | None = None  # of the entries that are not purged
    rows: Annotated[int, Field(ge=0)] = 0  # trained on and not forgotten
    naming: Annotated[str, Field(max_length=4000)] = ""  # its settings for the columns of ids
    # With noise, the model's: the stamp of the client's last draw, and how often it began anew.
    release: Annotated[int, Field(ge=0)] = 0
    restarts: Annotated[int, Field(ge=0)] = 0


class DataStatus(_Strict):
    """How a client's data stands to what it has trained on."""

    trained: Annotated[int, Field(ge=0)] = 0  # rows that are not forgotten
    missing: Annotated[int, Field(ge=0)] = 0  # those of them that were deleted or edited
    lacking: Annotated[int, Field(ge=0)] = 0  # those that a replay without the targets needs
    readable: bool = True
    reconciled: bool = True  # whether its manifest is the one that the server has on record
    blocking: Annotated[str, Field(max_length=4000)] | None = None  # what keeps it from a replay
    left_out: Annotated[str, Field(max_length=4000)] | None = None  # rows that it cannot train on
    kept_out: Annotated[int, Field(ge=0)] = 0  # rows on disk that stay out because of requests
    recognised: Annotated[int, Field(ge=0)] = 0  # those of them that have other names by now
    seconds: Annotated[float, Field(ge=0, le=86_400)] = 0  # that finding this out took

    @property
    def ready(self) -> bool:
        """Whether it can replay its rounds."""
        return self.reconciled and not self.lacking


class ServerHeader(_Strict):
    """The server's header."""

    protocol: int = PROTOCOL
    # A message's id is its hash. Flower takes a reply from any node that knows that id.
    nonce: str = Field(default_factory=lambda: secrets.token_hex(16))
    step: str
    arguments: dict[str, Any] = {}
    round: int = 0
    rows: RowChoice = "current"
    recorded_round: int = 0  # the last one that this client is recorded in
    manifest: ManifestRecord | None = None  # as of that round
    deleted_rows: Literal["wait", "forget"] = "wait"
    max_deleted_share: float = 1
    recipe: dict[str, Any]
    base: str = ""
    text_base: str = ""
    secret: str
    min_count: int
    device: str
    simulation_state: str
    lists: dict[str, ListChanges] = {FORGOTTEN: ListChanges()}
    lifted: list[str] = []  # entries of the forgotten list that do not hold for this message
    purged: list[dict[str, Any]] = []  # beyond that list
    undoable: list[dict[str, Any]] = []  # the same, for what can still be undone
    targets: list[dict[str, Any]] = []
    scratch: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""  # names a run without the caches
    variant: int = 0
    models: list[list[Digest]] = []
    carries: dict[str, TensorSpec] = {}
    expects: dict[str, TensorSpec] = {}
    attempt: Attempt | None = None


class Hello(_Strict):
    simulated_clients: int | None
    data: Description | None
    policy: SitePolicy
    problem: Annotated[str, Field(max_length=4000)] | None = None
    recovery_record: RecoveryRecord | None = None
    recovery_list: dict[str, Any] = {}
    public_key: PublicKey | None = None  # for secure aggregation


class Taken(_Strict):
    """What keeps the rows that a target names out for good. `Target` explains the fields."""

    marks: list[Annotated[str, Field(pattern=r"^([0-9a-f]{16}){6,}$")]] = []
    owners: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = []
    shared: bool = False


class Failure(_Strict):
    # `obstructed` is `unavailable` for a cause that the site's engineer must remove.
    kind: Literal["input", "work", "unavailable", "obstructed", "resend", "stale"]
    message: Annotated[str, Field(max_length=4000)]


class ClientHeader(_Strict):
    """The client's header."""

    client: Name | None
    holds: Annotated[list[Digest], Field(max_length=10_000)] = []
    rows: Annotated[int, Field(ge=0)] | None = None  # trained on and not forgotten
    flops: Annotated[int, Field(ge=0)] = 0
    purge: Hex = ""  # the id of the last purge that it has carried out in full
    lists: dict[Name, Name] = {}  # the digests of its copies
    manifest: ManifestRecord | None = None  # the one that it has answered from
    data: DataStatus | None = None
    taken: list[Taken] = []  # for each target that it has located
    # After a search of all that it provides: empty, or why it could not search some of that.
    unsearched: Annotated[str, Field(max_length=4000)] | None = None
    described: Description | None = None  # its retained rows, if it was asked
    hello: Hello | None = None
    nonce: Hex = ""  # for its next attempt
    seeds: Annotated[dict[Name, Hex], Field(max_length=10_000)] = {}  # by member
    failure: Failure | None = None


HeaderT = TypeVar("HeaderT", ServerHeader, ClientHeader)


def encode(
    header: ServerHeader | ClientHeader, groups: Reply, declared: Mapping[str, TensorSpec]
) -> RecordDict:
    check(groups, declared)
    content = RecordDict({_HEADER: ConfigRecord({"json": header.model_dump_json(by_alias=True)})})
    attach(content, {name: _packed(tensors) for name, tensors in groups.items()})
    return content


def attach(content: RecordDict, groups: Mapping[str, Packed]) -> None:
    for name, packed in groups.items():
        if isinstance(packed, bytes):
            content.config_records.setdefault(_SMALL, ConfigRecord())[name] = packed
        else:
            content[name] = packed


def encode_group(name: str, tensors: Tensors, declared: TensorSpec) -> Packed:
    """One group alone, so that many messages can share it."""
    check({name: tensors}, {name: declared})
    return _packed(tensors)


def decode_header(content: RecordDict, kind: type[HeaderT]) -> HeaderT:
    record = content.config_records.get(_HEADER)
    text = record.get("json") if record is not None and len(record) == 1 else None
    if not isinstance(text, str):
        raise Undeclared("its header is missing or has undeclared entries")
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise Undeclared(f"its header has an undeclared or malformed field {where}") from None


def decode_groups(content: RecordDict, declared: Mapping[str, TensorSpec]) -> Reply:
    groups: Reply = {}
    for name, packed in _attached(content):
        if name not in declared or name in groups or not isinstance(packed, Packed):
            raise Undeclared(f"{name} was not declared")
        groups[name] = _unpacked(name, packed, declared[name])
    check(groups, declared)
    return groups


def payload_bytes(groups: Reply) -> int:
    return sum(map(size_in_bytes, groups.values()))


def to_record(tensors: Tensors) -> ArrayRecord:
    return ArrayRecord({name: Array(t.cpu().contiguous().numpy()) for name, t in tensors.items()})


def _attached(content: RecordDict) -> Iterator[tuple[str, object]]:
    for name, record in content.items():
        if name == _SMALL and isinstance(record, ConfigRecord):
            yield from record.items()
        elif name != _HEADER:
            yield name, record


def _packed(tensors: Tensors) -> Packed:
    arrays = [tensors[name].cpu().contiguous().numpy() for name in sorted(tensors)]
    pieces = [array.reshape(-1).view(np.uint8) for array in arrays]
    whole = np.concatenate([np.zeros(0, np.uint8), *pieces])
    return whole.tobytes() if len(whole) <= _SMALL_BYTES else ArrayRecord({_PACKED: Array(whole)})


def _unpacked(name: str, packed: Packed, group: TensorSpec) -> Tensors:
    fields = [(key, np.dtype(kind), shape) for key, (kind, shape) in sorted(group.fields.items())]
    sizes = [kind.itemsize * math.prod(shape) for _, kind, shape in fields]
    tensors, start = Tensors(), 0
    if isinstance(packed, ArrayRecord):  # its own header, which the sender wrote, is not read
        packed = packed[_PACKED].data if list(packed) == [_PACKED] else b""
        start = _ARRAY_HEADER_BYTES
    if len(packed) != start + sum(sizes):
        raise Undeclared(f"{name} is not the {sum(sizes)} bytes that were declared")
    for (field, kind, shape), size in zip(fields, sizes, strict=True):
        read_as = np.uint8 if kind == np.bool_ else kind
        values = np.frombuffer(packed, read_as, math.prod(shape), start)
        tensors[field], start = torch.from_numpy(values.astype(kind).reshape(shape)), start + size
    return tensors


def _type_and_shape(tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def check(groups: Reply, declared: Mapping[str, TensorSpec]) -> None:
    for name, group in declared.items():
        if name not in groups and not group.optional:
            raise Undeclared(f"{name} is missing")
    for name, tensors in groups.items():
        if name not in declared:
            raise Undeclared(f"{name} was not declared")
        kind, fields = declared[name].kind, declared[name].fields
        for field in sorted(fields.keys() ^ tensors.keys()):
            raise Undeclared(
                f"{name}/{field} {'is missing' if field in fields else 'was not declared'}"
            )
        for field, tensor in tensors.items():
            if (found := _type_and_shape(tensor)) != fields[field]:
                raise Undeclared(f"{name}/{field} is {found}, and {fields[field]} was declared")
            if tensor.is_floating_point() and not tensor.isfinite().all():
                raise Undeclared(
                    f"{name}/{field} {NOT_FINITE}. Training has diverged: lower the "
                    "learning rate, or check that client's data"
                )
            if (kind == "count" or field == COUNT) and (tensor < 0).any():
                raise Undeclared(f"{name}/{field} is a negative count")
