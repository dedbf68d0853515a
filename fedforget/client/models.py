"""The calls of a `Connection` that are about its models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedforget.client.calling import DEFAULT_TIMEOUT, Calls, given_texts
from fedforget.client.loading import load
from unlearning.errors import InputError
from unlearning.export.files import ONNX, PUBLIC_KEY, export_document, require_room, write_files
from unlearning.io.files import write_file
from unlearning.protocol.documents import Json


class ModelCalls(Calls):
    def add_model(
        self,
        name: str,
        settings: Mapping[str, str | int | float | bool] | None = None,
        *,
        wait: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Json:
        """Add a model on the same sites. It never learns from anyone who has been forgotten.

        Args:
            name: Up to 40 small letters, digits and hyphens.
            settings: Its recipe, such as `{"method": "fedwiper"}`. What it leaves out about the
                data is as in the first model.
            wait: Return only when it has been trained.
            timeout: Seconds after which to stop waiting. The job goes on all the same.

        Returns:
            The job that trains it.

        Raises:
            InputError: The name is taken, a setting is wrong, too few sites can take part, or the
                token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        texts = {
            key: str(v).lower() if isinstance(v, bool) else str(v)
            for key, v in (settings or {}).items()
        }
        job = self._call("AddModel", "AddModelCall", repeatable=False, name=name, settings=texts)
        return self._job(job, wait, timeout)

    def models(self) -> Json:
        """List the models, with the retired ones. It works on a stopped state too.

        Returns:
            The `models`, each with its `name`, `state`, `method`, digest and `evaluation`.

        Raises:
            WorkError: The server cannot be reached.
        """
        if state := self._unserved():
            from fedforget.client import stored

            return stored.models(state)
        return self._call("Models", "ModelsCall")

    def retire_model(
        self, name: str, *, wait: bool = True, timeout: float = DEFAULT_TIMEOUT
    ) -> Json:
        """Delete a model at the server and at every site. That cannot be undone.

        Args:
            name: The model's. No later model can have it.
            wait: Return only when the sites that are connected have purged it.
            timeout: Seconds after which to stop waiting. The purge goes on all the same.

        Returns:
            The request, which has a receipt. It is `erased` once every site has purged the model.

        Raises:
            InputError: There is no such model or no other, or the token is not an operator's.
            WorkError: The server cannot be reached, or the purge took too long.
        """
        request = self._call("RetireModel", "RetireModelCall", name=name)
        if wait:
            request = self._ended(request, timeout, lambda one: not one["purged_at"])
        return request

    def train(
        self,
        rounds: int,
        *,
        wait: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        add_classes: Sequence[str] = (),
        model: str | None = None,
    ) -> Json:
        """Train further, with any new rows and without what was forgotten.

        Args:
            rounds: How many rounds to add, from 1 to 10,000.
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.
            add_classes: Classes to add first. With most methods, that retrains.
            model: Its name. By default it is the first model, or else the only one.

        Returns:
            The job. Once it is done, it has the rows `admitted` and the `scores`.

        Raises:
            InputError: `rounds` is out of range, the token is not an operator's, or classes are
                to be added while a request can still be undone.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        if not 0 < rounds < 2**32:
            raise InputError("Give a number of rounds from 1 to 10,000.")
        classes = [add_classes] if isinstance(add_classes, str) else list(map(str, add_classes))
        asked: Json = {"rounds": rounds, "classes": classes} | given_texts(model=model)
        job = self._call("Train", "TrainCall", repeatable=False, **asked)
        return self._job(job, wait, timeout)

    def retrain(
        self, *, wait: bool = False, timeout: float = DEFAULT_TIMEOUT, model: str | None = None
    ) -> Json:
        """Train again once without all that was forgotten, which makes every request exact.

        Args:
            wait: Return only when the job has ended.
            timeout: Seconds after which to stop waiting. The job goes on all the same.
            model: Its name. By default each model with an inexact result is retrained.

        Returns:
            The job. Once it is done, `upgraded` lists the requests that were not exact before.

        Raises:
            InputError: This connection's token is not an operator's.
            WorkError: The server cannot be reached, or the awaited job failed or took too long.
        """
        job = self._call("Retrain", "RetrainCall", **given_texts(model=model))
        return self._job(job, wait, timeout)

    def evaluate(
        self, *, threshold: float = 0.5, positive: str = "", by: str = "", model: str | None = None
    ) -> Json:
        """Judge the current model on the sites' held-out rows.

        Args:
            threshold: The risk from which a row counts, for sensitivity and specificity.
            positive: The class that the threshold is for. By default it is the rarer of two.
            by: A column to group the rows by. Each site must allow it, in `group-columns`.
            model: Its name. By default it is the first model, or else the only one.

        Returns:
            The evaluation, with its `figures`, `curves`, `sites`, `groups`, `columns` and `notes`.

        Raises:
            InputError: The token is not an operator's, the task has no evaluation, there is no
                such class, or no site reports by that column.
            WorkError: The server cannot be reached.
        """
        asked: Json = {"threshold": threshold, "positive": positive, "by": by}
        return self._call("Evaluate", "EvaluateCall", **asked, **given_texts(model=model))

    def export(
        self,
        directory: str | Path,
        *,
        onnx: bool = False,
        unconfirmed: bool = False,
        allow: Sequence[str] = (),
        model: str | None = None,
    ) -> Json:
        """Write the current model for `load`. It works on a stopped state too.

        With a profile it is downloaded, and checked against the server's signature.

        Args:
            directory: A new directory, or an earlier export's.
            onnx: Write a classifier as ONNX too.
            unconfirmed: Export even if no quorum of clients has confirmed this to be the latest.
            allow: As for `load`. Making ONNX of a download loads it.
            model: Its name. By default it is the first model, or else the only one.

        Returns:
            The `files`, the `model`'s digest, and the requests `forgotten` and `not_yet_forgotten`.

        Raises:
            InputError: The token is an auditor's, there is no model yet, the directory
                holds other files, or ONNX is asked of a model that is no classifier.
            WorkError: The state may be from an old backup, or is known to be from one and has not
                caught up. `unconfirmed` overrides only the first.
        """
        from fedforget.client import (
            downloading,  # slow to import
            stored,
        )

        out = Path(directory).expanduser().absolute()
        named = given_texts(model=model)
        if self._state is not None:
            return stored.export(self._state, out, onnx, unconfirmed, **named)
        require_room(out)
        files = self._call("Export", "ExportCall", unconfirmed=unconfirmed, **named)
        downloading.verified(files, self._profile.with_name(PUBLIC_KEY))
        write_files(out, files)
        if onnx:
            write_file(out / ONNX, load(out, allow=allow).as_onnx())
        return export_document(out, files | ({ONNX: b""} if onnx else {}))

    def check_export(self, directory: str | Path) -> Json:
        """Find out whether data has been forgotten since a model was exported.

        Args:
            directory: An export of this federation, by any release.

        Returns:
            Whether it is `outdated`, whether it is the `current` model, and the number of
            `erasures` since. That is null if the server cannot tell, and it is then outdated.

        Raises:
            InputError: It is no export, or one of another federation.
            WorkError: The server cannot be reached.
        """
        from fedforget.client import (
            downloading,  # slow to import
            stored,
        )

        asked, key = downloading.identity_of(Path(directory).expanduser())
        if state := self._unserved():
            document = stored.erasures(state, **asked)
        else:
            document = self._call("Erasures", "ErasuresCall", **asked)
        if key.split() not in ([], document.pop("key").split()):
            raise InputError(f"{directory} is from another federation. Ask that one.")
        return document
