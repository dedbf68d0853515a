"""Opening a federation: waiting for the clients, then initialising or resuming it."""

import functools
import itertools

from sqlalchemy import select

from server_app import adding, run_config
from server_app.events import Events
from server_app.forgetting.assessment import fall_back_where_final
from server_app.jobs import following
from server_app.keys import PSEUDONYMS, RECEIPTS, record_fingerprint
from server_app.ledger import lookup
from server_app.ledger.cases import keeping
from server_app.ledger.database import Ledger
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.records import TrainJob
from server_app.ledger.requests import new_request
from server_app.ledger.tables import Facts, ModelFacts, Request
from server_app.server import Models, Server
from server_app.sites import data_watch, purge_confirmation, recovery
from server_app.state import State
from strategies.messaging.federation import Federation
from strategies.messaging.startup import agreed_settings, policies, wait_for_clients
from strategies.queries.preconditions import (
    require_unambiguous,
)
from unlearning.devices import use_device
from unlearning.errors import InputError, listing
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.protocol.documents import DEFAULT_MODEL, CaseState, Status
from unlearning.protocol.targets import Target, natural_order, resolve
from unlearning.recipes.configuration import to_store
from unlearning.recipes.protection import protection_in_words
from unlearning.registry import load_method, require_able
from unlearning.spelling import alike

REQUESTER = "settings"  # of the request that the `forget` setting makes
_NOT_ERASING = (
    "Note: {} does not erase (its results are {}), and no retraining follows. To erase, leave "
    "out method."
)
_SIMILAR_CLASSES = (
    "Warning: these classes are spelt almost alike, and are kept apart: {}. If they are one, "
    "correct the labels and begin a new state."
)


def open_server(federation: Federation, state: State, ledger: Ledger, events: Events) -> Server:
    use_device("cpu", threads=1)
    with ledger.of(DEFAULT_MODEL).read() as session:
        facts = session.get(Facts, 1)
        model = lookup.model(session) if facts else None
        # A client may have joined during a training that a crash cut short.
        rounds = [*(model.history if model else ()), *lookup.checkpointed_rounds(session)]
    if facts and model:
        federation.configure(base=model.base, text_base=model.text_base)
        federation.configure(retired=bool(model.retired_at))
        federation.clients.initialise(itertools.chain(model.clients, *rounds))
    report = functools.partial(events.emit, "waiting-for-clients")
    wait_for_clients(federation, facts is None, report, facts.simulated_clients if facts else None)
    if facts is None:
        federation.configure(settings=agreed_settings(federation))
        if not federation.clients.simulated:
            agreed = protection_in_words(federation.settings, policies(federation))
            events.emit("advice", text=agreed)
    elif federation.clients.online:
        run_config.require_same_clients(facts, federation.clients.simulated)
    if facts is None and (groups := alike(federation.settings.class_names)):
        events.emit("warning", error=_SIMILAR_CLASSES.format(listing(map(" and ".join, groups), 5)))
    method = load_method(federation.settings.method)
    if facts is None and method.guarantee != "exact" and not federation.settings.falls_back:
        events.emit("warning", error=_NOT_ERASING.format(method.name, method.guarantee))
    expected = BaseDigests(model.base, model.text_base) if model else None
    form, text_base = None, model.text_base if model else ""
    if not (model and model.retired_at):
        form, (base, text_base) = pinned_form(federation.settings.recipe(), state.base, expected)
        federation.configure(base=base, text_base=text_base)
    if form and facts is None:
        form.require_usable()
    models = Models(state, ledger, events)
    models.add(server := Server(models, DEFAULT_MODEL, federation, form))
    if not (facts.simulated_clients if facts else federation.clients.simulated):
        federation.noise_secret = server.receipts.derived_key(b"head noise")
    _record(server, text_base, new=facts is None)
    federation.clients.initialise()
    adding.open_missing(models)
    adding.remove_unrecorded(models)
    for one in models.live:
        one.model.check_store()
        one.model.remove_unused_parts()
        data_watch.watch(one, acting=False)
        with one.ledger.write() as session:
            fall_back_where_final(one, session)
    return server


def _record(server: Server, text_base: str, new: bool) -> None:
    """Store the settings, and queue the training and the request that they call for."""
    settings = server.settings
    federation = server.federation
    secret = server.state.secret()
    clients = natural_order(federation.clients.known)
    asked = run_config.target_to_forget(settings, new, clients)
    target = asked and resolve(asked, settings.class_names, clients).pseudonymised(secret)
    if target and server.is_retired:
        raise InputError("forget is for the first model, which is retired. Use `fedforget forget`.")
    if target:
        require_able(settings.method, target, settings)
        require_unambiguous(target, settings, bool(federation.clients.simulated))
    excluded = []
    if new and target and settings.canary != "none":
        settings = settings.model_copy(update={"canary_target": target.to_json()})
        federation.configure(settings=settings)
    if new:
        named = run_config.excluded_targets(settings, clients)
        excluded = [one.pseudonymised(secret) for one in named]
        adding.check_data(federation, excluded, target)
    with server.ledger.write() as session:
        if new:
            facts = Facts(number=1, settings={})
            facts.simulated_clients = federation.clients.simulated
            model = ModelFacts(name=server.name, recipe={}, base=federation.base)
            model.excluded = [one.narrowed([True] * len(one.values)).to_json() for one in excluded]
            session.add_all([facts, model])
            lookup.add_job(session, REQUESTER, TrainJob(rounds=settings.rounds))
        facts = lookup.facts(session)
        model = lookup.model(session)
        model.clients = clients
        facts.confirmed = None
        undo_hours = facts.settings.get("undo-hours")
        lookup.store_settings(session, to_store(settings))
        if facts.settings.get("undo-hours") != undo_hours:  # it decides which cases are blocked
            keeping.restate_where(session, CaseState.INEXACT, CaseState.REMOVED)
        model.text_base = text_base
        if not new and facts.identity != server.state.identity:
            recovery.suspect_all(server.models, session)
        facts.identity = server.state.identity
        if model.purge_id is None:
            purge_confirmation.repeat_unproven(server, session)
            following.queue(session)
        # A ledger of format 1 takes the key of the pseudonyms only once a client has accepted it.
        for key in (RECEIPTS, PSEUDONYMS) if not model.history else (RECEIPTS,):
            record_fingerprint(server.state, facts, key)
        earlier = select(Request).where(Request.status.not_in((Status.FAILED, Status.NOTHING_HELD)))
        earlier = earlier.filter_by(requester=REQUESTER).execution_options(**EVERY_MODEL)
        if (
            asked
            and target
            and all(Target.from_json(r.target) != target for r in session.scalars(earlier))
        ):
            shown = str(asked.pseudonymised(secret))
            session.add(new_request(target, shown, settings.method, REQUESTER, settings))
