"""Which rows are used, which are held out, and which simulated client gets each.

Every choice is a draw per id or per person, so removing one row moves no other.
"""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unlearning.data.source import Indices, Source
from unlearning.data.subjects import each_subject, names_nobody
from unlearning.errors import InputError, listing
from unlearning.io.table import column_name
from unlearning.keyed import Draws, draw, id_draws, scrambled, uniform
from unlearning.protocol.targets import natural_order
from unlearning.settings import Recipe
from unlearning.spelling import folds

HELD_OUT_SHARE = 0.1  # of the people or the rows, where the data has no test part


@dataclass(frozen=True)
class Partition:
    """One entry per row of the source in each array."""

    draws: Draws
    held_out: NDArray[np.bool_]
    owners: Indices  # positions in `client_ids`; -1 for a row that `limit` leaves out


def client_ids(source: Source, partition: str, count: int) -> list[str]:
    if not partition.startswith("column:"):
        return [str(number) for number in range(count)]
    return [
        client for group in _column_groups(source, partition, count).values() for client in group
    ]


def column_values(source: Source, partition: str) -> list[str]:
    return natural_order(set(_column(source, partition)))


def partition_rows(source: Source, recipe: Recipe, count: int | None) -> Partition:
    """Partition the rows among `count` simulated clients; with None they all stay with one."""
    by_person = recipe.rules.holds_people_out
    return _partition_rows(source, recipe.seed, recipe.limit, recipe.partition, count, by_person)


@functools.lru_cache(maxsize=1)
def _partition_rows(
    source: Source, seed: int, limit: int, partition: str, count: int | None, by_person: bool
) -> Partition:
    draws = id_draws(seed, source.ids)
    has_test = source.in_test.any()
    held_out = source.in_test if has_test else _drawn_out(source, draws, seed, by_person)
    position = uniform(draws, "partition")
    if count is None:
        owners = np.zeros(len(draws), np.intp)
    elif partition == "iid":
        owners = (position * count).astype(np.intp)
    elif partition.startswith("dirichlet:"):
        owners = _by_dirichlet(source, position, seed, float(partition.split(":")[1]), count)
    else:
        owners = _by_column(source, position, partition, count)
    if limit:
        training = np.flatnonzero(~held_out)
        ranked = training[np.argsort(scrambled(draws[training], "limit"), kind="stable")]
        owners[ranked[limit:]] = -1
    return Partition(draws, held_out, owners)


def _drawn_out(source: Source, draws: Draws, seed: int, by_person: bool) -> NDArray[np.bool_]:
    """A model that has seen some of a person's rows scores too well on their others."""
    by_row = uniform(draws, "held-out") < HELD_OUT_SHARE
    texts = [text for text in {*source.subjects} if not names_nobody(text)] if by_person else []
    if not texts:
        return by_row
    people = {text: [folds(one)[-1] for one in each_subject(text)] for text in texts}
    names = list({name for some in people.values() for name in some})
    chances = uniform(id_draws(seed, names), "held-out")
    chosen = set(itertools.compress(names, chances < HELD_OUT_SHARE))
    is_out = {text: chosen.issuperset(some) for text, some in people.items()}
    return np.fromiter(map(is_out.get, source.subjects, by_row.tolist()), bool, len(by_row))


def _by_dirichlet(
    source: Source, position: NDArray[np.float64], seed: int, alpha: float, count: int
) -> Indices:
    names = source.labels
    if source.annotations and not any(names):
        names = [one.label for one in source.annotations]
    labels = np.array(names)
    owners = np.empty(len(labels), np.intp)
    for name in set(names):
        shares = np.random.default_rng(draw(seed, "dirichlet", name)).dirichlet([alpha] * count)
        rows = labels == name
        owners[rows] = np.searchsorted(np.cumsum(shares)[:-1], position[rows], side="right")
    return owners


def _by_column(
    source: Source, position: NDArray[np.float64], partition: str, count: int
) -> Indices:
    values = np.array(_column(source, partition))
    owners = np.empty(len(values), np.intp)
    first = 0
    for value, group in _column_groups(source, partition, count).items():
        rows = values == value
        owners[rows] = first + (position[rows] * len(group)).astype(np.intp)
        first += len(group)
    return owners


def _column(source: Source, partition: str) -> list[str]:
    name = partition.removeprefix("column:").strip().lower()
    columns = {"label": source.labels, **source.columns}
    name = name if name in columns else column_name(name)
    if name not in columns:
        raise InputError(
            f"The data has no column {name!r} to partition by. It has: {listing(sorted(columns))}."
        )
    if "" in columns[name]:
        raise InputError(f"Some rows have no {name}, so they belong to no client. Fill it in.")
    return list(columns[name])


def _column_groups(source: Source, partition: str, count: int) -> dict[str, list[str]]:
    values = column_values(source, partition)
    if count < len(values):
        raise InputError(
            f"partition={partition} has {len(values)} values but there are {count} clients. "
            f"Use --clients {len(values)} or more."
        )
    if count == len(values):
        return {value: [value] for value in values}
    each, extra = divmod(count, len(values))
    return {
        value: [f"{value}-{number}" for number in range(each + (place < extra))]
        for place, value in enumerate(values)
    }


def copies_elsewhere(source: Source, partition: Partition, owner: int) -> Indices:
    """The other simulated clients' rows that have the content of one of this client's."""
    repeated = _repeated(source)
    is_here = partition.owners[repeated] == owner
    contents = {source.contents[row][:32] for row in repeated[is_here].tolist()}
    others = repeated[~is_here].tolist()
    return np.array([row for row in others if source.contents[row][:32] in contents], np.intp)


@functools.lru_cache(maxsize=1)
def _repeated(source: Source) -> Indices:
    counts = Counter(content[:32] for content in source.contents)
    return np.flatnonzero([counts[content[:32]] > 1 for content in source.contents])
