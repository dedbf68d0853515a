"""Whatever has happened to a site or to the server, a result says no more than is so."""

import secrets
import shutil
from dataclasses import replace

import pytest

import fedforget
from server_app.ledger import lookup
from server_app.receipts.issuing import Receipts
from strategies import codec
from strategies.finetune import Finetune
from tests.support import samples
from tests.support.ordinary_life import delete, entries_of, follow, later, own_rows, state_of
from tests.support.rig import OPERATOR, deployed
from tests.support.suites import slow
from unlearning.errors import InputError, WorkError
from unlearning.protocol.headers import ClientHeader

EXACT = ["analytic", "fedwiper", "retrain"]


def with_test_part(sites, tmp_path):
    """North's people each have one held-out row. Returns a function that writes its files."""
    sites["north"] = tmp_path / "north"

    def write(without_training_rows_of=(), without_any_of=()):
        rows = [row for row in own_rows("north") if row["subject"] not in without_any_of]
        test = rows[::12]
        train = [r for r in rows if r not in test and r["subject"] not in without_training_rows_of]
        for name, part in (("train", train), ("test", test)):
            samples.write(sites["north"] / f"{name}.parquet", part)

    write()
    return write


@pytest.mark.parametrize(
    ("method", "left"), [*((m, "a held-out row") for m in EXACT), ("analytic", "no row")]
)
def test_site_that_lost_its_manifest_gives_no_answer(method, left, deploy, sites, tmp_path):
    write = with_test_part(sites, tmp_path)
    rig = deploy(method=method)
    before = rig.digest
    write(["person-2"], ["person-2"] if left == "no row" else [])
    shutil.rmtree(state_of(rig, "north"))

    request = rig.forget("subject:person-2", "north")
    assert (request["status"], request["waiting_for"], rig.digest) == ("waiting", ["north"], before)
    assert "It trained on 176 rows and can no longer tell which" in request["error"]
    assert rig.preview("subject:person-2", "north")["waiting_for"] == ["north"]
    assert "can no longer tell" in (state_of(rig, "north") / "notice.txt").read_text()

    remedy = follow(rig, request["error"])
    request = rig.status(request["id"])
    assert (request["status"], request["guarantee"]) == ("done", "exact")
    assert rig.digest == deploy(method=method).digest != before
    assert "never trained" not in request["note"]
    for said in (request, entries_of(rig, request)[0], remedy):
        assert "manifest of client north was lost" in said["unconfirmed"][0]
    assert "can be undone" in rig.undo(remedy)["error"]
    assert rig.forget("subject:person-3", "north")["unconfirmed"] == []


def test_older_state_is_noticed_although_the_count_is_the_same(deploy, sites, tmp_path):
    write = with_test_part(sites, tmp_path)
    rig = deploy(method="analytic")
    shutil.copytree(state_of(rig, "north"), tmp_path / "backup")
    write(["person-2"])
    samples.write(sites["north"] / "train-2.parquet", samples.rows(600, 611))
    assert rig.train()["admitted"] == {"north": 11}
    shutil.move(state_of(rig, "north"), tmp_path / "latest")
    shutil.copytree(tmp_path / "backup", state_of(rig, "north"))
    (sites["north"] / "train-2.parquet").unlink()
    write()

    request = rig.forget("subject:person-50", "north")
    assert request["status"] == "waiting"
    shutil.rmtree(state_of(rig, "north"))
    shutil.move(tmp_path / "latest", state_of(rig, "north"))
    assert rig.forget("subject:person-50", "north")["status"] == "done"
    assert rig.status(request["id"])["samples"] == 11


@pytest.mark.parametrize("method", ["analytic", *slow("fedwiper", "retrain")])
def test_lost_state_is_rebuilt_when_the_data_proves_it(method, deploy, sites):
    rig, twin = deploy(method=method), deploy(method=method)
    for one in (rig, twin):
        one.forget("subject:person-1", "north")
        one.purge()
    delete(sites, "north", 1)
    shutil.rmtree(state_of(rig, "north"))
    request, expected = (one.forget("subject:person-2", "north") for one in (rig, twin))
    for field in ("samples", "model_after", "unconfirmed"):
        assert request[field] == expected[field]


