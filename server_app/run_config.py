"""Making sense of a run's settings, and of the targets in `forget` and `exclude`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from server_app.keys import require_own_keys
from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.tables import Facts
from server_app.state import State
from unlearning.data.datasets.named import A_WRITER
from unlearning.errors import InputError
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.targets import ID_LISTS, Target, parse_target, resolve, split_targets
from unlearning.recipes.compatibility import require_private_as_stated
from unlearning.recipes.configuration import resume
from unlearning.registry import load_method
from unlearning.settings import WRITERS, Settings

_OF_SERVING = ("web-listen", "web-certificate", "web-key", "webhook-url")


def settings_for(state: State, ledger: Ledger, given: Settings) -> Settings:
    """The given settings, without raw ids, over the stored ones."""
    named = given.model_fields_set & {"forget", "exclude"}
    update = {
        name: pseudonymised_targets(name, getattr(given, name), state.secret()) for name in named
    }
    update["state"] = str(state.directory)
    settings = given.model_copy(update=update)
    with ledger.of(DEFAULT_MODEL).read() as session:
        require_own_keys(state, session)
        stored = lookup.stored_settings(session) if session.get(Facts, 1) else None
    settings = resume(stored, settings) if stored else settings
    require_private_as_stated(settings)
    return settings


def require_servable(given: Settings) -> None:
    stated = [key for key in _OF_SERVING if given.flat()[key] not in ("none", "auto")]
    if given.batch_hours:
        stated.append("batch-hours")
    if stated and not given.serve:
        raise InputError(f"{stated[0]} needs a server that stays up. Use `fedforget serve`.")


def require_same_clients(facts: Facts, simulated: int | None) -> None:
    if facts.simulated_clients != simulated:
        counts = facts.simulated_clients, simulated
        was, now = (f"{n} simulated" if n else "deployed" for n in counts)
        raise InputError(
            f"The state directory was made with {was} clients, and this run has {now} ones. "
            "Use the same, or another directory as state."
        )


def pseudonymised_targets(name: str, setting: str, secret: bytes) -> str:
    """The setting with pseudonyms for ids and with absolute paths, fit for a log."""
    if setting in ("auto", "none"):
        return setting

    def pseudonymised(text: str) -> str:
        kind, _, rest = text.partition(":")
        if (kind := kind.strip().lower()) in ID_LISTS and rest.strip():
            return f"{kind}:{Path(rest.strip()).expanduser().absolute()}"
        target = parse_target(text).pseudonymised(secret)
        return (target.handed_over() if name == "forget" else target).written()

    return ";".join(map(pseudonymised, split_targets(setting))) or "none"


def target_to_forget(settings: Settings, new: bool, clients: Sequence[str]) -> Target | None:
    target = _named_target(settings, new, clients)
    if new and target is None and settings.canary != "none":
        raise InputError("A canary is planted in the data that forget names. Set forget too.")
    return target


def _named_target(settings: Settings, new: bool, clients: Sequence[str]) -> Target | None:
    if settings.forget == "auto":
        is_built_in = settings.data in (WRITERS, "digits")
        if not (new and is_built_in) or settings.serve or settings.exclude != "none":
            return None
        person = [Target("subject", (A_WRITER,))] if settings.data == WRITERS else []
        examples = [*person, Target("class", ("3",)), Target("client", (clients[0],))]
        return next(one for one in examples if one.kind in load_method(settings.method).targets)
    written = split_targets(settings.forget)
    if len(written) > 1:
        raise InputError(
            "forget takes one target. Join values of one kind by commas, as in class:3,5, or "
            "send further requests to `fedforget serve`."
        )
    return parse_target(written[0]) if written else None


def excluded_targets(settings: Settings, clients: Iterable[str]) -> list[Target]:
    written = split_targets(settings.exclude)
    return [resolve(parse_target(one), settings.class_names, clients) for one in written]
