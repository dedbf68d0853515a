"""`fedforget host`, with a site's published directory."""

import base64

import pytest
from starlette.testclient import TestClient

from fedforget.hosting import app, listener
from fedforget.hosting.current import CurrentModel
from tests.flower.several_models import hosted
from tests.support import samples
from tests.support.cohorts import NARROW, cohort, patient
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.export.published import Published

TOKEN = "t" * 30
ROW = {"sodium": 143.2, "ward": "C", "shoe": 41}


@pytest.fixture
def hosting(tmp_path):
    (published := Published(tmp_path / "published")).begin(tmp_path / "site")
    served = app.host_app(CurrentModel(published.directory, ()), TOKEN)
    return published, TestClient(served, headers={"authorization": f"Bearer {TOKEN}"})


@pytest.fixture
def rig(federate, tmp_path):
    return federate(**NARROW, data=cohort(tmp_path / "cohort.csv", range(200)))


def publish(rig, published):
    published.install(rig.digest, rig.api.export(OPERATOR))
    return rig.digest


def test_it_follows_the_directory_and_never_answers_from_a_purged_model(hosting, rig):
    published, caller = hosting

    def answer():
        found = caller.post("/v1/predict", json={"rows": [ROW]})
        return found.status_code, found.json().get("model")

    assert answer() == (503, None)
    first = publish(rig, published)
    assert answer() == (200, first)
    rig.forget("subject:P3")
    second = publish(rig, published)
    published.purge([second], patience=0)
    assert answer() == (200, second) != (200, first)
    published.purge([], patience=0)
    assert answer() == (503, None)


def test_the_command_answers_over_http(hosting, rig, tmp_path):
    digest = publish(rig, published := hosting[0])
    with hosted(published.directory, tmp_path / "secrets") as caller:
        assert caller.post("/v1/predict", json={"rows": [ROW]}).json()["model"] == digest


def test_answer_that_a_purge_overtakes_is_dropped(hosting, rig):
    published, digests = hosting[0], []
    publish(rig, published)
    rig.forget("subject:P3")

    def work(model):
        if not digests:
            published.purge([publish(rig, published)], patience=0)
        digests.append(model.digest)
        return model.digest

    assert CurrentModel(published.directory, ()).answer(work) == rig.digest != digests[0]


def test_rows_get_the_exported_models_answers(hosting, rig):
    published, caller = hosting
    publish(rig, published)
    rows = [patient(1), ROW | {"sodium": "high"}]
    found = caller.post("/v1/predict", json={"rows": rows, "explain": True}).json()
    first, second = found["predictions"]
    assert (first["id"], next(iter(first["explanation"]["columns"]))) == ("V1", "sodium")
    assert "sodium" in second["flags"] and "sodium" in found["warnings"][0]
    assert caller.get("/v1/model").json()["columns"] == ["shoe", "sodium", "ward"]


def test_images_come_in_base_64(hosting, federate):
    published, caller = hosting
    publish(federate(), published)
    row = samples.rows(30, 31)[0]
    images = [base64.b64encode(content).decode() for content in (row["image"], b"no image")]
    (found,) = caller.post("/v1/predict", json={"images": images[:1]}).json()["predictions"]
    assert found["class"] in samples.CLASSES and "file" not in found
    assert "the image 2:" in caller.post("/v1/predict", json={"images": images}).json()["error"]


def test_bad_calls_are_refused_with_their_cause(hosting, rig, monkeypatch):
    published, caller = hosting
    publish(rig, published)
    for body, words in [
        ({}, "rows or images"),
        ({"rows": ["/etc/passwd"]}, "dictionary"),
        ({"rows": [{"sodum": 140}]}, "sodium"),
        ({"rows": [ROW], "explian": True}, "explian"),
        ({"rows": [ROW] * (app.MAX_ROWS + 1)}, "at most"),
        ({"images": ["AAAA"]}, "takes no images"),
    ]:
        answer = caller.post("/v1/predict", json=body)
        assert answer.status_code == 400 and words in answer.json()["error"], body
    monkeypatch.setattr(app, "MAX_BYTES", 10)
    assert caller.post("/v1/predict", json={"rows": [ROW]}).status_code == 413
    for token in ("", "Bearer wrong"):
        caller.headers["authorization"] = token
        assert caller.get("/v1/model").status_code == 401
    assert caller.get("/openapi.json").json()["paths"].keys() == {"/v1/predict", "/v1/model"}


def test_an_export_that_no_purge_reaches_is_not_served(rig, tmp_path, command):
    command("export", tmp_path / "copy", "--state", rig.directory)
    for directory in (tmp_path / "copy", tmp_path / "missing"):
        with pytest.raises(InputError, match="publish=DIR"):
            listener.run(directory, "127.0.0.1:0", tmp_path / "secrets", (), ())
