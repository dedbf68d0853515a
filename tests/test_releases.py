"""What a release offered still works, and what it stored still opens."""

import copy
import inspect
import itertools
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
import torch

import fedforget
from fedforget.deploy.kits import Kit, Parties
from fedforget.deploy.provisioning import make_key, provision
from server_app.ledger import lookup
from server_app.ledger.cases.listing import CasePage
from server_app.service.profile import Profile
from server_app.service.tokens import hashed
from tests import storing
from tests.stored import HERE, TINY, base_digests, federation
from tests.support import surface
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.privacy.roster import Roster
from unlearning.recipes.configuration import parse_settings, resume

# These follow the clock, or are advice that names the directory.
NOT_STORED = {"age_days", "overdue", "erasure_overdue", "advice"}
BEFORE_CASES = "0.[12].0"  # these releases also had no fallback by default, and no ids for purges


def archives(pattern, releases="*"):
    found = sorted(HERE.glob(f"{releases}/{pattern}"))
    assert found
    return pytest.mark.parametrize("path", found, ids=lambda path: str(path.relative_to(HERE)))


def assert_still_has(now, then):
    """Fields may have been added since, and nothing held has become a status."""
    if isinstance(then, dict):
        then = then | {"status": "nothing-held"} if then.get("nothing_held") else then
        for name in then.keys() - NOT_STORED:
            assert_still_has(now[name], then[name])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_still_has(*pair)
    else:
        assert now == then


def unpacked(path, directory):
    shutil.unpack_archive(path, directory)
    return json.loads((directory / "expected.json").read_text())


# What has been removed since. The changelog must give the step for each.
REMOVED = ("Survey", "vector_ask", "Site.given", "StatusPage", "ShortReceipt", "more", "named")


@archives("surface.txt")
def test_nothing_that_was_public_has_gone_without_a_step(path):
    gone = set(path.read_text().splitlines()) - surface.promises()
    assert {line for line in gone if not re.search(rf"\b({'|'.join(REMOVED)})\b", line)} == set()
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text()
    assert all(re.search(rf"`\**{name}`", changelog) for name in REMOVED)


def test_bases_are_built_as_before_on_any_processor():
    script = "import json, tests.stored; print(json.dumps(tests.stored.base_digests()))"
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default"}  # without vector instructions
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", script], env=plain, cwd=HERE.parents[1]
    )
    stored = [json.loads(path.read_text()) for path in HERE.glob("*/bases.json")]
    assert len(stored) > 2
    for now, then in itertools.product((base_digests(), json.loads(elsewhere)), stored):
        assert_still_has(now, then)


@archives("federation-*.zip")
def test_stored_status_receipts_and_model_open(path, tmp_path):
    expected, stored = unpacked(path, tmp_path), fedforget.connect(tmp_path / "server")
    assert_still_has(stored.status(), expected["status"])
    standing = expected["status"]["requests"][1]
    for receipt in (tmp_path / "receipt.json", stored.receipt(standing["id"])):
        checked = fedforget.verify(receipt, tmp_path / "server/receipts.pub")
        assert checked["events"][0]["model_after"] == standing["model_after"]
    fedforget.verify(tmp_path / "model/receipts.json", tmp_path / "model/receipts.pub")

    stored.export(tmp_path / "again", unconfirmed=True)
    for name in ("model", "again"):
        model = fedforget.load(tmp_path / name, allow=TINY)
        assert model.digest == standing["model_after"]
        outputs = model(model.prepare([tmp_path / "north.csv"]))
        assert torch.allclose(outputs, torch.tensor(expected["outputs"]), atol=1e-3)


@archives("federation-*.zip")
def test_stored_server_and_clients_go_on(path, tmp_path):
    purged, standing, queued = unpacked(path, tmp_path)["status"]["requests"]
    rig = federation(tmp_path, fallback="none")
    assert rig.status()["client_problems"] == {}
    rig.api.cancel(OPERATOR, queued["id"])
    assert rig.undo(standing)["status"] == "done"
    assert rig.digest == standing["model_before"]
    assert rig.forget("client:west")["samples"] == standing["samples"] > 0
    again = rig.forget("subject:north-person-1", "north", method="retrain")
    assert (again["samples"], again["target"]) == (0, purged["target"])
    assert rig.train()["status"] == rig.purge()["status"] == "done"
    receipt = rig.api.receipt(OPERATOR, purged["id"])
    assert fedforget.verify(receipt, rig.state.public_key, rig.status()["receipt_head"])["valid"]
    rig.close()


