"""Asking the clients for histograms, and making an evaluation of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from strategies.messaging.aggregation import Replies
from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model
from unlearning.audits.performance import Counts, Judge
from unlearning.errors import InputError, listing
from unlearning.local.histograms import MOST_GROUPS, empty_histograms
from unlearning.models.forms import Form
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import natural_order
from unlearning.settings import LABELLED_TASKS, Settings
from unlearning.summary.explaining import columns_of
from unlearning.tensors import Tensors

MOST_CLASSES = 1000
_MOST_SITES = 50  # that are judged one by one
Rivals = Mapping[str, Mapping[str, Model]]  # by client and name: further models for it to score


@dataclass(frozen=True)
class Question:
    threshold: float = 0.5
    positive: str = ""  # by default the rarer of two classes
    by: str = ""


def can_evaluate(settings: Settings) -> bool:
    return settings.is_labelled and len(settings.class_names) <= MOST_CLASSES


def require_answerable(question: Question, settings: Settings) -> None:
    if not can_evaluate(settings):
        raise InputError(
            f"An evaluation is for up to {MOST_CLASSES:,} classes, and for these tasks: "
            f"{listing(LABELLED_TASKS)}. `fedforget status` has this model's score."
        )
    if not 1e-6 <= question.threshold <= 1 - 1e-6:
        raise InputError("The threshold is a risk. Give one between 0 and 1, such as 0.1.")
    if settings.task == "regress" and (question.positive or question.threshold != 0.5):
        raise InputError("A numeric label has no threshold or positive class. Leave that out.")
    if question.positive and question.positive not in settings.class_names:
        known = listing(settings.class_names)
        raise InputError(f"There is no class {question.positive}. The classes are: {known}.")


def evaluate(
    federation: Federation,
    form: Form,
    context: JobContext,
    model: Model,
    question: Question,
    rivals: Rivals,
) -> Json:
    settings = federation.settings
    clients = federation.clients.known - context.gone
    asks = {
        c: _instruction(settings, question, [model, *rivals.get(c, {}).values()]) for c in clients
    }
    replies = federation.ask(asks, context)
    absent = len(clients - replies.keys())
    by_site = {client: _numpy(group) for client, group in replies.each("models")}
    empty = _numpy(empty_histograms(settings, 1))
    pooled = {
        name: sum((one[name][0] for one in by_site.values()), empty[name][0]) for name in empty
    }
    form = form.under(model.summary)
    positive = _positive(question, settings, pooled)
    spread = form.summary.spread if form.summary else 1
    judge = Judge(settings, question.threshold, positive, spread, settings.min_count)
    sites = {}
    for client, counts in by_site.items() if len(by_site) <= _MOST_SITES else ():
        each = [judge.figures(_group(counts, n)) for n in range(len(counts["rows"]))]
        sites[client] = each[0] | dict(zip(rivals.get(client, {}), each[1:], strict=True))
    groups = _groups(federation, replies)
    if question.by and not groups:
        raise InputError(
            f"No site has reported by {question.by}. Each must have that column, name it in its "
            f"group-columns, and hold out {settings.min_count} rows with one value (min-count)."
        )
    output = 0 if settings.task == "regress" else positive
    predict = partial(form.effects, model.tensors())
    summary = form.summary if settings.summarised_features else None
    return {
        "format": 1,
        "model": model.digest(federation.base),
        "task": settings.task,
        "threshold": None if settings.task == "regress" else question.threshold,
        "positive": None if positive is None else settings.class_names[positive],
        **judge.figures(pooled),
        "curves": judge.curves(pooled),
        "sites": sites,
        "by": question.by or None,
        "groups": {name: judge.figures(groups[name]) for name in natural_order(groups)},
        "columns": columns_of(predict, summary, settings.features, output) if summary else [],
        "absent": absent,
        "notes": _notes(judge, pooled, replies, absent),
    }


def _instruction(settings: Settings, question: Question, models: list[Model]) -> Instruction:
    groups = {
        "models": empty_histograms(settings, len(models)),
        "overlap": {"rows": torch.tensor(0)},
    }
    groups |= {"groups": empty_histograms(settings, MOST_GROUPS)} if question.by else {}
    expects = {name: TensorSpec.like("count", one, optional=True) for name, one in groups.items()}
    arguments = {"threshold": question.threshold, "by": question.by}
    return Instruction("histograms", expects, tuple(models), arguments=arguments)


def _numpy(group: Tensors) -> Counts:
    return {name: tensor.numpy().astype(np.int64) for name, tensor in group.items()}


def _group(counts: Counts, place: int) -> Counts:
    return {name: one[place] for name, one in counts.items()}


def _positive(question: Question, settings: Settings, pooled: Counts) -> int | None:
    if question.positive:
        return settings.class_names.index(question.positive)
    if settings.task != "classify" or len(settings.class_names) != 2:
        return None
    first, second = pooled["bins"][:, 1].sum(1).tolist()
    return int(second <= 2 * first)  # the last, such as yes or 1, unless it is clearly commoner


def _groups(federation: Federation, replies: Replies) -> dict[str, Counts]:
    found: dict[str, Counts] = {}
    for client, group in replies.each("groups"):
        counts = _numpy(group)
        for place, name in enumerate(federation.clients.online[client].header.groups[:MOST_GROUPS]):
            own = _group(counts, place)
            found[name] = {n: own[n] + found[name][n] for n in own} if name in found else own
    return found


def _notes(judge: Judge, pooled: Counts, replies: Replies, absent: int) -> list[str]:
    notes = [f"{absent} of the sites did not answer, so their rows are missing."] * bool(absent)
    if pooled["rows"][0] < judge.min_count:
        return [*notes, f"Fewer than {judge.min_count} held-out rows were reported (min-count)."]
    if overlap := sum(int(group["rows"]) for _, group in replies.each("overlap")):
        notes.append(
            f"The scores are inflated: {overlap:,} of the held-out rows are of people whose other "
            "rows were trained on. A new federation without a test part holds people out whole."
        )
    if missed := judge.never_predicted(pooled):
        notes.append(
            f"The model never predicts {listing(missed, 5)} on the held-out rows, whatever its "
            "accuracy. Go by its probabilities, with a lower threshold: fedforget evaluate "
            "--threshold 0.1"
        )
    return notes
