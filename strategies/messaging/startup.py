"""Waiting for the clients at the start of a run, and agreeing on a new federation's recipe."""

import time
from collections.abc import Callable, Iterable, Sequence

from strategies.messaging import agreeing
from strategies.messaging.federation import Federation
from strategies.messaging.secure_sum import current_roster, unlisted
from unlearning.data.source import Description
from unlearning.errors import InputError, WorkError, from_client
from unlearning.privacy.head_noise import simulated_secret
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.protocol.headers import Hello
from unlearning.protocol.policy import TRUSTING, SitePolicy
from unlearning.protocol.targets import natural_order
from unlearning.recipes.choosing import chosen_method
from unlearning.recipes.configuration import complete
from unlearning.recipes.protection import protected
from unlearning.registry import DEFAULT_METHOD
from unlearning.settings import Settings

_RECONNECT_SECONDS = 15
_GREETING_SECONDS = 300  # in which a site must have read its data for an added model
_LISTED = 10
_AGREEMENT = "agreement"  # the kind of obstacle under which a client's objection is shown


def wait_for_clients(
    federation: Federation,
    new: bool,
    report: Callable[..., None] = lambda **_: None,
    was_simulated: int | None = None,
) -> None:
    """A served deployment waits for as long as it takes: its sites start when they can.

    A simulation waits for all its clients, however slowly its workers start.
    """
    settings = federation.settings
    start = time.monotonic()
    told = None
    clients = federation.clients
    reconnecting = min(_RECONNECT_SECONDS, settings.reply_seconds)
    while True:
        federation.refresh()
        waited = time.monotonic() - start
        simulated = clients.simulated if clients.online else was_simulated
        waits_on = settings.serve and not simulated
        for why in clients.refused.values() if simulated or (new and not waits_on) else ():
            raise InputError(why)
        wanted = simulated or (settings.min_clients if new or not settings.serve else 0)
        if new and settings.secure_aggregation:
            if simulated and simulated < FEWEST_MEMBERS:
                raise InputError(f"Secure aggregation needs {FEWEST_MEMBERS} clients or more.")
            wanted = max(wanted, FEWEST_MEMBERS)
        objections = _objections(federation, wanted) if new else {}
        for client in () if waits_on else natural_order(objections):
            raise InputError(from_client(client, objections[client]))
        problems = clients.problems if new and waits_on else {}
        ready = natural_order(set(clients.online) - set(problems))
        # Work that is resumed should not fail for want of clients that are just reconnecting.
        settled = {*ready} >= clients.known or waited > reconnecting
        disagree = objections and agreeing.other_labels(
            hellos(federation, clients.online), settings
        )
        if len(ready) >= wanted and (new or settled) and not disagree:
            if simulated:
                federation.noise_secret = simulated_secret(settings.seed)
            return clients.turn_away(problems)
        troubles = [*clients.refused.values(), *(f"Client {c}: {p}" for c, p in problems.items())]
        worth_telling = not simulated and (ready or troubles or waited > 4 * _RECONNECT_SECONDS)
        if worth_telling and told != (told := (ready, troubles)):
            report(ready=ready, wanted=wanted, troubles=troubles)
        if waited > settings.reply_seconds and not waits_on:
            raise WorkError(
                f"Only {len(ready)} of {wanted} clients connected within "
                f"{settings.reply_seconds:g} s. Start the others, or lower min-clients."
            )
        time.sleep(5 * clients.pause_after(waited))


