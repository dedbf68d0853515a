"""Running the frozen start of a model, so that a row's bits depend on no other row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unlearning.data.source import Indices
from unlearning.models.forms import Encoder
from unlearning.models.network import Network
from unlearning.rows.table import Rows


def encoded_batches(
    network: Network, encoder: Encoder, rows: Rows, inputs: NDArray[Any], places: Indices
) -> Iterator[tuple[Indices, NDArray[Any]]]:
    """Positions in `rows`, with those rows' features. `places` finds each row in `inputs`."""
    size = network.rows_at_once
    arranged = _in_order if network.device.type == "cpu" else _by_id
    for positions, slots in arranged(rows, size):
        # Kernels give other bits for other batch sizes, so every batch is padded to one size.
        batch = np.resize(positions, size)
        batch[slots] = positions
        with torch.no_grad():
            features = encoder.encode(torch.from_numpy(inputs[places[batch]]))
        yield positions, features.cpu().numpy()[slots]


def _in_order(rows: Rows, size: int) -> Iterator[tuple[Indices, Indices]]:
    for start in range(0, len(rows), size):
        positions = np.arange(start, min(start + size, len(rows)))
        yield positions, positions - start


def _by_id(rows: Rows, size: int) -> Iterator[tuple[Indices, Indices]]:
    """A row always takes the same slot of a batch.

    On a GPU, the order of a row's sums depends on where the row lies in memory.
    """
    slots = (rows["draw"] % size).astype(np.intp)
    queues = [np.flatnonzero(slots == slot) for slot in range(size)]
    for turn in range(max(map(len, queues))):
        positions = np.array([queue[turn] for queue in queues if turn < len(queue)])
        yield positions, slots[positions]
