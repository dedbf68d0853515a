"""The aggregate of kind `prototype`, which FUCRT and FUDP send."""

from torch import Tensor
from torch.nn.functional import one_hot

from unlearning.tensors import Tensors


def class_means(features: Tensor, labels: Tensor, classes: int, min_count: int) -> Tensors:
    """Each class's mean and count, or zeros: the mean of a few rows would show them."""
    members = one_hot(labels, classes)
    members = members * (members.sum(0) >= min_count)
    counts = members.sum(0)
    return {"means": members.T.float() @ features / counts.clamp(min=1)[:, None], "counts": counts}
