"""From the outputs of a ridge head, which estimate each class's share, to true probabilities.

The constants were fitted once, on validation rows of public tables, images and texts.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

LINK = "link"
_LEAST_ERROR = 0.01  # the estimate fails where a few rows are fitted perfectly
_ABSENT = -30.0  # the logit of a class without rows
_KNEE = 2  # widths, below which an output is bent


def discriminant(shares: Tensor, residuals: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix and a bias that make logits of the outputs less their `shares`.

    It is Fisher's rule in each direction of the outputs, with a gentler slope. `residuals` is the
    covariance of the errors on new rows, and `prior` has the classes' unweighted shares.
    """
    present = shares > 0
    scale = shares.where(present, torch.inf).rsqrt()
    constant = shares.sqrt()  # the outputs never move in this direction
    whitened = residuals * scale * scale[:, None] + constant * constant[:, None]
    errors, directions = torch.linalg.eigh(whitened + (~present).double().diag())
    errors = errors.clamp(_LEAST_ERROR, 1)
    directions -= constant[:, None] * (constant @ directions)
    scores = directions * scale[:, None]  # by class and direction
    slopes = errors.rsqrt()
    bias = prior.log() - (scores.square() * slopes * (1 - errors)).sum(1) / 3
    return (scores * slopes) @ scores.T, bias.where(present, _ABSENT)


def bend(shares: Tensor, errors: Tensor, classes: int) -> Tensor:
    """For `logits`. `errors` is the share of each class's variance that is left on new rows.

    An output near zero says little more than that the class is unlikely, so it is bent to stay
    positive. That keeps the mean risk at the true rate, however rare the class is.
    """
    errors = errors.clamp(_LEAST_ERROR, 1)
    slopes = (1.2 + 2.1 * math.log(classes / 2)) * (1 - errors) / errors**0.25
    widths = 0.75 * (shares * (1 - shares) * errors).clamp(min=1e-12).sqrt()
    biases = widths.log().where(shares > 0, _ABSENT)
    return torch.stack([slopes.expand_as(widths), widths, biases]).float()


def logits(outputs: Tensor, link: Tensor) -> Tensor:
    slopes, widths, biases = link.unbind()
    bent: Tensor = softplus((outputs / widths - _KNEE).clamp(min=-60)).log()
    return bent + slopes * outputs + biases
