"""Inputs that stay on a GPU while a client answers one message."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from unlearning.data.source import Indices
from unlearning.local.site import Examples
from unlearning.rows.table import Mask


@dataclass(frozen=True)
class _Resident(Examples):
    """A row is uploaded when a batch first takes it: many steps read only a few rows."""

    held: Tensor = field(kw_only=True)
    slots: Indices = field(kw_only=True)  # of each place of `stored`, in `held`
    uploaded: Mask = field(kw_only=True)  # by slot

    def _taken(self, places: Indices) -> Tensor:
        if len(new := np.unique(places[~self.uploaded[self.slots[places]]])):
            self.held[self.slots[new]] = torch.as_tensor(self.stored[new], device=self.held.device)
            self.uploaded[self.slots[new]] = True
        return self.held[self.slots[places]]


def resident(examples: Examples) -> Examples:
    """The same examples, with room for their inputs on the labels' device. There must be some."""
    stored = examples.stored
    places = examples.places
    labels = examples.labels
    slots = np.zeros(len(stored), np.intp)
    slots[places] = np.arange(len(places))
    kind = torch.as_tensor(stored[places[:0]]).dtype
    held = torch.empty((len(places), *stored.shape[1:]), dtype=kind, device=labels.device)
    uploaded = np.zeros(len(places), bool)
    return _Resident(
        stored, places, labels, examples.annotations, held=held, slots=slots, uploaded=uploaded
    )
