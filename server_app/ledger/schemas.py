"""The documents that callers get, as docs/reference.md explains them. Times are ISO 8601."""

from typing import Literal

from server_app.ledger.records import JobKind, Record
from unlearning.protocol.documents import Json, Seen, Status

Phase = Literal["starting", "training", "forgetting", "idle", "stopped"]


class RequestDocument(Record):
    """The fields of its `Result` stand beside these."""

    id: str
    reference: str | None
    target: str
    client: str | None
    requester: str
    method: str
    status: Status
    error: str | None
    nothing_held: bool
    waiting_for: list[str]
    received_at: str | None
    submitted_at: str | None
    batch_due: str | None = None  # only while it waits for its batch
    done_at: str | None
    undo_until: str | None
    purged_at: str | None
    purge_pending: list[str]
    deadline: str | None
    deadline_days: int | float
    age_days: float | None
    overdue: bool
    erased: bool
    erasure_overdue: bool
    unconfirmed: list[str]
    advice: str | None
    score: str


class JobDocument(Record):
    """The inputs and results of its `JobData` stand beside these."""

    id: str
    kind: JobKind
    status: Status
    error: str | None


class Summary(Record):
    """The fields with defaults are absent until the federation has been initialised."""

    format: int
    method: str | None
    phase: Phase
    model: str | None
    task: str = ""
    score: str = ""
    classes: list[str] = []
    reading: Json = {}
    clients: list[str] = []
    training: Json | None
    requests: list[Json]
    total: int = 0
    next: str | None = None
    not_erased: int = 0
    erasure_overdue: int = 0
    written_off: list[str] = []
    jobs: list[Json] = []
    receipt_head: str | None = None
    tree_head: str | None = None
    catching_up: bool = False
    privacy: Json | None = None
    server_sees: Seen | None = None
