"""What two published models give away of a forgotten row, with the default settings."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import one_hot

from benchmarks.common import arguments, header, row, scratch
from tests.privacy import head_attack
from tests.support import samples
from tests.support.rig import Rig
from unlearning.audits.differencing import ridge_suspicion
from unlearning.data.opening import source_of
from unlearning.keyed import id_draws, scrambled
from unlearning.local.probing import base_features
from unlearning.methods.fedwiper import FedWiperForm
from unlearning.models.text.encoders import SMALL_ENCODER
from unlearning.recipes.configuration import parse_settings
from unlearning.tensors import Tensors

TRIALS, VERSIONS = 100, 200
FEW_ROWS = 5000  # with which more trials are quick


def of_analytic(name: str, settings: dict[str, str]) -> None:
    data = head_attack.Data.of(settings)
    trials = TRIALS * (4 if len(data.labels) < FEW_ROWS else 1)
    heads, named = zip(*head_attack.trials(data, trials, (1, VERSIONS)), strict=True)
    plain = data.accuracy(data.plain())
    noised = float(np.mean([data.accuracy(head) for head in heads]))
    scores = (f"{x:.2f}" for x in (plain, noised, plain - noised))
    row(name, trials, *(100 * np.mean(named, 0)).tolist(), *scores)


def by_odds(rig: Rig, inputs: torch.Tensor, labels: torch.Tensor, *models: Tensors) -> int:
    """The row whose label's odds have fallen furthest."""
    form, odds = rig.server.model.form.under(rig.model.summary), []
    for model in models:
        logs = form.log_probabilities(form.outputs(model, inputs).double())
        is_true = one_hot(labels, logs.shape[1]).bool()
        odds.append(logs[is_true] - logs.masked_fill(is_true, -torch.inf).logsumexp(1))
    return int((odds[0] - odds[1]).argmax())


def by_head(
    rig: Rig, inputs: torch.Tensor, labels: torch.Tensor, ids: list[str], *models: Tensors
) -> int:
    """The row of the changed shard that best explains the change of its head."""
    form = rig.server.model.form.under(rig.model.summary)
    assert isinstance(form, FedWiperForm)
    changed = next(n for n in models[0] if not torch.equal(models[0][n], models[1][n]))
    shard = changed.partition("/")[0]
    shards = scrambled(id_draws(form.recipe.seed, ids), "shard") % form.options.shards
    members = np.flatnonzero(shards == int(shard.removeprefix("shard-")))
    encoder = form.encoder({})
    encoded = encoder.encode(inputs[members]) if encoder else inputs[members]
    features = base_features(form.network, form.cut, encoded)
    heads = [
        torch.cat([m[f"{shard}/head/weight"].T, m[f"{shard}/head/bias"][None]]) for m in models
    ]
    penalty = 0.3 * float(features.square().sum(1).mean())
    return int(members[ridge_suspicion(features, labels[members], *heads, penalty).argmax()])


def of_replays(name: str, method: str, settings: dict[str, str], directory: Path) -> None:
    source = source_of(parse_settings(settings))
    given = {key.replace("-", "_"): value for key, value in settings.items()}
    rig = Rig(directory / "state", 5, method=method, audits="none", **given)
    rows = np.flatnonzero(~source.in_test)
    inputs = torch.from_numpy(np.concatenate(list(source.decode(rows, rig.server.settings.side))))
    labels = torch.tensor([rig.server.settings.class_names.index(source.labels[n]) for n in rows])
    ids, before, hits = [source.ids[n] for n in rows], rig.model.tensors(), []
    for place in np.random.default_rng(0).permutation(len(rows)).tolist():
        request = rig.forget(samples.id_list(directory / "ids.txt", [ids[place]]))
        if request["samples"]:  # or it was held out
            with torch.no_grad():
                named = [by_odds(rig, inputs, labels, before, after := rig.model.tensors())]
                if method == "fedwiper":
                    named.append(by_head(rig, inputs, labels, ids, before, after))
            hits.append([one == place for one in named])
        rig.undo(request)
        if len(hits) == TRIALS:
            break
    row(name, method, int(np.sum(hits, 0).max()), rig.status()["training"]["ta"])
    rig.close()


data = arguments(__doc__).data.resolve()
logging.getLogger("flwr").setLevel(logging.WARNING)
torch.set_num_threads(1)
texts = {"label-column": "category", "text-column": "text", "model": f"hf:{SMALL_ENCODER}"}
sets = {
    "Heart": {"data": str(data / "heart"), "label-column": "disease"},
    "Digits": {"data": "digits"},
    "Adult": {"data": str(data / "adult"), "label-column": "income"},
    "Banking77": {"data": str(data / "banking77"), **texts},
}
header("Data", "Method", f"Named in {TRIALS} trials", "TA")
for name in ("Heart", "Digits"):
    for method in ("fedwiper", "retrain"):
        with scratch() as directory:
            of_replays(name, method, sets[name], directory)
header("Data", "Trials", "Named, %", f"From {VERSIONS} versions, %", "TA without", "TA", "Loss")
for name, settings in sets.items():
    of_analytic(name, settings)
