"""Changing the recipe of a federation that has been trained, and the model with it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.orm import Session

from server_app.jobs.retrain import retrained
from server_app.jobs.scoring import trained_version
from server_app.ledger import lookup
from server_app.ledger.tables import Version
from server_app.server import Server
from strategies.messaging.context import JobContext
from unlearning.errors import InputError
from unlearning.models.forms import Form
from unlearning.models.pinned import store_form, with_new_head
from unlearning.recipes.configuration import to_store
from unlearning.settings import Settings


class RecipeChange:
    def __init__(self, server: Server, new: Settings) -> None:
        self._server = server
        self._new = new
        self._old = server.settings
        self._old_form = server.model.form
        self._form = with_new_head(new.recipe(), server.model.form)

    @contextmanager
    def tried(self) -> Iterator[None]:
        """The server works with the new recipe, and returns to the old one if that fails."""
        try:
            self._use(self._new, self._form)
            yield
        except Exception:
            self._use(self._old, self._old_form)
            raise
        finally:
            with suppress(OSError):  # the next start would store it
                store_form(self._server.model.form, self._server.state.base)

    def converted(self, before: Version, context: JobContext, key: str) -> Version:
        """What the rounds of `before` give under the new recipe. It is retrained if it must be."""
        server = self._server
        old = self._old
        new = self._new
        same_inputs = (old.features, old.image_size) == (new.features, new.image_size)
        same_body = self._form.network.body_digest == self._old_form.network.body_digest
        if new.epsilon and not (same_inputs and same_body):
            raise InputError(
                "The model would have other features, and every row would be released again, "
                "beyond the budget of epsilon. Begin a new federation."
            )
        trainer = server.model.strategy(new.method, context)
        model = server.model.store.load(before.model)
        kept = trainer.with_classes(model, old.class_names) if same_inputs and same_body else None
        if kept is None:
            return retrained(server, before, context, key)
        return trained_version(server, kept, before, context)[0]

    def record(self, session: Session) -> None:
        lookup.store_settings(session, to_store(self._new))
        lookup.model(session).base = self._form.network.digest
        self._server.model.drop_checkpoints(session, references=True)

    def _use(self, settings: Settings, form: Form) -> None:
        self._server.federation.configure(settings=settings, base=form.network.digest)
        self._server.model.form = form