def test_answer_from_another_manifest_is_refused(deploy):
    rig = deploy(method="analytic")

    def restamp(client, order, reply):
        header = codec.decode_header(reply.content, ClientHeader)
        if order.step == "locate":
            other = header.manifest.model_copy(update={"stamp": "0" * 32})
            reply.content.update(
                codec.encode(header.model_copy(update={"manifest": other}), {}, {})
            )

    rig.grid.tamper = restamp
    request = rig.forget("subject:person-2", "north")
    assert request["status"] == "failed"
    assert "another manifest" in request["error"]


def test_client_that_joined_just_before_a_crash_is_still_known(deploy, tmp_path):
    class Killed(BaseException):
        pass

    rig = deploy()
    east = {"east": samples.write(tmp_path / "east.parquet", samples.rows(600, 700))}

    def join_then_die(client, order, reply):
        if order.rows == "new":
            rig.grid.nodes.setdefault(5, deployed(tmp_path, east)[0])
        if order.step == "evaluate":
            raise Killed

    rig.api.train(OPERATOR, 2)
    rig.grid.tamper = join_then_die
    with pytest.raises(Killed):
        rig.drain()
    rig.grid.tamper, rig.grid.offline = lambda *_: None, {"east"}
    rig.open().drain()
    trained = rig.digest
    assert rig.forget("client:east", method="retrain")["samples"] > 50
    assert rig.digest != trained


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("pseudonyms.key", lambda other: b""),
        ("pseudonyms.key", lambda other: secrets.token_hex(32).encode()),
        ("receipts.key", lambda other: b"nonsense"),
        ("receipts.key", lambda other: (other / "keys/receipts.key").read_bytes()),
        ("../receipts.pub", lambda other: (other / "receipts.pub").read_bytes()),
    ],
)
def test_start_with_another_key_is_refused(key, content, federate):
    rig, other = federate(rounds=1), federate(rounds=1)
    rig.close()
    path = rig.state.keys / key
    own = path.read_bytes()
    path.write_bytes(content(other.directory))
    with pytest.raises(InputError, match=path.name):
        rig.open()
    path.write_bytes(own)
    assert rig.open().digest == other.digest


def test_signing_key_is_not_made_anew(federate):
    rig = federate(rounds=1)
    rig.close()
    rig.state.signing_key.unlink()
    rig.state.public_key.unlink()
    with pytest.raises(InputError, match=r"receipts\.key is missing"):
        rig.open()
    Receipts(rig.state)  # makes a new pair
    with pytest.raises(InputError, match="not the key that this federation was made with"):
        rig.open()


@pytest.mark.parametrize("method", ["analytic", *slow("fedwiper", "retrain")])
@pytest.mark.parametrize("start", [20, 4096])
def test_damaged_cache_heals_itself(method, start, deploy):
    rig, twin = deploy(method=method), deploy(method=method)
    for path in state_of(rig, "north").glob("models/default/cache/*-train.npy"):
        content = path.read_bytes()
        path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    after = {one.forget("subject:person-2", "north")["model_after"] for one in (rig, twin)}
    assert len(after) == 1


def test_retraining_for_one_request_upgrades_the_earlier_ones(federate):
    rig = federate()
    purged = rig.forget("class:one")
    rig.purge()
    standing, last = rig.forget("class:two"), rig.forget("subject:person-3", method="retrain")
    for request in (purged, standing):
        assert rig.status(request["id"])["guarantee"] == "exact"
        upgraded = entries_of(rig, request)[-1]
        assert (upgraded["event"], upgraded["model_after"]) == ("upgraded", last["model_after"])
    assert not rig.status(purged["id"])["erased"]  # the models before the retraining hold it

    assert rig.undo(last)["status"] == "done"
    assert rig.digest == federate(exclude="class:one,two").digest
    assert [r["guarantee"] for r in rig.status()["requests"][:2]] == ["exact", "exact"]
    rig.purge()
    assert [r["erased"] for r in rig.status()["requests"]] == [True, True, False]
    assert len(list(rig.state.models.iterdir())) == 1


