"""One case reaches every model."""

from pathlib import Path

import pytest
from sqlalchemy import select

import fedforget
from server_app.ledger import database
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.paging import Page
from server_app.ledger.tables import Version
from server_app.service.tokens import Caller
from tests.histories.disks import content_under
from tests.server_app.models.consortium import RECIPES, letter_of, node_of
from tests.support import samples
from tests.support.rig import OPERATOR
from unlearning.errors import InputError


def states(rig, request):
    return {one["model_name"]: one["state"] for one in rig.case(request)["models"]}


def test_one_request_erases_a_person_from_all_models_and_from_later_ones(consortium):
    rig = consortium.begin("wiper", "fused")
    request = rig.forget("subject:P3", "north", reference="DSR-1")
    parts = request["models"]
    assert {name: (one["method"], one["samples"]) for name, one in parts.items()} == {
        "default": ("analytic", 2),
        "wiper": ("fedwiper", 2),
        "fused": ("fused", 2),
    }
    assert (request["guarantee"], rig.case(request)["state"]) == ("reversible", "inexact")
    assert "not been removed from every model" in letter_of(rig, request)
    assert (rig.status()["total"], rig.status()["not_erased"], len(rig.cases())) == (1, 1, 1)

    rig.purge()  # and the retraining that follows it
    assert set(states(rig, request).values()) == {"erased"} and rig.status(request["id"])["erased"]
    rig.add_model("wide", **RECIPES["wide"])
    for name in ("default", *RECIPES):
        assert rig.digest_of(name) == consortium.fresh(name, ["P3"]), name

    letter = letter_of(rig, request)
    assert "erased from all our models" in letter and "added these models since: wide" in letter
    assert all(f"The model “{name}”: the records have been erased" in letter for name in parts)
    receipt = fedforget.verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)
    assert receipt["erased"] and receipt["models"].keys() == parts.keys()
    *earlier, last = (event["erased"] for event in receipt["events"] if "erased" in event)
    assert last and not any(earlier)
    assert rig.state.events.read_text().count("exception") == 0


def test_case_is_not_erased_while_one_model_waits(consortium):
    rig = consortium.begin("wiper")
    rig.grid.offline = {"west"}
    request = rig.forget("subject:P3", "north")
    rig.purge()
    assert (rig.status(request["id"])["status"], request["waiting_for"]) == ("waiting", ["west"])
    assert states(rig, request) == {"default": "removed", "wiper": "waiting"}
    assert rig.cases("not-erased") == [request["id"]] and not rig.cases("erased")
    assert not rig.api.status(OPERATOR, page=Page(only="done"))["requests"]
    assert "erased" not in letter_of(rig, request)
    rig.grid.offline = set()
    rig.drain()
    assert states(rig, request) == {"default": "erased", "wiper": "removed"}
    assert not rig.status(request["id"])["erased"]
    assert rig.api.status(OPERATOR, request["id"], model="default")["erased"]
    rig.purge()
    assert rig.case(request)["state"] == "erased"


def test_site_leaves_every_model(consortium):
    rig = consortium.begin("wiper")
    request = rig.forget("client:west")
    rig.purge()
    rig.add_model("wide", **RECIPES["wide"])
    assert rig.status(request["id"])["erased"]
    for name in ("default", "wiper", "wide"):
        assert rig.digest_of(name) == consortium.fresh(name, ["west"]), name


@pytest.mark.parametrize("state", ["queued", "undoable", "nothing held"])
def test_later_model_never_learns_from_whoever_has_asked(state, consortium):
    rig = consortium.begin()
    rig.submit("subject:P900" if state == "nothing held" else "subject:P3", "north")
    if state != "queued":
        rig.drain()
    rig.add_model("wide", **RECIPES["wide"])
    gone = [] if state == "nothing held" else ["P3"]
    assert rig.digest_of("wide") == consortium.fresh("wide", gone)
    sums = [order for _, order, *_ in rig.grid.log if order.model == "wide" and order.rows == "new"]
    assert sums and all(order.lists["forgotten"].digest.strip("0") for order in sums[:1])


def test_undo_reaches_every_model_and_names_the_later_ones(consortium):
    rig = consortium.begin("wiper")
    before = {name: rig.digest_of(name) for name in ("default", "wiper")}
    request = rig.forget("subject:P3", "north")
    rig.add_model("wide", **RECIPES["wide"])
    assert "stay without it: wide" in rig.undo(request)["warning"]
    assert {name: rig.digest_of(name) for name in before} == before
    assert (rig.case(request)["state"], rig.case(request)["obstacle"]) == ("withdrawn", None)
    assert "added these models since: wide" in letter_of(rig, request)
    rig.add_model("last", **RECIPES["wide"])
    assert rig.digest_of("last") == consortium.fresh("wide", [])


@pytest.mark.parametrize("is_purged", [False, True])
def test_forgotten_class_does_not_come_back_with_a_later_model(is_purged, federate):
    rig = federate(method="analytic", analytic__stages=1, classes="")
    rig.forget("class:two")
    if is_purged:
        rig.purge()
    recipe = {"method": "retrain", "model": "mlp", "image_size": 8, "rounds": 1}
    rig.add_model("net", **recipe)
    assert rig.digest_of("net") == federate(**recipe, classes="", exclude="class:two").digest


