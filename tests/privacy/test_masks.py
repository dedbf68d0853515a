import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from fedforget.deploy.provisioning import make_key, provision
from unlearning.errors import InputError, WorkError
from unlearning.privacy import fixed_point, masks
from unlearning.privacy.roster import Roster
from unlearning.protocol.declarations import TensorSpec
from unlearning.tensors import COUNT, counted, weighted_mean

FIELDS = TensorSpec.counted("adapter", {"w": torch.zeros(2, 3)}).fields


def members_of(count, label=b"label"):
    keys = {f"site-{n}": X25519PrivateKey.generate() for n in range(count)}
    public = {name: masks.public_text(key) for name, key in keys.items()}
    return {name: masks.Member(name, key, public, label) for name, key in keys.items()}


@given(st.lists(st.integers(0, 5000), min_size=3, max_size=7), st.integers(0, 99), st.booleans())
def test_masks_cancel_and_leave_the_total(counts, seed, mean):
    random, members = torch.Generator().manual_seed(seed), members_of(len(counts))
    groups = [counted({"w": torch.randn(2, 3, generator=random)}, n) if n else None for n in counts]
    total = sum(
        member.masked("g", fixed_point.encoded(group, FIELDS, mean, len(counts)))
        for member, group in zip(members.values(), groups, strict=True)
    )
    sealed = {name: member.sealed_seeds()["site-1"] for name, member in members.items()}
    seeds = members["site-1"].opened_seeds(sealed).values()
    found = fixed_point.decoded(masks.unmasked("g", total, seeds), FIELDS, mean, len(counts))
    if not (groups := [group for group in groups if group]):
        assert found is None
        return
    expected = weighted_mean(groups)["w"] if mean else sum(group["w"] for group in groups)
    torch.testing.assert_close(found["w"].float(), expected, atol=1e-5, rtol=0)
    assert found[COUNT] == sum(counts)
    with pytest.raises(WorkError, match="masks do not cancel"):
        fixed_point.decoded(masks.unmasked("g", total, [*seeds][1:]), FIELDS, mean, len(counts))


def test_each_group_has_masks_of_its_own():
    member, zeros = members_of(3)["site-0"], np.zeros(100, np.uint64)
    assert not (member.masked("one", zeros) == member.masked("other", zeros)).any()


def test_value_that_would_overflow_the_total_is_refused():
    group = counted({"w": torch.full((2, 3), 1e6)}, 1000)
    assert len(fixed_point.encoded(group, FIELDS, True, 200)) == 8
    with pytest.raises(WorkError, match="Its w is too large"):
        fixed_point.encoded(group, FIELDS, True, 300)


def test_commands_put_a_sites_own_key_on_the_roster(command, tmp_path):
    kits = tmp_path / "kits"
    provision(kits, ["127.0.0.1"], ["north", "south"])
    line = command("make-key", kits / "clients/north").out.splitlines()[-1]
    key = command("make-key", kits / "clients/north", "--json").json["public_key"]
    assert line.endswith(f"--key north={key}")
    assert (kits / "clients/north/masking.key").stat().st_mode & 0o077 == 0
    changed = command("provision", "--out", kits, "--key", f"north={key.upper()} ", "--json").json
    assert changed["changed"] == [str(kits / "server")]
    roster = Roster.read(kits / "server")
    assert (roster.keys["north"], list(roster.keys)) == (key, ["north", "south"])
    assert roster.is_signed_by((kits / "clients/south/ca.crt").read_bytes())
    assert provision(kits, public_keys=[f"north={key}"])["changed"] == []

    for stated, why in (
        (f"ghost={key}", "The clients are: north, south"),
        (f"south={key[:-1]}", "Write --key NAME=KEY"),
        (f"south={key}", "the same key"),
    ):
        assert why in command("provision", "--out", kits, "--key", stated, status=2).err
    with pytest.raises(InputError, match="is the server's kit"):
        make_key(kits / "server")
    (kits / "authority/ca.key").unlink()
    with pytest.raises(InputError, match="A new roster needs"):
        provision(kits, public_keys=[f"south={'ab' * 32}"])
    assert Roster.read(kits / "server") == roster
    assert provision(kits, revoke=["north"])["clients"] == ["south"]
