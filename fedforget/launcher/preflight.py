"""The checks that need no running federation, so that most mistakes are named in seconds."""

import socket
from collections.abc import Mapping
from contextlib import suppress

import torch

from fedforget.arguments import absolute_model
from fedforget.launcher.processes import Resources
from fedforget.launcher.progress import tell
from fedforget.launcher.proxies import adopt_proxy_variables
from fedforget.launcher.simulation import cluster_address
from server_app import run_config
from server_app.ledger import lookup
from server_app.ledger.read_only import read_only
from server_app.ledger.tables import Facts, ModelFacts
from server_app.state import State
from unlearning.data.datasets.named import NAMED, WRITERS_IN_WORDS
from unlearning.data.inspection import inspect_data, surprises
from unlearning.data.labels import require_classes
from unlearning.data.opening import absolute, source_of
from unlearning.data.reading import Reading
from unlearning.devices import use_device
from unlearning.errors import InputError
from unlearning.factories import imported
from unlearning.io.problems import HIDDEN, listed
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.targets import resolve
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.registry import require_able
from unlearning.rows.partition import client_ids, column_values
from unlearning.settings import MAX_CLIENTS, WRITERS, Settings, Value

DEFAULT_CLIENTS = 5
_CONNECT_SECONDS = 5


def with_absolute_paths(given: Mapping[str, Value]) -> dict[str, Value]:
    """Flower runs the app in another directory."""
    paths = {"data": absolute(str(given["data"]))} if given.get("data") else {}
    return {**given, **paths, **absolute_model(given)}


def with_names(error: InputError, settings: Settings) -> InputError:
    """Clients hide bad files' names from the server. In a simulation they are the user's own."""
    if HIDDEN in str(error) and (
        problems := inspect_data(settings.data, settings.task, Reading.of(settings))["problems"]
    ):
        return InputError(listed(problems))
    return error


def resumed(settings: Settings, state: State) -> tuple[Settings, Facts | None]:
    if not state.ledger.exists():
        return settings, None
    with read_only(state) as ledger:
        settings = run_config.settings_for(state, ledger, settings)
        with ledger.read() as session:
            return settings, session.get(Facts, 1)


def _first_model(state: State) -> ModelFacts:
    with read_only(state) as ledger, ledger.read() as session:
        return lookup.model(session, DEFAULT_MODEL)


def check(
    given: Mapping[str, Value],
    clients: int | None,
    state: State,
    build: bool = False,
    cluster: str | None = None,
) -> Resources:
    """A user's own model is built too; with `build`, any. Then the caller shows the warnings."""
    adopt_proxy_variables()  # a base may be downloaded
    if clients is not None and not 1 <= clients <= MAX_CLIENTS:
        raise InputError(f"--clients is {clients}. Give from 1 to {MAX_CLIENTS:,}.")
    settings, facts = resumed(parse_settings(given), state)
    if facts:
        run_config.require_same_clients(
            facts, clients or facts.simulated_clients or DEFAULT_CLIENTS
        )
        names = _first_model(state).clients
    else:
        settings, names = _new_federation(settings, clients)
    if not build and settings.data == WRITERS:
        tell(WRITERS_IN_WORDS)
    if not build and settings.data not in NAMED:
        with suppress(InputError):  # a federation goes on even while its data cannot be read
            found = surprises(settings.data, settings.task, Reading.of(settings))
            if found:
                tell(listed([f"Warning: {warning}" for warning in found]))
    if target := run_config.target_to_forget(settings, facts is None, names):
        if settings.forget == "auto" and not build:
            tell(f"It will train, and forget {target.written()}. Name another with forget=TARGET.")
        require_able(settings.method, resolve(target, settings.class_names, names), settings)
    for name in settings.training_factories:
        imported(name)
    stored = _first_model(state) if facts else None
    if (build or settings.factory or settings.weights) and not (stored and stored.retired_at):
        expected = BaseDigests(stored.base, stored.text_base) if stored else None
        # Only the server writes to the state, which it may be using now.
        form, _ = pinned_form(settings.recipe(), state.base, expected, store=False)
        form.require_usable()
    if cluster is not None:  # its workers have the devices, which this machine may lack
        return Resources(len(names), settings.threads, 0, settings.gpu_share, cluster)
    on_gpu = use_device(settings.device, threads=1).type == "cuda"
    gpus = torch.cuda.device_count() if on_gpu else 0
    return Resources(len(names), settings.threads, gpus, settings.gpu_share)


def require_cluster(address: str) -> None:
    """Ray would try an address that does not answer for minutes."""
    try:
        socket.create_connection(cluster_address(address), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error.strerror or error}. Start one, or leave "
            "out --ray."
        ) from None


def _new_federation(settings: Settings, clients: int | None) -> tuple[Settings, list[str]]:
    source = source_of(settings)
    require_classes(source.description, settings)
    settings = complete(settings, [source.description])
    if clients is None:
        by_column = settings.partition.startswith("column:")
        clients = len(column_values(source, settings.partition)) if by_column else DEFAULT_CLIENTS
    names = client_ids(source, settings.partition, clients)
    run_config.excluded_targets(settings, names)
    return settings, names
