"""FUMD, or MoDe: degrade, then guide (Zhao et al., doi 10.1109/JIOT.2023.3321594)."""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field

from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import loss_report
from unlearning.methods.fedavg import train_vector
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import Method
from unlearning.rows.table import fixed_order
from unlearning.settings import TRAINING, Options
from unlearning.tensors import Reply, Tensors, counted


class FumdOptions(Options):
    rounds: int = Field(
        3, ge=1, description="Rounds of degradation and guidance, of two exchanges each."
    )
    guided_rounds: int = Field(1, ge=0, description="Further rounds of guidance alone.")
    momentum: float = Field(
        0.95, ge=0, le=1, description="λ: the share of the model that each round keeps."
    )


def degraded(model: Tensors, other: Tensors, momentum: float) -> Tensors:
    return model | {
        name: torch.lerp(tensor, model[name], momentum) for name, tensor in other.items()
    }


def guide(site: Site) -> Reply:
    """Train with forgotten rows labelled by the model in `extra_tensors`, which never saw them."""
    form = site.form_as(TaskVectorForm)
    rows = np.concatenate([site.retained(), site.forgotten()])
    if not len(rows):
        return {}
    rows = rows[fixed_order(rows)]
    examples = site.examples(rows, form.encoder({}))
    if (forgotten := site.named(rows, site.targets)).any():
        labels = examples.labels.clone()
        to_forget = examples.subset(forgotten)
        other = site.extra_tensors
        guessed = to_forget.mapped(lambda inputs: form.scores(other, inputs).argmax(1))
        labels[torch.from_numpy(forgotten)] = guessed
        examples = replace(examples, labels=labels)
    vector, loss = train_vector(site, site.received, examples, stream="fumd")
    return {"update": counted(vector, len(rows)), **loss_report(site, loss, len(rows))}


FUMD = Method(
    name="fumd",
    summary="Blend in a model that never saw the data, and learn its answers. A baseline.",
    guarantee="approximate",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    targets=("client", "class"),
    needs_data=True,
    options=FumdOptions,
    steps={"guide": guide},
    scenes={"guide": lambda form: Scene((), form.zero(), form.zero())},
)
