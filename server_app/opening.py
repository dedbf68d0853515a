"""Opening a federation: meeting the clients, then founding a new one or resuming the stored."""

import time

from flwr.serverapp import Grid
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
from unlearning.settings import Settings
from unlearning.targets import Target, natural_order, resolve

REQUESTER = "settings"  # of the request that the `forget` setting makes


def open_server(
    grid: Grid, state: State, ledger: Ledger, events: Events, settings: Settings
) -> Server:
    use_device("cpu", threads=1)
    with ledger.read() as session:
        facts = session.get(Facts, 1)
    federation = Federation(grid, settings, state.secret())
    if facts:
        federation.base, federation.known = facts.base, set(facts.clients)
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
    server.remove_unused_parts()
    return server


def _meet_clients(federation: Federation, events: Events, new: bool) -> None:
    settings, start = federation.settings, time.monotonic()
    events.emit("waiting-for-clients")
    while True:
        federation.roll_call()
        for why in federation.refused.values() if new or federation.simulated else ():
            raise InputError(why)
        wanted = federation.simulated or (settings.min_clients if new or not settings.serve else 0)
        if len(federation.online) >= wanted and (federation.online or time.monotonic() > start + 5):
            return
        if time.monotonic() - start > settings.reply_seconds:
            raise WorkError(
                f"Only {len(federation.online)} of {wanted} clients connected within "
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
        facts.settings, facts.clients = to_store(settings), clients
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
