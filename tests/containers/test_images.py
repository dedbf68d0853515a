"""What the images hold, and what they say where they cannot work."""

import pytest

from tests.containers.hosts import provision, write_data
from tests.containers.images import name_of

FOUND = "import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if u.find_spec(n)))"


def run(engine, target, program, *arguments):
    command = ["--entrypoint", program, name_of(target), *arguments]
    return engine("run", "--rm", "--network=none", *command)


@pytest.mark.parametrize("target", ["client", "client-cuda"])
def test_client_has_nothing_that_it_never_runs(engine, target):
    asked = ("flwr", "ray", "matplotlib", "sklearn", "python_multipart", "uv")
    assert run(engine, target, "python", "-c", FOUND, *asked).split() == ["flwr"]


@pytest.mark.parametrize("target", ["server", "client", "client-cuda"])
def test_no_setting_of_the_building_machine_is_kept(engine, target):
    assert (
        run(engine, target, "find", "/etc", "-maxdepth", "1", "-name", "pip*", "-size", "+0") == ""
    )


def test_cuda_image_has_a_pytorch_that_works(engine):
    rehearsal = ["-m", "unlearning.rehearsal", "device=cpu", "method=retrain", "task=classify"]
    assert "passed" in run(
        engine, "client-cuda", "python", *rehearsal, "model=resnet18", "--rows=16"
    )


def test_cuda_image_says_what_is_missing_without_a_gpu(engine, tmp_path):
    kit, data = provision(engine, tmp_path) / "clients/north", write_data(tmp_path)["north"]
    mounts = [f"--volume={kit}:/kit:ro", f"--volume={data}:/data:ro"]
    ended = engine.attempt("run", "--rm", "--network=none", *mounts, name_of("client-cuda"))
    print(ended.stderr)
    assert ended.returncode == 2
    assert "driver" in ended.stderr and "--gpus" in ended.stderr and "Traceback" not in ended.stderr
