"""`fedforget check --state`: verifying a stopped server's or site's state. It repairs nothing."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from client_app import site_checks
from fedforget.client.stored import ledger_of
from server_app.keys import require_own_keys, signing_key
from server_app.ledger import lookup, merkle
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.read_only import as_stored
from server_app.ledger.store import ModelStore
from server_app.ledger.tables import Checkpoint, Facts, ReceiptEntry, Request, TreeNode
from server_app.receipts import chain
from server_app.state import State, is_held
from unlearning.errors import FedforgetError, InputError, WorkError, listing
from unlearning.models.pinned import verify_base
from unlearning.protocol.documents import DEFAULT_MODEL, Status
from unlearning.protocol.places import of_model

Check = tuple[str, Callable[[], str]]


def checks_of(directory: Path) -> Iterator[Check]:
    """Each check returns what it found, or raises with the cause and the fix."""
    state = State(directory)
    if is_held(state.launcher_lock) or is_held(state.server_lock):
        raise InputError(f"{state.directory} is in use. Stop its party, and check it then.")
    if state.ledger.exists() or state.keys.exists():
        yield from _server_checks(state)
    elif site_checks.is_state(state.directory):
        yield from site_checks.checks_of(state.directory).items()
        yield "base", partial(_base, state.base, None)
    else:
        raise InputError(f"{state.directory} is no server's or site's state. Check the path.")


def _server_checks(state: State) -> Iterator[Check]:
    yield "ledger", partial(_ledger, state)
    for name, check in {"keys": _keys, "receipts": _receipts}.items():
        yield name, partial(_with_ledger, state, check)
    for model in (DEFAULT_MODEL, *sorted(path.name for path in state.added.glob("*"))):
        for name, check in {"parts": _parts, "base": _base_of_model}.items():
            yield of_model(name, model), partial(_with_ledger, state.of(model), check, model)
    if clients := sorted(state.directory.glob("clients/*")):
        yield "clients", partial(_simulated_clients, clients)


def _ledger(state: State) -> str:
    if not state.ledger.exists():
        raise WorkError(f"{state.ledger} is missing. Restore the state directory from a backup.")
    with _restoring(state.ledger), as_stored(state) as database:
        if (found := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(found.split()))
    return _with_ledger(
        state,
        lambda _, session: f"It is whole, with {lookup.last_request_number(session)} requests.",
    )


@contextmanager
def _restoring(path: Path) -> Iterator[None]:
    try:
        yield
    except (FedforgetError, OSError):
        raise
    except Exception as error:  # damage that SQLite does not see may surface as any error
        cause = getattr(error, "orig", error)
        raise WorkError(
            f"{path} is damaged ({cause}). Restore the state directory from a backup."
        ) from None


def _with_ledger(
    state: State, check: Callable[[State, Session], str], model: str | None = None
) -> str:
    with _restoring(state.ledger), ledger_of(state) as ledger, ledger.of(model).read() as session:
        if session.get(Facts, 1) is None:
            return "No federation has been initialised in it yet."
        if model and model not in [one.name for one in lookup.live_models(session)]:
            return "The model is not in use."
        return check(state, session)


def _keys(state: State, session: Session) -> str:
    require_own_keys(state, session)
    recorded = listing(lookup.facts(session).fingerprints)
    if recorded:
        return f"They are whole, and the ledger has these fingerprints of them: {recorded}."
    return "They are whole. The ledger gets their fingerprints at the next start."


def _receipts(state: State, session: Session) -> str:
    entries = list(session.scalars(select(ReceiptEntry.entry).order_by(ReceiptEntry.number)))
    chain.verify_chain(entries, signing_key(state).public_key())
    stored = {(n.level, n.position): n.hash for n in session.scalars(select(TreeNode))}
    if stored != merkle.all_nodes(entry["hash"].encode() for entry in entries):
        raise WorkError("The tree does not fit the receipts. Restore the state from a backup.")
    signed = {
        (e["request"], e["content"].get("model_name", DEFAULT_MODEL)): e["content"]["guarantee"]
        for e in entries
        if "guarantee" in e["content"]
    }
    done = select(Request).filter_by(status=Status.DONE)
    for request in session.scalars(done, execution_options=EVERY_MODEL):
        stated = {request.result.guarantee}
        stated |= {"reversible"} if request.purge and not request.purged_at else set()
        if signed.get((request.id, request.model_name)) not in stated:
            raise WorkError(
                f"The ledger says of request {request.id} what no receipt says. Restore the state "
                "directory from a backup."
            )
    return f"All {len(entries)} entries are signed and linked, and agree with the requests."


def _parts(state: State, session: Session) -> str:
    store = ModelStore(state.models)
    versions = lookup.versions(session)
    models = [*(version.model for version in versions), *session.scalars(select(Checkpoint.model))]
    if damaged := store.damaged(models):
        raise WorkError("\n".join(str(store.damage(digest)) for digest in damaged[:20]))
    for version in versions:
        if store.load(version.model).digest(lookup.model(session).base) != version.digest:
            raise WorkError(
                f"The parts of model {version.digest} do not give that digest. Restore the state "
                "directory from a backup."
            )
    return f"All parts of {len(models)} stored models have their digests."


def _base_of_model(state: State, session: Session) -> str:
    return _base(state.base, lookup.model(session).base)


def _base(directory: Path, expected: str | None) -> str:
    if not directory.exists():
        return "It holds no base model yet, and gains it at its next start."
    if (found := verify_base(directory)) != (expected or found):
        raise WorkError(f"{directory} holds another base model. Delete it, or restore it.")
    return f"It is whole, with the digest {found}."


def _simulated_clients(directories: list[Path]) -> str:
    faults = []
    for check in (check for one in directories for check in site_checks.checks_of(one).values()):
        try:
            check()
        except FedforgetError as error:
            faults.append(str(error))
    if faults:
        raise WorkError("\n".join(faults[:20]))
    return f"The states of all {len(directories)} simulated clients are whole."
