"""Tokens and their roles. The ledger holds only their hashes."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.requests import DELETED_ROWS
from server_app.ledger.tables import Token
from unlearning.errors import InputError, listing
from unlearning.protocol.targets import natural_order

ROLES = ("operator", "client", "auditor")
_RESERVED = ("settings", "server", "recovery", "fallback", DELETED_ROWS)  # requesters too


class NotAuthenticated(InputError):
    pass


class NotAllowed(InputError):
    pass


@dataclass(frozen=True)
class Caller:
    name: str
    role: str
    client: str | None = None

    @property
    def may_name_people(self) -> bool:
        return self.role != "auditor"

    def require(self, *roles: str) -> None:
        if self.role not in roles:
            raise NotAllowed(f"The role {self.role} may not do this. Ask the operator.")


def create_token(
    session: Session, name: str, role: str, client: str | None = None, admitted: Sequence[str] = ()
) -> str:
    """`admitted` are the clients that have a kit, and may not have joined yet."""
    if role not in ROLES:
        raise InputError(f"Unknown role {role!r}. The roles are: {listing(ROLES)}.")
    if (role == "client") != (client is not None):
        raise InputError("A client's token needs --client ID, and no other role takes it.")
    known = natural_order({*lookup.clients(session), *admitted})
    if client is not None and client not in known:
        raise InputError(
            f"Unknown client {client!r}. The clients are: {listing(known) or 'none so far'}."
        )
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise InputError("A token's name has up to 64 letters, digits, dots, hyphens and @ signs.")
    if name in _RESERVED or session.get(Token, name) is not None:
        raise InputError(f"The name {name} is taken. Receipts name requesters, so choose another.")
    token = secrets.token_urlsafe(32)
    session.add(Token(name=name, hash=hashed(token), role=role, client=client))
    return token


def revoke_token(session: Session, name: str) -> None:
    token = session.get(Token, name)
    if token is None:
        names = session.scalars(select(Token.name))
        raise InputError(f"There is no token {name!r}. The tokens are: {listing(names)}.")
    token.revoked = True


def authenticate(ledger: Ledger, token: str) -> Caller:
    """Asked on every call, so that a revocation takes effect at once."""
    query = "SELECT name, role, client FROM tokens WHERE hash = ? AND NOT revoked"
    found = ledger.first_row(query, hashed(token))
    if found is None:
        raise NotAuthenticated(
            "The token is missing, wrong or revoked. Ask the operator for a profile."
        )
    return Caller(*found)


def hashed(token: str) -> str:
    """No salt or slow hash is needed: tokens are 256 random bits."""
    return hashlib.sha256(token.encode()).hexdigest()
