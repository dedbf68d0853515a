"""A frozen base network that runs with other weights, from any stage on."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from unlearning.errors import InputError, listing
from unlearning.models.headed import Headed
from unlearning.models.stages import ALL_WEIGHTED, WEIGHTED, Stage, main_stages, trace
from unlearning.tensors import Tensors, digest, seeded

Edits = Mapping[str, Callable[[Tensor], Tensor]]  # by submodule: what to do to its output
_SMALL_FLOPS = 10**7  # for one row


class _Reached(Exception):
    """Ends a forward pass early."""


class Network:
    """The base's own tensors never change. Callers pass the ones that they replace.

    A *cut* is a stage up to which nothing is trained. Its output can be computed once, and
    given in place of the pixels.
    """

    def __init__(
        self,
        module: nn.Module,
        side: int,
        mean: Sequence[float],
        spread: Sequence[float],
        pretrained: bool,
        features: int = 0,
        channels_last: bool = False,
        scale_cells: Callable[[Tensor], Tensor] = torch.asinh,
        sample: Tensor | None = None,
        trains: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """With `features` it takes that many cells of a table, or a text's vector, and no image.

        With `sample` it takes inputs like those three rows, as they are.
        `trains` tells by its name whether a parameter may ever be replaced.
        """
        self.features = features
        self.scale_cells = scale_cells
        self.sample = sample
        self._trains = trains
        self.channels_last = channels_last
        self.module = module.eval().requires_grad_(False)
        self.side = side
        self.mean = mean
        self.spread = spread
        self.pretrained = pretrained
        self.device = torch.device("cpu")
        self._scale = torch.tensor([mean, spread]).mul(255).view(2, -1, 1, 1)
        self.weights: Tensors = dict(module.state_dict())
        self.digest = self.computed_digest()
        with seeded("probe"):
            self.probe = torch.randint(256, (3, len(mean), side, side), dtype=torch.uint8)
            self.probe = torch.randn(3, features) if features else self.probe
        fix = "Give it as many inputs as there are columns." if features else "Change image-size."
        if sample is not None:
            self.probe = sample
            fix = "Let it take what the data gives."
        self._weighted = WEIGHTED if sample is None else ALL_WEIGHTED
        found = trace(module, self.prepare(self.probe), self._weighted, fix)
        self._candidates = found.candidates
        self.head = found.head
        self._flops_until = found.flops
        self.output_shape = found.output_shape
        self.flops = 0  # an estimate of the work so far, in convolutional and linear layers
        self.taps: list[Stage] = []  # the stages that a task's own head reads
        if isinstance(module, Headed):
            self.head, self.taps = "head", [self.stage(name) for name in module.tapped]
            self.stages = [self.stage(name) for name in module.stages]
        elif self.takes_tokens:  # a stage's output would be as long as its batch's longest row
            self.stages = []
            self._candidates = {}
        else:
            self.stages = main_stages(module, self._candidates, self.head, self._weighted)
        self._stand_ins: dict[str, Tensor | None] = {}
        self._after: dict[str | None, list[str]] = {}
        self._training = False

    def around(self, module: nn.Module, trains: Callable[[str], bool] | None = None) -> "Network":
        """Another module that takes the same inputs."""
        images = self.side, self.mean, self.spread, self.pretrained
        others = self.features, self.channels_last, self.scale_cells, self.sample
        return Network(module, *images, *others, trains or self._trains)

    @property
    def takes_tokens(self) -> bool:
        return self.sample is not None and not self.sample.is_floating_point()

    @property
    def called(self) -> list[str]:
        """The submodules that a forward pass runs."""
        return list(filter(None, self._flops_until))

    @property
    def rows_at_once(self) -> int:
        """A batch for inference: in a small network, the calls would cost more than the sums."""
        return 128 if self._flops_until[None] < _SMALL_FLOPS else 32

    @property
    def description(self) -> dict[str, Any] | None:
        """The configuration that a model of the Hugging Face hub is built from."""
        described = (vars(module).get("description") for module in self.module.modules())
        return next((one for one in described if isinstance(one, dict)), None)

    def all_tensors(self) -> Tensors:
        """The weights, and the buffers that a state_dict leaves out."""
        return dict(self.module.named_buffers()) | self.weights

    def restore(self, tensors: Tensors) -> None:
        """Take a saved base's tensors. The digest then shows whether all of them fitted."""
        for name, tensor in self.all_tensors().items():
            expanded = (
                0 in tensor.stride() and tensor.numel() > 1
            )  # such a view cannot be written to
            if name in tensors and tensor.shape == tensors[name].shape and not expanded:
                tensor.copy_(tensors[name])
        self.digest = self.computed_digest()

    def move(self, device: torch.device) -> None:
        if device != self.device:
            self.device = device
            self.weights = dict(self.module.to(device).state_dict())
            self._scale = self._scale.to(device)
            self._stand_ins = {
                cut: None if blank is None else blank.to(device)
                for cut, blank in self._stand_ins.items()
            }

    @contextmanager
    def mode(self, training: bool) -> Iterator[None]:
        """In training mode, dropout and its like are on."""
        was = self._training
        self._switch(training)
        try:
            yield
        finally:
            self._switch(was)

    def _switch(self, training: bool) -> None:
        for layer in self._switchable if training != self._training else ():
            layer.training = training
        self._training = training

    @functools.cached_property
    def _switchable(self) -> list[nn.Module]:
        """All layers but those whose buffers learn, which would leave rows' traces in the base."""
        layers = dict(self.module.named_modules())
        named_buffers = dict(self.module.named_buffers())
        copies = {name: buffer.clone() for name, buffer in named_buffers.items()}
        with ExitStack() as afterwards, torch.no_grad(), seeded("probe"):
            for layer in layers.values():
                afterwards.callback(setattr, layer, "training", layer.training)
                layer.training = True
            if copies:
                functional_call(self.module, copies, (self.prepare(self.probe),))
        changed = {
            n.rpartition(".")[0]
            for n in named_buffers
            if not torch.equal(named_buffers[n], copies[n])
        }
        return [layer for name, layer in layers.items() if name not in changed]

    def has_stage(self, name: str) -> bool:
        return name in self._candidates

    def stage(self, name: str) -> Stage:
        if name not in self._candidates:
            raise InputError(
                f"The model has no stage {name!r}. Its stages are: "
                f"{listing(stage.name for stage in self.stages)}."
            )
        return self._candidates[name]

    def in_order(self, names: Sequence[str]) -> list[Stage]:
        order = list(self._candidates)
        return sorted(map(self.stage, set(names)), key=lambda stage: order.index(stage.name))

    def layer_weights(self) -> list[str]:
        """The names of the convolutional and linear layers' weights."""
        layers = self.module.named_modules()
        return [f"{name}.weight" for name, layer in layers if isinstance(layer, self._weighted)]

    def prepare(self, pixels: Tensor) -> Tensor:
        """Scale by fixed constants: statistics of the clients' data would outlive it."""
        if self.takes_tokens:
            return pixels.to(self.device)
        images = pixels.to(self.device).float()
        if self.sample is not None:
            return images
        if self.features:
            return self.scale_cells(images)
        if images.shape[-2:] != (self.side, self.side):
            images = functional.interpolate(images, (self.side, self.side), mode="bilinear")
        scaled = (images - self._scale[0]) / self._scale[1]
        return scaled.clone(memory_format=torch.channels_last) if self.channels_last else scaled

    def run(
        self, weights: Tensors, inputs: Tensor, cut: str | None = None, edits: Edits | None = None
    ) -> Tensor:
        """Logits from pixels or, with a cut, from that stage's output."""
        edits = dict(edits or {})
        if cut is None:
            images = self.prepare(inputs)
        else:
            images = self._stand_in(cut)
            edit = edits.get(cut, lambda output: output)
            edits[cut] = lambda _: edit(inputs.to(self.device))
        logits = self._call(weights, images, edits)
        forward = self._flops_until[None] - (self._flops_until[cut] if cut else 0)
        work = self._flops_of_tokens(inputs) if self.takes_tokens else inputs.shape[0] * forward
        self.flops += work * (3 if torch.is_grad_enabled() else 1)
        return logits

    def _flops_of_tokens(self, inputs: Tensor) -> int:
        """By the usual estimate: two for each weight and token."""
        return 2 * sum(map(Tensor.numel, self.weights.values())) * int(inputs[:, 1].count_nonzero())

    def run_with_features(
        self, weights: Tensors, inputs: Tensor, cut: str | None = None, edits: Edits | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits, and the features that the head computed them from."""
        seen: list[Tensor] = []
        head = self.module.get_submodule(self.head)
        with head.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            return self.run(weights, inputs, cut, edits), seen[0].flatten(1)

    def outputs(self, weights: Tensors, pixels: Tensor, stages: Sequence[str]) -> list[Tensor]:
        """The outputs of these stages. Nothing after the last of them is computed."""
        found: Tensors = {}

        def keep(name: str) -> Callable[[Tensor], Tensor]:
            def edit(output: Tensor) -> Tensor:
                found[name] = output.clone()  # the next layer may work in place
                if len(found) == len(stages):
                    raise _Reached
                return output

            return edit

        with suppress(_Reached), torch.no_grad(), self.mode(training=False):
            self.run(weights, pixels, edits={name: keep(name) for name in stages})
        self.flops += pixels.shape[0] * max(self._flops_until[name] for name in stages)
        return [found[name] for name in stages]

    def can_cut(self, stage: str) -> bool:
        """Whether all that follows the stage depends on its output alone."""
        if stage not in self._stand_ins:
            with self._on_cpu():
                self._stand_ins[self.stage(stage).name] = self._find_stand_in(stage)
        return self._stand_ins[stage] is not None

    def parameters_after(self, cut: str | None) -> list[str]:
        """The parameters that the logits depend on, given the cut's output."""
        if cut not in self._after:
            with self._on_cpu():
                self._after[cut] = self._find_parameters_after(cut)
        return self._after[cut]

    def tensors_before(self, cut: str | None) -> set[str]:
        """The parameters and statistics that the cut's output has already taken in."""
        if cut is None:
            return set()
        later = {*self.parameters_after(cut), *self.statistics_after(cut)}
        return {*self.parameters_after(None), *self.statistics_after(None)} - later

    def statistics_after(self, cut: str | None) -> list[str]:
        """The running means and variances of the normalisation layers after the cut."""
        layers = dict.fromkeys(name.rpartition(".")[0] for name in self.parameters_after(cut))
        names = (f"{layer}.running_{moment}" for layer in layers for moment in ("mean", "var"))
        return [name for name in names if name in self.weights]

    def computed_digest(self) -> str:
        """Of the tensors as they are now."""
        return self._digest_of(self.weights)

    @functools.cached_property
    def body_digest(self) -> str:
        """Without the head, which alone should depend on the classes."""
        head = f"{self.head}."
        return self._digest_of({n: t for n, t in self.weights.items() if not n.startswith(head)})

    def _digest_of(self, weights: Tensors) -> str:
        return digest({**weights, "@scale": self._scale, "@side": torch.tensor(self.side)})

    @contextmanager
    def _on_cpu(self) -> Iterator[None]:
        """For probing the network.

        All parties must get the same answers, and a GPU may refuse a frozen layer's gradient.
        """
        device = self.device
        self.move(torch.device("cpu"))
        try:
            with self.mode(training=False):
                yield
        finally:
            self.move(device)

    def _find_parameters_after(self, cut: str | None) -> list[str]:
        names = [name for name, _ in self.module.named_parameters() if self._trains(name)]
        leaves = {name: self.weights[name].detach().requires_grad_() for name in names}
        inputs = self.probe if cut is None else self.outputs({}, self.probe, [cut])[0]
        with torch.enable_grad():
            total = self.run(leaves, inputs, cut).sum()
        grads = torch.autograd.grad(total, list(leaves.values()), allow_unused=True)
        return [name for name, grad in zip(names, grads, strict=True) if grad is not None]

    def _call(self, weights: Tensors, images: Tensor, edits: Edits) -> Tensor:
        def hook(edit: Callable[[Tensor], Tensor]) -> Any:
            return lambda _module, _inputs, output: edit(output)

        # CUDA's fused attention repeats its gradient only in strict mode, and a strict replay must
        # use the kernels of the training that it replays, which may not have been strict.
        attention = sdpa_kernel(SDPBackend.MATH) if self.device.type == "cuda" else nullcontext()
        with attention, ExitStack() as hooks:
            for name, edit in edits.items():
                layer = self.module.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(hook(edit)))
            logits = functional_call(self.module, weights, (images,), tie_weights=False)
        # While they train, GoogLeNet and its like add the outputs of auxiliary heads.
        return cast(Tensor, logits[0] if isinstance(logits, tuple) else logits)

    def _stand_in(self, cut: str) -> Tensor:
        stand_in = self._stand_ins[cut] if self.can_cut(cut) else None
        if stand_in is None:
            sound = [stage.name for stage in self.stages if self.can_cut(stage.name)]
            raise InputError(
                f"Later layers of the model reach around {cut}, so it cannot be the last frozen "
                f"stage. Choose from: {listing(sound)}."
            )
        return stand_in

    def _find_stand_in(self, cut: str) -> Tensor | None:
        """The cheapest input that carries a forward pass as far as the cut.

        There the stage's output is swapped for the real one. This needs no knowledge of the
        network's code, and comparing the result with a full pass shows whether it is sound.
        """
        (output,) = self.outputs({}, self.probe, [cut])
        with torch.no_grad():
            expected = self.run({}, self.probe)
            for rows in (0, 1):
                blank = self.prepare(torch.zeros_like(self.probe[:rows]))
                with suppress(RuntimeError, ValueError):
                    found = self._call({}, blank, {cut: lambda _: output.clone()})
                    if torch.equal(found, expected):
                        return blank
        return None
