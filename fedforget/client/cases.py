"""The calls of a `Connection` that are about cases."""

from datetime import date
from pathlib import Path

from fedforget.client.calling import DEFAULT_TIMEOUT, Calls, checked_limit, given_texts, written
from unlearning.io.archives import zipped
from unlearning.protocol.documents import MAX_PAGE, PAGE, Json


class CaseCalls(Calls):
    def cases(
        self,
        *,
        only: str | None = None,
        client: str | None = None,
        held_by: str | None = None,
        sheet: str | None = None,
        search: str | None = None,
        limit: int = PAGE,
        after: str | None = None,
    ) -> Json:
        """List a page of cases. It works on a stopped state too.

        Args:
            only: A state, or `to-do`, `under-way`, `overdue`, `due-soon`, `not-erased` or
                `to-send`.
            client: List only those that concern this client, and those for all clients.
            held_by: List only those that this client holds up.
            sheet: List only those that the import with this `sheet` has opened.
            search: A reference or a part of one, a person's id, or a case's or a request's id.
            limit: The most to list, up to 1,000.
            after: The `next` of the last page.

        Returns:
            The `cases`, their `total`, the `next` page, and the `counts` of all filters.

        Raises:
            InputError: There is no such filter.
            WorkError: The server cannot be reached.
        """
        filters = given_texts(only=only, client=client, held_by=held_by, sheet=sheet, search=search)
        page: Json = filters | given_texts(after=after) | {"limit": checked_limit(limit)}
        if state := self._unserved():
            from fedforget.client import stored

            return self._with_commands(stored.cases(state, page))
        return self._call("Cases", "CasesCall", **page)

    def case(self, id: str) -> Json:
        """Look up one case. It works on a stopped state too.

        Args:
            id: The id of the case, or of any of its requests.

        Returns:
            The case, with its `requests` and its `changes`.

        Raises:
            InputError: There is no such case, or the token may not see it.
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget.client import stored

            return self._with_commands(stored.case(state, id))
        return self._call("Case", "IdCall", id=id)

    def correct_case(
        self,
        id: str,
        *,
        subject: str | None = None,
        at: str | None = None,
        received: str | date | None = None,
        reference: str | None = None,
        wait: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Json:
        """Correct a case. What it had asked for by mistake is taken back, if it still can be.

        Args:
            id: The id of the case, or of any of its requests.
            subject: The person's right id.
            at: The right client, or `*` for all.
            received: The right date of receipt. The deadline moves with it.
            reference: The right reference.
            wait: Return only when the work that this has queued has ended.
            timeout: Seconds after which to stop waiting.

        Returns:
            The case.

        Raises:
            InputError: Nothing is given, something given is wrong, or the token may not do this.
            WorkError: The server cannot be reached, or the case is being carried out just now.
        """
        given = given_texts(subject=subject, at=at, received=received, reference=reference)
        return self._settled(
            self._call("CorrectCase", "CorrectCall", id=id, **given), wait, timeout
        )

    def retry_case(
        self,
        id: str,
        *,
        near: bool = False,
        method: str | None = None,
        wait: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Json:
        """Ask anew for what a case asks, unless an attempt that stands has asked for just that.

        Args:
            id: The id of the case, or of any of its requests.
            near: Also take the near matches.
            method: Another method than that of its last attempt.
            wait: Return only when the attempt has ended.
            timeout: Seconds after which to stop waiting.

        Returns:
            The case.

        Raises:
            InputError: The method or the token does not allow it.
            WorkError: The server cannot be reached, or the attempt took too long.
        """
        case = self._call("RetryCase", "RetryCall", id=id, near=near, method=method)
        return self._settled(case, wait, timeout)

    def withdraw_case(
        self, id: str, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> Json:
        """Cancel or undo a case's requests. Another case may still keep its person out.

        Args:
            id: The id of the case, or of any of its requests.
            wait: Return only when any undoing has ended.
            timeout: Seconds after which to stop waiting.

        Returns:
            The case.

        Raises:
            InputError: It has been carried out for good, or the token may not withdraw it.
            WorkError: The server cannot be reached, or the awaited undoing failed.
        """
        return self._settled(self._call("WithdrawCase", "IdCall", id=id), wait, timeout)

    def extend_case(self, id: str, until: str | date, reason: str) -> Json:
        """Extend a case's deadline.

        Args:
            id: The id of the case, or of any of its requests.
            until: The new deadline: a later day, within a year from now.
            reason: Why. It is stored, and the letter gives it.

        Returns:
            The case.

        Raises:
            InputError: The day or the reason will not do, or the case has ended.
            WorkError: The server cannot be reached.
        """
        return self._call("ExtendCase", "ExtendCall", id=id, until=str(until), reason=reason)

    def mark_sent(self, id: str, *, state: str | None = None) -> Json:
        """Record that a case's letter has been sent.

        Args:
            id: The id of the case, or of any of its requests.
            state: The `state` that `letter` returned, which must still be the case's.

        Returns:
            The case.

        Raises:
            InputError: The case has moved on since that letter, or the token may not do this.
            WorkError: The server cannot be reached.
        """
        return self._call("MarkSent", "SentCall", id=id, state=state)

    def case_register(
        self, out: str | Path | None = None, *, only: str | None = None, client: str | None = None
    ) -> Json:
        """Write the register of cases as CSV. It works on a stopped state too.

        Args:
            out: The file to write; by default `cases.csv`.
            only: As for `cases`.
            client: As for `cases`.

        Returns:
            A document whose `register` is the file's path, with the number of `cases`.

        Raises:
            InputError: There is no such filter.
            WorkError: The server cannot be reached.
        """
        filters = given_texts(only=only, client=client)
        if state := self._unserved():
            from fedforget.client import stored

            document = stored.case_register(state, filters)
        else:
            document = self._call("CaseRegister", "CasesCall", **filters)
        path = written(out or "cases.csv", document.pop("csv"))
        return document | {"register": path}

    def letters(
        self,
        out: str | Path | None = None,
        *,
        only: str | None = None,
        client: str | None = None,
        sheet: str | None = None,
        after: str | None = None,
    ) -> Json:
        """Write up to 1,000 letters and their index as a ZIP file. It works on a stopped state too.

        Args:
            out: The file to write; by default `letters.zip`.
            only: As for `cases`.
            client: As for `cases`.
            sheet: As for `cases`.
            after: The `next` of the last call.

        Returns:
            A document whose `letters` is the file's path, with their `count`, and `next` if more
            cases match.

        Raises:
            InputError: There is no such filter.
            WorkError: The server cannot be reached.
        """
        page = given_texts(only=only, client=client, sheet=sheet, after=after)
        page["limit"] = MAX_PAGE
        more = self.cases(**page)["next"]
        if state := self._unserved():
            from fedforget.client import stored

            files = stored.letters(state, page)
        else:
            files = self._call("Letters", "CasesCall", **page)
        path = written(out or "letters.zip", zipped(files))
        return {"format": 1, "letters": path, "count": len(files) - 1, "next": more}

    def _settled(self, case: Json, wait: bool, timeout: float) -> Json:
        if not wait:
            return case
        for job in case["jobs"]:
            self._job(job, wait, timeout)
        self._ended(case["requests"][-1], timeout)
        return self.case(case["id"])
