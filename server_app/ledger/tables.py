"""The ledger's tables. A change here needs a migration in `migrations/versions`.

The migrations also have the triggers, and further indexes.
"""

import secrets
import time
from typing import Any, ClassVar, TypeVar

from sqlalchemy import (
    JSON,
    Dialect,
    Double,
    PrimaryKeyConstraint,
    String,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from server_app.ledger.records import JobData, JobKind, Result, RetrainJob
from unlearning.protocol.documents import DEFAULT_MODEL, LOOKUP, Json, Status
from unlearning.protocol.targets import Target

JobT = TypeVar("JobT", bound=JobData)
# Why no purge is awaited from a client, which may still hold something.
WRITTEN_OFF = "written-off"
DEPARTED = "departed"
UNCHECKED = ""  # a value of `unfollowed`: the recipe has yet to be compared with the retained rows


def new_id() -> str:
    return secrets.token_hex(6)


class _ResultJson(TypeDecorator[Result]):
    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: Result | None, dialect: Dialect) -> Json | None:
        return value.stored() if value else None

    def process_result_value(self, value: Json | None, dialect: Dialect) -> Result:
        return Result.model_validate(value)

    def compare_values(self, x: Any, y: Any) -> bool:
        return x is y  # results that differ only in which fields are set count as equal


class Table(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        float: Double,  # SQLAlchemy's own choice depends on its version
        Json: JSON(none_as_null=True),
        **dict.fromkeys((list[str], list[list[str]], list[Json]), JSON),
        **dict.fromkeys((Status, JobKind), String),
    }


class OfModel:
    """A model's session sees only that model's rows. See `models/scope.py`."""

    model_name: Mapped[str] = mapped_column(default=DEFAULT_MODEL)


class Part(OfModel):
    """A request or a job has a row for each model that it reaches, all with the same id."""

    id: Mapped[str] = mapped_column(default=new_id)
    speaks: Mapped[bool] = mapped_column(default=True)  # for all: the one that is furthest behind


class Facts(Table):
    """The federation's one row. It exists once the settings and the data have been checked."""

    __tablename__ = "facts"
    number: Mapped[int] = mapped_column(primary_key=True)
    settings: Mapped[Json]  # those that were stated, and are no part of a recipe
    simulated_clients: Mapped[int | None]
    identity: Mapped[str | None]  # the copy of the state that wrote this
    lost_heads: Mapped[list[str]] = mapped_column(default=list)  # of chains that restores cut off
    confirmed: Mapped[str | None]  # the copy of the state that the clients last found up to date
    fingerprints: Mapped[Json] = mapped_column(default=dict)  # of the keys
    letterheads: Mapped[Json] = mapped_column(default=dict)  # by site, and "" for the operator's


class ModelFacts(Table):
    """A model's recipe, its training, and its dealings with the sites."""

    __tablename__ = "models"
    name: Mapped[str] = mapped_column(primary_key=True)
    recipe: Mapped[Json]
    base: Mapped[str]  # its digest
    text_base: Mapped[str] = mapped_column(default="")  # the digest of retrieval's text model
    history: Mapped[list[list[str]]] = mapped_column(default=list, deferred=True)
    curve: Mapped[list[Json]] = mapped_column(default=list, deferred=True)  # of the training
    training: Mapped[Json | None]
    evaluation: Mapped[Json | None] = mapped_column(deferred=True)  # the latest, until a purge
    manifests: Mapped[Json] = mapped_column(default=dict, deferred=True)  # a record by client
    announced: Mapped[str | None]  # the digest in the latest notification
    added_at: Mapped[float] = mapped_column(default=0)  # 0 for the first
    retired_at: Mapped[float | None]
    clients: Mapped[list[str]] = mapped_column(default=list)
    # By `exclude`, by recovery, or by the requests from before it was added.
    excluded: Mapped[list[Json]] = mapped_column(default=list, deferred=True)
    purges: Mapped[int] = mapped_column(default=0)  # it orders them, and proves nothing
    purge_id: Mapped[str | None] = mapped_column(default="")  # of the latest; None if it had none
    recipients: Mapped[list[str]] = mapped_column(default=list)  # sites that may have an export
    written_off: Mapped[list[str]] = mapped_column(default=list)  # no purge waits for these


