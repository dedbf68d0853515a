"""The head of the tasks that answer for each place in an image."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

_WIDTH = 64


class PyramidHead(nn.Module):
    """The taps, merged from the coarsest down, and one output at the finest of them."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.pyramid = FeaturePyramidNetwork(list(widths), _WIDTH)
        for coarser in range(1, len(widths)):  # their own outputs would never be used
            self.pyramid.layer_blocks[coarser] = nn.Identity()
        # Of one image alone, so that no row's statistics reach another's result.
        self.normalised = nn.Sequential(nn.GroupNorm(8, _WIDTH), nn.ReLU())
        self.last = nn.Conv2d(_WIDTH, outputs, 3, padding=1)
        nn.init.normal_(self.last.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        merged = self.pyramid(OrderedDict((str(level), one) for level, one in enumerate(maps)))
        outputs: Tensor = self.last(self.normalised(merged["0"]))
        return outputs
