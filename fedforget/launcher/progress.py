"""Following the server's log, and telling the user how far the work is."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from server_app.report.terminal import printable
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
    from server_app.report.course import event_in_words  # slow to import

    if words := event_in_words(event):
        tell(f"{words} Stop with Ctrl-C." if event["event"] == "serving" else words)
