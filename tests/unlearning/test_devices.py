import pytest
import torch

from fedforget.launcher import preflight
from server_app.state import State
from unlearning import devices
from unlearning.devices import describe_device, is_sticky, trouble, use_device
from unlearning.errors import InputError

ILLEGAL = "CUDA error: an illegal memory access was encountered\nCompile with `TORCH_USE_CUDA_DSA`"


def failing(text):
    def fail(*_, **__):
        raise RuntimeError(text)

    return fail


@pytest.fixture
def cuda_13(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: "sm_100 sm_75", raising=False)


def test_missing_gpu_is_explained_by_what_this_pytorch_needs(cuda_13, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"no cuda device.*R580.*compute capability 7\.5"):
        describe_device("cuda")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA"):
        describe_device("cuda")
    assert describe_device("cpu") == "Clients compute on cpu."


def test_launcher_leaves_the_device_to_a_clusters_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    given, state = {"device": "cuda", "gpu-share": 0.5}, State(tmp_path / "state")
    with pytest.raises(InputError, match="no cuda device"):
        preflight.check(given, 2, state)
    resources = preflight.check(given, 2, state, cluster="127.0.0.1:6379")
    assert resources.federation_config().endswith("client-resources-num-gpus=0.5")
    assert resources.cluster == "127.0.0.1:6379"


def test_gpu_that_is_listed_but_runs_no_kernel_is_refused(cuda_13, monkeypatch):
    monkeypatch.setattr(devices, "use_device", lambda *_, **__: torch.device("cuda"))
    monkeypatch.setattr(torch, "ones", failing("CUDA error: no kernel image is available\nSearch"))
    with pytest.raises(InputError, match=r"no kernel image is available\. .*R580.*7\.5"):
        describe_device("auto")


@pytest.mark.parametrize(
    ("text", "sticky"),
    [
        (ILLEGAL, True),
        ("CUDA error: device-side assert triggered", True),
        ("CUDA error: uncorrectable ECC error encountered", True),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", False),
        ("CUDA error: invalid configuration argument", False),
        ("misaligned address", False),
    ],
)
def test_sticky_errors_are_told_from_those_that_pass(text, sticky):
    error, wrapper = RuntimeError(text), ValueError("The step failed.")
    wrapper.__cause__ = error
    assert is_sticky(error) == is_sticky(wrapper) == sticky
    assert ("must start again" in (trouble(error) or "")) == sticky


def test_error_in_other_words_is_sticky_if_the_context_is_lost(monkeypatch):
    error = RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert not is_sticky(error)
    monkeypatch.setattr(torch.cuda, "synchronize", failing(ILLEGAL))
    assert is_sticky(error)


def test_no_gpu_kernel_needs_a_compiler(monkeypatch):
    native = getattr(torch.backends, "python_native", None)
    if native is None or "triton" not in native.available_dsls:
        pytest.skip("This PyTorch compiles no kernels of its own.")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    native.triton.enable()
    assert "_native/registry.py" in torch._C._dispatch_dump("aten::bmm")
    use_device("cuda", threads=1)
    assert "_native/registry.py" not in torch._C._dispatch_dump("aten::bmm")