def test_half_served_request_is_withdrawn_whole(consortium):
    rig = consortium.begin("wiper")
    before = rig.digest
    rig.grid.offline = {"west"}
    request = rig.forget("subject:P3", "north")
    with pytest.raises(InputError, match="done in a model"):
        rig.api.cancel(OPERATOR, request["id"])
    rig.api.cases.withdraw(OPERATOR, request["id"])
    assert "not taken the removal back" in letter_of(rig, request)
    rig.drain()
    parts = rig.status(request["id"])["models"]
    assert [one["status"] for one in parts.values()] == ["undone", "cancelled"]
    assert rig.digest == before and "not taken" not in letter_of(rig, request)


def test_correction_moves_the_case_in_every_model(consortium):
    rig = consortium.begin("wiper")
    request = rig.forget("subject:P3", "north")
    rig.api.cases.correct(OPERATOR, request["id"], subject="P4")
    rig.drain()
    assert [one["status"] for one in rig.case(request)["requests"]] == ["undone", "done"]
    for name in ("default", "wiper"):
        assert rig.digest_of(name) == consortium.fresh(name, ["P4"])


def test_other_targets_name_their_model(consortium, tmp_path):
    rig = consortium.begin("wiper")
    ids, before = samples.id_list(tmp_path / "ids.txt", ["V4", "V5"]), rig.digest
    with pytest.raises(InputError, match=r"--model NAME\. The models are: default, wiper"):
        rig.submit(ids, "north")
    with pytest.raises(InputError, match="every model"):
        rig.submit("subject:P3", "north", model="wiper")
    with pytest.raises(InputError, match="no model 'wipr'"):
        rig.submit(ids, "north", model="wipr")
    assert [*rig.forget(ids, "north", model="wiper")["models"]] == ["wiper"]
    assert rig.digest == before
    rig.add_model("wide", **RECIPES["wide"])
    assert rig.digest_of("wide") == consortium.fresh("wide", ["P2"])


def test_model_whose_method_cannot_forget_a_person_is_retrained(consortium):
    rig = consortium.begin()
    rig.add_model("classes", method="fucrt", rounds=1)
    runs = rig.preview("subject:P3", "north")["models"]
    assert [one["method"] for one in runs.values()] == ["analytic", "retrain"]
    assert rig.forget("subject:P3", "north")["models"]["classes"]["guarantee"] == "exact"


def test_models_share_their_exchanges(consortium):
    def messages_of_a_request(rig):
        before = rig.grid.messages
        assert rig.forget("subject:P3", "north")["status"] == "done"
        return rig.grid.messages - before

    several = consortium.begin()
    for number in range(3):
        several.add_model(f"m{number}", analytic__width=100 + number)
    assert messages_of_a_request(several) == messages_of_a_request(consortium.begin())


def test_request_waits_for_at_most_a_round_of_another_models_training(consortium):
    rig, asked = consortium.begin("fused"), []

    def ask_in_the_second_round(client, order, reply):
        if (order.model, order.round, order.rows, asked) == ("fused", 4, "new", []):
            asked.append(rig.submit("subject:P3", "north"))

    rig.grid.tamper, rig.grid.log = ask_in_the_second_round, []
    rig.train(4, "fused")
    steps = [(order.model, order.step, order.round) for _, order, *_ in rig.grid.log]
    begun = next(
        n for n, (model, step, _) in enumerate(steps) if (model, step) == ("default", "locate")
    )
    assert max(round for model, _, round in steps[:begun] if model == "fused") == 4
    assert rig.status(asked[0])["status"] == "done"


def test_models_outlast_a_restart(consortium):
    rig = consortium.begin("wiper")
    name = rig.submit("subject:P3", "north", key="once")
    rig.open().drain()
    assert rig.submit("subject:P3", "north", key="once") == name
    assert rig.digest_of("wiper") == consortium.fresh("wiper", ["P3"])
    assert not rig.api.status(Caller("south", "client", "south"))["requests"]
    rig.close()
    listed = fedforget.connect(rig.directory).models()["models"]
    assert [(one["name"], one["state"]) for one in listed] == [
        ("default", "ready"),
        ("wiper", "ready"),
    ]


def test_site_that_has_left_keeps_nothing_of_a_later_model(consortium):
    rig = consortium.begin()
    rig.forget("client:west")
    person = rig.forget("subject:P101", "west")["target"][-32:].encode()
    rig.purge()
    rig.add_model("wide", **RECIPES["wide"])
    rig.open().drain()  # each model greets each node
    assert person not in content_under(Path(node_of(rig, "west")["state"], "models"))


def test_models_share_the_scrubbing_after_all_have_deleted(consortium, monkeypatch):
    rig, seen = consortium.begin("wide", "wiper"), []
    request = rig.forget("subject:P3", "north")

    def scrub(_path):
        with rig.ledger.read() as session:
            seen.append(len(session.scalars(select(Version), execution_options=EVERY_MODEL).all()))

    monkeypatch.setattr(database, "scrub_database", scrub)
    rig.purge()
    assert seen == [3]
    assert rig.case(request)["state"] == "erased"
