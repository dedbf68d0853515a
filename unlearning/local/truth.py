"""What a row's label teaches."""

import numpy as np
import torch
from torch import Tensor

from unlearning.rows import canary
from unlearning.rows.table import Rows, numbers_of
from unlearning.settings import Recipe


def truth_of(rows: Rows, recipe: Recipe, client: str) -> Tensor:
    """A class's number; or, by row and output, a numeric label or a 1 for each of several."""
    if recipe.task == "regress":
        return torch.from_numpy(numbers_of(rows)[:, None])
    if recipe.task == "multilabel":
        bits = np.unpackbits(rows["shown"], axis=1, count=len(recipe.class_names))
        return torch.from_numpy(bits).float()
    return torch.from_numpy(canary.taught(rows, recipe, client))
