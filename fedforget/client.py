"""The Python client of a federation. The command line is a thin layer over it."""

import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fedforget.verifying import verify
from server_app.service.profile import Profile
from server_app.state import State, is_held
from unlearning.advice import with_options, with_texts
from unlearning.documents import OPEN, Json, Status
from unlearning.errors import InputError, WorkError
from unlearning.io.files import write_file
from unlearning.targets import Target, parse_target

if TYPE_CHECKING:
    from fedforget.channel import Channel

DEFAULT_TIMEOUT = 7 * 86_400.0
_RESTART_SECONDS = 180


class Failed(WorkError):
    """A request or job that ended badly, with its document."""

    def __init__(self, document: Json) -> None:
        super().__init__(document["error"] or f"Request {document['id']} was {document['status']}.")
        self.document = document


def connect(state: str | Path | None = None, *, profile: str | Path | None = None) -> "Connection":
    """Reach a federation. Nothing is sent until the first call.

    Args:
        state: The server's state directory, on this machine. By default it is `fedforget-state`,
            or else the latest run's.
        profile: A profile from a kit or from `fedforget token create`, for a server anywhere.

    Returns:
        A `Connection`, which is also a context manager.

    Raises:
        InputError: There is no such federation or profile, or both were given.
    """
    if profile is None:
        local = State.existing(state)
        return Connection(local.operator_profile, local)
    if state is not None:
        raise InputError("Give either a state directory or a profile, not both.")
    Profile.read(Path(profile))
    return Connection(Path(profile), None)


