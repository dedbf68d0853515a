"""The list of a federation's models."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.models.lifetime import retirement
from server_app.ledger.models.scope import as_model
from server_app.ledger.schemas import ModelDocument
from server_app.ledger.standing import is_erased, timestamp
from server_app.ledger.tables import Job, ModelFacts
from unlearning.protocol.documents import Json
from unlearning.settings import SCORES


def model_list(session: Session, client: str | None = None) -> Json:
    """A client learns of no other."""
    found = []
    for model in lookup.models(session):
        with as_model(session, model.name):
            found.append(_document(session, model, client))
    return {"format": 1, "models": found}


def _document(session: Session, model: ModelFacts, client: str | None) -> Json:
    settings = lookup.settings(session)
    ending = retirement(session, model.name)
    version = None if ending else lookup.current_version(session)
    evaluation = lookup.evaluation(session) if version else None
    first_error = select(Job.error).order_by(Job.number).limit(1)
    return ModelDocument(
        name=model.name,
        state=("retired" if is_erased(ending) else "retiring")
        if ending
        else ("ready" if version else "training"),
        method=settings.method,
        task=settings.task,
        score=SCORES[settings.task],
        data_set=settings.data_set,
        label_column=settings.label_column,
        model=version.digest if version else None,
        test_score=version.score if version else None,
        evaluation=evaluation and {name: evaluation[name] for name in ("figures", "notes")},
        epsilon=settings.epsilon,
        clients=[name for name in model.clients if client in (None, name)],
        added_at=timestamp(model.added_at or None),
        retired_at=timestamp(model.retired_at),
        retirement=ending.id if ending else None,
        error=None if version or ending else session.scalar(first_error),
    ).stored()
