"""Sending the ledger's notifications, in order and at least once, as Standard Webhooks."""

import asyncio
import base64
import binascii
import hmac
import json
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from sqlalchemy import delete, func, select

from server_app.events import Events
from server_app.ledger.database import Ledger
from server_app.ledger.tables import Notification, Webhook
from server_app.service.profile import is_loopback
from server_app.state import State
from unlearning.errors import InputError
from unlearning.io.files import write_file
from unlearning.settings import Settings

_PREFIX = "whsec_"
_POLL_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 300
_ANSWER_SECONDS = 15
_LONGEST_ASKED_SECONDS = 3600
_SENT_TOGETHER = 100


class _Gone(Exception):
    """The receiver wants no more notifications."""


@contextmanager
def webhooks(
    state: State, ledger: Ledger, events: Events, settings: Settings
) -> Iterator[list["Sender"]]:
    urls = settings.webhook_urls
    stop = threading.Event()
    _register(ledger, urls)
    if (shared := state.keys / "webhook.secret").exists() and urls:  # of earlier releases
        if len(urls) == 1:
            shared.replace(state.webhook_secret(urls[0]))
        shared.unlink(missing_ok=True)
    senders = []
    for url in urls:
        path = state.webhook_secret(url)
        senders.append(Sender(url, _secret(path), ledger, events, stop))
        events.emit("webhook", host=urlsplit(url).hostname, secret=str(path))
    for sender in senders:
        sender.start()
    try:
        yield senders
    finally:
        stop.set()
        for sender in senders:
            sender.join()


def _register(ledger: Ledger, urls: list[str]) -> None:
    """An address that replaces another goes on where that was. Any other begins now."""
    with ledger.write() as session:
        replaced = Webhook.url.not_in(urls)
        start = session.scalar(select(func.min(Webhook.delivered)).where(replaced))
        if start is None:
            start = session.scalar(select(func.max(Notification.number))) or 0
        session.execute(delete(Webhook).where(replaced))
        new = [url for url in urls if session.get(Webhook, url) is None]
        session.add_all(Webhook(url=url, delivered=start) for url in new)


def _secret(path: Path) -> bytes:
    if not path.exists():
        write_file(path, f"{_PREFIX}{base64.b64encode(secrets.token_bytes(32)).decode()}\n")
    try:
        key = base64.b64decode(
            path.read_bytes().strip().removeprefix(_PREFIX.encode()), validate=True
        )
    except binascii.Error:
        key = b""
    if not 24 <= len(key) <= 64:
        raise InputError(f"{path} must hold {_PREFIX} and 24 to 64 bytes in base64. Or delete it.")
    return key


class Sender(threading.Thread):
    def __init__(
        self, url: str, key: bytes, ledger: Ledger, events: Events, stop: threading.Event
    ) -> None:
        super().__init__(daemon=True)
        self.url = url
        self.problem = ""
        self._key = key
        self._ledger = ledger
        self._events = events
        self._ending = stop
        self._delivered = 0  # the number of the last notification that was taken

    def run(self) -> None:
        pause = backoff = 0.0
        with asyncio.Runner() as self._runner:
            while not self._ending.wait(pause):
                try:
                    pause = 0 if self._send_some() else _POLL_SECONDS
                    self.problem = ""
                except _Gone:
                    self._tell(
                        "it answered with status 410, so no more are sent to it. They are kept. "
                        "To resume, mend the receiver or webhook-url, and start the server again."
                    )
                    return
                except BaseException as error:  # nothing else would notice the end of this thread
                    backoff = min(2 * backoff if self.problem else 1, _LONGEST_PAUSE_SECONDS)
                    pause = max(backoff, _asked_pause(error))
                    self._tell(
                        f"{_cause(error)}. They are kept, and sent again until it takes them. "
                        "Check the receiver, webhook-url and any proxy."
                    )

    def _send_some(self) -> bool:
        with self._ledger.read() as session:
            self._delivered = start = session.get_one(Webhook, self.url).delivered
            query = select(Notification).where(Notification.number > start)
            due = session.scalars(query.order_by(Notification.number).limit(_SENT_TOGETHER)).all()
        if not due:
            return False
        try:
            self._runner.run(self._post_all(due))
        finally:
            if self._delivered > start:
                with self._ledger.write() as session:
                    session.get_one(Webhook, self.url).delivered = self._delivered
        return True

    async def _post_all(self, due: Sequence[Notification]) -> None:
        # A client that is given a transport follows no proxy.
        direct = httpx.AsyncHTTPTransport() if is_loopback(httpx.URL(self.url).host) else None
        async with httpx.AsyncClient(timeout=None, transport=direct) as http:
            for notification in takewhile(lambda _: not self._ending.is_set(), due):
                async with asyncio.timeout(_ANSWER_SECONDS):  # httpx's own is for each read
                    await self._post(http, notification)
                self._delivered = notification.number
                self.problem = ""

    async def _post(self, http: httpx.AsyncClient, notification: Notification) -> None:
        body = json.dumps(notification.body)
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{notification.id}.{now}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notification.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        async with http.stream("POST", self.url, content=body, headers=headers) as answer:
            if answer.status_code == httpx.codes.GONE:
                raise _Gone
            answer.raise_for_status()  # also for a redirection, which is never followed

    def _tell(self, why: str) -> None:
        problem = f"Notifications cannot be delivered to {urlsplit(self.url).hostname}: {why}"
        if problem != self.problem:
            self._events.emit("warning", error=problem)
        self.problem = problem


def _cause(error: BaseException) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"status {error.response.status_code}"
    if isinstance(error, TimeoutError):
        return f"no whole answer within {_ANSWER_SECONDS} s"
    return str(error).rstrip(".") or type(error).__name__


def _asked_pause(error: BaseException) -> float:
    """In seconds. `Retry-After` gives either those or a date."""
    if not isinstance(error, httpx.HTTPStatusError):
        return 0
    asked = error.response.headers.get("retry-after", "")
    try:
        if asked.isdecimal():
            seconds = float(asked)
        else:
            date = parsedate_to_datetime(asked)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _LONGEST_ASKED_SECONDS)
