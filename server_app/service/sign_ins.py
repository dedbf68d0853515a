"""The console's sessions. Each stands for a token, and ends when that is revoked or replaced."""

import secrets
import time

from sqlalchemy import delete
from sqlalchemy.orm import Session

from server_app.ledger.database import Ledger
from server_app.ledger.tables import SignIn
from server_app.service.tokens import Caller, NotAuthenticated, authenticate, hashed

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600


def begin(ledger: Ledger, token: str, is_link: bool = False) -> str:
    """The secret of a new session or, with `is_link`, of a link that begins one."""
    authenticate(ledger, token)
    with ledger.write() as session:
        return _add(session, hashed(token), is_link)


def follow_link(ledger: Ledger, code: str) -> str:
    with ledger.write() as session:
        link = session.get(SignIn, hashed(code))
        if link is None or not link.is_link or link.expires_at < time.time():
            raise NotAuthenticated("That link has been used, or is over an hour old. Sign in here.")
        session.delete(link)
        return _add(session, link.token, is_link=False)


def caller_of(ledger: Ledger, secret: str) -> Caller | None:
    query = (
        "SELECT name, role, client, expires_at FROM sign_ins JOIN tokens "
        "ON tokens.hash = sign_ins.token WHERE sign_ins.hash = ? AND NOT is_link AND NOT revoked"
    )
    found = ledger.first_row(query, hashed(secret))
    return Caller(*found[:3]) if found and found[3] > time.time() else None


def end(ledger: Ledger, secret: str) -> None:
    with ledger.write() as session:
        session.execute(delete(SignIn).filter_by(hash=hashed(secret)))


def _add(session: Session, token_hash: str, is_link: bool) -> str:
    secret = secrets.token_urlsafe(32)
    now = time.time()
    session.execute(delete(SignIn).where(SignIn.expires_at < now))
    ending = now + (LINK_SECONDS if is_link else SESSION_SECONDS)
    session.add(SignIn(hash=hashed(secret), token=token_hash, is_link=is_link, expires_at=ending))
    return secret
