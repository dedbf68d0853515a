"""Adding and retiring models, and what a site has to say in that."""

import shutil
from pathlib import Path

import pytest

import fedforget
from server_app.service.tokens import Caller, NotAllowed
from tests.server_app.models.consortium import (
    RECIPES,
    SITES,
    letter_of,
    node_of,
    restart,
    rows_of,
)
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.export.published import Published


def listed(rig):
    return {one["name"]: one for one in rig.api.list_models(OPERATOR)["models"]}


def kept_at(rig, site):
    return sorted(path.name for path in Path(node_of(rig, site)["state"]).glob("models/*"))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("default", {}, "exists already"),
        ("../up", {}, "small letters"),
        ("Risk", {}, "small letters"),
        ("risk", {"mehtod": "fused"}, "Did you mean method"),
        ("risk", {"undo_hours": 1}, "cannot have its own undo-hours"),
        ("risk", {"data": "/etc/passwd"}, "data-set=NAME"),
        ("risk", {"model": "os:getcwd"}, "allow=os:getcwd"),
        ("risk", {"subject_column": "ward"}, "forgotten under their present ids"),
        ("risk", {"data_set": "labs"}, "data-sets.labs.data=PATH"),
        ("risk", {"label_column": "ward"}, "label-columns=ward"),
        ("risk", {"min_clients": 4}, "needs 4 sites"),
        ("risk", {"task": "regress"}, "no number"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(name, settings, words, consortium):
    rig = consortium.begin()
    with pytest.raises(InputError, match=words):
        rig.add_model(name, **settings)
    assert [*listed(rig)] == ["default"] and not list(rig.state.added.glob("*"))
    assert rig.add_model("risk", **RECIPES["wide"])["status"] == "done"


def test_only_an_operator_adds_and_retires(consortium):
    rig, site = consortium.begin("wide"), Caller("north", "client", "north")
    with pytest.raises(NotAllowed):
        rig.api.add_model(site, "risk", {})
    with pytest.raises(NotAllowed):
        rig.api.retire_model(site, "wide")
    assert rig.api.list_models(site)["models"][1]["clients"] == ["north"]


def test_site_that_declines_holds_up_nothing(consortium):
    rig = consortium.begin(min_clients=3)
    restart(rig, "west", decline="wiper")
    rig.add_model("wiper", **RECIPES["wiper"])
    assert listed(rig)["wiper"]["clients"] == ["north", "south"]
    assert "declines" in listed(rig)["wiper"]["refused"][0] and kept_at(rig, "west") == ["default"]
    assert rig.digest_of("wiper") == consortium.fresh("wiper", ["west"])
    request = rig.forget("subject:P103", "west")
    rig.purge()
    assert [one["state"] for one in rig.case(request)["models"]] == ["erased", "nothing-held"]
    assert rig.status(request["id"])["erased"] and rig.case(request)["samples"] == 2
    assert "No site that the request concerns" in letter_of(rig, request)

    restart(rig, "west", decline="")
    rig.train(1, "wiper")
    assert rig.lookup("P103", "west")["models"][1]["samples"] == 0
    assert rig.lookup("P104", "west")["models"][1]["samples"] == 2


def test_site_that_declines_later_still_forgets(consortium):
    rig = consortium.begin("wiper")
    restart(rig, "west", decline="wiper")
    assert rig.forget("subject:P103", "west")["status"] == "done"
    assert rig.digest_of("wiper") == consortium.fresh("wiper", ["P103"])
    assert "declines" in rig.train(1, "wiper")["left_out"]["west"]


def test_other_label_and_named_data_set(consortium, tmp_path):
    rig = consortium.begin()
    for site in SITES:
        labs = [
            {"patient": r["subject"], "k": r["shoe"], "label": r["ward"]} for r in rows_of(site)
        ]
        path = str(write(tmp_path / f"labs-{site}.csv", as_csv(labs)))
        offer = {"data-sets.labs.data": path, "data-sets.labs.subject-column": "patient"}
        restart(rig, site, **offer, label_columns="Sodium")
    rig.add_model("salt", label_column="sodium", task="regress", analytic__width=96)
    rig.add_model("labs", data_set="labs", analytic__width=96)
    salt, labs = (rig.api.status(OPERATOR, model=name) for name in ("salt", "labs"))
    assert "sodium" not in salt["reading"]["features"] and salt["score"] == "R²"
    assert (labs["reading"]["features"], labs["classes"]) == (["k"], ["A", "B", "C"])
    request = rig.forget("subject:P3", "north")
    assert [one["samples"] + one["untrained"] for one in request["models"].values()] == [2, 2, 2]


def test_one_budget_holds_for_all_models(consortium):
    rig = consortium.begin(epsilon=3, batch_hours=0)
    for site in SITES:
        restart(rig, site, max_epsilon=4)
    with pytest.raises(InputError, match=r"allows at most ε = 2\.\d"):
        rig.add_model("again", epsilon=3, analytic__width=64)
    rig.add_model("rest", analytic__width=64)
    assert 2 < listed(rig)["rest"]["epsilon"] < 3
    assert rig.forget("subject:P3", "north")["status"] == "done"
    rig.retire("rest")
    with pytest.raises(InputError, match="have spent its budget"):
        rig.add_model("more", analytic__width=64)


def test_site_that_has_left_is_not_awaited_but_one_that_is_off_is(consortium):
    rig = consortium.begin(min_clients=3)
    rig.grid.offline = {"west"}
    with pytest.raises(InputError, match=r"needs 3 sites or more \(min-clients\)"):
        rig.add_model("wide", **RECIPES["wide"])
    rig.grid.offline = set()
    rig.forget("client:west")
    assert rig.add_model("wide", **RECIPES["wide"])["status"] == "done"


def test_site_that_hides_its_rows_has_one_budget_by_default(consortium):
    rig = consortium.begin(epsilon=8, batch_hours=0)
    for site in SITES:
        restart(rig, site, trust_server=False)
    with pytest.raises(InputError, match="has ε = 0 left for all its models with noise"):
        rig.add_model("again", analytic__width=64)
    for site in SITES:
        restart(rig, site, total_epsilon=10)
    rig.add_model("rest", analytic__width=64)
    assert 4 < listed(rig)["rest"]["epsilon"] < 6
    for site in SITES:
        restart(rig, site, total_epsilon=8)
    assert rig.forget("subject:P3", "north")["status"] == "done"


def test_retiring_purges_everywhere_and_serves_what_the_model_owed(consortium, tmp_path):
    rig = consortium.begin("fused", fallback="none")
    published = Published(tmp_path / "published")
    published.begin(Path(node_of(rig, "north")["state"]), "fused")
    files = rig.api.export(Caller("north", "client", "north"), model="fused")
    published.install(digest := rig.digest_of("fused"), files)
    suppressed = rig.forget("subject:P3", "north")
    rig.purge()
    rig.grid.offline = {"west"}
    retirement = rig.retire("fused")
    assert (retirement["purge_pending"], listed(rig)["fused"]["state"]) == (["west"], "retiring")
    assert published.digest is None and not list(rig.state.added.rglob("*.safetensors"))
    assert [kept_at(rig, site) for site in ("north", "west")] == [["default"], ["default", "fused"]]
    later = rig.forget("subject:P4", "north")
    assert not (rig.status(suppressed["id"])["erased"] or later["models"]["fused"]["erased"])

    rig.grid.offline = set()
    rig.open().drain()
    assert kept_at(rig, "west") == ["default"] and listed(rig)["fused"]["state"] == "retired"
    assert rig.status(retirement["id"])["erased"] and rig.status(suppressed["id"])["erased"]
    assert "“fused”: the model has been deleted" in letter_of(rig, suppressed)
    receipt = fedforget.verify(rig.api.receipt(OPERATOR, retirement["id"]), rig.state.public_key)
    assert [event["event"] for event in receipt["events"]] == [
        "retired",
        "purged",
        "purge-confirmed",
    ]
    assert rig.api.erasures(OPERATOR, digest, "", "fused")["outdated"]
    assert [*rig.forget("subject:P5", "north")["models"]] == ["default"]
    assert rig.undo(later)["status"] == "done"
    for refused in (lambda: rig.train(1, "fused"), lambda: rig.add_model("fused")):
        with pytest.raises(InputError, match="is retired"):
            refused()
    with pytest.raises(InputError, match="cannot come back"):
        rig.undo(retirement)


def test_first_model_can_give_way_to_its_successor(consortium, command):
    rig = consortium.begin()
    with pytest.raises(InputError, match="only model"):
        rig.retire("default")
    rig.forget("subject:P3", "north")
    rig.add_model("wide", **RECIPES["wide"])
    assert rig.retire("default")["erased"] and kept_at(rig, "north") == ["wide"]
    rig.open().drain()
    assert rig.forget("subject:P4", "north")["status"] == rig.train()["status"] == "done"
    assert rig.digest == consortium.fresh("wide", ["P3", "P4"])
    rig.add_model("wiper", **RECIPES["wiper"])
    assert rig.digest_of("wiper") == consortium.fresh("wiper", ["P3", "P4"])
    with pytest.raises(InputError, match="Say which model"):
        rig.train()
    rig.close()
    for state in (rig.directory, node_of(rig, "north")["state"]):
        assert "FAILED" not in command("check", "--state", state).out


def test_model_that_cannot_be_trained_is_retired(consortium):
    rig = consortium.begin()
    job = rig.add_model("wild", train=False, method="retrain", rounds=3, lr=1e30)
    request = rig.forget("subject:P3", "north")
    assert "has been retired" in rig.status(job["id"])["error"]
    assert (request["status"], listed(rig)["wild"]["state"]) == ("done", "retired")


def test_restore_retires_what_the_backup_lacks_and_catches_every_model_up(consortium, tmp_path):
    rig = consortium.begin("wiper", "fused")
    rig.close()
    shutil.copytree(rig.directory, tmp_path / "backup")
    rig.open().drain()
    rig.retire("fused")
    rig.add_model("wide", **RECIPES["wide"])
    request = rig.forget("subject:P3", "north")
    rig.drain()
    rig.close()
    shutil.rmtree(rig.directory)
    shutil.copytree(tmp_path / "backup", rig.directory)
    fresh = {name: consortium.fresh(name, ["P3"]) for name in ("default", "wiper")}
    rig.open()
    while rig.loop.step():
        if rig.status(request["id"])["erased"]:
            assert {name: rig.digest_of(name) for name in fresh} == fresh
    assert rig.status(request["id"])["erased"] and kept_at(rig, "north") == ["default", "wiper"]
    assert [one["state"] for one in listed(rig).values()] == ["ready"] * 2 + ["retired"] * 2


def test_simulation_adds_a_model_on_the_same_clients(federate):
    rig = federate(method="analytic", analytic__stages=1)
    with pytest.raises(InputError, match="keep the rows that they have"):
        rig.add_model("other", seed=3)
    recipe = {"method": "retrain", "model": "mlp", "image_size": 8, "rounds": 2}
    rig.add_model("net", **recipe)
    rig.forget("subject:person-3")
    rig.open().drain()
    assert rig.digest_of("net") == federate(**recipe, exclude="subject:person-3").digest
    assert rig.retire("net")["erased"] and not list(rig.directory.glob("clients/*/models/net"))


@pytest.mark.parametrize("label", [{}, {"label_column": "ward"}], ids=["the first's", "another"])
def test_simulated_clients_let_a_model_predict_any_column(label, federate, tmp_path):
    rows = [{"outcome": n % 2, "ward": "ab"[n % 3 > 0], "age": n} for n in range(90)]
    data = str(write(tmp_path / "visits.csv", as_csv(rows)))
    unset = {"classes": "", "image_size": "", "model": "auto", "method": "analytic", "rounds": ""}
    rig = federate(data=data, label_column="outcome", **unset)
    assert rig.add_model("second", **label)["status"] == "done"
