"""Under secure aggregation a site can leave even if that leaves too few for a total."""

import pytest

from tests.privacy.conftest import NAMES, NOISY
from tests.support.rig import OPERATOR, deployed, enrol
from unlearning.errors import WorkError

SETTINGS = {
    "analytic": NOISY,
    "retrain": {"method": "retrain"},
    "fedwiper": {"method": "fedwiper", "fedwiper__shards": 2},
    "fused": {"method": "fused"},
}
FOUNDERS, STAYING = NAMES[1:], NAMES[:3]


def join(rig, files):
    (node,) = deployed(rig.directory.parent, {"east": files["east"]})
    rig.grid.nodes[7] = node
    enrol(list(rig.grid.nodes.values()), rig.kits, rig.directory)


@pytest.mark.parametrize("method", SETTINGS)
def test_one_request_drops_a_site_and_admits_its_successor(method, with_kits, files):
    rig = with_kits(names=FOUNDERS, secure_aggregation=True, **SETTINGS[method])
    rig.grid.offline = {"west"}
    join(rig, files)
    waiting = rig.forget("subject:person-13", "north", method="retrain")
    assert "fedforget forget client:west" in waiting["error"]
    assert rig.forget("client:west")["guarantee"] == "exact"
    assert rig.status(waiting["id"])["guarantee"] == "exact"
    assert {site for site, rows in rig.server.model.current().rows.items() if rows} == {*STAYING}
    assert rig.status()["training"]["ta"] > 50
    if method == "analytic":
        fresh = with_kits(names=STAYING, secure_aggregation=True, **NOISY)
        fresh.forget("subject:person-13", "north")
        assert rig.digest == fresh.digest


@pytest.mark.parametrize("settings", [*SETTINGS.values(), NOISY | {"epsilon": 8}])
def test_two_sites_can_still_erase(settings, with_kits, files):
    rig = with_kits(names=FOUNDERS, secure_aggregation=True, **settings)
    assert "has learnt nothing" in rig.preview("client:west")["warnings"][-1]
    requests = [rig.forget("client:west"), rig.forget("subject:person-13", "north")]
    assert rig.retrain()["status"] == rig.purge()["status"] == "done"
    assert [rig.status(request["id"])["erased"] for request in requests] == [True, True]
    assert rig.digest == rig.server.model.strategy(settings["method"], None).initial().digest(
        rig.server.federation.base
    )
    with pytest.raises(WorkError, match="no model to export"):
        rig.api.export(OPERATOR)
    join(rig, files)
    assert rig.train(3)["status"] == "done"
    assert rig.api.export(OPERATOR)
