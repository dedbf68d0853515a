"""Exchanges that change no model: who holds the targets, and how well models do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from strategies.codec import Group
from strategies.federation import Ask, Federation, Replies
from strategies.model import Model
from strategies.work import Point, Work
from unlearning.errors import Unavailable, listing
from unlearning.locating import Match
from unlearning.models.forms import Form
from unlearning.targets import Target, natural_order
from unlearning.tensors import Tensors


@dataclass
class Found:
    """What the clients hold of one target, beyond what earlier targets name."""

    matches: NDArray[np.uint8]  # a `Match` for each of its values
    samples: int = 0  # rows that were trained on
    on_disk: int = 0  # those of them that are still there
    untrained: int = 0  # held-out rows, and rows that no round has admitted yet
    holders: dict[str, int] = field(default_factory=dict)  # `samples`, by client
    silent: set[str] = field(default_factory=set)


@dataclass
class Survey:
    found: list[Found]  # one for each target
    remaining: dict[str, int]  # by client: the trained rows that no target names
    replies: Replies  # with the groups that riders added

    @property
    def holders(self) -> dict[str, int]:
        """By client, in client order: the trained rows that any target names."""
        clients = natural_order({client for found in self.found for client in found.holders})
        return {c: sum(found.holders.get(c, 0) for found in self.found) for c in clients}


@dataclass(frozen=True)
class Accuracies:
    ta: float | None
    ra: float | None
    fa: list[float | None]  # one for each target

    def of(self, target: int) -> dict[str, float | None]:
        return {"fa": self.fa[target], "ra": self.ra, "ta": self.ta}


def waiting_for(clients: Iterable[str]) -> Unavailable:
    names = natural_order(clients)
    return Unavailable(
        f"No answer from client {listing(names)}. Bring it back or, if it has left for good, "
        f"forget it too: fedforget forget client:{names[0]}",
        names,
    )


def survey(
    federation: Federation,
    work: Work,
    rows: Mapping[str, int],
    asked: Iterable[str],
    rider: Callable[[str], Ask | None] = lambda client: None,
    step: str = "locate",
) -> Survey:
    """Ask these clients what they hold of the targets. `rows` stands in for the others."""
    asks = {client: _locating(client, work.targets, rider(client), step) for client in asked}
    replies = federation.ask(asks, work)
    found = [Found(np.zeros(len(target.values), np.uint8)) for target in work.targets]
    remaining = {}
    for client in natural_order(federation.known):
        concerned = [(t, f) for t, f in zip(work.targets, found, strict=True) if t.reaches(client)]
        if client in replies:
            remaining[client] = _add_reply(client, replies[client]["found"], concerned)
        else:
            remaining[client] = _add_known(client, rows.get(client, 0), concerned, work)
            for _, one in concerned if client in asks else ():
                one.silent.add(client)
    return Survey(found, remaining, replies)


def _locating(client: str, targets: Sequence[Target], rider: Ask | None, step: str) -> Ask:
    sizes = [len(target.values) for target in targets if target.reaches(client)]
    example = {
        "rows": torch.zeros(len(sizes), 3, dtype=torch.int64),
        "matches": torch.zeros(sum(sizes), dtype=torch.uint8),
        "remaining": torch.tensor(0),
    }
    expects = {"found": Group.like("count", example)}
    if rider is None:
        return Ask(step, expects)
    arguments = {**rider.arguments, "rider": rider.step}
    return replace(rider, step=step, expects={**rider.expects, **expects}, arguments=arguments)


def _add_reply(
    client: str, reply: Mapping[str, torch.Tensor], concerned: list[tuple[Target, Found]]
) -> int:
    matches = reply["matches"].split([len(target.values) for target, _ in concerned])
    for (_, one), counts, own in zip(concerned, reply["rows"].tolist(), matches, strict=False):
        one.samples += counts[0]
        one.on_disk += counts[1]
        one.untrained += counts[2]
        one.matches = np.maximum(one.matches, own.numpy())
        if counts[0]:
            one.holders[client] = counts[0]
    return int(reply["remaining"])


def _add_known(client: str, rows: int, concerned: list[tuple[Target, Found]], work: Work) -> int:
    """A client that gave no answer. As a whole it can be forgotten without one."""
    gone = client in work.gone
    for target, one in concerned:
        if target.kind == "client":
            one.matches[target.values.index(client)] = Match.FORGOTTEN if gone else Match.PRESENT
            if not gone and rows:
                one.samples += rows
                one.on_disk += rows
                one.holders[client] = rows
            gone = True
        elif target.at == client and client in work.gone | work.leaving:
            one.matches[:] = Match.FORGOTTEN
    return 0 if gone else rows


def evaluation_asks(clients: Iterable[str], work: Work, models: Sequence[Model]) -> dict[str, Ask]:
    def ask(client: str) -> Ask:
        total = torch.zeros(2 + sum(t.reaches(client) for t in work.targets), dtype=torch.int64)
        example = {"right": total.expand(len(models), -1), "total": total}
        return Ask("evaluate", {"scores": Group.like("count", example)}, tuple(models))

    return {client: ask(client) for client in clients}


def accuracies(replies: Replies, work: Work, models: int, min_count: int) -> list[Accuracies]:
    right = torch.zeros(models, 2 + len(work.targets), dtype=torch.int64)
    total = torch.zeros(2 + len(work.targets), dtype=torch.int64)
    for client, reply in replies.items():
        columns = [0, 1, *(2 + i for i, t in enumerate(work.targets) if t.reaches(client))]
        right[:, columns] += reply["scores"]["right"]
        total[columns] += reply["scores"]["total"]
    shares = [
        [percent(some, of, min_count) for some, of in zip(counts, total.tolist(), strict=True)]
        for counts in right.tolist()
    ]
    return [Accuracies(ta, ra, fa) for ta, ra, *fa in shares]


def evaluate(federation: Federation, work: Work, models: Sequence[Model]) -> list[Accuracies]:
    """Score the models on the clients that are online, in one exchange."""
    replies = federation.ask(evaluation_asks(federation.known - work.gone, work, models), work)
    return accuracies(replies, work, len(models), federation.settings.min_count)


def curve_group(form: Form) -> dict[str, Group]:
    counts = torch.zeros(2, dtype=torch.int64)
    return {"curve": Group.like("count", {"right": counts, "total": counts})}


def curve_point(glances: Sequence[Tensors], form: Form, min_count: int) -> Point:
    right, total = (
        torch.stack([g[name] for g in glances]).sum(0).tolist() for name in ("right", "total")
    )
    return {
        name: percent(some, of, min_count)
        for name, some, of in zip(("ra", "fa"), right, total, strict=True)
    }


def percent(some: int, of: int, min_count: int) -> float | None:
    return round(100 * some / of, 2) if of >= min_count else None
