"""What a session sees of the models' rows.

A model's session sees that model's requests, jobs, versions and checkpoints, so a job is written as
if there were no other. The register's session sees each request and job once, as the part that
speaks for it. A statement with the options `EVERY_MODEL` sees all rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import ORMExecuteState, Session, with_loader_criteria

from server_app.ledger.tables import OfModel, Part

EVERY_MODEL: dict[str, Any] = {"every_model": True}
_HOW: dict[str, Any] = {"include_aliases": True, "propagate_to_loaders": False}


def begin(session: Session, model: str | None, has_several: bool) -> None:
    """With one model there is nothing to leave out, and the indexes alone answer most queries."""
    session.info["model"] = model
    if has_several:
        expect_several(session)


def expect_several(session: Session) -> None:
    if not has_several(session):
        session.info["several"] = True
        event.listen(session, "do_orm_execute", _confine)


def has_several(session: Session) -> bool:
    """Retired models count."""
    return "several" in session.info


def model_of(session: Session) -> str | None:
    """None for the register."""
    name: str | None = session.info.get("model")
    return name


@contextmanager
def as_model(session: Session, model: str | None) -> Iterator[None]:
    earlier = model_of(session)
    session.flush()
    session.info["model"] = model
    try:
        yield
        session.flush()  # which gives new rows the model's name
    finally:
        session.info["model"] = earlier


def _confine(state: ORMExecuteState) -> None:
    if state.is_column_load or state.is_insert or "every_model" in state.execution_options:
        return
    if name := model_of(state.session):
        criteria = with_loader_criteria(OfModel, lambda row: row.model_name == name, **_HOW)
    else:
        criteria = with_loader_criteria(Part, lambda row: row.speaks, **_HOW)
    state.statement = state.statement.options(criteria)
