import subprocess
import sys

import torch

from unlearning.registry import METHODS, load_method
from unlearning.rehearsal.__main__ import difference
from unlearning.rehearsal.scenes import SCENES


def test_every_client_step_has_a_scene():
    assert set(SCENES) == {f"{name}.{step}" for name in METHODS for step in load_method(name).steps}


def test_it_runs_without_flower_or_ray():
    code = (
        "import sys; sys.modules.update(flwr=None, ray=None, grpc=None)\n"
        "from unlearning.rehearsal.__main__ import main\n"
        "sys.exit(main(['device=cpu', 'model=lenet', 'image-size=16', '--rows=64']))"
    )
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert out.count("| 0.0e+00 | yes |") == len(SCENES)


def test_difference_is_relative_and_misses_nothing():
    expected = {"update": {"w": torch.tensor([3.0, 4.0]), "@count": torch.tensor(1000)}}
    assert (
        difference(expected, {"update": expected["update"] | {"w": torch.tensor([3.0, 5.0])}})
        == 0.2
    )
    assert (
        difference(expected, {"update": expected["update"] | {"w": torch.full((2,), torch.nan)}})
        > 1
    )
    assert difference(expected, {}) > 1
