"""Adding classes to a federation that has been trained."""

from collections.abc import Sequence

from sqlalchemy import delete
from sqlalchemy.orm import Session

from server_app.forgetting.upgrades import upgrade
from server_app.jobs.recipe_change import RecipeChange
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Version
from server_app.server import Server
from unlearning.errors import InputError
from unlearning.protocol.advice import command
from unlearning.recipes.configuration import with_classes


def require_nothing_to_undo(session: Session) -> None:
    if lookup.can_undo(session):
        raise InputError(
            "Some requests can still be undone, and a model with other classes could not return "
            f"to theirs. Make them final first: {command('purge')}"
        )


def add_classes(server: Server, job: Job, names: Sequence[str]) -> None:
    """Publish the model that the rounds so far give with these classes, which have no rows yet."""
    new = with_classes(server.settings, names)
    before = server.model.current()
    if new.class_names == server.settings.class_names:
        return
    with server.ledger.read() as session:
        require_nothing_to_undo(session)
    assert before is not None  # the first training comes first
    change = RecipeChange(server, new)
    with change.tried():
        version = change.converted(before, server.model.context(), job.id)
        with server.ledger.write() as session:
            change.record(session)
            session.add(version)
            session.flush()
            if version.retrained:
                upgrade(server, session, lookup.inexact(session), version, job.requester)
            session.execute(delete(Version).where(Version.number < version.number))
