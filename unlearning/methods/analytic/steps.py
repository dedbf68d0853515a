"""A ridge head on frozen features, from integer sums (after Quan et al., arXiv 2603.12977)."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import torch

from unlearning import ridge
from unlearning.errors import Unavailable, WorkError
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.summarising import summarise
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.methods.analytic.options import AnalyticOptions, has_table_features
from unlearning.registry import Method
from unlearning.settings import LABELLED_TASKS, USUAL_EPSILON, Recipe
from unlearning.summary.totals import TOTALS
from unlearning.tensors import Reply, Tensors, counted, summed

SUMS = "sums"  # in 32 bits
WIDE_SUMS = "wide-sums"  # in 64
RELEASE = "release"  # the group that says which noise the sums hold
RELEASE_FIELDS = ("stamp", "draws", "restarts", "withheld")
SUBTRACT = "subtract"  # an argument of a search: the site may answer from its index
RUNNING = "running"  # an argument of a replay: the site may go on from its last sums


class KeepsSums(ABC):
    """A site that keeps its sums from message to message."""

    @abstractmethod
    def retained_sums(self) -> Tensors:
        """The ridge sums of the retained rows' integer features, with their count."""

    @abstractmethod
    def retained_totals(self) -> Tensors:
        """Only the totals of those sums, which need no summary."""

    @abstractmethod
    def released_sums(self) -> tuple[Tensors, Tensors]:
        """The same sums with noise, weighted by person, and the facts of that release."""


def sums(site: Site) -> Reply:
    """The total over all that the client retains. Unlike a difference, it is safe to send twice."""
    if not isinstance(site, KeepsSums):
        return as_reply(_sums_from_nothing(site))
    if site.recipe.epsilon:
        noisy, facts = site.released_sums()
        return {WIDE_SUMS: counted(noisy, 0), RELEASE: facts}  # the count would need noise too
    total = site.retained_sums()
    return {WIDE_SUMS: total} if site.recipe.secure_aggregation else as_reply(total)


def _sums_from_nothing(site: Site) -> Tensors:
    if site.recipe.epsilon:
        raise WorkError("With epsilon, it sends no sums without noise.")
    form = site.form_as(RidgeForm)
    examples = site.examples(site.retained(), form.stored_encoder)
    chunks = (form.sums_of(*chunk) for chunk in examples.chunks(ridge.SUMMED_TOGETHER))
    return counted(summed(chunks, form.empty_sums()), len(examples))


def totals(site: Site) -> Reply:
    """For the summary. Unlike the common step, it can do without rows that were deleted."""
    if not (isinstance(site, KeepsSums) and site.recipe.summarised):
        return summarise(site)
    return {TOTALS: site.retained_totals()}


def totals_if_concerned(site: Site) -> Reply:
    with suppress(Unavailable):
        if len(site.forgotten(on_disk=False)):
            return totals(site)
    return {}


def as_reply(total: Tensors) -> Reply:
    total = ridge.narrowed(total)
    return {SUMS if total["gram"].dtype == torch.int32 else WIDE_SUMS: total}


def sums_if_concerned(site: Site) -> Reply:
    """A client that lacks some features sends nothing, and still answers for the other targets."""
    with suppress(Unavailable):
        if len(site.forgotten(on_disk=False)):
            return sums(site)
    return {}


def _defaults(recipe: Recipe) -> dict[str, Any]:
    width = recipe.options_for("analytic", AnalyticOptions).suited_to(recipe).width
    width *= recipe.has_random_features and not has_table_features(recipe)
    return {"rounds": 1, "feature_width": width}


ANALYTIC = Method(
    name="analytic",
    summary="Solve a linear head on frozen features again, from exact sums.",
    guarantee="exact",
    only_totals=True,
    takes_noise=True,
    is_brief=True,
    form=RidgeForm.suited_to,
    tasks=LABELLED_TASKS,
    preparation="frozen features",
    prepared_by=("analytic",),
    edits_weights=False,
    editable=False,
    cumulative=False,
    options=AnalyticOptions,
    steps={
        "sums": sums,
        "replace": sums_if_concerned,
        "totals": totals,
        "foresee": totals_if_concerned,
    },
    scenes={
        **dict.fromkeys(("sums", "replace", "permuted"), lambda form: Scene()),
        **dict.fromkeys(("totals", "foresee"), lambda form: Scene()),
        "evaluate": lambda f: Scene([{"head": torch.eye(f.width, f.task.classes or 1)}]),
    },
    defaults=_defaults,
    random_features=True,
    protection={"epsilon": USUAL_EPSILON},  # two totals would differ by just the forgotten rows
    hides_rows=lambda recipe: bool(recipe.epsilon),
)
