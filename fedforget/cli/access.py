"""Managing tokens. It takes access to the state directory, and no token."""

from pathlib import Path

from sqlalchemy import select

from fedforget.client.stored import ledger_of, writable_ledger_of
from server_app.kit_status import read_kit_status
from server_app.ledger.tables import Token
from server_app.service.profile import Profile
from server_app.service.tokens import create_token, revoke_token
from server_app.state import State
from unlearning.errors import InputError
from unlearning.protocol.documents import Json


def create(directory: Path | None, name: str, role: str, client: str | None, out: Path) -> Json:
    state = State.existing(directory)
    if not state.address.exists():
        raise InputError(f"{state.directory} has never been served. Run `fedforget serve` first.")
    if out.exists():
        raise InputError(f"{out} exists already. Give another file as --out.")
    with writable_ledger_of(state) as ledger, ledger.write() as session:
        token = create_token(session, name, role, client, read_kit_status(state).admitted or ())
        Profile(state.address.read_text(), state.authority.read_text(), token).write(out)
    return listed(directory)


def revoke(directory: Path | None, name: str) -> Json:
    with writable_ledger_of(State.existing(directory)) as ledger, ledger.write() as session:
        revoke_token(session, name)
    return listed(directory)


def listed(directory: Path | None) -> Json:
    query = select(Token.name, Token.role, Token.client, Token.revoked).order_by(Token.name)
    with ledger_of(State.existing(directory)) as ledger, ledger.read() as session:
        return {"format": 1, "tokens": [row._asdict() for row in session.execute(query)]}
