from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ForgetCall(_message.Message):
    __slots__ = ("kind", "values", "at", "method", "key", "dry_run", "near", "reference", "received", "model")
    KIND_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    NEAR_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    kind: str
    values: _containers.RepeatedScalarFieldContainer[str]
    at: str
    method: str
    key: str
    dry_run: bool
    near: bool
    reference: str
    received: str
    model: str
    def __init__(self, kind: _Optional[str] = ..., values: _Optional[_Iterable[str]] = ..., at: _Optional[str] = ..., method: _Optional[str] = ..., key: _Optional[str] = ..., dry_run: _Optional[bool] = ..., near: _Optional[bool] = ..., reference: _Optional[str] = ..., received: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class LookupCall(_message.Message):
    __slots__ = ("subject", "at", "key", "reference", "received")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    subject: str
    at: str
    key: str
    reference: str
    received: str
    def __init__(self, subject: _Optional[str] = ..., at: _Optional[str] = ..., key: _Optional[str] = ..., reference: _Optional[str] = ..., received: _Optional[str] = ...) -> None: ...

class AddModelCall(_message.Message):
    __slots__ = ("name", "settings")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    settings: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., settings: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ModelsCall(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RetireModelCall(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class IdCall(_message.Message):
    __slots__ = ("id", "model")
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    id: str
    model: str
    def __init__(self, id: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class StatusCall(_message.Message):
    __slots__ = ("id", "page", "model")
    ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    id: str
    page: PageCall
    model: str
    def __init__(self, id: _Optional[str] = ..., page: _Optional[_Union[PageCall, _Mapping]] = ..., model: _Optional[str] = ...) -> None: ...

class PageCall(_message.Message):
    __slots__ = ("limit", "before", "only", "client", "reference", "subject")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    before: str
    only: str
    client: str
    reference: str
    subject: str
    def __init__(self, limit: _Optional[int] = ..., before: _Optional[str] = ..., only: _Optional[str] = ..., client: _Optional[str] = ..., reference: _Optional[str] = ..., subject: _Optional[str] = ...) -> None: ...

class CasesCall(_message.Message):
    __slots__ = ("limit", "after", "only", "client", "held_by", "sheet", "search")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    ONLY_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    HELD_BY_FIELD_NUMBER: _ClassVar[int]
    SHEET_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    limit: int
    after: str
    only: str
    client: str
    held_by: str
    sheet: str
    search: str
    def __init__(self, limit: _Optional[int] = ..., after: _Optional[str] = ..., only: _Optional[str] = ..., client: _Optional[str] = ..., held_by: _Optional[str] = ..., sheet: _Optional[str] = ..., search: _Optional[str] = ...) -> None: ...

class CorrectCall(_message.Message):
    __slots__ = ("id", "subject", "at", "received", "reference")
    ID_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    id: str
    subject: str
    at: str
    received: str
    reference: str
    def __init__(self, id: _Optional[str] = ..., subject: _Optional[str] = ..., at: _Optional[str] = ..., received: _Optional[str] = ..., reference: _Optional[str] = ...) -> None: ...

class RetryCall(_message.Message):
    __slots__ = ("id", "near", "method")
    ID_FIELD_NUMBER: _ClassVar[int]
    NEAR_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    id: str
    near: bool
    method: str
    def __init__(self, id: _Optional[str] = ..., near: _Optional[bool] = ..., method: _Optional[str] = ...) -> None: ...

class ExtendCall(_message.Message):
    __slots__ = ("id", "until", "reason")
    ID_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    id: str
    until: str
    reason: str
    def __init__(self, id: _Optional[str] = ..., until: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class SentCall(_message.Message):
    __slots__ = ("id", "state")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: str
    def __init__(self, id: _Optional[str] = ..., state: _Optional[str] = ...) -> None: ...

class ImportCall(_message.Message):
    __slots__ = ("rows", "method", "dry_run")
    class Row(_message.Message):
        __slots__ = ("number", "subject", "at", "reference", "received", "problem")
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        SUBJECT_FIELD_NUMBER: _ClassVar[int]
        AT_FIELD_NUMBER: _ClassVar[int]
        REFERENCE_FIELD_NUMBER: _ClassVar[int]
        RECEIVED_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        number: int
        subject: str
        at: str
        reference: str
        received: str
        problem: str
        def __init__(self, number: _Optional[int] = ..., subject: _Optional[str] = ..., at: _Optional[str] = ..., reference: _Optional[str] = ..., received: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...
    ROWS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[ImportCall.Row]
    method: str
    dry_run: bool
    def __init__(self, rows: _Optional[_Iterable[_Union[ImportCall.Row, _Mapping]]] = ..., method: _Optional[str] = ..., dry_run: _Optional[bool] = ...) -> None: ...

class LetterCall(_message.Message):
    __slots__ = ("id", "subject")
    ID_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    id: str
    subject: str
    def __init__(self, id: _Optional[str] = ..., subject: _Optional[str] = ...) -> None: ...

class ExportCall(_message.Message):
    __slots__ = ("unconfirmed", "model")
    UNCONFIRMED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    unconfirmed: bool
    model: str
    def __init__(self, unconfirmed: _Optional[bool] = ..., model: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("file", "data")
    FILE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    file: str
    data: bytes
    def __init__(self, file: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class ErasuresCall(_message.Message):
    __slots__ = ("model", "receipt_head", "model_name")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_HEAD_FIELD_NUMBER: _ClassVar[int]
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    model: str
    receipt_head: str
    model_name: str
    def __init__(self, model: _Optional[str] = ..., receipt_head: _Optional[str] = ..., model_name: _Optional[str] = ...) -> None: ...

class ReceiptCall(_message.Message):
    __slots__ = ("id", "head")
    ID_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    id: str
    head: str
    def __init__(self, id: _Optional[str] = ..., head: _Optional[str] = ...) -> None: ...

class PurgeCall(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RetrainCall(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class EvaluateCall(_message.Message):
    __slots__ = ("threshold", "positive", "by", "model")
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    threshold: float
    positive: str
    by: str
    model: str
    def __init__(self, threshold: _Optional[float] = ..., positive: _Optional[str] = ..., by: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class ReportCall(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class WriteOffCall(_message.Message):
    __slots__ = ("client",)
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    client: str
    def __init__(self, client: _Optional[str] = ...) -> None: ...

class TrainCall(_message.Message):
    __slots__ = ("rounds", "classes", "model")
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    rounds: int
    classes: _containers.RepeatedScalarFieldContainer[str]
    model: str
    def __init__(self, rounds: _Optional[int] = ..., classes: _Optional[_Iterable[str]] = ..., model: _Optional[str] = ...) -> None: ...

class Document(_message.Message):
    __slots__ = ("id", "status", "json")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    id: str
    status: str
    json: str
    def __init__(self, id: _Optional[str] = ..., status: _Optional[str] = ..., json: _Optional[str] = ...) -> None: ...
