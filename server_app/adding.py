"""Adding a model to a running federation, and opening the added ones at a later start."""

import itertools
import re
import shutil
import time
from collections.abc import Mapping, Sequence

from server_app.ledger import lookup
from server_app.ledger.models import lifetime
from server_app.ledger.models.scope import as_model
from server_app.ledger.records import TrainJob
from server_app.ledger.tables import Job, ModelFacts
from server_app.server import Models, Server
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.startup import agreed_settings, gather_members, wait_for_clients
from strategies.queries.locating import locate
from strategies.queries.preconditions import matches_everything, matches_nothing
from unlearning.errors import InputError
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.protocol.documents import DEFAULT_MODEL, MAX_MODELS, MODEL_NAME
from unlearning.protocol.targets import Target, natural_order
from unlearning.recipes.adding import own_settings, settings_beside
from unlearning.settings import Settings, Value

_EACH_START = {"state", "serve", "compare"}


def checked_settings(models: Models, name: str, given: Mapping[str, Value]) -> Settings:
    """All that can be checked without the sites."""
    if not re.fullmatch(MODEL_NAME, name):
        raise InputError("A model's name has up to 40 small letters, digits and hyphens.")
    lead = models.lead
    with lead.ledger.read() as session:
        known = lookup.models(session)
        stored = {one.name: lookup.settings(session, one.name) for one in known}
        is_simulated = bool(lookup.facts(session).simulated_clients)
        shared = _with_each_start(lookup.facts(session).settings, lead.settings)
        if lookup.is_catching_up(session) or not (lead.is_retired or lead.model.current()):
            raise InputError(f"The model {lead.name} is still being trained. Try again after that.")
    if name in stored:
        why = (
            "is retired, and its receipts name it" if models[name].is_retired else "exists already"
        )
        raise InputError(f"The model {name} {why}. Choose another name.")
    if len(models.live) >= MAX_MODELS:
        raise InputError(f"A federation has up to {MAX_MODELS} models. Retire one first.")
    return settings_beside(given, shared, stored[lead.name], [*stored.values()], is_simulated)


def add(models: Models, name: str, given: Mapping[str, Value], by: str) -> Job:
    """On the job loop. Nothing is recorded unless the sites can train it. Returns its training."""
    federation = models.lead.federation.for_model(name, checked_settings(models, name, given))
    state = models.state.of(name)
    with models.ledger.read() as session:
        earlier = list(map(Target.from_json, lifetime.inherited(session, federation.settings)))
    try:
        expected = None if "min-clients" in given else models.provisioned
        gather_members(federation, JobContext(purged=earlier).gone, expected)
        federation.configure(settings=(settings := agreed_settings(federation)))
        form, (base, text_base) = pinned_form(settings.recipe(), state.base)
        federation.configure(base=base, text_base=text_base)
        form.require_usable()
        check_data(federation, [], None, earlier)
        server = Server(models, name, federation, form)
        job = _record(server, own_settings(settings, given), text_base, by)
    except Exception:
        shutil.rmtree(state.base.parent, ignore_errors=True)
        raise
    federation.clients.initialise()
    models.add(server)
    return job


def _record(server: Server, recipe: dict[str, Value], text_base: str, by: str) -> Job:
    """A request either comes before this, and is inherited, or after it, and reaches the model."""
    settings = server.settings
    with server.models.ledger.write() as session:
        model = ModelFacts(name=server.name, recipe=recipe, added_at=time.time())
        model.base = server.federation.base
        model.text_base = text_base
        model.clients = natural_order(server.clients.known)
        model.excluded = lifetime.inherited(session, settings)
        server.ledger.expect_several(session)
        session.add(model)
        with as_model(session, server.name):
            job = lookup.add_job(session, by, TrainJob(rounds=settings.rounds))
        server.receipts.add_model(session, job, method=settings.method)
    return job


def open_missing(models: Models) -> None:
    """Those that the ledger has and the server lacks."""
    first = models[DEFAULT_MODEL]
    with models.ledger.read() as session:
        missing = [model for model in lookup.models(session) if model.name not in models]
    for model in missing:
        with models.ledger.of(model.name).read() as session:
            stored = _with_each_start(lookup.stored_settings(session), first.settings)
            rounds = [*lookup.model(session).history, *lookup.checkpointed_rounds(session)]
            simulated = lookup.facts(session).simulated_clients
        federation = first.federation.for_model(model.name, Settings.model_validate(stored))
        federation.configure(base=model.base, text_base=model.text_base)
        federation.configure(retired=bool(model.retired_at))
        federation.clients.initialise(itertools.chain(model.clients, *rounds))
        form = None
        if not model.retired_at:
            expected = BaseDigests(model.base, model.text_base)
            directory = models.state.of(model.name).base
            form, _ = pinned_form(federation.settings.recipe(), directory, expected)
        if simulated:
            wait_for_clients(federation, new=False, was_simulated=simulated)
        federation.refresh()
        models.add(Server(models, model.name, federation, form))


def remove_unrecorded(models: Models) -> None:
    """What a crash has left of a model that was being added."""
    for directory in models.state.added.glob("*"):
        if directory.name not in models:
            shutil.rmtree(directory)


def _with_each_start(stored: dict[str, Value], running: Settings) -> dict[str, Value]:
    return stored | running.model_dump(by_alias=True, include=_EACH_START)


def check_data(
    federation: Federation,
    excluded: Sequence[Target],
    target: Target | None,
    inherited: Sequence[Target] = (),
) -> None:
    """Have every client read its data and build the base, before anything is stored.

    Only the `inherited` targets may match nothing.
    """
    purged = [*excluded, *inherited]
    context = JobContext(purged=purged, targets=[*excluded, *filter(None, [target])])
    survey = locate(federation, context, {}, federation.clients.known, step="check")
    if silent := federation.clients.known - survey.replies.keys():
        raise federation.waiting_for(silent)
    for one, found in zip(context.targets, survey.found, strict=True):
        must_be_trained = one is target and not one.has_ids  # a person may be held out
        if not (found.samples if must_be_trained else found.matches.any()):
            raise matches_nothing(one, found)
    if not sum(survey.remaining.values()):
        if context.targets:
            raise matches_everything(context.targets[-1])
        raise InputError("No client has any training rows. Check data.")
