"""What a site demands for itself, whatever the server says."""

from dataclasses import replace

import pytest

from client_app.analytic.release_record import ReleaseRecord
from fedforget.deploy.node_settings import NodeSettings
from strategies.messaging.instruction import Instruction
from strategies.queries.purging import purge_instruction
from tests.privacy.conftest import NOISY
from tests.support.rig import sent
from unlearning.errors import InputError
from unlearning.protocol.policy import SitePolicy
from unlearning.protocol.targets import Target
from unlearning.recipes.configuration import parse_settings

STRICT = {"max-epsilon": 4, "require-secure-aggregation": True}


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"epsilon": 4, "secure-aggregation": True}, None),
        ({"epsilon": 3, "delta": 1e-4, "secure-aggregation": True}, None),
        ({"epsilon": 4}, "requires secure aggregation"),
        ({"secure-aggregation": True}, "would have no noise"),
        ({"epsilon": 4.5, "secure-aggregation": True}, "would have ε = 4.5"),
        ({"epsilon": 4, "delta": 1e-3, "secure-aggregation": True}, "would have ε = 5."),
    ],
)
def test_objection(settings, why):
    objection = SitePolicy.checked(STRICT).objection(parse_settings(settings))
    assert why in objection if why else objection is None


def test_kit_passes_on_only_what_was_stated():
    assert not {"min-count", "max-epsilon"} & NodeSettings.checked({}).node_config().keys()
    assert NodeSettings.checked(STRICT).node_config().items() >= STRICT.items()
    with pytest.raises(InputError, match="max-epsilon=0 is not valid"):
        NodeSettings.checked({"max-epsilon": 0})


def test_site_stays_out_of_a_federation_that_it_objects_to(with_kits):
    rig = with_kits(STRICT, **NOISY, epsilon=4, secure_aggregation=False)
    assert rig.status()["clients"] == ["east", "south", "west"]
    assert "Client north: Its policy requires secure" in rig.status()["refused_nodes"][0]
    assert {order.step for client, order, *_ in rig.grid.log if client == "north"} == {"hello"}


def test_server_cannot_switch_protection_off_later(with_kits):
    rig = with_kits(STRICT, **NOISY, epsilon=4, secure_aggregation=True)
    assert rig.forget("subject:person-13", "north")["status"] == "done"
    federation, stated = rig.server.federation, rig.server.settings
    for change in ({"epsilon": None}, {"secure_aggregation": False}):
        federation.configure(settings=stated.model_copy(update=change))
        assert "Client north: Its policy" in rig.forget("subject:person-14", "north")["error"]
    assert rig.purge()["status"] == "done"
    assert rig.status()["requests"][0]["erased"]


@pytest.mark.parametrize(("name", "group"), [("sata", "tried"), ("foul", "right")])
def test_methods_own_scores_keep_to_it_too(with_kits, name, group):
    rig, senders = with_kits({"min-count": 1000}, method=name, sata__floor=20), set()
    rig.grid.tamper = lambda c, _, reply: sent(reply, group) and senders.add(c)
    for target in ("client:west", "client:north"):
        assert rig.forget(target)["status"] == "done"
    assert senders
    assert "north" not in senders


def test_lost_record_cannot_take_a_site_beyond_its_limit(with_kits):
    rig = with_kits({"max-epsilon": 5}, **NOISY, epsilon=4)
    (rig.directory.parent / "node-north/models/default/release.npz").unlink()
    error = rig.forget("deleted:all", "north")["error"]
    assert error.endswith("forget the site: fedforget forget client:north")
    assert rig.forget("client:north")["guarantee"] == "exact"


def test_server_cannot_make_a_site_forget_what_it_has_spent(with_kits):
    rig = with_kits({"max-epsilon": 6}, **NOISY, epsilon=4)
    federation, context = rig.server.federation, rig.server.model.context()
    sums = Instruction("analytic.sums", rig.server.model.strategy("analytic", context)._expected())

    def ask(instruction, **claims):
        """With the site's own latest manifest, and false claims about its noise."""
        own = federation.clients.online["north"].header.manifest
        record = own.model_copy(update={"restarts": 0, **claims})
        claimed = replace(context, manifests={"north": record})
        return federation.ask({"north": instruction}, claimed).get("north")

    purge = purge_instruction("0a", [], [], [])
    everything = replace(context, purged=[Target("class", ("one",))])
    assert federation.ask({"north": purge}, everything)
    assert federation.ask({"north": sums}, everything)  # the class leaves
    assert federation.ask({"north": purge}, everything)
    assert len(ReleaseRecord(rig.directory.parent / "node-north" / "models/default").release.left)

    assert ask(Instruction("rebuild"), release=1) is not None  # a draw that it never made
    assert ask(sums, release=0)["release"]["restarts"] == 1
    stamp = int(ask(sums, release=0)["release"]["stamp"])
    assert ask(Instruction("rebuild"), release=1) is not None
    assert ask(sums, release=0)["release"]["stamp"] == stamp
    assert ask(Instruction("rebuild"), release=1, restarts=1) is None


@pytest.mark.parametrize("policy", [None, {"min-count": 5}])
def test_site_reports_no_score_over_fewer_rows_than_its_own_min_count(with_kits, policy, tmp_path):
    rig, sizes = with_kits(policy, method="finetune", min_count=1, compare=True), set()

    def listen(client, order, reply):
        for group in (sent(reply, name) or {} for name in order.expects if client == "north"):
            for name in {"total", "class_total"} & group.keys():
                sizes.update(group[name].tolist())
            if "histograms" in group:
                sizes.update(group["histograms"].sum(-1).unique().tolist())
                sizes.update(group["differencing"][:, 0].tolist())

    rig.grid.tamper = listen
    (tmp_path / "ids.txt").write_text("scan-0170\n")
    for target in ("subject:person-13", f"samples:{tmp_path / 'ids.txt'}"):
        assert rig.forget(target, "north")["status"] == "done"
    assert (min(sizes - {0}) >= 5) is bool(policy)
