"""Sending the ledger's notifications, in order and at least once, as Standard Webhooks."""

import base64
import binascii
import hmac
import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import httpx
from sqlalchemy import delete, func, select

from server_app.events import Events
from server_app.ledger.database import DISK_ERRORS, Ledger
from server_app.ledger.tables import Notification, Webhook
from server_app.service.profile import is_loopback
from server_app.state import State
from unlearning.errors import InputError
from unlearning.io.files import write_file
from unlearning.settings import Settings

_PREFIX = "whsec_"
_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _ANSWER_SECONDS = 0.25, 300, 15
_SENT_TOGETHER = 100


@contextmanager
def webhooks(
    state: State, ledger: Ledger, events: Events, settings: Settings
) -> Iterator[list["Sender"]]:
    urls, stop = settings.webhook_urls, threading.Event()
    _register(ledger, urls)
    senders = [Sender(url, _secret(state), ledger, events, stop) for url in urls]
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


def _secret(state: State) -> bytes:
    if not (path := state.webhook_secret).exists():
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
        self.url, self.problem = url, ""
        self._key, self._ledger, self._events, self._ending = key, ledger, events, stop

    def run(self) -> None:
        pause = 0.0
        while not self._ending.wait(pause):
            try:
                pause, self.problem = 0 if self._send_some() else _POLL_SECONDS, ""
            except (httpx.HTTPError, *DISK_ERRORS) as error:
                pause = min(2 * pause if self.problem else 1, _LONGEST_PAUSE_SECONDS)
                self._tell(error)

    def _send_some(self) -> bool:
        with self._ledger.read() as session:
            start = last = session.get_one(Webhook, self.url).delivered
            query = select(Notification).where(Notification.number > start)
            due = session.scalars(query.order_by(Notification.number).limit(_SENT_TOGETHER)).all()
        if not due:
            return False
        address = httpx.URL(self.url)
        proxyless = {f"all://{address.netloc.decode()}": None} if is_loopback(address.host) else {}
        try:
            with httpx.Client(timeout=_ANSWER_SECONDS, mounts=proxyless) as http:
                for notification in takewhile(lambda _: not self._ending.is_set(), due):
                    self._post(http, notification)
                    last, self.problem = notification.number, ""
        finally:
            if last > start:
                with self._ledger.write() as session:
                    session.get_one(Webhook, self.url).delivered = last
        return True

    def _post(self, http: httpx.Client, notification: Notification) -> None:
        body, now = json.dumps(notification.body), str(int(time.time()))
        signature = hmac.digest(self._key, f"{notification.id}.{now}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notification.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        with http.stream("POST", self.url, content=body, headers=headers) as answer:
            answer.raise_for_status()  # also for a redirection, which is never followed

    def _tell(self, error: Exception) -> None:
        host = httpx.URL(self.url).host
        cause = (
            f"status {error.response.status_code}"
            if isinstance(error, httpx.HTTPStatusError)
            else str(error) or type(error).__name__
        )
        problem = (
            f"Notifications cannot be delivered to {host}: {cause}. They are kept, and sent again "
            "until it takes them. Check the receiver and webhook-url."
        )
        if problem != self.problem:
            self._events.emit("warning", error=problem)
        self.problem = problem
