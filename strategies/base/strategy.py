"""A method as a Flower Strategy, for a ServerApp of one's own: no ledger, receipts or audits."""

import copy
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from logging import INFO, WARNING
from pathlib import Path
from typing import Any, Self

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from strategies import codec
from strategies.base.forgetting import Batch, serve
from strategies.base.method import ServerMethod
from strategies.base.passing_directory import PassingDirectory
from strategies.base.purging_at_once import Purges
from strategies.base.rounds import Round, loss_of
from strategies.messaging.aggregation import Replies
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instructions
from strategies.messaging.model import Model
from strategies.messaging.secure_sum import SecureSum
from strategies.messaging.startup import agreed_settings, doubts, policies, wait_for_clients
from strategies.queries import scoring
from strategies.queries.preconditions import require_unambiguous
from unlearning.errors import InputError
from unlearning.export.model import ExportedModel
from unlearning.io.files import make_private_directory
from unlearning.protocol.targets import DELETED, parse_target, resolve
from unlearning.recipes.configuration import parse_settings
from unlearning.recipes.protection import protection_in_words
from unlearning.registry import require_able
from unlearning.settings import Value

_OF_THE_SERVER = (
    *("forget", "exclude", "canary", "fallback", "serve", "deleted-rows", "batch-hours"),
    *("compare", "audits", "false-alarm", "gpu-share", "listen", "metrics-listen"),
    *("undo-hours", "deadline-days", "wait-hours", "requests-per-minute", "superlink-database"),
    *("web-listen", "web-certificate", "web-key", "webhook-url", "organisation"),
)


