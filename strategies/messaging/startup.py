"""Waiting for the clients at the start of a run."""

import time
from collections.abc import Callable

from strategies.messaging.federation import Federation
from unlearning.data.source import Description
from unlearning.errors import InputError, WorkError, from_client
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.targets import natural_order

_RECONNECT_SECONDS = 15


def wait_for_clients(
    federation: Federation,
    new: bool,
    report: Callable[..., None] = lambda **_: None,
    was_simulated: int | None = None,
) -> None:
    """A served deployment waits for as long as it takes: its sites start when they can.

    A simulation waits for all its clients, however slowly its workers start.
    """
    settings, start, told = federation.settings, time.monotonic(), None
    clients, reconnecting = federation.clients, min(_RECONNECT_SECONDS, settings.reply_seconds)
    while True:
        federation.refresh()
        waited = time.monotonic() - start
        simulated = clients.simulated if clients.online else was_simulated
        waits_on = settings.serve and not simulated
        for why in clients.refused.values() if simulated or (new and not waits_on) else ():
            raise InputError(why)
        unlisted = federation.unlisted() if new else {}
        for client in () if waits_on else natural_order(unlisted):
            raise InputError(from_client(client, unlisted[client]))
        problems = unlisted | clients.problems if new and waits_on else {}
        ready = natural_order(set(clients.online) - set(problems))
        wanted = simulated or (settings.min_clients if new or not settings.serve else 0)
        if new and settings.secure_aggregation:
            if simulated and simulated < FEWEST_MEMBERS:
                raise InputError(f"Secure aggregation needs {FEWEST_MEMBERS} clients or more.")
            wanted = max(wanted, FEWEST_MEMBERS)
        # Work that is resumed should not fail for want of clients that are just reconnecting.
        settled = {*ready} >= clients.known or waited > reconnecting
        if len(ready) >= wanted and (new or settled):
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


def descriptions(federation: Federation) -> list[Description]:
    found, clients = [], federation.clients
    for client in natural_order(clients.online):
        hello = clients.online[client].hello
        if hello.data is None:
            raise InputError(f"Client {client}: {hello.problem}")
        found.append(hello.data)
    return found