@pytest.mark.parametrize(
    ("first", "at"), [("subject:person-3", "north"), ("client:north", None)], ids=["same", "wider"]
)
def test_request_whose_rows_another_in_its_batch_took_is_as_weak(first, at, deploy):
    rig = deploy(method="fused", audits="none")
    asked = [(first, at), ("subject:person-3", "north"), ("subject:person-20", "south")]
    names = [rig.submit(*one) for one in asked]
    rig.drain()
    taker, taken, _ = map(rig.status, names)
    assert (taken["batch_size"], taken["samples"]) == (3, 0)
    assert taker["guarantee"] == taken["guarantee"] == "reversible"
    assert entries_of(rig, taken)[0]["guarantee"] == "reversible"


@pytest.mark.parametrize("others_first", [False, True])
def test_client_whose_rows_were_never_counted_is_not_taken_for_empty(others_first, deploy):
    rig = deploy(method="fused", audits="none")
    with rig.ledger.write() as session:
        version = lookup.current_version(session)
        version.rows = {client: n for client, n in version.rows.items() if client != "west"}
    rig.grid.offline.add("west")
    if others_first:
        rig.forget("client:north")
    request = rig.forget("client:west")
    assert (request["status"], request["guarantee"]) == ("done", "reversible")
    assert (request["note"], request["model_before"] != request["model_after"]) == (None, True)


def test_exact_method_that_edits_the_model_does_not_mend_an_inexact_request(federate, monkeypatch):
    monkeypatch.setattr(Finetune, "method", replace(Finetune.method, guarantee="exact"))
    rig = federate(audits="none", finetune__rounds=1)
    rig.forget("class:one")
    assert rig.forget("class:two", method="finetune")["guarantee"] == "exact"
    for target in ("class:one", "subject:person-3"):
        assert rig.forget(target, method="finetune")["guarantee"] == "reversible"


def test_retraining_after_a_purge_is_followed_by_another(deploy):
    rig = deploy(undo_hours=-1)
    request = rig.forget("class:one")
    rig.purge()
    old = {path.name for path in rig.state.models.iterdir()}
    rig.retrain()
    assert rig.status(request["id"])["erased"]
    assert old.isdisjoint(path.name for path in rig.directory.parent.rglob("*.safetensors"))
    assert [e["erased"] for e in entries_of(rig, request) if e["event"] == "purged"] == [
        False,
        True,
    ]


def test_undo_weakens_no_exact_repeat(federate):
    rig = federate()
    first, repeat = rig.forget("class:one", method="retrain"), rig.forget("class:one")
    assert (repeat["samples"], repeat["guarantee"]) == (0, "exact")
    rig.undo(first)
    assert rig.status(repeat["id"])["guarantee"] == "exact"
    assert rig.digest == first["model_after"]


def test_restored_server_keeps_nothing_of_its_model_for_a_repeat(deploy, tmp_path):
    rig = deploy(method="fedwiper")
    rig.close()
    shutil.copytree(rig.directory, tmp_path / "backup")
    rig.open().forget("subject:person-3", "north")
    rig.close()
    shutil.rmtree(rig.directory)
    shutil.copytree(tmp_path / "backup", rig.directory)
    rig.grid.offline = {"west"}
    assert rig.open().forget("subject:person-3", "north")["waiting_for"] == ["west"]


def test_only_an_exact_and_purged_result_is_erased(federate, monkeypatch, command):
    rig = federate(undo_hours=-1)
    exact = rig.forget("class:two", method="retrain")
    weak = rig.forget("class:one")
    assert not exact["erased"]
    rig.purge()
    later(rig, monkeypatch, 32 * 86_400)
    status = rig.status()
    assert [(r["erased"], r["erasure_overdue"]) for r in status["requests"]] == [
        (True, False),
        (False, True),
    ]
    assert (status["not_erased"], status["erasure_overdue"]) == (1, 1)
    assert 'id="count-overdue">\n<b>1</b>' in rig.api.report(OPERATOR)["html"]
    rig.close()
    assert "with 1 past the deadline" in command("status", "--state", rig.directory).out
    shown = command("status", weak["id"], "--state", rig.directory).out
    assert f"To erase it: fedforget retrain --state {rig.directory}\n" in shown


