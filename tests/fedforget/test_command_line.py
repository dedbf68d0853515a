"""Bad input is named before anything starts, and a stopped state can be read."""

import importlib.metadata
import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import fedforget
from fedforget.launcher.simulation import Simulation
from tests.support import samples
from unlearning.errors import InputError
from unlearning.registry import METHODS


@pytest.fixture(autouse=True)
def nothing_is_launched(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Simulation, "start", lambda _: None)
    monkeypatch.setattr(Simulation, "submitted", lambda *_, **__: pytest.fail("It was submitted"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["round=3"], "Unknown setting 'round'. Did you mean rounds? docs/settings.md lists"),
        (["fused.dens=1"], "Did you mean fused.density?"),
        (["rounds=0"], "rounds=0 is not valid"),
        (["lr=nan"], "lr=nan is not valid"),
        (["fused.density=2"], "fused.density=2 is not valid"),
        (["rounds"], "KEY=VALUE"),
        (["method=magic"], "The methods are: fused, fedwiper"),
        (["model=vgg"], "mlp, lenet, resnet18"),
        (["partition=dirichlet:0"], "dirichlet:ALPHA"),
        (["partition=column:site"], "no column 'site'"),
        (["forget=class:cat"], "The classes are: 0, 1, 2"),
        (["forget=client:7"], "The clients are: 0, 1, 2, 3, 4."),
        (["exclude=client:1;class:x"], "Unknown class 'x'"),
        (["forget=class:1;class:2"], "one target"),
        (["forget=samples:nowhere.txt"], "takes the path of an id list"),
        (["method=sata", "forget=class:1"], "These methods can: fused"),
        (["data=nowhere"], "There is no data at"),
        (["--clients", "0"], "Give from 1"),
        (["--config", "nowhere.toml"], "Cannot read nowhere.toml"),
        (["listen=here"], "HOST:PORT"),
    ],
)
def test_bad_input(words, message, command, tmp_path):
    result = command("run", "--json", *words, status=2)
    assert message in result.err
    assert message in result.json["error"]
    assert not list(tmp_path.iterdir())


def test_directory_with_other_files_is_no_state(command, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert "holds other files" in command("run", "state=.", status=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seed=1", "rounds=3"], "made with seed=0 (not 1)."),
        (["fedwiper.shards=2"], "fedwiper.shards=5 (not 2)"),
        (["exclude=subject:person-1"], "exclude=none"),
        (["--clients", "4"], "3 simulated clients"),
        ([], "Another server is using"),
    ],
)
def test_state_that_contradicts_the_settings(words, message, command, federate):
    rig = federate(method="fedwiper")
    assert message in command("run", f"state={rig.directory}", *words, status=2).err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"forget": "subject:nobody"}, "matches no data"),
        ({"exclude": "subject:nobody"}, "matches no data"),
        ({"forget": "client:0,1,2"}, "no training data would be left"),
        ({"forget": f"class:{samples.CLASS_LIST}"}, "no training data would be left"),
    ],
)
def test_target_of_nothing_or_everything_stops_before_training(settings, message, federate):
    rig = federate(start=False, **settings)
    with pytest.raises(InputError, match=message):
        rig.open()
    assert {order.step for _, order, _, _ in rig.grid.log} == {"hello", "check"}
    rig.config = {key: value for key, value in rig.config.items() if key not in settings}
    rig.open().drain()  # the corrected settings are no contradiction
    assert rig.digest == federate().digest


def test_resumed_state_keeps_what_was_not_stated_again(federate):
    rig = federate(seed=5, undo_hours=3, forget="class:one", fused__rounds=2)
    before = rig.digest
    rig.config = {"state": str(rig.directory), "forget": "class:1", "max-drop": 1}
    rig.open().drain()
    settings = rig.server.settings
    assert (settings.seed, settings.undo_hours, settings.max_drop) == (5, 3, 1)
    assert (len(rig.status()["requests"]), rig.digest) == (1, before)


def test_stopped_deployment_answers_status_and_receipt_only(command, deploy):
    rig = deploy()
    request, job = rig.forget("class:one"), rig.purge()
    rig.close()
    assert command("status", job["id"], "--state", rig.directory, "--json").json["purged"] == [
        request["id"]
    ]
    status = command("status", "--state", rig.directory, "--json").json
    assert (status["phase"], status["model"]) == ("stopped", request["model_after"])
    receipt = json.loads(command("receipt", request["id"], "--state", rig.directory).out)
    assert fedforget.verify(receipt, rig.state.public_key)["valid"]
    assert "is not running" in command("purge", "--state", rig.directory, status=1).err
    assert "no federation" in command("status", status=2).err
    with closing(sqlite3.connect(rig.state.ledger)) as ledger, ledger:
        ledger.execute("UPDATE alembic_version SET version_num = '999'")
    assert "newer fedforget" in command("status", "--state", rig.directory, status=2).err


def test_names_are_printed_as_text(command, federate, tmp_path):
    name = "[red]x\x1b[2J"
    rows = [row | {"label": name} if row["label"] == "one" else row for row in samples.rows()]
    rig = federate(data=str(samples.write(tmp_path / "odd.parquet", rows)), classes="")
    rig.forget(f"class:{name}")
    assert "class:[red]x\\x1b[2J" in command("status", "--state", rig.directory).out
    rig.forget("class:two")
    listed = command("status", "--state", rig.directory).out
    assert "class:[red]x" in listed
    assert "\x1b" not in listed


def test_methods(command):
    listed = command("methods", "--json").json["methods"]
    assert [method["name"] for method in listed] == list(METHODS)
    assert all(name in command("methods").out for name in METHODS)


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, fedforget.cli.main, fedforget.client.channel; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "flwr", "ray", "sqlalchemy", "numpy"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    "address", ["head", ":6379", "ray://head:10001", "127.0.0.1:99999999999", ""]
)
def test_malformed_cluster_address_is_refused(address, command):
    assert "HOST:PORT" in command("run", "--ray", address, status=2).err


def test_cluster_that_does_not_answer_is_named(command):
    with socket.socket() as ours:  # bound, but not listening
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        assert (
            f"No Ray cluster answers at {address}" in command("run", "--ray", address, status=2).err
        )


def test_worker_that_cannot_see_the_state_says_so(federate, tmp_path):
    rig = federate()
    rig.server.federation.configure(
        settings=rig.server.settings.model_copy(update={"state": str(tmp_path / "x")})
    )
    assert "all nodes of the Ray cluster share" in rig.forget("class:one")["error"]
    assert not (tmp_path / "x").exists()


def test_help_of_forget_shows_every_form_of_target(command):
    shown = command("forget", "--help").out
    assert all(f"\n    {form}" in shown for form in ("client:ID", "samples:FILE", "deleted:COUNT"))
    assert "\\[" not in shown


def test_version_is_the_installed_one(command):
    assert command("--version").out == f"fedforget {importlib.metadata.version('fedforget')}\n"


def test_check_prints_a_warning_once(command, tmp_path):
    lines = [f"{n % 2},{n % 7},p{n}" for n in range(40)]
    (tmp_path / "table.csv").write_text("\n".join(["label,age,patient_id", *lines]))
    result = command("check", f"data={tmp_path / 'table.csv'}")
    assert (result.out + result.err).count("The column patient_id is no feature") == 1
