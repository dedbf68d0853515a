"""A federation with `epsilon`."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import fedforget
from client_app.analytic.release_record import ReleaseRecord
from strategies.messaging.instruction import Instruction
from tests.privacy.conftest import NOISY
from tests.support import samples
from tests.support.rig import OPERATOR, sent
from unlearning.errors import InputError, WorkError
from unlearning.methods.analytic import budget
from unlearning.methods.analytic.release import Release
from unlearning.methods.analytic.steps import SUBTRACT
from unlearning.registry import METHODS

PERSON = "subject:person-13"  # of north, with eleven rows that train


def state_of(rig, client="north"):
    return Path(rig.nodes[client]["state"])


def record_of(rig, client="north"):
    return ReleaseRecord(state_of(rig, client) / "models/default").release


def sums_sent(rig):
    heard = []

    def listen(client, order, reply):
        if client == "north" and "wide-sums" in order.expects:
            heard.append(sent(reply, "wide-sums"))

    rig.grid.tamper = listen
    return heard


@pytest.mark.parametrize("secure", [False, True])
def test_forgetting_is_exact_and_the_receipt_has_the_budget(with_kits, secure):
    rig = with_kits(**NOISY, epsilon=4, secure_aggregation=secure)
    assert rig.preview(PERSON, "north")["warnings"] == []
    request = rig.forget(PERSON, "north")
    assert (request["guarantee"], request["samples"]) == ("exact", 12)
    rig.api.audit(OPERATOR, request["id"])
    rig.drain()
    assert rig.status(request["id"])["audit"]["verdict"] == "exact"
    assert (rig.retrain()["status"], rig.digest) == ("done", request["model_after"])

    receipt = fedforget.verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)
    stated, now = receipt["events"][0]["privacy"], rig.status()["privacy"]
    assert (stated["epsilon"], stated["delta"], stated["draws"]) == (4, 1e-5, 5)
    assert receipt["events"][1]["scores"]["unlearned"] == now["score_now"] is not None
    assert now.items() > stated.items()
    assert (now["noise_growth"], now["secure_aggregation"]) == (1.12, secure)
    with pytest.raises(InputError, match="beyond the budget"):
        rig.undo(request)

    assert rig.forget("client:west")["status"] == "done"
    assert rig.status()["privacy"]["draws"] == 4
    keys = record_of(rig).left["key"].tolist()
    assert rig.purge()["status"] == "done"
    assert len(keys) == 12
    assert not any(key in samples.bytes_under(state_of(rig)) for key in keys)
    assert record_of(rig, "west") is None


def test_model_is_that_of_a_federation_without_the_rows_and_with_the_same_noise(
    with_kits, tmp_path
):
    some = samples.id_list(tmp_path / "ids.txt", ["scan-0170", "scan-0171"])  # of person-14's rows
    rig = with_kits(**NOISY, epsilon=4, shared_ids=True)
    for target in (PERSON, some, "class:two"):
        assert rig.forget(target)["samples"]
    never = with_kits(**NOISY, epsilon=4, exclude=f"{PERSON};{some};class:two")
    for client in rig.nodes:
        expected = replace(record_of(never, client), noise=record_of(rig, client).noise).sums()
        held = rig.model.private[f"sums/{client}"].load()
        assert all(torch.equal(held[name], expected[name]) for name in expected)


def test_audit_notices_a_row_that_stayed_in_the_sums(with_kits, monkeypatch):
    rig, following = with_kits(**NOISY, epsilon=4, compare=True), Release.following
    monkeypatch.setattr(Release, "following", lambda s, _, *a: following(s, s.rows, *a))
    heard = sums_sent(rig)
    assert "differs from an independent" in rig.forget(PERSON, "north")["audit"]["reason"]
    assert not heard[-1]["gram"].any()  # other rows under the same noise would show the person


def test_repeated_message_repeats_its_noise_and_other_rows_get_more(with_kits):
    rig = with_kits(**NOISY, epsilon=4)
    heard = sums_sent(rig)

    def lose_reply(client, order, reply, listen=rig.grid.tamper):
        listen(client, order, reply)
        rig.grid.silent = {"north"} if len(heard) == 1 and "wide-sums" in order.expects else set()

    rig.grid.tamper = lose_reply
    request = rig.forget(PERSON, "north")
    assert request["status"] == "waiting"
    rig.open().drain()
    assert rig.status(request["id"])["status"] == "done"
    assert torch.equal(heard[0]["gram"], heard[1]["gram"])
    assert len(record_of(rig).stamps) == 2

    noise = record_of(rig).noise["gram"]
    rig.forget("subject:person-14", "north")
    assert (record_of(rig).noise["gram"] != noise).all()


def test_only_the_key_of_a_deleted_row_outlasts_its_purge(with_kits, files):
    rig, rows = with_kits(**NOISY, epsilon=4), samples.rows(144, 288)
    samples.write(files["north"], [row for row in rows if row["subject"] != "person-13"])
    request = rig.forget("deleted:all", "north")
    assert all(record_of(rig).left["content"])
    rig.purge()
    left = record_of(rig).left
    assert len(left) == request["samples"] and all(left["key"])
    assert not any(b"".join(left[name].tolist()) for name in ("content", "subject", "samples"))
    samples.write(files["north"], rows)
    rig.train()
    assert not {*left["key"].tolist()} & {*record_of(rig).rows["key"].tolist()}


def test_rows_come_in_only_within_the_budget_and_leave_regardless(with_kits, files):
    rig, rows = with_kits(**NOISY, epsilon=4), samples.rows(144, 288)
    for step in range(1, 8):  # each time, all of one person's rows are replaced
        own = [row | {"id": f"{row['id']}-{step}"} for row in rows if row["subject"] == "person-13"]
        samples.write(files["north"], [*(r for r in rows if r["subject"] != "person-13"), *own])
        assert rig.forget("deleted:all", "north")["status"] == rig.train()["status"] == "done"
    assert rig.status()["privacy"]["rows_withheld"] == {"north": 12}
    assert rig.forget(PERSON, "north")["guarantee"] == "exact"
    assert rig.status()["privacy"]["rows_withheld"] == {}
    assert max(record_of(rig).spent.values()) == pytest.approx(1, abs=0.01)  # in and out, twice


@pytest.mark.parametrize("how", ["lost", "restored", "damaged"])
def test_site_without_its_record_releases_again_only_on_account(with_kits, tmp_path, how, command):
    rig = with_kits(**NOISY, epsilon=4)
    shutil.copy(path := state_of(rig) / "models/default/release.npz", tmp_path)
    rig.forget("subject:person-14", "north")
    path.unlink()
    if how != "lost":
        path.write_bytes((tmp_path / path.name).read_bytes()[: 999 if how == "damaged" else None])
    checked = command("check", "--state", path.parent, status=2 if how == "damaged" else 0).out
    assert ("noise: " in checked) == (how != "lost")
    heard, request = sums_sent(rig), rig.forget(PERSON, "north")
    assert "raises their ε to 5.97" in request["error"]
    assert rig.train()["left_out"].keys() == {"north"}
    assert not any(heard)

    rig.grid.tamper = lambda *_: None
    again = rig.forget("deleted:all", "north")
    assert again["privacy"]["epsilon_raised"] == {"north": 5.97}
    assert rig.status(request["id"])["guarantee"] == "exact"
    assert rig.forget("subject:person-15", "north")["privacy"]["epsilon_raised"].keys() == {"north"}
    assert (record_of(rig).restarts, len(record_of(rig).stamps)) == (1, 2)


def test_restored_server_catches_up_without_a_new_release(with_kits, tmp_path):
    rig = with_kits(**NOISY, epsilon=4)
    rig.close()
    shutil.copytree(rig.directory, tmp_path / "backup")
    digest = rig.open().forget(PERSON, "north")["model_after"]
    rig.close()
    shutil.rmtree(rig.directory)
    shutil.copytree(tmp_path / "backup", rig.directory)
    rig.open().drain()
    assert (rig.digest, len(record_of(rig).stamps)) == (digest, 2)


def test_new_class_takes_noise_with_its_first_rows(with_kits, files):
    rig = with_kits(**NOISY, epsilon=4)
    new = [
        row | {"label": "five", "id": f"new-{n}"} for n, row in enumerate(samples.rows(150, 156))
    ]
    samples.write(files["north"], [*samples.rows(144, 288), *new])
    job = rig.api.train(OPERATOR, 1, ["five"])
    rig.drain()
    assert rig.status(job["id"])["admitted"] == {"north": 6}
    place = rig.status()["classes"].index("five")
    assert rig.model.private["sums/north"].load()["moments"][:, place].all()
    assert not rig.model.private["sums/south"].load()["moments"][:, place].any()
    digest = rig.digest
    assert (rig.retrain()["status"], rig.digest) == ("done", digest)


def test_site_sends_nothing_of_its_rows_without_noise(with_kits):
    rig = with_kits(**NOISY, epsilon=4)
    federation, context = rig.server.federation, rig.server.model.context()
    expects = rig.server.model.strategy("analytic", context)._expected()
    replies = federation.ask(
        {"north": Instruction("analytic.sums", expects, arguments={SUBTRACT: True})}, context
    )
    assert torch.equal(replies["north"]["wide-sums"]["gram"], record_of(rig).sums()["gram"])
    with pytest.raises(WorkError, match="no step of a method that adds no noise"):
        federation.ask({"north": Instruction("retrain.train")}, context)
    stated = federation.settings
    for change in ({"epsilon": 50.0}, {"id_column": "subject", "subject_column": "id"}):
        federation.configure(settings=stated.model_copy(update=change))
        with pytest.raises(WorkError, match="under another recipe"):
            federation.ask({"north": Instruction("analytic.sums", expects)}, context)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"analytic"}))
def test_other_methods_refuse_epsilon(name, federate):
    with pytest.raises(InputError, match=f"{name} cannot honour epsilon"):
        federate(method=name, epsilon=1)


def test_what_cannot_be_protected_is_refused(federate, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Set epsilon too"):
        federate(**NOISY, delta=1e-6)
    with pytest.raises(InputError, match="epsilon=0 is not valid"):
        federate(**NOISY, epsilon=0)
    rows = [row | {"doctor": "d1"} for row in samples.rows()]
    data = str(samples.write(tmp_path / "two.parquet", rows))
    with pytest.raises(InputError, match="name several subjects"):
        federate(**NOISY, epsilon=1, data=data, subject_column="subject,doctor")
    monkeypatch.setattr(budget, "MOST_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        federate(**NOISY, epsilon=1)


def test_exported_model_predicts_as_the_federations(federate, tmp_path):
    rig = federate(**NOISY | {"model": "mlp"}, epsilon=100)
    assert rig.model.tensors()["head"].shape == (32, 5)
    fedforget.connect(rig.directory).export(tmp_path / "model", onnx=True)
    model = fedforget.load(tmp_path / "model")
    pixels = torch.stack([torch.tensor(samples.pixels_of(row))[None] for row in samples.rows()])
    right = model(pixels).argmax(1) == torch.tensor(
        [samples.CLASSES.index(r["label"]) for r in samples.rows()]
    )
    assert (model.digest, right.float().mean() > 0.5) == (rig.digest, True)
