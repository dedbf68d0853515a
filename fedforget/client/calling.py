"""How a connection reaches its server, and waits for work to end."""

import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from server_app.state import State, is_held
from unlearning.errors import InputError, WorkError
from unlearning.io.files import write_file
from unlearning.protocol.advice import with_options, with_texts
from unlearning.protocol.documents import MAX_PAGE, OPEN, Json, Status

if TYPE_CHECKING:
    from fedforget.client.channel import Channel

DEFAULT_TIMEOUT = 7 * 86_400.0
_RESTART_SECONDS = 180
_VERBATIM = ("Receipt", "Report", "Register", "CaseRegister", "Letter")
_STREAMED = ("Export", "Letters")


class Failed(WorkError):
    """A request or job that ended badly, with its document."""

    def __init__(self, document: Json) -> None:
        super().__init__(document["error"] or f"Request {document['id']} was {document['status']}.")
        self.document = document


class NotRunning(WorkError):
    def __init__(self, state: State) -> None:
        setting = shlex.quote(f"state={state.directory}")
        start = "start KIT" if state.certificate.exists() else "serve"
        super().__init__(
            f"The federation in {state.directory} is not running. Start it with: "
            f"fedforget {start} {setting}"
        )
        self.state = state


class Calls:
    def __init__(self, profile: Path, state: State | None) -> None:
        self._profile = profile
        self._state = state
        self._channel: Channel | None = None
        self._on_poll: Callable[[Json], None] = lambda document: None

    def _unserved(self) -> State | None:
        """The local state, if no request service is up for it."""
        return self._state if self._state and not is_held(self._state.service_lock) else None

    def _call(
        self,
        name: str,
        /,
        message_type: str,
        repeatable: bool = True,
        waiting: bool = False,
        **fields: Any,
    ) -> Json:
        from fedforget.client.channel import Channel  # slow to import
        from server_app.service.v1 import requests_pb2

        state = self._state
        start = time.monotonic()

        def is_up() -> bool:
            return state is None or is_held(state.launcher_lock) or is_held(state.server_lock)

        if state and not is_up() and not waiting:
            raise NotRunning(state)
        self._channel = self._channel or Channel(self._profile)

        def may_wait() -> bool:
            in_time = time.monotonic() < start + _RESTART_SECONDS
            return (waiting or state is not None) and is_up() and in_time

        try:
            message = getattr(requests_pb2, message_type)(**fields)
        except UnicodeError:
            raise InputError(
                "An argument is not valid UTF-8 text. Check the terminal's encoding."
            ) from None
        if name in _STREAMED:
            return self._channel.files(name, message, may_wait)
        document = self._channel.call(name, message, may_wait, repeatable)
        return document if name in _VERBATIM else self._with_commands(document)

    def _with_commands(self, document: Json) -> Json:
        """An advised command must work where it is pasted, so it gets this connection's options."""
        local = self._state and ["--state", str(self._state.directory)]
        options = local or ["--profile", str(self._profile.absolute())]
        completed: Json = with_texts(document, lambda text: with_options(text, options))
        return completed

    def _job(self, job: Json, wait: bool, timeout: float) -> Json:
        if wait and (job := self._ended(job, timeout))["status"] != Status.DONE:
            raise Failed(job)
        return job

    def _ended(
        self, document: Json, timeout: float, goes_on: Callable[[Json], bool] = lambda _: False
    ) -> Json:
        start = time.monotonic()
        while document["status"] in OPEN or _measuring(document) or goes_on(document):
            self._on_poll(document)
            if (waited := time.monotonic() - start) > timeout:
                raise WorkError(
                    f"{document['id']} is still {document['status']} after {timeout:g} s, and "
                    f"stays in the queue. Follow it with: fedforget status {document['id']}"
                )
            time.sleep(min(0.05 + waited / 10, 1.0))
            document = self._call("Status", "StatusCall", waiting=True, id=document["id"])
        return document


def _measuring(document: Json) -> bool:
    if parts := document.get("models"):
        return any(map(_measuring, parts.values()))
    auditing = (document.get("audit") or {}).get("pending")
    retraining = document["status"] == Status.DONE and document.get("fallback") == "pending"
    return bool(auditing or retraining)


def written(path: str | Path, content: str | bytes) -> str:
    write_file(full := Path(path).expanduser().absolute(), content)
    return str(full)


def given_texts(**fields: object) -> Json:
    """Those that are not None. The server would take an empty one for one that is left out."""
    for name, value in fields.items():
        if value is not None and not str(value).strip():
            raise InputError(f"The {name.replace('_', ' ')} is empty. Give one, or leave it out.")
    return {name: str(value) for name, value in fields.items() if value is not None}


def checked_limit(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise InputError(f"Give a limit from 1 to {MAX_PAGE:,}.")
    return limit
