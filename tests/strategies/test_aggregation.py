"""Replies are totalled as their groups were declared."""

import pytest
import torch

from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from unlearning.protocol.declarations import TensorSpec
from unlearning.tensors import COUNT, counted

SENT = {"10": ([1.0, 8.0], 1), "9": ([5.0, 0.0], 3)}


def replies(reduce):
    spec = TensorSpec.counted("gradient", {"w": torch.zeros(2)}, reduce)
    sent = {c: {"g": counted({"w": torch.tensor(w)}, rows)} for c, (w, rows) in SENT.items()}
    asks = dict.fromkeys([*SENT, "quiet"], Instruction("step", {"g": spec}))
    return Replies(asks, sent | {"quiet": {}})


def test_mean_is_weighted_and_sum_is_in_double_precision():
    assert replies("mean").total("g")["w"].tolist() == [4.0, 2.0]
    total = replies("sum").total("g")
    assert (total["w"].tolist(), total["w"].dtype, total[COUNT]) == ([6.0, 8.0], torch.float64, 4)
    assert replies("sum").total("absent") == {}


def test_sum_goes_to_each_clients_places_in_a_copy_of_the_start():
    start, places = {"w": torch.ones(3)}, {"9": [0, 1], "10": [0, 2]}
    total = replies("sum").total("g", start=start, places=lambda client, field: places[client])
    assert {field: tensor.tolist() for field, tensor in total.items()} == {"w": [7.0, 1.0, 9.0]}
    assert start["w"].tolist() == [1.0] * 3


def test_group_is_read_only_as_it_was_declared():
    assert [client for client, _ in replies("each").each("g")] == ["9", "10"]
    with pytest.raises(TypeError, match="has no total"):
        replies("each").total("g")
    with pytest.raises(TypeError, match="cannot be read by client"):
        replies("mean").each("g")
