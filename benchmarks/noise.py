"""What the noise of `epsilon` costs in accuracy, and what it does to the attack on a request."""

import itertools

import numpy as np

from benchmarks.common import RESNET, arguments, header, row, scratch, spread, trained
from tests.privacy import attacks
from unlearning.data.opening import source_of
from unlearning.recipes.configuration import parse_settings

BATCHES = (0, 1, 10, 100)
RUNS = {8: 1, 4: 3, 2: 1, 1: 1}  # by ε
TRIALS = 200


def accuracies(ids: list[str], **settings: object) -> list[float]:
    """After so many batches, each of which takes one row from one site."""
    with trained(5, batch_hours=0, **settings) as operator, scratch() as directory:
        found = [operator.status()["training"]["ta"]]
        for name in ids:
            (path := directory / "ids.txt").write_text(name)
            request = operator.forget(f"samples:{path}", wait=True)
            found.append(request["metrics"]["unlearned"]["ta"])
        assert operator.status(limit=1)["privacy"]["draws"] >= 5 + len(ids)
    return [found[batches] for batches in BATCHES]


data = arguments(__doc__).data.resolve()
header("Noise", f"Rows picked out in {TRIALS} trials", "What ε allows")
row("None", attacks.picked_out(TRIALS), "")
row("None, with the features of `epsilon`", attacks.picked_out(TRIALS, 1, noisy=False), "")
row("ε = 1", attacks.picked_out(TRIALS, 1), TRIALS * (np.e / 1797 + attacks.DELTA))
*statistics, separation = attacks.best_test(*attacks.digits(1, 16), TRIALS)
print(f"\nAt ε = 1, the best test of the sums shows an ε of {attacks.epsilon_at(separation):.2f}.")
print(f"With 95% confidence it is at least {attacks.lower_bound(*statistics, doubt=0.05):.2f}.")

header("Data", "ε", *(f"After {batches} batches" for batches in BATCHES))
for name, own in (
    ("adult", {"label-column": "income"}),
    ("eurosat", {"model": RESNET, "image-size": 96}),
):
    given = {"method": "analytic", "data": str(data / name), **own}
    source = source_of(parse_settings(given))
    training = sorted({*itertools.compress(source.ids, ~source.in_test)})
    ids = np.random.default_rng(0).choice(training, max(BATCHES), replace=False).tolist()
    for epsilon, runs in RUNS.items():
        measured = [accuracies(ids, epsilon=epsilon, **given) for _ in range(runs)]
        row(name, epsilon, *map(spread, zip(*measured, strict=True)))
