"""The structured log: one JSON object a line. It never holds a sample's or subject's id."""

import json
import logging
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from flwr.common import log

from server_app.ledger.standing import timestamp


class _Quiet(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not stop the server through its log."""


class Events:
    def __init__(self, path: Path) -> None:
        self._file = _Quiet(path, maxBytes=32 * 2**20, backupCount=3, encoding="utf-8")

    def emit(self, event: str, *, quiet: bool = False, **fields: Any) -> None:
        """Write to the file and, unless `quiet`, to the log that `flwr run --stream` shows."""
        line = json.dumps({"time": timestamp(time.time()), "event": event, **fields})
        self._file.handle(logging.makeLogRecord({"msg": line}))
        if not quiet:
            log(logging.INFO, "%s", line)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
