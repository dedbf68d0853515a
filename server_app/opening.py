"""Opening a federation: meeting the clients, then founding a new one or resuming the stored."""

import time

from sqlalchemy import select

from server_app import run_config
from server_app.events import Events
from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.tables import Facts, Request
from server_app.receipts import Receipts
from server_app.requests import new_request
from server_app.server import Server
from server_app.state import State
from server_app.store import ModelStore
from strategies import queries
from strategies.federation import Federation
from strategies.work import Work
from unlearning.configuration import complete, to_store
from unlearning.data.source import Description
from unlearning.devices import use_device
from unlearning.errors import InputError, WorkError
from unlearning.registry import load_method, require_able
from unlearning.targets import Target, natural_order, resolve

REQUESTER = "settings"  # of the request that the `forget` setting makes
_RECONNECT_SECONDS = 30


def open_server(federation: Federation, state: State, ledger: Ledger, events: Events) -> Server:
    use_device("cpu", threads=1)
    settings = federation.settings
    with ledger.read() as session:
        facts = session.get(Facts, 1)
    if facts:
        federation.base, federation.known = facts.base, set(facts.clients)
        federation.founded = True
    _meet_clients(federation, events, new=facts is None)
    if facts is None:
        federation.settings = settings = complete(settings, _descriptions(federation))
    elif federation.online:
        run_config.require_same_clients(facts, federation.simulated)
    form = load_method(settings.method).form(settings.recipe())
    if facts and facts.base != form.network.digest:
        raise InputError(
            f"The base model ({settings.model}) is no longer the one that this federation was "
            "trained on. Restore the earlier weights, or the earlier version of PyTorch."
        )
    federation.base = form.network.digest
    server = Server(
        state, ledger, events, federation, form, ModelStore(state.models), Receipts(state)
    )
    _record(server, new=facts is None)
    federation.founded = True
    server.remove_unused_parts()
    return server


def _meet_clients(federation: Federation, events: Events, new: bool) -> None:
    """A served deployment waits for as long as it takes: its sites start when they can."""
    settings, start, told = federation.settings, time.monotonic(), None
    while True:
        federation.roll_call()
        waited, simulated = time.monotonic() - start, federation.simulated
        patient = settings.serve and not simulated
        for why in federation.refused.values() if simulated or (new and not patient) else ():
            raise InputError(why)
        problems = federation.problems if new and patient else {}
        ready = natural_order(set(federation.online) - set(problems))
        wanted = simulated or (settings.min_clients if new or not settings.serve else 0)
        # Work that is resumed should not fail for want of clients that are just reconnecting.
        settled = set(ready) >= federation.known or waited > min(
            _RECONNECT_SECONDS, settings.reply_seconds
        )
        if len(ready) >= wanted and (new or settled):
            return federation.turn_away(problems)
        troubles = [
            *federation.refused.values(),
            *(f"Client {c}: {p}" for c, p in problems.items()),
        ]
        if told != (told := (ready, troubles)) and not simulated:
            events.emit("waiting-for-clients", ready=ready, wanted=wanted, troubles=troubles)
        if waited > settings.reply_seconds and not patient:
            raise WorkError(
                f"Only {len(ready)} of {wanted} clients connected within "
                f"{settings.reply_seconds:g} s. Start the others, or lower min-clients."
            )
        time.sleep(0.1)


def _descriptions(federation: Federation) -> list[Description]:
    found = []
    for client in natural_order(federation.online):
        hello = federation.online[client].hello
        if hello.data is None:
            raise InputError(f"Client {client}: {hello.problem}")
        found.append(hello.data)
    return found


def _record(server: Server, new: bool) -> None:
    """Store the settings, and queue the training and the request that they call for."""
    settings, federation, secret = server.settings, server.federation, server.state.secret()
    clients = natural_order(federation.known)
    asked = run_config.target_to_forget(settings, new, clients)
    target = asked and resolve(asked, settings.class_names, clients).concealed(secret)
    if target:
        require_able(settings.method, target, settings.method)
        run_config.require_unambiguous(target, settings, bool(federation.simulated))
    excluded = []
    if new and target and settings.canary != "none":
        settings = settings.model_copy(update={"canary_target": target.to_json()})
        federation.settings = settings
    if new:
        named = run_config.excluded_targets(settings, settings.class_names, clients)
        excluded = [one.concealed(secret) for one in named]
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
        earlier = select(Request).filter_by(requester=REQUESTER).where(Request.status != "failed")
        if asked and target and all(r.target != target.to_json() for r in session.scalars(earlier)):
            session.add(
                new_request(target, str(asked.concealed(secret)), settings.method, REQUESTER)
            )


def _check_data(federation: Federation, excluded: list[Target], target: Target | None) -> None:
    """Have every client read its data and build the base, before anything is stored."""
    work = Work(purged=excluded, targets=[*excluded, *filter(None, [target])])
    survey = queries.survey(federation, work, {}, federation.known, step="check")
    if silent := federation.known - survey.replies.keys():
        raise queries.waiting_for(silent)
    for one, found in zip(work.targets, survey.found, strict=True):
        if not (found.samples if one is target else found.matches.any()):
            raise run_config.matches_nothing(one)
    if not sum(survey.remaining.values()):
        if work.targets:
            raise run_config.matches_everything(work.targets[-1])
        raise InputError("No client has any training rows. Check data.")
