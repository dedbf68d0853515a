"""Training code, as a user's package would have it."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.support.own_models import plain

UNSEEDED = random.SystemRandom()


def dropping(num_classes):
    return plain(num_classes, lambda: nn.Dropout(0.3))


def noisy():
    """It draws from all three generators."""

    def change(image):
        noise = torch.randint(-4, 5, image.shape) + np.random.randint(8) + random.randrange(8)
        return (image + noise).clamp(0, 255).byte()

    return change


def noisy_by_a_set():
    """The order of a set of strings differs between processes, unless their hashes are fixed."""
    shift, change = list({str(n) for n in range(64)}).index("0"), noisy()
    return lambda image: change(image).roll(shift)


def focal(weight=None):
    def loss(logits, labels):
        each = cross_entropy(logits, labels, weight, reduction="none")
        return ((1 - torch.exp(-each)) ** 2 * each).mean()

    return loss


def adamw(parameters, lr):
    return torch.optim.AdamW(parameters, lr, betas=(0.9, 0.95))


def linear(optimizer, total_steps):
    return torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_steps)


ALL = {
    "model": f"{__name__}:dropping",
    "augment": f"{__name__}:noisy",
    "loss": f"{__name__}:focal",
    "optimizer": f"{__name__}:adamw",
    "schedule": f"{__name__}:linear",
}


class _UnseededDropout(nn.Module):
    def forward(self, inputs):
        return inputs * UNSEEDED.random() if self.training else inputs


def unseeded_model(num_classes):
    return plain(num_classes, _UnseededDropout)


def unseeded_augment():
    return lambda image: image.roll(UNSEEDED.randrange(64))


def unseeded_loss():
    return lambda logits, labels: cross_entropy(logits, labels) * UNSEEDED.random()


def unseeded_optimizer(parameters, lr):
    return torch.optim.SGD(parameters, lr * UNSEEDED.random())


def unseeded_schedule(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: UNSEEDED.random())


def scaling():
    return lambda image: image / 255


def unreduced():
    return nn.CrossEntropyLoss(reduction="none")
