"""The report's plots, each as the address of an inline SVG image."""

import base64
import functools
import io
import json
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unlearning.protocol.documents import Json

COLOURS = {"original": "#8a8f98", "unlearned": "#d55e00", "retrain": "#0072b2"}
LABELS = {"original": "original", "unlearned": "unlearned", "retrain": "retrained"}
_MOST_BARS = 24
_LONGEST_NAME = 16
_STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "fedforget",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
_drawing = threading.Lock()  # matplotlib's settings are global


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield Figure((width, height))


def address(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(
        file, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None}
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def label(name: str) -> str:
    return "".join(filter(str.isprintable, name))[:_LONGEST_NAME]


def plots(evidence: Json, metrics: Json, in_percent: bool) -> list[Json]:
    return _plots(json.dumps([evidence, metrics]), in_percent)


@functools.lru_cache(maxsize=64)
def _plots(serialised: str, in_percent: bool) -> list[Json]:
    evidence, metrics = json.loads(serialised)
    drawers: dict[str, Any] = {}
    if evidence.get("curve") or evidence.get("retrain_curve"):
        title = "Score by round, on a sample of the rows"
        drawers[title] = lambda axes: _curves(axes, evidence, metrics, in_percent)
    for attack, curves in evidence.get("roc", {}).items():
        name = "RMIA" if attack == "rmia" else attack
        drawers[f"Membership inference by {name} (ROC)"] = functools.partial(_roc, curves=curves)
    for kind in ("class", "client"):
        if scores := evidence.get(f"by_{kind}"):
            drawers[f"Accuracy by {kind}"] = functools.partial(_bars, scores=scores)
    return [{"title": title, "address": _drawn(draw)} for title, draw in drawers.items()]


def training_plot(curve: Sequence[Json], in_percent: bool) -> str:
    def draw(axes: Axes) -> None:
        axes.plot([point["ra"] for point in curve], color=COLOURS["original"], marker=".")
        _by_round(axes, in_percent)

    return _drawn(draw)


def _drawn(draw: Any) -> str:
    with canvas(4.6, 2.5) as figure:
        draw(figure.subplots())
        return address(figure)


def _by_round(axes: Axes, in_percent: bool) -> None:
    axes.set(xlabel="Rounds done", ylabel="%" if in_percent else "Perplexity")
    axes.set_ylim((-3, 103) if in_percent else (0, 1.05 * axes.get_ylim()[1]))
    axes.locator_params("x", integer=True)


def _legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0)


def _curves(axes: Axes, evidence: Json, metrics: Json, in_percent: bool) -> None:
    for model, name in (("unlearned", "curve"), ("retrain", "retrain_curve")):
        for score, rows, line in (("fa", "forgotten", "-"), ("ra", "retained", "--")):
            if evidence.get(name) and model in metrics:
                values = np.array(
                    [point[score] for point in (*evidence[name], metrics[model])], float
                )
                axes.plot(
                    values, line, marker=".", color=COLOURS[model], label=f"{LABELS[model]}: {rows}"
                )
    _by_round(axes, in_percent)
    _legend(axes, 2)


def _roc(axes: Axes, curves: Json) -> None:
    axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8, label="chance")
    for model, (false, true) in curves.items():
        axes.plot(false, true, color=COLOURS[model], label=LABELS[model])
    axes.set(xlabel="Share of unseen rows flagged", ylabel="Share of forgotten rows flagged")
    _legend(axes, 4)


def _bars(axes: Axes, scores: Json) -> None:
    def change(name: str) -> float:
        return abs(float(scores[name]["original"] or 0) - (scores[name]["unlearned"] or 0))

    most_changed = set(sorted(scores, key=change, reverse=True)[:_MOST_BARS])
    names = [name for name in scores if name in most_changed]
    models = [model for model in COLOURS if model in scores[names[0]]]
    for place, model in enumerate(models):
        heights = np.array([scores[name][model] for name in names], float)
        places = np.arange(len(names)) + (place - (len(models) - 1) / 2) * 0.27
        axes.bar(places, heights, 0.27, color=COLOURS[model], label=LABELS[model])
    shown = list(map(label, names))
    tilt: Json = {"rotation": 40, "ha": "right"} if sum(map(len, shown)) > 30 else {}
    axes.set_xticks(range(len(names)), shown, **tilt)
    cut = f"The {len(names)} of {len(scores)} that changed most" if len(names) < len(scores) else ""
    axes.set(ylabel="%", ylim=(0, 100), xlabel=cut)
    _legend(axes, 3)
