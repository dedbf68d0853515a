"""What status, receipts and the console say of noise and of secure aggregation."""

import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.tables import Request, Version
from unlearning.privacy import gaussian
from unlearning.protocol.documents import RELEASES, Json, Seen, Status
from unlearning.registry import load_method
from unlearning.settings import Settings

_MEANING = (
    "The sums hold noise that depends on no row. Training without the data means with that same "
    "noise, and without any rows that the sites withhold. All sums and models ever released keep "
    "to epsilon and delta for each person at a site. That a request was made, and its size, are "
    "not hidden."
)


def releases_of(version: Version | None) -> dict[str, Json]:
    """By client: the facts of the noisy sums that this version has."""
    return dict(version.model["notes"].get(RELEASES, {})) if version else {}


def seen_by_server(settings: Settings) -> Seen:
    if settings.epsilon:
        return "noise"
    return "totals" if load_method(settings.method).hides_rows(settings) else "change"


def of_version(settings: Settings, version: Version | None) -> Json | None:
    """None for a federation that has neither."""
    if not (settings.epsilon or settings.secure_aggregation):
        return None
    facts: Json = {"secure_aggregation": settings.secure_aggregation, "epsilon": settings.epsilon}
    if not settings.epsilon:
        return facts
    releases = releases_of(version)
    return facts | {
        "delta": settings.delta,
        "epsilon_raised": {
            client: gaussian.repeated(settings.epsilon, settings.delta, 1 + one["restarts"])
            for client, one in releases.items()
            if one["restarts"]
        },
        "draws": sum(one["draws"] for one in releases.values()),
        "meaning": _MEANING,
    }


def of_federation(
    session: Session, settings: Settings, version: Version | None, client: str | None
) -> Json | None:
    """With what the noise has cost. The score without any noise is known to no one."""
    facts = of_version(settings, version)
    if not (facts and settings.epsilon):
        return facts
    releases = releases_of(version)
    training = lookup.model(session).training or {}
    drawn = sum(bool(one["draws"]) for one in releases.values())
    done = select(Request.result).filter_by(status=Status.DONE).order_by(Request.number.desc())
    latest = session.scalar(done.limit(1))
    scores = dict[str, Json]()
    if version and version.digest == training.get("model"):
        scores = training
    elif version and latest and latest.model_after == version.digest:
        scores = (latest.metrics or {}).get("unlearned", {})
    visible = {c: one for c, one in releases.items() if client in (None, c)}
    return facts | {
        "noise_growth": round(math.sqrt(facts["draws"] / drawn), 2) if drawn else None,
        "score_after_training": training.get("ta"),
        "score_now": scores.get("ta"),
        "rows_withheld": {c: one["withheld"] for c, one in visible.items() if one["withheld"]},
    }
