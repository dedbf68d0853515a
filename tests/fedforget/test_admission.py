"""A kit's list of parties under a running server, and who owns a kit's files."""

import json
import os
from types import SimpleNamespace

import pytest

from fedforget.deploy.admission import Admission
from fedforget.deploy.kits import Kit
from fedforget.deploy.provisioning import approve, provision
from server_app.kit_status import KitStatus, read_kit_status
from server_app.state import State
from unlearning.errors import InputError


@pytest.fixture
def kits(tmp_path):
    provision(tmp_path / "kits", ["127.0.0.1"], ["north", "south"])
    return tmp_path / "kits"


@pytest.fixture
def admission(kits, tmp_path):
    state = State(tmp_path / "state")
    state.create()
    return Admission(Kit.read(kits / "server"), state, SimpleNamespace(admit_only=lambda _: None))


def test_status_follows_the_list(admission, kits):
    assert read_kit_status(admission.state) == KitStatus(None, [], None)
    provision(kits, revoke=["south"])
    admission.follow_kit()
    assert read_kit_status(admission.state) == KitStatus(None, ["south"], ["north"])
    provision(kits, clients=["south"])
    admission.follow_kit()
    assert read_kit_status(admission.state) == KitStatus(None, [], ["north", "south"])


@pytest.mark.parametrize(
    "change", [None, {"nodes": 3}, {"revoked": None}, {"tokens": {"operator": {}}}, {"format": 9}]
)
def test_unusable_list_is_reported_once_and_until_it_is_mended(change, admission, kits, capsys):
    path = kits / "server/parties.json"
    good = path.read_text()
    admission.follow_kit()
    path.write_text(json.dumps(json.loads(good) | change) if change else good[:50])
    admission.follow_kit()
    admission.follow_kit()
    status = read_kit_status(admission.state)
    assert str(path) in status.problem
    assert status.admitted == ["north", "south"]
    assert capsys.readouterr().err.count(str(path)) == 1
    path.write_text(good)
    admission.follow_kit()
    assert read_kit_status(admission.state).problem is None
    assert "applied again" in capsys.readouterr().err


def test_first_list_must_be_readable(admission, kits):
    (kits / "server/parties.json").unlink()
    with pytest.raises(InputError, match="Cannot read"):
        admission.follow_kit()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_leaves_a_kit_to_its_owner(kits):
    def owners(directory):
        return {(path.stat().st_uid, path.stat().st_gid) for path in directory.rglob("*")}

    for path in [*(kits / "server").iterdir(), *kits.glob("clients"), *kits.glob("clients/**/*")]:
        os.chown(path, 10001, 10002)
    provision(kits, clients=["west"], revoke=["south"], rotate=["server"])
    approve(kits / "clients/north")
    assert owners(kits / "server") == owners(kits / "clients") == {(10001, 10002)}
    assert owners(kits / "authority") == {(0, 0)}
