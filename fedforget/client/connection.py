"""The Python client of a federation. The command line is a thin layer over it."""

import secrets
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Self

from fedforget.client.calling import DEFAULT_TIMEOUT, Failed, checked_limit, given_texts, written
from fedforget.client.cases import CaseCalls
from fedforget.client.models import ModelCalls
from fedforget.client.verifying import verify
from server_app.service.profile import Profile
from server_app.state import State
from unlearning.errors import InputError
from unlearning.io.text_files import read_bytes
from unlearning.protocol.documents import MAX_SHEET_BYTES, PAGE, Json, Status
from unlearning.protocol.targets import Target, parse_target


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


class Connection(CaseCalls, ModelCalls):
    """A federation, as `connect` returns it. Use one connection in each thread.

    Each call returns the document that its command prints with --json. docs/reference.md explains
    the fields. Besides its own errors, each call to a server raises `InputError` if the token has
    been revoked or is beyond its rate limit.
    """

    verify = staticmethod(verify)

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
        near: bool = False,
        reference: str | None = None,
        received: str | date | None = None,
        model: str | None = None,
    ) -> Json:
        """Ask the federation to forget something. The request is on disk when this returns.

        Args:
            target: `client:ID`, `class:NAME`, `subject:ID`, `subjects:FILE`, `samples:FILE` or
                `deleted:COUNT`.
            at: Forget only at this client. Needed for subjects and samples unless ids are shared.
            method: Another method than each model's own, such as `retrain`.
            key: A text of your choice. Asking again with the same key returns the same request.
            wait: Return only when the request has been served and audited, and any retraining that
                `fallback` calls for has ended.
            dry_run: Only report what the target matches and what forgetting it would cost. What
                would keep it from being served is then in `error`, and is not raised.
            timeout: Seconds after which to stop waiting. The request stays in the queue.
            near: Also take the near matches: rows whose id is spelt almost alike, and copies of the
                rows that go. A dry run without it counts them.
            reference: Your name for the request, such as a ticket's number. Unlike `key`, it is
                stored and shown, so it must not name the person.
            received: When the request reached you, as a date or in ISO 8601. The deadline runs
                from then.
            model: For a class, samples or deleted rows. A person or a client leaves every model.

        Returns:
            The request, or the dry run.

        Raises:
            InputError: The target is malformed, the method or the token does not allow it, the key
                belongs to another request, or a dry run comes before there is a model.
            WorkError: The server cannot be reached, or the awaited request failed, found nothing
                held or took too long.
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
            near=near,
            reference=reference,
            received=received and str(received),
            **given_texts(model=model),
        )
        if wait and not dry_run:
            document = self._ended(document, timeout)
        document = _with_unmatched_values(document, parsed)
        if wait and not dry_run and (document["status"] != Status.DONE or document["error"]):
            raise Failed(document)
        return document

    def lookup(
        self,
        target: str,
        *,
        at: str | None = None,
        key: str | None = None,
        wait: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        reference: str | None = None,
        received: str | date | None = None,
    ) -> Json:
        """Answer a request for access: which models have learnt from a person. It changes nothing.

        Args:
            target: `subject:ID`.
            at: As for `forget`.
            key: As for `forget`.
            wait: Return only when every site has answered.
            timeout: Seconds after which to stop waiting. The case stays open.
            reference: As for `forget`.
            received: As for `forget`.

        Returns:
            The case. Each of its `models` has the person's `samples`, and their `holders`.

        Raises:
            InputError: The target is not one person, or the token is an auditor's.
            WorkError: The server cannot be reached, or the answer failed or took too long.
        """
        parsed = parse_target(target)
        if parsed.kind != "subject" or len(parsed.values) > 1:
            raise InputError("A lookup is of one person. Write subject:ID.")
        asked = given_texts(at=at, reference=reference, received=received)
        key = key or secrets.token_hex(16)
        case = self._call("Lookup", "LookupCall", subject=parsed.values[0], key=key, **asked)
        if not wait:
            return case
        if (request := self._ended(case["requests"][-1], timeout))["status"] != Status.ANSWERED:
            raise Failed(request)
        return self.case(case["id"])

    def status(
        self,
        id: str | None = None,
        *,
        limit: int | None = None,
        before: str | None = None,
        only: str | None = None,
        client: str | None = None,
        reference: str | None = None,
        subject: str | None = None,
        model: str | None = None,
    ) -> Json:
        """Look up the federation, or one request or job. It works on a stopped state too.

        The federation lists all its requests. With any of the named arguments it lists one page.

        Args:
            id: The id of a request or a job. Without one, the whole federation is described.
            limit: List only so many of the latest requests: up to 1,000, and 100 by default.
            before: List only those before the request with this id, such as a page's `next`.
            only: List only those with this status, or those `open`, `not-erased` or `overdue`.
                A failed one is a `fault` until it is sent again or withdrawn.
            client: List only those that are confined to this client.
            reference: List only those with this reference.
            subject: List only those that name the person with this id.
            model: Describe this model, and its part of each request.

        Returns:
            The federation, the request or the job.

        Raises:
            InputError: There is no such id or filter, or the token may not see it.
            WorkError: The server cannot be reached.
        """
        page = given_texts(reference=reference, subject=subject)
        page |= given_texts(before=before or None, only=only or None, client=client or None)
        page |= {} if limit is None else {"limit": checked_limit(limit)}
        if page and id:
            raise InputError("A page is of the whole federation. Leave out the id, or the filters.")
        page = page and {"limit": PAGE} | page
        named = given_texts(model=model)
        if state := self._unserved():
            from fedforget.client import stored

            return self._with_commands(stored.status(state, id, page, **named))
        return self._call("Status", "StatusCall", id=id, page=page or None, **named)

    def cancel(self, id: str) -> Json:
        """Withdraw a request that is queued or waiting, or has failed.

        Args:
            id: The request's id.

        Returns:
            The request.

        Raises:
            InputError: It is running, answered or undone, or the token may not withdraw it.
            WorkError: The server cannot be reached.
        """
        return self._call("Cancel", "IdCall", id=id)

    def undo(self, id: str, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT) -> Json:
        """Bring back the model that the federation would have without this request.

        Args:
            id: The id of a request that is done and not yet purged, or of which nothing was held.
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

    def audit(
        self,
        id: str,
        *,
        wait: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        model: str | None = None,
    ) -> Json:
        """Test the current model for a request's data, against models retrained without it.

        A request that has been purged can no longer be tested, and keeps its earlier verdict.

        Args:
            id: The id of a request that is done.
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.
            model: Test this model alone. By default each that has served the request is tested.

        Returns:
            The request, with the verdict under `audit` and the job under `job`.

        Raises:
            InputError: The request is not done, or the token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        job = self._job(self._call("Audit", "IdCall", id=id, model=model), wait, timeout)
        return self.status(id, model=model) | {"job": job}

    def report(self, out: str | Path | None = None, *, model: str | None = None) -> Json:
        """Write the report, one HTML file. It works on a stopped state too.

        A client's token gets the report of that client's requests.

        Args:
            out: The file to write; by default `report.html` in a local state, or else here.
            model: Report on this model, and its part of each request.

        Returns:
            A document whose `report` is the file's path.

        Raises:
            OSError: The file cannot be written.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget.client import stored

            html = stored.report(state, **given_texts(model=model))
        else:
            html = self._call("Report", "ReportCall", **given_texts(model=model))["html"]
        path = out or (self._state.report if self._state else "report.html")
        return {"format": 1, "report": written(path, html)}

    def import_sheet(
        self,
        file: str | Path,
        *,
        at: str | None = None,
        method: str | None = None,
        settings: Mapping[str, str | int | float] | None = None,
        dry_run: bool = False,
    ) -> Json:
        """Open a case for each row of a sheet of people, unless it has been recorded before.

        Args:
            file: A CSV file or an Excel workbook. Only the columns that are used are sent.
            at: The client of the rows that name none.
            method: Another method than the federation's own.
            settings: How to read it, such as `subject-column` or `date-order`.
            dry_run: Only say what would become of each row, and what the sites hold of it.

        Returns:
            The `rows`, each of which is `new`, `known` or `bad`, and how many are which.

        Raises:
            InputError: The file cannot be read as a whole, or the token may make no requests.
            WorkError: The server cannot be reached.
        """
        from unlearning.request_sheet import TOO_LARGE, read_requests  # slow to import

        content = read_bytes(path := Path(file).expanduser(), MAX_SHEET_BYTES, TOO_LARGE)
        sheet = read_requests(str(path), content, settings or {}, str(at or ""))
        rows = [row._asdict() for row in sheet.rows]
        document = self._call("Import", "ImportCall", rows=rows, method=method, dry_run=dry_run)
        return document | sheet.reading

    def register(
        self,
        out: str | Path | None = None,
        *,
        only: str | None = None,
        client: str | None = None,
        reference: str | None = None,
        subject: str | None = None,
    ) -> Json:
        """Write the register of requests as CSV. It works on a stopped state too.

        Args:
            out: The file to write; by default `register.csv`.
            only: As for `status`.
            client: As for `status`.
            reference: As for `status`.
            subject: As for `status`.

        Returns:
            A document whose `register` is the file's path, with the number of `requests`.

        Raises:
            InputError: There is no such filter.
            WorkError: The server cannot be reached.
        """
        filters = given_texts(
            only=only or None, client=client or None, reference=reference, subject=subject
        )
        if state := self._unserved():
            from fedforget.client import stored

            document = stored.register(state, filters)
        else:
            document = self._call("Register", "PageCall", **filters)
        path = written(out or "register.csv", document.pop("csv"))
        return document | {"register": path}

    def letter(self, id: str, out: str | Path | None = None, *, subject: str | None = None) -> Json:
        """Write the letter of a case, as one HTML file. It works on a stopped state too.

        Args:
            id: The id of the case, or of any of its requests.
            out: The file to write; by default `letter-ID.html`.
            subject: The id of the one person to write to. The letter then shows it.

        Returns:
            A document whose `letter` is the file's path, with the letter's `title` and `state`.

        Raises:
            InputError: The token may not see the request, or it does not name that person.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget.client import stored

            document = stored.letter(state, id, str(subject or ""))
        else:
            document = self._call("Letter", "LetterCall", id=id, subject=str(subject or ""))
        path = written(out or f"letter-{id}.html", document.pop("html"))
        return document | {"letter": path}

    def receipt(self, id: str, *, head: str | None = None) -> Json:
        """Fetch a request's signed receipt. It works on a stopped state too.

        Args:
            id: The id of a request that has been served.
            head: A `tree_head` or `receipt_head` from an earlier status, to give to `verify`.

        Returns:
            The receipt. Save it as JSON, and check it with `verify`.

        Raises:
            InputError: The request has no receipt, or the token may not see it.
            WorkError: The server cannot be reached, or its log never had that `tree_head`.
        """
        if state := self._unserved():
            from fedforget.client import stored

            return stored.receipt(state, id, head or "")
        return self._call("Receipt", "ReceiptCall", id=id, head=head)


def _with_unmatched_values(document: Json, target: Target) -> Json:
    """The server knows ids only as pseudonyms, so they are named here."""
    positions = document.get("unmatched_positions")
    if not positions or not target.has_ids:
        return document
    return document | {"unmatched_values": [target.values[position] for position in positions]}