@archives("federation-fused.zip", BEFORE_CASES)
def test_person_whom_a_release_left_suppressed_is_retrained_away(path, tmp_path):
    suppressed, *_ = unpacked(path, tmp_path)["status"]["requests"]
    assert suppressed["guarantee"] != "exact"
    rig = federation(tmp_path)
    rig.drain()
    rig.purge()
    assert rig.status(suppressed["id"])["erased"]
    rig.close()


@archives("federation-fused.zip")
def test_stored_queue_is_served_and_a_stored_manifest_finds_deleted_rows(path, tmp_path):
    *_, queued = unpacked(path, tmp_path)["status"]["requests"]
    lines = (tmp_path / "south.csv").read_text().splitlines(keepends=True)
    (tmp_path / "south.csv").write_text("".join(x for x in lines if "south-person-2" not in x))
    rig = federation(tmp_path)
    rig.drain()
    request = rig.status(queued["id"])
    assert (request["status"], request["guarantee"]) == ("done", "exact")
    assert request["samples"] > 0
    assert "client:west" in rig.api.report(OPERATOR)["html"]
    rig.close()


@archives("data-*.zip")
def test_stored_rows_are_read_as_they_were_and_can_be_forgotten(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, stored = unpacked(path, tmp_path), fedforget.connect("server")
    assert_still_has(stored.status(), expected["status"])
    assert fedforget.verify("receipt.json", "server/receipts.pub")["valid"]
    assert fedforget.verify("letter.html", "server/receipts.pub", subject="north-person-1")["valid"]
    assert stored.check_export("model")["current"]
    stored.export("again", unconfirmed=True)
    for name in ("model", "again"):
        assert torch.allclose(storing.outputs(name), torch.tensor(expected["outputs"]), atol=1e-3)

    rig = storing.federation()
    assert rig.forget("subject:north-person-1", "north")["samples"] == 0
    request = rig.forget("subject:west-person-3", "west")
    assert (request["status"], request["guarantee"]) == ("done", "exact"), request["error"]
    assert request["samples"] > 0
    assert rig.purge()["status"] == "done"
    assert rig.status()["client_problems"] == {}
    rig.close()


@archives("models.zip")
def test_stored_models_and_cases_go_on(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, stored = unpacked(path, tmp_path), fedforget.connect("server")
    assert_still_has(stored.models(), expected["models"])
    assert_still_has(stored.cases(), expected["cases"])
    assert len(fedforget.verify("receipt.json", "server/receipts.pub")["models"]) == 3
    assert fedforget.verify("letter.html", "server/receipts.pub", subject="north-person-1")["valid"]
    assert torch.allclose(storing.outputs("model"), torch.tensor(expected["outputs"]), atol=1e-3)

    rig = storing.federation()
    request = rig.forget("subject:west-person-3", "west")
    rig.purge()
    case = rig.case(request)
    assert case["state"] == "erased"
    assert {one["model_name"] for one in case["models"] if one["samples"]} == {"default", "wiper"}
    assert not stored.check_export("model")["current"]
    rig.close()


@archives("federation-*.zip", BEFORE_CASES)
def test_stored_erasure_is_confirmed_again_at_the_first_start(path, tmp_path):
    purged, *_ = unpacked(path, tmp_path)["status"]["requests"]
    rig = federation(tmp_path)
    rig.grid.offline = {"south"}
    assert rig.status(purged["id"])["purge_pending"] == ["north", "south", "west"]
    rig.drain()
    request = rig.status(purged["id"])
    assert (request["erased"], request["purge_pending"]) == (False, ["south"])
    rig.grid.offline = set()
    rig.open().drain()
    request = rig.status(purged["id"])
    assert request["purge_pending"] == []
    assert request["erased"] == (purged["guarantee"] == "exact")
    rig.close()


@archives("kits.zip")
def test_stored_kits_open_and_take_a_new_client(path, tmp_path):
    shutil.unpack_archive(path, tmp_path)
    assert Kit.read(tmp_path / "clients/north").fleet_address == "localhost:9092"
    assert provision(tmp_path, clients=["south"], rotate=["server"])["clients"] == [
        "north",
        "south",
    ]
    token = Profile.read(tmp_path / "operator/profile.json").token
    assert Parties.read(tmp_path / "server").tokens["operator"]["hash"] == hashed(token)


@archives("kits.zip")
def test_stored_kits_take_keys_for_secure_aggregation(path, tmp_path):
    shutil.unpack_archive(path, tmp_path)
    key = make_key(tmp_path / "clients/north")["public_key"]
    provision(tmp_path, public_keys=[f"north={key}"])
    roster = Roster.read(tmp_path / "server")
    assert roster.keys == {"north": key}
    assert roster.is_signed_by((tmp_path / "clients/north/ca.crt").read_bytes())


def test_state_that_lacks_a_newer_setting_resumes_with_its_default(federate):
    rig = federate(method="fedwiper")
    with rig.ledger.write() as session:
        older = copy.deepcopy(lookup.stored_settings(session))
        del older["precision"], older["options"]["fedwiper"]["shard-by"]
        lookup.store_settings(session, older)
    resume(older, parse_settings({"precision": "float32", "fedwiper.shard-by": "sample"}))
    for key, value in (("precision", "mixed"), ("fedwiper.shard-by", "client")):
        with pytest.raises(InputError, match=f"made with {key}=\\w+ \\(not {value}\\)"):
            resume(older, parse_settings({key: value}))
    rig.config["precision"] = "float32"
    assert rig.open().forget("class:one")["guarantee"] == "exact"


@pytest.mark.parametrize("call", surface.functions(), ids=lambda call: call.__qualname__)
def test_public_call_explains_its_arguments(call):
    text, signature = inspect.getdoc(call), inspect.signature(call)
    explained = re.findall(r"^    \**(\w+): ", text.partition("Args:")[2].split("\n\n")[0], re.M)
    assert explained == [name for name in signature.parameters if name != "self"]
    assert ("Returns:" in text) == (signature.return_annotation is not None)


def test_reference_names_every_field_of_the_documents(federate):
    rig = federate(compare=True, fallback="always", audits="distance")
    preview, request = rig.preview("class:one"), rig.forget("class:one")
    rig.train()
    rig.purge()
    status, metrics = rig.status(), request["metrics"]
    documents = [preview, request, request["audit"], metrics, *metrics.values()]
    documents += [status, status["training"], *status["jobs"]]
    listed = rig.api.cases.listed(OPERATOR, CasePage())
    case = rig.case(request)
    documents += [listed, case, case["requests"][0]]
    named = set(re.findall(r"`(\w+)`", surface.PAGE.read_text().partition("## Documents")[2]))
    assert {field for document in documents for field in document} - named == set()


@archives("federation-fedwiper.zip")
def test_stored_requests_are_found_and_get_letters(path, tmp_path):
    purged, *_ = unpacked(path, tmp_path)["status"]["requests"]
    stored, person = fedforget.connect(tmp_path / "server"), "north-person-1"
    (found,) = stored.status(subject=person)["requests"]
    assert (found["id"], found["received_at"]) == (purged["id"], purged["submitted_at"])
    letter = stored.letter(found["id"], tmp_path / "letter.html", subject=person)["letter"]
    assert fedforget.verify(letter, tmp_path / "server/receipts.pub", subject=person)["valid"]
    assert stored.check_export(tmp_path / "model")["current"]
    rig = federation(tmp_path)
    rig.drain()  # the request that was queued
    rig.close()
    assert stored.check_export(tmp_path / "model")["erasures"] == 1


@archives("federation-fedwiper.zip")
def test_stored_requests_become_cases(path, tmp_path):
    requests = unpacked(path, tmp_path)["status"]["requests"]
    found = fedforget.connect(tmp_path / "server").cases()
    assert [case["id"] for case in found["cases"]] == [one["id"] for one in reversed(requests)]
    states = [case["state"] for case in found["cases"]]
    assert {state: found["counts"][state] for state in states} == Counter(states)
    assert {"erased", "waiting"} <= set(states)


@archives("federation-fedwiper.zip", BEFORE_CASES)
def test_stored_repeats_become_one_case(path, tmp_path):
    first, *others = unpacked(path, tmp_path)["status"]["requests"]
    with closing(sqlite3.connect(tmp_path / "server/ledger.db")) as ledger, ledger:
        ledger.execute(
            "CREATE TEMP TABLE again AS SELECT * FROM requests WHERE id = ?", [first["id"]]
        )
        for number, later in ((100, 0), (101, 60)):  # only the first has the same date
            changes = "number = ?, id = ?, key = NULL, status = 'cancelled'"
            ledger.execute(
                f"UPDATE again SET {changes}, submitted_at = submitted_at + ?",
                [number, f"copy-{number}", later],
            )
            ledger.execute("INSERT INTO requests SELECT * FROM again")
    stored = fedforget.connect(tmp_path / "server")
    assert (stored.case("copy-100")["id"], stored.case("copy-100")["state"]) == (
        first["id"],
        "erased",
    )
    assert stored.case("copy-101")["same_person"] == [first["id"]]
    assert stored.cases()["total"] == len(others) + 2
