"""Exchanges that change no model: who holds the targets, and how well models do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from strategies.codec import Group
from strategies.federation import Ask, Federation
from strategies.model import Model
from strategies.replies import Replies
from strategies.work import Point, Work
from unlearning.errors import Unavailable, listing
from unlearning.locating import Match
from unlearning.settings import Settings
from unlearning.targets import Target, natural_order
from unlearning.tasks.base import load_task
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
    details: dict[str, float]  # the task's further scores, on the rows of `ta`

    def of(self, target: int) -> dict[str, Any]:
        return {"fa": self.fa[target], "ra": self.ra} | self.overall

    @property
    def overall(self) -> dict[str, Any]:
        return {"ta": self.ta} | ({"details": self.details} if self.details else {})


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


def evaluation_asks(
    federation: Federation, clients: Iterable[str], work: Work, models: Sequence[Model]
) -> dict[str, Ask]:
    width = load_task(federation.settings).tally_width

    def ask(client: str) -> Ask:
        total = torch.zeros(2 + sum(t.reaches(client) for t in work.targets), dtype=torch.int64)
        example = {"right": total[:, None].expand(len(models), -1, width), "total": total}
        return Ask("evaluate", {"scores": Group.like("count", example)}, tuple(models))

    return {client: ask(client) for client in clients}


def accuracies(replies: Replies, work: Work, models: int, settings: Settings) -> list[Accuracies]:
    task, groups = load_task(settings), 2 + len(work.targets)
    right = torch.zeros(models, groups, task.tally_width, dtype=torch.int64)
    total = torch.zeros(groups, dtype=torch.int64)
    for client, reply in replies.items():
        columns = [0, 1, *(2 + i for i, t in enumerate(work.targets) if t.reaches(client))]
        right[:, columns] += reply["scores"]["right"]
        total[columns] += reply["scores"]["total"]
    found = []
    for tallies in right:
        ta, ra, *fa = _scores(tallies, total, settings)
        details = {} if ta is None else task.details(tallies[0], int(total[0]))
        found.append(Accuracies(ta, ra, fa, {name: round(v, 2) for name, v in details.items()}))
    return found


def evaluate(federation: Federation, work: Work, models: Sequence[Model]) -> list[Accuracies]:
    """Score the models on the clients that are online, in one exchange."""
    asks = evaluation_asks(federation, federation.known - work.gone, work, models)
    return accuracies(federation.ask(asks, work), work, len(models), federation.settings)


def curve_group(settings: Settings) -> dict[str, Group]:
    total = torch.zeros(2, dtype=torch.int64)
    example = {"right": total[:, None].expand(-1, load_task(settings).tally_width), "total": total}
    return {"curve": Group.like("count", example)}


def curve_point(glances: Sequence[Tensors], settings: Settings) -> Point:
    right, total = (torch.stack([g[name] for g in glances]).sum(0) for name in ("right", "total"))
    return dict(zip(("ra", "fa"), _scores(right, total, settings), strict=True))


def _scores(tallies: torch.Tensor, total: torch.Tensor, settings: Settings) -> list[float | None]:
    task, groups = load_task(settings), zip(tallies, total.tolist(), strict=True)
    return [
        round(task.score(one, rows), 2) if rows >= settings.min_count else None
        for one, rows in groups
    ]
