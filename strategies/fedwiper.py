"""FedWiper (Zhao et al., IEEE TIFS 2025, doi 10.1109/TIFS.2025.3557671)."""

import functools
from collections.abc import Collection, Mapping, Sequence

import torch

from strategies.base import restarts
from strategies.base.method import LOSS
from strategies.base.strategy import UnlearningStrategy
from strategies.extending import Cost, LocateResult, Model, Round
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part, with_noised
from unlearning.local.probing import empty_head_sums
from unlearning.methods.fedwiper import FEDWIPER, FedWiperForm, client_shard, shard_name
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import natural_order
from unlearning.tensors import Tensors, with_prefix


class FedWiper(UnlearningStrategy):
    """One sub-model for each shard of the data. To forget, reset and replay those it was in.

    A sub-model is the part of its shard's name; the note of that name lists the clients that
    have trained it. A shard without data has neither, and no vote.
    """

    method = FEDWIPER
    form: FedWiperForm
    keeps_restarts = True

    def initial(self) -> Model:
        return Model()

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        options = self.form.options

        def shards(client: str) -> tuple[int, ...]:
            if options.shard_by == "client":
                return (client_shard(client, self.settings.seed, options.shards),)
            return tuple(range(options.shards))

        return self._sharded_round(model, {client: shards(client) for client in clients})

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction:
        shape = len(self.context.reaching(client)), self.form.options.shards
        touched = TensorSpec.like("count", {"shards": torch.zeros(shape, dtype=torch.bool)})
        return Instruction("fedwiper.touched", {"touched": touched})

    def forget(self, model: Model, survey: LocateResult) -> Model:
        shards = self._touched(model, survey)
        assigned = self._shards_by_client(model, shards)
        names = list(map(shard_name, shards))
        kept = self.rounds_kept(model, survey)
        self.findings = {"shards": shards} | ({"rounds_kept": kept} if kept else {})

        def replayed(current: Model, number: int) -> Round:
            number += kept
            current = restarts.refilled(current, number - 1, names)
            present = {
                c: its_shards
                for c, its_shards in assigned.items()
                if c in self.context.history[number - 1]
            }
            present = present if self.if_enough(list(present)) else {}
            return self.as_replay(self._sharded_round(current, present), number)

        reset = restarts.rewound(model, kept, self.initial(), names)
        return self.repeat("replay", len(self.context.history) - kept, reset, replayed)

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        if self.checks_summary:
            return super().needs(model, survey, place)
        return set(self._shards_by_client(model, self._touched(model, survey, [place])))

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        assigned = self._shards_by_client(model, self._touched(model, survey))
        trainings = sum(map(len, assigned.values()))
        rounds = len(self.context.history) - self.rounds_kept(model, survey)
        return self.traffic(rounds, trainings, self.form.new_sub_model(""))

    def warnings(self, model: Model, survey: LocateResult) -> list[str]:
        rows = [group["shards"] for _, group in survey.replies.each("touched")]
        if len(rows) and self.form.options.shards > 1 and torch.cat(rows).any(0).all():
            return ["The data is in every shard, so all sub-models will be trained again."]
        return []

    def _touched(
        self, model: Model, survey: LocateResult, places: Collection[int] | None = None
    ) -> list[int]:
        """The shards that hold data of the targets at these places; by default, of any."""
        targets = self.context.targets
        places = range(len(targets)) if places is None else places
        touched = torch.zeros(self.form.options.shards, dtype=torch.bool)
        for client, reply_group in survey.replies.each("touched"):
            chosen = [place in places for place in self.context.reaching(client)]
            touched |= reply_group["shards"][torch.tensor(chosen, dtype=torch.bool)].any(0)
        leaving = {c for n in places if targets[n].kind == "client" for c in targets[n].values}
        if leaving and self.settings.secure_aggregation:  # any round may now have too few clients
            touched[:] = True
        trainers = [model.notes.get(shard_name(n), ()) for n in range(len(touched))]
        return [
            shard
            for shard, senders in enumerate(trainers)
            if touched[shard] or leaving & {*senders}
        ]

    def _shards_by_client(self, model: Model, shards: Sequence[int]) -> dict[str, tuple[int, ...]]:
        """Which of these shards each client has trained. The others are sent nothing."""
        trainers = {shard: set(model.notes.get(shard_name(shard), ())) for shard in shards}
        if self.settings.secure_aggregation:  # masks cancel only if all send the same groups
            trainers = {shard: {*self.context.last_rounds} for shard in shards}
        assigned = {c: tuple(s for s in shards if c in trainers[s]) for c in self.clients}
        return {client: its_shards for client, its_shards in assigned.items() if its_shards}

    def _sharded_round(self, model: Model, assigned: Mapping[str, tuple[int, ...]]) -> Round:
        instruction = functools.cache(functools.partial(self._instruction, model))
        asks = {client: instruction(shards) for client, shards in assigned.items()}
        return Round(asks, functools.partial(self._combined, model))

    def _instruction(self, model: Model, shards: tuple[int, ...]) -> Instruction:
        """All of a client's sub-models go in one message."""
        tensors = Tensors()
        expects = dict(LOSS)
        for name in map(shard_name, shards):
            if name not in model.parts and self.form.starts_by_ridge:
                sums = TensorSpec.counted("gradient", empty_head_sums(self.form.network), "sum")
                expects[f"{name}-sums"] = sums
                continue
            fresh = self.form.new_sub_model(name)
            stored = model.parts.get(name)
            tensors |= stored.load() if stored else with_prefix(fresh, f"{name}/")
            expects[name] = TensorSpec.counted("adapter", fresh)
        sub_models = Part.of("adapter", tensors)
        return Instruction("fedwiper.train", expects, (), sub_models, {"shards": shards})

    def _combined(self, model: Model, replies: Replies) -> Model:
        for shard in range(self.form.options.shards):
            name = shard_name(shard)
            sums = replies.total(f"{name}-sums")
            secret = self.noise_secret(name) if sums else None
            model = with_noised(model, name) if secret else model
            if tensors := self.form.started(shard, sums, secret) if sums else replies.total(name):
                senders = [*replies.senders(name), *replies.senders(f"{name}-sums")]
                trainers = natural_order({*model.notes.get(name, ()), *senders})
                part = Part.of("adapter", with_prefix(tensors, f"{name}/"))
                model = model.with_parts({name: part}).with_notes(**{name: trainers})
        return model
