"""Factories, as a user's package would have them."""

import torch
from torch import nn


def plain(num_classes, middle=nn.ReLU):
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU()),
        nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), middle()),
        nn.Flatten(),
        nn.Linear(8 * 8 * 8, num_classes),
    )


def backbone(num_classes):
    blocks = (
        nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU())
        for a, b in ((3, 16), (16, 16), (16, 24), (24, 24))
    )
    model = nn.Sequential(
        *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, num_classes)
    )
    for convolution, _ in model[:4]:  # by default, little of the image reaches the last stage
        nn.init.kaiming_normal_(convolution.weight)
    return model


def normalised(num_classes):
    return plain(num_classes, lambda: nn.BatchNorm2d(8))


def pooled_adaptively(num_classes):
    """CUDA cannot repeat the gradient of that pooling."""
    return plain(num_classes, lambda: nn.AdaptiveAvgPool2d(8))


def attending(num_classes):
    from timm.models import VisionTransformer  # slow to import

    return VisionTransformer(8, 4, num_classes=num_classes, embed_dim=8, depth=2, num_heads=1)


def mixing_rows(num_classes):
    return plain(num_classes, lambda: nn.BatchNorm2d(8, track_running_stats=False))


class _OnlyBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        return inputs.clone()

    @staticmethod
    def backward(context, grads):
        return grads


class _Custom(nn.Module):
    def forward(self, inputs):
        return _OnlyBackward.apply(inputs)


def custom_kernel(num_classes):
    return plain(num_classes, _Custom)


def convolutional_head(num_classes):
    return nn.Sequential(plain(2)[0], nn.Conv2d(8, num_classes, 8), nn.Flatten())


def no_stages(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, num_classes))


def fixed_classes():
    return plain(1000)


class _Jitter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offsets", torch.empty(8, 1, 1).normal_(), persistent=False)
        self.register_buffer("gains", torch.ones(1).expand(8, 8, 8), persistent=False)

    def forward(self, inputs):
        return inputs * self.gains + self.offsets


def unsaved_buffers(num_classes):
    return plain(num_classes, _Jitter)
