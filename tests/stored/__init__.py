"""What each release has stored, as users would have it. Never change or remove an archive.

The keys in them protect nothing.
"""

import random
from pathlib import Path

from torch import nn

from tests.support.rig import Rig
from unlearning.registry import load_method
from unlearning.settings import Recipe

HERE = Path(__file__).parent
SITES = ("north", "south", "west")
TINY = "tests.stored:tiny"


def base_digests():
    """A state holds no base, so the built-in ones must come out as they did."""
    known = {"image-size": 32, "channels": 1, "class-names": ("a", "b"), "freeze": "none"}
    return {
        f"{model}, {method}": load_method(method).form(Recipe(model=model, **known)).network.digest
        for model, method in (
            ("mlp", "fused"),
            ("lenet", "fused"),
            ("lenet", "foul"),
            ("resnet18", "fused"),
        )
    }


def tiny(num_classes):
    return nn.Sequential(nn.Sequential(nn.Linear(4, 6), nn.ReLU()), nn.Linear(6, num_classes))


def write_tables(directory):
    """Made-up rows of three classes, ten people at each site."""
    chance = random.Random(0)
    for site in SITES:
        lines = ["id,subject,label,a,b,c,d"]
        for row in range(60):
            numbers = (f"{chance.gauss(3 * (axis == row % 3), 1):.2f}" for axis in range(4))
            lines.append(
                f"{site}-{row},{site}-person-{row // 6},{'xyz'[row % 3]},{','.join(numbers)}"
            )
        (directory / f"{site}.csv").write_text("\n".join(lines) + "\n")


def federation(directory, **settings):
    """The server and the three sites whose files are in a directory. No job has run yet."""
    nodes = [
        {
            "client-id": site,
            "data": str(directory / f"{site}.csv"),
            "state": str(directory / site),
            "allow": TINY,
        }
        for site in SITES
    ]
    return Rig(directory / "server", nodes, start=False, **settings).open()
