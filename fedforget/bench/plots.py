"""A benchmark's plots: distance against cost, and the features before and after."""

import io
import math
import statistics
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib import colormaps

from fedforget.bench.tables import grouped
from fedforget.client.stored import ledger_of
from server_app.ledger import lookup
from server_app.ledger.store import ModelStore
from server_app.report import figures, page
from server_app.state import State
from unlearning.data.opening import source_of
from unlearning.extras import optional
from unlearning.models.forms import TaskVectorForm
from unlearning.protocol.documents import Json
from unlearning.registry import load_method
from unlearning.rows.partition import partition_rows

_EMBEDDED_ROWS = 300
_LEAST_COST = 0.1  # percent: a logarithmic axis has no zero


def distance_against_cost(rows: Sequence[Json]) -> bytes:
    usable = [one for one in rows if one["distance"] is not None and one["time_share"] is not None]
    panels = grouped(usable, "experiment", "target")
    methods = list(grouped(usable, "method"))
    across = max(1, min(3, len(panels)))
    down = max(1, math.ceil(len(panels) / across))
    with figures.canvas(4.2 * across + 1.5, 3.3 * down) as figure:
        figure.set_layout_engine("constrained")
        marks = {}
        for place, ((experiment, target), panel_rows) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, place, title=f"{experiment}, {target}"[:50])
            for method, runs in grouped(panel_rows, "method").items():
                cost, distance = (
                    statistics.mean(r[n] for r in runs) for n in ("time_share", "distance")
                )
                number = methods.index(method)
                style: Json = {
                    "color": colormaps["tab10"](number % 10),
                    "marker": "osD^v"[number % 5 if number < 10 else (number + 2) % 5],
                }
                marks[method[0]] = axes.scatter(max(cost, _LEAST_COST), distance, **style)
            axes.set(
                xscale="log", xlabel="Time, % of Retrain's", ylabel="Mean gap to Retrain, points"
            )
            axes.xaxis.set_major_formatter("{x:g}")
            axes.tick_params(which="minor", labelbottom=False)
        if marks:
            figure.legend(marks.values(), marks, loc="outside right upper")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def report_with_features(state: State) -> str:
    """Only a simulation can have this: it shows single rows, which never leave a real client."""
    with ledger_of(state) as ledger:
        with ledger.read() as session:
            settings = lookup.settings(session)
            versions = lookup.versions(session)
        if settings.task != "classify" or settings.reads_text:
            return page.render(ledger)
        source = source_of(settings)
        form = load_method(settings.method).form(settings.recipe())
        partition = partition_rows(source, settings, None)
        held_out = np.flatnonzero(partition.held_out)
        rows = np.sort(held_out[np.argsort(partition.draws[held_out])[:_EMBEDDED_ROWS]])
        pixels = torch.from_numpy(np.concatenate(list(source.decode(rows, settings.image_size))))
        labels = np.array([source.labels[row] for row in rows])
        drawn = []
        for when, version in zip(("before", "after"), (versions[0], versions[-1]), strict=True):
            model = ModelStore(state.models).load(version.model)
            tensors = model.tensors()
            encoder = form.under(model.summary).encoder(tensors)
            with torch.no_grad():
                inputs = encoder.encode(pixels) if encoder else pixels
                if isinstance(form, TaskVectorForm):
                    kind = "features"
                    features = form.scores_and_features(tensors, inputs)[1]
                else:  # only the head, or the vote, has learnt anything
                    kind = "outputs"
                    features = form.scores(tensors, inputs)
            title = f"t-SNE of held-out rows' {kind}, {when}"
            drawn.append({"title": title, "address": _embedded(features.numpy(), labels)})
        return page.render(ledger, drawn)


def _embedded(features: np.ndarray, labels: np.ndarray) -> str:
    tsne = optional("sklearn.manifold", "bench").TSNE(
        perplexity=min(30, (len(labels) - 1) / 3), max_iter=400, init="random", random_state=0
    )
    points = tsne.fit_transform(features)
    names = np.unique(labels)
    with figures.canvas(4.6, 2.8) as figure:
        axes = figure.subplots()
        palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
        marks = [
            axes.scatter(
                points[labels == name, 0], points[labels == name, 1], s=7, color=palette(n % 20)
            )
            for n, name in enumerate(names)
        ]
        axes.set_axis_off()
        if len(names) <= 20:
            axes.legend(
                marks,
                map(figures.label, names),
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                fontsize=7,
            )
        return figures.address(figure)