class Request(Part, Table):
    __tablename__ = "requests"
    __table_args__ = (UniqueConstraint("id", "model_name"), UniqueConstraint("requester", "key"))
    # Of a new one, until `models/parts.py` has given it a row for each model.
    is_for_all = False
    keeps_method = False  # or else each model uses its own

    number: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[str | None] = mapped_column(index=True)  # None only until its first commit
    requester: Mapped[str]
    key: Mapped[str | None]
    target: Mapped[Json] = mapped_column(deferred=True)
    shown: Mapped[str]
    client: Mapped[str | None]  # the one client that it concerns, if so
    method: Mapped[str]
    submitted_at: Mapped[float] = mapped_column(default=lambda: time.time())
    # Copies of its case's three, for its receipt and for the sites' recovery lists.
    reference: Mapped[str | None]
    received_at: Mapped[float | None]
    due_at: Mapped[float]
    # For the letter: the hash of its one person's id and, after spaces, those of the id's folds.
    subject_hash: Mapped[str | None]

    status: Mapped[Status] = mapped_column(default=Status.QUEUED, index=True)
    error: Mapped[str | None]
    outstanding: Mapped[bool] = mapped_column(default=False)  # failed, and still to be dealt with
    standing: Mapped[str]  # `standing.standing_of`, as of its last change
    announced: Mapped[str | None]  # how it stood at its latest notification
    alone: Mapped[bool] = mapped_column(default=False)  # its batch failed, so it is tried singly
    waiting_for: Mapped[list[str]] = mapped_column(default=list)
    retry_at: Mapped[float | None]

    matched: Mapped[Json | None] = mapped_column(deferred=True)  # the target, less unknown ids
    result: Mapped[Result] = mapped_column(_ResultJson, default=Result())
    evidence: Mapped[Json] = mapped_column(default=dict, deferred=True)  # for the report
    done_at: Mapped[float | None]
    purge: Mapped[int | None]  # the number of the purge that has begun on it
    purged_at: Mapped[float | None]
    purge_pending: Mapped[list[str]] = mapped_column(default=list)
    unpurged: Mapped[Json] = mapped_column(default=dict)  # by client: why it is not waited for
    # The version that made it exact, for as long as an earlier one that holds its data is kept.
    exact_from: Mapped[int | None]
    # Set until the recipe is known to hold nothing of its rows: UNCHECKED, or an obstacle.
    unfollowed: Mapped[str | None]
    # A trigger raises it above all others whenever a request changes.
    revision: Mapped[int] = mapped_column(default=0)

    @property
    def taken(self) -> Target:
        """What it matched or, if it was never served, what it asks for."""
        return Target.from_json(self.matched or self.target)

    @property
    def is_lookup(self) -> bool:
        """Whether it asks what is held of a person, and changes nothing."""
        return self.method == LOOKUP


class CaseColumns:
    """What filters and counts ask about. `cases/keeping.py` derives it from the requests."""

    client: Mapped[str] = mapped_column(default="")  # the one that it concerns, if so
    state: Mapped[str] = mapped_column(default="")
    obstacle: Mapped[str] = mapped_column(default="")
    held_by: Mapped[list[str]] = mapped_column(default=list)  # the sites that are that obstacle
    letter: Mapped[str] = mapped_column(default="")
    urgent_at: Mapped[float] = mapped_column(default=0)  # its deadline; 0 if nothing is left to do


class Case(CaseColumns, Table):
    """One person's matter, or one category's or site's. Requests are its attempts."""

    __tablename__ = "cases"
    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)  # that of the request which opened it
    requester: Mapped[str]
    opened_at: Mapped[float]
    reference: Mapped[str | None]
    received_at: Mapped[float | None]  # if it was stated
    due_at: Mapped[float]  # its deadline, which no later setting moves
    extension: Mapped[str | None]  # why the deadline was extended, if it was
    sheet: Mapped[str | None]  # a hash of the sheet that it came from
    sheet_row: Mapped[int | None]
    sent: Mapped[Json | None]  # when its letter was last sent, and what that said
    # These are derived too.
    request: Mapped[str] = mapped_column(default="")  # the attempt that says what it asks for
    basis: Mapped[str | None]  # the request on which its answer rests, which may be another's
    person: Mapped[str | None]  # the pseudonym, if it is about one person
    answer: Mapped[str] = mapped_column(default="")  # it differs whenever the letter's gist does


