"""Federated averaging of a task vector: ordinary training, and the methods made of it."""

from collections.abc import Callable

from pydantic import Field
from torch import Tensor

from unlearning.local.objective import criterion
from unlearning.local.site import Examples, Site
from unlearning.local.training import fit, loss_report, variables_from
from unlearning.models.forms import TaskVectorForm
from unlearning.registry import ALL_TASKS, Method
from unlearning.settings import TRAINING, Options
from unlearning.tensors import Reply, Tensors, counted


def train_vector(
    site: Site,
    start: Tensors,
    examples: Examples,
    loss: Callable[[Tensors, Tensor], Tensor] | None = None,
    *,
    stream: str = "train",
    max_steps: int | None = None,
) -> tuple[Tensors, float]:
    """Train a task vector with the federation's optimiser, epochs and batch size.

    Args:
        site: The client.
        start: The task vector to start from. It is not changed.
        examples: What `site.examples` returned. There must be at least one.
        loss: A function of the vector and of positions in `examples`; by default the
            federation's. For the settings `loss` and `class-weights` to hold, use `criterion`.
        stream: Names the random stream of the batches. Two trainings in one round need two names.
        max_steps: Stop after this many batches.

    Returns:
        The trained vector, and the mean loss.
    """
    form = site.form_as(TaskVectorForm)
    loss_of = criterion(site, examples)
    trainable = {name: start[name] for name in form.parameters}
    # A user's optimiser and weight decay are meant for the weights, and not for their changes.
    on_weights = site.recipe.optimizer != "auto" or bool(site.recipe.weight_decay)
    variables = variables_from(form.weights(trainable) if on_weights else trainable)
    base = form.network.weights

    def trained() -> Tensors:
        return {name: t - base[name] for name, t in variables.items()} if on_weights else variables

    def plain(vector: Tensors, batch: Tensor) -> Tensor:
        return loss_of(form.scores(vector, examples.inputs(batch)), examples.truth(batch))

    lone_rows = len(examples) < 2 or site.recipe.batch_size < 3  # one row has no variance
    with form.tracking_statistics(start, enabled=not lone_rows) as statistics:
        mean_loss = fit(
            site,
            stream,
            len(examples),
            lambda batch: (loss or plain)(start | trained(), batch),
            variables,
            form.optimiser,
            max_steps=max_steps,
        )
    return {name: start[name] for name in form.statistics} | statistics | trained(), mean_loss


def train(site: Site) -> Reply:
    rows = site.retained()
    if not len(rows):
        return {}
    vector, loss = train_vector(site, site.received, site.examples(rows, site.form.encoder({})))
    return {"update": counted(vector, len(rows)), **loss_report(site, loss, len(rows))}


class FinetuneOptions(Options):
    rounds: int = Field(5, ge=1, description="Rounds of training on the retained data.")


FINETUNE = Method(
    name="finetune",
    summary="Go on training without the data. A baseline: it forgets slowly.",
    guarantee="approximate",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    tasks=ALL_TASKS,
    options=FinetuneOptions,
)
RETRAIN = Method(
    name="retrain",
    summary="Train again from the start without the data, replaying the recorded rounds.",
    guarantee="exact",
    only_totals=True,
    form=TaskVectorForm,
    honours=TRAINING,
    tasks=ALL_TASKS,
    edits_weights=False,
    steps={"train": train},
)
