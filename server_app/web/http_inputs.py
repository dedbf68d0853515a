"""What the calls of the HTTP API take, in their bodies and their URLs."""

from typing import Literal

from pydantic import BaseModel, Field

from server_app.service.api import MAX_ROUNDS
from unlearning.protocol.documents import CASE_FILTERS, FILTERS, MAX_PAGE, PAGE
from unlearning.settings import Value


class _Input(BaseModel, extra="forbid", str_max_length=4096):
    """Whatever is not understood is refused, as is text that is not Unicode."""


class Forget(_Input, strict=True):
    kind: Literal["subject", "samples", "class", "client", "deleted"]
    values: list[str] = Field(description="Ids, class names or clients: at most 100,000.")
    at: str | None = Field(None, description="Confines it to this client.")
    method: str = Field("", description="Empty for the federation's.")
    key: str = Field("", description="Repeating a key returns the first request.")
    dry_run: bool = Field(False, description="Report what would happen, and queue nothing.")
    near: bool = Field(False, description="Take the near matches too.")
    reference: str = Field("", description="Such as a ticket's number. It is stored and shown.")
    received: str = Field("", description="In ISO 8601. The deadline runs from then.")
    model: str = Field("", description="For a class, samples or deleted rows.")


class Lookup(_Input):
    subject: str = Field(pattern=r"\S", description="A person's id.")
    at: str | None = Field(None, description="Confines it to this client.")
    key: str = Field("", description="Repeating a key returns the first case.")
    reference: str = ""
    received: str = ""


class NewModel(_Input):
    name: str = Field(description="Up to 40 small letters, digits and hyphens.")
    settings: dict[str, Value] = Field({}, max_length=200, description="As on the command line.")


class Filters(_Input):
    only: str = Field("", json_schema_extra={"enum": ["", *FILTERS]})
    client: str = ""
    reference: str = ""


class Paged(Filters):
    limit: int = Field(PAGE, ge=1, le=MAX_PAGE)
    before: str = Field("", description="The `next` of the last page.")
    model: str = Field("", description="Show this model, and its part of each request.")


class Person(_Input):
    subject: str = Field(pattern=r"\S", description="A person's id.")


class Search(Paged, Person):
    pass


class Reading(_Input):
    dry_run: bool = False
    at: str = Field("", description="The client of the rows that name none.")
    method: str = ""
    subject_column: str = ""
    reference_column: str = ""
    received_column: str = ""
    site_column: str = ""
    sheet: str = ""
    encoding: str = ""
    date_order: Literal["auto", "day-first", "month-first"] = "auto"


class Training(_Input, strict=True):
    rounds: int = Field(ge=1, le=MAX_ROUNDS)
    classes: list[str] = Field([], description="Classes to add first.")
    model: str = ""


class Evaluating(_Input):
    threshold: float = Field(0.5, description="The risk from which a row counts.")
    positive: str = Field("", description="The class that the threshold is for.")
    by: str = Field("", description="A column to group the rows by.")
    model: str = ""


class CaseFilters(_Input):
    only: str = Field("", json_schema_extra={"enum": ["", *CASE_FILTERS]})
    client: str = Field("", description="With the cases that are for all clients.")
    held_by: str = Field("", description="A client that holds them up.")
    sheet: str = Field("", description="The `sheet` of the import that opened them.")


class PagedCases(CaseFilters):
    limit: int = Field(PAGE, ge=1, le=MAX_PAGE)
    after: str = Field("", description="The `next` of the last page.")


class CaseSearch(PagedCases):
    search: str = Field(pattern=r"\S", description="A reference or a part of one, or an id.")


class Correction(_Input):
    """What is left out stays as it is."""

    subject: str = Field("", description="The person's id.")
    at: str = Field("", description="A client, or * for all.")
    received: str = ""
    reference: str = ""


class Retry(_Input, strict=True):
    near: bool = Field(False, description="Take the near matches too.")
    method: str = Field("", description="Empty for that of the last attempt.")


class Extension(_Input):
    until: str = Field(description="The new deadline, as YYYY-MM-DD.")
    reason: str = Field(description="It is stored, and the letter gives it.")


class Sent(_Input):
    state: str = Field("", description="That of the letter. It must still be the case's.")


class WriteOff(_Input):
    client: str
