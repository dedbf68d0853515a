"""`fedforget check --state`, and the base that every state holds."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from torch import nn

from client_app.state import base
from client_app.state.files import FORMAT
from tests.stored import HERE, federation
from tests.support import samples
from tests.support.ordinary_life import at_site, state_of
from tests.support.rig import Rig, deployed


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stopped")
    files = {
        name: samples.write(directory / f"{name}.parquet", samples.rows(start, start + 96))
        for name, start in (("north", 0), ("south", 96))
    }
    rig = Rig(
        directory / "server", deployed(directory, files), **samples.QUICK | {"method": "sata"}
    )
    rig.forget("subject:person-1", "north", method="fused")
    rig.close()
    return directory


def failed(command, state, status=2):
    checks = command("check", "--state", state, "--json", status=status).json["checks"]
    return {one["name"]: one["detail"] for one in checks if not one["ok"]}


@pytest.mark.parametrize(
    ("pattern", "check"),
    [
        ("server/keys/pseudonyms.key", "keys"),
        ("server/models/*", "parts"),
        ("server/base/*.safetensors", "base"),
        ("node-north/models/default/manifest.npz", "manifest"),
        ("node-north/models/default/on-disk.npz", "caches"),
        ("node-north/models/default/cache/*", "caches"),
        ("node-north/models/default/parts/*", "parts"),
        ("node-north/models/default/kept/*", "parts"),
        ("node-north/base/*.safetensors", "base"),
    ],
)
def test_damage_is_named_and_nothing_is_changed(pattern, check, stopped, tmp_path, command):
    state = shutil.copytree(stopped / (party := pattern.partition("/")[0]), tmp_path / party)
    assert failed(command, state, status=0) == {}
    path = min(tmp_path.glob(pattern))
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 0x80
    path.write_bytes(damaged)
    found = failed(command, state)
    assert list(found) == [check]
    assert path.stem in found[check]
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE facts SET value = '[' WHERE name = 'client'",
        "UPDATE changes SET change = replace(change, 'nym-', 'nym-0') WHERE list = 'forgotten'",
        "UPDATE changes SET change = replace(change, 'sealed', 'seeled') WHERE list = 'recovery'",
        "DROP TABLE changes",
    ],
)
def test_damaged_database_of_a_site_is_named(statement, stopped, tmp_path, command):
    state = shutil.copytree(stopped / "node-north", tmp_path / "north")
    at_site(state, statement)
    damaged = samples.bytes_under(state)
    assert "site.db is damaged" in failed(command, state)["identity"]
    assert samples.bytes_under(state) == damaged


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE receipts SET entry = replace(entry, 'reversible', 'exact')",
        "UPDATE requests SET result = replace(result, 'reversible', 'exact')",
        "DELETE FROM receipts WHERE number = 1",
        "UPDATE tree SET hash = zeroblob(32)",
    ],
)
def test_changed_ledger_disagrees_with_its_receipts(statement, stopped, tmp_path, command):
    state = shutil.copytree(stopped / "server", tmp_path / "server")
    with closing(sqlite3.connect(state / "ledger.db")) as database, database:
        database.execute(statement)
    assert list(failed(command, state)) == ["receipts"]


def test_broken_ledger_is_named(stopped, tmp_path, command):
    state = shutil.copytree(stopped / "server", tmp_path / "server")
    content = (state / "ledger.db").read_bytes()
    (state / "ledger.db").write_bytes(content[:8192] + bytes(len(content) - 8192))
    assert "Restore the state directory" in failed(command, state)["ledger"]


def test_what_is_no_stopped_state_is_refused(federate, stopped, tmp_path, command):
    def refusal(*words):
        return command(*words, status=2).err

    assert "no server's or site's state" in refusal("check", "--state", tmp_path / "nothing")
    rig = federate(rounds=1)
    assert "is in use" in refusal("check", "--state", rig.directory)
    rig.close()
    assert "Give nothing else" in refusal("check", "--state", rig.directory, "rounds=2")
    assert "is a site's state" in refusal("export", "model", "--state", stopped / "node-north")
    min(rig.directory.glob("clients/1/models/default/cache/*")).write_bytes(b"")
    assert list(failed(command, rig.directory)) == ["clients"]


def other_initialiser(monkeypatch):
    base._forms.clear()
    monkeypatch.setattr(nn.Linear, "reset_parameters", lambda self: nn.init.ones_(self.weight))


def test_state_outlasts_its_initialiser_and_a_site_can_be_given_the_base(
    deploy, monkeypatch, command, tmp_path
):
    rig, twin = deploy(method="retrain"), deploy(method="retrain")
    expected = twin.forget("class:one")["model_after"]
    other_initialiser(monkeypatch)
    shutil.rmtree(state_of(rig, "west") / "base")
    assert "Its base model differs" in rig.open().status()["refused_nodes"][0]
    for config in rig.grid.nodes.values():
        config["base"] = str(rig.state.base)
    assert rig.open().forget("class:one")["model_after"] == expected
    assert (
        command("export", tmp_path / "model", "--state", rig.directory, "--json").json["model"]
        == expected
    )


@pytest.mark.parametrize("method", ["fused", "fedwiper"])
def test_state_of_format_one_gains_its_base_and_stamps(method, tmp_path, command, monkeypatch):
    shutil.unpack_archive(HERE / f"0.1.0/federation-{method}.zip", tmp_path)
    parties = [tmp_path / name for name in ("server", "north", "south")]
    assert [failed(command, state, status=0) for state in parties] == [{}] * 3
    rig = federation(tmp_path)
    rig.drain()
    assert all(rig.server.model.context().manifests[name].stamp for name in ("north", "south"))
    other_initialiser(monkeypatch)
    assert rig.open().forget("subject:north-person-3", "north")["samples"] > 0
    rig.close()
    assert [failed(command, state, status=0) for state in parties] == [{}] * 3
    assert json.loads((tmp_path / "north/node.json").read_text())["format"] == FORMAT
    assert "pseudonyms" in command("check", "--state", tmp_path / "server").out


@pytest.mark.parametrize("harm", ["lost", "round.json", "rebuilt by the release"])
def test_site_of_format_one_is_held_to_its_round_and_count(harm, tmp_path):
    shutil.unpack_archive(HERE / "0.1.0/federation-analytic.zip", tmp_path)
    if harm == "lost":
        shutil.rmtree(tmp_path / "north")
    elif harm == "round.json":
        (tmp_path / "north/round.json").write_text('{"for')
    else:
        shutil.copy(tmp_path / "south/manifest.npz", tmp_path / "north")
    rig = federation(tmp_path)
    assert rig.forget("subject:north-person-3", "north")["waiting_for"] == ["north"]
    assert rig.forget("deleted:all", "north")["status"] == "done"
    assert {r["status"] for r in rig.status()["requests"]} == {"done"}
    rig.close()


def test_request_that_format_one_upgraded_is_erased_only_after_another_purge(tmp_path):
    shutil.unpack_archive(HERE / "0.1.0/federation-fused.zip", tmp_path)
    upgraded = "'$.guarantee', 'exact', '$.upgraded_from.guarantee', 'approximate'"
    with closing(sqlite3.connect(tmp_path / "server/ledger.db")) as database, database:
        database.execute(f"UPDATE requests SET result = json_set(result, {upgraded}) WHERE purge")
    rig = federation(tmp_path)
    assert not rig.status()["requests"][0]["erased"]
    rig.loop.step()
    assert rig.status()["requests"][0]["erased"]
    rig.close()
