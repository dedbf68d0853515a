"""Reading all of a data set, to summarise it and to list its problems and surprises."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from unlearning.data.images.samples import NAMED_SINGLY
from unlearning.data.opening import open_unchecked
from unlearning.data.reading import NEWEST, Reading
from unlearning.data.source import Source
from unlearning.data.subjects import LIST_MARK, people_in
from unlearning.data.v1.differences import differences
from unlearning.data.v1.rules import FIRST
from unlearning.errors import listing
from unlearning.io.problems import BadData, Problem, with_count
from unlearning.protocol.targets import natural_order
from unlearning.spelling import class_key


def inspect_data(data: str, task: str, reading: Reading = NEWEST) -> dict[str, Any]:
    source = open_unchecked(data, task, reading)
    console = Console(stderr=True)
    quiet = not console.is_terminal
    rows = len(source.ids)
    outcomes = track(_decoding(source), "Reading", rows, console=console, disable=quiet)
    problems = [*source.problems, *_grouped(filter(None, outcomes))]
    boxed = [name for one in source.annotations for name in one.shown]
    joined = source.description.classes if reading.rules.joins_spellings else ()
    names = {class_key(name): name for name in joined}
    counts = Counter(names.get(name, name) for name in boxed or source.labels if name)
    return {
        "rows": rows,
        "test_rows": int(source.in_test.sum()),
        "subjects": len({one for one in people_in(source.subjects) if LIST_MARK not in one}),
        "classes": {name: counts[name] for name in natural_order(counts)},
        "columns": sorted(source.columns),
        "features": list(source.description.features),
        "plan": source.plan.document(),
        "problems": list(dict.fromkeys(map(str, problems))),
        "warnings": list(map(str, surprises(data, task, reading))),
    }


def surprises(data: str, task: str, reading: Reading) -> Sequence[Problem]:
    """The warnings about a data set."""
    source = open_unchecked(data, task, reading)
    if reading.rules != FIRST:
        return source.warnings
    return [*source.warnings, *differences(source, data, task, reading)]


def _grouped(problems: Iterable[Problem]) -> Iterator[Problem]:
    """Many that differ only in their line numbers are one."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(re.sub(r"\d+", "", problem.text), []).append(problem)
    for some in groups.values():
        more = with_count(some[0].text, len(some), "rows")
        names = listing((one.name for one in some), NAMED_SINGLY)
        yield from [Problem(more, names)] if len(some) > NAMED_SINGLY else some


def _decoding(source: Source) -> Iterator[Problem | None]:
    """For each row, what keeps it from being decoded. It goes on after one that fails."""
    rows = np.arange(len(source.ids))
    rows = rows if source.unusable is None else rows[~source.unusable]
    done = 0
    while done < len(rows):
        try:
            for chunk in source.decode(rows[done:], 8):
                done += len(chunk)
                yield from [None] * len(chunk)
        except BadData as error:
            done += 1
            yield error.problems[0]
