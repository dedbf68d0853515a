import copy
import json

import pytest

from fedforget import InputError, WorkError, verify
from server_app.receipts import chain as receipt_chain
from server_app.receipts.issuing import Receipts
from tests.support.rig import OPERATOR


@pytest.fixture
def issued(federate):
    rig = federate(rounds=1, fused__rounds=1)
    request = rig.forget("subject:person-3")
    rig.forget("class:one")
    rig.purge()
    return rig, request, rig.api.receipt(OPERATOR, request["id"])


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path


def test_receipt_states_the_facts_and_nothing_of_other_requests(issued):
    rig, request, receipt = issued
    forgotten, audited, purged = verify(
        receipt, rig.state.public_key, rig.status()["receipt_head"]
    )["events"]
    shared = (
        "requester",
        "method",
        "guarantee",
        "samples",
        "model_before",
        "model_after",
        "submitted_at",
    )
    assert {key: forgotten[key] for key in shared} == {key: request[key] for key in shared}
    assert audited["verdict"] == request["audit"]["verdict"]
    assert "not erased" in forgotten["meaning"]
    assert (purged["event"], purged["guarantee"]) == ("purged", "approximate")
    assert ["content" in entry for entry in receipt["entries"]] == [True, True, True, False]
    assert "person-3" not in json.dumps(receipt)


def test_changing_any_value_fails(issued):
    rig, _, receipt = issued
    for *path, last in leaves(receipt):
        changed = place = copy.deepcopy(receipt)
        for key in path:
            place = place[key]
        place[last] = place[last] + 1 if isinstance(place[last], int) else "00"
        with pytest.raises(WorkError):
            verify(changed, rig.state.public_key)


def test_gap_fails_even_if_the_server_signs_it(issued):
    rig, _, receipt = issued
    for gone in range(4):
        cut = receipt | {"entries": receipt["entries"][:gone] + receipt["entries"][gone + 1 :]}
        with pytest.raises(WorkError):
            verify(cut, rig.state.public_key)
    receipts = Receipts(rig.state)
    with rig.ledger.read() as session:
        first, _, *later = receipts.of_all(session)["entries"]
    whole = receipt_chain.receipt(None, [first, *later], receipts._key, {})
    with pytest.raises(WorkError, match="gap between entries 1 and 3"):
        verify(whole, rig.state.public_key)


def test_wrong_key_and_wrong_files(issued, federate, tmp_path):
    rig, _, receipt = issued
    with pytest.raises(WorkError, match="not signed with this key"):
        verify(receipt, federate(rounds=1).state.public_key)
    path = tmp_path / "receipt.json"
    path.write_text(json.dumps(receipt, indent=1), encoding="utf-16", newline="\r\n")
    assert verify(path, rig.state.public_key)["valid"]
    with pytest.raises(InputError, match="no Ed25519 public key"):
        verify(path, path)
    for text in ("", "[]", "[" * 100_000, '{"head": "fake", ' + json.dumps(receipt)[1:]):
        path.write_text(text)
        with pytest.raises(InputError, match="no receipt"):
            verify(path, rig.state.public_key)
