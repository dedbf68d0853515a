"""Nothing undeclared passes, in either direction."""

import json

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from strategies import codec
from tests.support.rig import sent
from tests.support.suites import main_methods_quick
from unlearning.errors import WorkError
from unlearning.methods import fused
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import ClientHeader
from unlearning.registry import load_method


def with_header(reply, **fields):
    header = reply.content["header"]
    header["json"] = json.dumps(json.loads(header["json"]) | fields)


def with_update(change):
    def tamper(reply):
        group = sent(reply, "update")
        values = next(name for name in group if name.endswith("@values"))
        group = {name: t for name, t in (group | change(group, values)).items() if t is not None}
        declared = {"update": TensorSpec.like("adapter", group)}
        with pytest.MonkeyPatch.context() as patch:  # a client that has no scruples
            patch.setattr(codec, "check", lambda *_: None)
            packed = codec.encode_group("update", group, declared["update"])
        codec.attach(reply.content, {"update": packed})

    return tamper


def padded(reply):
    reply.content["@small"]["update"] += b"a whole image" * 100


def as_array(reply, padding=b"", **others):
    """The update in the form in which a large one travels."""
    array = Array(np.frombuffer(reply.content["@small"].pop("update") + padding, np.uint8))
    reply.content["update"] = ArrayRecord({"packed": array, **others})


def twice(reply):
    small = reply.content["@small"]["update"]
    as_array(reply)
    reply.content["@small"]["update"] = small


TAMPERINGS = {
    "a group": lambda r: r.content.update({"pixels": ArrayRecord([np.zeros((8, 8))])}),
    "a small group": lambda r: r.content["@small"].update({"ids": b"scan-0001"}),
    "text as a group": lambda r: r.content["@small"].update({"update": "scan-0001"}),
    "a group twice": twice,
    "a tensor": lambda r: as_array(r, labels=Array(np.arange(5))),
    "metrics": lambda r: r.content.update({"losses": MetricRecord({"each": [0.1, 0.2]})}),
    "a config": lambda r: r.content.update({"ids": ConfigRecord({"first": "scan-0001"})}),
    "a header entry": lambda r: r.content["header"].update({"ids": "scan-0001"}),
    "a header field": lambda r: with_header(r, ids=["scan-0001"]),
    "text as a digest": lambda r: with_header(r, holds=["scan-0001"]),
    "another's name": lambda r: with_header(r, client="0"),
    "a shape": with_update(lambda g, values: {values: g[values].repeat(2)}),
    "a type": with_update(lambda g, values: {values: g[values].double()}),
    "trailing bytes": padded,
    "an array's trailing bytes": lambda r: as_array(r, b"a whole image"),
    "NaN": with_update(lambda g, values: {values: g[values] * torch.nan}),
    "infinity": with_update(lambda g, values: {values: g[values] + torch.inf}),
    "a negative count": with_update(lambda g, _: {"@count": -g["@count"]}),
    "a missing tensor": with_update(lambda g, _: {"@count": None}),
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_server_refuses_by_the_clients_name(tampering, federate):
    rig = federate(rounds=1)
    before = rig.digest

    def tamper(client, order, reply):
        if (client, order.step) == ("1", "fused.adapt"):
            TAMPERINGS[tampering](reply)

    rig.grid.tamper = tamper
    request = rig.forget("class:one")
    assert request["status"] == "failed"
    assert "The reply of client 1 was refused" in request["error"]
    assert rig.digest == before


def test_client_lets_nothing_undeclared_leave(federate, monkeypatch):
    def leaky(site):
        rows = site.retained()
        return fused.train_adapter(site) | {
            "labels": {"each": torch.tensor(rows["label"].tolist())}
        }

    rig, names = federate(rounds=1), []
    monkeypatch.setitem(fused.FUSED.steps, "adapt", leaky)
    rig.grid.tamper = lambda client, order, reply: names.extend(
        dict(codec._attached(reply.content))
    )
    assert "labels was not declared" in rig.forget("class:one")["error"]
    assert "labels" not in names != []


def test_diverged_training_names_the_client_and_publishes_nothing(federate):
    rig = federate(lr=1e30, start=False).open()
    with pytest.raises(WorkError, match=r"Client 0: .*NaN or infinity.*learning rate"):
        rig.drain()
    assert rig.digest is None


# Which messages are sent must not depend on a score, whose rounding differs between processors.
FIXED_COURSE = {
    "fused__rounds": 2,  # one look at the progress, after a round of the same shapes as the next
    "fucrt__stop_early": False,
    "foul__rounds": 1,
    "sata__floor": 100,
}


@pytest.mark.parametrize("name", main_methods_quick())
def test_no_declared_shape_depends_on_a_clients_rows(name, federate):
    """So no field can hold a value for each sample."""

    def declared(limit):
        rig = federate(method=name, limit=limit, rounds=2, partition="iid", **FIXED_COURSE)
        rig.forget("class:one" if "class" in load_method(name).targets else "client:0")
        return {
            (order.step, group, declaration.model_dump_json())
            for _, order, _, _ in rig.grid.log
            for group, declaration in order.expects.items()
        }

    assert declared(400) == declared(500)


@given(
    st.sampled_from([np.int64, np.uint8, np.bool_, np.float32]).flatmap(
        lambda dtype: arrays(dtype, array_shapes(min_dims=0, min_side=0), elements=st.booleans())
    )
)
@example(np.arange(2**18 + 1, dtype=np.float32))  # too large to share a record
def test_tensors_arrive_unchanged_and_are_counted(array):
    groups = {"group": {"tensor": torch.from_numpy(array)}}
    declared = {"group": TensorSpec.like("gradient", groups["group"])}
    decoded = codec.decode_groups(
        codec.encode(ClientHeader(client="a"), groups, declared), declared
    )
    assert torch.equal(decoded["group"]["tensor"], groups["group"]["tensor"])
    assert codec.payload_bytes(decoded) == array.nbytes
