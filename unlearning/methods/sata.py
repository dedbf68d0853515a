"""SATA and SAFA: standalone task vectors (Santi et al., arXiv 2510.13606)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from unlearning.errors import WorkError
from unlearning.local.evaluation import sample_of
from unlearning.local.probing import base_features, empty_head_sums, feature_sums
from unlearning.local.scene import Scene
from unlearning.local.site import Site
from unlearning.local.training import loss_report
from unlearning.methods import fedavg
from unlearning.models.linearised import LinearisedForm
from unlearning.models.network import Network
from unlearning.models.optimisers import Choice
from unlearning.registry import Method
from unlearning.rows.table import Rows
from unlearning.settings import TRAINING, Options, Recipe
from unlearning.tensors import Reply, Tensors, counted, moved

# λ is one of these times the client's share of the data. More than its share overshoots.
MULTIPLES = tuple(eighths / 8 for eighths in range(9))
# A model that has converged may need more, and a probe shows where to stop.
PROBED_MULTIPLES = tuple(eighths / 8 for eighths in range(1, 17))
_MOST_PROBED = 512  # rows of a leaving client


class SafaOptions(Options):
    shape_training = ("ntk", "freeze-head")
    ntk: bool = Field(True, description="Train and serve the linearised network.")
    freeze_head: bool = Field(False, description="Leave the head as it is in the base.")


class SataOptions(SafaOptions):
    shape_training = (*SafaOptions.shape_training, "anchor", "escrow")  # type: ignore[assignment]
    anchor: Literal["fixed", "round"] = Field(
        "fixed", description="Linearise at the base (`fixed`) or at each `round`'s model."
    )
    escrow: bool = Field(False, description="Keep each standalone vector on the server too.")
    strength: NonNegativeFloat | Literal["probe", "floor"] | None = Field(
        None, alias="lambda", description="λ, or the rule that chooses it: `probe` or `floor`."
    )
    floor: float = Field(2, ge=0, description="Points of retained accuracy that λ may cost.")
    recovery_rounds: int | None = Field(None, ge=0, description="Rounds after the subtraction.")


class SataForm(LinearisedForm):
    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        super().__init__(recipe, network)
        kind = SataOptions if recipe.method == "sata" else SafaOptions
        options = recipe.options_for(recipe.method, kind)
        self.linear = options.ntk
        self.statistics = []  # vectors are added and subtracted, which statistics must not be
        if options.freeze_head:
            head = f"{self.network.head}."
            self.parameters = [name for name in self.parameters if not name.startswith(head)]

    @property
    def optimiser(self) -> Choice:
        return Choice("adamw", self.recipe.lr, decay=0.01)


def subtracted(model: Tensors, vector: Tensors, strength: float) -> Tensors:
    return model | {name: model[name] - strength * delta for name, delta in vector.items()}


def choose_multiple(accuracies: Sequence[float], floor: float) -> float:
    """The largest of `MULTIPLES` whose retained accuracy is within `floor` of the best one's.

    Subtracting a client often helps the others at first, so a floor under the accuracy at
    λ = 0 would let all of that gain be spent on overshooting.
    """
    lowest = max(accuracies) - floor
    return max(m for m, accuracy in zip(MULTIPLES, accuracies, strict=True) if accuracy >= lowest)


def nearest_multiple(right: Sequence[int], probe: int) -> float:
    """The least of `PROBED_MULTIPLES` that brings the right answers nearest to the probe's."""
    return min(zip((abs(count - probe) for count in right), PROBED_MULTIPLES, strict=True))[1]


def train_standalone(site: Site) -> Reply:
    """Go on with the vector that has seen this client's data alone, anchored at the base."""
    form = site.form_as(SataForm)
    rows = site.retained()
    handle = site.arguments["handle"]
    if not len(rows):
        return {}
    start = site.recall(handle) if handle else moved(form.zero(), site.device)
    if start is None:
        raise WorkError(
            "It has lost its standalone vector. Restore its state directory, or forget the client "
            "with --method retrain."
        )
    examples = site.examples(rows, form.encoder({}))
    vector, loss = fedavg.train_vector(site, start, examples, stream="standalone")
    kept = site.keep(vector, besides=site.arguments["keep"])
    reply = {"kept": counted({"handle": kept}, len(rows)), **loss_report(site, loss, len(rows))}
    return reply | ({"standalone": moved(vector, "cpu")} if site.arguments["upload"] else {})


