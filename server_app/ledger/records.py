"""What the ledger keeps as JSON: a request's result, and each kind of job."""

from enum import StrEnum
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict

from unlearning.protocol.documents import Guarantee, Json, Seen


class Record(BaseModel):
    """Only the fields that were set are stored, because readers test whether one is present."""

    model_config = ConfigDict(frozen=True, extra="allow")  # what another release stored stays

    def stored(self) -> Json:
        return self.model_dump(mode="json", exclude_unset=True)

    def but(self, **changes: Any) -> Self:
        assert changes.keys() <= type(self).model_fields.keys(), changes
        return self.model_validate(self.stored() | changes)


class Audit(Record):
    verdict: str = "inconclusive"
    reason: str = ""
    tests: list[Json] = []
    false_alarm: float | None = None
    time_to_forget: float | None = None
    pending: bool = False
    stale: bool = False
    by_construction: bool = False


class Result(Record):
    """Empty until the request is served. docs/reference.md explains the fields."""

    guarantee: Guarantee | None = None
    served_by: str | None = None
    reconciled: list[str] | None = None
    unconfirmed: list[str] = []
    rebuilt: bool = False
    samples: int = 0
    untrained: int = 0  # its other rows, such as held-out ones
    first_round: int = 1  # of training in which one of them was used
    uncounted: bool = False  # whether it took rows that are not among `samples`
    unmatched: int = 0
    unmatched_positions: list[int] = []
    near_matches: int = 0
    same_content: int = 0
    without_subject: int = 0
    note: str | None = None
    model_before: str = ""
    model_after: str = ""
    batch_size: int = 1
    rounds: int = 0  # the other fields of a `Cost` stand beside it
    findings: Json = {}
    metrics: dict[str, Json] | None = None  # by model
    audit: Audit = Audit()
    fallback: Literal["pending", "done", "failed"] | None = None
    upgraded_from: Json | None = None
    privacy: Json | None = None  # only with noise or secure aggregation
    server_saw: Seen | None = None  # only if rows left the model
    repeated_as: str = ""  # the request by which it was sent again
    retired: bool = False  # whether the data went with the whole model
    # Of a request for access.
    holders: dict[str, int] = {}  # `samples`, by client
    earlier: Json | None = None  # what remains of rows that requests have taken

    @property
    def was_tuned(self) -> bool:
        """Whether any client's held-out rows may have shaped the model, as they choose SATA's λ."""
        return "lambda" in self.findings

    @property
    def misses(self) -> Json:
        """The rows that stay although they may be meant, if they were counted."""
        names = {"near_matches", "same_content", "without_subject"}
        return self.model_dump(include=names, exclude_unset=True)


class JobKind(StrEnum):
    TRAIN = "train"
    FORGET = "forget"
    RETRAIN = "retrain"
    AUDIT = "audit"
    UNDO = "undo"
    PURGE = "purge"
    WRITE_OFF = "write-off"
    FOLLOW = "follow"
    LOOKUP = "lookup"


class JobData(Record):
    """A job's inputs come first. The fields that follow are set as it goes on."""

    kind: ClassVar[JobKind]


class TrainJob(JobData):
    kind = JobKind.TRAIN
    rounds: int
    classes: list[str] = []  # to add first
    admitted: dict[str, int] = {}
    left_out: dict[str, str] = {}
    kept_out: dict[str, int] = {}  # rows on disk that stay out because of requests
    recognised: dict[str, int] = {}  # those of them that have other ids or subjects by now
    still_held: dict[str, str] = {}  # how the model has rows that are no longer on disk
    scores: Json = {}
    score: str = ""  # their name


class ForgetJob(JobData):
    kind = JobKind.FORGET
    requests: list[str]
    published: bool = False  # then only the measuring remains


class LookupJob(JobData):
    kind = JobKind.LOOKUP
    requests: list[str]


class RetrainJob(JobData):
    kind = JobKind.RETRAIN
    recovered: list[Json] | None = None  # after a restore from a backup: the requests it lost
    lost_head: str = ""
    upgraded: list[str] | None = None  # once it has published
    cost: Json = {}


class AuditJob(JobData):
    kind = JobKind.AUDIT
    request: str


class UndoJob(JobData):
    kind = JobKind.UNDO
    request: str
    warning: str = ""


class PurgeJob(JobData):
    kind = JobKind.PURGE
    all: bool  # or the requests whose time for undoing has run out
    through: str = ""  # or this request, and those that were served before it or with it
    begun: bool = False
    purged: list[str] = []


class WriteOffJob(JobData):
    kind = JobKind.WRITE_OFF
    client: str
    written_off: list[str] = []


class FollowJob(JobData):
    kind = JobKind.FOLLOW


JOBS = {data.kind: data for data in JobData.__subclasses__()}
