"""The ResNet-18 of the papers' protocols, as a factory for the `model` setting.

It starts from torchvision's ImageNet weights. As in the papers, its batch normalisation goes on
learning, which that of `timm:resnet18.tv_in1k` would not.
"""

import functools

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

_FEW_POSITIONS = 4


@functools.cache
def _products(height: int, width: int, stride: int) -> list[list[tuple[int, int]]]:
    """For each output position: the input positions that it reads, and by which of nine taps."""
    inputs, taps = torch.eye(height * width).view(-1, 1, height, width), torch.eye(9)
    reads = conv2d(inputs, taps.view(9, 1, 3, 3), stride=stride, padding=1).flatten(2)
    return [[(place, tap) for place, tap in one.nonzero().tolist()] for one in reads.unbind(2)]


class SmallMapConvolution(nn.Conv2d):
    """A padded 3x3 convolution that does not multiply by its padding.

    On small images the last stages are almost all padding, so this halves a CPU's time.
    """

    def forward(self, input: Tensor) -> Tensor:
        height, width = map(int, input.shape[2:])
        if height * width > _FEW_POSITIONS:
            return super().forward(input)
        products = _products(height, width, self.stride[0])
        used = sorted({tap for position in products for _, tap in position})
        # A product gathers the taps several times faster than indexing does.
        gathered = torch.eye(9)[used].to(self.weight) @ self.weight.view(-1, 9).T
        taps = dict(zip(used, gathered.view(-1, *self.weight.shape[:2]), strict=True))
        places = input.flatten(2).permute(2, 0, 1).contiguous().unbind()
        sums = [sum(linear(places[place], taps[tap]) for place, tap in one) for one in products]
        rows = (height - 1) // self.stride[0] + 1
        outputs = torch.stack(sums, 1)  # type: ignore[arg-type]
        return outputs.unflatten(1, (rows, len(products) // rows)).permute(0, 3, 1, 2)


def without_padding_products(network: nn.Module) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            layer.__class__ = SmallMapConvolution
    network.register_forward_pre_hook(
        lambda _, given: given[0].contiguous(memory_format=torch.channels_last)
    )
    return network


def pretrained(num_classes: int) -> nn.Module:
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=num_classes)
    return without_padding_products(network)
