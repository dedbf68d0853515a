"""What all Strategies share: what a method must define, and training and replaying by it."""

import pkgutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from logging import INFO
from typing import Any, ClassVar, NoReturn, Self

import torch
from flwr.app import ArrayRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result

from strategies.base import direct
from strategies.base.rounds import Round, RoundLoop, numbered
from strategies.messaging.codec import TensorSpec
from strategies.messaging.context import Cost, History
from strategies.messaging.federation import Instruction
from strategies.messaging.model import Model, Part
from strategies.queries.data_checks import check_data
from strategies.queries.locating import LocateResult, locate
from unlearning.errors import InputError
from unlearning.keyed import draw
from unlearning.registry import METHODS, Method, load_method
from unlearning.settings import Value
from unlearning.targets import natural_order, parse_target
from unlearning.tensors import size_in_bytes

LOSS = {"loss": TensorSpec.counted("metric", {"mean": torch.tensor(0.0)})}


class UnlearningStrategy(RoundLoop):
    """A method's server half.

    A subclass says what the `initial` model is, how a round of training goes, and how to forget.
    """

    method: ClassVar[Method]
    starts_afresh: ClassVar[bool] = (
        False  # whether its result holds nothing that was ever forgotten
    )

    # For a ServerApp of one's own, which has no ledger, receipts or audits.

    @classmethod
    def for_grid(cls, grid: Grid, settings: Mapping[str, Value]) -> Self:
        """Meet the clients and build the base. `state` is where simulated clients keep their files.

        A client's state belongs to one such Strategy, so each needs new directories.
        """
        return cls(*direct.initialised(cls.method, grid, settings))

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **named: Any
    ) -> Result:
        """Flower's own loop. It goes on from the last call of this or of `unlearn`."""
        if len(initial_arrays):
            raise InputError(
                "Each party builds the base itself, so pass an empty ArrayRecord. To start from "
                "your own weights, give the setting weights."
            )
        self._started = []
        try:
            return super().start(grid, initial_arrays, num_rounds, *more, **named)
        finally:
            self.context = replace(self.context, history=[*self.context.history, *self._started])

    def unlearn(self, target: str, at: str | None = None) -> dict[str, Any]:
        """Forget `client:ID`, `class:NAME`, `subject:ID` or `samples:FILE`, after `start`."""
        if self._model is None:
            raise InputError("There is no model yet. Call start first.")
        self._model, self.context, result = direct.unlearned(
            self, self._model, parse_target(target, at)
        )
        return result

    # What a method defines.

    @abstractmethod
    def training_round(self, model: Model, clients: Sequence[str]) -> Round: ...

    @abstractmethod
    def forget(self, model: Model, survey: LocateResult) -> Model:
        """The model without `self.work.targets`."""

    @abstractmethod
    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        """The rounds and bytes that `forget` is expected to take."""

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction | None:
        """A step that travels with the question of who holds the targets."""
        return None

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        """Why the located targets cannot be served, if so."""
        if self.method.needs_data and any(f.samples and not f.on_disk for f in survey.found):
            return "it trains on the data that it forgets, which has already been deleted"
        return None

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        """The clients that must train again, with all their rows, for the target at this place."""
        exact = self.method.guarantee == "exact"
        return self.context.last_rounds.keys() & self.clients if exact else set()

    def with_rebuilt(self, model: Model, survey: LocateResult) -> Model:
        """`forget`, when nothing can be kept of what the clients in `work.rebuilt` have trained."""
        return self.retrain()

    def warnings(self, survey: LocateResult) -> list[str]:
        """What a dry run should point out."""
        return []

    def needs_leaving_client(self, model: Model, client: str) -> bool:
        return self.method.needs_data

    def merged(self, model: Model) -> Mapping[str, Part]:
        """The same published tensors, in parts from which no earlier model can be had."""
        return model.parts

    def released(self, model: Model) -> Model:
        """The model without what its training keeps of the leaving clients, whoever forgot them."""
        return model

    def kept_by(self, model: Model, client: str) -> list[str]:
        """The handles of what a client stores for this model."""
        return []

    # What is made of those.

    def sampled(self, number: int) -> list[str]:
        """The clients of a new round. Each is drawn alone, so one's leaving moves no other."""
        seed, bound = self.settings.seed, self.settings.fraction * 2**63
        return [client for client in self.clients if draw(seed, "sampled", number, client) < bound]

    def locate(self, model: Model, rows: Mapping[str, int], dry_run: bool = False) -> LocateResult:
        """Ask each client that a target concerns. One that is forgotten whole need not answer."""
        context = self.context
        asked = [c for c in self.clients if any(target.reaches(c) for target in context.targets)]
        asked += [c for c in natural_order(context.leaving) if self.needs_leaving_client(model, c)]
        return locate(
            self.federation, context, rows, asked, lambda c: self.extra_step(model, c, dry_run)
        )

    def trainer(self) -> "UnlearningStrategy":
        """The Strategy that this federation trains with, for the same work."""
        return self._as(self.settings.method)

    def _as(self, method: str) -> "UnlearningStrategy":
        return load_strategy(method)(self.federation, self.form, self.context, self.checkpointer)

    def train(self, model: Model, rounds: int) -> tuple[Model, History]:
        """New rounds with whoever answers. Returns also who did, in each."""
        done = self._run("train", rounds, model, self._new_round)
        return done.model, done.answered

    def replay(self, model: Model, after: int = 0) -> Model:
        """The recorded rounds that came after round `after`, with the same clients."""
        rounds = len(self.context.history) - after
        return self.repeat("replay", rounds, model, lambda m, n: self.replayed(m, after + n))

    def reference_training(self) -> str:
        """The method whose training `retrain` replays."""
        return self.settings.method

    def retrain(self) -> Model:
        trainer = self._as(self.reference_training())
        model = trainer.replay(trainer.initial())
        self.curve += trainer.curve
        return model

    def replayed(self, model: Model, number: int) -> Round:
        clients = [client for client in self.clients if client in self.context.history[number - 1]]
        return self.strictly(self.training_round(model, clients), number)

    def strictly(self, planned: Round, number: int) -> Round:
        """A round as the replay of a recorded one: all its clients, with all their rows."""
        return replace(numbered(planned, number, "replay"), needs=list(planned.asks))

    def traffic(self, rounds: int, clients: int, part: Mapping[str, torch.Tensor]) -> Cost:
        """The cost of sending a part to and fro."""
        size = size_in_bytes(part)
        return Cost(rounds, 0.0, rounds * clients * size, rounds * clients * size, size)

    def nothing_to_train_on(self) -> NoReturn:
        checks = check_data(self.federation, self.context, self.clients)
        unable = [c for c in self.clients if c not in checks or checks[c].blocking]
        lead = "None of the clients that answered has retained data on its disk."
        raise self.federation.waiting_for(unable, lead)

    def _new_round(self, model: Model, number: int) -> Round | None:
        number += len(self.context.history)
        return numbered(self.training_round(model, self.sampled(number)), number, "new")

    def summary(self) -> None:
        log(
            INFO, "\t└──> %s (%s): %s", self.method.name, self.method.guarantee, self.method.summary
        )


def load_strategy(method: str) -> type[UnlearningStrategy]:
    kind: type[UnlearningStrategy] = pkgutil.resolve_name(
        METHODS[load_method(method).name].strategy
    )
    return kind