def gather_members(federation: Federation, gone: set[str], expected: set[str] | None) -> None:
    """For a model that is added: the sites that are connected now, and willing and able.

    It needs no more than those of the `expected` sites that are willing, if any are given.
    """
    clients = federation.clients
    settings = federation.settings
    deadline = time.monotonic() + min(settings.reply_seconds, _GREETING_SECONDS)
    federation.refresh()
    while clients.is_greeting and time.monotonic() < deadline:
        time.sleep(clients.pause_after(1))
        federation.refresh()
    wanted = clients.simulated or settings.min_clients
    if expected and not clients.simulated:
        clients.publish()
        wanted = min(wanted, len(expected - gone - clients.snapshot.declining) or 1)
    wanted = max(wanted, FEWEST_MEMBERS if settings.secure_aggregation else 0)
    if not clients.simulated:
        clients.turn_away(dict.fromkeys(gone & clients.online.keys(), "It has left."))
    _objections(federation, 1)
    problems = clients.problems
    disagree = agreeing.other_labels(hellos(federation, clients.online), settings)
    if (able := len(clients.online) - len(problems)) < wanted or disagree:
        reasons = [*clients.refused.values(), *map(from_client, problems, problems.values())]
        sites = "a site" if wanted == 1 else f"{wanted} sites or more (min-clients)"
        lead = f"It needs {sites}, and {able} can take part just now."
        lead = "The sites' labels disagree." if able >= wanted else lead
        raise InputError("\n".join([f"The model was not added. {lead}", *reasons[:_LISTED]]))
    clients.turn_away(problems)


def agreed_settings(federation: Federation) -> Settings:
    """The complete settings of a new federation with the clients that are connected."""
    clients = natural_order(federation.clients.online)
    return complete(_proposed(federation, clients), _descriptions(federation, clients))


def hellos(federation: Federation, clients: Iterable[str]) -> dict[str, Hello]:
    return {client: federation.clients.online[client].hello for client in natural_order(clients)}


def doubts(federation: Federation) -> list[str]:
    """The warnings about the columns of the clients that are connected."""
    return agreeing.doubts(hellos(federation, federation.clients.online), federation.settings)


def policies(federation: Federation) -> dict[str, SitePolicy]:
    return {client: member.hello.policy for client, member in federation.clients.online.items()}


def _objections(federation: Federation, wanted: int) -> dict[str, str]:
    """By client: why it cannot join the federation that would begin now. Status shows it too."""
    clients = federation.clients
    able = natural_order(c for c, member in clients.online.items() if not member.hello.problem)
    found = _objections_of(federation, able) if len(able) >= max(wanted, 1) else {}
    if len(able) >= max(wanted, 1) and not clients.simulated:
        found = agreeing.obstacles(hellos(federation, able), federation.settings) | found
    found = federation.unlisted() | found
    for client, member in clients.online.items():
        member.obstacles = {_AGREEMENT: found[client]} if client in found else {}
    clients.publish()
    return found


def _objections_of(federation: Federation, able: Sequence[str]) -> dict[str, str]:
    settings = _proposed(federation, able)
    policy_of = policies(federation)
    stated = {
        client: one.objection(settings) or one.distrust(settings) or one.overspending(settings)
        for client, one in policy_of.items()
        if client in able
    }
    found = {client: why for client, why in stated.items() if why}
    if settings.secure_aggregation and not federation.settings.secure_aggregation:
        keyless = unlisted(federation.clients, current_roster(federation.clients, settings.state))
        if len({*able} - keyless.keys() - found.keys()) < FEWEST_MEMBERS:
            too_few = (
                f"It sends updates only under secure aggregation, which needs {FEWEST_MEMBERS} "
                f"sites on the roster. Add a site, use method={DEFAULT_METHOD}, or {TRUSTING}."
            )
            wary = (
                c
                for c in able
                if policy_of[c].require_secure_aggregation or not policy_of[c].trust_server
            )
            return dict.fromkeys(wary, too_few) | found
        found = keyless | found
    return found


def _proposed(federation: Federation, clients: Sequence[str]) -> Settings:
    given = federation.settings
    policy_of = policies(federation)
    method = chosen_method(given, _descriptions(federation, clients))
    return protected(given.model_copy(update={"method": method}), [policy_of[c] for c in clients])


def _descriptions(federation: Federation, clients: Sequence[str]) -> list[Description]:
    found = []
    for client in clients:
        hello = federation.clients.online[client].hello
        if hello.data is None:
            raise InputError(f"Client {client}: {hello.problem}")
        found.append(hello.data)
    return found