class CaseCount(CaseColumns, Table):
    """Triggers count the cases with the same such columns, so that no page has to."""

    __tablename__ = "case_counts"
    number: Mapped[int] = mapped_column(primary_key=True)
    cases: Mapped[int]


class CaseChange(Table):
    __tablename__ = "case_changes"
    number: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[str] = mapped_column(index=True)
    time: Mapped[float] = mapped_column(default=lambda: time.time())
    by: Mapped[str]
    change: Mapped[str]
    details: Mapped[Json]


class Subject(Table):
    """Triggers list the people of each request, also in the other spellings that it took."""

    __tablename__ = "subjects"
    pseudonym: Mapped[str] = mapped_column(primary_key=True)
    request: Mapped[int] = mapped_column(primary_key=True)


class Job(Part, Table):
    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("id", "model_name"),)
    number: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[JobKind]
    requester: Mapped[str]
    arguments: Mapped[Json]  # a `JobData` of its kind
    after_request: Mapped[int]  # requests up to this number go first, and later ones after it
    status: Mapped[Status] = mapped_column(default=Status.QUEUED, index=True)
    error: Mapped[str | None]

    def read(self, kind: type[JobT]) -> JobT:
        return kind.model_validate(self.arguments)

    @property
    def recovers(self) -> bool:
        """Whether it catches up after a restore from a backup."""
        return self.kind == JobKind.RETRAIN and self.read(RetrainJob).recovered is not None


class Version(OfModel, Table):
    """A published model. The last is current; the others remain for undo, until a purge."""

    __tablename__ = "versions"
    number: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str]
    model: Mapped[Json]
    rounds: Mapped[int]  # of training, in all
    rows: Mapped[Json]  # by client: the rows that it has trained on and not forgotten
    requests: Mapped[list[str]]  # the batch that made it from the one before; none for training
    retrained: Mapped[bool] = mapped_column(default=False)  # made by a job of retraining
    score: Mapped[float | None]  # on the test rows, if it has been measured


class Publication(Table):
    """A model that was once the current one, and so may have been exported."""

    __tablename__ = "publications"
    digest: Mapped[str] = mapped_column(primary_key=True)
    entry: Mapped[int] = mapped_column(primary_key=True)  # the last of the receipts at that time
    rounds: Mapped[int]


class VersionPart(Table):
    """Triggers keep these in step with the versions' models."""

    __tablename__ = "version_parts"
    version: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)


class Checkpoint(OfModel, Table):
    __tablename__ = "checkpoints"
    __table_args__ = (PrimaryKeyConstraint("name", "model_name"),)
    name: Mapped[str]
    model: Mapped[Json]
    answered: Mapped[list[list[str]]]
    cost: Mapped[Json]
    curve: Mapped[list[Json]] = mapped_column(default=list)
    manifests: Mapped[Json] = mapped_column(default=dict)


class ReceiptEntry(Table):
    __tablename__ = "receipts"
    number: Mapped[int] = mapped_column(primary_key=True)
    request: Mapped[str] = mapped_column(index=True)
    entry: Mapped[Json]


class TreeNode(Table):
    """A complete subtree of the Merkle tree over the receipts' entries."""

    __tablename__ = "tree"
    level: Mapped[int] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    hash: Mapped[bytes]


class Token(Table):
    __tablename__ = "tokens"
    name: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    client: Mapped[str | None]
    revoked: Mapped[bool] = mapped_column(default=False)


class SignIn(Table):
    """A session of the console, or a link that begins one."""

    __tablename__ = "sign_ins"
    hash: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]  # its hash
    is_link: Mapped[bool]
    expires_at: Mapped[float]


class Notification(Table):
    __tablename__ = "notifications"
    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str]
    body: Mapped[Json]


class Webhook(Table):
    __tablename__ = "webhooks"
    url: Mapped[str] = mapped_column(primary_key=True)
    delivered: Mapped[int]  # the notifications up to this number
