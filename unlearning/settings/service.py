"""The settings of the request service: where it listens, and its times."""

import re
from typing import Any

from pydantic import Field, HttpUrl, field_validator

from unlearning.settings.section import Section


class ServiceSettings(Section):
    listen: str = Field("127.0.0.1:50551", description="The request service; port 0 picks one.")
    metrics_listen: str = Field("127.0.0.1:0", description="Prometheus metrics, or `none`.")
    web_listen: str = Field("auto", description="The console and the HTTP API, or `none`.")
    web_certificate: str = Field("none", description="A PEM file with their TLS certificate.")
    web_key: str = Field("none", description="A PEM file with its key, if that is apart.")
    webhook_url: str = Field("none", description="Where to send notifications, by spaces.")
    track: str = Field("none", description="`tensorboard:DIR` or `mlflow:PLACE`, for the scores.")
    organisation: str = Field("", max_length=200, description="The sender's name on letters.")
    contact: str = Field("", max_length=500, description="Where a letter's reader can ask.")
    undo_hours: float = Field(
        24, le=1e6, description="Time until a request is purged; 0 at once, -1 only on `purge`."
    )
    batch_hours: float | None = Field(
        None, ge=0, le=1e6, description="Time that requests wait to be served together."
    )
    deadline_days: float | None = Field(
        None, gt=0, le=1e5, description="Time in which a request should be purged."
    )
    allow: str = Field("", description="The factories that an added model may name, by commas.")
    requests_per_minute: int = Field(6000, ge=1, description="Calls allowed for each token.")

    @field_validator("listen", "metrics_listen", "web_listen")
    @classmethod
    def _address(cls, value: str, info: Any) -> str:
        found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", value)
        words = {"listen": (), "metrics_listen": ("none",), "web_listen": ("none", "auto")}
        if (found and int(found[2]) < 2**16) or value in words[info.field_name]:
            return value
        raise ValueError("write HOST:PORT, such as 127.0.0.1:50551")

    @field_validator("webhook_url")
    @classmethod
    def _receivers(cls, value: str) -> str:
        for url in [] if value == "none" else value.split():
            _require_safe(url)
        return value

    @field_validator("track")
    @classmethod
    def _tracker(cls, value: str) -> str:
        kind, _, place = value.partition(":")
        is_address = "://" in place
        if kind == "mlflow" and place.startswith("http") and is_address:
            _require_safe(place)
        elif value != "none" and (kind not in ("tensorboard", "mlflow") or is_address or not place):
            raise ValueError("write tensorboard:DIR, mlflow:FILE.db or mlflow:https://HOST")
        return value

    @property
    def webhook_urls(self) -> list[str]:
        return [] if self.webhook_url == "none" else list(dict.fromkeys(self.webhook_url.split()))

    @field_validator("undo_hours")
    @classmethod
    def _hours_or_never(cls, value: float) -> float:
        if value < 0 and value != -1:
            raise ValueError("give a number of hours, or -1 to purge only on request")
        return value


def _require_safe(address: str) -> None:
    url = HttpUrl(address)
    if url.scheme != "https" and url.host not in ("127.0.0.1", "localhost", "[::1]"):
        raise ValueError("use https://, since http:// is only for this machine")
    if url.username or url.password:
        raise ValueError("Flower logs the settings, so leave out the password")
