"""The structured log: one JSON object a line. It never holds a sample's or subject's id."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from flwr.common import log

from server_app.ledger.standing import timestamp
from server_app.report.course import event_in_words
from server_app.report.terminal import printable
from server_app.report.tracking import Tracker, tracking, untracked
from unlearning.protocol.advice import with_options


class _Quiet(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not stop the server through its log."""


class Events:
    def __init__(self, path: Path) -> None:
        self._file = _Quiet(path, maxBytes=32 * 2**20, backupCount=3, encoding="utf-8")
        self._options = ["--state", str(path.parent)]
        self.track: Tracker = untracked

    def emit(self, event: str, *, quiet: bool = False, **fields: Any) -> None:
        """Write to the file and, unless `quiet`, tell of it in words."""
        entry = {"time": timestamp(time.time()), "event": event, **fields}
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(entry)}))
        if not quiet and (words := event_in_words(entry)):
            self.tell(words)

    def tell(self, text: str) -> None:
        """Write only to the log that `flwr run --stream` shows."""
        log(logging.INFO, "%s", printable(with_options(text, self._options)))

    @contextmanager
    def tracked(self, setting: str, federation: str) -> Iterator[None]:
        """Within this block, `track` writes to the tracker that the setting names."""
        with tracking(setting, federation, lambda why: self.emit("warning", error=why)) as track:
            self.track = track
            yield

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
