"""Reading all of a data set, to summarise it and to list its problems."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from unlearning.data.problems import BadData, Problem
from unlearning.data.source import Source
from unlearning.data.sources import open_unchecked
from unlearning.targets import natural_order


def inspect_data(data: str, task: str) -> dict[str, Any]:
    source = open_unchecked(data, task)
    console = Console(stderr=True)
    quiet, rows = not console.is_terminal, len(source.ids)
    outcomes = track(_decoding(source), "Reading", rows, console=console, disable=quiet)
    problems = [*source.problems, *filter(None, outcomes)]
    shown = [one.shown for one in source.annotations if one.shown] or [
        [label] for label in source.labels
    ]
    counts = Counter(name for names in shown for name in names if name)
    return {
        "rows": len(source.ids),
        "test_rows": int(source.in_test.sum()),
        "subjects": len(set(source.subjects) - {""}),
        "classes": {name: counts[name] for name in natural_order(counts)},
        "columns": sorted(source.columns),
        "features": list(source.description.features),
        "problems": list(dict.fromkeys(map(str, problems))),
        "warnings": list(map(str, source.warnings)),
    }


def _decoding(source: Source) -> Iterator[Problem | None]:
    """For each row, what keeps it from being decoded. It goes on after one that fails."""
    done = 0
    while done < len(source.ids):
        try:
            for chunk in source.decode(np.arange(done, len(source.ids)), 8):
                done += len(chunk)
                yield from [None] * len(chunk)
        except BadData as error:
            done += 1
            yield error.problems[0]
