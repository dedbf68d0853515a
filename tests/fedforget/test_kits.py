"""Provisioning, the pin of the app, and the checks before a start."""

import io
import json
import stat
import zipfile
from pathlib import Path

import pytest
import yaml
from flwr.app import Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.common.config import parse_config_args

from fedforget.deploy import node
from fedforget.deploy.health import Pulse
from fedforget.deploy.kits import Kit, Parties
from fedforget.flower import node_executor
from fedforget.launcher import bundle
from strategies import codec
from tests.flower.processes import lasting_port
from tests.support import samples
from unlearning.protocol.headers import ClientHeader


@pytest.fixture
def kits(tmp_path, command):
    ports = ("--fleet-port", lasting_port(), "--requests-port", lasting_port())
    out = tmp_path / "kits"
    command(
        "provision", "--server", "127.0.0.1", "--client", "north", "south", *ports, "--out", out
    )
    return out


def snapshot(kits):
    return {str(p.relative_to(kits)): p.read_bytes() for p in kits.rglob("*") if p.is_file()}


def test_each_secret_is_in_one_kit_and_private(kits):
    files = snapshot(kits)
    secrets = [content for name, content in files.items() if name.endswith(".key")]
    secrets += [json.loads(c)["token"].encode() for n, c in files.items() if "profile" in n]
    assert len(secrets) == 11
    assert all(sum(secret in content for content in files.values()) == 1 for secret in secrets)
    assert {stat.S_IMODE((kits / name).stat().st_mode) for name in files} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "changed"),
    [
        (["--client", "north"], set()),
        (["--client", "west"], {"clients/west", "server"}),
        (["--revoke", "south"], {"clients/south", "server"}),
        (["--rotate", "client:north"], {"clients/north", "server"}),
        (["--rotate", "operator"], {"operator", "server"}),
        (["--rotate", "server"], {"server"}),
        (
            ["--server", "localhost"],
            {"server", "operator", "auditor", "clients/north", "clients/south"},
        ),
    ],
)
def test_later_change_touches_only_the_kits_concerned(arguments, changed, kits, command):
    before = snapshot(kits)
    command("provision", "--out", kits, *arguments)
    after = snapshot(kits)
    differing = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    assert {name.rpartition("/")[0] for name in differing} == changed
    assert set(Parties.read(kits / "server").nodes) == {p.name for p in kits.glob("clients/*")}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--client", "../escape"], "cannot name a client"),
        (["--client", "a,b"], "separate names by spaces"),
        (["--client", "North"], "letter case"),
        (["--server", "example.org:9092"], "--fleet-port"),
        (["--server", "0.0.0.0"], "that clients dial"),
        (["--revoke", "nobody"], "The clients are: north, south"),
        (["--revoke", "north", "south"], "repeat --client"),
        (["--rotate", "north"], "client:north"),
        (["--fleet-port", "0"], "two different ports"),
    ],
)
def test_bad_provisioning_changes_nothing(arguments, words, kits, command):
    before = snapshot(kits)
    assert words in command("provision", "--out", kits, *arguments, status=2).err
    assert snapshot(kits) == before


def test_start_refuses_what_cannot_work(kits, command, tmp_path):
    def refusal(kit, *settings):
        return command("start", kit, f"state={tmp_path / 'state'}", *settings, status=2).err

    assert "Give a kit" in refusal(kits)
    assert "Add data=PATH" in refusal(kits / "clients/north")
    assert "no data at" in refusal(kits / "clients/north", "data=nowhere")
    assert "is for simulations" in refusal(kits / "server", "data=digits")
    assert "The kit decides" in refusal(kits / "server", "listen=127.0.0.1:1")
    path = kits / "clients/north/kit.json"
    path.write_text(path.read_text().replace(bundle.installed_digest(), "sha256:other"))
    assert "fedforget approve" in refusal(path.parent, "data=digits")
    command("approve", path.parent)
    assert Kit.read(path.parent).app == bundle.installed_digest()


def test_check_lists_every_problem_at_once(kits, command, tmp_path):
    kit = kits / "clients/north"
    (kit / "node.key").chmod(0o644)
    checks = command("check", "--kit", kit, f"data={tmp_path}/none", "--json", status=2).json[
        "checks"
    ]
    assert {one["name"]: one["ok"] for one in checks} == {
        "kit": False,
        "version": True,
        "data": False,
        "device": True,
        "connection": False,
        "token": False,
    }
    assert command("check", "--kit", kits / "server", f"state={tmp_path / 's'}", "--json").json[
        "ok"
    ]


def test_node_runs_nothing_of_a_bundle_that_it_has_not_approved(tmp_path, deploy):
    bundle.write_app(tmp_path / "app", {"rounds": 3})
    genuine, marker = build_fab_from_disk(tmp_path / "app"), tmp_path / "ran"
    altered = io.BytesIO(genuine)
    with zipfile.ZipFile(altered, "a") as archive:
        archive.writestr("sitecustomize.py", f"open({str(marker)!r}, 'w')")
    rig = deploy()
    hello = next(order for _, order, _, _ in rig.grid.log if order.step == "hello")
    context = Context(1, 2, next(iter(rig.grid.nodes.values())), RecordDict(), {})

    def answer(content):
        message = Message(codec.encode(hello, {}, {}), 2, "query")
        reply = node_executor.answer(message, context, content, bundle.installed_digest())
        return codec.decode_header(reply.content, ClientHeader)

    assert answer(genuine).client == "north"
    assert "another version" in answer(altered.getvalue()).failure.message
    assert "another version" in answer(b"no bundle").failure.message
    assert not marker.exists()


def test_odd_path_reaches_the_node_as_it_is(kits, tmp_path):
    data = samples.write(tmp_path / 'Zoë\'s "scans" \\ x="1"/a.parquet', samples.rows(0, 20))
    settings = node.NodeSettings.given({"data": str(data)})
    kit = Kit.read(kits / "clients/north")
    words = node._Supervisor(kit, settings, tmp_path, Pulse(tmp_path), None)._supernode()
    assert parse_config_args([words[-1]])["data"] == str(data)


@pytest.mark.parametrize(("role", "kit"), [("server", "server"), ("client", "clients/north")])
def test_kubernetes_secret_has_every_file_of_a_kit(kits, role, kit):
    manifest = Path(__file__).parents[2] / f"deploy/kubernetes/{role}/kustomization.yaml"
    (secret,) = yaml.safe_load(manifest.read_text())["secretGenerator"]
    assert set(secret["files"]) == {f"kit/{path.name}" for path in (kits / kit).iterdir()}
