"""A method's server half: what it must define, and the training and replays made of that."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, cast

import torch

from strategies.base import restarts
from strategies.base.rounds import Round, RoundLoop, numbered
from strategies.messaging.context import Cost, History
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model, Part
from strategies.queries.data_checks import check_data
from strategies.queries.locating import LocateResult, locate
from unlearning.keyed import draw
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import natural_order
from unlearning.registry import METHODS, Method, load_method
from unlearning.summary.rounded import Summary
from unlearning.tensors import Tensors, size_in_bytes

LOSS = {"loss": TensorSpec.counted("metric", {"mean": torch.tensor(0.0)})}


class ServerMethod(RoundLoop, ABC):
    """A subclass says what the first model is, how a round of training goes, and how to forget."""

    method: ClassVar[Method]
    starts_afresh: ClassVar[bool] = False  # whether its result holds nothing ever forgotten
    keeps_restarts: ClassVar[bool] = False  # whether its training keeps restart points
    summary_step: ClassVar[str] = "summarise"

    @cached_property
    def options(self) -> Any:
        """The method's own settings. A subclass annotates it with their type."""
        return self.settings.options_for(self.method.name, self.method.options)

    # What a method defines.

    @abstractmethod
    def initial(self) -> Model:
        """The model before any training."""

    @abstractmethod
    def training_round(self, model: Model, clients: Sequence[str]) -> Round: ...

    @abstractmethod
    def forget(self, model: Model, survey: LocateResult) -> Model:
        """Take the data that is to be forgotten out of the model.

        Args:
            model: The published model, which still holds the data.
            survey: Where the data is. `survey.holders` has the number of rows at each client.

        Returns:
            The model to publish.
        """

    @abstractmethod
    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        """Say what `forget` would cost, for a dry run. It must not ask any client.

        Args:
            model: The published model.
            survey: Where the data is, as for `forget`.

        Returns:
            The rounds and bytes that `forget` is expected to take at most.
        """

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
        """`forget`, when nothing can be kept of what the clients in `context.rebuilt` trained."""
        return self.retrain()

    def warnings(self, model: Model, survey: LocateResult) -> list[str]:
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

    def compacted(self, model: Model, successor: Model) -> Model:
        """A superseded model as it is kept for an undo. Its published parts must stay."""
        return model

    def expanded(self, model: Model, successor: Model) -> Model:
        """The reverse of `compacted`, given the successor whole."""
        return model

    def with_classes(self, model: Model, earlier: Sequence[str]) -> Model | None:
        """The model for the present classes, unless that takes a retraining."""
        return None

    def kept_by(self, model: Model, client: str) -> list[str]:
        """The handles of what a client stores for this model."""
        return []

    def rivals(self, model: Model) -> Mapping[str, Mapping[str, Model]]:
        """By client: the model of its rows `alone`, and one that has it `unseen`, where cheap."""
        return {}

    def settled(self, model: Model) -> Model:
        """The model after any work that its last round has left to do."""
        return model

    def outlives_summary(self, model: Model) -> bool:
        """Whether its summary would differ without the targets, so that nothing of it can stay."""
        if not self.checks_summary:
            return False
        for number in range(1, len(self.context.history) + 1):
            if summary := self._replayed_summary(number):
                return summary != model.summary
        return True

    @property
    def checks_summary(self) -> bool:
        """An exact method that keeps a part of the model must."""
        return (
            self.settings.summarised and self.method.guarantee == "exact" and not self.starts_afresh
        )

    # What is made of those.

    def noise_secret(self, part: str) -> bytes | None:
        """What keys the noise on a part's ridge head."""
        return None if part in self.context.unnoised else self.federation.noise_secret

    def sampled(self, number: int) -> list[str]:
        """The clients of a new round. Each is drawn alone, so one's leaving moves no other."""
        seed = self.settings.seed
        bound = self.settings.fraction * 2**63
        return [client for client in self.clients if draw(seed, "sampled", number, client) < bound]

    def if_enough(self, clients: Sequence[str]) -> Sequence[str]:
        """Secure aggregation skips a round of too few clients, in training and so in a replay."""
        is_too_few = self.settings.secure_aggregation and len(clients) < FEWEST_MEMBERS
        return [] if is_too_few else clients

    @property
    def is_too_small(self) -> bool:
        """Whether too few sites stay for any total, so that the model can have learnt nothing."""
        return self.settings.secure_aggregation and len(self.context.staying) < FEWEST_MEMBERS

    def locate(self, model: Model, rows: Mapping[str, int], dry_run: bool = False) -> LocateResult:
        """Ask each client that a target concerns. One that is forgotten whole need not answer."""
        context = self.context
        asked = [c for c in self.clients if any(target.reaches(c) for target in context.targets)]
        asked += [c for c in natural_order(context.leaving) if self.needs_leaving_client(model, c)]
        extra_step = partial(self.extra_step, model, dry_run=dry_run)
        return locate(self.federation, context, rows, asked, extra_step)

    def trainer(self) -> "ServerMethod":
        """The Strategy that this federation trains with, for the same work."""
        return self._as(self.settings.method)

    def _as(self, method: str) -> "ServerMethod":
        return load_strategy(method)(self.federation, self.form, self.context, self.checkpointer)

    def train(self, model: Model, rounds: int) -> tuple[Model, History]:
        """New rounds with whoever answers. Returns also who did, in each."""
        done_before = len(self.context.history)
        model = restarts.with_point(model, done_before) if done_before else self._begun(model)
        done = self.run_phase("train", rounds, model, self._new_round)
        return done.model, done.answered

    def replay(self, model: Model, after: int = 0) -> Model:
        """The recorded rounds that came after round `after`, with the same clients."""

        def plan(current: Model, number: int) -> Round:
            return self.replayed(restarts.refilled(current, after + number - 1), after + number)

        rounds = len(self.context.history) - after
        return self.settled(self.repeat("replay", rounds, restarts.with_point(model, after), plan))

    def rounds_kept(self, model: Model, survey: LocateResult) -> int:
        """The rounds up to the last restart point that has seen none of the targets."""
        firsts = [found.first_round for found in survey.found if found.samples]
        # Under secure aggregation even a client without rows decides whether a round counts.
        firsts += [self.context.first_rounds.get(client, 1) for client in self.context.leaving]
        return restarts.last_before(model, min(firsts, default=1))

    def _begun(self, model: Model) -> Model:
        return restarts.begun(model) if self.keeps_restarts and not self.context.scratch else model

    def reference_training(self) -> str:
        """The method whose training `retrain` replays."""
        return self.settings.method

    def retrain(self, earlier: Model | None = None, kept: int = 0) -> Model:
        """From nothing, or from the `earlier` model's restart point after `kept` rounds."""
        trainer = self._as(self.reference_training())
        start = trainer._begun(trainer.initial())
        if earlier and restarts.rounds_of(earlier):
            start = restarts.rewound(earlier, kept, start)
        model = trainer.replay(start, kept)
        self.curve += trainer.curve
        return model

    def replayed(self, model: Model, number: int) -> Round:
        if self.settings.summarised and model.summary is None:
            model = self._under(model, self._replayed_summary(number))
        return self.as_replay(self.training_round(model, self._present_in(number)), number)

    def _present_in(self, number: int) -> Sequence[str]:
        return self.if_enough([c for c in self.clients if c in self.context.history[number - 1]])

    def _replayed_summary(self, number: int) -> Summary | None:
        clients = self._present_in(number)
        instruction = Instruction(self.summary_step, round=number, rows="replay")
        return self.summary_from(dict.fromkeys(clients, instruction), clients)[0]

    def _under(self, model: Model, summary: Summary | None) -> Model:
        """The next exchange computes under this summary."""
        self.context = replace(self.context, summary=summary)
        return model.with_summary(summary)

    def as_replay(self, planned: Round, number: int) -> Round:
        """A round as the replay of a recorded one: all its clients, with all their rows."""
        return replace(numbered(planned, number, "replay"), needs=list(planned.asks))

    def traffic(self, rounds: int, clients: int, part: Tensors, light_rounds: int = 0) -> Cost:
        """The cost of sending a part to and fro, and of further rounds that carry little."""
        size = size_in_bytes(part)
        each_way = rounds * clients * size
        return Cost(rounds + light_rounds, 0.0, each_way, each_way, size)

    def nothing_to_train_on(self) -> NoReturn:
        checks = check_data(self.federation, self.context, self.clients)
        unable = [c for c in self.clients if c not in checks or checks[c].blocking]
        lead = "None of the clients that answered has retained data on its disk."
        raise self.federation.waiting_for(unable, lead)

    def _new_round(self, model: Model, number: int) -> Round:
        number += len(self.context.history)
        # A federation that is too small for any round must fail, and not skip them all.
        drawn = self.sampled(number)
        clients = self.if_enough(drawn) if self.if_enough(self.clients) else drawn
        if self.settings.summarised and model.summary is None:
            # The first round with any rows takes the summary, and must train on the very same ones.
            instruction = Instruction(self.summary_step, round=number, rows="new")
            summary, clients = self.summary_from(dict.fromkeys(clients, instruction), ())
            return self.as_replay(self.training_round(self._under(model, summary), clients), number)
        return numbered(
            self.training_round(self._under(model, model.summary), clients), number, "new"
        )


def load_strategy(method: str) -> type[ServerMethod]:
    place = METHODS[load_method(method).name].strategy
    return cast(type[ServerMethod], pkgutil.resolve_name(place))