class UnlearningStrategy(ServerMethod, Strategy):
    _model: Model | None = None
    _round: Round
    _under_way: Instructions  # the exchange of Flower's loop
    _secure: SecureSum | None = None  # of that round
    _started = False  # whether `start` is running

    @cached_property
    def _purges(self) -> Purges:
        return Purges()

    @classmethod
    def for_grid(cls, grid: Grid, settings: Mapping[str, Value]) -> Self:
        """Wait for the clients, learn what kind of data they have, and build the base model.

        Args:
            grid: The ServerApp's Grid. Its nodes must run `client_app.app:app`.
            settings: Keys and values as in docs/settings.md. `state` is where simulated clients
                keep their files, and each Strategy needs a new one. By default it is a temporary
                directory, which goes with the Strategy or its process.

        Returns:
            The Strategy, ready for `start`.

        Raises:
            InputError: A setting or a client's data is not usable, or a setting needs
                fedforget's own ServerApp.
            WorkError: Too few clients connected within `reply-seconds`.
        """
        given = parse_settings({**settings, "method": cls.method.name})
        stated = given.model_dump(by_alias=True, exclude_unset=True)
        defaults = parse_settings({}).flat()
        for key in _OF_THE_SERVER:
            if str(stated.get(key, "none")) not in (str(defaults[key]), "none", "False"):
                raise InputError(f"{key} needs fedforget's own ServerApp. Leave it out.")
        if given.rounds:
            raise InputError("rounds has no effect here. Give num_rounds to start instead.")
        passing = None if given.state else PassingDirectory()
        state = passing.path if passing else Path(given.state).absolute()
        make_private_directory(state)
        given = given.model_copy(update={"state": str(state)})
        federation = Federation(grid, given, secrets.token_bytes(32))
        if passing:
            passing.end_with(federation)
        wait_for_clients(federation, new=True)
        federation.configure(settings=agreed_settings(federation))
        if not federation.clients.simulated:
            log(INFO, "%s", protection_in_words(federation.settings, policies(federation)))
        for doubt in doubts(federation):
            log(WARNING, "%s", doubt)
        form = cls.method.form(federation.settings.recipe())
        form.require_usable()
        federation.configure(base=form.network.digest)
        federation.clients.initialise()
        return cls(federation, form)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Train with Flower's own loop. It goes on from the last call of this or of `unlearn`.

        Args:
            grid: The ServerApp's Grid.
            initial_arrays: An empty `ArrayRecord`, because each party builds the base itself.
            num_rounds: How many rounds to train.
            timeout: The seconds that clients have for a round.
            train_config: It must be empty. Give such settings to `for_grid`.
            evaluate_config: The same.
            evaluate_fn: As in Flower, but the arrays that it gets are like those of the result, and
                empty in round 0. Call `to_module` in it to get the model.

        Returns:
            Flower's `Result`. Its `arrays` are the method's own tensors, such as a task vector.
            They are not a state dict, although their keys may look like one's.

        Raises:
            InputError: `initial_arrays`, `train_config` or `evaluate_config` is not empty.
            WorkError: A client failed, or too few answered.
        """
        if len(initial_arrays):
            raise InputError(
                "Each party builds the base itself, so pass an empty ArrayRecord. To start from "
                "your own weights, give the setting weights."
            )
        if train_config or evaluate_config:
            name = "train_config" if train_config else "evaluate_config"
            raise InputError(
                f"The clients would not read {name}. Give lr, local-epochs, batch-size and the "
                "method's own settings to for_grid instead."
            )
        if self._model is not None:
            self._purges.tell(self, self._model)
        self._started = True
        try:
            return super().start(grid, initial_arrays, num_rounds, timeout, evaluate_fn=evaluate_fn)
        finally:
            self._started = False

    def unlearn(self, target: str, at: str | None = None) -> dict[str, Any]:
        """Remove the target's influence from the trained model. Call `start` first.

        There is no undo. Each client then deletes what it has derived from the target's rows, and
        every earlier model. An adapter is merged for that, so no result is `reversible`.

        Args:
            target: `client:ID`, `class:NAME`, `subject:ID` or `samples:FILE`.
            at: Forget only at this client. Needed for subjects and samples unless ids are shared.

        Returns:
            `guarantee`, `samples` (the rows removed), `model_after` (a digest), `metrics`, and
            `arrays`, which are the method's own tensors as in `start`. `to_module` gives the model.
            `near_matches`, `same_content` and `without_subject` count rows that stay, as in a
            request. `purge_pending` lists the clients that have not confirmed their deletion. They
            are told again at each later call of this or of `start`.

        Raises:
            InputError: The target matches nothing, or this method cannot serve it.
            WorkError: A client that is needed does not answer, or retained accuracy would fall by
                more than `max-drop`. The model then stays as it was.
        """
        federation = self.federation
        settings = self.settings
        asked = parse_target(target, at)
        if self._model is None:
            raise InputError("There is no model yet. Call start first.")
        if asked.kind == DELETED:
            raise InputError(
                "deleted: needs fedforget's own ServerApp. Name the rows with samples:."
            )
        known = federation.clients.known
        resolved = federation.pseudonymised(resolve(asked, settings.class_names, known))
        require_unambiguous(resolved, settings, bool(federation.clients.simulated))
        require_able(self.method.name, resolved, settings)
        batch = Batch(self, self._model, federation.clients.rows, {target: resolved})
        if (served := serve(batch)) is None:
            raise batch.errors[target]
        model = served.model
        scores = served.scores or scoring.compare(
            federation, batch.strategy.context, self._model, model
        )
        self._model = model = replace(model, parts=self.merged(model))
        taken = batch.targets[target]
        self.context = replace(
            self.context, purged=[*self.context.purged, taken], summary=model.summary
        )
        # A site clears its record of noise only of what this list has.
        self.context.forgotten.put(f"request-{len(self.context.purged)}", taken, purged=True)
        self._purges.begin(self)
        self._purges.tell(self, model)
        return {
            "guarantee": "exact" if self.method.guarantee == "exact" else "approximate",
            "purge_pending": self._purges.pending,
            "samples": batch.found[target].samples,
            **batch.found[target].misses,
            "model_after": model.digest(federation.base),
            "arrays": codec.to_record(model.tensors()),
            "metrics": scores.of(0),
        }

    def to_module(self) -> ExportedModel:
        """Return the current model, ready to predict.

        Returns:
            A `torch.nn.Module` like the one that `fedforget.load` returns. It is a copy, so later
            training and forgetting do not change it.
        """
        model = self._model or self.initial()
        form, tensors = copy.deepcopy((self.form.under(model.summary), model.tensors()))
        return ExportedModel(form, tensors, model.digest(self.federation.base))

    # Flower's hooks take the steps of `run_phase`. The model is this Strategy's own, since it
    # holds more than `arrays` can.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._require_own_loop()
        self.federation.refresh()
        self._model = self._model or self.initial()
        self._round = self._prepare_round(self._new_round(self._model, 1), server_round)
        asks = self._round.asks
        require = partial(self._require, self._round)
        self._secure = self.federation.secure_sum(asks, self.context, require)
        self._under_way = self._secure.attempt(asks) if self._secure else asks
        return self.federation.messages(self._under_way, self.context, "train")

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._require_own_loop()
        checked = self._read_replies(replies)
        checked = self._secure.completed(self._under_way, checked) if self._secure else checked
        self._model = self._combine_round(self._round, checked)
        loss = loss_of(checked)
        self.context = replace(self.context, history=[*self.context.history, list(checked)])
        self._model = self.settled(self._model)
        metrics = MetricRecord({} if loss is None else {"loss": loss})
        return codec.to_record(self._model.tensors()), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._require_own_loop()
        models = [self._model or self.initial()]
        self._under_way = scoring.instructions(self.clients, self.context, models, self.settings)
        return self.federation.messages(self._under_way, self.context, "evaluate")

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        self._require_own_loop()
        (scores,) = scoring.accuracies(self._read_replies(replies), self.context, 1, self.settings)
        return None if scores.ta is None else MetricRecord({"ta": scores.ta})

    def summary(self) -> None:
        method = self.method
        log(INFO, "\t└──> %s (%s): %s", method.name, method.guarantee, method.summary)

    def _read_replies(self, messages: Iterable[Message]) -> Replies:
        inbox = self.federation.inbox(self._under_way, self.context)
        for message in messages:
            inbox.receive(message)
        return self.federation.completed(inbox)

    def _require_own_loop(self) -> None:
        if not self._started:
            raise InputError(
                "This Strategy runs only under its own start. A wrapper around it, such as "
                "Flower's for differential privacy, would change nothing and protect no one."
            )