@pytest.mark.parametrize("method", ["fused", "analytic"])
def test_subject_with_only_held_out_rows_gets_one_answer(method, deploy, sites, tmp_path):
    with_test_part(sites, tmp_path)(["person-2"])
    rig = deploy(method=method)
    rig.forget("subject:person-3", "north")
    preview, request = (
        rig.preview("subject:person-2", "north"),
        rig.forget("subject:person-2", "north"),
    )
    for document in (preview, request):
        assert (document["guarantee"], document["samples"]) == ("exact", 0)
        assert "never trained" in document["note"]
    assert "still holds" not in preview["meaning"]
    assert request["audit"]["reason"].startswith("The result is exact by construction.")
    html = rig.api.report(OPERATOR)["html"]
    assert f'id="count-exact">\n<b>{int(method == "analytic")}</b>' in html
    assert "Not in the model" in html


def test_held_out_rows_that_chose_a_parameter_are_not_called_exact(deploy, sites, tmp_path):
    with_test_part(sites, tmp_path)(["person-2"])
    rig = deploy(method="sata", sata__floor=100, max_drop=100)
    assert rig.forget("client:south")["guarantee"] == "approximate"
    rig.purge()
    request = rig.forget("subject:person-2", "north", method="fused")
    assert (request["samples"], request["guarantee"]) == (0, "approximate")
    before = rig.digest
    assert rig.forget("subject:person-2", "north", method="retrain")["guarantee"] == "exact"
    assert rig.digest != before


def test_state_that_is_copied_back_is_not_taken_as_confirmed(deploy, tmp_path):
    rig = deploy(method="analytic")
    rig.close()
    stored = fedforget.connect(rig.directory)
    stored.export(tmp_path / "model")
    shutil.copytree(rig.directory, tmp_path / "backup")
    rig.open().forget("class:one")
    rig.close()
    shutil.copytree(tmp_path / "backup", rig.directory, dirs_exist_ok=True)  # every inode stays
    with pytest.raises(WorkError, match="may be from an old backup"):
        stored.export(tmp_path / "model")


@pytest.mark.parametrize(("min_count", "stays"), [(5, True), (50, False)])
def test_purge_removes_scores_of_few_rows_and_lists_the_others(min_count, stays, federate):
    rig = federate(min_count=5, compare=True, audits="membership", partition="iid", nodes=1)
    request = rig.forget("subject:person-3,person-4")

    def kept():
        with rig.ledger.read() as session:
            stored = lookup.request(session, request["id"])
            tests = [test["test"] for test in stored.result.audit.tests]
            fa = stored.result.metrics["original"]["fa"]
            return {bool(stored.evidence.get("roc")), fa is not None, "membership-loss" in tests}

    assert kept() == {True}
    rig.config["min-count"] = min_count
    rig.open().purge()
    assert kept() == {stays}
    assert any("ROC" in line for line in entries_of(rig, request)[-1]["stays"]) == stays
    assert request["id"] in rig.api.report(OPERATOR)["html"]


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_exact_result_without_a_comparison_says_what_it_rests_on(method, deploy, command):
    rig = deploy(method=method)
    request = rig.forget("subject:person-3", "north")
    assert (request["audit"]["verdict"], request["reconciled"]) == ("inconclusive", ["north"])
    assert entries_of(rig, request)[0]["reconciled"] == ["north"]
    html = rig.api.report(OPERATOR)["html"]
    rig.close()
    for text in (html, command("status", request["id"], "--state", rig.directory).out):
        assert "exact by construction. What client north reported was reconciled" in text
        assert "No model was retrained to compare with" in text
        assert "inconclusive" not in text
        assert "cannot tell" not in text


def test_class_that_is_forgotten_without_a_site_says_so(deploy):
    rig = deploy()
    rig.grid.offline = {"west"}
    request = rig.forget("class:one")
    assert request["reconciled"] == ["north", "south"]
    assert (
        "client west" in request["unconfirmed"][0] == entries_of(rig, request)[0]["unconfirmed"][0]
    )
