"""Opening a federation: meeting the clients, then initialising a new one or resuming the stored."""

import functools

from sqlalchemy import select

from server_app import run_config
from server_app.events import Events
from server_app.jobs import data_watch
from server_app.keys import PSEUDONYMS, RECEIPTS, record_fingerprint
from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.requests import new_request
from server_app.ledger.store import ModelStore
from server_app.ledger.tables import Facts, Request
from server_app.receipts.issuing import Receipts
from server_app.server import Server
from server_app.state import State
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.startup import descriptions, wait_for_clients
from strategies.queries.locating import locate
from strategies.queries.preconditions import (
    matches_everything,
    matches_nothing,
    require_unambiguous,
)
from unlearning.configuration import complete, to_store
from unlearning.devices import use_device
from unlearning.errors import InputError
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.registry import require_able
from unlearning.targets import Target, natural_order, resolve

REQUESTER = "settings"  # of the request that the `forget` setting makes


def open_server(federation: Federation, state: State, ledger: Ledger, events: Events) -> Server:
    use_device("cpu", threads=1)
    settings = federation.settings
    with ledger.read() as session:
        facts = session.get(Facts, 1)
        # A client may have joined during a training that a crash cut short.
        rounds = [*(facts.history if facts else ()), *lookup.checkpointed_rounds(session)]
    if facts:
        federation.base, federation.text_base = facts.base, facts.text_base
        federation.known = {*facts.clients, *(client for present in rounds for client in present)}
        federation.initialised = True
    report = functools.partial(events.emit, "waiting-for-clients")
    wait_for_clients(federation, facts is None, report, facts.simulated_clients if facts else None)
    if facts is None:
        federation.settings = settings = complete(settings, descriptions(federation))
    elif federation.online:
        run_config.require_same_clients(facts, federation.simulated)
    expected = BaseDigests(facts.base, facts.text_base) if facts else None
    form, (federation.base, federation.text_base) = pinned_form(
        settings.recipe(), state.base, expected
    )
    if facts is None:
        form.require_usable()
    server = Server(
        state, ledger, events, federation, form, ModelStore(state.models), Receipts(state)
    )
    _record(server, new=facts is None)
    federation.initialised = True
    server.check_store()
    server.remove_unused_parts()
    data_watch.watch(server, acting=False)
    return server


def _record(server: Server, new: bool) -> None:
    """Store the settings, and queue the training and the request that they call for."""
    settings, federation, secret = server.settings, server.federation, server.state.secret()
    clients = natural_order(federation.known)
    asked = run_config.target_to_forget(settings, new, clients)
    target = asked and resolve(asked, settings.class_names, clients).pseudonymised(secret)
    if target:
        require_able(settings.method, target, settings)
        require_unambiguous(target, settings, bool(federation.simulated))
    excluded = []
    if new and target and settings.canary != "none":
        settings = settings.model_copy(update={"canary_target": target.to_json()})
        federation.settings = settings
    if new:
        named = run_config.excluded_targets(settings, settings.class_names, clients)
        excluded = [one.pseudonymised(secret) for one in named]
        _check_data(federation, excluded, target)
    with server.ledger.write() as session:
        if new:
            session.add(
                Facts(
                    number=1,
                    settings={},
                    base=federation.base,
                    simulated_clients=federation.simulated,
                    clients=clients,
                    excluded=[one.to_json() for one in excluded],
                )
            )
            lookup.add_job(session, "train", REQUESTER, {"rounds": settings.rounds})
        facts = lookup.facts(session)
        facts.settings, facts.clients, facts.confirmed = to_store(settings), clients, None
        facts.text_base = federation.text_base
        # A ledger of format 1 takes the key of the pseudonyms only once a client has accepted it.
        for key in (RECEIPTS, PSEUDONYMS) if not facts.history else (RECEIPTS,):
            record_fingerprint(server.state, facts, key)
        earlier = select(Request).filter_by(requester=REQUESTER).where(Request.status != "failed")
        if asked and target and all(r.target != target.to_json() for r in session.scalars(earlier)):
            session.add(
                new_request(target, str(asked.pseudonymised(secret)), settings.method, REQUESTER)
            )


def _check_data(federation: Federation, excluded: list[Target], target: Target | None) -> None:
    """Have every client read its data and build the base, before anything is stored."""
    context = JobContext(purged=excluded, targets=[*excluded, *filter(None, [target])])
    survey = locate(federation, context, {}, federation.known, step="check")
    if silent := federation.known - survey.replies.keys():
        raise federation.waiting_for(silent)
    for one, found in zip(context.targets, survey.found, strict=True):
        if not (found.samples if one is target else found.matches.any()):
            raise matches_nothing(one)
    if not sum(survey.remaining.values()):
        if context.targets:
            raise matches_everything(context.targets[-1])
        raise InputError("No client has any training rows. Check data.")
