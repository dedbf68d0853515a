"""The analytic method: closed-form training, and so closed-form forgetting."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from strategies.base.screening import require_sums, solving
from strategies.base.strategy import UnlearningStrategy
from strategies.extending import Cost, LocateResult, Model, Round
from strategies.messaging.aggregation import ByClient, total
from strategies.messaging.context import History
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Part, with_noised
from unlearning import ridge
from unlearning.errors import Unavailable, WorkError, listing
from unlearning.methods.analytic import low_rank
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.methods.analytic.steps import (
    ANALYTIC,
    RELEASE,
    RELEASE_FIELDS,
    RUNNING,
    SUBTRACT,
    SUMS,
    WIDE_SUMS,
)
from unlearning.protocol.declarations import Reduce, TensorSpec
from unlearning.protocol.documents import RELEASES
from unlearning.summary.rounded import Summary
from unlearning.summary.rounding import summary_of
from unlearning.summary.totals import TOTALS, empty_totals, with_classes
from unlearning.tensors import COUNT, Tensors, counted, size_in_bytes, summed

_TOTAL = "total"
_MOST_RIVALS = 20  # sites
_GAP = "gap/"
_RELATIVE = "relative"
_DUE = "due-summary"  # a note: the sums are under another summary than their rows have
_CHANGES = "the summary of the rows changes, so every site must compute its sums again."


class Analytic(UnlearningStrategy):
    """Keep each client's integer sums. To forget, replace or drop them and solve again.

    Under secure aggregation it keeps no sums, and takes a new total from all clients each time.
    Where there is a summary, the sums include its totals, so each solve checks it.
    """

    method = ANALYTIC
    summary_step = "analytic.totals"
    checks_summary = False
    form: RidgeForm

    def initial(self) -> Model:
        return self._solved(Model(), {})

    def train(self, model: Model, rounds: int) -> tuple[Model, History]:
        model, answered = super().train(model, 1)  # a second round would send the same sums
        self.context = replace(self.context, history=[*self.context.history, *answered])
        return self.settled(model), answered

    def replay(self, model: Model, after: int = 0) -> Model:
        if self.settings.summarised and model.summary is None and not self.is_too_small:
            last = self.context.last_rounds
            totals = partial(Instruction, self.summary_step, rows="replay")
            asks = {client: totals(round=last[client]) for client in self._trained()}
            model = model.with_summary(self.summary_from(asks, list(asks))[0])
        return super().replay(model, after)

    def settled(self, model: Model) -> Model:
        if _DUE not in model.notes:
            return model
        model = model.with_summary(Summary.model_validate(model.notes[_DUE]))
        try:
            model = self.repeat(
                "summary", 1, model, lambda m, _: self._collecting(m, self._trained())
            )
        except Unavailable as error:
            raise self.federation.waiting_for(error.clients, f"With this, {_CHANGES}") from None
        if _DUE in model.notes:
            raise WorkError("The sites' totals differ from one answer to the next. Try again.")
        return model

    def sampled(self, number: int) -> list[str]:
        return self.clients  # there is only one round

    def training_round(self, model: Model, clients: Sequence[str]) -> Round:
        asks = dict.fromkeys(clients, Instruction("analytic.sums", self._expected()))
        needs = self._trained() if self.settings.secure_aggregation else []
        return Round(asks, partial(self._solved, model), needs)

    def replayed(self, model: Model, number: int) -> Round:
        """Only a client's last sums count."""
        if self.settings.secure_aggregation:
            is_last = number == len(self.context.history) and not self.is_too_small
            return (
                self._collecting(model, self._trained()) if is_last else Round({}, lambda _: model)
            )
        clients = [c for c in self.clients if self.context.last_rounds.get(c) == number]
        return self.as_replay(self.training_round(model, clients), number)

    def extra_step(self, model: Model, client: str, dry_run: bool) -> Instruction | None:
        if self._is_hidden or client not in self.context.last_rounds:
            return None
        last = self.context.last_rounds[client]
        if dry_run and self.settings.summarised:
            totals = TensorSpec.counted("totals", {TOTALS: empty_totals(self.settings)}, "each")
            return Instruction("analytic.foresee", {TOTALS: totals}, round=last, rows="replay")
        if dry_run:
            return None
        replay = Instruction("analytic.sums", self._expected(), round=last, rows="replay")
        if client in self.context.rebuilt:
            return replay
        return replace(replay, step="analytic.replace", arguments={SUBTRACT: True})

    def forget(self, model: Model, survey: LocateResult) -> Model:
        return self.settled(self._without_targets(model, survey))

    def _without_targets(self, model: Model, survey: LocateResult) -> Model:
        owing = {*self._senders(survey), *self.context.rebuilt}
        if self._is_hidden:  # sums leave a site only once the requests are known to be sound
            clients = self._trained() if self.settings.secure_aggregation else owing
            return self.repeat("sums", 1, model, lambda m, _: self._collecting(m, clients, RUNNING))
        if lacking := [client for client in owing if not _group(survey.replies.get(client, {}))]:
            raise self.federation.waiting_for(lacking)
        self.federation.meter.charge(Cost(rounds=int(bool(survey.replies))))
        with solving(survey.replies):
            return self._solved(model, survey.replies, self.context.leaving)

    def with_rebuilt(self, model: Model, survey: LocateResult) -> Model:
        return self.forget(model, survey)

    def needs(self, model: Model, survey: LocateResult, place: int) -> set[str]:
        if self._needs_all(model, survey):
            return set(self._trained())
        return survey.found[place].holders.keys() & self.clients

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        holders = self._trained() if self._needs_all(model, survey) else self._senders(survey)
        size = size_in_bytes(self.form.empty_sums(torch.int64 if self._is_hidden else torch.int32))
        return Cost(rounds=int(bool(holders)), bytes_up=size * len(holders))

    def warnings(self, model: Model, survey: LocateResult) -> list[str]:
        changes = [f"Without these rows, {_CHANGES}"] * self._changes_summary(model, survey)
        if self.form.noise or not (holders := self._senders(survey)):
            return changes
        whose = "all clients" if self.settings.secure_aggregation else f"client {listing(holders)}"
        return [
            *changes,
            f"The server sees how the sums of {whose} change. From that it can work out the "
            "features and the labels of a few rows. Only a federation with epsilon prevents that.",
        ]

    def rivals(self, model: Model) -> Mapping[str, Mapping[str, Model]]:
        """Each is one more solve. With two sites, one would be sent the other's own model."""
        own = {c: model.private[_sums_of(c)] for c in self.clients if _sums_of(c) in model.private}
        if self.form.noise or _TOTAL not in model.private or not 1 < len(own) <= _MOST_RIVALS:
            return {}
        form = self.form.under(model.summary)
        total = model.private[_TOTAL].load()

        def solved(sums: Tensors) -> Model:
            head = Part.of("adapter", form.head(sums, self.federation.noise_secret))
            return Model({"head": head}).with_summary(model.summary)

        found = {}
        for client, part in own.items():
            if int((sums := part.load())[COUNT]) >= self.settings.min_count:
                found[client] = {"alone": solved(sums)}
                if len(own) > 2:
                    found[client]["unseen"] = solved(summed((), total, [sums]))
        return found

    def compacted(self, model: Model, successor: Model) -> Model:
        """It keeps only how each client's sums differ from the successor's."""
        if self._is_hidden:  # it has no sums, or can never be returned to
            return replace(model, private={})
        if _RELATIVE in model.notes or _RELATIVE in successor.notes:
            return model
        by_client = model.without(_TOTAL).private
        private = dict[str, Part]()
        for name, part in by_client.items():
            later = successor.private.get(name)
            if later is None or later.digest != part.digest:
                gap = later and low_rank.difference(part.load(), later.load())
                private |= {_GAP + name: Part.of("gradient", gap)} if gap else {name: part}
        return replace(model, private=private).with_notes(**{_RELATIVE: list(by_client)})

    def expanded(self, model: Model, successor: Model) -> Model:
        """Without the total, which `_solved` takes again."""
        if _RELATIVE not in model.notes:
            return model
        private = {}
        for name in model.notes[_RELATIVE]:
            private[name] = part = model.private.get(name) or successor.private[name]
            if gap := model.private.get(_GAP + name):
                sums = ridge.narrowed(low_rank.restored(part.load(), gap.load()))
                private[name] = Part.of("gradient", sums)
        return replace(model.without(_RELATIVE), private=private)

    def with_classes(self, model: Model, earlier: Sequence[str]) -> Model | None:
        """Each class is a column in each client's B, of zeros if it has no rows."""
        if self.settings.secure_aggregation:
            return None
        names = self.form.targets.names
        columns = [*earlier, *names[len(self.settings.class_names) :]]

        def rearranged(part: Part) -> Tensors:
            sums = part.load()
            moments = sums["moments"].new_zeros(self.form.width, len(names))
            for place, name in enumerate(columns):
                if name in names:
                    moments[:, names.index(name)] = sums["moments"][:, place]
            if TOTALS in sums:
                sums = sums | {TOTALS: with_classes(sums[TOTALS], earlier, self.settings)}
            return sums | {"moments": moments}

        by_client = model.without(_TOTAL).private
        private = {
            name: Part.lazy("gradient", partial(rearranged, one)) for name, one in by_client.items()
        }
        return self.settled(self._with_total(replace(model, private=private)))

    @property
    def _is_hidden(self) -> bool:
        return bool(self.settings.epsilon or self.settings.secure_aggregation)

    def _needs_all(self, model: Model, survey: LocateResult) -> bool:
        return self.settings.secure_aggregation or self._changes_summary(model, survey)

    def _changes_summary(self, model: Model, survey: LocateResult) -> bool:
        """From the totals that have come with the search."""
        if not self.settings.summarised or _TOTAL not in model.private:
            return False
        groups = ((c, _group(reply) or TOTALS, reply) for c, reply in survey.replies.items())
        sent = {client: reply[name] for client, name, reply in groups if name in reply}
        outdated = (model.private.get(_sums_of(c)) for c in {*sent, *self.context.leaving})
        whole = model.private[_TOTAL].load()
        start = {name: whole[name] for name in (TOTALS, COUNT)}
        totals = summed(sent.values(), start, (part.load() for part in outdated if part))
        return summary_of(totals, self.settings) != model.summary

    def _trained(self) -> list[str]:
        return [client for client in self.clients if client in self.context.last_rounds]

    def _collecting(self, model: Model, clients: Iterable[str], *flags: str) -> Round:
        """A round in which each of these clients sends the sums of its last round again."""
        arguments = dict.fromkeys(flags, True)
        last = self.context.last_rounds
        sums = Instruction("analytic.sums", self._expected(), arguments=arguments, rows="replay")
        asks = {client: replace(sums, round=last[client]) for client in clients}
        return Round(asks, partial(self._solved, model, leaving=self.context.leaving), list(asks))

    def _senders(self, survey: LocateResult) -> list[str]:
        return [c for c in self.clients if c in survey.holders]

    def _expected(self) -> dict[str, TensorSpec]:
        kinds = {SUMS: torch.int32, WIDE_SUMS: torch.int64}
        with torch.device("meta"):
            shapes = {name: self.form.empty_sums(kind) for name, kind in kinds.items()}
        if not self._is_hidden:
            return {n: TensorSpec.counted("gradient", one, "each") for n, one in shapes.items()}
        reduce: Reduce = "sum" if self.settings.secure_aggregation else "each"
        expects = {WIDE_SUMS: TensorSpec.counted("gradient", shapes[WIDE_SUMS], reduce)}
        facts = TensorSpec.like("count", dict.fromkeys(RELEASE_FIELDS, torch.tensor(0)))
        return expects | {RELEASE: facts} if self.form.noise else expects

    def _solved(self, model: Model, replies: ByClient, leaving: Iterable[str] = ()) -> Model:
        if self.form.noise:
            model = _with_releases(model, replies, leaving)
        else:
            require_sums(replies, self.form.under(model.summary).could_be_sums)
        if self.settings.secure_aggregation:
            empty = counted(self.form.empty_sums(), 0)
            return self._with_head(model, total(replies, WIDE_SUMS, "sum", empty))
        sent = {
            _sums_of(client): Part.lazy("gradient", partial(reply.__getitem__, name))
            for client, reply in replies.items()
            if (name := _group(reply))
        }
        outdated = [name for name in (*sent, *map(_sums_of, leaving)) if name in model.private]
        kept = model.without(_TOTAL, *outdated)
        subtracting = _TOTAL in model.private and len(outdated) < len(kept.private)
        earlier = model.private[_TOTAL].load() if subtracting else {}
        if COUNT not in earlier:  # a total of format 1 has none
            return self._with_total(kept.with_private(sent))
        # Integers subtract exactly, so the fewer are read.
        taken = (model.private[name].load() for name in outdated)
        sums = summed((part.load() for part in sent.values()), earlier, taken)
        return self._with_total(kept.with_private(sent), sums)

    def _with_total(self, model: Model, sums: Tensors | None = None) -> Model:
        """By default, the total of the clients' sums that the model has."""
        if sums is None:
            empty = counted(self.form.empty_sums(), 0)
            sums = summed((part.load() for part in model.private.values()), empty)
        return self._with_head(model.with_private({_TOTAL: Part.of("gradient", sums)}), sums)

    def _with_head(self, model: Model, sums: Tensors) -> Model:
        summary = summary_of(sums, self.settings) if self.settings.summarised else None
        if summary and summary != model.summary:
            return model.with_notes(**{_DUE: summary.model_dump(mode="json")})
        form = self.form.under(model.summary)
        draws = sum(one["draws"] for one in model.notes.get(RELEASES, {}).values())
        if secret := self.noise_secret("head"):
            head = form.noisy_head(sums, draws) if form.noise else form.head(sums, secret)
            model = with_noised(model, "head")
        else:
            head = form.first_head(sums, draws)
        return model.without(_DUE).with_parts({"head": Part.of("adapter", head)})


def _with_releases(model: Model, replies: ByClient, leaving: Iterable[str]) -> Model:
    known = {c: one for c, one in model.notes.get(RELEASES, {}).items() if c not in leaving}
    new = {c: {name: int(n) for name, n in reply[RELEASE].items()} for c, reply in replies.items()}
    return model.with_notes(**{RELEASES: known | new})


def _group(reply: Mapping[str, Tensors]) -> str | None:
    return next((name for name in (SUMS, WIDE_SUMS) if name in reply), None)


def _sums_of(client: str) -> str:
    return f"sums/{client}"