def train_both(site: Site) -> Reply:
    return train_standalone(site) | fedavg.train(site)


def hand_over(site: Site) -> Reply:
    vector = site.recall(site.arguments["handle"])
    return {} if vector is None else {"standalone": moved(vector, "cpu")}


def try_multiples(site: Site) -> Reply:
    rows = site.held_out()
    if len(rows) < max(site.withholds_below, 1):
        return {}
    return {"tried": counted({"right": _right_answers(site, rows, MULTIPLES)}, len(rows))}


def probe_sums(site: Site) -> Reply:
    form = site.form_as(SataForm)
    rows = site.retained()
    if len(rows) < max(site.min_count, 1):
        return {}
    examples = site.examples(rows, form.encoder({}))
    features = partial(base_features, form.network, form.cut)
    return {"sums": feature_sums(examples, features, empty_head_sums(form.network))}


def try_against_probe(site: Site) -> Reply:
    """A leaving client scores its training rows, so that FA stays an independent measure."""
    form = site.form_as(SataForm)
    everything = site.forgotten()
    rows = sample_of(everything, max(_MOST_PROBED, site.withholds_below))
    if len(rows) < max(site.withholds_below, 1):
        return {}
    examples = site.examples(rows, form.encoder({}))
    features = examples.mapped(partial(base_features, form.network, form.cut))
    probed = features @ site.extra_tensors["probe"]
    right = {
        "right": _right_answers(site, rows, PROBED_MULTIPLES),
        "probe": (probed.argmax(1) == examples.labels).sum(),
    }
    return {"tried": counted(right, len(rows))}


def _right_answers(site: Site, rows: Rows, multiples: Sequence[float]) -> Tensor:
    """With each multiple of the given vector subtracted."""
    form = site.form_as(SataForm)
    (model,) = site.models
    labels = site.examples(rows, form.encoder({})).labels

    def scores(multiple: float) -> Tensor:
        if not multiple:  # the published model, which the client has scored before
            return torch.cat([chunk for chunk, _ in site.scored(rows, model)])
        tensors = subtracted(model, site.received, multiple)
        return torch.cat([chunk for chunk, _ in site.scored_anew(rows, tensors)])

    if form.linear:  # then two passes give the scores of every multiple
        before = scores(0)
        after = scores(1)
        candidates = (torch.lerp(before, after, multiple) for multiple in multiples)
    else:
        candidates = (scores(multiple) for multiple in multiples)
    return torch.stack([(candidate.argmax(1) == labels).sum() for candidate in candidates])


def _defaults(recipe: Recipe) -> dict[str, Any]:
    return {"rounds": 4, "lr": 1e-3} if recipe.pretrained else {"lr": 1e-2}


def _standalone(form: SataForm) -> Scene:
    return Scene((), form.zero(), arguments={"handle": None, "keep": [], "upload": True})


SATA = Method(
    name="sata",
    summary="Subtract the task vector that the client trained on its own.",
    guarantee="approximate",
    form=SataForm,
    honours=TRAINING,
    targets=("client",),
    preparation="standalone vectors",
    prepared_by=("sata",),
    needs_data=True,
    options=SataOptions,
    steps={
        "train": train_both,
        "hand-over": hand_over,
        "try": try_multiples,
        "probe": probe_sums,
        "try-probe": try_against_probe,
    },
    scenes={
        "train": _standalone,
        "hand-over": lambda form: Scene((), form.zero(), arguments={"handle": ""}),
        "try": lambda form: Scene([form.zero()], form.zero()),
        "probe": lambda form: Scene(),
        "try-probe": lambda form: Scene(
            [form.zero()], form.zero(), {"probe": empty_head_sums(form.network)["moments"]}
        ),
        "evaluate": lambda form: Scene([form.zero()]),
    },
    defaults=_defaults,
)
SAFA = Method(
    name="safa",
    summary="Average the standalone vectors of the other clients.",
    guarantee="exact",
    form=SataForm,
    honours=TRAINING,
    targets=("client",),
    preparation="standalone vectors",
    prepared_by=("safa", "sata"),
    edits_weights=False,
    editable=False,
    options=SafaOptions,
    steps={"train": train_standalone},
    scenes={"train": _standalone},
    defaults=_defaults,
)
