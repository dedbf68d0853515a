"""Adding classes to a federation that has been trained."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import delete
from sqlalchemy.orm import Session

from server_app.jobs import train
from server_app.jobs.retrain import retrained
from server_app.jobs.upgrades import upgrade
from server_app.ledger import lookup
from server_app.ledger.records import TrainJob
from server_app.ledger.tables import Job, Version
from server_app.server import Server
from unlearning.advice import command
from unlearning.configuration import to_store, with_classes
from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.models.pinned import store_form, with_new_head
from unlearning.settings import Settings


def run(server: Server, job: Job) -> None:
    """A job of training, which begins with any classes that it is to add."""
    if names := job.read(TrainJob).classes:
        add_classes(server, job, names)
    train.run(server, job)


def require_nothing_to_undo(session: Session) -> None:
    if lookup.can_undo(session):
        raise InputError(
            "Some requests can still be undone, and a model with other classes could not return "
            f"to theirs. Make them final first: {command('purge')}"
        )


def add_classes(server: Server, job: Job, names: Sequence[str]) -> None:
    """Publish the model that the rounds so far give with these classes, which have no rows yet."""
    old, old_form, before = server.settings, server.form, server.current()
    if (new := with_classes(old, names)).class_names == old.class_names:
        return
    with server.ledger.read() as session:
        require_nothing_to_undo(session)
    assert before is not None  # the first training comes first
    form, context = with_new_head(new.recipe(), old_form), server.context()
    try:
        _use(server, new, form)
        trainer, model = server.strategy(new.method, context), server.store.load(before.model)
        same_features = form.network.body_digest == old_form.network.body_digest
        if new.epsilon and not same_features:
            raise InputError(
                "With these classes the model would have other features, and every row would be "
                "released again, beyond the budget of epsilon. Begin a new federation."
            )
        widened = trainer.with_classes(model, old.class_names) if same_features else None
        if widened is None:
            version = retrained(server, before, context, job.id)
        else:
            version, _ = train.trained_version(server, widened, before, context)
        with server.ledger.write() as session:
            facts = lookup.facts(session)
            facts.settings, facts.base = to_store(new), form.network.digest
            session.add(version)
            session.flush()
            if version.retrained:
                upgrade(server, session, lookup.inexact(session), version, job.requester)
            session.execute(delete(Version).where(Version.number < version.number))
            server.drop_checkpoints(session, references=True)
    except Exception:
        _use(server, old, old_form)
        raise
    finally:
        with suppress(OSError):  # the next start would store it
            store_form(server.form, server.state.base)


def _use(server: Server, settings: Settings, form: Form) -> None:
    server.federation.configure(settings=settings, base=form.network.digest)
    server.form = form
