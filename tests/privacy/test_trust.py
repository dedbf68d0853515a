"""A site lets the server see what its rows add only if it has said that it trusts it."""

import shutil
from pathlib import Path

import pytest
import torch

import fedforget
from fedforget.deploy.provisioning import make_key, provision
from server_app.state import State
from tests.stored import HERE, federation
from tests.support import samples
from tests.support.files import as_csv, visits, write
from tests.support.rig import OPERATOR, Rig, deployed, sent
from unlearning import ridge
from unlearning.errors import InputError
from unlearning.privacy.roster import Roster

NAMES = ("east", "north", "south")
WARY = {"trust-server": False}


@pytest.fixture
def begin(tmp_path):
    """Makes a federation from kits as they are provisioned, with a table at each site."""
    rigs = []

    def make(policies, start=True, **settings):
        directory = tmp_path / f"federation-{len(rigs)}"
        rows = [visits(range(120 * n, 120 * n + 120), lambda k: f"P{k}") for n in range(4)]
        names = NAMES[: len(policies)]
        files = {n: write(directory / f"{n}.csv", as_csv(rows.pop())) for n in names}
        provision(kits := directory / "kits", ["127.0.0.1"], names)
        nodes = deployed(directory, files)
        for node, policy in zip(nodes, policies, strict=True):
            node |= policy | {"kit": str(kits / "clients" / node["client-id"])}
        State(directory / "server").create()
        Roster.read(kits / "server").write(directory / "server")
        rigs.append(Rig(directory / "server", nodes, start=start, **settings))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


def forgotten_and_seen(rig):
    """The request, and how alike the forgotten row's features and the server's best guess are."""
    form, received = rig.server.model.form.under(rig.model.summary), []

    def listen(client, order, reply):
        groups = (sent(reply, name) for name in order.expects if client == "east")
        received.extend(group for group in groups if group and "gram" in group)

    before, rig.grid.tamper = rig.model.private["sums/east"].load(), listen
    request = rig.forget("subject:P361", "east")
    (after,) = received
    upper = ridge.unpacked(before) - ridge.unpacked(after)
    guess = torch.linalg.eigh(upper, UPLO="U").eigenvectors[:, -1]
    features = form.features(torch.tensor([[1 + 361 / 200]]))[0].double()
    return request, abs(float(torch.cosine_similarity(guess, features, 0)))


def test_default_is_noise_from_which_the_server_cannot_rebuild_the_row(begin):
    rig = begin([WARY, WARY, {}])
    assert (rig.server.settings.method, rig.server.settings.epsilon) == ("analytic", 8)
    told = rig.state.events.read_text()
    assert "The sites add noise (epsilon=8)" in told
    assert "trust-server=true at east, north." in told
    request, likeness = forgotten_and_seen(rig)
    assert (request["guarantee"], request["server_saw"]) == ("exact", "noise")
    assert likeness < 0.3
    assert "only totals with random noise" in rig.api.letter(OPERATOR, request["id"])["html"]
    assert rig.forget("subject:P362", "east")["batch_due"]  # only the first needs no batch


def test_sites_that_trust_get_the_plain_model_and_the_receipt_says_so(begin):
    rig = begin([{}, {}, {}])
    assert rig.status()["privacy"] is None
    request, likeness = forgotten_and_seen(rig)
    assert likeness > 0.999
    receipt = rig.api.receipt(OPERATOR, request["id"])
    event = fedforget.verify(receipt, rig.state.public_key)["events"][0]
    assert event["server_saw"] == rig.status()["server_sees"] == "change"
    assert (
        event["server_saw_meaning"].replace("'", "&#39;")
        in rig.api.letter(OPERATOR, request["id"])["html"]
    )


@pytest.mark.parametrize("method", ["retrain", "fedwiper"])
def test_other_methods_run_under_secure_aggregation_and_send_no_sums(method, begin):
    rig = begin([WARY, {}, {}], method=method, rounds=2)
    assert rig.server.settings.secure_aggregation
    assert rig.forget("subject:P361", "east")["server_saw"] == "totals"
    specs = [spec for _, order, *_ in rig.grid.log for spec in order.expects.values()]
    assert not any("gram" in spec.fields for spec in specs)


def test_server_takes_the_strictest_policy(begin):
    settings = begin(
        [{"max-epsilon": 3}, {"require-secure-aggregation": True}, WARY]
    ).server.settings
    assert (settings.epsilon, settings.secure_aggregation) == (3, True)


@pytest.mark.parametrize(
    ("policies", "settings"),
    [
        ([WARY, {}], {"method": "retrain"}),
        ([WARY, {}, {}], {"method": "foul"}),
        ([WARY, {}, {}], {"method": "retrain", "secure_aggregation": False}),
        ([WARY, {}, {}], {"method": "fedwiper", "fedwiper__head_start": "ridge"}),
    ],
)
def test_site_declines_where_no_protection_is_possible(policies, settings, begin):
    rig = begin(policies, start=False, serve=False, **settings)
    with pytest.raises(InputError, match=r"Client east: .*trust-server=true"):
        rig.open()
    assert {order.step for _, order, *_ in rig.grid.log} == {"hello"}


def test_server_cannot_take_the_noise_off_later(begin):
    rig = begin([WARY, {}, {}])
    federation = rig.server.federation
    federation.configure(settings=federation.settings.model_copy(update={"epsilon": None}))
    assert "trust-server=true" in rig.forget("subject:P361", "east")["error"]


def test_newcomer_must_trust_a_plain_federation(deploy, sites, tmp_path):
    rig = deploy({"north": sites["north"], "south": sites["south"]})
    rig.grid.nodes[99] = deployed(tmp_path, {"west": sites["west"]})[0] | WARY
    rig.train()
    assert "trust-server=true" in rig.status()["refused_nodes"][0]


def test_earlier_releases_sites_erase_without_trust_and_admit_no_rows(tmp_path):
    shutil.unpack_archive(HERE / "0.2.0/federation-analytic.zip", tmp_path)
    rig = federation(tmp_path)
    for node in rig.grid.nodes.values():
        node |= WARY
    rig.drain()
    assert rig.forget("subject:north-person-3", "north")["samples"] > 0
    assert rig.purge()["status"] == "done"
    assert "trust-server=true" in rig.train()["error"]
    for node in rig.grid.nodes.values():
        node["trust-server"] = True
    assert rig.train()["status"] == "done"
    rig.close()


def test_site_can_replace_the_key_that_came_with_its_kit(tmp_path):
    provision(tmp_path, ["127.0.0.1"], NAMES)
    roster, kit = Roster.read(tmp_path / "server"), Path(tmp_path / "clients/north")
    assert roster.keys.keys() == {*NAMES}
    own = make_key(kit)["public_key"]
    assert roster.keys["north"] != own == make_key(kit)["public_key"]
    provision(tmp_path, clients=["west"], public_keys=[f"north={own}"])
    keys = Roster.read(tmp_path / "server").keys
    assert (keys["north"], keys["east"], len(keys)) == (own, roster.keys["east"], 4)


def test_simulation_needs_no_trust(federate):
    nodes = [{"partition-id": n, "num-partitions": 2} | WARY for n in range(2)]
    assert federate(nodes=nodes, classes=samples.CLASS_LIST).status()["privacy"] is None
