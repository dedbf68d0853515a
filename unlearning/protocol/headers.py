"""The headers of the server's message and of a client's reply."""

import hashlib
import json
import secrets
from typing import Annotated, Any, Literal

from pydantic import Field

from unlearning.data.source import Description
from unlearning.data.tables.agreement import Sketch
from unlearning.privacy.roster import PublicKey, Roster
from unlearning.protocol.declarations import Strict, TensorSpec
from unlearning.protocol.documents import DEFAULT_MODEL, MODEL_NAME
from unlearning.protocol.policy import SitePolicy
from unlearning.summary.rounded import Summary

PROTOCOL = 8
RowChoice = Literal["new", "replay", "current"]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Name = Annotated[str, Field(min_length=1, max_length=1024)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){0,40}$")]
TENSORS = "tensors"
EXTRA_TENSORS = "extra-tensors"
# The lists that clients keep copies of.
FORGOTTEN = "forgotten"
RECOVERY = "recovery"
EMPTY_LIST = "0" * 64  # its digest


class Attempt(Strict):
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


class ListChanges(Strict):
    entries: dict[str, Any] = {}  # by name; None removes one
    whole: bool = False  # whether all other entries are removed too
    digest: str = EMPTY_LIST  # of the list afterwards


def entry_hash(name: str, value: Any) -> int:
    """A list's digest is the XOR of these. It shows accidents, and is no defence against lies."""
    return int.from_bytes(
        hashlib.sha256(json.dumps([name, value], sort_keys=True).encode()).digest()
    )


class RecoveryRecord(Strict):
    """What a site has from format 1 in the place of the recovery list. Only the server opens it."""

    head: dict[str, str | int]  # the latest link of the receipt chain, with its signature
    sealed: str  # all that has been forgotten, which only the server can read or write


class ManifestRecord(Strict):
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


class DataStatus(Strict):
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


class ServerHeader(Strict):
    """The server's header."""

    protocol: int = PROTOCOL
    # A message's id is its hash. Flower takes a reply from any node that knows that id.
    nonce: str = Field(default_factory=lambda: secrets.token_hex(16))
    step: str
    arguments: dict[str, Any] = {}
    round: int = 0
    continues: bool = False  # whether an earlier round of the same phase has gone before
    rows: RowChoice = "current"
    recorded_round: int = 0  # the last one that this client is recorded in
    manifest: ManifestRecord | None = None  # as of that round
    deleted_rows: Literal["wait", "forget"] = "wait"
    max_deleted_share: float = 1
    model: Annotated[str, Field(pattern=f"^{MODEL_NAME}$")] = DEFAULT_MODEL  # its name
    retired: bool = False  # then there is nothing to do but to purge it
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
    summaries: list[Summary | None] = []  # of those models
    summary: Summary | None = None  # for all else that the step computes
    carries: dict[str, TensorSpec] = {}
    expects: dict[str, TensorSpec] = {}
    attempt: Attempt | None = None


class Hello(Strict):
    simulated_clients: int | None
    data: Description | None
    sketches: tuple[Sketch, ...] = ()  # of its features, unless it is simulated
    policy: SitePolicy
    problem: Annotated[str, Field(max_length=4000)] | None = None
    recovery_record: RecoveryRecord | None = None
    recovery_list: dict[str, Any] = {}
    public_key: PublicKey | None = None  # for secure aggregation


class Taken(Strict):
    """What keeps the rows that a target names out for good. `Target` explains the fields."""

    marks: list[Annotated[str, Field(pattern=r"^([0-9a-f]{16}){6,}$")]] = []
    owners: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = []
    shared: bool = False


class Failure(Strict):
    # `obstructed` is `unavailable` for a cause that the site's engineer must remove.
    kind: Literal["input", "work", "unavailable", "obstructed", "declined", "resend", "stale"]
    message: Annotated[str, Field(max_length=4000)]


class ClientHeader(Strict):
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
    groups: Annotated[list[str], Field(max_length=100)] = []  # the values that it has grouped by
    hello: Hello | None = None
    nonce: Hex = ""  # for its next attempt
    seeds: Annotated[dict[Name, Hex], Field(max_length=10_000)] = {}  # by member
    failure: Failure | None = None
