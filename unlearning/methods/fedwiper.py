"""FedWiper: sharded sub-models on a frozen backbone (Zhao et al., IEEE TIFS 2025)."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from unlearning import ridge
from unlearning.data.source import Indices
from unlearning.errors import InputError, listing
from unlearning.keyed import draw, scrambled
from unlearning.local.objective import criterion
from unlearning.local.probing import base_features, empty_head_sums, feature_sums
from unlearning.local.scene import Scene
from unlearning.local.site import Examples, Site
from unlearning.local.training import fit, loss_report, variables_from
from unlearning.models.features.random import width_for
from unlearning.models.network import Network
from unlearning.models.optimisers import Choice
from unlearning.models.voted import VotedForm
from unlearning.privacy.head_noise import least_penalty, noised_head
from unlearning.registry import ALL_TASKS, Method
from unlearning.rows.table import Rows
from unlearning.settings import TRAINING, Options, Recipe
from unlearning.tensors import Reply, Tensors, counted, under_prefix, with_prefix

_FEWEST_SUMMED = 10  # the sums of fewer rows would show their features
_RIDGE_PENALTY = 0.3
_RANDOM_FEATURES_PENALTY = 0.03  # for those of images and texts


class FedWiperOptions(Options):
    shape_training = ("shards", "shard-by", "stages", "head-start")
    shards: int = Field(5, ge=1, le=256, description="Number of sub-models.")
    shard_by: Literal["sample", "subject", "client"] = Field(
        "sample", description="What stays within one shard: `sample`, `subject` or `client`."
    )
    stages: str = Field("auto", description="Stages that get adapters, by commas.")
    head_start: Literal["ridge", "zero"] = Field(
        "ridge", description="`ridge` solves each head in its first round; or `zero`."
    )

    def suited_to(self, recipe: Recipe) -> Self:
        only_solves = (self.head_start, recipe.task, recipe.rounds) == ("ridge", "classify", 1)
        if only_solves and (unused := recipe.training_settings):
            raise InputError(
                f"FedWiper's first round is solved in closed form, without {listing(unused)}. "
                "Raise rounds, or set fedwiper.head-start=zero."
            )
        if recipe.lora_rank and self.stages != "auto":
            raise InputError(
                "With LoRA, lora-targets places the adapters. Leave out fedwiper.stages."
            )
        if recipe.secure_aggregation and self.shard_by == "client":
            raise InputError(
                "With fedwiper.shard-by=client, a sub-model may be one site's own update, which "
                "secure aggregation is to hide. Shard by sample or by subject."
            )
        by_subject = recipe.task == "generate" and "shard_by" not in self.model_fields_set
        return self.model_copy(update={"shard_by": "subject"}) if by_subject else self


class FedWiperForm(VotedForm):
    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        self.options = recipe.options_for("fedwiper", FedWiperOptions)
        named = [] if self.options.stages == "auto" else self.options.stages.split(",")
        super().__init__(recipe, network, [name.strip() for name in named])

    @property
    def starts_by_ridge(self) -> bool:
        return _starts_by_ridge(self.recipe)

    def started(self, shard: int, sums: Tensors, secret: bytes | None) -> Tensors:
        """A new sub-model whose head is the ridge solution on its own shard alone."""
        wide = self.recipe.has_random_features and not self.recipe.features
        penalty = _RANDOM_FEATURES_PENALTY if wide else _RIDGE_PENALTY
        penalty = max(penalty, least_penalty(sums)) if secret else penalty
        solved = ridge.Solution(sums, ridge.scaled_penalty(sums, penalty))
        solution = noised_head(solved, secret) if secret else solved.head
        solution = solution.float() * ridge.SHARPNESS
        head = {"weight": solution[:-1].T.contiguous(), "bias": solution[-1].clone()}
        return self.new_sub_model(shard_name(shard)) | {f"head/{n}": head[n] for n in self.head}


def _starts_by_ridge(recipe: Recipe) -> bool:
    """Then the sums of a replay differ from the first ones by just the forgotten rows."""
    options = recipe.options_for("fedwiper", FedWiperOptions)
    return options.head_start == "ridge" and recipe.task == "classify"


def shard_name(shard: int) -> str:
    return f"shard-{shard}"


def client_shard(client: str, seed: int, shards: int) -> int:
    """It must not depend on who else takes part. Numbered clients are spread evenly."""
    numbered = client.isascii() and client.isdecimal()
    return (int(client) if numbered else draw(seed, "shard", client)) % shards


def shards_of(rows: Rows, client: str, seed: int, options: FedWiperOptions) -> Indices:
    if options.shard_by == "client":
        return np.full(len(rows), client_shard(client, seed, options.shards), np.intp)
    draws = rows["draw" if options.shard_by == "sample" else "subject_draw"]
    return (scrambled(draws, "shard") % np.uint64(options.shards)).astype(np.intp)


def train_sub_models(site: Site) -> Reply:
    """One round for each of the asked shards that this client has rows in."""
    form = site.form_as(FedWiperForm)
    rows = site.retained()
    shards = shards_of(rows, site.client, site.recipe.seed, form.options)
    asked = np.isin(shards, site.arguments["shards"])
    everything = site.examples(rows[asked], form.encoder({}))
    shards = shards[asked]
    reply = Reply()
    losses = []
    for shard in np.unique(shards).tolist():
        name = shard_name(shard)
        examples = everything.subset(shards == shard)
        if sub_model := under_prefix(site.received, f"{name}/"):
            trained, loss = _train(site, name, sub_model, examples)
            reply[name] = counted(trained, len(examples))
            losses += [loss] * len(examples)
        else:
            reply[f"{name}-sums"] = _head_sums(form, examples)
    return reply | (loss_report(site, float(np.mean(losses)), len(losses)) if losses else {})


def _train(site: Site, name: str, sub_model: Tensors, examples: Examples) -> tuple[Tensors, float]:
    form = site.form_as(FedWiperForm)
    variables = variables_from(sub_model)
    loss_of = criterion(site, examples)
    adam = Choice("adamw", site.recipe.lr)

    def loss(batch: Tensor) -> Tensor:
        scores = form.sub_model_scores(variables, examples.inputs(batch))
        return loss_of(scores, examples.truth(batch))

    return variables, fit(site, name, len(examples), loss, variables, adam)


def _head_sums(form: FedWiperForm, examples: Examples) -> Tensors:
    empty = empty_head_sums(form.network)
    if len(examples) < _FEWEST_SUMMED:
        return counted(empty, 0)
    return feature_sums(examples, partial(base_features, form.network, form.cut), empty)


def touched_shards(site: Site) -> Reply:
    """For each target, the shards that its trained rows are in."""
    options = site.recipe.options_for("fedwiper", FedWiperOptions)
    rows = site.forgotten(on_disk=False)
    shards = shards_of(rows, site.client, site.recipe.seed, options)
    touched = np.zeros((len(site.targets), options.shards), bool)
    for shard_marks, target in zip(touched, site.targets, strict=True):
        shard_marks[shards[site.named(rows, [target])]] = True
    return {"touched": {"shards": torch.from_numpy(touched)}}


def _defaults(recipe: Recipe) -> dict[str, Any]:
    if recipe.has_random_features:
        from_zero = {"rounds": 10, "lr": 0.1 if recipe.task == "classify" else 0.01}
        steps = {"rounds": 2, "lr": 1e-3} if _starts_by_ridge(recipe) else from_zero
        return steps | {"batch_size": 32, "feature_width": width_for(recipe)}
    if recipe.pretrained:
        return {"rounds": 4, "lr": 1e-3, "batch_size": 32}
    return {"rounds": 10, "lr": 1e-2, "batch_size": 32}  # random weights leave more to learn


def _first_shard(form: FedWiperForm) -> Tensors:
    return with_prefix(form.new_sub_model("shard-0"), "shard-0/")


FEDWIPER = Method(
    name="fedwiper",
    summary="Retrain only the small sub-models whose shards held the data.",
    guarantee="exact",
    only_totals=True,
    form=FedWiperForm,
    honours=TRAINING,
    preparation="shards, adapters",
    prepared_by=("fedwiper",),
    edits_weights=False,
    editable=False,
    tasks=ALL_TASKS,
    options=FedWiperOptions,
    steps={"train": train_sub_models, "touched": touched_shards},
    scenes={
        "train": lambda form: Scene((), _first_shard(form), arguments={"shards": [0]}),
        "train, first round": lambda form: Scene(arguments={"shards": [0]}),
        "touched": lambda form: Scene(),
        "evaluate": lambda form: Scene([_first_shard(form)]),
        "permuted": lambda form: Scene(),
    },
    defaults=_defaults,
    random_features=True,
    protection={"secure-aggregation": "true", "fedwiper.head-start": "zero"},
    hides_rows=lambda recipe: recipe.secure_aggregation and not _starts_by_ridge(recipe),
)
