from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class ForgetCall(_message.Message):
    __slots__ = ("kind", "values", "at", "method", "key", "dry_run")
    KIND_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    kind: str
    values: _containers.RepeatedScalarFieldContainer[str]
    at: str
    method: str
    key: str
    dry_run: bool
    def __init__(self, kind: _Optional[str] = ..., values: _Optional[_Iterable[str]] = ..., at: _Optional[str] = ..., method: _Optional[str] = ..., key: _Optional[str] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class IdCall(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class PurgeCall(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RetrainCall(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReportCall(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WriteOffCall(_message.Message):
    __slots__ = ("client",)
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    client: str
    def __init__(self, client: _Optional[str] = ...) -> None: ...

class TrainCall(_message.Message):
    __slots__ = ("rounds",)
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    rounds: int
    def __init__(self, rounds: _Optional[int] = ...) -> None: ...

class Document(_message.Message):
    __slots__ = ("id", "status", "json")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    id: str
    status: str
    json: str
    def __init__(self, id: _Optional[str] = ..., status: _Optional[str] = ..., json: _Optional[str] = ...) -> None: ...
