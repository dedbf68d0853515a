"""The only way in and out of a Flower message. What was not declared does not pass.

A message is one header and some groups of tensors. The server's header declares the groups
that it carries and those that the reply may carry. Both ends check both directions.

A group travels as one array of bytes, its tensors in the order of their names. Flower would make
several calls for each tensor, and this leaves no room for anything but what was declared. Small
groups even share one record, since each array costs three calls on each leg of its way.

Messages of several models may travel as one bundle. Each is checked as if it had come alone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import ValidationError

from unlearning.protocol.declarations import TensorSpec, Undeclared, check
from unlearning.protocol.headers import ClientHeader, ServerHeader
from unlearning.tensors import Reply, Tensors, size_in_bytes

_HEADER = "header"
_PACKED = "packed"
_SMALL = "@small"
_SMALL_BYTES = 2**20
_BUNDLE = "@bundle"
Packed = bytes | ArrayRecord
_ARRAY_HEADER_BYTES = 128  # of the NumPy format, for an array of one dimension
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


def bundled(contents: Sequence[RecordDict]) -> RecordDict:
    """The small records of all share one, and their arrays get the place of their message."""
    small = ConfigRecord({"count": len(contents)})
    bundle = RecordDict({_BUNDLE: small})
    for place, content in enumerate(contents):
        for name, record in content.items():
            if isinstance(record, ConfigRecord):
                small.update({f"{place}/{name}/{key}": value for key, value in record.items()})
            else:
                bundle[f"{place}/{name}"] = record
    return bundle


def unbundled(content: RecordDict) -> list[RecordDict] | None:
    """None if it is no bundle."""
    if (small := content.config_records.get(_BUNDLE)) is None:
        return None
    count = small.get("count")
    if not (isinstance(count, int) and 0 < count < len(small)):
        raise Undeclared("its bundle is malformed")
    contents = {str(place): RecordDict() for place in range(count)}
    try:
        for key in (key for key in small if key != "count"):
            place, name, field = key.split("/", 2)
            contents[place].config_records.setdefault(name, ConfigRecord())[field] = small[key]
        for key in (key for key in content if key != _BUNDLE):
            place, name = key.split("/", 1)
            contents[place][name] = content[key]
    except (KeyError, ValueError):
        raise Undeclared("its bundle has undeclared entries") from None
    return list(contents.values())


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
    tensors = Tensors()
    start = 0
    if isinstance(packed, ArrayRecord):  # its own header, which the sender wrote, is not read
        packed = packed[_PACKED].data if list(packed) == [_PACKED] else b""
        start = _ARRAY_HEADER_BYTES
    if len(packed) != start + sum(sizes):
        raise Undeclared(f"{name} is not the {sum(sizes)} bytes that were declared")
    for (field, kind, shape), size in zip(fields, sizes, strict=True):
        read_as = np.uint8 if kind == np.bool_ else kind
        values = np.frombuffer(packed, read_as, math.prod(shape), start)
        tensors[field] = torch.from_numpy(values.astype(kind).reshape(shape))
        start = start + size
    return tensors
