"""What a request costs must not grow with the requests before it."""

import copy
import json
import time

import pytest
from sqlalchemy import event

from fedforget import InputError, WorkError, connect, verify
from server_app.ledger import documents
from server_app.ledger.paging import Page
from server_app.service.tokens import Caller, NotAllowed
from tests.server_app.test_receipts import leaves
from tests.support import samples
from tests.support.files import as_csv, visits, write
from tests.support.ordinary_life import at_site, state_of
from tests.support.rig import OPERATOR

SETTINGS = {"method": "analytic", "model": "auto", "classes": "", "analytic__width": 32}


@pytest.fixture
def rig(deploy, tmp_path):
    rows = [row | {"split": "train"} for row in visits(range(400), subject=str)]
    rows += [row | {"split": "test"} for row in visits(range(400, 420), subject=str)]
    files = {name: write(tmp_path / f"{name}.csv", as_csv(rows)) for name in ("north", "south")}
    return deploy(files, **SETTINGS)


def serve(rig, subjects, at="north"):
    ids = [rig.submit(f"subject:{subject}", at) for subject in subjects]
    rig.drain()
    return ids


def cost_of_one(rig, subject):
    """Its headers' bytes, and the steps of SQLite's virtual machine in hundreds."""
    steps = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 100)

    event.listen(rig.ledger._engine, "checkout", count)
    rig.grid.log.clear()
    assert rig.forget(f"subject:{subject}", "north")["samples"] == 1
    event.remove(rig.ledger._engine, "checkout", count)
    return sum(len(order.model_dump_json()) for _, order, _, _ in rig.grid.log), len(steps)


@pytest.mark.parametrize("purged", [False, True])
def test_headers_and_queries_do_not_grow(purged, rig):
    serve(rig, range(60))
    early = cost_of_one(rig, 60)
    serve(rig, range(61, 360))
    if purged:
        rig.purge()
    rig.open().drain()  # the sites' lists outlast a restart
    late = cost_of_one(rig, 360)
    assert late[0] < 1.1 * early[0]
    assert late[1] < 1.5 * early[1]


def test_site_hears_only_of_its_own_targets(rig):
    serve(rig, range(3))
    lists, changes = zip(
        *at_site(state_of(rig, "south"), "SELECT list, change FROM changes"), strict=True
    )
    assert set(lists) == {"recovery"}
    remembered = "".join(changes)
    assert remembered.count("sealed") > 3
    assert "north" not in remembered


