"""The documents that callers get, as docs/reference.md explains them. Times are ISO 8601."""

from typing import Literal

from server_app.ledger.records import JobKind, Record
from unlearning.protocol.documents import CaseState, Guarantee, Json, Seen, Status

Phase = Literal["starting", "training", "forgetting", "idle", "stopped"]


class RequestDocument(Record):
    """The fields of its `Result` stand beside these."""

    id: str
    case: str | None
    model_name: str
    models: dict[str, Json] = {}  # with several: the same document, of each model's part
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


class NextStep(Record):
    who: Literal["officer", "operator", "site", "nobody"]
    what: str
    action: Literal["near", "correct", "retry", "take-back", "retrain", "purge", "send"] | None


class CaseDocument(Record):
    id: str
    reference: str | None
    target: str
    client: str | None
    person: str | None
    near: bool
    lookup: bool
    requester: str
    sheet: str | None
    sheet_row: int | None
    state: CaseState
    outcome: str
    request: str
    basis: str | None
    first_case: str | None
    guarantee: Guarantee | None
    samples: int | None
    untrained: int | None
    near_matches: int
    without_subject: int
    unmatched: int
    unconfirmed: dict[str, str]
    received_at: str | None
    opened_at: str | None
    deadline: str | None
    extension: str | None
    overdue: bool
    batch_due: str | None
    served_at: str | None
    removed_at: str | None
    undo_until: str | None
    purged: bool
    erased_at: str | None
    obstacle: str | None
    held_by: list[str]
    step: NextStep | None
    error: str | None
    advice: str | None
    letter: str | None
    sent_at: str | None
    models: list[Json]  # how it stands in each
    # Only where one case is asked for.
    requests: list[Json] = []
    changes: list[Json] = []
    same_reference: list[str] = []
    same_person: list[str] = []
    references: dict[str, str | None] = {}


class CaseList(Record):
    format: int
    cases: list[CaseDocument]
    total: int
    next: str | None
    counts: dict[str, int]
    held_up: dict[str, dict[str, int]]


class JobDocument(Record):
    """The inputs and results of its `JobData` stand beside these."""

    id: str
    kind: JobKind
    model_name: str
    status: Status
    error: str | None


class Summary(Record):
    """The fields with defaults are absent until the federation has been initialised."""

    format: int
    method: str | None
    phase: Phase
    model: str | None
    model_name: str = ""
    models: list[str] = []  # those that are not retired
    task: str = ""
    score: str = ""
    classes: list[str] = []
    forgotten_classes: list[str] = []
    test_score: float | None = None
    evaluation: Json | None = None  # its figures and notes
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


class ModelDocument(Record):
    name: str
    state: Literal["training", "ready", "retiring", "retired"]
    method: str
    task: str
    score: str
    data_set: str
    label_column: str
    model: str | None
    test_score: float | None
    evaluation: Json | None
    epsilon: float | None
    clients: list[str]
    added_at: str | None
    retired_at: str | None
    retirement: str | None  # the request
    error: str | None  # why its first training waits


class ModelList(Record):
    format: int
    models: list[ModelDocument]
