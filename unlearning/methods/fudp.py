"""FUDP: prune the channels that mark a class (Wang et al., arXiv 2110.11794)."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from unlearning.local.objective import criterion
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import loss_report
from unlearning.methods.class_sums import class_sums
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.settings import WITHOUT_LORA, Options
from unlearning.tensors import Reply, Tensors, counted

Channels = Mapping[str, Sequence[int]]  # by layer


class FudpOptions(Options):
    share: float = Field(
        0.1, gt=0, lt=1, description="Share of each layer's channels to prune for a class."
    )
    rounds: int = Field(5, ge=0, description="Rounds of training after the pruning.")


def prunable(form: TaskVectorForm) -> dict[str, int]:
    """By layer, its channels: each trained convolution, or the batch normalisation after it.

    A model without one is pruned in its hidden linear layers.
    """
    modules = form.network.module.named_modules()
    leaves = [(name, layer) for name, layer in modules if f"{name}.weight" in form.parameters]
    layers = {
        after if isinstance(following, nn.BatchNorm2d) else name: layer.out_channels
        for (name, layer), (after, following) in itertools.pairwise(leaves)
        if isinstance(layer, nn.Conv2d) and name != form.network.head
    }
    hidden = {
        n: m.out_features for n, m in leaves if isinstance(m, nn.Linear) and n != form.network.head
    }
    return {n: width for n, width in (layers or hidden).items() if form.network.has_stage(n)}


def tf_idf(activations: Tensor, label: int) -> Tensor:
    """Of one layer's channels for one class, from its mean activations by class and channel."""
    frequency = activations[label] / activations[label].sum().clamp(min=1e-30)
    common = (activations >= activations.mean(1, keepdim=True)).sum(0)
    return frequency * torch.log((1 + len(activations)) / (1 + common))


def marking_channels(activations: Tensor, labels: Sequence[int], share: float) -> list[int]:
    count = math.ceil(share * activations.shape[1])
    ranked = (tf_idf(activations, label).argsort(descending=True, stable=True) for label in labels)
    return sorted({channel for order in ranked for channel in order[:count].tolist()})


def pruned(form: TaskVectorForm, vector: Tensors, channels: Channels) -> Tensors:
    """The vector that cancels these channels' weights. They then put out 0, and do not learn."""
    result = dict(vector)
    base = form.network.weights
    for layer, chosen in channels.items():
        for name in {f"{layer}.weight", f"{layer}.bias"} & set(vector):
            places = torch.tensor(chosen, dtype=torch.int64, device=base[name].device)
            result[name] = vector[name].index_copy(0, places, -base[name][places])
    return result


def activations(site: Site) -> Reply:
    form = site.form_as(TaskVectorForm)
    (model,) = site.models
    rows = np.concatenate([site.retained(), site.forgotten()])
    if not len(rows):
        return {}
    examples = site.examples(rows, form.encoder({}))
    layers = prunable(form)
    seen = Tensors()

    def watcher(layer: str) -> Callable[[Tensor], Tensor]:
        def watch(output: Tensor) -> Tensor:
            seen[layer] = form.network.stage(layer).pooled(output.relu())
            return output

        return watch

    def pooled(inputs: Tensor) -> Tensor:
        form.network.run(
            form.weights(model), inputs, form.cut, {name: watcher(name) for name in layers}
        )
        return torch.cat([seen[layer] for layer in layers], 1)

    classes = len(site.recipe.class_names)
    features = examples.mapped(pooled).cpu()
    labels = examples.labels.cpu()
    return {"activations": class_sums(features, labels, classes, site.min_count)}


def tune(site: Site) -> Reply:
    form = site.form_as(TaskVectorForm)
    rows = site.retained()
    if not len(rows):
        return {}
    examples = site.examples(rows, form.encoder({}))
    loss_of = criterion(site, examples)

    def loss(vector: Tensors, batch: Tensor) -> Tensor:
        masked = pruned(form, vector, site.arguments["channels"])
        return loss_of(form.scores(masked, examples.inputs(batch)), examples.labels[batch])

    vector, mean_loss = train_vector(site, site.received, examples, loss, stream="fudp")
    return {"update": counted(vector, len(rows)), **loss_report(site, mean_loss, len(rows))}


FUDP = Method(
    name="fudp",
    summary="Prune the channels that mark the class, then train on. A baseline.",
    guarantee="approximate",
    only_totals=True,
    form=TaskVectorForm,
    honours=WITHOUT_LORA,
    targets=("class",),
    needs_data=True,
    confinable=False,
    options=FudpOptions,
    steps={"activations": activations, "tune": tune},
    scenes={
        "activations": lambda form: Scene([form.zero()]),
        "tune": lambda f: Scene(
            (), f.zero(), arguments={"channels": {n: [0] for n in prunable(f)}}
        ),
    },
)
