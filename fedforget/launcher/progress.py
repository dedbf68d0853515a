"""Following the server's log, and telling the user how far the work is."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedforget.display import printable
from server_app.ledger.documents import round_in_words
from unlearning.protocol.advice import with_options, with_texts
from unlearning.protocol.documents import Json


class EventReader:
    """Reads the events that are written from now on, also across a rotation of the file."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self._options = ["--state", str(path.parent)]
        self._file = path.open("rb")
        self._file.seek(0, os.SEEK_END)
        self._unfinished = b""

    def new(self) -> Iterator[Json]:
        rotated = (
            self._path.exists() and self._path.stat().st_ino != os.fstat(self._file.fileno()).st_ino
        )
        *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
        if rotated:
            self._file.close()
            self._file = self._path.open("rb")
        for line in lines:
            try:
                yield with_texts(json.loads(line), lambda text: with_options(text, self._options))
            except ValueError:  # cut short by a crash or a full disk
                continue

    def close(self) -> None:
        self._file.close()


def tell(text: str) -> None:
    with suppress(OSError):  # a log on a full disk must not end its supervisor
        print(printable(text), file=sys.stderr, flush=True)


def show(event: Json) -> None:
    match event["event"]:
        case "round":
            tell(round_in_words(event))
        case "resumed":
            tell(f"Resuming {event['work']} after round {event['round']}.")
        case "serving":
            tell(f"Serving requests on {event['address']}. Stop with Ctrl-C.")
        case "advice":
            tell(event["text"])
        case "webhook":
            tell(f"Notifications to {event['host']} have their secret in {event['secret']}")
        case "request":
            tell(f"Request {event['id']} is {event['status']}. {event.get('error') or ''}".rstrip())
        case "job" if event["kind"] != "forget" and event["status"] != "running":
            tell(f"Job {event['kind']} is {event['status']}. {event['error'] or ''}".rstrip())
        case "waiting-for-clients":
            tell(f"Clients connected: {len(event['ready'])} of {event['wanted']}.")
            for trouble in event["troubles"]:
                tell(trouble)
        case "catching-up":
            tell("The clients know of later requests than this state does. Catching up.")
        case "disk-error" | "purge-pending" | "memo-refused" | "client-problem" | "damaged":
            tell(event["error"])
        case "warning":
            tell(event["error"])
