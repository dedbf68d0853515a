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
from unlearning.data.subjects import LIST_MARK, each_subject, people_in
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem, with_count
from unlearning.protocol.targets import natural_order
from unlearning.settings import NEWEST_READING
from unlearning.spelling import class_key

_AS_BEFORE = "This federation reads its data as release 0.1.0 did. A new one"


def inspect_data(data: str, task: str, reading: Reading = NEWEST) -> dict[str, Any]:
    source = open_unchecked(data, task, reading)
    console = Console(stderr=True)
    quiet, rows = not console.is_terminal, len(source.ids)
    outcomes = track(_decoding(source), "Reading", rows, console=console, disable=quiet)
    problems = [*source.problems, *_grouped(filter(None, outcomes))]
    boxed = [name for one in source.annotations for name in one.shown]
    names = {} if reading.is_first else {class_key(n): n for n in source.description.classes}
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
    """The plan's warnings and, for the first reading, where the newest would differ."""
    source = open_unchecked(data, task, reading)
    if not reading.is_first:
        return source.warnings
    newest = reading.model_copy(update={"version": NEWEST_READING, "features": ()})
    try:
        better = open_unchecked(data, task, newest)
    except InputError as error:
        causes = error.problems if isinstance(error, BadData) else [Problem(str(error))]
        refusals = [Problem(f"{_AS_BEFORE} would refuse it: {p.text}", p.name) for p in causes]
        return [*source.warnings, *refusals]
    old, new = _facts(source), _facts(better)
    differences = [
        f"{new[name]} {name} (not {old[name]})" for name in old if old[name] != new[name]
    ]
    changed = len({*source.contents} - {*better.contents}) if not differences else 0
    differences += [f"other values in {changed:,} rows"] * bool(changed)
    further = [one for one in better.warnings if one not in source.warnings]
    return [
        *source.warnings,
        *[Problem(f"{_AS_BEFORE} would find {listing(differences)}.")] * bool(differences),
        *(Problem(f"{_AS_BEFORE} would say: {one.text}", one.name) for one in further),
    ]


def _facts(source: Source) -> dict[str, int]:
    return {
        "rows": len(source.ids),
        "test rows": int(source.in_test.sum()),
        "classes": len(source.description.classes),
        "features": len(source.description.features),
        "subjects": len(people_in(source.subjects)),
        "links of a row to a subject": sum(len(each_subject(text)) for text in source.subjects),
    }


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