class Connection:
    """A federation, as `connect` returns it. Use one connection in each thread.

    Each call returns the document that its command prints with --json. docs/reference.md explains
    the fields. Besides its own errors, each call to a server raises `InputError` if the token has
    been revoked or is beyond its rate limit.
    """

    verify = staticmethod(verify)

    def __init__(self, profile: Path, state: State | None) -> None:
        self._profile = profile
        self._state = state
        self._channel: Channel | None = None
        self._on_poll: Callable[[Json], None] = lambda document: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the channel to the server. Queued work goes on."""
        if self._channel is not None:
            self._channel.close()

    def forget(
        self,
        target: str,
        *,
        at: str | None = None,
        method: str | None = None,
        key: str | None = None,
        wait: bool = False,
        dry_run: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Json:
        """Ask the federation to forget something. The request is on disk when this returns.

        Args:
            target: `client:ID`, `class:NAME`, `subject:ID`, `samples:FILE` or `deleted:COUNT`.
            at: Forget only at this client. Needed for subjects and samples unless ids are shared.
            method: Another method than the federation's own, such as `retrain`.
            key: A text of your choice. Asking again with the same key returns the same request.
            wait: Return only when the request has been served and audited, and any retraining that
                `fallback` calls for has ended.
            dry_run: Only report what the target matches and what forgetting it would cost. What
                would keep it from being served is then in `error`, and is not raised.
            timeout: Seconds after which to stop waiting. The request stays in the queue.

        Returns:
            The request, or the dry run.

        Raises:
            InputError: The target is malformed, the method or the token does not allow it, the key
                belongs to another request, or a dry run comes before there is a model.
            WorkError: The server cannot be reached, or the awaited request failed or took too long.
        """
        parsed = parse_target(target, None if at is None else str(at))
        if at == "":
            raise InputError("--at is empty. Give a client's id, or leave it out.")
        document = self._call(
            "Forget",
            "ForgetCall",
            kind=parsed.kind,
            values=parsed.values,
            at=parsed.at,
            method=method,
            key=key or secrets.token_hex(16),  # so that the call is safe to repeat
            dry_run=dry_run,
        )
        if wait and not dry_run:
            document = self._ended(document, timeout)
        document = _with_unmatched_values(document, parsed)
        if wait and not dry_run and (document["status"] != Status.DONE or document["error"]):
            raise Failed(document)
        return document

    def status(self, id: str | None = None) -> Json:
        """Look up the federation, or one request or job. It works on a stopped state too.

        Args:
            id: The id of a request or a job. Without one, the whole federation is described.

        Returns:
            The federation, the request or the job.

        Raises:
            InputError: There is no such id, or the token may not see it.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget import stored

            return self._with_commands(stored.status(state, id))
        return self._call("Status", "IdCall", id=id)

    def cancel(self, id: str) -> Json:
        """Withdraw a request that is queued or waiting.

        Args:
            id: The request's id.

        Returns:
            The request.

        Raises:
            InputError: It is running, done, failed or undone, or the token may not withdraw it.
            WorkError: The server cannot be reached.
        """
        return self._call("Cancel", "IdCall", id=id)

    def undo(self, id: str, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Bring back the model that the federation would have without this request.

        Args:
            id: The id of a request that is done and not yet purged.
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The request, with the undo under `job`.

        Raises:
            InputError: The request cannot be undone, or the token may not undo it.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        job = self._job(self._call("Undo", "IdCall", repeatable=False, id=id), wait, timeout)
        return self.status(id) | {"job": job}

    def purge(self, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Make all requests that are done final, and delete the models that could undo them.

        Args:
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The job. Once it is done, `purged` lists the requests.

        Raises:
            InputError: This connection's token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        return self._job(self._call("Purge", "PurgeCall"), wait, timeout)

    def train(self, rounds: int, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Train further, with any new rows and without what was forgotten.

        Args:
            rounds: How many rounds to add, from 1 to 10,000.
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The job. Once it is done, it has the rows `admitted` and the `scores`.

        Raises:
            InputError: `rounds` is out of range, or the token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        if not 0 < rounds < 2**32:
            raise InputError("Give a number of rounds from 1 to 10,000.")
        job = self._call("Train", "TrainCall", repeatable=False, rounds=rounds)
        return self._job(job, wait, timeout)

    def retrain(self, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Train again once without all that was forgotten, which makes every request exact.

        Args:
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The job. Once it is done, `upgraded` lists the requests that were not exact before.

        Raises:
            InputError: This connection's token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        return self._job(self._call("Retrain", "RetrainCall"), wait, timeout)

    def write_off(self, client: str, *, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Stop waiting for a client that will never purge. Each receipt concerned says so.

        Args:
            client: The client's id.
            timeout: Seconds after which to stop waiting for the job.

        Returns:
            The job, whose `written_off` lists the requests that had waited for the client.

        Raises:
            InputError: There is no such client, or the token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        return self._job(self._call("WriteOff", "WriteOffCall", client=str(client)), True, timeout)

    def audit(self, id: str, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Test the current model for a request's data, against models retrained without it.

        A request that has been purged can no longer be tested, and keeps its earlier verdict.

        Args:
            id: The id of a request that is done.
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The request, with the verdict under `audit` and the job under `job`.

        Raises:
            InputError: The request is not done, or the token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        job = self._job(self._call("Audit", "IdCall", id=id), wait, timeout)
        return self.status(id) | {"job": job}

    def report(self, out: str | Path | None = None) -> Json:
        """Write the report, one HTML file. It works on a stopped state too.

        Args:
            out: The file to write; by default `report.html` in a local state, or else here.

        Returns:
            A document whose `report` is the file's path.

        Raises:
            InputError: The token is neither an operator's nor an auditor's.
            OSError: The file cannot be written.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget import stored

            html = stored.report(state)
        else:
            html = self._call("Report", "ReportCall")["html"]
        path = Path(out or (self._state.report if self._state else "report.html")).absolute()
        write_file(path, html)
        return {"format": 1, "report": str(path)}

    def export(
        self, directory: str | Path, *, onnx: bool = False, unconfirmed: bool = False
    ) -> Json:
        """Write the current model for `load`. It needs the state directory, running or stopped.

        Args:
            directory: A new directory, or an earlier export's.
            onnx: Write a classifier as ONNX too.
            unconfirmed: Export even if no quorum of clients has confirmed this to be the latest.

        Returns:
            The `files`, the `model`'s digest, and the requests `forgotten` and `not_yet_forgotten`.

        Raises:
            InputError: The connection has only a profile, there is no model yet, the directory
                holds other files, or ONNX is asked of a model that is no classifier.
            WorkError: The state may be from an old backup, or is known to be from one and has not
                caught up. `unconfirmed` overrides only the first.
        """
        if self._state is None:
            raise InputError("A model is exported on the server. Give --state, not a profile.")
        from fedforget.stored import ledger_of  # slow to import
        from server_app.export import export

        out = Path(directory).expanduser().absolute()
        with ledger_of(self._state) as ledger:
            return export(self._state, ledger, out, onnx, unconfirmed)

    def receipt(self, id: str) -> Json:
        """Fetch a request's signed receipt. It works on a stopped state too.

        Args:
            id: The id of a request that has been served.

        Returns:
            The receipt. Save it as JSON, and check it with `verify`.

        Raises:
            InputError: The request has no receipt, or the token may not see it.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget import stored

            return stored.receipt(state, id)
        return self._call("Receipt", "IdCall", id=id)

    def _unserved(self) -> State | None:
        """The local state, if no request service is up for it."""
        return self._state if self._state and not is_held(self._state.service_lock) else None

    def _call(
        self,
        name: str,
        message_type: str,
        repeatable: bool = True,
        waiting: bool = False,
        **fields: Any,
    ) -> Json:
        from fedforget.channel import Channel  # slow to import
        from server_app.service.v1 import requests_pb2

        state, start = self._state, time.monotonic()

        def is_up() -> bool:
            return state is None or is_held(state.launcher_lock) or is_held(state.server_lock)

        if state and not is_up() and not waiting:
            raise WorkError(
                f"The federation in {state.directory} is not running. Start it with: "
                f"fedforget serve state={state.directory}"
            )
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
        document = self._channel.call(name, message, may_wait, repeatable)
        return document if name in ("Receipt", "Report") else self._with_commands(document)

    def _with_commands(self, document: Json) -> Json:
        """An advised command must work where it is pasted, so it gets this connection's options."""
        local = self._state and ["--state", str(self._state.directory)]
        options = local or ["--profile", str(self._profile.absolute())]
        completed: Json = with_texts(document, lambda text: with_options(text, options))
        return completed

    def _job(self, job: Json, wait: bool, timeout: float) -> Json:
        if wait and (job := self._ended(job, timeout))["status"] != "done":
            raise Failed(job)
        return job

    def _ended(self, document: Json, timeout: float) -> Json:
        start = time.monotonic()
        while document["status"] in OPEN or _measuring(document):
            self._on_poll(document)
            if (waited := time.monotonic() - start) > timeout:
                raise WorkError(
                    f"{document['id']} is still {document['status']} after {timeout:g} s, and "
                    f"stays in the queue. Follow it with: fedforget status {document['id']}"
                )
            time.sleep(min(0.05 + waited / 10, 1.0))
            document = self._call("Status", "IdCall", waiting=True, id=document["id"])
        return document


def _measuring(document: Json) -> bool:
    auditing = (document.get("audit") or {}).get("pending")
    retraining = document["status"] == Status.DONE and document.get("fallback") == "pending"
    return bool(auditing or retraining)


def _with_unmatched_values(document: Json, target: Target) -> Json:
    """The server knows ids only as pseudonyms, so they are named here."""
    positions = document.get("unmatched_positions")
    if not positions or not target.has_ids:
        return document
    return document | {"unmatched_values": [target.values[position] for position in positions]}
