import copy

import pytest
import torch
from torch import nn

from benchmarks.resnet import without_padding_products


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (1, 3), (2, 1), (2, 2), (4, 4)], ids=str)
def test_skipping_the_padding_changes_neither_outputs_nor_gradients(size, stride):
    torch.manual_seed(0)
    plain = nn.Conv2d(3, 5, 3, stride, padding=1, bias=False).double()
    layers = plain, without_padding_products(copy.deepcopy(plain))
    inputs = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    outputs = [layer(inputs) for layer in layers]
    gradients = [
        torch.autograd.grad(output.square().sum(), (inputs, layer.weight))
        for output, layer in zip(outputs, layers, strict=True)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients)
