"""The model reaches the sites, checked, and an old one does not outlive a purge."""

import json
import shutil
from types import SimpleNamespace

import pytest

import fedforget
from fedforget import InputError, WorkError
from fedforget.client import downloading
from fedforget.client.channel import Channel
from fedforget.deploy import publisher
from tests.support import samples
from tests.support.rig import OPERATOR
from tests.support.serving import connection_as, listening, profile_of
from unlearning.export.published import Published


def test_site_downloads_the_model_and_learns_of_no_other_request(clinic, tmp_path, command):
    own = clinic.forget("subject:P1", "north")
    other = clinic.forget("subject:P2", "south", reference="Of-the-south")
    with listening(clinic, working=False):
        clinic.submit("subject:P3", "south")
        profile = profile_of(clinic.directory, "desk", "client", "north")
        written = command("export", out := tmp_path / "out", "--profile", profile, "--json").json
        whole = connection_as(clinic, "chief", "operator").export(tmp_path / "whole")
    assert fedforget.load(out).digest == written["model"] == clinic.digest
    assert [one["id"] for one in written["forgotten"]] == [own["id"]]
    assert written["elsewhere"] == {"not_exact": 0, "not_yet_forgotten": 1}
    assert other["id"].encode() not in samples.bytes_under(out)
    assert fedforget.verify(tmp_path / "whole/receipts.json", clinic.state.public_key)["valid"]
    assert len(whole["forgotten"]) == 2


@pytest.mark.slow
def test_onnx_is_made_of_a_download(clinic, tmp_path):
    with listening(clinic):
        written = connection_as(clinic, "desk", "client", "north").export(tmp_path / "m", onnx=True)
    assert "model.onnx" in written["files"] and (tmp_path / "m/model.onnx").stat().st_size


def test_download_that_is_not_what_was_signed_is_refused(clinic, deploy, tmp_path):
    files, key = clinic.api.export(OPERATOR), clinic.state.public_key
    assert downloading.verified(files, key) == clinic.digest
    stranger = deploy(method="analytic").api.export(OPERATOR)
    for wrong in (
        files | {"model.safetensors": files["model.safetensors"][:-1] + b"\1"},
        files | {"../outside": b""},
        {name: content for name, content in files.items() if name != "signature.json"},
        stranger,
    ):
        with pytest.raises(WorkError, match="signed"):
            downloading.verified(wrong, key)


def test_holder_of_an_export_learns_of_later_erasures(clinic, tmp_path, command):
    def check(status):
        return command(
            "check-export", out, "--state", clinic.directory, "--json", status=status
        ).json

    fedforget.connect(clinic.directory).export(out := tmp_path / "out")
    clinic.forget("subject:nobody", "north")
    clinic.undo(clinic.forget("subject:P1", "north"))
    assert check(0)["current"]
    north = tmp_path / "north.csv"
    north.write_text(north.read_text() + "new,P99,3.5,a,train\n")
    clinic.train()
    assert check(0).items() >= {"current": False, "erasures": 0, "outdated": False}.items()
    clinic.forget("subject:P2", "south")
    clinic.purge()
    with listening(clinic):
        assert check(1)["erasures"] == 1

    description = json.loads((out / "model.json").read_text())
    (out / "model.json").write_text(json.dumps(description | {"receipt_head": "sha256:lost"}))
    assert check(1)["erasures"] is None
    (out / "receipts.pub").write_text("another key")
    assert "another federation" in check(2)["error"]


def test_published_model_is_swapped_and_a_purge_removes_the_old(clinic, tmp_path):
    kit, published = tmp_path / "kit", Published(out := tmp_path / "published")
    published.begin(tmp_path / "nodes-0/node-north")

    def refresh():
        publisher._refresh(SimpleNamespace(directory=kit), channel, published, "default")
        return fedforget.load(out).digest

    def models():
        return len(list(out.glob(".models/*/model.safetensors")))

    with listening(clinic, working=False):
        channel = Channel(profile_of(clinic.directory, "desk", "client", "north"))
        assert refresh() == clinic.digest
        for subject in ("P1", "P2"):
            assert clinic.forget(f"subject:{subject}", "south")["model_after"] == refresh()
        assert models() == 2
        clinic.purge()
        assert (models(), fedforget.load(out).digest) == (1, clinic.digest)

        request = clinic.forget("subject:P3", "south")  # and the site does not fetch the new one
        clinic.purge()
        assert (clinic.status(request["id"])["erased"], models()) == (True, 0)
        assert refresh() == clinic.digest
        with pytest.raises(InputError, match="publishes"):
            fedforget.connect(clinic.directory).export(out)

        clinic.forget("client:north")
        clinic.purge()
        assert models() == 0
        with pytest.raises(InputError, match="has left"):
            refresh()
        channel.close()
    with pytest.raises(InputError, match="other files"):
        Published(shutil.copytree(clinic.state.keys, tmp_path / "used")).begin(tmp_path)
