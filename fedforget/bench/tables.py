"""A benchmark's results as rows, as CSV, and as Markdown with mean and spread."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fedforget.bench.comparison import NO_TARGET, Cell
from unlearning.io.csv_out import csv_text
from unlearning.protocol.documents import Json

_SCORES = ("fa", "ra", "ta", "asr")
_MODELS = {"original": "_before", "unlearned": "", "retrain": "_retrain"}
_COLUMNS = {
    "fa_before": "FA before",
    "fa": "FA",
    "fa_retrain": "FA, Retrain",
    "ra": "RA",
    "ra_retrain": "RA, Retrain",
    "asr_before": "Attack before",
    "asr": "Attack",
    "asr_retrain": "Attack, Retrain",
    "secret_rank_before": "Secret's rank before",
    "secret_rank": "Secret's rank",
    "secret_rank_retrain": "Secret's rank, Retrain",
    "time_share": "Time, %",
    "bytes_share": "Bytes, %",
    "flops_share": "FLOPs, %",
}
_OF_A_TRAINING = {"ta": "TA", "seconds": "Seconds"}


def row(cell: Cell, stored: Json) -> Json:
    """Shares are percentages of Retrain's cost, and `distance` is the mean gap to its scores."""
    request = stored.get("request") or _as_request(stored["training"])
    metrics = request.get("metrics") or {}
    scores = {
        s + ending: metrics.get(m, {}).get(s) for m, ending in _MODELS.items() for s in _SCORES
    }
    pairs = [(scores[s], scores[f"{s}_retrain"]) for s in ("fa", "ra", "asr")]
    gaps = [
        abs(unlearned - other)
        for unlearned, other in pairs
        if unlearned is not None and other is not None
    ]
    costs = _costs(request)
    reference = _costs(metrics.get("retrain", {}))
    audit = request.get("audit") or {}
    return {
        "experiment": cell.experiment,
        "target": cell.target,
        "method": cell.method,
        "seed": cell.seed,
        "guarantee": request.get("guarantee"),
        "verdict": None if cell.target == NO_TARGET else audit.get("verdict", "failed"),
        **scores,
        "distance": round(statistics.mean(gaps), 2) if gaps else None,
        "time_to_forget": audit.get("time_to_forget"),
        "rounds": request.get("rounds"),
        **dict(zip(("seconds", "bytes", "flops"), costs, strict=True)),
        **{
            f"{name}_share": round(100 * cost / other, 2) if cost is not None and other else None
            for name, cost, other in zip(("time", "bytes", "flops"), costs, reference, strict=True)
        },
        "error": request["error"],
        **{
            f"secret_rank{end}": metrics.get(m, {}).get("secret_rank") for m, end in _MODELS.items()
        },
    }


def _as_request(training: Json) -> Json:
    """Without a target, the scores and the cost are the training's."""
    return training | {"metrics": {"unlearned": {"ta": training["ta"]}}, "error": None}


def _costs(work: Json) -> list[float | None]:
    if work.get("seconds") is None:
        return [None] * 3
    return [work["seconds"], work["bytes_up"] + work["bytes_down"], work["flops"]]


def as_csv(rows: Sequence[Json]) -> str:
    return csv_text([rows[0], *(one.values() for one in rows)])


def grouped(rows: Sequence[Json], *names: str) -> dict[tuple[Any, ...], list[Json]]:
    groups: dict[tuple[Any, ...], list[Json]] = {}
    for one in rows:
        groups.setdefault(tuple(one[name] for name in names), []).append(one)
    return groups


def as_markdown(rows: Sequence[Json]) -> str:
    """A table for each experiment and target, and one for all that have no target."""
    lines = []
    for (experiment, target), runs in grouped(rows, "experiment", "target").items():
        if target != NO_TARGET:
            lines += _table(f"{experiment}, {target}", runs, ["method"], _COLUMNS)
    if runs := [one for one in rows if one["target"] == NO_TARGET]:
        lines += _table("Training", runs, ["experiment", "method"], _OF_A_TRAINING)
    return "\n".join(lines)


def _table(title: str, rows: Sequence[Json], by: list[str], columns: dict[str, str]) -> list[str]:
    shown = [name for name in columns if any(one[name] is not None for one in rows)]
    is_judged = any(one["verdict"] for one in rows)
    heads = [*map(str.capitalize, by), *(columns[name] for name in shown), *["Verdict"] * is_judged]
    table = [heads, ["---"] * len(heads)]
    for names, runs in grouped(rows, *by).items():
        verdicts = Counter(run["verdict"] for run in runs).items()
        told = ", ".join(f"{name}" if len(runs) == 1 else f"{name} ({n})" for name, n in verdicts)
        figures = (_spread([run[name] for run in runs]) for name in shown)
        table.append([*map(_inert, names), *figures, *[told] * is_judged])
    return [f"### {_inert(title)}", "", *(f"| {' | '.join(cells)} |" for cells in table), ""]


def _inert(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


def _spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    deviation = f" ± {statistics.stdev(known):.1f}" if len(known) > 1 else ""
    return f"{statistics.mean(known):.1f}{deviation}" if known else "-"
