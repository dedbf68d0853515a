"""The settings by which the server deals with its sites."""

from typing import Literal

from pydantic import Field

from unlearning.settings.section import AUTO, Section

Device = Literal["auto", "cpu", "cuda", "mps"]
MAX_CLIENTS = 10_000


class SiteSettings(Section):
    shared_ids: bool | None = Field(
        None, description="Whether an id means the same on every client; true in simulation."
    )
    device: Device = Field(
        "auto", description="Where clients compute: `auto`, `cpu`, `cuda` or `mps`."
    )
    gpu_share: float = Field(
        AUTO, ge=0.01, le=1, description="Share of a GPU that each simulated worker takes."
    )
    wait_hours: float = Field(
        72, ge=0, le=1e6, description="Time that a server's first training waits for clients."
    )
    reply_seconds: float = Field(
        3600, gt=0, le=43_200, description="Time that clients have for one exchange."
    )
    deleted_rows: Literal["wait", "forget"] = Field(
        "wait", description="Whether rows that a site has deleted leave the model by themselves."
    )
    max_deleted_share: float = Field(
        0.25, gt=0, le=1, description="Share of a site's rows beyond which a loss needs a person."
    )
    min_clients: int = Field(1, ge=1, description="Clients that must connect before the start.")
    quorum: float = Field(
        0.5, gt=0, le=1, description="Share of the clients that must answer a new round."
    )
    superlink_database: str = Field("", description="The SuperLink's file, to scrub on purge.")