LATEST = "(SELECT max(number) FROM changes WHERE list = 'forgotten')"
FAULTS = {
    "lost": "DELETE FROM changes",
    "cut": f"UPDATE changes SET change = substr(change, 1, 50) WHERE number = {LATEST}",
    "edited": f"UPDATE changes SET change = replace(change, 'm-', 'm-0') WHERE number = {LATEST}",
    "old": f"DELETE FROM changes WHERE number >= {LATEST} - 2",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_site_with_a_wrong_list_is_sent_the_right_one(fault, rig):
    serve(rig, [1])
    serve(rig, [2, 3])
    digest, state = rig.digest, state_of(rig, "north")
    before = at_site(state, "SELECT * FROM changes")
    at_site(state, FAULTS[fault])
    assert at_site(state, "SELECT * FROM changes") != before
    assert rig.train()["admitted"] == {}
    assert rig.digest == digest


def test_purge_takes_an_undone_target_off_the_sites_lists(rig):
    rig.undo(request := rig.forget("subject:1", "north"))
    rig.forget("subject:2", "north")
    rig.purge()
    assert request["id"].encode() not in samples.bytes_under(state_of(rig, "north"))


def test_undo_keeps_differences_and_needs_no_site(deploy):
    rig = deploy(method="analytic", model="auto", analytic__width=512)

    def stored():
        return sum(path.stat().st_size for path in rig.state.models.iterdir())

    first, whole = stored(), 4 * 512 * 513 // 2
    sites = {1: "north", 2: "north", 17: "south", 3: "north"}
    requests = [rig.forget(f"subject:person-{number}", at) for number, at in sites.items()]
    assert stored() - first < whole
    rig.grid.offline = {"north", "south", "west"}
    for request in reversed(requests[2:]):
        assert rig.undo(request)["status"] == "done"
        assert rig.digest == request["model_before"]
    rig.grid.offline = set()
    rig.undo(requests[0])
    assert stored() - first < whole / 2
    twin = deploy(method="analytic", model="auto", analytic__width=512)
    assert rig.digest == twin.forget("subject:person-2", "north")["model_after"]
    rig.purge()
    assert len(list(rig.state.models.iterdir())) == 5  # the head, the total, and three sites' sums


def test_short_receipt_proves_its_place(rig):
    (first,) = serve(rig, [0])
    saved, key = rig.status(), rig.state.public_key
    serve(rig, range(1, 200))
    rig.purge()
    now, receipt = rig.status(), rig.api.receipt(OPERATOR, first)
    assert (receipt["format"], len(receipt["entries"])) == (2, 4)
    for head in (now["tree_head"], now["receipt_head"]):
        assert verify(receipt, key, head)["valid"]
    for head in (saved["tree_head"], saved["receipt_head"]):
        with pytest.raises(WorkError, match="Fetch it again with --head"):
            verify(receipt, key, head)
        assert verify(rig.api.receipt(OPERATOR, first, head), key, head)["valid"]
    with pytest.raises(WorkError, match="never had the head"):
        rig.api.receipt(OPERATOR, first, f"2:{'0' * 64}")


def test_wrong_proof_fails_even_if_the_server_signs_it(rig):
    from server_app.receipts.chain import hash_of

    (first,) = serve(rig, [0])
    head = rig.status()["tree_head"]
    serve(rig, range(1, 30))
    receipt = rig.api.receipt(OPERATOR, first, head)
    del receipt["signature"]
    proofs = {name: receipt[name] for name in ("tree_head", "inclusion", "consistency")}
    for *path, last in leaves(proofs):
        forged = holder = copy.deepcopy(receipt)
        for step in path:
            holder = holder[step]
        holder[last] = holder[last][:-1] + "01"[holder[last][-1] == "0"]
        forged["signature"] = rig.server.receipts._key.sign(hash_of(forged).encode()).hex()
        with pytest.raises(WorkError, match=r"tree|rewritten"):
            verify(forged, rig.state.public_key)


def test_pages_and_filters_agree_with_the_whole_status(rig, monkeypatch, command):
    serve(rig, range(4))
    rig.purge()
    rig.grid.offline = {"south"}
    serve(rig, [4, 5, "nobody"])
    serve(rig, [6], "south")
    rig.purge()
    rig.write_off("south")
    serve(rig, [7])
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 32 * 86_400)
    everything = rig.status()["requests"]
    tests = {
        "": lambda r: True,
        "nothing-held": lambda r: r["nothing_held"],
        "open": lambda r: r["status"] == "waiting",
        "not-erased": lambda r: not r["nothing_held"] and not r["erased"],
        "overdue": lambda r: r["erasure_overdue"],
    }
    for only, test in tests.items():
        expected, listed, before = [r["id"] for r in everything if test(r)], [], ""
        while before is not None:
            page = rig.api.status(OPERATOR, page=Page(2, before, only))
            listed, before = [r["id"] for r in page["requests"]] + listed, page["next"]
        assert listed == expected != []
        assert page["total"] == len(expected)
    assert (page["not_erased"], page["erasure_overdue"]) == (4, 2)

    south = Caller("desk", "client", "south")
    assert rig.api.status(south, page=Page(9, client="north"))["requests"] == []
    with pytest.raises(NotAllowed):
        rig.api.status(south, page=Page(9, everything[0]["id"]))
    rig.close()
    assert connect(rig.directory).status(client="south")["total"] == 1
    assert "2 of 9 are listed" in command("status", "--state", rig.directory, "--limit", 2).out
    assert len(command("status", "--state", rig.directory, "--json").json["requests"]) == 9
    for wrong in ({"only": "late"}, {"limit": 0}, {"id": everything[0]["id"], "limit": 1}):
        with pytest.raises(InputError):
            connect(rig.directory).status(**wrong)


def test_long_summary_gives_way_to_a_request(rig):
    serve(rig, range(60))
    assert documents.write_summary(rig.state, rig.ledger, True, lambda: True) is None
    documents.write_summary(rig.state, rig.ledger, True)
    written, status = json.loads(rig.state.summary.read_text()), rig.status()
    assert [r["id"] for r in written.pop("requests")] == [r["id"] for r in status["requests"]]
    assert written == {name: status[name] for name in written}
